//! Writes an ONNX file. The graph is encoded without its weights, which are then appended as further fields of it.

use std::collections::{BTreeSet, HashMap};

use prost::Message;
use tensorlathe_format::draft::{Draft, SMALLEST_EXTERNAL_BYTES, data_chunk_name};
use tensorlathe_format::protobuf::field_head;
use tensorlathe_format::raise::Raised;
use tensorlathe_format::source::{Attr, Node, Port, ValueId};
use tensorlathe_ir::{Blob, Constant, DType, Dim, Result, State, Symbol};

use crate::annotations::Annotations;
use crate::codes::{EXTERNAL_LOCATION, GRAPH_FIELD, INITIALIZER_FIELD, RAW_DATA_FIELD, attr_type, code_of};
use crate::{CAPTURES, ML_DOMAIN, REGIONS, proto};

/// Runtimes map external data into memory where it starts on a page.
const PAGE: u64 = 4096;
/// A browser reads each file of weights into one buffer, which must stay well below 2 GiB.
const MOST_CHUNK_BYTES: u64 = 1 << 30;

/// The opsets from which each version of the IR is needed, by <https://onnx.ai/onnx/repo-docs/Versioning.html>.
const IR_VERSIONS: [(i64, i64); 8] = [(13, 7), (15, 8), (19, 9), (21, 10), (23, 11), (24, 12), (25, 13), (28, 14)];

/// What goes into a file besides the raised graph.
pub struct Writer<'a> {
    pub opset: i64,
    /// The names of the inputs' free dimensions.
    pub labels: &'a HashMap<Symbol, String>,
    pub annotations: Annotations,
    /// The values of the inputs that have a default, by name.
    pub defaults: Vec<(String, Constant)>,
    /// Their initial values become unused weights.
    pub states: &'a [State],
    /// Whether the weights that lie outside are spread over several files.
    pub chunks_data: bool,
}

impl Writer<'_> {
    /// If a `data_file` is named, the large weights go there, and the drafts of its chunks come after the first.
    pub fn write(&self, raised: &Raised, data_file: Option<&str>) -> Result<Vec<Draft>> {
        let graph = &raised.graph;
        let names = graph.values.iter().map(|value| value.name.clone()).collect();
        let mut skeleton = Scope { raised, names, labels: self.labels }.graph("main", &graph.inputs)?;
        self.annotations.annotate(&mut skeleton);

        let used = graph.values.iter().filter_map(|value| Some((value.name.clone(), value.constant.clone()?)));
        let initial_states = self.states.iter().map(|state| (format!("{}_initial", state.name), state.initial.clone()));
        let mut embedded = Vec::new();
        let mut chunks = Vec::<Draft>::new();
        for (name, constant) in used.chain(self.defaults.iter().cloned()).chain(initial_states) {
            if constant.dtype() == DType::STRING {
                skeleton.initializer.push(whole_tensor(&name, &constant)?);
            } else if let Some(file) = data_file
                && constant.byte_count() >= SMALLEST_EXTERNAL_BYTES
            {
                let is_full =
                    |chunk: &Draft| self.chunks_data && chunk.size() + constant.byte_count() > MOST_CHUNK_BYTES;
                if chunks.last().is_none_or(is_full) {
                    chunks.push(Draft::default());
                }
                let last = chunks.len() - 1;
                let file = data_chunk_name(file, last);
                skeleton.initializer.push(external_initializer(&name, constant, &file, &mut chunks[last]));
            } else {
                embedded.push((initializer_head(&name, &constant), constant));
            }
        }
        let mut drafts = vec![self.model_draft(&skeleton, embedded, domains_of(raised))];
        drafts.extend(chunks);
        Ok(drafts)
    }

    /// Lays out the model's file. Each of the `weights` comes with the bytes that go before its data.
    fn model_draft(
        &self,
        skeleton: &proto::Graph,
        weights: Vec<(Vec<u8>, Constant)>,
        domains: BTreeSet<&str>,
    ) -> Draft {
        let skeleton = skeleton.encode_to_vec();
        let weight_bytes: u64 = weights.iter().map(|(head, constant)| head.len() as u64 + constant.byte_count()).sum();
        let graph_head = field_head(GRAPH_FIELD, skeleton.len() as u64 + weight_bytes);
        let mut draft = Draft::default();
        draft.push([self.header().encode_to_vec(), graph_head, skeleton].concat(), None);
        for (head, constant) in weights {
            draft.push(head, Some(constant));
        }
        draft.push(self.footer(domains).encode_to_vec(), None);
        draft
    }

    /// The fields before the graph.
    fn header(&self) -> proto::Model {
        let ir_version = IR_VERSIONS.into_iter().rfind(|&(first_opset, _)| self.opset >= first_opset);
        proto::Model {
            ir_version: ir_version.map(|(_, version)| version),
            producer_name: Some("tensorlathe".into()),
            producer_version: Some(env!("CARGO_PKG_VERSION").into()),
            ..Default::default()
        }
    }

    /// The fields after the graph.
    fn footer(&self, domains: BTreeSet<&str>) -> proto::Model {
        let standard = proto::Opset { domain: Some(String::new()), version: Some(self.opset) };
        // `LabelEncoder` got its keys and values in the second version.
        let version_of = |domain: &str| Some(if domain == ML_DOMAIN { 2 } else { 1 });
        let others =
            domains.into_iter().map(|domain| proto::Opset { domain: Some(domain.into()), version: version_of(domain) });
        proto::Model { opset_import: [standard].into_iter().chain(others).collect(), ..self.annotations.model_fields() }
    }
}

