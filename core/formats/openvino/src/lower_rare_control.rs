//! Lowers OpenVINO's branch and its two loops. `read_port_maps` describes their attributes.

use tensorlathe_builder::axis_of;
use tensorlathe_format::lower::{Cx, MultiRule};
use tensorlathe_ir::prim::Binary;
use tensorlathe_ir::{DType, Dim, Result, ValueId};

use crate::settings::{ints, scalar_at, size_value};

pub const MULTI_RULES: &[(&str, MultiRule)] = &[
    ("If", |c| c.branch(c.x()?, &|| branch(c, 0, "then_"), &|| branch(c, 1, "else_"))),
    ("TensorIterator", iterate),
    ("Loop", repeat),
];

fn item_at(items: &[ValueId], position: i64) -> Result<ValueId> {
    let item = usize::try_from(position).ok().and_then(|position| items.get(position));
    item.copied().ok_or_else(|| invalid!("its port map names the port {position}, which is not there"))
}

fn items_at(items: &[ValueId], positions: &[i64]) -> Result<Vec<ValueId>> {
    positions.iter().map(|&position| item_at(items, position)).collect()
}

fn branch(c: &Cx, region: usize, prefix: &str) -> Result<Vec<ValueId>> {
    // A constant condition leaves one branch unlowered.
    for name in ["then_inputs", "then_outputs", "else_inputs", "else_outputs"] {
        c.attr(name);
    }
    let args = items_at(&c.args(), &ints(c, &format!("{prefix}inputs"))?)?;
    items_at(&c.region(region, &args)?, &ints(c, &format!("{prefix}outputs"))?)
}

/// How a tensor is cut into a slice for each turn, or joined from those. A negative stride starts at the end.
#[derive(Clone, Copy)]
struct Slicing {
    axis: i64,
    stride: i64,
}

impl Slicing {
    /// That of each parameter, or of each output, as `side` says.
    fn all(c: &Cx, side: &str) -> Result<Vec<Option<Self>>> {
        let axes = ints(c, &format!("{side}_axes"))?;
        let strides = ints(c, &format!("{side}_strides"))?;
        Ok(axes.into_iter().zip(strides).map(|(axis, stride)| (stride != 0).then_some(Self { axis, stride })).collect())
    }

    fn in_running_order(self, c: &Cx, turns: ValueId) -> Result<ValueId> {
        if self.stride < 0 { c.reverse(turns, &[0]) } else { Ok(turns) }
    }

    /// The slices along a new first axis.
    fn cut(self, c: &Cx, x: ValueId) -> Result<ValueId> {
        let axis = c.axis(x, self.axis)?;
        let width = self.stride.saturating_abs();
        let mut dims = c.dims(x);
        let turns = &dims[axis] / width;
        dims.splice(axis..=axis, [turns, width.into()]);
        self.in_running_order(c, c.move_axis(c.reshape(x, dims)?, axis, 0)?)
    }

    /// Undoes [`Self::cut`].
    fn join(self, c: &Cx, turns: ValueId) -> Result<ValueId> {
        let mut dims = c.dims(turns);
        let count = dims.remove(0);
        let axis = axis_of(self.axis, dims.len())?;
        dims[axis] = count * &dims[axis];
        c.reshape(c.move_axis(self.in_running_order(c, turns)?, 0, axis)?, dims)
    }
}

/// What a parameter of the body takes.
enum Parameter {
    Turn,
    Invariant(ValueId),
    /// A slice of the sequence at this position.
    Sliced(usize),
    /// The carried value at this position.
    Carried(usize),
}

/// What one of the node's outputs is made of, by its position among the carried values or the stacked results.
enum Output {
    Carried(usize),
    Joined(usize, Slicing),
    LastOfStack(usize),
}

