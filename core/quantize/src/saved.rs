//! Tells how much of the calibration that a recipe has saved still fits the graph.

use std::collections::HashSet;

use tensorlathe_ir::ValueId;

use crate::layers::Layers;
use crate::measured::Measured;

/// The layers that a saved calibration does not fit, since the release that saved it made other ops of them.
pub fn unmeasured_layers(layers: &Layers, saved: &Measured) -> HashSet<String> {
    let watched = layers.watched();
    let watched_names: HashSet<&str> = watched.iter().map(|&value| layers.name(value)).collect();

    // A layer's inner tensors go by number. If one is gone, the others' numbers may have moved.
    let gone = saved.ranges.keys().filter(|name| !watched_names.contains(name.as_str()));
    let renumbered: HashSet<&str> = gone.filter_map(|name| Layers::origin_of_inner(name)).collect();
    let has_saved_range = |name: &str| {
        let may_have_moved = Layers::origin_of_inner(name).is_some_and(|origin| renumbered.contains(origin));
        saved.ranges.contains_key(name) && !may_have_moved
    };
    let lacks_range = |&value: &ValueId| {
        let leader = layers.leader(value);
        !has_saved_range(layers.name(leader))
            && watched.binary_search(&leader).is_ok()
            && layers.given_quantization(leader).is_none()
    };
    let lacking = layers.integer_nodes().filter(|node| node.operands.iter().chain(&node.results).any(lacks_range));
    lacking.map(|node| layers.layer_of(node).to_string()).collect()
}
