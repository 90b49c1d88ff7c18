//! Lowers a source graph to primitives. This is also shape inference: a source value's type is its lowered value's.

mod causes;
mod context;
mod decomposition;
mod dialect;
mod inputs;
mod nodes;
mod probe;
mod squeeze;
mod state;
mod unranked;

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::rc::Rc;
use std::sync::Arc;

use causes::{Cause, Causes};
use dialect::AnyRule;
use nodes::Lowering;
use squeeze::DoubtfulAxis;
use tensorlathe_builder::Builder;
use tensorlathe_ir::{self as ir, Constant, DType, Dim, Error, Result, Type, ValueId};

use crate::source::{self, Source, Stored};

pub use context::{Cx, only};
pub use decomposition::Decomposition;
pub use dialect::{Dialect, MultiRule, QuantizedTypes, Rule, ShapeRule};
pub use inputs::{Names, Request};
pub use probe::{Probe, Seed};
pub use state::Written;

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

/// Something that a node's rule assumed or left out. The node still runs and converts.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Warning {
    /// The position of the node, or of the branch or loop that it lies in.
    pub node: usize,
    pub name: String,
    pub op: String,
    pub text: String,
    /// Whether the assumption is about a size, so that a lowering at known sizes may do without it.
    pub assumes_size: bool,
}

/// What is known of one source value.
#[derive(Clone, Debug, Default)]
pub struct Inferred {
    pub dtype: Option<DType>,
    pub dims: Option<Vec<Dim>>,
    /// The most that each size can be, if some are unknown and all have a bound.
    pub at_most: Option<Vec<Dim>>,
    /// For a variable's handle its contents, and for a list its elements.
    pub holds: Option<Type>,
    /// The elements, where they are known without running anything.
    pub elements: Option<Elements>,
    /// Why the shape is not fully known.
    pub cause: Option<Arc<Cause>>,
}

#[derive(Clone, Debug)]
pub enum Elements {
    Constant(Constant),
    Sizes(Vec<Dim>),
}

pub struct Lowered {
    /// Complete only if no problem blocks it.
    pub graph: ir::Graph,
    pub values: Vec<Inferred>,
    pub inputs: Vec<source::Port>,
    pub outputs: Vec<source::Port>,
    /// The positions among the source's defaults of those that are constants here.
    pub frozen_defaults: Vec<usize>,
    /// The same for those that are among the `inputs`.
    pub overridden_defaults: Vec<usize>,
    /// For each source node, whether the outputs depend on it.
    pub needed: Vec<bool>,
    pub problems: Vec<Problem>,
    /// Those of the nodes that the outputs depend on.
    pub warnings: Vec<Warning>,
    /// For each of the inputs' symbols, the name that the file or the user gave that dimension.
    pub labels: HashMap<ir::Symbol, String>,
    pub written: Written,
    inner: Inner,
}

/// The values of each region as it was last lowered, by the address of its graph.
type Inner = HashMap<usize, Vec<Inferred>>;

/// What the lowerings of a model's graph and of its regions share.
struct Shared<'a> {
    source: &'a Source,
    dialect: &'a Dialect,
    rules: HashMap<&'static str, AnyRule>,
    decompositions: &'a [Decomposition],
    builder: Rc<Builder>,
    causes: RefCell<Causes>,
    warnings: RefCell<Vec<Warning>>,
    doubtful_axis: DoubtfulAxis,
    /// What the names of sizes in a text stand for.
    aliases: RefCell<HashMap<String, Dim>>,
    /// If the file has nodes that are lowered as copies in a region: the copies' values, by name, as last lowered.
    copies: Option<RefCell<HashMap<String, Inferred>>>,
    /// Only a lowering for show keeps this.
    inner: Option<RefCell<Inner>>,
}

