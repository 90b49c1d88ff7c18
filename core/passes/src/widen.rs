//! Makes a graph of 16-bit floats compute in `float32`.

use std::collections::HashMap;

use tensorlathe_builder::Builder;
use tensorlathe_ir::prim::{Binary, If, Prim, Unary, While};
use tensorlathe_ir::{Constant, DType, Graph, Node, Port, Result, Type, ValueId};

use crate::rewriting::any_node;

/// What becomes of the rounding to 16 bits that a graph has.
#[derive(Clone, Copy, PartialEq)]
enum Rounding {
    /// It stays where the graph casts to 16 bits, and before discontinuous ops.
    Kept,
    Dropped,
}

/// Whether any value of the graph, or of a region in it, is a 16-bit float.
pub fn has_halves(graph: &Graph) -> bool {
    let gives_half = |graph: &Graph, node: &Node| node.results.iter().any(|&result| is_half(graph.ty(result).dtype));
    graph.inputs.iter().any(|port| is_half(graph.ty(port.value).dtype)) || any_node(graph, &gives_half)
}

/// For a target without ops on 16-bit floats. The inputs and outputs keep their types. Values are rounded to 16 bits
/// only where the graph casts them so, and where that decides a comparison, an index or the like.
pub fn run(graph: &Graph) -> Result<Graph> {
    if !has_halves(graph) {
        return Ok(graph.clone());
    }
    with_ports_of(graph, &widen_graph(graph, Rounding::Kept)?)
}

/// The graph with `float32` for every 16-bit float, in its inputs, outputs and state too. Nothing is rounded.
pub fn without_rounding(graph: &Graph) -> Result<Graph> {
    widen_graph(graph, Rounding::Dropped)
}

fn is_half(dtype: DType) -> bool {
    matches!(dtype, DType::F16 | DType::BF16)
}

fn widen_dtype(dtype: DType) -> DType {
    if is_half(dtype) { DType::F32 } else { dtype }
}

fn widen_constant(constant: &Constant) -> Result<Constant> {
    if is_half(constant.dtype()) { constant.cast(DType::F32) } else { Ok(constant.clone()) }
}

fn widen_graph(graph: &Graph, rounding: Rounding) -> Result<Graph> {
    let b = Builder::after(graph);
    let mut inputs = Vec::new();
    for port in &graph.inputs {
        let ty = graph.ty(port.value);
        inputs.push(b.input(&port.name, Type::new(widen_dtype(ty.dtype), ty.dims.clone())));
    }
    let outputs = copy_nodes(&b, graph, inputs, |node, operands| match rounding {
        Rounding::Kept => emit_with_rounding(&b, graph, node, operands),
        Rounding::Dropped => b.emit_all(widen_op(&node.op, rounding)?, operands),
    })?;
    let mut widened = b.finish(outputs);
    widened.states = graph.states.clone();
    for state in &mut widened.states {
        state.initial = widen_constant(&state.initial)?;
    }
    Ok(widened)
}

/// Adds the widened form of a node of `graph`, with the rounding that [`Rounding::Kept`] keeps.
fn emit_with_rounding(b: &Builder, graph: &Graph, node: &Node, operands: &[ValueId]) -> Result<Vec<ValueId>> {
    let round_to = |x: ValueId, half: DType| b.cast(b.cast(x, half)?, DType::F32);
    let mut operands = operands.to_vec();
    if is_discontinuous(&node.op) {
        for (operand, &original) in operands.iter_mut().zip(&node.operands) {
            let dtype = graph.ty(original).dtype;
            // An input is rounded already, and so is the result of a cast.
            let is_rounded = graph.producer(original).is_none_or(|producer| matches!(producer.op, Prim::Cast(_)));
            if is_half(dtype) && !is_rounded {
                *operand = round_to(*operand, dtype)?;
            }
        }
    }
    let mut results = b.emit_all(widen_op(&node.op, Rounding::Kept)?, &operands)?;
    if let Prim::Cast(cast) = &node.op
        && is_half(cast.to)
    {
        results[0] = round_to(results[0], cast.to)?;
    }
    Ok(results)
}

/// Whether a small change in an operand can make a large one in the result.
fn is_discontinuous(op: &Prim) -> bool {
    match op {
        Prim::Binary(op) => op.compares() || matches!(op, Binary::FloorDiv | Binary::FloorMod),
        Prim::Unary(op) => matches!(op, Unary::Floor | Unary::Ceil | Unary::Round | Unary::Sign),
        Prim::Cast(cast) => !cast.to.is_float(),
        _ => matches!(op, Prim::ArgReduce(_) | Prim::TopK(_) | Prim::Unique(_)),
    }
}

/// The op with `float32` for the 16-bit floats in its attributes and its regions.
fn widen_op(op: &Prim, rounding: Rounding) -> Result<Prim> {
    let mut op = op.map_regions(|region| widen_graph(region, rounding))?;
    match &mut op {
        Prim::Const(constant) => *constant = widen_constant(constant)?,
        Prim::Cast(cast) => cast.to = widen_dtype(cast.to),
        Prim::If(If { types, .. }) | Prim::While(While { types, .. }) => {
            for ty in types {
                ty.dtype = widen_dtype(ty.dtype);
            }
        }
        _ => {}
    }
    Ok(op)
}

/// Gives a widened graph's `float32` inputs and outputs the types that they have in `original`, by casts.
pub fn with_ports_of(original: &Graph, widened: &Graph) -> Result<Graph> {
    let b = Builder::after(widened);
    let restored_dtype = |dtype: DType, original_port: &Port| {
        if dtype == DType::F32 { original.ty(original_port.value).dtype } else { dtype }
    };

    let mut inputs = Vec::new();
    for (port, original_port) in widened.inputs.iter().zip(&original.inputs) {
        let ty = widened.ty(port.value);
        inputs.push(b.input(&port.name, Type::new(restored_dtype(ty.dtype, original_port), ty.dims.clone())));
    }
    for (input, port) in inputs.iter_mut().zip(&widened.inputs) {
        b.set_origin(port.name.as_str().into());
        *input = b.cast(*input, widened.ty(port.value).dtype)?;
    }

    let mut outputs = copy_nodes(&b, widened, inputs, |node, operands| b.emit_all(node.op.clone(), operands))?;
    for (port, original_port) in outputs.iter_mut().zip(&original.outputs) {
        b.set_origin(port.name.as_str().into());
        port.value = b.cast(port.value, restored_dtype(b.dtype(port.value), original_port))?;
    }
    let mut restored = b.finish(outputs);
    restored.states = original.states.clone();
    Ok(restored)
}

/// Has `emit` add each live node of `graph` to `b`, given its operands there, and gives the graph's outputs there.
/// `inputs` stand for the graph's inputs.
pub(crate) fn copy_nodes(
    b: &Builder,
    graph: &Graph,
    inputs: Vec<ValueId>,
    emit: impl Fn(&Node, &[ValueId]) -> Result<Vec<ValueId>>,
) -> Result<Vec<Port>> {
    let mut copies: HashMap<ValueId, ValueId> = graph.inputs.iter().map(|port| port.value).zip(inputs).collect();
    for node in graph.live_nodes() {
        b.set_origin(node.origin.clone());
        let operands: Vec<ValueId> = node.operands.iter().map(|operand| copies[operand]).collect();
        copies.extend(node.results.iter().copied().zip(emit(node, &operands)?));
    }
    Ok(graph.outputs.iter().map(|port| Port { name: port.name.clone(), value: copies[&port.value] }).collect())
}
