//! Lowers a source graph to primitives. This is also shape inference: a source value's type is its lowered value's.
//!
//! [`lower`] is the way in. `model` lowers the main graph and `region` a branch or a loop's body, both by way of
//! `nodes`, which finds each node's rule in the [`Dialect`] and shows it a [`Cx`]. `lowered` holds what comes of it.

mod causes;
mod context;
mod decomposition;
mod dialect;
mod inferred;
mod inputs;
mod lowered;
mod model;
mod nodes;
mod probe;
mod region;
mod rules;
mod size_demands;
mod squeeze;
mod state;
mod unranked;
mod vocabulary;

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use tensorlathe_builder::Builder;
use tensorlathe_ir::Dim;

use crate::source::Source;
use causes::Causes;
use dialect::AnyRule;
use lowered::RegionValues;
use squeeze::DoubtfulAxis;

pub use context::{Cx, only};
pub use decomposition::Decomposition;
pub use dialect::{AroundRules, Dialect, MultiRule, QuantizedTypes, Rule, ShapeRule};
pub use inferred::{Elements, Inferred};
pub use inputs::{FixedSize, Names, Request};
pub use lowered::{Lowered, NodeStatus, Problem, Warning};
pub use model::lower;
pub use probe::{Probe, Seed, Tap};
pub use state::Written;
pub use vocabulary::{Grouping, ReadForest, Roles, ScaledWeights, Vocabulary};

/// What the lowerings of a model's graph and of its regions share.
struct Shared<'a> {
    source: &'a Source,
    dialect: &'a Dialect,
    rules: HashMap<&'static str, AnyRule>,
    decompositions: &'a [Decomposition],
    builder: Rc<Builder>,
    causes: RefCell<Causes>,
    warnings: RefCell<Vec<Warning>>,
    doubtful_axis: DoubtfulAxis,
    /// What the names of sizes in a text stand for.
    aliases: RefCell<HashMap<String, Dim>>,
    /// If the file has nodes that are lowered as copies in a region: the copies' values, by name, as last lowered.
    copies: Option<RefCell<HashMap<String, Inferred>>>,
    /// Only a lowering for show keeps this.
    region_values: Option<RefCell<RegionValues>>,
    tap: Option<&'a dyn Tap>,
}

impl<'a> Shared<'a> {
    fn new(
        source: &'a Source,
        dialect: &'a Dialect,
        builder: Rc<Builder>,
        decompositions: &'a [Decomposition],
    ) -> Self {
        let copies = source.graph.nodes.iter().any(|node| !node.role.is_lowered()).then(RefCell::default);
        Self {
            source,
            dialect,
            rules: dialect.table(),
            decompositions,
            builder,
            causes: RefCell::default(),
            warnings: RefCell::default(),
            doubtful_axis: DoubtfulAxis::Refused,
            aliases: RefCell::default(),
            copies,
            region_values: None,
            tap: None,
        }
    }
}
