//! The right side of a matrix product, in the order in which the kernel reads it.

use crate::View;
use crate::simd::{Kernel, Lanes, dispatch};

/// A matrix cut into panels two vectors wide, each stored row after row. A group's last panel may be one vector wide.
pub struct Packed {
    pub(crate) words: Vec<f32>,
    pub(crate) panels: Vec<Panel>,
    /// The matrix's rows, which is the length of each dot product.
    pub(crate) depth: usize,
    pub(crate) columns: usize,
    pub(crate) groups: usize,
    /// Whether each word holds two `i16`, of successive rows.
    pub(crate) holds_pairs: bool,
}

/// A strip of neighbouring columns, all of one group.
#[derive(Clone, Copy)]
pub(crate) struct Panel {
    /// Where the panel starts in [`Packed::words`].
    pub start: usize,
    pub group: usize,
    /// The first column, counted in the whole matrix.
    pub column: usize,
    /// How many columns exist.
    pub filled: usize,
    /// How many columns there is room for. Those past `filled` hold zeros.
    pub width: usize,
}

/// Asks how many floats a vector holds on this processor.
struct VectorWidth;

impl Kernel for VectorWidth {
    type Output = usize;

    fn run<L: Lanes, const ROWS: usize>(self) -> usize {
        L::WIDTH
    }
}

impl Packed {
    /// The view's last axis is the matrix's columns, and the others are its rows.
    pub fn new(data: &[f32], view: &View, groups: usize) -> Self {
        let last = view.shape.len() - 1;
        let first_column = View { shape: view.shape[..last].to_vec(), strides: view.strides[..last].to_vec(), ..*view };
        let row_starts = first_column.positions();
        let columns = view.shape[last];
        let step = view.strides[last] as usize;
        let lanes = dispatch(VectorWidth);
        let group_columns = columns / groups;
        let mut words = Vec::new();
        let mut panels = Vec::new();
        words.reserve_exact(groups * group_columns.next_multiple_of(lanes) * row_starts.len());
        for group in 0..groups {
            for first in (0..group_columns).step_by(2 * lanes) {
                let column = group * group_columns + first;
                let filled = (group_columns - first).min(2 * lanes);
                let start = words.len();
                let width = filled.next_multiple_of(lanes);
                panels.push(Panel { start, group, column, filled, width });
                words.resize(start + width * row_starts.len(), 0.0);
                fill(&data[(column * step).min(data.len())..], &row_starts, step, filled, width, &mut words[start..]);
            }
        }
        Self { words, panels, depth: row_starts.len(), columns, groups, holds_pairs: false }
    }

    /// For integers that fit `i16`. Each `run` of rows is padded to an even number.
    pub(crate) fn of_pairs(matrix: &[i32], columns: usize, run: usize, groups: usize) -> Self {
        let mut words = Vec::new();
        for rows in matrix.chunks((run * columns).max(1)).flat_map(|rows| rows.chunks(2 * columns)) {
            // The last row of an odd run has no partner, and is paired with zeros.
            words.extend(
                (0..columns).map(|column| pair(rows[column], rows.get(columns + column).copied().unwrap_or(0))),
            );
        }
        Self { holds_pairs: true, ..Self::new(&words, &View::dense(&[words.len() / columns, columns]), groups) }
    }
}

/// Copies `filled` elements that lie `step` apart from each of `rows` into a panel of `width` columns.
///
/// A browser compiles a function well only once it has been called often, so this is one of its own.
#[inline(never)]
fn fill(data: &[f32], rows: &[usize], step: usize, filled: usize, width: usize, panel: &mut [f32]) {
    for (&row, out) in rows.iter().zip(panel.chunks_exact_mut(width)) {
        let row = &data[row..=row + (filled - 1) * step];
        let mut offset = 0;
        for slot in &mut out[..filled] {
            // SAFETY: the row was just cut to hold `filled` elements that lie `step` apart.
            *slot = unsafe { *row.get_unchecked(offset) };
            offset += step;
        }
    }
}

/// Two integers as the halves of a word. It is only ever moved, never computed on as a float.
pub(crate) fn pair(low: i32, high: i32) -> f32 {
    f32::from_bits(((high << 16) | (low & 0xffff)).cast_unsigned())
}