impl<'a> Shared<'a> {
    fn new(
        source: &'a Source,
        dialect: &'a Dialect,
        builder: Rc<Builder>,
        decompositions: &'a [Decomposition],
    ) -> Self {
        let copies = source.graph.nodes.iter().any(|node| !node.role.is_lowered()).then(RefCell::default);
        Self {
            source,
            dialect,
            rules: dialect.table(),
            decompositions,
            builder,
            causes: RefCell::default(),
            warnings: RefCell::default(),
            doubtful_axis: DoubtfulAxis::Refused,
            aliases: RefCell::default(),
            copies,
            inner: None,
        }
    }
}

fn summarize<'a>(problems: impl Iterator<Item = &'a Problem>) -> Option<Error> {
    tensorlathe_ir::refusal::summarize(
        problems.map(|problem| (problem.op.as_str(), problem.name.as_str(), &problem.error)),
    )
}

/// Fails only if the request does not fit the model. What is wrong with nodes is listed in the result.
pub fn lower(source: &Source, dialect: &Dialect, request: &Request) -> Result<Lowered> {
    let with_doubtful_axes = |choice| lower_with_state(source, dialect, request, choice);
    let lowered = with_doubtful_axes(DoubtfulAxis::Kept)?;
    if !lowered.assumes_sizes() || squeeze::is_settled(source, &lowered, || with_doubtful_axes(DoubtfulAxis::Dropped))?
    {
        return Ok(lowered);
    }
    with_doubtful_axes(DoubtfulAxis::Refused)
}

fn lower_with_state(
    source: &Source,
    dialect: &Dialect,
    request: &Request,
    doubtful_axis: DoubtfulAxis,
) -> Result<Lowered> {
    // Variables are taken to be constants, until lowering shows that they are written.
    let mut written = request.written.clone();
    loop {
        let lowered = lower_once(source, dialect, request, doubtful_axis, &mut written)?;
        if written.has_settled()? {
            return Ok(Lowered { written, ..lowered });
        }
    }
}

