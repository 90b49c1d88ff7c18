//! Vectors of four lanes, for 64-bit Arm.

use std::arch::aarch64::*;
use std::arch::{asm, is_aarch64_feature_detected};

use super::Lanes;

// SAFETY, throughout: every processor of this architecture has NEON.
#[derive(Clone, Copy)]
pub struct Vector(float32x4_t);

impl Vector {
    #[inline(always)]
    fn of_integers(integers: uint32x4_t) -> Self {
        Self(unsafe { vreinterpretq_f32_u32(integers) })
    }

    #[inline(always)]
    fn integers(self) -> uint32x4_t {
        unsafe { vreinterpretq_u32_f32(self.0) }
    }
}

impl Lanes for Vector {
    const WIDTH: usize = 4;

    #[inline(always)]
    fn splat(x: f32) -> Self {
        Self(unsafe { vdupq_n_f32(x) })
    }

    #[inline(always)]
    unsafe fn read(from: *const f32) -> Self {
        Self(unsafe { from.cast::<float32x4_t>().read_unaligned() })
    }

    #[inline(always)]
    unsafe fn write(self, to: *mut f32) {
        unsafe { to.cast::<float32x4_t>().write_unaligned(self.0) }
    }

    #[inline(always)]
    fn add(self, other: Self) -> Self {
        Self(unsafe { vaddq_f32(self.0, other.0) })
    }

    #[inline(always)]
    fn sub(self, other: Self) -> Self {
        Self(unsafe { vsubq_f32(self.0, other.0) })
    }

    #[inline(always)]
    fn mul(self, other: Self) -> Self {
        Self(unsafe { vmulq_f32(self.0, other.0) })
    }

    #[inline(always)]
    fn div(self, other: Self) -> Self {
        Self(unsafe { vdivq_f32(self.0, other.0) })
    }

    #[inline(always)]
    fn add_product(self, a: Self, b: Self) -> Self {
        Self(unsafe { vfmaq_f32(self.0, a.0, b.0) })
    }

    #[inline(always)]
    fn max(self, other: Self) -> Self {
        Self(unsafe { vmaxq_f32(self.0, other.0) })
    }

    #[inline(always)]
    fn clamp(self, low: Self, high: Self) -> Self {
        Self(unsafe { vminq_f32(vmaxq_f32(self.0, low.0), high.0) })
    }

    #[inline(always)]
    fn sum(self) -> f32 {
        unsafe { vaddvq_f32(self.0) }
    }

    #[inline(always)]
    fn largest(self) -> f32 {
        unsafe { vmaxvq_f32(self.0) }
    }

    #[inline(always)]
    fn and(self, other: Self) -> Self {
        unsafe { Self::of_integers(vandq_u32(self.integers(), other.integers())) }
    }

    #[inline(always)]
    fn or(self, other: Self) -> Self {
        unsafe { Self::of_integers(vorrq_u32(self.integers(), other.integers())) }
    }

    #[inline(always)]
    fn shift_left(self, bits: u32) -> Self {
        unsafe { Self::of_integers(vshlq_u32(self.integers(), vdupq_n_s32(bits.cast_signed()))) }
    }

    #[inline(always)]
    fn shift_right(self, bits: u32) -> Self {
        unsafe { Self::of_integers(vshlq_u32(self.integers(), vdupq_n_s32(-bits.cast_signed()))) }
    }

    #[inline(always)]
    fn to_floats(self) -> Self {
        Self(unsafe { vcvtq_f32_s32(vreinterpretq_s32_f32(self.0)) })
    }

    #[inline(always)]
    fn add_pairs(self, a: Self, b: Self) -> Self {
        unsafe {
            let a = vreinterpretq_s16_f32(a.0);
            let b = vreinterpretq_s16_f32(b.0);
            let products = vpaddq_s32(vmull_s16(vget_low_s16(a), vget_low_s16(b)), vmull_high_s16(a, b));
            Self(vreinterpretq_f32_s32(vaddq_s32(vreinterpretq_s32_f32(self.0), products)))
        }
    }

    #[inline(always)]
    fn quad_bits() -> usize {
        // The instruction takes both sides as signed.
        if is_aarch64_feature_detected!("dotprod") { 7 } else { 0 }
    }

    #[inline(always)]
    fn add_quads(self, unsigned: Self, signed: Self) -> Self {
        let mut sums = self.0;
        // SAFETY: `quad_bits` has detected the extension. Its intrinsic is not stable.
        unsafe {
            asm!(
            ".arch_extension dotprod",
            "sdot {sums:v}.4s, {unsigned:v}.16b, {signed:v}.16b",
            sums = inout(vreg) sums,
            unsigned = in(vreg) unsigned.0,
            signed = in(vreg) signed.0,
            options(pure, nomem, nostack, preserves_flags),
            );
        }
        Self(sums)
    }

    #[inline(always)]
    fn shuffle_bytes(self, indices: Self) -> Self {
        Self(unsafe { vreinterpretq_f32_u8(vqtbl1q_u8(vreinterpretq_u8_f32(self.0), vreinterpretq_u8_f32(indices.0))) })
    }

    #[inline(always)]
    unsafe fn read_bytes(from: *const u8) -> Self {
        unsafe {
            Self::of_integers(vmovl_u16(vget_low_u16(vmovl_u8(vcreate_u8(from.cast::<u32>().read_unaligned().into())))))
        }
    }

    #[inline(always)]
    unsafe fn read_shorts(from: *const u16) -> Self {
        unsafe { Self::of_integers(vmovl_u16(vld1_u16(from))) }
    }

    #[inline(always)]
    unsafe fn write_bytes(self, to: *mut u8) {
        let lowest = self.shuffle_bytes(Self::splat_bits(0x0c08_0400));
        unsafe { to.cast::<u32>().write_unaligned(vgetq_lane_u32::<0>(lowest.integers())) }
    }
}
