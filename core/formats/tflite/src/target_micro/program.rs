//! A file's tensors and operators as TFLite Micro sees them: at their default sizes, and with the tensors of all
//! subgraphs numbered in one row.

use tensorlathe_format::flatbuffer::{Buffer, Table};
use tensorlathe_ir::{DType, Result};

use crate::read_operator::op_name;
use crate::schema::{
    self, OMITTED_TENSOR, alias, buffer, metadata, model, operator, quantization, signature, subgraph, tensor,
};

/// The metadata that gives each tensor's offset in the arena.
pub const OFFLINE_PLAN: &str = "OfflineMemoryAllocation";
/// The offset of a tensor that the runtime is left to place.
pub const UNPLANNED: i32 = -1;
/// The words of a plan before its offsets.
const PLAN_HEAD_WORDS: usize = 3;
/// A variable's handle is an `int32`.
const HANDLE_BYTES: u64 = 4;

#[derive(Clone)]
pub struct Program {
    pub tensors: Vec<Tensor>,
    /// The first is the one that runs.
    pub graphs: Vec<Subgraph>,
}

#[derive(Clone)]
pub struct Tensor {
    /// For an input or an output, this is the name that the signature gives it.
    pub name: String,
    pub dtype: DType,
    pub shape: Vec<u64>,
    pub scales: Vec<f32>,
    pub zero_point: i64,
    pub is_constant: bool,
    /// Whether it keeps its contents from one run to the next.
    pub is_variable: bool,
    pub planned_offset: Option<u64>,
}

#[derive(Clone)]
pub struct Subgraph {
    pub tensor_count: usize,
    pub inputs: Vec<usize>,
    pub outputs: Vec<usize>,
    pub operators: Vec<Operator>,
}

#[derive(Clone)]
pub struct Operator {
    pub op: String,
    pub inputs: Vec<Option<usize>>,
    pub outputs: Vec<usize>,
    pub options: Options,
}

/// The options that bear on memory.
#[derive(Clone)]
pub enum Options {
    None,
    /// The subgraphs that it runs.
    Calls(Vec<usize>),
    Product {
        transposes_left: bool,
        transposes_right: bool,
    },
    VariableName(String),
    /// A FlexBuffer.
    Custom(Vec<u8>),
}

impl Program {
    pub fn read(bytes: &[u8]) -> Result<Self> {
        let file = Buffer::new(bytes);
        let root = file.root()?;
        let buffers = root.tables(model::BUFFERS)?;
        let ops: Vec<String> = root.tables(model::CODES)?.into_iter().map(op_name).collect::<Result<_>>()?;
        let mut program = Self { tensors: vec![], graphs: vec![] };
        for table in root.tables(model::SUBGRAPHS)? {
            program.add_subgraph(table, &buffers, &ops)?;
        }
        ensure!(!program.graphs.is_empty(), "it has no graph");
        for (position, graph) in program.graphs.iter().enumerate() {
            let is_later = |callee: &usize| (position + 1..program.graphs.len()).contains(callee);
            ensure!(graph.operators.iter().flat_map(Operator::callees).all(is_later), "a subgraph runs an earlier one");
        }
        program.name_ports(root)?;
        program.read_plan(root, &buffers)?;
        Ok(program)
    }

    pub fn main(&self) -> &Subgraph {
        &self.graphs[0]
    }

    pub fn operators(&self) -> impl Iterator<Item = &Operator> {
        self.graphs.iter().flat_map(|graph| &graph.operators)
    }

    pub fn input(&self, operator: &Operator, position: usize) -> Option<&Tensor> {
        Some(&self.tensors[(*operator.inputs.get(position)?)?])
    }

    /// The same with the main graph's operators at these positions, in that order.
    pub fn reordered(&self, order: &[usize]) -> Self {
        let mut program = self.clone();
        program.graphs[0].operators = order.iter().map(|&position| self.main().operators[position].clone()).collect();
        program
    }

    /// The bytes of each variable that operators name by a handle.
    pub fn named_variables(&self) -> Vec<u64> {
        let mut variables: Vec<(&str, u64)> = Vec::new();
        for handle in self.operators() {
            let Options::VariableName(name) = &handle.options else { continue };
            let mut writes = self.operators().filter(|operator| operator.op == "ASSIGN_VARIABLE");
            let write = writes.find(|write| write.inputs.first() == Some(&handle.outputs.first().copied()));
            let bytes = write.and_then(|write| self.input(write, 1)).map_or(0, Tensor::bytes);
            match variables.iter_mut().find(|(other, _)| other == name) {
                Some((_, known_bytes)) => *known_bytes = bytes.max(*known_bytes),
                None => variables.push((name, bytes)),
            }
        }
        variables.into_iter().map(|(_, bytes)| bytes).collect()
    }

    /// For each tensor, the first of those that can share its place. A reshape copies nothing if its result lies where
    /// its operand does.
    pub fn place_holders(&self) -> Vec<usize> {
        let mut holders: Vec<usize> = (0..self.tensors.len()).collect();
        for operator in self.operators().filter(|operator| operator.op == "RESHAPE") {
            if let ([Some(operand), ..], [result]) = (&operator.inputs[..], &operator.outputs[..])
                && self.tensors[*operand].is_in_arena()
                && self.tensors[*result].is_in_arena()
                && self.tensors[*operand].bytes() == self.tensors[*result].bytes()
            {
                holders[*result] = holders[*operand];
            }
        }
        holders
    }

