//! Lowers the ops that work element by element, and the reductions.

use tensorlathe_format::lower::{Cx, Rule};
use tensorlathe_ir::prim::{Binary, Dequantize, Prim, Quantize, Random, Reduction, Unary};
use tensorlathe_ir::{DType, Result, ValueId};

use crate::dialect::{axes_or_all, dtype_named, required_like_first};

pub const RULES: &[(&str, Rule)] = &[
    ("abs", |c| c.apply(Unary::Abs)),
    ("acos", |c| c.acos(c.x()?)),
    ("asin", |c| c.asin(c.x()?)),
    ("atan", |c| c.apply(Unary::Atan)),
    ("atanh", |c| c.atanh(c.x()?)),
    ("cast", |c| c.cast(c.x()?, dtype_named(c, "dtype", "")?)),
    ("ceil", |c| c.apply(Unary::Ceil)),
    ("clip", |c| c.clamp(c.x()?, c.float("alpha", f32::NEG_INFINITY)?, c.float("beta", f32::INFINITY)?)),
    ("cos", |c| c.apply(Unary::Cos)),
    ("cosh", |c| c.cosh(c.x()?)),
    ("erf", |c| c.apply(Unary::Erf)),
    ("exp", |c| c.apply(Unary::Exp)),
    ("exp2", |c| c.binary(Binary::Pow, 2.0, c.x()?)),
    ("floor", |c| c.apply(Unary::Floor)),
    ("identity", |c| c.raw_x()),
    ("inverse", |c| c.div(1.0, with_epsilon(c, 1e-4)?)),
    ("log", |c| c.unary(Unary::Log, with_epsilon(c, 1e-45)?)),
    ("logical_not", |c| c.apply(Unary::Not)),
    ("round", |c| c.apply(Unary::Round)),
    ("rsqrt", |c| c.unary(Unary::Rsqrt, with_epsilon(c, 1e-12)?)),
    ("sign", |c| c.apply(Unary::Sign)),
    ("sin", |c| c.apply(Unary::Sin)),
    ("sinh", |c| c.sinh(c.x()?)),
    ("sqrt", |c| c.apply(Unary::Sqrt)),
    ("square", |c| c.square(c.x()?)),
    ("tan", |c| c.tan(c.x()?)),
    ("tanh", |c| c.apply(Unary::Tanh)),
    ("threshold", |c| c.max(c.x()?, c.float("alpha", 0.0)?)),
    ("add", |c| c.apply_binary(Binary::Add)),
    ("sub", |c| c.apply_binary(Binary::Sub)),
    ("mul", |c| c.apply_binary(Binary::Mul)),
    ("real_div", |c| c.apply_binary(Binary::Div)),
    ("floor_div", |c| c.apply_binary(Binary::FloorDiv)),
    ("mod", |c| c.apply_binary(Binary::FloorMod)),
    ("pow", |c| c.apply_binary(Binary::Pow)),
    ("maximum", |c| c.apply_binary(Binary::Max)),
    ("minimum", |c| c.apply_binary(Binary::Min)),
    ("equal", |c| c.apply_binary(Binary::Equal)),
    ("not_equal logical_xor", |c| c.not_equal(c.x()?, c.arg(1)?)),
    ("less", |c| c.apply_binary(Binary::Less)),
    ("less_equal", |c| c.apply_binary(Binary::LessEqual)),
    ("greater", |c| c.apply_swapped(Binary::Less)),
    ("greater_equal", |c| c.apply_swapped(Binary::LessEqual)),
    ("logical_and", |c| c.apply_binary(Binary::And)),
    ("logical_or", |c| c.apply_binary(Binary::Or)),
    ("select", |c| c.select(c.x()?, c.arg(1)?, c.arg(2)?)),
    ("relu", |c| c.apply(Unary::Relu)),
    ("relu6", |c| c.apply(Unary::Relu6)),
    ("leaky_relu", leaky_relu),
    ("clamped_relu", |c| c.min(leaky_relu(c)?, c.float("beta", f32::INFINITY)?)),
    ("prelu", |c| c.binary(Binary::PRelu, c.x()?, by_channel(c, 1)?)),
    ("thresholded_relu", |c| c.select(c.less(c.x()?, c.float("alpha", 1.0)?)?, 0.0, c.x()?)),
    ("elu", |c| c.scaled_elu(c.x()?, c.float("alpha", 1.0)?, 1.0)),
    ("gelu", gelu),
    ("linear_activation", affine),
    ("scaled_tanh", |c| c.mul(c.unary(Unary::Tanh, c.mul(c.x()?, c.float("beta", 1.0)?)?)?, c.float("alpha", 1.0)?)),
    ("sigmoid", |c| c.apply(Unary::Sigmoid)),
    ("sigmoid_hard", |c| c.clamp(affine(c)?, 0.0, 1.0)),
    ("silu", |c| c.silu(c.x()?)),
    ("softplus", |c| c.softplus(c.x()?)),
    ("softplus_parametric", |c| c.mul(c.softplus(c.mul(c.x()?, by_channel(c, 2)?)?)?, by_channel(c, 1)?)),
    ("softsign", |c| c.softsign(c.x()?)),
    ("quantize", quantize),
    ("dequantize", |c| with_scales(c, Dequantize { bits: 8 }.into(), c.dtype(c.x()?))),
    ("reduce_sum", |c| reduce(c, Reduction::Sum, c.x()?)),
    ("reduce_mean", |c| reduce(c, Reduction::Mean, c.x()?)),
    ("reduce_prod", |c| reduce(c, Reduction::Prod, c.x()?)),
    ("reduce_max", |c| reduce(c, Reduction::Max, c.x()?)),
    ("reduce_min", |c| reduce(c, Reduction::Min, c.x()?)),
    ("reduce_l1_norm", |c| reduce(c, Reduction::Sum, c.apply(Unary::Abs)?)),
    ("reduce_l2_norm", |c| c.precisely(c.x()?, |x| c.unary(Unary::Sqrt, reduce(c, Reduction::Sum, c.square(x)?)?))),
    ("reduce_sum_square", |c| reduce(c, Reduction::Sum, c.square(c.x()?)?)),
    ("reduce_log_sum", |c| c.precisely(c.x()?, |x| c.unary(Unary::Log, reduce(c, Reduction::Sum, x)?))),
    ("reduce_log_sum_exp", |c| c.log_sum_exp(c.x()?, &axes_or_all(c)?, c.flag("keep_dims")?)),
    ("reduce_argmax reduce_argmin", position_of_extreme),
    ("random_uniform", uniform),
    ("random_normal", |c| scaled_noise(c, true, c.float("stddev", 1.0)?, c.float("mean", 0.0)?)),
    ("random_bernoulli", |c| c.cast(c.less(noise(c, false)?, c.float("prob", 0.5)?)?, result_dtype(c))),
];

