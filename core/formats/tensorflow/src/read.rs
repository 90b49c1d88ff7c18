//! Reads frozen graphs, MetaGraphs and SavedModels.

use std::collections::{BTreeMap, HashMap};

use bytes::Bytes;
use prost::Message;
use serde_json::Value as Json;
use tensorlathe_files::damage::ADVICE;
use tensorlathe_format::SideFile;
use tensorlathe_format::protobuf::damaged;
use tensorlathe_format::source::{FormatId, Graph, RegionBudget, Source, ValueId, choose_signature};
use tensorlathe_ir::{Constant, Result};
use tensorlathe_tensorflow_ops::attrs::{dtype_of, shape_of};
use tensorlathe_tensorflow_ops::proto;
use tensorlathe_tensorflow_ops::proto::attr_value::Value;
use tensorlathe_tensorflow_ops::variables::{is_variable, variables_of};

use crate::checkpoint::CheckpointFiles;
use crate::flatten::{Flat, Library, Output};
use crate::nodes::Nodes;
use crate::shape::shape_message;
use crate::tables::Tables;
use crate::variables::restored;
use crate::{frames, json, ports, replicas};

/// Up to this version of the format, a placeholder of unknown rank was stored as a scalar.
const LAST_WITHOUT_UNKNOWN_RANK: i64 = 21;

/// Adds the nodes that are lowered in place of replicas, and of `Switch` and `Merge`.
pub fn normalized(mut graph: Graph) -> Result<Graph> {
    replicas::unroll(&mut graph)?;
    Ok(frames::structured(graph))
}

/// Normalizes a graph that names no inputs and outputs, and works those out. `version` is that of the format.
pub fn with_deduced_ports(graph: Graph, version: i64) -> Result<Graph> {
    let sinks = ports::sinks(&graph);
    let mut graph = normalized(graph)?;
    ports::name_ports(&mut graph, &sinks);
    if version <= LAST_WITHOUT_UNKNOWN_RANK {
        let inputs: Vec<ValueId> = graph.inputs.iter().map(|port| port.value).collect();
        for input in inputs {
            graph[input].stored.shape.take_if(|shape| shape.is_empty());
        }
    }
    ports::deduce_ranks(&mut graph);
    Ok(graph)
}

pub fn read_graph(bytes: Bytes) -> Result<Source> {
    let graph_def = Some(proto::Graph::decode(bytes).map_err(damaged)?);
    let source = read(&proto::MetaGraph { graph_def, ..Default::default() }, crate::GRAPH_DEF.id, None, None)?;
    // Within a function, a result goes by a name that only the op's definition explains. A frozen graph has no
    // definitions.
    Ok(Source { may_merge_results: true, ..source })
}

/// Reads a TF.js graph, whose constants have their values in `weights`.
pub fn read_json(
    graph: &Json,
    signature: &Json,
    weights: HashMap<String, Constant>,
    format: FormatId,
) -> Result<Source> {
    let mut graph = proto::Graph::decode(Bytes::from(json::transcode(graph, "Graph")?)).map_err(damaged)?;
    let functions = graph.library.iter_mut().flat_map(|library| &mut library.function);
    for node in graph.node.iter_mut().chain(functions.flat_map(|function| &mut function.node_def)) {
        if let Some(weight) = weights.get(&node.name) {
            set_value(node, weight)?;
        }
    }
    let mut meta = proto::MetaGraph { graph_def: Some(graph), ..Default::default() };
    if let Some(signature) = signature_from_json(signature)? {
        meta.signature_def.insert("serving_default".to_string(), signature);
    }
    let mut source = read(&meta, format, None, None)?;
    restore_encodings(&mut source.graph, &weights);
    Ok(source)
}

/// Gives each `Const` node its TF.js weight back, where the file packs that. A node's message holds only the floats.
fn restore_encodings(graph: &mut Graph, weights: &HashMap<String, Constant>) {
    for node in graph.nodes.iter().filter(|node| node.op == "Const") {
        if let Some(weight) = weights.get(&node.name).filter(|weight| weight.is_encoded())
            && let Some(constant) = node.outputs.first().and_then(|value| graph.values[value.0].constant.as_mut())
            && constant.ty() == weight.ty()
        {
            *constant = weight.clone();
        }
    }
}

