//! Makes a graph of 16-bit floats compute in `float32`.

use std::collections::HashMap;

use tensorlathe_builder::{Builder, floats_of};
use tensorlathe_ir::prim::{Binary, Prim, Unary};
use tensorlathe_ir::{Constant, DType, Graph, Node, Port, Result, StoredForm, Type, ValueId};

/// Decoding a smaller constant would take more bytes than it saves.
const FEWEST_STORED: u64 = 128;

fn is_half(dtype: DType) -> bool {
    matches!(dtype, DType::F16 | DType::BF16)
}

fn wide(dtype: DType) -> DType {
    if is_half(dtype) { DType::F32 } else { dtype }
}

fn wide_constant(constant: &Constant) -> Result<Constant> {
    if is_half(constant.dtype()) { constant.cast(DType::F32) } else { Ok(constant.clone()) }
}

/// Whether any value of the graph, or of a region in it, is a 16-bit float.
pub fn has_halves(graph: &Graph) -> bool {
    let is_half_value = |graph: &Graph, value: &ValueId| is_half(graph.ty(*value).dtype);
    graph.inputs.iter().any(|port| is_half_value(graph, &port.value))
        || crate::quantized::has(graph, &|graph, node| node.results.iter().any(|value| is_half_value(graph, value)))
}

/// For a target without ops on 16-bit floats. The inputs and outputs keep their types. Values are rounded to 16 bits
/// only where the graph casts them so, and where that decides a comparison, an index or the like.
pub fn run(graph: &Graph) -> Result<Graph> {
    if has_halves(graph) { with_ports_of(graph, &widened(graph, true)?) } else { Ok(graph.clone()) }
}

/// The graph with `float32` for every 16-bit float, in its inputs, outputs and state too. Nothing is rounded.
pub fn wholly(graph: &Graph) -> Result<Graph> {
    widened(graph, false)
}

fn widened(graph: &Graph, keeps_rounding: bool) -> Result<Graph> {
    let builder = Builder::after(graph);
    let input = |port: &Port| {
        let ty = graph.ty(port.value);
        builder.input(&port.name, Type::new(wide(ty.dtype), ty.dims.clone()))
    };
    let rounded = |x: ValueId, to: DType| builder.cast(builder.cast(x, to)?, DType::F32);
    let emit = |node: &Node, operands: &[ValueId]| {
        let mut operands = operands.to_vec();
        for (operand, &original) in operands.iter_mut().zip(&node.operands) {
            let dtype = graph.ty(original).dtype;
            let is_computed = graph.producer(original).is_some_and(|giver| !matches!(giver.op, Prim::Cast(_)));
            if keeps_rounding && is_half(dtype) && is_computed && jumps(&node.op) {
                *operand = rounded(*operand, dtype)?;
            }
        }
        let mut results = builder.emit_all(wide_op(&node.op, keeps_rounding)?, &operands)?;
        if let Prim::Cast(cast) = &node.op
            && keeps_rounding
            && is_half(cast.to)
        {
            results[0] = rounded(results[0], cast.to)?;
        }
        Ok(results)
    };
    let outputs = copy(&builder, graph, graph.inputs.iter().map(input).collect(), emit)?;
    let mut widened = builder.finish(outputs);
    widened.states = graph.states.clone();
    for state in &mut widened.states {
        state.initial = wide_constant(&state.initial)?;
    }
    Ok(widened)
}

/// Whether a small change in an operand can make a large one in the result.
fn jumps(op: &Prim) -> bool {
    match op {
        Prim::Binary(op) => op.compares() || matches!(op, Binary::FloorDiv | Binary::FloorMod),
        Prim::Unary(op) => matches!(op, Unary::Floor | Unary::Ceil | Unary::Round | Unary::Sign),
        Prim::Cast(cast) => !cast.to.is_float(),
        _ => matches!(op, Prim::ArgReduce(_) | Prim::TopK(_) | Prim::Unique(_)),
    }
}

fn wide_op(op: &Prim, keeps_rounding: bool) -> Result<Prim> {
    let mut op = op.map_regions(|region| widened(region, keeps_rounding))?;
    match &mut op {
        // A target that can stores these as they were.
        Prim::Const(weights) if keeps_rounding && weights.dtype() == DType::F16 && weights.count() >= FEWEST_STORED => {
            *weights = floats_of(StoredForm { values: weights.clone(), quantization: None, is_hybrid: false })?
        }
        Prim::Const(constant) => *constant = wide_constant(constant)?,
        Prim::Cast(cast) => cast.to = wide(cast.to),
        Prim::If(branch) => branch.types.iter_mut().for_each(|ty| ty.dtype = wide(ty.dtype)),
        Prim::While(repeat) => repeat.types.iter_mut().for_each(|ty| ty.dtype = wide(ty.dtype)),
        _ => {}
    }
    Ok(op)
}

/// Gives a widened graph's `float32` inputs and outputs the types that they have in `original`, by casts.
pub fn with_ports_of(original: &Graph, widened: &Graph) -> Result<Graph> {
    let builder = Builder::after(widened);
    let outside =
        |inside: DType, port: &Port| if inside == DType::F32 { original.ty(port.value).dtype } else { inside };
    let mut given = Vec::new();
    for (port, original_port) in widened.inputs.iter().zip(&original.inputs) {
        let ty = widened.ty(port.value);
        given.push(builder.input(&port.name, Type::new(outside(ty.dtype, original_port), ty.dims.clone())));
    }
    for (value, port) in given.iter_mut().zip(&widened.inputs) {
        builder.set_origin(port.name.as_str().into());
        *value = builder.cast(*value, widened.ty(port.value).dtype)?;
    }
    let mut outputs = copy(&builder, widened, given, |node, operands| builder.emit_all(node.op.clone(), operands))?;
    for (port, original_port) in outputs.iter_mut().zip(&original.outputs) {
        builder.set_origin(port.name.as_str().into());
        port.value = builder.cast(port.value, outside(builder.dtype(port.value), original_port))?;
    }
    let mut restored = builder.finish(outputs);
    restored.states = original.states.clone();
    Ok(restored)
}

/// Adds a graph's nodes to `builder`, as `emit` makes each of its new operands, and gives its outputs.
fn copy(
    builder: &Builder,
    graph: &Graph,
    inputs: Vec<ValueId>,
    emit: impl Fn(&Node, &[ValueId]) -> Result<Vec<ValueId>>,
) -> Result<Vec<Port>> {
    let mut copies: HashMap<ValueId, ValueId> = graph.inputs.iter().map(|port| port.value).zip(inputs).collect();
    for node in graph.live_nodes() {
        builder.set_origin(node.origin.clone());
        let operands: Vec<ValueId> = node.operands.iter().map(|value| copies[value]).collect();
        copies.extend(node.results.iter().copied().zip(emit(node, &operands)?));
    }
    Ok(graph.outputs.iter().map(|port| Port { name: port.name.clone(), value: copies[&port.value] }).collect())
}
