//! Depthwise convolution over channels-last `float32` data, a few pixels of a row at a time.

use std::mem::MaybeUninit;

use tensorlathe_ir::prim::Activation;

use crate::Geometry;
use crate::program::Epilogue;
use crate::simd::{Kernel, Lanes, Portable, dispatch};
use crate::threads::in_parts;

/// Pixels that share the loads of their weights, and of their inputs where windows overlap.
const STRIP: usize = 4;

/// Convolves each channel with its filter. The epilogue is applied to each row while that is in cache.
pub fn depthwise(
    geometry: &Geometry,
    input: &[f32],
    filter: &[f32],
    bias: Option<&[f32]>,
    activation: Activation,
    epilogue: Option<&Epilogue>,
) -> Vec<f32> {
    let channels = geometry.out_channels;
    let count = geometry.pixels() * geometry.out_channels;
    let zeros = &vec![0.0; channels];
    let length = geometry.axes[2].output * channels;
    assert!(filter.len() == geometry.taps() * channels && geometry.in_channels == channels);
    let mut result = Vec::with_capacity(count);
    in_parts(&mut result.spare_capacity_mut()[..count], length, 3 * geometry.taps(), |parts| {
        let mut evaluator = epilogue.map(Epilogue::evaluator);
        let mut lines = Vec::with_capacity(geometry.taps());
        let mut table = Vec::with_capacity(geometry.taps() * (1 + STRIP));
        for (row, out) in parts.flat_map(|(first, out)| (first..).zip(out.chunks_exact_mut(length))) {
            lines_of(geometry, input, row, &mut lines);
            if cfg!(target_arch = "wasm32") {
                lines.iter().rev().take(geometry.axes[1].stride as usize).for_each(|(_, line)| bring_into_cache(line));
            }
            let bias = bias.unwrap_or(zeros);
            let table = &mut table;
            dispatch(Row { geometry, lines: &lines, filter, bias, zeros, activation, table, out });
            if let Some(evaluator) = &mut evaluator {
                // SAFETY: the row has just been written.
                evaluator.apply(row * length, unsafe { out.assume_init_mut() });
            }
        }
    });
    // SAFETY: every row has been written.
    unsafe { result.set_len(count) };
    result
}

/// Reads an element from each line of the cache, in order. With narrow vectors, a strip's reads are so scattered that
/// the processor does not see them coming, and wasm has no instruction to tell it.
#[inline(never)]
fn bring_into_cache(elements: &[f32]) {
    for element in elements.iter().step_by(16) {
        // SAFETY: it is a reference.
        unsafe { std::ptr::read_volatile(element) };
    }
}

/// Lists the input's lines that a row of the result reads, each with the number of its line of the filter.
fn lines_of<'a>(geometry: &Geometry, input: &'a [f32], row: usize, lines: &mut Vec<(usize, &'a [f32])>) {
    let [depth, height, width] = &geometry.axes;
    let (image, position) = geometry.locate(row * width.output);
    let length = width.input * geometry.in_channels;
    lines.clear();
    for line in 0..depth.kernel * height.kernel {
        let z = depth.source(position[0], line / height.kernel, geometry.transposed);
        let y = height.source(position[1], line % height.kernel, geometry.transposed);
        if let (Some(z), Some(y)) = (z, y) {
            lines.push((line, &input[((image * depth.input + z) * height.input + y) * length..][..length]));
        }
    }
}

/// The work for one row of the result.
struct Row<'a> {
    geometry: &'a Geometry,
    lines: &'a [(usize, &'a [f32])],
    filter: &'a [f32],
    bias: &'a [f32],
    zeros: &'a [f32],
    activation: Activation,
    /// For each run of taps: its weights, and then the pixels that a strip reads for it.
    table: &'a mut Vec<*const f32>,
    out: &'a mut [MaybeUninit<f32>],
}