/// Puts a TF.js weight into the `Const` node that stands for it, unless it holds no numbers.
fn set_value(node: &mut proto::Node, weight: &Constant) -> Result<()> {
    let Some(Value::Tensor(tensor)) = node.attr.get_mut("value").and_then(|attr| attr.value.as_mut()) else {
        return Ok(());
    };
    let elements = match weight.pairs() {
        Some(pairs) => pairs.tensor()?,
        // TF.js keeps all integers in 32 bits.
        None if weight.dtype().is_numeric() => weight.tensor()?.cast(dtype_of(tensor.dtype))?,
        None => return Ok(()),
    };
    tensor.tensor_content = elements.shared_bytes();
    tensor.tensor_shape = Some(shape_message(&weight.ty()));
    Ok(())
}

/// A TF.js signature, if it has inputs, their types, and outputs.
fn signature_from_json(signature: &Json) -> Result<Option<proto::Signature>> {
    let bytes = Bytes::from(json::transcode(signature, "Signature")?);
    let mut signature = proto::Signature::decode(bytes).map_err(damaged)?;
    for ports in [&mut signature.inputs, &mut signature.outputs] {
        for (key, info) in std::mem::take(ports) {
            ports.insert(key.trim_end_matches(":0").to_string(), info);
        }
    }
    let has_ports = !signature.inputs.is_empty() && !signature.outputs.is_empty();
    let has_types = signature.inputs.values().all(|info| info.dtype != 0);
    Ok((has_ports && has_types).then_some(signature))
}

/// `prefix` is that of the checkpoint's files, if there are any.
pub fn read_meta_graph(
    bytes: Bytes,
    prefix: Option<&str>,
    side_file: SideFile,
    wanted_signature: Option<&str>,
) -> Result<Source> {
    let meta = proto::MetaGraph::decode(bytes).map_err(damaged)?;
    read(&meta, crate::META_GRAPH.id, prefix.map(|prefix| CheckpointFiles { prefix, side_file }), wanted_signature)
}

pub fn read_saved_model(bytes: Bytes, side_file: SideFile, wanted_signature: Option<&str>) -> Result<Source> {
    let model = proto::SavedModel::decode(bytes).map_err(damaged)?;
    let serves = |meta: &&proto::MetaGraph| {
        meta.meta_info_def.as_ref().is_some_and(|info| info.tags.iter().any(|tag| tag == "serve"))
    };
    let Some(meta) = model.meta_graphs.iter().find(serves).or(model.meta_graphs.first()) else {
        bail!("it holds no graph; if the file is cut short, {ADVICE}")
    };
    let checkpoint = CheckpointFiles { prefix: "variables/variables", side_file };
    read(meta, crate::SAVED_MODEL.id, Some(checkpoint), wanted_signature)
}

/// All the formats are read as a MetaGraph: a graph, and perhaps its signatures, its ops' definitions and its saver.
fn read(
    meta: &proto::MetaGraph,
    format: FormatId,
    checkpoint: Option<CheckpointFiles>,
    wanted_signature: Option<&str>,
) -> Result<Source> {
    // Signatures such as `__saved_model_init_op` serve the loader.
    let keys = meta.signature_def.keys().filter(|key| !key.starts_with("__")).cloned().collect();
    let signatures = choose_signature(keys, wanted_signature)?;
    let info = meta.meta_info_def.clone().unwrap_or_default();
    let Some(stored) = &meta.graph_def else { bail!("it holds no graph; if the file is cut short, {ADVICE}") };
    let ops = info.stripped_op_list.unwrap_or_default().op;
    let library = Library::new(stored, &ops);
    let budget = RegionBudget::default();
    let nodes = Nodes::new(&library, &budget, library.flatten(stored)?)?;
    let mut graph = match signatures.first() {
        Some(key) => graph_of_signature(&nodes, &meta.signature_def[key])?,
        None if format == crate::SAVED_MODEL.id && !nodes.flat.iter().any(|node| is_input(node, meta)) => {
            bail!("it has no signature; save it with one, as `model.export` or `signatures=` do")
        }
        None => {
            let version = stored.versions.map_or(0, |versions| versions.producer.into());
            with_deduced_ports(nodes.to_graph(&inference_nodes(&nodes, meta)?, &[])?, version)?
        }
    };
    Tables::of(&nodes, &meta.asset_file_def, checkpoint)?.attach(&mut graph);
    let defaults = ports::defaults_of(&graph);
    let mut variables = variables_of(&graph, &HashMap::new());
    if let (Some(saver), Some(checkpoint)) = (&meta.saver_def, checkpoint) {
        variables = variables_of(&graph, &restored(&nodes, saver, &variables, checkpoint)?);
    }
    let mut source = Source { signatures, defaults, variables, ..Source::new(format, graph) };
    if !info.tensorflow_version.is_empty() {
        source.metadata.push(("producer".to_string(), format!("TensorFlow {}", info.tensorflow_version)));
    }
    Ok(source)
}

