//! The regions of a graph's branches and loops, with their titles and the numbers of their tensors.

use tensorlathe_format::source::{Graph, Node};

/// An op whose name has one of these runs its regions as they are written. Other ops, such as reductions and sorts,
/// only say by a region how elements combine.
const CONTROL_WORDS: [&str; 7] = ["if", "cond", "case", "while", "loop", "scan", "map_impl"];

/// One side of a branch, or the condition or the body of a loop.
pub struct Region<'a> {
    pub graph: &'a Graph,
    /// The nodes that it lies in from the outermost on, each with the position of the region that leads here.
    pub path: Vec<(&'a Node, usize)>,
    /// Tensors are numbered through the outermost graph, and then through its regions.
    pub first_number: usize,
}

impl Region<'_> {
    /// Such as `Loop_1/body`.
    pub fn name(&self) -> String {
        let steps = self.path.iter().map(|&(node, region)| format!("{}/{}", node.name, region_title(node, region)));
        steps.collect::<Vec<_>>().join("/")
    }
}

/// The regions of a graph at any depth, each before those within it.
pub fn regions(graph: &Graph) -> Vec<Region<'_>> {
    let mut regions = Vec::new();
    add_regions(graph, &[], &mut graph.values.len(), &mut regions);
    regions
}

fn add_regions<'a>(
    graph: &'a Graph,
    path: &[(&'a Node, usize)],
    next_number: &mut usize,
    regions: &mut Vec<Region<'a>>,
) {
    for node in graph.nodes.iter().filter(|node| !node.regions.is_empty() && node.role.is_lowered()) {
        let op = node.op.to_ascii_lowercase();
        if !CONTROL_WORDS.iter().any(|word| op.contains(word)) {
            continue;
        }
        for (position, graph) in node.regions.iter().enumerate() {
            let path = [path, &[(node, position)]].concat();
            regions.push(Region { graph, path: path.clone(), first_number: *next_number });
            *next_number += graph.values.len();
            add_regions(graph, &path, next_number, regions);
        }
    }
}

pub(crate) fn region_title(node: &Node, region: usize) -> String {
    let op = node.shown_op().to_ascii_lowercase();
    match node.regions.len() {
        2 if op.ends_with("if") || op == "cond" => ["then", "else"][region].into(),
        2 if op.ends_with("while") || op == "while_loop" => ["condition", "body"][region].into(),
        1 => "body".into(),
        _ => format!("branch {region}"),
    }
}
