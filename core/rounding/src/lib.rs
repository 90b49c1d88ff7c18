//! Rounds a matrix of weights to codes of a few bits, with a scale for each block of a row.
//!
//! A [`Grid`] says which numbers a block can hold, and searches each block's scale. [`round`] then picks the codes.
//! Given the [`Moments`] of what the weights multiply, it makes up for each column's error in the columns that are
//! still to be rounded, after Frantar et al.: <https://arxiv.org/abs/2210.17323>. [`Feedback`] says by how much.
//!
//! A [`Drift`] first changes the weights, to undo the errors of the layers that were rounded before them.
//!
//! This crate knows no graph and no format. [`IntegerGrid`] and [`ScaledGrid`] describe the formats' block types.

#[macro_use]
extern crate tensorlathe_ir;

mod dense;
mod drift;
mod feedback;
mod grid;
mod integers;
mod moments;
mod round;
mod scaled;
mod scaled_search;

pub use drift::{Correction, Drift};
pub use feedback::Feedback;
pub use grid::{Grid, Point};
pub use integers::IntegerGrid;
pub use moments::Moments;
pub use round::{Rounded, round};
pub use scaled::{Group, Levels, Multiple, ScaledGrid, Sharing};
pub use scaled_search::Listed;
