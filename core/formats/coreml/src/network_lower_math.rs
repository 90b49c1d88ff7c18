//! Lowers a neural network's elementwise layers, reductions, products and norms.

use tensorlathe_format::lower::{Cx, Rule, only};
use tensorlathe_ir::prim::{Binary, CumSum, Reduction, Unary};
use tensorlathe_ir::{DType, Dim, Result, ValueId};

use crate::network_settings::{Settings, as_floats, at_least_a_vector, by_channel};

pub const RULES: &[(&str, Rule)] = &[
    ("Activation", |c| activation(c, Settings::of(c), c.x()?)),
    ("UnaryFunction", unary_function),
    ("Ceil", |c| c.apply(Unary::Ceil)),
    ("Floor", |c| c.apply(Unary::Floor)),
    ("Sign", |c| c.apply(Unary::Sign)),
    ("Round", |c| c.apply(Unary::Round)),
    ("Exp2", |c| c.pow(2.0, c.x()?)),
    ("Sin", |c| c.apply(Unary::Sin)),
    ("Cos", |c| c.apply(Unary::Cos)),
    ("Tan", |c| c.tan(c.x()?)),
    ("Asin", |c| c.asin(c.x()?)),
    ("Acos", |c| c.acos(c.x()?)),
    ("Atan", |c| c.apply(Unary::Atan)),
    ("Sinh", |c| c.sinh(c.x()?)),
    ("Cosh", |c| c.cosh(c.x()?)),
    ("Tanh", |c| c.apply(Unary::Tanh)),
    ("Asinh", |c| c.asinh(c.x()?)),
    ("Acosh", |c| c.acosh(c.x()?)),
    ("Atanh", |c| c.atanh(c.x()?)),
    ("Erf", |c| c.apply(Unary::Erf)),
    ("Gelu", |c| match Settings::of(c).word("mode") {
        "EXACT" => c.apply(Unary::Gelu),
        "TANH_APPROXIMATION" => c.apply(Unary::GeluTanh),
        _ => c.mul(c.x()?, c.unary(Unary::Sigmoid, c.mul(c.x()?, 1.702)?)?),
    }),
    ("Clip", |c| c.clamp(c.x()?, Settings::of(c).float("minVal"), Settings::of(c).float("maxVal"))),
    ("ClampedReLU", |c| {
        c.min(c.leaky_relu(c.x()?, Settings::of(c).float("alpha") as f32)?, Settings::of(c).float("beta"))
    }),
    ("Add AddBroadcastable", |c| c.combine(Binary::Add, &operands(c)?)),
    ("Multiply MultiplyBroadcastable", |c| c.combine(Binary::Mul, &operands(c)?)),
    ("Average", |c| c.div(c.combine(Binary::Add, &c.args())?, c.args().len() as f64)),
    ("Max MaxBroadcastable", |c| c.combine(Binary::Max, &c.args())),
    ("Min MinBroadcastable", |c| c.combine(Binary::Min, &c.args())),
    ("SubtractBroadcastable", |c| c.apply_binary(Binary::Sub)),
    ("DivideBroadcastable", |c| c.apply_binary(Binary::Div)),
    ("FloorDivBroadcastable", |c| c.apply_binary(Binary::FloorDiv)),
    ("ModBroadcastable", |c| c.apply_binary(Binary::FloorMod)),
    ("PowBroadcastable", |c| c.apply_binary(Binary::Pow)),
    ("Equal NotEqual LessThan LessEqual GreaterThan GreaterEqual", compare),
    ("LogicalAnd", |c| as_floats(c, c.binary(Binary::And, truth(c, 0)?, truth(c, 1)?)?)),
    ("LogicalOr", |c| as_floats(c, c.binary(Binary::Or, truth(c, 0)?, truth(c, 1)?)?)),
    ("LogicalXor", |c| as_floats(c, c.not_equal(truth(c, 0)?, truth(c, 1)?)?)),
    ("LogicalNot", |c| as_floats(c, c.equal(c.x()?, 0.0)?)),
    ("WhereBroadcastable", |c| c.select(truth(c, 0)?, c.arg(1)?, c.arg(2)?)),
    ("Bias", |c| c.add(c.x()?, by_channel(c, Settings::of(c).weights(c, "bias")?)?)),
    ("Scale", |c| {
        let layer = Settings::of(c);
        let scaled = c.mul(c.x()?, by_channel(c, layer.weights(c, "scale")?)?)?;
        layer.weights_if(c, "hasBias", "bias")?.map_or(Ok(scaled), |bias| c.add(scaled, by_channel(c, bias)?))
    }),
    ("Reduce", reduce_image),
    ("ReduceL1 ReduceL2 ReduceMax ReduceMin ReduceSum ReduceProd ReduceMean", reduce_axes),
    ("ReduceLogSum ReduceSumSquare ReduceLogSumExp", reduce_axes),
    ("CumSum", cumulative_sum),
    ("InnerProduct", inner_product),
    ("BatchedMatMul", batched_product),
    ("DotProduct", dot_product),
    ("Softmax", |c| c.softmax(c.x()?, -3, false)),
    ("SoftmaxND", |c| c.softmax(c.x()?, Settings::of(c).int("axis"), false)),
    ("Batchnorm", batch_norm),
    ("MeanVarianceNormalize", mean_variance),
    ("LayerNormalization", layer_norm),
    ("L2Normalize", |c| {
        let squares = c.reduce(Reduction::Sum, c.square(c.x()?)?, &[-3, -2, -1], true)?;
        c.mul(c.x()?, c.unary(Unary::Rsqrt, c.add(squares, Settings::of(c).float_or("epsilon", EPSILON))?)?)
    }),
    ("LRN", local_response),
];

