//! A toy format, as the example to copy when adding a real one. It is built only for the test that opens it.
//!
//! This is its specification. A file is a header of text, a zero byte, and then one vector of `float32` weights:
//!
//! ```text
//! TOY
//! forward: Scale Shift
//! remember: Accumulate
//! ```
//!
//! Each line after the first is an entry: a chain of ops from the input `x`, of the type `float32[batch, n]`, to the
//! output `y`. `Scale` multiplies by the weights, and `Shift` adds them. `Accumulate` adds its operand's rows to the
//! variable `total`, which starts as the weights, and gives that. All entries share the weights and the variable.

#[macro_use]
extern crate tensorlathe_ir;

use tensorlathe_format::lower::{Cx, Dialect};
use tensorlathe_format::source::{FormatId, Graph, Node, Port, Size, Source, Stored, Variable, choose_signature};
use tensorlathe_format::{Evidence, Head, ModelFiles, Plugin, Reader};
use tensorlathe_ir::prim::Reduction;
use tensorlathe_ir::{Constant, DType, Result, ValueId};

const ID: FormatId = FormatId("toy");
pub static PLUGIN: Plugin = Plugin { id: ID, reader: Some(&ToyReader), target: None };

const VARIABLE: &str = "total";

/// One rule for each op. Shapes, kernels, gradients and every target follow from these.
static DIALECT: Dialect = Dialect {
    rules: &[&[
        ("Scale", |c| c.mul(c.x()?, c.arg(1)?)),
        ("Shift", |c| c.add(c.x()?, c.arg(1)?)),
        ("Accumulate", accumulate),
    ]],
    ..Dialect::EMPTY
};

fn accumulate(c: &Cx) -> Result<ValueId> {
    let handle = c.handle(VARIABLE).ok_or_else(|| invalid!("it has no variable"))?;
    let total = c.add(c.read(handle)?, c.reduce(Reduction::Sum, c.x()?, &[0], false)?)?;
    c.write(handle, total)?;
    Ok(total)
}

struct ToyReader;

impl Reader for ToyReader {
    fn extensions(&self) -> &'static [&'static str] {
        &["toy"]
    }

    fn sniff(&self, head: &Head) -> Option<Evidence> {
        head.bytes.starts_with(b"TOY\n").then_some(Evidence::Magic)
    }

    fn read(&self, files: &ModelFiles, signature: Option<&str>) -> Result<Source> {
        let bytes = files.bytes()?;
        let Some(header_length) = bytes.iter().position(|&byte| byte == 0) else { bail!("its header does not end") };
        let header = String::from_utf8_lossy(&bytes[..header_length]);
        let entries: Vec<(&str, &str)> = header.lines().filter_map(|line| line.split_once(':')).collect();
        let signatures = choose_signature(entries.iter().map(|(key, _)| key.to_string()).collect(), signature)?;
        let Some((_, ops)) = entries.iter().find(|(key, _)| *key == signatures[0]) else { bail!("it has no entry") };

        // The constant is a range of the file. Nothing is copied, and each entry gets an equal one.
        let data = bytes.slice(header_length + 1..);
        let weights = Constant::from_bytes(DType::F32, &[data.len() / DType::F32.size()], data)?;
        let stored = Stored::from(&weights.ty());
        let total = Variable { name: VARIABLE.into(), initial: Some(weights.clone()), stored, is_reference: false };
        Ok(Source { signatures, variables: vec![total], ..Source::new(ID, chain_of(ops, weights)?) })
    }

    fn dialect(&self, _source: &Source) -> &'static Dialect {
        &DIALECT
    }

    fn supported_ops(&self) -> Vec<String> {
        DIALECT.ops()
    }
}

/// A graph in which each of `ops` takes the last one's result and the weights.
fn chain_of(ops: &str, weights: Constant) -> Result<Graph> {
    let mut graph = Graph::default();
    let shape = vec![Size::Named("batch".into()), Size::Fixed(weights.count())];
    let mut last = graph.add_value("x", Stored { dtype: Some(DType::F32), shape: Some(shape) });
    graph.inputs.push(Port { name: "x".into(), value: last });
    let weights = graph.add_constant("weights", weights);
    for (position, op) in ops.split_whitespace().enumerate() {
        let name = format!("{op}_{position}");
        let result = graph.add_value(&name, Stored::default());
        let inputs = vec![Some(last), Some(weights)];
        graph.add_node(Node { name, op: op.into(), inputs, outputs: vec![result], ..Node::default() })?;
        last = result;
    }
    graph.outputs.push(Port { name: "y".into(), value: last });
    Ok(graph)
}
