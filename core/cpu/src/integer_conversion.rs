//! Between `float32` and bytes that have one scale.

use tensorlathe_ir::{Result, Tensor};

use crate::integer_finish::{nearest_even, sign_bit};
use crate::integer_lanes::Instructions;
use crate::simd::clamp;
use crate::threads::each_part;

/// About what converting an element costs, in multiply-adds.
const WORK: usize = 8;

/// The nearest integer, with halves going away from zero, for a number that is then clamped to a byte.
#[inline(always)]
fn nearest_away(x: f32) -> i32 {
    let even = nearest_even(x);
    let went_inward = x - even as f32 == 0.5f32.copysign(x);
    even.wrapping_add(if !went_inward {
        0
    } else if x < 0.0 {
        -1
    } else {
        1
    })
}

/// The operands are those of a `Quantize`. NaN gives the integer 0.
pub fn quantize(operands: &[Tensor], rounds_away: bool) -> Result<Tensor> {
    let floats = operands[0].words::<f32>();
    let scale = operands[1].words::<f32>()[0];
    let dtype = operands[2].dtype();
    let flip = sign_bit(dtype);
    let zero_point = i32::from(operands[2].bytes()[0] ^ flip);
    let instructions = Instructions::fastest();
    let mut out = vec![0u8; floats.len()];
    each_part(&mut out, 1, WORK, |first, out| {
        let pairs = out.iter_mut().zip(&floats[first..]);
        let [low, high] = [-zero_point, 255 - zero_point].map(|steps| steps as f32);
        let for_nan = (i32::from(flip) - zero_point) as f32;
        let steps = move |x: f32| if (x / scale).is_nan() { for_nan } else { clamp(x / scale, low, high) };
        let byte = move |steps: i32| steps.wrapping_add(zero_point) as u8 ^ flip;
        instructions.vectorised(
            #[inline(always)]
            move || {
                if rounds_away {
                    for (out, &x) in pairs {
                        *out = byte(nearest_away(steps(x)));
                    }
                } else {
                    for (out, &x) in pairs {
                        *out = byte(nearest_even(steps(x)));
                    }
                }
            },
        );
    });
    Tensor::from_words(dtype, operands[0].shape(), out)
}

/// The operands are those of a `Dequantize`.
pub fn dequantize(operands: &[Tensor]) -> Result<Tensor> {
    let flip = sign_bit(operands[0].dtype());
    let scale = operands[1].words::<f32>()[0];
    let zero_point = i32::from(operands[2].bytes()[0] ^ flip);
    let real = move |byte: &u8| i32::from(byte ^ flip).wrapping_sub(zero_point) as f32 * scale;
    Tensor::new(operands[0].shape(), operands[0].bytes().iter().map(real).collect())
}

/// The least and the greatest of some floats. Both are NaN if any is.
pub fn range(instructions: Instructions, floats: &[f32]) -> [f32; 2] {
    // With the magnitude of a negative float inverted, the bits are ordered as the floats are, with NaN at the ends.
    let ordered = |bits: i32| bits ^ ((bits >> 31) & i32::MAX);
    let ends = instructions.vectorised(
        #[inline(always)]
        || {
            let mut least = ordered(f32::INFINITY.to_bits().cast_signed());
            let mut greatest = ordered(f32::NEG_INFINITY.to_bits().cast_signed());
            for x in floats {
                least = least.min(ordered(x.to_bits().cast_signed()));
                greatest = greatest.max(ordered(x.to_bits().cast_signed()));
            }
            [least, greatest]
        },
    );
    let ends = ends.map(|end| f32::from_bits(ordered(end).cast_unsigned()));
    if ends.iter().any(|end| end.is_nan()) { [f32::NAN; 2] } else { ends }
}

/// Floats as unsigned bytes, with a scale and a zero point for each run that just hold its elements and 0.
pub struct RoundedRows {
    pub bytes: Vec<u8>,
    pub zero_points: Vec<u8>,
    pub scales: Vec<f32>,
}

impl RoundedRows {
    pub fn of(instructions: Instructions, floats: &[f32], runs: usize) -> Self {
        let length = floats.len() / runs;
        let mut rounded = Self { bytes: vec![0; floats.len()], zero_points: vec![], scales: vec![] };
        for (run, bytes) in floats.chunks(length).zip(rounded.bytes.chunks_mut(length)) {
            let [least, greatest] = range(instructions, run);
            let least = f64::from(clamp(least, f32::NEG_INFINITY, 0.0));
            let span = f64::from(clamp(greatest, 0.0, f32::INFINITY)) - least;
            // A run with NaN or infinity gets such a scale, and passes it on. A tiny one has no inverse, and counts as 0.
            let scale = if span < 1e-35 { 1.0 } else { span / 255.0 };
            // LiteRT rounds signed bytes.
            let zero_point = (-128.0 - least / scale).round().clamp(-128.0, 127.0) as f32;
            let inverse = 1.0 / scale as f32;
            instructions.vectorised(
                #[inline(always)]
                || {
                    for (byte, x) in bytes.iter_mut().zip(run) {
                        *byte = nearest_away(clamp(zero_point + x * inverse, -128.0, 127.0)) as u8 ^ 0x80;
                    }
                },
            );
            rounded.zero_points.push((zero_point + 128.0) as u8);
            rounded.scales.push(scale as f32);
        }
        rounded
    }
}
