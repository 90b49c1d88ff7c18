//! Gradients of ops that work element by element.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use tensorlathe_builder::Builder;
use tensorlathe_ir::prim::{Activation, Binary, Quantize, Unary};
use tensorlathe_ir::{Result, ValueId};

use crate::Step;

/// `y` is the result.
pub fn unary(b: &Builder, op: Unary, x: ValueId, y: ValueId, g: ValueId) -> Result<Option<ValueId>> {
    let bell = |width: f64| b.unary(Unary::Exp, b.mul(b.square(x)?, -width)?);
    let root = FRAC_2_SQRT_PI * FRAC_1_SQRT_2;
    let slope = match op {
        Unary::Sign | Unary::Not | Unary::Floor | Unary::Ceil | Unary::Round => return Ok(None),
        Unary::Neg => return b.unary(Unary::Neg, g).map(Some),
        Unary::Log => return b.div(g, x).map(Some),
        Unary::LeakyRelu(alpha) => return b.select(b.less(0.0, x)?, g, b.mul(g, f64::from(alpha.0))?).map(Some),
        // Unlike a comparison, a sign fuses with the ops around it.
        Unary::Relu => b.unary(Unary::Sign, y)?,
        Unary::Relu6 => b.unary(Unary::Sign, b.mul(y, b.sub(6.0, y)?)?)?,
        Unary::Abs => b.unary(Unary::Sign, x)?,
        Unary::Sqrt => b.div(0.5, y)?,
        Unary::Rsqrt => b.mul(b.mul(b.square(y)?, y)?, -0.5)?,
        Unary::Exp => y,
        Unary::Sin => b.unary(Unary::Cos, x)?,
        Unary::Cos => b.unary(Unary::Neg, b.unary(Unary::Sin, x)?)?,
        Unary::Atan => b.div(1.0, b.add(b.square(x)?, 1.0)?)?,
        Unary::Tanh => b.sub(1.0, b.square(y)?)?,
        Unary::Sigmoid => b.mul(y, b.sub(1.0, y)?)?,
        Unary::Erf => b.mul(bell(1.0)?, FRAC_2_SQRT_PI)?,
        Unary::Elu => b.min(b.add(y, 1.0)?, 1.0)?,
        Unary::HardSwish => {
            let above = b.select(b.less(x, 3.0)?, b.add(b.div(x, 3.0)?, 0.5)?, 1.0)?;
            b.select(b.less(-3.0, x)?, above, 0.0)?
        }
        Unary::Gelu => {
            let gate = b.add(b.unary(Unary::Erf, b.mul(x, FRAC_1_SQRT_2)?)?, 1.0)?;
            b.mul(b.add(gate, b.mul(b.mul(x, bell(0.5)?)?, root)?)?, 0.5)?
        }
        Unary::GeluTanh => {
            let inner = |times: f64| b.mul(b.mul(x, b.add(b.mul(b.square(x)?, times * 0.044715)?, 1.0)?)?, root);
            let gate = b.unary(Unary::Tanh, inner(1.0)?)?;
            b.mul(b.add(b.add(gate, 1.0)?, b.mul(b.sub(1.0, b.square(gate)?)?, inner(3.0)?)?)?, 0.5)?
        }
    };
    b.mul(g, slope).map(Some)
}

/// The gradient before a convolution's or a matmul's own activation.
pub fn activated(s: &Step, activation: Activation, g: ValueId) -> Result<ValueId> {
    let y = s.results[0];
    Ok(activation.unary().map(|op| unary(s, op, y, y, g)).transpose()?.flatten().unwrap_or(g))
}

/// The gradient of the operand at `at`, in the result's shape.
pub fn binary(s: &Step, op: Binary, at: usize, g: ValueId) -> Result<Option<ValueId>> {
    let [a, b] = [s.x[0], s.x[1]];
    let y = s.results[0];
    let negated = |x| s.unary(Unary::Neg, x);
    let second_if = |holds| if at == 1 { s.select(holds, g, 0.0) } else { s.select(holds, 0.0, g) };
    Ok(Some(match (op, at) {
        (Binary::Add, _) | (Binary::Sub | Binary::FloorMod, 0) => g,
        (Binary::Sub, _) => negated(g)?,
        (Binary::Mul, _) => s.mul(g, s.x[1 - at])?,
        (Binary::Div, 0) => s.div(g, b)?,
        (Binary::Div, _) => s.mul(negated(g)?, s.div(y, b)?)?,
        (Binary::FloorMod, _) => s.mul(negated(g)?, s.binary(Binary::FloorDiv, a, b)?)?,
        (Binary::Pow, 0) => s.mul(s.mul(g, b)?, s.pow(a, s.sub(b, 1.0)?)?)?,
        (Binary::Pow, _) => s.mul(s.mul(g, y)?, s.unary(Unary::Log, s.select(s.less(0.0, a)?, a, 1.0)?)?)?,
        (Binary::Max, _) => second_if(s.less(a, b)?)?,
        (Binary::Min, _) => second_if(s.less(b, a)?)?,
        (Binary::PRelu, 0) => s.select(s.less(a, 0.0)?, s.mul(g, b)?, g)?,
        (Binary::PRelu, _) => s.mul(g, s.min(a, 0.0)?)?,
        _ => return Ok(None),
    }))
}

/// Rounding passes the gradient on, and clamping stops it. The gradient of the integers is that of their floats.
pub fn quantize(s: &Step, op: &Quantize, g: ValueId) -> Result<ValueId> {
    let [x, scale, zero] = [s.x[0], s.x[1], s.x[2]];
    let (low, high) = op.bounds(s.dtype(s.x[2]));
    let end = |level: i64| s.mul(s.sub(level as f64, s.cast(zero, s.dtype(x))?)?, scale);
    s.select(s.binary(Binary::Or, s.less(x, end(low)?)?, s.less(end(high)?, x)?)?, 0.0, g)
}
