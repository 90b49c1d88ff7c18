//! Raises a product with any grid of 4-bit blocks to LiteRT's kernel, which has only positive scales around the code 8.
//!
//! The codes of a block with a negative scale are mirrored. Each block is then its steps plus one number, its offset.
//! The offsets are the weights of a second, small product, whose input is the sum of each block of a row.

use tensorlathe_format::raise::Emitter;
use tensorlathe_format::source::ValueId;
use tensorlathe_ir::prim::{Activation, MatMul, Reduce, Reduction};
use tensorlathe_ir::{BlockMatrix, Constant, DType, Dim, Encoding, Grid, Result, Tensor, Type};

use crate::raise_ops::{activation_attr, fully_connected};
use crate::raise_weights::{BLOCK_SIZE_STEP, LEAST_PRODUCT_SCALE, blockwise};

const MIDDLE_CODE: f64 = 8.0;
const LARGEST_CODE: u8 = 15;
const LARGEST_HALF: f64 = 65504.0;
/// A block whose scale is too small for the kernel is rounded to the least scale, if another in its row is this many
/// times as coarse.
const COARSER_BY: f64 = 64.0;

/// Whether the kernel can hold the matrix, with its scales and offsets rounded to `float16`.
fn suits_kernel(matrix: &BlockMatrix) -> Result<bool> {
    let has_whole_blocks =
        matrix.block_size.is_multiple_of(BLOCK_SIZE_STEP) && matrix.columns.is_multiple_of(matrix.block_size);
    if matrix.bits != 4 || !has_whole_blocks || matches!(matrix.grid, Grid::Levels(_)) {
        return Ok(false);
    }
    let row_suits = |scales: &[f64]| {
        scales.iter().all(|scale| scale.abs() <= LARGEST_HALF)
            && (scales.iter().all(|&scale| scale == 0.0 || scale.abs() >= LEAST_PRODUCT_SCALE)
                || scales.iter().any(|scale| scale.abs() >= COARSER_BY * LEAST_PRODUCT_SCALE))
    };
    Ok(matrix.scales.tensor()?.to_floats().chunks(matrix.blocks_in_row().max(1)).all(row_suits)
        && offsets_of(matrix)?.tensor()?.to_floats().iter().all(|offset| offset.is_finite()))
}

/// The product of `x` with the weights `[outputs, inputs]`, if those are blocks that may round it and suit the kernel.
#[inline(never)]
pub fn product(
    e: &Emitter,
    op: &MatMul,
    x: ValueId,
    rows: ValueId,
    bias: Option<ValueId>,
    ty: &Type,
) -> Result<Option<ValueId>> {
    let Some(rows) = e.as_constant(rows).filter(|rows| e.keeps_quantization() && rows.is_hybrid()) else {
        return Ok(None);
    };
    let Some(matrix) = rows.blocks().filter(|blocks| !blocks.is_transposed).map(|blocks| blocks.matrix) else {
        return Ok(None);
    };
    if !suits_kernel(matrix)? {
        return Ok(None);
    }
    let parts = vec![matrix.codes.clone(), matrix.scales.clone()];
    let codes = Constant::encoded(DType::U8, matrix.codes.shape(), CodesOfPositiveScales, parts)?;
    let scales = Constant::encoded(DType::F16, matrix.scales.shape(), PositiveScales, vec![matrix.scales.clone()])?;
    let steps = BlockMatrix { codes, scales, grid: Grid::Symmetric, ..matrix.clone() };
    let Some(steps) = blockwise(e, &steps, LEAST_PRODUCT_SCALE)? else { return Ok(None) };
    e.warn(
        "the products with 4-bit blocks become LiteRT's, which round each row of their input to 8 bits with one scale, \
         and take the blocks' scales as float16",
    );

    let offsets = offsets_of(matrix)?;
    if offsets.tensor()?.to_floats().iter().all(|&offset| offset == 0.0) {
        return Ok(Some(fully_connected(e, [x, steps], bias, op.activation, ty)));
    }
    let of_steps = fully_connected(e, [x, steps], bias, Activation::None, ty);
    let row_count = Dim::product(&ty.dims[..ty.rank() - 1]);
    let by_block = e.reshape(x, vec![row_count.clone(), matrix.blocks_in_row().into(), matrix.block_size.into()])?;
    let sums = e.emit(Reduce { kind: Reduction::Sum, axes: vec![2] }, &[by_block])?;
    let sums = e.reshape(sums, vec![row_count.clone(), matrix.blocks_in_row().into()])?;
    let by_row = ty.with_dims(vec![row_count, matrix.rows().into()]);
    let offsets = e.constant(offsets.cast(DType::F32)?);
    let of_offsets =
        e.reshape(fully_connected(e, [sums, offsets], None, Activation::None, &by_row), ty.dims.clone())?;
    Ok(Some(e.node("ADD", &[of_steps, of_offsets], &[activation_attr(op.activation)], ty)))
}

