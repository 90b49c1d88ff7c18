//! Multiplies the codes of block weights, as integers, by rows that have been rounded to 8 bits.

use std::ops::Range;

use crate::blocks::{PackedBlocks, Shifts, fetch_ahead};
use crate::encoded::Straight;
use crate::packed::Panel;
use crate::rounding::{HEAD_WORDS, Layout, round_rows};
use crate::simd::{Kernel, Lanes, MOST_LANES, MOST_PANEL_WIDTH, Vectors, dispatch};
use crate::target::Target;
use crate::tile::read_row;

/// The sums of a longer block could overflow.
const LONGEST_BLOCK: usize = 1 << 15;
const TILE_ROWS: usize = 4;
/// Levels are looked up as unsigned bytes, of which this stands for 0.
const ZERO_LEVEL: i32 = 128;

/// Block weights, and the rounded rows that they multiply.
struct Hybrid<'a> {
    weights: &'a PackedBlocks,
    layout: Layout,
    rows: Vec<f32>,
    /// The byte that each 4-bit code stands for, repeated to fill any vector, if the weights have levels.
    levels: Option<[f32; MOST_LANES]>,
}

/// Rounds the rows of `left`, unless they or the weights do not suit integer sums.
#[inline(never)]
pub fn round<'a>(weights: &'a PackedBlocks, left: &[f32], rows: usize) -> Option<Box<dyn Straight + 'a>> {
    let PackedBlocks { bits, block_size, blocks, .. } = *weights;
    if !block_size.is_multiple_of(MOST_LANES) || block_size > LONGEST_BLOCK || left.is_empty() {
        return None;
    }
    let levels = if weights.levels.is_empty() { None } else { Some(levels_as_bytes(&weights.levels)?) };
    let code_bits = if levels.is_some() { 8 } else { bits };
    let field_bits = if code_bits <= Vectors::quad_bits() { 8 } else { 16 };
    let zero = match weights.shifts {
        _ if levels.is_some() => ZERO_LEVEL,
        Shifts::Zero(zero) => zero as i32,
        Shifts::ZeroPoints(_) | Shifts::Offsets(_) => 0,
    };
    let layout = Layout { block_size, blocks, bits, field_bits, zero };
    Some(Box::new(Hybrid { weights, layout, rows: round_rows(left, rows, layout)?, levels }))
}

/// Gives `None` unless there are 16 levels, and each is an `int8`.
fn levels_as_bytes(levels: &[f32]) -> Option<[f32; MOST_LANES]> {
    let are_bytes = levels.len() == 16 && levels.iter().all(|&level| f32::from(level as i8) == level);
    let byte = |place: usize| (levels[place % 16] as i32 + ZERO_LEVEL) as u8;
    are_bytes.then(|| bytemuck::cast::<[u8; 4 * MOST_LANES], _>(std::array::from_fn(byte)))
}

impl Straight for Hybrid<'_> {
    unsafe fn multiply(&self, rows: Range<usize>, panel: &Panel, bias: &[f32; MOST_PANEL_WIDTH], target: &Target) {
        let row_words = self.layout.row_words();
        let mut sums = Sums([[0.0; MOST_PANEL_WIDTH]; TILE_ROWS]);
        let mut first = rows.start;
        while first < rows.end {
            // One or two rows are done sooner one by one than in a tile.
            let count = if rows.end - first <= 2 { 1 } else { TILE_ROWS.min(rows.end - first) };
            let left = |row: usize| &self.rows[(first + row.min(count - 1)) * row_words..][..row_words];
            if count == 1 {
                self.write_sums([left(0)], panel, bias, &mut sums);
            } else {
                self.write_sums::<TILE_ROWS>(std::array::from_fn(left), panel, bias, &mut sums);
            }
            // SAFETY: the caller vouches for the rows.
            unsafe { target.at(first - rows.start, 0, target.columns).write_rows(sums.0.as_flattened(), count) };
            first += count;
        }
    }
}

/// A tile's float sums. They stay in memory, since its integer sums take the registers.
#[repr(align(64))]
struct Sums([[f32; MOST_PANEL_WIDTH]; TILE_ROWS]);

impl Hybrid<'_> {
    fn write_sums<const R: usize>(&self, lefts: [&[f32]; R], panel: &Panel, bias: &[f32], sums: &mut Sums) {
        let tile = Tile { hybrid: self, lefts, panel, bias, sums };
        match (self.layout.bits, self.layout.field_bits, self.levels.is_some()) {
            (_, 8, true) => dispatch(Coded::<R, 4, 8, true>(tile)),
            (_, _, true) => dispatch(Coded::<R, 4, 16, true>(tile)),
            (2, 8, _) => dispatch(Coded::<R, 2, 8, false>(tile)),
            (2, ..) => dispatch(Coded::<R, 2, 16, false>(tile)),
            (4, 8, _) => dispatch(Coded::<R, 4, 8, false>(tile)),
            (4, ..) => dispatch(Coded::<R, 4, 16, false>(tile)),
            (_, 8, _) => dispatch(Coded::<R, 8, 8, false>(tile)),
            _ => dispatch(Coded::<R, 8, 16, false>(tile)),
        }
    }
}

