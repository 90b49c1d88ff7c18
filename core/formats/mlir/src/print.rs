//! Prints a graph of primitives.

use std::cell::RefCell;
use std::collections::HashMap;

use serde_json::Value as Json;
use tensorlathe_ir::prim::Prim;
use tensorlathe_ir::{Dim, Error, Graph, Port, Result, Symbol, ValueId};
use tensorlathe_mlir_syntax::NAME_ATTR;
use tensorlathe_mlir_syntax::text::{dense, float_text, joined, quoted, result_types, results, type_text};

#[derive(Default)]
struct Printer {
    text: String,
    values: usize,
    /// Sizes from data are numbered in the order in which they appear.
    symbols: RefCell<HashMap<Symbol, Symbol>>,
}

pub fn print(graph: &Graph) -> Result<String> {
    let mut p = Printer::default();
    let port = |port: &Port| format!("{} {{{NAME_ATTR} = {}}}", p.ty(graph, port.value), quoted(&port.name));
    let names: HashMap<ValueId, String> =
        graph.inputs.iter().zip(0..).map(|(port, at)| (port.value, format!("%arg{at}"))).collect();
    let arguments = joined(&graph.inputs, |input| format!("{}: {}", names[&input.value], port(input)));
    p.block(graph, names, 1)?;
    let port = |port: &Port| format!("{} {{{NAME_ATTR} = {}}}", p.ty(graph, port.value), quoted(&port.name));
    Ok(format!("func.func @main({arguments}) -> ({}) {{\n{}}}\n", joined(&graph.outputs, port), p.text))
}

impl Printer {
    fn renamed(&self, symbol: &Symbol) -> Symbol {
        let mut symbols = self.symbols.borrow_mut();
        let next = if symbol.admits(-1) { Symbol::value } else { Symbol::size }(symbols.len() + 1);
        if symbol.is_input() { symbol.clone() } else { symbols.entry(symbol.clone()).or_insert(next).clone() }
    }

    fn ty(&self, graph: &Graph, value: ValueId) -> String {
        let size = |dim: &Dim| quoted(&dim.substitute(&|symbol| Some(self.renamed(symbol).into())).to_string());
        type_text(graph.ty(value), |free| format!(", [{}]", joined(free, size)))
    }

    fn attrs(&self, op: &Prim) -> Result<String> {
        let mut op = op.substitute(&|symbol| Some(self.renamed(symbol).into()));
        op.defined_symbols_mut().iter_mut().for_each(|symbol| *symbol = self.renamed(symbol));
        let attrs = match &op {
            Prim::Const(constant) => format!("{{value = {}}}", dense(constant)?),
            Prim::If(_) | Prim::While(_) => "{}".into(),
            _ => serde_json::to_value(&op).map(|json| attr_text(&json[op.name()])).map_err(Error::new)?,
        };
        Ok(if attrs == "{}" { String::new() } else { format!(" {attrs}") })
    }

    fn block(&mut self, graph: &Graph, mut names: HashMap<ValueId, String>, depth: usize) -> Result<()> {
        let indent = "  ".repeat(depth);
        for node in graph.live_nodes() {
            let (left, own) = results(self.values, node.results.len());
            self.values += usize::from(!own.is_empty());
            self.text += &format!(
                "{indent}{left}\"prim.{}\"({})",
                node.op.name(),
                joined(&node.operands, |value| names[value].clone())
            );
            names.extend(node.results.iter().copied().zip(own));
            for (at, region) in node.op.regions().into_iter().enumerate() {
                let inner: HashMap<_, _> =
                    region.inputs.iter().zip(self.values..).map(|(port, at)| (port.value, format!("%{at}"))).collect();
                self.values += inner.len();
                let arguments =
                    joined(&region.inputs, |port| format!("{}: {}", inner[&port.value], self.ty(region, port.value)));
                self.text += &format!("{}{{\n{indent}^bb0({arguments}):\n", if at == 0 { " (" } else { ", " });
                self.block(region, inner, depth + 1)?;
                self.text += &format!("{indent}}}{}", if at + 1 == node.op.regions().len() { ")" } else { "" });
            }
            let attrs = self.attrs(&node.op)?;
            let operands = joined(&node.operands, |&value| self.ty(graph, value));
            let types = result_types(node.results.iter().map(|&value| self.ty(graph, value)).collect());
            self.text += &format!("{attrs} : ({operands}) -> {types}\n");
        }
        let returned = joined(&graph.outputs, |port| names[&port.value].clone());
        let types = joined(&graph.outputs, |port| self.ty(graph, port.value));
        self.text += &match depth {
            1 => format!("{indent}return {returned} : {types}\n"),
            _ => format!("{indent}\"prim.yield\"({returned}) : ({types}) -> ()\n"),
        };
        Ok(())
    }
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
