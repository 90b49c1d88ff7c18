//! What each item costs: parameters, stored bytes, multiply-adds, and the memory that activations take while it runs.
//!
//! A size that is not fixed counts as 1. A loop counts as one turn, and a branch as all its sides.

use std::collections::{BTreeMap, HashMap, HashSet};

use serde::{Deserialize, Serialize};
use tensorlathe_core::{Model, Report};
use tensorlathe_format::lower::NodeStatus;
use tensorlathe_format::source::Attr;
use tensorlathe_ir::prim::Prim;
use tensorlathe_ir::{Dim, Graph, Node};

use crate::outline::{Kind, Outline, ROOT};
use crate::{EncodingTotals, View, WeightInfo, is_cache_port};

const MOST_ROWS: usize = 300;
/// A shorter list is a setting, such as the padding of each axis.
const FEWEST_LISTED_WEIGHTS: usize = 17;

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
    /// The op, in a node's row.
    pub op: String,
    /// The node, the group, or an op's dearest node.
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
    /// The dearest nodes by each measure, if there are too many for all. They are in the order of their items.
    pub by_node: Vec<CostRow>,
    /// How many nodes' work is missing from these figures, since they have not been lowered or their sizes are unknown.
    pub left_out: usize,
    pub by_encoding: Vec<EncodingTotals>,
}

/// A model's costs in all, as reports give them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TotalCosts {
    pub parameters: u64,
    pub weight_bytes: u64,
    pub multiply_adds: u64,
    pub peak_bytes: u64,
    /// What the inputs with a language model's cache take. While its length is free, that is for one token.
    #[serde(default)]
    pub cache_bytes: u64,
    /// As [`Costs::left_out`].
    pub left_out: usize,
    /// The inputs' free sizes, each of which counts as 1.
    pub free_sizes: Vec<String>,
}

/// What `inspect` gives: a model's report, and its costs.
#[derive(Serialize, Deserialize)]
pub struct Inspection {
    #[serde(flatten)]
    pub report: Report,
    pub costs: TotalCosts,
    /// How the weights are stored.
    #[serde(default)]
    pub encodings: Vec<EncodingTotals>,
    #[serde(default)]
    pub weights: Vec<WeightInfo>,
}

impl Inspection {
    #[inline(never)]
    pub fn of(model: &Model) -> Self {
        let outline = Outline::new(model);
        Self {
            report: model.inspect(),
            costs: TotalCosts::of_outline(&outline),
            encodings: outline.encoding_totals(),
            weights: outline.weight_infos(),
        }
    }
}

impl TotalCosts {
    pub fn of(model: &Model) -> Self {
        Self::of_outline(&Outline::new(model))
    }

    fn of_outline(outline: &Outline) -> Self {
        let model = &outline.model;
        let total = direct_costs(outline).into_iter().fold(Cost::default(), merged);
        let figure = |measure: Measure| total[measure as usize] as u64;
        let mut free_sizes = Vec::new();
        for port in &model.lowered.inputs {
            for size in model.lowered.values[port.value.0].dims.iter().flatten().filter(|size| size.known().is_none()) {
                let name = size.to_string();
                if !free_sizes.contains(&name) {
                    free_sizes.push(name);
                }
            }
        }
        Self {
            parameters: figure(Measure::Parameters),
            weight_bytes: figure(Measure::Bytes),
            multiply_adds: figure(Measure::MultiplyAdds),
            peak_bytes: figure(Measure::PeakMemory),
            cache_bytes: cache_bytes(model),
            left_out: left_out(model),
            free_sizes,
        }
    }
}

fn cache_bytes(model: &Model) -> u64 {
    let ports = model.lowered.inputs.iter().filter(|port| is_cache_port(&port.name));
    let values = ports.map(|port| &model.lowered.values[port.value.0]);
    values.filter_map(|value| Some(value.dtype?.size() as f64 * count(value.dims.as_ref()?))).sum::<f64>() as u64
}

/// What tells which of two nodes is the dearer: multiply-adds, then parameters, then memory.
fn dearness(cost: &Cost) -> [f64; 3] {
    [Measure::MultiplyAdds, Measure::Parameters, Measure::PeakMemory].map(|measure| cost[measure as usize])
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
        // Each query meets each key and each value, whatever a mask or a window hides.
        Prim::Attention(_) => {
            count(&operand(0)[..3]) * count(&operand(1)[2..3]) * (last_size(operand(1)) + last_size(operand(2)))
        }
        Prim::Conv(_) => result_count() * count(operand(1)) / last_size(operand(1)),
        Prim::ConvTranspose(op) => {
            let channels = op.window.layout.channel_axis(operand(0).len());
            count(operand(0)) / count(&operand(0)[channels..=channels]).max(1.0) * count(operand(1))
        }
        _ => 0.0,
    }
}

/// Charges each primitive's work to the source node that it comes from, or to the whole model if that has no item.
fn add_multiply_adds(graph: &Graph, nodes: Vec<&Node>, names: &HashMap<&str, usize>, costs: &mut [Cost]) {
    for node in nodes {
        for region in node.op.regions() {
            add_multiply_adds(region, region.live_nodes(), names, costs);
        }
        let work = multiply_adds(graph, node);
        if work > 0.0 {
            let item = names.get(&*node.origin).copied().unwrap_or(ROOT);
            costs[item][Measure::MultiplyAdds as usize] += work;
        }
    }
}

