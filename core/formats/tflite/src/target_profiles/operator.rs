//! One op of a file, as a runtime sees it. The file may be damaged, so whatever is missing reads as nothing or as 0.

use tensorlathe_format::source::{Attr, Graph, Node, Size, Value, ValueId};
use tensorlathe_ir::DType;

/// No op has more axes, sizes or amounts than this in one input.
const MOST_PARAMETERS: u64 = 64;

pub struct Operator<'a> {
    pub graph: &'a Graph,
    pub node: &'a Node,
    /// What [`decoded_weights`] gives for the graph.
    pub is_decoded: &'a [bool],
}

/// For each value, whether it is a weight that a `DEQUANTIZE` or a `DENSIFY` gives. A delegate does those on loading.
pub fn decoded_weights(graph: &Graph) -> Vec<bool> {
    let mut is_decoded = vec![false; graph.values.len()];
    for node in graph.nodes.iter().filter(|node| matches!(node.op.as_str(), "DEQUANTIZE" | "DENSIFY")) {
        if let ([Some(stored)], [decoded]) = (&node.inputs[..], &node.outputs[..]) {
            is_decoded[decoded.0] = graph[*stored].constant.is_some() || is_decoded[stored.0];
        }
    }
    is_decoded
}

/// A tensor's sizes. A free one counts as 1, which is what files store for it.
pub fn shape_of(tensor: Option<&Value>) -> Vec<i64> {
    let sizes = tensor.and_then(|tensor| tensor.stored.shape.as_deref()).unwrap_or_default();
    sizes.iter().map(|size| if let Size::Fixed(size) = size { *size as i64 } else { 1 }).collect()
}

pub fn scales_of(tensor: Option<&Value>) -> &[f32] {
    tensor.and_then(|tensor| tensor.quantization.as_ref()).map_or(&[], |quantization| &quantization.scales)
}

pub fn zero_point_of(tensor: Option<&Value>) -> i64 {
    let quantization = tensor.and_then(|tensor| tensor.quantization.as_ref());
    quantization.and_then(|quantization| quantization.zero_points.first().copied()).unwrap_or(0)
}

impl Operator<'_> {
    fn input_id(&self, position: usize) -> Option<ValueId> {
        *self.node.inputs.get(position)?
    }

    pub fn input(&self, position: usize) -> Option<&Value> {
        Some(&self.graph[self.input_id(position)?])
    }

    pub fn output(&self) -> Option<&Value> {
        Some(&self.graph[*self.node.outputs.first()?])
    }

    /// The tensor whose type decides which kernel runs.
    pub fn data(&self) -> Option<&Value> {
        match self.node.op.as_str() {
            "ASSIGN_VARIABLE" | "EMBEDDING_LOOKUP" | "FILL" | "SELECT" | "SELECT_V2" | "SPLIT" => self.input(1),
            "TRANSPOSE_CONV" => self.input(2),
            "READ_VARIABLE" => self.output(),
            "CALL_ONCE" | "IF" | "SHAPE" | "VAR_HANDLE" | "WHILE" => None,
            _ => self.input(0),
        }
    }

    pub fn dtype(&self) -> Option<DType> {
        self.data()?.stored.dtype
    }

    pub fn input_dtype(&self, position: usize) -> Option<DType> {
        self.input(position)?.stored.dtype
    }

    pub fn output_dtype(&self) -> Option<DType> {
        self.output()?.stored.dtype
    }

    pub fn shape(&self, position: usize) -> Vec<i64> {
        shape_of(self.input(position))
    }

    /// Its inputs and its outputs.
    pub fn tensors(&self) -> impl Iterator<Item = &Value> {
        self.node.inputs.iter().flatten().chain(&self.node.outputs).map(|&value| &self.graph[value])
    }

    /// Those of its tensors that are no constants.
    pub fn activations(&self) -> impl Iterator<Item = &Value> {
        self.tensors().filter(|tensor| tensor.constant.is_none())
    }

    pub fn greatest_rank(&self) -> usize {
        self.tensors().map(|tensor| tensor.stored.shape.as_ref().map_or(0, Vec::len)).max().unwrap_or(0)
    }

    /// Whether an input is left out, or lies in the file.
    pub fn is_constant(&self, position: usize) -> bool {
        self.input(position).is_none_or(|input| input.constant.is_some())
    }

    /// Like [`Self::is_constant`], and also for a weight that is decoded.
    pub fn is_weight(&self, position: usize) -> bool {
        self.is_constant(position)
            || self.input_id(position).is_some_and(|input| self.is_decoded.get(input.0) == Some(&true))
    }

    /// The elements of an input that is a small constant.
    pub fn ints(&self, position: usize) -> Vec<i64> {
        let constant = self.input(position).and_then(|input| input.constant.as_ref());
        let small = constant.filter(|constant| constant.dtype().is_integer() && constant.count() <= MOST_PARAMETERS);
        small.and_then(|constant| constant.tensor().ok()).map(|tensor| tensor.to_ints()).unwrap_or_default()
    }

    /// An input's scale over the output's, if both are quantized.
    pub fn scale_ratio(&self, position: usize) -> Option<f32> {
        Some(scales_of(self.input(position)).first()? / scales_of(self.output()).first()?)
    }

    /// Whether an input has the output's scale and zero point.
    pub fn keeps_quantization(&self, position: usize) -> bool {
        scales_of(self.input(position)) == scales_of(self.output())
            && zero_point_of(self.input(position)) == zero_point_of(self.output())
    }

    /// An option, or the op's `version`.
    fn option(&self, name: &str) -> Option<&Attr> {
        let mut options = self.node.attrs.iter().chain(&self.node.remarks);
        options.find(|(key, _)| key == name).map(|(_, option)| option)
    }

    pub fn int(&self, name: &str) -> i64 {
        self.option(name).and_then(Attr::as_int).unwrap_or(0)
    }

    pub fn float(&self, name: &str) -> f32 {
        self.option(name).and_then(Attr::as_float).unwrap_or(0.0)
    }

    pub fn text(&self, name: &str) -> &str {
        self.option(name).and_then(Attr::as_text).unwrap_or("")
    }

    /// Whether its fused activation, if it has one, only clamps.
    pub fn only_clamps(&self) -> bool {
        matches!(self.text("fused_activation_function"), "" | "NONE" | "RELU" | "RELU6" | "RELU_N1_TO_1")
    }

    /// Along the height, and along the width.
    pub fn strides(&self) -> [i64; 2] {
        [self.int("stride_h"), self.int("stride_w")]
    }

    /// The height and the width of a pool's window.
    pub fn window(&self) -> [i64; 2] {
        [self.int("filter_height"), self.int("filter_width")]
    }
}
