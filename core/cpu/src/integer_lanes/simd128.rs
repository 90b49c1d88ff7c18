//! Vectors of four lanes, for WebAssembly.
//!
//! The relaxed dot product is defined for only seven bits of the data. What it makes of the eighth is fixed for a
//! machine: x86's VNNI reads it as unsigned, ARM's `sdot` as signed, and older x86 saturates. So a trial tells whether it
//! is exact. If it is not, the bytes are widened to 16 bits, which is as fast as two products of seven bits would be.

use std::arch::wasm32::*;
use std::hint::black_box;

use super::IntegerLanes;
use crate::simd::relaxed_dot;

/// Whether the relaxed dot product is there, and is exact for data that holds this extreme byte.
pub fn is_relaxed_dot_exact(data: i32) -> bool {
    [i8::MIN, i8::MAX].into_iter().all(|weight| {
        let [sum, bytes, weights] = black_box([i32x4_splat(1), u8x16_splat(data as u8), i8x16_splat(weight)]);
        i32x4_extract_lane::<0>(relaxed_dot(sum, bytes, weights)) == 1 + 4 * data * i32::from(weight)
    })
}

#[derive(Clone, Copy)]
pub struct Vector<const IS_RELAXED: bool>(v128);

impl<const IS_RELAXED: bool> IntegerLanes for Vector<IS_RELAXED> {
    const WIDTH: usize = 4;
    const DEPTH: usize = if IS_RELAXED { 4 } else { 2 };
    const PANEL_VECTORS: usize = 2;

    #[inline(always)]
    fn splat(x: i32) -> Self {
        Self(i32x4_splat(x))
    }

    #[inline(always)]
    unsafe fn read(from: *const i32) -> Self {
        Self(unsafe { v128_load(from.cast()) })
    }

    #[inline(always)]
    unsafe fn write(self, to: *mut i32) {
        unsafe { v128_store(to.cast(), self.0) }
    }

    #[inline(always)]
    unsafe fn read_weights(from: *const i8) -> Self {
        Self(unsafe { if IS_RELAXED { v128_load(from.cast()) } else { i16x8_load_extend_i8x8(from) } })
    }

    #[inline(always)]
    fn add_dot(self, data: Self, weights: Self) -> Self {
        Self(if IS_RELAXED {
            relaxed_dot(self.0, data.0, weights.0)
        } else {
            i32x4_add(self.0, i32x4_dot_i16x8(data.0, weights.0))
        })
    }

    #[inline(always)]
    fn and(self, other: Self) -> Self {
        Self(v128_and(self.0, other.0))
    }

    #[inline(always)]
    fn min(self, other: Self) -> Self {
        Self(i32x4_min(self.0, other.0))
    }

    #[inline(always)]
    fn max(self, other: Self) -> Self {
        Self(i32x4_max(self.0, other.0))
    }

    #[inline(always)]
    fn shift_right(self, bits: u32) -> Self {
        Self(i32x4_shr(self.0, bits))
    }

    #[inline(always)]
    fn has_zero(self) -> bool {
        !i32x4_all_true(self.0)
    }

    #[inline(always)]
    fn to_floats(self) -> Self {
        Self(f32x4_convert_i32x4(self.0))
    }

    #[inline(always)]
    fn add_float_product(self, a: Self, b: Self) -> Self {
        Self(f32x4_add(self.0, f32x4_mul(a.0, b.0)))
    }

    #[inline(always)]
    fn add_floats(self, other: Self) -> Self {
        Self(f32x4_add(self.0, other.0))
    }

    #[inline(always)]
    unsafe fn write_bytes(vectors: [Self; 4], flip: u8, to: *mut u8) {
        // The compiler turns the instructions that narrow lanes into many more, or even moves the bytes one by one.
        let [a, b, c, d] = vectors.map(|vector| v128_and(vector.0, u32x4_splat(0xff)));
        let by_lane = v128_or(v128_or(a, u32x4_shl(b, 8)), v128_or(u32x4_shl(c, 16), u32x4_shl(d, 24)));
        let bytes = u8x16_shuffle::<0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15>(by_lane, by_lane);
        unsafe { v128_store(to.cast(), v128_xor(bytes, u8x16_splat(flip))) }
    }

    #[inline(always)]
    unsafe fn interleave(lines: [*const u8; 4], flip: i32, to: *mut i32) {
        let [a, b, c, d] = unsafe {
            [
                v128_load(lines[0].cast()),
                v128_load(lines[1].cast()),
                v128_load(lines[2].cast()),
                v128_load(lines[3].cast()),
            ]
        };
        let low = |a, b| u8x16_shuffle::<0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23>(a, b);
        let high = |a, b| u8x16_shuffle::<8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31>(a, b);
        let write =
            |vector: usize, words| unsafe { Self(v128_xor(words, i32x4_splat(flip))).write(to.add(4 * vector)) };
        write(0, u16x8_shuffle::<0, 8, 1, 9, 2, 10, 3, 11>(low(a, b), low(c, d)));
        write(1, u16x8_shuffle::<4, 12, 5, 13, 6, 14, 7, 15>(low(a, b), low(c, d)));
        write(2, u16x8_shuffle::<0, 8, 1, 9, 2, 10, 3, 11>(high(a, b), high(c, d)));
        write(3, u16x8_shuffle::<4, 12, 5, 13, 6, 14, 7, 15>(high(a, b), high(c, d)));
    }
}
