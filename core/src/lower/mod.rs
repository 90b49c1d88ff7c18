//! Lowers a source graph to primitives. This is also shape inference: a source value's type is its lowered value's.

mod causes;
mod context;
mod inputs;

use std::cell::RefCell;
use std::collections::HashMap;

use causes::{Cause, Causes};
pub use context::{Cx, only};
pub use inputs::{Names, Request};

use crate::build::Builder;
use crate::ir::{self, Dim, Type, ValueId};
use crate::source::{self, Node, Size, Source, Stored};
use crate::{Error, Result};

pub type Rule = fn(&Cx) -> Result<ValueId>;
pub type MultiRule = fn(&Cx) -> Result<Vec<ValueId>>;
/// Gives only the results' types, for an op that cannot be run or converted.
pub type ShapeRule = fn(&Cx) -> Result<Vec<Type>>;

/// A format's lowering rules. One entry may name several ops, with spaces between them.
pub struct Dialect {
    pub rules: &'static [&'static [(&'static str, Rule)]],
    pub multi_rules: &'static [(&'static str, MultiRule)],
    pub shape_rules: &'static [(&'static str, ShapeRule)],
    /// For a format whose ops gain attributes over time: those that a rule may leave unread. Any other is refused.
    pub idle_attrs: Option<&'static [&'static str]>,
    /// Nodes that only check or print, and are left out.
    pub is_dropped: fn(&Node) -> bool,
}

#[derive(Clone, Copy)]
enum AnyRule {
    One(Rule),
    Many(MultiRule),
    Shapes(ShapeRule),
}

impl Dialect {
    fn table(&self) -> HashMap<&'static str, AnyRule> {
        let one = self.rules.iter().copied().flatten().map(|&(ops, rule)| (ops, AnyRule::One(rule)));
        let many = self.multi_rules.iter().map(|&(ops, rule)| (ops, AnyRule::Many(rule)));
        let shapes = self.shape_rules.iter().map(|&(ops, rule)| (ops, AnyRule::Shapes(rule)));
        one.chain(many).chain(shapes).flat_map(|(ops, rule)| ops.split_whitespace().map(move |op| (op, rule))).collect()
    }

    /// The ops that are lowered, or else those that only get their shapes.
    pub fn ops(&self, shapes_only: bool) -> Vec<&'static str> {
        let rules = self.table().into_iter().filter(|(_, rule)| matches!(rule, AnyRule::Shapes(_)) == shapes_only);
        let mut ops: Vec<&str> = rules.map(|(op, _)| op).collect();
        ops.sort_unstable();
        ops
    }
}

/// Something that keeps a node, or an input, from being lowered.
#[derive(Clone, Debug)]
pub struct Problem {
    /// The node's position, unless it is about an input or output.
    pub node: Option<usize>,
    pub name: String,
    pub op: String,
    pub error: Error,
    /// Whether the outputs depend on it.
    pub blocks: bool,
}

pub struct Lowered {
    /// Complete only if no problem blocks it.
    pub graph: ir::Graph,
    /// For each source value, its lowered value, if its type is known.
    pub values: Vec<Option<ValueId>>,
    pub inputs: Vec<source::Port>,
    pub outputs: Vec<source::Port>,
    /// For each source node, whether the outputs depend on it.
    pub needed: Vec<bool>,
    pub problems: Vec<Problem>,
    pub causes: Causes,
    /// For each of the inputs' symbols, the name that the file or the user gave that dimension.
    pub labels: HashMap<ir::Symbol, String>,
}

/// The lowering of one graph: the model's, or a region's.
struct Lowering<'a> {
    scope: Scope<'a>,
    builder: &'a Builder,
    values: Vec<Option<ValueId>>,
    needed_values: Vec<bool>,
    /// Values that are unknown for a reason that has been reported.
    explained: Vec<bool>,
    problems: Vec<Problem>,
    causes: Causes,
}

#[derive(Clone, Copy)]
struct Scope<'a> {
    source: &'a Source,
    graph: &'a source::Graph,
    dialect: &'a Dialect,
    rules: &'a HashMap<&'static str, AnyRule>,
    /// The types of the values in regions, by name, as last lowered.
    region_types: &'a RefCell<HashMap<String, Type>>,
}

