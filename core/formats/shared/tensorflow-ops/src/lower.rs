//! Lowers TensorFlow's arithmetic and array ops.

use tensorlathe_builder::axis_of;
use tensorlathe_format::lower::{Cx, MultiRule, Rule};
use tensorlathe_format::source::{Attr, Size};
use tensorlathe_ir::prim::{ArgReduce, Binary, NanOrder, Reduction, Unary};
use tensorlathe_ir::{DType, Dim, Result, ValueId, list};

use crate::common::tensors as shared;

pub const RULES: &[(&str, Rule)] = &[
    ("Identity RefIdentity Enter Exit", |c| c.first_passed()),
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
    ("Selu", |c| c.scaled_elu(c.x()?, 1.673_263_242_354_377_2, 1.050_700_987_355_480_5)),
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
    ("LeftShift RightShift", |c| crate::common::search::shift(c, c.is("LeftShift"))),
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
    ("Select", shared::select_rows),
    ("SelectV2", |c| c.select(c.x()?, c.arg(1)?, c.arg(2)?)),
    ("Sum", |c| shared::reduce(c, Reduction::Sum)),
    ("Mean", |c| shared::reduce(c, Reduction::Mean)),
    ("Prod", |c| shared::reduce(c, Reduction::Prod)),
    ("Max Any", |c| shared::reduce(c, Reduction::Max)),
    ("Min All", |c| shared::reduce(c, Reduction::Min)),
    ("ArgMax ArgMin", |c| {
        let axis = c.axis(c.x()?, c.int_at(1)?)?;
        let dtype = out_dtype(c, "output_type", 0, DType::I64)?;
        c.find_extreme(ArgReduce { largest: c.is("ArgMax"), axis, dtype, nan: NanOrder::Loses }, c.x()?, false)
    }),
    ("Cumsum", shared::cumsum),
    ("Shape VariableShape", |c| shared::shape(c, c.x()?, out_dtype(c, "out_type", 0, DType::I32)?)),
    ("Size", |c| c.sizes(out_dtype(c, "out_type", 0, DType::I32)?, &[], vec![Dim::product(&c.dims(c.x()?))])),
    ("Rank", shared::rank),
    ("BroadcastArgs", shared::broadcast_args),
    ("Fill", shared::fill),
    ("ZerosLike", shared::zeros_like),
    ("OnesLike", |c| c.filled(c.dtype(c.x()?), 1.0, c.dims(c.x()?))),
    ("Range", |c| c.range(c.x()?, c.arg(1)?, c.arg(2)?)),
    ("OneHot", |c| shared::one_hot(c, -1)),
    ("MatrixBandPart", band_part),
    ("Reshape", |c| c.reshape_inferring(c.x()?, c.values_at(1)?)),
    ("ExpandDims", shared::expand_dims),
    ("Squeeze", shared::squeeze),
    ("Transpose", shared::transpose),
    ("BroadcastTo", shared::broadcast_to),
    ("Tile", shared::tile),
    ("ReverseV2", shared::reverse),
    ("Concat", |c| c.concat(c.args().get(1..).unwrap_or_default(), c.int_at(0)?)),
    ("ConcatV2", |c| {
        let last = c.args().len().saturating_sub(1);
        c.concat(&c.args()[..last], c.int_at(last)?)
    }),
    ("Pack", |c| c.stack(&c.args(), c.int("axis", 0)?)),
    ("Slice", shared::slice),
    ("StridedSlice", shared::strided_slice),
    ("Pad PadV2", shared::pad),
    ("MirrorPad", shared::mirror_pad),
    ("Gather ResourceGather", |c| shared::gather(c, c.int("batch_dims", 0)?)),
    ("GatherV2", |c| shared::gather(c, c.int_at(2)?)),
    ("GatherNd ResourceGatherNd", shared::gather_nd),
    ("SpaceToBatchND", shared::space_to_batch),
    ("BatchToSpaceND", shared::batch_to_space),
];

