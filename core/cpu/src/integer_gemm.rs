//! Multiplies rows of bytes by packed weights, a block at a time.
//!
//! The sums of a block's *section*, which is some of its columns, go into a buffer that stays in cache, and are finished
//! from there. A vector of sums may hang over the end of a row, so the last panel goes first, and is overwritten there.

use std::ops::Range;

use crate::Geometry;
use crate::aligned::Aligned;
use crate::integer_finish::Finish;
use crate::integer_lanes::{IntegerKernel, IntegerLanes, SPARE_LANES, Sizes};
use crate::integer_rows::{Data, PIECE, gather_windows};
use crate::integer_weights::{ByteWeights, Panel};

/// Up to this many columns are one section. More are cut into sections of the second width.
const WIDEST_SECTION: usize = 192;
const SECTION_WIDTH: usize = 128;
/// A block has about this many sums in a section, within the bounds on its rows.
const BLOCK_SUMS: usize = 6 << 10;
const BLOCK_ROWS: Range<usize> = 48..192;
/// Weights that take more bytes come from far away, and are worth blocks of the second height, which read them less often.
const MOST_NEAR_WEIGHTS: usize = 128 << 10;
const TALL_BLOCK_ROWS: usize = 66;
/// A block's rows of data take no more bytes than this, unless one tile does.
const MOST_BLOCK_BYTES: usize = 256 << 10;

/// What the sums of a product start from: the bias, less what the data's zero point adds. It has lanes to spare.
pub fn first_sums(data: &Data, weights: &ByteWeights, bias: &[i32]) -> Vec<i32> {
    // A zero point for each row is dealt with later.
    let zero_point = if data.scales.is_empty() { as_multiplied(data, weights, data.zero_points[0]) } else { 0 };
    let mut sums: Vec<i32> = weights.column_sums.iter().map(|sum| sum.wrapping_mul(-zero_point)).collect();
    sums.iter_mut().zip(bias).for_each(|(sum, &bias)| *sum = sum.wrapping_add(bias));
    sums
}

/// The bits to invert in the data's bytes, so that they have the signedness that the dot products want.
pub fn flip_for(data: &Data, weights: &ByteWeights) -> u8 {
    data.sign_bit ^ if weights.instructions.has_signed_data { 0x80 } else { 0 }
}

/// The number that a dot product takes a byte of the data for.
fn as_multiplied(data: &Data, weights: &ByteWeights, byte: u8) -> i32 {
    i32::from(byte ^ data.sign_bit) - if weights.instructions.has_signed_data { 128 } else { 0 }
}

/// Runs of rows, each in the columns of some panels.
type Regions<'a, 'b> = &'a mut dyn Iterator<Item = (Range<usize>, &'b [Panel])>;

pub struct Gemm<'a> {
    pub data: Data<'a>,
    /// Without one, the data is a matrix.
    pub windows: Option<&'a Geometry>,
    pub weights: &'a ByteWeights,
    pub first_sums: &'a [i32],
    pub finish: &'a Finish<'a>,
    /// How many elements of the result come before this product's.
    pub before: usize,
}

