//! Writes an edited ONNX model: each message of the source that is left, with only what the edits have changed.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use tensorlathe_ir::{Result, limits};
use tensorlathe_tree::protobuf::Message;
use tensorlathe_tree::{Data, Graph, Node, Origin, Port, Saved, SavedFile, Tensor, TensorId, WeightPlace};

use crate::read::{FIRST_IR_WITH_DEFAULTS, is_standard};
use crate::tree_fields::{annotation, entry, function, graph, info, model, node, opset, sparse, tensor};
use crate::tree_read::{OnnxFile, Record};
use crate::tree_records::{set_attribute, set_constant, set_elements, set_metadata, set_type};
use crate::tree_subgraphs::Surroundings;

/// One of the lists of records that each file has.
type List = fn(&OnnxFile) -> &[Record];

pub fn write(files: &[Arc<OnnxFile>], graph: &Graph, name: &str) -> Result<Saved> {
    let first = &files[0];
    let mut record = first.model.clone();
    let mut warnings = Vec::new();
    for joined in &files[1..] {
        merge_header(&mut record, &joined.model)?;
        if joined.model.has(model::METADATA) {
            warnings.push(format!("the metadata of {} is left out", joined.side_files.main.name()));
        }
    }
    let lists_weights = record.number(model::IR_VERSION).unwrap_or(0) < FIRST_IR_WITH_DEFAULTS;
    let writer = Writer::new(files, graph, lists_weights);
    record.set(model::GRAPH, writer.main_graph()?.into());
    let is_intact = |(id, old): (usize, &Tensor)| !graph.tensors[id].is_removed && graph.tensors[id].name == old.name;
    if record.has(model::TRAINING) && !first.graph.tensors.iter().enumerate().all(is_intact) {
        warnings.push("its training_info is kept as it is, and may name tensors that are gone".into());
    }
    for (key, text) in &graph.metadata {
        set_metadata(&mut record, key, text.as_deref())?;
    }
    let side_files = match graph.weight_place {
        Some(WeightPlace::Inside) => first.side_files.move_inside(&mut record).map(|()| vec![])?,
        Some(WeightPlace::Outside) => {
            Vec::from_iter(first.side_files.move_outside(&mut record, &format!("{name}.data"))?)
        }
        None if first.has_external_data => first.side_files.referred_to(&mut record)?,
        None => vec![],
    };
    let size = record.length();
    ensure_limit!(
        size <= limits::BYTES as u64,
        "the file would have {size} bytes, past ONNX's limit of 2 GiB; move the weights outside first"
    );
    let main = SavedFile { name: name.into(), pieces: record.pieces() };
    Ok(Saved { files: [main].into_iter().chain(side_files).collect(), warnings })
}

/// Adds what a joined model needs beside its graph: its version of the IR, its domains and its functions.
fn merge_header(record: &mut Message, joined: &Message) -> Result<()> {
    let version = record.number(model::IR_VERSION).max(joined.number(model::IR_VERSION));
    record.set(model::IR_VERSION, version.unwrap_or_default().into());
    let mut versions = HashMap::new();
    for import in record.messages(model::OPSET)? {
        versions.insert(domain_of(&import)?, import.number(opset::VERSION));
    }
    for import in joined.messages(model::OPSET)? {
        let domain = domain_of(&import)?;
        match versions.get(&domain) {
            None => record.push(model::OPSET, import.into()),
            Some(&version) => ensure_option!(
                domain.is_empty() || version == import.number(opset::VERSION),
                "the models have different versions of the domain {domain}"
            ),
        }
    }
    let identity = |body: &Message| -> Result<_> {
        Ok([body.text(function::NAME)?, body.text(function::DOMAIN)?, body.text(function::OVERLOAD)?])
    };
    let functions = record.messages(model::FUNCTION)?;
    let identities = functions.iter().map(identity).collect::<Result<Vec<_>>>()?;
    for body in joined.messages(model::FUNCTION)? {
        let wanted = identity(&body)?;
        match identities.iter().position(|other| *other == wanted) {
            None => record.push(model::FUNCTION, body.into()),
            Some(at) => {
                ensure_option!(functions[at].has_bytes_of(&body)?, "each model has another function {}", wanted[0])
            }
        }
    }
    Ok(())
}

/// The standard domain is the empty one.
fn domain_of(import: &Message) -> Result<String> {
    Ok(Some(import.text(opset::DOMAIN)?).filter(|domain| !is_standard(domain)).unwrap_or_default())
}

