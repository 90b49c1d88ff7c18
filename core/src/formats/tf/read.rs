//! Reads frozen graphs and SavedModels.

use std::collections::{BTreeMap, HashMap};

use bytes::Bytes;
use prost::Message;

use super::attrs::{attr_of, shape_of};
use super::checkpoint::Checkpoint;
use super::flatten::{Flat, Library, Output, parse_output};
use super::frames;
use super::proto::{self, attr_value::Value};
use crate::files::File;
use crate::formats::damaged;
use crate::ir::Constant;
use crate::source::{Attr, Format, Graph, Node, Port, RegionBudget, Size, Source, Stored, choose_signature};
use crate::{Result, limits};

/// Up to this version of the format, a placeholder of unknown rank was stored as a scalar.
const LAST_WITHOUT_UNKNOWN_RANK: i32 = 21;

struct Nodes<'a> {
    library: &'a Library<'a>,
    budget: &'a RegionBudget,
    flat: Vec<Flat<'a>>,
    positions: HashMap<String, usize>,
}

pub fn read_graph(bytes: Bytes) -> Result<Source> {
    let stored = proto::Graph::decode(bytes).map_err(damaged)?;
    let (library, budget) = (Library::new(&stored, &[]), RegionBudget::default());
    let nodes = Nodes::new(&library, &budget, library.flatten(&stored)?)?;
    let graph = nodes.to_graph(&vec![true; nodes.flat.len()], &HashMap::new(), &[])?;
    let (mut is_used, producers) = (vec![false; graph.nodes.len()], graph.producers());
    for node in &graph.nodes {
        node.inputs.iter().flatten().filter_map(|value| producers[value.0]).for_each(|at| is_used[at] = true);
        node.after.iter().for_each(|&at| is_used[at] = true);
    }
    let mut graph = frames::structured(graph);
    let producers = graph.producers();
    let is_result = |port: &Port| {
        let value = &graph.values[port.value.0];
        !value.stored.is_handle()
            && value.shown_as.is_none()
            && producers[port.value.0].is_some_and(|at| graph.nodes[at].role.is_lowered())
    };
    let is_old = stored.versions.is_none_or(|versions| versions.producer <= LAST_WITHOUT_UNKNOWN_RANK);
    for (node, is_used) in graph.nodes.iter().zip(is_used) {
        let ports = node.outputs.iter().map(|&value| Port { name: graph.values[value.0].name.clone(), value });
        match node.op.as_str() {
            "Placeholder" => graph.inputs.extend(ports),
            "Const" | "Assign" | "VariableV2" => {}
            _ if !is_used => graph.outputs.extend(ports.filter(is_result)),
            _ => {}
        }
    }
    for value in graph.inputs.iter().map(|port| port.value).collect::<Vec<_>>() {
        graph[value].stored.shape.take_if(|shape| is_old && shape.is_empty());
    }
    deduce_ranks(&mut graph);
    Ok(Source::new(Format::GraphDef, graph))
}

pub fn read_saved_model(
    bytes: Bytes,
    side_file: &dyn Fn(&str) -> Result<File>,
    wanted: Option<&str>,
) -> Result<Source> {
    let model = proto::SavedModel::decode(bytes).map_err(damaged)?;
    let serves = |meta: &&proto::MetaGraph| {
        meta.meta_info_def.as_ref().is_some_and(|info| info.tags.iter().any(|tag| tag == "serve"))
    };
    let Some(meta) = model.meta_graphs.iter().find(serves).or(model.meta_graphs.first()) else {
        bail!("it holds no graph")
    };
    let keys = meta.signature_def.keys().filter(|key| !key.starts_with("__")).cloned().collect();
    let signatures = choose_signature(keys, wanted)?;
    let (Some(key), Some(stored)) = (signatures.first(), &meta.graph_def) else {
        bail!("it has no signature; save it with one, as `model.export` or `signatures=` do")
    };
    let (signature, info) = (&meta.signature_def[key], meta.meta_info_def.clone().unwrap_or_default());
    let ops = info.stripped_op_list.unwrap_or_default().op;
    let (library, budget) = (Library::new(stored, &ops), RegionBudget::default());
    let nodes = Nodes::new(&library, &budget, library.flatten(stored)?)?;
    let (inputs, outputs) = (in_natural_order(&signature.inputs), in_natural_order(&signature.outputs));
    if let Some((key, _)) = inputs.iter().chain(&outputs).find(|(_, info)| info.name.is_empty()) {
        unsupported!("\"{key}\" is a sparse or ragged tensor, which is not supported");
    }
    let ends: Vec<Output> = inputs.iter().chain(&outputs).map(|(_, info)| parse_output(&info.name)).collect();
    let kept = nodes.reachable(ends.iter().map(|(name, _)| name.as_str()))?;
    let restore =
        meta.saver_def.as_ref().map(|saver| parse_output(&saver.restore_op_name).0).filter(|name| !name.is_empty());
    let variables = restore.map_or(Ok(HashMap::new()), |restore| nodes.variables(&restore, &kept, side_file))?;
    let mut graph = frames::structured(nodes.to_graph(&kept, &variables, &ends)?);
    let names: Vec<String> = ends.iter().map(value_name).collect();
    let mut ports = graph.find(&names)?;
    ports.iter_mut().zip(inputs.iter().chain(&outputs)).for_each(|(port, (key, _))| port.name = key.to_string());
    graph.outputs = ports.split_off(inputs.len());
    for (port, (_, info)) in ports.iter().zip(&inputs) {
        let stored = &mut graph[port.value].stored;
        stored.dtype = Some(super::attrs::dtype_of(info.dtype));
        stored.shape = info.tensor_shape.as_ref().and_then(shape_of).or(stored.shape.take());
    }
    graph.inputs = ports;
    deduce_ranks(&mut graph);
    let metadata = vec![("producer".to_string(), format!("TensorFlow {}", info.tensorflow_version))];
    Ok(Source { signatures, metadata, ..Source::new(Format::SavedModel, graph) })
}

