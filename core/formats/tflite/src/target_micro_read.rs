//! Reads a written file again, as the program that TFLite Micro will see in it.

use tensorlathe_format::flatbuffer::{Buffer, Table};
use tensorlathe_ir::Result;

use crate::read_operator::op_name;
use crate::schema::{
    self, OMITTED_TENSOR, alias, buffer, metadata, model, operator, quantization, signature, subgraph, tensor,
};
use crate::target_micro::program::{Operator, Options, Program, Subgraph, Tensor};

/// The metadata that gives each tensor's offset in the arena.
pub const OFFLINE_PLAN: &str = "OfflineMemoryAllocation";
/// The offset of a tensor that the runtime is left to place.
pub const UNPLANNED: i32 = -1;
/// The words of a plan before its offsets.
const PLAN_HEAD_WORDS: usize = 3;

pub fn read_program(bytes: &[u8]) -> Result<Program> {
    let file = Buffer::new(bytes);
    let root = file.root()?;
    let buffers = root.tables(model::BUFFERS)?;
    let ops: Vec<String> = root.tables(model::CODES)?.into_iter().map(op_name).collect::<Result<_>>()?;
    let mut program = Program { tensors: vec![], graphs: vec![] };
    for table in root.tables(model::SUBGRAPHS)? {
        add_subgraph(&mut program, table, &buffers, &ops)?;
    }
    ensure!(!program.graphs.is_empty(), "it has no graph");
    for (position, graph) in program.graphs.iter().enumerate() {
        let is_later = |callee: &usize| (position + 1..program.graphs.len()).contains(callee);
        ensure!(graph.operators.iter().flat_map(Operator::callees).all(is_later), "a subgraph runs an earlier one");
    }
    name_ports(&mut program, root)?;
    read_plan(&mut program, root, &buffers)?;
    Ok(program)
}

fn add_subgraph(program: &mut Program, table: Table, buffers: &[Table], ops: &[String]) -> Result<()> {
    let first = program.tensors.len();
    for tensor in table.tables(subgraph::TENSORS)? {
        program.tensors.push(read_tensor(tensor, buffers)?);
    }
    let tensor_count = program.tensors.len() - first;
    let numbered = |index: i32| match usize::try_from(index) {
        Ok(index) if index < tensor_count => Ok(first + index),
        _ => Err(invalid!("there is no tensor {index}")),
    };
    let tensors_at =
        |table: Table, slot| -> Result<Vec<usize>> { table.vector::<i32>(slot)?.into_iter().map(numbered).collect() };
    let mut operators = Vec::new();
    for table in table.tables(subgraph::OPERATORS)? {
        let op = ops.get(table.scalar(operator::CODE, 0u32)? as usize).ok_or_else(|| invalid!("an op is missing"))?;
        let mut inputs = Vec::new();
        for index in table.vector::<i32>(operator::INPUTS)? {
            inputs.push(if index == OMITTED_TENSOR { None } else { Some(numbered(index)?) });
        }
        let outputs = tensors_at(table, operator::OUTPUTS)?;
        operators.push(Operator { op: op.clone(), inputs, outputs, options: read_options(op, table)? });
    }
    let inputs = tensors_at(table, subgraph::INPUTS)?;
    let outputs = tensors_at(table, subgraph::OUTPUTS)?;
    program.graphs.push(Subgraph { tensor_count, inputs, outputs, operators });
    Ok(())
}

fn name_ports(program: &mut Program, root: Table) -> Result<()> {
    let Some(&first) = root.tables(model::SIGNATURES)?.first() else { return Ok(()) };
    for port in [first.tables(signature::OUTPUTS)?, first.tables(signature::INPUTS)?].concat() {
        if let Some(tensor) = program.tensors.get_mut(port.scalar(alias::TENSOR, 0u32)? as usize) {
            tensor.name = port.text(alias::NAME)?;
        }
    }
    Ok(())
}

fn read_plan(program: &mut Program, root: Table, buffers: &[Table]) -> Result<()> {
    for entry in root.tables(model::METADATA)? {
        if entry.text(metadata::NAME)? != OFFLINE_PLAN {
            continue;
        }
        let Some(plan) = buffers.get(entry.scalar(metadata::BUFFER, 0u32)? as usize) else { continue };
        let bytes = plan.vector::<u8>(buffer::DATA)?;
        let (words, _) = bytes.as_chunks::<4>();
        for (tensor, &word) in program.tensors.iter_mut().zip(words.iter().skip(PLAN_HEAD_WORDS)) {
            tensor.planned_offset = u64::try_from(i32::from_le_bytes(word)).ok();
        }
    }
    Ok(())
}

fn read_tensor(table: Table, buffers: &[Table]) -> Result<Tensor> {
    let is_constant = match buffers.get(table.scalar(tensor::BUFFER, 0u32)? as usize) {
        Some(buffer) => !buffer.vector_range(buffer::DATA, 1)?.is_empty(),
        None => false,
    };
    let mut scales = Vec::new();
    let mut zero_points = Vec::new();
    if let Some(quantization) = table.table(tensor::QUANTIZATION)? {
        scales = quantization.vector(quantization::SCALE)?;
        zero_points = quantization.vector::<i64>(quantization::ZERO_POINT)?;
    }
    Ok(Tensor {
        name: table.text(tensor::NAME)?,
        dtype: schema::dtype_of(table.scalar(tensor::DTYPE, 0)?),
        shape: table.vector::<u32>(tensor::SHAPE)?.into_iter().map(u64::from).collect(),
        scales,
        zero_point: zero_points.first().copied().unwrap_or(0),
        is_constant,
        is_variable: table.scalar(tensor::IS_VARIABLE, 0u8)? != 0,
        planned_offset: None,
    })
}

fn read_options(op: &str, operator: Table) -> Result<Options> {
    if op.starts_with("custom.") {
        return Ok(Options::Custom(operator.vector(operator::CUSTOM_OPTIONS)?));
    }
    let Some(table) = operator.table(operator::OPTIONS)? else { return Ok(Options::None) };
    let subgraph_at = |slot| table.scalar(slot, 0u32).map(|index| index as usize);
    let flag_at = |slot| table.scalar(slot, 0u8).map(|flag| flag != 0);
    Ok(match op {
        "IF" | "WHILE" => Options::Calls(vec![subgraph_at(0)?, subgraph_at(1)?]),
        "CALL_ONCE" => Options::Calls(vec![subgraph_at(0)?]),
        "BATCH_MATMUL" => Options::Product { transposes_left: flag_at(0)?, transposes_right: flag_at(1)? },
        "VAR_HANDLE" => Options::VariableName(table.text(1)?),
        _ => Options::None,
    })
}
