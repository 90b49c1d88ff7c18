//! Convolution with a 3 by 3 window by Winograd's method: tiles of the input are transformed so that each of their
//! points needs one matrix product, which for 4 by 4 results is a quarter of the multiplications.

use std::ops::Range;

use tensorlathe_ir::prim::{Activation, Conv};

use crate::aligned::Aligned;
use crate::packed::{Panel, in_panels};
use crate::program::Epilogue;
use crate::simd::{MOST_LANES, MOST_PANEL_WIDTH, Vectors, dispatch};
use crate::target::Target;
use crate::threads::{each_part, parts_for};
use crate::tile::{MOST_TILE_ROWS, Pass};
use crate::winograd_transforms::{Filter, Inputs, Results};
use crate::{Geometry, View};

/// What transforming one point of one channel costs, in multiply-adds.
const TRANSFORM_WORK: f32 = 12.0;
/// The transformed tiles of a block stay in cache. They have about this many elements, within the bounds on their count.
const BLOCK_ELEMENTS: usize = 64 << 10;
const LEAST_BLOCK_TILES: usize = 24;
const MOST_BLOCK_TILES: usize = 60;

/// A transformed filter.
pub struct Winograd {
    /// The points along each side of a tile: 4 or 6. It has two results fewer.
    side: usize,
    /// For each panel, a matrix for each point.
    words: Aligned<f32>,
    panels: Vec<Panel>,
}

/// The side of the tiles with which a convolution that has this result is fastest, unless it is faster without any.
pub fn best_side(conv: &Conv, filter: &[usize], result: &[usize]) -> Option<usize> {
    let (&[3, 3, inputs, outputs], &[batch, height, width, _]) = (filter, result) else { return None };
    let is_plain = conv.groups == 1 && conv.window.strides == [1, 1] && conv.window.dilations == [1, 1];
    if !is_plain || inputs.min(outputs) < MOST_LANES {
        return None;
    }
    let weights = inputs as f32 * outputs as f32;
    // Fetching a weight from memory takes about as long as using it for a row for each lane.
    let fetch_rows = Vectors::here().lanes as f32;
    let work = |side: usize| {
        let tiles = (batch * height.div_ceil(side - 2) * width.div_ceil(side - 2)) as f32;
        (side * side) as f32 * (weights * (tiles + fetch_rows) + tiles * (inputs + outputs) as f32 * TRANSFORM_WORK)
    };
    let direct_work = 9.0 * weights * ((batch * height * width) as f32 + fetch_rows);
    // Larger tiles take more memory, and longer to prepare, so they must win clearly.
    let side = if work(6) < 0.85 * work(4) { 6 } else { 4 };
    (work(side) < 0.85 * direct_work).then_some(side)
}

impl Winograd {
    /// Transforms a filter `[3, 3, inputs, outputs]`.
    #[inline(never)]
    pub fn new(data: &[f32], filter: &View, side: usize) -> Self {
        let inputs = filter.shape[2];
        let panels = Panel::cut(filter.shape[3], 1, Vectors::here().lanes);
        let depth = side * side * inputs;
        let mut words = Aligned::zeros(panels.iter().map(|panel| panel.width * depth).sum());
        for panel in &panels {
            let taps = &in_panels(data, filter, &[Panel { start: 0, ..*panel }]);
            let points = &mut words[panel.start * depth..][..panel.width * depth];
            if side == 4 { dispatch(Filter::<4> { taps, points }) } else { dispatch(Filter::<6> { taps, points }) }
        }
        Self { side, words, panels }
    }

    /// Gives `None` if a result is huge or not finite. The transforms spread such a number's error over its whole tile,
    /// and turn infinity into NaN.
    #[inline(never)]
    pub fn convolve(
        &self,
        geometry: &Geometry,
        input: &[f32],
        bias: Option<&[f32]>,
        activation: Activation,
        epilogue: Option<&Epilogue>,
    ) -> Option<Vec<f32>> {
        let count = geometry.pixels() * geometry.out_channels;
        let mut out = Vec::with_capacity(count);
        let target = Target::plain(out.as_mut_ptr(), geometry.out_channels);
        let (target, epilogue) = target.ending_with(activation, epilogue, 0);
        let mut bias = bias.unwrap_or_default().to_vec();
        bias.resize(geometry.out_channels + MOST_LANES, 0.0);
        let [_, down, across] = geometry.axes.map(|axis| axis.output.div_ceil(self.side - 2));
        let job = Job { filter: self, geometry, input, bias: &bias, target, down, across };

        let tiles = geometry.batch * down * across;
        let work = (tiles * geometry.out_channels).saturating_mul(self.side * self.side * geometry.in_channels);
        let parts = parts_for(work);
        // With few tiles, it is better that each thread transforms them all than that each reads all the weights.
        let by_columns = tiles < LEAST_BLOCK_TILES * parts && self.panels.len() >= parts;
        let share = |part: usize, count: usize| count * part / parts..count * (part + 1) / parts;
        let mut are_trusted = vec![true; parts];
        each_part(&mut are_trusted, 1, work / parts, |first, are_trusted| {
            for (part, is_trusted) in (first..).zip(are_trusted) {
                let tiles = if by_columns { 0..tiles } else { share(part, tiles) };
                let panels = if by_columns { &self.panels[share(part, self.panels.len())] } else { &self.panels };
                *is_trusted = if self.side == 4 { job.fill::<4>(tiles, panels) } else { job.fill::<6>(tiles, panels) };
            }
        });
        if are_trusted.contains(&false) {
            return None;
        }
        // SAFETY: the parts have written every element.
        unsafe { out.set_len(count) };
        if let Some(epilogue) = epilogue {
            epilogue.apply_to_all(0, &mut out);
        }
        Some(out)
    }
}

