//! Records, for each size that is not known, the node that is the cause.

use std::collections::HashMap;
use std::sync::Arc;

use tensorlathe_ir::{Dim, Symbol};

// The reasons that the user is given.
pub const DATA: &str = "its size depends on the values in a tensor";
pub const CONTROL: &str = "its size depends on which branch runs, or changes as a loop turns";
pub const TOO_LONG: &str = "the expression for its size is too long";
pub const UNTYPED: &str = "the file does not give this input's type and rank";
pub const STATE: &str = "the variable's size changes from run to run";

/// Why a size is unknown, and the name of the node, input or variable where that began.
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

/// The cause of each symbol that does not follow from the inputs' sizes.
#[derive(Default)]
pub struct Causes(HashMap<Symbol, Arc<Cause>>);

impl Causes {
    /// Blames `cause` for those of the sizes' unknowns that nothing has been blamed for yet. Gives the first
    /// one's cause.
    pub fn blame(&mut self, dims: &[Dim], cause: &dyn Fn() -> Arc<Cause>) -> Option<Arc<Cause>> {
        let unknowns = dims.iter().flat_map(Dim::symbols).filter(|symbol| !symbol.is_input());
        let mut first = None;
        for symbol in unknowns {
            let blamed = self.0.entry(symbol).or_insert_with(cause);
            first.get_or_insert_with(|| blamed.clone());
        }
        first
    }
}
