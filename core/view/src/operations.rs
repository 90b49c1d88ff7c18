//! What a node does, in the few terms that layers are recognised by. The formats name their ops much alike.

use std::collections::HashMap;

use tensorlathe_format::source::{Attr, Node};

use crate::describe::plain;
use crate::outline::Outline;

/// The variants are in runs, which the methods below rely on.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Operation {
    /// Picks elements, joins or splits tensors, or makes one from sizes.
    Move,
    Transpose,
    /// Keeps the elements in their order, or repeats them.
    Reshape,
    /// Keeps the elements but for rounding, as an identity or a quantization does.
    Cast,
    /// Any comparison but `Less`, or an op on booleans.
    Logic,
    Less,
    Select,
    Add,
    Sub,
    Mul,
    Div,
    Max,
    Pow,
    SquaredDifference,
    Square,
    Sqrt,
    Rsqrt,
    Reciprocal,
    Neg,
    Abs,
    Relu,
    Exp,
    Erf,
    Erfc,
    Tanh,
    Sigmoid,

    Mean,
    Sum,
    SumOfSquares,
    ReduceMax,
    /// A batch normalization that is made to normalize rows, which is how Keras 2 writes a layer normalization.
    NormalizeRows,
    /// A batch normalization whose mean and variance are computed, which is what tf2onnx makes of that.
    Standardize,

    Softmax,
    /// A product of two computed tensors.
    MatMul,
    /// A product with a weight.
    Projection,
    Conv,
    /// Looks rows up in a weight.
    Lookup,
    /// Quantizes a tensor by a scale that it finds as it runs.
    Quantizer,
    /// The product of such a scale and a weight's.
    Scale,
    Other,
}

/// The names are in the form that `plain` gives.
const NAMES: &[(Operation, &str)] = &[
    (
        Operation::Move,
        "slice stridedslice dynamicslice realdynamicslice split splitv unpack pack concat \
         concatenate concatenation pad tile range iota dynamiciota fill constantofshape trilu matrixbandpart \
         cat stack chunk splitwithsizes unbind narrow repeat arange full ones zeros tril triu slicebyindex slicebysize",
    ),
    (Operation::Transpose, "transpose permute t"),
    (
        Operation::Reshape,
        "reshape dynamicreshape flatten squeeze unsqueeze expanddims expand broadcastto broadcastindim \
         dynamicbroadcastindim view unsafeview unflatten",
    ),
    (
        Operation::Cast,
        "cast castlike convert identity stopgradient dropout quantize dequantize quantizelinear dequantizelinear \
         to tocopy typeas contiguous clone detach alias",
    ),
    (
        Operation::Logic,
        "compare equal notequal greater greaterequal greaterorequal lessequal lessorequal and or not logicaland \
         logicalor logicalnot isnan eq ne gt ge le",
    ),
    (Operation::Less, "less lt"),
    (Operation::Select, "select where maskedfill"),
    (Operation::Add, "add biasadd"),
    (Operation::Sub, "sub subtract"),
    (Operation::Mul, "mul multiply"),
    (Operation::Div, "div divide realdiv"),
    (Operation::Max, "max maximum"),
    (Operation::Pow, "pow power"),
    (Operation::SquaredDifference, "squareddifference"),
    (Operation::Square, "square"),
    (Operation::Sqrt, "sqrt"),
    (Operation::Rsqrt, "rsqrt"),
    (Operation::Reciprocal, "reciprocal"),
    (Operation::Neg, "neg negate"),
    (Operation::Abs, "abs"),
    (Operation::Relu, "relu"),
    (Operation::Exp, "exp exponential"),
    (Operation::Erf, "erf flexerf"),
    (Operation::Erfc, "erfc"),
    (Operation::Tanh, "tanh"),
    (Operation::Sigmoid, "sigmoid logistic"),
    (Operation::Mean, "mean reducemean globalaveragepool"),
    (Operation::Sum, "sum reducesum"),
    (Operation::SumOfSquares, "reducesumsquare"),
    (Operation::ReduceMax, "reducemax reduce amax"),
    (Operation::NormalizeRows, "fusedbatchnorm"),
    (Operation::Standardize, "batchnormalization"),
    (Operation::Softmax, "softmax safesoftmax"),
    (
        Operation::MatMul,
        "matmul batchmatmul fusedmatmul matmulinteger matmulnbits dynamicquantizematmul gemm einsum dot dotgeneral \
         fullyconnected dense linear mm bmm addmm",
    ),
    (Operation::Conv, "conv"),
    (Operation::Lookup, "gather dynamicgather embedding embeddinglookup"),
    (Operation::Quantizer, "dynamicquantizelinear"),
];

impl Operation {
    /// Whether it computes no new numbers.
    pub fn is_movement(self) -> bool {
        self <= Self::Cast
    }

    /// Whether it is a movement, or works on each element alone.
    pub fn is_simple(self) -> bool {
        self <= Self::Sigmoid
    }

