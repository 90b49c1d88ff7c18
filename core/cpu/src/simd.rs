//! The few vector operations that the kernels need, for each processor.

/// A vector of `WIDTH` floats.
pub trait Lanes: Copy {
    const WIDTH: usize;
    /// Whether loops gain from being unrolled. A browser's compiler would hoist their loads, and run out of registers.
    const UNROLLS: bool = cfg!(not(target_arch = "wasm32"));

    /// A vector with `x` in every lane.
    fn splat(x: f32) -> Self;
    /// # Safety
    /// `from` must point at `WIDTH` readable floats.
    unsafe fn read(from: *const f32) -> Self;
    /// # Safety
    /// `to` must point at `WIDTH` writable floats.
    unsafe fn write(self, to: *mut f32);
    /// `self + a * b`
    fn add_product(self, a: Self, b: Self) -> Self;
    /// With each lane of `self` read as an `i32`, and of `a` and `b` as two `i16`: `self` plus both products.
    fn add_pairs(self, a: Self, b: Self) -> Self;
    /// Keeps NaN.
    fn max(self, other: Self) -> Self;
    /// Keeps NaN.
    fn clamp(self, low: Self, high: Self) -> Self;

    /// Reads the first `WIDTH` floats of a slice.
    #[inline(always)]
    fn load(from: &[f32]) -> Self {
        // SAFETY: the slice is cut to WIDTH floats.
        unsafe { Self::read(from[..Self::WIDTH].as_ptr()) }
    }

    /// Asks for what lies at any address to be brought into cache.
    #[inline(always)]
    fn prefetch(_: *const f32) {}
}

/// Work written once for any vector width. `ROWS` is how many rows of two vectors the registers can accumulate.
pub trait Kernel {
    type Output;
    /// Implementations are `#[inline(always)]`, so that they compile with the chosen processor features.
    fn run<L: Lanes, const ROWS: usize>(self) -> Self::Output;
}

/// Runs a kernel with the widest vectors that this processor has.
#[inline(never)]
pub fn dispatch<K: Kernel>(kernel: K) -> K::Output {
    cfg_select! {
        target_arch = "x86_64" => {
            #[target_feature(enable = "avx2,fma")]
            fn with_avx2<K: Kernel>(kernel: K) -> K::Output {
                kernel.run::<avx2::Vector, 6>()
            }
            if is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma") {
                // SAFETY: both features were just detected.
                unsafe { with_avx2(kernel) }
            } else {
                kernel.run::<Portable<4>, 4>()
            }
        }
        // With five rows, V8 runs out of registers on x86-64.
        all(target_arch = "wasm32", target_feature = "simd128") => { kernel.run::<simd128::Vector, 4>() }
        target_arch = "aarch64" => { kernel.run::<neon::Vector, 12>() }
        _ => { kernel.run::<Portable<4>, 4>() }
    }
}

/// Plain arrays, left to the compiler to vectorise. One lane serves for the ends of rows.
#[derive(Clone, Copy)]
pub struct Portable<const N: usize>([f32; N]);

impl<const N: usize> Lanes for Portable<N> {
    const WIDTH: usize = N;

    #[inline(always)]
    fn splat(x: f32) -> Self {
        Self([x; N])
    }

    #[inline(always)]
    unsafe fn read(from: *const f32) -> Self {
        Self(unsafe { from.cast::<[f32; N]>().read() })
    }

    #[inline(always)]
    unsafe fn write(self, to: *mut f32) {
        unsafe { to.cast::<[f32; N]>().write(self.0) }
    }

    #[inline(always)]
    fn add_product(self, a: Self, b: Self) -> Self {
        Self(std::array::from_fn(|lane| self.0[lane] + a.0[lane] * b.0[lane]))
    }

    #[inline(always)]
    fn add_pairs(self, a: Self, b: Self) -> Self {
        Self(std::array::from_fn(|lane| {
            let [sum, a, b] = [self, a, b].map(|vector| vector.0[lane].to_bits().cast_signed());
            let products = (i32::from(a as i16) * i32::from(b as i16)).wrapping_add((a >> 16) * (b >> 16));
            f32::from_bits(sum.wrapping_add(products).cast_unsigned())
        }))
    }

    #[inline(always)]
    fn max(self, other: Self) -> Self {
        Self(std::array::from_fn(|lane| {
            let takes_other = other.0[lane] > self.0[lane] || other.0[lane].is_nan();
            if takes_other { other.0[lane] } else { self.0[lane] }
        }))
    }

