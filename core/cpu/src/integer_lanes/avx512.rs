//! Vectors of 16 lanes, for x86-64 with AVX-512 VNNI.

use std::arch::x86_64::*;

use super::{IntegerKernel, IntegerLanes};

#[target_feature(enable = "avx512bw,avx512vl,avx512vnni")]
pub fn run<K: IntegerKernel>(kernel: K) -> K::Output {
    kernel.run::<Vector, 6>()
}

// SAFETY, throughout: only `run` names this type.
#[derive(Clone, Copy)]
struct Vector(__m512i);

impl IntegerLanes for Vector {
    const WIDTH: usize = 16;
    const DEPTH: usize = 4;
    const PANEL_VECTORS: usize = 4;

    #[inline(always)]
    fn splat(x: i32) -> Self {
        Self(unsafe { _mm512_set1_epi32(x) })
    }

    #[inline(always)]
    unsafe fn read(from: *const i32) -> Self {
        Self(unsafe { _mm512_loadu_si512(from.cast()) })
    }

    #[inline(always)]
    unsafe fn write(self, to: *mut i32) {
        unsafe { _mm512_storeu_si512(to.cast(), self.0) }
    }

    #[inline(always)]
    unsafe fn read_weights(from: *const i8) -> Self {
        unsafe { Self::read(from.cast()) }
    }

    #[inline(always)]
    fn add_dot(self, data: Self, weights: Self) -> Self {
        Self(unsafe { _mm512_dpbusd_epi32(self.0, data.0, weights.0) })
    }

    #[inline(always)]
    fn and(self, other: Self) -> Self {
        Self(unsafe { _mm512_and_si512(self.0, other.0) })
    }

    #[inline(always)]
    fn min(self, other: Self) -> Self {
        Self(unsafe { _mm512_min_epi32(self.0, other.0) })
    }

    #[inline(always)]
    fn max(self, other: Self) -> Self {
        Self(unsafe { _mm512_max_epi32(self.0, other.0) })
    }

    #[inline(always)]
    fn shift_right(self, bits: u32) -> Self {
        Self(unsafe { _mm512_srav_epi32(self.0, _mm512_set1_epi32(bits as i32)) })
    }

    #[inline(always)]
    fn has_zero(self) -> bool {
        unsafe { _mm512_testn_epi32_mask(self.0, self.0) != 0 }
    }

    #[inline(always)]
    fn to_floats(self) -> Self {
        Self(unsafe { _mm512_castps_si512(_mm512_cvtepi32_ps(self.0)) })
    }

    #[inline(always)]
    fn add_float_product(self, a: Self, b: Self) -> Self {
        Self(unsafe {
            _mm512_castps_si512(_mm512_fmadd_ps(
                _mm512_castsi512_ps(a.0),
                _mm512_castsi512_ps(b.0),
                _mm512_castsi512_ps(self.0),
            ))
        })
    }

    #[inline(always)]
    fn add_floats(self, other: Self) -> Self {
        Self(unsafe { _mm512_castps_si512(_mm512_add_ps(_mm512_castsi512_ps(self.0), _mm512_castsi512_ps(other.0))) })
    }

    #[inline(always)]
    unsafe fn write_bytes(vectors: [Self; 4], flip: u8, to: *mut u8) {
        unsafe {
            let low_bytes = _mm512_set1_epi16(0xff);
            // A lane is below 2^16, so packing it to 16 bits does not saturate.
            let first = _mm512_and_si512(_mm512_packus_epi32(vectors[0].0, vectors[1].0), low_bytes);
            let second = _mm512_and_si512(_mm512_packus_epi32(vectors[2].0, vectors[3].0), low_bytes);
            // Packing works within each 128 bits, which leaves the words out of order.
            let bytes = _mm512_permutexvar_epi32(
                _mm512_setr_epi32(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15),
                _mm512_packus_epi16(first, second),
            );
            _mm512_storeu_si512(to.cast(), _mm512_xor_si512(bytes, _mm512_set1_epi8(flip as i8)));
        }
    }

    #[inline(always)]
    unsafe fn interleave(lines: [*const u8; 4], flip: i32, to: *mut i32) {
        unsafe {
            // Unpacking works within each 128 bits, so the words of each line are first dealt out among those.
            let order = _mm512_setr_epi32(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15);
            let mut dealt = [order; 4];
            for (dealt, line) in dealt.iter_mut().zip(lines) {
                *dealt = _mm512_permutexvar_epi32(order, _mm512_loadu_si512(line.cast()));
            }
            let [a, b, c, d] = dealt;
            let low = [_mm512_unpacklo_epi8(a, b), _mm512_unpacklo_epi8(c, d)];
            let high = [_mm512_unpackhi_epi8(a, b), _mm512_unpackhi_epi8(c, d)];
            let flip = _mm512_set1_epi32(flip);
            for (half, [first, second]) in [low, high].into_iter().enumerate() {
                let to = to.add(2 * half * Self::WIDTH);
                Self(_mm512_xor_si512(_mm512_unpacklo_epi16(first, second), flip)).write(to);
                Self(_mm512_xor_si512(_mm512_unpackhi_epi16(first, second), flip)).write(to.add(Self::WIDTH));
            }
        }
    }

    #[inline(always)]
    fn prefetch(address: *const i8) {
        unsafe { _mm_prefetch::<_MM_HINT_T0>(address) }
    }
}
