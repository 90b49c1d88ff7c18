//! Turns parsed ops into a source graph.
//!
//! Calls, islands and device regions are inlined. Branches and loops become nodes with closed regions. An op of the
//! `tf` or `tfl` dialect gets the name that it has in a GraphDef or a TFLite file, and is lowered by the same rule.

use std::collections::{BTreeSet, HashMap, HashSet};

use tensorlathe_format::source::{Attr, Graph, Node, Port, RegionBudget, Stored, ValueId};
use tensorlathe_ir::{DType, Result, limits};
use tensorlathe_mlir_syntax::syntax::{Op, Parsed, Region, Ty};
use tensorlathe_stablehlo_ops as stablehlo;
use tensorlathe_tensorflow_ops::variables::writes_variable;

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
const CALLEE_ATTRS: [&str; 3] = ["callee", "f", "func"];
const REGION_ATTRS: [&str; 7] =
    ["called_computations", "then_branch", "else_branch", "cond", "body", "branches", "session_init_function"];

pub struct Module<'a> {
    pub parsed: &'a Parsed<'a>,
    functions: HashMap<&'a str, &'a Op<'a>>,
    /// Whether it has StableHLO's ops, and none of the other dialects'.
    pub is_stablehlo: bool,
    budget: RegionBudget,
    /// Ops that may still be imported. A call can be inlined many times over without adding a node.
    allowance: std::cell::Cell<usize>,
}

impl<'a> Module<'a> {
    pub fn new(parsed: &'a Parsed<'a>, functions: HashMap<&'a str, &'a Op<'a>>) -> Self {
        let has = |dialects: &[&str]| parsed.ops.iter().any(|op| op.has_dialect(dialects));
        let is_stablehlo = (parsed.text.is_none() || has(&["stablehlo", "chlo"])) && !has(&["tf", "tfl", "prim"]);
        let budget = RegionBudget::default();
        let allowance = (4 * limits::NODES).into();
        Self { parsed, functions, is_stablehlo, budget, allowance }
    }

    pub fn definition(&self, name: &str) -> Result<&'a Op<'a>> {
        self.functions.get(name).copied().ok_or_else(|| invalid!("the function {name} is missing"))
    }

    fn function(&self, name: &str) -> Result<&'a Region<'a>> {
        Ok(&self.definition(name)?.regions[0])
    }

    fn name_of<'o>(&'o self, op: &'o Op) -> Option<&'o str> {
        let name = self.parsed.name_in(&op.location, 0)?;
        if self.is_stablehlo { stablehlo::short_name(name) } else { Some(name) }
    }
}

#[derive(Clone)]
pub enum Binding {
    Value(ValueId),
    /// A token, which stands for these nodes.
    After(Vec<usize>),
    /// An optional operand that is left out.
    Absent,
    Tuple(Vec<Binding>),
}

impl Binding {
    /// Has `make` give a value for each tensor in a type. A token stands for the nodes in `after`.
    fn of(name: &str, ty: &Ty, after: &[usize], make: &mut dyn FnMut(&str, &Ty) -> ValueId) -> Self {
        let Some(parts) = &ty.parts else {
            let is_token = ty.stored.dtype == Some(DType::TOKEN);
            return if is_token { Self::After(after.to_vec()) } else { Self::Value(make(name, ty)) };
        };
        Self::Tuple(
            parts.iter().enumerate().map(|(at, ty)| Self::of(&format!("{name}_{at}"), ty, after, make)).collect(),
        )
    }

    /// Types nest no deeper than their limit, so neither do the tuples that fit them.
    fn fits(&self, ty: &Ty) -> bool {
        let Self::Tuple(own) = self else { return ty.parts.is_none() };
        let parts = ty.parts.as_ref().filter(|parts| parts.len() == own.len());
        parts.is_some_and(|parts| own.iter().zip(parts).all(|(own, ty)| own.fits(ty)))
    }

    fn leaves(&self) -> Vec<&Self> {
        if let Self::Tuple(parts) = self { parts.iter().flat_map(Self::leaves).collect() } else { vec![self] }
    }
}

type Names = HashMap<String, Binding>;

/// Where ops are being imported.
#[derive(Clone, Copy)]
struct Place<'p> {
    prefix: &'p str,
    after: &'p [usize],
    depth: usize,
}

