//! Reads an ONNX file's messages, and makes the graph that is edited.

use std::collections::HashMap;

use tensorlathe_files::{File, Files};
use tensorlathe_format::source::{Source, Value};
use tensorlathe_ir::Result;
use tensorlathe_tree::protobuf::Message;
use tensorlathe_tree::{Data, Graph, Node, Origin, Piece, Port, PortKind, Tensor, TensorId};

use crate::read::is_standard;
use crate::tree_fields::{graph, info, model, node, sparse, tensor};
use crate::tree_subgraphs::captures;
use crate::tree_weights::SideFiles;

/// A message, and the tensor that it is about.
pub type Record = (TensorId, Message);

pub struct OnnxFile {
    pub side_files: SideFiles,
    pub has_external_data: bool,
    pub model: Message,
    pub graph_fields: Message,
    pub nodes: Vec<Message>,
    pub initializers: Vec<Record>,
    pub sparse_initializers: Vec<Record>,
    pub inputs: Vec<Record>,
    pub outputs: Vec<Record>,
    pub value_infos: Vec<Record>,
    /// The graph as it was read. An item's id there is the position of its origin.
    pub graph: Graph,
    pub ids: HashMap<String, TensorId>,
}

struct Reader<'a> {
    /// The file's position in the tree.
    file: usize,
    values: HashMap<&'a str, &'a Value>,
    graph: Graph,
    ids: HashMap<String, TensorId>,
}

impl OnnxFile {
    pub fn read(main: &File, all: &Files, source: &Source, file: usize) -> Result<Self> {
        let side_files = SideFiles { main: main.clone(), all: all.clone() };
        let mut model = Message::parse(&Piece::whole(main))?;
        if file > 0 {
            // Its side files may have the names of the first model's.
            side_files.move_inside(&mut model)?;
        }
        let has_external_data = !side_files.referred_to(&mut model.clone())?.is_empty();
        let graph_fields = model.message(model::GRAPH)?;
        let values = source.graph.values.iter().rev().map(|value| (value.name.as_str(), value)).collect();
        let mut reader = Reader { file, values, graph: Graph::default(), ids: HashMap::new() };

        let info_name = |record: &Message| record.text(info::NAME);
        let sparse_name = |record: &Message| record.message(sparse::VALUES)?.text(tensor::NAME);
        let initializers = reader.records(&graph_fields, graph::INITIALIZER, &|record| record.text(tensor::NAME))?;
        let sparse_initializers = reader.records(&graph_fields, graph::SPARSE, &sparse_name)?;
        let inputs = reader.records(&graph_fields, graph::INPUT, &info_name)?;
        let outputs = reader.records(&graph_fields, graph::OUTPUT, &info_name)?;
        let value_infos = reader.records(&graph_fields, graph::VALUE_INFO, &info_name)?;
        let nodes = graph_fields.messages(graph::NODE)?;
        nodes.iter().try_for_each(|record| reader.add_node(record))?;

        let Reader { mut graph, ids, .. } = reader;
        sparse_initializers.iter().for_each(|(id, _)| graph[*id].packing = Some("sparse"));
        value_infos.iter().for_each(|(id, _)| graph[*id].is_annotated = true);
        let port = |(position, (id, _)): (usize, &Record)| Port {
            tensor: *id,
            alias: None,
            origin: Some(position),
            kind: PortKind::InFile,
        };
        // A weight that is listed as an input is left a weight.
        graph.inputs = inputs.iter().enumerate().map(port).filter(|port| !graph[port.tensor].is_constant()).collect();
        graph.outputs = outputs.iter().enumerate().map(port).collect();
        Ok(Self {
            side_files,
            has_external_data,
            model,
            graph_fields,
            nodes,
            initializers,
            sparse_initializers,
            inputs,
            outputs,
            value_infos,
            graph,
            ids,
        })
    }
}

impl Reader<'_> {
    /// The tensor that has this name. It is added when it is first named, and a nameless one each time.
    fn tensor(&mut self, name: &str) -> TensorId {
        if let Some(&id) = self.ids.get(name).filter(|_| !name.is_empty()) {
            return id;
        }
        let origin = Some(Origin { file: self.file, position: self.graph.tensors.len() });
        let mut tensor = Tensor { name: name.into(), origin, ..Tensor::default() };
        if let Some(value) = self.values.get(name).filter(|_| !name.is_empty()) {
            tensor.stored = value.stored.clone();
            tensor.data = if value.constant.is_some() { Data::InFile } else { Data::None };
        }
        let id = self.graph.add_tensor(tensor);
        self.ids.insert(name.into(), id);
        id
    }

    fn records(
        &mut self,
        parent: &Message,
        field: u32,
        name_of: &dyn Fn(&Message) -> Result<String>,
    ) -> Result<Vec<Record>> {
        parent.messages(field)?.into_iter().map(|record| Ok((self.tensor(&name_of(&record)?), record))).collect()
    }

    fn add_node(&mut self, record: &Message) -> Result<()> {
        let domain = record.text(node::DOMAIN)?;
        let op = record.text(node::OP)?;
        let position = self.graph.nodes.len();
        let node = Node {
            name: record.text(node::NAME)?,
            op: if is_standard(&domain) { op } else { format!("{domain}.{op}") },
            origin: Some(Origin { file: self.file, position }),
            inputs: record
                .texts(node::INPUT)?
                .iter()
                .map(|name| (!name.is_empty()).then(|| self.tensor(name)))
                .collect(),
            captures: captures(record, 0)?.iter().map(|name| self.tensor(name)).collect(),
            outputs: record.texts(node::OUTPUT)?.iter().map(|name| self.tensor(name)).collect(),
            ..Node::default()
        };
        self.graph.add_node(position, node);
        Ok(())
    }
}
