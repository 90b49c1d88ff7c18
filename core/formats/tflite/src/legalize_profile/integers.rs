//! Computes in `int32` what a graph computes in `int64`. Exporters use that type for tokens, indices and sizes.

use std::collections::HashMap;

use tensorlathe_builder::Builder;
use tensorlathe_format::Profile;
use tensorlathe_ir::prim::{ArgReduce, Cast, If, Prim, While};
use tensorlathe_ir::{Constant, DType, Graph, Node, Port, Result, Type, ValueId};
use tensorlathe_passes::any_node;

fn touches(graph: &Graph, node: &Node, dtypes: &[DType]) -> bool {
    node.operands.iter().chain(&node.results).any(|&value| dtypes.contains(&graph.ty(value).dtype))
}

fn fits(constant: &Constant) -> bool {
    constant.dtype() != DType::I64
        || constant
            .tensor()
            .is_ok_and(|tensor| tensor.to_ints().into_iter().all(|number| i32::try_from(number).is_ok()))
}

/// Whether the graph has `int64`, and nothing that shows a need for all its bits.
pub fn can_narrow(graph: &Graph) -> bool {
    let mut graph = graph.clone();
    graph.keep_live();
    let needs_width = |graph: &Graph, node: &Node| match &node.op {
        Prim::Const(constant) => !fits(constant),
        _ => touches(graph, node, &[DType::U32, DType::U64]),
    };
    any_node(&graph, &|graph, node| touches(graph, node, &[DType::I64]))
        && !any_node(&graph, &needs_width)
        && graph.states.iter().all(|state| state.initial.dtype() != DType::I64)
}

pub fn warning(graph: &Graph, profile: Profile) -> String {
    let wide_ports = graph.inputs.iter().chain(&graph.outputs).filter(|port| graph.ty(port.value).dtype == DType::I64);
    let names: Vec<String> = wide_ports.map(|port| format!("\"{}\"", port.name)).collect();
    let ports = if names.is_empty() { String::new() } else { format!(", also at {}", names.join(", ")) };
    format!("for {}, int64 has become int32{ports}; its values must fit 32 bits", profile.runtime())
}

fn narrow_type(ty: &Type) -> Type {
    if ty.dtype == DType::I64 { Type::new(DType::I32, ty.dims.clone()) } else { ty.clone() }
}

pub fn narrow(graph: &Graph) -> Result<Graph> {
    let b = Builder::after(graph);
    let mut new_values = HashMap::<ValueId, ValueId>::new();
    for port in &graph.inputs {
        new_values.insert(port.value, b.input(&port.name, narrow_type(graph.ty(port.value))));
    }
    for node in graph.live_nodes() {
        b.set_origin(node.origin.clone());
        let operands: Vec<ValueId> = node.operands.iter().map(|operand| new_values[operand]).collect();
        for (&old, new) in node.results.iter().zip(b.emit_all(narrow_op(&node.op)?, &operands)?) {
            // Constants and sizes fold with this cast.
            new_values.insert(old, b.cast(new, narrow_type(&b.ty(new)).dtype)?);
        }
    }
    let outputs = graph.outputs.iter().map(|port| Port { name: port.name.clone(), value: new_values[&port.value] });
    let mut narrowed = b.finish(outputs.collect());
    narrowed.states = graph.states.clone();
    Ok(narrowed)
}

fn narrow_op(op: &Prim) -> Result<Prim> {
    let mut op = op.map_regions(narrow)?;
    match &mut op {
        Prim::Cast(Cast { to: dtype @ DType::I64 }) | Prim::ArgReduce(ArgReduce { dtype, .. }) => *dtype = DType::I32,
        Prim::If(If { types, .. }) | Prim::While(While { types, .. }) => {
            *types = types.iter().map(narrow_type).collect()
        }
        _ => {}
    }
    Ok(op)
}
