//! Convolution with a 3 by 3 window by Winograd's method: tiles of the input are transformed so that each of their
//! points needs one matrix product, which for 4 by 4 results is a quarter of the multiplications.
//!
//! The filter is transformed as the work goes, a chunk at a time. Kept, it would take four times the memory, and fetching
//! it would take as long as transforming it does.

use std::ops::Range;

use crate::Geometry;
use crate::aligned::Aligned;
use crate::gemm::Gemm;
use crate::packed::{Elements, Panel, even_share};
use crate::program::Epilogue;
use crate::simd::{MOST_LANES, MOST_PANEL_WIDTH, Vectors, dispatch};
use crate::target::Target;
use crate::threads::{Claims, Flag, share_out, threads_for};
use crate::tile::{MOST_TILE_ROWS, Pass};
use crate::winograd_transforms::{Filter, Inputs, Results};

/// What it costs, in multiply-adds, to transform one point of a weight, and of a channel of a tile.
const FILTER_WORK: f32 = 4.0;
const TILE_WORK: f32 = 12.0;
/// The transformed tiles of a block stay in cache while the whole filter passes over them.
const MOST_BLOCK_TILES: usize = 60;
/// With fewer tiles than this for each, threads share the result's channels out.
const FEW_TILES: usize = 30;
/// A thread claims tiles in multiples of this, since each claim transforms the whole filter.
const CLAIMED_TILES: usize = 2 * MOST_TILE_ROWS;
/// A transformed chunk of a panel has at most about this many elements.
const CHUNK_POINTS: usize = 72 << 10;

/// The points along each side of the fastest tiles, which is 4 or 6, unless the convolution is faster without any.
/// A tile has two results fewer.
pub fn best_side(geometry: &Geometry) -> Option<usize> {
    let Geometry { batch, axes: [depth, height, width], in_channels, out_channels, .. } = *geometry;
    let is_flat = depth.kernel == 1 && depth.input == 1 && depth.output == 1 && depth.before == 0;
    let is_plain = [height, width].iter().all(|axis| axis.kernel == 3 && axis.stride == 1 && axis.dilation == 1);
    if !is_flat || !is_plain || geometry.groups > 1 || geometry.transposed || in_channels.min(out_channels) < MOST_LANES
    {
        return None;
    }
    let weights = in_channels as f32 * out_channels as f32;
    let work = |side: usize| {
        let tiles = (batch * height.output.div_ceil(side - 2) * width.output.div_ceil(side - 2)) as f32;
        let tile_work = weights + (in_channels + out_channels) as f32 * TILE_WORK;
        (side * side) as f32 * (weights * FILTER_WORK + tiles * tile_work)
    };
    let side = if work(6) < work(4) { 6 } else { 4 };
    (work(side) < 0.85 * 9.0 * weights * geometry.pixels() as f32).then_some(side)
}

/// Convolves the product's left side, which is the image, in tiles of `side` by `side` points.
///
/// Gives `None` if a result is huge or not finite. The transforms spread such a number's error over its whole tile, and
/// turn infinity into NaN.
#[inline(never)]
pub fn convolve(gemm: &Gemm, geometry: &Geometry, side: usize, epilogue: Option<&Epilogue>) -> Option<Vec<f32>> {
    let count = geometry.pixels() * geometry.out_channels;
    let mut out = Vec::with_capacity(count);
    let target = Target::plain(out.as_mut_ptr(), geometry.out_channels);
    let (target, epilogue) = target.ending_with(gemm.activation, epilogue, 0);
    let [_, down, across] = geometry.axes.map(|axis| axis.output.div_ceil(side - 2));
    let tiles = geometry.batch * down * across;
    let panels = gemm.right.panels.len();
    let work = (tiles * geometry.out_channels).saturating_mul(side * side * geometry.in_channels);
    let threads = threads_for(work);
    let by_columns = threads > 1 && tiles < FEW_TILES * threads && panels >= threads;
    let job = Job { gemm, geometry, target, down, across, by_columns };

    let (shared, unit) = if by_columns { (panels, 1) } else { (tiles, CLAIMED_TILES) };
    let distrust = Flag::default();
    share_out(shared, unit, work, &|claims| {
        let is_trusted = if side == 4 { job.fill::<4>(claims) } else { job.fill::<6>(claims) };
        if !is_trusted {
            distrust.raise();
        }
    });
    if distrust.was_raised() {
        return None;
    }
    // SAFETY: the claims have covered every element.
    unsafe { out.set_len(count) };
    if let Some(epilogue) = epilogue {
        epilogue.apply_to_all(0, &mut out);
    }
    Some(out)
}

