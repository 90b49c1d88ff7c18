//! The distinct slices of a tensor.

use tensorlathe_ir::prim::Reduction;
use tensorlathe_ir::{DType, Dim, Result, ValueId};

use crate::Builder;

impl Builder {
    /// The distinct slices, where each first occurs, each slice's position among them, and how often each occurs.
    pub fn unique_slices(&self, x: ValueId, axis: usize, is_sorted: bool) -> Result<[ValueId; 4]> {
        let slices = self.move_axis(x, axis, 0)?;
        let dims = self.dims(slices);
        let length = dims[0].clone();
        let rows = self.reshape(slices, vec![length.clone(), Dim::product(&dims[1..])])?;
        // The primitive compares single elements, so each slice is replaced by its rank among all.
        let keys = if dims.len() == 1 { x } else { self.row_ranks(rows)? };
        let results = self.unique(keys)?;
        let distinct_keys = results[0];
        let mut inverse_indices = results[1];
        let slice_indices = self.iota(DType::I32, length.clone())?;
        let distinct_count = self.dims(distinct_keys).remove(0);
        if is_sorted {
            let [_, order] = self.top_k(distinct_keys, distinct_count.clone(), 0, false)?;
            let sorted_positions =
                self.scatter_rows(order, order, self.iota(DType::I32, distinct_count.clone())?, None)?;
            inverse_indices = self.gather(sorted_positions, inverse_indices, 0, 0)?;
        }
        let first_indices = self.segments(slice_indices, inverse_indices, distinct_count.clone(), Reduction::Min)?;
        let ones = self.filled(DType::I32, 1.0, vec![length])?;
        let counts = self.segments(ones, inverse_indices, distinct_count, Reduction::Sum)?;
        Ok([self.gather(x, first_indices, axis, 0)?, first_indices, inverse_indices, counts])
    }

    /// For each row, how many rows come before it in lexicographic order.
    fn row_ranks(&self, rows: ValueId) -> Result<ValueId> {
        let row = self.unsqueeze(rows, &[1])?;
        let other = self.unsqueeze(rows, &[0])?;
        let columns = self.iota(DType::I32, self.dims(rows).remove(1))?;
        let first_column_where =
            |condition| self.reduce(Reduction::Min, self.select(condition, columns, f64::from(i32::MAX))?, &[2], false);
        let first_smaller = first_column_where(self.less(other, row)?)?;
        let first_larger = first_column_where(self.less(row, other)?)?;
        let is_other_before = self.less(first_smaller, first_larger)?;
        self.reduce(Reduction::Sum, self.cast(is_other_before, DType::I32)?, &[1], false)
    }
}
