//! Tables of encoded weights, of which a gather decodes only the rows that it picks.

use tensorlathe_ir::prim::Prim;
use tensorlathe_ir::{BlockMatrix, Constant, DType, Grid, Quantization, Result, Tensor};

use crate::packed::{Elements, Packed};
use crate::{dequantize_tensor, movement};

/// To pick a column, a panel is decoded about so many rows at a time.
const DECODED_ROWS: usize = 32;

/// The operand of a gather along the first axis, as its file stores it.
pub struct Table {
    dtype: DType,
    form: Form,
}

enum Form {
    /// The matrix's parts are in memory.
    Blocks(BlockMatrix),
    /// Narrower floats, or integers with their scales.
    Stored(Tensor, Option<Quantization>),
}

impl Table {
    /// Reads a constant's stored parts, if it has any.
    #[inline(never)]
    pub fn of(table: &Constant) -> Result<Option<Self>> {
        let form = match (table.blocks(), table.stored_form()) {
            (Some(blocks), _) if !blocks.is_transposed => Form::Blocks(with_parts(blocks.matrix, &Constant::tensor)?),
            (_, Some(stored)) if table.dtype() == DType::F32 && stored.values.shape() == table.shape() => {
                Form::Stored(stored.values.tensor()?, stored.quantization.clone())
            }
            _ => return Ok(None),
        };
        Ok(Some(Self { dtype: table.dtype(), form }))
    }

    /// Runs the gather, whose result has `shape`.
    #[inline(never)]
    pub fn gather(&self, op: &Prim, indices: &Tensor, shape: &[usize]) -> Result<Tensor> {
        let picked =
            |part: &Tensor| movement::gather(op, part, indices, &[&[indices.count()], &part.shape()[1..]].concat());
        let rows = match &self.form {
            Form::Blocks(matrix) => {
                Constant::of_blocks(self.dtype, with_parts(matrix, &|part| picked(&part.tensor()?))?)?.tensor()?
            }
            Form::Stored(values, None) => picked(values)?.cast(self.dtype)?,
            Form::Stored(values, Some(quantization)) if quantization.axis == 0 && !quantization.is_single() => {
                let (_, rows) = crate::gather_rows(op, values.shape(), indices)?;
                let scales = rows.iter().map(|&row| quantization.scales[row]).collect();
                let zero_points = rows.iter().map(|&row| quantization.zero_points[row]).collect();
                dequantize_tensor(picked(values)?, &Quantization { scales, zero_points, ..*quantization })?
            }
            Form::Stored(values, Some(quantization)) => dequantize_tensor(picked(values)?, quantization)?,
        };
        rows.reshaped(shape)
    }
}

/// Runs a gather from a table whose transpose has been packed for a matmul, as a language model's embeddings are.
#[inline(never)]
pub fn gather_columns(matrix: &Packed, op: &Prim, indices: &Tensor, shape: &[usize]) -> Result<Tensor> {
    let Packed { elements, panels, depth, columns, .. } = matrix;
    let (_, picked) = crate::gather_rows(op, &[*columns, *depth], indices)?;
    let mut out = Vec::with_capacity(picked.len() * depth);
    let mut decoded = vec![];
    for column in picked {
        let panel = &panels[panels.partition_point(|panel| panel.column <= column) - 1];
        let mut take_from = |rows: &[f32]| out.extend(rows[column - panel.column..].iter().step_by(panel.width));
        match elements {
            Elements::Words(words) => take_from(panel.of(words, *depth)),
            Elements::Encoded(encoded) => {
                let height = DECODED_ROWS.next_multiple_of(encoded.rows_decoded_together());
                for first in (0..*depth).step_by(height) {
                    let rows = first..(first + height).min(*depth);
                    decoded.resize(rows.len() * panel.width, 0.0);
                    encoded.decode(panel, rows, &mut decoded);
                    take_from(&decoded);
                }
            }
        }
    }
    Tensor::new::<f32>(shape, out)
}

/// The matrix with other parts, each made from the one that it replaces.
fn with_parts(matrix: &BlockMatrix, make: &dyn Fn(&Constant) -> Result<Tensor>) -> Result<BlockMatrix> {
    let grid = match &matrix.grid {
        Grid::ZeroPoints(points) => Grid::ZeroPoints(make(points)?.into()),
        Grid::Offsets(offsets) => Grid::Offsets(make(offsets)?.into()),
        grid @ (Grid::Symmetric | Grid::Levels(_)) => grid.clone(),
    };
    Ok(BlockMatrix { codes: make(&matrix.codes)?.into(), scales: make(&matrix.scales)?.into(), grid, ..*matrix })
}
