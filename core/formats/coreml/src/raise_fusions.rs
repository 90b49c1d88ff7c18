//! Finds the norms, the channel shuffles and the pairs of LSTMs that a raised graph spells out, and that Core ML has
//! one op for. That op takes the place of the last node, and the others are left unused.

use tensorlathe_format::raise::Raised;
use tensorlathe_format::source::{Attr, Node, ValueId};
use tensorlathe_ir::{Constant, DType, Dim, Result, Tensor};

use crate::raise_movement::integers_of;
use crate::target_limits::SMALLEST_NORMAL_FLOAT16;

/// The inputs of an LSTM that come before its weights.
const LSTM_STATES: std::ops::Range<usize> = 1..3;

pub fn fuse(raised: &mut Raised) -> Result<()> {
    let mut producers = vec![None; raised.types.len()];
    let mut uses = vec![0; raised.types.len()];
    for (position, node) in raised.graph.nodes.iter().enumerate() {
        node.outputs.iter().for_each(|value| producers[value.0] = Some(position));
        node.inputs.iter().flatten().for_each(|value| uses[value.0] += 1);
    }
    raised.graph.outputs.iter().for_each(|port| uses[port.value.0] += 1);
    for position in 0..raised.graph.nodes.len() {
        let finder = Finder { raised, producers: &producers, uses: &uses };
        let Some(Fusion { op, inputs, attrs }) = finder.ending_in(&raised.graph.nodes[position]) else { continue };
        let name = raised.graph.nodes[position].name.clone();
        let inputs = inputs.into_iter().map(|input| input.value_in(raised, &name)).collect::<Result<_>>()?;
        let node = &mut raised.graph.nodes[position];
        node.op = op.into();
        node.inputs = inputs;
        node.attrs = attrs;
        if op == "lstm" {
            add_last_states(raised, position);
        }
    }
    Ok(())
}

/// The node has been a concatenation, with one result.
fn add_last_states(raised: &mut Raised, position: usize) {
    for input in LSTM_STATES {
        let Some(state) = raised.graph.nodes[position].inputs[input] else { continue };
        let last = raised.graph.add_value("last_state", raised.graph[state].stored.clone());
        raised.types.push(raised.types[state.0].clone());
        raised.graph.nodes[position].outputs.push(last);
    }
}

struct Fusion {
    op: &'static str,
    inputs: Vec<Input>,
    attrs: Vec<(String, Attr)>,
}

#[derive(Clone)]
enum Input {
    Kept(Option<ValueId>),
    /// A new constant of `float32`, with its shape.
    New(Vec<usize>, Vec<f32>),
}

impl Input {
    fn filled(shape: &[usize], number: f32) -> Self {
        Self::New(shape.to_vec(), vec![number; shape.iter().product()])
    }

    fn value_in(self, raised: &mut Raised, name: &str) -> Result<Option<ValueId>> {
        match self {
            Self::Kept(value) => Ok(value),
            Self::New(shape, numbers) => {
                let constant = Constant::from(Tensor::new(&shape, numbers)?);
                raised.types.push(constant.ty());
                Ok(Some(raised.graph.add_constant(format!("{name}_parameter"), constant)))
            }
        }
    }
}

struct Finder<'a> {
    raised: &'a Raised,
    producers: &'a [Option<usize>],
    uses: &'a [usize],
}

fn first(node: &Node) -> Option<ValueId> {
    *node.inputs.first()?
}

/// A node's two operands, in both orders.
fn either_way(node: &Node) -> Vec<(ValueId, ValueId)> {
    match node.inputs[..] {
        [Some(x), Some(y)] => vec![(x, y), (y, x)],
        _ => vec![],
    }
}

impl<'a> Finder<'a> {
    fn ending_in(&self, node: &Node) -> Option<Fusion> {
        if self.raised.types[node.outputs.first()?.0].dtype != DType::F32 {
            return None;
        }
        match node.op.as_str() {
            "add" => self.scaled_and_shifted(node),
            "mul" => self.instance_norm(node),
            "sqrt" => self.length(node),
            "reshape" => self.interleaving(node),
            "concat" => self.bidirectional(node),
            _ => None,
        }
    }

