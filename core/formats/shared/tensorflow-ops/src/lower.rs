//! Lowers TensorFlow's arithmetic and array ops.

use tensorlathe_builder::axis_of;
use tensorlathe_format::lower::{Cx, MultiRule, Rule};
use tensorlathe_format::source::{Attr, Size};
use tensorlathe_ir::prim::{ArgReduce, Binary, NanOrder, Reduction, Unary};
use tensorlathe_ir::{DType, Dim, Result, ValueId, list};

use crate::common::{search, tensors};

// The constants of <https://arxiv.org/abs/1706.02515>.
const SELU_ALPHA: f64 = 1.673_263_242_354_377_2;
const SELU_SCALE: f64 = 1.050_700_987_355_480_5;

pub const RULES: &[(&str, Rule)] = &[
    ("Identity RefIdentity Enter Exit", |c| c.raw_x()),
    ("StopGradient PreventGradient", |c| c.stop_gradient(c.x()?)),
    ("Snapshot CheckNumerics PlaceholderWithDefault Print", |c| c.x()),
    ("EnsureShape", ensure_shape),
    ("Placeholder PlaceholderV2", |_| bail!("this placeholder is not an input of the signature")),
    ("Const", |_| bail!("it has no value")),
    ("Abs", |c| c.apply(Unary::Abs)),
    ("Neg", |c| c.apply(Unary::Neg)),
    ("Sign", |c| c.apply(Unary::Sign)),
    ("LogicalNot", |c| c.apply(Unary::Not)),
    ("Sqrt", |c| c.apply(Unary::Sqrt)),
    ("Rsqrt", |c| c.apply(Unary::Rsqrt)),
    ("Exp", |c| c.apply(Unary::Exp)),
    ("Log", |c| c.apply(Unary::Log)),
    ("Sin", |c| c.apply(Unary::Sin)),
    ("Cos", |c| c.apply(Unary::Cos)),
    ("Tanh", |c| c.apply(Unary::Tanh)),
    ("Sigmoid", |c| c.apply(Unary::Sigmoid)),
    ("Erf", |c| c.apply(Unary::Erf)),
    ("Floor", |c| c.apply(Unary::Floor)),
    ("Ceil", |c| c.apply(Unary::Ceil)),
    ("Round Rint", |c| c.apply(Unary::Round)),
    ("Relu", |c| c.apply(Unary::Relu)),
    ("Relu6", |c| c.apply(Unary::Relu6)),
    ("Elu", |c| c.apply(Unary::Elu)),
    ("Selu", |c| c.scaled_elu(c.x()?, SELU_ALPHA, SELU_SCALE)),
    ("LeakyRelu", |c| c.leaky_relu(c.x()?, c.float("alpha", 0.2)? as f32)),
    ("Erfc", |c| c.sub(1.0, c.apply(Unary::Erf)?)),
    ("Atan", |c| c.apply(Unary::Atan)),
    ("Asin", |c| c.asin(c.x()?)),
    ("Acos", |c| c.acos(c.x()?)),
    ("Asinh", |c| c.asinh(c.x()?)),
    ("Acosh", |c| c.acosh(c.x()?)),
    ("Atanh", |c| c.atanh(c.x()?)),
    ("Atan2", |c| c.atan2(c.x()?, c.arg(1)?)),
    ("Invert", |c| c.bitwise_not(c.x()?)),
    ("BitwiseAnd", |c| c.apply_binary(Binary::BitAnd)),
    ("BitwiseOr", |c| c.apply_binary(Binary::BitOr)),
    ("BitwiseXor", |c| c.apply_binary(Binary::BitXor)),
    ("LeftShift RightShift", |c| search::shift(c, c.is("LeftShift"))),
    // Any tensor but a scalar is true unless it is empty.
    ("ToBool", |c| match c.rank(c.x()?) {
        0 => c.cast(c.x()?, DType::Bool),
        _ => c.sizes(DType::Bool, &[], vec![Dim::product(&c.dims(c.x()?)).least(1)]),
    }),
    ("Square", |c| c.square(c.x()?)),
    ("Reciprocal Inv", |c| c.div(1.0, c.x()?)),
    ("Log1p", |c| c.log1p(c.x()?)),
    ("Expm1", |c| c.expm1(c.x()?)),
    ("Tan", |c| c.tan(c.x()?)),
    ("Sinh", |c| c.sinh(c.x()?)),
    ("Cosh", |c| c.cosh(c.x()?)),
    ("Softplus", |c| c.softplus(c.x()?)),
    ("Softsign", |c| c.softsign(c.x()?)),
    ("IsNan", |c| c.not_equal(c.x()?, c.x()?)),
    ("IsInf", |c| c.equal(c.apply(Unary::Abs)?, f64::INFINITY)),
    ("IsFinite", |c| c.less(c.apply(Unary::Abs)?, f64::INFINITY)),
    ("Cast", |c| c.cast(c.x()?, out_dtype(c, "DstT", 0, DType::F32)?)),
    ("Add AddV2", |c| c.apply_binary(Binary::Add)),
    ("Sub", |c| c.apply_binary(Binary::Sub)),
    ("Mul", |c| c.apply_binary(Binary::Mul)),
    ("Div RealDiv", |c| c.apply_binary(Binary::Div)),
    ("FloorDiv", |c| c.apply_binary(Binary::FloorDiv)),
    ("FloorMod", |c| c.apply_binary(Binary::FloorMod)),
    ("Mod TruncateMod", |c| c.remainder(c.x()?, c.arg(1)?)),
    ("Pow", |c| c.apply_binary(Binary::Pow)),
    ("Maximum", |c| c.apply_binary(Binary::Max)),
    ("Minimum", |c| c.apply_binary(Binary::Min)),
    ("LogicalAnd", |c| c.apply_binary(Binary::And)),
    ("LogicalOr", |c| c.apply_binary(Binary::Or)),
    ("Equal", |c| c.apply_binary(Binary::Equal)),
    ("NotEqual", |c| c.not_equal(c.x()?, c.arg(1)?)),
    ("Less", |c| c.apply_binary(Binary::Less)),
    ("LessEqual", |c| c.apply_binary(Binary::LessEqual)),
    ("Greater", |c| c.apply_swapped(Binary::Less)),
    ("GreaterEqual", |c| c.apply_swapped(Binary::LessEqual)),
    ("DivNoNan", |c| c.div_or_zero(c.x()?, c.arg(1)?)),
    ("MulNoNan", |c| c.select(c.equal(c.arg(1)?, 0.0)?, 0.0, c.apply_binary(Binary::Mul)?)),
    ("SquaredDifference", |c| {
        let difference = c.apply_binary(Binary::Sub)?;
        c.mul(difference, c.conjugate(difference)?)
    }),
    ("AddN", |c| c.combine(Binary::Add, &c.args())),
    ("ClipByValue", |c| c.max(c.min(c.x()?, c.arg(2)?)?, c.arg(1)?)),
    ("Select", tensors::select_rows),
    ("SelectV2", |c| c.select(c.x()?, c.arg(1)?, c.arg(2)?)),
    ("Sum", |c| tensors::reduce(c, Reduction::Sum)),
    ("Mean", |c| tensors::reduce(c, Reduction::Mean)),
    ("Prod", |c| tensors::reduce(c, Reduction::Prod)),
    ("Max Any", |c| tensors::reduce(c, Reduction::Max)),
    ("Min All", |c| tensors::reduce(c, Reduction::Min)),
    ("ArgMax ArgMin", |c| {
        let axis = c.axis(c.x()?, c.int_at(1)?)?;
        let dtype = out_dtype(c, "output_type", 0, DType::I64)?;
        c.find_extreme(ArgReduce { largest: c.is("ArgMax"), axis, dtype, nan: NanOrder::Loses }, c.x()?, false)
    }),
    ("Cumsum", tensors::cumsum),
    ("Shape VariableShape", |c| tensors::shape(c, c.x()?, out_dtype(c, "out_type", 0, DType::I32)?)),
    ("Size", |c| c.sizes(out_dtype(c, "out_type", 0, DType::I32)?, &[], vec![Dim::product(&c.dims(c.x()?))])),
    ("Rank", tensors::rank),
    ("BroadcastArgs", tensors::broadcast_args),
    ("Fill", tensors::fill),
    ("ZerosLike", tensors::zeros_like),
    ("OnesLike", |c| c.filled(c.dtype(c.x()?), 1.0, c.dims(c.x()?))),
    ("Range", |c| c.range(c.x()?, c.arg(1)?, c.arg(2)?)),
    ("OneHot", |c| tensors::one_hot(c, -1)),
    ("MatrixBandPart", band_part),
    ("Reshape", |c| c.reshape_inferring(c.x()?, c.values_at(1)?)),
    ("ExpandDims", tensors::expand_dims),
    ("Squeeze", tensors::squeeze),
    ("Transpose", tensors::transpose),
    ("BroadcastTo", tensors::broadcast_to),
    ("Tile", tensors::tile),
    ("ReverseV2", tensors::reverse),
    ("Concat", |c| c.concat(c.args().get(1..).unwrap_or_default(), c.int_at(0)?)),
    ("ConcatV2", |c| {
        let axis_position = c.args().len().saturating_sub(1);
        c.concat(&c.args()[..axis_position], c.int_at(axis_position)?)
    }),
    ("Pack", |c| c.stack(&c.args(), c.int("axis", 0)?)),
    ("Slice", tensors::slice),
    ("StridedSlice", tensors::strided_slice),
    ("Pad PadV2", tensors::pad),
    ("MirrorPad", tensors::mirror_pad),
    ("Gather ResourceGather", |c| tensors::gather(c, c.int("batch_dims", 0)?)),
    ("GatherV2", |c| tensors::gather(c, c.int_at(2)?)),
    ("GatherNd ResourceGatherNd", tensors::gather_nd),
    ("SpaceToBatchND", tensors::space_to_batch),
    ("BatchToSpaceND", tensors::batch_to_space),
];

