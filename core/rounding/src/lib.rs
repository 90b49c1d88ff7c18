//! Rounds a matrix of weights to codes of a few bits, with a scale for each block of a row.
//!
//! A [`Grid`] says which numbers a block can hold, and searches each block's scale. [`round`] then picks the codes.
//! Given the [`Moments`] of what the weights multiply, it makes up for each column's error in the columns that are
//! still to be rounded, after Frantar et al.: <https://arxiv.org/abs/2210.17323>. [`Feedback`] says by how much.
//!
//! This crate knows no graph and no format. A format with block types that [`IntegerGrid`] lacks implements `Grid`.

#[macro_use]
extern crate tensorlathe_ir;

mod dense;
mod feedback;
mod grid;
mod integers;
mod moments;
mod round;

pub use feedback::Feedback;
pub use grid::{Grid, Point};
pub use integers::IntegerGrid;
pub use moments::Moments;
pub use round::{Rounded, round};
