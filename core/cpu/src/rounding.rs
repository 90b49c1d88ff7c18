//! Rounds rows of floats to 8 bits, with a scale for each block, in the order in which codes come out of their words.

use crate::simd::{Kernel, Lanes, MOST_LANES, dispatch};
use crate::threads::each_part;

/// Adding this leaves a number's nearest integer in the low bits.
const ROUNDER: f32 = 12_582_912.0;
/// Roughly what one element costs, in multiply-adds.
const WORK: usize = 16;
/// Each block has three words: where its integer sums start, its scale, and the sum of the floats that it stands for.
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
}

impl Layout {
    /// A row has the heads of all blocks, and then their integers.
    pub fn row_words(&self) -> usize {
        self.blocks * (HEAD_WORDS + self.block_size * self.field_bits / 32)
    }

    /// For each byte of a vector, the place among 16 elements that it is taken from.
    ///
    /// Shifting and masking a word of codes gives those that lie a field apart, and so must their partners lie.
    fn order(&self) -> [f32; MOST_LANES] {
        let codes_in_word = 32 / self.bits;
        let fields = 32 / self.field_bits;
        let source = |place: usize| {
            let in_word = place % codes_in_word;
            (place - in_word + in_word % fields * (self.field_bits / self.bits) + in_word / fields) as u8
        };
        bytemuck::cast::<[u8; 4 * MOST_LANES], _>(std::array::from_fn(|byte| source(byte % 16)))
    }
}

/// Rounds `rows` rows. Gives `None` if an element is not finite.
pub fn round_rows(left: &[f32], rows: usize, layout: Layout) -> Option<Vec<f32>> {
    let depth = left.len() / rows;
    let row_words = layout.row_words();
    let order = &layout.order();
    let padded_depth = layout.blocks * layout.block_size;
    let mut words = vec![0.0; rows * row_words];
    each_part(&mut words, row_words, WORK * 32 / layout.field_bits, |first, words| {
        let mut padded = vec![];
        let mut bytes = vec![0.0; (padded_depth / 4).next_multiple_of(MOST_LANES)];
        for (mut row, out) in left[first * depth..].chunks(depth).zip(words.chunks_mut(row_words)) {
            if depth < padded_depth {
                padded.resize(padded_depth, 0.0);
                padded[..depth].copy_from_slice(row);
                row = &padded;
            }
            dispatch(Row { layout, order, row, bytes: &mut bytes, out });
        }
    });
    let heads = words.chunks(row_words).flat_map(|row| row[..layout.blocks * HEAD_WORDS].chunks_exact(HEAD_WORDS));
    heads.fold(true, |are_finite, head| are_finite & head[2].is_finite()).then_some(words)
}

struct Row<'a> {
    layout: Layout,
    order: &'a [f32; MOST_LANES],
    row: &'a [f32],
    /// Room for a byte for each element, in whole vectors.
    bytes: &'a mut [f32],
    out: &'a mut [f32],
}

impl Kernel for Row<'_> {
    type Output = ();

    #[inline(always)]
    fn run<L: Lanes, const ROWS: usize>(self) {
        let Self { layout, order, row, bytes, out } = self;
        let (heads, integers) = out.split_at_mut(layout.blocks * HEAD_WORDS);
        let blocks = row.chunks_exact(layout.block_size).zip(bytes.chunks_exact_mut(layout.block_size / 4));
        for ((block, bytes), head) in blocks.zip(heads.chunks_exact_mut(HEAD_WORDS)) {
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
            let start = f32::from_bits((-layout.zero * sum as i32).cast_unsigned());
            head.copy_from_slice(&[start, scale, scale * sum]);
        }
        let order = L::load(order);
        for vector in bytes.chunks_exact_mut(L::WIDTH) {
            L::load(vector).shuffle_bytes(order).store(vector);
        }
        if layout.field_bits == 8 {
            integers.copy_from_slice(&bytes[..integers.len()]);
        } else {
            let widened = bytemuck::cast_slice_mut::<f32, i16>(integers).iter_mut();
            widened.zip(bytemuck::cast_slice::<f32, i8>(bytes)).for_each(|(wide, &byte)| *wide = byte.into());
        }
    }
}
