//! Reads the weights of a recurrent layer's gates.
//!
//! What goes into a gate's activation is linear in the current input and the previous output. Exporters arrange that
//! in many ways: they join the two before one matrix, slice all gates out of one product, or multiply the whole
//! sequence before the loop. Each arrangement is expanded here to a flat sum of terms, from which the weights are
//! collected.

use std::cell::Cell;

use tensorlathe_ir::prim::{Binary, Concat, MatMul, Prim, SliceAxis, Unary};
use tensorlathe_ir::{DType, Dim, ValueId};

use super::loop_body::LoopBody;
use crate::rewriting::Matcher;

/// How many values are expanded for one layer. A body that shares its operands could otherwise take exponential time.
const MOST_EXPANSIONS: usize = 1000;

/// What the matrix of a term multiplies.
#[derive(Clone, Copy, PartialEq)]
pub enum Source {
    /// The current step of this sequence, which is outside the loop.
    Input(ValueId),
    /// The previous output.
    Output,
    /// The number 1, so that the matrix is a bias of one row.
    One,
    /// The previous output, times a GRU's reset gate.
    ResetOutput,
    /// The previous output, where the reset gate applies after the matrix.
    OutputBeforeReset,
    /// The number 1, where the reset gate applies after the bias.
    OneBeforeReset,
}

/// `source @ matrix`. The matrix is a constant outside the loop.
#[derive(Clone, Copy)]
struct Term {
    source: Source,
    matrix: ValueId,
}

/// The sum that goes into a gate's activation.
pub struct Gate {
    terms: Vec<Term>,
    /// What the fused op multiplies by this gate's recurrent weights.
    recurrent_source: Source,
}

impl Gate {
    pub fn has_term_of(&self, source: Source) -> bool {
        self.terms.iter().any(|term| term.source == source)
    }

    pub fn with_recurrent_source(self, recurrent_source: Source) -> Self {
        Self { recurrent_source, ..self }
    }

    /// The first sequence that the gate reads.
    fn input(&self) -> Option<ValueId> {
        self.terms.iter().find_map(|term| match term.source {
            Source::Input(sequence) => Some(sequence),
            _ => None,
        })
    }

    /// Whether a fused op over the sequence `input` has a place for each term.
    fn fits_fused_op(&self, input: ValueId) -> bool {
        self.terms.iter().all(|term| match term.source {
            Source::Input(sequence) => sequence == input,
            Source::One => true,
            Source::OneBeforeReset => self.recurrent_source == Source::OutputBeforeReset,
            source => source == self.recurrent_source,
        })
    }
}

/// Reads the gates of a loop, given a guess of which carried value is the layer's output.
pub struct GateReader<'a> {
    body: &'a LoopBody<'a>,
    /// The previous output, `[batch, units]`.
    output: ValueId,
    reset_gate: Cell<Option<ValueId>>,
    expansions_left: Cell<usize>,
}

impl<'a> GateReader<'a> {
    pub fn new(body: &'a LoopBody<'a>, output_position: usize) -> Self {
        let output = body.current(output_position);
        Self { body, output, reset_gate: Cell::new(None), expansions_left: Cell::new(MOST_EXPANSIONS) }
    }

    /// The gate whose activation has the operand `value`.
    pub fn read(&self, value: ValueId) -> Option<Gate> {
        Some(Gate { terms: self.expand(value, self.units())?, recurrent_source: Source::Output })
    }

    /// The operand of the sigmoid of a GRU's reset gate, once a gate that uses it has been read.
    pub fn reset_gate(&self) -> Option<ValueId> {
        self.reset_gate.get()
    }

    fn units(&self) -> &Dim {
        &self.body.dims(self.output)[1]
    }

    /// The terms that add up to `value`, which is a matrix of `width` columns.
    fn expand(&self, value: ValueId, width: &Dim) -> Option<Vec<Term>> {
        self.expansions_left.set(self.expansions_left.get().checked_sub(1)?);
        let body = self.body;
        if let Some(bias) = body.invariant(value) {
            return Some(vec![self.bias_term(bias, width)?]);
        }
        if !matches!(body.dims(value), [_, columns] if columns == width) {
            return None;
        }
        let producer = body.graph.producer(value)?;
        match (&producer.op, &producer.operands[..]) {
            (Prim::Binary(Binary::Add), &[left, right]) => {
                Some([self.expand(left, width)?, self.expand(right, width)?].concat())
            }
            (Prim::MatMul(matmul), &[x, matrix]) if *matmul == MatMul::default() => {
                let matrix = body.invariant(matrix).filter(|&matrix| body.r.as_constant(matrix).is_some())?;
                self.expand_product(x, matrix)
            }
            (Prim::Slice(slice), &[x]) if slice.axes[0] == SliceAxis::whole(&body.dims(x)[0]) => {
                self.expand_columns(x, &slice.axes[1])
            }
            (Prim::Binary(Binary::Mul), _) => self.expand_before_reset(self.match_reset(value)?, width),
            _ => self.expand_sequence(body.match_step_of_sequence(value)?, width),
        }
    }

    /// The terms of `x @ matrix`.
    fn expand_product(&self, x: ValueId, matrix: ValueId) -> Option<Vec<Term>> {
        let body = self.body;
        if let Some(parts) = body.graph.match_op(x, Concat { axis: 1 }.into()) {
            // Each of the joined parts meets its share of the matrix's rows.
            let widths: Vec<Dim> = parts.iter().map(|&part| body.dims(part)[1].clone()).collect();
            let mut terms = Vec::new();
            for (&part, rows) in parts.iter().zip(body.r.split(matrix, 0, &widths).ok()?) {
                terms.extend(self.expand_product(part, rows)?);
            }
            return Some(terms);
        }
        let source = if let Some(sequence) = body.match_step_of_sequence(x) {
            Source::Input(sequence)
        } else if x == self.output {
            Source::Output
        } else if self.match_reset(x)? == self.output {
            Source::ResetOutput
        } else {
            return None;
        };
        Some(vec![Term { source, matrix }])
    }

