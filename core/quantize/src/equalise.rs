//! Cross-layer equalisation. A channel that one layer gives can be scaled up, and the next layer's weights for it
//! down, without changing what the two compute. Small channels then use more of their tensor's one grid.

use std::collections::{BTreeMap, HashMap};

use tensorlathe_builder::Builder;
use tensorlathe_ir::prim::{Activation, Binary, PadMode, Prim, Reduction, Unary};
use tensorlathe_ir::{Graph, Node, Port, Result, Tensor, ValueId};

use crate::calibrate::{by_channel, channel_axis};
use crate::layers::{Layers, Role};
use crate::probe::{Bench, Probe, Replay};
use crate::weights::peaks;

/// A channel that calibration finds small may not always be, so none is scaled up more than this.
const MOST_GAIN: f32 = 16.0;

/// A layer, and all that read its channels.
struct Pair<'a> {
    giver: &'a Node,
    takers: Vec<&'a Node>,
}

fn pairs<'a>(layers: &Layers<'a>) -> Vec<Pair<'a>> {
    let graph = layers.graph;
    let rank = |value: ValueId| layers.graph.ty(value).rank();
    let has_floats = |node: &Node| {
        layers.role(node) == Some(&Role::Weighted)
            && graph.constant(node.operands[1]).is_some_and(|own| own.stored_form().is_none())
    };
    let pair = |giver: &'a Node| {
        let axis = channel_axis(&giver.op, rank(giver.results[0]));
        let mut takers = vec![];
        let mut pending = giver.results.clone();
        while let Some(value) = pending.pop() {
            for &user in &layers.users[value.index()] {
                let is_even = match &user.op {
                    _ if layers.variables(user) != [value] || user.operands[0] != value => false,
                    _ if has_floats(user) && channel_axis(&user.op, rank(value)) == axis => {
                        takers.push(user);
                        continue;
                    }
                    Prim::Unary(Unary::Relu | Unary::LeakyRelu(_)) | Prim::Binary(Binary::PRelu) => true,
                    Prim::Pool(op) => op.window.layout.channel_axis(rank(value)) == axis,
                    Prim::Reduce(op) => op.kind != Reduction::Prod && !op.axes.contains(&axis),
                    Prim::Pad(op) => {
                        op.pads[axis] == (0.into(), 0.into())
                            && (op.mode != PadMode::Constant || graph.splat(user.operands[1]) == Some(0.0))
                    }
                    _ => false,
                };
                pending.push(is_even.then(|| user.results[0])?);
            }
            (!layers.is_output(value)).then_some(())?;
        }
        Some(Pair { giver, takers })
    };
    let is_capped = |node: &Node| match &node.op {
        Prim::Conv(op) => op.activation == Activation::Relu6,
        Prim::MatMul(op) => op.activation == Activation::Relu6,
        _ => false,
    };
    layers.nodes.iter().copied().filter(|node| has_floats(node) && !is_capped(node)).filter_map(pair).collect()
}

/// For each of a filter's `[inputs, outputs]`, the channel that it reads.
fn channels_read(node: &Node, shape: &[usize]) -> Vec<usize> {
    let groups = match &node.op {
        Prim::Conv(op) => op.groups as usize,
        Prim::ConvTranspose(op) => op.groups as usize,
        _ => 1,
    };
    let inputs = shape[shape.len() - 2];
    let outputs = shape[shape.len() - 1];
    (0..inputs * outputs).map(|at| at % outputs / (outputs / groups) * inputs + at / outputs).collect()
}