/// One convolution, whose target has room for the whole result.
struct Job<'a> {
    filter: &'a Winograd,
    geometry: &'a Geometry,
    input: &'a [f32],
    /// A vector longer than the channels.
    bias: &'a [f32],
    target: Target,
    /// How many tiles an image has along each axis.
    down: usize,
    across: usize,
}

impl Job<'_> {
    /// Computes some tiles in the channels of `panels`, and says whether all their results can be trusted.
    fn fill<const N: usize>(&self, tiles: Range<usize>, panels: &[Panel]) -> bool {
        let channels = self.geometry.in_channels;
        let most_tiles = if channels > 64 { MOST_BLOCK_TILES } else { BLOCK_ELEMENTS / (N * N * channels) };
        let blocks = tiles.len().div_ceil(most_tiles.clamp(LEAST_BLOCK_TILES, MOST_BLOCK_TILES)).max(1);
        let height = tiles.len().div_ceil(blocks).max(1).next_multiple_of(MOST_TILE_ROWS);
        // The points lie a line further apart than they need, so that they do not all fall in one set of the cache.
        let input_stride = height.min(tiles.len()) * channels + MOST_LANES;
        let product_stride = height.min(tiles.len()) * Vectors::here().panel_width() + MOST_LANES;
        let mut inputs = Aligned::zeros(N * N * input_stride);
        let mut products = Aligned::zeros(N * N * product_stride);
        let zeros = vec![0.0; channels.max(MOST_PANEL_WIDTH)];
        let mut starts = Vec::new();
        for first in tiles.clone().step_by(height) {
            let block = first..tiles.end.min(first + height);
            for (row, tile) in block.clone().enumerate() {
                let pixels = &self.pixels::<N>(tile, &zeros);
                dispatch(Inputs { pixels, channels, points: &mut inputs[row * channels..], stride: input_stride });
            }
            starts.clear();
            starts.extend((0..block.len()).map(|row| inputs[row * channels..].as_ptr()));
            starts.resize(block.len() + MOST_TILE_ROWS, inputs.as_ptr());
            for panel in panels {
                let matrices = panel.of(&self.filter.words, N * N * channels).chunks(channels * panel.width);
                for (point, weights) in matrices.enumerate() {
                    let pass = Pass {
                        starts: &starts,
                        taps_in_row: 1,
                        rows: block.len(),
                        taps: 0..1,
                        run: point * input_stride..point * input_stride + channels,
                        weights,
                        width: panel.width,
                        initial: zeros.as_ptr(),
                        initial_stride: 0,
                        target: Target::plain(products[point * product_stride..].as_mut_ptr(), panel.width),
                    };
                    // SAFETY: each point has inputs, and room for products, for the block's rows.
                    unsafe { pass.run(false) };
                }
                for (row, tile) in block.clone().enumerate() {
                    if !self.write_results::<N>(tile, panel, &products[row * panel.width..], product_stride) {
                        return false;
                    }
                }
            }
        }
        true
    }

    /// The image that a tile lies in, and the line and the column of its first result.
    fn locate(&self, tile: usize) -> [usize; 3] {
        let results = self.filter.side - 2;
        let row = tile / self.across;
        [row / self.down, row % self.down * results, tile % self.across * results]
    }

    /// The input from each pixel of a tile on, or `zeros` in the padding.
    fn pixels<'a, const N: usize>(&'a self, tile: usize, zeros: &'a [f32]) -> [[&'a [f32]; N]; N] {
        let [image, top, left] = self.locate(tile);
        let [_, height, width] = &self.geometry.axes;
        let mut pixels = [[zeros; N]; N];
        for (y, line) in pixels.iter_mut().enumerate() {
            let Some(y) = height.source(top, y, false) else { continue };
            for (x, pixel) in line.iter_mut().enumerate() {
                let Some(x) = width.source(left, x, false) else { continue };
                *pixel = &self.input[((image * height.input + y) * width.input + x) * self.geometry.in_channels..];
            }
        }
        pixels
    }

    fn write_results<const N: usize>(&self, tile: usize, panel: &Panel, products: &[f32], stride: usize) -> bool {
        let [image, top, left] = self.locate(tile);
        let [_, lines, line] = self.geometry.axes.map(|axis| axis.output);
        dispatch(Results::<N> {
            products,
            stride,
            bias: &self.bias[panel.column..],
            target: self.target.at((image * lines + top) * line + left, panel.column, panel.filled),
            line,
            height: (N - 2).min(lines - top),
            width: (N - 2).min(line - left),
        })
    }
}