/// Lowers a region in place, on `args`. Fails if anything that its results need cannot be lowered.
fn lower_region(scope: Scope, builder: &Builder, args: &[ValueId]) -> Result<Vec<ValueId>> {
    let graph = scope.graph;
    ensure!(graph.inputs.len() == args.len(), "its region takes {} values, not {}", graph.inputs.len(), args.len());
    let (needed, needed_values) = graph.needed(&graph.outputs, &[], scope.dialect.is_dropped);
    let (origin, mut state) = (builder.origin(), Lowering::new(scope, builder, needed_values));
    graph.inputs.iter().zip(args).for_each(|(port, &arg)| state.values[port.value.0] = Some(arg));
    graph.order().into_iter().filter(|&position| needed[position]).for_each(|position| state.node(position, true));
    builder.set_origin(origin);
    let typed = graph
        .values
        .iter()
        .zip(&state.values)
        .filter_map(|(value, lowered)| Some((value.name.clone(), builder.ty((*lowered)?))));
    scope.region_types.borrow_mut().extend(typed);
    if let Some(error) = summarize(state.problems.iter()) {
        return Err(error);
    }
    graph
        .outputs
        .iter()
        .map(|port| state.values[port.value.0].ok_or_else(|| invalid!("nothing gives \"{}\" a value", port.name)))
        .collect()
}

fn summarize<'a>(problems: impl Iterator<Item = &'a Problem>) -> Option<Error> {
    crate::refusal::summarize(problems.map(|problem| (problem.op.as_str(), problem.name.as_str(), &problem.error)))
}

/// Fails only if the request does not fit the model. What is wrong with nodes is listed in the result.
pub fn lower(source: &Source, dialect: &Dialect, request: &Request) -> Result<Lowered> {
    let graph = &source.graph;
    let cuts = graph.find(&request.inputs)?;
    let outputs = if request.outputs.is_empty() { graph.outputs.clone() } else { graph.find(&request.outputs)? };
    let (needed, needed_values) = graph.needed(&outputs, &cuts, dialect.is_dropped);
    let is_kept = |port: &&source::Port| {
        (!request.is_cut() || needed_values[port.value.0]) && !cuts.iter().any(|cut| cut.value == port.value)
    };
    let inputs: Vec<source::Port> = cuts.iter().chain(graph.inputs.iter().filter(is_kept)).cloned().collect();
    let mut declarer = inputs::Declarer::new(request, &inputs)?;

    let (builder, rules, region_types) = (Builder::default(), dialect.table(), RefCell::default());
    let mut state = Lowering::new(
        Scope { source, graph, dialect, rules: &rules, region_types: &region_types },
        &builder,
        needed_values,
    );
    let is_given = |value: source::ValueId| graph.inputs.iter().any(|port| port.value == value);
    let mut pending: HashMap<source::ValueId, &source::Port> = inputs.iter().map(|port| (port.value, port)).collect();
    let producers = graph.producers();
    // The file's own inputs are declared even where a cut drops them, so that the cut values get their types.
    let dropped = graph.inputs.iter().filter(|port| !inputs.iter().any(|kept| kept.value == port.value));
    for port in inputs.iter().filter(|port| is_given(port.value) || producers[port.value.0].is_none()).chain(dropped) {
        pending.remove(&port.value);
        state.declare(port, &graph[port.value].stored, &mut declarer);
    }
    for position in graph.order() {
        let node = &graph.nodes[position];
        state.node(position, needed[position]);
        for port in node.outputs.iter().filter_map(|value| pending.remove(value)) {
            let inferred = state.values[port.value.0].map(|value| Stored::from(&state.builder.ty(value)));
            state.declare(port, inferred.as_ref().unwrap_or(&graph[port.value].stored), &mut declarer);
        }
    }

    for port in outputs.iter().filter(|port| !state.explained[port.value.0]) {
        let missing = state.values[port.value.0].is_none().then(|| Error::new("nothing gives this output a value"));
        if let Some(error) = missing.or(graph[port.value].encoding.map(encoded)) {
            state.problems.push(Problem {
                node: None,
                name: port.name.clone(),
                op: "output".into(),
                error,
                blocks: true,
            });
        }
    }
    let lowered_ports = |ports: &[source::Port]| -> Vec<ir::Port> {
        ports
            .iter()
            .filter_map(|port| Some(ir::Port { name: port.name.clone(), value: state.values[port.value.0]? }))
            .collect()
    };
    let (lowered_inputs, lowered_outputs) = (lowered_ports(&inputs), lowered_ports(&outputs));
    let Lowering { mut values, problems, causes, .. } = state;
    // Nodes that were lowered as copies in a region show their copies' types.
    for &value in graph.nodes.iter().filter(|node| !node.role.is_lowered()).flat_map(|node| &node.outputs) {
        let copy = region_types.borrow().get(&graph[value].name).cloned();
        values[value.0] = values[value.0].or(copy.map(|ty| builder.opaque(ty)));
    }
    let mut graph = builder.finish(lowered_outputs);
    graph.inputs = lowered_inputs;
    let labels = declarer.labels;
    Ok(Lowered { graph, values, inputs, outputs, needed, problems, causes, labels })
}

