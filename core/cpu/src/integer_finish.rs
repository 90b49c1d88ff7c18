//! Turns the 32-bit sums of an integer product into its result: bytes, or floats.
//!
//! Each kind of rescaling to bytes is nearly a product of floats that is rounded, and that is what the vectors compute.
//! It can only be wrong where the product lies next to a half. Those few elements are computed again, exactly.

use tensorlathe_ir::prim::{ByteRange, Rescaling};
use tensorlathe_ir::{DType, Tensor};

use crate::aligned::Aligned;
use crate::integer_lanes::{Instructions, IntegerKernel, IntegerLanes, SPARE_LANES};
use crate::litert::Multiplier;
use crate::simd::clamp;

/// A float from this up to twice this holds a byte, and below it so many bits of a fraction.
const OFFSET: f32 = 256.0;
const FRACTION_BITS: u32 = 15;
/// The floats' roundings add up to at most 3 units of that fraction. Each float is raised by more, so it is in doubt
/// just if none of the fraction's upper bits is set.
const RAISED_BY: f32 = 4.0 / (1 << FRACTION_BITS) as f32;
const UPPER_FRACTION: i32 = (1 << FRACTION_BITS) - 8;
/// Few channels are repeated up to this many, so that loops over them are long.
const LEAST_PERIOD: usize = 64;

/// How a product's sums become its result, and where that goes.
pub struct Finish<'a> {
    instructions: Instructions,
    /// The vectors below repeat after this many elements, which is a multiple of the channels. They go on for
    /// [`SPARE_LANES`] more, so the sums of many rows can be taken as one run.
    period: usize,
    multipliers: Aligned<f32>,
    addends: Aligned<f32>,
    kind: Kind<'a>,
    out: *mut u8,
}

// SAFETY: the callers of `write` see to it that no two threads write to the same element.
unsafe impl Sync for Finish<'_> {}

enum Kind<'a> {
    Bytes(ToBytes<'a>),
    /// The activation's bounds.
    Floats(f32, f32),
    /// The sums as they are.
    Sums,
}

struct ToBytes<'a> {
    rescaling: Rescaling,
    range: ByteRange,
    exact_multipliers: &'a Tensor,
    channels: usize,
    /// What is added to the product of a negative sum besides. It is empty if that makes no difference.
    for_negatives: Aligned<f32>,
}

/// Repeats the channels' numbers, or the one that they share, up to a period and its spare lanes.
fn repeated(numbers: &[f32], period: usize) -> Aligned<f32> {
    let mut repeated = Aligned::zeros(period + SPARE_LANES);
    repeated[..numbers.len()].copy_from_slice(numbers);
    let mut filled = numbers.len();
    while filled < repeated.len() {
        let count = filled.min(repeated.len() - filled);
        repeated.copy_within(..count, filled);
        filled += count;
    }
    repeated
}

/// What makes a signed byte an unsigned one, when it is added or its bits are inverted.
pub fn sign_bit(dtype: DType) -> u8 {
    if dtype == DType::I8 { 0x80 } else { 0 }
}

impl<'a> Finish<'a> {
    pub fn to_bytes(
        instructions: Instructions,
        (rescaling, range): (Rescaling, ByteRange),
        exact_multipliers: &'a Tensor,
        channels: usize,
        out: *mut u8,
    ) -> Self {
        let period = LEAST_PERIOD.next_multiple_of(channels);
        // The channels may share one multiplier.
        let channels = exact_multipliers.shape()[exact_multipliers.shape().len() - 1];
        let centre = OFFSET + (range.zero_point + i32::from(sign_bit(range.dtype))) as f32 + 0.5 + RAISED_BY;
        let mut addends = vec![centre];
        let mut for_negatives = Aligned::default();
        let multipliers: Vec<f32> = match rescaling {
            Rescaling::Single => exact_multipliers.words().to_vec(),
            Rescaling::Double => exact_multipliers.words().iter().map(|&multiplier: &f64| multiplier as f32).collect(),
            Rescaling::FixedPoint => {
                let (significands, exponents) = exact_multipliers.words::<i32>().split_at(channels);
                let power = |exponent: i32| f32::from_bits(exponent.wrapping_add(127).cast_unsigned() << 23);
                // The first of two roundings moves a product away from zero by up to half of its own step.
                let first_step = |&exponent: &i32| if exponent < 0 { power(exponent) } else { 0.0 };
                addends = exponents.iter().map(|exponent| centre + 0.5 * first_step(exponent)).collect();
                if range.low < range.zero_point {
                    for_negatives =
                        repeated(&exponents.iter().map(|exponent| -first_step(exponent)).collect::<Vec<f32>>(), period);
                }
                let pairs = significands.iter().zip(exponents);
                pairs.map(|(&significand, &exponent)| significand as f32 * power(exponent.wrapping_sub(31))).collect()
            }
        };
        let kind = Kind::Bytes(ToBytes { rescaling, range, exact_multipliers, channels, for_negatives });
        Self {
            instructions,
            period,
            multipliers: repeated(&multipliers, period),
            addends: repeated(&addends, period),
            kind,
            out,
        }
    }

