//! Weights that stay codes of a few bits, with a scale for each block.
//!
//! Each lane of a panel belongs to one column of the result, and holds 32 bits of that column's codes, in the file's
//! order. So packing only transposes words, and no product needs a sum across lanes.

use std::ops::Range;

use tensorlathe_ir::{BlockMatrix, DType, Grid, Result, Tensor};

use crate::aligned::Aligned;
use crate::encoded::{self, Decoder, Encoded, OneRow, Sink, Straight};
use crate::gemm::Gemm;
use crate::packed::{Elements, Packed, Panel, in_panels};
use crate::per_block::{OfPanel, PerBlock};
use crate::simd::{Lanes, Vectors};
use crate::tile::read_row;
use crate::{View, hybrid};

/// How many words ahead of their use codes are fetched.
pub const FETCHED_AHEAD: usize = 512;

/// A [`BlockMatrix`] in panels. A code stands for `scale * (level - zero) + offset`.
pub struct PackedBlocks {
    pub bits: usize,
    pub block_size: usize,
    /// How many blocks a column has, and how many words of codes a block has.
    pub blocks: usize,
    pub block_words: usize,
    pub words: Aligned<u32>,
    pub scales: PerBlock,
    pub shifts: Shifts,
    /// Each code's level. If there are none, a code is its level.
    pub levels: Vec<f32>,
    is_hybrid: bool,
}

/// What moves a block's numbers off its levels.
pub enum Shifts {
    /// One zero for all blocks.
    Zero(f32),
    ZeroPoints(PerBlock),
    Offsets(PerBlock),
}

/// The numbers of a panel's blocks, as a product of integers takes them.
#[derive(Clone, Copy)]
pub struct PanelNumbers<'a> {
    scales: OfPanel<'a>,
    shifts: Option<OfPanel<'a>>,
    has_zero_points: bool,
}

/// Packs the transpose of a block matrix.
#[inline(never)]
pub fn pack(matrix: &BlockMatrix) -> Result<Packed> {
    let BlockMatrix { bits, block_size, is_hybrid, .. } = *matrix;
    let columns = matrix.rows();
    let panels = Panel::cut(columns, 1, Vectors::here().panel_width());
    let blocks = matrix.blocks_in_row();
    let block_words = matrix.bytes_in_block().div_ceil(4);
    let codes = in_whole_words(matrix)?;
    let words = in_panels(codes.words(), &View::transposed(columns, blocks * block_words), &panels);
    let scales = PerBlock::of(&matrix.scales, &panels)?;
    let mut levels = vec![];
    let shifts = match &matrix.grid {
        Grid::Symmetric => Shifts::Zero(f32::from(1_u8 << (bits - 1))),
        Grid::ZeroPoints(points) => Shifts::ZeroPoints(PerBlock::of(points, &panels)?),
        Grid::Offsets(offsets) => Shifts::Offsets(PerBlock::of(offsets, &panels)?),
        Grid::Levels(given) => {
            levels.extend(given.iter().map(|level| level.0));
            Shifts::Zero(0.0)
        }
    };
    let packed = PackedBlocks { bits, block_size, blocks, block_words, words, scales, shifts, levels, is_hybrid };
    let elements = Elements::Encoded(Box::new(packed));
    Ok(Packed { elements, panels, depth: matrix.columns, columns, groups: 1, holds_pairs: false })
}

/// The codes as `uint32`, with each block padded to whole words.
fn in_whole_words(matrix: &BlockMatrix) -> Result<Tensor> {
    let mut bytes = matrix.codes.tensor()?.shared_bytes();
    let block_bytes = matrix.bytes_in_block();
    if !block_bytes.is_multiple_of(4) {
        let mut padded = Vec::new();
        for block in bytes.chunks(block_bytes) {
            padded.extend_from_slice(block);
            padded.resize(padded.len().next_multiple_of(4), 0);
        }
        bytes = padded.into();
    }
    Tensor::from_bytes(DType::U32, &[bytes.len() / 4], bytes)
}

impl PackedBlocks {
    /// A panel's words, as the kernels read them.
    #[inline]
    pub fn words_of(&self, panel: &Panel) -> &[f32] {
        bytemuck::cast_slice(panel.of(&self.words, self.blocks * self.block_words))
    }

    #[inline]
    pub fn numbers_of(&self, panel: &Panel) -> PanelNumbers<'_> {
        let shifts = match &self.shifts {
            Shifts::Zero(_) => None,
            Shifts::ZeroPoints(shifts) | Shifts::Offsets(shifts) => Some(shifts.of_panel(panel, self.blocks)),
        };
        let has_zero_points = matches!(self.shifts, Shifts::ZeroPoints(_));
        PanelNumbers { scales: self.scales.of_panel(panel, self.blocks), shifts, has_zero_points }
    }
}

