//! The version that each op is written with. A runtime refuses a version that it does not know, so too high a one
//! shuts out runtimes that could run the model, and too low a one lets in those that cannot.
//!
//! The numbers are those of LiteRT's `op_version.cc`, for the ops, types and options that we write:
//! <https://github.com/google-ai-edge/LiteRT/blob/main/tflite/converter/tools/versioning/op_version.cc>

use tensorlathe_format::raise::Raised;
use tensorlathe_format::source::{Attr, Node, ValueId};
use tensorlathe_ir::{DType, Dim, Type};

const INT2: DType = DType::Other("int2");
const INT4: DType = DType::Other("int4");

/// Versions that the type of an op's first input decides.
#[rustfmt::skip]
const BY_INPUT_TYPE: &[(&str, &[(DType, i32)])] = {
    use DType::*;
    &[
        ("ABS", &[(I8, 2), (U8, 2), (I16, 3), (I32, 5)]),
        ("ADD", &[(I8, 2), (I16, 3), (I64, 4)]),
        ("ARG_MAX ARG_MIN STRIDED_SLICE", &[(I8, 2), (Bool, 3)]),
        ("AVERAGE_POOL_2D BATCH_MATMUL CONCATENATION LESS LOGISTIC MAX_POOL_2D MEAN MIRROR_PAD PAD PADV2 REDUCE_MAX \
          REDUCE_MIN RELU6 RSQRT SOFTMAX TANH TOPK_V2", &[(I8, 2), (I16, 3)]),
        ("BROADCAST_TO", &[(I8, 3), (I16, 3)]),
        ("CONV_2D DEPTHWISE_CONV_2D TILE", &[(I8, 3)]),
        ("DEPTH_TO_SPACE LESS_EQUAL LOG_SOFTMAX SPACE_TO_DEPTH SUM", &[(I8, 2)]),
        ("DEQUANTIZE", &[(I8, 2), (I16, 3), (F16, 3), (INT4, 6), (INT2, 7)]),
        ("EQUAL", &[(I8, 2), (DType::STRING, 3), (I16, 5)]),
        ("EXP LOG REDUCE_PROD SQRT FLOOR_MOD", &[(I8, 2), (I16, 2)]),
        ("FLOOR_DIV", &[(F32, 2), (I8, 3), (I16, 3)]),
        ("FULLY_CONNECTED", &[(I8, 4)]),
        ("GATHER", &[(I8, 2), (Bool, 3), (I16, 4)]),
        ("GATHER_ND", &[(I16, 3), (Bool, 5)]),
        ("GELU", &[(I8, 2), (U8, 2)]),
        ("LEAKY_RELU", &[(I16, 2)]),
        ("MAXIMUM MINIMUM RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR SLICE", &[(I8, 2), (I16, 4)]),
        ("MUL", &[(I8, 2), (I16, 4), (I64, 5)]),
        ("RANGE", &[(I64, 2)]),
        ("RELU", &[(I8, 2), (U8, 2), (I16, 3)]),
        ("SIGN", &[(I32, 2)]),
        ("SUB", &[(I8, 2), (I64, 4), (I16, 5)]),
        ("TRANSPOSE", &[(I8, 2), (Bool, 3), (I16, 5)]),
        ("DYNAMIC_UPDATE_SLICE", &[(F16, 3), (I16, 4)]),
    ]
};

/// A `CAST` has the highest version of its two types'.
const CASTS: [(DType, i32); 8] = [
    (DType::U32, 2),
    (DType::I8, 3),
    (DType::U16, 4),
    (DType::F16, 5),
    (DType::F64, 5),
    (INT4, 6),
    (DType::BF16, 7),
    (INT2, 8),
];

pub fn version_of(raised: &Raised, node: &Node) -> i32 {
    let op = Signature { raised, node };
    op.version_for_type().max(op.version_for_features())
}

/// The version that a list gives to a type. A type that it leaves out has version 1.
fn version_in(versions: &[(DType, i32)], dtype: Option<DType>) -> i32 {
    versions.iter().find(|(listed_dtype, _)| Some(*listed_dtype) == dtype).map_or(1, |&(_, version)| version)
}

/// A node, with the types of its inputs and outputs.
struct Signature<'a> {
    raised: &'a Raised,
    node: &'a Node,
}