impl<'a> Lowering<'a> {
    fn new(scope: Scope<'a>, builder: &'a Builder, needed_values: Vec<bool>) -> Self {
        let constant = |value: &source::Value| {
            let constant = value.constant.clone()?;
            builder.set_origin(value.name.as_str().into());
            Some(builder.constant(constant))
        };
        let (values, explained) = (scope.graph.values.iter().map(constant).collect(), vec![false; needed_values.len()]);
        Self { scope, builder, values, needed_values, explained, problems: vec![], causes: Causes::default() }
    }

    fn declare(&mut self, port: &source::Port, stored: &Stored, declarer: &mut inputs::Declarer) {
        let (at, encoding) = (port.value.0, self.scope.graph[port.value].encoding);
        let ty = declarer.ty(&port.name, stored);
        self.values[at] = ty.clone().ok().map(|ty| self.builder.input(&port.name, ty));
        let dims = ty.as_ref().ok().map(|ty| ty.dims.as_slice());
        self.causes
            .blame(port.value, dims, &|| Cause::new(&port.name, "the file does not give this input's type and rank"));
        if let Some(error) = ty.err().or(encoding.map(encoded)) {
            self.explained[at] = true;
            let blocks = self.needed_values[at] || declarer.is_input(&port.name);
            self.problems.push(Problem { node: None, name: port.name.clone(), op: "input".into(), error, blocks });
        }
    }

    fn node(&mut self, position: usize, is_needed: bool) {
        let graph = self.scope.graph;
        let (node, is_given) = (&graph.nodes[position], |value: &source::ValueId| {
            self.values[value.0].is_some() || self.explained[value.0]
        });
        if !node.role.is_lowered()
            || (self.scope.dialect.is_dropped)(node)
            || (!node.outputs.is_empty() && node.outputs.iter().all(is_given))
        {
            return;
        }
        let rule = self.scope.rules.get(node.op.as_str()).copied();
        self.builder.set_origin(node.name.as_str().into());
        let missing = node.inputs.iter().flatten().copied().find(|value| self.values[value.0].is_none());
        let encoding = node.inputs.iter().flatten().chain(&node.outputs).find_map(|&value| graph[value].encoding);
        let is_supported = matches!(rule, Some(AnyRule::One(_) | AnyRule::Many(_)));
        let refusal =
            if is_supported { encoding.map(encoded) } else { Some(Error::unsupported("this op is not supported")) };
        let (results, mut error) = match (rule, missing) {
            (Some(rule), None) => match self.apply(rule, node, encoding.is_some()) {
                Ok(results) => (results, refusal),
                Err(error) if encoding.is_some() || error.is_unsupported() => (vec![], refusal.or(Some(error))),
                Err(error) => (vec![], Some(invalid!("{error}{}", self.operand_types(node)))),
            },
            (_, Some(value)) if is_supported && !self.explained[value.0] => {
                (vec![], Some(invalid!("its input \"{}\" has no value", graph[value].name)))
            }
            _ => (vec![], refusal),
        };
        let inherited = missing.filter(|_| rule.is_some()).and_then(|value| self.causes.of(value)).cloned();
        for (at, &output) in node.outputs.iter().enumerate() {
            let stored = &graph[output].stored;
            self.values[output.0] = match results.get(at) {
                Some(&result) if encoding.is_none() => Some(result),
                Some(&result) => {
                    stored.dtype.map(|dtype| self.builder.opaque(Type::new(dtype, self.builder.dims(result))))
                }
                None => self.stand_in(stored),
            };
            self.explained[output.0] = true;
            let lacks_result = || Error::unsupported(format!("its output {at} is not supported"));
            if at >= results.len() && self.needed_values[output.0] && missing.is_none() {
                error.get_or_insert_with(lacks_result);
            }
            let cause = || match &inherited {
                Some(cause) => cause.clone(),
                None if at < results.len() => Cause::new(&node.name, "its size depends on the values in a tensor"),
                None => Cause::new(&node.name, error.clone().unwrap_or_else(lacks_result)),
            };
            self.causes.blame(output, self.values[output.0].map(|value| self.builder.dims(value)).as_deref(), &cause);
        }
        if let Some(error) = error {
            let (name, op) = (node.name.clone(), node.op.clone());
            self.problems.push(Problem { node: Some(position), name, op, error, blocks: is_needed });
        }
    }

