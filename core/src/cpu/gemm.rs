//! Matrix multiplication with a packed right side. Rows of the left side are gathered from several places
//! ("taps"), which lets the same kernel do convolution without an im2col copy.

use std::ops::Range;

use super::simd::{Kernel, Lanes, dispatch};
use super::threads::each_part;
use crate::Result;
use crate::exec::View;
use crate::ir::Tensor;
use crate::prim::Activation;

/// Rows that are kept in cache while every panel passes over them. A multiple of each kernel's tile height.
const BLOCK_ROWS: usize = 48;
/// The offset of a tap that lies in the padding.
pub const ZEROS: usize = usize::MAX;

/// A matrix cut into panels two vectors wide, each stored row after row. Groups of columns are packed apart.
pub struct Packed {
    panels: Vec<f32>,
    depth: usize,
    group_columns: usize,
    groups: usize,
}

struct PanelWidth;

impl Kernel for PanelWidth {
    type Output = usize;

    fn run<L: Lanes, const ROWS: usize>(self) -> usize {
        2 * L::WIDTH
    }
}

impl Packed {
    pub fn new(matrix: &[f32], columns: usize, groups: usize) -> Self {
        let (width, depth, group_columns) = (dispatch(PanelWidth), matrix.len() / columns, columns / groups);
        let mut panels = Vec::with_capacity(groups * group_columns.next_multiple_of(width) * depth);
        for group in 0..groups {
            for start in (0..group_columns).step_by(width) {
                let filled = width.min(group_columns - start);
                for row in matrix.chunks_exact(columns) {
                    panels.extend_from_slice(&row[group * group_columns + start..][..filled]);
                    panels.resize(panels.len() + width - filled, 0.0);
                }
            }
        }
        Self { panels, depth, group_columns, groups }
    }
}

#[derive(Clone, Copy)]
pub struct Gemm<'a> {
    pub left: &'a [f32],
    pub taps: usize,
    /// Writes, for each of the rows and each tap, where its run of `left` starts. Unwritten entries are `ZEROS`.
    pub locate: &'a (dyn Fn(Range<usize>, &mut [usize]) + Sync),
    pub right: &'a Packed,
    pub bias: Option<&'a [f32]>,
    pub activation: Activation,
}

impl Gemm<'_> {
    pub fn fill(self, out: &mut [f32]) {
        let columns = self.right.groups * self.right.group_columns;
        each_part(out, columns, self.right.depth, |first, out| dispatch((self, first, out)));
    }
}

/// A product, the first of the rows to compute, and room for those.
impl Kernel for (Gemm<'_>, usize, &mut [f32]) {
    type Output = ();

    #[inline(always)]
    fn run<L: Lanes, const ROWS: usize>(self) {
        let (gemm, first, out) = self;
        let Packed { panels, depth, group_columns, groups } = gemm.right;
        let (width, columns, run) = (2 * L::WIDTH, groups * group_columns, depth / gemm.taps);
        let (low, high) = gemm.activation.bounds();
        let (low, high) = (L::splat(low), L::splat(high));
        let zeros = vec![0.0; run];
        let mut offsets = vec![ZEROS; BLOCK_ROWS * gemm.taps];
        let mut scratch = vec![0.0; width];
        for (block, out) in out.chunks_mut(BLOCK_ROWS * columns).enumerate() {
            offsets.fill(ZEROS);
            let first = first + block * BLOCK_ROWS;
            (gemm.locate)(first..first + out.len() / columns, &mut offsets);
            for index in 0..groups * group_columns.div_ceil(width) {
                let (group, start) =
                    (index / group_columns.div_ceil(width), index % group_columns.div_ceil(width) * width);
                let (column, filled) = (group * group_columns + start, width.min(group_columns - start));
                let panel = &panels[index * depth * width..][..depth * width];
                scratch.fill(0.0);
                if let Some(bias) = gemm.bias {
                    scratch[..filled].copy_from_slice(&bias[column..][..filled]);
                }
                let bias = [L::load(&scratch), L::load(&scratch[L::WIDTH..])];
                for (tile, out) in out.chunks_mut(ROWS * columns).enumerate() {
                    let mut sums = [bias; ROWS];
                    for tap in 0..gemm.taps {
                        let mut rows = [&zeros[..]; ROWS];
                        for (at, row) in rows.iter_mut().enumerate() {
                            let offset = offsets[(tile * ROWS + at) * gemm.taps + tap];
                            if offset != ZEROS {
                                *row = &gemm.left[offset + group * run..][..run];
                            }
                        }
                        // SAFETY: each row was just cut to `run` floats, and the panel to `run` rows.
                        unsafe { accumulate(&mut sums, rows, &panel[tap * run * width..][..run * width], run) };
                    }
                    for (at, [first, second]) in sums.into_iter().enumerate() {
                        let Some(out) = out.get_mut(at * columns + column..) else { break };
                        let Some(out) = out.get_mut(..filled) else { break };
                        let whole = if filled == width { &mut *out } else { &mut scratch[..] };
                        first.clamp(low, high).store(whole);
                        second.clamp(low, high).store(&mut whole[L::WIDTH..]);
                        if filled < width {
                            out.copy_from_slice(&scratch[..filled]);
                        }
                    }
                }
            }
        }
    }
}

