//! Tells which source nodes run as one step, for the profile's names and for pins.
//!
//! Passes fold some nodes into others, which leaves them no op. The plan of a run then joins some of the ops that remain.

use std::collections::{HashMap, HashSet};

use tensorlathe_ir::prim::{Binary, Integer, Prim, Unary};
use tensorlathe_ir::{Graph, Node, ValueId};
use tensorlathe_passes as passes;
use tensorlathe_runtime::{CpuNodes, Session, Step, is_float_work};

use super::Model;

/// For each source node, the node that the step which does its work is named after. Both go by name.
type MainNodes<'a> = HashMap<&'a str, &'a str>;

/// The source nodes that run as one step.
pub(super) struct FusedStep<'a> {
    /// The node that the step is named after.
    pub main: &'a str,
    /// All of them, in running order.
    pub nodes: Vec<&'a str>,
}

/// The steps of `session`, which was made of the `lowered` graph.
pub(super) fn fused_steps<'a>(lowered: &'a Graph, session: &'a Session) -> Vec<FusedStep<'a>> {
    let mut main_nodes = MainNodes::new();
    note_planned_nodes(session, &mut main_nodes);
    note_folded_nodes(lowered, &mut main_nodes);

    let mut steps = Vec::<FusedStep>::new();
    let mut positions = HashMap::new();
    for node in working_nodes(lowered) {
        // Taking the entry out lists a source node once, however many ops it has.
        let Some(main) = main_nodes.remove(&*node.origin) else { continue };
        let position = *positions.entry(main).or_insert(steps.len());
        if position == steps.len() {
            steps.push(FusedStep { main, nodes: vec![] });
        }
        steps[position].nodes.push(&node.origin);
    }
    steps
}

/// Whether an op does more on floats than change their layout.
fn is_working(graph: &Graph, node: &Node) -> bool {
    !node.operands.is_empty() && !matches!(node.op, Prim::Transpose(_)) && is_float_work(graph, node)
}

/// The ops that work, in running order, with those of the regions.
fn working_nodes(graph: &Graph) -> Vec<&Node> {
    let mut nodes = Vec::new();
    for node in graph.live_nodes().into_iter().filter(|node| is_working(graph, node)) {
        nodes.push(node);
        nodes.extend(node.op.regions().into_iter().flat_map(working_nodes));
    }
    nodes
}

/// Notes the nodes that still have ops. One that has several steps counts for that of its product, or else its last.
fn note_planned_nodes<'a>(session: &'a Session, main_nodes: &mut MainNodes<'a>) {
    let graph = session.graph();
    let mut has_product = HashSet::new();
    for step in session.steps() {
        for node in ops_of(graph, step).into_iter().filter(|node| is_working(graph, node)) {
            if !has_product.contains(&*node.origin) {
                main_nodes.insert(&node.origin, &step.origin);
            }
            if node.op.is_product() || matches!(node.op.as_integer(), Some(Integer::Product(_))) {
                has_product.insert(&*node.origin);
            }
        }
    }
    for region in session.regions() {
        note_planned_nodes(region, main_nodes);
    }
}

/// The ops between a step's operands and its results.
fn ops_of<'a>(graph: &'a Graph, step: &Step) -> Vec<&'a Node> {
    let mut nodes = Vec::new();
    let mut reached: Vec<ValueId> = step.results.first().copied().into_iter().collect();
    while let Some(&value) = reached.get(nodes.len()) {
        let Some(node) = graph.producer(value) else { break };
        nodes.push(node);
        for operand in &node.operands {
            if !step.operands.contains(operand) && !reached.contains(operand) {
                reached.push(*operand);
            }
        }
    }
    nodes
}

