//! Quantized weights whose blocks do not run along the sum of a product: those with a scale for each of its columns,
//! and block matrices that it takes as they lie.

use std::ops::Range;

use tensorlathe_ir::{BlockMatrix, Constant, DType, Grid, Quantization, Result, Tensor};

use crate::encoded::{Encoded, Straight};
use crate::gemm::Gemm;
use crate::packed::{Elements, Packed, Panel};
use crate::simd::Vectors;
use crate::weights::strided;

/// The transpose of a matrix of bytes as a block matrix with one block in each row, in as few bits as its integers
/// need. Gives `None` for other integers, or if the scales vary along the sum.
#[inline(never)]
pub fn in_blocks(values: &Constant, quantization: &Quantization) -> Result<Option<BlockMatrix>> {
    let (&[depth, columns], DType::I8 | DType::U8) = (values.shape(), values.dtype()) else { return Ok(None) };
    if quantization.axis != 1 && !quantization.is_single() {
        return Ok(None);
    }
    let (data, view) = strided(values)?;
    // With its highest bit flipped, a signed byte is an unsigned one that is greater by 128.
    let flip = if values.dtype() == DType::I8 { 0x80 } else { 0 };
    let zero_points: Vec<u8> = quantization.zero_points.iter().map(|&point| point as u8 ^ flip).collect();
    let bytes = data.bytes().iter().map(|byte| byte ^ flip).chain(zero_points.iter().copied());
    let (least, greatest) = bytes.fold((u8::MAX, 0), |(least, greatest), byte| (byte.min(least), byte.max(greatest)));
    let bits = if greatest - least < 16 { 4 } else { 8 };
    let codes_in_byte = 8 / bits;
    let block_size = depth.next_multiple_of(4 * codes_in_byte);
    let row_bytes = block_size / codes_in_byte;
    let mut codes = vec![0; columns * row_bytes];
    for (column, codes) in codes.chunks_mut(row_bytes).enumerate() {
        let bytes = data.bytes()[column * view.strides[1] as usize..].iter().step_by(view.strides[0] as usize);
        for (row, byte) in bytes.take(depth).enumerate() {
            let bit = row * bits;
            codes[bit / 8] |= ((byte ^ flip) - least) << (bit % 8);
        }
    }
    let scales = quantization.scales.iter().copied().cycle().take(columns).collect();
    let zero_points = zero_points.iter().map(|point| point - least).cycle().take(columns).collect();
    Ok(Some(BlockMatrix {
        columns: depth,
        block_size,
        bits,
        codes: Tensor::new::<u8>(&[columns, row_bytes], codes)?.into(),
        scales: Tensor::new::<f32>(&[columns, 1], scales)?.into(),
        grid: Grid::ZeroPoints(Tensor::new::<u8>(&[columns, 1], zero_points)?.into()),
        is_hybrid: false,
    }))
}

/// A block matrix in its file's order. Few models multiply by one, so it is decoded an element at a time.
struct ByRows {
    bits: usize,
    block_size: usize,
    blocks_in_row: usize,
    codes: Tensor,
    /// A code stands for `scale * (levels[code] - zero) + offset`. There may be no zeros, and no offsets.
    levels: Vec<f32>,
    scales: Vec<f32>,
    zeros: Vec<u8>,
    offsets: Vec<f32>,
}

/// Keeps a block matrix whose blocks run along the rows of the product's result.
#[inline(never)]
pub fn pack_by_rows(matrix: &BlockMatrix) -> Result<Packed> {
    let floats = |part: &Constant| Result::Ok(part.tensor()?.cast(DType::F32)?.words().to_vec());
    let BlockMatrix { bits, block_size, columns, .. } = *matrix;
    let mut rows = ByRows {
        bits,
        block_size,
        blocks_in_row: matrix.blocks_in_row(),
        codes: matrix.codes.tensor()?,
        levels: (0..1_u16 << bits).map(f32::from).collect(),
        scales: floats(&matrix.scales)?,
        zeros: vec![],
        offsets: vec![],
    };
    match &matrix.grid {
        Grid::Symmetric => rows.levels.iter_mut().for_each(|level| *level -= f32::from(1_u8 << (bits - 1))),
        Grid::ZeroPoints(points) => rows.zeros = points.tensor()?.bytes().to_vec(),
        Grid::Offsets(offsets) => rows.offsets = floats(offsets)?,
        Grid::Levels(levels) => rows.levels = levels.iter().map(|level| level.0).collect(),
    }
    let panels = Panel::cut(columns, 1, Vectors::here().panel_width());
    let elements = Elements::Encoded(Box::new(rows));
    Ok(Packed { elements, panels, depth: matrix.rows(), columns, groups: 1, holds_pairs: false })
}

impl Encoded for ByRows {
    fn rows_decoded_together(&self) -> usize {
        1
    }

    fn decode(&self, panel: &Panel, rows: Range<usize>, into: &mut [f32]) {
        let mask = u8::MAX >> (8 - self.bits);
        for (row, into) in rows.zip(into.chunks_exact_mut(panel.width)) {
            let (mut into, padding) = into.split_at_mut(panel.filled);
            padding.fill(0.0);
            let mut block = row * self.blocks_in_row + panel.column / self.block_size;
            let mut position = panel.column % self.block_size;
            while !into.is_empty() {
                let (run, rest) = into.split_at_mut(into.len().min(self.block_size - position));
                let codes = &self.codes.bytes()[block * (self.block_size * self.bits / 8)..];
                let zero = self.zeros.get(block).copied().map_or(0.0, f32::from);
                let offset = self.offsets.get(block).copied().unwrap_or(0.0);
                for (slot, bit) in run.iter_mut().zip((position * self.bits..).step_by(self.bits)) {
                    let level = self.levels[usize::from((codes[bit / 8] >> (bit % 8)) & mask)];
                    *slot = self.scales[block] * (level - zero) + offset;
                }
                into = rest;
                block += 1;
                position = 0;
            }
        }
    }

    fn straight<'a>(&'a self, _: &Gemm<'a>, _: usize) -> Option<Box<dyn Straight + 'a>> {
        None
    }
}