    pub fn to_floats(
        instructions: Instructions,
        (low, high): (f32, f32),
        multipliers: &[f32],
        bias: &[f32],
        channels: usize,
        out: *mut f32,
    ) -> Self {
        let period = LEAST_PERIOD.next_multiple_of(channels);
        let [multipliers, addends] = [multipliers, bias].map(|numbers| repeated(numbers, period));
        Self { instructions, period, multipliers, addends, kind: Kind::Floats(low, high), out: out.cast() }
    }

    pub fn to_sums(instructions: Instructions, out: *mut i32) -> Self {
        Self {
            instructions,
            period: 1,
            multipliers: Aligned::default(),
            addends: Aligned::default(),
            kind: Kind::Sums,
            out: out.cast(),
        }
    }

    /// Writes `count` elements of the result, from `first` on. `sums` starts with theirs, and has [`SPARE_LANES`] more.
    /// `factor` multiplies a result of floats before its bias is added.
    ///
    /// # Safety
    /// The result must have those elements, and no other thread may write to them.
    pub unsafe fn write(&self, sums: &[i32], first: usize, count: usize, factor: f32) {
        let sums = &sums[..count + SPARE_LANES];
        match &self.kind {
            Kind::Bytes(bytes) => self.instructions.run(Run { finish: self, bytes, sums, first, count }),
            // SAFETY, in both: the caller vouches for the elements.
            Kind::Sums => unsafe { self.out.cast::<i32>().add(first).copy_from_nonoverlapping(sums.as_ptr(), count) },
            &Kind::Floats(low, high) => unsafe { self.write_floats(&sums[..count], first, factor, [low, high]) },
        }
    }

    unsafe fn write_floats(&self, mut sums: &[i32], first: usize, factor: f32, [low, high]: [f32; 2]) {
        let mut out = unsafe { self.out.cast::<f32>().add(first) };
        let mut phase = first % self.period;
        self.instructions.vectorised(
            #[inline(always)]
            move || {
                while !sums.is_empty() {
                    let (run, rest) = sums.split_at(sums.len().min(self.period - phase));
                    let numbers = self.multipliers[phase..].iter().zip(&self.addends[phase..]);
                    for (index, (&sum, (multiplier, bias))) in run.iter().zip(numbers).enumerate() {
                        unsafe { out.add(index).write(clamp(sum as f32 * (factor * multiplier) + bias, low, high)) };
                    }
                    out = out.wrapping_add(run.len());
                    sums = rest;
                    phase = 0;
                }
            },
        );
    }
}

impl ToBytes<'_> {
    /// Computes again the bytes whose float is in doubt. The first is of the channel that `phase` stands for.
    #[inline(never)]
    fn settle(&self, sums: &[i32], floats: &[i32], phase: usize, out: &mut [u8]) {
        let ByteRange { zero_point, low, high, .. } = self.range;
        let multipliers = self.exact_multipliers;
        for (lane, _) in floats[..out.len()].iter().enumerate().filter(|(_, bits)| *bits & UPPER_FRACTION == 0) {
            let channel = (phase + lane) % self.channels;
            let sum = sums[lane];
            let steps = match self.rescaling {
                Rescaling::Single => nearest_even(sum as f32 * multipliers.words::<f32>()[channel]),
                Rescaling::Double => (f64::from(sum) * multipliers.words::<f64>()[channel]).round() as i32,
                Rescaling::FixedPoint => {
                    let (significands, exponents) = multipliers.words().split_at(self.channels);
                    Multiplier { significand: significands[channel], exponent: exponents[channel] }.apply(sum)
                }
            };
            out[lane] = steps.saturating_add(zero_point).max(low).min(high) as u8;
        }
    }
}

/// The nearest integer, with halves going to even, for a number that is then clamped to a byte.
#[inline(always)]
pub fn nearest_even(x: f32) -> i32 {
    /// Adding this leaves a number's nearest integer in the low bits.
    const ROUNDER: f32 = 12_582_912.0;
    (clamp(x, -512.0, 512.0) + ROUNDER).to_bits().wrapping_sub(ROUNDER.to_bits()).cast_signed()
}

