//! Lowers Keras's activations, both the layers and the functions that other layers name.
//!
//! See <https://keras.io/api/layers/activations/>.

use tensorlathe_format::lower::{Cx, Rule};
use tensorlathe_format::source::Attr;
use tensorlathe_ir::prim::{Binary, Reduction, Unary};
use tensorlathe_ir::{Result, ValueId};

use crate::operands::{float_input, integers, mask, weights};

pub const RULES: &[(&str, Rule)] = &[
    ("Activation", |c| activate(c, "activation", float_input(c)?)),
    ("ReLU", relu),
    // Keras 2 calls the slope `alpha`.
    ("LeakyReLU", |c| c.leaky_relu(float_input(c)?, c.float("negative_slope", c.float("alpha", 0.3)? as f32)? as f32)),
    ("PReLU", |c| c.binary(Binary::PRelu, float_input(c)?, weights(c, 1)?[0])),
    ("ELU", |c| c.scaled_elu(float_input(c)?, c.float("alpha", 1.0)?, 1.0)),
    ("ThresholdedReLU", |c| c.select(c.less(c.float("theta", 1.0)?, c.x()?)?, c.x()?, 0.0)),
    ("Softmax", |c| masked_softmax(c, float_input(c)?, &integers(c, "axis", &[-1])?, mask(c, 0, "mask")?)),
];

/// The logit that Keras gives to what a mask leaves out.
pub const MASKED_LOGIT: f64 = -1e9;

/// Adds the bias if there is one, and applies the layer's activation.
pub fn add_bias_and_activate(c: &Cx, mut x: ValueId, bias: Option<ValueId>) -> Result<ValueId> {
    if let Some(bias) = bias {
        x = c.add(x, bias)?;
    }
    activate(c, "activation", x)
}

fn relu(c: &Cx) -> Result<ValueId> {
    let x = float_input(c)?;
    let threshold = c.float("threshold", 0.0)?;
    let slope = c.float("negative_slope", 0.0)?;
    let mut result = if threshold == 0.0 { c.unary(Unary::Relu, x)? } else { c.select(c.less(threshold, x)?, x, 0.0)? };
    if c.attr("max_value").is_some() {
        result = c.min(result, c.float("max_value", 0.0)?)?;
    }
    if slope != 0.0 {
        let below_threshold = c.unary(Unary::Relu, c.sub(threshold, x)?)?;
        result = c.sub(result, c.mul(below_threshold, slope)?)?;
    }
    Ok(result)
}

/// In Keras 3, what the mask leaves out is zero even if that is a whole row.
pub fn masked_softmax(c: &Cx, logits: ValueId, axes: &[i64], mask: Option<ValueId>) -> Result<ValueId> {
    let Some(mask) = mask else { return softmax_over(c, logits, axes) };
    let probabilities = softmax_over(c, c.select(mask, logits, MASKED_LOGIT)?, axes)?;
    if c.release().major >= 3 { c.select(mask, probabilities, 0.0) } else { Ok(probabilities) }
}

fn softmax_over(c: &Cx, logits: ValueId, axes: &[i64]) -> Result<ValueId> {
    if let [axis] = axes {
        return c.softmax(logits, *axis, false);
    }
    let powers = c.unary(Unary::Exp, c.sub(logits, c.reduce(Reduction::Max, logits, axes, true)?)?)?;
    c.div(powers, c.reduce(Reduction::Sum, powers, axes, true)?)
}

/// Applies the activation that the layer's `setting` names, if it names one.
pub fn activate(c: &Cx, setting: &str, x: ValueId) -> Result<ValueId> {
    match c.attr(setting) {
        None => Ok(x),
        Some(Attr::Text(name)) => activation(c, name, x),
        Some(_) => unsupported!(
            "its activation is an object and not a name; export the model as a SavedModel with `model.export`"
        ),
    }
}

/// Applies an activation. Its name may be in snake case or in camel case.
pub fn activation(c: &Cx, name: &str, x: ValueId) -> Result<ValueId> {
    match name.replace('_', "").to_ascii_lowercase().as_str() {
        "linear" => Ok(x),
        "relu" => c.unary(Unary::Relu, x),
        "relu6" => c.unary(Unary::Relu6, x),
        "leakyrelu" => c.leaky_relu(x, 0.2),
        "elu" | "celu" => c.unary(Unary::Elu, x),
        "selu" => c.scaled_elu(x, 1.673_263_242_354_377_2, 1.050_700_987_355_480_5),
        "gelu" => c.unary(Unary::Gelu, x),
        "tanh" => c.unary(Unary::Tanh, x),
        "sigmoid" => c.unary(Unary::Sigmoid, x),
        "hardsigmoid" if c.release().major < 3 => c.clamp(c.add(c.mul(x, 0.2)?, 0.5)?, 0.0, 1.0),
        "hardsigmoid" => c.div(c.unary(Unary::Relu6, c.add(x, 3.0)?)?, 6.0),
        "silu" | "swish" => c.silu(x),
        "hardsilu" | "hardswish" => c.unary(Unary::HardSwish, x),
        "mish" => c.mul(x, c.unary(Unary::Tanh, c.softplus(x)?)?),
        "softplus" => c.softplus(x),
        "softsign" => c.softsign(x),
        "exponential" | "exp" => c.unary(Unary::Exp, x),
        "softmax" => c.softmax(x, -1, false),
        "logsoftmax" => c.softmax(x, -1, true),
        "logsigmoid" => c.unary(Unary::Neg, c.softplus(c.unary(Unary::Neg, x)?)?),
        "hardtanh" => c.clamp(x, -1.0, 1.0),
        "tanhshrink" => c.sub(x, c.unary(Unary::Tanh, x)?),
        "hardshrink" => c.select(c.less(0.5, c.unary(Unary::Abs, x)?)?, x, 0.0),
        "softshrink" => c.sub(x, c.clamp(x, -0.5, 0.5)?),
        "squareplus" => c.mul(c.add(x, c.unary(Unary::Sqrt, c.add(c.square(x)?, 4.0)?)?)?, 0.5),
        "glu" => {
            let halves = c.split_evenly(x, c.axis(x, -1)?, 2)?;
            c.mul(halves[0], c.unary(Unary::Sigmoid, halves[1])?)
        }
        _ => {
            unsupported!("the activation {name} is not supported; export the model as a SavedModel with `model.export`")
        }
    }
}