    fn add_subgraph(&mut self, table: Table, buffers: &[Table], ops: &[String]) -> Result<()> {
        let first = self.tensors.len();
        for tensor in table.tables(subgraph::TENSORS)? {
            self.tensors.push(Tensor::read(tensor, buffers)?);
        }
        let tensor_count = self.tensors.len() - first;
        let numbered = |index: i32| match usize::try_from(index) {
            Ok(index) if index < tensor_count => Ok(first + index),
            _ => Err(invalid!("there is no tensor {index}")),
        };
        let tensors_at = |table: Table, slot| -> Result<Vec<usize>> {
            table.vector::<i32>(slot)?.into_iter().map(numbered).collect()
        };
        let mut operators = Vec::new();
        for table in table.tables(subgraph::OPERATORS)? {
            let op =
                ops.get(table.scalar(operator::CODE, 0u32)? as usize).ok_or_else(|| invalid!("an op is missing"))?;
            let mut inputs = Vec::new();
            for index in table.vector::<i32>(operator::INPUTS)? {
                inputs.push(if index == OMITTED_TENSOR { None } else { Some(numbered(index)?) });
            }
            let outputs = tensors_at(table, operator::OUTPUTS)?;
            operators.push(Operator { op: op.clone(), inputs, outputs, options: Options::read(op, table)? });
        }
        let inputs = tensors_at(table, subgraph::INPUTS)?;
        let outputs = tensors_at(table, subgraph::OUTPUTS)?;
        self.graphs.push(Subgraph { tensor_count, inputs, outputs, operators });
        Ok(())
    }

    fn name_ports(&mut self, root: Table) -> Result<()> {
        let Some(&first) = root.tables(model::SIGNATURES)?.first() else { return Ok(()) };
        for port in [first.tables(signature::OUTPUTS)?, first.tables(signature::INPUTS)?].concat() {
            if let Some(tensor) = self.tensors.get_mut(port.scalar(alias::TENSOR, 0u32)? as usize) {
                tensor.name = port.text(alias::NAME)?;
            }
        }
        Ok(())
    }

    fn read_plan(&mut self, root: Table, buffers: &[Table]) -> Result<()> {
        for entry in root.tables(model::METADATA)? {
            if entry.text(metadata::NAME)? != OFFLINE_PLAN {
                continue;
            }
            let Some(plan) = buffers.get(entry.scalar(metadata::BUFFER, 0u32)? as usize) else { continue };
            let bytes = plan.vector::<u8>(buffer::DATA)?;
            let (words, _) = bytes.as_chunks::<4>();
            for (tensor, &word) in self.tensors.iter_mut().zip(words.iter().skip(PLAN_HEAD_WORDS)) {
                tensor.planned_offset = u64::try_from(i32::from_le_bytes(word)).ok();
            }
        }
        Ok(())
    }
}

impl Tensor {
    fn read(table: Table, buffers: &[Table]) -> Result<Self> {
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
        Ok(Self {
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

    /// It stops at 2^40, so that sums of bytes cannot overflow.
    pub fn count(&self) -> u64 {
        self.shape.iter().fold(1, |count: u64, &size| count.saturating_mul(size)).min(1 << 40)
    }

    pub fn bytes(&self) -> u64 {
        let element_bytes = if self.dtype == DType::RESOURCE { HANDLE_BYTES } else { self.dtype.size() as u64 };
        self.count() * element_bytes
    }

    /// Whether it lies in the part of the arena that tensors take turns in.
    pub fn is_in_arena(&self) -> bool {
        !self.is_constant && !self.is_variable && self.bytes() > 0
    }
}

impl Operator {
    pub fn operands(&self) -> impl Iterator<Item = usize> {
        self.inputs.iter().flatten().copied()
    }

    pub fn callees(&self) -> &[usize] {
        match &self.options {
            Options::Calls(callees) => callees,
            _ => &[],
        }
    }
}

impl Options {
    fn read(op: &str, operator: Table) -> Result<Self> {
        if op.starts_with("custom.") {
            return Ok(Self::Custom(operator.vector(operator::CUSTOM_OPTIONS)?));
        }
        let Some(table) = operator.table(operator::OPTIONS)? else { return Ok(Self::None) };
        let subgraph_at = |slot| table.scalar(slot, 0u32).map(|index| index as usize);
        let flag_at = |slot| table.scalar(slot, 0u8).map(|flag| flag != 0);
        Ok(match op {
            "IF" | "WHILE" => Self::Calls(vec![subgraph_at(0)?, subgraph_at(1)?]),
            "CALL_ONCE" => Self::Calls(vec![subgraph_at(0)?]),
            "BATCH_MATMUL" => Self::Product { transposes_left: flag_at(0)?, transposes_right: flag_at(1)? },
            "VAR_HANDLE" => Self::VariableName(table.text(1)?),
            _ => Self::None,
        })
    }
}