    #[inline(always)]
    fn clamp(self, low: Self, high: Self) -> Self {
        Self(std::array::from_fn(|lane| clamp(self.0[lane], low.0[lane], high.0[lane])))
    }
}

/// `f32::clamp` without its check of the bounds.
#[inline(always)]
pub fn clamp(x: f32, low: f32, high: f32) -> f32 {
    let x = if x < low { low } else { x };
    if x > high { high } else { x }
}

#[cfg(target_arch = "x86_64")]
mod avx2 {
    use std::arch::x86_64::*;

    // SAFETY, throughout: only `dispatch` names this type, after it has detected AVX2 and FMA.
    #[derive(Clone, Copy)]
    pub(crate) struct Vector(__m256);

    impl super::Lanes for Vector {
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
        fn add_product(self, a: Self, b: Self) -> Self {
            Self(unsafe { _mm256_fmadd_ps(a.0, b.0, self.0) })
        }

        #[inline(always)]
        fn add_pairs(self, a: Self, b: Self) -> Self {
            unsafe {
                let products = _mm256_madd_epi16(_mm256_castps_si256(a.0), _mm256_castps_si256(b.0));
                Self(_mm256_castsi256_ps(_mm256_add_epi32(_mm256_castps_si256(self.0), products)))
            }
        }

        #[inline(always)]
        fn prefetch(address: *const f32) {
            unsafe { _mm_prefetch::<_MM_HINT_T1>(address.cast()) }
        }

        #[inline(always)]
        fn max(self, other: Self) -> Self {
            Self(unsafe {
                _mm256_or_ps(_mm256_max_ps(self.0, other.0), _mm256_cmp_ps::<_CMP_UNORD_Q>(self.0, other.0))
            })
        }

        #[inline(always)]
        fn clamp(self, low: Self, high: Self) -> Self {
            Self(unsafe { _mm256_min_ps(high.0, _mm256_max_ps(low.0, self.0)) })
        }
    }
}

#[cfg(all(target_arch = "wasm32", target_feature = "simd128"))]
mod simd128 {
    use std::arch::wasm32::*;

    #[derive(Clone, Copy)]
    pub(crate) struct Vector(v128);

    impl super::Lanes for Vector {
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
        fn add_product(self, a: Self, b: Self) -> Self {
            // The site's build fuses the two for browsers that have relaxed SIMD.
            Self(f32x4_add(self.0, f32x4_mul(a.0, b.0)))
        }

        #[inline(always)]
        fn add_pairs(self, a: Self, b: Self) -> Self {
            Self(i32x4_add(self.0, i32x4_dot_i16x8(a.0, b.0)))
        }

        #[inline(always)]
        fn max(self, other: Self) -> Self {
            Self(v128_or(f32x4_pmax(self.0, other.0), f32x4_ne(other.0, other.0)))
        }

        #[inline(always)]
        fn clamp(self, low: Self, high: Self) -> Self {
            Self(f32x4_pmin(f32x4_pmax(self.0, low.0), high.0))
        }
    }
}

#[cfg(target_arch = "aarch64")]
mod neon {
    use std::arch::aarch64::*;

    // SAFETY, throughout: every processor of this architecture has NEON.
    #[derive(Clone, Copy)]
    pub(crate) struct Vector(float32x4_t);

    impl super::Lanes for Vector {
        const WIDTH: usize = 4;

        #[inline(always)]
        fn splat(x: f32) -> Self {
            Self(unsafe { vdupq_n_f32(x) })
        }

        #[inline(always)]
        unsafe fn read(from: *const f32) -> Self {
            Self(unsafe { vld1q_f32(from) })
        }

        #[inline(always)]
        unsafe fn write(self, to: *mut f32) {
            unsafe { vst1q_f32(to, self.0) }
        }

        #[inline(always)]
        fn add_product(self, a: Self, b: Self) -> Self {
            Self(unsafe { vfmaq_f32(self.0, a.0, b.0) })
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
        fn max(self, other: Self) -> Self {
            Self(unsafe { vmaxq_f32(self.0, other.0) })
        }

        #[inline(always)]
        fn clamp(self, low: Self, high: Self) -> Self {
            Self(unsafe { vminq_f32(vmaxq_f32(self.0, low.0), high.0) })
        }
    }
}
