//! Elementwise kernels: single ops on every type.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use tensorlathe_ir::prim::{Binary, Prim, Unary};
use tensorlathe_ir::{DType, Result, Tensor};

use crate::movement::copy;
use crate::program::run_program;
use crate::{Program, View, collapse};

/// Defines the float ops for one width. Each arm is its own loop, so that it vectorises.
macro_rules! float_ops {
    ($module:ident, $float:ty, $erf:path) => {
        pub(crate) mod $module {
            use super::*;

            pub fn unary(op: Unary, x: &[$float], out: &mut [$float]) {
                fn each(x: &[$float], out: &mut [$float], f: impl Fn($float) -> $float) {
                    out.iter_mut().zip(x).for_each(|(out, &x)| *out = f(x));
                }
                let half_root = FRAC_1_SQRT_2 as $float;
                let tanh_scale = (FRAC_2_SQRT_PI * FRAC_1_SQRT_2) as $float;
                match op {
                    Unary::Abs => each(x, out, |x| x.abs()),
                    Unary::Neg => each(x, out, |x| -x),
                    Unary::Sign => each(x, out, |x| if x.abs() > 0.0 { <$float>::copysign(1.0, x) } else { x }),
                    Unary::Not => each(x, out, |x| 1.0 - x),
                    Unary::Sqrt => each(x, out, |x| x.sqrt()),
                    Unary::Rsqrt => each(x, out, |x| 1.0 / x.sqrt()),
                    Unary::Exp => each(x, out, |x| x.exp()),
                    Unary::Log => each(x, out, |x| x.ln()),
                    Unary::Sin => each(x, out, |x| x.sin()),
                    Unary::Cos => each(x, out, |x| x.cos()),
                    Unary::Atan => each(x, out, |x| x.atan()),
                    Unary::Tanh => each(x, out, |x| x.tanh()),
                    Unary::Sigmoid => each(x, out, |x| 1.0 / (1.0 + (-x).exp())),
                    Unary::Erf => each(x, out, $erf),
                    Unary::Floor => each(x, out, |x| x.floor()),
                    Unary::Ceil => each(x, out, |x| x.ceil()),
                    Unary::Round => each(x, out, |x| x.round_ties_even()),
                    Unary::Relu => each(x, out, |x| if x < 0.0 { 0.0 } else { x }),
                    Unary::Relu6 => each(x, out, |x| x.clamp(0.0, 6.0)),
                    Unary::LeakyRelu(alpha) => each(x, out, |x| if x < 0.0 { x * <$float>::from(alpha.0) } else { x }),
                    Unary::Elu => each(x, out, |x| if x < 0.0 { x.exp_m1() } else { x }),
                    Unary::HardSwish => each(x, out, |x| x * (x + 3.0).clamp(0.0, 6.0) / 6.0),
                    Unary::Gelu => each(x, out, |x| 0.5 * x * (1.0 + $erf(x * half_root))),
                    Unary::GeluTanh => {
                        each(x, out, |x| 0.5 * x * (1.0 + (tanh_scale * (x + 0.044715 * x * x * x)).tanh()))
                    }
                }
            }

            /// Comparisons give 0 or 1.
            pub fn binary(op: Binary, a: &[$float], b: &[$float], out: &mut [$float]) {
                fn each(a: &[$float], b: &[$float], out: &mut [$float], f: impl Fn($float, $float) -> $float) {
                    out.iter_mut().zip(a.iter().zip(b)).for_each(|(out, (&a, &b))| *out = f(a, b));
                }
                match op {
                    Binary::Add => each(a, b, out, |a, b| a + b),
                    Binary::Sub => each(a, b, out, |a, b| a - b),
                    Binary::Mul | Binary::And => each(a, b, out, |a, b| a * b),
                    Binary::Div => each(a, b, out, |a, b| a / b),
                    Binary::FloorDiv => each(a, b, out, |a, b| (a / b).floor()),
                    Binary::FloorMod => each(a, b, out, |a, b| {
                        let rest = a % b;
                        if rest != 0.0 && (rest < 0.0) != (b < 0.0) { rest + b } else { rest }
                    }),
                    Binary::Pow => each(a, b, out, |a, b| a.powf(b)),
                    Binary::Max | Binary::Or => each(a, b, out, |a, b| if a > b || a.is_nan() { a } else { b }),
                    Binary::Min => each(a, b, out, |a, b| if a < b || a.is_nan() { a } else { b }),
                    Binary::PRelu => each(a, b, out, |a, b| if a < 0.0 { a * b } else { a }),
                    Binary::BitAnd | Binary::BitOr | Binary::BitXor => out.fill(<$float>::NAN),
                    Binary::Equal => each(a, b, out, |a, b| u8::from(a == b).into()),
                    Binary::Less => each(a, b, out, |a, b| u8::from(a < b).into()),
                    Binary::LessEqual => each(a, b, out, |a, b| u8::from(a <= b).into()),
                }
            }
        }
    };
}

float_ops!(single, f32, libm::erff);
float_ops!(double, f64, libm::erf);