/// The domain of an op such as `com.microsoft.MatMulNBits`, and its name there. A standard op has no domain.
fn split_op(op: &str) -> (Option<&str>, &str) {
    op.rsplit_once('.').map_or((None, op), |(domain, name)| (Some(domain), name))
}

/// The domains of the ops in a graph and in its regions.
fn domains_of(raised: &Raised) -> BTreeSet<&str> {
    let in_regions = raised.regions.iter().flat_map(domains_of);
    raised.graph.nodes.iter().filter_map(|node| split_op(&node.op).0).chain(in_regions).collect()
}

/// Puts a weight into the draft of the data `file`, and gives the initializer that points to it.
fn external_initializer(name: &str, constant: Constant, file: &str, data: &mut Draft) -> proto::Tensor {
    let head = tensor_head(name, &constant);
    let length = constant.byte_count();
    let offset = data.push_aligned(constant, PAGE);
    let entries = [("location", file.to_string()), ("offset", offset.to_string()), ("length", length.to_string())];
    let external_data = entries.map(|(key, value)| proto::Entry { key: Some(key.into()), value: Some(value) }).into();
    proto::Tensor { external_data, data_location: Some(EXTERNAL_LOCATION), ..head }
}

/// The bytes of an initializer, up to where its data starts.
fn initializer_head(name: &str, constant: &Constant) -> Vec<u8> {
    let head =
        [tensor_head(name, constant).encode_to_vec(), field_head(RAW_DATA_FIELD, constant.byte_count())].concat();
    [field_head(INITIALIZER_FIELD, head.len() as u64 + constant.byte_count()), head].concat()
}

/// A tensor with its data in it. Strings have no raw form.
fn whole_tensor(name: &str, constant: &Constant) -> Result<proto::Tensor> {
    let head = tensor_head(name, constant);
    if constant.dtype() != DType::STRING {
        return Ok(proto::Tensor { raw_data: Some(constant.bytes()?), ..head });
    }
    let tensor = constant.tensor()?;
    let string_data = tensor.strings().unwrap_or_default().into_iter().map(|string| string.to_vec().into()).collect();
    Ok(proto::Tensor { string_data, ..head })
}

/// A tensor without its data.
fn tensor_head(name: &str, constant: &Constant) -> proto::Tensor {
    let dims = constant.shape().iter().map(|&size| size as i64).collect();
    proto::Tensor { name: Some(name.into()), data_type: Some(code_of(constant.dtype())), dims, ..Default::default() }
}

/// The main graph or a subgraph, with the name in the file of each of its values.
struct Scope<'a> {
    raised: &'a Raised,
    names: Vec<String>,
    labels: &'a HashMap<Symbol, String>,
}

