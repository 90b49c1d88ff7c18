//! Passes over the samples. Each reduces its tensors where they are computed, and keeps a fixed amount of each.

use std::collections::BTreeMap;

use tensorlathe_builder::Builder;
use tensorlathe_ir::prim::{Activation, Fused, Prim, Reduction};
use tensorlathe_ir::{Node, Result, Tensor, ValueId};

use crate::masks::{LEAST_MASK, Masks};
use crate::probe::{Bench, Probe, Replay};
use crate::quantizer::Quantizer;
use crate::ranges::{BINS, Statistics};
use crate::recurrent::RecurrentLayer;
use crate::scheme::Role;
use crate::smooth::Smoothing;

/// A value in the copy as it will be rounded, with zeros in place of what a mask hides, which must not count.
fn as_rounded(b: &Builder, smoothing: Smoothing, copy: &Replay, value: ValueId) -> Result<ValueId> {
    if let Some(node) = smoothing.layers.lstm_of_cell(value)
        && let Some(lstm) = RecurrentLayer::of(&node.op, &copy.each(&node.operands))
    {
        return lstm.all_cells(b);
    }
    let x = smoothing.smoothed(b, value, copy[value])?;
    let Masks { padded, fixed, .. } = &smoothing.layers.masks;
    if padded.contains(&value) || fixed.contains(&value) { b.select(b.less(-LEAST_MASK, x)?, x, 0.0) } else { Ok(x) }
}

/// The statistics of each watched tensor. They take two passes, since a histogram's bins follow from the extremes.
pub async fn statistics(smoothing: Smoothing<'_>, bench: &Bench<'_>) -> Result<BTreeMap<ValueId, Statistics>> {
    let watched = smoothing.layers.watched();
    let mut statistics = measure_extremes(smoothing, &watched, bench).await?;
    measure_histograms(smoothing, &watched, &mut statistics, bench).await?;
    Ok(watched.into_iter().zip(statistics).collect())
}

async fn measure_extremes(smoothing: Smoothing<'_>, watched: &[ValueId], bench: &Bench<'_>) -> Result<Vec<Statistics>> {
    let layers = smoothing.layers;
    let b = &Builder::after(layers.graph);
    let copy = Replay::unchanged(b, layers)?;
    let mut reductions = vec![];
    for &value in watched {
        for kind in [Reduction::Min, Reduction::Max] {
            reductions.push(b.reduce(kind, b.flatten(as_rounded(b, smoothing, &copy, value)?)?, &[0], true)?);
        }
    }
    let mut probe = Probe::new(b, layers.graph, &copy, reductions, bench)?;

    let mut statistics = vec![Statistics::default(); watched.len()];
    for sample in bench.samples.all() {
        let sample = sample?;
        let extremes = probe.run(&sample, &[]).await?;
        for (index, &value) in watched.iter().enumerate() {
            let low = extremes[2 * index].words::<f32>()[0];
            let high = extremes[2 * index + 1].words::<f32>()[0];
            // An empty tensor's least value is above its greatest.
            let [low, high] = if low > high { [0.0; 2] } else { [low, high] };
            ensure!((high - low).is_finite(), "{}: it makes \"{}\" NaN or infinite", sample.name, layers.name(value));
            statistics[index].add_extremes(low, high, bench.samples.count);
        }
    }
    Ok(statistics)
}

async fn measure_histograms(
    smoothing: Smoothing<'_>,
    watched: &[ValueId],
    statistics: &mut [Statistics],
    bench: &Bench<'_>,
) -> Result<()> {
    let layers = smoothing.layers;
    let b = &Builder::after(layers.graph);
    let copy = Replay::unchanged(b, layers)?;
    let mut histograms = vec![];
    for (&value, tensor_statistics) in watched.iter().zip(&mut *statistics) {
        let [low, _] = tensor_statistics.extremes;
        let bins_per_unit = 1.0 / tensor_statistics.bin_width().max(1e-30);
        let binning = Tensor::new(&[2], vec![low, bins_per_unit])?;
        let x = as_rounded(b, smoothing, &copy, value)?;
        histograms.push(b.emit(Prim::Fused(Fused::Histogram { bins: BINS }), &[x, b.constant(binning)])?);
        tensor_statistics.histogram = vec![0; BINS];
    }
    let mut probe = Probe::new(b, layers.graph, &copy, histograms, bench)?;

    for sample in bench.samples.all() {
        for (tensor_statistics, counts) in statistics.iter_mut().zip(probe.run(&sample?, &[]).await?) {
            for (total, &count) in tensor_statistics.histogram.iter_mut().zip(counts.words::<u32>()) {
                *total += u64::from(count);
            }
        }
    }
    Ok(())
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
    let other_axes: Vec<i64> = (0..b.rank(x) as i64).filter(|&axis| axis != channels).collect();
    b.reduce(kind, x, &other_axes, false)
}