    pub fn is_reduction(self) -> bool {
        Self::Mean <= self && self <= Self::NormalizeRows
    }

    fn named(op: &str) -> Self {
        let name = plain(op);
        let listed = NAMES.iter().find(|(_, names)| names.split(' ').any(|listed| listed == name));
        listed.map_or(Self::Other, |&(operation, _)| operation)
    }
}

/// What each item does, and whether the Layers view hides it.
pub struct Operations {
    pub of_item: Vec<Operation>,
    /// Whether it is a node whose results follow from constants and sizes alone. A port of a cache is hidden as one.
    pub is_fixed: Vec<bool>,
}

impl Operations {
    /// A node that has a severity is not fixed, so that it stays in sight.
    pub fn new(outline: &Outline, severities: &[u8]) -> Self {
        let item_count = outline.items.len();
        let mut operations = Self { of_item: vec![Operation::Other; item_count], is_fixed: vec![false; item_count] };
        let mut first_uses = HashMap::<&str, usize>::new();
        let mut by_name = vec![Operation::Other; item_count];
        for (id, item) in outline.items.iter().enumerate() {
            operations.is_fixed[id] = item.is_cache_port();
            let Some(node) = outline.node(id) else { continue };
            let first_use = *first_uses.entry(&node.op).or_insert(id);
            if first_use == id {
                by_name[id] = Operation::named(&node.op);
            }
            let operation = operations.refine(outline, id, node, by_name[first_use]);
            let takes_only_fixed = item.inputs.iter().all(|&flow| !operations.is_computed(outline, flow));
            let needs_no_run = operation.is_simple() || outline.model.dialect().is_size_assertion(&node.op);
            operations.of_item[id] = operation;
            operations.is_fixed[id] = item.is_arithmetic || (needs_no_run && takes_only_fixed && severities[id] == 0);
        }
        operations
    }

    /// Whether a flow depends on the elements of the model's inputs.
    pub fn is_computed(&self, outline: &Outline, flow: usize) -> bool {
        outline.flows[flow].producer.is_some_and(|producer| !self.is_fixed[producer])
    }

    /// The first of a node's operands that is a weight with several axes.
    pub fn matrix(&self, outline: &Outline, item: usize) -> Option<usize> {
        let is_matrix = |&flow: &usize| !self.is_computed(outline, flow) && outline.dims(flow).len() > 1;
        outline.items[item].inputs.iter().copied().find(is_matrix)
    }

    /// What a node does, where its op's name does not tell all.
    fn refine(&self, outline: &Outline, id: usize, node: &Node, named: Operation) -> Operation {
        let item = &outline.items[id];
        let text = |name: &str| node.attr(name).and_then(Attr::as_text);
        let Some(&result) = item.outputs.first().filter(|_| !item.has_children()) else { return Operation::Other };
        let has_matrix = || self.matrix(outline, id).is_some();
        let follows_quantizer = || {
            let mut producers = item.inputs.iter().filter_map(|&flow| outline.flows[flow].producer);
            producers.any(|producer| self.of_item[producer] == Operation::Quantizer)
        };
        match named {
            // TFLite keeps a variance from being negative in this way.
            Operation::Sub if outline.activation(id) == Some("RELU") => named,
            // The box of a layer would hide the activation.
            _ if outline.activation(id).is_some() => Operation::Other,
            Operation::MatMul if has_matrix() => Operation::Projection,
            // PyTorch's `select` takes one slice.
            Operation::Select if node.attr("index").is_some() => Operation::Move,
            Operation::Max if node.attr("dim").is_some() => Operation::ReduceMax,
            Operation::Lookup if !has_matrix() => Operation::Move,
            Operation::Mul if follows_quantizer() => Operation::Scale,
            Operation::Logic if text("comparison_direction") == Some("LT") => Operation::Less,
            // TensorFlow's `Sum` and `Max` are reductions, and ONNX's are not.
            Operation::Sum if node.op == "Sum" && node.attrs.is_empty() && item.inputs.len() == 2 => Operation::Add,
            Operation::Max if node.op == "Max" && !node.attrs.is_empty() => Operation::ReduceMax,
            Operation::ReduceMax => match text("applies") {
                None | Some("maximum") => named,
                Some("add") => Operation::Sum,
                Some(_) => Operation::Other,
            },
            Operation::Standardize if !item.inputs.last().is_some_and(|&last| self.is_computed(outline, last)) => {
                Operation::Other
            }
            Operation::NormalizeRows => {
                let is_rows = matches!(outline.dims(result), [first, _, _, last]
                    if first.known() == Some(1) && last.known() == Some(1));
                let is_training = node.attr("is_training").and_then(Attr::as_int) != Some(0);
                if is_rows && is_training && text("data_format") == Some("NCHW") { named } else { Operation::Other }
            }
            _ => named,
        }
    }
}