impl Scope<'_> {
    /// The graph without its weights.
    fn graph(&self, name: &str, inputs: &[Port]) -> Result<proto::Graph> {
        let ports = |ports: &[Port]| ports.iter().map(|port| self.value_info(port)).collect();
        let node = self.raised.graph.nodes.iter().map(|node| self.node(node)).collect::<Result<_>>()?;
        Ok(proto::Graph {
            name: Some(name.into()),
            node,
            input: ports(inputs),
            output: ports(&self.raised.graph.outputs),
            ..Default::default()
        })
    }

    fn value_info(&self, port: &Port) -> proto::ValueInfo {
        let ty = &self.raised.types[port.value.0];
        let shape = Some(proto::Shape { dim: ty.dims.iter().map(|dim| self.dimension(dim)).collect() });
        let tensor_type = Some(proto::TensorType { elem_type: Some(code_of(ty.dtype)), shape });
        proto::ValueInfo {
            name: Some(self.names[port.value.0].clone()),
            r#type: Some(proto::Type { tensor_type, ..Default::default() }),
            ..Default::default()
        }
    }

    /// A free size is written as its name, or as an expression in the inputs' names. One from data is left blank.
    fn dimension(&self, dim: &Dim) -> proto::Dimension {
        let named = dim.substitute(&|symbol| Some(Symbol::input(self.labels.get(symbol)?).into()));
        let label = named.symbol().and_then(|symbol| self.labels.get(symbol)).cloned();
        let follows_from_inputs = named.known().is_none() && named.symbols().iter().all(Symbol::is_input);
        let expression = follows_from_inputs.then(|| named.to_string());
        proto::Dimension { dim_value: dim.known(), dim_param: label.or(expression), denotation: None }
    }

    fn node(&self, node: &Node) -> Result<proto::Node> {
        let name = |value: ValueId| self.names[value.0].clone();
        let mut input: Vec<String> = node.inputs.iter().map(|input| input.map(name).unwrap_or_default()).collect();
        let capture_count = node.attr(CAPTURES).and_then(Attr::as_int).unwrap_or(0) as usize;
        let captured = input.split_off(input.len() - capture_count);
        let output: Vec<String> = node.outputs.iter().copied().map(name).collect();
        let mut attribute = Vec::new();
        for (key, attr) in node.attrs.iter().filter(|(key, _)| key != CAPTURES) {
            if let Attr::Int(index) = attr
                && REGIONS.contains(&key.as_str())
            {
                let region = &self.raised.regions[*index as usize];
                let subgraph = self.subgraph(region, &format!("{}/{key}", output[0]), &captured)?;
                attribute.push(proto::Attribute { g: Some(subgraph), ..blank_attr(key, attr_type::GRAPH) });
            } else {
                attribute.push(write_attr(key, attr));
            }
        }
        let is_renamed = node.name != self.raised.graph[node.outputs[0]].name && !node.name.is_empty();
        let (domain, op_type) = split_op(&node.op);
        Ok(proto::Node {
            name: Some(if is_renamed { node.name.clone() } else { output[0].clone() }),
            op_type: Some(op_type.into()),
            domain: domain.map(Into::into),
            input,
            output,
            attribute,
            ..Default::default()
        })
    }

    /// A subgraph's names must differ from all around it. Its last inputs are values from outside, used by name.
    fn subgraph(&self, raised: &Raised, prefix: &str, captured: &[String]) -> Result<proto::Graph> {
        let mut names: Vec<String> =
            raised.graph.values.iter().map(|value| format!("{prefix}/{}", value.name)).collect();
        let (parameters, captures) = raised.graph.inputs.split_at(raised.graph.inputs.len() - captured.len());
        for (port, outer_name) in captures.iter().zip(captured) {
            names[port.value.0] = outer_name.clone();
        }
        let scope = Scope { raised, names, labels: self.labels };
        let mut graph = scope.graph(prefix, parameters)?;
        for (name, value) in scope.names.iter().zip(&raised.graph.values) {
            if let Some(constant) = &value.constant {
                graph.initializer.push(whole_tensor(name, constant)?);
            }
        }
        Ok(graph)
    }
}

/// An attribute that has no value yet.
fn blank_attr(name: &str, type_code: i32) -> proto::Attribute {
    proto::Attribute { name: Some(name.into()), r#type: Some(type_code), ..Default::default() }
}

/// Raising makes only numbers, texts, and lists of integers or of texts.
fn write_attr(name: &str, attr: &Attr) -> proto::Attribute {
    match attr {
        Attr::Float(x) => proto::Attribute { f: Some(*x), ..blank_attr(name, attr_type::FLOAT) },
        Attr::Int(_) | Attr::Bool(_) => proto::Attribute { i: attr.as_int(), ..blank_attr(name, attr_type::INT) },
        Attr::List(items) if matches!(items.first(), Some(Attr::Text(_))) => {
            let strings = items.iter().map(|text| text.to_string().into()).collect();
            proto::Attribute { strings, ..blank_attr(name, attr_type::STRINGS) }
        }
        Attr::List(items) => {
            let ints = items.iter().filter_map(Attr::as_int).collect();
            proto::Attribute { ints, ..blank_attr(name, attr_type::INTS) }
        }
        text => proto::Attribute { s: Some(text.to_string().into()), ..blank_attr(name, attr_type::STRING) },
    }
}