/// Notes the nodes that passes have left no op. Such a node has gone into the product before it, or into its consumer.
fn note_folded_nodes<'a>(graph: &'a Graph, main_nodes: &mut MainNodes<'a>) {
    let nodes = graph.live_nodes();
    let use_counts = graph.use_counts();
    // For each value that an op could be folded into, the main node of the step that gives it.
    let mut folds_into = vec![None; graph.value_count()];
    for node in &nodes {
        for region in node.op.regions() {
            note_folded_nodes(region, main_nodes);
        }
        let [result] = node.results[..] else { continue };
        let can_fold = matches!(
            node.op,
            Prim::Unary(_) | Prim::Binary(_) | Prim::Cast(_) | Prim::Reshape(_) | Prim::Transpose(_) | Prim::Slice(_)
        );
        let main = match main_nodes.get(&*node.origin).copied() {
            Some(main) if node.op.is_product() => Some(main),
            // An integer op has taken in the rounding of its result.
            None if matches!(node.op, Prim::Quantize(_)) => {
                graph.producer(node.operands[0]).and_then(|producer| main_nodes.get(&*producer.origin).copied())
            }
            noted if can_fold => {
                let before: Option<&str> = node.operands.iter().find_map(|operand| folds_into[operand.index()]);
                before.filter(|&before| noted.is_none_or(|noted| noted == before))
            }
            _ => None,
        };
        if let Some(main) = main
            && is_working(graph, node)
        {
            main_nodes.insert(&node.origin, main);
        }
        let is_rounded = matches!(node.op, Prim::Quantize(_));
        folds_into[result.index()] = main.filter(|_| use_counts[result.index()] == 1 && !is_rounded);
    }

    // For each value, the main node of the step of its first consumer.
    let mut consumed_by = vec![None; graph.value_count()];
    for node in nodes.iter().rev() {
        let after = node.results.iter().find_map(|result| consumed_by[result.index()]);
        let Some(main) = main_nodes.get(&*node.origin).copied().or(after) else { continue };
        if is_working(graph, node) {
            main_nodes.insert(&node.origin, main);
        }
        for operand in &node.operands {
            consumed_by[operand.index()] = Some(main);
        }
    }
}

/// Whether an op is one of those that a layer is made of: padding, a product, a bias, a batch norm, a residual sum or a
/// rectifier.
fn is_part_of_layer(op: &Prim) -> bool {
    match op {
        Prim::Binary(op) => {
            matches!(
                op,
                Binary::Add | Binary::Sub | Binary::Mul | Binary::Div | Binary::Max | Binary::Min | Binary::PRelu
            )
        }
        Prim::Unary(op) => matches!(op, Unary::Relu | Unary::Relu6 | Unary::LeakyRelu(_) | Unary::HardSwish),
        op => op.is_product() || matches!(op, Prim::Pad(_) | Prim::Slice(_)),
    }
}

impl Model {
    /// The sets of source nodes that a pin on any one of them moves together, each in running order.
    ///
    /// They are the fused steps, cut at each function such as a sigmoid. GPUs compute those less accurately, so a user
    /// may want just that on the CPU.
    #[inline(never)]
    pub(super) fn nodes_pinned_together(&self) -> Vec<Vec<String>> {
        let Ok(graph) = self.lowered.complete_graph() else { return vec![] };
        let for_cpu = CpuNodes::new();
        // A model that cannot be planned says so when it is run.
        let Ok(session) = Session::new(graph, &for_cpu, &|graph| passes::kernels::prepare(graph, true, &for_cpu))
        else {
            return vec![];
        };
        let ops = working_nodes(graph);
        let origins_of = |is_wanted: fn(&Prim) -> bool| -> HashSet<&str> {
            ops.iter().filter(|node| is_wanted(&node.op)).map(|node| &*node.origin).collect()
        };
        let products = origins_of(Prim::is_product);
        let functions = origins_of(|op| !is_part_of_layer(op));

        let mut sets = Vec::new();
        for step in fused_steps(graph, &session) {
            let runs = step.nodes.split(|name| functions.contains(name) && !products.contains(name));
            sets.extend(runs.filter(|run| run.len() > 1).map(|run| run.iter().map(ToString::to_string).collect()));
        }
        sets
    }
}
