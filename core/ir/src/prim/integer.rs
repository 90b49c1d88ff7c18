//! Quantized ops as the kernels take them: on bytes, with no floats between.
//!
//! A pass puts these in the place of the float ops between `Dequantize` and `Quantize`, just before a run. A *byte* is
//! an `int8` or a `uint8`, and each tensor of bytes has one scale and one zero point. Data is channels-last.

use super::checks::{broadcast_dims, exactly};
use super::{Float, Fused, Prim, Primitive};
use crate::{DType, Dim, Result, Type};

/// How a quantized op of a source rounds. The kinds differ by a step here and there.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Arithmetic {
    /// ONNX's: an op is computed as if on floats, and halves are rounded to even.
    #[default]
    Float,
    /// The same, but halves are rounded away from zero, as in LiteRT's `QUANTIZE` and `FULLY_CONNECTED`.
    FloatAway,
    /// That of LiteRT's `CONCATENATION`, which multiplies each integer by the ratio of the scales in `float32`.
    FloatRatio,
    /// That of most of LiteRT's reference kernels, which multiply by fixed-point numbers.
    FixedPoint,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Integer {
    Product(IntegerProduct),
    Average(IntegerAverage),
    /// Any function of bytes, element by element. It takes one tensor, or two that broadcast, and then a table with
    /// 256 or 65,536 results. The position in that is made of the operands' bits, with the first operand's on top.
    Table,
    /// LiteRT's softmax along the last axis, or its logarithm, of `factor` times bytes that have `scale`.
    Softmax {
        scale: Float,
        factor: Float,
        log: bool,
    },
    /// LiteRT's `Reduce` to the product, which rescales after each factor.
    ReduceProd(IntegerAverage),
    /// LiteRT's L2 normalisation along the last axis. It gives 128ths, around the middle of the type's range.
    L2Normalize {
        zero_point: i32,
    },
    /// LiteRT's bilinear `Resize` of images, which keeps their scale and zero point.
    Resize(Prim),
    /// A `Quantize` to bytes with one scale, which rounds halves away from zero.
    QuantizeAway,
    /// The least and the greatest element of a `float32` tensor, each in the tensor's rank.
    Range,
}

/// The bytes that an op gives. A result is its steps plus the zero point, clamped to the bounds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ByteRange {
    pub dtype: DType,
    pub zero_point: i32,
    pub low: i32,
    pub high: i32,
}

/// A product of bytes, less their zero points, which is summed in 32 bits and then scaled.
///
/// The operands are the data, the weights, the data's zero point (one element), the multipliers and the bias. The last
/// two have an element for each channel along their last axis, or one for all.
///
/// If the data is `float32`, each row of a matmul or image of a convolution is first rounded to bytes of the range that
/// it spans, as LiteRT's hybrid kernels do. Its scale then multiplies the sums too, and the third operand is not read.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct IntegerProduct {
    /// A `MatMul`, a `Conv` or a `ConvTranspose`. Its activation counts only for a result of floats.
    pub op: Prim,
    /// One for each channel, or one for all.
    pub weight_zero_points: Vec<i32>,
    /// With this, the bias is `int32` and is added to the sums before they are scaled to bytes. Without it, the result
    /// is `sum * multiplier + bias` in `float32`.
    pub to_bytes: Option<(Rescaling, ByteRange)>,
}

/// How a sum becomes steps of the result.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Rescaling {
    /// The multipliers and the product are `float32`. Halves go to even.
    Single,
    /// The multipliers and the product are `float64`. Halves go away from zero.
    Double,
    /// The multipliers are `int32[2, channels]`: significands of 31 bits, and then exponents. The sum is shifted left
    /// by a positive exponent, and multiplied by `significand / 2^31` with halves going up. It is then shifted right by
    /// a negative exponent, with halves going away from zero.
    FixedPoint,
}

