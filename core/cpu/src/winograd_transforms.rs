//! Applies Winograd's formulas along both axes: to a filter, to a tile of the input, and to a tile's products.
//!
//! Each kernel is for tiles of `N` by `N` points, and works on a vector of channels at a time.

use crate::simd::{Kernel, Lanes};
use crate::target::Target;
use crate::winograd_formulas::{of_filter, of_inputs, results};

/// Results whose squares add up to more than this are not trusted.
const MOST_ENERGY: f32 = 1e13;

/// Fills `points` with `N * N` runs, from the nine runs of `taps`.
pub struct Filter<'a, const N: usize> {
    pub taps: &'a [f32],
    pub points: &'a mut [f32],
}

impl<const N: usize> Kernel for Filter<'_, N> {
    type Output = ();

    #[inline(always)]
    fn run<L: Lanes, const ROWS: usize>(self) {
        let run = self.taps.len() / 9;
        for first in (0..run).step_by(L::WIDTH) {
            let tap = |tap: usize| &self.taps[tap * run + first..];
            let mut columns = [[L::splat(0.0); N]; 3];
            for (x, column) in columns.iter_mut().enumerate() {
                *column = of_filter([L::load(tap(x)), L::load(tap(3 + x)), L::load(tap(6 + x))]);
            }
            let [left, middle, right] = &columns;
            for y in 0..N {
                for (x, point) in of_filter::<L, N>([left[y], middle[y], right[y]]).iter().enumerate() {
                    point.store(&mut self.points[(y * N + x) * run + first..]);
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
            let target = target.at(0, channel, L::WIDTH.min(target.columns - channel));
            for y in 0..height {
                let mut points = [energy; N];
                for (point, column) in points.iter_mut().zip(&columns) {
                    *point = column[y];
                }
                let mut pixels = [[bias]; 4];
                for (pixel, result) in pixels.iter_mut().zip(results(points)).take(N - 2) {
                    energy = energy.add_product(result, result);
                    pixel[0] = result.add(bias);
                }
                // SAFETY: the target has the tile's pixels.
                unsafe { target.write(y * line, width.min(N - 2), pixels) };
            }
        }
        energy.sum() < MOST_ENERGY
    }
}
