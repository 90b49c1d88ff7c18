//! Lowers the factoring and solving of matrices. Leading axes are a batch.

use tensorlathe_format::lower::{Cx, Rule};
use tensorlathe_ir::{Result, ValueId};

pub const RULES: &[(&str, Rule)] =
    &[("stablehlo.cholesky", cholesky), ("stablehlo.triangular_solve", triangular_solve)];

/// Swaps the last two axes, if `transposes` is set. Either way, `x` must have them.
fn transpose_if(c: &Cx, transposes: bool, x: ValueId) -> Result<ValueId> {
    let row_axis = c.axis(x, -2)?;
    c.move_axis(x, row_axis, row_axis + usize::from(transposes))
}

/// The other triangle of the result is zero.
fn cholesky(c: &Cx) -> Result<ValueId> {
    let is_upper = !c.flag("lower")?;
    let x = transpose_if(c, is_upper, c.x()?)?;
    transpose_if(c, is_upper, c.cholesky(x)?)
}

/// Solves `a x = b`. `x a = b` is solved as its transpose.
fn triangular_solve(c: &Cx) -> Result<ValueId> {
    let is_right_side = !c.flag("left_side")?;
    let has_unit_diagonal = c.flag("unit_diagonal")?;
    let transposes_a = (c.text("transpose_a", "NO_TRANSPOSE")? != "NO_TRANSPOSE") != is_right_side;
    let a = transpose_if(c, transposes_a, c.x()?)?;
    let b = transpose_if(c, is_right_side, c.arg(1)?)?;
    let is_lower = c.flag("lower")? != transposes_a;
    ensure!(c.rank(a) == c.rank(b), "its operands differ in rank");
    transpose_if(c, is_right_side, c.solve_triangular(a, b, is_lower, has_unit_diagonal)?)
}