/// A signature's entries have no order of their own. This one puts `output_2` before `output_10`.
fn in_natural_order(entries: &BTreeMap<String, proto::TensorInfo>) -> Vec<(&str, &proto::TensorInfo)> {
    let mut entries: Vec<_> = entries.iter().map(|(key, info)| (key.as_str(), info)).collect();
    entries.sort_by_key(|(key, _)| (key.trim_end_matches(|c: char| c.is_ascii_digit()), key.len()));
    entries
}

/// Gives an input of unknown rank the only rank that an op which takes it allows.
fn deduce_ranks(graph: &mut Graph) {
    for node in &graph.nodes {
        let rank = match node.op.as_str() {
            "Conv2D" | "DepthwiseConv2dNative" | "MaxPool" | "AvgPool" | "ResizeBilinear" => 4,
            "DecodeWav" => 0,
            _ => continue,
        };
        if let Some(Some(value)) = node.inputs.first() {
            graph.values[value.0].stored.shape.get_or_insert(vec![Size::Unknown; rank]);
        }
    }
}

fn value_name((node, index): &Output) -> String {
    if *index == 0 { node.clone() } else { format!("{node}:{index}") }
}

impl<'a> Nodes<'a> {
    fn new(library: &'a Library<'a>, budget: &'a RegionBudget, flat: Vec<Flat<'a>>) -> Result<Self> {
        let mut positions = HashMap::new();
        for (position, node) in flat.iter().enumerate() {
            ensure!(!node.op.is_empty(), "this is not a model: node {position} has no op");
            ensure!(positions.insert(node.name.clone(), position).is_none(), "two nodes are named \"{}\"", node.name);
        }
        Ok(Self { library, budget, flat, positions })
    }

    /// The functions that a branch or a loop names.
    fn regions(&self, node: &Node) -> Result<Vec<Graph>> {
        let named =
            ["then_branch", "else_branch", "cond", "body", "branches"].into_iter().filter_map(|name| node.attr(name));
        let names =
            named.flat_map(|attr| attr.as_list().unwrap_or(std::slice::from_ref(attr))).filter_map(Attr::as_text);
        names.map(|name| self.budget.read(|| self.region(name))).collect()
    }

    fn region(&self, function: &str) -> Result<Graph> {
        let nodes = Nodes::new(self.library, self.budget, self.library.flatten_function(function)?)?;
        let mut graph = nodes.to_graph(&vec![true; nodes.flat.len()], &HashMap::new(), &[])?;
        let ports = |node: &Node| {
            node.outputs.iter().map(|&value| Port { name: graph[value].name.clone(), value }).collect::<Vec<_>>()
        };
        let (inputs, results) = (
            graph.nodes.iter().take_while(|node| node.op == "Placeholder").flat_map(ports).collect(),
            graph.nodes.len() - 1,
        );
        (graph.inputs, graph.outputs) = (inputs, ports(&graph.nodes[results]));
        graph.effects.push(results);
        Ok(graph)
    }

    fn position(&self, name: &str) -> Result<usize> {
        self.positions
            .get(name)
            .copied()
            .ok_or_else(|| invalid!("node \"{name}\" is missing; the file may be cut short"))
    }

