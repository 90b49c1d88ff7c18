//! Loops along an axis, and recurrent cells.

use tensorlathe_ir::{DType, Dim, Result, ValueId};

use crate::Builder;

/// Takes one slice of each sequence and the state. Gives the next state, and then a slice of each result.
pub type Step<'a> = &'a dyn Fn(&[ValueId], &[ValueId]) -> Result<Vec<ValueId>>;

/// Takes one step's input and the state, and gives the next state.
pub type RecurrentCell<'a> = &'a dyn Fn(ValueId, &[ValueId]) -> Result<Vec<ValueId>>;

pub type Function<'a> = &'a dyn Fn(ValueId) -> Result<ValueId>;

/// What a recurrent layer does at a step that its mask leaves out. The state always stays.
#[derive(Clone, Copy, PartialEq)]
pub enum Skipped {
    Zeros,
    Repeats,
}

/// The parts of an LSTM's gates, in the order input, forget, candidate, output.
pub struct Lstm<'a> {
    pub gate: Function<'a>,
    pub candidate: Function<'a>,
    pub output: Function<'a>,
    /// Vectors by which the cell adds to the input, forget and output gates.
    pub peepholes: [Option<ValueId>; 3],
    pub cell_clip: Option<f64>,
}

impl Builder {
    /// Runs `step` along the first axis of `sequences`. Gives the last state, and then the `results` stacked.
    pub fn scan(&self, sequences: &[ValueId], state: &[ValueId], results: usize, step: Step) -> Result<Vec<ValueId>> {
        let length = self.list_length(*sequences.first().ok_or_else(|| invalid!("it has nothing to scan"))?)?;
        let turn = |carried: &[ValueId]| {
            let at = carried[0];
            let (own, lists) = carried[1..].split_at(state.len());
            let slices = sequences.iter().map(|&x| self.gather(x, at, 0, 0)).collect::<Result<Vec<_>>>()?;
            let mut next = step(&slices, own)?;
            ensure!(
                next.len() == state.len() + results,
                "a step gives {} values, not {}",
                next.len(),
                state.len() + results
            );
            for (item, &list) in next[state.len()..].iter_mut().zip(lists) {
                *item =
                    if length.is(1) { self.unsqueeze(*item, &[0])? } else { self.list_set(list, at, *item, false)? };
            }
            Ok([vec![self.add(at, 1.0)?], next].concat())
        };
        let lists = (0..results).map(|_| self.blank_list(length.clone()));
        let start: Vec<ValueId> =
            [self.scalar(DType::I32, 0.0)?].into_iter().chain(state.iter().copied()).chain(lists).collect();
        if length.is(0) {
            unsupported!("an empty sequence is not supported");
        }
        let goes_on = |carried: &[ValueId]| self.less(carried[0], self.sizes(DType::I32, &[], vec![length.clone()])?);
        let last = if length.is(1) { turn(&start)? } else { self.repeat_while(&start, &goes_on, &turn)? };
        let stacked =
            |(at, &value): (usize, &ValueId)| if at < state.len() { Ok(value) } else { self.list_stack(value) };
        last[1..].iter().enumerate().map(stacked).collect()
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
            let step =
                |x: &[ValueId], state: &[ValueId]| cell(x[0], state).map(|next| [&next[..], &next[..1]].concat());
            let last = self.scan(&[x], state, 1, &step)?;
            return Ok((last[0], last[..state.len()].to_vec(), last[state.len()]));
        };
        let step = |slices: &[ValueId], carried: &[ValueId]| {
            let next = cell(slices[0], &carried[1..])?;
            let is_kept = self.lay_along(slices[1], 0, self.rank(carried[1]))?;
            let output = if skipped == Skipped::Zeros {
                self.select(is_kept, next[0], 0.0)?
            } else {
                self.select(is_kept, next[0], carried[0])?
            };
            let state = next.iter().zip(&carried[1..]).map(|(&next, &own)| self.select(is_kept, next, own));
            // A mask broadcasts, which must not widen what the loop carries.
            let all = [Ok(output)].into_iter().chain(state).chain([Ok(output)]).zip(carried.iter().cycle());
            all.map(|(next, &own)| self.reshape(next?, self.dims(own))).collect()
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

    /// `finish` gets each part, by its number, just before its activation.
    pub fn lstm_step_with(
        &self,
        lstm: &Lstm,
        input: Option<ValueId>,
        [forget, candidate, output]: [ValueId; 3],
        cell: ValueId,
        finish: &dyn Fn(usize, ValueId) -> Result<ValueId>,
    ) -> Result<Vec<ValueId>> {
        let gate = |at: usize, x, cell| {
            let x = lstm.peepholes[at].map_or(Ok(x), |weights| self.add(x, self.mul(cell, weights)?))?;
            (lstm.gate)(finish([0, 1, 3][at], x)?)
        };
        let candidate = finish(2, candidate)?;
        let forget = gate(1, forget, cell)?;
        let input = input.map_or_else(|| self.sub(1.0, forget), |input| gate(0, input, cell))?;
        let cell = self.add(self.mul(forget, cell)?, self.mul(input, (lstm.candidate)(candidate)?)?)?;
        let cell = lstm.cell_clip.map_or(Ok(cell), |most| self.clamp(cell, -most, most))?;
        Ok(vec![self.mul(gate(2, output, cell)?, (lstm.output)(cell)?)?, cell])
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
        let x = self.split_evenly(x, 1, 3)?;
        let parts = self.split_evenly(weights, 1, 3)?;
        let own = if bias.is_some() {
            self.split_evenly(self.matmul(state, weights)?, 1, 3)?
        } else {
            self.split_evenly(self.matmul(state, self.concat(&parts[..2], 1)?)?, 1, 2)?
        };
        let update = gate(self.add(x[0], own[0])?)?;
        let reset = gate(self.add(x[1], own[1])?)?;
        let recurrent = match bias {
            Some(bias) => self.mul(reset, self.add(own[2], bias)?)?,
            None => self.matmul(self.mul(reset, state)?, parts[2])?,
        };
        self.add(self.mul(update, state)?, self.mul(self.sub(1.0, update)?, candidate(self.add(x[2], recurrent)?)?)?)
    }

    /// Combines each element along an axis with all before it, in as many rounds as the length has bits.
    pub fn prefixes(
        &self,
        x: ValueId,
        axis: usize,
        combine: &dyn Fn(ValueId, ValueId) -> Result<ValueId>,
    ) -> Result<ValueId> {
        let length = self.dims(x).remove(axis);
        let round = |state: &[ValueId]| {
            let sources = self.sub(self.iota(DType::I32, length.clone())?, state[0])?;
            let combined = combine(self.gather(state[1], self.max(sources, 0.0)?, axis, 0)?, state[1])?;
            let is_first = self.lay_along(self.less(sources, 0.0)?, axis, self.rank(x))?;
            Ok(vec![self.mul(state[0], 2.0)?, self.select(is_first, state[1], combined)?])
        };
        let goes_on = |state: &[ValueId]| self.less(state[0], self.sizes(DType::I32, &[], vec![length.clone()])?);
        let mut state = vec![self.scalar(DType::I32, 1.0)?, x];
        while length
            .known()
            .is_some_and(|length| self.splat(state[0]).is_some_and(|shift| (1.0..length as f64).contains(&shift)))
        {
            state = round(&state)?;
        }
        Ok(self.repeat_while(&state, &goes_on, &round)?[1])
    }

    /// The running product along an axis.
    pub fn cumprod(&self, x: ValueId, axis: usize, exclusive: bool, reverse: bool) -> Result<ValueId> {
        let turned = |x| if reverse { self.reverse(x, &[axis]) } else { Ok(x) };
        let mut x = turned(x)?;
        if exclusive {
            let mut dims = self.dims(x);
            let length = self.dims(x).remove(axis);
            dims[axis] = Dim::ONE;
            x =
                self.narrow(self.concat(&[self.filled(self.dtype(x), 1.0, dims)?, x], axis as i64)?, axis, 0, length)?;
        }
        turned(self.prefixes(x, axis, &|a, b| self.mul(a, b))?)
    }
}
