//! Vectors of four lanes, for 64-bit ARM. Without `sdot`, the bytes are widened to 16 bits.

use std::arch::aarch64::*;
use std::arch::asm;

use super::IntegerLanes;

// SAFETY, throughout: every processor of this architecture has NEON, and `HAS_DOT` is set only once that is detected.
#[derive(Clone, Copy)]
pub struct Vector<const HAS_DOT: bool>(int32x4_t);

impl<const HAS_DOT: bool> IntegerLanes for Vector<HAS_DOT> {
    const WIDTH: usize = 4;
    const DEPTH: usize = if HAS_DOT { 4 } else { 2 };
    const PANEL_VECTORS: usize = 4;

    #[inline(always)]
    fn splat(x: i32) -> Self {
        Self(unsafe { vdupq_n_s32(x) })
    }

    #[inline(always)]
    unsafe fn read(from: *const i32) -> Self {
        Self(unsafe { vld1q_s32(from) })
    }

    #[inline(always)]
    unsafe fn write(self, to: *mut i32) {
        unsafe { vst1q_s32(to, self.0) }
    }

    #[inline(always)]
    unsafe fn read_weights(from: *const i8) -> Self {
        Self(unsafe {
            if HAS_DOT { vreinterpretq_s32_s8(vld1q_s8(from)) } else { vreinterpretq_s32_s16(vmovl_s8(vld1_s8(from))) }
        })
    }

    #[inline(always)]
    fn add_dot(self, data: Self, weights: Self) -> Self {
        if HAS_DOT {
            let mut sums = self.0;
            // Stable Rust has no function for this instruction.
            unsafe {
                asm!(".arch_extension dotprod", "sdot {0:v}.4s, {1:v}.16b, {2:v}.16b", inout(vreg) sums, in(vreg) data.0, in(vreg) weights.0, options(pure, nomem, nostack, preserves_flags));
            }
            return Self(sums);
        }
        unsafe {
            let data = vreinterpretq_s16_s32(data.0);
            let weights = vreinterpretq_s16_s32(weights.0);
            // An unsigned byte times a signed one fits 16 bits.
            Self(vpadalq_s16(self.0, vmulq_s16(data, weights)))
        }
    }

    #[inline(always)]
    fn and(self, other: Self) -> Self {
        Self(unsafe { vandq_s32(self.0, other.0) })
    }

    #[inline(always)]
    fn min(self, other: Self) -> Self {
        Self(unsafe { vminq_s32(self.0, other.0) })
    }

    #[inline(always)]
    fn max(self, other: Self) -> Self {
        Self(unsafe { vmaxq_s32(self.0, other.0) })
    }

    #[inline(always)]
    fn shift_right(self, bits: u32) -> Self {
        Self(unsafe { vshlq_s32(self.0, vdupq_n_s32(-(bits as i32))) })
    }

    #[inline(always)]
    fn has_zero(self) -> bool {
        unsafe { vminvq_u32(vreinterpretq_u32_s32(self.0)) == 0 }
    }

    #[inline(always)]
    fn to_floats(self) -> Self {
        Self(unsafe { vreinterpretq_s32_f32(vcvtq_f32_s32(self.0)) })
    }

    #[inline(always)]
    fn add_float_product(self, a: Self, b: Self) -> Self {
        Self(unsafe {
            vreinterpretq_s32_f32(vfmaq_f32(
                vreinterpretq_f32_s32(self.0),
                vreinterpretq_f32_s32(a.0),
                vreinterpretq_f32_s32(b.0),
            ))
        })
    }

    #[inline(always)]
    fn add_floats(self, other: Self) -> Self {
        Self(unsafe { vreinterpretq_s32_f32(vaddq_f32(vreinterpretq_f32_s32(self.0), vreinterpretq_f32_s32(other.0))) })
    }

    #[inline(always)]
    unsafe fn write_bytes(vectors: [Self; 4], flip: u8, to: *mut u8) {
        unsafe {
            let first = vmovn_high_s32(vmovn_s32(vectors[0].0), vectors[1].0);
            let second = vmovn_high_s32(vmovn_s32(vectors[2].0), vectors[3].0);
            vst1q_s8(to.cast(), veorq_s8(vmovn_high_s16(vmovn_s16(first), second), vdupq_n_s8(flip as i8)));
        }
    }

    #[inline(always)]
    unsafe fn interleave(lines: [*const u8; 4], flip: i32, to: *mut i32) {
        unsafe {
            let line = |index: usize| veorq_u8(vld1q_u8(lines[index]), vdupq_n_u8(flip.to_le_bytes()[index]));
            vst4q_u8(to.cast(), uint8x16x4_t(line(0), line(1), line(2), line(3)));
        }
    }
}