fn lower_once(
    source: &Source,
    dialect: &Dialect,
    request: &Request,
    doubtful_axis: DoubtfulAxis,
    written: &mut Written,
) -> Result<Lowered> {
    let graph = &source.graph;
    let cuts = graph.find(&request.inputs)?;
    let mut outputs = if request.outputs.is_empty() { graph.outputs.clone() } else { graph.find(&request.outputs)? };
    let is_overridden = |at: &usize| request.overridden.contains(&source.defaults[*at].port.name);
    let default_port = |at: &usize| &source.defaults[*at].port;
    let overridden = (0..source.defaults.len()).filter(is_overridden).map(|at| default_port(&at).clone());
    // What computes a default that is overridden is as little needed as what lies before a cut.
    let starts: Vec<source::Port> = cuts.iter().cloned().chain(overridden).collect();
    let (mut needed, mut needed_values) = graph.needed(&outputs, &starts, dialect.is_dropped);
    let is_kept = |port: &&source::Port| {
        (!request.is_cut() || needed_values[port.value.0]) && !cuts.iter().any(|cut| cut.value == port.value)
    };
    let mut inputs: Vec<source::Port> = cuts.iter().chain(graph.inputs.iter().filter(is_kept)).cloned().collect();
    let kept_defaults = (0..source.defaults.len()).filter(|at| is_kept(&default_port(at)));
    let (overridden_defaults, frozen_defaults): (Vec<_>, Vec<_>) = kept_defaults.partition(is_overridden);
    inputs.extend(overridden_defaults.iter().map(default_port).cloned());
    request.rename(&mut inputs, &mut outputs)?;
    if let Some(probe) = &request.probe {
        outputs = probe.roots();
        if let Some(port) = outputs.iter().find(|port| request.is_cut() && !needed_values[port.value.0]) {
            return Err(bad_option!("\"{}\" is not in the part that is cut out", port.name));
        }
        (needed, needed_values) = graph.needed(&outputs, &starts, dialect.is_dropped);
    }
    let mut declarer = inputs::Declarer::new(request, &inputs, &graph.inputs)?;

    let inner = (request.names == Names::Shared).then(RefCell::default);
    let shared =
        Shared { inner, doubtful_axis, ..Shared::new(source, dialect, Rc::default(), &request.decompositions) };
    written.declare(&shared.builder, &source.variables);
    let mut lowering = Lowering::new(&shared, graph, needed_values);
    if let Some(probe) = request.probe.as_ref().filter(|own| own.gradient_of.is_some()) {
        shared.builder.expect_gradients();
        lowering.watch(probe.watched());
    }

    let mut declared: HashMap<_, _> = graph.inputs.iter().map(|port| (port.value, &graph[port.value].stored)).collect();
    declared.extend(overridden_defaults.iter().map(|at| (default_port(at).value, &source.defaults[*at].declared)));
    let mut pending: HashMap<source::ValueId, &source::Port> = inputs.iter().map(|port| (port.value, port)).collect();
    let producers = graph.producers();
    // The file's own inputs are declared even where a cut drops them, so that the cut values get their types.
    let dropped: Vec<_> = graph.inputs.iter().filter(|port| !pending.contains_key(&port.value)).collect();
    for port in inputs
        .iter()
        .filter(|port| declared.contains_key(&port.value) || producers[port.value.0].is_none())
        .chain(dropped)
    {
        pending.remove(&port.value);
        let stored = declared.get(&port.value).copied().unwrap_or(&graph[port.value].stored);
        lowering.declare(port, stored, &mut declarer);
    }
    for position in graph.order() {
        lowering.node(position, needed[position]);
        for port in graph.nodes[position].outputs.iter().filter_map(|value| pending.remove(value)) {
            let inferred = lowering.tensor(port.value).map(|value| Stored::from(&shared.builder.ty(value)));
            lowering.declare(port, inferred.as_ref().unwrap_or(&graph[port.value].stored), &mut declarer);
        }
    }
    outputs.iter().for_each(|port| lowering.check_output(port));

    let ports = |ports: &[source::Port]| -> Vec<ir::Port> {
        let port =
            |port: &source::Port| Some(ir::Port { name: port.name.clone(), value: lowering.tensor(port.value)? });
        ports.iter().filter_map(port).collect()
    };
    let mut lowered_inputs = ports(&inputs);
    let mut lowered_outputs = ports(&outputs);
    if let Some(probe @ Probe { gradient_of: Some((_, seed)), .. }) = &request.probe {
        let roots: Vec<ValueId> = lowered_outputs.iter().map(|port| port.value).collect();
        outputs = probe.ports.iter().map(|port| source::Port { name: format!("d_{}", port.name), ..*port }).collect();
        if !lowering.problems.iter().any(|problem| problem.blocks) {
            let found = outputs.iter().zip(probe.gradients(&shared.builder, &roots, *seed)?);
            lowered_outputs = found.map(|(port, value)| ir::Port { name: port.name.clone(), value }).collect();
        }
        lowered_inputs.iter_mut().for_each(|port| port.value = shared.builder.unwatched(port.value));
    }
    let states = written.collect(&shared.builder, &mut lowered_inputs, &mut lowered_outputs, &mut lowering.problems);
    let mut values: Vec<Inferred> = (0..graph.values.len()).map(|at| lowering.inferred(source::ValueId(at))).collect();
    for &value in graph.nodes.iter().filter(|node| !node.role.is_lowered()).flat_map(|node| &node.outputs) {
        let copy = shared.copies.as_ref().and_then(|copies| copies.borrow_mut().remove(&graph[value].name));
        if let Some(copy) = copy.filter(|_| values[value.0].dims.is_none()) {
            values[value.0] = copy;
        }
    }
    let problems = lowering.problems;
    let labels = declarer.labels;
    let mut graph = shared.builder.finish(lowered_outputs);
    graph.inputs = lowered_inputs;
    graph.states = states;
    if shared.builder.has_markers() && !problems.iter().any(|problem| problem.blocks) {
        graph = tensorlathe_autodiff::unmarked(&graph)?;
    }
    if request.is_cut() {
        graph.keep_live();
    }
    let inner = shared.inner.map(RefCell::into_inner).unwrap_or_default();
    // A loop's body is lowered several times, and warns each time.
    let warnings = BTreeSet::from_iter(shared.warnings.take()).into_iter().collect();
    Ok(Lowered {
        graph,
        values,
        inputs,
        outputs,
        frozen_defaults,
        overridden_defaults,
        needed,
        problems,
        warnings,
        labels,
        written: Written::default(),
        inner,
    })
}