pub const MULTI_RULES: &[(&str, MultiRule)] = &[
    ("ShapeN", |c| {
        c.args().into_iter().map(|x| tensors::shape(c, x, out_dtype(c, "out_type", 0, DType::I32)?)).collect()
    }),
    ("ConcatOffset", concat_offsets),
    ("BroadcastGradientArgs", broadcast_axes),
    ("Split", tensors::split),
    ("SplitV", tensors::split_by_sizes),
    ("Unpack", tensors::unpack),
];

/// The element type of the result `output`, which the attribute `name` gives.
///
/// MLIR text has no such attributes, so there the result's stored type counts.
pub fn out_dtype(c: &Cx, name: &str, output: usize, default: DType) -> Result<DType> {
    c.dtype_attr(name, c.all_stored().nth(output).and_then(|stored| stored.dtype).unwrap_or(default))
}

/// The op fails unless its operand has the shape, so the shape holds for its result.
fn ensure_shape(c: &Cx) -> Result<ValueId> {
    let Some(Attr::Shape(Some(sizes))) = c.attr("shape") else { return c.x() };
    let x = c.x()?;
    let refined = |(actual, required): (Dim, &Size)| match required {
        Size::Fixed(size) => actual.meet(&(*size as i64).into()),
        _ => Some(actual),
    };
    match c.dims(x).into_iter().zip(sizes).map(refined).collect() {
        Some(dims) if sizes.len() == c.rank(x) => c.reshape(x, dims),
        _ => bail!("its input does not have the shape {}", list(sizes)),
    }
}

