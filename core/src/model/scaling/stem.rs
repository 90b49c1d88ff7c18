//! Follows a picture from a model's input to the first op that does more than move, round, scale or shift it.

use tensorlathe_ir::prim::{Binary, Prim};
use tensorlathe_ir::{Graph, Node, Quantization, ValueId};
use tensorlathe_passes::quantized::only_moves;

/// No model takes more ops than this to prepare a picture. Each costs a search of the graph.
const MOST_OPS: usize = 48;

/// `factor * x + offset`. Where the channels have different numbers, these are their means.
#[derive(Clone, Copy)]
pub struct Affine {
    pub factor: f64,
    pub offset: f64,
}

impl Affine {
    pub const IDENTITY: Self = Self { factor: 1.0, offset: 0.0 };

    /// This function, followed by `node`, if that is arithmetic of the value `x` with a constant.
    fn then(self, graph: &Graph, node: &Node, x: ValueId) -> Option<Self> {
        let Self { factor, offset } = self;
        let Prim::Binary(op) = node.op else { return None };
        let numbers = constant_operand(graph, node)?;
        let number = numbers.iter().sum::<f64>() / numbers.len() as f64;
        let is_first = node.operands[0] == x;
        Some(match op {
            Binary::Add => Self { factor, offset: offset + number },
            Binary::Sub if is_first => Self { factor, offset: offset - number },
            Binary::Mul => Self { factor: factor * number, offset: offset * number },
            Binary::Div if is_first => Self { factor: factor / number, offset: offset / number },
            _ => return None,
        })
    }
}

/// What happens to a picture before the first layer.
pub struct Stem<'a> {
    /// Whether the input is integers that stand for floats.
    pub is_input_dequantized: bool,
    /// The scale and the zero point that the picture has before any arithmetic.
    pub quantization: Option<Quantization>,
    /// The function of the input that has been computed, after each step of arithmetic.
    pub steps: Vec<Affine>,
    /// The op that takes the picture then, unless several do.
    pub first_layer: Option<&'a Node>,
}

impl<'a> Stem<'a> {
    pub fn of(graph: &'a Graph, input: ValueId) -> Self {
        let mut stem = Self { is_input_dequantized: false, quantization: None, steps: vec![], first_layer: None };
        let mut picture = input;
        let mut is_still_integer = graph.ty(input).dtype.is_integer();
        for _ in 0..MOST_OPS {
            let Some(node) = sole_user(graph, picture) else { break };
            if matches!(node.op, Prim::Quantize(_) | Prim::Dequantize(_)) {
                stem.is_input_dequantized |= is_still_integer;
                if stem.steps.is_empty() && stem.quantization.is_none() {
                    stem.quantization = quantization_of(graph, node);
                }
            } else if let Some(step) = stem.function().then(graph, node, picture) {
                stem.steps.push(step);
            } else if node.operands[0] != picture || !keeps_levels(&node.op) {
                stem.first_layer = Some(node);
                break;
            }
            picture = node.results[0];
            is_still_integer &= graph.ty(picture).dtype.is_integer();
        }
        stem
    }

    /// All of the arithmetic.
    pub fn function(&self) -> Affine {
        self.steps.last().copied().unwrap_or(Affine::IDENTITY)
    }
}

fn keeps_levels(op: &Prim) -> bool {
    only_moves(op, Some(0.0)) || matches!(op, Prim::Cast(_) | Prim::Resize(_))
}

fn quantization_of(graph: &Graph, node: &Node) -> Option<Quantization> {
    let scale = graph.constant(node.operands[1])?;
    let zero_point = graph.constant(node.operands[2])?;
    Quantization::of(scale, zero_point).filter(Quantization::is_single)
}

/// The node that takes `value`, if just one does.
pub fn sole_user(graph: &Graph, value: ValueId) -> Option<&Node> {
    let mut users = graph.nodes().iter().filter(|node| node.operands.contains(&value));
    users.next().filter(|_| users.next().is_none())
}

/// The elements of a node's first operand that is a constant.
pub fn constant_operand(graph: &Graph, node: &Node) -> Option<Vec<f64>> {
    let constant = node.operands.iter().find_map(|&operand| graph.constant(operand))?;
    Some(constant.tensor().ok()?.to_floats())
}
