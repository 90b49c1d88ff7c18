//! What each item costs: parameters, stored bytes, multiply-adds, and the memory that activations take while it runs.
//!
//! A size that is not fixed counts as 1. A loop counts as one turn, and a branch as all its sides.

use std::collections::{BTreeMap, HashMap};

use serde::{Deserialize, Serialize};
use tensorlathe_ir::prim::Prim;
use tensorlathe_ir::{Dim, Graph, Node};

use crate::View;
use crate::outline::{Kind, Outline, ROOT};

const MOST_ROWS: usize = 300;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Measure {
    Parameters,
    Bytes,
    MultiplyAdds,
    PeakMemory,
}

impl Measure {
    pub const ALL: [Self; 4] = [Self::Parameters, Self::Bytes, Self::MultiplyAdds, Self::PeakMemory];
}

/// A figure for each `Measure`.
pub type Cost = [f64; 4];

fn merged(a: Cost, b: Cost) -> Cost {
    [a[0] + b[0], a[1] + b[1], a[2] + b[2], a[3].max(b[3])]
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct CostRow {
    pub name: String,
    /// The group, or an op's first node.
    pub item: usize,
    pub nodes: usize,
    pub cost: Cost,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Costs {
    pub total: CostRow,
    pub by_op: Vec<CostRow>,
    /// The outermost groups, if there are too many for all.
    pub by_group: Vec<CostRow>,
}

fn count(dims: &[Dim]) -> f64 {
    let size = |dim: &Dim| dim.known().or_else(|| dim.substitute(&|_| Some(Dim::ONE)).known().map(|size| size.max(1)));
    dims.iter().map(|dim| size(dim).unwrap_or(1) as f64).product()
}

fn multiply_adds(graph: &Graph, node: &Node) -> f64 {
    let operand = |at: usize| &graph.ty(node.operands[at]).dims[..];
    let result = || count(&graph.ty(node.results[0]).dims);
    let last = |dims: &[Dim]| count(&dims[dims.len() - 1..]).max(1.0);
    match &node.op {
        Prim::MatMul(_) => result() * last(operand(0)),
        Prim::Conv(_) => result() * count(operand(1)) / last(operand(1)),
        Prim::ConvTranspose(op) => {
            let channels = op.window.layout.channel_axis(operand(0).len());
            count(operand(0)) / count(&operand(0)[channels..=channels]).max(1.0) * count(operand(1))
        }
        _ => 0.0,
    }
}

fn add_multiply_adds(graph: &Graph, names: &HashMap<&str, usize>, costs: &mut [Cost]) {
    for node in graph.live_nodes() {
        node.op.regions().into_iter().for_each(|region| add_multiply_adds(region, names, costs));
        let work = multiply_adds(graph, node);
        if work > 0.0 {
            costs[names.get(&*node.origin).copied().unwrap_or(ROOT)][Measure::MultiplyAdds as usize] += work;
        }
    }
}

/// Each node's own costs. A weight that several share counts for the first.
fn own_costs(outline: &Outline) -> Vec<Cost> {
    let mut costs = vec![Cost::default(); outline.items.len()];
    let mut is_counted = vec![false; outline.flows.len()];
    for (item, cost) in outline.items.iter().zip(&mut costs) {
        for stored in item.takes.iter().filter_map(|&flow| outline.flows[flow].weight) {
            let Some(weight) = outline.constant(stored).filter(|_| !std::mem::replace(&mut is_counted[stored], true))
            else {
                continue;
            };
            // Whole numbers of 32 bits and more are sizes and indices, unless they are quantized.
            let is_learnt =
                weight.dtype().is_float() || weight.dtype().size() < 4 || outline.value(stored).quantization.is_some();
            *cost = merged(
                *cost,
                [if is_learnt { weight.count() as f64 } else { 0.0 }, weight.byte_count() as f64, 0.0, 0.0],
            );
        }
    }
    add_multiply_adds(&outline.model.lowered.graph, &outline.by_name(), &mut costs);

    let bytes = |flow: usize| {
        let own = outline.inferred(flow).filter(|own| own.elements.is_none())?;
        Some(own.dtype?.size() as f64 * count(own.dims.as_ref()?))
    };
    let mut waiting: Vec<usize> = outline.flows.iter().map(|flow| flow.users.len()).collect();
    let mut live: f64 = 0.0;
    for (at, item) in
        outline.main.iter().map(|&at| (at, &outline.items[at])).filter(|(_, item)| item.kind != Kind::Output)
    {
        live += item.gives.iter().filter_map(|&flow| bytes(flow)).sum::<f64>();
        costs[at][Measure::PeakMemory as usize] = live;
        live -= item.gives.iter().filter(|&&flow| waiting[flow] == 0).filter_map(|&flow| bytes(flow)).sum::<f64>();
        for &flow in item.takes.iter().filter(|&&flow| outline.flows[flow].giver.is_some()) {
            waiting[flow] -= 1;
            live -= bytes(flow).filter(|_| waiting[flow] == 0).unwrap_or(0.0);
        }
    }
    costs
}

impl View {
    /// Each item's costs, with those of all within it.
    pub(crate) fn all_costs(&self) -> &[Cost] {
        self.costs.get_or_init(|| self.outline.roll_up(own_costs(&self.outline), merged))
    }

    pub fn costs(&self) -> Costs {
        let items = &self.outline.items;
        let all = self.all_costs();
        let mut by_op = BTreeMap::<&str, CostRow>::new();
        let nodes = items.iter().zip(own_costs(&self.outline)).enumerate();
        for (at, (item, cost)) in nodes.filter(|(_, (item, _))| matches!(item.kind, Kind::Node(..))) {
            let row = by_op.entry(&item.title).or_insert_with(|| CostRow {
                name: item.title.clone(),
                item: at,
                ..CostRow::default()
            });
            row.nodes = row.nodes + 1;
            row.cost = merged(row.cost, cost);
        }
        let mut groups: Vec<usize> = (1..items.len()).filter(|&at| items[at].kind == Kind::Group).collect();
        groups.sort_by_key(|&at| items[at].depth);
        let row =
            |at: usize| CostRow { name: items[at].name.clone(), item: at, nodes: self.counts[at][0], cost: all[at] };
        let by_group = groups.into_iter().take(MOST_ROWS).map(row).collect();
        Costs { total: row(ROOT), by_op: by_op.into_values().take(MOST_ROWS).collect(), by_group }
    }

    pub fn heat(&self, measure: Measure) -> Vec<u8> {
        heat_of(&self.outline, &self.all_costs().iter().map(|cost| cost[measure as usize]).collect::<Vec<_>>())
    }
}

/// For each item, 0 if it costs nothing, and otherwise up to 255 for the dearest of the nodes, or of the groups.
pub(crate) fn heat_of(outline: &Outline, costs: &[f64]) -> Vec<u8> {
    let figures = || outline.items.iter().zip(costs).skip(1).map(|(item, &cost)| (item.children.is_empty(), cost));
    let most =
        [false, true].map(|is_leaf| figures().filter(|own| own.0 == is_leaf).map(|own| own.1).fold(0.0, f64::max));
    let heat = |(is_leaf, own): (bool, f64)| ((own / most[usize::from(is_leaf)]).sqrt() * 255.0).ceil() as u8;
    [0].into_iter().chain(figures().map(heat)).collect()
}
