//! LiteRT's elementwise ops on bytes. Each maps its operands' steps to the result's.
//!
//! Whether a ratio of scales is taken in `f32` or in `f64` differs from op to op, and shows in the results.

use std::f32::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use tensorlathe_ir::prim::{Binary, ByteRange, Prim, Unary};
use tensorlathe_ir::{DType, Result, Tensor};

use super::fixed_point::{Multiplier, inverse_of_one_plus, inverse_root, shifted, times};

/// A scale and a zero point.
#[derive(Clone, Copy, PartialEq)]
pub struct Affine {
    pub scale: f32,
    pub zero_point: i32,
}

/// An elementwise kernel of LiteRT's.
#[derive(Clone, Copy)]
pub enum Function {
    /// One that LiteRT itself makes a table of, from floats.
    Sampled(fn(f32) -> f32),
    /// A change of scale alone.
    Requantize,
    /// The change of scale in a rectifier, whose bounds are applied after it.
    Rectify,
    /// The change of scale in a concatenation, of bytes that have this zero point.
    Concatenate {
        zero_point: i32,
    },
    Abs,
    Rsqrt,
    LeakyRelu(f32),
    HardSwish,
    Add,
    Sub,
    Mul,
    Div,
    PRelu,
    SquaredDifference,
}

/// A function of `libm`'s, with the one rounding that a good `float32` version of it has.
fn precisely(function: fn(f64) -> f64, x: f32) -> f32 {
    function(x.into()) as f32
}

impl Function {
    /// The kernel for an op, if LiteRT has one.
    pub fn of(op: &Prim) -> Option<Self> {
        Some(match op {
            Prim::Unary(Unary::Tanh) => Self::Sampled(|x| precisely(libm::tanh, x)),
            Prim::Unary(Unary::Sigmoid) => Self::Sampled(|x| 1.0 / (1.0 + precisely(libm::exp, -x))),
            Prim::Unary(Unary::Exp) => Self::Sampled(|x| precisely(libm::exp, x)),
            Prim::Unary(Unary::Log) => Self::Sampled(|x| precisely(libm::log, x.max(0.0))),
            Prim::Unary(Unary::Elu) => Self::Sampled(|x| if x < 0.0 { precisely(libm::expm1, x) } else { x }),
            Prim::Unary(Unary::Gelu) => Self::Sampled(|x| 0.5 * x * precisely(libm::erfc, x * -FRAC_1_SQRT_2)),
            Prim::Unary(Unary::GeluTanh) => Self::Sampled(|x| {
                let slope = FRAC_2_SQRT_PI * FRAC_1_SQRT_2;
                0.5 * x * (1.0 + precisely(libm::tanh, slope * (x + 0.044_715 * x * x * x)))
            }),
            Prim::Unary(Unary::Abs) => Self::Abs,
            Prim::Unary(Unary::Rsqrt) => Self::Rsqrt,
            Prim::Unary(Unary::LeakyRelu(alpha)) => Self::LeakyRelu(alpha.0),
            Prim::Unary(Unary::HardSwish) => Self::HardSwish,
            Prim::Binary(Binary::Add) => Self::Add,
            Prim::Binary(Binary::Sub) => Self::Sub,
            Prim::Binary(Binary::Mul) => Self::Mul,
            Prim::Binary(Binary::Div) => Self::Div,
            Prim::Binary(Binary::PRelu) => Self::PRelu,
            _ => return None,
        })
    }

    /// Its results for all bytes of its one or two operands, as `Integer::Table` takes them.
    #[inline(never)]
    pub fn table(self, inputs: &[(DType, Affine)], output_scale: f32, range: ByteRange) -> Result<Tensor> {
        let steps_of = |&(dtype, Affine { zero_point, .. }): &(DType, Affine)| -> Vec<i32> {
            let integer = |byte: u8| if dtype == DType::I8 { i32::from(byte.cast_signed()) } else { byte.into() };
            (0..=u8::MAX).map(|byte| integer(byte) - zero_point).collect()
        };
        let scales = [inputs[0], inputs[inputs.len() - 1]].map(|(_, affine)| affine.scale);
        let function = self.on_steps(scales, output_scale);
        let second_steps = inputs.get(1).map_or(vec![0], steps_of);
        let mut table = Vec::new();
        for first in steps_of(&inputs[0]) {
            let integer = |&second: &i32| function(first, second).saturating_add(range.zero_point);
            table.extend(second_steps.iter().map(|second| integer(second).clamp(range.low, range.high) as u8));
        }
        Tensor::from_words(range.dtype, &[table.len()], table)
    }