fn is_mirrored(scale: f64) -> bool {
    scale <= -LEAST_PRODUCT_SCALE
}

/// The codes of the first part, for the [`PositiveScales`] of the second.
#[derive(PartialEq)]
struct CodesOfPositiveScales;

impl Encoding for CodesOfPositiveScales {
    fn decode(&self, parts: &[Tensor], _dtype: DType, shape: &[usize]) -> Result<Tensor> {
        let mut codes = parts[0].bytes().to_vec();
        let scales = parts[1].to_floats();
        let block_bytes = codes.len() / scales.len().max(1);
        for (block, scale) in codes.chunks_mut(block_bytes.max(1)).zip(scales) {
            if is_mirrored(scale) {
                block.iter_mut().for_each(|byte| *byte = !*byte);
            } else if scale < LEAST_PRODUCT_SCALE {
                let rounded = |code: u8| {
                    let steps = (f64::from(code) - MIDDLE_CODE) * scale / LEAST_PRODUCT_SCALE;
                    ((steps.round() + MIDDLE_CODE) as u8).min(LARGEST_CODE)
                };
                block.iter_mut().for_each(|byte| *byte = rounded(*byte & LARGEST_CODE) | (rounded(*byte >> 4) << 4));
            }
        }
        Tensor::new(shape, codes)
    }
}

/// The magnitudes of the one part's scales, raised to the least that the kernel takes.
#[derive(PartialEq)]
struct PositiveScales;

impl Encoding for PositiveScales {
    fn decode(&self, parts: &[Tensor], dtype: DType, shape: &[usize]) -> Result<Tensor> {
        let scales = parts[0].to_floats().into_iter();
        Tensor::from_floats(dtype, shape, scales.map(|scale| scale.abs().max(LEAST_PRODUCT_SCALE)))
    }
}

/// In `float16`, what the middle code of each block stands for once the scales are positive.
fn offsets_of(matrix: &BlockMatrix) -> Result<Constant> {
    let encoding = match matrix.grid {
        Grid::ZeroPoints(_) => Offsets::ZeroPoints,
        Grid::Offsets(_) => Offsets::Given,
        Grid::Symmetric | Grid::Levels(_) => Offsets::Symmetric,
    };
    Constant::encoded(DType::F16, matrix.scales.shape(), encoding, matrix.parts().skip(1).cloned().collect())
}

/// The parts are the scales, and then any that the grid has.
#[derive(PartialEq)]
enum Offsets {
    Symmetric,
    ZeroPoints,
    Given,
}

impl Encoding for Offsets {
    fn decode(&self, parts: &[Tensor], dtype: DType, shape: &[usize]) -> Result<Tensor> {
        let of_grid = parts.get(1).map(Tensor::to_floats).unwrap_or_default();
        let offset = |(block, scale): (usize, f64)| {
            let of_middle_code = match self {
                Self::Symmetric => 0.0,
                Self::ZeroPoints => scale * (MIDDLE_CODE - of_grid[block]),
                Self::Given => scale * MIDDLE_CODE + of_grid[block],
            };
            // Mirroring puts the code 7 in the middle.
            if is_mirrored(scale) { of_middle_code - scale } else { of_middle_code }
        };
        Tensor::from_floats(dtype, shape, parts[0].to_floats().into_iter().enumerate().map(offset))
    }
}
