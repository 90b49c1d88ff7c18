//! Assigns NCHW or NHWC.
//!
//! First every op that has a layout is wrapped in the transposes that give it the wanted one. Then each connected
//! cluster of ops that work in any axis order takes the order that leaves the fewest transposes on its border.
//! Deciding for whole clusters is what keeps transposes from being stranded at residual joins.

use std::collections::{BTreeMap, BTreeSet};

use tensorlathe_ir::prim::{Layout, Prim, Transpose, inverse, permute};
use tensorlathe_ir::{Graph, Node, Result, ValueId};

use crate::rewriting::{Rewriter, rewrite};

type Permutation = Vec<usize>;

/// Each value that enters or leaves a cluster, with each axis order in which the other side has or wants it.
type Border = BTreeSet<(ValueId, Permutation)>;

pub fn run(graph: &Graph, layout: Layout) -> Result<Graph> {
    let wrapped = rewrite(graph, |r, node, operands| wrap_in_layout(r, &node.op, operands, layout))?;
    let orders = choose_orders(&wrapped, layout);
    // The builder cancels the transposes that meet within a cluster.
    rewrite(&wrapped, |r, node, operands| {
        let Some(result) = node.results.first() else { return Ok(None) };
        let Some(order) = &orders[result.index()] else { return Ok(None) };
        let Some(op) = node.op.permuted(order) else { return Ok(None) };
        between_transposes(r, op, operands, operands.len(), order).map(Some)
    })
}

/// Runs an op that has a layout in the `wanted` one.
fn wrap_in_layout(r: &Rewriter, op: &Prim, operands: &[ValueId], wanted: Layout) -> Result<Option<ValueId>> {
    let rank = operands.first().map_or(0, |&x| r.rank(x));
    if let Some((current, new_op)) = op.in_layout(wanted) {
        return between_transposes(r, new_op, operands, 1, &current.transpose_to(wanted, rank)).map(Some);
    }
    let Some(current) = layout_of_resize(op, rank, wanted) else { return Ok(None) };
    let permutation = current.transpose_to(wanted, rank);
    let Some(new_op) = op.permuted(&permutation) else { return Ok(None) };
    between_transposes(r, new_op, operands, 1, &permutation).map(Some)
}

/// Runs `op` with its first `transposed_count` operands transposed, and transposes its result back.
fn between_transposes(
    r: &Rewriter,
    op: Prim,
    operands: &[ValueId],
    transposed_count: usize,
    permutation: &[usize],
) -> Result<ValueId> {
    let mut operands = operands.to_vec();
    for operand in &mut operands[..transposed_count] {
        if r.rank(*operand) == permutation.len() {
            *operand = r.transpose(*operand, permutation)?;
        }
    }
    r.transpose(r.emit(op, &operands)?, &inverse(permutation))
}

/// A layout in which `op` resizes only spatial axes. Resizing takes any axes, but runtimes resize only the spatial axes
/// of their own layout.
fn layout_of_resize(op: &Prim, rank: usize, preferred: Layout) -> Option<Layout> {
    let (Prim::Resize(resize), 4) = (op, rank) else { return None };
    let fits = |layout: &Layout| resize.axes.iter().all(|resized| layout.spatial_axes(rank).contains(&resized.axis));
    [preferred, Layout::ChannelsFirst, Layout::ChannelsLast].into_iter().find(fits)
}

fn identity(rank: usize) -> Permutation {
    (0..rank).collect()
}

/// Whether the node has one result of several axes, and can compute it with the axes in any order.
fn works_in_any_order(graph: &Graph, node: &Node, layout: Layout) -> bool {
    let [result] = node.results[..] else { return false };
    let rank = graph.ty(result).rank();
    rank > 1 && node.op.permuted(&identity(rank)).is_some() && layout_of_resize(&node.op, rank, layout).is_none()
}

/// By the index of each value, the axis order in which it is to be computed, if that is not the present one.
fn choose_orders(graph: &Graph, layout: Layout) -> Vec<Option<Permutation>> {
    let mut clusters = Clusters::new(graph);
    let mut flexible_nodes = Vec::new();
    for node in graph.live_nodes() {
        for operand in &node.operands {
            clusters.consumers[operand.index()].push(node);
        }
        if works_in_any_order(graph, node, layout) {
            clusters.add(node);
            flexible_nodes.push(node);
        }
    }

    let mut nodes_by_root = BTreeMap::<Option<ValueId>, Vec<&Node>>::new();
    for node in flexible_nodes {
        nodes_by_root.entry(clusters.root(node.results[0])).or_default().push(node);
    }

    let ports: BTreeSet<ValueId> = graph.inputs.iter().chain(&graph.outputs).map(|port| port.value).collect();
    for nodes in nodes_by_root.values() {
        let border = clusters.border(nodes);
        let candidates: BTreeSet<&Permutation> = border.iter().map(|(_, order)| order).collect();
        let cheapest = candidates.into_iter().min_by_key(|order| Cost::of(graph, &border, &ports, order));
        let new_order = cheapest.filter(|order| !order.is_sorted());
        for node in nodes {
            clusters.orders[node.results[0].index()] = new_order.cloned();
        }
    }
    clusters.orders
}