impl PanelNumbers<'_> {
    /// # Safety
    /// The panel must be `V` vectors wide, and have this block.
    #[inline(always)]
    pub unsafe fn scales<L: Lanes, const V: usize>(self, block: usize) -> [L; V] {
        unsafe { self.scales.read(block) }
    }

    /// What a code of 0 stands for, unless all blocks have one zero.
    ///
    /// # Safety
    /// As for [`Self::scales`].
    #[inline(always)]
    pub unsafe fn offsets<L: Lanes, const V: usize>(self, block: usize, scales: [L; V]) -> Option<[L; V]> {
        let mut offsets = unsafe { self.shifts?.read::<L, V>(block) };
        if self.has_zero_points {
            for (offset, scale) in offsets.iter_mut().zip(scales) {
                *offset = L::splat(0.0).sub(offset.mul(scale));
            }
        }
        Some(offsets)
    }
}

impl Encoded for PackedBlocks {
    fn rows_decoded_together(&self) -> usize {
        // A chunk may start at any word of a block. Only a block's first is sure to be one if words are partly filled.
        if (self.block_size * self.bits).is_multiple_of(32) { 32 / self.bits } else { self.block_size }
    }

    fn decode(&self, panel: &Panel, rows: Range<usize>, into: &mut [f32]) {
        encoded::decode(self, panel, rows, into);
    }

    fn straight<'a>(&'a self, gemm: &Gemm<'a>, rows: usize) -> Option<Box<dyn Straight + 'a>> {
        let left = gemm.plain_rows(rows).filter(|_| self.is_hybrid);
        left.and_then(|left| hybrid::round(self, left, rows)).or_else(|| OneRow::of(self, gemm, rows))
    }
}

impl Decoder for PackedBlocks {
    #[inline(always)]
    fn each_row<L: Lanes, const V: usize>(&self, panel: &Panel, rows: Range<usize>, sink: &mut impl Sink<L, V>) {
        match self.bits {
            _ if !self.levels.is_empty() => self.each_row_of::<L, V, true>(self.bits, panel, rows, sink),
            4 => self.each_row_of::<L, V, false>(4, panel, rows, sink),
            bits => self.each_row_of::<L, V, false>(bits, panel, rows, sink),
        }
    }
}

impl PackedBlocks {
    /// `bits` is a parameter so that the commonest gets code in which it is a constant.
    #[inline(always)]
    fn each_row_of<L: Lanes, const V: usize, const HAS_LEVELS: bool>(
        &self,
        bits: usize,
        panel: &Panel,
        rows: Range<usize>,
        sink: &mut impl Sink<L, V>,
    ) {
        let width = V * L::WIDTH;
        let codes_in_word = 32 / bits;
        let mask = L::splat_bits((1 << bits) - 1);
        let words = self.words_of(panel);
        let numbers = self.numbers_of(panel);
        assert!(panel.width == width && rows.end <= self.blocks * self.block_size);
        let mut next = rows.start;
        let mut block = next / self.block_size;
        let mut word = block * self.block_words + next % self.block_size / codes_in_word;
        while next < rows.end {
            let nothing = [L::splat(0.0); V];
            // SAFETY, in both: the panel's width and its rows were checked above.
            let scales = unsafe { numbers.scales::<L, V>(block) };
            let shifts = match numbers.shifts {
                Some(shifts) => unsafe { shifts.read(block) },
                None => nothing,
            };
            let (zeros, offsets) = match self.shifts {
                Shifts::Zero(zero) => ([L::splat(zero); V], nothing),
                Shifts::ZeroPoints(_) => (shifts, nothing),
                Shifts::Offsets(_) => (nothing, shifts),
            };
            block += 1;
            let end = rows.end.min(block * self.block_size);
            while next < end {
                let from = words[word * width..][..width].as_ptr();
                fetch_ahead::<L, V>(from);
                // SAFETY: the slice is cut to `V` vectors.
                let mut codes = unsafe { read_row::<L, V>(from) };
                let count = codes_in_word.min(end - next);
                for _ in 0..count {
                    let mut row = nothing;
                    for vector in 0..V {
                        let code = codes[vector].and(mask);
                        // SAFETY: a valid matrix has a level for each code.
                        let level = if HAS_LEVELS { unsafe { code.look_up(&self.levels) } } else { code.to_floats() };
                        row[vector] = offsets[vector].add_product(level.sub(zeros[vector]), scales[vector]);
                        codes[vector] = codes[vector].shift_right(bits as u32);
                    }
                    sink.take(row);
                }
                next += count;
                word += 1;
            }
        }
    }
}

/// Asks for the codes that follow, at some distance, a row of `V` vectors.
#[inline(always)]
pub fn fetch_ahead<L: Lanes, const V: usize>(row: *const f32) {
    for line in 0..(V * L::WIDTH).div_ceil(16) {
        L::prefetch(row.wrapping_add(FETCHED_AHEAD + 16 * line));
    }
}