    /// The function from two operands' steps to the result's. One that takes one operand leaves the second alone.
    fn on_steps(self, [first, second]: [f32; 2], output: f32) -> Box<dyn Fn(i32, i32) -> i32> {
        let ratio = |scale: f32| Multiplier::of(f64::from(scale / output));
        let rescaling = ratio(first);
        // A sum's operands get spare bits, and a common scale.
        let common = f64::from(2.0 * first.max(second));
        let [to_common, second_to_common] = [first, second].map(|scale| Multiplier::of(f64::from(scale) / common));
        match self {
            Self::Sampled(function) => {
                Box::new(move |x, _| (function(first * x as f32) * (1.0 / output)).round() as i32)
            }
            Self::Requantize => {
                let precise = Multiplier::of(f64::from(first) / f64::from(output));
                Box::new(move |x, _| precise.apply(x))
            }
            Self::Rectify => Box::new(move |x, _| rescaling.apply(x)),
            Self::Concatenate { zero_point } => {
                let factor = first * (1.0 / output);
                let term = -zero_point as f32 * factor;
                Box::new(move |x, _| ((x + zero_point) as f32 * factor + term).round() as i32)
            }
            Self::Abs => Box::new(move |x, _| rescaling.apply(x.abs())),
            Self::Rsqrt => {
                let multiplier = Multiplier::of(1.0 / f64::from(first.sqrt() * output)).doubled(-20);
                Box::new(
                    move |x, _| if x > 0 { multiplier.apply(inverse_root(x).doubled(20).apply(1)) } else { i32::MAX },
                )
            }
            Self::LeakyRelu(alpha) => {
                let slope = ratio(first * alpha.abs());
                let sign = if alpha < 0.0 { -1 } else { 1 };
                Box::new(move |x, _| if x >= 0 { rescaling.apply(x) } else { slope.apply(x).saturating_mul(sign) })
            }
            Self::HardSwish => Box::new(move |x, _| hard_swish(x, first, output)),
            Self::Add | Self::Sub => {
                let to_output = Multiplier::of(common / f64::from(1_048_576.0 * output));
                let sign = if matches!(self, Self::Add) { 1 } else { -1 };
                Box::new(move |a, b| to_output.apply(to_common.apply(a << 20) + sign * second_to_common.apply(b << 20)))
            }
            Self::SquaredDifference => {
                let to_output = Multiplier::of(common * common / f64::from(16_384.0 * output));
                Box::new(move |a, b| to_output.apply((to_common.apply(a << 7) - second_to_common.apply(b << 7)).pow(2)))
            }
            Self::Mul => {
                let of_product = ratio(first * second);
                Box::new(move |a, b| of_product.apply(a * b))
            }
            Self::Div => {
                let of_quotient = Multiplier::of(f64::from(first / (second * output)));
                Box::new(move |a, b| divide(a, b, of_quotient))
            }
            Self::PRelu => {
                let of_product = ratio(first * second);
                Box::new(move |x, slope| if x >= 0 { rescaling.apply(x) } else { of_product.apply(x * slope) })
            }
        }
    }
}

/// `factor * dividend / divisor`, by way of the divisor's inverse. LiteRT leaves a divisor of 0 open, and here the
/// quotient then saturates, as that of floats does.
fn divide(dividend: i32, divisor: i32, factor: Multiplier) -> i32 {
    if divisor == 0 {
        return dividend.signum() * i32::MAX;
    }
    let dividend = dividend * divisor.signum();
    let divisor = divisor.abs();
    let inverse = inverse_of_one_plus((divisor << divisor.leading_zeros()) & i32::MAX);
    let headroom = (dividend ^ (dividend >> 31)).leading_zeros() as i32 - 1;
    factor.doubled(-headroom - divisor.ilog2() as i32).apply(times(dividend << headroom, inverse))
}

/// `x * clamp(x / 6 + 1/2, 0, 1)`, with 16 bits for every number.
fn hard_swish(steps: i32, input_scale: f32, output_scale: f32) -> i32 {
    let saturated = |x: i32| x.clamp(i16::MIN.into(), i16::MAX.into());
    let times = |x: i32, multiplier: Multiplier| {
        let significand = multiplier.significand.saturating_add(1 << 15) >> 16;
        saturated((x * significand + (1 << 14)) >> 15)
    };
    let fine = steps << 7;
    let fine_scale = input_scale / 128.0;
    let to_output = Multiplier::of(f64::from(fine_scale / output_scale));
    // This maps -3 and 3 to the ends of the range. Its last doubling comes after the product, so that it saturates there.
    let to_gate = Multiplier::of(f64::from(fine_scale / (3.0 / 32768.0)));
    let doubled = saturated(shifted(fine, (to_gate.exponent - 1).max(0)));
    let gate = (saturated(shifted(times(doubled, to_gate), to_gate.exponent.min(1))) + (1 << 15)) >> 1;
    shifted(gate * times(fine, to_output) / (1 << 15), to_output.exponent)
}