pub struct Body<'a> {
    module: &'a Module<'a>,
    pub graph: Graph,
    taken: HashSet<String>,
}

impl<'a> Body<'a> {
    pub fn new(module: &'a Module<'a>) -> Self {
        Self { module, graph: Graph::default(), taken: HashSet::new() }
    }

    fn value(&mut self, name: &str, ty: &Ty) -> ValueId {
        let is_new = self.taken.insert(name.to_string());
        let name = if is_new { name.to_string() } else { format!("{name}_{}", self.graph.values.len()) };
        let value = self.graph.add_value(name, ty.stored.clone());
        match ty.coding.as_ref().filter(|own| self.module.is_stablehlo && own.expressed == DType::F32) {
            Some(coding) => self.graph[value].quantization = Some(coding.quantization.clone().into()),
            None => self.graph[value].encoding = ty.is_quantized.then_some("quantized"),
        }
        value
    }

    pub fn argument(&mut self, name: &str, ty: &Ty) -> Binding {
        Binding::of(name, ty, &[], &mut |name, ty| self.input(name, ty))
    }

    /// A variable that is an argument has no value in the text, so its contents become the input.
    fn input(&mut self, name: &str, ty: &Ty) -> ValueId {
        let value = self.value(name, ty);
        if let Some(contents) = ty.subtype.as_ref().filter(|_| ty.stored.dtype == Some(DType::RESOURCE)) {
            self.graph[value].stored = contents.clone();
        }
        self.graph.inputs.push(Port { name: name.to_string(), value });
        value
    }

    pub fn variable(&mut self, name: &str) -> Result<ValueId> {
        let value =
            self.value(name, &Ty { stored: Stored { dtype: Some(DType::RESOURCE), shape: None }, ..Ty::default() });
        let attrs = vec![("shared_name".into(), name.into())];
        let spelling = Some("tf_saved_model.global_tensor".into());
        self.graph.add_node(Node {
            name: name.into(),
            op: "VarHandleOp".into(),
            spelling,
            attrs,
            outputs: vec![value],
            ..Node::default()
        })?;
        Ok(value)
    }

    /// Adds a call of a function that gives variables their initial values. One that takes a file's path is left out.
    pub fn call_once(&mut self, name: &str) -> Result<()> {
        let function = self.module.function(name)?;
        if function.arguments.is_empty() && function.ops.len() > 1 {
            let regions = vec![self.closed(function, &[], name)?];
            let spelling = Some("tf_saved_model.session_initializer".into());
            self.graph.effects.push(self.graph.nodes.len());
            self.graph.add_node(Node {
                name: name.into(),
                op: "CALL_ONCE".into(),
                spelling,
                regions,
                ..Node::default()
            })?;
        }
        Ok(())
    }

    /// Adds a function's ops, and gives its results.
    pub fn inline(&mut self, region: &Region, arguments: &[Binding], prefix: &str) -> Result<Vec<Binding>> {
        let first = self.graph.nodes.len();
        let results = self.block(region, arguments, &mut Names::new(), Place { prefix, after: &[], depth: 0 })?;
        stablehlo::annotate(&mut self.graph, first).map(|()| results)
    }

    /// What a binding of `outer` is in a region that captures it.
    fn captured(&mut self, name: &str, binding: &Binding, outer: &Graph) -> Binding {
        match binding {
            Binding::Value(own) if self.module.is_stablehlo => {
                let value = self.input(name, &Ty { stored: outer[*own].stored.clone(), ..Ty::default() });
                self.graph[value].quantization.clone_from(&outer[*own].quantization);
                Binding::Value(value)
            }
            Binding::Value(_) => Binding::Value(self.input(name, &Ty::default())),
            Binding::Tuple(parts) => Binding::Tuple(parts.iter().map(|own| self.captured(name, own, outer)).collect()),
            Binding::After(_) => Binding::After(vec![]),
            Binding::Absent => Binding::Absent,
        }
    }