/// # Safety
/// Each row must hold `run` floats, and `panel` `run` rows of two vectors.
#[inline(always)]
unsafe fn accumulate<L: Lanes, const ROWS: usize>(
    sums: &mut [[L; 2]; ROWS],
    rows: [&[f32]; ROWS],
    panel: &[f32],
    run: usize,
) {
    for k in 0..run {
        unsafe {
            let weights = panel.as_ptr().add(k * 2 * L::WIDTH);
            let (first, second) = (L::read(weights), L::read(weights.add(L::WIDTH)));
            for row in 0..ROWS {
                let x = L::splat(*rows[row].get_unchecked(k));
                sums[row] = [sums[row][0].add_product(x, first), sums[row][1].add_product(x, second)];
            }
        }
    }
}

/// A batched product as `[m, k, n]`, and for each result matrix which matrices of the operands it multiplies.
fn batches(a: &[usize], b: &[usize], shape: &[usize]) -> ([usize; 3], Vec<(usize, usize)>) {
    let rank = shape.len();
    let (k, n) = (a[rank - 1], shape[rank - 1]);
    if b.len() == 2 {
        return ([shape[..rank - 1].iter().product(), k, n], vec![(0, 0)]);
    }
    let picks = |from: &[usize]| {
        let view = View::broadcast(&from[..rank - 2], &shape[..rank - 2]);
        let mut picks = vec![0; view.count()];
        view.read(&(0..from[..rank - 2].iter().product()).collect::<Vec<usize>>(), 0, &mut picks);
        picks
    };
    ([shape[rank - 2], k, n], picks(a).into_iter().zip(picks(b)).collect())
}

pub fn matmul(operands: &[Tensor], activation: Activation, shape: &[usize], packed: &mut Option<Packed>) -> Vec<f32> {
    let ([m, k, n], pairs) = batches(operands[0].shape(), operands[1].shape(), shape);
    let mut out = vec![0.0; pairs.len() * m * n];
    for (&(a, b), out) in pairs.iter().zip(out.chunks_mut(m * n)) {
        if pairs.len() > 1 {
            *packed = None;
        }
        Gemm {
            left: &operands[0].words()[a * m * k..],
            taps: 1,
            locate: &|rows, offsets| offsets.iter_mut().zip(rows).for_each(|(offset, row)| *offset = row * k),
            right: packed.get_or_insert_with(|| Packed::new(&operands[1].words()[b * k * n..][..k * n], n, 1)),
            bias: operands.get(2).map(Tensor::words),
            activation,
        }
        .fill(out);
    }
    if pairs.len() > 1 {
        *packed = None;
    }
    out
}

/// The product of integer or `float64` matrices.
pub fn wide_matmul(operands: &[Tensor], activation: Activation, shape: &[usize]) -> Result<Tensor> {
    let ([m, k, n], pairs) = batches(operands[0].shape(), operands[1].shape(), shape);
    let cells = pairs.iter().flat_map(|&(a, b)| (0..m * n).map(move |at| ((a * m + at / n) * k, b * k * n + at % n)));
    let dtype = operands[0].dtype();
    if !dtype.is_float() {
        let (a, b) = (operands[0].to_ints(), operands[1].to_ints());
        let dot = |(row, column)| {
            (0..k).fold(0i64, |sum, at| sum.wrapping_add(i64::wrapping_mul(a[row + at], b[column + at * n])))
        };
        return Tensor::from_ints(dtype, shape, cells.map(dot).collect());
    }
    let (a, b) = (operands[0].to_floats(), operands[1].to_floats());
    let (bias, (low, high)) = (operands.get(2).map_or(vec![0.0; n], Tensor::to_floats), activation.bounds());
    let dot = |(row, column)| (0..k).fold(bias[column % n], |sum: f64, at| sum + a[row + at] * b[column + at * n]);
    Tensor::from_floats(dtype, shape, cells.map(dot).map(|x| x.clamp(low.into(), high.into())))
}
