//! Names each layer of a report after its main node: the convolution or the sum, and not what is fused after it.
//!
//! Elsewhere a layer goes by the last of its source nodes, whose result it gives. Saved recipes depend on that.

use std::collections::{HashMap, HashSet};

use crate::layers::Layers;
use crate::{Layer, Report};

/// For each layer whose main node is not its last, that main node. Both go by name.
pub type MainNodes = HashMap<String, String>;

/// The layers in which an activation absorbs all that is quantized of another source node, such as a residual sum.
pub fn of_absorbed(layers: &Layers) -> MainNodes {
    let layer_names: HashSet<&str> = layers.ends().into_iter().map(|(name, _)| name).collect();
    let absorbed = layers.members().map(|(node, _)| node).filter(|node| !layer_names.contains(&*node.origin));
    absorbed.map(|node| (layers.layer_of(node).to_string(), node.origin.to_string())).collect()
}

pub fn main_node<'a>(main_nodes: &'a MainNodes, layer: &'a str) -> &'a str {
    main_nodes.get(layer).map_or(layer, String::as_str)
}

pub fn rename(report: &mut Report, main_nodes: &MainNodes) {
    for layer in &mut report.layers {
        if let Some(main) = main_nodes.get(&layer.node) {
            layer.fused.push(std::mem::replace(&mut layer.node, main.clone()));
        }
    }
    report.layers = one_for_each_node(std::mem::take(&mut report.layers));
    for node in report.causes.iter_mut().filter_map(|cause| cause.node.as_mut()) {
        *node = main_node(main_nodes, node).to_string();
    }
}

/// Of a separable convolution, only the second half is fused with what follows. The two layers share the second's row,
/// with the worse of their ratios.
fn one_for_each_node(layers: Vec<Layer>) -> Vec<Layer> {
    let mut rows = Vec::<Layer>::new();
    let mut positions = HashMap::new();
    for mut layer in layers {
        let position = *positions.entry(layer.node.clone()).or_insert(rows.len());
        let Some(earlier) = rows.get_mut(position) else {
            rows.push(layer);
            continue;
        };
        layer.is_kept |= earlier.is_kept;
        layer.precision = layer.precision.max(earlier.precision);
        layer.alone = layer.alone.into_iter().chain(earlier.alone).reduce(f64::min);
        layer.fused.append(&mut earlier.fused);
        *earlier = layer;
    }
    rows
}