/// A run of sums that become bytes. Only `Finish::write` makes one.
struct Run<'a> {
    finish: &'a Finish<'a>,
    bytes: &'a ToBytes<'a>,
    sums: &'a [i32],
    first: usize,
    count: usize,
}

impl IntegerKernel for Run<'_> {
    type Output = ();

    #[inline(always)]
    fn run<L: IntegerLanes, const ROWS: usize>(self) {
        let Self { finish, bytes, sums, first, count } = self;
        let group = 4 * L::WIDTH;
        let out = finish.out.wrapping_add(first);
        let mut floats = [0; SPARE_LANES];
        let mut last = [0; SPARE_LANES];
        let mut done = 0;
        while done < count {
            let phase = (first + done) % finish.period;
            let whole_groups = (count - done) / group;
            // SAFETY: the sums have a group to spare, and the caller of `write` vouches for `count` elements of `out`.
            unsafe {
                let to = if whole_groups > 0 { out.add(done) } else { last.as_mut_ptr() };
                let doubted = self.groups::<L>(sums.as_ptr().add(done), phase, whole_groups.max(1), to, &mut floats);
                if let Some(doubted) = doubted {
                    let skipped = doubted * group;
                    let written = std::slice::from_raw_parts_mut(to.add(skipped), group);
                    bytes.settle(&sums[done + skipped..], &floats, phase + skipped, written);
                }
                if whole_groups == 0 {
                    return out.add(done).copy_from_nonoverlapping(to, count - done);
                }
                done += doubted.map_or(whole_groups, |doubted| doubted + 1) * group;
            }
        }
    }
}

impl Run<'_> {
    /// Writes groups of four vectors. It stops after one that is in doubt, says which that is, and leaves its `floats`.
    /// It calls nothing, which would push its constants out of their registers.
    #[inline(always)]
    unsafe fn groups<L: IntegerLanes>(
        &self,
        sums: *const i32,
        mut phase: usize,
        groups: usize,
        out: *mut u8,
        floats: &mut [i32; SPARE_LANES],
    ) -> Option<usize> {
        let Finish { period, ref multipliers, ref addends, .. } = *self.finish;
        let ToBytes { range, ref for_negatives, .. } = *self.bytes;
        let flip = sign_bit(range.dtype);
        // Positive floats are ordered as their bits are, and negative ones come before them all.
        let bound = |byte: i32| L::splat((OFFSET + (byte + i32::from(flip)) as f32 + 0.5).to_bits().cast_signed());
        let low = bound(range.low);
        let high = bound(range.high);
        let treats_negatives_apart = !for_negatives.is_empty();
        let [multipliers, addends, for_negatives] = [multipliers.as_ptr(), addends.as_ptr(), for_negatives.as_ptr()];
        for group in 0..groups {
            let start = group.wrapping_mul(4 * L::WIDTH);
            let mut results = [low; 4];
            let mut least_fraction = high;
            unsafe {
                for (vector, addend) in results.iter_mut().enumerate() {
                    *addend = L::read(addends.add(phase).add(vector * L::WIDTH).cast());
                }
                if treats_negatives_apart {
                    for (vector, addend) in results.iter_mut().enumerate() {
                        let lane = vector * L::WIDTH;
                        let is_negative = L::read(sums.add(start).add(lane)).shift_right(31);
                        *addend =
                            addend.add_floats(is_negative.and(L::read(for_negatives.add(phase).add(lane).cast())));
                    }
                }
                for (vector, result) in results.iter_mut().enumerate() {
                    let lane = vector * L::WIDTH;
                    let sum = L::read(sums.add(start).add(lane));
                    let multiplier = L::read(multipliers.add(phase).add(lane).cast());
                    *result = result.add_float_product(sum.to_floats(), multiplier).max(low).min(high);
                    let fraction = result.and(L::splat(UPPER_FRACTION));
                    least_fraction = if vector == 0 { fraction } else { least_fraction.min(fraction) };
                }
            }
            let mut whole_parts = results;
            for whole in &mut whole_parts {
                *whole = whole.shift_right(FRACTION_BITS);
            }
            unsafe { L::write_bytes(whole_parts, flip, out.add(start)) };
            if least_fraction.has_zero() {
                for (vector, result) in results.into_iter().enumerate() {
                    unsafe { result.write(floats.as_mut_ptr().add(vector * L::WIDTH)) };
                }
                return Some(group);
            }
            phase = phase.wrapping_add(4 * L::WIDTH);
            if phase >= period {
                phase = phase.wrapping_sub(period);
            }
        }
        None
    }
}
