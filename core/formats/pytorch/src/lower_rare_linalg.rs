//! Lowers determinants, inverses and the solving of linear systems. Leading axes are a batch.
//!
//! Where PyTorch raises an error for a singular matrix, these give infinities or NaN.

use tensorlathe_format::lower::{Cx, MultiRule, Rule};
use tensorlathe_ir::prim::{Reduction, Unary};
use tensorlathe_ir::{DType, Dim, Result, ValueId};

use crate::arguments::Arguments;
use crate::lower_creation::identity;
use crate::lower_rare_distances::floats;
use crate::lower_rare_factors::{Lu, Matrices, diagonal, first_failure, transposed_if};
use crate::promotion::{promoted_input, real};

pub const RULES: &[(&str, Rule)] = &[
    ("det linalg_det _linalg_det", |c| c.reduce(Reduction::Prod, determinant_factors(c)?, &[-1], false)),
    ("logdet", |c| {
        let [sign, log] = sign_and_log_determinant(c)?;
        c.select(c.less(sign, 0.0)?, f64::NAN, log)
    }),
    ("linalg_solve_triangular", |c| {
        let is_right_side = !c.get("left").or(true).flag()?;
        let solution = substitute(c, matrix(c)?, transposed_if(c, is_right_side, floats(c, "B")?)?, is_right_side)?;
        transposed_if(c, is_right_side, solution)
    }),
    ("linalg_lu_solve", |c| {
        let is_right_side = !c.get("left").or(true).flag()?;
        let lu = Lu { packed: floats(c, "LU")?, pivots: c.tensor("pivots")? };
        let transposes = c.get("adjoint").flag()? != is_right_side;
        transposed_if(
            c,
            is_right_side,
            solve_lu(c, &lu, transposed_if(c, is_right_side, floats(c, "B")?)?, transposes)?,
        )
    }),
    ("lu_solve", |c| {
        solve_lu(c, &Lu { packed: floats(c, "LU_data")?, pivots: c.tensor("LU_pivots")? }, floats(c, "self")?, false)
    }),
    ("cholesky_solve", |c| solve_cholesky(c, floats(c, "input2")?, floats(c, "self")?)),
    ("cholesky_inverse", |c| solve_cholesky(c, matrix(c)?, identity_like(c, matrix(c)?)?)),
    ("matrix_power linalg_matrix_power", matrix_power),
    ("matrix_exp linalg_matrix_exp", matrix_exponential),
    ("linalg_tensorinv", tensor_inverse),
    ("vander linalg_vander", vandermonde),
];

pub const MULTI_RULES: &[(&str, MultiRule)] = &[
    ("slogdet linalg_slogdet _linalg_slogdet", |c| sign_and_log_determinant(c).map(Vec::from)),
    ("inverse linalg_inv linalg_inv_ex", |c| {
        let x = matrix(c)?;
        with_info(c, c.inverse(x)?, &|| Lu::of(c, x)?.first_zero_pivot(c))
    }),
    ("linalg_solve linalg_solve_ex _linalg_solve_ex", solve),
    ("triangular_solve", |c| {
        let a = floats(c, "A")?;
        let solution = substitute(c, a, floats(c, "self")?, c.get("transpose").flag()?)?;
        let sizes = Matrices::of(c, solution)?;
        Ok(vec![solution, c.broadcast_to(a, sizes.each(&[sizes.rows.clone(), sizes.rows.clone()]))?])
    }),
    ("cholesky linalg_cholesky linalg_cholesky_ex", |c| {
        let is_upper = c.get("upper").flag()?;
        let lower = c.cholesky(symmetric(c, transposed_if(c, is_upper, matrix(c)?)?)?)?;
        let info = || first_failure(c, c.unary(Unary::Not, c.less(0.0, diagonal(c, lower)?)?)?);
        with_info(c, transposed_if(c, is_upper, lower)?, &info)
    }),
    ("_linalg_check_errors", |c| {
        c.ignore(&["info", "api_name", "is_matrix"]);
        Ok(vec![])
    }),
];

