//! Finds the loops that are LSTMs and GRUs, by what their bodies compute and not by how an exporter names them.

use std::cell::Cell;

use tensorlathe_ir::prim::{Binary, Float, Fused, Gather, Prim, SliceAxis, Unary, While};
use tensorlathe_ir::{DType, Dim, Graph, Result, ValueId};

use crate::Rewriter;
use crate::native::{Found, Takes};

/// What a matrix multiplies, in the sum that goes into a gate.
#[derive(Clone, Copy, PartialEq)]
enum Term {
    /// The current step of this sequence.
    Input(ValueId),
    Output,
    One,
    /// The last output, times a GRU's reset gate.
    ResetOutput,
    /// The last output and one, where the reset gate applies after the matrix.
    LateOutput,
    LateOne,
}

/// Its matrices are constants outside the loop.
type Sum = Vec<(Term, ValueId)>;

/// A loop, with a guess of which carried value is the layer's output.
struct Loop<'a> {
    r: &'a Rewriter,
    body: &'a Graph,
    /// The loop's operands, one for each input of the body.
    outer: &'a [ValueId],
    carried: usize,
    output: usize,
    reset: Cell<Option<ValueId>>,
    steps_left: Cell<usize>,
}

/// Gives the loop's results by a fused op, if it is one that the target takes.
pub fn fuse(
    r: &Rewriter,
    op: &While,
    operands: &[ValueId],
    is_used: &dyn Fn(usize) -> bool,
    takes: Takes,
) -> Result<Option<Vec<ValueId>>> {
    let body = &*op.body.0;
    let carried = op.types.len();
    let has_fixed_types = op.symbols.is_empty();
    for output in
        (0..carried).filter(|&at| has_fixed_types && op.types[at].dtype == DType::F32 && op.types[at].rank() == 2)
    {
        let own = Loop { r, body, outer: &operands[1..], carried, output, reset: None.into(), steps_left: 1000.into() };
        let Some((found, cell)) = own.lstm().or_else(|| own.gru()) else { continue };
        let length = r.dims(found.1[0]).remove(0);
        let starts_unless_empty = r.known_sizes(operands[0]) == Some(vec![Dim::ZERO.is_less(&length)]);
        if !starts_unless_empty || !own.turns(&length) || !takes(r, &found, cell.is_some_and(is_used))? {
            continue;
        }
        let fused = r.emit_all(Prim::Fused(found.0), &found.1)?;
        let result = |(at, ty): (usize, &tensorlathe_ir::Type)| match () {
            () if at == output => Some(fused[1]),
            () if Some(at) == cell => Some(fused[2]),
            () if own.is_counter(own.now(at)) => r.sizes(ty.dtype, &[], vec![length.clone()]).ok(),
            () => r.reshape(fused[usize::from(!own.collects_all(at, &length)?)], ty.dims.clone()).ok(),
        };
        return Ok(op.types.iter().enumerate().map(result).collect());
    }
    Ok(None)
}

