//! Tells how much of a model was quantized before it came here. Rounding it again would only pass for work.

use tensorlathe_ir::prim::Prim;
use tensorlathe_ir::{DType, Graph, Node, Result, ValueId};
use tensorlathe_passes::any_node;

use crate::layers::Layers;
use crate::{Cause, Io, Mode};

const ALREADY_QUANTIZED: &str =
    "it is already quantized; quantize the float model that it came from, or convert it without quantizing";
pub const PARTLY_QUANTIZED: &str = "it is already quantized in part; give calibration data to quantize the rest";

/// Whether any of a graph's tensors or weights is quantized.
pub fn has_quantization(graph: &Graph) -> bool {
    any_node(graph, &|_, node| match &node.op {
        Prim::Const(constant) => constant.is_quantized(),
        op => matches!(op, Prim::Quantize(_) | Prim::Dequantize(_)),
    })
}

/// Says what is left to do for a model whose file holds quantized weights, and refuses it if nothing is.
pub fn what_is_left(layers: &Layers, io: Io) -> Result<Cause> {
    let message = if has_layers_left(layers) {
        "The model was already quantized in part, and only the rest was quantized now. The figures compare the result \
         with that model, and not with the float one that it came from."
    } else {
        ensure_option!(has_ports_left(layers, io), "{ALREADY_QUANTIZED}");
        "The model's layers were already quantized, and only its inputs and outputs were changed."
    };
    Ok(Cause::new("quantized", None, message))
}

fn has_layers_left(layers: &Layers) -> bool {
    if !layers.scheme.mode.needs_ranges() {
        return layers.members().next().is_some();
    }
    // Other ops would mislead: one integer op may be several primitives, with floats between them.
    let mut products = layers.integer_nodes().filter(|node| node.op.is_product());
    products.any(|node| !node.operands[..2].iter().all(|&operand| is_quantized(layers, operand)))
}

fn has_ports_left(layers: &Layers, io: Io) -> bool {
    let graph = layers.graph;
    let mut ports = graph.given_inputs().iter().chain(graph.given_outputs());
    // Ports of 8 bits around layers of 16, or the other way round, would only round once more.
    let is_of_the_mode = |node: &Node| {
        let is_wide = matches!(graph.ty(node.results[0]).dtype, DType::I16 | DType::U16);
        is_wide == (layers.scheme.mode == Mode::Int16x8)
    };
    let mut quantizes = layers.producers().filter(|node| matches!(node.op, Prim::Quantize(_)));
    io != Io::Float && ports.any(|port| layers.is_float(port.value)) && quantizes.any(is_of_the_mode)
}

/// Whether a value is dequantized integers, which may have been moved or padded since.
fn is_quantized(layers: &Layers, mut value: ValueId) -> bool {
    while let Some(node) = layers.graph.producer(value) {
        match &node.op {
            Prim::Const(constant) => return constant.is_quantized(),
            Prim::Dequantize(_) => return true,
            op if matches!(op, Prim::Pad(_)) || layers.moves(node) => value = node.operands[0],
            _ => return false,
        }
    }
    false
}
