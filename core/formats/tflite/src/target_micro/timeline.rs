//! When each tensor and each scratch buffer is in use, counted as TFLite Micro counts it.
//!
//! Time goes up by one for each operator, and for each subgraph that one enters.

use super::kernels::scratch_buffers;
use super::program::{Program, Subgraph};

/// From one time to another, with both included.
#[derive(Clone, Copy)]
pub struct Span {
    pub first: usize,
    pub last: usize,
}

impl Span {
    /// That of tensors which no operator names. They still get memory, which only they compete for.
    pub const BEFORE_THE_RUN: Self = Self { first: 0, last: 0 };

    pub fn overlaps(self, other: Self) -> bool {
        self.first <= other.last && other.first <= self.last
    }

    pub fn joined(self, other: Self) -> Self {
        Self { first: self.first.min(other.first), last: self.last.max(other.last) }
    }

    pub fn length(self) -> u64 {
        (self.last - self.first + 1) as u64
    }
}

pub struct Timeline {
    /// One for each tensor that is used.
    tensors: Vec<Option<Span>>,
    /// The bytes of an operator's scratch buffers, for each that has any.
    pub scratch: Vec<(Vec<u64>, Span)>,
    /// One for each operator of the main graph.
    pub steps: Vec<Span>,
    pub end: usize,
}

impl Timeline {
    pub fn of(program: &Program) -> Self {
        let start = Span::BEFORE_THE_RUN.last + 1;
        let mut timeline =
            Self { tensors: vec![None; program.tensors.len()], scratch: vec![], steps: vec![], end: start };
        timeline.steps = timeline.run(program, program.main());
        timeline
    }

    pub fn span_of(&self, tensor: usize) -> Span {
        self.tensors[tensor].unwrap_or(Span::BEFORE_THE_RUN)
    }

    /// Gives the span of each of the graph's operators.
    fn run(&mut self, program: &Program, graph: &Subgraph) -> Vec<Span> {
        let mut steps = Vec::new();
        self.touch(graph.inputs.iter().copied());
        for operator in &graph.operators {
            self.end += 1;
            let first = self.end;
            self.touch(operator.outputs.iter().copied());
            for &callee in operator.callees() {
                self.end += 1;
                self.run(program, &program.graphs[callee]);
            }
            self.touch(operator.operands().chain(operator.outputs.iter().copied()));
            let span = Span { first, last: self.end };
            let scratch = scratch_buffers(program, operator);
            if !scratch.is_empty() {
                self.scratch.push((scratch, span));
            }
            steps.push(span);
        }
        self.touch(graph.outputs.iter().copied());
        steps
    }

    /// Notes that these tensors are in use now.
    fn touch(&mut self, tensors: impl Iterator<Item = usize>) {
        let now = Span { first: self.end, last: self.end };
        for tensor in tensors {
            self.tensors[tensor] = Some(self.tensors[tensor].map_or(now, |span| span.joined(now)));
        }
    }
}
