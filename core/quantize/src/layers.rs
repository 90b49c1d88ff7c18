//! Which nodes are quantized, and which tensors share a scale and a zero point.
//!
//! A layer is the nodes that come from one source node. It is what the user keeps in float, and what a report lists.

use std::collections::{HashMap, HashSet};

use tensorlathe_format::{IntegerKernel, KernelQuery};
use tensorlathe_ir::prim::{Activation, Binary, Interpolation, Prim, Reduction, Unary};
use tensorlathe_ir::{DType, Graph, Node, Quantization, ValueId};
use tensorlathe_passes::quantized::only_moves;

use crate::masks::Masks;
use crate::positions::Positions;
use crate::recurrent::{ALL_OUTPUTS, LAST_CELL, LAST_OUTPUT, RecurrentLayer};
use crate::scheme::{Recurrence, Role, Scheme};
use crate::{formulas, sums, weights};

/// What can be decided of a graph's quantization without running it.
pub struct Layers<'a> {
    pub graph: &'a Graph,
    pub scheme: Scheme,
    /// The live ones, in running order.
    pub nodes: Vec<&'a Node>,
    /// By a node's first result.
    roles: HashMap<ValueId, Role>,
    /// For a value that shares another's quantization, that other. See `leader`.
    leaders: HashMap<ValueId, ValueId>,
    /// Sums and products, with the activation that a kernel applies before it rounds.
    absorbed: HashMap<ValueId, &'a Node>,
    /// By a value's index.
    pub consumers: Vec<Vec<&'a Node>>,
    names: HashMap<ValueId, String>,
    pub masks: Masks,
    pub positions: Positions,
    /// The results that stay in float, lest a sum overflow.
    pub long_sums: HashSet<ValueId>,
    /// The results inside formulas, which a device's target takes whole.
    pub in_formulas: HashSet<ValueId>,
}

impl<'a> Layers<'a> {
    pub fn new(graph: &'a Graph, scheme: Scheme) -> Self {
        let nodes = graph.live_nodes();
        let mut layers = Self {
            graph,
            scheme,
            consumers: consumers_of(graph, &nodes),
            names: tensor_names(graph, &nodes),
            nodes,
            positions: Positions::of(graph),
            roles: HashMap::new(),
            leaders: HashMap::new(),
            absorbed: HashMap::new(),
            masks: Masks::default(),
            long_sums: HashSet::new(),
            in_formulas: HashSet::new(),
        };
        if scheme.mode.needs_ranges() && !scheme.only_products {
            layers.masks = Masks::of(&layers);
            layers.long_sums = sums::too_long(&layers);
            if scheme.profile.is_some() {
                layers.in_formulas = formulas::unrounded(&layers);
            }
        }
        let producers: Vec<&Node> = layers.producers().collect();
        for &node in &producers {
            if let Some(role) = layers.choose_role(node) {
                layers.roles.insert(node.results[0], role);
            }
        }
        if !scheme.only_products {
            for &node in &producers {
                layers.share_quantizations(node);
            }
        }
        layers
    }