fn with_epsilon(c: &Cx, default: f32) -> Result<ValueId> {
    let epsilon = c.float("epsilon", default)?;
    if epsilon == 0.0 { c.x() } else { c.add(c.x()?, epsilon) }
}

fn leaky_relu(c: &Cx) -> Result<ValueId> {
    c.leaky_relu(c.x()?, c.float("alpha", 0.01)? as f32)
}

fn affine(c: &Cx) -> Result<ValueId> {
    c.add(c.mul(c.x()?, c.float("alpha", 0.2)?)?, c.float("beta", 0.5)?)
}

/// A vector of the node's, laid along the channels.
fn by_channel(c: &Cx, position: usize) -> Result<ValueId> {
    c.lay_along(required_like_first(c, position)?, 1, c.rank(c.x()?))
}

fn gelu(c: &Cx) -> Result<ValueId> {
    match c.text("mode", "EXACT")? {
        "EXACT" => c.apply(Unary::Gelu),
        "TANH_APPROXIMATION" => c.apply(Unary::GeluTanh),
        "SIGMOID_APPROXIMATION" => c.mul(c.x()?, c.unary(Unary::Sigmoid, c.mul(c.x()?, 1.702)?)?),
        mode => unsupported!("its mode \"{mode}\" is not supported"),
    }
}

fn quantize(c: &Cx) -> Result<ValueId> {
    with_scales(c, Quantize { bits: 8 }.into(), dtype_named(c, "output_dtype", "")?)
}

/// Applies `op` with the node's scale and zero point, each of which is one number or runs along its axis.
fn with_scales(c: &Cx, op: Prim, integer_dtype: DType) -> Result<ValueId> {
    let x = c.x()?;
    let axis = c.int("axis", 0)?;
    let laid_out = |part: ValueId| match c.rank(part) {
        0 => c.with_rank(part, c.rank(x)),
        _ => c.lay_along(part, c.axis(x, axis)?, c.rank(x)),
    };
    let scale = laid_out(c.arg(1)?)?;
    let zero_point = laid_out(c.optional(2).map_or_else(|| c.scalar(integer_dtype, 0.0), Ok)?)?;
    let dims = c.dims(if c.ty(scale).count() == Some(1) { zero_point } else { scale });
    c.emit(op, &[x, c.spread(scale, dims.clone())?, c.spread(zero_point, dims)?])
}

fn reduce(c: &Cx, kind: Reduction, x: ValueId) -> Result<ValueId> {
    c.reduce(kind, x, &axes_or_all(c)?, c.flag("keep_dims")?)
}

fn position_of_extreme(c: &Cx) -> Result<ValueId> {
    let positions =
        c.arg_reduce(c.is("reduce_argmax"), c.x()?, c.int("axis", -1)?, DType::I32, c.flag("keep_dims")?)?;
    c.cast(positions, dtype_named(c, "output_dtype", "int32")?)
}

fn result_dtype(c: &Cx) -> DType {
    c.stored().dtype.unwrap_or(DType::F32)
}

fn noise(c: &Cx, normal: bool) -> Result<ValueId> {
    c.emit(Random { normal, dims: c.sizes_at(0)? }, &[])
}

fn scaled_noise(c: &Cx, normal: bool, scale: f64, offset: f64) -> Result<ValueId> {
    let noise = noise(c, normal)?;
    let scaled = if scale == 1.0 && offset == 0.0 { noise } else { c.add(c.mul(noise, scale)?, offset)? };
    c.cast(scaled, result_dtype(c))
}

fn uniform(c: &Cx) -> Result<ValueId> {
    let low = c.float("low", 0.0)?;
    scaled_noise(c, false, c.float("high", 1.0)? - low, low)
}
