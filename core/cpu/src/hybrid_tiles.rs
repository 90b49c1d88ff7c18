//! The product of many rounded rows with a panel of codes.
//!
//! A chunk of the panel is first *staged*: each block becomes a row of float scales, one of offsets, and one of whole
//! bytes or shorts for each step of a dot product. The tiles then pass over that in a loop which has nothing to unpack,
//! and which fits even a browser's few registers.

use std::ops::Range;

use crate::aligned::Aligned;
use crate::blocks::{Shifts, fetch_ahead};
use crate::hybrid::Hybrid;
use crate::packed::{Panel, even_share};
use crate::rounding::HEAD_WORDS;
use crate::simd::{Kernel, Lanes, MOST_PANEL_WIDTH, dispatch};
use crate::tile::read_row;

/// Their integer sums take the registers, so their float sums stay in memory.
pub const TILE_ROWS: usize = 4;
/// A staged chunk has about this many words, and stays in the first cache.
const CHUNK_WORDS: usize = 5 << 10;
/// The rows of scales and of offsets, with which a staged block starts.
const NUMBER_ROWS: usize = 2;

/// Gives the sums of `rows`, which start at a tile. Those of one row lie [`MOST_PANEL_WIDTH`] after those of the last.
pub fn sums<'a>(
    hybrid: &Hybrid,
    rows: Range<usize>,
    panel: &Panel,
    bias: &[f32; MOST_PANEL_WIDTH],
    scratch: &'a mut Aligned<f32>,
) -> &'a [f32] {
    let all_blocks = hybrid.layout.blocks;
    let block_words = (NUMBER_ROWS + hybrid.layout.steps()) * panel.width;
    let chunk_blocks = even_share(all_blocks, CHUNK_WORDS / block_words);
    let tiles = rows.start / TILE_ROWS..rows.end.div_ceil(TILE_ROWS);
    let sum_count = tiles.len() * TILE_ROWS * MOST_PANEL_WIDTH;
    if scratch.len() < chunk_blocks * block_words + sum_count {
        *scratch = Aligned::zeros(chunk_blocks * block_words + sum_count);
    }
    let (staged, rest) = scratch.split_at_mut(chunk_blocks * block_words);
    let sums = &mut rest[..sum_count];
    sums.as_chunks_mut().0.fill(*bias);
    let left = hybrid.tiles(tiles);
    for first in (0..all_blocks).step_by(chunk_blocks) {
        let blocks = first..all_blocks.min(first + chunk_blocks);
        let staged = &mut staged[..blocks.len() * block_words];
        dispatch(Staging { hybrid, panel, blocks: blocks.clone(), staged });
        let ahead = hybrid.weights.words_of(panel)[blocks.end * hybrid.weights.block_words * panel.width..].as_ptr();
        let pass = Pass { hybrid, blocks, staged, left, ahead, sums };
        if hybrid.layout.field_bits == 8 { dispatch(Tiles::<8>(pass)) } else { dispatch(Tiles::<16>(pass)) }
    }
    sums
}

/// Some blocks of a panel, and room for just those.
struct Staging<'a> {
    hybrid: &'a Hybrid<'a>,
    panel: &'a Panel,
    blocks: Range<usize>,
    staged: &'a mut [f32],
}

impl Kernel for Staging<'_> {
    type Output = ();

    #[inline(always)]
    fn run<L: Lanes, const ROWS: usize>(self) {
        if const { L::PANEL_VECTORS == 4 } { self.stage::<L, 4>() } else { self.stage::<L, 2>() }
    }
}

impl Staging<'_> {
    #[inline(always)]
    fn stage<L: Lanes, const V: usize>(self) {
        let Self { hybrid, panel, blocks, staged } = self;
        let width = V * L::WIDTH;
        let block_words = hybrid.weights.block_words;
        let unpacking = hybrid.unpacking::<L>();
        let steps_in_word = unpacking.field_bits / unpacking.bits;
        let numbers = hybrid.weights.numbers_of(panel);
        let mut words = hybrid.weights.words_of(panel)[blocks.start * block_words * width..].as_ptr();
        let mut out = staged.as_mut_ptr();
        // SAFETY: the panel has these blocks, and there is room for each one's numbers and steps.
        unsafe {
            for block in blocks {
                let scales = numbers.scales::<L, V>(block);
                push_row(scales, &mut out);
                push_row(numbers.offsets(block, scales).unwrap_or([L::splat(0.0); V]), &mut out);
                for _ in 0..block_words {
                    fetch_ahead::<L, V>(words);
                    for step in 0..steps_in_word {
                        push_row(unpacking.step(read_row::<L, V>(words), step), &mut out);
                    }
                    words = words.add(width);
                }
            }
        }
    }
}