/// How a loop's body is wired.
#[derive(Default)]
struct Wiring {
    parameters: Vec<Parameter>,
    outputs: Vec<Output>,
    sequences: Vec<ValueId>,
    first_carried: Vec<ValueId>,
    /// The body's results that are carried into the next turn, and those that are stacked.
    carried: Vec<i64>,
    stacked: Vec<i64>,
}

impl Wiring {
    fn read(c: &Cx) -> Result<Self> {
        if c.flag("slices_a_part")? {
            unsupported!("slices that do not cover their axis exactly once are not supported");
        }
        let args = c.args();
        let mut wiring = Self::default();
        let sources = ints(c, "inputs")?.into_iter().zip(ints(c, "back_edges")?);
        for ((input, back_edge), slicing) in sources.zip(Slicing::all(c, "input")?) {
            wiring.parameters.push(match slicing {
                _ if input < 0 => Parameter::Turn,
                Some(slicing) => {
                    wiring.sequences.push(slicing.cut(c, item_at(&args, input)?)?);
                    Parameter::Sliced(wiring.sequences.len() - 1)
                }
                None if back_edge >= 0 => {
                    wiring.first_carried.push(item_at(&args, input)?);
                    wiring.carried.push(back_edge);
                    Parameter::Carried(wiring.carried.len() - 1)
                }
                None => Parameter::Invariant(item_at(&args, input)?),
            });
        }
        for (result, slicing) in ints(c, "outputs")?.into_iter().zip(Slicing::all(c, "output")?) {
            let stack = wiring.stacked.len();
            let output = match (slicing, wiring.carried.iter().position(|&carried| carried == result)) {
                (Some(slicing), _) => Output::Joined(stack, slicing),
                (None, Some(position)) => Output::Carried(position),
                (None, None) => Output::LastOfStack(stack),
            };
            if !matches!(output, Output::Carried(_)) {
                wiring.stacked.push(result);
            }
            wiring.outputs.push(output);
        }
        Ok(wiring)
    }

    /// The body's results. `turn` is the number of this turn, which only a `Loop` has.
    fn body(&self, c: &Cx, turn: Option<ValueId>, slices: &[ValueId], carried: &[ValueId]) -> Result<Vec<ValueId>> {
        let Some(body) = c.node.regions.first() else { bail!("it has no body") };
        let mut args = Vec::new();
        for (parameter, port) in self.parameters.iter().zip(&body.inputs) {
            args.push(match *parameter {
                Parameter::Invariant(value) => value,
                Parameter::Sliced(position) => slices[position],
                Parameter::Carried(position) => carried[position],
                Parameter::Turn => {
                    let Some(turn) = turn else { bail!("a parameter of its body has no input") };
                    let stored = &body[port.value].stored;
                    let rank = stored.shape.as_ref().map_or(0, Vec::len);
                    c.with_rank(c.cast(turn, stored.dtype.unwrap_or(DType::I64))?, rank)?
                }
            });
        }
        c.region(0, &args)
    }

    fn results(&self, c: &Cx, last: &[ValueId], stacks: &[ValueId]) -> Result<Vec<ValueId>> {
        let result = |output: &Output| match *output {
            Output::Carried(position) => Ok(last[position]),
            Output::Joined(position, slicing) => slicing.join(c, stacks[position]),
            Output::LastOfStack(position) => {
                let stack = stacks[position];
                c.squeeze(c.narrow(stack, 0, &c.dims(stack)[0] - 1, 1)?, &[0])
            }
        };
        self.outputs.iter().map(result).collect()
    }
}

fn iterate(c: &Cx) -> Result<Vec<ValueId>> {
    let wiring = Wiring::read(c)?;
    if wiring.sequences.is_empty() {
        unsupported!("it slices none of its inputs, which is not supported");
    }
    let step = |slices: &[ValueId], carried: &[ValueId]| {
        let results = wiring.body(c, None, slices, carried)?;
        Ok([items_at(&results, &wiring.carried)?, items_at(&results, &wiring.stacked)?].concat())
    };
    let results = c.scan(&wiring.sequences, &wiring.first_carried, wiring.stacked.len(), &step)?;
    let (last, stacks) = results.split_at(wiring.carried.len());
    wiring.results(c, last, stacks)
}

