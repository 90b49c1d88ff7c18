//! `float32` exponentials without branches or calls, so that loops over them vectorise. They keep NaN and infinity.

use std::f32::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI, LN_2, LOG2_E};

use tensorlathe_ir::prim::{Binary, Unary};

use crate::elementwise::single;
use crate::simd::{Kernel, Lanes, clamp, dispatch};

/// Adding this leaves a number's nearest integer in the low bits.
pub const ROUNDER: f32 = 12_582_912.0;
/// The logarithm of 2 is split into a part whose multiples are exact, and the rest.
pub const LN_2_HIGH: f32 = 355.0 / 512.0;
pub const LN_2_LOW: f32 = -2.121_944_4e-4;

/// Horner's rule. The constant term comes first.
#[inline(always)]
fn polynomial<const N: usize>(x: f32, terms: [f32; N]) -> f32 {
    let mut sum = terms[N - 1];
    for power in (0..N - 1).rev() {
        sum = sum * x + terms[power];
    }
    sum
}

/// Splits `x` into `whole * ln(2) + rest`, and multiplies the Taylor series of `rest` by 2 to the power of `whole`.
#[inline(always)]
fn exp(x: f32) -> f32 {
    // Past these bounds, the result is 0 or infinity in any case.
    let x = clamp(x, -104.0, 89.0);
    let rounded = x * LOG2_E + ROUNDER;
    let whole = rounded - ROUNDER;
    let twos = rounded.to_bits().wrapping_sub(ROUNDER.to_bits()).cast_signed();
    let rest = x - whole * LN_2_HIGH - whole * LN_2_LOW;
    // In two halves, each power of two is a normal number.
    let power = |twos: i32| f32::from_bits(twos.wrapping_add(127).cast_unsigned() << 23);
    let series = polynomial(rest, [1.0, 1.0, 0.5, 1.0 / 6.0, 1.0 / 24.0, 1.0 / 120.0, 1.0 / 720.0, 1.0 / 5040.0]);
    series * power(twos >> 1) * power(twos.wrapping_sub(twos >> 1))
}

/// The Taylor series near zero, where the formula with an exponential would lose digits.
#[inline(always)]
pub fn tanh(x: f32) -> f32 {
    let near = x * polynomial(x * x, [1.0, -1.0 / 3.0, 2.0 / 15.0, -17.0 / 315.0, 62.0 / 2835.0]);
    let decay = exp(-2.0 * clamp(x.abs(), 0.0, 20.0));
    if x.abs() < 0.25 { near } else { ((1.0 - decay) / (1.0 + decay)).copysign(x) }
}

/// The Taylor series near zero, and further out formula 7.1.26 of Abramowitz and Stegun.
#[inline(always)]
fn erf(x: f32) -> f32 {
    let series = polynomial(x * x, [1.0, -1.0 / 3.0, 0.1, -1.0 / 42.0, 1.0 / 216.0, -1.0 / 1320.0, 1.0 / 9360.0]);
    let size = clamp(x.abs(), 0.0, 6.0);
    let t = 1.0 / (1.0 + 0.327_591_1 * size);
    let tail = t * polynomial(t, [0.254_829_6, -0.284_496_72, 1.421_413_8, -1.453_152_1, 1.061_405_4]);
    if size < 0.6 { x * series * FRAC_2_SQRT_PI } else { (1.0 - tail * exp(-size * size)).copysign(x) }
}

/// `x` times the share of a normal distribution that lies below it. The binary logarithm of the tail past `|x|` is a
/// polynomial, and so is the power of that logarithm's fraction. Both are fitted for the least largest error.
#[inline(always)]
fn gelu(x: f32) -> f32 {
    // Past this, the tail is less than the rounding of 1.
    const REACH: f32 = 5.6;
    let size = x.abs();
    let terms =
        [-1.0, -1.151_112_6, -0.459_126_2, -0.052_790_996, 7.539_698_4e-3, -5.274_799e-4, -1.907_253e-5, 4.220_105e-6];
    let logarithm = polynomial(size, terms);
    let rounded = logarithm + ROUNDER;
    let fraction = logarithm - (rounded - ROUNDER);
    let power = polynomial(fraction, [1.0, LN_2, 0.240_222_42, 0.055_507_336, 9.671_52e-3, 1.326_475e-3]);
    let tail = if size < REACH { f32::from_bits(power.to_bits().wrapping_add(rounded.to_bits() << 23)) } else { 0.0 };
    x * if x < 0.0 { tail } else { 1.0 - tail }
}

/// Fills the second slice with a function of each element of the first.
struct Mapping<'a, F>(&'a [f32], &'a mut [f32], F);

impl<F: Fn(f32) -> f32> Kernel for Mapping<'_, F> {
    type Output = ();

    #[inline(always)]
    fn run<L: Lanes, const ROWS: usize>(self) {
        let Self(x, out, function) = self;
        let length = x.len().min(out.len());
        let x = &x[..length];
        let out = &mut out[..length];
        for i in 0..length {
            out[i] = function(x[i]);
        }
    }
}

