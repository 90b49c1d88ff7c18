//! A squeeze that names no axes drops all of length 1, so at a free size its result's rank is only known while running.
//!
//! Such an axis is assumed to stay, with a warning, if the rest of the model settles the matter: the ops after it need
//! the axis, or give outputs of the same ranks without it, or the file stores the ranks that they give with it.

use tensorlathe_ir::{Dim, Result, ValueId};

use super::{Cx, Lowered};
use crate::source::{Port, Source};

/// What a lowering does with an axis that may or may not have length 1.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum DoubtfulAxis {
    #[default]
    Kept,
    /// Only to see what follows from that.
    Dropped,
    Refused,
}

impl Cx<'_> {
    /// Drops the given axes, or with none given all of length 1.
    pub fn squeeze_some_or_all(&self, x: ValueId, axes: &[i64]) -> Result<ValueId> {
        let builder = &self.shared.builder;
        // A size such as `min(n, 1)` is 1 unless the tensor is empty.
        let is_unit = |size: &Dim| Dim::ONE.at_least(size) && size.at_least_unless_empty(1);
        let mut kept: Vec<Dim> = self.dims(x).into_iter().filter(|size| !is_unit(size)).collect();
        let doubtful = kept.iter().position(|size| !size.differs(&Dim::ONE)).filter(|_| axes.is_empty());
        match (doubtful, self.shared.doubtful_axis) {
            (None, _) | (_, DoubtfulAxis::Refused) => builder.squeeze_some_or_all(x, axes),
            (Some(position), DoubtfulAxis::Kept) => {
                let size = &kept[position];
                let axis = if size.symbols().iter().all(|symbol| symbol.is_input()) {
                    format!("the axis of length {size}")
                } else {
                    "an axis whose length depends on data".into()
                };
                self.assume_size(format!("it is assumed to keep {axis}, which the source drops when that length is 1"));
                self.reshape(x, kept)
            }
            (Some(position), DoubtfulAxis::Dropped) => {
                kept.remove(position);
                Ok(self.opaque(self.ty(x).with_dims(kept)))
            }
        }
    }
}

/// Whether the model bears out that the doubtful axes are kept. It was lowered once with them, and is by `dropped`
/// without them.
pub(super) fn is_settled(source: &Source, kept: &Lowered, dropped: impl FnOnce() -> Result<Lowered>) -> Result<bool> {
    let is_broken =
        |lowered: &Lowered| lowered.problems.iter().any(|problem| problem.blocks && !problem.error.is_unsupported());
    if is_broken(kept) {
        return Ok(false);
    }
    let dropped = dropped()?;
    let is_borne_out = |output: &Port| {
        let rank_in = |lowered: &Lowered| lowered.values[output.value.0].dims.as_ref().map(Vec::len);
        let stored_rank = source.graph[output.value].stored.shape.as_ref().map(Vec::len);
        [rank_in(&dropped), stored_rank].contains(&rank_in(kept))
    };
    Ok(is_broken(&dropped) || kept.outputs.iter().all(is_borne_out))
}
