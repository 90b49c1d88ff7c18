//! Lowers the factoring and solving of matrices, as loops over their rows or columns. Leading axes are a batch.

use tensorlathe_format::lower::{Cx, Rule};
use tensorlathe_ir::prim::Unary;
use tensorlathe_ir::{DType, Result, ValueId};

pub const RULES: &[(&str, Rule)] =
    &[("stablehlo.cholesky", cholesky), ("stablehlo.triangular_solve", triangular_solve)];

/// Swaps the last two axes, if `transposes` is set. Either way, `x` must have them.
fn transpose_if(c: &Cx, transposes: bool, x: ValueId) -> Result<ValueId> {
    let row_axis = c.axis(x, -2)?;
    c.move_axis(x, row_axis, row_axis + usize::from(transposes))
}

/// Finds the lower factor one column after another. The other triangle of the result is zero.
fn cholesky(c: &Cx) -> Result<ValueId> {
    let is_upper = !c.flag("lower")?;
    let x = transpose_if(c, is_upper, c.x()?)?;
    let column_axis = c.rank(x) - 1;
    let row_axis = column_axis - 1;
    let size = c.dims(x).swap_remove(column_axis);
    let column_index = c.iota(DType::I32, size.clone())?;
    // The columns before the step are done, and the rest hold what is still to be factored.
    let body = |step, carried: &[ValueId]| {
        let matrix = carried[0];
        let pivot_index = c.unsqueeze(step, &[0])?;
        let is_above_diagonal = c.less(c.unsqueeze(column_index, &[1])?, step)?;
        let column = c.select(is_above_diagonal, 0.0, c.gather(matrix, pivot_index, column_axis, 0)?)?;
        let pivot = c.gather(column, pivot_index, row_axis, 0)?;
        let column = c.div(column, c.unary(Unary::Sqrt, pivot)?)?;
        let remainder = c.sub(matrix, c.mul(column, transpose_if(c, true, column)?)?)?;
        let is_current = c.equal(column_index, step)?;
        let is_done = c.less(column_index, step)?;
        Ok(vec![c.select(is_current, column, c.select(is_done, matrix, remainder)?)?])
    };
    transpose_if(c, is_upper, c.repeat_counted(&size, &[x], &body)?[0])
}

/// Solves `a x = b` by substituting one row after another. `x a = b` is solved as its transpose.
fn triangular_solve(c: &Cx) -> Result<ValueId> {
    let is_right_side = !c.flag("left_side")?;
    let has_unit_diagonal = c.flag("unit_diagonal")?;
    let transposes_a = (c.text("transpose_a", "NO_TRANSPOSE")? != "NO_TRANSPOSE") != is_right_side;
    let a = transpose_if(c, transposes_a, c.x()?)?;
    let b = transpose_if(c, is_right_side, c.arg(1)?)?;
    let is_lower = c.flag("lower")? != transposes_a;
    ensure!(c.rank(a) == c.rank(b), "its operands differ in rank");
    let column_axis = c.rank(a) - 1;
    let row_axis = column_axis - 1;
    let size = c.dims(a).swap_remove(column_axis);
    let row_index = c.unsqueeze(c.iota(DType::I32, size.clone())?, &[1])?;
    let body = |step, carried: &[ValueId]| {
        let matrix = carried[0];
        // An upper triangle is solved from its last row up.
        let current = if is_lower { step } else { c.sub(c.sizes(DType::I32, &[], vec![&size - 1])?, step)? };
        let pivot_index = c.unsqueeze(current, &[0])?;
        let column = c.gather(a, pivot_index, column_axis, 0)?;
        let row = c.gather(matrix, pivot_index, row_axis, 0)?;
        let solved = if has_unit_diagonal { row } else { c.div(row, c.gather(column, pivot_index, row_axis, 0)?)? };
        let is_unsolved = if is_lower { c.less(current, row_index)? } else { c.less(row_index, current)? };
        let other_rows = c.select(is_unsolved, c.sub(matrix, c.mul(column, solved)?)?, matrix)?;
        Ok(vec![c.select(c.equal(row_index, current)?, solved, other_rows)?])
    };
    transpose_if(c, is_right_side, c.repeat_counted(&size, &[b], &body)?[0])
}
