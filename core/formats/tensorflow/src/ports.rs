//! Works out the inputs and outputs of a graph that does not name them, and the ranks that it leaves out.

use tensorlathe_format::source::{Attr, DefaultInput, Graph, Node, Port, Size, Stored, ValueId};

const ELEMENTWISE: &str = "Identity StopGradient Enter Exit NextIteration Merge Cast Neg Abs Relu Relu6 Sigmoid Tanh \
    Exp Log Sqrt Square Floor Ceil LogicalNot";
const BROADCASTING: &str = "Add AddV2 Sub Mul Div RealDiv FloorDiv Pow Maximum Minimum Less LessEqual Greater \
    GreaterEqual Equal NotEqual LogicalAnd LogicalOr";

/// For each node, whether no other uses it.
pub fn sinks(graph: &Graph) -> Vec<bool> {
    let mut is_sink = vec![true; graph.nodes.len()];
    let producers = graph.producers();
    for node in &graph.nodes {
        node.inputs.iter().flatten().filter_map(|value| producers[value.0]).for_each(|at| is_sink[at] = false);
        node.after.iter().for_each(|&at| is_sink[at] = false);
    }
    is_sink
}

/// Makes the placeholders the inputs, and the results of the `sinks` the outputs.
pub fn name_ports(graph: &mut Graph, sinks: &[bool]) {
    let producers = graph.producers();
    let is_result = |port: &Port| {
        let value = &graph.values[port.value.0];
        let is_lowered = producers[port.value.0].is_some_and(|at| graph.nodes[at].role.is_lowered());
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
    let placeholders = graph.nodes.iter().filter(|node| node.op == "PlaceholderWithDefault" && node.role.is_lowered());
    let default = |node: &Node| {
        let value = *node.outputs.first().filter(|&&value| !graph.inputs.iter().any(|input| input.value == value))?;
        let shape = if let Some(Attr::Shape(shape)) = node.attr("shape") { shape.clone() } else { None };
        let declared = Stored { dtype: graph[value].stored.dtype, shape };
        Some(DefaultInput { port: Port { name: node.name.clone(), value }, declared })
    };
    placeholders.filter_map(default).collect()
}

/// The operands whose rank an op fixes.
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
    let mut ranks = vec![None; graph.values.len()];
    let fixed = |node: &Node| {
        fixed_ranks(node).iter().filter_map(|&(at, rank)| Some(((*node.inputs.get(at)?)?, rank))).collect::<Vec<_>>()
    };
    let mut pending: Vec<(ValueId, usize)> = graph.nodes.iter().flat_map(fixed).collect();
    while let Some((value, rank)) = pending.pop() {
        let (None, Some(at)) = (ranks[value.0].replace(rank), producers[value.0]) else { continue };
        let node = &graph.nodes[at];
        let is_one_of = |ops: &str| ops.split_whitespace().any(|op| op == node.op);
        let count = match () {
            () if is_one_of(ELEMENTWISE) || (rank == 0 && is_one_of(BROADCASTING)) => node.inputs.len(),
            () => usize::from(node.op == "Switch"),
        };
        pending.extend(node.inputs.iter().take(count).flatten().map(|&input| (input, rank)));
    }
    for value in graph.inputs.iter().map(|port| port.value).collect::<Vec<_>>() {
        let stored = &mut graph[value].stored;
        stored.shape = stored.shape.take().or(ranks[value.0].map(|rank| vec![Size::Unknown; rank]));
    }
}
