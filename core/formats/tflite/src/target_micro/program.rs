//! A file's tensors and operators as TFLite Micro sees them: at their default sizes, and with the tensors of all
//! subgraphs numbered in one row.

use tensorlathe_ir::DType;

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
}

impl Tensor {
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
