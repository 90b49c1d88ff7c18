//! What each node does, in terms that all formats share. It is read off the primitives that the node is lowered to.

use std::collections::HashMap;

use tensorlathe_ir::prim::{Binary, Prim, Unary};
use tensorlathe_ir::{DType, Graph, Node};

use crate::outline::Outline;

/// A set of the kinds of work below. The lowest bit that is set is the node's main work.
pub type Effects = u32;

/// Work that none of the others describes.
pub const OTHER: Effects = 1;
pub const PRODUCT: Effects = 1 << 1;
const SOFTMAX: Effects = 1 << 2;
pub const POOL: Effects = 1 << 3;
/// A sum of two computed tensors.
const SUM: Effects = 1 << 4;
/// A product of two computed tensors, element by element.
const GATE: Effects = 1 << 5;
/// A function of one tensor, other than a clamp.
const CURVE: Effects = 1 << 6;
const CONCAT: Effects = 1 << 7;
const SLICE: Effects = 1 << 8;
/// A multiplication by a constant.
pub const SCALE: Effects = 1 << 9;
/// An addition of a constant.
pub const SHIFT: Effects = 1 << 10;
pub const CLAMP: Effects = 1 << 11;
pub const PAD: Effects = 1 << 12;
pub const TRANSPOSE: Effects = 1 << 13;
pub const RESHAPE: Effects = 1 << 14;
const CAST: Effects = 1 << 15;
/// Quantizing or dequantizing.
pub const ROUNDING: Effects = 1 << 16;
/// Quantizing to a range that starts at 0, which does the work of a ReLU.
pub const RECTIFYING: Effects = 1 << 17;
/// The work that converters fuse into other nodes, or add between them.
const LIGHT: Effects = !(SCALE - 1);

/// What is known of the work of one model's items.
pub struct Work<'a> {
    pub outline: &'a Outline,
    /// Each primitive's node, by its name.
    pub items: HashMap<&'a str, usize>,
    pub effects: Vec<Effects>,
    /// For each item, the type that it quantizes its result to.
    pub quantized_types: Vec<Option<DType>>,
}

impl<'a> Work<'a> {
    pub fn new(outline: &'a Outline) -> Self {
        let count = outline.items.len();
        let mut work =
            Self { outline, items: outline.by_name(), effects: vec![0; count], quantized_types: vec![None; count] };
        work.add(&outline.model.lowered.graph);
        // A node that could not be lowered may have no primitives, and yet does something.
        for problem in &outline.model.lowered.problems {
            if let Some(&item) = work.items.get(problem.name.as_str()) {
                work.effects[item] |= OTHER;
            }
        }
        work
    }

    fn add(&mut self, graph: &Graph) {
        for node in graph.nodes() {
            for region in node.op.regions() {
                self.add(region);
            }
            let Some(&item) = self.items.get(&*node.origin) else { continue };
            self.effects[item] |= effects_of(graph, node);
            if let Prim::Quantize(_) = node.op {
                self.quantized_types[item] = Some(graph.ty(node.results[0]).dtype);
            }
        }
    }

    /// The one item whose result a node works on, if it has only weights and sizes besides.
    pub fn sole_producer(&self, item: usize) -> Option<usize> {
        let outline = self.outline;
        let producers = outline.items[item].inputs.iter().filter_map(|&flow| outline.flows[flow].producer);
        let mut computing = producers.filter(|&producer| !outline.items[producer].is_arithmetic);
        let first = computing.next()?;
        computing.all(|producer| producer == first).then_some(first)
    }

    /// Whether the other model may have nothing in this node's place, as for a batch norm, a transpose or a dropout.
    pub fn is_light(&self, id: usize) -> bool {
        let item = &self.outline.items[id];
        if !item.is_node() || item.is_arithmetic || self.effects[id] & !LIGHT != 0 || self.sole_producer(id).is_none() {
            return false;
        }
        let label = |flows: &[usize]| flows.first().map(|&flow| self.outline.label(flow));
        self.effects[id] != 0 || label(&item.inputs) == label(&item.outputs)
    }
}

fn effects_of(graph: &Graph, node: &Node) -> Effects {
    let has_constant = node.operands.iter().any(|&operand| graph.constant(operand).is_some());
    match &node.op {
        Prim::Const(_) | Prim::Sizes(_) | Prim::Bind(_) => 0,
        op if op.is_product() => PRODUCT | if node.operands.len() > 2 { SHIFT } else { 0 },
        Prim::Softmax(_) => SOFTMAX,
        Prim::Pool(_) | Prim::Reduce(_) | Prim::LayerNorm(_) | Prim::RmsNorm(_) => POOL,
        Prim::Attention(_) => PRODUCT | SOFTMAX,
        Prim::Rotary(_) => GATE | SUM,
        Prim::Binary(Binary::Add | Binary::Sub) if graph.splat(node.operands[1]) == Some(0.0) => 0,
        Prim::Binary(Binary::Add | Binary::Sub) => {
            if has_constant {
                SHIFT
            } else {
                SUM
            }
        }
        Prim::Binary(Binary::Mul | Binary::Div) => {
            if has_constant {
                SCALE
            } else {
                GATE
            }
        }
        Prim::Binary(Binary::Max | Binary::Min) if has_constant => CLAMP,
        Prim::Unary(Unary::Relu | Unary::Relu6) => CLAMP,
        Prim::Unary(_) | Prim::Binary(Binary::PRelu | Binary::Pow) => CURVE,
        Prim::Concat(_) => CONCAT,
        Prim::Slice(_) | Prim::Gather(_) => SLICE,
        Prim::Pad(_) => PAD,
        Prim::Transpose(_) => TRANSPOSE,
        Prim::Reshape(_) | Prim::Broadcast(_) => RESHAPE,
        Prim::Cast(_) => CAST,
        Prim::Quantize(_) => {
            let (lowest, _) = graph.ty(node.results[0]).dtype.range();
            ROUNDING | if graph.splat(node.operands[2]) == Some(lowest) { RECTIFYING } else { 0 }
        }
        Prim::Dequantize(_) => ROUNDING,
        _ => OTHER,
    }
}
