//! The crate's one sort.

use std::cmp::Ordering;

/// A stable sort of indices into whatever `compare` looks at.
///
/// Each use of `sort_by` compiles to a sort of its own, which adds about 5 KB to the page's download. This function is
/// not generic, so all its callers share one.
#[inline(never)]
pub fn sort_indices(indices: &mut [usize], compare: &dyn Fn(usize, usize) -> Ordering) {
    indices.sort_by(|&a, &b| compare(a, b));
}
