//! Loops along an axis, and recurrent cells.

use tensorlathe_ir::{DType, Dim, Result, ValueId};

use crate::Builder;

/// Takes one slice of each sequence and the state. Gives the next state, and then a slice of each result.
pub type Step<'a> = &'a dyn Fn(&[ValueId], &[ValueId]) -> Result<Vec<ValueId>>;

/// Takes one step's input and the state, and gives the next state.
pub type RecurrentCell<'a> = &'a dyn Fn(ValueId, &[ValueId]) -> Result<Vec<ValueId>>;

/// An activation function.
pub type Function<'a> = &'a dyn Fn(ValueId) -> Result<ValueId>;

/// What a recurrent layer does at a step that its mask leaves out. The state always stays.
#[derive(Clone, Copy, PartialEq)]
pub enum Skipped {
    /// The output is zero.
    Zeros,
    /// The output is that of the step before.
    Repeats,
}

/// The numbers of the parts of an LSTM's gates.
const INPUT_GATE: usize = 0;
const FORGET_GATE: usize = 1;
const CANDIDATE: usize = 2;
const OUTPUT_GATE: usize = 3;

/// The activations and options of an LSTM. Its parts are in the order input, forget, candidate, output.
pub struct Lstm<'a> {
    /// The activation of the input, forget and output gates.
    pub gate: Function<'a>,
    pub candidate: Function<'a>,
    /// The activation of the cell, on its way to the output.
    pub output: Function<'a>,
    /// Vectors by which the cell adds to the input, forget and output gates.
    pub peepholes: [Option<ValueId>; 3],
    pub cell_clip: Option<f64>,
}

impl Builder {
    /// Runs `step` along the first axis of `sequences`. Gives the last state, and then the `results` stacked.
    pub fn scan(&self, sequences: &[ValueId], state: &[ValueId], results: usize, step: Step) -> Result<Vec<ValueId>> {
        let Some(&first) = sequences.first() else { bail!("it has nothing to scan") };
        let length = self.list_length(first)?;
        // The loop carries the index of the step, the state, and a list for each result.
        let turn = |carried: &[ValueId]| {
            let index = carried[0];
            let (current_state, lists) = carried[1..].split_at(state.len());
            let slices = sequences.iter().map(|&x| self.gather(x, index, 0, 0)).collect::<Result<Vec<_>>>()?;
            let mut next = step(&slices, current_state)?;
            let expected = state.len() + results;
            ensure!(next.len() == expected, "a step gives {} values, not {expected}", next.len());
            for (item, &list) in next[state.len()..].iter_mut().zip(lists) {
                *item =
                    if length.is(1) { self.unsqueeze(*item, &[0])? } else { self.list_set(list, index, *item, false)? };
            }
            Ok([vec![self.add(index, 1.0)?], next].concat())
        };
        let mut start = vec![self.scalar(DType::I32, 0.0)?];
        start.extend(state);
        start.extend((0..results).map(|_| self.blank_list(length.clone())));
        if length.is(0) {
            unsupported!("an empty sequence is not supported");
        }
        let goes_on = |carried: &[ValueId]| self.less(carried[0], self.sizes(DType::I32, &[], vec![length.clone()])?);
        let mut last = if length.is(1) { turn(&start)? } else { self.repeat_while(&start, &goes_on, &turn)? };
        for list in &mut last[1 + state.len()..] {
            *list = self.list_stack(*list)?;
        }
        Ok(last.split_off(1))
    }

    /// A recurrent layer over `x`, whose first axes are time and batch, as are those of `mask`. `cell` gives the next
    /// state, of which the first part is its output. Gives the last output, the last state, and all outputs.
    pub fn recur(
        &self,
        x: ValueId,
        state: &[ValueId],
        mask: Option<(ValueId, Skipped)>,
        cell: RecurrentCell,
    ) -> Result<(ValueId, Vec<ValueId>, ValueId)> {
        let Some((mask, skipped)) = mask else {
            let step = |slices: &[ValueId], state: &[ValueId]| {
                let next = cell(slices[0], state)?;
                Ok([&next[..], &next[..1]].concat())
            };
            let last = self.scan(&[x], state, 1, &step)?;
            return Ok((last[0], last[..state.len()].to_vec(), last[state.len()]));
        };
        // With a mask, the previous output is carried before the state.
        let step = |slices: &[ValueId], carried: &[ValueId]| {
            let previous_output = carried[0];
            let state = &carried[1..];
            let next = cell(slices[0], state)?;
            let is_kept = self.lay_along(slices[1], 0, self.rank(state[0]))?;
            let output = match skipped {
                Skipped::Zeros => self.select(is_kept, next[0], 0.0)?,
                Skipped::Repeats => self.select(is_kept, next[0], previous_output)?,
            };
            // A mask broadcasts, which must not widen what the loop carries.
            let output = self.reshape(output, self.dims(previous_output))?;
            let mut results = vec![output];
            for (&next, &current) in next.iter().zip(state) {
                results.push(self.reshape(self.select(is_kept, next, current)?, self.dims(current))?);
            }
            results.push(output);
            Ok(results)
        };
        let start = [&[self.filled(self.dtype(state[0]), 0.0, self.dims(state[0]))?], state].concat();
        let last = self.scan(&[x, mask], &start, 1, &step)?;
        Ok((last[0], last[1..start.len()].to_vec(), last[start.len()]))
    }