/// The first tensor, which the ops call `self` or `A`.
fn matrix(c: &Cx) -> Result<ValueId> {
    floats(c, if c.get("A").is_given() { "A" } else { "self" })
}

fn identity_like(c: &Cx, x: ValueId) -> Result<ValueId> {
    let sizes = Matrices::of(c, x)?;
    c.broadcast_to(identity(c, c.dtype(x), sizes.rows, sizes.columns)?, c.dims(x))
}

/// The symmetric matrix that has the lower triangle of `x`.
fn symmetric(c: &Cx, x: ValueId) -> Result<ValueId> {
    c.reshape(c.select(c.less(0.0, c.diagonals(x)?)?, transposed_if(c, true, x)?, x)?, c.dims(x))
}

/// The ops whose names end in `_ex` also tell where they failed.
fn with_info(c: &Cx, result: ValueId, info: &dyn Fn() -> Result<ValueId>) -> Result<Vec<ValueId>> {
    c.ignore(&["check_errors"]);
    Ok(if c.node.outputs.len() > 1 { vec![result, info()?] } else { vec![result] })
}

fn determinant_factors(c: &Cx) -> Result<ValueId> {
    Lu::of(c, matrix(c)?)?.signed_pivots(c)
}

fn sign_and_log_determinant(c: &Cx) -> Result<[ValueId; 2]> {
    let factors = determinant_factors(c)?;
    let sign = c.reduce(Reduction::Prod, c.unary(Unary::Sign, factors)?, &[-1], false)?;
    Ok([sign, c.reduce(Reduction::Sum, c.unary(Unary::Log, c.unary(Unary::Abs, factors)?)?, &[-1], false)?])
}

/// Solves `a x = b` for a triangular `a`. The batches broadcast.
fn solve_triangular(c: &Cx, a: ValueId, b: ValueId, is_lower: bool, has_unit_diagonal: bool) -> Result<ValueId> {
    let dims = c.dims(c.matmul(a, b)?);
    c.solve_triangular(c.with_rank(a, dims.len())?, c.broadcast_to(b, dims)?, is_lower, has_unit_diagonal)
}

/// Solves by the triangle of `a` that the arguments name, or by its transpose.
fn substitute(c: &Cx, a: ValueId, b: ValueId, transposes: bool) -> Result<ValueId> {
    let is_lower = c.get("upper").or(true).flag()? == transposes;
    solve_triangular(c, transposed_if(c, transposes, a)?, b, is_lower, c.get("unitriangular").flag()?)
}

/// Solves `P L U x = b`, or the system of that matrix's transpose.
fn solve_lu(c: &Cx, lu: &Lu, b: ValueId, transposes: bool) -> Result<ValueId> {
    let permutation = lu.permutation(c)?;
    let packed = transposed_if(c, transposes, lu.packed)?;
    let b = if transposes { b } else { c.matmul_transposed((permutation, true), (b, false))? };
    let halfway = solve_triangular(c, packed, b, true, !transposes)?;
    let solution = solve_triangular(c, packed, halfway, false, transposes)?;
    if transposes { c.matmul(permutation, solution) } else { Ok(solution) }
}

fn solve_cholesky(c: &Cx, factor: ValueId, b: ValueId) -> Result<ValueId> {
    let lower = transposed_if(c, c.get("upper").flag()?, factor)?;
    solve_triangular(c, transposed_if(c, true, lower)?, solve_triangular(c, lower, b, true, false)?, false, false)
}

fn solve(c: &Cx) -> Result<Vec<ValueId>> {
    let a = matrix(c)?;
    let b = floats(c, "B")?;
    let is_right_side = !c.get("left").or(true).flag()?;
    let fits_rows = c.dims(a).iter().zip(c.dims(b)).all(|(size, other)| !size.differs(&other));
    let has_vectors = c.rank(b) == 1 || (c.rank(b) + 1 == c.rank(a) && fits_rows);
    let lu = Lu::of(c, a)?;
    let columns = if has_vectors { c.unsqueeze(b, &[-1])? } else { transposed_if(c, is_right_side, b)? };
    let solved = solve_lu(c, &lu, columns, is_right_side)?;
    let solution =
        if has_vectors { c.squeeze(solved, &[c.rank(solved) - 1])? } else { transposed_if(c, is_right_side, solved)? };
    let mut results = with_info(c, solution, &|| lu.first_zero_pivot(c))?;
    if c.is("_linalg_solve_ex") {
        results.splice(1..1, [lu.packed, lu.pivots]);
    }
    Ok(results)
}

