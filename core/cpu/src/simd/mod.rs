//! The few vector operations that the kernels need, and the choice of their form for this processor.

#[cfg(target_arch = "x86_64")]
mod avx2;
#[cfg(target_arch = "x86_64")]
mod avx512;
#[cfg(target_arch = "aarch64")]
mod neon;
mod portable;
#[cfg(all(target_arch = "wasm32", target_feature = "simd128"))]
pub mod simd128;

pub use portable::Portable;
#[cfg(all(target_arch = "wasm32", target_feature = "simd128"))]
pub use simd128::relaxed_dot;

/// No processor's vectors have more lanes.
pub const MOST_LANES: usize = 16;
/// No processor's panels of weights have more columns.
pub const MOST_PANEL_WIDTH: usize = if cfg!(target_arch = "x86_64") { 64 } else { 8 };

/// A vector of `WIDTH` lanes of 32 bits. They are floats, except to the operations that say otherwise.
pub trait Lanes: Copy {
    const WIDTH: usize;
    /// How many vectors wide a panel of weights is.
    const PANEL_VECTORS: usize = 2;
    /// Whether loops gain from being unrolled. A browser's compiler would hoist their loads, and run out of registers.
    const UNROLLS: bool = cfg!(not(target_arch = "wasm32"));
    /// Whether reading or writing some of the lanes is as fast as all of them.
    const HAS_MASKS: bool = false;

    /// A vector with `x` in every lane.
    fn splat(x: f32) -> Self;
    /// # Safety
    /// `from` must point at `WIDTH` readable floats. It need not be aligned.
    unsafe fn read(from: *const f32) -> Self;
    /// # Safety
    /// `to` must point at `WIDTH` writable floats. It need not be aligned.
    unsafe fn write(self, to: *mut f32);

    fn add(self, other: Self) -> Self;
    fn sub(self, other: Self) -> Self;
    fn mul(self, other: Self) -> Self;
    fn div(self, other: Self) -> Self;
    /// `self + a * b`
    fn add_product(self, a: Self, b: Self) -> Self;
    /// Keeps NaN.
    fn max(self, other: Self) -> Self;
    /// Keeps NaN.
    fn clamp(self, low: Self, high: Self) -> Self;
    /// The sum of the lanes.
    fn sum(self) -> f32;
    /// The largest lane. If one is NaN, it may be any.
    fn largest(self) -> f32;

    /// The bits that are set in both.
    fn and(self, other: Self) -> Self;
    /// The bits that are set in either.
    fn or(self, other: Self) -> Self;
    /// Shifts each lane by fewer than 32 bits.
    fn shift_left(self, bits: u32) -> Self;
    /// Shifts each lane by fewer than 32 bits, and fills it with zeros.
    fn shift_right(self, bits: u32) -> Self;
    /// With each lane read as an `i32`, the nearest floats.
    fn to_floats(self) -> Self;
    /// With each lane of `self` read as an `i32`, and of `a` and `b` as two `i16`: `self` plus both products.
    fn add_pairs(self, a: Self, b: Self) -> Self;
    /// How many bits the unsigned bytes of [`Self::add_quads`] may have. If it is 0, that must not be called.
    fn quad_bits() -> usize;
    /// With each lane of `self` read as an `i32`, and of the others as four bytes: `self` plus all four products.
    fn add_quads(self, unsigned: Self, signed: Self) -> Self;
    /// Within each run of 16 bytes, picks the bytes that `indices` name. Those are below 16.
    fn shuffle_bytes(self, indices: Self) -> Self;
    /// Reads a byte into the low bits of each lane.
    ///
    /// # Safety
    /// `from` must point at `WIDTH` readable bytes.
    unsafe fn read_bytes(from: *const u8) -> Self;
    /// Reads 16 bits into the low bits of each lane.
    ///
    /// # Safety
    /// `from` must point at `WIDTH` readable elements.
    unsafe fn read_shorts(from: *const u16) -> Self;
    /// Writes the lowest byte of each lane.
    ///
    /// # Safety
    /// `to` must point at `WIDTH` writable bytes.
    unsafe fn write_bytes(self, to: *mut u8);

    /// A vector with these bits in every lane.
    #[inline(always)]
    fn splat_bits(bits: u32) -> Self {
        Self::splat(f32::from_bits(bits))
    }

    /// Reads `float16` numbers, which must be finite.
    ///
    /// # Safety
    /// `from` must point at `WIDTH` readable elements.
    #[inline(always)]
    unsafe fn read_halves(from: *const u16) -> Self {
        let halves = unsafe { Self::read_shorts(from) };
        // In a float's places, the bits give a magnitude that lacks only the difference of the exponents' biases.
        let magnitude = halves.shift_left(17).shift_right(4);
        let sign = halves.shift_left(16).and(Self::splat(-0.0));
        magnitude.mul(sign.or(Self::splat_bits((127 + 112) << 23)))
    }

