//! Lowers ONNX's branch, loop and scan. What their subgraphs use from outside follows the node's listed inputs.

use tensorlathe_format::lower::{Cx, MultiRule};
use tensorlathe_ir::prim::Binary;
use tensorlathe_ir::{DType, Dim, Error, Result, ValueId};

use crate::CAPTURES;

pub const MULTI_RULES: &[(&str, MultiRule)] = &[("If", |c| c.two_way_branch()), ("Loop", repeat), ("Scan", scan)];

// The state of a lowered loop is the iteration's number, the condition, the carried values, and a list for each scan
// output. The node's inputs, and its body's, start in the same order.
const ITERATION: usize = 0;
const CONDITION: usize = 1;
const FIRST_CARRIED: usize = 2;

/// A `Loop` node. <https://onnx.ai/onnx/operators/onnx__Loop.html>
struct Loop {
    trip_count: Option<ValueId>,
    /// The condition for the first iteration. If there is none, the body's is not used either.
    condition: Option<ValueId>,
    carried_count: usize,
    scan_output_count: usize,
    captured: Vec<ValueId>,
}

fn repeat(c: &Cx) -> Result<Vec<ValueId>> {
    let node = Loop::read(c)?;
    let first_state = node.first_state(c)?;
    ensure!(
        node.trip_count.is_some() || node.condition.is_some(),
        "it has neither a trip count nor a condition, so it never ends"
    );
    let mut state =
        c.repeat_while(&first_state, &|state| node.continues(c, state), &|state| node.next_state(c, state))?;
    for list in &mut state[node.first_list()..] {
        *list = c.list_stack(*list)?;
    }
    Ok(state.split_off(FIRST_CARRIED))
}

impl Loop {
    fn read(c: &Cx) -> Result<Self> {
        let body = c.node.regions.first().ok_or_else(|| invalid!("it has no body"))?;
        let capture_count = c.int(CAPTURES, 0)? as usize;
        let parameter_count = body.inputs.len().saturating_sub(capture_count);
        // The body gives the condition and the carried values, but not the iteration's number.
        ensure!(
            parameter_count >= FIRST_CARRIED && body.outputs.len() + 1 >= parameter_count,
            "its body has too few inputs or outputs"
        );
        let first_capture = c.node.inputs.len() - capture_count;
        let captured = (first_capture..c.node.inputs.len()).map(|position| c.arg(position)).collect::<Result<_>>()?;
        let optional_scalar = |position: usize| match c.optional(position) {
            Some(value) if position < first_capture => c.reshape(value, vec![]).map(Some),
            _ => Ok(None),
        };
        Ok(Self {
            trip_count: optional_scalar(ITERATION)?,
            condition: optional_scalar(CONDITION)?,
            carried_count: parameter_count - FIRST_CARRIED,
            scan_output_count: body.outputs.len() + 1 - parameter_count,
            captured,
        })
    }

    /// The position in the state of the first scan output's list.
    fn first_list(&self) -> usize {
        FIRST_CARRIED + self.carried_count
    }

    fn first_state(&self, c: &Cx) -> Result<Vec<ValueId>> {
        let iteration = c.scalar(DType::I64, 0.0)?;
        let condition = match self.condition {
            Some(condition) => condition,
            None => c.scalar(DType::Bool, 1.0)?,
        };
        let mut state = vec![iteration, condition];
        for position in FIRST_CARRIED..self.first_list() {
            state.push(c.arg(position)?);
        }
        // A loop that may end early appends to its lists. Any other fills lists that have their full length.
        let list_length = match (self.trip_count, self.condition) {
            (Some(count), None) if self.scan_output_count > 0 => c.read_sizes(c.max(count, 0.0)?)?.remove(0),
            _ => Dim::ZERO,
        };
        for _ in 0..self.scan_output_count {
            state.push(c.blank_list(list_length.clone()));
        }
        Ok(state)
    }

    fn continues(&self, c: &Cx, state: &[ValueId]) -> Result<ValueId> {
        let Some(trip_count) = self.trip_count else { return Ok(state[CONDITION]) };
        let is_below_count = c.less(state[ITERATION], trip_count)?;
        if self.condition.is_some() {
            c.binary(Binary::And, is_below_count, state[CONDITION])
        } else {
            Ok(is_below_count)
        }
    }

    fn next_state(&self, c: &Cx, state: &[ValueId]) -> Result<Vec<ValueId>> {
        let (arguments, lists) = state.split_at(self.first_list());
        let results = c.region(0, &[arguments, &self.captured].concat())?;
        let body_condition = results[0];
        let (carried, items) = results[1..].split_at(self.carried_count);
        let may_end_early = self.condition.is_some();
        if !may_end_early && c.splat(body_condition) != Some(1.0) {
            c.defer(Error::unsupported(
                "runtimes disagree on whether a body can end a loop that is given no condition",
            ));
        }

        let iteration = c.add(state[ITERATION], 1.0)?;
        let condition = if may_end_early { c.reshape(body_condition, vec![])? } else { state[CONDITION] };
        let mut next = vec![iteration, condition];
        next.extend(carried);
        for (&list, &item) in lists.iter().zip(items) {
            let list =
                if may_end_early { c.list_push(list, item)? } else { c.list_set(list, state[ITERATION], item, false)? };
            next.push(list);
        }
        Ok(next)
    }
}

/// <https://onnx.ai/onnx/operators/onnx__Scan.html>
fn scan(c: &Cx) -> Result<Vec<ValueId>> {
    if c.opset() < 9 {
        unsupported!("the form that this op had before opset 9 is not supported");
    }
    let args = c.args();
    let capture_count = c.int(CAPTURES, 0)? as usize;
    let scanned_count = c.required_int("num_scan_inputs")? as usize;
    let carried_count = match args.len().checked_sub(capture_count.saturating_add(scanned_count)) {
        Some(count) if count <= c.node.outputs.len() => count,
        _ => bail!("it has too few inputs or outputs"),
    };
    let (carried, others) = args.split_at(carried_count);
    let (scanned, captured) = others.split_at(scanned_count);

    let mut sequences = Vec::new();
    for (index, &x) in scanned.iter().enumerate() {
        let axis = c.axis(x, scan_setting(c, "scan_input_axes", index)?)?;
        let sequence = c.move_axis(x, axis, 0)?;
        let is_reversed = scan_setting(c, "scan_input_directions", index)? != 0;
        sequences.push(if is_reversed { c.reverse(sequence, &[0])? } else { sequence });
    }
    let step = |slices: &[ValueId], state: &[ValueId]| c.region(0, &[state, slices, captured].concat());
    let mut results = c.scan(&sequences, carried, c.node.outputs.len() - carried_count, &step)?;
    for (index, stack) in results[carried_count..].iter_mut().enumerate() {
        if scan_setting(c, "scan_output_directions", index)? != 0 {
            *stack = c.reverse(*stack, &[0])?;
        }
        let axis = c.axis(*stack, scan_setting(c, "scan_output_axes", index)?)?;
        *stack = c.move_axis(*stack, 0, axis)?;
    }
    Ok(results)
}

/// An element of a list that has one for each scan input or output. It is 0 by default.
fn scan_setting(c: &Cx, name: &str, index: usize) -> Result<i64> {
    Ok(c.ints(name)?.unwrap_or_default().get(index).copied().unwrap_or(0))
}