/// Keeps some diagonals below the main one and some above it, and zeroes the rest. A negative count keeps all.
fn band_part(c: &Cx) -> Result<ValueId> {
    let mut x = c.x()?;
    let distance_above = c.diagonals(x)?;
    let distance_below = c.unary(Unary::Neg, distance_above)?;
    for (position, distance) in [(1, distance_below), (2, distance_above)] {
        let kept_count = c.int_at(position)?;
        if kept_count >= 0 {
            x = c.select(c.less(kept_count as f64, distance)?, 0.0, x)?;
        }
    }
    Ok(x)
}

/// Where each part of a concatenation starts.
fn concat_offsets(c: &Cx) -> Result<Vec<ValueId>> {
    let mut start = Dim::ZERO;
    let mut offsets = Vec::new();
    for position in 1..c.args().len() {
        let sizes = c.sizes_at(position)?;
        let axis = axis_of(c.int_at(0)?, sizes.len())?;
        let mut offset = vec![Dim::ZERO; sizes.len()];
        offset[axis] = start.clone();
        start = start + &sizes[axis];
        offsets.push(c.sizes(c.dtype(c.arg(position)?), &[sizes.len()], offset)?);
    }
    Ok(offsets)
}

/// For each of two shapes, the axes of their broadcast along which it has length 1. Equal shapes have none.
fn broadcast_axes(c: &Cx) -> Result<Vec<ValueId>> {
    let first = c.sizes_at(0)?;
    let second = c.sizes_at(1)?;
    let rank = first.len().max(second.len());
    let may_be_equal = first.len() == second.len() && !first.iter().zip(&second).any(|(m, n)| m.differs(n));
    let may_or_may_not_be_one = |size: &Dim| !size.is(1) && !size.differs_unless_empty(&Dim::ONE);
    let mut results = Vec::new();
    for shape in [&first, &second] {
        if first != second && shape.iter().any(may_or_may_not_be_one) {
            unsupported!("its result depends on whether a free size is 1; set the input's shape");
        }
        let padded = std::iter::repeat_n(&Dim::ONE, rank - shape.len()).chain(shape);
        let axes: Vec<Dim> =
            padded.enumerate().filter(|(_, size)| size.is(1) && !may_be_equal).map(|(axis, _)| axis.into()).collect();
        results.push(c.sizes(c.dtype(c.x()?), &[axes.len()], axes)?);
    }
    Ok(results)
}
