//! Works out the inputs and outputs of a graph that does not name them, and the ranks that it leaves out.

use tensorlathe_format::source::{Attr, DefaultInput, Graph, Node, Port, Size, Stored, ValueId};

/// Ops whose operands have the rank of their result.
const ELEMENTWISE: &str = "Identity StopGradient Enter Exit NextIteration Merge Cast Neg Abs Relu Relu6 Sigmoid Tanh \
    Exp Log Sqrt Square Floor Ceil LogicalNot";
/// Ops whose operands are scalars if their result is one.
const BROADCASTING: &str = "Add AddV2 Sub Mul Div RealDiv FloorDiv Pow Maximum Minimum Less LessEqual Greater \
    GreaterEqual Equal NotEqual LogicalAnd LogicalOr";

/// For each node, whether no other uses it.
pub fn sinks(graph: &Graph) -> Vec<bool> {
    let mut is_sink = vec![true; graph.nodes.len()];
    let producers = graph.producers();
    for node in &graph.nodes {
        let input_producers = node.inputs.iter().flatten().filter_map(|value| producers[value.0]);
        for dependency in input_producers.chain(node.after.iter().copied()) {
            is_sink[dependency] = false;
        }
    }
    is_sink
}

/// Makes the placeholders the inputs, and the results of the `sinks` the outputs.
pub fn name_ports(graph: &mut Graph, sinks: &[bool]) {
    let producers = graph.producers();
    let is_result = |port: &Port| {
        let value = &graph.values[port.value.0];
        let is_lowered = producers[port.value.0].is_some_and(|producer| graph.nodes[producer].role.is_lowered());
        !value.stored.is_handle() && value.shown_as.is_none() && is_lowered
    };
    for (node, &is_sink) in graph.nodes.iter().zip(sinks) {
        let ports = node.outputs.iter().map(|&value| Port { name: graph.values[value.0].name.clone(), value });
        match node.op.as_str() {
            "Placeholder" | "PlaceholderV2" => graph.inputs.extend(ports),
            "Const" | "Assign" | "VariableV2" | "TPUCompilationResult" | "TPUOrdinalSelector" => {}
            _ if is_sink => graph.outputs.extend(ports.filter(is_result)),
            _ => {}
        }
    }
}

/// The placeholders that have a default, and that no signature has made inputs.
pub fn defaults_of(graph: &Graph) -> Vec<DefaultInput> {
    let mut defaults = Vec::new();
    for node in graph.nodes.iter().filter(|node| node.op == "PlaceholderWithDefault" && node.role.is_lowered()) {
        let Some(&value) = node.outputs.first() else { continue };
        if graph.inputs.iter().any(|input| input.value == value) {
            continue;
        }
        let shape = if let Some(Attr::Shape(shape)) = node.attr("shape") { shape.clone() } else { None };
        let declared = Stored { dtype: graph[value].stored.dtype, shape };
        defaults.push(DefaultInput { port: Port { name: node.name.clone(), value }, declared });
    }
    defaults
}

/// The position and the rank of each operand whose rank an op fixes.
fn fixed_ranks(node: &Node) -> &'static [(usize, usize)] {
    match node.op.as_str() {
        "Conv2D" | "DepthwiseConv2dNative" | "MaxPool" | "AvgPool" | "ResizeBilinear" | "ResizeNearestNeighbor" => {
            &[(0, 4)]
        }
        "Conv3D" | "MaxPool3D" | "AvgPool3D" => &[(0, 5)],
        "MatMul" => &[(0, 2), (1, 2)],
        "DecodeWav" | "LoopCond" => &[(0, 0)],
        "Switch" => &[(1, 0)],
        "Range" => &[(0, 0), (1, 0), (2, 0)],
        _ => &[],
    }
}

/// Gives an input of unknown rank the only rank that the ops which it reaches allow.
pub fn deduce_ranks(graph: &mut Graph) {
    if graph.inputs.iter().all(|port| graph[port.value].stored.shape.is_some()) {
        return;
    }
    let producers = graph.producers();
    let mut pending: Vec<(ValueId, usize)> = Vec::new();
    for node in &graph.nodes {
        for &(position, rank) in fixed_ranks(node) {
            if let Some(&Some(operand)) = node.inputs.get(position) {
                pending.push((operand, rank));
            }
        }
    }
    // Each rank spreads backwards, from a result to the operands that share it.
    let mut ranks = vec![None; graph.values.len()];
    while let Some((value, rank)) = pending.pop() {
        let is_new = ranks[value.0].replace(rank).is_none();
        if is_new && let Some(producer) = producers[value.0] {
            let operands = operands_of_same_rank(&graph.nodes[producer], rank);
            pending.extend(operands.iter().flatten().map(|&operand| (operand, rank)));
        }
    }
    for port in &graph.inputs {
        let shape = &mut graph.values[port.value.0].stored.shape;
        if shape.is_none() {
            *shape = ranks[port.value.0].map(|rank| vec![Size::Unknown; rank]);
        }
    }
}

/// The operands that must have `rank` axes if the node's result does.
fn operands_of_same_rank(node: &Node, rank: usize) -> &[Option<ValueId>] {
    let is_one_of = |ops: &str| ops.split_whitespace().any(|op| op == node.op);
    if is_one_of(ELEMENTWISE) || (rank == 0 && is_one_of(BROADCASTING)) {
        &node.inputs
    } else if node.op == "Switch" {
        node.inputs.get(..1).unwrap_or_default()
    } else {
        &[]
    }
}