struct Writer<'a> {
    files: &'a [Arc<OnnxFile>],
    graph: &'a Graph,
    /// What each tensor of the files is now, unless it has been removed.
    successors: HashMap<Origin, TensorId>,
    names: HashSet<&'a str>,
    /// The constants that no node gives.
    weights: HashSet<TensorId>,
    /// Whether the version of the IR wants each weight among the inputs.
    lists_weights: bool,
}

impl<'a> Writer<'a> {
    fn new(files: &'a [Arc<OnnxFile>], graph: &'a Graph, lists_weights: bool) -> Self {
        let mut successors = HashMap::new();
        for id in graph.tensor_ids() {
            if let Some(origin) = graph[id].origin {
                successors.entry(origin).or_insert(id);
            }
        }
        let producers = graph.producers();
        let weights = graph.tensor_ids().filter(|&id| graph[id].is_constant() && producers[id.0].is_none()).collect();
        let names = graph.tensor_ids().map(|id| graph[id].name.as_str()).collect();
        Self { files, graph, successors, names, weights, lists_weights }
    }

    fn successor(&self, file: usize, id: TensorId) -> Option<TensorId> {
        self.successors.get(&Origin { file, position: id.0 }).copied()
    }

    /// The records of one list whose tensors are left, with what those are now.
    fn left(&self, list: List) -> Vec<(TensorId, &'a Message)> {
        let mut records = Vec::new();
        for (index, file) in self.files.iter().enumerate() {
            records.extend(list(file).iter().filter_map(|(id, record)| Some((self.successor(index, *id)?, record))));
        }
        records
    }

    fn main_graph(&self) -> Result<Message> {
        let mut record = self.files[0].graph_fields.clone();
        let nodes = self.graph.order.iter().map(|&id| self.node(&self.graph[id]));
        record.set_messages(graph::NODE, nodes.collect::<Result<_>>()?);
        record.set_messages(graph::INITIALIZER, self.initializers()?);
        let mut sparse_weights = Vec::new();
        for (id, old) in self.left(|file| &file.sparse_initializers) {
            let mut weight = old.clone();
            weight.update(sparse::VALUES, &mut |values| values.set_text(tensor::NAME, &self.graph[id].name))?;
            sparse_weights.push(weight);
        }
        record.set_messages(graph::SPARSE, sparse_weights);
        record.set_messages(graph::INPUT, self.inputs()?);
        let outputs = self.graph.outputs.iter().map(|port| self.output(port));
        record.set_messages(graph::OUTPUT, outputs.collect::<Result<_>>()?);
        record.set_messages(graph::VALUE_INFO, self.value_infos()?);
        record.set_messages(graph::ANNOTATION, self.annotations()?);
        Ok(record)
    }

    fn node(&self, edited: &Node) -> Result<Message> {
        let graph = self.graph;
        let mut record = match edited.origin {
            Some(Origin { file, position }) => self.files[file].nodes[position].clone(),
            None => Message::of(node::OP, edited.op.as_str().into()),
        };
        let name_of = |id: &TensorId| graph[*id].name.clone();
        let inputs: Vec<String> =
            edited.inputs.iter().map(|input| input.as_ref().map(name_of).unwrap_or_default()).collect();
        record.set_texts(node::INPUT, &inputs);
        record.set_texts(node::OUTPUT, &edited.outputs.iter().map(name_of).collect::<Vec<_>>());
        record.set_text(node::NAME, &edited.name)?;
        for (name, attr) in &edited.changes {
            set_attribute(&mut record, name, attr.as_ref())?;
        }
        if let [result] = edited.outputs[..]
            && let Data::New(elements) = &graph[result].data
        {
            set_constant(&mut record, elements)?;
        }
        if let Some(Origin { file, position }) = edited.origin {
            let file = &self.files[file];
            let old_names = file.graph.nodes[position].captures.iter().map(|&id| file.graph[id].name.clone());
            let surroundings = Surroundings {
                renames: old_names.zip(edited.captures.iter().map(name_of)).filter(|(old, new)| old != new).collect(),
                is_newly_taken: &|name| self.names.contains(name) && !file.ids.contains_key(name),
                has_new_shapes: edited.used().any(|id| graph[id].is_retyped),
            };
            surroundings.apply(&mut record, 0)?;
        }
        Ok(record)
    }