impl Kernel for Row<'_> {
    type Output = ();

    #[inline(always)]
    fn run<L: Lanes, const ROWS: usize>(self) {
        let across = self.geometry.axes[2];
        // The commonest windows get code in which their width and stride are constants.
        match (across.kernel, across.stride) {
            _ if self.bias.len() < L::WIDTH => self.strips::<Portable<1>, 1, 1>(),
            _ if across.dilation != 1 || self.geometry.transposed => self.strips::<L, 1, 1>(),
            (3, 1) => self.strips::<L, 3, 1>(),
            (3, 2) => self.strips::<L, 3, 2>(),
            (5, 1) => self.strips::<L, 5, 1>(),
            (5, 2) => self.strips::<L, 5, 2>(),
            _ => self.strips::<L, 1, 1>(),
        }
    }
}

impl Row<'_> {
    /// Takes a line's taps in runs of `TAPS`: all at once, or one by one.
    #[inline(always)]
    fn strips<L: Lanes, const TAPS: usize, const STRIDE: usize>(mut self) {
        let across = self.geometry.axes[2];
        let channels = self.bias.len();
        // How many input pixels a strip reads for one run of taps.
        let span = (STRIP - 1) * STRIDE + TAPS;
        let (low, high) = self.activation.bounds();
        let low = L::splat(low);
        let high = L::splat(high);
        let mut was_inside = false;
        for first in (0..across.output).step_by(STRIP) {
            let is_inside = !self.geometry.transposed
                && across.reach(first, 0) >= 0
                && across.reach(first + STRIP - 1, across.kernel - 1) < across.input as i64;
            // Between two strips that touch no padding, the table's pixels only shift.
            if std::mem::replace(&mut was_inside, is_inside) && is_inside {
                let shift = STRIP * across.stride as usize * channels;
                for run in self.table.chunks_exact_mut(1 + span) {
                    run[1..].iter_mut().for_each(|pixel| *pixel = pixel.wrapping_add(shift));
                }
            } else {
                self.fill_table(first, TAPS, span);
            }
            let out = &mut self.out[first * channels..];
            let count = STRIP.min(across.output - first);
            let out = out.as_mut_ptr().cast::<f32>();
            let mut next = 0;
            while next < channels {
                // The last vector may overlap the one before.
                let channel = next.min(channels - L::WIDTH);
                // SAFETY: each pointer has `channels` floats, and a run's weights have `TAPS` times that.
                // `out` has room for `count` pixels.
                unsafe {
                    let mut sums = [L::read(self.bias.as_ptr().add(channel)); STRIP];
                    for run in self.table.chunks_exact(1 + span) {
                        let mut weights = [low; TAPS];
                        for (tap, weight) in weights.iter_mut().enumerate() {
                            *weight = L::read(run[0].add(tap * channels + channel));
                        }
                        for column in 0..span {
                            let x = L::read(run[1 + column].add(channel));
                            for (pixel, sum) in sums.iter_mut().enumerate() {
                                if let Some(&weight) = weights.get(column.wrapping_sub(pixel * STRIDE)) {
                                    *sum = sum.add_product(x, weight);
                                }
                            }
                        }
                    }
                    // Pixels past the row's end are written first, and where its last one then goes.
                    for pixel in (0..STRIP).rev() {
                        sums[pixel].clamp(low, high).write(out.add(pixel.min(count - 1) * channels + channel));
                    }
                }
                next += L::WIDTH;
            }
        }
    }

    /// Fills the table for the strip that starts at `first`.
    #[inline(never)]
    fn fill_table(&mut self, first: usize, taps: usize, span: usize) {
        let across = self.geometry.axes[2];
        let channels = self.bias.len();
        self.table.clear();
        for &(filter_line, line) in self.lines {
            for tap in (0..across.kernel).step_by(taps) {
                self.table.push(self.filter[(filter_line * across.kernel + tap) * channels..].as_ptr());
                let pixel_at = |x: Option<usize>| x.map_or(self.zeros, |x| &line[x * channels..]).as_ptr();
                if taps == 1 {
                    let sources =
                        (first..first + span).map(|pixel| across.source(pixel, tap, self.geometry.transposed));
                    self.table.extend(sources.map(pixel_at));
                } else {
                    // A position before the line's start wraps around to one past its end.
                    let start = across.reach(first, 0).clamp(-(span as i64), across.input as i64) as usize;
                    let sources =
                        (0..span).map(|column| Some(start.wrapping_add(column)).filter(|&x| x < across.input));
                    self.table.extend(sources.map(pixel_at));
                }
            }
        }
    }
}
