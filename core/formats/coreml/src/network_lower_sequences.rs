//! Lowers a neural network's recurrent layers, branches and loops.

use tensorlathe_builder::Lstm;
use tensorlathe_format::lower::{Cx, MultiRule, only};
use tensorlathe_ir::prim::{Binary, Unary};
use tensorlathe_ir::{DType, Dim, Result, ValueId};

use crate::network_lower_math::activation;
use crate::network_settings::Settings;

pub const MULTI_RULES: &[(&str, MultiRule)] = &[
    ("SimpleRecurrent GRU UniDirectionalLSTM BiDirectionalLSTM", recurrent),
    ("Branch", |c| {
        let args = c.args();
        c.branch(holds(c, c.x()?)?, &|| c.region(0, &args[1..]), &|| c.region(1, &args[1..]))
    }),
    ("Loop", repeat),
];

/// What goes into a recurrent layer's activation is clipped to this, and so is an LSTM's cell by default.
const CLIP: f64 = 50.0;
/// A condition that is nearer to 0 is false.
const LEAST_TRUTH: f64 = 1e-6;

/// One direction of a recurrent layer.
struct Direction<'a> {
    /// The message that has its weights, and the one that has its switches.
    weights: Settings<'a>,
    switches: Settings<'a>,
    activations: Vec<Settings<'a>>,
    /// What the names of each gate's weights start with, in the order that the builder has the gates in.
    gates: &'static [&'static str],
    /// The position among the layer's inputs of its first state.
    first_state: usize,
    is_backward: bool,
}

fn directions<'a>(c: &Cx<'a>) -> Result<Vec<Direction<'a>>> {
    let layer = Settings::of(c);
    let plain = |gates, activations| {
        let activations = layer.parts(activations);
        Direction {
            weights: layer,
            switches: layer,
            activations,
            gates,
            first_state: 1,
            is_backward: layer.flag("reverseInput"),
        }
    };
    let lstm = |weights, activations| Direction {
        weights,
        switches: layer.part("params").unwrap_or_default(),
        ..plain(&["inputGate", "forgetGate", "blockInput", "outputGate"], activations)
    };
    Ok(match (c.node.op.as_str(), &layer.parts("weightParams")[..]) {
        ("SimpleRecurrent", _) => vec![plain(&[""], "activation")],
        ("GRU", _) => vec![plain(&["updateGate", "resetGate", "outputGate"], "activations")],
        ("UniDirectionalLSTM", &[weights]) => vec![lstm(weights, "activations")],
        ("BiDirectionalLSTM", &[forward, backward]) => vec![
            lstm(forward, "activationsForwardLSTM"),
            Direction { first_state: 3, is_backward: true, ..lstm(backward, "activationsBackwardLSTM") },
        ],
        _ => bail!("it needs weights for each direction"),
    })
}

