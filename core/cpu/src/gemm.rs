//! Matrix multiplication with a packed right side. Rows of the left side are gathered from several places
//! ("taps"), which lets the same kernel do convolution without an im2col copy.

use std::mem::MaybeUninit;
use std::ops::Range;

use tensorlathe_ir::prim::Activation;

use crate::packed::{Packed, Panel};
use crate::program::Epilogue;
use crate::simd::{Kernel, Lanes, dispatch};
use crate::threads::{each_task, parts_for};

/// The offset of a tap that lies in the padding.
pub const ZEROS: usize = usize::MAX;
/// A block of rows stays in cache while every panel passes over it. It has about this many elements, within the
/// bounds on its rows.
const BLOCK_ELEMENTS: usize = 32 << 10;
const LEAST_BLOCK_ROWS: usize = 60;
const MOST_BLOCK_ROWS: usize = 180;
/// The most rows that any processor keeps in registers at once.
const MOST_TILE_ROWS: usize = 12;
/// With fewer rows than this for each, threads share the columns out.
const FEW_ROWS: usize = 100;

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

/// The result's first element. Threads write to parts that do not overlap.
struct Out(*mut f32);

// SAFETY: no two threads write to the same element.
unsafe impl Sync for Out {}

impl Gemm<'_> {
    /// Appends `rows` rows to `result`. The epilogue is applied to each block while that is in cache.
    pub fn append(self, rows: usize, result: &mut Vec<f32>, epilogue: Option<&Epilogue>) {
        let Packed { panels, depth, columns, .. } = self.right;
        let first = result.len();
        result.reserve(rows * columns);
        let out = &Out(MaybeUninit::as_mut_ptr(&mut result.spare_capacity_mut()[0]));
        let parts = parts_for((rows * columns).saturating_mul(*depth));
        let by_columns = parts > 1 && rows < FEW_ROWS * parts && panels.len() >= 2 * parts;
        let share = |part: usize, count: usize| count * part / parts..count * (part + 1) / parts;
        each_task(parts, |part| {
            let (rows, panels) = if by_columns {
                (0..rows, &panels[share(part, panels.len())])
            } else {
                (share(part, rows), &panels[..])
            };
            let finish = epilogue.filter(|_| !by_columns).map(|epilogue| (epilogue, first));
            // SAFETY: `out` has room for every row, and each part has rows or columns of its own.
            unsafe { self.fill(rows, panels, out.0, finish) };
        });
        // SAFETY: the parts have written every element.
        unsafe { result.set_len(first + rows * columns) };
        if let Some(epilogue) = epilogue.filter(|_| by_columns) {
            epilogue.apply_to_all(first, &mut result[first..]);
        }
    }

    /// Computes `rows` of the result in the columns of `panels`. `finish` is an epilogue, with the number of elements
    /// that come before `out` in the whole result.
    ///
    /// # Safety
    /// `out` must be the start of a matrix that has these rows. With an epilogue, the panels must be all there are.
    unsafe fn fill(&self, rows: Range<usize>, panels: &[Panel], out: *mut f32, finish: Option<(&Epilogue, usize)>) {
        let columns = self.right.columns;
        let run = self.right.depth / self.taps;
        let zeros = vec![0.0; run * self.right.groups];
        // The rows are cut into blocks of about equal height, each a whole number of tiles.
        let most_rows = (BLOCK_ELEMENTS / (run * self.taps.min(3) + columns)).clamp(LEAST_BLOCK_ROWS, MOST_BLOCK_ROWS);
        let blocks = rows.len().div_ceil(most_rows).max(1);
        let height = rows.len().div_ceil(blocks).next_multiple_of(dispatch(TileHeight)).max(1);
        let mut offsets = Vec::new();
        let mut starts = Vec::new();
        let mut finish = finish.map(|(epilogue, first)| (epilogue.evaluator(), first));
        for first in rows.clone().step_by(height) {
            let count = height.min(rows.end - first);
            // The last tile may reach past the block.
            offsets.clear();
            offsets.resize((count + MOST_TILE_ROWS) * self.taps, ZEROS);
            (self.locate)(first..first + count, &mut offsets);
            starts.clear();
            starts.extend(offsets.iter().map(|&offset| match offset {
                ZEROS => zeros.as_ptr(),
                _ => self.left[offset..][..zeros.len()].as_ptr(),
            }));
            // SAFETY: the caller vouches for the rows.
            let out = unsafe { out.add(first * columns) };
            for panel in panels {
                let pass = Pass { gemm: self, panel, starts: &starts, rows: count, out };
                if self.right.holds_pairs { dispatch(Pairs(pass)) } else { dispatch(pass) }
            }
            if let Some((evaluator, before)) = &mut finish {
                // SAFETY: all the panels have just been written.
                let block = unsafe { std::slice::from_raw_parts_mut(out, count * columns) };
                evaluator.apply(*before + first * columns, block);
            }
        }
    }
}

/// Asks how many rows a tile has on this processor.
struct TileHeight;

impl Kernel for TileHeight {
    type Output = usize;

    fn run<L: Lanes, const ROWS: usize>(self) -> usize {
        ROWS
    }
}

/// One panel's pass over a block of rows. Only `Gemm::fill` makes one, and has checked its pointers.
struct Pass<'a> {
    gemm: &'a Gemm<'a>,
    panel: &'a Panel,
    /// For each row and tap, the runs of all groups.
    starts: &'a [*const f32],
    rows: usize,
    out: *mut f32,
}

/// A pass in which each word holds two `i16`, and the sums are `i32`.
struct Pairs<'a>(Pass<'a>);

