//! Vectors as plain arrays, for a processor that has none of the other forms.

use std::array::from_fn;

use super::{Lanes, clamp};

/// Left to the compiler to vectorise. One lane serves for the ends of rows.
#[derive(Clone, Copy)]
pub struct Portable<const N: usize>([f32; N]);

impl<const N: usize> Portable<N> {
    #[inline(always)]
    fn of_bits(bits: impl Fn(usize) -> u32) -> Self {
        Self(from_fn(|lane| f32::from_bits(bits(lane))))
    }

    #[inline(always)]
    fn bits(self, lane: usize) -> u32 {
        self.0[lane].to_bits()
    }
}

impl<const N: usize> Lanes for Portable<N> {
    const WIDTH: usize = N;

    #[inline(always)]
    fn splat(x: f32) -> Self {
        Self([x; N])
    }

    #[inline(always)]
    unsafe fn read(from: *const f32) -> Self {
        Self(unsafe { from.cast::<[f32; N]>().read_unaligned() })
    }

    #[inline(always)]
    unsafe fn write(self, to: *mut f32) {
        unsafe { to.cast::<[f32; N]>().write_unaligned(self.0) }
    }

    #[inline(always)]
    fn add(self, other: Self) -> Self {
        Self(from_fn(|lane| self.0[lane] + other.0[lane]))
    }

    #[inline(always)]
    fn sub(self, other: Self) -> Self {
        Self(from_fn(|lane| self.0[lane] - other.0[lane]))
    }

    #[inline(always)]
    fn mul(self, other: Self) -> Self {
        Self(from_fn(|lane| self.0[lane] * other.0[lane]))
    }

    #[inline(always)]
    fn div(self, other: Self) -> Self {
        Self(from_fn(|lane| self.0[lane] / other.0[lane]))
    }

    #[inline(always)]
    fn add_product(self, a: Self, b: Self) -> Self {
        self.add(a.mul(b))
    }

    #[inline(always)]
    fn max(self, other: Self) -> Self {
        Self(from_fn(|lane| {
            let takes_other = other.0[lane] > self.0[lane] || other.0[lane].is_nan();
            if takes_other { other.0[lane] } else { self.0[lane] }
        }))
    }

    #[inline(always)]
    fn clamp(self, low: Self, high: Self) -> Self {
        Self(from_fn(|lane| clamp(self.0[lane], low.0[lane], high.0[lane])))
    }

    #[inline(always)]
    fn sum(self) -> f32 {
        self.0.iter().sum()
    }

    #[inline(always)]
    fn largest(self) -> f32 {
        self.0.into_iter().fold(f32::NEG_INFINITY, f32::max)
    }

    #[inline(always)]
    fn and(self, other: Self) -> Self {
        Self::of_bits(|lane| self.bits(lane) & other.bits(lane))
    }

    #[inline(always)]
    fn or(self, other: Self) -> Self {
        Self::of_bits(|lane| self.bits(lane) | other.bits(lane))
    }

    #[inline(always)]
    fn shift_left(self, bits: u32) -> Self {
        Self::of_bits(|lane| self.bits(lane) << bits)
    }

    #[inline(always)]
    fn shift_right(self, bits: u32) -> Self {
        Self::of_bits(|lane| self.bits(lane) >> bits)
    }

    #[inline(always)]
    fn to_floats(self) -> Self {
        Self(from_fn(|lane| self.bits(lane).cast_signed() as f32))
    }

    #[inline(always)]
    fn add_pairs(self, a: Self, b: Self) -> Self {
        Self::of_bits(|lane| {
            let [sum, a, b] = [self, a, b].map(|vector| vector.bits(lane).cast_signed());
            let products = (i32::from(a as i16) * i32::from(b as i16)).wrapping_add((a >> 16) * (b >> 16));
            sum.wrapping_add(products).cast_unsigned()
        })
    }

    #[inline(always)]
    fn quad_bits() -> usize {
        8
    }

    #[inline(always)]
    fn add_quads(self, unsigned: Self, signed: Self) -> Self {
        Self::of_bits(|lane| {
            let bytes = unsigned.bits(lane).to_le_bytes().into_iter().zip(signed.bits(lane).to_le_bytes());
            let products = bytes.map(|(unsigned, signed)| i32::from(unsigned) * i32::from(signed.cast_signed()));
            self.bits(lane).wrapping_add_signed(products.sum())
        })
    }

    #[inline(always)]
    fn shuffle_bytes(self, indices: Self) -> Self {
        let byte = |index: u8| self.bits(usize::from(index / 4)).to_le_bytes()[usize::from(index % 4)];
        Self::of_bits(|lane| u32::from_le_bytes(indices.bits(lane).to_le_bytes().map(byte)))
    }

    #[inline(always)]
    unsafe fn read_bytes(from: *const u8) -> Self {
        Self::of_bits(|lane| unsafe { from.add(lane).read() }.into())
    }

    #[inline(always)]
    unsafe fn read_shorts(from: *const u16) -> Self {
        Self::of_bits(|lane| unsafe { from.add(lane).read() }.into())
    }

    #[inline(always)]
    unsafe fn write_bytes(self, to: *mut u8) {
        unsafe { to.cast::<[u8; N]>().write(from_fn(|lane| self.bits(lane) as u8)) }
    }
}