impl Direction<'_> {
    /// The weights of one `kind` of all gates, joined. A layer without gates starts their name with a small letter.
    fn joined(&self, c: &Cx, kind: &str) -> Result<ValueId> {
        let name = |gate: &str| {
            if gate.is_empty() { kind[..1].to_ascii_lowercase() + &kind[1..] } else { format!("{gate}{kind}") }
        };
        c.concat(&self.gates.iter().map(|gate| self.weights.weights(c, &name(gate))).collect::<Result<Vec<_>>>()?, 0)
    }

    fn activate(&self, c: &Cx, index: usize, x: ValueId) -> Result<ValueId> {
        let Some(&function) = self.activations.get(index) else { bail!("it has too few activations") };
        let has_saturated = ["sigmoid", "tanh"].iter().any(|name| function.part(name).is_some());
        activation(c, function, if has_saturated { x } else { c.clamp(x, -CLIP, CLIP)? })
    }

    /// The outputs of all steps in the order in which they were taken, and the last state.
    fn run(&self, c: &Cx, sequence: ValueId) -> Result<(ValueId, Vec<ValueId>)> {
        let sequence = if self.is_backward { c.reverse(sequence, &[0])? } else { sequence };
        let recurrence = c.transpose(self.joined(c, "RecursionMatrix")?, &[1, 0])?;
        let mut weighted = c.matmul_transposed((sequence, false), (self.joined(c, "WeightMatrix")?, true))?;
        if self.switches.flag("hasBiasVector") || self.switches.flag("hasBiasVectors") {
            weighted = c.add(weighted, self.joined(c, "BiasVector")?)?;
        }
        let dims = vec![c.dims(sequence).remove(1), c.dims(recurrence).remove(0)];
        let first = |position| match Settings::of(c).input(c, position) {
            Some(given) => {
                c.broadcast_to(c.reshape_inferring(given, vec![Dim::from(-1), dims[1].clone()])?, dims.clone())
            }
            None => c.filled(DType::F32, 0.0, dims.clone()),
        };
        let mut state = vec![first(self.first_state)?];
        if c.node.op.ends_with("LSTM") {
            state.push(first(self.first_state + 1)?);
        }
        let (_, last, outputs) = c.recur(weighted, &state, None, &|x, state| self.step(c, recurrence, x, state))?;
        Ok((outputs, last))
    }

    fn step(&self, c: &Cx, recurrence: ValueId, weighted: ValueId, state: &[ValueId]) -> Result<Vec<ValueId>> {
        let gate = &|x| self.activate(c, 0, x);
        let candidate = &|x| self.activate(c, 1, x);
        if c.is("GRU") {
            return Ok(vec![c.gru_step(weighted, state[0], (recurrence, None), [gate, candidate])?]);
        }
        let sums = c.add(weighted, c.matmul(state[0], recurrence)?)?;
        if c.is("SimpleRecurrent") {
            return Ok(vec![gate(sums)?]);
        }
        if self.switches.flag("coupledInputAndForgetGate") {
            unsupported!("coupled input and forget gates are not supported");
        }
        let parts = c.split_evenly(sums, 1, 4)?;
        let forget = if self.switches.flag("forgetBias") { c.add(parts[1], 1.0)? } else { parts[1] };
        let peephole =
            |name| self.switches.flag("hasPeepholeVectors").then(|| self.weights.weights(c, name)).transpose();
        let lstm = Lstm {
            gate,
            candidate,
            output: &|x| self.activate(c, 2, x),
            peepholes: [
                peephole("inputGatePeepholeVector")?,
                peephole("forgetGatePeepholeVector")?,
                peephole("outputGatePeepholeVector")?,
            ],
            cell_clip: Some(self.switches.float_or("cellClipThreshold", CLIP)),
        };
        c.lstm_step(&lstm, Some(parts[0]), [forget, parts[2], parts[3]], state[1])
    }
}

/// All tensors are `[time, batch, features, 1, 1]`. The results are the outputs, and then each direction's last state.
fn recurrent(c: &Cx) -> Result<Vec<ValueId>> {
    let [steps, batch, features @ ..] = &c.dims(c.x()?)[..] else { bail!("its input must have 5 axes") };
    let sequence = c.reshape(c.x()?, vec![steps.clone(), batch.clone(), Dim::product(features)])?;
    let mut outputs = Vec::new();
    let mut results = Vec::new();
    for direction in directions(c)? {
        let (all, last) = direction.run(c, sequence)?;
        outputs.push(match direction.switches.flag("sequenceOutput") {
            // Only a layer of both directions turns the backward one's outputs around again.
            true if !outputs.is_empty() => c.reverse(all, &[0])?,
            true => all,
            false => last[0],
        });
        results.extend(last);
    }
    results.insert(0, c.concat(&outputs, -1)?);
    results.into_iter().map(|result| c.with_rank(c.unsqueeze(result, &[-2, -1])?, 5)).collect()
}

fn holds(c: &Cx, condition: ValueId) -> Result<ValueId> {
    c.less(LEAST_TRUTH, c.unary(Unary::Abs, c.reshape(condition, vec![])?)?)
}

/// The inputs are any count, the carried tensors, and what else the condition and the body read.
fn repeat(c: &Cx) -> Result<Vec<ValueId>> {
    let layer = Settings::of(c);
    let has_condition = !layer.word("conditionVar").is_empty();
    let mut args = c.args();
    let count = match layer.int("maxLoopIterations") {
        _ if layer.flag("takesCount") => Some(c.cast(c.reshape(args.remove(0), vec![])?, DType::I32)?),
        0 if has_condition => None,
        count => Some(c.scalar(DType::I32, count.clamp(0, i32::MAX.into()) as f64)?),
    };
    let Some((start, captured)) = args.split_at_checked(c.node.outputs.len()) else { bail!("it has too few inputs") };
    // The state is the number of the turn, and then the carried tensors.
    let region = |index: usize, state: &[ValueId]| c.region(index, &[&state[1..], captured].concat());
    let goes_on = |state: &[ValueId]| {
        let mut conditions = Vec::from_iter(count.map(|count| c.less(state[0], count)).transpose()?);
        if has_condition {
            conditions.push(holds(c, only(region(0, state)?)?)?);
        }
        c.combine(Binary::And, &conditions)
    };
    let next = |state: &[ValueId]| Ok([vec![c.add(state[0], 1.0)?], region(1, state)?].concat());
    Ok(c.repeat_while(&[&[c.scalar(DType::I32, 0.0)?], start].concat(), &goes_on, &next)?.split_off(1))
}
