//! Matrix multiplication with a packed right side. Rows of the left side are gathered from several places
//! ("taps"), which lets the same kernel do convolution without an im2col copy.

use std::ops::Range;

use tensorlathe_ir::prim::Activation;

use crate::aligned::Aligned;
use crate::encoded::Straight;
use crate::packed::{Elements, Packed, Panel, even_share};
use crate::program::Epilogue;
use crate::simd::{MOST_PANEL_WIDTH, Vectors};
use crate::target::Target;
use crate::threads::{each_task, parts_for};
use crate::tile::{MOST_TILE_ROWS, Pass, WHOLE_TILES};

/// The offset of a tap that lies in the padding.
pub const ZEROS: usize = usize::MAX;
/// A block of rows stays in cache while every panel passes over it. It has about this many elements, within the
/// bounds on its rows.
const BLOCK_ELEMENTS: usize = 32 << 10;
const LEAST_BLOCK_ROWS: usize = 144;
const MOST_BLOCK_ROWS: usize = 192;
/// A strip of panels, or a chunk of one long panel, stays in cache while it passes over a block. It has at most about
/// this many weights.
const PASS_WEIGHTS: usize = 32 << 10;
/// With fewer rows than this for each, threads share the columns out.
const FEW_ROWS: usize = 100;
/// Fetching a weight from memory takes as long as using it for this many rows.
const FETCH_ROWS: usize = 4;

/// The product `activation(left × right + bias)`.
#[derive(Clone, Copy)]
pub struct Gemm<'a> {
    pub left: &'a [f32],
    /// How many runs of `left` make one row: 1 for a matmul, and the size of the window for a convolution.
    pub taps: usize,
    /// Writes, for each of the rows and each tap, where its run of `left` starts. Unwritten entries are `ZEROS`.
    pub locate: &'a (dyn Fn(Range<usize>, &mut [usize]) + Sync),
    pub right: &'a Packed,
    pub bias: Option<&'a [f32]>,
    pub activation: Activation,
}

/// Successive rows of the right side: those that meet the elements `run` of each of `taps`.
struct Chunk {
    taps: Range<usize>,
    run: Range<usize>,
    rows: Range<usize>,
}

/// What one thread keeps from block to block.
struct Workspace {
    chunks: Vec<Chunk>,
    /// The most panels that one pass takes.
    strip_panels: usize,
    /// A panel longer than the columns.
    bias: Vec<f32>,
    /// What a tap in the padding reads.
    zeros: Vec<f32>,
    offsets: Vec<usize>,
    starts: Vec<*const f32>,
    /// A block's sums for one panel, between its chunks.
    partial_sums: Aligned<f32>,
    /// The floats of the encoded weights that one pass takes.
    decoded: Aligned<f32>,
}