/// How many of the nodes that the outputs need have work that cannot be counted.
fn left_out(model: &Model) -> usize {
    let lowered = &model.lowered;
    let mut names = HashSet::new();
    note_unknown_products(&lowered.graph, lowered.needed_primitives(), &mut names);
    for (position, node) in model.source.graph.nodes.iter().enumerate() {
        if lowered.needed[position] && lowered.statuses[position] != NodeStatus::Lowered {
            names.insert(&node.name);
        }
    }
    names.len()
}

/// Notes the source nodes whose convolutions or matmuls have a size that does not follow from the inputs' sizes.
fn note_unknown_products<'a>(graph: &'a Graph, nodes: Vec<&'a Node>, names: &mut HashSet<&'a str>) {
    for node in nodes {
        for region in node.op.regions() {
            note_unknown_products(region, region.live_nodes(), names);
        }
        let multiplies = node.op.is_product() || matches!(node.op, Prim::Attention(_));
        if multiplies && graph.symbols_of(node).iter().any(|symbol| !symbol.is_input()) {
            names.insert(&node.origin);
        }
    }
}

/// Each item's costs, without those of the items within it.
fn direct_costs(outline: &Outline) -> Vec<Cost> {
    let mut costs = vec![Cost::default(); outline.items.len()];
    add_weights(outline, &mut costs);
    add_listed_weights(outline, &mut costs);
    let lowered = &outline.model.lowered;
    add_multiply_adds(&lowered.graph, lowered.needed_primitives(), &outline.by_name(), &mut costs);
    add_peak_memory(outline, &mut costs);
    costs
}

/// A weight that several nodes share counts for the first.
fn add_weights(outline: &Outline, costs: &mut [Cost]) {
    for weight in outline.stored_weights().values() {
        costs[weight.item][Measure::Parameters as usize] += weight.parameters as f64;
        costs[weight.item][Measure::Bytes as usize] += weight.bytes as f64;
    }
}

/// Trees and other classical models keep their weights in attributes, as lists.
fn add_listed_weights(outline: &Outline, costs: &mut [Cost]) {
    let lists_weights = outline.model.dialect().vocabulary.lists_weights;
    for (item, cost) in costs.iter_mut().enumerate() {
        let Some(node) = outline.node(item).filter(|node| lists_weights(node)) else { continue };
        let lists = node.attrs.iter().filter_map(|(_, attr)| attr.as_list());
        for list in lists.filter(|list| list.len() >= FEWEST_LISTED_WEIGHTS) {
            let (parameters, bytes) = match list[0] {
                Attr::Float(_) => (1, size_of::<f32>()),
                Attr::Int(_) => (0, size_of::<i64>()),
                _ => (0, 0),
            };
            cost[Measure::Parameters as usize] += (list.len() * parameters) as f64;
            cost[Measure::Bytes as usize] += (list.len() * bytes) as f64;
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

    /// The tables of costs: in all, by op, by group and by node.
    #[inline(never)]
    pub fn costs(&self) -> Costs {
        let direct = direct_costs(&self.outline);
        Costs {
            total: self.cost_row(ROOT),
            by_encoding: self.outline.encoding_totals(),
            by_op: self.costs_by_op(&direct),
            by_group: self.costs_by_group(),
            by_node: self.costs_by_node(&direct),
            left_out: left_out(&self.outline.model),
        }
    }

    fn cost_row(&self, item: usize) -> CostRow {
        let name = self.outline.items[item].name.clone();
        CostRow { name, op: String::new(), item, nodes: self.counts[item].nodes, cost: self.all_costs()[item] }
    }

    fn costs_by_op(&self, costs: &[Cost]) -> Vec<CostRow> {
        let mut rows = BTreeMap::<&str, CostRow>::new();
        for (id, item) in self.outline.items.iter().enumerate().filter(|(_, item)| item.is_node()) {
            let empty_row = || CostRow { name: item.title.clone(), item: id, ..CostRow::default() };
            let row = rows.entry(&item.title).or_insert_with(empty_row);
            if dearness(&costs[id]) > dearness(&costs[row.item]) {
                row.item = id;
            }
            row.nodes += 1;
            row.cost = merged(row.cost, costs[id]);
        }
        rows.into_values().take(MOST_ROWS).collect()
    }

    /// A branch or a loop has only its direct costs here, since the nodes within it have rows of their own.
    fn costs_by_node(&self, costs: &[Cost]) -> Vec<CostRow> {
        let items = &self.outline.items;
        let mut nodes: Vec<usize> = (0..items.len()).filter(|&id| items[id].is_node()).collect();
        let mut is_listed = vec![false; items.len()];
        for measure in Measure::ALL {
            let figure = |id: usize| costs[id][measure as usize];
            if nodes.len() > MOST_ROWS {
                nodes.select_nth_unstable_by(MOST_ROWS, |&a, &b| figure(b).total_cmp(&figure(a)).then(a.cmp(&b)));
            }
            for &id in nodes.iter().take(MOST_ROWS) {
                is_listed[id] |= figure(id) > 0.0;
            }
        }
        let row = |id: usize| {
            let op = self.outline.node(id)?.shown_op().into();
            Some(CostRow { name: items[id].name.clone(), op, item: id, nodes: 1, cost: costs[id] })
        };
        (0..items.len()).filter(|&id| is_listed[id]).filter_map(row).collect()
    }

    /// The groups from the outermost inwards.
    fn costs_by_group(&self) -> Vec<CostRow> {
        let mut by_depth: Vec<Vec<usize>> = vec![];
        for (id, item) in self.outline.items.iter().enumerate().skip(1).filter(|(_, item)| item.is_scope()) {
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