/// The transposes that an axis order leaves on a cluster's border. Costs are compared field by field.
#[derive(Default, PartialEq, Eq, PartialOrd, Ord)]
struct Cost {
    /// Those that move elements. The others become reshapes.
    moving_transposes: usize,
    transposes: usize,
    /// Those that are not at an input or an output of the graph, which is where they go among equals.
    inner_transposes: usize,
}

impl Cost {
    fn of(graph: &Graph, border: &Border, ports: &BTreeSet<ValueId>, order: &Permutation) -> Self {
        let mut cost = Self::default();
        for (value, outer_order) in border {
            let transpose = permute(&inverse(order), outer_order);
            let dims_in_cluster = permute(&graph.ty(*value).dims, order);
            cost.moving_transposes += usize::from(!Transpose::keeps_order(&transpose, &dims_in_cluster));
            if outer_order != order {
                cost.transposes += 1;
                cost.inner_transposes += usize::from(!ports.contains(value));
            }
        }
        cost
    }
}

/// The clusters of a graph. Each table is indexed by value.
struct Clusters<'a> {
    graph: &'a Graph,
    /// A union-find forest over the results of the ops that work in any order. The root of a cluster is its own parent.
    parents: Vec<Option<ValueId>>,
    consumers: Vec<Vec<&'a Node>>,
    /// The order that each value is computed in, once its cluster has chosen a new one.
    orders: Vec<Option<Permutation>>,
}

impl<'a> Clusters<'a> {
    fn new(graph: &'a Graph) -> Self {
        let count = graph.value_count();
        Self { graph, parents: vec![None; count], consumers: vec![vec![]; count], orders: vec![None; count] }
    }

    /// Puts the node's result in one cluster with those of its operands that are in any.
    fn add(&mut self, node: &Node) {
        let result = node.results[0];
        self.parents[result.index()] = Some(result);
        for &operand in &node.operands {
            if let (Some(first), Some(second)) = (self.root(result), self.root(operand)) {
                self.parents[first.max(second).index()] = Some(first.min(second));
            }
        }
    }

    /// The earliest value of the cluster that `value` is in. It shortens the path there on the way.
    fn root(&mut self, mut value: ValueId) -> Option<ValueId> {
        loop {
            let parent = self.parents[value.index()]?;
            if parent == value {
                return Some(value);
            }
            self.parents[value.index()] = self.parents[parent.index()];
            value = parent;
        }
    }

    fn is_in_a_cluster(&self, value: ValueId) -> bool {
        self.parents[value.index()].is_some()
    }

    fn present_order(&self, value: ValueId) -> Permutation {
        identity(self.graph.ty(value).rank())
    }

    /// The border of the cluster that consists of `nodes`.
    fn border(&self, nodes: &[&Node]) -> Border {
        let graph = self.graph;
        let mut border = Border::new();
        for node in nodes {
            let result = node.results[0];
            for &operand in &node.operands {
                // A constant can be transposed for free, and an operand of another rank is not transposed.
                let needs_transpose =
                    graph.constant(operand).is_none() && graph.ty(operand).rank() == graph.ty(result).rank();
                if needs_transpose && !self.is_in_a_cluster(operand) {
                    border.insert((operand, self.order_supplied(operand)));
                }
            }
            for consumer in &self.consumers[result.index()] {
                if !consumer.results.first().is_some_and(|&next| self.is_in_a_cluster(next)) {
                    border.insert((result, self.order_wanted(result, consumer)));
                }
            }
            if graph.outputs.iter().any(|port| port.value == result) {
                border.insert((result, self.present_order(result)));
            }
        }
        border
    }

    /// The order in which a value that enters a cluster can be had without a transpose.
    fn order_supplied(&self, value: ValueId) -> Permutation {
        let Some(Node { op: Prim::Transpose(transpose), operands, .. }) = self.graph.producer(value) else {
            return self.present_order(value);
        };
        let source = operands[0];
        let source_order = self.orders[source.index()].clone().unwrap_or_else(|| self.present_order(source));
        permute(&inverse(&transpose.perm), &source_order)
    }

    /// The order in which a consumer outside the cluster can take `value` without a transpose.
    fn order_wanted(&self, value: ValueId, consumer: &Node) -> Permutation {
        let Prim::Transpose(transpose) = &consumer.op else { return self.present_order(value) };
        let next_consumers = &self.consumers[consumer.results[0].index()];
        let next_orders = next_consumers.iter().filter_map(|next| self.orders[next.results.first()?.index()].clone());
        permute(&transpose.perm, &next_orders.max().unwrap_or_else(|| self.present_order(value)))
    }
}
