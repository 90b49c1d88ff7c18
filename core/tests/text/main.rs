//! Tests on small graphs in the text form.

mod constants;
mod inference;
mod passes;
mod tolerance;
mod verifier;

use tensorlathe_core::{Files, Model, OpenOptions, Result};

/// Opens MLIR text as a model.
fn open(text: &str) -> Result<Model> {
    Model::open(&Files::from_bytes("test.mlir", text.to_string()), &OpenOptions::default())
}

/// Writes out a function whose lines are `name = op(operands) {attributes}`, or `name = dense<…> : type`.
/// Types are left to inference, and the last value is the result.
fn function(input: &str, lines: &str) -> String {
    let mut body = String::new();
    let mut last = "x";
    for (name, op) in lines.lines().filter_map(|line| line.trim().split_once(" = ")) {
        let op = match op.split_once('(') {
            Some((op, rest)) => format!("\"prim.{op}\"({rest}"),
            None => format!("\"prim.const\"() {{value = {op}}}"),
        };
        body += &format!("{name} = {op} : () -> tensor<*xf32>\n");
        last = name;
    }
    format!("func.func @main(%x: tensor<{input}>) -> tensor<*xf32> {{\n{body}return {last} : tensor<*xf32>\n}}")
}
