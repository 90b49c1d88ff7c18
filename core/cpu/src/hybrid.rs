//! Multiplies the codes of block weights, as integers, by rows that have been rounded to 8 bits.
//!
//! `hybrid_row` has the kernel for the one row of a decoding step, and `hybrid_tiles` that for many.

use std::ops::Range;

use crate::aligned::Aligned;
use crate::blocks::{PackedBlocks, Shifts};
use crate::encoded::Straight;
use crate::hybrid_tiles::TILE_ROWS;
use crate::packed::Panel;
use crate::rounding::{Layout, round_rows};
use crate::simd::{Lanes, MOST_LANES, MOST_PANEL_WIDTH, Vectors};
use crate::target::Target;
use crate::{hybrid_row, hybrid_tiles};

/// The sums of a longer block could overflow.
const LONGEST_BLOCK: usize = 1 << 15;
/// Up to this many rows are done sooner one by one than in a tile.
const MOST_SINGLE_ROWS: usize = 2;
/// Levels are looked up as unsigned bytes, of which this stands for 0.
const ZERO_LEVEL: i32 = 128;

/// Block weights, and the rounded rows that they multiply.
pub struct Hybrid<'a> {
    pub weights: &'a PackedBlocks,
    pub layout: Layout,
    rounded: Vec<f32>,
    /// The byte that each 4-bit code stands for, repeated to fill any vector, if the weights have levels.
    pub levels: Option<[f32; MOST_LANES]>,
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
    let tile_rows = if rows <= MOST_SINGLE_ROWS { 1 } else { TILE_ROWS };
    let layout = Layout { block_size, blocks, bits, field_bits, zero, tile_rows };
    Some(Box::new(Hybrid { weights, layout, rounded: round_rows(left, rows, layout)?, levels }))
}

/// Gives `None` unless there are 16 levels, and each is an `int8`.
fn levels_as_bytes(levels: &[f32]) -> Option<[f32; MOST_LANES]> {
    let are_bytes = levels.len() == 16 && levels.iter().all(|&level| f32::from(level as i8) == level);
    let byte = |place: usize| (levels[place % 16] as i32 + ZERO_LEVEL) as u8;
    are_bytes.then(|| bytemuck::cast::<[u8; 4 * MOST_LANES], _>(std::array::from_fn(byte)))
}

impl Straight for Hybrid<'_> {
    unsafe fn multiply(
        &self,
        rows: Range<usize>,
        panel: &Panel,
        bias: &[f32; MOST_PANEL_WIDTH],
        target: &Target,
        scratch: &mut Aligned<f32>,
    ) {
        // SAFETY, in both: the caller vouches for the rows.
        if self.layout.tile_rows > 1 {
            return unsafe {
                target.write_rows(hybrid_tiles::sums(self, rows.clone(), panel, bias, scratch), rows.len())
            };
        }
        for (index, row) in rows.enumerate() {
            let mut sums = *bias;
            hybrid_row::add_product(self, row, panel, &mut sums);
            unsafe { target.at(index, 0, target.columns).write_rows(&sums, 1) };
        }
    }
}

impl Hybrid<'_> {
    /// Some tiles of the rounded rows.
    pub fn tiles(&self, tiles: Range<usize>) -> &[f32] {
        let tile_words = self.layout.tile_words();
        &self.rounded[tiles.start * tile_words..tiles.end * tile_words]
    }

    #[inline(always)]
    pub fn unpacking<L: Lanes>(&self) -> Unpacking<L> {
        let Layout { bits, field_bits, .. } = self.layout;
        let ones = if field_bits == 8 { 0x0101_0101 } else { 0x0001_0001 };
        Unpacking {
            bits,
            field_bits,
            has_levels: self.levels.is_some(),
            code_mask: L::splat_bits(ones * ((1 << bits) - 1)),
            byte_mask: L::splat_bits(ones * 0xff),
            levels: L::load(self.levels.as_ref().unwrap_or(&[0.0; MOST_LANES])),
        }
    }
}

/// How a word of codes gives the integers of each step of a dot product.
///
/// The masks are no constants, which a browser's compiler would make anew at each use.
#[derive(Clone, Copy)]
pub struct Unpacking<L> {
    pub bits: usize,
    pub field_bits: usize,
    pub has_levels: bool,
    /// The bits of a code, and of a byte, at the low end of each field.
    pub code_mask: L,
    pub byte_mask: L,
    pub levels: L,
}

impl<L: Lanes> Unpacking<L> {
    /// One code from each field of the words, or its level.
    #[inline(always)]
    pub fn step<const V: usize>(&self, mut words: [L; V], step: usize) -> [L; V] {
        for word in &mut words {
            if self.bits < self.field_bits {
                *word = word.shift_right((step * self.bits) as u32).and(self.code_mask);
            }
            if self.has_levels {
                *word = self.levels.shuffle_bytes(*word);
                if self.field_bits > 8 {
                    *word = word.and(self.byte_mask);
                }
            }
        }
        words
    }
}