/// # Safety
/// There must be room for the row at `out`, which is moved past it.
#[inline(always)]
unsafe fn push_row<L: Lanes, const V: usize>(row: [L; V], out: &mut *mut f32) {
    for vector in row {
        unsafe {
            vector.write(*out);
            *out = out.add(L::WIDTH);
        }
    }
}

/// Staged blocks, and whole tiles of rounded rows with their sums.
struct Pass<'a> {
    hybrid: &'a Hybrid<'a>,
    blocks: Range<usize>,
    staged: &'a [f32],
    left: &'a [f32],
    /// The codes that are staged next, which are fetched meanwhile.
    ahead: *const f32,
    sums: &'a mut [f32],
}

/// A pass whose integers have `FIELD` bits.
struct Tiles<'a, const FIELD: usize>(Pass<'a>);

impl<const FIELD: usize> Kernel for Tiles<'_, FIELD> {
    type Output = ();

    #[inline(always)]
    fn run<L: Lanes, const ROWS: usize>(self) {
        if const { L::PANEL_VECTORS == 4 } { self.tiles::<L, 4>() } else { self.tiles::<L, 2>() }
    }
}

impl<const FIELD: usize> Tiles<'_, FIELD> {
    #[inline(always)]
    fn tiles<L: Lanes, const V: usize>(self) {
        let Pass { hybrid, blocks, staged, left, mut ahead, sums } = self.0;
        let layout = hybrid.layout;
        let steps = layout.steps();
        let has_offsets = !matches!(hybrid.weights.shifts, Shifts::Zero(_));
        for (tile, sums) in left.chunks(layout.tile_words()).zip(sums.as_chunks_mut().0) {
            let mut left = tile[blocks.start * layout.block_words()..].as_ptr();
            let mut right = staged.as_ptr();
            for _ in blocks.clone() {
                L::prefetch(ahead);
                L::prefetch(ahead.wrapping_add(16));
                ahead = ahead.wrapping_add(32);
                // The compiler would otherwise keep the sums in registers too, and spill those of the dot products.
                let sums = std::hint::black_box(&mut *sums);
                // SAFETY: both sides have these blocks.
                unsafe {
                    Self::add_block::<L, V>(left, right, steps, has_offsets, sums);
                    left = left.add((HEAD_WORDS + steps) * TILE_ROWS);
                    right = right.add((NUMBER_ROWS + steps) * V * L::WIDTH);
                }
            }
        }
    }

    /// # Safety
    /// The pointers must lead to a block of a tile and to a staged block, each with so many steps.
    #[inline(always)]
    unsafe fn add_block<L: Lanes, const V: usize>(
        left: *const f32,
        right: *const f32,
        steps: usize,
        has_offsets: bool,
        sums: &mut [f32; TILE_ROWS * MOST_PANEL_WIDTH],
    ) {
        let width = V * L::WIDTH;
        let head = |part: usize, row: usize| unsafe { left.add(part * TILE_ROWS + row).read() };
        let mut dots = [[L::splat(0.0); V]; TILE_ROWS];
        for (row, dots) in dots.iter_mut().enumerate() {
            *dots = [L::splat(head(0, row)); V];
        }
        unsafe {
            let mut integers = left.add(HEAD_WORDS * TILE_ROWS);
            let mut codes = right.add(NUMBER_ROWS * width);
            let end = codes.add(steps * width);
            loop {
                let row_of_codes = read_row::<L, V>(codes);
                for (row, dots) in dots.iter_mut().enumerate() {
                    let x = L::splat(integers.add(row).read());
                    for (dot, codes) in dots.iter_mut().zip(row_of_codes) {
                        *dot = if FIELD == 8 { dot.add_quads(codes, x) } else { dot.add_pairs(codes, x) };
                    }
                }
                integers = integers.add(TILE_ROWS);
                codes = codes.add(width);
                if codes == end {
                    break;
                }
            }
            let scales = read_row::<L, V>(right);
            for (row, dots) in dots.into_iter().enumerate() {
                let row_scale = L::splat(head(1, row));
                for vector in 0..V {
                    let sums = &mut sums[row * MOST_PANEL_WIDTH + vector * L::WIDTH..];
                    L::load(sums).add_product(dots[vector].to_floats(), scales[vector].mul(row_scale)).store(sums);
                }
            }
            if has_offsets {
                let offsets = read_row::<L, V>(right.add(width));
                for row in 0..TILE_ROWS {
                    for (vector, offsets) in offsets.into_iter().enumerate() {
                        let sums = &mut sums[row * MOST_PANEL_WIDTH + vector * L::WIDTH..];
                        L::load(sums).add_product(offsets, L::splat(head(2, row))).store(sums);
                    }
                }
            }
        }
    }
}
