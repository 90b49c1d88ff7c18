//! Plain arrays, left to the compiler to vectorise.

use std::array::from_fn;

use super::IntegerLanes;

#[derive(Clone, Copy)]
pub struct Vector([i32; 4]);

impl Vector {
    #[inline(always)]
    fn of_floats(value_of: impl Fn(usize) -> f32) -> Self {
        Self(from_fn(|lane| value_of(lane).to_bits().cast_signed()))
    }

    #[inline(always)]
    fn float(self, lane: usize) -> f32 {
        f32::from_bits(self.0[lane].cast_unsigned())
    }
}

impl IntegerLanes for Vector {
    const WIDTH: usize = 4;
    const DEPTH: usize = 2;
    const PANEL_VECTORS: usize = 2;

    #[inline(always)]
    fn splat(x: i32) -> Self {
        Self([x; 4])
    }

    #[inline(always)]
    unsafe fn read(from: *const i32) -> Self {
        Self(unsafe { from.cast::<[i32; 4]>().read() })
    }

    #[inline(always)]
    unsafe fn write(self, to: *mut i32) {
        unsafe { to.cast::<[i32; 4]>().write(self.0) }
    }

    #[inline(always)]
    unsafe fn read_weights(from: *const i8) -> Self {
        let pairs = unsafe { from.cast::<[[i8; 2]; 4]>().read() };
        Self(pairs.map(|[low, high]| (i32::from(high) << 16) | (i32::from(low) & 0xffff)))
    }

    #[inline(always)]
    fn add_dot(self, data: Self, weights: Self) -> Self {
        Self(from_fn(|lane| {
            let low = i32::from(data.0[lane] as i16) * i32::from(weights.0[lane] as i16);
            let high = (data.0[lane] >> 16) * (weights.0[lane] >> 16);
            self.0[lane].wrapping_add(low).wrapping_add(high)
        }))
    }

    #[inline(always)]
    fn and(self, other: Self) -> Self {
        Self(from_fn(|lane| self.0[lane] & other.0[lane]))
    }

    #[inline(always)]
    fn min(self, other: Self) -> Self {
        Self(from_fn(|lane| self.0[lane].min(other.0[lane])))
    }

    #[inline(always)]
    fn max(self, other: Self) -> Self {
        Self(from_fn(|lane| self.0[lane].max(other.0[lane])))
    }

    #[inline(always)]
    fn shift_right(self, bits: u32) -> Self {
        Self(from_fn(|lane| self.0[lane] >> bits))
    }

    #[inline(always)]
    fn has_zero(self) -> bool {
        self.0.contains(&0)
    }

    #[inline(always)]
    fn to_floats(self) -> Self {
        Self::of_floats(|lane| self.0[lane] as f32)
    }

    #[inline(always)]
    fn add_float_product(self, a: Self, b: Self) -> Self {
        Self::of_floats(|lane| self.float(lane) + a.float(lane) * b.float(lane))
    }

    #[inline(always)]
    fn add_floats(self, other: Self) -> Self {
        Self::of_floats(|lane| self.float(lane) + other.float(lane))
    }

    #[inline(always)]
    unsafe fn write_bytes(vectors: [Self; 4], flip: u8, to: *mut u8) {
        unsafe { to.cast::<[u8; 16]>().write(from_fn(|index| vectors[index / 4].0[index % 4] as u8 ^ flip)) }
    }

    #[inline(always)]
    unsafe fn interleave(lines: [*const u8; 4], flip: i32, to: *mut i32) {
        for index in 0..4 * Self::WIDTH {
            unsafe { to.add(index).write(i32::from_le_bytes(lines.map(|line| line.add(index).read())) ^ flip) }
        }
    }
}
