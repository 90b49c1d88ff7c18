//! Weights that stay `float16` or `bfloat16`.

use std::ops::Range;

use tensorlathe_ir::{DType, Tensor};

use crate::View;
use crate::aligned::Aligned;
use crate::encoded::{self, Decoder, Encoded, OneRow, Sink, Straight};
use crate::gemm::Gemm;
use crate::packed::{Elements, Packed, Panel, in_panels};
use crate::simd::{Lanes, Vectors};

/// The bits of a `float16` that are all set if it is infinite or NaN.
const EXPONENT: u16 = 0x7c00;
/// How many elements ahead of its use a weight is fetched.
const FETCHED_AHEAD: usize = 1024;

struct Halves {
    bits: Aligned<u16>,
    depth: usize,
    is_bfloat: bool,
}

/// As [`Packed::new`], for 16-bit data. It declines a `float16` that is not finite, which not all vectors can read.
#[inline(never)]
pub fn pack(data: &Tensor, view: &View, groups: usize) -> Option<Packed> {
    let is_bfloat = data.dtype() == DType::BF16;
    let bits = data.words::<u16>();
    if !is_bfloat && !are_finite(bits) {
        return None;
    }
    let (&columns, rows) = view.shape.split_last()?;
    let depth = rows.iter().product();
    let panels = Panel::cut(columns, groups, Vectors::here().panel_width());
    let elements = Elements::Encoded(Box::new(Halves { bits: in_panels(bits, view, &panels), depth, is_bfloat }));
    Some(Packed { elements, panels, depth, columns, groups, holds_pairs: false })
}

/// Whether none of these `float16` numbers is infinite or NaN.
pub fn are_finite(bits: &[u16]) -> bool {
    bits.iter().fold(0, |largest, bits| largest.max(bits & EXPONENT)) != EXPONENT
}

impl Encoded for Halves {
    fn rows_decoded_together(&self) -> usize {
        1
    }

    fn decode(&self, panel: &Panel, rows: Range<usize>, into: &mut [f32]) {
        encoded::decode(self, panel, rows, into);
    }

    fn straight<'a>(&'a self, gemm: &Gemm<'a>, rows: usize) -> Option<Box<dyn Straight + 'a>> {
        OneRow::of(self, gemm, rows)
    }
}

impl Decoder for Halves {
    #[inline(always)]
    fn each_row<L: Lanes, const V: usize>(&self, panel: &Panel, rows: Range<usize>, sink: &mut impl Sink<L, V>) {
        let width = V * L::WIDTH;
        for bits in panel.of(&self.bits, self.depth)[rows.start * width..rows.end * width].chunks_exact(width) {
            let mut row = [L::splat(0.0); V];
            for (index, vector) in row.iter_mut().enumerate() {
                let bits = bits[index * L::WIDTH..].as_ptr();
                if (index * L::WIDTH).is_multiple_of(32) {
                    L::prefetch(bits.wrapping_add(FETCHED_AHEAD).cast());
                }
                // SAFETY: the row has `V` vectors.
                *vector =
                    unsafe { if self.is_bfloat { L::read_shorts(bits).shift_left(16) } else { L::read_halves(bits) } };
            }
            sink.take(row);
        }
    }
}