    fn reachable<'n>(&self, roots: impl Iterator<Item = &'n str>) -> Result<Vec<bool>> {
        let mut reached = vec![false; self.flat.len()];
        let mut stack = roots.map(|name| self.position(name)).collect::<Result<Vec<_>>>()?;
        while let Some(at) = stack.pop() {
            if !std::mem::replace(&mut reached[at], true) {
                for name in self.flat[at].inputs.iter().map(|(name, _)| name).chain(&self.flat[at].after) {
                    stack.push(self.position(name)?);
                }
            }
        }
        Ok(reached)
    }

    /// Follows a value back through identities.
    fn origin<'n>(&'n self, mut output: &'n Output) -> Result<(usize, usize)> {
        for _ in 0..limits::RESULTS {
            let at = self.position(&output.0)?;
            match (self.flat[at].op, self.flat[at].inputs.get(output.1)) {
                ("Identity" | "IdentityN", Some(input)) => output = input,
                _ => return Ok((at, output.1)),
            }
        }
        bail!("the identities at \"{}\" form a cycle", output.0)
    }

    /// The value that the restore op gives each `kept` variable, by the variable's position.
    fn variables(
        &self,
        restore: &str,
        kept: &[bool],
        side_file: &dyn Fn(&str) -> Result<File>,
    ) -> Result<HashMap<usize, Constant>> {
        let mut keys = Vec::new();
        for (node, _) in self.flat.iter().zip(self.reachable([restore].into_iter())?).filter(|(_, restores)| *restores)
        {
            let ("Assign" | "AssignVariableOp", [variable, value]) = (node.op, node.inputs.as_slice()) else {
                continue;
            };
            let (variable, (reader, index)) = (self.origin(variable)?.0, self.origin(value)?);
            let ("RestoreV2", [_, names, _], true) =
                (self.flat[reader].op, self.flat[reader].inputs.as_slice(), kept[variable])
            else {
                continue;
            };
            if let Some(Value::Tensor(names)) =
                self.flat[self.origin(names)?.0].node.attr.get("value").and_then(|attr| attr.value.as_ref())
            {
                keys.extend(names.string_val.get(index).map(|key| (variable, key)));
            }
        }
        let mut variables = HashMap::new();
        if !keys.is_empty() {
            let checkpoint = Checkpoint::open(side_file)?;
            for (variable, key) in keys {
                let constant = checkpoint
                    .constant(key)
                    .map_err(|error| error.within(format!("variable \"{}\"", self.flat[variable].name)))?;
                variables.extend(constant.map(|constant| (variable, constant)));
            }
        }
        Ok(variables)
    }

    /// The `kept` nodes as a graph that has a value for each of `ends`, and no ports yet.
    fn to_graph(&self, kept: &[bool], variables: &HashMap<usize, Constant>, ends: &[Output]) -> Result<Graph> {
        let each_kept = || self.flat.iter().enumerate().filter(|(at, _)| kept[*at]);
        let mut dtypes: Vec<_> = self.flat.iter().map(|node| self.library.output_dtypes(node)).collect();
        for (name, index) in each_kept().flat_map(|(_, node)| &node.inputs).chain(ends) {
            let own = &mut dtypes[self.position(name)?];
            ensure!(*index < limits::RESULTS, "node \"{name}\" has no output {index}");
            own.resize(own.len().max(index + 1), None);
        }
        let (mut graph, mut placed) = (Graph::default(), vec![0; self.flat.len()]);
        for (at, flat) in each_kept() {
            let attrs = flat.node.attr.iter().map(|(name, value)| Ok((name.clone(), attr_of(value)?)));
            let attrs =
                attrs.collect::<Result<_>>().map_err(|error| error.within(format!("node \"{}\"", flat.name)))?;
            let mut node = Node { name: flat.name.clone(), op: flat.op.to_string(), attrs, ..Node::default() };
            for (index, &dtype) in dtypes[at].iter().enumerate() {
                let declared = node.attr("shape").filter(|_| flat.op == "Placeholder");
                let recorded = node.attr("_output_shapes").and_then(|shapes| shapes.as_list()?.get(index));
                let shape = if let Some(Attr::Shape(shape)) = declared.or(recorded) { shape.clone() } else { None };
                let value = graph.add_value(value_name(&(flat.name.clone(), index)), Stored { dtype, shape });
                graph[value].constant = match (flat.op, node.attr("value"), index) {
                    ("Const", Some(Attr::Tensor(constant)), 0) => Some(constant.clone()),
                    _ => variables.get(&at).cloned(),
                };
                node.outputs.push(value);
            }
            node.attrs.retain(|(name, _)| !name.starts_with('_') && name != "config_proto");
            if !flat.node.device.is_empty() {
                node.attrs.push(("device".into(), Attr::Text(flat.node.device.clone())));
            }
            node.regions = self.regions(&node).map_err(|error| error.within(format!("node \"{}\"", flat.name)))?;
            placed[at] = graph.nodes.len();
            graph.add_node(node)?;
        }
        for (at, flat) in each_kept() {
            let inputs = flat
                .inputs
                .iter()
                .map(|(name, index)| Ok(Some(graph.nodes[placed[self.position(name)?]].outputs[*index])));
            graph.nodes[placed[at]].inputs = inputs.collect::<Result<_>>()?;
            graph.nodes[placed[at]].after =
                flat.after.iter().map(|name| Ok(placed[self.position(name)?])).collect::<Result<_>>()?;
        }
        Ok(graph)
    }
}
