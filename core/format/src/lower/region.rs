//! Lowers a region: a branch, a loop's condition or body, or a function that the user gives.

use tensorlathe_ir::{Error, Result, ValueId};

use super::Shared;
use super::causes::{self, Cause};
use super::lowered::{region_key, summarize};
use super::nodes::Lowering;
use crate::source::{self, Graph};

pub(super) struct LoweredRegion {
    pub results: Vec<ValueId>,
    /// What keeps the region from running, though its results have types.
    pub refusal: Option<Error>,
}

/// Lowers a region in place, on `args`.
pub(super) fn lower_region(shared: &Shared, graph: &Graph, args: &[ValueId]) -> Result<LoweredRegion> {
    ensure!(graph.inputs.len() == args.len(), "its region takes {} values, not {}", graph.inputs.len(), args.len());
    let (needed_nodes, needed_values) = graph.needed(&graph.outputs, &[], shared.dialect.is_dropped);
    let origin = shared.builder.origin();
    let mut lowering = Lowering::new(shared, graph, needed_values);
    for (port, &arg) in graph.inputs.iter().zip(args) {
        lowering.assign(port.value, Some(arg), &|| Cause::new(&origin, causes::CONTROL));
        show_to_tap(&lowering, port.value)?;
    }
    for position in graph.order() {
        if needed_nodes[position] {
            lowering.node(position, true);
            let node = &graph.nodes[position];
            if node.role.is_lowered() {
                node.outputs.iter().try_for_each(|&value| show_to_tap(&lowering, value))?;
            }
        }
    }
    shared.builder.set_origin(origin);
    record_values(&lowering);

    let refusal = summarize(lowering.problems.iter());
    let mut results = Vec::new();
    for port in &graph.outputs {
        let Some(result) = lowering.values[port.value.0] else {
            return Err(refusal.unwrap_or_else(|| invalid!("nothing gives \"{}\" a value", port.name)));
        };
        results.push(result);
    }
    Ok(LoweredRegion { results, refusal })
}

fn show_to_tap(lowering: &Lowering, value: source::ValueId) -> Result<()> {
    let Some(tap) = lowering.shared.tap else { return Ok(()) };
    let Some(lowered) = lowering.tensor(value) else { return Ok(()) };
    tap.visit(&lowering.shared.builder, lowering.graph, value, lowered)
}

/// Keeps what is known of a region's values, where it will be shown.
fn record_values(lowering: &Lowering) {
    if let Some(copies) = &lowering.shared.copies {
        for (value, inferred) in lowering.graph.values.iter().zip(lowering.all_inferred()) {
            if inferred.dims.is_some() {
                copies.borrow_mut().insert(value.name.clone(), inferred);
            }
        }
    }
    if let Some(region_values) = &lowering.shared.region_values {
        region_values.borrow_mut().insert(region_key(lowering.graph), lowering.all_inferred());
    }
}
