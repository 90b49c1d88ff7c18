//! Prints a graph of primitives.

use std::collections::HashMap;

use serde_json::Value as Json;

use super::{NAME_ATTR, dtype_name};
use crate::ir::{Constant, DType, Graph, Type, ValueId};
use crate::prim::Prim;
use crate::{Error, Result};

/// Constants of more elements than this are written as hexadecimal bytes.
const MOST_SPELLED: usize = 16;

pub fn print(graph: &Graph) -> Result<String> {
    let ty = |value: &ValueId| type_text(graph.ty(*value));
    let port = |port: &crate::ir::Port| format!("{} {{{NAME_ATTR} = {}}}", ty(&port.value), quoted(&port.name));
    let mut names: HashMap<ValueId, String> =
        graph.inputs.iter().enumerate().map(|(at, port)| (port.value, format!("%arg{at}"))).collect();
    let arguments = joined(&graph.inputs, |input| format!("{}: {}", names[&input.value], port(input)));
    let mut text = format!("func.func @main({arguments}) -> ({}) {{\n", joined(&graph.outputs, port));
    for node in graph.live_nodes() {
        let attrs = match &node.op {
            Prim::Const(constant) => format!("{{value = {}}}", dense(constant)?),
            Prim::If(_) | Prim::While(_) => {
                unsupported!("node \"{}\": the text form has no branches or loops", node.origin)
            }
            op => serde_json::to_value(op).map(|json| attr_text(&json[op.name()])).map_err(Error::new)?,
        };
        text += "  ";
        if let Some(&result) = node.results.first() {
            names.insert(result, format!("%{}", names.len() - graph.inputs.len()));
            text += &format!("{} = ", names[&result]);
        }
        let (operands, results) =
            (joined(&node.operands, |value| names[value].clone()), node.results.first().map_or("()".into(), ty));
        let attrs = if attrs == "{}" { String::new() } else { format!(" {attrs}") };
        text += &format!(
            "\"prim.{}\"({operands}){attrs} : ({}) -> {results}\n",
            node.op.name(),
            joined(&node.operands, ty)
        );
    }
    let returned = joined(&graph.outputs, |port| names[&port.value].clone());
    Ok(text + &format!("  return {returned} : {}\n}}\n", joined(&graph.outputs, |port| ty(&port.value))))
}

fn joined<T>(items: impl IntoIterator<Item = T>, text: impl Fn(T) -> String) -> String {
    items.into_iter().map(text).collect::<Vec<_>>().join(", ")
}

fn type_text(ty: &Type) -> String {
    let sizes: String = ty.dims.iter().map(|dim| dim.known().map_or("?x".into(), |size| format!("{size}x"))).collect();
    let expressions = joined(ty.dims.iter().filter(|dim| dim.known().is_none()), |dim| quoted(&dim.to_string()));
    let encoding = if expressions.is_empty() { expressions } else { format!(", [{expressions}]") };
    format!("tensor<{sizes}{}{encoding}>", dtype_name(ty.dtype))
}

fn quoted(text: &str) -> String {
    let byte = |byte: u8| match byte {
        b' '..=b'~' if byte != b'"' && byte != b'\\' => char::from(byte).to_string(),
        _ => format!("\\{byte:02X}"),
    };
    format!("\"{}\"", text.bytes().map(byte).collect::<String>())
}

/// MLIR wants a point in every float.
fn float_text(x: f32) -> String {
    let text = format!("{x:?}");
    if text.contains('.') { text } else { text.replace('e', ".0e") }
}

fn attr_text(json: &Json) -> String {
    match json {
        Json::String(text) => quoted(text),
        Json::Number(number) if number.is_f64() => float_text(number.as_f64().unwrap_or_default() as f32),
        Json::Array(items) => format!("[{}]", joined(items, attr_text)),
        Json::Object(entries) => {
            let given = entries.iter().filter(|(_, value)| !value.is_null());
            format!("{{{}}}", joined(given, |(name, value)| format!("{name} = {}", attr_text(value))))
        }
        other => other.to_string(),
    }
}

fn dense(constant: &Constant) -> Result<String> {
    let tensor = constant.tensor()?;
    let spelled: Option<Vec<String>> = match tensor.dtype() {
        DType::Bool => Some(tensor.bytes().iter().map(|&byte| (byte != 0).to_string()).collect()),
        _ if tensor.count() > MOST_SPELLED => None,
        DType::F32 => tensor.words::<f32>().iter().map(|&x| x.is_finite().then(|| float_text(x))).collect(),
        DType::I32 | DType::I64 => Some(tensor.to_ints().iter().map(i64::to_string).collect()),
        _ => None,
    };
    let elements = match spelled {
        _ if tensor.count() == 0 => String::new(),
        Some(items) => {
            let nest = |items: Vec<String>, &size: &usize| {
                items.chunks(size).map(|row| format!("[{}]", row.join(", "))).collect()
            };
            tensor.shape().iter().rev().fold(items, nest).concat()
        }
        None => {
            let digits = tensor
                .bytes()
                .iter()
                .flat_map(|byte| [byte >> 4, byte & 15])
                .filter_map(|digit| char::from_digit(digit.into(), 16));
            format!("\"0x{}\"", digits.collect::<String>())
        }
    };
    Ok(format!("dense<{elements}> : {}", type_text(&constant.ty())))
}
