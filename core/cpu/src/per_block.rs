//! The scales, zero points and offsets of block weights, in panels.

use std::marker::PhantomData;

use tensorlathe_ir::{Constant, DType, Result};

use crate::View;
use crate::aligned::Aligned;
use crate::halves;
use crate::packed::{Panel, in_panels};
use crate::simd::Lanes;
use crate::tile::read_row;
use crate::weights::stored_halves;

/// How many blocks ahead of their use `float16` numbers are fetched.
const FETCHED_AHEAD: usize = 8;

/// A number for each block, in no more bits than the file gave it.
pub enum PerBlock {
    Floats(Aligned<f32>),
    Halves(Aligned<u16>),
    Bytes(Aligned<u8>),
}

/// Where one panel's numbers start. A kernel keeps this in registers.
#[derive(Clone, Copy)]
pub struct OfPanel<'a> {
    start: *const u8,
    number_bytes: usize,
    numbers: PhantomData<&'a PerBlock>,
}

impl PerBlock {
    /// `part` has a row for each column of the panels.
    pub fn of(part: &Constant, panels: &[Panel]) -> Result<Self> {
        let view = View::transposed(part.shape()[0], part.shape()[1]);
        let numbers = stored_halves(part).unwrap_or(part).tensor()?;
        Ok(match numbers.dtype() {
            DType::U8 => Self::Bytes(in_panels(numbers.words(), &view, panels)),
            DType::F16 if halves::are_finite(numbers.words()) => {
                Self::Halves(in_panels(numbers.words(), &view, panels))
            }
            _ => Self::Floats(in_panels(numbers.cast(DType::F32)?.words(), &view, panels)),
        })
    }

    /// A column has so many `blocks`.
    #[inline]
    pub fn of_panel(&self, panel: &Panel, blocks: usize) -> OfPanel<'_> {
        let (start, number_bytes) = match self {
            Self::Floats(floats) => (panel.of(floats, blocks).as_ptr().cast(), 4),
            Self::Halves(halves) => (panel.of(halves, blocks).as_ptr().cast(), 2),
            Self::Bytes(bytes) => (panel.of(bytes, blocks).as_ptr(), 1),
        };
        OfPanel { start, number_bytes, numbers: PhantomData }
    }
}

impl OfPanel<'_> {
    /// # Safety
    /// The panel must be `V` vectors wide, and have this block.
    #[inline(always)]
    pub unsafe fn read<L: Lanes, const V: usize>(self, block: usize) -> [L; V] {
        let width = V * L::WIDTH;
        let first = block.wrapping_mul(width);
        let mut row = [L::splat(0.0); V];
        unsafe {
            if self.number_bytes == 2 {
                let halves = self.start.cast::<u16>().add(first);
                for (index, vector) in row.iter_mut().enumerate() {
                    if (index * L::WIDTH).is_multiple_of(32) {
                        L::prefetch(halves.wrapping_add(FETCHED_AHEAD * width + index * L::WIDTH).cast());
                    }
                    *vector = L::read_halves(halves.add(index * L::WIDTH));
                }
            } else if self.number_bytes == 4 {
                row = read_row(self.start.cast::<f32>().add(first));
            } else {
                for (index, vector) in row.iter_mut().enumerate() {
                    *vector = L::read_bytes(self.start.add(first).add(index * L::WIDTH)).to_floats();
                }
            }
        }
        row
    }
}