    /// A region as a graph of its own, which takes the `captured` values after its arguments.
    fn closed(&self, region: &Region, captured: &[(&str, Binding)], prefix: &str) -> Result<Graph> {
        self.module.budget.read(|| {
            let mut body = Body::new(self.module);
            let mut names = Names::new();
            let prefix = &format!("{prefix}/");
            let arguments =
                region.arguments.iter().map(|own| body.argument(&own.name, &Ty { subtype: None, ..own.ty.clone() }));
            let arguments: Vec<Binding> = arguments.collect();
            for (name, outer) in captured {
                names.insert(name.to_string(), body.captured(name, outer, &self.graph));
            }
            let results = body.block(region, &arguments, &mut names, Place { prefix, after: &[], depth: 0 })?;
            body.graph.outputs = values(&results)
                .into_iter()
                .map(|value| Port { name: body.graph[value].name.clone(), value })
                .collect();
            stablehlo::annotate(&mut body.graph, 0).map(|()| body.graph)
        })
    }

    fn block(
        &mut self,
        region: &Region,
        arguments: &[Binding],
        names: &mut Names,
        place: Place,
    ) -> Result<Vec<Binding>> {
        ensure_limit!(place.depth < limits::NESTING, "calls nest past the limit of {}", limits::NESTING);
        ensure!(
            arguments.len() == region.arguments.len(),
            "it takes {} arguments, not {}",
            region.arguments.len(),
            arguments.len()
        );
        names.extend(region.arguments.iter().map(|own| own.name.clone()).zip(arguments.iter().cloned()));
        for op in &region.ops {
            let located = |error| self.module.parsed.located(op, error);
            let left = self.module.allowance.get().checked_sub(1);
            self.module.allowance.set(left.ok_or_else(|| {
                past_limit!("with its calls inlined, it is past the limit of {} nodes", limits::NODES)
            })?);
            let find = |name: &String| names.get(name).cloned().ok_or_else(|| invalid!("%{name} is not defined"));
            let operands = op.operands.iter().map(find).collect::<Result<Vec<_>>>().map_err(located)?;
            if TERMINATORS.contains(&op.name.as_str()) {
                self.graph.effects.extend(tokens(&operands));
                return Ok(operands);
            }
            let results = self.op(op, operands, names, Place { depth: place.depth + 1, ..place }).map_err(located)?;
            names.extend(op.results.iter().cloned().zip(results));
        }
        Ok(vec![])
    }

    fn op(&mut self, op: &Op, operands: Vec<Binding>, names: &mut Names, place: Place) -> Result<Vec<Binding>> {
        let mut inline_all = |body: &mut Self, place: Place| -> Result<Vec<Binding>> {
            Ok(op
                .regions
                .iter()
                .map(|region| body.block(region, &[], names, place))
                .collect::<Result<Vec<_>>>()?
                .concat())
        };
        let callee = CALLEE_ATTRS.into_iter().find_map(|name| op.text(name));
        match (op.name.as_str(), callee) {
            ("tf_executor.graph" | "tf_device.cluster" | "tf_device.launch" | "tf_device.parallel_execute", _) => {
                inline_all(self, place)
            }
            ("tf_executor.island", _) => {
                let first = self.graph.nodes.len();
                let after = [place.after, &tokens(&operands)].concat();
                let mut results = inline_all(self, Place { after: &after, ..place })?;
                let inside: Vec<usize> = (first..self.graph.nodes.len()).collect();
                results.push(Binding::After(if inside.is_empty() { after } else { inside }));
                Ok(results)
            }
            ("tf_device.replicate", _) => self.replicate(op, &operands, names, place),
            ("tf_executor.NextIteration.Sink", _) => {
                let [Binding::After(source), Binding::Value(value), rest @ ..] = &operands[..] else {
                    bail!("it needs a token and a value")
                };
                source.iter().for_each(|&at| {
                    (self.graph.nodes[at].inputs, self.graph.nodes[at].after) = (vec![Some(*value)], tokens(rest))
                });
                Ok(vec![])
            }
            ("stablehlo.tuple", _) => {
                let size = operands.iter().flat_map(Binding::leaves).count() + operands.len();
                ensure!(size <= limits::RESULTS && op.types.len() == 1, "the tuple is too large, or has no type");
                ensure!(Binding::Tuple(operands.clone()).fits(&op.types[0]), "the tuple does not fit its type");
                Ok(vec![Binding::Tuple(operands)])
            }
            ("stablehlo.get_tuple_element", _) => match (&operands[..], op.attr("index").and_then(Attr::as_int)) {
                ([Binding::Tuple(parts)], Some(at)) if (0..parts.len() as i64).contains(&at) => {
                    Ok(vec![parts[at as usize].clone()])
                }
                _ => bail!("it needs a tuple, and an index within that"),
            },
            ("tfl.no_value", _) => Ok(vec![Binding::Absent]),
            (name, Some(callee)) if name.ends_with("Call") || name.ends_with("call") || name.ends_with("_func") => {
                let function = self.module.function(callee)?;
                // A call to a TPU has one more operand, which picks a core.
                let arguments =
                    &operands[..operands.len().saturating_sub(usize::from(name == "tf.TPUPartitionedCall"))];
                let scope = op.text("name").or(self.module.name_of(op)).unwrap_or(callee);
                let own = format!("{}{scope}/", place.prefix);
                let prefix = if callee == crate::jax::WRAPPED_MAIN { place.prefix } else { &own };
                self.block(function, arguments, &mut Names::new(), Place { prefix, ..place })
            }
            _ => self.node(op, &operands, names, place),
        }
    }