    /// The terms of some columns of `x`.
    fn expand_columns(&self, x: ValueId, columns: &SliceAxis) -> Option<Vec<Term>> {
        let mut terms = self.expand(x, &self.body.dims(x)[1])?;
        for term in &mut terms {
            term.matrix = self.body.r.slice(term.matrix, [(1, columns.clone())]).ok()?;
            if matches!(term.source, Source::OutputBeforeReset | Source::OneBeforeReset) {
                return None;
            }
        }
        Some(terms)
    }

    /// The terms of `x`, which is then multiplied by the reset gate.
    fn expand_before_reset(&self, x: ValueId, width: &Dim) -> Option<Vec<Term>> {
        let mut terms = self.expand(x, width)?;
        for term in &mut terms {
            term.source = match term.source {
                Source::Output => Source::OutputBeforeReset,
                Source::One => Source::OneBeforeReset,
                _ => return None,
            };
        }
        Some(terms)
    }

    /// The terms of a sequence that has been multiplied by its weights before the loop, and maybe has biases added.
    fn expand_sequence(&self, sequence: ValueId, width: &Dim) -> Option<Vec<Term>> {
        let r = self.body.r;
        if let Some((unbiased, bias)) = r.match_binary(sequence, Binary::Add)
            && r.dims(unbiased) == r.dims(sequence)
        {
            let bias = self.bias_term(bias, width)?;
            let mut terms = self.expand_sequence(unbiased, width)?;
            terms.push(bias);
            return Some(terms);
        }
        let (input, matrix) = r.match_plain_matmul(sequence)?;
        let is_weights = r.rank(matrix) == 2 && r.as_constant(matrix).is_some();
        is_weights.then(|| vec![Term { source: Source::Input(input), matrix }])
    }

    /// The term for a value outside the loop, if that is a constant row.
    fn bias_term(&self, bias: ValueId, width: &Dim) -> Option<Term> {
        let r = self.body.r;
        let dims = r.dims(bias);
        let is_constant_row = r.as_constant(bias).is_some() && dims.iter().rev().skip(1).all(|size| size.is(1));
        let row = r.reshape(bias, vec![Dim::ONE, Dim::product(&dims)]).ok()?;
        if !is_constant_row {
            return None;
        }
        let matrix = r.broadcast_to(row, vec![Dim::ONE, width.clone()]).ok()?;
        Some(Term { source: Source::One, matrix })
    }

    /// The `x` of `sigmoid(gate) * x`. The gate is noted as the reset gate, and must be the one noted before, if any.
    fn match_reset(&self, value: ValueId) -> Option<ValueId> {
        let graph = self.body.graph;
        graph.match_commutative(value, Binary::Mul)?.into_iter().find_map(|(share, x)| {
            let gate = graph.match_unary(share, Unary::Sigmoid)?;
            let earlier_gate = self.reset_gate.replace(Some(gate));
            earlier_gate.is_none_or(|earlier_gate| earlier_gate == gate).then_some(x)
        })
    }

    /// The operands that all fused recurrent layers have: the input, the initial values of the carried `states`, and
    /// each gate's input weights, recurrent weights and bias.
    pub fn fused_operands(&self, states: &[usize], gates: &[Gate]) -> Option<Vec<ValueId>> {
        let r = self.body.r;
        let state_type = self.body.graph.ty(self.output);
        let input = gates[0].input()?;
        let input_dims = r.dims(input);
        let batch = &input_dims[1];
        let features = &input_dims[2];
        let initial_states: Vec<ValueId> = states.iter().map(|&position| self.body.arguments[position]).collect();
        if *batch != state_type.dims[0] || initial_states.iter().any(|&state| r.ty(state) != *state_type) {
            return None;
        }

        let mut operands = vec![input];
        operands.extend(initial_states);
        for gate in gates {
            if !gate.fits_fused_op(input) {
                return None;
            }
            operands.push(self.weights(gate, Source::Input(input), features)?);
            operands.push(self.weights(gate, gate.recurrent_source, self.units())?);
            operands.push(self.bias(gate, Source::One)?);
        }
        Some(operands)
    }

    /// The gate's matrix `[units, source_width]` for this source.
    fn weights(&self, gate: &Gate, source: Source, source_width: &Dim) -> Option<ValueId> {
        self.body.r.transpose(self.summed_matrices(gate, source, source_width)?, &[1, 0]).ok()
    }

    /// The gate's vector `[units]` for a source that is the number 1.
    pub fn bias(&self, gate: &Gate, source: Source) -> Option<ValueId> {
        self.body.r.flatten(self.summed_matrices(gate, source, &Dim::ONE)?).ok()
    }

    /// The sum of the matrices by which the gate multiplies this source, which is zeros if there are none.
    fn summed_matrices(&self, gate: &Gate, source: Source, source_width: &Dim) -> Option<ValueId> {
        let r = self.body.r;
        let terms = gate.terms.iter().filter(|term| term.source == source);
        let matrices: Vec<ValueId> = terms.map(|term| term.matrix).collect();
        if matrices.is_empty() {
            return r.filled(DType::F32, 0.0, vec![source_width.clone(), self.units().clone()]).ok();
        }
        r.combine(Binary::Add, &matrices).ok()
    }
}