/// What most layers take an epsilon of 0 for.
const EPSILON: f64 = 1e-6;

/// The function that an `ActivationParams` chooses.
pub fn activation(c: &Cx, choice: Settings, x: ValueId) -> Result<ValueId> {
    let Some((name, _)) = choice.0.first() else { bail!("it names no activation") };
    let function = choice.part(name).unwrap_or_default();
    let alpha = function.float("alpha");
    let beta = function.float("beta");
    let weights = |name| by_channel(c, function.weights(c, name)?);
    match name.as_str() {
        "linear" => affine(c, x, alpha, beta),
        "ReLU" => c.unary(Unary::Relu, x),
        "leakyReLU" => c.leaky_relu(x, alpha as f32),
        "thresholdedReLU" => c.select(c.less(x, alpha)?, 0.0, x),
        "PReLU" => c.binary(Binary::PRelu, x, weights("alpha")?),
        "tanh" => c.unary(Unary::Tanh, x),
        "scaledTanh" => c.mul(c.unary(Unary::Tanh, c.mul(x, beta)?)?, alpha),
        "sigmoid" => c.unary(Unary::Sigmoid, x),
        "sigmoidHard" => c.clamp(affine(c, x, alpha, beta)?, 0.0, 1.0),
        "ELU" => c.scaled_elu(x, alpha, 1.0),
        "softsign" => c.softsign(x),
        "softplus" => c.softplus(x),
        "parametricSoftplus" => c.mul(c.softplus(c.mul(x, weights("beta")?)?)?, weights("alpha")?),
        other => unsupported!("the activation of {other} is not supported"),
    }
}

fn affine(c: &Cx, x: ValueId, scale: f64, shift: f64) -> Result<ValueId> {
    let scaled = if scale == 1.0 { x } else { c.mul(x, scale)? };
    if shift == 0.0 { Ok(scaled) } else { c.add(scaled, shift) }
}

fn unary_function(c: &Cx) -> Result<ValueId> {
    let layer = Settings::of(c);
    let x = affine(c, c.x()?, layer.float_or("scale", 1.0), layer.float("shift"))?;
    let nudged = || c.add(x, layer.float_or("epsilon", EPSILON));
    match layer.word("type") {
        "SQRT" => c.unary(Unary::Sqrt, x),
        "RSQRT" => c.unary(Unary::Rsqrt, nudged()?),
        "INVERSE" => c.div(1.0, nudged()?),
        "POWER" => c.pow(x, layer.float("alpha")),
        "EXP" => c.unary(Unary::Exp, x),
        "LOG" => c.unary(Unary::Log, x),
        "ABS" => c.unary(Unary::Abs, x),
        _ => c.max(x, layer.float("alpha")),
    }
}