/// By repeated squaring.
fn matrix_power(c: &Cx) -> Result<ValueId> {
    let exponent = c.get("n").int()?;
    let x = promoted_input(c)?;
    if exponent == 0 {
        return identity_like(c, x);
    }
    let base = if exponent < 0 { c.inverse(real(c, x)?)? } else { x };
    let magnitude = exponent.unsigned_abs();
    let mut power = base;
    for bit in (0..magnitude.ilog2()).rev() {
        power = c.matmul(power, power)?;
        if magnitude >> bit & 1 == 1 {
            power = c.matmul(power, base)?;
        }
    }
    Ok(power)
}

/// Each matrix is halved until its norm is at most 1. Taylor's series for that is then squared as often.
fn matrix_exponential(c: &Cx) -> Result<ValueId> {
    /// The first term that is left out is below the precision of `float64`.
    const TERMS: i32 = 18;
    /// No finite `float64` needs more.
    const MOST_HALVINGS: f64 = 1024.0;
    let x = matrix(c)?;
    let norms =
        c.reduce(Reduction::Max, c.reduce(Reduction::Sum, c.unary(Unary::Abs, x)?, &[-2], true)?, &[-1], true)?;
    let needed = c.unary(Unary::Ceil, c.mul(c.unary(Unary::Log, c.max(norms, 1.0)?)?, std::f64::consts::LOG2_E)?)?;
    let halvings = c.select(c.less(needed, MOST_HALVINGS)?, needed, 0.0)?;
    let small = c.div(x, c.pow(2.0, halvings)?)?;
    let ones = identity_like(c, x)?;
    let mut series = ones;
    for term in (1..=TERMS).rev() {
        series = c.add(ones, c.div(c.matmul(small, series)?, f64::from(term))?)?;
    }
    let goes_on = |state: &[ValueId]| c.reduce(Reduction::Max, c.flatten(c.less(state[0], halvings)?)?, &[0], false);
    let square = |state: &[ValueId]| {
        let squared = c.select(c.less(state[0], halvings)?, c.matmul(state[1], state[1])?, state[1])?;
        Ok(vec![c.add(state[0], 1.0)?, c.reshape(squared, c.dims(x))?])
    };
    Ok(c.repeat_while(&[c.scalar(c.dtype(x), 0.0)?, c.reshape(series, c.dims(x))?], &goes_on, &square)?[1])
}

/// The first `ind` axes are the rows of a matrix, and the rest its columns.
fn tensor_inverse(c: &Cx) -> Result<ValueId> {
    let x = matrix(c)?;
    let dims = c.dims(x);
    let split = usize::try_from(c.get("ind").or(2).int()?).ok().and_then(|count| dims.split_at_checked(count));
    let Some((rows, columns)) = split else { bail!("its ind does not fit {}", c.ty(x)) };
    let inverse = c.inverse(c.reshape(x, vec![Dim::product(rows), Dim::product(columns)])?)?;
    c.reshape(inverse, [columns, rows].concat())
}

/// Each element's powers. Those of `vander` descend by default.
fn vandermonde(c: &Cx) -> Result<ValueId> {
    let x = c.with_rank(real(c, c.get("x").tensor_as(c.result_dtype()?)?)?, 1)?;
    let count = if c.get("N").is_given() { c.get("N").size()? } else { c.dims(x).pop().unwrap_or(Dim::ONE) };
    let exponents = c.iota(DType::I32, count)?;
    let ascends = c.get("increasing").or(c.is("linalg_vander")).flag()?;
    let exponents = if ascends { exponents } else { c.reverse(exponents, &[0])? };
    c.pow(c.unsqueeze(x, &[-1])?, c.cast(exponents, c.dtype(x))?)
}
