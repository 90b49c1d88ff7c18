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

/// How surely a value is a position. The later kind is the stronger.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Kind {
    /// Data that is multiplied by a position, or added up along a free size. It may be a coordinate, such as a share of
    /// a width, or features, such as interpolated pixels. So arithmetic leaves it exact, and a layer of weights
    /// does not.
    Scaled,
    Position,
}

/// The values of one graph that must not be rounded.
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

    /// For a region, `index_sources` holds the outputs that become indices, and `kinds` the inputs that are positions.
    fn seeded(graph: &Graph, index_sources: HashSet<ValueId>, mut kinds: HashMap<ValueId, Kind>) -> Self {
        // Follow indices backwards to the floats that they are made of.
        let index_sources = lead_to_indices(graph, index_sources);
        let inputs = graph.inputs.iter().map(|port| port.value);
        let integer_inputs = inputs.filter(|&input| is_index_type(graph.ty(input).dtype));
        kinds.extend(index_sources.iter().copied().chain(integer_inputs).map(|value| (value, Kind::Position)));

        // Then follow all positions forwards.
        let mut positions = Self { kinds, regions: HashMap::new() };
        for node in graph.live_nodes().into_iter().filter(|node| !node.results.is_empty()) {
            if !mixes_features(graph, node) {
                let tables = node.operands.iter().filter(|&&operand| is_table(graph, operand));
                positions.kinds.extend(tables.map(|&table| (table, Kind::Position)));
            }
            for region in node.op.regions() {
                positions.enter(node, region, &index_sources);
            }
            for &result in &node.results {
                positions.mark(result, positions.inherited(graph, node).max(intrinsic_kind(graph, node, result)));
            }
        }
        positions
    }

    fn kind(&self, value: ValueId) -> Option<Kind> {
        self.kinds.get(&value).copied()
    }

    /// Raises a value to `kind`, unless it has a stronger one.
    fn mark(&mut self, value: ValueId, kind: Option<Kind>) {
        if let Some(strongest) = kind.max(self.kind(value)) {
            self.kinds.insert(value, strongest);
        }
    }

    /// Finds the positions in one of a node's regions, and marks the node's results as that region's outputs are.
    fn enter(&mut self, node: &Node, region: &Graph, index_sources: &HashSet<ValueId>) {
        let input_kinds =
            paired(&region.inputs, &node.operands).filter_map(|(input, operand)| Some((input, self.kind(operand)?)));
        let in_region = Self::seeded(region, outputs_for(node, region, index_sources), input_kinds.collect());
        for (output, result) in paired(&region.outputs, &node.results) {
            self.mark(result, in_region.kind(output));
        }
        self.regions.entry(node.results[0]).or_default().push(in_region);
    }

    /// What a node's results are, by what its operands are.
    fn inherited(&self, graph: &Graph, node: &Node) -> Option<Kind> {
        let operands = carried_operands(node);
        let strongest = operands.iter().filter_map(|&operand| self.kind(operand)).max()?;
        let has_no_data = operands.iter().all(|&x| graph.constant(x).is_some() || self.kind(x) == Some(Kind::Position));
        match &node.op {
            _ if mixes_features(graph, node) || graph.ty(node.results[0]).dtype == DType::Bool => None,
            Prim::If(_) | Prim::While(_) | Prim::Softmax(_) => None,
            Prim::Binary(Binary::Mul | Binary::Div) | Prim::MatMul(_) if !has_no_data => Some(Kind::Scaled),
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
    pub fn in_region(&self, node: &Node, region: &Graph) -> Option<&Self> {
        let index = node.op.regions().into_iter().position(|other| std::ptr::eq(other, region))?;
        self.regions.get(node.results.first()?)?.get(index)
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
        Prim::Fourier(_) | Prim::Quantize(_) | Prim::Dequantize(_) | Prim::Attention(_) | Prim::RmsNorm(_) => true,
        _ => false,
    }
}

/// The operands that a node's results are made of, as against those that only choose among them.
fn carried_operands(node: &Node) -> Vec<ValueId> {
    match node.op {
        Prim::Gather(_) | Prim::GatherNd(_) => vec![node.operands[0]],
        Prim::Scatter(_) => vec![node.operands[0], node.operands[2]],
        Prim::Select(_) => node.operands[1..].to_vec(),
        _ => node.operands.clone(),
    }
}

/// What a result is, whatever the node's operands are.
fn intrinsic_kind(graph: &Graph, node: &Node, result: ValueId) -> Option<Kind> {
    let is_index = is_index_type(graph.ty(result).dtype);
    let is_free = |axis: usize| graph.ty(node.operands[0]).dims[axis].known().is_none();
    let sums_along_free_axis = match &node.op {
        Prim::Sizes(_) | Prim::Iota(_) | Prim::ArgReduce(_) | Prim::NonZero(_) => false,
        Prim::TopK(_) | Prim::Unique(_) | Prim::Suppress(_) => false,
        Prim::Reduce(op) if op.kind == Reduction::Sum => op.axes.iter().copied().any(is_free),
        Prim::CumSum(op) => is_free(op.axis),
        // The ops above count or index. No other makes a position by itself.
        _ => return None,
    };
    if is_index { Some(Kind::Position) } else { sums_along_free_axis.then_some(Kind::Scaled) }
}

/// Whether a value is a constant table of positions. With fixed sizes, a grid of coordinates is folded to one.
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

/// The outputs of a region that give those of the node's results that are among `values`.
fn outputs_for(node: &Node, region: &Graph, values: &HashSet<ValueId>) -> HashSet<ValueId> {
    let pairs = paired(&region.outputs, &node.results);
    pairs.filter(|(_, result)| values.contains(result)).map(|(output, _)| output).collect()
}

/// Whether a value is gathered from a constant vector, as a forest's thresholds are. What is compared with those picks
/// the next node.
fn is_looked_up(graph: &Graph, value: ValueId) -> bool {
    let gather = graph.producer(value).filter(|node| matches!(node.op, Prim::Gather(_)));
    gather.and_then(|node| graph.constant(node.operands[0])).is_some_and(|table| table.shape().len() == 1)
}

/// Adds to `index_sources` the floats that become indices or boxes, back to the layers that predict them.
fn lead_to_indices(graph: &Graph, mut index_sources: HashSet<ValueId>) -> HashSet<ValueId> {
    for node in graph.live_nodes().into_iter().rev() {
        let gives_a_source = node.results.iter().any(|result| index_sources.contains(result));
        let operands = match &node.op {
            Prim::Cast(cast) if is_index_type(cast.to) => vec![node.operands[0]],
            Prim::Suppress(_) => vec![node.operands[0]],
            Prim::Binary(Binary::Less) if is_looked_up(graph, node.operands[0]) => node.operands.clone(),
            Prim::If(_) | Prim::While(_) => lead_through_regions(node, &index_sources),
            _ if gives_a_source && !mixes_features(graph, node) => carried_operands(node),
            _ => vec![],
        };
        // Constants are left out, since nodes that have nothing else in common share one such as 1.
        let is_float_variable = |&value: &ValueId| graph.ty(value).dtype.is_float() && graph.constant(value).is_none();
        index_sources.extend(operands.into_iter().filter(is_float_variable));
    }
    index_sources
}

/// The operands of a branch or a loop that become indices, in its regions or after it.
fn lead_through_regions(node: &Node, index_sources: &HashSet<ValueId>) -> Vec<ValueId> {
    let mut operands = Vec::new();
    for region in node.op.regions() {
        let sources_in_region = lead_to_indices(region, outputs_for(node, region, index_sources));
        for (input, operand) in paired(&region.inputs, &node.operands) {
            if sources_in_region.contains(&input) {
                operands.push(operand);
            }
        }
    }
    operands
}
