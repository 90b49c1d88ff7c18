//! Replaces writes in place by new values.

use std::collections::HashMap;

use tensorlathe_format::source::{Graph, ValueId};
use tensorlathe_ir::Result;

use crate::arguments::IN_PLACE;

/// Makes each later use of a tensor that is written a use of what was written.
pub fn functionalize(graph: &mut Graph) -> Result<()> {
    let mut latest: HashMap<ValueId, ValueId> = HashMap::new();
    let follow = |latest: &HashMap<ValueId, ValueId>, value: &mut ValueId| {
        while let Some(&next) = latest.get(value) {
            *value = next;
        }
    };
    for node in &mut graph.nodes {
        node.inputs.iter_mut().flatten().for_each(|value| follow(&latest, value));
        if node.attr(IN_PLACE).is_some() {
            let (Some(&Some(written)), Some(&result)) = (node.inputs.first(), node.outputs.first()) else {
                unsupported!("{} is not supported", node.shown_op())
            };
            latest.insert(written, result);
        }
    }
    graph.outputs.iter_mut().for_each(|port| follow(&latest, &mut port.value));
    Ok(())
}