/// The greatest that each element of each of a probe's vectors gets on the samples, and at least 0.
pub async fn greatest_of_each(mut probe: Probe<'_>, bench: &Bench<'_>) -> Result<Vec<Vec<f32>>> {
    let mut vectors = Vec::<Vec<f32>>::new();
    for sample in bench.samples.all() {
        let tensors = probe.run(&sample?, &[]).await?;
        vectors.resize(tensors.len(), vec![]);
        for (vector, in_sample) in vectors.iter_mut().zip(tensors) {
            vector.resize(in_sample.count(), 0.0);
            for (greatest, &element) in vector.iter_mut().zip(in_sample.words::<f32>()) {
                *greatest = greatest.max(element);
            }
        }
    }
    Ok(vectors)
}

/// For each layer with weights, what undoes the mean error that rounding them makes in each channel.
pub async fn bias_shifts(quantizer: &Quantizer<'_>, bench: &Bench<'_>) -> Result<BTreeMap<String, Vec<f32>>> {
    let layers = quantizer.layers;
    let b = &Builder::after(layers.graph);
    let copy = Replay::unchanged(b, layers)?;
    let mut nodes: Vec<&Node> =
        layers.members().filter(|(_, role)| **role == Role::Weighted).map(|(node, _)| node).collect();
    if layers.scheme.spares_arena() {
        // A new bias would be one more tensor. A convolution is written with one anyway.
        nodes.retain(|node| node.operands.len() > 2 || matches!(node.op, Prim::Conv(_)));
    }
    let errors = nodes.iter().map(|node| mean_rounding_error(b, quantizer, &copy, node)).collect::<Result<_>>()?;
    let mut probe = Probe::new(b, layers.graph, &copy, errors, bench)?;

    let mut shifts = vec![Vec::<f64>::new(); nodes.len()];
    for sample in bench.samples.all() {
        for (layer_shifts, errors) in shifts.iter_mut().zip(probe.run(&sample?, &[]).await?) {
            layer_shifts.resize(errors.count(), 0.0);
            for (shift, error) in layer_shifts.iter_mut().zip(errors.to_floats()) {
                if error.is_finite() {
                    *shift += error / bench.samples.count as f64;
                }
            }
        }
    }
    let names = nodes.iter().map(|node| layers.name(node.results[0]).to_string());
    let shifts = shifts.iter().map(|layer_shifts| layer_shifts.iter().map(|&shift| shift as f32).collect());
    Ok(names.zip(shifts).collect())
}

/// The mean error in each channel of a layer's result. Without its bias and activation the layer is linear, so that
/// error is the layer applied with the weights' errors for weights.
fn mean_rounding_error<'a>(b: &Builder, quantizer: &Quantizer<'a>, copy: &Replay, node: &'a Node) -> Result<ValueId> {
    let quantization = quantizer.weight_quantization(node)?;
    let mut operands = [copy[node.operands[0]], copy[node.operands[1]]];
    quantizer.smoothing().apply(b, node, &mut operands)?;
    let [input, weights] = operands;
    let mut linear_op = node.op.clone();
    match &mut linear_op {
        Prim::Conv(op) => op.activation = Activation::None,
        Prim::MatMul(op) => op.activation = Activation::None,
        _ => {}
    }
    let weight_errors = b.sub(weights, b.fake_quantize(weights, &quantization)?)?;
    by_channel(b, Reduction::Mean, node, b.emit(linear_op, &[input, weight_errors])?)
}
