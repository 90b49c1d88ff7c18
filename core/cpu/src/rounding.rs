//! Rounds rows of floats to 8 bits, with a scale for each block, in the order in which codes come out of their words.

use crate::packed::pair;
use crate::simd::{Kernel, Lanes, MOST_LANES, dispatch};
use crate::threads::{Flag, in_parts};

/// Adding this leaves a number's nearest integer in the low bits.
const ROUNDER: f32 = 12_582_912.0;
/// Roughly what one element costs, in multiply-adds.
const WORK: usize = 16;
/// The head of a block has three words: where its integer sums start, its scale, and the sum of the floats that it stands for.
pub const HEAD_WORDS: usize = 3;

/// How the weights that will multiply the rows are read.
#[derive(Clone, Copy)]
pub struct Layout {
    /// A multiple of [`MOST_LANES`].
    pub block_size: usize,
    pub blocks: usize,
    /// The bits of a code.
    pub bits: usize,
    /// The bits of each integer in a lane's dot product: 8 or 16.
    pub field_bits: usize,
    /// The code that stands for 0. A block's integer sums start from what takes its share off.
    pub zero: i32,
    /// The words of so many rows alternate.
    pub tile_rows: usize,
}

impl Layout {
    /// How many words of integers a row has in a block. They follow its head.
    #[inline]
    pub fn steps(&self) -> usize {
        self.block_size * self.field_bits / 32
    }

    /// The words of one block of a tile.
    #[inline]
    pub fn block_words(&self) -> usize {
        (HEAD_WORDS + self.steps()) * self.tile_rows
    }

    #[inline]
    pub fn tile_words(&self) -> usize {
        self.blocks * self.block_words()
    }

    /// For each byte of a vector, the place among 16 elements that it is taken from.
    ///
    /// Shifting and masking a word of codes gives those that lie a field apart, and so must their partners lie.
    fn order(&self) -> [f32; MOST_LANES] {
        let codes_in_word = 32 / self.bits;
        let fields = 32 / self.field_bits;
        let steps = self.field_bits / self.bits;
        let mut places = [0; 16];
        for (place, source) in places.iter_mut().enumerate() {
            // All three are powers of two, and a mask or a shift costs far less than a division.
            let in_word = place & (codes_in_word - 1);
            *source = (place - in_word + (place & (fields - 1)) * steps + (in_word >> fields.trailing_zeros())) as u8;
        }
        bytemuck::cast([places; MOST_LANES / 4])
    }
}

/// Rounds `rows` rows, and fills their last tile with zeros. Gives `None` if an element is not finite.
pub fn round_rows(left: &[f32], rows: usize, layout: Layout) -> Option<Vec<f32>> {
    let depth = left.len() / rows;
    let tile_words = layout.tile_words();
    let order = &layout.order();
    let padded_depth = layout.blocks * layout.block_size;
    let mut words = vec![0.0; rows.div_ceil(layout.tile_rows) * tile_words];
    let overflow = Flag::default();
    in_parts(&mut words, tile_words, WORK * 32 / layout.field_bits, |parts| {
        let mut padded = vec![];
        let mut bytes = vec![0.0; (padded_depth / 4).next_multiple_of(MOST_LANES)];
        for (tile, out) in parts.flat_map(|(first, words)| (first..).zip(words.chunks_mut(tile_words))) {
            let rows = left[tile * layout.tile_rows * depth..].chunks(depth).take(layout.tile_rows);
            for (in_tile, mut row) in rows.enumerate() {
                if depth < padded_depth {
                    padded.resize(padded_depth, 0.0);
                    padded[..depth].copy_from_slice(row);
                    row = &padded;
                }
                if !dispatch(Row { layout, order, row, bytes: &mut bytes, out: &mut out[in_tile..] }) {
                    overflow.raise();
                }
            }
        }
    });
    (!overflow.was_raised()).then_some(words)
}

/// The rounding of one row, which says whether all is finite.
struct Row<'a> {
    layout: Layout,
    order: &'a [f32; MOST_LANES],
    row: &'a [f32],
    /// Room for a byte for each element, in whole vectors.
    bytes: &'a mut [f32],
    /// Its tile, from its first word on.
    out: &'a mut [f32],
}

impl Kernel for Row<'_> {
    type Output = bool;

    #[inline(always)]
    fn run<L: Lanes, const ROWS: usize>(self) -> bool {
        let Self { layout, order, row, bytes, out } = self;
        let stride = layout.tile_rows;
        let mut is_finite = true;
        let blocks = row.chunks_exact(layout.block_size).zip(bytes.chunks_exact_mut(layout.block_size / 4));
        for ((block, bytes), head) in blocks.zip(out.chunks_mut(layout.block_words())) {
            let mut largest = L::splat(0.0);
            for x in block.chunks_exact(L::WIDTH) {
                largest = largest.max(L::load(x).and(L::splat_bits(u32::MAX >> 1)));
            }
            // A scale is never so small that its inverse overflows.
            let scale = (largest.largest() * (1.0 / 127.0)).max(f32::MIN_POSITIVE);
            let inverse = L::splat(1.0 / scale);
            let mut sums = L::splat(0.0);
            for (x, bytes) in block.chunks_exact(L::WIDTH).zip(bytes.chunks_exact_mut(L::WIDTH / 4)) {
                let rounded = L::splat(ROUNDER).add_product(L::load(x), inverse);
                // SAFETY: the chunk has a byte for each lane.
                unsafe { rounded.write_bytes(bytes.as_mut_ptr().cast()) };
                sums = sums.add(rounded.sub(L::splat(ROUNDER)));
            }
            let sum = sums.sum();
            head[0] = f32::from_bits((-layout.zero * sum as i32).cast_unsigned());
            head[stride] = scale;
            head[2 * stride] = scale * sum;
            is_finite &= (scale * sum).is_finite();
        }
        let order = L::load(order);
        for vector in bytes.chunks_exact_mut(L::WIDTH) {
            L::load(vector).shuffle_bytes(order).store(vector);
        }
        for (bytes, block) in bytes.chunks_exact(layout.block_size / 4).zip(out.chunks_mut(layout.block_words())) {
            let mut next = HEAD_WORDS * stride;
            let mut push = |word: f32| {
                block[next] = word;
                next += stride;
            };
            if layout.field_bits == 8 {
                bytes.iter().copied().for_each(push);
            } else {
                let pairs = bytemuck::cast_slice::<f32, [i8; 2]>(bytes);
                pairs.iter().for_each(|&[low, high]| push(pair(low.into(), high.into())));
            }
        }
        is_finite
    }
}