    fn initializers(&self) -> Result<Vec<Message>> {
        let old = self.left(|file| &file.initializers);
        let had_record: HashSet<TensorId> = old.iter().map(|(id, _)| *id).collect();
        let is_new = |id: &TensorId| matches!(self.graph[*id].data, Data::New(_)) && !had_record.contains(id);
        let new = self.graph.tensor_ids().filter(is_new).map(|id| (id, Message::default()));
        let mut records = Vec::new();
        for (id, mut record) in old.into_iter().map(|(id, record)| (id, record.clone())).chain(new) {
            if let Data::New(elements) = &self.graph[id].data {
                set_elements(&mut record, elements);
            }
            record.set_text(tensor::NAME, &self.graph[id].name)?;
            records.extend(self.weights.contains(&id).then_some(record));
        }
        Ok(records)
    }

    /// The `ValueInfoProto` of a tensor. `old` is one that the file has for it.
    fn info(&self, id: TensorId, old: Option<&Message>) -> Result<Message> {
        let tensor = &self.graph[id];
        let mut record = old.cloned().unwrap_or_default();
        record.set_text(info::NAME, &tensor.name)?;
        if old.is_none() || tensor.is_retyped {
            set_type(&mut record, &tensor.stored)?;
        }
        Ok(record)
    }

    fn inputs(&self) -> Result<Vec<Message>> {
        let old = self.left(|file| &file.inputs);
        let of_port = |port: &Port| {
            self.info(port.tensor, old.iter().find(|(id, _)| *id == port.tensor).map(|(_, record)| *record))
        };
        let was_weight = |id: TensorId| {
            self.graph[id]
                .origin
                .is_some_and(|origin| self.files[origin.file].graph.tensors[origin.position].is_constant())
        };
        // The ports fill the places that ports had, so that weights which are listed among them keep theirs.
        let mut ports = self.graph.inputs.iter();
        let mut records = Vec::new();
        for &(id, record) in &old {
            if !self.weights.contains(&id) {
                records.extend(ports.next().map(of_port).transpose()?);
            } else if self.lists_weights || was_weight(id) {
                records.push(self.info(id, Some(record))?);
            }
        }
        for port in ports {
            records.push(of_port(port)?);
        }
        if self.lists_weights {
            let is_new_weight = |id: &TensorId| self.weights.contains(id) && self.graph[*id].origin.is_none();
            for id in self.graph.tensor_ids().filter(is_new_weight) {
                records.push(self.info(id, None)?);
            }
        }
        Ok(records)
    }

    /// An output keeps its description, even if it is another tensor now.
    fn output(&self, port: &Port) -> Result<Message> {
        let Some((old_id, old)) = port.origin.map(|position| &self.files[0].outputs[position]) else {
            let of_joined = self.left(|file| &file.outputs).into_iter().find(|(id, _)| *id == port.tensor);
            return self.info(port.tensor, of_joined.map(|(_, record)| record));
        };
        let mut record = self.info(port.tensor, Some(old))?;
        if self.successor(0, *old_id) != Some(port.tensor) {
            set_type(&mut record, &self.graph[port.tensor].stored)?;
        }
        Ok(record)
    }

    fn value_infos(&self) -> Result<Vec<Message>> {
        let graph = self.graph;
        let old = self.left(|file| &file.value_infos);
        let mut covered: HashSet<TensorId> = old.iter().map(|(id, _)| *id).collect();
        covered.extend(graph.ports().map(|port| port.tensor));
        let is_new = |id: &TensorId| graph[*id].is_annotated && !graph[*id].name.is_empty() && !covered.contains(id);
        let new = graph.tensor_ids().filter(is_new).map(|id| self.info(id, None));
        old.iter().map(|&(id, record)| self.info(id, Some(record))).chain(new).collect()
    }

    /// The quantization annotations, which name a tensor and those of its scale and zero point.
    fn annotations(&self) -> Result<Vec<Message>> {
        let mut records = Vec::new();
        for (index, file) in self.files.iter().enumerate() {
            // This gives whether the tensor is still there.
            let follow = |record: &mut Message, field: u32| -> Result<bool> {
                let Some(&old) = file.ids.get(&record.text(field)?) else { return Ok(true) };
                let Some(id) = self.successor(index, old) else { return Ok(false) };
                record.set_text(field, &self.graph[id].name).map(|()| true)
            };
            for mut record in file.graph_fields.messages(graph::ANNOTATION)? {
                record.update(annotation::PARAMETERS, &mut |parameter| follow(parameter, entry::VALUE).map(drop))?;
                if follow(&mut record, annotation::TENSOR)? {
                    records.push(record);
                }
            }
        }
        Ok(records)
    }
}
