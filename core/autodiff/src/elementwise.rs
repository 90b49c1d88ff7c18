//! Gradients of ops that work element by element.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use tensorlathe_builder::Builder;
use tensorlathe_ir::prim::{Activation, Binary, Quantize, Unary};
use tensorlathe_ir::{Result, ValueId};

use crate::step::{Gradients, Step};

const SQRT_2_OVER_PI: f64 = FRAC_2_SQRT_PI * FRAC_1_SQRT_2;
/// The coefficient of `x³` in the `tanh` approximation of GELU.
const GELU_CUBIC: f64 = 0.044715;

/// The gradient of `x`, where `y` is the result. It is `None` for functions that are constant between their jumps.
pub fn unary(b: &Builder, op: Unary, x: ValueId, y: ValueId, g: ValueId) -> Result<Option<ValueId>> {
    let gaussian = |width: f64| b.unary(Unary::Exp, b.mul(b.square(x)?, -width)?);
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
        Unary::Erf => b.mul(gaussian(1.0)?, FRAC_2_SQRT_PI)?,
        Unary::Elu => b.min(b.add(y, 1.0)?, 1.0)?,
        Unary::HardSwish => {
            let above = b.select(b.less(x, 3.0)?, b.add(b.div(x, 3.0)?, 0.5)?, 1.0)?;
            b.select(b.less(-3.0, x)?, above, 0.0)?
        }
        Unary::Gelu => {
            let gate = b.add(b.unary(Unary::Erf, b.mul(x, FRAC_1_SQRT_2)?)?, 1.0)?;
            b.mul(b.add(gate, b.mul(b.mul(x, gaussian(0.5)?)?, SQRT_2_OVER_PI)?)?, 0.5)?
        }
        Unary::GeluTanh => {
            let polynomial = |cubic_factor: f64| {
                b.mul(b.mul(x, b.add(b.mul(b.square(x)?, cubic_factor * GELU_CUBIC)?, 1.0)?)?, SQRT_2_OVER_PI)
            };
            let gate = b.unary(Unary::Tanh, polynomial(1.0)?)?;
            b.mul(b.add(b.add(gate, 1.0)?, b.mul(b.sub(1.0, b.square(gate)?)?, polynomial(3.0)?)?)?, 0.5)?
        }
    };
    b.mul(g, slope).map(Some)
}

/// The gradient before the activation that is fused into a convolution or a matmul.
pub fn before_activation(s: &Step, activation: Activation, g: ValueId) -> Result<ValueId> {
    let Some(op) = activation.unary() else { return Ok(g) };
    // The value before the activation is not in the graph, so the result stands in for it.
    let y = s.results[0];
    Ok(unary(s, op, y, y, g)?.unwrap_or(g))
}

/// The gradients of both operands.
pub fn binary(s: &Step, op: Binary, g: ValueId) -> Result<Gradients> {
    s.for_broadcast_operands(|index| binary_operand(s, op, index == 0, g))
}

/// The gradient of the left or the right operand, in the result's shape.
fn binary_operand(s: &Step, op: Binary, is_left: bool, g: ValueId) -> Result<Option<ValueId>> {
    let a = s.operands[0];
    let b = s.operands[1];
    let y = s.results[0];
    let negated = |x| s.unary(Unary::Neg, x);
    let to_right_if = |condition| if is_left { s.select(condition, 0.0, g) } else { s.select(condition, g, 0.0) };
    Ok(Some(match op {
        Binary::Add => g,
        Binary::Sub if is_left => g,
        Binary::Sub => negated(g)?,
        Binary::Mul if is_left => s.mul(g, b)?,
        Binary::Mul => s.mul(g, a)?,
        Binary::Div if is_left => s.div(g, b)?,
        Binary::Div => s.mul(negated(g)?, s.div(y, b)?)?,
        Binary::FloorMod if is_left => g,
        Binary::FloorMod => s.mul(negated(g)?, s.binary(Binary::FloorDiv, a, b)?)?,
        Binary::Pow if is_left => s.mul(s.mul(g, b)?, s.pow(a, s.sub(b, 1.0)?)?)?,
        Binary::Pow => s.mul(s.mul(g, y)?, s.unary(Unary::Log, s.select(s.less(0.0, a)?, a, 1.0)?)?)?,
        Binary::Max => to_right_if(s.less(a, b)?)?,
        Binary::Min => to_right_if(s.less(b, a)?)?,
        Binary::PRelu if is_left => s.select(s.less(a, 0.0)?, s.mul(g, b)?, g)?,
        Binary::PRelu => s.mul(g, s.min(a, 0.0)?)?,
        Binary::FloorDiv
        | Binary::And
        | Binary::Or
        | Binary::BitAnd
        | Binary::BitOr
        | Binary::BitXor
        | Binary::Equal
        | Binary::Less
        | Binary::LessEqual => return Ok(None),
    }))
}

/// Each element's gradient goes to the operand that was selected.
pub fn select(s: &Step, g: ValueId) -> Result<Gradients> {
    let condition = s.operands[0];
    s.for_broadcast_operands(|index| {
        let gradient = if index == 1 { s.select(condition, g, 0.0)? } else { s.select(condition, 0.0, g)? };
        Ok(Some(gradient))
    })
}

/// After its first operand, a `Slopes` marker has pairs of a value and the derivative by that value.
pub fn slopes(s: &Step, g: ValueId) -> Result<Gradients> {
    s.for_broadcast_operands(|index| {
        let starts_pair = index % 2 == 1;
        starts_pair.then(|| s.mul(g, s.operands[index + 1])).transpose()
    })
}

/// Rounding passes the gradient on, and clamping stops it. The gradient of the integers is that of their floats.
pub fn quantize(s: &Step, op: &Quantize, g: ValueId) -> Result<ValueId> {
    let x = s.operands[0];
    let scale = s.operands[1];
    let zero_point = s.operands[2];
    let (lowest, highest) = op.bounds(s.dtype(zero_point));
    let dequantized = |level: i64| s.mul(s.sub(level as f64, s.cast(zero_point, s.dtype(x))?)?, scale);
    let is_below = s.less(x, dequantized(lowest)?)?;
    let is_above = s.less(dequantized(highest)?, x)?;
    s.select(s.binary(Binary::Or, is_below, is_above)?, 0.0, g)
}
