//! Raises primitives to a target's ops. What is the same for every target is here.
//!
//! A target describes itself in [`RaisingRules`]. `legalize` rewrites a graph until the target takes each primitive as
//! it is. `walk` then shows each node to the target's rules, which append its ops through the [`Emitter`]. `sizes`
//! adds the ops that compute size expressions at run time, `decoding` those that decode weights, and `sparse` those
//! that spread weights out. `names` names the result's values, and `short_names` keeps those names from outweighing it.

mod decoding;
pub mod edge_cases;
mod emitter;
mod hoist;
mod legalize;
mod names;
mod rules;
mod short_names;
mod sizes;
mod sparse;
mod stored_forms;
mod tied;
mod transformer;
mod walk;

use tensorlathe_ir::Type;

use crate::source::Graph;

pub use decoding::Storage;
pub use emitter::Emitter;
pub use hoist::Hoisting;
pub use legalize::legalized;
pub use names::without_count;
pub use rules::{Legalize, Raise, RaiseMany, RaisingRules};
pub use short_names::shorten_names;
pub use sizes::inferable_axis;
pub use transformer::{NoTransformerOps, TransformerOps};
pub use walk::raise;

/// A graph in a target's ops, with each value's exact type. No two values have one name.
pub struct Raised {
    pub graph: Graph,
    pub types: Vec<Type>,
    /// The regions, which attributes of the nodes refer to by position.
    pub regions: Vec<Raised>,
}
