//! Records, for each value whose shape is not fully known, the node that is the cause.

use std::collections::HashMap;
use std::sync::Arc;

use crate::ir::{Dim, Symbol};
use crate::source::ValueId;

#[derive(Debug)]
pub struct Cause {
    pub node: String,
    pub reason: String,
}

impl Cause {
    pub fn new(node: &str, reason: impl ToString) -> Arc<Self> {
        Arc::new(Self { node: node.to_string(), reason: reason.to_string() })
    }
}

#[derive(Default)]
pub struct Causes {
    of_values: HashMap<ValueId, Arc<Cause>>,
    of_symbols: HashMap<Symbol, Arc<Cause>>,
}

impl Causes {
    pub fn of(&self, value: ValueId) -> Option<&Arc<Cause>> {
        self.of_values.get(&value)
    }

    /// Blames `cause` for those of the sizes' unknowns that nothing has been blamed for yet. Gives the first one's cause.
    pub(super) fn blame_sizes(&mut self, dims: &[Dim], cause: &dyn Fn() -> Arc<Cause>) -> Option<Arc<Cause>> {
        let unknowns = dims.iter().flat_map(Dim::symbols).filter(|symbol| !symbol.is_input());
        let causes: Vec<_> =
            unknowns.map(|symbol| self.of_symbols.entry(symbol).or_insert_with(cause).clone()).collect();
        causes.into_iter().next()
    }

    /// The same for a value, whose `dims` are `None` if its rank is unknown.
    pub(super) fn blame(&mut self, value: ValueId, dims: Option<&[Dim]>, cause: &dyn Fn() -> Arc<Cause>) {
        match dims.map_or_else(|| Some(cause()), |dims| self.blame_sizes(dims, cause)) {
            Some(cause) => self.of_values.insert(value, cause),
            None => self.of_values.remove(&value),
        };
    }
}