    fn operand_types(&self, node: &Node) -> String {
        let lowered = node.inputs.iter().flatten().filter_map(|value| self.values[value.0]);
        let types: Vec<String> = lowered.take(8).map(|value| self.builder.ty(value).to_string()).collect();
        if types.is_empty() { String::new() } else { format!(" (given {})", types.join(", ")) }
    }

    /// With `shapes_only`, encoded operands count as floats, which gives the results their right shapes.
    fn apply(&mut self, rule: AnyRule, node: &Node, shapes_only: bool) -> Result<Vec<ValueId>> {
        let operand = |value: source::ValueId| {
            let (lowered, is_encoded) =
                (self.values[value.0]?, shapes_only && self.scope.graph[value].encoding.is_some());
            Some(if is_encoded { self.builder.float_like(lowered) } else { lowered })
        };
        let cx =
            Cx::new(self.builder, self.scope, node, node.inputs.iter().map(|input| input.and_then(operand)).collect());
        let results = match rule {
            AnyRule::One(rule) => vec![rule(&cx)?],
            AnyRule::Many(rule) => rule(&cx)?,
            AnyRule::Shapes(rule) => {
                return rule(&cx)?.into_iter().map(|ty| ty.validate().map(|()| self.builder.opaque(ty))).collect();
            }
        };
        if let Some(name) =
            self.scope.dialect.idle_attrs.and_then(|idle| cx.unread_attrs().find(|name| !idle.contains(name)))
        {
            unsupported!("its attribute {name} is not supported");
        }
        results.into_iter().map(|result| self.tidied(result, node)).collect()
    }

    /// Replaces sizes whose expressions have grown unwieldy by symbols.
    fn tidied(&mut self, value: ValueId, node: &Node) -> Result<ValueId> {
        let mut dims = self.builder.dims(value);
        if !dims.iter().any(Dim::is_unwieldy) {
            return Ok(value);
        }
        for dim in dims.iter_mut().filter(|dim| dim.is_unwieldy()) {
            *dim = self.builder.abbreviate(dim)?;
            self.causes.blame_sizes(std::slice::from_ref(dim), &|| {
                Cause::new(&node.name, "the expression for its size is too long")
            });
        }
        self.builder.reshape(value, dims)
    }

    /// A value of the type that the file stores, so that inference can carry on.
    fn stand_in(&self, stored: &Stored) -> Option<ValueId> {
        let dim = |size: &Size| match size {
            Size::Fixed(size) => Dim::from(*size as i64),
            _ => self.builder.fresh_size(),
        };
        let ty = Type::new(stored.dtype?, stored.shape.as_ref()?.iter().map(dim).collect());
        ty.validate().ok().map(|()| self.builder.opaque(ty))
    }
}

fn encoded(encoding: &str) -> Error {
    Error::unsupported(format!("{encoding} tensors are not supported"))
}

impl Lowered {
    /// The graph, if every node that the outputs need was lowered. Otherwise an error that lists all that were not.
    pub fn complete_graph(&self) -> Result<&ir::Graph> {
        match summarize(self.problems.iter().filter(|problem| problem.blocks)) {
            Some(error) => Err(error),
            None if self.graph.outputs.is_empty() => bail!("the model has no outputs"),
            None => Ok(&self.graph),
        }
    }
}