    /// The nodes that have results.
    pub fn producers(&self) -> impl DoubleEndedIterator<Item = &'a Node> {
        self.nodes.iter().copied().filter(|node| !node.results.is_empty())
    }

    /// A node that does not become an integer op may still have its weights stored in fewer bits.
    fn choose_role(&self, node: &Node) -> Option<Role> {
        if self.scheme.mode.needs_ranges()
            && let Some(role) = self.integer_role(node)
            && (role == Role::Weighted || !self.scheme.only_products)
            && !self.needs_floats(node)
        {
            return Some(role);
        }
        weights::can_shrink(self.graph, &self.positions, node, self.scheme).then_some(Role::Stored)
    }

    /// Whether rounding a node's tensors would do more harm than noise.
    fn needs_floats(&self, node: &Node) -> bool {
        node.operands.iter().chain(&node.results).any(|value| self.masks.in_float.contains(value))
            || self.would_round_positions(node)
            || self.long_sums.contains(&node.results[0])
            || self.in_formulas.contains(&node.results[0])
    }

    /// Whether an integer op for a node would round positions: in its tensors, or inside its kernel.
    pub fn would_round_positions(&self, node: &Node) -> bool {
        if let Prim::Resize(resize) = &node.op
            && self.scheme.target.resizes_inexactly(resize, &self.graph.ty(node.operands[0]).dims)
        {
            return true;
        }
        self.positions.keep_in_float(self.graph, node)
    }

    pub fn role(&self, node: &Node) -> Option<&Role> {
        self.roles.get(node.results.first()?)
    }

    /// The nodes that are quantized unless they are kept in float.
    pub fn members(&self) -> impl Iterator<Item = (&'a Node, &Role)> {
        self.nodes.iter().filter_map(|&node| Some((node, self.role(node)?)))
    }

    /// The members whose tensors are rounded, and not only their constants.
    pub fn integer_nodes(&self) -> impl Iterator<Item = &'a Node> {
        self.nodes.iter().copied().filter(|node| self.is_integer_node(node))
    }

    pub fn is_integer_node(&self, node: &Node) -> bool {
        self.role(node).is_some_and(|role| *role != Role::Stored)
    }

    /// Whether an integer node's result is rounded. Among float ops, a matmul's is not, if the runtime can do without.
    pub fn rounds_result(&self, node: &Node) -> bool {
        let gives_floats = matches!(node.op, Prim::MatMul(_)) && self.scheme.kernels().matmuls_give_floats;
        !(self.scheme.only_products && gives_floats)
    }

    /// The name of a node's layer. A node that an activation absorbs belongs to that activation's.
    pub fn layer_of(&self, node: &'a Node) -> &'a str {
        match node.results.first().and_then(|result| self.absorbed.get(result)) {
            Some(activation) => &activation.origin,
            None => &node.origin,
        }
    }

    /// Each layer's name and last node, in order.
    pub fn ends(&self) -> Vec<(&'a str, &'a Node)> {
        let mut ends = vec![];
        let mut seen = HashSet::new();
        for &node in self.nodes.iter().rev().filter(|node| self.role(node).is_some()) {
            let name = self.layer_of(node);
            if seen.insert(name) {
                ends.push((name, node));
            }
        }
        ends.reverse();
        ends
    }

    /// The name that recipes and reports have for a tensor.
    pub fn name(&self, value: ValueId) -> &str {
        self.names.get(&value).map_or("", String::as_str)
    }

    /// The source node in a tensor's name, if the tensor is not that node's last.
    pub fn origin_of_inner(name: &str) -> Option<&str> {
        let (origin, number) = name.rsplit_once('#')?;
        number.parse::<usize>().is_ok().then_some(origin)
    }

    pub fn is_float(&self, value: ValueId) -> bool {
        self.graph.ty(value).dtype == DType::F32
    }

    /// Whether a value goes into an activation inside one kernel, and so is never rounded.
    pub fn is_absorbed(&self, value: ValueId) -> bool {
        self.absorbed.contains_key(&value)
    }

    /// The one node that reads a value, unless the value is also an output.
    fn sole_consumer(&self, value: ValueId) -> Option<&'a Node> {
        match self.consumers[value.index()][..] {
            [consumer] if !self.is_output(value) => Some(consumer),
            _ => None,
        }
    }

    pub fn is_output(&self, value: ValueId) -> bool {
        self.graph.outputs.iter().any(|port| port.value == value)
    }

    /// The value whose range decides this one's quantization, which may be itself.
    pub fn leader(&self, mut value: ValueId) -> ValueId {
        while let Some(&next) = self.leaders.get(&value) {
            value = next;
        }
        value
    }

    /// The quantization that a leader has whatever is measured: the one that its op must have, or that the model gives.
    pub fn given_quantization(&self, value: ValueId) -> Option<Quantization> {
        if let Some(Role::Fixed(quantization)) = self.roles.get(&value) {
            return Some(quantization.clone());
        }
        let converts = |node: &&Node| matches!(node.op, Prim::Quantize(_) | Prim::Dequantize(_));
        let conversion = self.graph.producer(value).filter(converts).or(self.sole_consumer(value).filter(converts))?;
        let scale = self.graph.constant(conversion.operands[1])?;
        let zero_point = self.graph.constant(conversion.operands[2])?;
        Quantization::of(scale, zero_point).filter(Quantization::is_single)?.in_dtype(self.scheme.dtype())
    }

    /// The tensors whose values calibration looks at, in ascending order.
    pub fn watched(&self) -> Vec<ValueId> {
        let of_nodes = self.integer_nodes().flat_map(|node| {
            node.operands.iter().chain(node.results.iter().filter(move |_| self.rounds_result(node))).copied()
        });
        let ports = self.graph.given_inputs().iter().chain(self.graph.given_outputs());
        let of_ports = ports.filter(|_| !self.scheme.only_products).map(|port| port.value);
        let mut values: Vec<ValueId> = of_nodes.chain(of_ports).flat_map(|value| [value, self.leader(value)]).collect();
        values.retain(|&value| self.is_float(value) && !self.is_constant(value) && !self.is_absorbed(value));
        values.sort_unstable();
        values.dedup();
        values
    }

    fn is_constant(&self, value: ValueId) -> bool {
        self.graph.constant(value).is_some()
    }

    /// Whether a node only moves or picks elements, and so works on quantized ones as they are.
    pub fn moves(&self, node: &Node) -> bool {
        only_moves(&node.op, node.operands.get(1).and_then(|&fill| self.graph.splat(fill)))
    }

    /// Whether a convolution or a matmul applies constants to its first operand.
    pub fn has_weights(&self, node: &Node) -> bool {
        self.variables(node) == node.operands[..1]
    }

    /// The role that a node has as an integer op, if the target has a kernel for it.
    pub fn integer_role(&self, node: &Node) -> Option<Role> {
        if !self.is_float(node.results[0]) {
            return None;
        }
        if let Some(layer) = RecurrentLayer::of(&node.op, &node.operands) {
            let has_weights = layer.parameters().all(|parameter| self.is_constant(parameter));
            return (has_weights && self.scheme.recurrence != Recurrence::Float).then_some(Role::Recurrent);
        }
        let is_linear = matches!(node.op, Prim::Conv(_) | Prim::ConvTranspose(_) | Prim::MatMul(_));
        let weight_rank = (is_linear && self.has_weights(node)).then(|| self.graph.ty(node.operands[1]).rank());
        let role = match &node.op {
            Prim::Conv(_) | Prim::ConvTranspose(_) if weight_rank.is_some() => Role::Weighted,
            Prim::MatMul(_) if weight_rank == Some(2) => Role::Weighted,
            Prim::MatMul(op) if node.operands.len() == 2 && op.activation == Activation::None => Role::Free,
            Prim::Gather(_) if self.is_constant(node.operands[0]) && self.scheme.has_8_bit_activations() => {
                Role::Lookup
            }
            _ if self.moves(node) => return None,
            Prim::Binary(Binary::Add | Binary::Sub | Binary::Mul | Binary::PRelu) => Role::Free,
            Prim::Binary(Binary::Max | Binary::Min) | Prim::Concat(_) => Role::Joins,
            Prim::Pad(_) if self.masks.padded.contains(&node.results[0]) => Role::Keeps,
            Prim::Pad(_) => Role::Joins,
            Prim::Pool(_) if self.scheme.kernels().pools_keep_quantization => Role::Keeps,
            Prim::Pool(_) | Prim::Softmax(_) => Role::Free,
            Prim::Resize(op) if op.interpolation == Interpolation::Linear => Role::Keeps,
            Prim::Reduce(op) if op.kind != Reduction::Prod => Role::Free,
            Prim::Unary(op) if is_quantizable(*op) => Role::Free,
            _ => return None,
        };
        let query = KernelQuery { op: &node.op, weight_rank, dtype: self.scheme.dtype() };
        match self.scheme.target.integer_kernel(&query) {
            IntegerKernel::Missing => None,
            IntegerKernel::FixedQuantization(quantization) => Some(Role::Fixed(quantization)),
            IntegerKernel::AnyQuantization => Some(role),
        }
    }

    /// The integer LSTM whose last cell a value is. The range of that value must hold the cells of all steps.
    pub fn lstm_of_cell(&self, value: ValueId) -> Option<&'a Node> {
        let node = self.graph.producer(value)?;
        (node.results.get(LAST_CELL) == Some(&value) && self.role(node) == Some(&Role::Recurrent)).then_some(node)
    }

    /// A node's operands that are not constants.
    pub fn variables(&self, node: &Node) -> Vec<ValueId> {
        node.operands.iter().copied().filter(|&operand| !self.is_constant(operand)).collect()
    }

    /// Notes which of a node's tensors have no quantization of their own. The nodes must come in running order.
    fn share_quantizations(&mut self, node: &'a Node) {
        let result = node.results[0];
        match self.role(node) {
            Some(Role::Free) if matches!(node.op, Prim::Binary(Binary::Add | Binary::Sub | Binary::Mul)) => {
                if let Some(activation) = self.sole_consumer(result)
                    && matches!(activation.op, Prim::Unary(Unary::Relu | Unary::Relu6))
                    && self.role(activation).is_some()
                {
                    self.absorbed.insert(result, activation);
                }
            }
            Some(Role::Keeps | Role::Lookup) => {
                self.leaders.insert(result, node.operands[0]);
            }
            Some(Role::Recurrent) => {
                self.leaders.insert(node.results[LAST_OUTPUT], node.results[ALL_OUTPUTS]);
            }
            None if self.moves(node) => {
                self.leaders.insert(result, node.operands[0]);
            }
            Some(Role::Joins) => {
                for operand in self.variables(node) {
                    self.follow_join(operand, node);
                }
            }
            _ => {}
        }
    }

    /// A tensor that nothing but a join reads is computed with the quantization that the join wants.
    fn follow_join(&mut self, operand: ValueId, join: &Node) {
        // Go back to the tensor that the operand takes its quantization from.
        let mut source = operand;
        while let Some(&leader) = self.leaders.get(&source)
            && leader < source
            && self.sole_consumer(source).is_some()
        {
            source = leader;
        }
        // A recurrent layer reads its results too.
        let is_fed_back = self.graph.producer(source).and_then(|node| self.role(node)) == Some(&Role::Recurrent);
        let is_free = self.given_quantization(source).is_none() && !self.is_constant(source) && !is_fed_back;
        if is_free && self.sole_consumer(source).is_some() && self.only_clips(source, join) {
            self.leaders.insert(source, join.results[0]);
        }
    }

    /// Whether clipping a value to the range of a later node's result leaves that result as it is.
    fn only_clips(&self, mut value: ValueId, join: &Node) -> bool {
        while let Some(consumer) = self.sole_consumer(value).filter(|consumer| !std::ptr::eq(*consumer, join)) {
            if !self.moves(consumer) {
                return false;
            }
            value = consumer.results[0];
        }
        true
    }
}

