//! Lowers the LU and QR factorizations of matrices, in LAPACK's packed forms. Leading axes are a batch.

use tensorlathe_format::lower::{Cx, MultiRule, Rule};
use tensorlathe_ir::prim::{Binary, Reduction, Unary};
use tensorlathe_ir::{DType, Dim, Result, ValueId};

use crate::arguments::Arguments;
use crate::lower_creation::identity;
use crate::lower_rare_distances::floats;
use crate::lower_reduce::size_as;

pub const RULES: &[(&str, Rule)] = &[
    ("linalg_householder_product", |c| orthogonal_columns(c, floats(c, "input")?, floats(c, "tau")?)),
    ("orgqr", |c| orthogonal_columns(c, floats(c, "self")?, floats(c, "input2")?)),
    ("ormqr", |c| {
        let is_right_side = !c.get("left").or(true).flag()?;
        let reflectors = [floats(c, "self")?, floats(c, "input2")?];
        let other = transposed_if(c, is_right_side, floats(c, "input3")?)?;
        transposed_if(c, is_right_side, reflect(c, reflectors, other, c.get("transpose").flag()? != is_right_side)?)
    }),
];

pub const MULTI_RULES: &[(&str, MultiRule)] = &[
    ("linalg_lu_factor linalg_lu_factor_ex _lu_with_info", |c| {
        let lu = pivoted_lu(c)?;
        Ok([lu.packed, lu.pivots, lu.first_zero_pivot(c)?][..c.node.outputs.len().min(3)].to_vec())
    }),
    ("linalg_lu", |c| pivoted_lu(c)?.unpacked(c).map(Vec::from)),
    ("lu_unpack", |c| {
        if !c.get("unpack_data").or(true).flag()? || !c.get("unpack_pivots").or(true).flag()? {
            unsupported!("unpacking only a part is not supported");
        }
        let packed = c.cast(c.tensor("LU_data")?, c.result_dtype()?)?;
        Lu { packed, pivots: c.tensor("LU_pivots")? }.unpacked(c).map(Vec::from)
    }),
    ("geqrf", |c| householder(c, floats(c, "self")?).map(Vec::from)),
    ("linalg_qr", qr),
];

/// The sizes of a batch of matrices.
pub struct Matrices {
    pub batch: Vec<Dim>,
    pub rows: Dim,
    pub columns: Dim,
}

impl Matrices {
    pub fn of(c: &Cx, x: ValueId) -> Result<Self> {
        let [batch @ .., rows, columns] = &c.dims(x)[..] else { bail!("needs a matrix, not {}", c.ty(x)) };
        Ok(Self { batch: batch.to_vec(), rows: rows.clone(), columns: columns.clone() })
    }

    /// The shape of a batch of something else.
    pub fn each(&self, dims: &[Dim]) -> Vec<Dim> {
        [&self.batch, dims].concat()
    }

    fn diagonal_length(&self) -> Dim {
        self.rows.least(&self.columns)
    }

    /// Each row's number, as a column.
    fn row_numbers(&self, c: &Cx) -> Result<ValueId> {
        c.unsqueeze(c.iota(DType::I32, self.rows.clone())?, &[1])
    }
}

pub fn transposed_if(c: &Cx, transposes: bool, x: ValueId) -> Result<ValueId> {
    let row_axis = c.axis(x, -2)?;
    c.move_axis(x, row_axis, row_axis + usize::from(transposes))
}

pub fn diagonal(c: &Cx, x: ValueId) -> Result<ValueId> {
    let sums = c.reduce(Reduction::Sum, c.select(c.equal(c.diagonals(x)?, 0.0)?, x, 0.0)?, &[-1], false)?;
    c.narrow(sums, c.rank(sums) - 1, 0, Matrices::of(c, x)?.diagonal_length())
}

/// LAPACK's `info`: the first position along the last axis where `has_failed` holds, counted from 1, or else 0.
pub fn first_failure(c: &Cx, has_failed: ValueId) -> Result<ValueId> {
    let numbers = c.add(c.iota(DType::I32, c.dims(has_failed).pop().unwrap_or(Dim::ONE))?, 1.0)?;
    let none = f64::from(i32::MAX);
    let first = c.reduce(Reduction::Min, c.select(has_failed, numbers, none)?, &[-1], false)?;
    c.select(c.equal(first, none)?, 0.0, first)
}

/// The slice at the scalar `index` along `axis`, which stays.
fn slice_at(c: &Cx, x: ValueId, axis: i64, index: ValueId) -> Result<ValueId> {
    c.gather(x, c.unsqueeze(index, &[0])?, c.axis(x, axis)?, 0)
}

/// Exchanges the row `step` of each matrix with the row that `others` names for it.
fn exchange_rows(c: &Cx, x: ValueId, step: ValueId, others: ValueId) -> Result<ValueId> {
    let rows = Matrices::of(c, x)?.row_numbers(c)?;
    let is_other = c.equal(rows, others)?;
    let other_row = c.reduce(Reduction::Sum, c.select(is_other, x, 0.0)?, &[-2], true)?;
    let exchanged = c.select(c.equal(rows, step)?, other_row, c.select(is_other, slice_at(c, x, -2, step)?, x)?)?;
    c.reshape(exchanged, c.dims(x))
}

