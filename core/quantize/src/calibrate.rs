//! Passes over the samples. Each reduces its tensors where they are computed, and keeps a fixed amount of each.

use std::collections::BTreeMap;

use tensorlathe_builder::Builder;
use tensorlathe_ir::prim::{Activation, Fused, Prim, Reduction};
use tensorlathe_ir::{Node, Result, Tensor, ValueId};

use crate::layers::{Layers, Role};
use crate::masks::MASK;
use crate::probe::{Bench, Probe, Replay};
use crate::quantizer::Quantizer;
use crate::ranges::{BINS, Statistics};

fn unpadded(b: &Builder, layers: &Layers, copy: &Replay, value: ValueId) -> Result<ValueId> {
    let x = copy[value];
    if layers.masks.padded.contains(&value) { b.select(b.less(-MASK, x)?, x, 0.0) } else { Ok(x) }
}

pub async fn statistics(layers: &Layers<'_>, bench: &Bench<'_>) -> Result<BTreeMap<ValueId, Statistics>> {
    let watched = layers.watched();
    let b = &Builder::after(layers.graph);
    let copy = Replay::new(b, layers, |_, _| Ok(None))?;
    let mut all = vec![Statistics::default(); watched.len()];
    let ends = watched.iter().flat_map(|&value| [Reduction::Min, Reduction::Max].map(|kind| (value, kind)));
    let ends = ends.map(|(value, kind)| b.reduce(kind, b.flatten(unpadded(b, layers, &copy, value)?)?, &[0], true));
    let mut probe = Probe::new(b, layers.graph, &copy, ends.collect::<Result<_>>()?, bench)?;
    for sample in bench.samples.all() {
        let sample = sample?;
        let count = bench.samples.count as f64;
        for ((own, ends), &value) in all.iter_mut().zip(probe.run(&sample, &[]).await?.chunks(2)).zip(&watched) {
            let [low, high] = [0, 1].map(|end| ends[end].words::<f32>()[0]);
            // An empty tensor's least value is above its greatest.
            let [low, high] = if low > high { [0.0; 2] } else { [low, high] };
            let name = layers.name(value);
            ensure!((high - low).is_finite(), "{}: it makes \"{name}\" NaN or infinite", sample.name);
            own.extremes = [own.extremes[0].min(low), own.extremes[1].max(high)];
            own.means = [own.means[0] + f64::from(low) / count, own.means[1] + f64::from(high) / count];
        }
    }

    let b = &Builder::after(layers.graph);
    let copy = Replay::new(b, layers, |_, _| Ok(None))?;
    let histogram = |(&value, own): (&ValueId, &Statistics)| {
        let bins = Tensor::new(&[2], vec![own.extremes[0], 1.0 / own.width().max(1e-30)])?;
        b.emit(Prim::Fused(Fused::Histogram { bins: BINS }), &[unpadded(b, layers, &copy, value)?, b.constant(bins)])
    };
    let histograms = watched.iter().zip(&all).map(histogram).collect::<Result<_>>()?;
    let mut probe = Probe::new(b, layers.graph, &copy, histograms, bench)?;
    all.iter_mut().for_each(|own| own.histogram = vec![0; BINS]);
    for sample in bench.samples.all() {
        for (own, counts) in all.iter_mut().zip(probe.run(&sample?, &[]).await?) {
            own.histogram.iter_mut().zip(counts.words::<u32>()).for_each(|(sum, &count)| *sum += u64::from(count));
        }
    }
    Ok(watched.into_iter().zip(all).collect())
}

/// The axis of a convolution's or a matmul's channels, in a result or an input of `rank`.
pub fn channel_axis(op: &Prim, rank: usize) -> usize {
    match op {
        Prim::Conv(op) => op.window.layout.channel_axis(rank),
        Prim::ConvTranspose(op) => op.window.layout.channel_axis(rank),
        _ => rank - 1,
    }
}

/// Reduces all of a node's result but its channels.
pub fn by_channel(b: &Builder, kind: Reduction, node: &Node, x: ValueId) -> Result<ValueId> {
    let channels = channel_axis(&node.op, b.rank(x)) as i64;
    b.reduce(kind, x, &(0..b.rank(x) as i64).filter(|&axis| axis != channels).collect::<Vec<_>>(), false)
}

/// For each layer with weights, what undoes the mean error that rounding them makes in each channel.
pub async fn bias_shifts(quantizer: &Quantizer<'_>, bench: &Bench<'_>) -> Result<BTreeMap<String, Vec<f32>>> {
    let layers = quantizer.layers;
    let b = &Builder::after(quantizer.layers.graph);
    let copy = Replay::new(b, layers, |_, _| Ok(None))?;
    let nodes: Vec<&Node> = layers.members().filter(|own| *own.1 == Role::Weighted).map(|own| own.0).collect();
    let error = |&node| {
        let quantization = quantizer.weight_quantization(node)?;
        let x = copy.all(&node.operands);
        let mut op = node.op.clone();
        match &mut op {
            Prim::Conv(op) => op.activation = Activation::None,
            Prim::MatMul(op) => op.activation = Activation::None,
            _ => {}
        }
        by_channel(b, Reduction::Mean, node, b.emit(op, &[x[0], b.sub(x[1], b.rounded(x[1], &quantization)?)?])?)
    };
    let errors = nodes.iter().map(error).collect::<Result<_>>()?;
    let mut probe = Probe::new(b, layers.graph, &copy, errors, bench)?;
    let mut sums = vec![vec![]; nodes.len()];
    for sample in bench.samples.all() {
        for (sums, means) in sums.iter_mut().zip(probe.run(&sample?, &[]).await?) {
            sums.resize(means.count(), 0.0);
            let means = means.to_floats().into_iter().map(|mean| if mean.is_finite() { mean } else { 0.0 });
            sums.iter_mut().zip(means).for_each(|(sum, mean)| *sum += mean / bench.samples.count as f64);
        }
    }
    let shifts = sums.into_iter().map(|sums| sums.into_iter().map(|sum| sum as f32).collect());
    Ok(nodes.iter().map(|node| layers.name(node.results[0]).to_string()).zip(shifts).collect())
}
