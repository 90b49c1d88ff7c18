//! The type of a tensor: its element type and its sizes.

use crate::{DType, Dim, Result, limits, list};

/// A ranked tensor type.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Type {
    pub dtype: DType,
    pub dims: Vec<Dim>,
}

impl Type {
    pub fn new(dtype: DType, dims: Vec<Dim>) -> Self {
        Self { dtype, dims }
    }

    pub fn rank(&self) -> usize {
        self.dims.len()
    }

    /// The same element type with other sizes.
    pub fn with_dims(&self, dims: Vec<Dim>) -> Self {
        Self::new(self.dtype, dims)
    }

    /// The shape, if no size in it is symbolic.
    pub fn shape(&self) -> Option<Vec<usize>> {
        self.dims.iter().map(|dim| usize::try_from(dim.known()?).ok()).collect()
    }

    /// The number of elements, if no size is symbolic.
    pub fn count(&self) -> Option<u64> {
        Some(self.shape()?.iter().fold(1, |count, &n| count.saturating_mul(n as u64)))
    }

    /// Checks that no size is negative, and that the rank and the sizes are within the limits.
    pub fn validate(&self) -> Result<()> {
        ensure_limit!(self.rank() <= limits::RANK, "a rank of {} is past the limit of {}", self.rank(), limits::RANK);
        for size in self.dims.iter().filter_map(Dim::known) {
            ensure!(size >= 0, "the shape {} has a negative size", list(&self.dims));
            ensure_limit!(
                size <= limits::AXIS,
                "the shape {} has a size past the limit of {}",
                list(&self.dims),
                limits::AXIS
            );
        }
        Ok(())
    }
}

impl std::fmt::Display for Type {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}{}", self.dtype, list(&self.dims))
    }
}