    fn made_by(&self, value: ValueId, op: &str) -> Option<&'a Node> {
        Some(&self.raised.graph.nodes[(*self.producers.get(value.0)?)?]).filter(|node| node.op == op)
    }

    fn dims(&self, value: ValueId) -> &'a [Dim] {
        &self.raised.types[value.0].dims
    }

    fn numbers(&self, value: ValueId) -> Option<Vec<f32>> {
        let tensor = self.raised.graph[value].constant.as_ref()?.tensor().ok()?;
        Some(tensor.to_floats().into_iter().map(|number| number as f32).collect())
    }

    /// A constant's number for each channel of `x`, if it varies along no other axis. Images may also have one for all.
    fn by_channel(&self, constant: ValueId, x: ValueId) -> Option<Input> {
        let channels = self.dims(x).get(1).filter(|_| self.dims(x).len() >= 3)?.known()?;
        let dims = self.dims(constant);
        if self.dims(x).len() == 4 && dims.len() <= 4 && Dim::product(dims).is(1) {
            // A tiny number may guard a root or a division, and `target_precision` must see it as such.
            let is_ordinary = |number: &f32| number.is_finite() && f64::from(number.abs()) >= SMALLEST_NORMAL_FLOAT16;
            let number = self.numbers(constant)?.pop().filter(is_ordinary)?;
            return Some(Input::filled(&[channels as usize], number));
        }
        let suits = dims.len() == self.dims(x).len() && dims[1].is(channels) && Dim::product(dims).is(channels);
        Some(Input::New(vec![channels as usize], suits.then(|| self.numbers(constant))??))
    }

    /// A batch norm, or else the scale and the offset of an instance norm.
    fn scaled_and_shifted(&self, sum: &Node) -> Option<Fusion> {
        either_way(sum).into_iter().find_map(|(scaled, offset)| {
            let product = self.made_by(scaled, "mul")?;
            let (x, scale) =
                either_way(product).into_iter().find_map(|(x, scale)| Some((x, self.by_channel(scale, x)?)))?;
            let offset = self.by_channel(offset, x)?;
            if let Some(norm) = self.made_by(x, "instance_norm").filter(|norm| norm.inputs.len() == 1) {
                let inputs = vec![Input::Kept(first(norm)), scale, offset];
                return Some(Fusion { op: "instance_norm", inputs, attrs: norm.attrs.clone() });
            }
            let channels = [self.dims(x)[1].known()? as usize];
            let inputs =
                vec![Input::Kept(Some(x)), Input::filled(&channels, 0.0), Input::filled(&channels, 1.0), scale, offset];
            Some(Fusion { op: "batch_norm", inputs, attrs: vec![("epsilon".into(), Attr::Float(0.0))] })
        })
    }

    /// The operand of a mean over all axes after the channels.
    fn averaged_over_space(&self, mean: ValueId) -> Option<ValueId> {
        let node = self.made_by(mean, "reduce_mean")?;
        let rank = self.dims(first(node)?).len();
        let is_spatial = integers_of(node, "axes")? == Vec::from_iter(2..rank as i64);
        first(node).filter(|_| is_spatial && self.dims(mean).len() == rank && matches!(rank, 3 | 4))
    }

    fn squared(&self, square: ValueId) -> Option<ValueId> {
        either_way(self.made_by(square, "mul")?).into_iter().find(|(x, y)| x == y).map(|(x, _)| x)
    }

    fn instance_norm(&self, product: &Node) -> Option<Fusion> {
        either_way(product).into_iter().find_map(|(centred, factor)| {
            let (x, mean) = *either_way(self.made_by(centred, "sub")?).first()?;
            let guarded = self.made_by(first(self.made_by(factor, "rsqrt")?)?, "add")?;
            let (variance, epsilon) = *either_way(guarded).first()?;
            let is_norm =
                self.averaged_over_space(mean)? == x && self.squared(self.averaged_over_space(variance)?)? == centred;
            let [epsilon] = is_norm.then(|| self.numbers(epsilon))??[..] else { return None };
            let attrs = vec![("epsilon".into(), Attr::Float(epsilon))];
            Some(Fusion { op: "instance_norm", inputs: vec![Input::Kept(Some(x))], attrs })
        })
    }

    fn length(&self, root: &Node) -> Option<Fusion> {
        let sum = self.made_by(first(root)?, "reduce_sum")?;
        let inputs = vec![Input::Kept(Some(self.squared(first(sum)?)?))];
        Some(Fusion { op: "reduce_l2_norm", inputs, attrs: sum.attrs.clone() })
    }

    /// Equal parts are joined, and a transpose then deals their channels out in turn.
    fn interleaving(&self, reshape: &Node) -> Option<Fusion> {
        let transpose = self.made_by(first(reshape)?, "transpose")?;
        let joined = first(self.made_by(first(transpose)?, "reshape")?)?;
        let concat =
            self.made_by(joined, "concat").filter(|concat| integers_of(concat, "interleave") == Some(vec![0]))?;
        let axis = integers_of(concat, "axis")?[0] as usize;
        let part = self.dims(first(concat)?);
        let mut perm = integers_of(transpose, "perm")?;
        let swapped = (0..perm.len() - 1).find(|&at| perm[at] != at as i64)?;
        perm.swap(swapped, swapped + 1);
        let split = self.dims(first(transpose)?);
        let is_shuffle = perm.is_sorted()
            && Dim::product(&split[..swapped]) == Dim::product(&part[..axis])
            && split[swapped].is(concat.inputs.len() as i64)
            && split[swapped + 1] == part[axis]
            && concat.inputs.iter().flatten().all(|&other| self.dims(other) == part)
            && self.dims(reshape.outputs[0]) == self.dims(joined);
        is_shuffle.then(|| Fusion {
            op: "concat",
            inputs: concat.inputs.iter().copied().map(Input::Kept).collect(),
            attrs: vec![("axis".into(), axis.into()), ("interleave".into(), true.into())],
        })
    }

    fn before_reversing_time(&self, value: ValueId) -> Option<ValueId> {
        first(self.made_by(value, "reverse").filter(|node| integers_of(node, "axes") == Some(vec![0]))?)
    }

    /// The forward LSTM that gives these steps, if it starts from zeros and nothing else uses what it gives.
    fn plain_lstm(&self, steps: ValueId) -> Option<&'a Node> {
        let lstm = self.made_by(steps, "lstm").filter(|lstm| lstm.outputs[0] == steps && lstm.inputs.len() == 6)?;
        let is_zero = |&state: &ValueId| self.numbers(state).is_some_and(|numbers| numbers.iter().all(|&n| n == 0.0));
        let uses: usize = lstm.outputs.iter().map(|value| self.uses[value.0]).sum();
        (uses == 1 && lstm.inputs[LSTM_STATES].iter().flatten().all(is_zero)).then_some(lstm)
    }

    fn bidirectional(&self, concat: &Node) -> Option<Fusion> {
        let (steps, reversed_steps) = *either_way(concat).first()?;
        let forward = self.plain_lstm(steps)?;
        let backward = self.plain_lstm(self.before_reversing_time(reversed_steps)?)?;
        let is_pair = self.before_reversing_time(first(backward)?) == first(forward)
            && self.dims(steps) == self.dims(reversed_steps)
            && integers_of(concat, "axis")? == [2];
        let [_, batch, units] = self.dims(steps) else { return None };
        let zeros = Input::filled(&[batch.known()? as usize, 2 * units.known()? as usize], 0.0);
        // The peepholes would lie between the two directions' weights.
        let weights = [&forward.inputs[LSTM_STATES.end..], &[None], &backward.inputs[LSTM_STATES.end..]].concat();
        let mut inputs = vec![Input::Kept(first(forward)), zeros.clone(), zeros];
        inputs.extend(weights.into_iter().map(Input::Kept));
        let mut attrs = forward.attrs.clone();
        attrs.retain(|(name, _)| name != "direction");
        attrs.push(("direction".into(), "bidirectional".into()));
        is_pair.then_some(Fusion { op: "lstm", inputs, attrs })
    }
}