/// The nodes that read each value, from the last to the first.
fn consumers_of<'a>(graph: &Graph, nodes: &[&'a Node]) -> Vec<Vec<&'a Node>> {
    let mut consumers = vec![vec![]; graph.value_count()];
    for &node in nodes.iter().rev() {
        for operand in &node.operands {
            consumers[operand.index()].push(node);
        }
    }
    consumers
}

/// An input has its port's name, and a source node's last tensor has that node's. The tensors before that are numbered
/// backwards, as in `node#1`. Saved recipes depend on these names.
fn tensor_names(graph: &Graph, nodes: &[&Node]) -> HashMap<ValueId, String> {
    let mut names: HashMap<_, _> = graph.inputs.iter().map(|port| (port.value, port.name.clone())).collect();
    let mut uses: HashMap<&str, usize> = graph.inputs.iter().map(|port| (&*port.name, 1)).collect();
    for node in nodes.iter().rev().filter(|node| !matches!(node.op, Prim::Const(_))) {
        for &result in &node.results {
            let count = uses.entry(&node.origin).or_default();
            let name = if *count == 0 { node.origin.to_string() } else { format!("{}#{count}", node.origin) };
            names.insert(result, name);
            *count += 1;
        }
    }
    names
}

/// The functions of one tensor that runtimes have integer kernels for.
fn is_quantizable(op: Unary) -> bool {
    use Unary::{Abs, Elu, Exp, Gelu, GeluTanh, HardSwish, LeakyRelu, Relu, Relu6, Rsqrt, Sigmoid, Tanh};
    matches!(op, Relu | Relu6 | LeakyRelu(_) | HardSwish | Gelu | GeluTanh | Sigmoid | Tanh | Elu | Abs | Exp | Rsqrt)
}
