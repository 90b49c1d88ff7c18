//! What TensorFlow's and TFLite's ops have in common, in both directions.
//!
//! [`tensors`], [`search`] and [`linear`] hold lowering rules, which read inputs and attributes as both formats lay
//! them out. [`legalize`] prepares primitives for either target.

pub mod legalize;
mod legalize_groups;
pub mod linear;
pub mod search;
pub mod tensors;
