//! Walks a function's ops, and builds its source graph.
//!
//! Calls, islands and device regions are inlined, and tuples are taken apart. Any other op is handed to `nodes`.

use std::collections::HashSet;

use tensorlathe_format::source::{Attr, Graph, Node, Port, Stored, ValueId};
use tensorlathe_ir::{DType, Result, limits};
use tensorlathe_mlir_syntax::syntax::{Op, Region, Ty};
use tensorlathe_stablehlo_ops::annotate;

use crate::binding::{Binding, Names, awaited_nodes, values};
use crate::jax::WRAPPED_MAIN;
use crate::module::Module;

/// The ops that end a block, and whose operands are its results.
const TERMINATORS: [&str; 9] = [
    "return",
    "func.return",
    "tf_executor.fetch",
    "tf_executor.yield",
    "tf_device.return",
    "tf.Yield",
    "tfl.yield",
    "prim.yield",
    "stablehlo.return",
];
/// The attributes in which a call names its function.
const CALLEE_ATTRS: [&str; 3] = ["callee", "f", "func"];

/// Where ops are being imported.
#[derive(Clone, Copy)]
pub struct Scope<'s> {
    /// What the names of its nodes start with.
    pub prefix: &'s str,
    /// The nodes that all of its nodes run after.
    pub after: &'s [usize],
    /// How many inlined calls and regions it lies in.
    depth: usize,
}

impl<'s> Scope<'s> {
    fn outermost(prefix: &'s str) -> Self {
        Self { prefix, after: &[], depth: 0 }
    }
}

/// The graph of a function or a region, while it is being built.
pub struct Body<'a> {
    pub(crate) module: &'a Module<'a>,
    pub graph: Graph,
    value_names: HashSet<String>,
}

impl<'a> Body<'a> {
    pub fn new(module: &'a Module<'a>) -> Self {
        Self { module, graph: Graph::default(), value_names: HashSet::new() }
    }

    /// Adds a function's ops, and gives its results.
    pub fn inline(&mut self, region: &Region, arguments: &[Binding], prefix: &str) -> Result<Vec<Binding>> {
        let first_node = self.graph.nodes.len();
        let results = self.block(region, arguments, &mut Names::new(), Scope::outermost(prefix))?;
        annotate(&mut self.graph, first_node)?;
        Ok(results)
    }

    /// A name that is already taken gets a number after it.
    pub(crate) fn add_value(&mut self, name: &str, ty: &Ty) -> ValueId {
        let is_new = self.value_names.insert(name.to_string());
        let name = if is_new { name.to_string() } else { format!("{name}_{}", self.graph.values.len()) };
        let value = self.graph.add_value(name, ty.stored.clone());
        match &ty.coding {
            Some(coding) if self.module.is_stablehlo && coding.expressed == DType::F32 => {
                self.graph[value].quantization = Some(coding.quantization.clone().into());
            }
            _ => self.graph[value].encoding = ty.is_quantized.then_some("quantized"),
        }
        value
    }

    /// Adds an input for each tensor in an argument's type.
    pub(crate) fn add_argument(&mut self, name: &str, ty: &Ty) -> Binding {
        Binding::for_type(name, ty, &[], &mut |name, ty| self.add_input(name, ty))
    }

    /// A variable that is an argument has no value in the text, so its contents become the input.
    fn add_input(&mut self, name: &str, ty: &Ty) -> ValueId {
        let value = self.add_value(name, ty);
        if ty.stored.dtype == Some(DType::RESOURCE)
            && let Some(contents) = &ty.subtype
        {
            self.graph[value].stored = contents.clone();
        }
        self.graph.inputs.push(Port { name: name.to_string(), value });
        value
    }

    /// Adds the handle of one of a SavedModel's variables.
    pub(crate) fn add_variable(&mut self, name: &str) -> Result<ValueId> {
        let stored = Stored { dtype: Some(DType::RESOURCE), shape: None };
        let handle = self.add_value(name, &Ty { stored, ..Ty::default() });
        self.graph.add_node(Node {
            name: name.into(),
            op: "VarHandleOp".into(),
            spelling: Some("tf_saved_model.global_tensor".into()),
            attrs: vec![("shared_name".into(), name.into())],
            outputs: vec![handle],
            ..Node::default()
        })?;
        Ok(handle)
    }

