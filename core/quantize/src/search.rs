//! Chooses few layers to keep in float, so that the outputs reach a signal-to-noise ratio.

use tensorlathe_autodiff as gradient;
use tensorlathe_builder::Builder;
use tensorlathe_ir::prim::{Random, Reduction, Unary};
use tensorlathe_ir::{DType, Mark, Result, Tensor, Type, ValueId};

use crate::errors::{Noise, add_all, judged};
use crate::probe::{Bench, Probe, Replay};
use crate::quantizer::Quantizer;

/// Each layer's harm is told from this many samples.
const FEW_SAMPLES: usize = 8;
const MOST_SAMPLES: usize = 64;
/// With more layers than this, gradients tell their harm in fewer runs than trying each does.
const FEW_LAYERS: usize = 24;
/// The search aims this many decibels higher, since other inputs fare worse than those that set the ranges.
const MARGIN: f64 = 1.0;

/// The graph with a switch for each layer, so that one session serves every choice.
struct Switched<'a> {
    probe: Probe<'a>,
    bench: &'a Bench<'a>,
    outputs: usize,
}

impl<'a> Switched<'a> {
    /// With `differentiates`, a run gives the switches' gradient for noise on the outputs, in place of those.
    fn new(quantizer: &Quantizer, names: &[&str], bench: &'a Bench, differentiates: bool) -> Result<Self> {
        let layers = quantizer.layers;
        let b = &Builder::after(quantizer.layers.graph);
        let mut switches = None;
        if differentiates {
            b.expect_gradients();
        }
        let copy = Replay::new(b, layers, |node, operands| {
            let switches =
                *switches.get_or_insert_with(|| b.input("switches", Type::new(DType::F32, vec![names.len().into()])));
            let Some(at) = layers.role(node).and(names.iter().position(|own| *own == layers.layer_of(node))) else {
                return quantizer.simulate(b, node, operands);
            };
            let (Some(rough), switch) = (quantizer.simulate(b, node, operands)?, b.narrow(switches, 0, at, 1)?) else {
                return Ok(None);
            };
            let mix = |(exact, rough): (ValueId, ValueId)| match b.dtype(exact) {
                DType::F32 => b.add(exact, b.mul(b.stop_gradient(b.sub(rough, exact)?)?, b.reshape(switch, vec![])?)?),
                _ => Ok(exact),
            };
            b.emit_all(node.op.clone(), operands)?.into_iter().zip(rough).map(mix).collect::<Result<_>>().map(Some)
        })?;
        let mut outputs = copy.all(&judged(layers).iter().map(|port| port.value).collect::<Vec<_>>());
        if differentiates {
            let seed = |&y: &ValueId| {
                let energy = b.add(b.reduce(Reduction::Sum, b.square(b.flatten(y)?)?, &[0], false)?, 1e-30)?;
                Ok((y, b.mul(b.emit(Random { normal: true, dims: b.dims(y) }, &[])?, b.unary(Unary::Rsqrt, energy)?)?))
            };
            let seeds = outputs.iter().map(seed).collect::<Result<Vec<_>>>()?;
            outputs =
                gradient::backward(b, Mark::default(), &seeds, &[switches.ok_or_else(|| invalid!("no switch"))?])?;
        }
        Ok(Self { outputs: outputs.len(), probe: Probe::new(b, layers.graph, &copy, outputs, bench)?, bench })
    }

    /// The ratio for each choice of the layers that are quantized.
    async fn ratios(&mut self, choices: &[Vec<bool>], samples: usize) -> Result<Vec<f64>> {
        let switches =
            |own: &[bool]| Tensor::new(&[own.len()], own.iter().map(|&on| f32::from(u8::from(on))).collect());
        let mut noise = vec![vec![Noise::default(); self.outputs]; choices.len()];
        // Each choice is a model of its own, which carries its own state from sample to sample.
        let mut exact_state = self.probe.state.clone();
        let mut states = vec![exact_state.clone(); choices.len()];
        let all_off = [switches(&vec![false; choices[0].len()])?];
        for sample in self.bench.samples.some(samples) {
            let sample = sample?;
            let exact = self.probe.run_from(&mut exact_state, &sample, &all_off).await?;
            for ((noise, state), choice) in noise.iter_mut().zip(&mut states).zip(choices) {
                add_all(noise, &exact, &self.probe.run_from(state, &sample, &[switches(choice)?]).await?);
            }
        }
        Ok(noise.into_iter().map(|own| Noise::worst(own.into_iter().map(Noise::at_worst))).collect())
    }