/// The upper triangle of the first `rows` rows.
fn upper_triangle(c: &Cx, x: ValueId, rows: Dim) -> Result<ValueId> {
    let top = c.narrow(x, c.axis(x, -2)?, 0, rows)?;
    c.select(c.less(c.diagonals(top)?, 0.0)?, 0.0, top)
}

/// The factors of `P L U`.
pub struct Lu {
    /// `U`, and below the diagonal `L`, whose diagonal is ones.
    pub packed: ValueId,
    /// For each step, the row that was exchanged with the step's, counted from 1.
    pub pivots: ValueId,
}

impl Lu {
    /// Gaussian elimination, with the largest element of each column as its pivot.
    pub fn of(c: &Cx, x: ValueId) -> Result<Self> {
        let sizes = Matrices::of(c, x)?;
        let steps = sizes.diagonal_length();
        let rows = sizes.row_numbers(c)?;
        let columns = c.iota(DType::I32, sizes.columns.clone())?;
        let eliminate = |step, carried: &[ValueId]| {
            let candidates =
                c.select(c.less(rows, step)?, -1.0, c.unary(Unary::Abs, slice_at(c, carried[0], -1, step)?)?)?;
            let chosen = c.arg_reduce(true, candidates, -2, DType::I32, true)?;
            let matrix = exchange_rows(c, carried[0], step, chosen)?;
            let pivot_row = slice_at(c, matrix, -2, step)?;
            let pivot = slice_at(c, pivot_row, -1, step)?;
            let factors = c.div(slice_at(c, matrix, -1, step)?, c.select(c.equal(pivot, 0.0)?, 1.0, pivot)?)?;
            let reduced = c.select(c.less(step, columns)?, c.sub(matrix, c.mul(factors, pivot_row)?)?, matrix)?;
            let matrix = c.select(c.less(step, rows)?, c.select(c.equal(columns, step)?, factors, reduced)?, matrix)?;
            let pivots = with_element(c, carried[1], step, c.add(chosen, 1.0)?)?;
            Ok(vec![c.reshape(matrix, c.dims(x))?, pivots])
        };
        let pivots = c.filled(DType::I32, 0.0, sizes.each(std::slice::from_ref(&steps)))?;
        let results = c.repeat_counted(&steps, &[x, pivots], &eliminate)?;
        Ok(Self { packed: results[0], pivots: results[1] })
    }

    pub fn first_zero_pivot(&self, c: &Cx) -> Result<ValueId> {
        first_failure(c, c.equal(diagonal(c, self.packed)?, 0.0)?)
    }

    /// The factors of the determinant: `U`'s diagonal, negated where rows were exchanged.
    pub fn signed_pivots(&self, c: &Cx) -> Result<ValueId> {
        let pivots = diagonal(c, self.packed)?;
        let unmoved = c.add(c.iota(DType::I32, Matrices::of(c, self.packed)?.diagonal_length())?, 1.0)?;
        c.select(c.equal(self.pivots, unmoved)?, pivots, c.unary(Unary::Neg, pivots)?)
    }

    pub fn permutation(&self, c: &Cx) -> Result<ValueId> {
        let sizes = Matrices::of(c, self.packed)?;
        let rows = sizes.row_numbers(c)?;
        let exchange = |step, carried: &[ValueId]| {
            let chosen = c.unsqueeze(c.sub(slice_at(c, self.pivots, -1, step)?, 1.0)?, &[-1])?;
            Ok(vec![exchange_rows(c, carried[0], step, chosen)?])
        };
        let unmoved = c.broadcast_to(rows, sizes.each(&[sizes.rows.clone(), Dim::ONE]))?;
        let sources = c.repeat_counted(&sizes.diagonal_length(), &[unmoved], &exchange)?[0];
        c.cast(c.equal(rows, transposed_if(c, true, sources)?)?, c.dtype(self.packed))
    }

    /// `P`, `L` and `U`.
    fn unpacked(&self, c: &Cx) -> Result<[ValueId; 3]> {
        let sizes = Matrices::of(c, self.packed)?;
        let inner = sizes.diagonal_length();
        let left = c.narrow(self.packed, c.rank(self.packed) - 1, 0, &inner)?;
        let ones = identity(c, c.dtype(left), sizes.rows, inner.clone())?;
        let lower = c.select(c.less(c.diagonals(left)?, 0.0)?, left, ones)?;
        Ok([self.permutation(c)?, lower, upper_triangle(c, self.packed, inner)?])
    }
}

/// Sets the element at `step` of each vector. `elements` is a batch of 1 × 1 matrices.
fn with_element(c: &Cx, vectors: ValueId, step: ValueId, elements: ValueId) -> Result<ValueId> {
    let is_step = c.equal(c.iota(DType::I32, c.dims(vectors).pop().unwrap_or(Dim::ONE))?, step)?;
    c.reshape(c.select(is_step, c.squeeze(elements, &[c.rank(elements) - 1])?, vectors)?, c.dims(vectors))
}

