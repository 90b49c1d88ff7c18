//! Finds the floats that are sizes, indices or coordinates, which are never rounded. An index that is a step off picks
//! another element, and a range that holds at the samples' sizes does not hold at others.
//!
//! They are known by where they go, as to a cast that makes indices of them, or by where they come from.

use std::collections::{HashMap, HashSet};

use tensorlathe_ir::prim::{Binary, Prim, Reduction, Unary};
use tensorlathe_ir::{DType, Graph, Node, Port, ValueId};

/// A product with no longer an inner size than this transforms coordinates. A longer one mixes features.
const MOST_COORDINATES: i64 = 4;
/// A constant that holds this many different whole numbers and halves, and nothing else, is a table of positions.
const FEWEST_IN_A_TABLE: usize = 8;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Kind {
    /// Data that is multiplied by a position, or added up along a free size. It may be a coordinate, such as a share of
    /// a width, or features, such as interpolated pixels. So arithmetic leaves it exact, and a layer of weights
    /// does not.
    Scaled,
    Position,
}

#[derive(Default)]
pub struct Positions {
    kinds: HashMap<ValueId, Kind>,
    /// Those of each region of a branch or a loop, by its first result.
    regions: HashMap<ValueId, Vec<Positions>>,
}

impl Positions {
    pub fn of(graph: &Graph) -> Self {
        Self::seeded(graph, HashSet::new(), HashMap::new())
    }

    /// For a region, `wanted` holds the outputs that become indices, and `kinds` the inputs that are positions.
    fn seeded(graph: &Graph, wanted: HashSet<ValueId>, mut kinds: HashMap<ValueId, Kind>) -> Self {
        let nodes = graph.live_nodes();
        let wanted = lead_to_indices(graph, wanted);
        let integer_inputs = graph.inputs.iter().map(|port| port.value).filter(|&x| is_index_type(graph.ty(x).dtype));
        kinds.extend(wanted.iter().copied().chain(integer_inputs).map(|value| (value, Kind::Position)));
        let mut positions = Self { kinds, regions: HashMap::new() };
        for node in nodes.into_iter().filter(|node| !node.results.is_empty()) {
            if !mixes_features(graph, node) {
                let tables = node.operands.iter().filter(|&&operand| is_table(graph, operand));
                positions.kinds.extend(tables.map(|&table| (table, Kind::Position)));
            }
            for region in node.op.regions() {
                positions.enter(node, region, &wanted);
            }
            for &result in &node.results {
                positions.mark(result, positions.inherited(graph, node).max(started(graph, node, result)));
            }
        }
        positions
    }

    fn kind(&self, value: ValueId) -> Option<Kind> {
        self.kinds.get(&value).copied()
    }

    fn mark(&mut self, value: ValueId, kind: Option<Kind>) {
        self.kinds.extend(kind.max(self.kind(value)).map(|kind| (value, kind)));
    }

    fn enter(&mut self, node: &Node, region: &Graph, wanted: &HashSet<ValueId>) {
        let given =
            paired(&region.inputs, &node.operands).filter_map(|(inner, outer)| Some((inner, self.kind(outer)?)));
        let inside = Self::seeded(region, wanted_of(node, region, wanted), given.collect());
        paired(&region.outputs, &node.results).for_each(|(inner, outer)| self.mark(outer, inside.kind(inner)));
        self.regions.entry(node.results[0]).or_default().push(inside);
    }

    /// What a node's results are, by what its operands are.
    fn inherited(&self, graph: &Graph, node: &Node) -> Option<Kind> {
        let operands = carried(node);
        let strongest = operands.iter().filter_map(|&operand| self.kind(operand)).max()?;
        let is_pure = operands.iter().all(|&x| graph.constant(x).is_some() || self.kind(x) == Some(Kind::Position));
        match &node.op {
            _ if mixes_features(graph, node) || graph.ty(node.results[0]).dtype == DType::Bool => None,
            Prim::If(_) | Prim::While(_) | Prim::Softmax(_) => None,
            Prim::Binary(Binary::Mul | Binary::Div) | Prim::MatMul(_) if !is_pure => Some(Kind::Scaled),
            Prim::Unary(Unary::Neg | Unary::Abs | Unary::Floor | Unary::Ceil | Unary::Round) => Some(strongest),
            Prim::Unary(Unary::Sqrt | Unary::Rsqrt | Unary::Exp | Unary::Log | Unary::Relu) => {
                Some(strongest).filter(|&kind| kind == Kind::Position)
            }
            // The others are bounded, as the sine of a position is, or are activations.
            Prim::Unary(_) => None,
            _ => Some(strongest),
        }
    }

    /// Whether a value must not be rounded.
    pub fn contains(&self, value: ValueId) -> bool {
        self.kinds.contains_key(&value)
    }

    /// Whether rounding an operand of a node would round a position.
    pub fn are_read_by(&self, graph: &Graph, node: &Node) -> bool {
        let least = if mixes_features(graph, node) { Kind::Position } else { Kind::Scaled };
        node.operands.iter().any(|&x| graph.ty(x).dtype.is_float() && self.kind(x) >= Some(least))
    }

    /// Whether a node must compute in float.
    pub fn keep_in_float(&self, graph: &Graph, node: &Node) -> bool {
        self.are_read_by(graph, node) || node.results.iter().any(|&result| self.contains(result))
    }

