//! Reaches into the regions of a graph, which are the bodies of its branches and loops. A pass by itself sees only the
//! graph that it is given.

use tensorlathe_ir::{Graph, Node, Result};

/// Runs a pass on a graph and on all the regions in it.
pub fn everywhere(graph: &Graph, pass: &dyn Fn(&Graph) -> Result<Graph>) -> Result<Graph> {
    pass(graph)?.map_ops(|op| op.map_regions(|region| everywhere(region, pass)))
}

/// Whether `predicate` holds for any node of the graph or of a region in it. It gets each node with its graph.
pub fn any_node(graph: &Graph, predicate: &dyn Fn(&Graph, &Node) -> bool) -> bool {
    let holds_in_a_region = |node: &Node| node.op.regions().iter().any(|region| any_node(region, predicate));
    graph.nodes().iter().any(|node| predicate(graph, node) || holds_in_a_region(node))
}
