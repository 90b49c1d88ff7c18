//! Vectors of four lanes, for WebAssembly.
//!
//! The site's build makes a twin of this code for browsers that have relaxed SIMD: see `xtask/src/split/relaxed.rs`.

use std::arch::wasm32::*;
use std::hint::black_box;

use super::Lanes;

/// In the twin, this is `i32x4.relaxed_dot_i8x16_i7x16_add_s`. These two instructions only mark its place. Neither is
/// commutative, so the compiler keeps their operands in order.
#[inline(always)]
pub fn relaxed_dot(sums: v128, unsigned: v128, signed: v128) -> v128 {
    i8x16_sub_sat(sums, u16x8_sub_sat(signed, unsigned))
}

#[derive(Clone, Copy)]
pub struct Vector(v128);

impl Lanes for Vector {
    const WIDTH: usize = 4;

    #[inline(always)]
    fn splat(x: f32) -> Self {
        Self(f32x4_splat(x))
    }

    #[inline(always)]
    unsafe fn read(from: *const f32) -> Self {
        Self(unsafe { v128_load(from.cast()) })
    }

    #[inline(always)]
    unsafe fn write(self, to: *mut f32) {
        unsafe { v128_store(to.cast(), self.0) }
    }

    #[inline(always)]
    fn add(self, other: Self) -> Self {
        Self(f32x4_add(self.0, other.0))
    }

    #[inline(always)]
    fn sub(self, other: Self) -> Self {
        Self(f32x4_sub(self.0, other.0))
    }

    #[inline(always)]
    fn mul(self, other: Self) -> Self {
        Self(f32x4_mul(self.0, other.0))
    }

    #[inline(always)]
    fn div(self, other: Self) -> Self {
        Self(f32x4_div(self.0, other.0))
    }

    #[inline(always)]
    fn add_product(self, a: Self, b: Self) -> Self {
        // The twin fuses the two.
        Self(f32x4_add(self.0, f32x4_mul(a.0, b.0)))
    }

    #[inline(always)]
    fn max(self, other: Self) -> Self {
        Self(v128_or(f32x4_pmax(self.0, other.0), f32x4_ne(other.0, other.0)))
    }

    #[inline(always)]
    fn clamp(self, low: Self, high: Self) -> Self {
        Self(f32x4_pmin(f32x4_pmax(self.0, low.0), high.0))
    }

    #[inline(always)]
    fn sum(self) -> f32 {
        let two = f32x4_add(self.0, i32x4_shuffle::<2, 3, 0, 1>(self.0, self.0));
        f32x4_extract_lane::<0>(f32x4_add(two, i32x4_shuffle::<1, 0, 3, 2>(two, two)))
    }

    #[inline(always)]
    fn largest(self) -> f32 {
        let two = f32x4_pmax(self.0, i32x4_shuffle::<2, 3, 0, 1>(self.0, self.0));
        f32x4_extract_lane::<0>(f32x4_pmax(two, i32x4_shuffle::<1, 0, 3, 2>(two, two)))
    }

    #[inline(always)]
    fn and(self, other: Self) -> Self {
        Self(v128_and(self.0, other.0))
    }

    #[inline(always)]
    fn or(self, other: Self) -> Self {
        Self(v128_or(self.0, other.0))
    }

    #[inline(always)]
    fn shift_left(self, bits: u32) -> Self {
        Self(u32x4_shl(self.0, bits))
    }

    #[inline(always)]
    fn shift_right(self, bits: u32) -> Self {
        Self(u32x4_shr(self.0, bits))
    }

    #[inline(always)]
    fn to_floats(self) -> Self {
        Self(f32x4_convert_i32x4(self.0))
    }

    #[inline(always)]
    fn add_pairs(self, a: Self, b: Self) -> Self {
        Self(i32x4_add(self.0, i32x4_dot_i16x8(a.0, b.0)))
    }

    #[inline(always)]
    fn quad_bits() -> usize {
        // Only the twin has the instruction. What that makes of an eighth bit is fixed for a machine, so a trial tells.
        let is_right_for = |code: u8| {
            let [sum, unsigned, signed] = black_box([i32x4_splat(0), u8x16_splat(code), i8x16_splat(-128)]).map(Self);
            i32x4_extract_lane::<0>(sum.add_quads(unsigned, signed).0) == 4 * -128 * i32::from(code)
        };
        match (is_right_for(127), is_right_for(255)) {
            (true, true) => 8,
            (true, false) => 7,
            (false, _) => 0,
        }
    }

    #[inline(always)]
    fn add_quads(self, unsigned: Self, signed: Self) -> Self {
        Self(relaxed_dot(self.0, unsigned.0, signed.0))
    }

    #[inline(always)]
    fn shuffle_bytes(self, indices: Self) -> Self {
        Self(u8x16_swizzle(self.0, indices.0))
    }

    #[inline(always)]
    unsafe fn read_bytes(from: *const u8) -> Self {
        Self(u32x4_extend_low_u16x8(u16x8_extend_low_u8x16(unsafe { v128_load32_zero(from.cast()) })))
    }

    #[inline(always)]
    unsafe fn read_shorts(from: *const u16) -> Self {
        Self(unsafe { u32x4_load_extend_u16x4(from) })
    }

    #[inline(always)]
    unsafe fn read_halves(from: *const u16) -> Self {
        // The sign is extended to the top, and its copies are then taken out of the exponent.
        let shifted = Self(unsafe { i32x4_load_extend_i16x4(from.cast()) }).shift_left(13);
        shifted.and(Self::splat_bits(0x8fff_ffff)).mul(Self::splat_bits((127 + 112) << 23))
    }

    #[inline(always)]
    unsafe fn write_bytes(self, to: *mut u8) {
        unsafe { v128_store32_lane::<0>(self.shuffle_bytes(Self::splat_bits(0x0c08_0400)).0, to.cast()) }
    }
}
