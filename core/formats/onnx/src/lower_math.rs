//! Lowers ONNX's elementwise ops and reductions.

use tensorlathe_format::lower::{Cx, Rule};
use tensorlathe_ir::prim::{ArgReduce, Binary, CumSum, NanOrder, Reduction, Unary};
use tensorlathe_ir::{DType, Result, ValueId};

use crate::codes::dtype_of;
use crate::lower_tensor::axes;

pub const RULES: &[(&str, Rule)] = &[
    ("Abs", |c| c.apply(Unary::Abs)),
    ("Neg", |c| c.apply(Unary::Neg)),
    ("Sign", |c| c.apply(Unary::Sign)),
    ("Not", |c| c.apply(Unary::Not)),
    ("Sqrt", |c| c.apply(Unary::Sqrt)),
    ("Exp", |c| c.apply(Unary::Exp)),
    ("Log", |c| c.apply(Unary::Log)),
    ("Sin", |c| c.apply(Unary::Sin)),
    ("Cos", |c| c.apply(Unary::Cos)),
    ("Tanh", |c| c.apply(Unary::Tanh)),
    ("Sigmoid", |c| c.apply(Unary::Sigmoid)),
    ("Erf", |c| c.apply(Unary::Erf)),
    ("Floor", |c| c.apply(Unary::Floor)),
    ("Ceil", |c| c.apply(Unary::Ceil)),
    ("Round", |c| c.apply(Unary::Round)),
    ("Relu", |c| c.apply(Unary::Relu)),
    ("HardSwish", |c| c.apply(Unary::HardSwish)),
    ("Gelu", |c| c.apply(if c.text("approximate", "none")? == "tanh" { Unary::GeluTanh } else { Unary::Gelu })),
    ("Reciprocal", |c| c.div(1.0, c.x()?)),
    ("Atan", |c| c.apply(Unary::Atan)),
    ("Asin", |c| c.asin(c.x()?)),
    ("Acos", |c| c.acos(c.x()?)),
    ("Asinh", |c| c.asinh(c.x()?)),
    ("Acosh", |c| c.acosh(c.x()?)),
    ("Atanh", |c| c.atanh(c.x()?)),
    // LiteRT's logarithm of infinity is finite.
    ("Log1p", |c| c.precisely(c.x()?, |x| c.select(c.less(x, f64::INFINITY)?, c.log1p(x)?, x))),
    ("Expm1", |c| c.precisely(c.x()?, |x| c.keeping_nan(x, c.expm1(x)?))),
    ("BitwiseNot", |c| c.bitwise_not(c.x()?)),
    ("BitwiseAnd", |c| c.apply_binary(Binary::BitAnd)),
    ("BitwiseOr", |c| c.apply_binary(Binary::BitOr)),
    ("BitwiseXor", |c| c.apply_binary(Binary::BitXor)),
    ("BitShift", bit_shift),
    ("Tan", |c| c.tan(c.x()?)),
    ("Sinh", |c| c.sinh(c.x()?)),
    ("Cosh", |c| c.cosh(c.x()?)),
    ("Softplus", |c| c.softplus(c.x()?)),
    ("Softsign", |c| c.softsign(c.x()?)),
    ("Mish", |c| c.precisely(c.x()?, |x| c.mish(x))),
    ("Swish", |c| c.mul(c.x()?, c.unary(Unary::Sigmoid, c.mul(c.x()?, c.float("alpha", 1.0)?)?)?)),
    ("LeakyRelu", |c| c.leaky_relu(c.x()?, c.float("alpha", 0.01)? as f32)),
    ("Elu", |c| c.scaled_elu(c.x()?, c.float("alpha", 1.0)?, 1.0)),
    ("Selu", |c| c.scaled_elu(c.x()?, c.float("alpha", 1.673_263_2)?, c.float("gamma", 1.050_701)?)),
    ("Celu", celu),
    ("HardSigmoid", |c| c.clamp(c.add(c.mul(c.x()?, c.float("alpha", 0.2)?)?, c.float("beta", 0.5)?)?, 0.0, 1.0)),
    ("ThresholdedRelu", |c| c.select(c.less(c.float("alpha", 1.0)?, c.x()?)?, c.x()?, 0.0)),
    ("Shrink", shrink),
    ("Clip", clip),
    ("IsNaN", |c| c.not_equal(c.x()?, c.x()?)),
    ("IsInf", is_inf),
    ("Cast", |c| c.cast(c.x()?, dtype_of(c.required_int("to")?))),
    ("CastLike", |c| c.cast(c.x()?, c.dtype(c.arg(1)?))),
    ("Add", |c| c.apply_binary(Binary::Add)),
    ("Sub", |c| c.apply_binary(Binary::Sub)),
    ("Mul", |c| c.apply_binary(Binary::Mul)),
    ("Div", |c| c.apply_binary(Binary::Div)),
    ("And", |c| c.apply_binary(Binary::And)),
    ("Or", |c| c.apply_binary(Binary::Or)),
    ("PRelu", prelu),
    ("Equal", |c| c.apply_binary(Binary::Equal)),
    ("Less", |c| c.apply_binary(Binary::Less)),
    ("LessOrEqual", |c| c.apply_binary(Binary::LessEqual)),
    ("Greater", |c| c.apply_swapped(Binary::Less)),
    ("GreaterOrEqual", |c| c.apply_swapped(Binary::LessEqual)),
    ("Xor", |c| c.not_equal(c.x()?, c.arg(1)?)),
    ("Mod", |c| if c.flag("fmod")? { c.remainder(c.x()?, c.arg(1)?) } else { c.apply_binary(Binary::FloorMod) }),
    ("Pow", pow),
    ("Sum", |c| c.combine(Binary::Add, &c.args())),
    ("Max", |c| c.combine(Binary::Max, &c.args())),
    ("Min", |c| c.combine(Binary::Min, &c.args())),
    ("Mean", |c| c.div(c.combine(Binary::Add, &c.args())?, c.args().len() as f64)),
    ("Where", |c| c.select(c.x()?, c.arg(1)?, c.arg(2)?)),
    ("ReduceSum", |c| reduce(c, Reduction::Sum, c.x()?)),
    ("ReduceMean", |c| reduce(c, Reduction::Mean, c.x()?)),
    ("ReduceProd", |c| reduce(c, Reduction::Prod, c.x()?)),
    ("ReduceMax", |c| reduce(c, Reduction::Max, c.x()?)),
    ("ReduceMin", |c| reduce(c, Reduction::Min, c.x()?)),
    ("ReduceL1", |c| reduce(c, Reduction::Sum, c.apply(Unary::Abs)?)),
    ("ReduceSumSquare", |c| reduce(c, Reduction::Sum, c.square(c.x()?)?)),
    ("ReduceL2", |c| c.precisely(c.x()?, |x| c.unary(Unary::Sqrt, reduce(c, Reduction::Sum, c.square(x)?)?))),
    ("ReduceLogSum", |c| c.precisely(c.x()?, |x| c.unary(Unary::Log, reduce(c, Reduction::Sum, x)?))),
    ("ReduceLogSumExp", |c| c.precisely(c.x()?, |x| c.log_sum_exp(x, &reduced_axes(c)?, c.int("keepdims", 1)? != 0))),
    ("ArgMax ArgMin", arg_reduce),
    ("CumProd", |c| c.cumprod(c.x()?, c.axis(c.x()?, c.int_at(1)?)?, c.flag("exclusive")?, c.flag("reverse")?)),
    ("LogCumSumExp", |c| {
        c.precisely(c.x()?, |x| c.associative_scan(x, c.axis(x, c.int("axis", 0)?)?, &|a, b| c.log_add_exp(a, b)))
    }),
    ("Det", |c| c.precisely(c.x()?, |x| c.determinant(x))),
    ("CumSum", |c| {
        let axis = c.axis(c.x()?, c.int_at(1)?)?;
        c.emit(CumSum { axis, exclusive: c.flag("exclusive")?, reverse: c.flag("reverse")? }, &[c.x()?])
    }),
];

