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
use crate::threads::{share_out, threads_for};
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
/// A thread claims rows in multiples of this, since each claim reads all the weights, and may decode them.
const CLAIMED_ROWS: usize = 16_usize.next_multiple_of(WHOLE_TILES);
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

/// How the blocks meet the right side.
enum Method<'a> {
    Straight(Box<dyn Straight + 'a>),
    InPasses(Passes),
}

/// What all threads need for their passes. It is made once, since in wasm they would queue for the heap.
struct Passes {
    chunks: Vec<Chunk>,
    /// The most panels that one pass takes.
    strip_panels: usize,
    /// A panel longer than the columns.
    bias: Vec<f32>,
    /// What a tap in the padding reads.
    zeros: Vec<f32>,
    /// The lengths of a [`Workspace`]'s buffers.
    starts: usize,
    partial_sums: usize,
    decoded: usize,
}

/// What one thread keeps from block to block.
#[derive(Default)]
struct Workspace {
    /// The rows that `starts` is for.
    located: Range<usize>,
    offsets: Vec<usize>,
    starts: Vec<*const f32>,
    /// A block's sums for one panel, between its chunks.
    partial_sums: Aligned<f32>,
    /// The floats of the encoded weights that one pass takes, or the scratch of a straight product.
    decoded: Aligned<f32>,
}

impl Workspace {
    fn new(method: &Method) -> Self {
        let Method::InPasses(passes) = method else { return Self::default() };
        Self {
            located: 0..0,
            offsets: Vec::with_capacity(passes.starts),
            starts: Vec::with_capacity(passes.starts),
            partial_sums: Aligned::zeros(passes.partial_sums),
            decoded: Aligned::zeros(passes.decoded),
        }
    }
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
        let most_rows = self.most_block_rows();
        let method = &straight.map_or_else(|| Method::InPasses(self.passes(rows.min(most_rows))), Method::Straight);
        let work = (rows.max(FETCH_ROWS) * columns).saturating_mul(*depth);
        let threads = threads_for(work);
        let has_few_rows = rows < if panels.len() >= 2 * threads { FEW_ROWS * threads } else { 2 * CLAIMED_ROWS };
        let by_columns = threads > 1 && panels.len() > 1 && has_few_rows;
        let (count, unit) = if by_columns { (panels.len(), 1) } else { (rows, CLAIMED_ROWS) };
        share_out(count, unit, work, &|claims| {
            let mut workspace = Workspace::new(method);
            let mut evaluator = epilogue.filter(|_| !by_columns).map(Epilogue::evaluator);
            for claim in claims {
                let (rows, panels) = if by_columns { (0..rows, &panels[claim]) } else { (claim, &panels[..]) };
                // The rows are cut into blocks of about equal height, each a whole number of tiles.
                let height = even_share(rows.len(), most_rows).next_multiple_of(WHOLE_TILES);
                for start in rows.clone().step_by(height) {
                    let block = start..rows.end.min(start + height);
                    // SAFETY: the target has room for every row, and each claim has rows or columns of its own.
                    unsafe { self.fill(block.clone(), panels, method, &target, &mut workspace) };
                    if let Some(evaluator) = &mut evaluator {
                        let out = target.at(start, 0, *columns).out;
                        // SAFETY: all the block's panels have just been written.
                        let written = unsafe { std::slice::from_raw_parts_mut(out, block.len() * columns) };
                        evaluator.apply(first + start * columns, written);
                    }
                }
            }
        });
        // SAFETY: the claims have covered every element.
        unsafe { result.set_len(first + rows * columns) };
        if let Some(epilogue) = epilogue.filter(|_| by_columns) {
            epilogue.apply_to_all(first, &mut result[first..]);
        }
    }

    /// It is a whole number of tiles.
    fn most_block_rows(&self) -> usize {
        let row_elements = self.right.depth / self.taps * self.taps.min(3) + self.right.columns;
        (BLOCK_ELEMENTS / row_elements.max(1)).clamp(LEAST_BLOCK_ROWS, MOST_BLOCK_ROWS).next_multiple_of(WHOLE_TILES)
    }

    /// Computes a block of the result's rows in the columns of `panels`.
    ///
    /// # Safety
    /// The target must have these rows, and they must be no more than the method was made for.
    unsafe fn fill(
        &self,
        block: Range<usize>,
        panels: &[Panel],
        method: &Method,
        target: &Target,
        workspace: &mut Workspace,
    ) {
        match method {
            Method::Straight(straight) => {
                for panel in panels {
                    let target = target.at(block.start, panel.column, panel.filled);
                    // SAFETY: the caller vouches for the rows.
                    unsafe {
                        straight.multiply(block.clone(), panel, &self.bias_of(panel), &target, &mut workspace.decoded)
                    };
                }
            }
            // SAFETY: likewise.
            Method::InPasses(passes) => unsafe { self.fill_in_passes(block, panels, target, passes, workspace) },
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

    /// For blocks of up to `height` rows.
    fn passes(&self, height: usize) -> Passes {
        let width = Vectors::here().panel_width();
        let run = self.right.depth / self.taps;
        let encoded = if let Elements::Encoded(encoded) = &self.right.elements { Some(encoded) } else { None };
        let chunks = self.chunks(PASS_WEIGHTS / width, encoded.map_or(4, |encoded| encoded.rows_decoded_together()));
        let panel_weights = chunks[0].rows.len() * width;
        let strip_panels = if chunks.len() > 1 { 1 } else { PASS_WEIGHTS / panel_weights.max(1) };
        let strip_panels = strip_panels.clamp(1, self.right.panels.len().max(1));
        let mut bias = Vec::with_capacity(self.right.columns + width);
        bias.extend_from_slice(self.bias.unwrap_or_default());
        bias.resize(self.right.columns + width, 0.0);
        // The last tile may reach past the block.
        let padded_height = height + MOST_TILE_ROWS;
        Passes {
            strip_panels,
            bias,
            zeros: vec![0.0; run * self.right.groups],
            starts: padded_height * self.taps,
            partial_sums: if chunks.len() > 1 { padded_height * width } else { 0 },
            decoded: encoded.map_or(0, |_| strip_panels * panel_weights),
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
    unsafe fn fill_in_passes(
        &self,
        block: Range<usize>,
        panels: &[Panel],
        target: &Target,
        passes: &Passes,
        workspace: &mut Workspace,
    ) {
        let Passes { chunks, strip_panels, bias, zeros, .. } = passes;
        let Workspace { located, offsets, starts, partial_sums, decoded } = workspace;
        let Packed { elements, depth, holds_pairs, .. } = self.right;
        if std::mem::replace(located, block.clone()) != block {
            offsets.clear();
            offsets.resize((block.len() + MOST_TILE_ROWS) * self.taps, ZEROS);
            (self.locate)(block.clone(), offsets);
            starts.clear();
            starts.extend(offsets.iter().map(|&offset| match offset {
                ZEROS => zeros.as_ptr(),
                _ => self.left[offset..][..zeros.len()].as_ptr(),
            }));
        }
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
