//! Where the sums of a product go, with the activation and the residual that are applied while they are in registers.

use std::mem::MaybeUninit;

use tensorlathe_ir::prim::Activation;

use crate::program::{Epilogue, Residual};
use crate::simd::{Kernel, Lanes, MOST_PANEL_WIDTH, dispatch};

/// Where rows of finished sums go, and what is done to them on the way.
#[derive(Clone, Copy)]
pub struct Target {
    pub out: *mut f32,
    /// The distance from one row to the next.
    pub stride: usize,
    /// How many columns exist from `out` on.
    pub columns: usize,
    /// Rows to add, with their stride and columns. They have no columns if there is nothing to add.
    addend: *const f32,
    addend_stride: usize,
    addend_columns: usize,
    bounds: Option<(f32, f32)>,
}

// SAFETY: threads write to parts that do not overlap.
unsafe impl Sync for Target {}

impl Target {
    /// A matrix that takes the sums as they are.
    pub fn plain(out: *mut f32, columns: usize) -> Self {
        Self { out, stride: columns, columns, addend: out, addend_stride: 0, addend_columns: 0, bounds: None }
    }

    /// Has the sums activated, and has the epilogue applied too if it only adds a residual. Otherwise it is given back.
    /// `first` elements of the whole result come before this target.
    pub fn ending_with<'a, 'b>(
        self,
        activation: Activation,
        epilogue: Option<&'a Epilogue<'b>>,
        first: usize,
    ) -> (Self, Option<&'a Epilogue<'b>>) {
        let bounds_of = |activation: Activation| (activation != Activation::None).then(|| activation.bounds());
        match epilogue.and_then(|epilogue| epilogue.residual(self.columns)) {
            Some(Residual { rows, length, activation: last }) if activation == Activation::None => {
                let addend = rows[first / self.columns * length..].as_ptr();
                (Self { addend, addend_stride: length, addend_columns: length, bounds: bounds_of(last), ..self }, None)
            }
            _ => (Self { bounds: bounds_of(activation), ..self }, epilogue),
        }
    }

    /// The part that starts at a row and a column, and has `columns` columns.
    #[inline(always)]
    pub fn at(&self, row: usize, column: usize, columns: usize) -> Self {
        Self {
            out: self.out.wrapping_add(row * self.stride + column),
            columns,
            addend: self.addend.wrapping_add(row * self.addend_stride + column),
            addend_columns: self.addend_columns.saturating_sub(column),
            ..*self
        }
    }

    /// Writes `count` rows of sums, which lie [`MOST_PANEL_WIDTH`] apart.
    ///
    /// # Safety
    /// The result and the addend must have these rows.
    pub unsafe fn write_rows(&self, sums: &[f32], count: usize) {
        dispatch(StoredSums { sums: sums[..count * MOST_PANEL_WIDTH].as_ptr(), rows: count, target: *self });
    }

    /// Writes the first `count` rows of a tile. Only its last vector may pass the columns' end.
    ///
    /// # Safety
    /// The result and the addend must have these rows.
    #[inline(always)]
    pub unsafe fn write<L: Lanes, const ROWS: usize, const V: usize>(&self, count: usize, tile: [[L; V]; ROWS]) {
        let width = V * L::WIDTH;
        let has_whole_vectors = self.columns == width && self.addend_columns.min(width).is_multiple_of(L::WIDTH);
        if count == ROWS && (L::HAS_MASKS || has_whole_vectors) {
            return unsafe { self.write_whole::<L, ROWS, V>(tile, L::HAS_MASKS) };
        }
        // The rare case is a call, which keeps the common one short and its sums in registers.
        let mut stored = [[MaybeUninit::<f32>::uninit(); MOST_PANEL_WIDTH]; ROWS];
        for row in 0..ROWS {
            for vector in 0..V {
                unsafe { tile[row][vector].write(stored[row][vector * L::WIDTH..].as_mut_ptr().cast()) };
            }
        }
        // A copy is passed, since the compiler would otherwise keep this target in memory.
        dispatch(StoredSums { sums: stored.as_ptr().cast(), rows: count, target: *self });
    }

    /// Writes all rows of a tile. Without `is_masked`, all vectors of the result and the addend are whole.
    #[inline(always)]
    unsafe fn write_whole<L: Lanes, const ROWS: usize, const V: usize>(
        &self,
        mut tile: [[L; V]; ROWS],
        is_masked: bool,
    ) {
        for vector in 0..V {
            let column = vector * L::WIDTH;
            if column < self.addend_columns {
                let lanes = L::WIDTH.min(self.addend_columns - column);
                for (row, sums) in tile.iter_mut().enumerate() {
                    let from = self.addend.wrapping_add(row * self.addend_stride + column);
                    let addend = unsafe { if is_masked { L::read_first(from, lanes) } else { L::read(from) } };
                    sums[vector] = sums[vector].add(addend);
                }
            }
        }
        if let Some((low, high)) = self.bounds {
            for sum in tile.as_flattened_mut() {
                *sum = sum.clamp(L::splat(low), L::splat(high));
            }
        }
        for (row, sums) in tile.iter().enumerate() {
            for (vector, sum) in sums.iter().enumerate() {
                let column = vector * L::WIDTH;
                unsafe {
                    let out = self.out.add(row * self.stride).add(column);
                    if is_masked && vector == V - 1 {
                        sum.write_first(out, self.columns - column)
                    } else {
                        sum.write(out)
                    }
                }
            }
        }
    }

    /// Asks for what a tile will write and add, which mostly lies outside the cache.
    #[inline(always)]
    pub fn fetch<L: Lanes, const ROWS: usize, const V: usize>(&self) {
        for row in 0..ROWS {
            for line in 0..(V * L::WIDTH).div_ceil(16) {
                L::prefetch(self.out.wrapping_add(row * self.stride + 16 * line));
                L::prefetch(self.addend.wrapping_add(row * self.addend_stride + 16 * line));
            }
        }
    }
}

/// Rows of sums that lie in memory, [`MOST_PANEL_WIDTH`] apart and in whole vectors, and a target that has those rows.
struct StoredSums {
    sums: *const f32,
    rows: usize,
    target: Target,
}

impl Kernel for StoredSums {
    type Output = ();

    #[inline(always)]
    fn run<L: Lanes, const ROWS: usize>(self) {
        let Self { sums, rows, target } = self;
        for column in (0..target.columns).step_by(L::WIDTH) {
            let lanes = L::WIDTH.min(target.columns - column);
            for row in 0..rows {
                let target = target.at(row, column, lanes);
                // SAFETY: whoever made this has vouched for the rows.
                unsafe { target.write_whole([[L::read(sums.add(row * MOST_PANEL_WIDTH + column))]], true) };
            }
        }
    }
}
