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

/// The cost of two items together. Their memory is needed at different times, so it does not add up.
fn merged(a: Cost, b: Cost) -> Cost {
    let mut cost: Cost = std::array::from_fn(|measure| a[measure] + b[measure]);
    let peak = Measure::PeakMemory as usize;
    cost[peak] = a[peak].max(b[peak]);
    cost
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

/// The number of elements in a shape.
fn count(dims: &[Dim]) -> f64 {
    let size = |dim: &Dim| match dim.known() {
        Some(size) => size,
        None => dim.substitute(&|_| Some(Dim::ONE)).known().unwrap_or(1).max(1),
    };
    dims.iter().map(|dim| size(dim) as f64).product()
}

fn multiply_adds(graph: &Graph, node: &Node) -> f64 {
    let operand = |position: usize| &graph.ty(node.operands[position]).dims[..];
    let result_count = || count(&graph.ty(node.results[0]).dims);
    let last_size = |dims: &[Dim]| count(&dims[dims.len() - 1..]).max(1.0);
    match &node.op {
        Prim::MatMul(_) => result_count() * last_size(operand(0)),
        Prim::Conv(_) => result_count() * count(operand(1)) / last_size(operand(1)),
        Prim::ConvTranspose(op) => {
            let channels = op.window.layout.channel_axis(operand(0).len());
            count(operand(0)) / count(&operand(0)[channels..=channels]).max(1.0) * count(operand(1))
        }
        _ => 0.0,
    }
}

/// Charges each primitive's work to the source node that it comes from, or to the whole model if that has no item.
fn add_multiply_adds(graph: &Graph, names: &HashMap<&str, usize>, costs: &mut [Cost]) {
    for node in graph.live_nodes() {
        for region in node.op.regions() {
            add_multiply_adds(region, names, costs);
        }
        let work = multiply_adds(graph, node);
        if work > 0.0 {
            let item = names.get(&*node.origin).copied().unwrap_or(ROOT);
            costs[item][Measure::MultiplyAdds as usize] += work;
        }
    }
}

/// Each item's costs, without those of the items within it.
fn direct_costs(outline: &Outline) -> Vec<Cost> {
    let mut costs = vec![Cost::default(); outline.items.len()];
    add_weights(outline, &mut costs);
    add_multiply_adds(&outline.model.lowered.graph, &outline.by_name(), &mut costs);
    add_peak_memory(outline, &mut costs);
    costs
}

/// A weight that several nodes share counts for the first.
fn add_weights(outline: &Outline, costs: &mut [Cost]) {
    let mut is_counted = vec![false; outline.flows.len()];
    for (item, cost) in outline.items.iter().zip(costs) {
        for stored in item.inputs.iter().filter_map(|&flow| outline.flows[flow].weight) {
            if is_counted[stored] {
                continue;
            }
            is_counted[stored] = true;
            let Some(weight) = outline.constant(stored) else { continue };
            // Whole numbers of 32 bits and more are sizes and indices, unless they are quantized.
            let is_learnt =
                weight.dtype().is_float() || weight.dtype().size() < 4 || outline.value(stored).quantization.is_some();
            if is_learnt {
                cost[Measure::Parameters as usize] += weight.count() as f64;
            }
            cost[Measure::Bytes as usize] += weight.byte_count() as f64;
        }
    }
}

/// Follows a run of the main graph, in which each tensor is live from its producer until its last consumer.
fn add_peak_memory(outline: &Outline, costs: &mut [Cost]) {
    let bytes = |&flow: &usize| {
        let inferred = outline.inferred(flow).filter(|inferred| inferred.elements.is_none())?;
        Some(inferred.dtype?.size() as f64 * count(inferred.dims.as_ref()?))
    };
    let mut consumers_left: Vec<usize> = outline.flows.iter().map(|flow| flow.consumers.len()).collect();
    let mut live_bytes: f64 = 0.0;
    for &id in &outline.main {
        let item = &outline.items[id];
        if item.kind == Kind::Output {
            continue;
        }
        live_bytes += item.outputs.iter().filter_map(bytes).sum::<f64>();
        costs[id][Measure::PeakMemory as usize] = live_bytes;
        let unused = item.outputs.iter().filter(|&&flow| consumers_left[flow] == 0);
        live_bytes -= unused.filter_map(bytes).sum::<f64>();
        for &flow in item.inputs.iter().filter(|&&flow| outline.flows[flow].producer.is_some()) {
            consumers_left[flow] -= 1;
            if consumers_left[flow] == 0 {
                live_bytes -= bytes(&flow).unwrap_or(0.0);
            }
        }
    }
}

impl View {
    /// Each item's costs, with those of all within it.
    #[inline(never)]
    pub(crate) fn all_costs(&self) -> &[Cost] {
        self.costs.get_or_init(|| self.outline.roll_up(direct_costs(&self.outline), merged))
    }

    /// The tables of costs: in all, by op and by group.
    #[inline(never)]
    pub fn costs(&self) -> Costs {
        Costs { total: self.cost_row(ROOT), by_op: self.costs_by_op(), by_group: self.costs_by_group() }
    }

    fn cost_row(&self, item: usize) -> CostRow {
        let name = self.outline.items[item].name.clone();
        CostRow { name, item, nodes: self.counts[item].nodes, cost: self.all_costs()[item] }
    }

    fn costs_by_op(&self) -> Vec<CostRow> {
        let costs = direct_costs(&self.outline);
        let mut rows = BTreeMap::<&str, CostRow>::new();
        for (id, item) in self.outline.items.iter().enumerate().filter(|(_, item)| item.is_node()) {
            let empty_row = || CostRow { name: item.title.clone(), item: id, ..CostRow::default() };
            let row = rows.entry(&item.title).or_insert_with(empty_row);
            row.nodes += 1;
            row.cost = merged(row.cost, costs[id]);
        }
        rows.into_values().take(MOST_ROWS).collect()
    }

    /// The groups from the outermost inwards.
    fn costs_by_group(&self) -> Vec<CostRow> {
        let mut by_depth: Vec<Vec<usize>> = vec![];
        for (id, item) in self.outline.items.iter().enumerate().skip(1).filter(|(_, item)| item.is_group()) {
            if by_depth.len() <= item.depth {
                by_depth.resize(item.depth + 1, vec![]);
            }
            by_depth[item.depth].push(id);
        }
        by_depth.iter().flatten().take(MOST_ROWS).map(|&group| self.cost_row(group)).collect()
    }

    /// For each item, its cost by one measure as a tint, from 0 for none to 255 for the dearest.
    #[inline(never)]
    pub fn heat(&self, measure: Measure) -> Vec<u8> {
        heat_of(&self.outline, &self.all_costs().iter().map(|cost| cost[measure as usize]).collect::<Vec<_>>())
    }
}

/// For each item, 0 if it costs nothing, and otherwise up to 255 for the dearest of the nodes, or of the groups.
#[inline(never)]
pub(crate) fn heat_of(outline: &Outline, costs: &[f64]) -> Vec<u8> {
    let below_root = || outline.items.iter().zip(costs).skip(1);
    let mut dearest_leaf: f64 = 0.0;
    let mut dearest_group: f64 = 0.0;
    for (item, &cost) in below_root() {
        let dearest = if item.has_children() { &mut dearest_group } else { &mut dearest_leaf };
        *dearest = dearest.max(cost);
    }
    // The root is not drawn, and has none.
    let mut heats = vec![0];
    for (item, &cost) in below_root() {
        let dearest = if item.has_children() { dearest_group } else { dearest_leaf };
        heats.push(((cost / dearest).sqrt() * 255.0).ceil() as u8);
    }
    heats
}