/// What to divide each giver's channels by.
pub async fn factors(layers: &Layers<'_>, bench: &Bench<'_>) -> Result<BTreeMap<String, Vec<f32>>> {
    let pairs = pairs(layers);
    let b = &Builder::after(layers.graph);
    let copy = Replay::new(b, layers, |_, _| Ok(None))?;
    let peak = |own: &Pair| by_channel(b, Reduction::Max, own.giver, b.unary(Unary::Abs, copy[own.giver.results[0]])?);
    let mut probe = Probe::new(b, layers.graph, &copy, pairs.iter().map(peak).collect::<Result<_>>()?, bench)?;
    let mut reached = vec![Vec::<f32>::new(); pairs.len()];
    for sample in bench.samples.all() {
        for (most, own) in reached.iter_mut().zip(probe.run(&sample?, &[]).await?) {
            most.resize(own.count(), 0.0);
            most.iter_mut().zip(own.words::<f32>()).for_each(|(most, own)| *most = most.max(*own));
        }
    }
    let mut factors = BTreeMap::new();
    for (pair, reached) in pairs.iter().zip(reached) {
        // How much of its output's grid the weights for each channel use.
        let mut used = vec![0.0f32; reached.len()];
        let mut is_depthwise = true;
        for (taker, weights) in
            pair.takers.iter().filter_map(|own| Some((own, layers.graph.constant(own.operands[1])?)))
        {
            let shape = weights.shape();
            let tensor = weights.tensor()?;
            let channels = channels_read(taker, shape);
            let peaks = peaks(weights, shape.len() - 1)?;
            for ((x, &channel), peak) in
                tensor.words::<f32>().iter().zip(channels.iter().cycle()).zip(peaks.iter().cycle())
            {
                used[channel] = used[channel].max(x.abs() / peak);
            }
            is_depthwise &= shape[shape.len() - 2] == 1;
        }
        // A depthwise filter has a scale for each channel, and so loses nothing.
        let wanted =
            reached.iter().zip(used).map(|(own, used)| if is_depthwise { *own } else { (own / used.max(1e-3)).sqrt() });
        let wanted: Vec<f32> = wanted.collect();
        let most = reached.iter().copied().fold(1e-30, f32::max);
        // The largest channel stays as large.
        let unit = reached.iter().zip(&wanted).map(|(own, wanted)| own / wanted / most).fold(1e-30, f32::max);
        let own = wanted.iter().map(|wanted| (wanted * unit).clamp(1.0 / MOST_GAIN, MOST_GAIN)).collect();
        factors.insert(layers.name(pair.giver.results[0]).to_string(), own);
    }
    Ok(factors)
}

pub fn applied(layers: &Layers, factors: &BTreeMap<String, Vec<f32>>) -> Result<Graph> {
    let graph = layers.graph;
    let b = &Builder::after(layers.graph);
    let mut given = HashMap::new();
    let mut taken = HashMap::new();
    for Pair { giver, takers } in pairs(layers) {
        let Some(factors) = factors.get(layers.name(giver.results[0])) else { continue };
        let fits = graph.ty(giver.operands[1]).dims.last() == Some(&factors.len().into());
        ensure!(
            fits && factors.iter().all(|own| own.is_normal() && *own > 0.0),
            "the factors of \"{}\" do not fit it",
            giver.origin
        );
        given.insert(giver.results[0], factors);
        taken.extend(takers.iter().map(|taker| (taker.results[0], factors)));
    }
    let copy = Replay::new(b, layers, |node, operands| {
        let (Some(result), mut operands) = (node.results.first(), operands.to_vec()) else { return Ok(None) };
        if let Some(factors) = taken.get(result) {
            let shape = b.ty(operands[1]).shape().unwrap_or_default();
            let each = channels_read(node, &shape).into_iter().map(|channel| factors[channel]).collect();
            operands[1] = b.mul(operands[1], b.constant(Tensor::new(&shape[shape.len() - 2..], each)?))?;
        }
        if let Some(&factors) = given.get(result) {
            let factors = b.constant(Tensor::new(&[factors.len()], factors.clone())?);
            operands[1..].iter_mut().try_for_each(|own| b.div(*own, factors).map(|scaled| *own = scaled))?;
        }
        b.emit_all(node.op.clone(), &operands).map(Some)
    })?;
    let mut equalised =
        b.finish(graph.outputs.iter().map(|port| Port { value: copy[port.value], ..port.clone() }).collect());
    equalised.states = graph.states.clone();
    Ok(equalised)
}
