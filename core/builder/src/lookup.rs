//! Looks integers up in a constant table, with ops that every target has.

use std::collections::BTreeMap;

use tensorlathe_ir::prim::Binary;
use tensorlathe_ir::{DType, Result, Tensor, ValueId};

use crate::Builder;

impl Builder {
    /// For each integer of `x`, the row of `values` that belongs to that key, or `default` where it is no key. Of
    /// keys that repeat, the last counts.
    pub fn look_up(&self, x: ValueId, keys: &[i64], values: Tensor, default: ValueId) -> Result<ValueId> {
        ensure!(self.dtype(x).is_integer(), "its keys must be integers, not {}", self.ty(x));
        ensure!(
            values.shape().first() == Some(&keys.len()),
            "{} keys do not fit the values {}",
            keys.len(),
            values.ty()
        );
        let values = self.constant(values);
        let row_of_key: BTreeMap<i64, i32> = keys.iter().copied().zip(0..).collect();
        if row_of_key.is_empty() {
            return self.broadcast_to(default, [self.dims(x), self.dims(values).split_off(1)].concat());
        }
        let (ascending, rows): (Vec<i64>, Vec<i32>) = row_of_key.into_iter().unzip();
        let values = self.gather(values, self.constant(Tensor::new(&[rows.len()], rows)?), 0, 0)?;
        let [positions, is_found] = self.search_sorted(x, ascending)?;
        let matches = self.gather(values, positions, 0, 0)?;
        self.select(self.lay_along(is_found, 0, self.rank(matches))?, matches, default)
    }

    /// Each element's position among the distinct `ascending` keys, and whether it is one of them. The position of an
    /// element that is not still lies within the keys.
    fn search_sorted(&self, x: ValueId, ascending: Vec<i64>) -> Result<[ValueId; 2]> {
        let count = ascending.len();
        let lowest = ascending[0];
        let highest = ascending[count - 1];
        let is_narrow = self.dtype(x) == DType::I32 && [lowest, highest].iter().all(|&key| i32::try_from(key).is_ok());
        let dtype = if is_narrow { DType::I32 } else { DType::I64 };
        let x = self.cast(x, dtype)?;
        let are_consecutive = highest.abs_diff(lowest) == count as u64 - 1;
        if are_consecutive {
            // The keys go in as integer constants, since a float could not hold every one.
            let key = |key| Tensor::from_ints(dtype, &[], vec![key]).map(|key| self.constant(key));
            let nearest = self.clamp(x, key(lowest)?, key(highest)?)?;
            let positions = self.cast(self.sub(nearest, key(lowest)?)?, DType::I32)?;
            return Ok([positions, self.equal(nearest, x)?]);
        }
        // A binary search, whose steps are the same for every element.
        let keys = self.constant(Tensor::from_ints(dtype, &[count], ascending)?);
        let mut positions = self.scalar(DType::I32, 0.0)?;
        let mut candidates = count;
        while candidates > 1 {
            let middle = self.add(positions, (candidates / 2) as f64)?;
            let is_past_middle = self.binary(Binary::LessEqual, self.gather(keys, middle, 0, 0)?, x)?;
            positions = self.select(is_past_middle, middle, positions)?;
            candidates -= candidates / 2;
        }
        Ok([positions, self.equal(self.gather(keys, positions, 0, 0)?, x)?])
    }
}