/// Runs a `Unary`, a `Binary` or a `Select`.
pub fn run(op: &Prim, operands: &[Tensor], dtype: DType, shape: &[usize]) -> Result<Tensor> {
    if operands[0].dtype() == DType::F32 {
        return cast(&run_program(&Program::single(op, operands.len()), operands, shape)?, dtype);
    }
    let broadcast = |x: &Tensor| copy(x, &collapse(vec![View::broadcast(x.shape(), shape)])[0], shape);
    let operands = operands.iter().map(broadcast).collect::<Result<Vec<_>>>()?;
    match op {
        Prim::Unary(op) => run_unary(*op, &operands[0], dtype, shape),
        Prim::Binary(op) => run_binary(*op, &operands[0], &operands[1], dtype, shape),
        _ => select(&operands[0], &operands[1], &operands[2]),
    }
}

/// The casts around a comparison skip the 64-bit numbers that the others go through.
pub fn cast(x: &Tensor, dtype: DType) -> Result<Tensor> {
    match (x.dtype(), dtype) {
        (DType::F32, DType::Bool) => {
            Tensor::from_words(dtype, x.shape(), x.words::<f32>().iter().map(|&x| u8::from(x != 0.0)).collect())
        }
        (DType::Bool, DType::I32) => Tensor::new(x.shape(), x.bytes().iter().map(|&x| i32::from(x != 0)).collect()),
        _ => x.cast(dtype),
    }
}

fn run_unary(op: Unary, x: &Tensor, dtype: DType, shape: &[usize]) -> Result<Tensor> {
    if x.dtype().is_float() {
        let mut out = vec![0.0; x.count()];
        double::unary(op, &x.to_floats(), &mut out);
        return Tensor::from_floats(dtype, shape, out.into_iter());
    }
    let apply = |x: i128| match op {
        Unary::Abs => x.abs(),
        Unary::Neg => -x,
        Unary::Sign => x.signum(),
        // `Not` is the only other op that takes no floats.
        _ => i128::from(x == 0),
    };
    Tensor::from_ints(dtype, shape, exact_ints(x).map(|x| apply(x) as i64).collect())
}

/// Both operands already have the result's shape.
fn run_binary(op: Binary, a: &Tensor, b: &Tensor, dtype: DType, shape: &[usize]) -> Result<Tensor> {
    if a.dtype().is_float() {
        let mut out = vec![0.0; a.count()];
        double::binary(op, &a.to_floats(), &b.to_floats(), &mut out);
        return Tensor::from_floats(dtype, shape, out.into_iter());
    }
    // Offsets into tables are added so often that it pays to do that in their own width.
    if let (Binary::Add, Some(a), Some(b)) = (op, a.values::<i32>(), b.values::<i32>()) {
        return Tensor::new(shape, a.iter().zip(b).map(|(a, &b)| a.wrapping_add(b)).collect());
    }
    let results = exact_ints(a).zip(exact_ints(b)).map(|(a, b)| Ok(integer_binary(op, a, b)? as i64));
    Tensor::from_ints(dtype, shape, results.collect::<Result<_>>()?)
}

/// All three operands already have the result's shape.
fn select(condition: &Tensor, if_true: &Tensor, if_false: &Tensor) -> Result<Tensor> {
    let size = if_true.dtype().size();
    let mut out = if_false.bytes().to_vec();
    for ((slot, chosen), &holds) in out.chunks_mut(size).zip(if_true.bytes().chunks(size)).zip(condition.bytes()) {
        if holds != 0 {
            slot.copy_from_slice(chosen);
        }
    }
    Tensor::from_bytes(if_true.dtype(), if_true.shape(), out)
}

/// The elements of an integer tensor, in a type wide enough for both `int64` and `uint64`.
pub fn exact_ints(x: &Tensor) -> impl Iterator<Item = i128> + use<> {
    let is_unsigned = x.dtype() == DType::U64;
    x.to_ints().into_iter().map(move |n| if is_unsigned { (n as u64).into() } else { n.into() })
}

/// Like `wrapping_pow`, whose exponent has only 32 bits.
fn wrapping_power(base: i128, exponent: u64) -> i128 {
    let low = base.wrapping_pow(exponent as u32);
    let high_exponent = (exponent >> 32) as u32;
    if high_exponent == 0 {
        return low;
    }
    low.wrapping_mul(base.wrapping_pow(high_exponent).wrapping_pow(1 << 16).wrapping_pow(1 << 16))
}

fn integer_binary(op: Binary, a: i128, b: i128) -> Result<i128> {
    let floor_div = || a / b - i128::from(a % b != 0 && (a < 0) != (b < 0));
    Ok(match op {
        Binary::Add => a + b,
        Binary::Sub => a - b,
        Binary::Mul => a.wrapping_mul(b),
        Binary::Div | Binary::FloorDiv | Binary::FloorMod if b == 0 => bail!("divides an integer by zero"),
        Binary::Div => a / b,
        Binary::FloorDiv => floor_div(),
        Binary::FloorMod => a - floor_div() * b,
        // A negative power is a fraction, which truncates to 0 unless the base is 1 or -1.
        Binary::Pow if b < 0 && a.abs() != 1 => 0,
        Binary::Pow => wrapping_power(a, b.unsigned_abs() as u64),
        Binary::Max | Binary::Or => a.max(b),
        Binary::Min | Binary::And => a.min(b),
        Binary::PRelu => {
            if a < 0 {
                a.wrapping_mul(b)
            } else {
                a
            }
        }
        Binary::BitAnd => a & b,
        Binary::BitOr => a | b,
        Binary::BitXor => a ^ b,
        Binary::Equal => (a == b).into(),
        Binary::Less => (a < b).into(),
        Binary::LessEqual => (a <= b).into(),
    })
}
