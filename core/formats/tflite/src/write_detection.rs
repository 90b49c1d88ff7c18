//! Keeps the op `TFLite_Detection_PostProcess` at the end of a detector, where apps and TFLite Micro look for it.
//!
//! The graph is converted, and perhaps quantized, up to the op's operands. The op is then put after them as it was.

use tensorlathe_format::Conversion;
use tensorlathe_format::raise::Raised;
use tensorlathe_format::source::{Attr, Graph, Node, Port, Stored, ValueId};
use tensorlathe_ir::{DType, Result, Tensor, Type};

use crate::custom::DETECTION;

/// The op of a source, and what it takes.
pub struct Detection<'a> {
    graph: &'a Graph,
    node: &'a Node,
    /// The boxes' encodings and the classes' scores, and then the graph's outputs that are not the op's.
    cut: Vec<ValueId>,
    /// The weight that holds the anchors.
    anchors: ValueId,
}

impl<'a> Detection<'a> {
    /// Finds the op, if no other takes its results and its anchors are a weight.
    pub fn of(graph: &'a Graph) -> Option<Self> {
        let node = graph.nodes.iter().find(|node| node.op == DETECTION)?;
        let &[Some(boxes), Some(scores), Some(anchors)] = &node.inputs[..] else { return None };
        let is_result = |value: &ValueId| node.outputs.contains(value);
        let is_last = !graph.nodes.iter().any(|other| other.inputs.iter().flatten().any(is_result));
        let (results, others): (Vec<_>, Vec<_>) = graph.outputs.iter().map(|port| port.value).partition(is_result);
        let cut = [vec![boxes, scores], others].concat();
        // The cut goes by names, which a file may repeat.
        let is_named_once = |&value: &ValueId| {
            graph.values.iter().filter(|other| other.name == graph[value].name).count() == 1
                && cut.iter().filter(|&&other| other == value).count() == 1
        };
        let widening = graph.nodes.iter().find(|node| node.op == "DEQUANTIZE" && node.outputs == [anchors]);
        let anchors = widening.map_or(Some(anchors), |node| *node.inputs.first()?)?;
        let has_one_scale = graph[anchors].quantization.as_ref().is_none_or(|stored| stored.scales.len() == 1);
        let can_keep = is_last && !results.is_empty() && node.outputs.len() == 4 && cut.iter().all(is_named_once);
        (can_keep && graph[anchors].constant.is_some() && has_one_scale).then_some(Self { graph, node, cut, anchors })
    }

    pub fn names_of_cut(&self) -> Vec<String> {
        self.cut.iter().map(|&value| self.graph[value].name.clone()).collect()
    }

    /// Puts the op after the outputs of the cut, and gives the graph the source's outputs.
    #[inline(never)]
    pub fn append_to(&self, raised: &mut Raised, Conversion { lowered, .. }: &Conversion) -> Result<()> {
        let cut: Vec<ValueId> = raised.graph.outputs.drain(..).map(|port| port.value).collect();
        ensure!(cut.len() == self.cut.len(), "the operands of {DETECTION} are lost");
        let anchors = self.anchors_as_floats()?;
        let anchors_value = add_value(raised, &self.graph[self.anchors].name, anchors.ty());
        raised.graph[anchors_value].constant = Some(anchors.into());
        let inputs = vec![Some(as_floats(raised, cut[0])), Some(as_floats(raised, cut[1])), Some(anchors_value)];

        let mut results = Vec::new();
        for &value in &self.node.outputs {
            let port = lowered.outputs.iter().find(|port| port.value == value);
            let name = port.map_or(&self.graph[value].name, |port| &port.name);
            let dims = lowered.values[value.0].dims.clone().unwrap_or_default();
            results.push(add_value(raised, name, Type::new(DType::F32, dims)));
        }
        let written = [&self.node.outputs[..], &self.cut[..]].concat().into_iter().zip([&results[..], &cut].concat());
        let written: Vec<(ValueId, ValueId)> = written.collect();
        for port in &lowered.outputs {
            let counterpart = written.iter().find(|(source_value, _)| *source_value == port.value);
            raised.graph.outputs.extend(counterpart.map(|&(_, value)| Port { name: port.name.clone(), value }));
        }
        let attrs = self.node.attrs.clone();
        raised.graph.add_node(Node { op: DETECTION.into(), attrs, inputs, outputs: results, ..Node::default() })
    }

    /// The op takes its anchors in the type of its boxes, and TFLite Micro's takes only floats.
    fn anchors_as_floats(&self) -> Result<Tensor> {
        let weight = &self.graph[self.anchors];
        let Some(constant) = &weight.constant else { bail!("the anchors of {DETECTION} are no weight") };
        let stored = weight.quantization.as_deref();
        let scale = stored.and_then(|stored| stored.scales.first()).map_or(1.0, |&scale| f64::from(scale));
        let zero_point = stored.and_then(|stored| stored.zero_points.first()).map_or(0.0, |&zero| zero as f64);
        let numbers = constant.tensor()?.to_floats().into_iter().map(|number| (number - zero_point) * scale);
        Tensor::from_floats(DType::F32, constant.shape(), numbers)
    }
}

fn add_value(raised: &mut Raised, name: &str, ty: Type) -> ValueId {
    let mut name = name.to_string();
    while raised.graph.values.iter().any(|value| value.name == name) {
        name.push('_');
    }
    let value = raised.graph.add_value(name, Stored::from(&ty));
    raised.types.push(ty);
    value
}

fn as_floats(raised: &mut Raised, value: ValueId) -> ValueId {
    let ty = raised.types[value.0].clone();
    if ty.dtype == DType::F32 {
        return value;
    }
    let name = format!("{}/float", raised.graph[value].name);
    let floats = add_value(raised, &name, Type::new(DType::F32, ty.dims));
    let node = Node { op: "DEQUANTIZE".into(), inputs: vec![Some(value)], outputs: vec![floats], ..Node::default() };
    raised.graph.nodes.push(node);
    floats
}

/// A custom op's options, as the FlexBuffers map that they were read from.
#[inline(never)]
pub fn custom_options(node: &Node) -> Vec<u8> {
    let mut builder = flexbuffers::Builder::default();
    let mut map = builder.start_map();
    for (key, attr) in &node.attrs {
        match *attr {
            Attr::Bool(flag) => map.push(key, flag),
            Attr::Int(number) => map.push(key, number),
            Attr::Float(number) => map.push(key, number),
            _ => {}
        }
    }
    map.end_map();
    builder.take_buffer()
}
