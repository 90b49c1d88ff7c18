//! What TensorFlow's and TFLite's ops have in common, in both directions.

pub mod groups;
pub mod legalize;
pub mod linear;
pub mod search;
pub mod tensors;