fn pivoted_lu(c: &Cx) -> Result<Lu> {
    c.ignore(&["check_errors"]);
    if !c.get("pivot").or(true).flag()? {
        unsupported!("a factorization without pivots is not supported");
    }
    Lu::of(c, floats(c, if c.get("A").is_given() { "A" } else { "self" })?)
}

/// The vector of the reflector `step`: zeros, a one, and then what `column` has below the diagonal.
fn reflector(c: &Cx, column: ValueId, step: ValueId) -> Result<ValueId> {
    let rows = Matrices::of(c, column)?.row_numbers(c)?;
    c.select(c.less(step, rows)?, column, c.cast(c.equal(rows, step)?, c.dtype(column))?)
}

/// `x - scale * vector * vectorᵀ * x`.
fn reflected(c: &Cx, x: ValueId, vector: ValueId, scale: ValueId) -> Result<ValueId> {
    let projections = c.reduce(Reduction::Sum, c.mul(vector, x)?, &[-2], true)?;
    c.reshape(c.sub(x, c.mul(c.mul(scale, vector)?, projections)?)?, c.dims(x))
}

/// `R` with the reflectors' vectors below its diagonal, and their scales. The signs are LAPACK's.
fn householder(c: &Cx, x: ValueId) -> Result<[ValueId; 2]> {
    let sizes = Matrices::of(c, x)?;
    let steps = sizes.diagonal_length();
    let rows = sizes.row_numbers(c)?;
    let columns = c.iota(DType::I32, sizes.columns.clone())?;
    let clear_column = |step, carried: &[ValueId]| {
        let matrix = carried[0];
        let column = slice_at(c, matrix, -1, step)?;
        let head = slice_at(c, column, -2, step)?;
        let is_below = c.less(step, rows)?;
        let tail = c.reduce(Reduction::Sum, c.select(is_below, c.square(column)?, 0.0)?, &[-2], true)?;
        let norm = c.unary(Unary::Sqrt, c.add(c.square(head)?, tail)?)?;
        let new_head = c.select(c.less(head, 0.0)?, norm, c.unary(Unary::Neg, norm)?)?;
        let is_clear = c.equal(tail, 0.0)?;
        let scale = c.select(is_clear, 0.0, c.div(c.sub(new_head, head)?, new_head)?)?;
        let vector = reflector(c, c.select(is_clear, 0.0, c.div(column, c.sub(head, new_head)?)?)?, step)?;
        let updated = c.select(c.less(columns, step)?, matrix, reflected(c, matrix, vector, scale)?)?;
        let updated = c.select(c.binary(Binary::And, is_below, c.equal(columns, step)?)?, vector, updated)?;
        Ok(vec![c.reshape(updated, c.dims(x))?, with_element(c, carried[1], step, scale)?])
    };
    let scales = c.filled(c.dtype(x), 0.0, sizes.each(std::slice::from_ref(&steps)))?;
    let results = c.repeat_counted(&steps, &[x, scales], &clear_column)?;
    Ok([results[0], results[1]])
}

/// `Q x`, or `Qᵀ x`, where `Q` is the product of the reflectors.
fn reflect(c: &Cx, [vectors, scales]: [ValueId; 2], x: ValueId, transposes: bool) -> Result<ValueId> {
    let count = c.dims(scales).swap_remove(c.axis(scales, -1)?);
    let apply = |turn, carried: &[ValueId]| {
        let step = if transposes { turn } else { c.sub(size_as(c, &count - 1, DType::I32)?, turn)? };
        let vector = reflector(c, slice_at(c, vectors, -1, step)?, step)?;
        Ok(vec![reflected(c, carried[0], vector, c.unsqueeze(slice_at(c, scales, -1, step)?, &[-1])?)?])
    };
    Ok(c.repeat_counted(&count, &[x], &apply)?[0])
}

/// The first `count` columns of the reflectors' product.
fn first_columns(c: &Cx, reflectors: [ValueId; 2], count: Dim) -> Result<ValueId> {
    let sizes = Matrices::of(c, reflectors[0])?;
    let start = identity(c, c.dtype(reflectors[0]), sizes.rows.clone(), count)?;
    reflect(c, reflectors, c.broadcast_to(start, sizes.each(&c.dims(start)))?, false)
}

fn orthogonal_columns(c: &Cx, vectors: ValueId, scales: ValueId) -> Result<ValueId> {
    first_columns(c, [vectors, scales], Matrices::of(c, vectors)?.columns)
}

fn qr(c: &Cx) -> Result<Vec<ValueId>> {
    let x = floats(c, "A")?;
    let sizes = Matrices::of(c, x)?;
    let mode = c.get("mode").or("reduced").text()?;
    let inner = if mode == "complete" { sizes.rows.clone() } else { sizes.diagonal_length() };
    let reflectors = householder(c, x)?;
    let nothing = || c.filled(c.dtype(x), 0.0, vec![Dim::ZERO]);
    let orthogonal = if mode == "r" { nothing()? } else { first_columns(c, reflectors, inner.clone())? };
    Ok(vec![orthogonal, upper_triangle(c, reflectors[0], inner)?])
}
