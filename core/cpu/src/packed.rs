//! The right side of a matrix product, in the order in which the kernel reads it.

use bytemuck::Pod;

use crate::View;
use crate::aligned::Aligned;
use crate::encoded::Encoded;
use crate::simd::Vectors;

/// A matrix cut into panels a few vectors wide, each stored row after row.
pub struct Packed {
    pub(crate) elements: Elements,
    pub(crate) panels: Vec<Panel>,
    /// The matrix's rows, which is the length of each dot product.
    pub(crate) depth: usize,
    pub(crate) columns: usize,
    pub(crate) groups: usize,
    /// Whether each word holds two `i16`, of successive rows.
    pub(crate) holds_pairs: bool,
}

pub(crate) enum Elements {
    Words(Aligned<f32>),
    /// In fewer bits than a float. All panels then have the full width.
    Encoded(Box<dyn Encoded>),
}

/// A strip of neighbouring columns, all of one group.
#[derive(Clone, Copy)]
pub(crate) struct Panel {
    /// How many columns the panels before it have room for.
    pub start: usize,
    pub group: usize,
    /// The first column, counted in the whole matrix.
    pub column: usize,
    /// How many columns exist.
    pub filled: usize,
    /// How many columns there is room for. Those past `filled` hold zeros.
    pub width: usize,
}

impl Panel {
    /// Cuts each group's columns into panels of about one width, which is a multiple of `unit`.
    pub fn cut(columns: usize, groups: usize, unit: usize) -> Vec<Self> {
        let group_columns = columns / groups;
        let units = group_columns.div_ceil(unit);
        let count = group_columns.div_ceil(Vectors::here().panel_width());
        let mut panels = Vec::with_capacity(groups * count);
        let mut start = 0;
        for group in 0..groups {
            let mut first = 0;
            for index in 0..count {
                let width = unit * (units / count + usize::from(index < units % count));
                let filled = width.min(group_columns - first);
                panels.push(Self { start, group, column: group * group_columns + first, filled, width });
                start += width;
                first += width;
            }
        }
        panels
    }

    /// Cuts panels into strips: runs of at most `most` neighbours that are of one group and one size.
    pub fn strips(panels: &[Self], most: usize) -> impl Iterator<Item = &[Self]> {
        let runs = panels.chunk_by(|a, b| a.group == b.group && a.width == b.width && a.filled == b.filled);
        runs.flat_map(move |run| run.chunks(even_share(run.len(), most)))
    }

    /// This panel's part of what [`in_panels`] gave for a matrix of `rows` rows.
    #[inline(always)]
    pub fn of<'a, T>(&self, elements: &'a [T], rows: usize) -> &'a [T] {
        &elements[self.start * rows..][..self.width * rows]
    }
}

impl Packed {
    /// The view's last axis is the matrix's columns, and the others are its rows.
    pub fn new(data: &[f32], view: &View, groups: usize) -> Self {
        let (&columns, rows) = view.shape.split_last().unwrap_or((&0, &[]));
        let panels = Panel::cut(columns, groups, Vectors::here().lanes);
        let elements = Elements::Words(in_panels(data, view, &panels));
        Self { elements, panels, depth: rows.iter().product(), columns, groups, holds_pairs: false }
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

/// The size of the fewest parts of at most `most`, all about equal, into which `count` can be cut. It is at least 1.
pub(crate) fn even_share(count: usize, most: usize) -> usize {
    count.div_ceil(count.div_ceil(most.max(1)).max(1)).max(1)
}

/// Lays a matrix out panel after panel. The view's last axis is its columns, and the others are its rows.
pub(crate) fn in_panels<T: Pod>(data: &[T], view: &View, panels: &[Panel]) -> Aligned<T> {
    let last = view.shape.len() - 1;
    let first_column = View { shape: view.shape[..last].to_vec(), strides: view.strides[..last].to_vec(), ..*view };
    let row_starts = first_column.positions();
    let step = view.strides[last] as usize;
    let mut elements = Aligned::zeros(panels.last().map_or(0, |panel| panel.start + panel.width) * row_starts.len());
    for panel in panels {
        let data = &data[(panel.column * step).min(data.len())..];
        fill(data, &row_starts, step, panel, &mut elements[panel.start * row_starts.len()..]);
    }
    elements
}

/// Copies a panel's elements, which lie `step` apart in each of `rows`.
///
/// A browser compiles a function well only once it has been called often, so this is one of its own.
#[inline(never)]
fn fill<T: Copy>(data: &[T], rows: &[usize], step: usize, panel: &Panel, into: &mut [T]) {
    for (&row, out) in rows.iter().zip(into.chunks_exact_mut(panel.width)) {
        let row = &data[row..=row + (panel.filled - 1) * step];
        if step == 1 && cfg!(not(target_arch = "wasm32")) {
            // In a browser, a call to copy so short a row costs more than the loop.
            out[..panel.filled].copy_from_slice(row);
            continue;
        }
        let mut offset = 0;
        for slot in &mut out[..panel.filled] {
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
