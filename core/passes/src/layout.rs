//! Assigns NCHW or NHWC.
//!
//! First every op that has a layout is wrapped in the transposes that give it the wanted one. Then each connected
//! region of ops that work in any axis order takes the order that leaves the fewest transposes on its border.
//! Deciding for whole regions is what keeps transposes from being stranded at residual joins.

use std::collections::{BTreeMap, BTreeSet};

use tensorlathe_ir::prim::{Layout, Prim, Transpose, inverse, permute};
use tensorlathe_ir::{Graph, Node, Result, ValueId};

use crate::{Rewriter, rewrite};

type Perm = Vec<usize>;

pub fn run(graph: &Graph, layout: Layout) -> Result<Graph> {
    let wrapped = rewrite(graph, |r, node, operands| {
        let rank = operands.first().map_or(0, |&x| r.rank(x));
        let (perm, op) = match (node.op.in_layout(layout), resize_layout(&node.op, rank, layout)) {
            (Some((own, op)), _) => (own.transpose_to(layout, rank), Some(op)),
            (_, Some(own)) => (own.transpose_to(layout, rank), node.op.permuted(&own.transpose_to(layout, rank))),
            _ => return Ok(None),
        };
        op.map(|op| transposed(r, op, operands, 1, &perm)).transpose()
    })?;
    let chosen = choose(&wrapped, layout);
    rewrite(&wrapped, |r, node, operands| {
        let Some(perm) = node.results.first().and_then(|result| chosen[result.index()].as_ref()) else {
            return Ok(None);
        };
        node.op.permuted(perm).map(|op| transposed(r, op, operands, operands.len(), perm)).transpose()
    })
}

/// Runs `op` with the first `count` operands transposed, and transposes its result back.
fn transposed(r: &Rewriter, op: Prim, operands: &[ValueId], count: usize, perm: &[usize]) -> Result<ValueId> {
    let mut operands = operands.to_vec();
    for operand in operands[..count].iter_mut().filter(|operand| r.rank(**operand) == perm.len()) {
        *operand = r.transpose(*operand, perm)?;
    }
    r.transpose(r.emit(op, &operands)?, &inverse(perm))
}

/// Resizing takes any axes, but runtimes only resize the spatial axes of their own layout.
fn resize_layout(op: &Prim, rank: usize, preferred: Layout) -> Option<Layout> {
    let (Prim::Resize(resize), 4) = (op, rank) else { return None };
    let layouts = [preferred, Layout::ChannelsFirst, Layout::ChannelsLast];
    layouts.into_iter().find(|layout| resize.axes.iter().all(|resized| layout.spatial_axes(4).contains(&resized.axis)))
}

fn identity(rank: usize) -> Perm {
    (0..rank).collect()
}

struct Regions<'a> {
    graph: &'a Graph,
    /// For the result of each op that works in any order, a value that stands for its region.
    region: Vec<Option<ValueId>>,
    users: Vec<Vec<&'a Node>>,
    /// The order that each value is computed in, once its region has chosen one.
    chosen: Vec<Option<Perm>>,
}

fn choose(graph: &Graph, layout: Layout) -> Vec<Option<Perm>> {
    let count = graph.value_count();
    let live = graph.live_nodes();
    let mut regions =
        Regions { graph, region: vec![None; count], users: vec![vec![]; count], chosen: vec![None; count] };
    let mut flexible = Vec::new();
    for &node in &live {
        node.operands.iter().for_each(|operand| regions.users[operand.index()].push(node));
        let [result] = node.results[..] else { continue };
        let rank = graph.ty(result).rank();
        if rank > 1 && node.op.permuted(&identity(rank)).is_some() && resize_layout(&node.op, rank, layout).is_none() {
            regions.region[result.index()] = Some(result);
            node.operands.iter().for_each(|&operand| regions.join(result, operand));
            flexible.push(node);
        }
    }
    let mut members = BTreeMap::<Option<ValueId>, Vec<&Node>>::new();
    flexible.into_iter().for_each(|node| members.entry(regions.find(node.results[0])).or_default().push(node));
    let ports: BTreeSet<ValueId> = graph.inputs.iter().chain(&graph.outputs).map(|port| port.value).collect();
    for nodes in members.values() {
        let border = regions.border(nodes);
        let candidates: BTreeSet<&Perm> = border.iter().map(|(_, perm)| perm).collect();
        let cost = |perm: &&Perm| {
            let moves = |(value, wanted): &&(ValueId, Perm)| {
                !Transpose::keeps_order(&permute(&inverse(perm), wanted), &permute(&graph.ty(*value).dims, perm))
            };
            let turned = || border.iter().filter(|(_, wanted)| wanted != *perm);
            // Among equals, transposes go to the inputs and outputs.
            (
                border.iter().filter(moves).count(),
                turned().count(),
                turned().filter(|(value, _)| !ports.contains(value)).count(),
            )
        };
        let best = candidates.into_iter().min_by_key(cost).filter(|perm| !perm.is_sorted());
        nodes.iter().for_each(|node| regions.chosen[node.results[0].index()] = best.cloned());
    }
    regions.chosen
}

impl Regions<'_> {
    fn find(&mut self, mut value: ValueId) -> Option<ValueId> {
        loop {
            let parent = self.region[value.index()]?;
            if parent == value {
                return Some(value);
            }
            self.region[value.index()] = self.region[parent.index()];
            value = parent;
        }
    }

    fn join(&mut self, a: ValueId, b: ValueId) {
        if let (Some(a), Some(b)) = (self.find(a), self.find(b)) {
            self.region[a.max(b).index()] = Some(a.min(b));
        }
    }

    fn order_of(&self, value: ValueId) -> Perm {
        self.chosen[value.index()].clone().unwrap_or_else(|| identity(self.graph.ty(value).rank()))
    }

    /// Each value that enters or leaves a region, with each order in which the other side has or wants it.
    fn border(&self, nodes: &[&Node]) -> BTreeSet<(ValueId, Perm)> {
        let graph = self.graph;
        let mut border = BTreeSet::new();
        for node in nodes {
            let result = node.results[0];
            let rank = graph.ty(node.results[0]).rank();
            let enters = |&&value: &&ValueId| {
                self.region[value.index()].is_none()
                    && graph.constant(value).is_none()
                    && graph.ty(value).rank() == rank
            };
            border.extend(node.operands.iter().filter(enters).map(|&value| match graph.producer(value) {
                Some(Node { op: Prim::Transpose(op), operands, .. }) => {
                    (value, permute(&inverse(&op.perm), &self.order_of(operands[0])))
                }
                _ => (value, identity(rank)),
            }));
            for user in &self.users[result.index()] {
                match (&user.op, user.results.first()) {
                    (_, Some(used)) if self.region[used.index()].is_some() => {}
                    (Prim::Transpose(op), Some(used)) => {
                        let onward = self.users[used.index()]
                            .iter()
                            .filter_map(|next| self.chosen[next.results.first()?.index()].clone());
                        border.insert((result, permute(&op.perm, &onward.max().unwrap_or_else(|| identity(rank)))));
                    }
                    _ => drop(border.insert((result, identity(rank)))),
                }
            }
            if graph.outputs.iter().any(|port| port.value == result) {
                border.insert((result, identity(rank)));
            }
        }
        border
    }
}
