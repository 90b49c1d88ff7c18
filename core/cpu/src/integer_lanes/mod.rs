//! The vector operations of the integer kernels, and the choice of their form for this processor.

#[cfg(target_arch = "x86_64")]
mod avx2;
#[cfg(target_arch = "x86_64")]
mod avx512;
#[cfg(target_arch = "aarch64")]
mod neon;
#[cfg(not(all(target_arch = "wasm32", target_feature = "simd128")))]
mod portable;
#[cfg(all(target_arch = "wasm32", target_feature = "simd128"))]
mod simd128;

#[cfg(target_arch = "x86_64")]
use crate::simd;

/// No processor has more lanes in four vectors. Buffers have this much to spare, so that loops need no scalar ends.
pub const SPARE_LANES: usize = 64;

/// A vector of `WIDTH` lanes of 32 bits. They are integers, except to the operations that say otherwise.
pub trait IntegerLanes: Copy {
    const WIDTH: usize;
    /// How many products [`Self::add_dot`] adds to a lane: 4 of bytes, or 2 of 16-bit integers.
    const DEPTH: usize;
    /// How many vectors wide a panel of weights is.
    const PANEL_VECTORS: usize;

    fn splat(x: i32) -> Self;
    /// # Safety
    /// `from` must point at `WIDTH` readable words.
    unsafe fn read(from: *const i32) -> Self;
    /// # Safety
    /// `to` must point at `WIDTH` writable words.
    unsafe fn write(self, to: *mut i32);
    /// Reads `DEPTH` weights into each lane.
    ///
    /// # Safety
    /// `from` must point at `WIDTH * DEPTH` readable bytes.
    unsafe fn read_weights(from: *const i8) -> Self;
    /// Adds to each lane the products of its `DEPTH` elements of `data` and of `weights`. No sum saturates.
    fn add_dot(self, data: Self, weights: Self) -> Self;

    fn and(self, other: Self) -> Self;
    fn min(self, other: Self) -> Self;
    fn max(self, other: Self) -> Self;
    /// Shifts each lane by fewer than 32 bits, and keeps its sign.
    fn shift_right(self, bits: u32) -> Self;
    fn has_zero(self) -> bool;
    fn to_floats(self) -> Self;
    /// `self + a * b` on floats, with one rounding or two.
    fn add_float_product(self, a: Self, b: Self) -> Self;
    fn add_floats(self, other: Self) -> Self;

    /// Writes the lowest byte of each lane, which must be below 2^16, with the bits of `flip` inverted.
    ///
    /// # Safety
    /// `to` must point at `4 * WIDTH` writable bytes.
    unsafe fn write_bytes(vectors: [Self; 4], flip: u8, to: *mut u8);
    /// Writes `4 * WIDTH` words, each made of one byte of every line, with the bits of `flip` inverted.
    ///
    /// # Safety
    /// Each line must have that many bytes, and `to` room for that many words.
    unsafe fn interleave(lines: [*const u8; 4], flip: i32, to: *mut i32);

    /// Asks for what lies at any address to be brought into cache.
    #[inline(always)]
    fn prefetch(_: *const i8) {}
}

/// Work written once for any vectors. `ROWS` is how many rows of a panel's width the registers can accumulate.
pub trait IntegerKernel {
    type Output;
    /// Implementations are `#[inline(always)]`, so that they compile with the chosen processor features.
    fn run<L: IntegerLanes, const ROWS: usize>(self) -> Self::Output;
}

/// A set of instructions that this processor has. Only this module makes one, which is what makes running it sound.
#[derive(Clone, Copy, Debug)]
pub struct Instructions {
    form: Form,
    /// Whether a dot product reads the data's bytes as signed. The weights always are.
    pub has_signed_data: bool,
}

#[derive(Clone, Copy, Debug)]
enum Form {
    #[cfg(target_arch = "x86_64")]
    Avx512Vnni,
    #[cfg(target_arch = "x86_64")]
    AvxVnni,
    #[cfg(target_arch = "x86_64")]
    Avx2,
    #[cfg(target_arch = "aarch64")]
    NeonDot,
    #[cfg(target_arch = "aarch64")]
    Neon,
    #[cfg(all(target_arch = "wasm32", target_feature = "simd128"))]
    RelaxedDot,
    /// SIMD128 in WebAssembly, and plain arrays elsewhere.
    Baseline,
}