/// The inputs. A layer that has only one takes its `alpha` as the second.
fn operands(c: &Cx) -> Result<Vec<ValueId>> {
    let alpha = Settings::of(c).float("alpha");
    Ok(if c.args().len() == 1 { vec![c.x()?, c.scalar(DType::F32, alpha)?] } else { c.args() })
}

fn compare(c: &Cx) -> Result<ValueId> {
    let [left, right] = operands(c)?[..] else { bail!("it takes 1 or 2 inputs") };
    let holds = match c.node.op.as_str() {
        "Equal" => c.equal(left, right),
        "NotEqual" => c.not_equal(left, right),
        "LessThan" => c.less(left, right),
        "LessEqual" => c.binary(Binary::LessEqual, left, right),
        "GreaterThan" => c.less(right, left),
        _ => c.binary(Binary::LessEqual, right, left),
    };
    as_floats(c, holds?)
}

fn truth(c: &Cx, position: usize) -> Result<ValueId> {
    c.not_equal(c.arg(position)?, 0.0)
}

/// Reduces by the name of a layer of that reduction.
fn reduce(c: &Cx, name: &str, x: ValueId, axes: &[i64], keeps: bool) -> Result<ValueId> {
    let by = |kind, x| c.reduce(kind, x, axes, keeps);
    match name {
        "ReduceSum" => by(Reduction::Sum, x),
        "ReduceMean" => by(Reduction::Mean, x),
        "ReduceProd" => by(Reduction::Prod, x),
        "ReduceMax" => by(Reduction::Max, x),
        "ReduceMin" => by(Reduction::Min, x),
        "ReduceL1" => by(Reduction::Sum, c.unary(Unary::Abs, x)?),
        "ReduceSumSquare" => by(Reduction::Sum, c.square(x)?),
        "ReduceL2" => c.unary(Unary::Sqrt, by(Reduction::Sum, c.square(x)?)?),
        "ReduceLogSum" => c.unary(Unary::Log, by(Reduction::Sum, x)?),
        _ => c.log_sum_exp(x, axes, keeps),
    }
}

fn reduce_axes(c: &Cx) -> Result<ValueId> {
    let layer = Settings::of(c);
    let x = c.x()?;
    let axes = if layer.flag("reduceAll") { (0..c.rank(x) as i64).collect() } else { layer.ints("axes") };
    at_least_a_vector(c, reduce(c, &c.node.op, x, &axes, layer.flag("keepDims"))?)
}

/// The older layer. Its `LOGSUM` is a sum of logarithms.
fn reduce_image(c: &Cx) -> Result<ValueId> {
    let layer = Settings::of(c);
    let mut x = c.x()?;
    let axes: &[i64] = match layer.word("axis") {
        "CHW" => &[-3, -2, -1],
        "HW" => &[-2, -1],
        "C" => &[-3],
        "H" => &[-2],
        _ => &[-1],
    };
    let name = match (layer.word("mode"), axes) {
        ("ARGMAX", &[axis]) => return as_floats(c, c.arg_reduce(true, x, axis, DType::I32, true)?),
        ("ARGMAX", _) => bail!("ARGMAX takes one axis"),
        ("LOGSUM", _) => {
            x = c.unary(Unary::Log, c.add(x, layer.float_or("epsilon", EPSILON))?)?;
            "ReduceSum"
        }
        ("SUM", _) => "ReduceSum",
        ("AVG", _) => "ReduceMean",
        ("PROD", _) => "ReduceProd",
        ("SUMSQUARE", _) => "ReduceSumSquare",
        ("L1", _) => "ReduceL1",
        ("L2", _) => "ReduceL2",
        ("MAX", _) => "ReduceMax",
        _ => "ReduceMin",
    };
    reduce(c, name, x, axes, true)
}

fn cumulative_sum(c: &Cx) -> Result<ValueId> {
    let layer = Settings::of(c);
    let axis = if c.optional(1).is_some() { only(c.floats_at(1)?)? as i64 } else { layer.int("axis") };
    let op = CumSum {
        axis: c.axis(c.x()?, axis)?,
        exclusive: layer.flag("excludeFinalSum"),
        reverse: layer.flag("reverse"),
    };
    c.emit(op, &[c.x()?])
}