    /// With each lane read as an index, those elements of the table.
    ///
    /// # Safety
    /// The table must have them.
    #[inline(always)]
    unsafe fn look_up(self, table: &[f32]) -> Self {
        let mut lanes = [0.0; MOST_LANES];
        self.store(&mut lanes);
        for lane in &mut lanes[..Self::WIDTH] {
            *lane = unsafe { *table.get_unchecked(lane.to_bits() as usize) };
        }
        Self::load(&lanes)
    }

    /// Reads `count` floats, which are at most `WIDTH`. The other lanes are zero.
    ///
    /// # Safety
    /// `from` must point at `count` readable floats.
    #[inline(always)]
    unsafe fn read_first(from: *const f32, count: usize) -> Self {
        if count == Self::WIDTH {
            return unsafe { Self::read(from) };
        }
        let mut lanes = [0.0; MOST_LANES];
        unsafe {
            copy_few::<Self>(from, lanes.as_mut_ptr(), count);
            Self::read(lanes.as_ptr())
        }
    }

    /// Writes the first `count` lanes, which are at most `WIDTH`.
    ///
    /// # Safety
    /// `to` must point at `count` writable floats.
    #[inline(always)]
    unsafe fn write_first(self, to: *mut f32, count: usize) {
        if count == Self::WIDTH {
            return unsafe { self.write(to) };
        }
        let mut lanes = [0.0; MOST_LANES];
        unsafe {
            self.write(lanes.as_mut_ptr());
            copy_few::<Self>(lanes.as_ptr(), to, count);
        }
    }

    /// Reads the first `WIDTH` floats of a slice.
    #[inline(always)]
    fn load(from: &[f32]) -> Self {
        // SAFETY: the slice is cut to WIDTH floats.
        unsafe { Self::read(from[..Self::WIDTH].as_ptr()) }
    }

    /// Writes the first `WIDTH` floats of a slice.
    #[inline(always)]
    fn store(self, to: &mut [f32]) {
        // SAFETY: the slice is cut to WIDTH floats.
        unsafe { self.write(to[..Self::WIDTH].as_mut_ptr()) }
    }

    /// Asks for what lies at any address to be brought into cache.
    #[inline(always)]
    fn prefetch(_: *const f32) {}
}

/// Copies fewer than a vector's floats without a call, which would push a kernel's sums out of their registers.
#[inline(always)]
unsafe fn copy_few<L: Lanes>(from: *const f32, to: *mut f32, count: usize) {
    let mut copied = 0;
    for size in [8, 4, 2, 1] {
        if size < L::WIDTH && count & size != 0 {
            unsafe { std::ptr::copy_nonoverlapping(from.add(copied), to.add(copied), size) };
            copied += size;
        }
    }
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
            match *WIDEST {
                // SAFETY, in both: the processor has the features.
                Form::Avx512 => unsafe { avx512::run(kernel) },
                Form::Avx2 => unsafe { avx2::run(kernel) },
                Form::Portable => kernel.run::<Portable<4>, 4>(),
            }
        }
        // With five rows, V8 runs out of registers on x86-64.
        all(target_arch = "wasm32", target_feature = "simd128") => { kernel.run::<simd128::Vector, 4>() }
        target_arch = "aarch64" => { kernel.run::<neon::Vector, 12>() }
        _ => { kernel.run::<Portable<4>, 4>() }
    }
}

/// The forms of vectors, from the narrowest on. A processor that has one has those before it too.
#[cfg(target_arch = "x86_64")]
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Form {
    Portable,
    Avx2,
    Avx512,
}

/// `TENSORLATHE_SIMD` may name a narrower form than the processor's, so that one machine can test them all.
#[cfg(target_arch = "x86_64")]
pub static WIDEST: std::sync::LazyLock<Form> =
    std::sync::LazyLock::new(|| match std::env::var("TENSORLATHE_SIMD").as_deref() {
        Ok("portable") => Form::Portable,
        asked if asked != Ok("avx2") && avx512::is_detected() => Form::Avx512,
        _ if avx2::is_detected() => Form::Avx2,
        _ => Form::Portable,
    });

/// What the code that lays data out must know of this processor's vectors.
#[derive(Clone, Copy)]
pub struct Vectors {
    pub lanes: usize,
    in_panel: usize,
}

impl Vectors {
    pub fn here() -> Self {
        struct Question;

        impl Kernel for Question {
            type Output = Vectors;

            fn run<L: Lanes, const ROWS: usize>(self) -> Vectors {
                Vectors { lanes: L::WIDTH, in_panel: L::PANEL_VECTORS }
            }
        }
        dispatch(Question)
    }

    /// The columns of a full panel.
    pub fn panel_width(self) -> usize {
        self.lanes * self.in_panel
    }

    /// [`Lanes::quad_bits`] on this processor.
    pub fn quad_bits() -> usize {
        struct Question;

        impl Kernel for Question {
            type Output = usize;

            fn run<L: Lanes, const ROWS: usize>(self) -> usize {
                L::quad_bits()
            }
        }
        dispatch(Question)
    }
}

/// `f32::clamp` without its check of the bounds.
#[inline(always)]
pub fn clamp(x: f32, low: f32, high: f32) -> f32 {
    let x = if x < low { low } else { x };
    if x > high { high } else { x }
}