/// What the code that lays data out must know of the vectors.
#[derive(Clone, Copy)]
pub struct Sizes {
    pub lanes: usize,
    pub depth: usize,
    pub panel_width: usize,
    pub tile_rows: usize,
}

impl Instructions {
    /// All that this processor has and may use, with the fastest first.
    pub fn available() -> impl Iterator<Item = Self> {
        let with = |is_present: bool, form, has_signed_data| is_present.then_some(Self { form, has_signed_data });
        let forms = [
            #[cfg(target_arch = "x86_64")]
            with(*simd::WIDEST >= simd::Form::Avx512, Form::Avx512Vnni, false),
            #[cfg(target_arch = "x86_64")]
            with(*simd::WIDEST >= simd::Form::Avx2 && is_x86_feature_detected!("avxvnni"), Form::AvxVnni, false),
            #[cfg(target_arch = "x86_64")]
            with(*simd::WIDEST >= simd::Form::Avx2, Form::Avx2, false),
            #[cfg(target_arch = "aarch64")]
            with(std::arch::is_aarch64_feature_detected!("dotprod"), Form::NeonDot, true),
            #[cfg(target_arch = "aarch64")]
            with(true, Form::Neon, false),
            #[cfg(all(target_arch = "wasm32", target_feature = "simd128"))]
            with(simd128::is_relaxed_dot_exact(u8::MAX.into()), Form::RelaxedDot, false),
            #[cfg(all(target_arch = "wasm32", target_feature = "simd128"))]
            with(simd128::is_relaxed_dot_exact(i8::MIN.into()), Form::RelaxedDot, true),
            with(true, Form::Baseline, false),
        ];
        forms.into_iter().flatten()
    }

    pub fn fastest() -> Self {
        Self::available().next().unwrap_or(Self { form: Form::Baseline, has_signed_data: false })
    }

    #[inline(never)]
    pub fn run<K: IntegerKernel>(self, kernel: K) -> K::Output {
        // SAFETY, throughout: `available` has detected the features of this form.
        match self.form {
            #[cfg(target_arch = "x86_64")]
            Form::Avx512Vnni => unsafe { avx512::run(kernel) },
            #[cfg(target_arch = "x86_64")]
            Form::AvxVnni => unsafe { avx2::run_with_vnni(kernel) },
            #[cfg(target_arch = "x86_64")]
            Form::Avx2 => unsafe { avx2::run(kernel) },
            #[cfg(target_arch = "aarch64")]
            Form::NeonDot => kernel.run::<neon::Vector<true>, 5>(),
            #[cfg(target_arch = "aarch64")]
            Form::Neon => kernel.run::<neon::Vector<false>, 4>(),
            #[cfg(all(target_arch = "wasm32", target_feature = "simd128"))]
            Form::RelaxedDot => kernel.run::<simd128::Vector<true>, 4>(),
            Form::Baseline => cfg_select! {
                all(target_arch = "wasm32", target_feature = "simd128") => { kernel.run::<simd128::Vector<false>, 4>() }
                _ => { kernel.run::<portable::Vector, 4>() }
            },
        }
    }

    pub fn sizes(self) -> Sizes {
        struct Question;

        impl IntegerKernel for Question {
            type Output = Sizes;

            fn run<L: IntegerLanes, const ROWS: usize>(self) -> Sizes {
                Sizes { lanes: L::WIDTH, depth: L::DEPTH, panel_width: L::PANEL_VECTORS * L::WIDTH, tile_rows: ROWS }
            }
        }
        self.run(Question)
    }

    /// Runs plain loops, which the compiler vectorises with these instructions. `work` must be `#[inline(always)]`.
    #[inline(always)]
    pub fn vectorised<T>(self, work: impl FnOnce() -> T) -> T {
        struct Loops<F>(F);

        impl<T, F: FnOnce() -> T> IntegerKernel for Loops<F> {
            type Output = T;

            #[inline(always)]
            fn run<L: IntegerLanes, const ROWS: usize>(self) -> T {
                self.0()
            }
        }
        // The other processors' forms differ only in their dot products.
        if cfg!(target_arch = "x86_64") { self.run(Loops(work)) } else { work() }
    }
}
