//! Folds the ops that leave an encoded weight's values as they are, so that it keeps its encoding.

use tensorlathe_ir::prim::{Binary, Concat, Gather, Prim, Slice, SliceAxis};
use tensorlathe_ir::{BlockMatrix, Constant, DType, Dim, Grid, Packing, Result};

use crate::fold::{fold, transposed};
use crate::fold_scaled::as_quantized;

/// The op's result, if its first operand is an encoded weight and the result can be one too.
#[inline(never)]
pub(crate) fn fold_encoded(op: &Prim, constants: &[Constant]) -> Result<Option<Constant>> {
    let [first, ..] = constants else { return Ok(None) };
    if let Some(packing) = Packing::of(first.dtype()) {
        return fold_packed(op, constants, packing);
    }
    match op {
        Prim::Cast(cast) if cast.to.is_float() => {
            let is_half = first.dtype().is_float() && first.dtype().size() == 2;
            let has_plain_form = first.stored_form().is_some_and(|stored| stored.quantization.is_none());
            let keeps_encoding = first.blocks().is_some() || has_plain_form || (is_half && cast.to == DType::F32);
            keeps_encoding.then(|| first.cast(cast.to)).transpose()
        }
        // A matrix that is given more axes and then loses them is its blocks again.
        Prim::Reshape(reshape) => match first.reshaped_from().filter(|original| original.blocks().is_some()) {
            Some(original) if original.ty().dims == reshape.dims => Ok(Some(original.clone())),
            Some(original) => fold(op.clone(), vec![original.clone()]),
            None => Ok(None),
        },
        Prim::Binary(Binary::Mul) if first.is_encoded() => as_quantized(first, &constants[1]),
        Prim::Slice(_) | Prim::Gather(_) | Prim::Concat(_) => fold_blocks(op, constants),
        _ => Ok(None),
    }
}

/// Casts a constant of a type such as `int4`, or moves its elements.
fn fold_packed(op: &Prim, constants: &[Constant], packing: Packing) -> Result<Option<Constant>> {
    let numbers = |constant: &Constant| match constant.stored_form() {
        Some(stored) if !constant.dtype().is_numeric() => stored.values.clone(),
        _ => constant.clone(),
    };
    let operands: Vec<Constant> = constants.iter().map(numbers).collect();
    match op {
        Prim::Cast(cast) if cast.to == operands[0].dtype() => Ok(Some(operands[0].clone())),
        Prim::Cast(cast) if cast.to.is_numeric() => fold(op.clone(), operands),
        Prim::Reshape(_) | Prim::Transpose(_) | Prim::Slice(_) | Prim::Concat(_) => {
            fold(op.clone(), operands)?.map(|moved| moved.packed(packing)).transpose()
        }
        _ => Ok(None),
    }
}

/// Picks or joins rows of block matrices, or picks whole blocks of each row.
fn fold_blocks(op: &Prim, constants: &[Constant]) -> Result<Option<Constant>> {
    let Some(blocks) = constants[0].blocks() else { return Ok(None) };
    let row_axis = usize::from(blocks.is_transposed);
    let matrix = blocks.matrix;
    let moved = match op {
        Prim::Slice(slice) => sliced(matrix, &slice.axes[row_axis], &slice.axes[1 - row_axis])?,
        Prim::Gather(gather) if gather.axis == row_axis && constants[1].shape().len() == 1 => {
            let by_rows = Prim::from(Gather { axis: 0, ..gather.clone() });
            with_parts(matrix, &|part| fold(by_rows.clone(), vec![part(matrix), constants[1].clone()]))?
        }
        Prim::Concat(concat) if concat.axis == row_axis => {
            let mut matrices = Vec::new();
            for constant in constants {
                match constant.blocks() {
                    Some(other) if other.is_transposed == blocks.is_transposed && are_alike(matrix, other.matrix) => {
                        matrices.push(other.matrix);
                    }
                    _ => return Ok(None),
                }
            }
            with_parts(matrix, &|part| fold(Concat { axis: 0 }, matrices.iter().copied().map(part).collect()))?
        }
        _ => None,
    };
    let Some(moved) = moved else { return Ok(None) };
    let rows = Constant::of_blocks(constants[0].dtype(), moved)?;
    if blocks.is_transposed { transposed(&rows, &[1, 0]).map(Some) } else { Ok(Some(rows)) }
}

fn sliced(matrix: &BlockMatrix, rows: &SliceAxis, columns: &SliceAxis) -> Result<Option<BlockMatrix>> {
    let (Some(start), Some(size)) = (columns.start.known(), columns.size.known()) else { return Ok(None) };
    let block_size = matrix.block_size as i64;
    if columns.step != 1 || size == 0 || start % block_size != 0 {
        return Ok(None);
    }
    let block_count = (size + block_size - 1) / block_size;
    let moved = with_parts(matrix, &|part| {
        let part = part(matrix);
        let per_block = (part.shape()[1] / matrix.blocks_in_row()) as i64;
        let blocks = SliceAxis {
            start: Dim::from(start / block_size * per_block),
            size: Dim::from(block_count * per_block),
            step: 1,
        };
        fold(Slice { axes: vec![rows.clone(), blocks] }, vec![part])
    })?;
    Ok(moved.map(|moved| BlockMatrix { columns: size as usize, ..moved }))
}

/// Whether the rows of two matrices can be those of one.
fn are_alike(first: &BlockMatrix, second: &BlockMatrix) -> bool {
    let layout = |matrix: &BlockMatrix| (matrix.block_size, matrix.bits, matrix.is_hybrid);
    let have_one_grid = match (&first.grid, &second.grid) {
        (Grid::ZeroPoints(_), Grid::ZeroPoints(_)) | (Grid::Offsets(_), Grid::Offsets(_)) => true,
        (first_grid, second_grid) => first_grid == second_grid,
    };
    let have_same_types = first.parts().map(Constant::dtype).eq(second.parts().map(Constant::dtype));
    layout(first) == layout(second) && have_one_grid && have_same_types
}

/// Gives the same part of any of the matrices that an op takes.
type Part<'a> = &'a dyn Fn(&BlockMatrix) -> Constant;

/// A matrix like `matrix`, each of whose parts is what `moved` makes of that part.
fn with_parts(matrix: &BlockMatrix, moved: &dyn Fn(Part) -> Result<Option<Constant>>) -> Result<Option<BlockMatrix>> {
    let mut result = matrix.clone();
    let of_grid = match &mut result.grid {
        Grid::ZeroPoints(part) | Grid::Offsets(part) => Some(part),
        Grid::Symmetric | Grid::Levels(_) => None,
    };
    for (position, part) in [&mut result.codes, &mut result.scales].into_iter().chain(of_grid).enumerate() {
        let part_of = |matrix: &BlockMatrix| matrix.parts().nth(position).unwrap_or(&matrix.codes).clone();
        let Some(moved_part) = moved(&part_of)? else { return Ok(None) };
        *part = moved_part;
    }
    Ok(Some(result))
}
