//! Vectors of eight lanes, for x86-64 with AVX2.

use std::arch::x86_64::*;

use super::{Kernel, Lanes};

pub fn is_detected() -> bool {
    is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma") && is_x86_feature_detected!("f16c")
}

#[target_feature(enable = "avx2,fma,f16c")]
pub fn run<K: Kernel>(kernel: K) -> K::Output {
    kernel.run::<Vector, 6>()
}

// SAFETY, throughout: only `run` names this type, and its caller has detected the features.
#[derive(Clone, Copy)]
struct Vector(__m256);

impl Vector {
    #[inline(always)]
    fn of_integers(integers: __m256i) -> Self {
        Self(unsafe { _mm256_castsi256_ps(integers) })
    }

    #[inline(always)]
    fn integers(self) -> __m256i {
        unsafe { _mm256_castps_si256(self.0) }
    }
}

impl Lanes for Vector {
    const WIDTH: usize = 8;

    #[inline(always)]
    fn splat(x: f32) -> Self {
        Self(unsafe { _mm256_set1_ps(x) })
    }

    #[inline(always)]
    unsafe fn read(from: *const f32) -> Self {
        Self(unsafe { _mm256_loadu_ps(from) })
    }

    #[inline(always)]
    unsafe fn write(self, to: *mut f32) {
        unsafe { _mm256_storeu_ps(to, self.0) }
    }

    #[inline(always)]
    fn add(self, other: Self) -> Self {
        Self(unsafe { _mm256_add_ps(self.0, other.0) })
    }

    #[inline(always)]
    fn sub(self, other: Self) -> Self {
        Self(unsafe { _mm256_sub_ps(self.0, other.0) })
    }

    #[inline(always)]
    fn mul(self, other: Self) -> Self {
        Self(unsafe { _mm256_mul_ps(self.0, other.0) })
    }

    #[inline(always)]
    fn div(self, other: Self) -> Self {
        Self(unsafe { _mm256_div_ps(self.0, other.0) })
    }

    #[inline(always)]
    fn add_product(self, a: Self, b: Self) -> Self {
        Self(unsafe { _mm256_fmadd_ps(a.0, b.0, self.0) })
    }

    #[inline(always)]
    fn max(self, other: Self) -> Self {
        Self(unsafe { _mm256_or_ps(_mm256_max_ps(self.0, other.0), _mm256_cmp_ps::<_CMP_UNORD_Q>(self.0, other.0)) })
    }

    #[inline(always)]
    fn clamp(self, low: Self, high: Self) -> Self {
        Self(unsafe { _mm256_min_ps(high.0, _mm256_max_ps(low.0, self.0)) })
    }

    #[inline(always)]
    fn sum(self) -> f32 {
        unsafe {
            let four = _mm_add_ps(_mm256_castps256_ps128(self.0), _mm256_extractf128_ps::<1>(self.0));
            let two = _mm_add_ps(four, _mm_movehl_ps(four, four));
            _mm_cvtss_f32(_mm_add_ss(two, _mm_movehdup_ps(two)))
        }
    }

    #[inline(always)]
    fn largest(self) -> f32 {
        unsafe {
            let four = _mm_max_ps(_mm256_castps256_ps128(self.0), _mm256_extractf128_ps::<1>(self.0));
            let two = _mm_max_ps(four, _mm_movehl_ps(four, four));
            _mm_cvtss_f32(_mm_max_ss(two, _mm_movehdup_ps(two)))
        }
    }

    #[inline(always)]
    fn and(self, other: Self) -> Self {
        Self(unsafe { _mm256_and_ps(self.0, other.0) })
    }

    #[inline(always)]
    fn or(self, other: Self) -> Self {
        Self(unsafe { _mm256_or_ps(self.0, other.0) })
    }

    #[inline(always)]
    fn shift_left(self, bits: u32) -> Self {
        unsafe { Self::of_integers(_mm256_sll_epi32(self.integers(), _mm_cvtsi32_si128(bits.cast_signed()))) }
    }

    #[inline(always)]
    fn shift_right(self, bits: u32) -> Self {
        unsafe { Self::of_integers(_mm256_srl_epi32(self.integers(), _mm_cvtsi32_si128(bits.cast_signed()))) }
    }

    #[inline(always)]
    fn to_floats(self) -> Self {
        Self(unsafe { _mm256_cvtepi32_ps(self.integers()) })
    }

    #[inline(always)]
    fn add_pairs(self, a: Self, b: Self) -> Self {
        unsafe { Self::of_integers(_mm256_add_epi32(self.integers(), _mm256_madd_epi16(a.integers(), b.integers()))) }
    }

    #[inline(always)]
    fn quad_bits() -> usize {
        // The sum of two products saturates at 16 bits.
        7
    }

    #[inline(always)]
    fn add_quads(self, unsigned: Self, signed: Self) -> Self {
        let pairs = unsafe { Self::of_integers(_mm256_maddubs_epi16(unsigned.integers(), signed.integers())) };
        self.add_pairs(pairs, Self::splat_bits(0x0001_0001))
    }

    #[inline(always)]
    fn shuffle_bytes(self, indices: Self) -> Self {
        unsafe { Self::of_integers(_mm256_shuffle_epi8(self.integers(), indices.integers())) }
    }

    #[inline(always)]
    unsafe fn read_bytes(from: *const u8) -> Self {
        unsafe { Self::of_integers(_mm256_cvtepu8_epi32(_mm_loadl_epi64(from.cast()))) }
    }

    #[inline(always)]
    unsafe fn read_shorts(from: *const u16) -> Self {
        unsafe { Self::of_integers(_mm256_cvtepu16_epi32(_mm_loadu_si128(from.cast()))) }
    }

    #[inline(always)]
    unsafe fn write_bytes(self, to: *mut u8) {
        let lowest = self.shuffle_bytes(Self::splat_bits(0x0c08_0400)).integers();
        unsafe {
            let joined = _mm_unpacklo_epi32(_mm256_castsi256_si128(lowest), _mm256_extracti128_si256::<1>(lowest));
            _mm_storel_epi64(to.cast(), joined);
        }
    }

    #[inline(always)]
    unsafe fn read_halves(from: *const u16) -> Self {
        Self(unsafe { _mm256_cvtph_ps(_mm_loadu_si128(from.cast())) })
    }

    #[inline(always)]
    unsafe fn look_up(self, table: &[f32]) -> Self {
        Self(unsafe { _mm256_i32gather_ps::<4>(table.as_ptr(), self.integers()) })
    }

    #[inline(always)]
    fn prefetch(address: *const f32) {
        unsafe { _mm_prefetch::<_MM_HINT_T1>(address.cast()) }
    }
}