fn bit_shift(c: &Cx) -> Result<ValueId> {
    let x = c.x()?;
    let amount = c.arg(1)?;
    // A shift by a negative number, or by the type's width or more, shifts everything out.
    let width = 8.0 * c.dtype(x).size() as f64;
    let amount = c.select(c.less(amount, 0.0)?, width, c.min(amount, width)?)?;
    c.shift(x, c.cast(amount, DType::I32)?, c.text("direction", "")? == "LEFT")
}

fn celu(c: &Cx) -> Result<ValueId> {
    let alpha = c.float("alpha", 1.0)?;
    let negative = c.mul(c.expm1(c.div(c.x()?, alpha)?)?, alpha)?;
    c.add(c.apply(Unary::Relu)?, c.min(negative, 0.0)?)
}

fn shrink(c: &Cx) -> Result<ValueId> {
    let x = c.x()?;
    let bias = c.float("bias", 0.0)?;
    let threshold = c.float("lambd", 0.5)?;
    let above = c.select(c.less(threshold, x)?, c.sub(x, bias)?, 0.0)?;
    c.select(c.less(x, -threshold)?, c.add(x, bias)?, above)
}

/// The bounds are attributes before opset 11, and inputs since.
fn clip(c: &Cx) -> Result<ValueId> {
    let mut x = c.x()?;
    for (position, name, op) in [(1, "min", Binary::Max), (2, "max", Binary::Min)] {
        if let Some(bound) = c.optional(position) {
            x = c.binary(op, x, c.reshape(bound, vec![])?)?;
        } else if c.attr(name).is_some() {
            x = c.binary(op, x, c.float(name, 0.0)?)?;
        }
    }
    Ok(x)
}