    /// Each replica gets its own copy of the region. The results are those of all replicas, for each result in turn.
    fn replicate(&mut self, op: &Op, operands: &[Binding], names: &mut Names, place: Place) -> Result<Vec<Binding>> {
        let count = op.attr("n").and_then(Attr::as_int).filter(|n| (2..=limits::RESULTS as i64).contains(n));
        let (Some(count), [region]) = (count.map(|n| n as usize), &op.regions[..]) else {
            bail!("it needs a count of replicas and a region")
        };
        let replicated = operands.len().saturating_sub(region.arguments.len()) / (count - 1);
        let (own, packed) = operands.split_at((replicated * count).min(operands.len()));
        let mut results = Vec::new();
        for replica in 0..count {
            let arguments: Vec<Binding> = own.iter().skip(replica).step_by(count).chain(packed).cloned().collect();
            let prefix = &format!("{}replica_{replica}/", place.prefix);
            results.push(self.block(region, &arguments, names, Place { prefix, ..place })?);
        }
        Ok((0..results[0].len()).flat_map(|at| results.iter().map(move |own| own[at].clone())).collect())
    }

    fn node(&mut self, op: &Op, operands: &[Binding], names: &Names, place: Place) -> Result<Vec<Binding>> {
        let own =
            self.module.name_of(op).or(op.text("_user_specified_name")).or(op.results.first().map(String::as_str));
        let name = format!("{}{}", place.prefix, own.unwrap_or(&op.name));
        let position = self.graph.nodes.len();
        let input = |binding: &Binding| match binding {
            Binding::Value(value) => Some(Some(*value)),
            Binding::Absent => Some(None),
            _ => None,
        };
        let inputs = operands.iter().flat_map(Binding::leaves).filter_map(input).collect();
        let after = [place.after, &tokens(operands)].concat();
        let mut node = Node {
            op: plain_name(op),
            spelling: Some(op.name.clone()),
            attrs: attrs_of(op),
            inputs,
            after,
            ..Node::default()
        };
        // The last result of an executor op is for control, and a loop's source has a token before that.
        let controls = usize::from(op.name.starts_with("tf_executor.")) + usize::from(op.name.ends_with(".Source"));
        let mut results = Vec::new();
        for at in 0..op.results.len().max(op.types.len() * usize::from(controls == 0)).saturating_sub(controls) {
            let name = if at == 0 { name.clone() } else { format!("{name}:{at}") };
            let untyped = Ty::default();
            let ty = op.types.get(at).unwrap_or(&untyped);
            results.push(Binding::of(&name, ty, &[position], &mut |name, ty| self.value(name, ty)));
        }
        node.outputs = values(&results);
        node.name = node.outputs.first().map_or(name, |&value| self.graph[value].name.clone());
        if let ("Const", Some(Attr::Tensor(constant)), Some(&value)) =
            (node.op.as_str(), op.attr("value"), node.outputs.first())
        {
            self.graph[value].constant = Some(constant.clone());
        }
        self.add_regions(op, &mut node, names)?;
        let has_effects = node.regions.iter().any(|region| !region.effects.is_empty());
        if has_effects || writes_variable(&node.op) || (node.outputs.is_empty() && node.op != "NoOp") {
            self.graph.effects.push(position);
        }
        results.extend(vec![Binding::After(vec![position]); controls]);
        self.graph.add_node(node)?;
        Ok(results)
    }