/// One convolution, whose target has room for the whole result.
struct Job<'a> {
    gemm: &'a Gemm<'a>,
    geometry: &'a Geometry,
    target: Target,
    /// How many tiles an image has along each axis.
    down: usize,
    across: usize,
    /// Whether threads claim panels. Otherwise they claim tiles.
    by_columns: bool,
}

/// A matrix for each point of a tile.
struct Points {
    elements: Aligned<f32>,
    stride: usize,
}

impl Points {
    fn new(points: usize, length: usize) -> Self {
        // They lie a line further apart than they need, so that they do not all fall in one set of the cache.
        let stride = length + MOST_LANES;
        // A pass may read rows past the last.
        Self { elements: Aligned::zeros(points * stride + MOST_TILE_ROWS * MOST_PANEL_WIDTH), stride }
    }
}

/// What one thread keeps from block to block.
struct Workspace {
    /// The block whose inputs have been transformed, and where each of its tiles lies.
    block: Range<usize>,
    corners: Vec<[usize; 3]>,
    /// What a pixel in the padding reads.
    zeros: Vec<f32>,
    inputs: Points,
    /// Where each tile of the block starts in the first point's inputs.
    starts: Vec<*const f32>,
    /// The input channels of a chunk.
    chunk: usize,
    /// A chunk's taps, if the filter is encoded.
    decoded: Vec<f32>,
    weights: Points,
    products: Points,
}