    /// Adds a call of a function that gives variables their initial values. One that takes a file's path is left out.
    pub(crate) fn call_once(&mut self, name: &str) -> Result<()> {
        let function = self.module.function(name)?;
        let only_returns = function.ops.len() <= 1;
        if only_returns || !function.arguments.is_empty() {
            return Ok(());
        }
        let regions = vec![self.closed_region(function, &[], name)?];
        let spelling = Some("tf_saved_model.session_initializer".into());
        self.graph.effects.push(self.graph.nodes.len());
        self.graph.add_node(Node { name: name.into(), op: "CALL_ONCE".into(), spelling, regions, ..Node::default() })
    }

    /// A region as a separate graph, which takes the `captured` values after its arguments.
    pub(crate) fn closed_region(&self, region: &Region, captured: &[(&str, Binding)], name: &str) -> Result<Graph> {
        self.module.budget.read(|| {
            let mut body = Body::new(self.module);
            let mut arguments = Vec::new();
            for argument in &region.arguments {
                arguments.push(body.add_argument(&argument.name, &Ty { subtype: None, ..argument.ty.clone() }));
            }
            let mut names = Names::new();
            for (name, binding) in captured {
                names.insert(name.to_string(), body.capture(name, binding, &self.graph));
            }
            let results = body.block(region, &arguments, &mut names, Scope::outermost(&format!("{name}/")))?;
            let mut graph = body.graph;
            graph.outputs =
                values(&results).into_iter().map(|value| Port { name: graph[value].name.clone(), value }).collect();
            annotate(&mut graph, 0)?;
            Ok(graph)
        })
    }

    /// Adds inputs for a binding of the `outer` graph, and gives what it is in this one.
    fn capture(&mut self, name: &str, binding: &Binding, outer: &Graph) -> Binding {
        match binding {
            Binding::Value(outer_value) if self.module.is_stablehlo => {
                let original = &outer[*outer_value];
                let value = self.add_input(name, &Ty { stored: original.stored.clone(), ..Ty::default() });
                self.graph[value].quantization.clone_from(&original.quantization);
                Binding::Value(value)
            }
            Binding::Value(_) => Binding::Value(self.add_input(name, &Ty::default())),
            Binding::Tuple(parts) => Binding::Tuple(parts.iter().map(|part| self.capture(name, part, outer)).collect()),
            Binding::After(_) => Binding::After(vec![]),
            Binding::Absent => Binding::Absent,
        }
    }

    /// Adds a region's ops, and gives the operands of its terminator.
    fn block(
        &mut self,
        region: &Region,
        arguments: &[Binding],
        names: &mut Names,
        scope: Scope,
    ) -> Result<Vec<Binding>> {
        ensure_limit!(scope.depth < limits::NESTING, "calls nest past the limit of {}", limits::NESTING);
        let expected = region.arguments.len();
        ensure!(arguments.len() == expected, "it takes {expected} arguments, not {}", arguments.len());
        for (argument, binding) in region.arguments.iter().zip(arguments) {
            names.insert(argument.name.clone(), binding.clone());
        }
        for op in &region.ops {
            self.module.count_op()?;
            let located = |error| self.module.parsed.located(op, error);
            let look_up = |name: &String| names.get(name).cloned().ok_or_else(|| invalid!("%{name} is not defined"));
            let operands = op.operands.iter().map(look_up).collect::<Result<Vec<_>>>().map_err(located)?;
            if TERMINATORS.contains(&op.name.as_str()) {
                self.graph.effects.extend(awaited_nodes(&operands));
                return Ok(operands);
            }
            let results = self.op(op, operands, names, Scope { depth: scope.depth + 1, ..scope }).map_err(located)?;
            names.extend(op.results.iter().cloned().zip(results));
        }
        Ok(vec![])
    }

    fn op(&mut self, op: &Op, operands: Vec<Binding>, names: &mut Names, scope: Scope) -> Result<Vec<Binding>> {
        match op.name.as_str() {
            "tf_executor.graph" | "tf_device.cluster" | "tf_device.launch" | "tf_device.parallel_execute" => {
                self.inline_regions(op, names, scope)
            }
            "tf_executor.island" => self.island(op, &operands, names, scope),
            "tf_device.replicate" => self.replicate(op, &operands, names, scope),
            "tf_executor.NextIteration.Sink" => self.close_cycle(&operands).map(|()| vec![]),
            "stablehlo.tuple" => Ok(vec![tuple(op, operands)?]),
            "stablehlo.get_tuple_element" => Ok(vec![tuple_element(op, &operands)?]),
            "tfl.no_value" => Ok(vec![Binding::Absent]),
            _ => match callee_of(op) {
                Some(callee) => self.call(op, callee, &operands, scope),
                None => self.add_node(op, &operands, names, scope),
            },
        }
    }

