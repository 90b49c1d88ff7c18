//! Weights that stay in fewer bits than a float, as the matrix kernel sees them.

use std::ops::Range;

use crate::aligned::Aligned;
use crate::gemm::Gemm;
use crate::packed::Panel;
use crate::simd::{Kernel, Lanes, MOST_PANEL_WIDTH, dispatch};
use crate::target::Target;
use crate::tile::read_row;

/// The elements of a packed matrix, which are decoded only as they are used.
pub trait Encoded: Send + Sync {
    /// [`Self::decode`] must start at a multiple of this many rows.
    fn rows_decoded_together(&self) -> usize;
    /// Writes the floats of some rows of a panel.
    fn decode(&self, panel: &Panel, rows: Range<usize>, into: &mut [f32]);
    /// A way to multiply `rows` rows that stores no decoded weights, if there is one that is faster.
    fn straight<'a>(&'a self, gemm: &Gemm<'a>, rows: usize) -> Option<Box<dyn Straight + 'a>>;
}

/// A left side and encoded weights, ready to be multiplied.
pub trait Straight: Sync {
    /// Writes the product of some rows with a panel. The rows start at a tile, and the target at the first of them.
    /// A thread keeps its `scratch` from call to call.
    ///
    /// # Safety
    /// The target must have the rows.
    unsafe fn multiply(
        &self,
        rows: Range<usize>,
        panel: &Panel,
        bias: &[f32; MOST_PANEL_WIDTH],
        target: &Target,
        scratch: &mut Aligned<f32>,
    );
}

/// What is done with the rows of a panel as they are decoded, in order.
pub trait Sink<L, const V: usize> {
    fn take(&mut self, row: [L; V]);
}

/// An encoding's loop over the rows of a panel of `V` vectors.
pub trait Decoder: Sync {
    /// Gives the sink exactly these rows. Implementations are `#[inline(always)]`.
    fn each_row<L: Lanes, const V: usize>(&self, panel: &Panel, rows: Range<usize>, sink: &mut impl Sink<L, V>);
}

/// [`Encoded::decode`] for a decoder.
pub fn decode(decoder: &impl Decoder, panel: &Panel, rows: Range<usize>, into: &mut [f32]) {
    let into = &mut into[..rows.len() * panel.width];
    dispatch(Decoding { decoder, panel, rows, into });
}

struct Decoding<'a, D> {
    decoder: &'a D,
    panel: &'a Panel,
    rows: Range<usize>,
    into: &'a mut [f32],
}

impl<D: Decoder> Kernel for Decoding<'_, D> {
    type Output = ();

    #[inline(always)]
    fn run<L: Lanes, const ROWS: usize>(self) {
        assert!(self.panel.width == L::PANEL_VECTORS * L::WIDTH);
        let store = &mut Store(self.into.as_mut_ptr());
        if const { L::PANEL_VECTORS == 4 } {
            self.decoder.each_row::<L, 4>(self.panel, self.rows, store);
        } else {
            self.decoder.each_row::<L, 2>(self.panel, self.rows, store);
        }
    }
}

/// Where the next row goes.
struct Store(*mut f32);

impl<L: Lanes, const V: usize> Sink<L, V> for Store {
    #[inline(always)]
    fn take(&mut self, row: [L; V]) {
        for vector in row {
            // SAFETY: `decode` has cut the slice to the rows that the decoder gives.
            unsafe {
                vector.write(self.0);
                self.0 = self.0.add(L::WIDTH);
            }
        }
    }
}

/// One row of floats, which multiplies each weight as soon as that is decoded.
pub struct OneRow<'a, D> {
    decoder: &'a D,
    left: &'a [f32],
}

impl<'a, D: Decoder> OneRow<'a, D> {
    /// [`Encoded::straight`] for a decoder. For more rows, it is faster to decode a chunk once and store it.
    pub fn of(decoder: &'a D, gemm: &Gemm<'a>, rows: usize) -> Option<Box<dyn Straight + 'a>> {
        let left = gemm.plain_rows(rows).filter(|_| rows == 1)?;
        Some(Box::new(Self { decoder, left }))
    }
}

impl<D: Decoder> Straight for OneRow<'_, D> {
    unsafe fn multiply(
        &self,
        _: Range<usize>,
        panel: &Panel,
        bias: &[f32; MOST_PANEL_WIDTH],
        target: &Target,
        _: &mut Aligned<f32>,
    ) {
        let mut sums = *bias;
        dispatch(Dotting { row: self, panel, sums: &mut sums });
        // SAFETY: the caller vouches for the row.
        unsafe { target.write_rows(&sums, 1) };
    }
}

struct Dotting<'a, D> {
    row: &'a OneRow<'a, D>,
    panel: &'a Panel,
    sums: &'a mut [f32; MOST_PANEL_WIDTH],
}

impl<D: Decoder> Kernel for Dotting<'_, D> {
    type Output = ();

    #[inline(always)]
    fn run<L: Lanes, const ROWS: usize>(self) {
        if const { L::PANEL_VECTORS == 4 } { self.dot::<L, 4>() } else { self.dot::<L, 2>() }
    }
}

impl<D: Decoder> Dotting<'_, D> {
    #[inline(always)]
    fn dot<L: Lanes, const V: usize>(self) {
        let OneRow { decoder, left } = self.row;
        // SAFETY: no panel is wider than the sums.
        let mut dot = Dot { left: left.as_ptr(), sums: unsafe { read_row::<L, V>(self.sums.as_ptr()) } };
        decoder.each_row(self.panel, 0..left.len(), &mut dot);
        for (vector, sum) in dot.sums.into_iter().enumerate() {
            sum.store(&mut self.sums[vector * L::WIDTH..]);
        }
    }
}

/// The left side's next element, and the sums so far.
struct Dot<L, const V: usize> {
    left: *const f32,
    sums: [L; V],
}

impl<L: Lanes, const V: usize> Sink<L, V> for Dot<L, V> {
    #[inline(always)]
    fn take(&mut self, row: [L; V]) {
        // SAFETY: the decoder gives a row for each element of the left side.
        let x = L::splat(unsafe { self.left.read() });
        self.left = self.left.wrapping_add(1);
        for (sum, weights) in self.sums.iter_mut().zip(row) {
            *sum = sum.add_product(x, weights);
        }
    }
}