pub const MULTI_RULES: &[(&str, MultiRule)] = &[
    ("ShapeN", |c| {
        c.args().into_iter().map(|x| shared::shape(c, x, out_dtype(c, "out_type", 0, DType::I32)?)).collect()
    }),
    ("ConcatOffset", concat_offsets),
    ("BroadcastGradientArgs", broadcast_axes),
    ("Split", shared::split),
    ("SplitV", shared::split_by_sizes),
    ("Unpack", shared::unpack),
    ("FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3", crate::lower_nn::batch_norm),
];

/// A result's element type. MLIR text has no attribute for it.
pub fn out_dtype(c: &Cx, name: &str, output: usize, default: DType) -> Result<DType> {
    c.dtype_attr(name, c.all_stored().nth(output).and_then(|stored| stored.dtype).unwrap_or(default))
}

/// The op fails unless its operand has the shape, so the shape holds for its result.
fn ensure_shape(c: &Cx) -> Result<ValueId> {
    let Some(Attr::Shape(Some(sizes))) = c.attr("shape") else { return c.x() };
    let size = |(own, size): (Dim, &Size)| {
        if let Size::Fixed(size) = size { own.meet(&(*size as i64).into()) } else { Some(own) }
    };
    let dims: Option<Vec<Dim>> = c.dims(c.x()?).into_iter().zip(sizes).map(size).collect();
    let rank = c.rank(c.x()?);
    let dims = dims.filter(|_| sizes.len() == rank);
    c.reshape(c.x()?, dims.ok_or_else(|| invalid!("its input does not have the shape {}", list(sizes)))?)
}

fn band_part(c: &Cx) -> Result<ValueId> {
    let mut x = c.x()?;
    let diagonal = c.diagonals(c.x()?)?;
    for (position, distance) in [(1, c.unary(Unary::Neg, diagonal)?), (2, diagonal)] {
        if let reach @ 0.. = c.int_at(position)? {
            x = c.select(c.less(reach as f64, distance)?, 0.0, x)?;
        }
    }
    Ok(x)
}

/// Where each part of a concatenation starts.
fn concat_offsets(c: &Cx) -> Result<Vec<ValueId>> {
    let mut along = Dim::ZERO;
    let mut offsets = Vec::new();
    for position in 1..c.args().len() {
        let sizes = c.sizes_at(position)?;
        let axis = axis_of(c.int_at(0)?, sizes.len())?;
        let mut offset = vec![Dim::ZERO; sizes.len()];
        offset[axis] = along.clone();
        along = along + &sizes[axis];
        offsets.push(c.sizes(c.dtype(c.arg(position)?), &[sizes.len()], offset)?);
    }
    Ok(offsets)
}

/// For each of two shapes, the axes of their broadcast along which it has length 1. Equal shapes have none.
fn broadcast_axes(c: &Cx) -> Result<Vec<ValueId>> {
    let shapes = [c.sizes_at(0)?, c.sizes_at(1)?];
    let rank = shapes[0].len().max(shapes[1].len());
    let are_equal = shapes[0].len() == shapes[1].len() && !shapes[0].iter().zip(&shapes[1]).any(|(m, n)| m.differs(n));
    let axes = |shape: &Vec<Dim>| {
        let padded = std::iter::repeat_n(&Dim::ONE, rank - shape.len()).chain(shape);
        if shapes[0] != shapes[1] && shape.iter().any(|size| !size.is(1) && !size.differs_unless_empty(&Dim::ONE)) {
            unsupported!("its result depends on whether a free size is 1; set the input's shape");
        }
        let axes: Vec<Dim> =
            padded.enumerate().filter(|(_, size)| size.is(1) && !are_equal).map(|(axis, _)| axis.into()).collect();
        c.sizes(c.dtype(c.x()?), &[axes.len()], axes)
    };
    shapes.iter().map(axes).collect()
}