impl Gemm<'_> {
    /// Computes regions of a result of `all_rows`. `on_block` hears of each block of rows that is done.
    ///
    /// # Safety
    /// The result must have those elements, and no other thread may write to them.
    pub unsafe fn fill(&self, all_rows: usize, regions: Regions, on_block: &mut dyn FnMut(Range<usize>)) {
        let ByteWeights { instructions, depth, columns, groups, .. } = *self.weights;
        let sizes @ Sizes { panel_width, tile_rows, .. } = instructions.sizes();
        let group_columns = columns / groups;
        let section_width = if group_columns <= WIDEST_SECTION { group_columns } else { SECTION_WIDTH };
        let row_bytes = depth * 4 / sizes.depth;
        let height = block_height(all_rows, section_width, row_bytes, depth * columns).next_multiple_of(tile_rows);
        // A short tile may start at any row.
        let room = height + 1;
        let mut windows = vec![0; if self.windows.is_some() { height * depth + PIECE } else { 0 }];
        let mut left = Aligned::zeros((room * row_bytes + 4).div_ceil(2));
        let mut sums = Aligned::zeros(room * section_width + SPARE_LANES);
        let mut row_sums = Vec::new();
        let is_of_one_group =
            |a: &Panel, b: &Panel| groups == 1 || a.columns.start / group_columns == b.columns.start / group_columns;

        let blocks = regions.flat_map(|(rows, panels)| {
            rows.clone().step_by(height).map(move |first| (first..(first + height).min(rows.end), panels))
        });
        for (block, panels) in blocks {
            for of_group in panels.chunk_by(is_of_one_group) {
                let bytes = match self.windows {
                    Some(geometry) => {
                        let group = of_group[0].columns.start / group_columns;
                        gather_windows(&self.data, geometry, group, block.clone(), &mut windows);
                        &windows[..]
                    }
                    None => &self.data.bytes[block.start * depth..],
                };
                self.sum_rows(bytes, block.clone(), &mut row_sums);
                let left = self.laid_out(bytes, block.len() * depth, room * row_bytes + 4, sizes.depth, &mut left);
                for section in of_group.chunks(section_width.div_ceil(panel_width)) {
                    let columns = section[0].columns.start..section[section.len() - 1].columns.end;
                    let sums = &mut sums[..];
                    instructions.run(Section { gemm: self, panels: section, left, row_bytes, rows: block.len(), sums });
                    // SAFETY: the caller vouches for these elements.
                    unsafe { self.finish_section(sums, block.clone(), columns, &row_sums) };
                }
            }
            on_block(block);
        }
    }

    /// The first `count` of `bytes` as the dot products take them, in a slice that has at least `room` bytes.
    fn laid_out<'b>(
        &self,
        bytes: &'b [u8],
        count: usize,
        room: usize,
        dot_depth: usize,
        copy: &'b mut [u16],
    ) -> &'b [u8] {
        let flip = flip_for(&self.data, self.weights);
        if dot_depth == 4 && flip == 0 && bytes.len() >= room {
            return bytes;
        }
        let bytes = &bytes[..count];
        self.weights.instructions.vectorised(
            #[inline(always)]
            || match dot_depth {
                4 => bytemuck::cast_slice_mut(copy)
                    .iter_mut()
                    .zip(bytes)
                    .for_each(|(to, byte): (&mut u8, _)| *to = byte ^ flip),
                _ => copy.iter_mut().zip(bytes).for_each(|(to, byte)| *to = u16::from(byte ^ flip)),
            },
        );
        bytemuck::cast_slice(copy)
    }

    /// If the weights have zero points, finds the sum of each row's steps.
    fn sum_rows(&self, bytes: &[u8], block: Range<usize>, row_sums: &mut Vec<i32>) {
        row_sums.clear();
        if self.weights.zero_points.is_empty() {
            return;
        }
        let Data { sign_bit, .. } = self.data;
        for (row, bytes) in block.zip(bytes.chunks(self.weights.depth)) {
            let total = bytes.iter().fold(0i32, |total, byte| total.wrapping_add((byte ^ sign_bit).into()));
            let zero_point = i32::from(self.data.zero_point_of(row) ^ sign_bit);
            row_sums.push(total.wrapping_sub(zero_point.wrapping_mul(bytes.len() as i32)));
        }
    }

    /// Takes out of the sums what the zero points of the weights and of single rows have added, and writes the result.
    unsafe fn finish_section(&self, sums: &mut [i32], block: Range<usize>, columns: Range<usize>, row_sums: &[i32]) {
        let Self { data, weights, finish, before, .. } = self;
        let width = columns.len();
        if width == weights.columns && row_sums.is_empty() && data.scales.is_empty() {
            return unsafe { finish.write(sums, before + block.start * width, block.len() * width, 1.0) };
        }
        let subtract = |sums: &mut [i32], of_row: i32, of_columns: &[i32]| {
            let pairs = sums.iter_mut().zip(&of_columns[columns.clone()]);
            weights.instructions.vectorised(
                #[inline(always)]
                || pairs.for_each(|(sum, of_column)| *sum = sum.wrapping_sub(of_column.wrapping_mul(of_row))),
            );
        };
        for (index, row) in block.enumerate() {
            let sums = &mut sums[index * width..];
            if let Some(&row_sum) = row_sums.get(index) {
                subtract(sums, row_sum, &weights.zero_points);
            }
            let mut scale = 1.0;
            if !data.scales.is_empty() {
                subtract(sums, as_multiplied(data, weights, data.zero_point_of(row)), &weights.column_sums);
                scale = data.scales[row / data.rows_alike];
            }
            unsafe { finish.write(sums, before + row * weights.columns + columns.start, width, scale) };
        }
    }
}

/// The height that cuts `rows` into blocks of about equal size.
fn block_height(rows: usize, section_width: usize, row_bytes: usize, weight_bytes: usize) -> usize {
    let least = if weight_bytes > MOST_NEAR_WEIGHTS { TALL_BLOCK_ROWS } else { BLOCK_ROWS.start };
    let most = (BLOCK_SUMS / section_width).clamp(least, BLOCK_ROWS.end).min(MOST_BLOCK_BYTES / row_bytes).max(1);
    rows.div_ceil(rows.div_ceil(most).max(1)).max(1)
}

