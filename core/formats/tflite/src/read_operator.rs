//! Reads one of a subgraph's operators: its op, its tensors and its options.

use tensorlathe_format::flatbuffer::Table;
use tensorlathe_format::source::{Attr, Attrs, Graph, Node, ValueId};
use tensorlathe_ir::Result;

use crate::lower_integer_lstm::{is_integer_lstm, note_quantizations};
use crate::schema::{self, Field, OMITTED_TENSOR, code, operator};
use crate::{custom, flex};

/// The name of an entry in the model's list of op codes.
pub fn op_name(table: Table) -> Result<String> {
    // Old files have only the field of one byte.
    let builtin = table.scalar(code::BUILTIN, 0i32)?.max(table.scalar(code::SMALL_BUILTIN, 0i8)?.into());
    Ok(match schema::op_name(builtin) {
        Some("CUSTOM") => format!("custom.{}", table.text(code::CUSTOM)?),
        Some(name) => name.to_string(),
        None => format!("BUILTIN_{builtin}"),
    })
}

/// The value of a tensor's index, which is checked.
pub fn value_at(graph: &Graph, index: i32) -> Result<ValueId> {
    match usize::try_from(index) {
        Ok(position) if position < graph.values.len() => Ok(ValueId(position)),
        _ => bail!("there is no tensor {index}"),
    }
}

fn values_at(graph: &Graph, indices: Vec<i32>) -> Result<Vec<ValueId>> {
    indices.into_iter().map(|index| value_at(graph, index)).collect()
}

/// `ops` are the names of the model's op codes. An operator has no name, so its node takes that of its first output.
pub fn read_operator(graph: &Graph, table: Table, ops: &[String], position: usize) -> Result<Node> {
    let op = ops.get(table.scalar(operator::CODE, 0u32)? as usize).ok_or_else(|| invalid!("its op code is missing"))?;
    let mut inputs = Vec::new();
    for index in table.vector::<i32>(operator::INPUTS)? {
        inputs.push(if index == OMITTED_TENSOR { None } else { Some(value_at(graph, index)?) });
    }
    let outputs = values_at(graph, table.vector(operator::OUTPUTS)?)?;
    let name = match outputs.first() {
        Some(&output) => graph[output].name.clone(),
        None => format!("{op}_{position}"),
    };
    if op.starts_with(flex::PREFIX) {
        let spelling = Some(op.clone());
        let (op, attrs) = flex::read(&table.vector(operator::CUSTOM_OPTIONS)?)?;
        return Ok(Node { name, op, spelling, attrs, inputs, outputs, ..Node::default() });
    }
    let mut node = Node { name, op: op.clone(), attrs: read_options(table, op)?, inputs, outputs, ..Node::default() };
    if is_integer_lstm(graph, &node) {
        let intermediates = values_at(graph, table.vector(operator::INTERMEDIATES)?)?;
        note_quantizations(graph, &mut node, &intermediates);
    }
    Ok(node)
}

/// An operator's options are in one of the schema's two unions of tables, or are bytes that a custom op defines.
fn read_options(table: Table, op: &str) -> Result<Attrs> {
    let (code, union, slot) = match table.scalar(operator::LATER_KIND, 0u8)? {
        0 => (table.scalar(operator::OPTIONS_KIND, 0u8)?, schema::OPTIONS, operator::OPTIONS),
        code => (code, schema::LATER_OPTIONS, operator::LATER),
    };
    match (union.iter().find(|(listed_code, ..)| *listed_code == code), table.table(slot)?) {
        (Some((_, _, fields)), Some(options)) => read_fields(options, fields),
        _ => Ok(custom::options(op, &table.vector(operator::CUSTOM_OPTIONS)?)),
    }
}

fn read_fields(table: Table, fields: &[(&str, Field)]) -> Result<Attrs> {
    let mut attrs = Vec::new();
    for (slot, &(name, field)) in fields.iter().enumerate() {
        let byte = || table.scalar(slot, 0u8);
        let attr = match field {
            Field::Int(default) => Attr::Int(table.scalar(slot, default)?.into()),
            Field::Byte => Attr::Int(byte()?.into()),
            Field::Float => Attr::Float(table.scalar(slot, 0.0)?),
            Field::Bool => Attr::Bool(byte()? != 0),
            Field::BoolOrTrue => Attr::Bool(table.scalar(slot, 1u8)? != 0),
            Field::Floats => table.vector::<f32>(slot)?.into(),
            Field::Ints => table.vector::<i32>(slot)?.into_iter().map(i64::from).collect::<Vec<_>>().into(),
            Field::Text => Attr::Text(table.text(slot)?),
            Field::DType => Attr::DType(schema::dtype_of(byte()?)),
            Field::Enum(names) => names.get(usize::from(byte()?)).copied().unwrap_or("UNKNOWN").into(),
            Field::Unused => continue,
        };
        attrs.push((name.to_string(), attr));
    }
    Ok(attrs)
}