impl Loop<'_> {
    fn now(&self, position: usize) -> ValueId {
        self.body.inputs[position].value
    }

    fn next(&self, position: usize) -> ValueId {
        self.body.outputs[1 + position].value
    }

    fn operands(&self, value: ValueId, op: impl Into<Prim>) -> Option<&[ValueId]> {
        let op = op.into();
        self.body.producer(value).filter(|node| node.op == op).map(|node| &node.operands[..])
    }

    fn unary(&self, value: ValueId, op: Unary) -> Option<ValueId> {
        Some(self.operands(value, op)?[0])
    }

    /// Tries the operands of a commutative op in both orders.
    fn either<T>(&self, value: ValueId, op: Binary, fits: impl Fn(ValueId, ValueId) -> Option<T>) -> Option<T> {
        let pair = self.operands(value, op)?;
        fits(pair[0], pair[1]).or_else(|| fits(pair[1], pair[0]))
    }

    fn before_reshape(&self, value: ValueId) -> ValueId {
        let node = self.body.producer(value).filter(|node| matches!(node.op, Prim::Reshape(_)));
        node.map_or(value, |node| node.operands[0])
    }

    /// What a value that is the same at every turn is outside the loop.
    fn outside(&self, value: ValueId) -> Option<ValueId> {
        match self.body.producer(value) {
            Some(node) => matches!(node.op, Prim::Const(_) | Prim::Sizes(_) | Prim::Iota(_))
                .then(|| self.r.emit(node.op.clone(), &[]).ok())?,
            None => (self.carried..self.outer.len()).find(|&at| self.now(at) == value).map(|at| self.outer[at]),
        }
    }

    fn is_counter(&self, value: ValueId) -> bool {
        (0..self.carried).filter(|&at| self.now(at) == value).any(|at| {
            let counts = |own, step| (own == value && self.body.splat(step) == Some(1.0)).then_some(());
            let ty = self.body.ty(value);
            ty.dtype.is_integer()
                && ty.rank() == 0
                && self.r.splat(self.outer[at]) == Some(0.0)
                && self.either(self.next(at), Binary::Add, counts).is_some()
        })
    }

    /// Whether a value counts the turns of a loop that takes `length` of them. It may be clamped to their range.
    fn is_step(&self, value: ValueId, length: &Dim) -> bool {
        let bound = |value, op, limit: &Dim| {
            let pair = self.operands(value, op)?;
            (self.r.known_sizes(self.outside(pair[1])?)? == [limit.clone()]).then_some(pair[0])
        };
        let inner = || bound(bound(value, Binary::Min, &(length - 1))?, Binary::Max, &Dim::ZERO);
        self.is_counter(inner().unwrap_or(value))
    }

    /// Whether the loop takes exactly `length` turns.
    fn turns(&self, length: &Dim) -> bool {
        let bound = |test: ValueId| {
            let pair = self.operands(test, Binary::Less)?;
            (0..self.carried).find(|&at| self.next(at) == pair[0] && self.is_counter(self.now(at)))?;
            self.r.known_sizes(self.outside(pair[1])?)?.pop()
        };
        let goes_on = self.body.outputs[0].value;
        let tests = self.operands(goes_on, Binary::And).unwrap_or(std::slice::from_ref(&goes_on));
        tests.iter().all(|&test| bound(test).as_ref() == Some(length))
    }

    /// For a list that the outputs are written to: whether it keeps them all, and not just the last.
    fn collects_all(&self, list: usize, length: &Dim) -> Option<bool> {
        let &[is_target, item, rest] = self.operands(self.next(list), tensorlathe_ir::prim::Select {})? else {
            return None;
        };
        let dims = &self.body.ty(self.next(list)).dims;
        let state = &self.body.ty(self.now(self.output)).dims;
        let is_item =
            self.before_reshape(item) == self.next(self.output) && self.body.ty(item).dims.get(1..) == Some(state);
        if !(is_item && rest == self.now(list) && dims[1..] == state[..]) {
            return None;
        }
        if dims[0].is(1) {
            return (self.body.splat(is_target) == Some(1.0)).then_some(false);
        }
        let is_along_time = self.body.ty(is_target).dims == [length.clone(), Dim::ONE, Dim::ONE] && dims[0] == *length;
        self.either(self.before_reshape(is_target), Binary::Equal, |all, at| {
            let is_iota = match self.r.producer(self.outside(all)?)?.0 {
                Prim::Const(constant) => constant.tensor().ok()?.to_ints().into_iter().eq(0..length.known()?),
                op => matches!(op, Prim::Iota(_)),
            };
            (is_along_time && is_iota && self.is_step(self.before_reshape(at), length)).then_some(true)
        })
    }

    /// The sequence of which `value` is the current step.
    fn sequence(&self, value: ValueId) -> Option<ValueId> {
        let pair = self.operands(value, Gather { axis: 0, wraps: false })?;
        self.outside(pair[0]).filter(|&all| self.r.rank(all) == 3 && self.is_step(pair[1], &self.r.dims(all)[0]))
    }

    /// The reset gate's other operand, if `value` is a product with it.
    fn under_reset(&self, value: ValueId) -> Option<ValueId> {
        self.either(value, Binary::Mul, |gate, other| {
            let gate = self.unary(gate, Unary::Sigmoid)?;
            self.reset.replace(Some(gate)).is_none_or(|earlier| earlier == gate).then_some(other)
        })
    }

    fn bias(&self, value: ValueId, width: &Dim) -> Option<(Term, ValueId)> {
        let r = self.r;
        let dims = self.r.dims(value);
        let is_row = r.as_constant(value).is_some() && dims.iter().rev().skip(1).all(|size| size.is(1));
        let row = r.reshape(value, vec![Dim::ONE, Dim::product(&dims)]).ok().filter(|_| is_row)?;
        Some((Term::One, r.broadcast_to(row, vec![Dim::ONE, width.clone()]).ok()?))
    }

    /// A sequence that has passed its weights before the loop.
    fn weighted(&self, all: ValueId, width: &Dim) -> Option<Sum> {
        match self.r.producer(all)? {
            (Prim::Binary(Binary::Add), pair) if self.r.dims(pair[0]) == self.r.dims(all) => {
                let bias = self.bias(pair[1], width)?;
                Some([self.weighted(pair[0], width)?, vec![bias]].concat())
            }
            (op, pair) if op == Prim::MatMul(Default::default()) && pair.len() == 2 && self.r.rank(pair[1]) == 2 => {
                self.r.as_constant(pair[1]).map(|_| vec![(Term::Input(pair[0]), pair[1])])
            }
            _ => None,
        }
    }

    fn product(&self, x: ValueId, matrix: ValueId) -> Option<Sum> {
        let r = self.r;
        let output = self.now(self.output);
        if let Some(parts) = self.operands(x, tensorlathe_ir::prim::Concat { axis: 1 }) {
            let widths: Vec<Dim> = parts.iter().map(|&part| self.body.ty(part).dims[1].clone()).collect();
            let sums =
                parts.iter().zip(r.split(matrix, 0, &widths).ok()?).map(|(&part, rows)| self.product(part, rows));
            return Some(sums.collect::<Option<Vec<_>>>()?.concat());
        }
        let term = match self.sequence(x) {
            Some(all) => Term::Input(all),
            None if x == output => Term::Output,
            None => (self.under_reset(x)? == output).then_some(Term::ResetOutput)?,
        };
        Some(vec![(term, matrix)])
    }

    fn sum(&self, value: ValueId, width: &Dim) -> Option<Sum> {
        self.steps_left.set(self.steps_left.get().checked_sub(1)?);
        if let Some(constant) = self.outside(value) {
            return Some(vec![self.bias(constant, width)?]);
        }
        let r = self.r;
        let node = self.body.producer(value).filter(|_| self.body.ty(value).dims.get(1) == Some(width))?;
        match (&node.op, &node.operands[..]) {
            _ if self.body.ty(value).rank() != 2 => None,
            (Prim::Binary(Binary::Add), &[a, b]) => Some([self.sum(a, width)?, self.sum(b, width)?].concat()),
            (Prim::MatMul(op), &[x, matrix]) if *op == Default::default() => {
                self.product(x, self.outside(matrix).filter(|&matrix| r.as_constant(matrix).is_some())?)
            }
            (Prim::Slice(op), &[x]) if op.axes[0] == SliceAxis::whole(&self.body.ty(x).dims[0]) => {
                let columns = |(term, matrix)| {
                    let is_late = matches!(term, Term::LateOutput | Term::LateOne);
                    Some((term, r.slice(matrix, [(1, op.axes[1].clone())]).ok().filter(|_| !is_late)?))
                };
                self.sum(x, &self.body.ty(x).dims[1])?.into_iter().map(columns).collect()
            }
            (Prim::Binary(Binary::Mul), _) => {
                let late = |(term, matrix)| match term {
                    Term::Output => Some((Term::LateOutput, matrix)),
                    Term::One => Some((Term::LateOne, matrix)),
                    _ => None,
                };
                self.sum(self.under_reset(value)?, width)?.into_iter().map(late).collect()
            }
            _ => self.weighted(self.sequence(value)?, width),
        }
    }

    /// The operands of a fused op. Each gate comes with the term that its second matrix multiplies.
    fn operands_of(&self, state: &[usize], gates: &[(Sum, Term)]) -> Option<Vec<ValueId>> {
        let r = self.r;
        let ty = self.body.ty(self.now(self.output));
        let input =
            gates[0].0.iter().find_map(|(term, _)| if let Term::Input(all) = term { Some(*all) } else { None })?;
        let features = &r.dims(input)[2];
        let units = &ty.dims[1];
        if r.dims(input)[1] != ty.dims[0] || state.iter().any(|&at| r.ty(self.outer[at]) != *ty) {
            return None;
        }
        let total = |sum: &Sum, term: Term, rows: &Dim| {
            let matrices: Vec<ValueId> =
                sum.iter().filter(|(own, _)| *own == term).map(|(_, matrix)| *matrix).collect();
            let dims = vec![rows.clone(), units.clone()];
            let total =
                if matrices.is_empty() { r.filled(DType::F32, 0.0, dims) } else { r.combine(Binary::Add, &matrices) };
            if *rows == Dim::ONE && matches!(term, Term::One | Term::LateOne) {
                r.flatten(total.ok()?)
            } else {
                r.transpose(total.ok()?, &[1, 0])
            }
            .ok()
        };
        let mut operands: Vec<ValueId> = [input].into_iter().chain(state.iter().map(|&at| self.outer[at])).collect();
        for (sum, recurrent) in gates {
            let late = if *recurrent == Term::LateOutput { Term::LateOne } else { Term::One };
            if !sum.iter().all(|(term, _)| [Term::Input(input), *recurrent, Term::One, late].contains(term)) {
                return None;
            }
            operands.extend([
                total(sum, Term::Input(input), features)?,
                total(sum, *recurrent, units)?,
                total(sum, Term::One, &Dim::ONE)?,
            ]);
        }
        if state.len() == 1 {
            operands.push(total(&gates.last()?.0, Term::LateOne, &Dim::ONE)?);
        }
        Some(operands)
    }

    fn gate(&self, value: ValueId) -> Option<Sum> {
        self.sum(value, &self.body.ty(self.now(self.output)).dims[1])
    }

    /// What `value` limits to the range from `-clip` to `clip`, and `clip`.
    fn clipped(&self, value: ValueId) -> Option<(ValueId, f64)> {
        let limited = |value, op| self.either(value, op, |x, limit| Some((x, self.body.splat(limit)?)));
        [(Binary::Min, Binary::Max, 1.0), (Binary::Max, Binary::Min, -1.0)].into_iter().find_map(
            |(last, first, sign)| {
                let (inner, limit) = limited(value, last)?;
                limited(inner, first)
                    .filter(|&(_, other)| other == -limit && limit * sign > 0.0)
                    .map(|(x, _)| (x, limit * sign))
            },
        )
    }

    /// Also gives the position of the cell.
    fn lstm(&self) -> Option<(Found, Option<usize>)> {
        let gated = |value, rest: &dyn Fn(ValueId) -> Option<ValueId>| {
            self.either(value, Binary::Mul, |gate, other| Some((self.unary(gate, Unary::Sigmoid)?, rest(other)?)))
        };
        let squashed = &|x| self.unary(x, Unary::Tanh);
        let (output, next_cell) = gated(self.next(self.output), squashed)?;
        let cell = (0..self.carried).find(|&at| self.next(at) == next_cell)?;
        let (total, clip) = self.clipped(next_cell).unwrap_or((next_cell, 0.0));
        let ((forget, _), (input, candidate)) = self.either(total, Binary::Add, |kept, new| {
            Some((gated(kept, &|own| (own == self.now(cell)).then_some(own))?, gated(new, squashed)?))
        })?;
        let gates = [input, forget, candidate, output].map(|gate| Some((self.gate(gate)?, Term::Output)));
        let operands = self.operands_of(&[self.output, cell], &gates.into_iter().collect::<Option<Vec<_>>>()?)?;
        Some(((Fused::Lstm { cell_clip: Float(clip as f32) }, operands), Some(cell)))
    }

    fn gru(&self) -> Option<(Found, Option<usize>)> {
        let (update, candidate) = self.either(self.next(self.output), Binary::Add, |kept, new| {
            let update = self.either(kept, Binary::Mul, |gate, own| (own == self.now(self.output)).then_some(gate))?;
            self.either(new, Binary::Mul, |rest, candidate| {
                self.operands(rest, Binary::Sub)
                    .filter(|pair| self.body.splat(pair[0]) == Some(1.0) && pair[1] == update)?;
                Some((self.unary(update, Unary::Sigmoid)?, self.unary(candidate, Unary::Tanh)?))
            })
        })?;
        let candidate = self.gate(candidate)?;
        let resets_after = candidate.iter().any(|(term, _)| *term == Term::LateOutput);
        let gates = [
            (self.gate(update)?, Term::Output),
            (self.gate(self.reset.get()?)?, Term::Output),
            (candidate, if resets_after { Term::LateOutput } else { Term::ResetOutput }),
        ];
        Some(((Fused::Gru { resets_after }, self.operands_of(&[self.output], &gates)?), None))
    }
}