/// The most turns that a `Loop` takes, if its slices or a trip count that is known bound them. A negative one does not.
fn most_turns(c: &Cx, wiring: &Wiring) -> Result<Option<Dim>> {
    let is_bound = |count: &Dim| count.at_least(0) && !count.at_least(i32::MAX);
    let count = c.known_size(c.x()?).filter(is_bound);
    let slices = wiring.sequences.first().map(|&sequence| c.dims(sequence).remove(0));
    Ok(count.into_iter().chain(slices).reduce(|count, slices| count.least(slices)))
}

/// The state of a `Loop` is the number of the turn, the condition, the carried values, and a list for each stack.
fn repeat(c: &Cx) -> Result<Vec<ValueId>> {
    let wiring = Wiring::read(c)?;
    let condition = c.required_int("condition")?;
    let first_condition = scalar_at(c, 1)?;
    let most = most_turns(c, &wiring)?;
    let count = scalar_at(c, 0)?;
    let is_count_known = c.known_size(count).is_some_and(|count| count.known().is_some() || count.at_least(0));
    let has_condition = c.splat(first_condition) != Some(1.0) || !is_always_true(c, condition);
    let may_end_early = has_condition || !is_count_known;
    ensure!(most.is_some() || may_end_early, "it has neither a trip count nor a condition, so it never ends");
    let exact_turns = most.as_ref().filter(|_| !may_end_early);

    let goes_on = |state: &[ValueId]| {
        let mut conditions = Vec::from_iter(has_condition.then_some(state[1]));
        if let Some(most) = &most {
            conditions.push(c.less(state[0], size_value(c, most)?)?);
        }
        if !is_count_known {
            let is_below = c.less(c.cast(state[0], c.dtype(count))?, count)?;
            conditions.push(c.binary(Binary::Or, is_below, c.less(count, 0.0)?)?);
        }
        c.combine(Binary::And, &conditions)
    };
    let next_state = |state: &[ValueId]| {
        let turn = state[0];
        let (carried, lists) = state[2..].split_at(wiring.carried.len());
        let slices = wiring.sequences.iter().map(|&sequence| c.gather(sequence, turn, 0, 0));
        let results = wiring.body(c, Some(turn), &slices.collect::<Result<Vec<_>>>()?, carried)?;
        let mut next = vec![c.add(turn, 1.0)?, c.reshape(item_at(&results, condition)?, vec![])?];
        next.extend(items_at(&results, &wiring.carried)?);
        for (&list, item) in lists.iter().zip(items_at(&results, &wiring.stacked)?) {
            next.push(if exact_turns.is_some() {
                c.list_set(list, turn, item, false)?
            } else {
                c.list_push(list, item)?
            });
        }
        Ok(next)
    };
    let mut start = [&[c.scalar(DType::I32, 0.0)?, first_condition], &wiring.first_carried[..]].concat();
    start.extend(wiring.stacked.iter().map(|_| c.blank_list(exact_turns.cloned().unwrap_or(Dim::ZERO))));
    let last = c.repeat_while(&start, &goes_on, &next_state)?;
    let (carried, lists) = last[2..].split_at(wiring.carried.len());
    wiring.results(c, carried, &lists.iter().map(|&list| c.list_stack(list)).collect::<Result<Vec<_>>>()?)
}

/// Whether one of the body's results is the constant `true`.
fn is_always_true(c: &Cx, result: i64) -> bool {
    let elements = c.node.regions.first().and_then(|body| {
        let port = body.outputs.get(usize::try_from(result).ok()?)?;
        Some(body[port.value].constant.as_ref()?.small()?.to_ints())
    });
    elements.is_some_and(|elements| elements == [1])
}
