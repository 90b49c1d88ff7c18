//! Markers that guide differentiation. Each gives its first operand, and is neither folded nor looked through.

use std::collections::HashSet;

use tensorlathe_ir::prim::{Fused, Prim};
use tensorlathe_ir::{Mark, Node, Result, ValueId};

use crate::Builder;

/// A value, and a function that builds the derivative by that value.
type Slope<'a> = (ValueId, &'a dyn Fn() -> Result<ValueId>);

impl Builder {
    /// Makes the ops from here on note their slopes. The graph must then go through autodiff's `unmarked`.
    pub fn expect_gradients(&self) {
        self.watch_count.update(|count| count.or(Some(0)));
    }

    /// Whether gradients are expected, so that the graph may hold markers.
    pub fn has_markers(&self) -> bool {
        self.watch_count.get().is_some()
    }

    /// A copy of `x` that has a separate gradient, even if it is a constant.
    pub fn watch(&self, x: ValueId) -> Result<ValueId> {
        let number = self.watch_count.get().unwrap_or(0);
        self.watch_count.set(Some(number + 1));
        self.emit(Prim::Fused(Fused::Watch(number)), &[x])
    }

    /// The value that `x` is a watched copy of, or else `x` itself.
    pub fn unwatched(&self, x: ValueId) -> ValueId {
        if let Some((Prim::Fused(Fused::Watch(_)), operands)) = self.producer(x) { operands[0] } else { x }
    }

    /// `y`, with these derivatives in place of those of the ops that compute it, which may have kinks where it has
    /// none.
    pub fn with_slopes(&self, y: ValueId, slopes: &[Slope]) -> Result<ValueId> {
        if !self.has_markers() || !self.dtype(y).is_float() || self.as_constant(y).is_some() {
            return Ok(y);
        }
        let mut operands = vec![y];
        for (x, slope) in slopes {
            operands.extend([self.with_rank(*x, self.rank(y))?, slope()?]);
        }
        self.emit(Prim::Fused(Fused::Slopes), &operands)
    }

    /// `x`, as a value that depends on nothing.
    pub fn stop_gradient(&self, x: ValueId) -> Result<ValueId> {
        self.with_slopes(x, &[])
    }

    /// The nodes since `mark` that `values` depend on.
    pub fn needed_since(&self, mark: Mark, values: &[ValueId]) -> Vec<Node> {
        self.graph.borrow().needed_since(mark, values).into_iter().cloned().collect()
    }

    /// `values`, and the operands of the nodes since `mark` that they depend on.
    pub fn sources_since(&self, mark: Mark, values: &[ValueId]) -> HashSet<ValueId> {
        self.needed_since(mark, values).into_iter().flat_map(|node| node.operands).chain(values.to_vec()).collect()
    }
}
