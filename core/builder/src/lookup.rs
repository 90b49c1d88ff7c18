//! Looks keys up in a constant table. Numbers need only ops that every target has.

use std::collections::BTreeMap;

use tensorlathe_ir::prim::{Binary, Lookup};
use tensorlathe_ir::{DType, Result, Tensor, ValueId};

use crate::Builder;

/// What a search among a table's distinct keys gives.
struct Places {
    /// Each element's position among those keys, or their count if it is none of them.
    positions: ValueId,
    /// For each of those keys, the last row of the table that has it.
    rows: Vec<i32>,
}

impl Builder {
    /// Like [`Self::look_up`], for keys and values of any type. A key that is NaN matches any NaN.
    #[inline(never)]
    pub fn look_up_any(&self, x: ValueId, keys: &Tensor, values: Tensor, default: ValueId) -> Result<ValueId> {
        if keys.dtype().is_integer() && values.dtype() != DType::STRING {
            return self.look_up(x, &keys.to_ints(), values, default);
        }
        let count = keys.count();
        ensure!(values.shape().first() == Some(&count), "{count} keys do not fit the values {}", values.ty());
        let are_integers = self.dtype(x).is_integer() && keys.dtype().is_integer();
        ensure!(are_integers || self.dtype(x) == keys.dtype(), "its keys are {}, not {}", keys.dtype(), self.ty(x));
        let mut row_dims = values.ty().dims;
        row_dims[0] = 1.into();
        if self.rank(default) > row_dims.len() {
            unsupported!("a default for each key is not supported");
        }
        let default = self.broadcast_to(default, row_dims)?;
        let Places { positions, rows } = match keys.strings() {
            _ if count == 0 => Places { positions: self.filled(DType::I32, 0.0, self.dims(x))?, rows: vec![] },
            Some(strings) => self.places_of_strings(x, strings)?,
            None if are_integers => self.places_of_integers(x, &keys.to_ints())?,
            None => self.places_of_floats(x, &keys.to_floats())?,
        };
        let distinct_count = rows.len();
        let values = self.gather(self.constant(values), self.constant(Tensor::new(&[distinct_count], rows)?), 0, 0)?;
        let table = self.concat(&[values, default], 0)?;
        // A table that we have written gives the positions themselves, and must not grow when it is read again.
        if let Some(table) = self.as_constant(table).filter(|table| table.dtype() == self.dtype(positions))
            && table.shape().len() == 1
            && table.tensor()?.to_ints().into_iter().eq(0..=distinct_count as i64)
        {
            return Ok(positions);
        }
        self.gather(table, positions, 0, 0)
    }

    fn places_of_strings(&self, x: ValueId, keys: Vec<&[u8]>) -> Result<Places> {
        let row_of_key: BTreeMap<&[u8], i32> = keys.into_iter().zip(0..).collect();
        let (ascending, rows): (Vec<&[u8]>, Vec<i32>) = row_of_key.into_iter().unzip();
        let keys = self.constant(Tensor::from_strings(&[ascending.len()], &ascending)?);
        Ok(Places { positions: self.emit(Lookup {}, &[x, keys])?, rows })
    }

    fn places_of_integers(&self, x: ValueId, keys: &[i64]) -> Result<Places> {
        let (ascending, rows) = distinct(keys);
        let [positions, is_found] = self.search_sorted(x, ascending)?;
        Ok(Places { positions: self.select(is_found, positions, rows.len() as f64)?, rows })
    }

    fn places_of_floats(&self, x: ValueId, keys: &[f64]) -> Result<Places> {
        let mut numbers: Vec<(f64, i32)> = keys.iter().copied().zip(0..).filter(|(key, _)| !key.is_nan()).collect();
        // The sort is stable, so the last of equal keys stays first. Adding 0 takes the sign off a zero.
        numbers.reverse();
        numbers.sort_by(|(a, _), (b, _)| (a + 0.0).total_cmp(&(b + 0.0)));
        numbers.dedup_by(|(a, _), (b, _)| a == b);
        let (ascending, mut rows): (Vec<f64>, Vec<i32>) = numbers.into_iter().unzip();
        let count = ascending.len();
        rows.extend(keys.iter().rposition(|key| key.is_nan()).map(|row| row as i32));
        let missing = self.scalar(DType::I32, rows.len() as f64)?;
        // NaN comes after the numbers. Where it is no key, that place is the default's.
        let otherwise = self.select(self.equal(x, x)?, missing, count as f64)?;
        if count == 0 {
            return Ok(Places { positions: otherwise, rows });
        }
        let keys = Tensor::from_floats(self.dtype(x), &[count], ascending.into_iter())?;
        let [positions, is_found] = self.bisect(x, keys)?;
        Ok(Places { positions: self.select(is_found, positions, otherwise)?, rows })
    }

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
        let (ascending, rows) = distinct(keys);
        if rows.is_empty() {
            return self.broadcast_to(default, [self.dims(x), self.dims(values).split_off(1)].concat());
        }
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
        self.bisect(x, Tensor::from_ints(dtype, &[count], ascending)?)
    }

    /// The same by a binary search, whose steps are the same for every element. The keys have the type of `x`.
    fn bisect(&self, x: ValueId, ascending: Tensor) -> Result<[ValueId; 2]> {
        let mut candidates = ascending.count();
        let keys = self.constant(ascending);
        let mut positions = self.scalar(DType::I32, 0.0)?;
        while candidates > 1 {
            let middle = self.add(positions, (candidates / 2) as f64)?;
            let is_past_middle = self.binary(Binary::LessEqual, self.gather(keys, middle, 0, 0)?, x)?;
            positions = self.select(is_past_middle, middle, positions)?;
            candidates -= candidates / 2;
        }
        Ok([positions, self.equal(self.gather(keys, positions, 0, 0)?, x)?])
    }
}

/// The distinct keys in ascending order, and the last row that has each.
fn distinct(keys: &[i64]) -> (Vec<i64>, Vec<i32>) {
    let row_of_key: BTreeMap<i64, i32> = keys.iter().copied().zip(0..).collect();
    row_of_key.into_iter().unzip()
}