/// The sums of a block in some panels. `left` and `sums` have room for a whole number of tiles, and a little more.
struct Section<'a> {
    gemm: &'a Gemm<'a>,
    panels: &'a [Panel],
    left: &'a [u8],
    row_bytes: usize,
    rows: usize,
    sums: &'a mut [i32],
}

impl IntegerKernel for Section<'_> {
    type Output = ();

    #[inline(always)]
    fn run<L: IntegerLanes, const ROWS: usize>(mut self) {
        for panel in self.panels.iter().rev() {
            match panel.columns.len().div_ceil(L::WIDTH) {
                1 => self.panel::<L, ROWS, 1>(panel),
                3 if L::PANEL_VECTORS >= 3 => self.panel::<L, ROWS, 3>(panel),
                4 if L::PANEL_VECTORS >= 4 => self.panel::<L, ROWS, 4>(panel),
                _ => self.panel::<L, ROWS, 2>(panel),
            }
        }
    }
}

impl Section<'_> {
    #[inline(always)]
    fn panel<L: IntegerLanes, const ROWS: usize, const VECTORS: usize>(&mut self, panel: &Panel) {
        // One or two rows that are left over get a short tile, since most of a tall one would be wasted.
        let rest = self.rows % ROWS;
        let in_tall_tiles = if rest <= 2 { self.rows - rest } else { self.rows };
        self.tiles::<L, ROWS, VECTORS>(panel, 0..in_tall_tiles);
        self.tiles::<L, 2, VECTORS>(panel, in_tall_tiles..self.rows);
    }

    /// Keeps `ROWS` rows of `VECTORS` vectors in registers.
    #[inline(always)]
    fn tiles<L: IntegerLanes, const ROWS: usize, const VECTORS: usize>(&mut self, panel: &Panel, rows: Range<usize>) {
        if rows.is_empty() {
            return;
        }
        let weights = self.gemm.weights;
        let section_start = self.panels[0].columns.start;
        let pitch = self.panels[self.panels.len() - 1].columns.end - section_start;
        let steps = weights.depth.div_ceil(L::DEPTH);
        let vector_bytes = L::WIDTH * L::DEPTH;
        let panel_bytes = &weights.bytes[panel.start..][..steps * VECTORS * vector_bytes];
        let first_sums = self.gemm.first_sums[panel.columns.start..][..VECTORS * L::WIDTH].as_ptr();
        let padded_end = rows.start + rows.len().next_multiple_of(ROWS);
        let row_bytes = self.row_bytes;
        let left = self.left[..padded_end * row_bytes + 4].as_ptr();
        let out = self.sums[..padded_end * pitch + L::WIDTH][panel.columns.start - section_start..].as_mut_ptr();
        // The tiles take turns at fetching the lines of a panel that is still to come.
        let ahead = self.panels.len().wrapping_mul(panel_bytes.len());

        for (turn, first) in rows.step_by(ROWS).enumerate() {
            // SAFETY: the slices above were cut to whole tiles. A step may read past its row, where the weights are 0.
            unsafe {
                let mut sums = [[L::splat(0); VECTORS]; ROWS];
                for vector in 0..VECTORS {
                    let first_sum = L::read(first_sums.add(vector * L::WIDTH));
                    for sums in &mut sums {
                        sums[vector] = first_sum;
                    }
                }
                let mut starts = [left; ROWS];
                for (row, start) in starts.iter_mut().enumerate() {
                    *start = left.add((first + row) * row_bytes);
                }
                let fetched = ahead + turn % VECTORS * vector_bytes;
                let mut weights = panel_bytes.as_ptr();
                for step in 0..steps {
                    L::prefetch(weights.wrapping_add(fetched));
                    let mut loaded = sums[0];
                    for (vector, loaded) in loaded.iter_mut().enumerate() {
                        *loaded = L::read_weights(weights.add(vector * vector_bytes));
                    }
                    for (sums, start) in sums.iter_mut().zip(starts) {
                        let data = L::splat(start.cast::<i32>().add(step).read_unaligned());
                        for (sum, weights) in sums.iter_mut().zip(loaded) {
                            *sum = sum.add_dot(data, weights);
                        }
                    }
                    weights = weights.add(VECTORS * vector_bytes);
                }
                for (row, sums) in sums.into_iter().enumerate() {
                    let out = out.add((first + row).wrapping_mul(pitch));
                    for (vector, sum) in sums.into_iter().enumerate() {
                        sum.write(out.add(vector * L::WIDTH));
                    }
                }
            }
        }
    }
}