/// `x` times the transpose of the layer's weights, plus any bias.
fn dense(c: &Cx, x: ValueId) -> Result<ValueId> {
    let layer = Settings::of(c);
    let product = c.matmul_transposed((x, false), (layer.weights(c, "weights")?, true))?;
    layer.weights_if(c, "hasBias", "bias")?.map_or(Ok(product), |bias| c.add(product, bias))
}

/// With four or five axes, the last three are the features.
fn inner_product(c: &Cx) -> Result<ValueId> {
    let x = c.x()?;
    let dims = c.dims(x);
    if dims.len() < 4 {
        return dense(c, x);
    }
    let (leading, features) = dims.split_at(dims.len() - 3);
    let product = dense(c, c.reshape(x, vec![Dim::product(leading), Dim::product(features)])?)?;
    c.reshape(product, [leading, &[c.dims(product).remove(1), Dim::ONE, Dim::ONE]].concat())
}

fn batched_product(c: &Cx) -> Result<ValueId> {
    let layer = Settings::of(c);
    let Some(right) = layer.input(c, 1) else { return dense(c, c.x()?) };
    let right = if c.rank(right) == 1 { c.unsqueeze(right, &[1])? } else { right };
    c.matmul_transposed((c.with_rank(c.x()?, 2)?, layer.flag("transposeA")), (right, layer.flag("transposeB")))
}

fn dot_product(c: &Cx) -> Result<ValueId> {
    let dot = |left, right| c.reduce(Reduction::Sum, c.mul(left, right)?, &[-3], true);
    let [left, right] = [c.x()?, c.arg(1)?];
    if !Settings::of(c).flag("cosineSimilarity") {
        return dot(left, right);
    }
    c.div(dot(left, right)?, c.unary(Unary::Sqrt, c.mul(dot(left, left)?, dot(right, right)?)?)?)
}

fn batch_norm(c: &Cx) -> Result<ValueId> {
    let layer = Settings::of(c);
    let x = c.x()?;
    let channels = c.axis(x, -3)?;
    let epsilon = layer.float_or("epsilon", 1e-5);
    let [gamma, beta] = [layer.weights(c, "gamma")?, layer.weights(c, "beta")?];
    if !layer.flag("computeMeanVar") {
        return c.batch_norm(
            x,
            channels,
            [gamma, beta, layer.weights(c, "mean")?, layer.weights(c, "variance")?],
            epsilon,
        );
    }
    let batch_axes = if layer.flag("instanceNormalization") { 0..0 } else { 0..channels as i64 };
    let standard = c.standardize(x, &batch_axes.chain([-2, -1]).collect::<Vec<_>>(), epsilon)?;
    c.add(c.mul(standard, by_channel(c, gamma)?)?, by_channel(c, beta)?)
}

fn mean_variance(c: &Cx) -> Result<ValueId> {
    let layer = Settings::of(c);
    let x = c.x()?;
    let axes: &[i64] = if layer.flag("acrossChannels") { &[-3, -2, -1] } else { &[-2, -1] };
    if layer.flag("normalizeVariance") {
        return c.standardize(x, axes, layer.float_or("epsilon", EPSILON));
    }
    c.sub(x, c.reduce(Reduction::Mean, x, axes, true)?)
}

fn layer_norm(c: &Cx) -> Result<ValueId> {
    let layer = Settings::of(c);
    let gamma = layer.weights(c, "gamma")?;
    let axes: Vec<i64> = (-(c.rank(gamma) as i64)..0).collect();
    c.add(c.mul(c.standardize(c.x()?, &axes, layer.float("eps"))?, gamma)?, layer.weights(c, "beta")?)
}

fn local_response(c: &Cx) -> Result<ValueId> {
    let layer = Settings::of(c);
    let size = layer.int("localSize");
    if size % 2 != 1 {
        unsupported!("only windows of an odd size are supported");
    }
    let factors = [layer.float_or("k", 1.0), layer.float("alpha") / size as f64, layer.float("beta")];
    c.local_response(c.x()?, c.axis(c.x()?, -3)?, (size / 2, size / 2), factors)
}