/// A long formula would otherwise be called for each element, and not vectorise.
macro_rules! map {
    ($x:expr, $out:expr, $formula:expr) => {
        dispatch(Mapping(
            $x,
            $out,
            #[inline(always)]
            $formula,
        ))
    };
}

/// Writes `exp(x - largest)` for each element.
pub fn exp_shifted(x: &[f32], out: &mut [f32], largest: f32) {
    map!(x, out, |x| exp(x - largest));
}

/// Applies `op` to each element, with this file's formula where it has one.
#[expect(clippy::redundant_closure, reason = "only a closure takes the attribute that inlines it")]
pub fn unary(op: Unary, x: &[f32], out: &mut [f32]) {
    const SLOPE: f32 = FRAC_2_SQRT_PI * FRAC_1_SQRT_2;
    match op {
        Unary::Relu => map!(x, out, |x| if x < 0.0 { 0.0 } else { x }),
        Unary::Sign => map!(x, out, |x: f32| if x.abs() > 0.0 { 1.0f32.copysign(x) } else { x }),
        Unary::Exp => map!(x, out, |x| exp(x)),
        Unary::Tanh => map!(x, out, |x| tanh(x)),
        Unary::Erf => map!(x, out, |x| erf(x)),
        Unary::Sigmoid => map!(x, out, |x: f32| 1.0 / (1.0 + exp(-x))),
        Unary::Gelu => map!(x, out, |x| gelu(x)),
        Unary::GeluTanh => map!(x, out, |x| 0.5 * x * (1.0 + tanh(SLOPE * (x + 0.044_715 * x * x * x)))),
        _ => single::unary(op, x, out),
    }
}

/// Fills the last slice with a function of the elements of the first two.
struct Pairing<'a, F>([&'a [f32]; 2], &'a mut [f32], F);

impl<F: Fn(f32, f32) -> f32> Kernel for Pairing<'_, F> {
    type Output = ();

    #[inline(always)]
    fn run<L: Lanes, const ROWS: usize>(self) {
        let Self([a, b], out, function) = self;
        let a = &a[..out.len()];
        let b = &b[..out.len()];
        for i in 0..out.len() {
            out[i] = function(a[i], b[i]);
        }
    }
}

/// The commonest ops get the widest vectors.
pub fn binary(op: Binary, a: &[f32], b: &[f32], out: &mut [f32]) {
    match op {
        Binary::Add => dispatch(Pairing([a, b], out, |a, b| a + b)),
        Binary::Sub => dispatch(Pairing([a, b], out, |a, b| a - b)),
        Binary::Mul => dispatch(Pairing([a, b], out, |a, b| a * b)),
        _ => single::binary(op, a, b, out),
    }
}

/// The sum of a function of each element. Short runs are summed in lanes, and those sums in `f64`.
#[inline(always)]
pub fn total(values: &[f32], function: impl Fn(f32) -> f32) -> f32 {
    let run = |run: &[f32]| {
        let (whole, rest) = run.as_chunks::<8>();
        let mut lanes = [0.0; 8];
        for eight in whole {
            (0..8).for_each(|lane| lanes[lane] += function(eight[lane]));
        }
        lanes.into_iter().chain(rest.iter().map(|&x| function(x))).map(f64::from).sum::<f64>()
    };
    values.chunks(256).map(run).sum::<f64>() as f32
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn gelu_is_within_a_few_roundings_of_its_operand() {
        let x: Vec<f32> = (0..u32::MAX).step_by(9973).map(f32::from_bits).chain([0.0, f32::INFINITY]).collect();
        let mut out = vec![0.0; x.len()];
        unary(Unary::Gelu, &x, &mut out);
        for (&x, got) in x.iter().zip(out) {
            let wanted = (0.5 * f64::from(x) * libm::erfc(-f64::from(x) / 2.0_f64.sqrt())) as f32;
            let is_close = (got - wanted).abs() <= 3e-7 * x.abs() + 1e-44;
            assert!(is_close || got == wanted || (got.is_nan() && x.is_nan()), "Gelu({x}) = {got}, not {wanted}");
        }
    }

    #[test]
    fn each_is_within_a_few_roundings_of_libm() {
        let edges = [0.0, f32::INFINITY, f32::NEG_INFINITY, f32::NAN, 88.7, 88.8, -87.0, -110.0, f32::MAX];
        let x: Vec<f32> = (0..u32::MAX).step_by(9973).map(f32::from_bits).chain(edges).collect();
        for (op, exact) in
            [(Unary::Exp, libm::exp as fn(f64) -> f64), (Unary::Tanh, libm::tanh), (Unary::Erf, libm::erf)]
        {
            let mut out = vec![0.0; x.len()];
            unary(op, &x, &mut out);
            for (x, got) in x.iter().zip(out) {
                let wanted = exact(f64::from(*x)) as f32;
                let is_close = (got - wanted).abs() <= 8e-7 * wanted.abs() + 1e-44;
                assert!(
                    is_close || got == wanted || (got.is_nan() && wanted.is_nan()),
                    "{op:?}({x}) = {got}, not {wanted}"
                );
            }
        }
    }
}