    /// Gives the results of all of an op's regions, in order.
    fn inline_regions(&mut self, op: &Op, names: &mut Names, scope: Scope) -> Result<Vec<Binding>> {
        let mut results = Vec::new();
        for region in &op.regions {
            results.extend(self.block(region, &[], names, scope)?);
        }
        Ok(results)
    }

    /// An island's last result is a token for its nodes. An empty one hands on what it waits for.
    fn island(&mut self, op: &Op, operands: &[Binding], names: &mut Names, scope: Scope) -> Result<Vec<Binding>> {
        let first_node = self.graph.nodes.len();
        let after = [scope.after, &awaited_nodes(operands)].concat();
        let mut results = self.inline_regions(op, names, Scope { after: &after, ..scope })?;
        let added: Vec<usize> = (first_node..self.graph.nodes.len()).collect();
        results.push(Binding::After(if added.is_empty() { after } else { added }));
        Ok(results)
    }

    /// The text splits a loop's `NextIteration` into a source and a sink. The sink's operands become the source's
    /// inputs.
    fn close_cycle(&mut self, operands: &[Binding]) -> Result<()> {
        let [Binding::After(sources), Binding::Value(value), controls @ ..] = operands else {
            bail!("it needs a token and a value")
        };
        for &position in sources {
            let source = &mut self.graph.nodes[position];
            source.inputs = vec![Some(*value)];
            source.after = awaited_nodes(controls);
        }
        Ok(())
    }

    fn call(&mut self, op: &Op, callee: &str, mut arguments: &[Binding], scope: Scope) -> Result<Vec<Binding>> {
        let function = self.module.function(callee)?;
        // A call to a TPU has one more operand, which picks a core.
        if op.name == "tf.TPUPartitionedCall"
            && let [others @ .., _core] = arguments
        {
            arguments = others;
        }
        let name = op.text("name").or(self.module.name_of(op)).unwrap_or(callee);
        let nested_prefix = format!("{}{name}/", scope.prefix);
        let prefix = if callee == WRAPPED_MAIN { scope.prefix } else { &nested_prefix };
        self.block(function, arguments, &mut Names::new(), Scope { prefix, ..scope })
    }

    /// Each replica gets a copy of the region. The op gives the first result of every replica, then the second, and so
    /// on.
    fn replicate(&mut self, op: &Op, operands: &[Binding], names: &mut Names, scope: Scope) -> Result<Vec<Binding>> {
        let (Some(count), [region]) = (replica_count(op), &op.regions[..]) else {
            bail!("it needs a count of replicas and a region")
        };
        // A replicated argument has an operand for each replica, and a packed one has one for all.
        let replicated_arguments = operands.len().saturating_sub(region.arguments.len()) / (count - 1);
        let (replicated, packed) = operands.split_at((replicated_arguments * count).min(operands.len()));
        let mut by_replica = Vec::new();
        for replica in 0..count {
            let arguments: Vec<Binding> =
                replicated.iter().skip(replica).step_by(count).chain(packed).cloned().collect();
            let prefix = &format!("{}replica_{replica}/", scope.prefix);
            by_replica.push(self.block(region, &arguments, names, Scope { prefix, ..scope })?);
        }
        let mut interleaved = Vec::new();
        for index in 0..by_replica[0].len() {
            interleaved.extend(by_replica.iter().map(|results| results[index].clone()));
        }
        Ok(interleaved)
    }
}

fn replica_count(op: &Op) -> Option<usize> {
    let count = op.attr("n")?.as_int()?;
    (2..=limits::RESULTS as i64).contains(&count).then_some(count as usize)
}

/// The function that an op calls, if it is one of the dialects' many kinds of call.
fn callee_of<'o>(op: &'o Op) -> Option<&'o str> {
    if !["Call", "call", "_func"].iter().any(|ending| op.name.ends_with(ending)) {
        return None;
    }
    CALLEE_ATTRS.into_iter().find_map(|name| op.text(name))
}

fn tuple(op: &Op, operands: Vec<Binding>) -> Result<Binding> {
    let size = operands.iter().flat_map(Binding::leaves).count() + operands.len();
    ensure!(size <= limits::RESULTS && op.types.len() == 1, "the tuple is too large, or has no type");
    let tuple = Binding::Tuple(operands);
    ensure!(tuple.fits(&op.types[0]), "the tuple does not fit its type");
    Ok(tuple)
}

fn tuple_element(op: &Op, operands: &[Binding]) -> Result<Binding> {
    match (operands, op.attr("index").and_then(Attr::as_int)) {
        ([Binding::Tuple(parts)], Some(index)) if (0..parts.len() as i64).contains(&index) => {
            Ok(parts[index as usize].clone())
        }
        _ => bail!("it needs a tuple, and an index within that"),
    }
}
