//! Refuses strings for a target that has none, and names the nodes that have them.

use tensorlathe_ir::{DType, Error, Graph, Result, ValueId, refusal};

use crate::model::Model;

const CAUSE: &str = "this format has no strings and no lookup tables; convert the part without them, which --inputs \
    and --outputs choose";

impl Model {
    /// Fails with each source node, and each port, at which `graph` has strings.
    #[inline(never)]
    pub(super) fn refuse_strings(&self, graph: &Graph) -> Result<()> {
        let mut places = Vec::new();
        let mut graphs = vec![graph];
        while let Some(graph) = graphs.pop() {
            for node in graph.live_nodes().into_iter().filter(|node| !node.operands.is_empty()) {
                graphs.extend(node.op.regions());
                if node.operands.iter().chain(&node.results).any(|&value| is_string(graph, value)) {
                    let source = self.source.graph.all_nodes().find(|source| source.name == *node.origin);
                    places.push((source.map_or(node.op.name(), |source| source.shown_op()), &*node.origin));
                }
            }
        }
        for (kind, ports) in [("input", &graph.inputs), ("output", &graph.outputs)] {
            places.extend(ports.iter().filter(|port| is_string(graph, port.value)).map(|port| (kind, &*port.name)));
        }
        let cause = Error::unsupported(CAUSE);
        refusal::summarize(places.into_iter().map(|(op, node)| (op, node, &cause))).map_or(Ok(()), Err)
    }
}

fn is_string(graph: &Graph, value: ValueId) -> bool {
    graph.ty(value).dtype == DType::STRING
}
