//! Decides when a kernel may load or store a whole vector of four elements at once.

use tensorlathe_runtime::View;

use crate::device::{Device, Tuning};

/// Whether to use whole vectors along rows of this length.
pub fn is_aligned_length(device: &Device, length: usize) -> bool {
    prefers_vectors(device) && length.is_multiple_of(4)
}

/// Whether to use whole vectors for the rows of a view.
pub fn is_aligned_view(device: &Device, view: &View) -> bool {
    prefers_vectors(device) && rows_start_at_vectors(view)
}

/// On a software adapter, wide loads gain nothing.
pub fn prefers_vectors(device: &Device) -> bool {
    device.tuning == Tuning::Hardware
}

/// Whether each row of a view is contiguous, and starts at a multiple of 4.
pub fn rows_start_at_vectors(view: &View) -> bool {
    let last = view.shape.len() - 1;
    let keeps_alignment = |axis: usize| view.shape[axis] == 1 || view.strides[axis] % 4 == 0;
    view.strides[last] == 1 && view.offset.is_multiple_of(4) && (0..last).all(keeps_alignment)
}
