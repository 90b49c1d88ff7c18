//! Which nodes are quantized, and which tensors share a grid. A layer is the nodes that come from one source node.

use std::collections::{HashMap, HashSet};

use tensorlathe_format::{IntegerKernel, KernelQuery, QuantizedTarget, QuantizedTargetTraits};
use tensorlathe_ir::prim::{Activation, Binary, Interpolation, Prim, Reduction, Unary};
use tensorlathe_ir::{DType, Graph, Node, Quantization, ValueId};
use tensorlathe_passes::quantized::only_moves;

use crate::masks::Masks;
use crate::positions::Positions;
use crate::{Mode, sums, weights};

/// The mode of quantization, and the target whose kernels it is for.
#[derive(Clone, Copy)]
pub struct Scheme {
    pub mode: Mode,
    pub target: &'static dyn QuantizedTarget,
}

impl Scheme {
    pub fn kernels(self) -> QuantizedTargetTraits {
        self.target.kernel_traits()
    }

    /// The type of 8-bit activations.
    pub fn byte(self) -> DType {
        self.kernels().byte_dtype
    }

    pub fn dtype(self) -> DType {
        if self.mode == Mode::Int16x8 { DType::I16 } else { self.byte() }
    }
}

#[derive(Clone, PartialEq)]
pub enum Role {
    /// Only its constants shrink.
    Stored,
    /// A convolution or a matmul with constant weights.
    Weighted,
    /// It gathers from a constant, whose grid its result has.
    Lookup,
    /// Each operand and the result have grids of their own.
    Free,
    /// Its result has its operand's grid.
    Keeps,
    /// Its operands have its result's grid.
    Joins,
    Fixed(Quantization),
}

pub struct Layers<'a> {
    pub graph: &'a Graph,
    pub scheme: Scheme,
    pub nodes: Vec<&'a Node>,
    /// By a node's first result.
    roles: HashMap<ValueId, Role>,
    /// The value whose range decides another's grid.
    leaders: HashMap<ValueId, ValueId>,
    /// Sums and products, with the activation that a kernel applies before it rounds.
    absorbed: HashMap<ValueId, &'a Node>,
    pub users: Vec<Vec<&'a Node>>,
    names: HashMap<ValueId, String>,
    pub masks: Masks,
    pub positions: Positions,
    /// The results that stay in float, lest a sum overflow.
    pub long_sums: HashSet<ValueId>,
}

impl<'a> Layers<'a> {
    pub fn new(graph: &'a Graph, scheme: Scheme) -> Self {
        let nodes = graph.live_nodes();
        let mut users = vec![vec![]; graph.value_count()];
        let mut names: HashMap<_, _> = graph.inputs.iter().map(|port| (port.value, port.name.clone())).collect();
        let mut counts: HashMap<&str, usize> = graph.inputs.iter().map(|port| (&*port.name, 1)).collect();
        for &node in nodes.iter().rev().filter(|node| !matches!(node.op, Prim::Const(_))) {
            node.operands.iter().for_each(|operand| users[operand.index()].push(node));
            for &result in &node.results {
                let count = counts.entry(&node.origin).or_default();
                names.insert(
                    result,
                    if *count == 0 { node.origin.to_string() } else { format!("{}#{count}", node.origin) },
                );
                *count += 1;
            }
        }
        let mut layers = Self {
            graph,
            scheme,
            nodes,
            users,
            names,
            positions: Positions::of(graph),
            roles: HashMap::new(),
            leaders: HashMap::new(),
            absorbed: HashMap::new(),
            masks: Masks::default(),
            long_sums: HashSet::new(),
        };
        if scheme.mode.needs_ranges() {
            layers.masks = Masks::of(&layers);
            layers.long_sums = sums::too_long(&layers);
        }
        for node in layers.nodes.clone().into_iter().filter(|node| !node.results.is_empty()) {
            let role = layers.role_of(node).filter(|_| scheme.mode.needs_ranges() && !layers.needs_floats(node));
            let can_shrink = || weights::can_shrink(graph, &layers.positions, node, scheme);
            let role = role.or_else(|| can_shrink().then_some(Role::Stored));
            layers.roles.extend(role.map(|role| (node.results[0], role)));
        }
        layers.link();
        layers
    }

