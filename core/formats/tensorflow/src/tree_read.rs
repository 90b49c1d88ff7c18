//! Reads a frozen graph's messages, and makes the graph that is edited.

use std::collections::HashMap;

use tensorlathe_files::File;
use tensorlathe_format::source::Source;
use tensorlathe_ir::{Result, limits};
use tensorlathe_tree::protobuf::Message;
use tensorlathe_tree::{Data, Graph, Node, NodeId, Origin, Piece, Port, PortKind, Tensor, TensorId};

use crate::flatten::Output;

/// The field of a graph that holds a node, which is what a binary file starts with.
pub const NODE: u32 = 1;
/// The fields of a node.
pub const NAME: u32 = 1;
pub const OP: u32 = 2;
pub const INPUT: u32 = 3;
pub const DEVICE: u32 = 4;
pub const ATTR: u32 = 5;
/// The fields of a map's entry.
pub const KEY: u32 = 1;
pub const VALUE: u32 = 2;

pub const OUTPUT_SHAPES: &str = "_output_shapes";

pub struct GraphFile {
    pub root: Message,
    pub nodes: Vec<Message>,
    /// The graph as it was read. A node's id there is the position of its origin.
    pub graph: Graph,
    pub ids: HashMap<String, NodeId>,
    /// For each node, whether another used it or waited for it.
    pub was_used: Vec<bool>,
}

/// The `AttrValue` of a node's attribute.
pub fn attr(record: &Message, name: &str) -> Result<Option<Message>> {
    for entry in record.messages(ATTR)? {
        if entry.text(KEY)? == name {
            return entry.message(VALUE).map(Some);
        }
    }
    Ok(None)
}

/// For each node, whether another uses it or waits for it.
pub fn used_nodes(graph: &Graph) -> Vec<bool> {
    let producers = graph.producers();
    let mut is_used = vec![false; graph.nodes.len()];
    graph.order.iter().flat_map(|&id| graph.dependencies(id, &producers)).for_each(|used| is_used[used.0] = true);
    is_used
}

impl GraphFile {
    pub fn read(main: &File, source: &Source, file: usize) -> Result<Self> {
        if crate::detect::is_graph_text(main)? {
            unsupported!("a graph in protobuf's text form cannot be edited in place; convert it to a .pb file first");
        }
        let root = Message::parse(&Piece::whole(main))?;
        let nodes = root.messages(NODE)?;
        let names = nodes.iter().map(|record| record.text(NAME)).collect::<Result<Vec<_>>>()?;
        let ids: HashMap<String, NodeId> = names.iter().cloned().zip((0..).map(NodeId)).collect();
        let id_of = |name: &str| ids.get(name).copied().ok_or_else(|| invalid!("node \"{name}\" is missing"));
        let inputs = nodes.iter().map(|record| record.texts(INPUT)).collect::<Result<Vec<_>>>()?;

        // The file does not say how many results a node has. The reader has guessed, but leaves some nodes out.
        let shown = source.graph.nodes.iter().filter(|node| node.role.is_shown());
        let read_nodes: HashMap<&str, _> = shown.map(|node| (node.name.as_str(), node)).collect();
        let results_of = |name: &String| read_nodes.get(name.as_str()).map_or(&[][..], |node| &node.outputs);
        let mut counts: Vec<usize> = names.iter().map(|name| results_of(name).len()).collect();
        for Output { node, index } in
            inputs.iter().flatten().filter(|text| !text.starts_with('^')).map(|text| Output::parse(text))
        {
            ensure!(index < limits::RESULTS, "node \"{node}\" has no output {index}");
            let count = &mut counts[id_of(&node)?.0];
            *count = (*count).max(index + 1);
        }

        let mut graph = Graph::default();
        for (position, (record, name)) in nodes.iter().zip(&names).enumerate() {
            let op = record.text(OP)?;
            let origin = Some(Origin { file, position });
            let is_annotated = attr(record, OUTPUT_SHAPES)?.is_some();
            let result = |index: usize| Tensor {
                name: Output { node: name.clone(), index }.value_name(),
                origin,
                stored: results_of(name)
                    .get(index)
                    .map(|&value| source.graph[value].stored.clone())
                    .unwrap_or_default(),
                is_annotated,
                data: if op == "Const" { Data::InFile } else { Data::None },
                ..Tensor::default()
            };
            let outputs = (0..counts[position]).map(|index| graph.add_tensor(result(index))).collect();
            let closes_loop = op.ends_with("NextIteration");
            graph.add_node(position, Node { name: name.clone(), op, origin, outputs, closes_loop, ..Node::default() });
        }
        let tensor_of = |graph: &Graph, text: &str| {
            let Output { node, index } = Output::parse(text);
            graph[id_of(&node)?].outputs.get(index).copied().ok_or_else(|| invalid!("there is no tensor \"{text}\""))
        };
        for (position, texts) in inputs.iter().enumerate() {
            for text in texts {
                match text.strip_prefix('^') {
                    Some(awaited) => graph.nodes[position].after.push(id_of(awaited)?),
                    None => {
                        let operand = tensor_of(&graph, text)?;
                        graph.nodes[position].inputs.push(Some(operand));
                    }
                }
            }
        }
        // A placeholder inside a function that has been inlined is none of the main graph's.
        let [inputs, outputs] = [&source.graph.inputs, &source.graph.outputs].map(|ports| {
            let tensors = ports.iter().filter_map(|port| tensor_of(&graph, &port.name).ok());
            let origin = |tensor: TensorId| graph[tensor].origin.map(|origin| origin.position);
            tensors.map(|tensor| Port { tensor, alias: None, origin: origin(tensor), kind: PortKind::InFile }).collect()
        });
        graph.inputs = inputs;
        graph.outputs = outputs;
        Ok(Self { root, nodes, was_used: used_nodes(&graph), graph, ids })
    }
}