/// Lowers a region in place, on `args`. Gives its results, and what keeps it from running, if anything does.
fn lower_region(shared: &Shared, graph: &source::Graph, args: &[ValueId]) -> Result<(Vec<ValueId>, Option<Error>)> {
    ensure!(graph.inputs.len() == args.len(), "its region takes {} values, not {}", graph.inputs.len(), args.len());
    let (needed, needed_values) = graph.needed(&graph.outputs, &[], shared.dialect.is_dropped);
    let origin = shared.builder.origin();
    let mut lowering = Lowering::new(shared, graph, needed_values);
    for (port, &arg) in graph.inputs.iter().zip(args) {
        lowering.assign(port.value, Some(arg), &|| Cause::new(&origin, causes::CONTROL));
    }
    graph.order().into_iter().filter(|&position| needed[position]).for_each(|position| lowering.node(position, true));
    shared.builder.set_origin(origin);
    if let Some(copies) = &shared.copies {
        let inferred = (0..graph.values.len()).map(source::ValueId).map(|at| (at, lowering.inferred(at)));
        let inferred: Vec<_> = inferred.filter(|(_, own)| own.dims.is_some()).collect();
        copies.borrow_mut().extend(inferred.into_iter().map(|(at, own)| (graph[at].name.clone(), own)));
    }
    if let Some(inner) = &shared.inner {
        let values = (0..graph.values.len()).map(|at| lowering.inferred(source::ValueId(at))).collect();
        inner.borrow_mut().insert(std::ptr::from_ref(graph).addr(), values);
    }
    let error = summarize(lowering.problems.iter());
    let result = |port: &source::Port| {
        let missing = || error.clone().unwrap_or_else(|| invalid!("nothing gives \"{}\" a value", port.name));
        lowering.values[port.value.0].ok_or_else(missing)
    };
    Ok((graph.outputs.iter().map(result).collect::<Result<_>>()?, error))
}

impl Lowered {
    /// Whether the graph may be wrong at some input sizes, which a lowering at those sizes would get right.
    pub fn assumes_sizes(&self) -> bool {
        self.warnings.iter().any(|warning| warning.assumes_size)
    }

    /// What the reader of `source` and the rules assumed or left out. Nodes that warn alike share one line.
    pub fn warning_lines(&self, source: &Source) -> Vec<String> {
        let mut alike = BTreeMap::<_, Vec<&str>>::new();
        for Warning { name, op, text, .. } in &self.warnings {
            alike.entry((op, text)).or_default().push(name);
        }
        let lines = alike.into_iter().map(|((op, text), names)| match names.len() {
            1 => format!("{op} \"{}\": {text}", names[0]),
            count => format!("{op} \"{}\" and {} more: {text}", names[0], count - 1),
        });
        source.warnings.iter().cloned().chain(lines).collect()
    }

    /// What is known of the values of one of the source's regions.
    pub fn inside(&self, region: &source::Graph) -> Option<&[Inferred]> {
        self.inner.get(&std::ptr::from_ref(region).addr()).map(Vec::as_slice)
    }

    /// The graph, if every node that the outputs need was lowered. Otherwise an error that lists all that were not.
    pub fn complete_graph(&self) -> Result<&ir::Graph> {
        match summarize(self.problems.iter().filter(|problem| problem.blocks)) {
            Some(error) => Err(error),
            None if self.graph.outputs.is_empty() => bail!("the model has no outputs"),
            None => Ok(&self.graph),
        }
    }
}