/// A pooling or a reduction of bytes.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct IntegerAverage {
    /// A `Pool` that averages, or a `Reduce`.
    pub op: Prim,
    pub input_scale: Float,
    pub input_zero_point: i32,
    pub output_scale: Float,
    pub output: ByteRange,
    pub arithmetic: Arithmetic,
}

impl Integer {
    /// The float op that this one stands for, if it is one primitive.
    pub fn float_op(&self) -> Option<&Prim> {
        match self {
            Self::Product(IntegerProduct { op, .. })
            | Self::Average(IntegerAverage { op, .. })
            | Self::ReduceProd(IntegerAverage { op, .. })
            | Self::Resize(op) => Some(op),
            Self::Table | Self::Softmax { .. } | Self::L2Normalize { .. } | Self::QuantizeAway | Self::Range => None,
        }
    }

    pub fn name(&self) -> &'static str {
        match (self, self.float_op()) {
            (_, Some(Prim::MatMul(_))) => "integer_matmul",
            (_, Some(Prim::Conv(conv))) if conv.groups > 1 => "integer_grouped_conv",
            (_, Some(Prim::Conv(_))) => "integer_conv",
            (Self::Product(_), _) => "integer_conv_transpose",
            (Self::Average(_), _) => "integer_average",
            (Self::ReduceProd(_), _) => "integer_reduce_prod",
            (Self::L2Normalize { .. }, _) => "integer_l2_normalize",
            (Self::Table, _) => "integer_table",
            (Self::Softmax { .. }, _) => "integer_softmax",
            (Self::Resize(_), _) => "integer_resize",
            (Self::QuantizeAway, _) => "quantize",
            (Self::Range, _) => "range",
        }
    }
}

/// The result that `op` has for floats of the operands' shapes, with another element type.
fn shaped_as(op: &Prim, operands: &[&Type], dtype: DType) -> Result<Vec<Type>> {
    let floats: Vec<Type> = operands.iter().map(|ty| Type::new(DType::F32, ty.dims.clone())).collect();
    let mut results = op.infer(&floats.iter().collect::<Vec<_>>())?;
    results[0].dtype = dtype;
    Ok(results)
}

impl Primitive for Integer {
    fn infer(&self, operands: &[&Type]) -> Result<Vec<Type>> {
        match (self, operands) {
            (Self::Product(product), _) => {
                let [x, weights, ..] = exactly::<5>(operands)?;
                shaped_as(&product.op, &[x, weights], product.to_bytes.map_or(DType::F32, |(_, bytes)| bytes.dtype))
            }
            (Self::Average(average) | Self::ReduceProd(average), [_]) => {
                shaped_as(&average.op, operands, average.output.dtype)
            }
            (Self::Resize(op), [x]) => shaped_as(op, operands, x.dtype),
            (Self::Table, [x, like]) | (Self::QuantizeAway, [x, _, like]) => Ok(vec![like.with_dims(x.dims.clone())]),
            (Self::Table, [a, b, table]) => Ok(vec![table.with_dims(broadcast_dims(&a.dims, &b.dims)?)]),
            (Self::Softmax { .. } | Self::L2Normalize { .. }, &[x]) => Ok(vec![x.clone()]),
            (Self::Range, [x]) => Ok(vec![x.with_dims(vec![Dim::ONE; x.rank()]); 2]),
            _ => bail!("{} cannot take {} operands", self.name(), operands.len()),
        }
    }

    fn dims_mut(&mut self) -> Vec<&mut Dim> {
        match self {
            Self::Product(IntegerProduct { op, .. }) | Self::Resize(op) => op.rules_mut().dims_mut(),
            _ => vec![],
        }
    }
}

impl Prim {
    /// The op on bytes that this is, if it is one.
    pub fn as_integer(&self) -> Option<&Integer> {
        if let Self::Fused(Fused::Integer(op)) = self { Some(op) } else { None }
    }
}

impl From<Integer> for Prim {
    fn from(op: Integer) -> Self {
        Self::Fused(Fused::Integer(Box::new(op)))
    }
}
