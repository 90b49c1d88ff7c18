//! Functions that the user gives for ops that have no rule.

use std::sync::Arc;

use tensorlathe_ir::{Result, ValueId};

use super::region::{LoweredRegion, lower_region};
use super::{Cx, Dialect, Shared};
use crate::source::{Node, Source};

/// A function that is lowered in place of each op that has its name.
#[derive(Clone)]
pub struct Decomposition {
    pub name: String,
    pub function: Arc<Source>,
    /// The rules for the ops in the function's body.
    pub dialect: &'static Dialect,
}

impl Shared<'_> {
    /// The function that has the op's name, with or without its domain.
    pub(super) fn decomposition_of(&self, node: &Node) -> Option<&Decomposition> {
        let names = [node.op.as_str(), node.op.rsplit('.').next().unwrap_or_default()];
        self.decomposition_named(&names)
    }

    fn decomposition_named(&self, names: &[&str]) -> Option<&Decomposition> {
        names.iter().find_map(|name| self.decompositions.iter().find(|function| function.name == *name))
    }
}

impl Cx<'_> {
    /// The function of the first of these names that the user has given one for.
    pub fn decomposition_named(&self, names: &[&str]) -> Option<&Decomposition> {
        self.shared.decomposition_named(names)
    }
}

/// The rule of a node that has a decomposition.
pub(super) fn lower(c: &Cx) -> Result<Vec<ValueId>> {
    let decomposition = c.shared.decomposition_of(c.node).ok_or_else(|| invalid!("it has no rule"))?;
    decomposition.apply(c, &c.args())
}

impl Decomposition {
    /// The function stands for the op with whatever attributes it has.
    pub fn apply(&self, c: &Cx, args: &[ValueId]) -> Result<Vec<ValueId>> {
        let Self { name, function, dialect } = self;
        for (attr_name, _) in &c.node.attrs {
            c.attr(attr_name);
        }
        let graph = &function.graph;
        for (port, &arg) in graph.inputs.iter().zip(args) {
            let declared = graph[port.value].stored.dtype.unwrap_or(c.dtype(arg));
            ensure!(declared == c.dtype(arg), "the function @{name} takes {declared}, not {}", c.dtype(arg));
        }
        ensure!(function.variables.is_empty(), "the function @{name} may not have variables");
        let given = graph.outputs.len();
        let used = c.node.outputs.len();
        ensure!(
            !c.shared.source.may_merge_results || given == used,
            "the function @{name} has {given} results, and the graph shows {used}"
        );
        let shared = Shared::new(function, dialect, c.shared.builder.clone(), &[]);
        match lower_region(&shared, graph, args) {
            Ok(LoweredRegion { results, refusal: None }) => Ok(results),
            Ok(LoweredRegion { refusal: Some(error), .. }) | Err(error) => {
                Err(error.within(format!("the function @{name}")))
            }
        }
    }
}
