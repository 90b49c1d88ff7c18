//! Where NaN and infinity start in a run, down to the node and the turn inside a branch or a loop.

use std::collections::HashMap;
use std::sync::Arc;

use tensorlathe_core::Model;
use tensorlathe_core::model::trace::{self, Inputs, Sought, Start};
use tensorlathe_format::source::{Graph, Node};
use tensorlathe_ir::Result;
use tensorlathe_view::regions;

use crate::taps::{Sentry, Site};

/// A tensor that a node computes inside a branch or a loop.
struct Suspect<'a> {
    site: Site,
    graph: &'a Graph,
    node: &'a Node,
    /// The node of the main graph that it lies in.
    outermost: &'a Node,
}

/// Constants are left out, as they are in the main graph, since a mask may well be of infinities.
fn suspects(model: &Model) -> Vec<Suspect<'_>> {
    let mut suspects = Vec::new();
    for region in regions(&model.source.graph) {
        let graph = region.graph;
        let inferred = model.lowered.region_values(graph);
        let (outermost, _) = region.path[0];
        for node in &graph.nodes {
            for &value in &node.outputs {
                let inferred = inferred.map(|inferred| &inferred[value.0]);
                if inferred.is_none_or(|inferred| inferred.elements.is_none() && inferred.holds.is_none()) {
                    suspects.push(Suspect { site: Site::new(graph, value), graph, node, outermost });
                }
            }
        }
    }
    suspects
}

/// The number of the first of `sites` to hold what is sought, and how many visits to them came before.
async fn watch(
    model: &Model,
    inputs: &Inputs,
    sites: HashMap<Site, usize>,
    sought: Sought,
) -> Result<Option<(usize, usize)>> {
    Ok(Sentry::found(&trace::tapped(model, Arc::new(Sentry { sites, sought }), inputs, &None).await?))
}

/// Whether `start`, which is in the main graph, comes before a branch or a loop runs.
fn comes_before(model: &Model, start: &Start, control: &Node) -> bool {
    let graph = &model.source.graph;
    let mut earlier = graph
        .order()
        .into_iter()
        .map(|position| &graph.nodes[position])
        .take_while(|&node| !std::ptr::eq(node, control));
    start.op.is_none() || earlier.any(|node| node.role.is_lowered() && node.name == start.node)
}

/// Where the first NaN and the first infinity of a run come from. It runs on the CPU.
pub async fn not_finite(model: &Model, inputs: &Inputs) -> Result<Vec<Start>> {
    let outer_starts = trace::not_finite(model, inputs).await?;
    let suspects = suspects(model);
    if suspects.is_empty() {
        return Ok(outer_starts);
    }
    let mut starts = Vec::new();
    for sought in [Sought::Nan, Sought::Infinity] {
        let outer = outer_starts.iter().find(|start| start.is_nan == (sought == Sought::Nan));
        let sites = suspects.iter().map(|suspect| suspect.site).zip(0..).collect();
        let found = watch(model, inputs, sites, sought).await?.map(|(number, _)| &suspects[number]);
        let is_first = |suspect: &&Suspect| !outer.is_some_and(|outer| comes_before(model, outer, suspect.outermost));
        let Some(&Suspect { site, graph, node, .. }) = found.filter(is_first) else {
            starts.extend(outer.cloned());
            continue;
        };
        // With one site, the visits are its turns.
        let turn = watch(model, inputs, HashMap::from([(site, 0)]), sought).await?.map(|(_, visit)| visit);
        let inferred = model.lowered.region_values(graph).unwrap_or_default();
        starts.push(Start { turn, ..trace::start_in(graph, inferred, node, sought) });
    }
    Ok(starts)
}