impl Kernel for Pass<'_> {
    type Output = ();

    #[inline(always)]
    fn run<L: Lanes, const ROWS: usize>(self) {
        if self.panel.width == L::WIDTH {
            // A narrow panel takes one vector a row, which leaves registers for more rows.
            return if L::UNROLLS {
                self.tiles::<L, 8, 1, false>(0..self.rows)
            } else {
                self.tiles::<L, ROWS, 1, false>(0..self.rows)
            };
        }
        // One or two rows that are left over get a short tile, since most of a tall one would be wasted.
        let rest = self.rows % ROWS;
        let in_tall_tiles = if rest <= 2 { self.rows - rest } else { self.rows };
        self.tiles::<L, ROWS, 2, false>(0..in_tall_tiles);
        self.tiles::<L, 2, 2, false>(in_tall_tiles..self.rows);
    }
}

impl Kernel for Pairs<'_> {
    type Output = ();

    #[inline(always)]
    fn run<L: Lanes, const ROWS: usize>(self) {
        let Self(pass) = self;
        if pass.panel.width == L::WIDTH {
            pass.tiles::<L, 4, 1, true>(0..pass.rows);
        } else {
            pass.tiles::<L, 4, 2, true>(0..pass.rows);
        }
    }
}

impl Pass<'_> {
    /// Keeps `ROWS` rows of `V` vectors in registers.
    #[inline(always)]
    fn tiles<L: Lanes, const ROWS: usize, const V: usize, const PAIRS: bool>(&self, rows: Range<usize>) {
        let Gemm { taps, right, bias, activation, .. } = *self.gemm;
        let Panel { start, group, column, filled, .. } = *self.panel;
        let run = right.depth / taps;
        let width = V * L::WIDTH;
        let (low, high) = activation.bounds();
        let weights = right.words[start..][..right.depth * width].as_ptr();
        // Room for one row of the widest panel. It pads the bias, and later takes sums that overhang the result.
        let mut edge = [0.0; 16];
        if let Some(bias) = bias {
            edge[..filled].copy_from_slice(&bias[column..][..filled]);
        }
        let bias = edge;
        // Weights mostly come from far away, so the next panel is fetched while this one is used.
        let mut ahead = weights.wrapping_add(right.depth * width);
        let end = ahead.wrapping_add(right.depth * width);
        let mut first = rows.start;
        while first < rows.end {
            let starts = &self.starts[first * taps..][..ROWS * taps];
            let mut sums: [[L; V]; ROWS] = [std::array::from_fn(|vector| L::load(&bias[vector * L::WIDTH..])); ROWS];
            // SAFETY: each start has `run` floats for each group, the panel has `taps * run` rows, and the result has
            // the block's rows.
            unsafe {
                let mut weights = weights;
                for tap in 0..taps {
                    let mut lefts = [weights; ROWS];
                    for (row, left) in lefts.iter_mut().enumerate() {
                        *left = starts.get_unchecked(row * taps + tap).add(group * run);
                    }
                    let mut k = 0;
                    while L::UNROLLS && k + 4 <= run {
                        L::prefetch(ahead);
                        ahead = ahead.wrapping_add(16);
                        accumulate::<L, ROWS, V, PAIRS>(&mut sums, lefts, k, 0, weights);
                        accumulate::<L, ROWS, V, PAIRS>(&mut sums, lefts, k, 1, weights.add(width));
                        accumulate::<L, ROWS, V, PAIRS>(&mut sums, lefts, k, 2, weights.add(2 * width));
                        accumulate::<L, ROWS, V, PAIRS>(&mut sums, lefts, k, 3, weights.add(3 * width));
                        k += 4;
                        weights = weights.add(4 * width);
                    }
                    for k in k..run {
                        accumulate::<L, ROWS, V, PAIRS>(&mut sums, lefts, k, 0, weights);
                        weights = weights.add(width);
                    }
                }
                ahead = ahead.min(end);
                let low = L::splat(low);
                let high = L::splat(high);
                for (row, sums) in sums.into_iter().enumerate() {
                    let out = self.out.wrapping_add((first + row) * right.columns + column);
                    let exists = first + row < rows.end;
                    let to = if filled == width && exists { out } else { edge.as_mut_ptr() };
                    for (vector, sum) in sums.into_iter().enumerate() {
                        if PAIRS { sum } else { sum.clamp(low, high) }.write(to.add(vector * L::WIDTH));
                    }
                    if filled < width && exists {
                        copy_few(edge.as_ptr(), out, filled);
                    }
                }
            }
            first += ROWS;
        }
    }
}

/// Copies fewer than 16 floats without a call, which would push the sums out of their registers.
#[inline(always)]
unsafe fn copy_few(from: *const f32, to: *mut f32, count: usize) {
    let mut copied = 0;
    for size in [8, 4, 2, 1] {
        if count & size != 0 {
            unsafe { std::ptr::copy_nonoverlapping(from.add(copied), to.add(copied), size) };
            copied += size;
        }
    }
}

/// Adds element `k + step` of each left row, times one row of the panel, to that row's sums.
#[inline(always)]
unsafe fn accumulate<L: Lanes, const ROWS: usize, const V: usize, const PAIRS: bool>(
    sums: &mut [[L; V]; ROWS],
    lefts: [*const f32; ROWS],
    k: usize,
    step: usize,
    weights: *const f32,
) {
    let mut loaded = sums[0];
    for (i, vector) in loaded.iter_mut().enumerate() {
        *vector = unsafe { L::read(weights.add(i * L::WIDTH)) };
    }
    for (sums, left) in sums.iter_mut().zip(lefts) {
        let x = L::splat(unsafe { left.add(k).add(step).read() });
        for (sum, weights) in sums.iter_mut().zip(loaded) {
            *sum = if PAIRS { sum.add_pairs(x, weights) } else { sum.add_product(x, weights) };
        }
    }
}
