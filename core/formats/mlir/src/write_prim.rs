//! Writes a graph of primitives as text in the `prim` dialect.

use std::cell::RefCell;
use std::collections::HashMap;

use serde_json::Value as Json;
use tensorlathe_ir::prim::Prim;
use tensorlathe_ir::{Dim, Error, Graph, Port, Result, Symbol, ValueId};
use tensorlathe_mlir_syntax::NAME_ATTR;
use tensorlathe_mlir_syntax::write_text::{dense, float_text, joined, quoted, result_types, results, type_text};

#[derive(Default)]
struct Printer {
    text: String,
    /// The number that names the next value.
    next_number: usize,
    /// Sizes from data are numbered in the order in which they appear.
    symbols: RefCell<HashMap<Symbol, Symbol>>,
}

/// The graph as a function in the `prim` dialect, which reads back as the same graph.
pub fn print(graph: &Graph) -> Result<String> {
    let mut printer = Printer::default();
    let names: Names = graph.inputs.iter().zip(0..).map(|(port, index)| (port.value, format!("%arg{index}"))).collect();
    let inputs = joined(&graph.inputs, |port| format!("{}: {}", names[&port.value], printer.port(graph, port)));
    printer.block(graph, names, 1)?;
    let outputs = joined(&graph.outputs, |port| printer.port(graph, port));
    Ok(format!("func.func @main({inputs}) -> ({outputs}) {{\n{}}}\n", printer.text))
}

/// What the values of one graph are called in the text.
type Names = HashMap<ValueId, String>;

impl Printer {
    /// The symbol that stands for `symbol` in the text.
    fn renamed(&self, symbol: &Symbol) -> Symbol {
        if symbol.is_input() {
            return symbol.clone();
        }
        let mut symbols = self.symbols.borrow_mut();
        let number = symbols.len() + 1;
        let next = if symbol.admits(-1) { Symbol::value(number) } else { Symbol::size(number) };
        symbols.entry(symbol.clone()).or_insert(next).clone()
    }

    fn port(&self, graph: &Graph, port: &Port) -> String {
        format!("{} {{{NAME_ATTR} = {}}}", self.ty(graph, port.value), quoted(&port.name))
    }

    fn ty(&self, graph: &Graph, value: ValueId) -> String {
        let size = |dim: &Dim| quoted(&dim.substitute(&|symbol| Some(self.renamed(symbol).into())).to_string());
        type_text(graph.ty(value), |free| format!(", [{}]", joined(free, size)))
    }

    /// An op's dictionary of attributes with a space before it, or nothing if it has none.
    fn attrs(&self, op: &Prim) -> Result<String> {
        let mut op = op.substitute(&|symbol| Some(self.renamed(symbol).into()));
        for symbol in op.defined_symbols_mut() {
            *symbol = self.renamed(symbol);
        }
        let attrs = match &op {
            Prim::Const(constant) => format!("{{value = {}}}", dense(constant)?),
            Prim::If(_) | Prim::While(_) => "{}".into(),
            _ => serde_json::to_value(&op).map(|json| attr_text(&json[op.name()])).map_err(Error::new)?,
        };
        Ok(if attrs == "{}" { String::new() } else { format!(" {attrs}") })
    }

    /// Writes a graph's nodes and its terminator. `names` starts with those of its inputs, and a function's depth is 1.
    fn block(&mut self, graph: &Graph, mut names: Names, depth: usize) -> Result<()> {
        let indent = "  ".repeat(depth);
        for node in graph.live_nodes() {
            let (assignment, result_names) = results(self.next_number, node.results.len());
            self.next_number += usize::from(!result_names.is_empty());
            let operands = joined(&node.operands, |value| names[value].clone());
            self.text += &format!("{indent}{assignment}\"prim.{}\"({operands})", node.op.name());
            names.extend(node.results.iter().copied().zip(result_names));
            self.regions(&node.op.regions(), depth)?;
            let attrs = self.attrs(&node.op)?;
            let operand_types = joined(&node.operands, |&value| self.ty(graph, value));
            let types = result_types(node.results.iter().map(|&value| self.ty(graph, value)).collect());
            self.text += &format!("{attrs} : ({operand_types}) -> {types}\n");
        }
        let returned = joined(&graph.outputs, |port| names[&port.value].clone());
        let types = joined(&graph.outputs, |port| self.ty(graph, port.value));
        if depth == 1 {
            self.text += &format!("{indent}return {returned} : {types}\n");
        } else {
            self.text += &format!("{indent}\"prim.yield\"({returned}) : ({types}) -> ()\n");
        }
        Ok(())
    }

    /// Writes the regions of an op at `depth`.
    fn regions(&mut self, regions: &[&Graph], depth: usize) -> Result<()> {
        let indent = "  ".repeat(depth);
        for (index, region) in regions.iter().enumerate() {
            let numbered = region.inputs.iter().zip(self.next_number..);
            let names: Names = numbered.map(|(port, number)| (port.value, format!("%{number}"))).collect();
            self.next_number += names.len();
            let arguments =
                joined(&region.inputs, |port| format!("{}: {}", names[&port.value], self.ty(region, port.value)));
            let opening = if index == 0 { " (" } else { ", " };
            self.text += &format!("{opening}{{\n{indent}^bb0({arguments}):\n");
            self.block(region, names, depth + 1)?;
            let closing = if index + 1 == regions.len() { ")" } else { "" };
            self.text += &format!("{indent}}}{closing}");
        }
        Ok(())
    }
}

/// A primitive's serialized field as an attribute. A field that is null is left out.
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