    /// Whether rounding a node's tensors would do more harm than noise.
    fn needs_floats(&self, node: &Node) -> bool {
        node.operands.iter().chain(&node.results).any(|value| self.masks.in_float.contains(value))
            || self.would_round_positions(node)
            || self.long_sums.contains(&node.results[0])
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

    pub fn layer_of(&self, node: &'a Node) -> &'a str {
        &node.results.first().and_then(|result| self.absorbed.get(result)).map_or(node, |own| own).origin
    }

    /// Each layer's name and last node, in order.
    pub fn ends(&self) -> Vec<(&'a str, &'a Node)> {
        let mut ends: Vec<_> = self.members().map(|own| (self.layer_of(own.0), own.0)).collect();
        let mut seen = HashSet::new();
        ends.reverse();
        ends.retain(|(name, _)| seen.insert(*name));
        ends.reverse();
        ends
    }

    pub fn name(&self, value: ValueId) -> &str {
        self.names.get(&value).map_or("", String::as_str)
    }

    /// The source node in a tensor's name, if the tensor is not that node's last.
    pub fn origin_of_inner(name: &str) -> Option<&str> {
        name.rsplit_once('#').filter(|(_, number)| number.parse::<usize>().is_ok()).map(|(origin, _)| origin)
    }

    pub fn is_float(&self, value: ValueId) -> bool {
        self.graph.ty(value).dtype == DType::F32
    }

    pub fn is_absorbed(&self, value: ValueId) -> bool {
        self.absorbed.contains_key(&value)
    }

    pub fn sole_user(&self, value: ValueId) -> Option<&'a Node> {
        let (&[user], false) = (&self.users[value.index()][..], self.is_output(value)) else { return None };
        Some(user)
    }

    pub fn is_output(&self, value: ValueId) -> bool {
        self.graph.outputs.iter().any(|port| port.value == value)
    }

    pub fn leader(&self, mut value: ValueId) -> ValueId {
        while let Some(&next) = self.leaders.get(&value) {
            value = next;
        }
        value
    }

    /// The grid that a leader has whatever is measured: the one that the model gives it, or that its op must have.
    pub fn given_quantization(&self, value: ValueId) -> Option<Quantization> {
        let is_pair = |node: &&Node| matches!(node.op, Prim::Quantize(_) | Prim::Dequantize(_));
        let of = |node: &Node| {
            Quantization::of(self.graph.constant(node.operands[1])?, self.graph.constant(node.operands[2])?)
        };
        if let Some(Role::Fixed(quantization)) = self.roles.get(&value) {
            return Some(quantization.clone());
        }
        let own = self.graph.producer(value).filter(is_pair).or(self.sole_user(value).filter(is_pair));
        of(own?).filter(Quantization::is_single)?.in_dtype(self.scheme.dtype())
    }

    /// The tensors whose values calibration looks at.
    pub fn watched(&self) -> Vec<ValueId> {
        let members = self.members().filter(|(_, role)| **role != Role::Stored);
        let values = members.flat_map(|(node, _)| node.operands.iter().chain(&node.results)).copied();
        let ports = self.graph.given_inputs().iter().chain(self.graph.given_outputs()).map(|port| port.value);
        let mut values: Vec<ValueId> = values.chain(ports).flat_map(|value| [value, self.leader(value)]).collect();
        values.retain(|&own| self.is_float(own) && self.graph.constant(own).is_none() && !self.is_absorbed(own));
        values.sort_unstable();
        values.dedup();
        values
    }

    pub fn moves(&self, node: &Node) -> bool {
        only_moves(&node.op, node.operands.get(1).and_then(|&fill| self.graph.splat(fill)))
    }

    /// Whether a convolution or a matmul applies constants to its first operand.
    pub fn has_weights(&self, node: &Node) -> bool {
        self.variables(node) == node.operands[..1]
    }

    pub fn role_of(&self, node: &Node) -> Option<Role> {
        let is_constant = |at: usize| self.graph.constant(node.operands[at]).is_some();
        let is_linear = matches!(node.op, Prim::Conv(_) | Prim::ConvTranspose(_) | Prim::MatMul(_));
        let weight_rank = (is_linear && self.has_weights(node)).then(|| self.graph.ty(node.operands[1]).rank());
        let role = match &node.op {
            _ if !self.is_float(node.results[0]) => return None,
            Prim::Conv(_) | Prim::ConvTranspose(_) if weight_rank.is_some() => Role::Weighted,
            Prim::MatMul(_) if weight_rank == Some(2) => Role::Weighted,
            Prim::MatMul(op) if node.operands.len() == 2 && op.activation == Activation::None => Role::Free,
            Prim::Gather(_) if is_constant(0) && self.scheme.dtype().size() == 1 => Role::Lookup,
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
        match self.scheme.target.integer_kernel(&KernelQuery { op: &node.op, weight_rank, dtype: self.scheme.dtype() })
        {
            IntegerKernel::Missing => None,
            IntegerKernel::FixedQuantization(quantization) => Some(Role::Fixed(quantization)),
            IntegerKernel::AnyQuantization => Some(role),
        }
    }

    /// A node's operands that are not constants.
    pub fn variables(&self, node: &Node) -> Vec<ValueId> {
        node.operands.iter().copied().filter(|&own| self.graph.constant(own).is_none()).collect()
    }

    fn link(&mut self) {
        for node in self.nodes.clone().into_iter().filter(|node| !node.results.is_empty()) {
            let result = node.results[0];
            let role = self.role(node);
            let activation =
                self.sole_user(result).filter(|user| matches!(user.op, Prim::Unary(Unary::Relu | Unary::Relu6)));
            if role == Some(&Role::Free) && matches!(node.op, Prim::Binary(Binary::Add | Binary::Sub | Binary::Mul)) {
                let activation = activation.filter(|user| self.role(user).is_some());
                self.absorbed.extend(activation.map(|user| (result, user)));
            } else if matches!(role, Some(Role::Keeps | Role::Lookup)) || (role.is_none() && self.moves(node)) {
                self.leaders.insert(result, node.operands[0]);
            } else if role == Some(&Role::Joins) {
                // A tensor that nothing else reads is computed on the grid that it is wanted on.
                for mut value in self.variables(node) {
                    while let Some(&from) =
                        self.leaders.get(&value).filter(|&&from| from < value && self.sole_user(value).is_some())
                    {
                        value = from;
                    }
                    let is_free = self.given_quantization(value).is_none() && self.graph.constant(value).is_none();
                    if is_free && self.sole_user(value).is_some() && self.only_clips(value, node) {
                        self.leaders.insert(value, result);
                    }
                }
            }
        }
    }

    /// Whether clipping a value to the range of a later node's result leaves that result as it is.
    fn only_clips(&self, mut value: ValueId, join: &Node) -> bool {
        while let Some(user) = self.sole_user(value).filter(|user| !std::ptr::eq(*user, join)) {
            if !self.moves(user) {
                return false;
            }
            value = user.results[0];
        }
        true
    }
}

/// The functions of one tensor that runtimes have integer kernels for.
fn is_quantizable(op: Unary) -> bool {
    use Unary::{Abs, Elu, Exp, Gelu, GeluTanh, HardSwish, LeakyRelu, Relu, Relu6, Rsqrt, Sigmoid, Tanh};
    matches!(op, Relu | Relu6 | LeakyRelu(_) | HardSwish | Gelu | GeluTanh | Sigmoid | Tanh | Elu | Abs | Exp | Rsqrt)
}
