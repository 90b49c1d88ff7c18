//! Weights of one byte, in the order in which the integer kernels read them.

use std::ops::Range;

use tensorlathe_ir::{DType, Tensor};

use crate::aligned::Aligned;
use crate::integer_finish::sign_bit;
use crate::integer_lanes::{Instructions, SPARE_LANES, Sizes};

/// A matrix of signed bytes, cut into panels. A panel is a series of *steps*, each of which has a lane for each column.
/// A lane holds as many successive rows as one dot product takes. What lies outside the matrix is zeros.
pub struct ByteWeights {
    pub(crate) instructions: Instructions,
    pub(crate) bytes: Aligned<i8>,
    pub(crate) panels: Vec<Panel>,
    pub(crate) depth: usize,
    pub(crate) columns: usize,
    pub(crate) groups: usize,
    /// The sum of each column, and [`SPARE_LANES`] zeros.
    pub(crate) column_sums: Vec<i32>,
    /// The zero point of each column of the signed bytes. It is empty if all are 0.
    pub(crate) zero_points: Vec<i32>,
    /// For a depthwise filter, the taps that the steps of its one panel belong to.
    pub(crate) taps: Vec<Tap>,
}

/// Neighbouring columns, all of one group.
pub struct Panel {
    /// Where it starts among the bytes.
    pub start: usize,
    pub columns: Range<usize>,
}

/// A column of a depthwise filter, within a *band* of as many of its lines as one dot product takes.
#[derive(Clone, Copy)]
pub struct Tap {
    pub band: usize,
    pub column: usize,
}

/// The bytes of a matrix as a tensor has them, row after row.
#[derive(Clone, Copy)]
pub struct Matrix<'a> {
    pub bytes: &'a [u8],
    pub dtype: DType,
    pub columns: usize,
    /// One for each column, or one for all.
    pub zero_points: &'a [i32],
}

impl<'a> Matrix<'a> {
    /// The last axis of `weights` is the columns, and the others are the rows.
    pub fn of(weights: &'a Tensor, zero_points: &'a [i32]) -> Self {
        let columns = weights.shape()[weights.shape().len() - 1];
        Self { bytes: weights.bytes(), dtype: weights.dtype(), columns, zero_points }
    }

    /// What makes its bytes signed, when their bits are inverted or it is subtracted.
    fn flip(&self) -> u8 {
        sign_bit(self.dtype) ^ 0x80
    }

    fn signed_zero_points(&self) -> Vec<i32> {
        let flip = i32::from(self.flip());
        if self.zero_points.iter().all(|&zero_point| zero_point == flip) {
            return vec![];
        }
        self.zero_points.iter().cycle().take(self.columns).map(|zero_point| zero_point - flip).collect()
    }
}

/// Copies a row into every `depth`th byte of `lanes`, and adds it to the columns' sums.
///
/// A browser compiles a function well only once it has been called often, so this is one of its own.
#[inline(never)]
fn spread_row(row: &[u8], flip: u8, depth: usize, lanes: &mut [i8], sums: &mut [i32]) {
    for (byte, sum) in row.iter().zip(sums) {
        *sum = sum.wrapping_add((byte ^ flip).cast_signed().into());
    }
    for (byte, lane) in row.iter().zip(lanes.iter_mut().step_by(depth)) {
        *lane = (byte ^ flip).cast_signed();
    }
}

impl ByteWeights {
    /// For a matmul, or a convolution in `groups`.
    pub fn in_panels(instructions: Instructions, matrix: Matrix, groups: usize) -> Self {
        let Sizes { lanes, depth: dot_depth, panel_width, .. } = instructions.sizes();
        let columns = matrix.columns;
        let depth = matrix.bytes.len() / columns;
        let group_columns = columns / groups;
        let padded_depth = depth.next_multiple_of(dot_depth);
        let mut bytes = Aligned::zeros(groups * group_columns.next_multiple_of(lanes) * padded_depth);
        let mut column_sums = vec![0; columns + SPARE_LANES];
        let mut panels = Vec::new();
        let mut start = 0;
        for group_start in (0..columns).step_by(group_columns) {
            for first in (group_start..group_start + group_columns).step_by(panel_width) {
                let range = first..(first + panel_width).min(group_start + group_columns);
                let width = range.len().next_multiple_of(lanes);
                let panel = &mut bytes[start..];
                for (index, row) in matrix.bytes.chunks_exact(columns).enumerate() {
                    let lanes = &mut panel[(index - index % dot_depth) * width + index % dot_depth..];
                    spread_row(&row[range.clone()], matrix.flip(), dot_depth, lanes, &mut column_sums[first..]);
                }
                panels.push(Panel { start, columns: range });
                start += width * padded_depth;
            }
        }
        let zero_points = matrix.signed_zero_points();
        Self { instructions, bytes, panels, depth, columns, groups, column_sums, zero_points, taps: vec![] }
    }

    /// For a depthwise filter whose lines are `width` long. Its zero points go into further taps.
    pub fn depthwise(instructions: Instructions, matrix: Matrix, width: usize) -> Self {
        let Sizes { lanes, depth: dot_depth, .. } = instructions.sizes();
        let columns = matrix.columns;
        let depth = matrix.bytes.len() / columns;
        let bands = (depth / width).div_ceil(dot_depth);

        // A weight less its zero point has nine bits, so it is a sum of up to three bytes.
        let mut layers = vec![matrix.bytes.iter().map(|byte| byte ^ matrix.flip()).collect::<Vec<u8>>()];
        let mut missing: Vec<i32> = matrix.signed_zero_points().iter().map(|zero_point| -zero_point).collect();
        while missing.iter().any(|&missing| missing != 0) {
            let part = |missing: &mut i32| {
                let part = (*missing).clamp(i8::MIN.into(), i8::MAX.into());
                *missing -= part;
                part as u8
            };
            layers.push(missing.iter_mut().map(part).collect::<Vec<u8>>().repeat(depth));
        }

        let step_bytes = columns.next_multiple_of(lanes) * dot_depth;
        let mut bytes = Aligned::zeros(layers.len() * bands * width * step_bytes);
        let mut column_sums = vec![0; columns + SPARE_LANES];
        let mut taps = Vec::new();
        for layer in &layers {
            for (index, row) in layer.chunks_exact(columns).enumerate() {
                let line = index / width;
                let step = taps.len() + line / dot_depth * width + index % width;
                spread_row(row, 0, dot_depth, &mut bytes[step * step_bytes + line % dot_depth..], &mut column_sums);
            }
            taps.extend((0..bands * width).map(|step| Tap { band: step / width, column: step % width }));
        }
        let panels = vec![Panel { start: 0, columns: 0..columns }];
        Self { instructions, bytes, panels, depth, columns, groups: columns, column_sums, zero_points: vec![], taps }
    }
}