    fn add_regions(&self, op: &Op, node: &mut Node, names: &Names) -> Result<()> {
        let named = REGION_ATTRS.into_iter().filter_map(|name| op.attr(name));
        for name in
            named.flat_map(|attr| attr.as_list().unwrap_or(std::slice::from_ref(attr))).filter_map(Attr::as_text)
        {
            node.regions.push(self.closed(self.module.function(name)?, &[], name)?);
        }
        let mut used = BTreeSet::new();
        op.regions.iter().for_each(|region| free_names(region, &mut used));
        let captured: Vec<(&str, Binding)> =
            used.into_iter().filter_map(|name| Some((name, names.get(name)?.clone()))).collect();
        node.inputs.extend(captured.iter().flat_map(|(_, outer)| values(std::slice::from_ref(outer))).map(Some));
        for (at, region) in op.regions.iter().enumerate() {
            let mut graph = self.closed(region, &captured, &node.name)?;
            match (node.op.as_str(), at) {
                ("While", 0) => graph.outputs.truncate(1),
                // A loop carries what it captures, unchanged.
                ("While", _) => graph.outputs.extend_from_slice(&graph.inputs[region.arguments.len()..]),
                _ => {}
            }
            node.regions.push(graph);
        }
        Ok(())
    }
}

pub fn values(bindings: &[Binding]) -> Vec<ValueId> {
    let leaves = bindings.iter().flat_map(Binding::leaves);
    leaves.filter_map(|binding| if let Binding::Value(value) = binding { Some(*value) } else { None }).collect()
}

fn tokens(bindings: &[Binding]) -> Vec<usize> {
    let leaves = bindings.iter().flat_map(Binding::leaves);
    leaves.flat_map(|binding| if let Binding::After(nodes) = binding { &nodes[..] } else { &[] }).copied().collect()
}

/// Adds the names that a region uses and does not define.
fn free_names<'a>(region: &'a Region, into: &mut BTreeSet<&'a str>) {
    let mut used: BTreeSet<&str> = region.ops.iter().flat_map(|op| &op.operands).map(String::as_str).collect();
    region.ops.iter().flat_map(|op| &op.regions).for_each(|inner| free_names(inner, &mut used));
    let results = region.ops.iter().flat_map(|op| &op.results);
    let arguments = region.arguments.iter();
    let defined: HashSet<&str> = results.chain(arguments.map(|own| &own.name)).map(String::as_str).collect();
    into.extend(used.into_iter().filter(|name| !defined.contains(name)));
}

/// The name under which an op's rule is found.
fn plain_name(op: &Op) -> String {
    match op.name.split_once('.').unwrap_or(("arith", &op.name)) {
        ("arith" | "stablehlo" | "chlo", "constant")
        | ("prim", "const")
        | ("tfl", "pseudo_const" | "pseudo_qconst") => "Const".into(),
        ("tf", "IfRegion") | ("tfl", "if") => "If".into(),
        ("tf", "WhileRegion") | ("tfl", "while") => "While".into(),
        ("tf", "CaseRegion") => "Case".into(),
        ("tfl", "custom") => format!("custom.{}", op.text("custom_code").unwrap_or_default()),
        ("tfl", name) => name.to_uppercase(),
        ("tf" | "tf_executor", name) => name.trim_end_matches(".Source").into(),
        _ => op.name.clone(),
    }
}

fn attrs_of(op: &Op) -> tensorlathe_format::source::Attrs {
    let is_noise = |name: &str, attr: &Attr| {
        name.starts_with('_')
            || matches!(
                (name, attr.as_text()),
                ("config_proto", _) | ("device", Some("")) | ("weights_format", Some("DEFAULT"))
            )
    };
    let mut attrs: Vec<_> = op.attrs.iter().filter(|(name, attr)| !is_noise(name, attr)).cloned().collect();
    // What a variable or a list holds is told by its type alone.
    if let Some(Stored { dtype: Some(dtype), shape }) = op.types.first().and_then(|ty| ty.subtype.clone()) {
        match op.name.as_str() {
            "tf.VarHandleOp" => attrs.extend([("dtype".into(), dtype.into()), ("shape".into(), Attr::Shape(shape))]),
            "tf.TensorListReserve" | "tf.EmptyTensorList" => attrs.push(("element_dtype".into(), dtype.into())),
            _ => {}
        }
    }
    attrs
}