impl Job<'_> {
    /// Computes what a thread claims, and says whether all those results can be trusted.
    fn fill<const N: usize>(&self, claims: Claims) -> bool {
        let channels = self.geometry.in_channels;
        let width = Vectors::here().panel_width();
        let all_tiles = self.geometry.batch * self.down * self.across;
        let all_panels = &self.gemm.right.panels[..];
        let most_tiles = MOST_BLOCK_TILES.min(all_tiles);
        let chunk = even_share(channels, CHUNK_POINTS / (N * N * width));
        let mut workspace = Workspace {
            block: 0..0,
            corners: Vec::with_capacity(most_tiles),
            zeros: vec![0.0; channels],
            inputs: Points::new(N * N, most_tiles * channels),
            starts: Vec::with_capacity(most_tiles + MOST_TILE_ROWS),
            chunk,
            decoded: vec![],
            weights: Points::new(N * N, chunk * width),
            products: Points::new(N * N, most_tiles * width),
        };
        for claim in claims {
            let (tiles, panels) =
                if self.by_columns { (0..all_tiles, &all_panels[claim]) } else { (claim, all_panels) };
            let height = even_share(tiles.len(), MOST_BLOCK_TILES).next_multiple_of(MOST_TILE_ROWS);
            for first in tiles.clone().step_by(height) {
                self.transform_inputs::<N>(first..tiles.end.min(first + height), &mut workspace);
                for panel in panels {
                    for start in (0..channels).step_by(chunk) {
                        self.add_products::<N>(panel, start, &mut workspace);
                    }
                    if !self.write_results::<N>(&workspace.corners, panel, &workspace.products) {
                        return false;
                    }
                }
            }
        }
        true
    }

    /// Transforms a block of tiles, unless the workspace has it from the last claim.
    fn transform_inputs<const N: usize>(&self, tiles: Range<usize>, workspace: &mut Workspace) {
        let Workspace { block, corners, zeros, inputs: Points { elements, stride }, starts, .. } = workspace;
        if std::mem::replace(block, tiles.clone()) == tiles {
            return;
        }
        let channels = self.geometry.in_channels;
        corners.clear();
        corners.extend(tiles.map(|tile| self.corner::<N>(tile)));
        for (row, &corner) in corners.iter().enumerate() {
            let pixels = &self.pixels::<N>(corner, zeros);
            dispatch(Inputs { pixels, channels, points: &mut elements[row * channels..], stride: *stride });
        }
        starts.clear();
        starts.extend((0..corners.len()).map(|row| elements[row * channels..].as_ptr()));
        starts.resize(corners.len() + MOST_TILE_ROWS, elements.as_ptr());
    }

    /// Transforms the chunk of a panel from the input channel `start` on, and multiplies the block's tiles by it.
    fn add_products<const N: usize>(&self, panel: &Panel, start: usize, workspace: &mut Workspace) {
        let Workspace { inputs, starts, chunk, decoded, weights, products, .. } = workspace;
        let channels = self.geometry.in_channels;
        let width = panel.width;
        let end = channels.min(start + *chunk);
        let length = (end - start) * width;
        let (taps, tap_stride) = match &self.gemm.right.elements {
            Elements::Words(words) => (&panel.of(words, 9 * channels)[start * width..], channels * width),
            Elements::Encoded(encoded) => {
                decoded.resize(9 * length, 0.0);
                for (tap, into) in decoded.chunks_mut(length).enumerate() {
                    encoded.decode(panel, tap * channels + start..tap * channels + end, into);
                }
                (&decoded[..], length)
            }
        };
        dispatch(Filter::<N> { taps, tap_stride, length, points: &mut weights.elements, stride: weights.stride });

        // While a point is multiplied, a piece of the next chunk's taps is fetched. The next panel follows the last tap.
        let next_chunk = taps.as_ptr().wrapping_add(length + if end == channels { 8 * tap_stride } else { 0 });
        let pieces = N * N / 9;
        let zeros = [0.0; MOST_PANEL_WIDTH];
        for point in 0..N * N {
            let sums = products.elements[point * products.stride..].as_mut_ptr();
            let pass = Pass {
                starts,
                taps_in_row: 1,
                rows: starts.len() - MOST_TILE_ROWS,
                taps: 0..1,
                run: point * inputs.stride + start..point * inputs.stride + end,
                weights: &weights.elements[point * weights.stride..][..length],
                panels: 1,
                width,
                ahead: next_chunk.wrapping_add(8.min(point / pieces) * tap_stride + point % pieces * length / pieces),
                ahead_length: length / pieces,
                initial: if start == 0 { zeros.as_ptr() } else { sums },
                initial_stride: if start == 0 { 0 } else { width },
                target: Target::plain(sums, width),
            };
            // SAFETY: each point has inputs, and room for products, for the block's rows.
            unsafe { pass.run(false) };
        }
    }

    /// The image that a tile lies in, and the line and the column of its first result.
    fn corner<const N: usize>(&self, tile: usize) -> [usize; 3] {
        let row = tile / self.across;
        [row / self.down, row % self.down * (N - 2), tile % self.across * (N - 2)]
    }

    /// The input from each pixel of a tile on, or `zeros` in the padding.
    fn pixels<'a, const N: usize>(&'a self, [image, top, left]: [usize; 3], zeros: &'a [f32]) -> [[&'a [f32]; N]; N] {
        let [_, height, width] = &self.geometry.axes;
        let mut pixels = [[zeros; N]; N];
        for (y, line) in pixels.iter_mut().enumerate() {
            let Some(y) = height.source(top, y, false) else { continue };
            for (x, pixel) in line.iter_mut().enumerate() {
                let Some(x) = width.source(left, x, false) else { continue };
                *pixel = &self.gemm.left[((image * height.input + y) * width.input + x) * self.geometry.in_channels..];
            }
        }
        pixels
    }

    /// Says whether the results can be trusted.
    fn write_results<const N: usize>(&self, corners: &[[usize; 3]], panel: &Panel, products: &Points) -> bool {
        let [_, lines, line] = self.geometry.axes.map(|axis| axis.output);
        let bias = &self.gemm.bias_of(panel);
        corners.iter().enumerate().all(|(row, &[image, top, left])| {
            dispatch(Results::<N> {
                products: &products.elements[row * panel.width..],
                stride: products.stride,
                bias,
                target: self.target.at((image * lines + top) * line + left, panel.column, panel.filled),
                line,
                height: (N - 2).min(lines - top),
                width: (N - 2).min(line - left),
            })
        })
    }
}
