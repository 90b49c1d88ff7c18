//! Determinants, inverses, factors and solutions of matrices, by elimination.

use tensorlathe_ir::prim::{Reduction, Unary};
use tensorlathe_ir::{DType, Dim, Result, ValueId};

use crate::{Builder, axis_of};

impl Builder {
    /// The determinants of the matrices in the last two axes, by Gaussian elimination with row exchanges.
    pub fn determinant(&self, mut x: ValueId) -> Result<ValueId> {
        let dims = self.dims(x);
        let dtype = self.dtype(x);
        let [batch @ .., Dim::Known(size @ 1..=64), _] = &dims[..] else {
            unsupported!("needs square matrices of at most 64 rows")
        };
        let row_axis = batch.len();
        let column_axis = row_axis + 1;
        let first_column = |x| self.narrow(x, column_axis, 0, 1);
        let mut product = self.filled(dtype, 1.0, [batch, &[Dim::ONE, Dim::ONE]].concat())?;
        // Each round eliminates the first column, and goes on with a matrix that is one row and one column smaller.
        for remaining in (1..=*size).rev() {
            let pivot_index = self.arg_reduce(true, self.unary(Unary::Abs, first_column(x)?)?, -2, DType::I32, true)?;
            let is_pivot_row =
                self.equal(self.unsqueeze(self.iota(DType::I32, remaining.into())?, &[1])?, pivot_index)?;
            let pivot_row = self.reduce(Reduction::Sum, self.select(is_pivot_row, x, 0.0)?, &[-2], true)?;
            let pivot = first_column(pivot_row)?;

            // The first row takes the pivot row's place. An exchange of rows flips the determinant's sign.
            let swapped = self.select(is_pivot_row, self.narrow(x, row_axis, 0, 1)?, x)?;
            let signed_pivot = self.select(self.equal(pivot_index, 0.0)?, pivot, self.unary(Unary::Neg, pivot)?)?;
            product = self.mul(product, signed_pivot)?;

            let factors = self.div(first_column(swapped)?, self.select(self.equal(pivot, 0.0)?, 1.0, pivot)?)?;
            let eliminated = self.sub(swapped, self.mul(factors, pivot_row)?)?;
            let lower_rows = self.narrow(eliminated, row_axis, 1, remaining - 1)?;
            x = self.narrow(lower_rows, column_axis, 1, remaining - 1)?;
        }
        self.reshape(product, batch.to_vec())
    }

    /// The inverses of the matrices in the last two axes, by Gauss-Jordan elimination with row exchanges.
    pub fn inverse(&self, x: ValueId) -> Result<ValueId> {
        let dims = self.dims(x);
        let row_axis = axis_of(-2, self.rank(x))?;
        let column_axis = row_axis + 1;
        let size = &dims[column_axis];
        let rows = self.unsqueeze(self.iota(DType::I32, size.clone())?, &[1])?;
        let is_diagonal = self.equal(self.diagonals(x)?, 0.0)?;
        let identity = self.broadcast_to(self.cast(is_diagonal, self.dtype(x))?, dims.clone())?;

        // The state is the number of the column to eliminate, and the matrix with the identity joined on its right.
        let eliminate_column = |state: &[ValueId]| {
            let step = self.unsqueeze(state[0], &[0])?;
            let augmented = state[1];
            let column = |x| self.gather(x, step, column_axis, 0);
            let is_current_row = self.equal(rows, step)?;
            // Rows that have had their pivot cannot give another.
            let candidates = self.select(self.less(rows, step)?, -1.0, self.unary(Unary::Abs, column(augmented)?)?)?;
            let is_pivot_row = self.equal(rows, self.arg_reduce(true, candidates, -2, DType::I32, true)?)?;
            let pivot_row = self.reduce(Reduction::Sum, self.select(is_pivot_row, augmented, 0.0)?, &[-2], true)?;
            let pivot_row = self.div(pivot_row, column(pivot_row)?)?;
            let swapped = self.select(is_pivot_row, self.gather(augmented, step, row_axis, 0)?, augmented)?;
            let eliminated = self.sub(swapped, self.mul(column(swapped)?, pivot_row)?)?;
            let next = self.select(is_current_row, pivot_row, eliminated)?;
            Ok(vec![self.add(state[0], 1.0)?, self.reshape(next, self.dims(augmented))?])
        };
        let goes_on = |state: &[ValueId]| self.less(state[0], self.sizes(DType::I32, &[], vec![size.clone()])?);
        let start = [self.scalar(DType::I32, 0.0)?, self.concat(&[x, identity], -1)?];
        let reduced = self.repeat_while(&start, &goes_on, &eliminate_column)?[1];
        self.narrow(reduced, column_axis, size, size)
    }

    /// The lower Cholesky factors of the matrices in the last two axes, found one column after another.
    pub fn cholesky(&self, x: ValueId) -> Result<ValueId> {
        let row_axis = axis_of(-2, self.rank(x))?;
        let column_axis = row_axis + 1;
        let size = self.dims(x).swap_remove(column_axis);
        let column_index = self.iota(DType::I32, size.clone())?;
        // The columns before the step are done, and the rest hold what is still to be factored.
        let body = |step, carried: &[ValueId]| {
            let matrix = carried[0];
            let pivot_index = self.unsqueeze(step, &[0])?;
            let is_above_diagonal = self.less(self.unsqueeze(column_index, &[1])?, step)?;
            let column = self.select(is_above_diagonal, 0.0, self.gather(matrix, pivot_index, column_axis, 0)?)?;
            let pivot = self.gather(column, pivot_index, row_axis, 0)?;
            let column = self.div(column, self.unary(Unary::Sqrt, pivot)?)?;
            let remainder = self.sub(matrix, self.mul(column, self.move_axis(column, row_axis, column_axis)?)?)?;
            let is_current = self.equal(column_index, step)?;
            let is_done = self.less(column_index, step)?;
            Ok(vec![self.select(is_current, column, self.select(is_done, matrix, remainder)?)?])
        };
        Ok(self.repeat_counted(&size, &[x], &body)?[0])
    }

    /// Solves `a x = b` by substituting one row after another. `a` and `b` have one rank, and `b` has the whole batch.
    pub fn solve_triangular(&self, a: ValueId, b: ValueId, is_lower: bool, has_unit_diagonal: bool) -> Result<ValueId> {
        let row_axis = axis_of(-2, self.rank(a))?;
        let column_axis = row_axis + 1;
        let size = self.dims(a).swap_remove(column_axis);
        let row_index = self.unsqueeze(self.iota(DType::I32, size.clone())?, &[1])?;
        let body = |step, carried: &[ValueId]| {
            let matrix = carried[0];
            // An upper triangle is solved from its last row up.
            let current = if is_lower { step } else { self.sub(self.sizes(DType::I32, &[], vec![&size - 1])?, step)? };
            let pivot_index = self.unsqueeze(current, &[0])?;
            let column = self.gather(a, pivot_index, column_axis, 0)?;
            let row = self.gather(matrix, pivot_index, row_axis, 0)?;
            let solved =
                if has_unit_diagonal { row } else { self.div(row, self.gather(column, pivot_index, row_axis, 0)?)? };
            let is_unsolved = if is_lower { self.less(current, row_index)? } else { self.less(row_index, current)? };
            let other_rows = self.select(is_unsolved, self.sub(matrix, self.mul(column, solved)?)?, matrix)?;
            Ok(vec![self.select(self.equal(row_index, current)?, solved, other_rows)?])
        };
        Ok(self.repeat_counted(&size, &[b], &body)?[0])
    }
}