/// Whether a node is a placeholder, other than the one for the checkpoint's path.
fn is_input(node: &Flat, meta: &proto::MetaGraph) -> bool {
    let is_path = |saver: &proto::Saver| Output::parse(&saver.filename_tensor_name).node == node.name;
    node.op == "Placeholder" && !meta.saver_def.as_ref().is_some_and(is_path)
}

/// Which nodes to keep of a graph that has no signature. If it has variables, it may also initialise, train, save
/// and log them. The model is what its placeholders lead to, apart from that.
fn inference_nodes(nodes: &Nodes, meta: &proto::MetaGraph) -> Result<Vec<bool>> {
    // What a function computes and does not return is no output of the model.
    if !nodes.flat.iter().any(|node| is_variable(node.op)) {
        return nodes.reachable(nodes.flat.iter().filter(|node| !node.is_inlined).map(|node| node.name.as_str()));
    }
    let has_optimizer = nodes.flat.iter().any(|node| node.op.trim_start_matches("Resource").starts_with("Apply"));
    let trains_or_logs = |node: &Flat| {
        let op = node.op.trim_start_matches("Resource").trim_start_matches("Sparse");
        let is_gradient = has_optimizer && node.name.split('/').any(|scope| scope.starts_with("gradients"));
        op.starts_with("Apply") || op.ends_with("Summary") || is_gradient
    };
    let follows_input = nodes.downstream(&|node| is_input(node, meta))?;
    let follows_training = nodes.downstream(&trains_or_logs)?;
    let model = nodes
        .flat
        .iter()
        .enumerate()
        .filter(|&(position, node)| follows_input[position] && !follows_training[position] && !node.is_inlined);
    let kept = nodes.reachable(model.map(|(_, node)| node.name.as_str()))?;
    Ok(if kept.contains(&true) { kept } else { vec![true; kept.len()] })
}

/// The part of the graph that a signature needs, with the signature's inputs and outputs as its ports.
fn graph_of_signature(nodes: &Nodes, signature: &proto::Signature) -> Result<Graph> {
    let inputs = in_natural_order(&signature.inputs);
    let outputs = in_natural_order(&signature.outputs);
    if let Some((key, _)) = inputs.iter().chain(&outputs).find(|(_, info)| info.name.is_empty()) {
        unsupported!("\"{key}\" is a sparse or ragged tensor, which is not supported");
    }
    let ends: Vec<Output> = inputs.iter().chain(&outputs).map(|(_, info)| Output::parse(&info.name)).collect();
    let mut graph = normalized(nodes.graph_up_to(&ends)?)?;
    let mut ports = graph.find(&ends.iter().map(Output::value_name).collect::<Vec<_>>())?;
    for (port, (key, _)) in ports.iter_mut().zip(inputs.iter().chain(&outputs)) {
        port.name = key.to_string();
    }
    graph.outputs = ports.split_off(inputs.len());
    for (port, (_, info)) in ports.iter().zip(&inputs) {
        let stored = &mut graph[port.value].stored;
        stored.dtype = Some(dtype_of(info.dtype));
        stored.shape = info.tensor_shape.as_ref().and_then(shape_of).or(stored.shape.take());
    }
    graph.inputs = ports;
    ports::deduce_ranks(&mut graph);
    Ok(graph)
}

/// A signature's entries have no order of their own. This one puts `output_2` before `output_10`.
fn in_natural_order(entries: &BTreeMap<String, proto::TensorInfo>) -> Vec<(&str, &proto::TensorInfo)> {
    let mut entries: Vec<_> = entries.iter().map(|(key, info)| (key.as_str(), info)).collect();
    entries.sort_by_key(|(key, _)| (key.trim_end_matches(|c: char| c.is_ascii_digit()), key.len()));
    entries
}
