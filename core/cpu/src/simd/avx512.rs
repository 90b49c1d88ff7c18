//! Vectors of sixteen lanes, for x86-64 with AVX-512 and its integer dot products.

use std::arch::x86_64::*;

use super::{Kernel, Lanes};

pub fn is_detected() -> bool {
    super::avx2::is_detected()
        && is_x86_feature_detected!("avx512f")
        && is_x86_feature_detected!("avx512bw")
        && is_x86_feature_detected!("avx512dq")
        && is_x86_feature_detected!("avx512vl")
        && is_x86_feature_detected!("avx512vnni")
}

#[target_feature(enable = "avx512f,avx512bw,avx512dq,avx512vl,avx512vnni")]
pub fn run<K: Kernel>(kernel: K) -> K::Output {
    kernel.run::<Vector, 12>()
}

// SAFETY, throughout: only `run` names this type, and its caller has detected the features.
#[derive(Clone, Copy)]
struct Vector(__m512);

impl Vector {
    #[inline(always)]
    fn of_integers(integers: __m512i) -> Self {
        Self(unsafe { _mm512_castsi512_ps(integers) })
    }

    #[inline(always)]
    fn integers(self) -> __m512i {
        unsafe { _mm512_castps_si512(self.0) }
    }
}

/// The mask of the first `count` lanes.
#[inline(always)]
fn first_lanes(count: usize) -> __mmask16 {
    !(u32::MAX << count) as __mmask16
}

impl Lanes for Vector {
    const WIDTH: usize = 16;
    const PANEL_VECTORS: usize = 4;
    const HAS_MASKS: bool = true;

    #[inline(always)]
    fn splat(x: f32) -> Self {
        Self(unsafe { _mm512_set1_ps(x) })
    }

    #[inline(always)]
    unsafe fn read(from: *const f32) -> Self {
        Self(unsafe { _mm512_loadu_ps(from) })
    }

    #[inline(always)]
    unsafe fn write(self, to: *mut f32) {
        unsafe { _mm512_storeu_ps(to, self.0) }
    }

    #[inline(always)]
    fn add(self, other: Self) -> Self {
        Self(unsafe { _mm512_add_ps(self.0, other.0) })
    }

    #[inline(always)]
    fn sub(self, other: Self) -> Self {
        Self(unsafe { _mm512_sub_ps(self.0, other.0) })
    }

    #[inline(always)]
    fn mul(self, other: Self) -> Self {
        Self(unsafe { _mm512_mul_ps(self.0, other.0) })
    }

    #[inline(always)]
    fn div(self, other: Self) -> Self {
        Self(unsafe { _mm512_div_ps(self.0, other.0) })
    }

    #[inline(always)]
    fn add_product(self, a: Self, b: Self) -> Self {
        Self(unsafe { _mm512_fmadd_ps(a.0, b.0, self.0) })
    }

    #[inline(always)]
    fn max(self, other: Self) -> Self {
        // Where either is NaN, the maximum gives its second operand.
        Self(unsafe { _mm512_mask_max_ps(self.0, _mm512_cmp_ps_mask::<_CMP_ORD_Q>(self.0, self.0), self.0, other.0) })
    }

    #[inline(always)]
    fn clamp(self, low: Self, high: Self) -> Self {
        Self(unsafe { _mm512_min_ps(high.0, _mm512_max_ps(low.0, self.0)) })
    }

    #[inline(always)]
    fn sum(self) -> f32 {
        unsafe { _mm512_reduce_add_ps(self.0) }
    }

    #[inline(always)]
    fn largest(self) -> f32 {
        unsafe { _mm512_reduce_max_ps(self.0) }
    }

    #[inline(always)]
    fn and(self, other: Self) -> Self {
        Self(unsafe { _mm512_and_ps(self.0, other.0) })
    }

    #[inline(always)]
    fn or(self, other: Self) -> Self {
        Self(unsafe { _mm512_or_ps(self.0, other.0) })
    }

    #[inline(always)]
    fn shift_left(self, bits: u32) -> Self {
        unsafe { Self::of_integers(_mm512_sll_epi32(self.integers(), _mm_cvtsi32_si128(bits.cast_signed()))) }
    }

    #[inline(always)]
    fn shift_right(self, bits: u32) -> Self {
        unsafe { Self::of_integers(_mm512_srl_epi32(self.integers(), _mm_cvtsi32_si128(bits.cast_signed()))) }
    }

    #[inline(always)]
    fn to_floats(self) -> Self {
        Self(unsafe { _mm512_cvtepi32_ps(self.integers()) })
    }

    #[inline(always)]
    fn add_pairs(self, a: Self, b: Self) -> Self {
        unsafe { Self::of_integers(_mm512_dpwssd_epi32(self.integers(), a.integers(), b.integers())) }
    }

    #[inline(always)]
    fn quad_bits() -> usize {
        8
    }

    #[inline(always)]
    fn add_quads(self, unsigned: Self, signed: Self) -> Self {
        unsafe { Self::of_integers(_mm512_dpbusd_epi32(self.integers(), unsigned.integers(), signed.integers())) }
    }

    #[inline(always)]
    fn shuffle_bytes(self, indices: Self) -> Self {
        unsafe { Self::of_integers(_mm512_shuffle_epi8(self.integers(), indices.integers())) }
    }

    #[inline(always)]
    unsafe fn read_bytes(from: *const u8) -> Self {
        unsafe { Self::of_integers(_mm512_cvtepu8_epi32(_mm_loadu_si128(from.cast()))) }
    }

    #[inline(always)]
    unsafe fn read_shorts(from: *const u16) -> Self {
        unsafe { Self::of_integers(_mm512_cvtepu16_epi32(_mm256_loadu_si256(from.cast()))) }
    }

    #[inline(always)]
    unsafe fn write_bytes(self, to: *mut u8) {
        unsafe { _mm_storeu_si128(to.cast(), _mm512_cvtepi32_epi8(self.integers())) }
    }

    #[inline(always)]
    unsafe fn read_halves(from: *const u16) -> Self {
        Self(unsafe { _mm512_cvtph_ps(_mm256_loadu_si256(from.cast())) })
    }

    #[inline(always)]
    unsafe fn read_first(from: *const f32, count: usize) -> Self {
        Self(unsafe { _mm512_maskz_loadu_ps(first_lanes(count), from) })
    }

    #[inline(always)]
    unsafe fn write_first(self, to: *mut f32, count: usize) {
        unsafe { _mm512_mask_storeu_ps(to, first_lanes(count), self.0) }
    }

    #[inline(always)]
    unsafe fn look_up(self, table: &[f32]) -> Self {
        Self(unsafe {
            if table.len() == Self::WIDTH {
                _mm512_permutexvar_ps(self.integers(), Self::load(table).0)
            } else {
                _mm512_i32gather_ps::<4>(self.integers(), table.as_ptr())
            }
        })
    }

    #[inline(always)]
    fn prefetch(address: *const f32) {
        unsafe { _mm_prefetch::<_MM_HINT_T1>(address.cast()) }
    }
}
