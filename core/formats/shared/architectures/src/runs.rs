//! Reads a weight a few rows at a time. A table of tokens alone may be more than there is memory for.

use std::ops::Range;

use tensorlathe_ir::{Result, Tensor};
use tensorlathe_weight_files::about;

use crate::Weight;

/// A run has about this many elements.
const RUN_ELEMENTS: usize = 1 << 20;

impl Weight {
    /// How many elements a row has. Each element of a vector is a row.
    pub fn columns(&self) -> usize {
        self.values.shape()[1..].iter().product()
    }

    /// The rows of each run. All but the last have a multiple of `unit` rows.
    pub fn run_ranges(&self, unit: usize) -> impl Iterator<Item = Range<usize>> + use<> {
        let rows = self.values.shape()[0];
        let step = RUN_ELEMENTS.div_ceil(self.columns().max(1)).next_multiple_of(unit);
        (0..rows).step_by(step).map(move |first| first..rows.min(first + step))
    }

    /// The elements of each of those runs, as floats of any type.
    pub fn runs(&self, unit: usize) -> impl Iterator<Item = Result<Tensor>> {
        let mut whole = None;
        self.run_ranges(unit).map(move |rows| self.run(rows, &mut whole))
    }

    /// `whole` keeps the elements of a weight that cannot be had in parts, such as a transposed one.
    fn run(&self, rows: Range<usize>, whole: &mut Option<Tensor>) -> Result<Tensor> {
        if let Some(entry) = self.entry.as_ref().filter(|entry| entry.is_in_blocks()) {
            let columns = self.columns();
            let numbers = entry.numbers_at(rows.start as u64 * columns as u64, (rows.len() * columns) as u64)?;
            return numbers.reshaped(&[rows.len(), columns]);
        }
        if let Some(whole) = whole {
            return whole.rows(rows);
        }
        let named = |error| about(&self.name, error);
        match self.values.rows(rows.clone()).map_err(named)? {
            Some(run) => Ok(run),
            None => whole.insert(self.values.tensor().map_err(named)?).rows(rows),
        }
    }
}