    /// Whether a node's constants are positions, or what positions are measured by, and not weights.
    pub fn are_constants_of(&self, graph: &Graph, node: &Node) -> bool {
        let compares = matches!(node.op, Prim::Binary(op) if op.compares());
        compares || (self.keep_in_float(graph, node) && !mixes_features(graph, node))
    }

    /// Those in one of a node's regions.
    pub fn inside(&self, node: &Node, region: &Graph) -> Option<&Self> {
        let at = node.op.regions().into_iter().position(|other| std::ptr::eq(other, region))?;
        self.regions.get(node.results.first()?)?.get(at)
    }
}

/// Pictures and sound come as narrower integers.
fn is_index_type(dtype: DType) -> bool {
    dtype.is_integer() && dtype.size() >= 4
}

/// Whether a node is a layer of a network, whose result is of another kind than its operands.
fn mixes_features(graph: &Graph, node: &Node) -> bool {
    match node.op {
        Prim::MatMul(_) => {
            let inner = graph.ty(node.operands[0]).dims.last().and_then(|size| size.known());
            inner.is_none_or(|size| size > MOST_COORDINATES)
        }
        Prim::Conv(_) | Prim::ConvTranspose(_) | Prim::LayerNorm(_) | Prim::Fused(_) => true,
        Prim::Fourier(_) | Prim::Quantize(_) | Prim::Dequantize(_) => true,
        _ => false,
    }
}

/// The operands that a node's results are made of, as against those that only choose among them.
fn carried(node: &Node) -> Vec<ValueId> {
    match node.op {
        Prim::Gather(_) | Prim::GatherNd(_) => vec![node.operands[0]],
        Prim::Scatter(_) => vec![node.operands[0], node.operands[2]],
        Prim::Select(_) => node.operands[1..].to_vec(),
        _ => node.operands.clone(),
    }
}

/// What a result is, whatever the node's operands are.
fn started(graph: &Graph, node: &Node, result: ValueId) -> Option<Kind> {
    let is_index = is_index_type(graph.ty(result).dtype);
    let is_free = |axis: usize| graph.ty(node.operands[0]).dims[axis].known().is_none();
    let sum =
        |has_free_length: bool| if is_index { Some(Kind::Position) } else { has_free_length.then_some(Kind::Scaled) };
    match &node.op {
        Prim::Sizes(_) | Prim::Iota(_) | Prim::ArgReduce(_) | Prim::NonZero(_) => is_index.then_some(Kind::Position),
        Prim::TopK(_) | Prim::Unique(_) | Prim::Suppress(_) => is_index.then_some(Kind::Position),
        Prim::Reduce(op) if op.kind == Reduction::Sum => sum(op.axes.iter().copied().any(is_free)),
        Prim::CumSum(op) => sum(is_free(op.axis)),
        _ => None,
    }
}

/// With fixed sizes, a grid of coordinates has been folded to a constant.
fn is_table(graph: &Graph, value: ValueId) -> bool {
    let constant = graph.constant(value).filter(|table| table.dtype() == DType::F32 && table.stored_form().is_none());
    let Some(Ok(tensor)) = constant.map(|table| table.tensor()) else { return false };
    let mut distinct = HashSet::new();
    for &x in tensor.words::<f32>() {
        if (2.0 * x).fract() != 0.0 {
            return false;
        }
        if distinct.len() < FEWEST_IN_A_TABLE {
            distinct.insert(x.to_bits());
        }
    }
    distinct.len() >= FEWEST_IN_A_TABLE
}

/// A region's ports, each with the node's value for it. Only a condition, which comes first, has no partner.
fn paired<'a>(ports: &'a [Port], values: &'a [ValueId]) -> impl Iterator<Item = (ValueId, ValueId)> + 'a {
    ports.iter().rev().map(|port| port.value).zip(values.iter().rev().copied())
}

fn wanted_of(node: &Node, region: &Graph, wanted: &HashSet<ValueId>) -> HashSet<ValueId> {
    paired(&region.outputs, &node.results).filter(|(_, outer)| wanted.contains(outer)).map(|(inner, _)| inner).collect()
}

/// Adds to `wanted` the floats that become indices or boxes, back to the layers that predict them.
fn lead_to_indices(graph: &Graph, mut wanted: HashSet<ValueId>) -> HashSet<ValueId> {
    for node in graph.live_nodes().into_iter().rev() {
        let is_wanted = node.results.iter().any(|result| wanted.contains(result));
        let sources = match &node.op {
            Prim::Cast(cast) if is_index_type(cast.to) => vec![node.operands[0]],
            Prim::Suppress(_) => vec![node.operands[0]],
            Prim::If(_) | Prim::While(_) => {
                let mut sources = Vec::new();
                for region in node.op.regions() {
                    let inside = lead_to_indices(region, wanted_of(node, region, &wanted));
                    let used = paired(&region.inputs, &node.operands).filter(|(inner, _)| inside.contains(inner));
                    sources.extend(used.map(|(_, outer)| outer));
                }
                sources
            }
            _ if is_wanted && !mixes_features(graph, node) => carried(node),
            _ => vec![],
        };
        // Nodes that have nothing else in common share a constant such as 1.
        wanted.extend(sources.into_iter().filter(|&x| graph.ty(x).dtype.is_float() && graph.constant(x).is_none()));
    }
    wanted
}