    /// The ratio with each layer alone quantized, to the first order: the mean square of its switch's gradient.
    async fn sensitivities(&mut self, count: usize) -> Result<Vec<f64>> {
        let off = [Tensor::new(&[count], vec![0f32; count])?];
        let mut sums = vec![0.0; count];
        let samples = self.bench.samples.count.min(MOST_SAMPLES);
        let draws = MOST_SAMPLES / samples;
        for sample in self.bench.samples.some(samples) {
            let sample = sample?;
            for _ in 0..draws {
                let found = self.probe.run(&sample, &off).await?.remove(0).to_floats();
                sums.iter_mut().zip(found).for_each(|(sum, own)| *sum += own * own / (draws * samples) as f64);
            }
        }
        ensure!(sums.iter().all(|own| own.is_finite()), "a gradient is not finite");
        Ok(sums.into_iter().map(|own| -10.0 * own.log10()).collect())
    }

    async fn reaches(&mut self, choice: &[bool], goal: f64) -> Result<bool> {
        Ok(self.ratios(&[choice.to_vec()], MOST_SAMPLES).await?[0] >= goal)
    }
}

/// Keeps the most harmful layers first, and then gives back each that can be spared.
pub async fn keep(quantizer: &Quantizer<'_>, min_snr: f64, bench: &Bench<'_>) -> Result<Vec<String>> {
    let ends = quantizer.layers.ends().into_iter().filter(|(name, _)| !quantizer.kept.contains(*name));
    // A node that finds sizes cannot run twice, so it has no switch.
    let (names, fixed): (Vec<_>, Vec<_>) = ends.partition(|(_, node)| node.op.defined_symbols().is_empty());
    let names: Vec<&str> = names.into_iter().map(|own| own.0).collect();
    let goal = min_snr + MARGIN;
    let mut kept: Vec<String> = fixed.into_iter().map(|own| own.0.to_string()).collect();
    if names.is_empty() {
        return Ok(kept);
    }
    let count = names.len();
    let quantizer = quantizer.keeping(&kept);
    bench.expect(count.min(FEW_LAYERS) * FEW_SAMPLES + 2 * MOST_SAMPLES * (8 + count.ilog2() as usize));
    let mut switched = Switched::new(&quantizer, &names, bench, false)?;
    if switched.reaches(&vec![true; count], goal).await? {
        return Ok(kept);
    }
    let singles: Vec<Vec<bool>> = (0..count).map(|own| (0..count).map(|at| at == own).collect()).collect();
    let mut ratios = None;
    if let Some(Ok(mut own)) = (count > FEW_LAYERS).then(|| Switched::new(&quantizer, &names, bench, true)) {
        ratios = own.sensitivities(count).await.ok();
    }
    let ratios = if let Some(ratios) = ratios { ratios } else { switched.ratios(&singles, FEW_SAMPLES).await? };
    let mut order: Vec<usize> = (0..count).collect();
    order.sort_by(|&a, &b| ratios[a].total_cmp(&ratios[b]));
    let without = |first: usize| (0..count).map(|at| !order[..first].contains(&at)).collect::<Vec<_>>();
    let mut too_few = 0;
    let mut enough = count;
    while enough - too_few > 1 {
        let middle = too_few.midpoint(enough);
        *(if switched.reaches(&without(middle), goal).await? { &mut enough } else { &mut too_few }) = middle;
    }
    let mut choice = without(enough);
    for &at in order[..enough - 1].iter().rev().filter(|&&at| ratios[at] > goal).take(16) {
        choice[at] = true;
        choice[at] = switched.reaches(&choice, goal).await?;
    }
    kept.extend(names.iter().zip(choice).filter(|(_, is_on)| !is_on).map(|(name, _)| name.to_string()));
    Ok(kept)
}