    /// The next output and cell of an LSTM. Without an input gate, that is one minus the forget gate.
    pub fn lstm_step(
        &self,
        lstm: &Lstm,
        input: Option<ValueId>,
        parts: [ValueId; 3],
        cell: ValueId,
    ) -> Result<Vec<ValueId>> {
        self.lstm_step_with(lstm, input, parts, cell, &|_, x| Ok(x))
    }

    /// Like [`Self::lstm_step`]. `finish` gets each part just before its activation, with its number: 0 for input, 1
    /// for forget, 2 for candidate and 3 for output.
    pub fn lstm_step_with(
        &self,
        lstm: &Lstm,
        input: Option<ValueId>,
        [forget, candidate, output]: [ValueId; 3],
        cell: ValueId,
        finish: &dyn Fn(usize, ValueId) -> Result<ValueId>,
    ) -> Result<Vec<ValueId>> {
        let [input_peephole, forget_peephole, output_peephole] = lstm.peepholes;
        let gate = |part: usize, mut x, peephole: Option<ValueId>, cell| {
            if let Some(weights) = peephole {
                x = self.add(x, self.mul(cell, weights)?)?;
            }
            (lstm.gate)(finish(part, x)?)
        };
        let candidate = finish(CANDIDATE, candidate)?;
        let forget = gate(FORGET_GATE, forget, forget_peephole, cell)?;
        let input = match input {
            Some(input) => gate(INPUT_GATE, input, input_peephole, cell)?,
            None => self.sub(1.0, forget)?,
        };
        let mut cell = self.add(self.mul(forget, cell)?, self.mul(input, (lstm.candidate)(candidate)?)?)?;
        if let Some(clip) = lstm.cell_clip {
            cell = self.clamp(cell, -clip, clip)?;
        }
        let output = gate(OUTPUT_GATE, output, output_peephole, cell)?;
        Ok(vec![self.mul(output, (lstm.output)(cell)?)?, cell])
    }

    /// The next state of a GRU. `x` has passed its weights, and like `weights` has the parts update, reset, candidate.
    /// With a `bias`, which is the candidate's, the reset gate applies after the weights and not before.
    pub fn gru_step(
        &self,
        x: ValueId,
        state: ValueId,
        (weights, bias): (ValueId, Option<ValueId>),
        [gate, candidate]: [Function; 2],
    ) -> Result<ValueId> {
        let from_input = self.split_evenly(x, 1, 3)?;
        let weight_parts = self.split_evenly(weights, 1, 3)?;
        let from_state = if bias.is_some() {
            self.split_evenly(self.matmul(state, weights)?, 1, 3)?
        } else {
            self.split_evenly(self.matmul(state, self.concat(&weight_parts[..2], 1)?)?, 1, 2)?
        };
        let update = gate(self.add(from_input[0], from_state[0])?)?;
        let reset = gate(self.add(from_input[1], from_state[1])?)?;
        let recurrent = match bias {
            Some(bias) => self.mul(reset, self.add(from_state[2], bias)?)?,
            None => self.matmul(self.mul(reset, state)?, weight_parts[2])?,
        };
        let kept = self.mul(update, state)?;
        let renewed = self.mul(self.sub(1.0, update)?, candidate(self.add(from_input[2], recurrent)?)?)?;
        self.add(kept, renewed)
    }

    /// Combines each element along an axis with all before it, in as many rounds as the length has bits.
    pub fn associative_scan(
        &self,
        x: ValueId,
        axis: usize,
        combine: &dyn Fn(ValueId, ValueId) -> Result<ValueId>,
    ) -> Result<ValueId> {
        let length = self.dims(x).remove(axis);
        // Each round combines an element with the one `shift` before it, and doubles `shift`.
        let round = |state: &[ValueId]| {
            let shift = state[0];
            let partial = state[1];
            let sources = self.sub(self.iota(DType::I32, length.clone())?, shift)?;
            let combined = combine(self.gather(partial, self.max(sources, 0.0)?, axis, 0)?, partial)?;
            let is_complete = self.lay_along(self.less(sources, 0.0)?, axis, self.rank(x))?;
            Ok(vec![self.mul(shift, 2.0)?, self.select(is_complete, partial, combined)?])
        };
        let goes_on = |state: &[ValueId]| self.less(state[0], self.sizes(DType::I32, &[], vec![length.clone()])?);
        let mut state = vec![self.scalar(DType::I32, 1.0)?, x];
        // For a fixed length the rounds are unrolled, which leaves nothing for the loop after them.
        while let Some(length) = length.known()
            && let Some(shift) = self.splat(state[0])
            && (1.0..length as f64).contains(&shift)
        {
            state = round(&state)?;
        }
        Ok(self.repeat_while(&state, &goes_on, &round)?[1])
    }

    /// The running product along an axis. With `exclusive`, each element is left out of its product.
    pub fn cumprod(&self, x: ValueId, axis: usize, exclusive: bool, reverse: bool) -> Result<ValueId> {
        let oriented = |x| if reverse { self.reverse(x, &[axis]) } else { Ok(x) };
        let mut x = oriented(x)?;
        if exclusive {
            let mut dims = self.dims(x);
            let length = self.dims(x).remove(axis);
            dims[axis] = Dim::ONE;
            let ones = self.filled(self.dtype(x), 1.0, dims)?;
            x = self.narrow(self.concat(&[ones, x], axis as i64)?, axis, 0, length)?;
        }
        oriented(self.associative_scan(x, axis, &|a, b| self.mul(a, b))?)
    }
}
