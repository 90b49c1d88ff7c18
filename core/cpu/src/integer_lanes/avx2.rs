//! Vectors of 8 lanes, for x86-64 with AVX2.
//!
//! AVX2's products of bytes saturate. So without AVX-VNNI, the bytes are widened to 16 bits.

use std::arch::x86_64::*;

use super::{IntegerKernel, IntegerLanes};

#[target_feature(enable = "avx2,fma")]
pub fn run<K: IntegerKernel>(kernel: K) -> K::Output {
    kernel.run::<Vector<false>, 6>()
}

#[target_feature(enable = "avx2,fma,avxvnni")]
pub fn run_with_vnni<K: IntegerKernel>(kernel: K) -> K::Output {
    kernel.run::<Vector<true>, 6>()
}

// SAFETY, throughout: only the two functions above name this type.
#[derive(Clone, Copy)]
struct Vector<const HAS_VNNI: bool>(__m256i);

impl<const HAS_VNNI: bool> IntegerLanes for Vector<HAS_VNNI> {
    const WIDTH: usize = 8;
    const DEPTH: usize = if HAS_VNNI { 4 } else { 2 };
    const PANEL_VECTORS: usize = 2;

    #[inline(always)]
    fn splat(x: i32) -> Self {
        Self(unsafe { _mm256_set1_epi32(x) })
    }

    #[inline(always)]
    unsafe fn read(from: *const i32) -> Self {
        Self(unsafe { _mm256_loadu_si256(from.cast()) })
    }

    #[inline(always)]
    unsafe fn write(self, to: *mut i32) {
        unsafe { _mm256_storeu_si256(to.cast(), self.0) }
    }

    #[inline(always)]
    unsafe fn read_weights(from: *const i8) -> Self {
        unsafe {
            if HAS_VNNI { Self::read(from.cast()) } else { Self(_mm256_cvtepi8_epi16(_mm_loadu_si128(from.cast()))) }
        }
    }

    #[inline(always)]
    fn add_dot(self, data: Self, weights: Self) -> Self {
        Self(unsafe {
            if HAS_VNNI {
                _mm256_dpbusd_avx_epi32(self.0, data.0, weights.0)
            } else {
                _mm256_add_epi32(self.0, _mm256_madd_epi16(data.0, weights.0))
            }
        })
    }

    #[inline(always)]
    fn and(self, other: Self) -> Self {
        Self(unsafe { _mm256_and_si256(self.0, other.0) })
    }

    #[inline(always)]
    fn min(self, other: Self) -> Self {
        Self(unsafe { _mm256_min_epi32(self.0, other.0) })
    }

    #[inline(always)]
    fn max(self, other: Self) -> Self {
        Self(unsafe { _mm256_max_epi32(self.0, other.0) })
    }

    #[inline(always)]
    fn shift_right(self, bits: u32) -> Self {
        Self(unsafe { _mm256_srav_epi32(self.0, _mm256_set1_epi32(bits as i32)) })
    }

    #[inline(always)]
    fn has_zero(self) -> bool {
        unsafe { _mm256_movemask_epi8(_mm256_cmpeq_epi32(self.0, _mm256_setzero_si256())) != 0 }
    }

    #[inline(always)]
    fn to_floats(self) -> Self {
        Self(unsafe { _mm256_castps_si256(_mm256_cvtepi32_ps(self.0)) })
    }

    #[inline(always)]
    fn add_float_product(self, a: Self, b: Self) -> Self {
        Self(unsafe {
            _mm256_castps_si256(_mm256_fmadd_ps(
                _mm256_castsi256_ps(a.0),
                _mm256_castsi256_ps(b.0),
                _mm256_castsi256_ps(self.0),
            ))
        })
    }

    #[inline(always)]
    fn add_floats(self, other: Self) -> Self {
        Self(unsafe { _mm256_castps_si256(_mm256_add_ps(_mm256_castsi256_ps(self.0), _mm256_castsi256_ps(other.0))) })
    }

    #[inline(always)]
    unsafe fn write_bytes(vectors: [Self; 4], flip: u8, to: *mut u8) {
        unsafe {
            let low_bytes = _mm256_set1_epi16(0xff);
            // A lane is below 2^16, so packing it to 16 bits does not saturate.
            let first = _mm256_and_si256(_mm256_packus_epi32(vectors[0].0, vectors[1].0), low_bytes);
            let second = _mm256_and_si256(_mm256_packus_epi32(vectors[2].0, vectors[3].0), low_bytes);
            // Packing works within each 128 bits, which leaves the words out of order.
            let bytes = _mm256_permutevar8x32_epi32(
                _mm256_packus_epi16(first, second),
                _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7),
            );
            _mm256_storeu_si256(to.cast(), _mm256_xor_si256(bytes, _mm256_set1_epi8(flip as i8)));
        }
    }

    #[inline(always)]
    unsafe fn interleave(lines: [*const u8; 4], flip: i32, to: *mut i32) {
        unsafe {
            // Unpacking works within each 128 bits, so the words of each line are first dealt out among those.
            let order = _mm256_setr_epi32(0, 2, 4, 6, 1, 3, 5, 7);
            let mut dealt = [order; 4];
            for (dealt, line) in dealt.iter_mut().zip(lines) {
                *dealt = _mm256_permutevar8x32_epi32(_mm256_loadu_si256(line.cast()), order);
            }
            let [a, b, c, d] = dealt;
            let low = [_mm256_unpacklo_epi8(a, b), _mm256_unpacklo_epi8(c, d)];
            let high = [_mm256_unpackhi_epi8(a, b), _mm256_unpackhi_epi8(c, d)];
            let flip = _mm256_set1_epi32(flip);
            for (half, [first, second]) in [low, high].into_iter().enumerate() {
                let to = to.add(2 * half * Self::WIDTH);
                Self(_mm256_xor_si256(_mm256_unpacklo_epi16(first, second), flip)).write(to);
                Self(_mm256_xor_si256(_mm256_unpackhi_epi16(first, second), flip)).write(to.add(Self::WIDTH));
            }
        }
    }

    #[inline(always)]
    fn prefetch(address: *const i8) {
        unsafe { _mm_prefetch::<_MM_HINT_T0>(address) }
    }
}
