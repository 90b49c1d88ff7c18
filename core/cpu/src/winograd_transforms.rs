//! Applies Winograd's formulas along both axes: to a filter, to a tile of the input, and to a tile's products.
//!
//! Each kernel is for tiles of `N` by `N` points, and works on a vector of channels at a time.

use crate::simd::{Kernel, Lanes};
use crate::target::Target;
use crate::winograd_formulas::{of_filter, of_inputs, results};

/// Results whose squares add up to more than this are not trusted.
const MOST_ENERGY: f32 = 1e13;

/// Writes a run of `length` weights for each point, from one for each tap. The runs lie their strides apart.
pub struct Filter<'a, const N: usize> {
    pub taps: &'a [f32],
    pub tap_stride: usize,
    /// A whole number of vectors.
    pub length: usize,
    pub points: &'a mut [f32],
    pub stride: usize,
}

impl<const N: usize> Kernel for Filter<'_, N> {
    type Output = ();

    #[inline(always)]
    fn run<L: Lanes, const ROWS: usize>(self) {
        let Self { taps, tap_stride, length, points, stride } = self;
        let taps = taps[..8 * tap_stride + length].as_ptr();
        let points = points[..(N * N - 1) * stride + length].as_mut_ptr();
        for first in (0..length / L::WIDTH).map(|vector| vector * L::WIDTH) {
            // SAFETY: both slices are cut to their last run.
            unsafe {
                let tap = |tap: usize| taps.add(tap * tap_stride + first);
                let left = of_filter::<L, N>([L::read(tap(0)), L::read(tap(3)), L::read(tap(6))]);
                let middle = of_filter::<L, N>([L::read(tap(1)), L::read(tap(4)), L::read(tap(7))]);
                let right = of_filter::<L, N>([L::read(tap(2)), L::read(tap(5)), L::read(tap(8))]);
                let mut to = points.add(first);
                for y in 0..N {
                    for point in of_filter::<L, N>([left[y], middle[y], right[y]]) {
                        point.write(to);
                        to = to.wrapping_add(stride);
                    }
                }
            }
        }
    }
}

/// Writes a tile's channels for each point. The points lie `stride` apart.
pub struct Inputs<'a, const N: usize> {
    /// The channels of each pixel. There are at least a vector's worth.
    pub pixels: &'a [[&'a [f32]; N]; N],
    pub channels: usize,
    pub points: &'a mut [f32],
    pub stride: usize,
}

impl<const N: usize> Kernel for Inputs<'_, N> {
    type Output = ();

    #[inline(always)]
    fn run<L: Lanes, const ROWS: usize>(self) {
        let Self { pixels, channels, points, stride } = self;
        assert!(channels >= L::WIDTH && pixels.as_flattened().iter().all(|pixel| pixel.len() >= channels));
        let points = points[..(N * N - 1) * stride + channels].as_mut_ptr();
        let mut lines = [[L::splat(0.0); N]; N];
        for next in (0..channels).step_by(L::WIDTH) {
            // The last vector may overlap the one before.
            let channel = next.min(channels - L::WIDTH);
            for (line, pixels) in lines.iter_mut().zip(pixels) {
                let mut x = *line;
                for (x, pixel) in x.iter_mut().zip(pixels) {
                    // SAFETY: each pixel's length has been checked.
                    *x = unsafe { L::read(pixel.as_ptr().add(channel)) };
                }
                *line = of_inputs(x);
            }
            for x in 0..N {
                let mut column = lines[0];
                for (point, line) in column.iter_mut().zip(&lines) {
                    *point = line[x];
                }
                for (y, point) in of_inputs(column).into_iter().enumerate() {
                    // SAFETY: the slice is cut to the last point's channels.
                    unsafe { point.write(points.add((y * N + x) * stride + channel)) };
                }
            }
        }
    }
}

/// Writes a tile's results for some channels, and says whether they are small enough to be trusted.
pub struct Results<'a, const N: usize> {
    /// Whole vectors of channels for each point. The points lie `stride` apart.
    pub products: &'a [f32],
    pub stride: usize,
    /// As many vectors.
    pub bias: &'a [f32],
    /// It starts at the tile's first pixel, and must have the others.
    pub target: Target,
    /// The pixels of a line of the image.
    pub line: usize,
    /// How many of the tile's lines and columns lie inside the image.
    pub height: usize,
    pub width: usize,
}

impl<const N: usize> Kernel for Results<'_, N> {
    type Output = bool;

    #[inline(always)]
    fn run<L: Lanes, const ROWS: usize>(self) -> bool {
        let Self { products, stride, bias, target, line, height, width } = self;
        let products = products[..(N * N - 1) * stride + target.columns.next_multiple_of(L::WIDTH)].as_ptr();
        let mut energy = L::splat(0.0);
        let mut columns = [[energy; 4]; N];
        for channel in (0..target.columns).step_by(L::WIDTH) {
            for (x, column) in columns.iter_mut().enumerate() {
                let mut points = [energy; N];
                for (y, point) in points.iter_mut().enumerate() {
                    // SAFETY: the slice is cut to the last point's vectors.
                    *point = unsafe { L::read(products.add((y * N + x) * stride + channel)) };
                }
                *column = results(points);
            }
            let bias = L::load(&bias[channel..]);
            let lanes = L::WIDTH.min(target.columns - channel);
            for y in 0..height {
                let mut points = [energy; N];
                for (point, column) in points.iter_mut().zip(&columns) {
                    *point = column[y];
                }
                let [first, second, third, fourth] = results(points);
                energy = energy.add(first.mul(first).add_product(second, second));
                let target = target.at(y * line, channel, lanes);
                // SAFETY, in both: the target has the tile's pixels.
                if N == 4 {
                    unsafe { target.write(width, [[first.add(bias)], [second.add(bias)]]) };
                    continue;
                }
                energy = energy.add(third.mul(third).add_product(fourth, fourth));
                unsafe {
                    target.write(width, [[first.add(bias)], [second.add(bias)], [third.add(bias)], [fourth.add(bias)]])
                };
            }
        }
        energy.sum() < MOST_ENERGY
    }
}