impl Signature<'_> {
    fn version_for_type(&self) -> i32 {
        let row = BY_INPUT_TYPE.iter().find(|(ops, _)| ops.split_whitespace().any(|op| op == self.node.op));
        row.map_or(1, |(_, versions)| version_in(versions, self.input_dtype(0)))
    }

    /// The version that the op's options, ranks and weights ask for. For each op, higher versions come first.
    fn version_for_features(&self) -> i32 {
        let rank = self.input_type(0).map_or(0, Type::rank);
        let has_int8_weights = self.input_dtype(1) == Some(DType::I8);
        let is_hybrid = has_int8_weights && self.input_dtype(0) == Some(DType::F32);
        let weight_dtypes = (self.input_dtype(0), self.input_dtype(1));
        let is_dilated = self.option("dilation_w_factor") > 1 || self.option("dilation_h_factor") > 1;
        let broadcasts_many_axes = rank > 4 && self.input_dims(0) != self.input_dims(1);
        match self.node.op.as_str() {
            // Version 1 was withdrawn.
            "BROADCAST_TO" => 2,
            "CAST" => version_in(&CASTS, self.input_dtype(0)).max(version_in(&CASTS, self.output_dtype())),
            "CONV_2D" | "DEPTHWISE_CONV_2D" if weight_dtypes == (Some(DType::I8), Some(INT4)) => 7,
            "CONV_2D" if self.input_dims(0).last() != self.input_dims(1).last() => 6,
            "CONV_2D" if is_hybrid && self.has_scale_per_slice(1, 0) => 5,
            "CONV_2D" if is_hybrid => 2,
            "DEPTHWISE_CONV_2D" if is_hybrid && self.has_scale_per_slice(1, 3) => 6,
            "DEPTHWISE_CONV_2D" if is_hybrid => 4,
            "DEPTHWISE_CONV_2D" if is_dilated => 2,
            "DEQUANTIZE" if self.input_dtype(0) == Some(DType::I8) && self.scales(self.input(0)).len() > 1 => 5,
            "DIV" if broadcasts_many_axes => 2,
            "DYNAMIC_UPDATE_SLICE" if self.input_dtype(2) == Some(DType::I64) => 2,
            "EMBEDDING_LOOKUP" if self.input_dtype(1) == Some(DType::I8) => 4,
            "EMBEDDING_LOOKUP" => version_in(&[(INT4, 4), (INT2, 5)], self.input_dtype(1)),
            "FULLY_CONNECTED" if self.input_dtype(1) == Some(INT2) => 14,
            "FULLY_CONNECTED" if weight_dtypes == (Some(DType::I16), Some(INT4)) => 13,
            "FULLY_CONNECTED" if weight_dtypes == (Some(DType::I8), Some(INT4)) => 10,
            "FULLY_CONNECTED" if is_hybrid && self.scales(self.input(1)).len() > 1 => 12,
            "FULLY_CONNECTED" if is_hybrid && self.option("asymmetric_quantize_inputs") != 0 => 9,
            "FULLY_CONNECTED" if self.option("keep_num_dims") != 0 => 5,
            "FULLY_CONNECTED" if is_hybrid => 3,
            "MAXIMUM" | "MINIMUM" | "SUB" if broadcasts_many_axes => 3,
            "MUL" if self.rescales_upward() => 3,
            "PAD" | "PADV2" | "STRIDED_SLICE" if rank > 4 => 4,
            "QUANTIZE" if self.output_dtype() == Some(DType::I16) => 2,
            "RESIZE_BILINEAR" | "RESIZE_NEAREST_NEIGHBOR" if self.option("half_pixel_centers") != 0 => 3,
            "RESIZE_NEAREST_NEIGHBOR" if self.option("align_corners") != 0 => 3,
            "SLICE" if rank > 4 => 5,
            "TRANSPOSE" if rank > 6 => 8,
            "TRANSPOSE" if rank > 5 => 6,
            "TRANSPOSE" if rank > 4 => 4,
            "TRANSPOSE_CONV" if self.input(3).is_some() => 3,
            "TRANSPOSE_CONV" if has_int8_weights => 2,
            _ => 1,
        }
    }

    fn input(&self, position: usize) -> Option<ValueId> {
        *self.node.inputs.get(position)?
    }

    fn input_type(&self, position: usize) -> Option<&Type> {
        Some(&self.raised.types[self.input(position)?.0])
    }

    fn input_dtype(&self, position: usize) -> Option<DType> {
        Some(self.input_type(position)?.dtype)
    }

    fn input_dims(&self, position: usize) -> &[Dim] {
        self.input_type(position).map_or(&[], |ty| &ty.dims)
    }

    fn output_dtype(&self) -> Option<DType> {
        Some(self.raised.types[self.node.outputs.first()?.0].dtype)
    }

    /// An integer or a flag among the op's options, or 0 if it is missing.
    fn option(&self, name: &str) -> i64 {
        self.node.attr(name).and_then(Attr::as_int).unwrap_or(0)
    }

    fn scales(&self, value: Option<ValueId>) -> &[f32] {
        let quantization = value.and_then(|value| self.raised.graph[value].quantization.as_ref());
        quantization.map_or(&[], |quantization| &quantization.scales)
    }

    fn has_scale_per_slice(&self, position: usize, axis: usize) -> bool {
        self.input_dims(position).get(axis) == Some(&self.scales(self.input(position)).len().into())
    }

    /// Whether a quantized product's multiplier is 1 or more.
    fn rescales_upward(&self) -> bool {
        match [self.input(0), self.input(1), self.node.outputs.first().copied()].map(|value| self.scales(value)) {
            [[first], [second], [output]] => first * second / output >= 1.0,
            _ => false,
        }
    }
}
