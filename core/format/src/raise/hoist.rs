//! Stores a weight once where several branches and loops use it, or one of them and the graph around it.
//!
//! Regions are raised with their own copies of the constants that they use. Here each shared one moves to the main
//! graph, and is handed down as a further operand.

use std::collections::{HashMap, HashSet};

use tensorlathe_ir::Constant;

use super::Raised;
use super::tied::LEAST_SHARED_BYTES;
use crate::source::{Attr, Port, Stored, ValueId};

/// How a target's nodes take operands for their regions.
pub struct Hoisting {
    /// The attributes that name a node's regions.
    pub region_attrs: &'static [&'static str],
    /// Adjusts the node at this position, after it and each of its regions have got one more input.
    pub on_new_operand: fn(&mut Raised, usize),
}

impl Hoisting {
    /// Moves each large weight that has several copies to the main graph.
    pub fn share_weights(&self, raised: &mut Raised) {
        if raised.regions.is_empty() {
            return;
        }
        let mut copies = HashMap::new();
        count_copies(raised, &mut copies);
        let shared = copies.into_iter().filter(|(_, count)| *count > 1).map(|(weight, _)| weight).collect();
        self.hoist(raised, &shared);
    }

    /// Hands the `shared` weights down to the regions that use them, at any depth.
    fn hoist(&self, raised: &mut Raised, shared: &HashSet<Constant>) {
        for position in 0..raised.graph.nodes.len() {
            let node = &raised.graph.nodes[position];
            let attrs = self.region_attrs.iter().filter_map(|name| node.attr(name).and_then(Attr::as_int));
            let regions: Vec<usize> = attrs.map(|index| index as usize).collect();
            let mut weights = vec![];
            for &index in &regions {
                self.hoist(&mut raised.regions[index], shared);
                let values = raised.regions[index].graph.values.iter();
                for weight in values.filter_map(|value| value.constant.as_ref()) {
                    if shared.contains(weight) && !weights.contains(weight) {
                        weights.push(weight.clone());
                    }
                }
            }
            for weight in weights {
                for &index in &regions {
                    let region = &mut raised.regions[index];
                    let value = value_of(region, &weight);
                    region.graph[value].constant = None;
                    region.graph.inputs.push(Port { name: region.graph[value].name.clone(), value });
                }
                let operand = value_of(raised, &weight);
                raised.graph.nodes[position].inputs.push(Some(operand));
                (self.on_new_operand)(raised, position);
            }
        }
    }
}

fn count_copies(raised: &Raised, copies: &mut HashMap<Constant, usize>) {
    let constants = raised.graph.values.iter().filter_map(|value| value.constant.as_ref());
    for weight in constants.filter(|constant| constant.byte_count() >= LEAST_SHARED_BYTES) {
        *copies.entry(weight.clone()).or_default() += 1;
    }
    for region in &raised.regions {
        count_copies(region, copies);
    }
}

/// The graph's value for a weight, which is added if there is none.
fn value_of(raised: &mut Raised, weight: &Constant) -> ValueId {
    let graph = &mut raised.graph;
    if let Some(position) = graph.values.iter().position(|value| value.constant.as_ref() == Some(weight)) {
        return ValueId(position);
    }
    let is_free = |name: &String| graph.values.iter().all(|value| value.name != *name);
    let name = (graph.values.len()..).map(|number| format!("shared_weight_{number}")).find(is_free).unwrap_or_default();
    raised.types.push(weight.ty());
    let value = graph.add_value(name, Stored::from(&weight.ty()));
    graph[value].constant = Some(weight.clone());
    value
}
