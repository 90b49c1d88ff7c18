//! Lowers a model's main graph: chooses the part that is wanted, declares its inputs, and lowers its nodes in order.

use std::cell::RefCell;
use std::collections::{BTreeSet, HashMap};
use std::rc::Rc;

use tensorlathe_builder::Builder;
use tensorlathe_ir::{self as ir, Result};

use super::inputs::Declarer;
use super::nodes::Lowering;
use super::squeeze::{self, DoubtfulAxis};
use super::{Dialect, Inferred, Lowered, Names, NodeStatus, Probe, Problem, Request, Seed, Shared, Written};
use crate::source::{Graph, Port, SizeDemand, Source, Stored, ValueId};

/// Fails only if the request does not fit the model. What is wrong with nodes is listed in the result.
pub fn lower(source: &Source, dialect: &Dialect, request: &Request) -> Result<Lowered> {
    let with_doubtful_axes = |choice| lower_with_state(source, dialect, request, choice);
    let lowered = with_doubtful_axes(DoubtfulAxis::Kept)?;
    let without_those_axes = || with_doubtful_axes(DoubtfulAxis::Dropped);
    if !lowered.assumes_sizes() || squeeze::is_settled(source, &lowered, without_those_axes)? {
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

/// The part of a source's graph that a request asks for.
struct Selection {
    inputs: Vec<Port>,
    outputs: Vec<Port>,
    /// The positions among the source's defaults of those that stay constants.
    frozen_defaults: Vec<usize>,
    /// The same for those that become inputs.
    overridden_defaults: Vec<usize>,
    needed_nodes: Vec<bool>,
    needed_values: Vec<bool>,
}

impl Selection {
    fn new(source: &Source, dialect: &Dialect, request: &Request) -> Result<Self> {
        let graph = &source.graph;
        let cuts = graph.find(&request.inputs)?;
        let mut outputs =
            if request.outputs.is_empty() { graph.outputs.clone() } else { graph.find(&request.outputs)? };
        let defaults = 0..source.defaults.len();
        let default_port = |position: &usize| &source.defaults[*position].port;
        let is_overridden = |position: &usize| request.overridden.contains(&default_port(position).name);

        // What computes a default that is overridden is as little needed as what lies before a cut.
        let mut starts = cuts.clone();
        starts.extend(defaults.clone().filter(is_overridden).map(|position| default_port(&position).clone()));
        let (mut needed_nodes, mut needed_values) = graph.needed(&outputs, &starts, dialect.is_dropped);

        let is_cut_away = |port: &Port| request.is_cut() && !needed_values[port.value.0];
        let is_kept = |port: &&Port| !is_cut_away(port) && !cuts.iter().any(|cut| cut.value == port.value);
        let mut inputs: Vec<Port> = cuts.iter().chain(graph.inputs.iter().filter(is_kept)).cloned().collect();
        let kept_defaults = defaults.filter(|position| is_kept(&default_port(position)));
        let (overridden_defaults, frozen_defaults): (Vec<_>, Vec<_>) = kept_defaults.partition(is_overridden);
        inputs.extend(overridden_defaults.iter().map(default_port).cloned());
        request.rename(&mut inputs, &mut outputs)?;

        if let Some(probe) = &request.probe {
            outputs = probe.roots();
            if let Some(port) = outputs.iter().find(|port| is_cut_away(port)) {
                return Err(bad_option!("\"{}\" is not in the part that is cut out", port.name));
            }
            (needed_nodes, needed_values) = graph.needed(&outputs, &starts, dialect.is_dropped);
        }
        Ok(Self { inputs, outputs, frozen_defaults, overridden_defaults, needed_nodes, needed_values })
    }
}

/// Lowers with the variables that are known to be `written`, and adds to them those that turn out to be.
fn lower_once(
    source: &Source,
    dialect: &Dialect,
    request: &Request,
    doubtful_axis: DoubtfulAxis,
    written: &mut Written,
) -> Result<Lowered> {
    let selection = Selection::new(source, dialect, request)?;
    let mut declarer = Declarer::new(request, &selection.inputs, source)?;
    let region_values = (request.names == Names::Shared).then(RefCell::default);
    let tap = request.tap.as_deref();
    let shared = Shared {
        region_values,
        doubtful_axis,
        tap,
        ..Shared::new(source, dialect, Rc::default(), &request.decompositions)
    };
    let b = &shared.builder;
    written.declare(b, &source.variables);
    if let Some(tap) = tap {
        tap.start(b)?;
    }

    let mut lowering = Lowering::new(&shared, &source.graph, selection.needed_values.clone());
    if let Some(probe) = &request.probe
        && probe.gradient_of.is_some()
    {
        b.expect_gradients();
        lowering.watch(probe.watched());
    }
    lower_nodes(&mut lowering, source, &selection, &mut declarer);
    let labels = declarer.labels;
    let size_demands = check_size_demands(&mut lowering, source, &selection.inputs);

    let mut outputs = selection.outputs;
    let mut lowered_inputs = lowered_ports(&lowering, &selection.inputs);
    let mut lowered_outputs = lowered_ports(&lowering, &outputs);
    if let Some(probe @ Probe { gradient_of: Some((_, seed)), .. }) = &request.probe {
        outputs = probe.ports.iter().map(|port| Port { name: format!("d_{}", port.name), ..*port }).collect();
        if !lowering.is_blocked() {
            lowered_outputs = gradient_ports(b, probe, *seed, &lowered_outputs, &outputs)?;
        }
        for port in &mut lowered_inputs {
            port.value = b.unwatched(port.value);
        }
    }
    if let Some(tap) = tap {
        lowered_outputs = tap.finish(b)?;
    }
    let states = written.collect(b, &mut lowered_inputs, &mut lowered_outputs, &mut lowering.problems);
    let mut values = lowering.all_inferred();
    fill_in_from_copies(&shared, &source.graph, &mut values);

    let stranded = stranded_operands(&lowering, &selection.needed_nodes);
    let mut graph = b.finish(lowered_outputs);
    graph.inputs = lowered_inputs;
    graph.states = states;
    if b.has_markers() && !lowering.is_blocked() {
        graph = tensorlathe_autodiff::unmarked(&graph)?;
    }
    if request.is_cut() {
        keep_needed(&mut graph, &stranded);
    }
    Ok(Lowered {
        graph,
        values,
        inputs: selection.inputs,
        outputs,
        frozen_defaults: selection.frozen_defaults,
        overridden_defaults: selection.overridden_defaults,
        needed: selection.needed_nodes,
        statuses: lowering.statuses,
        stranded,
        problems: lowering.problems,
        // A loop's body is lowered several times, and warns each time.
        warnings: BTreeSet::from_iter(shared.warnings.take()).into_iter().collect(),
        labels,
        size_demands,
        written: Written::default(),
        region_values: shared.region_values.map(RefCell::into_inner).unwrap_or_default(),
    })
}

/// Declares the inputs, lowers every node, and checks the outputs.
///
/// An input that a cut makes of a node's result is declared after that node, which tells its type.
fn lower_nodes(lowering: &mut Lowering, source: &Source, selection: &Selection, declarer: &mut Declarer) {
    let graph = &source.graph;
    let mut declared_types: HashMap<ValueId, &Stored> =
        graph.inputs.iter().map(|port| (port.value, &graph[port.value].stored)).collect();
    for &position in &selection.overridden_defaults {
        let default = &source.defaults[position];
        declared_types.insert(default.port.value, &default.declared);
    }
    let mut pending: HashMap<ValueId, &Port> = selection.inputs.iter().map(|port| (port.value, port)).collect();
    let producers = graph.producers();
    let needs_no_node = |port: &&Port| declared_types.contains_key(&port.value) || producers[port.value.0].is_none();
    // The file's inputs are declared even where a cut drops them, so that the cut values get their types.
    let dropped: Vec<&Port> = graph.inputs.iter().filter(|port| !pending.contains_key(&port.value)).collect();
    for port in selection.inputs.iter().filter(needs_no_node).chain(dropped) {
        pending.remove(&port.value);
        let stored = declared_types.get(&port.value).copied().unwrap_or(&graph[port.value].stored);
        lowering.declare(port, stored, declarer);
    }

    for position in graph.order() {
        lowering.node(position, selection.needed_nodes[position]);
        for port in graph.nodes[position].outputs.iter().filter_map(|value| pending.remove(value)) {
            let inferred = match lowering.tensor(port.value) {
                Some(value) => Stored::from(&lowering.shared.builder.ty(value)),
                None => Stored { dtype: lowering.dtypes[port.value.0], ..graph[port.value].stored.clone() },
            };
            lowering.declare(port, &inferred, declarer);
        }
    }
    for port in &selection.outputs {
        lowering.check_output(port);
    }
}

/// Gives those of the file's demands that the `inputs` may not meet, and reports any that they surely do not.
fn check_size_demands(lowering: &mut Lowering, source: &Source, inputs: &[Port]) -> Vec<SizeDemand> {
    let dims_of = |input: ValueId| {
        let lowered = lowering.values[input.0].filter(|_| inputs.iter().any(|port| port.value == input))?;
        Some(lowering.shared.builder.dims(lowered))
    };
    let demands = source.open_size_demands(&dims_of);
    if let (Some(error), Some(first)) = (demands.iter().find_map(SizeDemand::breach), inputs.first()) {
        // What else has gone wrong most likely follows from this.
        lowering.problems =
            vec![Problem { node: None, name: first.name.clone(), op: "input".into(), error, blocks: true }];
    }
    demands
}

/// The lowered operands of the needed nodes that have not been lowered themselves.
fn stranded_operands(lowering: &Lowering, needed_nodes: &[bool]) -> Vec<ir::ValueId> {
    let mut stranded = Vec::new();
    if lowering.is_blocked() {
        for (position, node) in lowering.graph.nodes.iter().enumerate() {
            if needed_nodes[position] && lowering.statuses[position] != NodeStatus::Lowered {
                stranded.extend(node.inputs.iter().flatten().filter_map(|value| lowering.values[value.0]));
            }
        }
    }
    stranded
}

/// Removes the nodes that neither an output nor one of the `stranded` values depends on.
fn keep_needed(graph: &mut ir::Graph, stranded: &[ir::ValueId]) {
    let output_count = graph.outputs.len();
    for &value in stranded {
        graph.outputs.push(ir::Port { name: String::new(), value });
    }
    graph.keep_live();
    graph.outputs.truncate(output_count);
}

/// Those of the `ports` that have a lowered value.
fn lowered_ports(lowering: &Lowering, ports: &[Port]) -> Vec<ir::Port> {
    let lowered = |port: &Port| Some(ir::Port { name: port.name.clone(), value: lowering.tensor(port.value)? });
    ports.iter().filter_map(lowered).collect()
}

/// The gradients that a probe asks for, under the names of `outputs`.
fn gradient_ports(
    b: &Builder,
    probe: &Probe,
    seed: Seed,
    roots: &[ir::Port],
    outputs: &[Port],
) -> Result<Vec<ir::Port>> {
    let roots: Vec<ir::ValueId> = roots.iter().map(|port| port.value).collect();
    let gradients = probe.gradients(b, &roots, seed)?;
    Ok(outputs.iter().zip(gradients).map(|(port, value)| ir::Port { name: port.name.clone(), value }).collect())
}

/// Gives the results of nodes that are only shown what is known of their copies in a region.
fn fill_in_from_copies(shared: &Shared, graph: &Graph, values: &mut [Inferred]) {
    let Some(copies) = &shared.copies else { return };
    for &value in graph.nodes.iter().filter(|node| !node.role.is_lowered()).flat_map(|node| &node.outputs) {
        if let Some(copy) = copies.borrow_mut().remove(&graph[value].name)
            && values[value.0].dims.is_none()
        {
            values[value.0] = copy;
        }
    }
}