impl<'a> Gemm<'a> {
    /// The left side's rows, if they lie one after another and each meets all columns.
    pub(crate) fn plain_rows(&self, rows: usize) -> Option<&'a [f32]> {
        let depth = self.right.depth;
        if self.taps != 1 || self.right.groups != 1 {
            return None;
        }
        let mut offsets = vec![ZEROS; rows];
        (self.locate)(0..rows, &mut offsets);
        offsets.iter().enumerate().all(|(row, &offset)| offset == row * depth).then(|| &self.left[..rows * depth])
    }

    /// Appends `rows` rows to `result`. The epilogue is applied to each block while that is in cache.
    pub fn append(self, rows: usize, result: &mut Vec<f32>, epilogue: Option<&Epilogue>) {
        let Packed { elements, panels, depth, columns, .. } = self.right;
        let first = result.len();
        result.reserve(rows * columns);
        let target = Target::plain(result.spare_capacity_mut().as_mut_ptr().cast(), *columns);
        let (target, epilogue) = target.ending_with(self.activation, epilogue, first);
        let straight = match elements {
            Elements::Encoded(encoded) => encoded.straight(&self, rows),
            Elements::Words(_) => None,
        };
        let parts = parts_for((rows.max(FETCH_ROWS) * columns).saturating_mul(*depth));
        let by_columns = parts > 1 && rows < FEW_ROWS * parts && panels.len() >= 2 * parts;
        let share = |part: usize, count: usize| count * part / parts..count * (part + 1) / parts;
        each_task(parts, |part| {
            let (rows, panels) = if by_columns {
                (0..rows, &panels[share(part, panels.len())])
            } else {
                (share(part, rows), &panels[..])
            };
            let finish = epilogue.filter(|_| !by_columns).map(|epilogue| (epilogue, first));
            // SAFETY: the target has room for every row, and each part has rows or columns of its own.
            unsafe { self.fill(rows, panels, straight.as_deref(), &target, finish) };
        });
        // SAFETY: the parts have written every element.
        unsafe { result.set_len(first + rows * columns) };
        if let Some(epilogue) = epilogue.filter(|_| by_columns) {
            epilogue.apply_to_all(first, &mut result[first..]);
        }
    }

    /// Computes `rows` of the result in the columns of `panels`. `finish` is an epilogue, with the number of elements
    /// that come before the target in the whole result.
    ///
    /// # Safety
    /// The target must have these rows. With an epilogue, the panels must be all there are.
    unsafe fn fill(
        &self,
        rows: Range<usize>,
        panels: &[Panel],
        straight: Option<&dyn Straight>,
        target: &Target,
        finish: Option<(&Epilogue, usize)>,
    ) {
        let columns = self.right.columns;
        let run = self.right.depth / self.taps;
        // The rows are cut into blocks of about equal height, each a whole number of tiles.
        let most_rows = (BLOCK_ELEMENTS / (run * self.taps.min(3) + columns)).clamp(LEAST_BLOCK_ROWS, MOST_BLOCK_ROWS);
        let height = even_share(rows.len(), most_rows).next_multiple_of(WHOLE_TILES);
        let mut workspace = None;
        let mut finish = finish.map(|(epilogue, first)| (epilogue.evaluator(), first));
        for first in rows.clone().step_by(height) {
            let block = first..rows.end.min(first + height);
            if let Some(straight) = straight {
                for panel in panels {
                    let target = target.at(first, panel.column, panel.filled);
                    // SAFETY: the caller vouches for the rows.
                    unsafe { straight.multiply(block.clone(), panel, &self.bias_of(panel), &target) };
                }
            } else {
                let workspace = workspace.get_or_insert_with(|| self.workspace(block.len()));
                // SAFETY: the caller vouches for the rows, and no later block is taller than the first.
                unsafe { self.fill_block(block.clone(), panels, target, workspace) };
            }
            if let Some((evaluator, before)) = &mut finish {
                // SAFETY: all the panels have just been written.
                let written =
                    unsafe { std::slice::from_raw_parts_mut(target.out.add(first * columns), block.len() * columns) };
                evaluator.apply(*before + first * columns, written);
            }
        }
    }

    /// A panel's biases, and zeros after them.
    pub(crate) fn bias_of(&self, panel: &Panel) -> [f32; MOST_PANEL_WIDTH] {
        let mut padded = [0.0; MOST_PANEL_WIDTH];
        if let Some(bias) = self.bias {
            padded[..panel.filled].copy_from_slice(&bias[panel.column..][..panel.filled]);
        }
        padded
    }

    /// Room for blocks of `height` rows.
    fn workspace(&self, height: usize) -> Workspace {
        let width = Vectors::here().panel_width();
        let run = self.right.depth / self.taps;
        let encoded = if let Elements::Encoded(encoded) = &self.right.elements { Some(encoded) } else { None };
        let chunks = self.chunks(PASS_WEIGHTS / width, encoded.map_or(4, |encoded| encoded.rows_decoded_together()));
        let panel_weights = chunks[0].rows.len() * width;
        let strip_panels = if chunks.len() > 1 { 1 } else { PASS_WEIGHTS / panel_weights.max(1) };
        let strip_panels = strip_panels.clamp(1, self.right.panels.len().max(1));
        let mut bias = self.bias.unwrap_or_default().to_vec();
        bias.resize(self.right.columns + width, 0.0);
        Workspace {
            strip_panels,
            bias,
            zeros: vec![0.0; run * self.right.groups],
            offsets: vec![],
            starts: vec![],
            partial_sums: Aligned::zeros(if chunks.len() > 1 { (height + MOST_TILE_ROWS) * width } else { 0 }),
            decoded: Aligned::zeros(encoded.map_or(0, |_| strip_panels * panel_weights)),
            chunks,
        }
    }

    /// Cuts the right side's rows into chunks of about `most` rows. A run is cut only at multiples of `unit`.
    fn chunks(&self, most: usize, unit: usize) -> Vec<Chunk> {
        let run = self.right.depth / self.taps;
        let chunk_taps = even_share(self.taps, most / run.max(1));
        let chunk_run = even_share(run, most).next_multiple_of(unit);
        let mut chunks = Vec::new();
        for tap in (0..self.taps).step_by(chunk_taps) {
            let taps = tap..self.taps.min(tap + chunk_taps);
            // A product over no elements still has a chunk, which writes the bias.
            for start in (0..run.max(1)).step_by(chunk_run) {
                let end = run.min(start + chunk_run);
                let rows = tap * run + start..(taps.end - 1) * run + end;
                chunks.push(Chunk { taps: taps.clone(), run: start..end, rows });
            }
        }
        chunks
    }

    /// # Safety
    /// The target must have the block's rows, and the workspace room for them.
    unsafe fn fill_block(&self, block: Range<usize>, panels: &[Panel], target: &Target, workspace: &mut Workspace) {
        let Workspace { chunks, strip_panels, bias, zeros, offsets, starts, partial_sums, decoded } = workspace;
        let Packed { elements, depth, holds_pairs, .. } = self.right;
        // The last tile may reach past the block.
        offsets.clear();
        offsets.resize((block.len() + MOST_TILE_ROWS) * self.taps, ZEROS);
        (self.locate)(block.clone(), offsets);
        starts.clear();
        starts.extend(offsets.iter().map(|&offset| match offset {
            ZEROS => zeros.as_ptr(),
            _ => self.left[offset..][..zeros.len()].as_ptr(),
        }));
        let partial_sums = partial_sums.as_mut_ptr();
        for strip in Panel::strips(panels, *strip_panels) {
            let panel = &strip[0];
            let width = panel.width;
            let before_group = panel.group * depth / self.taps;
            for (index, Chunk { taps, run, rows }) in chunks.iter().enumerate() {
                let weights = match elements {
                    Elements::Words(words) => &words[panel.start * depth + rows.start * width..],
                    Elements::Encoded(encoded) => {
                        for (panel, into) in strip.iter().zip(decoded.chunks_mut(rows.len() * width)) {
                            encoded.decode(panel, rows.clone(), into);
                        }
                        &decoded[..]
                    }
                };
                let weights = &weights[..strip.len() * rows.len() * width];
                let is_last = index + 1 == chunks.len();
                let pass = Pass {
                    starts,
                    taps_in_row: self.taps,
                    rows: block.len(),
                    taps: taps.clone(),
                    run: before_group + run.start..before_group + run.end,
                    weights,
                    panels: strip.len(),
                    width,
                    ahead: weights.as_ptr_range().end,
                    ahead_length: weights.len(),
                    initial: if index == 0 { bias[panel.column..].as_ptr() } else { partial_sums },
                    initial_stride: if index == 0 { 0 } else { width },
                    target: if is_last {
                        target.at(block.start, panel.column, panel.filled)
                    } else {
                        Target::plain(partial_sums, width)
                    },
                };
                // SAFETY: each start has a run for every group, and the caller vouches for the rows.
                unsafe { pass.run(*holds_pairs) };
            }
        }
    }
}
