//! The innermost loops of a matrix product, which keep a tile of sums in registers.

use std::ops::Range;

use crate::simd::{Kernel, Lanes, dispatch};
use crate::target::Target;

/// The most rows that any processor keeps in registers at once.
pub const MOST_TILE_ROWS: usize = 12;
/// A block of this many rows is a whole number of tiles on every processor.
pub const WHOLE_TILES: usize = if cfg!(target_arch = "wasm32") { 4 } else { 24 };

/// The product of a block of rows with neighbouring panels of one width, or with some rows of one panel.
pub struct Pass<'a> {
    /// For each row, where the run of each of its `taps_in_row` taps starts. [`MOST_TILE_ROWS`] more rows follow.
    pub starts: &'a [*const f32],
    pub taps_in_row: usize,
    pub rows: usize,
    /// The taps that take part, and the elements of each one's run that do.
    pub taps: Range<usize>,
    pub run: Range<usize>,
    /// For each panel, a row of `width` columns for each of those elements.
    pub weights: &'a [f32],
    pub panels: usize,
    pub width: usize,
    /// Weights mostly come from far away, so those that are needed next are fetched, evenly, while these are used.
    pub ahead: *const f32,
    pub ahead_length: usize,
    /// What the sums start from, in rows that lie `initial_stride` apart. It may be what the target then replaces.
    /// Unless the stride is 0, [`MOST_TILE_ROWS`] more rows follow.
    pub initial: *const f32,
    pub initial_stride: usize,
    /// Its columns are those that each panel fills.
    pub target: Target,
}

impl Pass<'_> {
    /// With `holds_pairs`, each word holds two `i16`, and the sums are `i32`.
    ///
    /// # Safety
    /// The pointers must lead to what their fields say, and the target must have the rows.
    pub unsafe fn run(&self, holds_pairs: bool) {
        assert!(self.weights.len() >= self.panels * self.taps.len() * self.run.len() * self.width);
        if holds_pairs { dispatch(Tiles::<true>(self)) } else { dispatch(Tiles::<false>(self)) }
    }
}

/// A pass whose pointers have been vouched for.
struct Tiles<'a, const PAIRS: bool>(&'a Pass<'a>);

impl<const PAIRS: bool> Kernel for Tiles<'_, PAIRS> {
    type Output = ();

    #[inline(always)]
    fn run<L: Lanes, const ROWS: usize>(self) {
        // A panel's last vectors may be empty, if it is of encoded weights.
        let vectors = self.0.target.columns.div_ceil(L::WIDTH);
        // A narrow panel leaves registers for more rows.
        if const { L::PANEL_VECTORS == 4 } {
            match vectors {
                1 => self.tiles::<L, 8, 1>(0..self.0.rows),
                2 => self.tall_and_short::<L, 8, 2>(),
                3 => self.tall_and_short::<L, 6, 3>(),
                _ => self.tall_and_short::<L, 6, 4>(),
            }
        } else if vectors == 2 {
            self.tall_and_short::<L, ROWS, 2>();
        } else if const { L::UNROLLS } {
            self.tiles::<L, 8, 1>(0..self.0.rows);
        } else {
            self.tiles::<L, ROWS, 1>(0..self.0.rows);
        }
    }
}

impl<const PAIRS: bool> Tiles<'_, PAIRS> {
    /// A few rows that are left over get short tiles, since much of a tall one would be wasted.
    #[inline(always)]
    fn tall_and_short<L: Lanes, const ROWS: usize, const V: usize>(&self) {
        let rows = self.0.rows;
        let rest = rows % ROWS;
        let in_tall_tiles = if !PAIRS && rest <= 4.min(ROWS - 2) { rows - rest } else { rows };
        self.tiles::<L, ROWS, V>(0..in_tall_tiles);
        if const { !PAIRS } {
            self.tiles::<L, 2, V>(in_tall_tiles..rows);
        }
    }

    /// Keeps `ROWS` rows of `V` vectors in registers.
    #[inline(always)]
    fn tiles<L: Lanes, const ROWS: usize, const V: usize>(&self, rows: Range<usize>) {
        let pass = self.0;
        let width = pass.width;
        let run = pass.run.len();
        let fetches = (V * L::WIDTH).div_ceil(16);
        let all_fetches = rows.len().div_ceil(ROWS) * pass.panels * pass.taps.len() * (run / 4) * fetches;
        let ahead_step = pass.ahead_length.div_ceil(all_fetches.max(1)).min(16);
        let mut ahead = pass.ahead;
        let Pass { taps_in_row, initial_stride, target, .. } = *pass;
        let mut first = rows.start;
        while first < rows.end {
            let starts = pass.starts[first * taps_in_row..][..ROWS * taps_in_row].as_ptr();
            let count = ROWS.min(rows.end - first);
            let mut weights = pass.weights.as_ptr();
            for panel in 0..pass.panels {
                let target = target.at(first, panel * width, target.columns);
                target.fetch::<L, ROWS, V>();
                // SAFETY: the caller of `Pass::run` has vouched for the pointers, and it has checked the weights.
                unsafe {
                    let mut tile = [[L::splat(0.0); V]; ROWS];
                    for (row, sums) in tile.iter_mut().enumerate() {
                        *sums = read_row(pass.initial.add((first + row) * initial_stride + panel * width));
                    }
                    for tap in pass.taps.clone() {
                        let mut lefts = [weights; ROWS];
                        for (row, left) in lefts.iter_mut().enumerate() {
                            *left = starts.add(row * taps_in_row + tap).read().add(pass.run.start);
                        }
                        let mut k = 0;
                        while L::UNROLLS && k + 4 <= run {
                            for step in 0..4 {
                                if step < fetches {
                                    L::prefetch(ahead);
                                    ahead = ahead.wrapping_add(ahead_step);
                                }
                                accumulate::<L, ROWS, V, PAIRS>(&mut tile, lefts, k, step, weights);
                                weights = weights.add(width);
                            }
                            k += 4;
                        }
                        for k in k..run {
                            accumulate::<L, ROWS, V, PAIRS>(&mut tile, lefts, k, 0, weights);
                            weights = weights.add(width);
                        }
                    }
                    target.write(count, tile);
                }
            }
            first += ROWS;
        }
    }
}

/// # Safety
/// `from` must point at `V` readable vectors.
#[inline(always)]
pub unsafe fn read_row<L: Lanes, const V: usize>(from: *const f32) -> [L; V] {
    let mut row = [L::splat(0.0); V];
    for (index, vector) in row.iter_mut().enumerate() {
        *vector = unsafe { L::read(from.add(index * L::WIDTH)) };
    }
    row
}

/// Adds element `k + step` of each left row, times one row of the panel, to that row's sums.
#[inline(always)]
unsafe fn accumulate<L: Lanes, const ROWS: usize, const V: usize, const PAIRS: bool>(
    tile: &mut [[L; V]; ROWS],
    lefts: [*const f32; ROWS],
    k: usize,
    step: usize,
    weights: *const f32,
) {
    let weights = unsafe { read_row::<L, V>(weights) };
    for (sums, left) in tile.iter_mut().zip(lefts) {
        let x = L::splat(unsafe { left.add(k).add(step).read() });
        for (sum, weights) in sums.iter_mut().zip(weights) {
            *sum = if PAIRS { sum.add_pairs(x, weights) } else { sum.add_product(x, weights) };
        }
    }
}
