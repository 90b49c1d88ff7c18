//! The product of one rounded row with a panel of codes, which it takes as they lie.

use crate::blocks::fetch_ahead;
use crate::hybrid::{Hybrid, Unpacking};
use crate::packed::Panel;
use crate::rounding::HEAD_WORDS;
use crate::simd::{Kernel, Lanes, MOST_LANES, MOST_PANEL_WIDTH, dispatch};
use crate::tile::read_row;

/// Adds the product to `sums`. The rows must have been rounded one by one, and not in tiles.
pub fn add_product(hybrid: &Hybrid, row: usize, panel: &Panel, sums: &mut [f32; MOST_PANEL_WIDTH]) {
    let product = Product { hybrid, left: hybrid.tiles(row..row + 1), panel, sums };
    match (hybrid.layout.bits, hybrid.layout.field_bits, hybrid.levels.is_some()) {
        (_, 8, true) => dispatch(Coded::<4, 8, true>(product)),
        (_, _, true) => dispatch(Coded::<4, 16, true>(product)),
        (2, 8, _) => dispatch(Coded::<2, 8, false>(product)),
        (2, ..) => dispatch(Coded::<2, 16, false>(product)),
        (4, 8, _) => dispatch(Coded::<4, 8, false>(product)),
        (4, ..) => dispatch(Coded::<4, 16, false>(product)),
        (_, 8, _) => dispatch(Coded::<8, 8, false>(product)),
        _ => dispatch(Coded::<8, 16, false>(product)),
    }
}

struct Product<'a> {
    hybrid: &'a Hybrid<'a>,
    left: &'a [f32],
    panel: &'a Panel,
    sums: &'a mut [f32; MOST_PANEL_WIDTH],
}

/// A product whose codes have `BITS` bits, and are multiplied as integers of `FIELD` bits.
struct Coded<'a, const BITS: usize, const FIELD: usize, const HAS_LEVELS: bool>(Product<'a>);

impl<const BITS: usize, const FIELD: usize, const HAS_LEVELS: bool> Kernel for Coded<'_, BITS, FIELD, HAS_LEVELS> {
    type Output = ();

    #[inline(always)]
    fn run<L: Lanes, const ROWS: usize>(self) {
        if const { L::PANEL_VECTORS == 4 } { self.blocks::<L, 4>() } else { self.blocks::<L, 2>() }
    }
}

impl<const BITS: usize, const FIELD: usize, const HAS_LEVELS: bool> Coded<'_, BITS, FIELD, HAS_LEVELS> {
    /// Every block is a whole number of runs of so many words, so the loop over a run can be unrolled.
    const RUN_WORDS: usize = MOST_LANES * BITS / 32;

    #[inline(always)]
    fn blocks<L: Lanes, const V: usize>(self) {
        let Product { hybrid, left, panel, sums: out } = self.0;
        let weights = hybrid.weights;
        let runs = weights.block_size / MOST_LANES;
        let unpacking = Unpacking { bits: BITS, field_bits: FIELD, has_levels: HAS_LEVELS, ..hybrid.unpacking::<L>() };
        let numbers = weights.numbers_of(panel);
        let mut words = weights.words_of(panel).as_ptr();
        let mut left = left.as_ptr();
        // SAFETY: no panel is wider than the sums. The panel has numbers for each block, and a row for each of a block's
        // words. The rounded row has a head for each block, and then a word for each step of each of those words.
        unsafe {
            let mut sums = read_row::<L, V>(out.as_ptr());
            for block in 0..weights.blocks {
                let head = left;
                left = left.add(HEAD_WORDS);
                let mut dots = [L::splat(head.read()); V];
                for _ in 0..runs {
                    for _ in 0..Self::RUN_WORDS {
                        fetch_ahead::<L, V>(words);
                        for step in 0..FIELD / BITS {
                            let x = L::splat(left.read());
                            for (dot, codes) in dots.iter_mut().zip(unpacking.step(read_row::<L, V>(words), step)) {
                                *dot = if FIELD == 8 { dot.add_quads(codes, x) } else { dot.add_pairs(codes, x) };
                            }
                            left = left.add(1);
                        }
                        words = words.add(V * L::WIDTH);
                    }
                }
                let scales = numbers.scales::<L, V>(block);
                let row_scale = L::splat(head.add(1).read());
                for vector in 0..V {
                    sums[vector] = sums[vector].add_product(dots[vector].to_floats(), scales[vector].mul(row_scale));
                }
                if let Some(offsets) = numbers.offsets(block, scales) {
                    for (sum, offsets) in sums.iter_mut().zip(offsets) {
                        *sum = sum.add_product(offsets, L::splat(head.add(2).read()));
                    }
                }
            }
            for (vector, sum) in sums.into_iter().enumerate() {
                sum.store(&mut out[vector * L::WIDTH..]);
            }
        }
    }
}
