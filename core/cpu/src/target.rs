//! Where the sums of a product go, with the activation and the residual that are applied while they are in registers.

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
            addend_columns: self.addend_columns.saturating_sub(column).min(columns),
            ..*self
        }
    }

    /// Writes `count` rows of sums, which lie [`MOST_PANEL_WIDTH`] apart.
    ///
    /// # Safety
    /// The result and the addend must have these rows.
    pub unsafe fn write_rows(&self, sums: &[f32], count: usize) {
        dispatch(StoredSums(&sums[..count * MOST_PANEL_WIDTH], self));
    }

    /// Writes the first `count` rows of a tile, from row `first` on. Only its last vector may pass the columns' end.
    ///
    /// # Safety
    /// The result and the addend must have these rows.
    #[inline(always)]
    pub unsafe fn write<L: Lanes, const ROWS: usize, const V: usize>(
        &self,
        first: usize,
        count: usize,
        mut tile: [[L; V]; ROWS],
    ) {
        let lanes_within = |columns: usize, vector: usize| columns.saturating_sub(vector * L::WIDTH).min(L::WIDTH);
        if self.addend_columns > 0 {
            for vector in 0..V {
                let lanes = lanes_within(self.addend_columns, vector);
                for (row, sums) in tile.iter_mut().enumerate() {
                    let offset = (first + row.min(count - 1)) * self.addend_stride + vector * L::WIDTH;
                    sums[vector] = sums[vector].add(unsafe { read_some(self.addend.wrapping_add(offset), lanes) });
                }
            }
        }
        if let Some((low, high)) = self.bounds {
            for sum in tile.as_flattened_mut() {
                *sum = sum.clamp(L::splat(low), L::splat(high));
            }
        }
        let last_lanes = lanes_within(self.columns, V - 1);
        for (row, sums) in tile.into_iter().enumerate() {
            if row == count {
                break;
            }
            unsafe {
                let out = self.out.add((first + row) * self.stride);
                for (vector, sum) in sums[..V - 1].iter().enumerate() {
                    sum.write(out.add(vector * L::WIDTH));
                }
                let last = out.add((V - 1) * L::WIDTH);
                if L::HAS_MASKS || last_lanes < L::WIDTH {
                    sums[V - 1].write_first(last, last_lanes);
                } else {
                    sums[V - 1].write(last);
                }
            }
        }
    }
}

/// Rows of sums that lie in memory, [`MOST_PANEL_WIDTH`] apart, and a target that has been vouched for.
struct StoredSums<'a>(&'a [f32], &'a Target);

impl Kernel for StoredSums<'_> {
    type Output = ();

    #[inline(always)]
    fn run<L: Lanes, const ROWS: usize>(self) {
        let Self(sums, target) = self;
        for column in (0..target.columns).step_by(L::WIDTH) {
            let target = target.at(0, column, L::WIDTH.min(target.columns - column));
            for (row, sums) in sums.chunks_exact(MOST_PANEL_WIDTH).enumerate() {
                // SAFETY: the caller of `write_rows` has vouched for the rows.
                unsafe { target.write(row, 1, [[L::load(&sums[column..])]]) };
            }
        }
    }
}

/// [`Lanes::read_first`], with a quick way for a whole vector.
#[inline(always)]
unsafe fn read_some<L: Lanes>(from: *const f32, count: usize) -> L {
    unsafe { if L::HAS_MASKS || count < L::WIDTH { L::read_first(from, count) } else { L::read(from) } }
}