fn is_inf(c: &Cx) -> Result<ValueId> {
    let mut is_infinite = c.filled(DType::Bool, 0.0, c.dims(c.x()?))?;
    for (name, infinity) in [("detect_negative", f64::NEG_INFINITY), ("detect_positive", f64::INFINITY)] {
        if c.int(name, 1)? != 0 {
            is_infinite = c.binary(Binary::Or, is_infinite, c.equal(c.x()?, infinity)?)?;
        }
    }
    Ok(is_infinite)
}

/// Before opset 7, a vector of slopes runs along the channels. Since then it is broadcast like any operand.
fn prelu(c: &Cx) -> Result<ValueId> {
    let x = c.x()?;
    let slope = c.arg(1)?;
    let is_per_channel = c.opset() < 7 && c.rank(slope) == 1 && c.rank(x) > 1;
    c.binary(Binary::PRelu, x, if is_per_channel { c.lay_along(slope, 1, c.rank(x))? } else { slope })
}

/// The operands may differ in type. The result has the base's.
fn pow(c: &Cx) -> Result<ValueId> {
    let base = c.x()?;
    let exponent = c.arg(1)?;
    let only_exponent_is_float = !c.dtype(base).is_float() && c.dtype(exponent).is_float();
    let common = c.dtype(if only_exponent_is_float { exponent } else { base });
    let power = c.pow(c.cast(base, common)?, c.cast(exponent, common)?)?;
    c.cast(power, c.dtype(base))
}

/// No axes mean all axes, unless the node says that they mean none.
fn reduced_axes(c: &Cx) -> Result<Vec<i64>> {
    let axes = axes(c, 1)?;
    let may_be_empty = c.flag("noop_with_empty_axes")?;
    Ok(if axes.is_empty() && !may_be_empty { (0..c.rank(c.x()?) as i64).collect() } else { axes })
}

fn reduce(c: &Cx, kind: Reduction, x: ValueId) -> Result<ValueId> {
    c.reduce(kind, x, &reduced_axes(c)?, c.int("keepdims", 1)? != 0)
}

fn arg_reduce(c: &Cx) -> Result<ValueId> {
    let x = c.x()?;
    let axis = c.axis(x, c.int("axis", 0)?)?;
    let keep_dims = c.int("keepdims", 1)? != 0;
    let op = ArgReduce { largest: c.is("ArgMax"), axis, dtype: DType::I64, nan: NanOrder::Unordered };
    let first_extreme = |x| c.find_extreme(op.clone(), x, keep_dims);
    if !c.flag("select_last_index")? {
        return first_extreme(x);
    }
    let last_index = c.sizes(DType::I64, &[], vec![&c.dims(x)[axis] - 1])?;
    c.sub(last_index, first_extreme(c.reverse(x, &[axis])?)?)
}