/// `R` rounded rows, and a panel.
struct Tile<'a, const R: usize> {
    hybrid: &'a Hybrid<'a>,
    lefts: [&'a [f32]; R],
    panel: &'a Panel,
    bias: &'a [f32],
    sums: &'a mut Sums,
}

/// A tile whose codes have `BITS` bits, and are multiplied as integers of `FIELD` bits.
struct Coded<'a, const R: usize, const BITS: u32, const FIELD: u32, const HAS_LEVELS: bool>(Tile<'a, R>);

impl<const R: usize, const BITS: u32, const FIELD: u32, const HAS_LEVELS: bool> Kernel
    for Coded<'_, R, BITS, FIELD, HAS_LEVELS>
{
    type Output = ();

    #[inline(always)]
    fn run<L: Lanes, const ROWS: usize>(self) {
        if const { L::PANEL_VECTORS == 4 } { self.blocks::<L, 4>() } else { self.blocks::<L, 2>() }
    }
}

impl<const R: usize, const BITS: u32, const FIELD: u32, const HAS_LEVELS: bool> Coded<'_, R, BITS, FIELD, HAS_LEVELS> {
    #[inline(always)]
    fn blocks<L: Lanes, const V: usize>(self) {
        let Tile { hybrid, lefts, panel, bias, sums } = self.0;
        let PackedBlocks { blocks, block_words, .. } = *hybrid.weights;
        let width = V * L::WIDTH;
        for row in &mut sums.0[..R] {
            row[..width].copy_from_slice(&bias[..width]);
        }
        let levels = L::load(hybrid.levels.as_ref().unwrap_or(&[0.0; MOST_LANES]));
        let lefts = lefts.map(<[f32]>::as_ptr);
        let mut words = panel.of(&hybrid.weights.words, blocks * block_words).as_ptr().cast::<f32>();
        let mut next = blocks * HEAD_WORDS;
        for block in 0..blocks {
            // SAFETY: the panel has a row for each word of each block. A rounded row has a head for each block, and a
            // word for each step of each word.
            unsafe {
                let head = |row: usize, part: usize| lefts[row].add(block * HEAD_WORDS + part).read();
                let mut dots = [[L::splat(0.0); V]; R];
                for (row, dots) in dots.iter_mut().enumerate() {
                    *dots = [L::splat(head(row, 0)); V];
                }
                for _ in 0..block_words {
                    fetch_ahead::<L, V>(words);
                    for step in 0..FIELD / BITS {
                        let codes = Self::codes::<L, V>(read_row(words), step, levels);
                        for (dots, left) in dots.iter_mut().zip(lefts) {
                            let x = L::splat(left.add(next).add(step as usize).read());
                            for (dot, codes) in dots.iter_mut().zip(codes) {
                                *dot = if FIELD == 8 { dot.add_quads(codes, x) } else { dot.add_pairs(codes, x) };
                            }
                        }
                    }
                    next += (FIELD / BITS) as usize;
                    words = words.add(width);
                }
                let offset = panel.start * blocks + block * width;
                let scales = hybrid.weights.scales.read::<L, V>(offset);
                for (row, dots) in dots.into_iter().enumerate() {
                    let row_scale = L::splat(head(row, 1));
                    for vector in 0..V {
                        sums.add(row, vector, dots[vector].to_floats(), scales[vector].mul(row_scale));
                    }
                }
                let offsets: [L; V] = match &hybrid.weights.shifts {
                    Shifts::Zero(_) => continue,
                    Shifts::Offsets(offsets) => offsets.read(offset),
                    Shifts::ZeroPoints(points) => {
                        let mut offsets = points.read::<L, V>(offset);
                        for (offset, scale) in offsets.iter_mut().zip(scales) {
                            *offset = L::splat(0.0).sub(offset.mul(scale));
                        }
                        offsets
                    }
                };
                for row in 0..R {
                    for (vector, offsets) in offsets.into_iter().enumerate() {
                        sums.add(row, vector, offsets, L::splat(head(row, 2)));
                    }
                }
            }
        }
    }

    /// One code from each field of the words, or its level.
    #[inline(always)]
    fn codes<L: Lanes, const V: usize>(mut words: [L; V], step: u32, levels: L) -> [L; V] {
        let in_each_field = |mask: u32| L::splat_bits(u32::MAX / ((1 << FIELD) - 1) * mask);
        for word in &mut words {
            *word = word.shift_right(step * BITS).and(in_each_field((1 << BITS) - 1));
            if HAS_LEVELS {
                *word = levels.shuffle_bytes(*word).and(in_each_field(0xff));
            }
        }
        words
    }
}

impl Sums {
    /// Adds `a * b` to one vector of a row.
    #[inline(always)]
    fn add<L: Lanes>(&mut self, row: usize, vector: usize, a: L, b: L) {
        let sums = &mut self.0[row][vector * L::WIDTH..];
        L::load(sums).add_product(a, b).store(sums);
    }
}
