//! The order of a quantization's steps.

use std::collections::{BTreeMap, HashSet};

use tensorlathe_data::samples::Samples;
use tensorlathe_files::checksum::CHECKSUM;
use tensorlathe_format::QuantizedTarget;
use tensorlathe_ir::prim::{Binary, Pooling, Prim, Reduction, Unary};
use tensorlathe_ir::{DType, Graph, Result, ValueId};
use tensorlathe_passes::{quantized, rewrite};
use tensorlathe_runtime::Accelerator;

use crate::errors::{self, MOST_SAMPLES, Noise};
use crate::layers::{Layers, Role, Scheme};
use crate::positions::Positions;
use crate::probe::Bench;
use crate::quantizer::Quantizer;
use crate::ranges::Statistics;
use crate::recipe::Measured;
use crate::{Cause, Method, Mode, Recipe, Report, calibrate, causes, equalise, report, search};

pub struct Work<'a> {
    /// In the target's own primitives.
    pub graph: &'a Graph,
    pub target: &'static dyn QuantizedTarget,
    pub recipe: &'a Recipe,
    /// The layers that the recipe keeps in float.
    pub kept: HashSet<String>,
    /// A checksum of the source's weights.
    pub weights: u32,
    pub samples: Option<&'a Samples>,
    pub progress: &'a dyn Fn(f32),
}

impl Work<'_> {
    /// Gives the quantized graph, and the recipe with what was measured.
    pub async fn run(&self, accelerator: Option<&dyn Accelerator>) -> Result<(Graph, Report, Recipe)> {
        let recipe = self.recipe;
        let scheme = Scheme { mode: self.recipe.mode, target: self.target };
        recipe.check()?;
        let needs_ranges = recipe.mode.needs_ranges();
        let data = self.samples.map(|own| own.checksum);
        let model = CHECKSUM
            .checksum(format!("{} {} {}", self.weights, scheme.kernels().recipe_key, recipe.basis()).as_bytes());
        let mut saved =
            recipe.measured.as_ref().filter(|own| own.model == model && data.is_none_or(|data| data == own.data));
        let runs = self.samples.map_or(0, |own| {
            let passes =
                usize::from(needs_ranges) * (2 + usize::from(recipe.bias_correction) + usize::from(recipe.equalise));
            passes * own.count
                + own.count.min(MOST_SAMPLES) * if needs_ranges && recipe.method == Method::Auto { 10 } else { 2 }
        });
        let bench = self.samples.map(|samples| Bench {
            samples,
            accelerator,
            progress: self.progress,
            runs: [0, runs].into(),
            warnings: Default::default(),
        });
        if saved.is_none() && bench.is_none() && (needs_ranges || recipe.min_snr.is_some()) {
            ensure_option!(
                recipe.measured.is_none(),
                "the recipe was calibrated for other weights or settings; give calibration data"
            );
            let has_ranges = quantized::has(self.graph, &|_, node| matches!(node.op, Prim::Quantize(_)));
            ensure_option!(
                has_ranges && recipe.io.dtype().is_none() && recipe.min_snr.is_none(),
                "this needs calibration data"
            );
            let report = Report { causes: causes::of_trained(self.graph), ..Report::default() };
            return Ok((self.graph.clone(), report, recipe.clone()));
        }
        let mut graph = if needs_ranges { with_integer_kernels(self.graph)? } else { self.graph.clone() };
        let mut unmeasured = saved.map_or_else(HashSet::new, |saved| unmeasured(&Layers::new(&graph, scheme), saved));
        if bench.is_some() && !unmeasured.is_empty() {
            saved = None;
            unmeasured.clear();
        }
        // What a recipe has saved is not decided again.
        let deciding = bench.as_ref().filter(|_| saved.is_none());
        let mut measured = saved.cloned().unwrap_or(Measured { model, data: data.unwrap_or(0), ..Measured::default() });
        if recipe.equalise && needs_ranges {
            let layers = Layers::new(&graph, scheme);
            if let Some(bench) = deciding {
                measured.factors = equalise::factors(&layers, bench).await?;
            }
            graph = equalise::applied(&layers, &measured.factors)?;
        }
        let layers = Layers::new(&graph, scheme);
        let mut statistics = BTreeMap::new();
        if let Some(bench) = bench.as_ref().filter(|_| needs_ranges) {
            statistics = calibrate::statistics(&layers, bench).await?;
        }
        if let Some(bench) = deciding {
            if needs_ranges {
                measured = self.with_ranges(&layers, &statistics, measured, bench).await?;
            }
            if let Some(min_snr) = recipe.min_snr {
                measured.kept = search::keep(&Quantizer::new(&layers, &measured, &self.kept), min_snr, bench).await?;
            }
        }
        let quantizer = Quantizer::new(&layers, &measured, &self.kept.union(&unmeasured).cloned().collect());
        let quantized = quantizer.graph(recipe.io)?;
        let ratios = if let Some(bench) = &bench { Some(errors::of_layers(&quantizer, bench).await?) } else { None };
        // A run of the file as we read it back would not show such rounding.
        let hides_rounding = scheme.kernels().rounds_inputs_unseen
            && recipe.mode != Mode::Float16
            && layers.members().any(|(_, role)| *role == Role::Stored);
        let mut simulated = BTreeMap::new();
        if let Some(bench) = bench.as_ref().filter(|_| hides_rounding) {
            bench.expect(2 * bench.samples.count.min(MOST_SAMPLES));
            simulated = errors::of_outputs(&quantizer, bench).await?;
        }
        let mut causes = causes::of_nodes(&quantizer, &statistics);
        causes.extend(causes::of_ports(&layers, recipe.io));
        causes.extend(causes::of_recipe(&unmeasured));
        causes.extend(causes::of_what_is_left(&quantizer, &quantized));
        let of_the_device = bench.iter().flat_map(|bench| bench.warnings.take());
        causes.extend(of_the_device.map(|warning| Cause::new("device", None, warning)));
        let report = Report {
            outputs: simulated.into_iter().map(|(name, noise)| (name, noise.decibels())).collect(),
            samples: self.samples.map_or(0, |own| own.count),
            gpu: bench.and(accelerator).map(Accelerator::name),
            method: needs_ranges.then_some(measured.method),
            layers: report::layers(&quantizer, ratios.as_deref()),
            tensors: report::tensors(&quantizer, &statistics)?,
            causes,
            ..Report::default()
        };
        let mut recipe = recipe.clone();
        recipe.measured = (needs_ranges || recipe.min_snr.is_some()).then_some(measured);
        Ok((quantized, report, recipe))
    }

    async fn with_ranges(
        &self,
        layers: &Layers<'_>,
        statistics: &BTreeMap<ValueId, Statistics>,
        mut measured: Measured,
        bench: &Bench<'_>,
    ) -> Result<Measured> {
        let by = |method: Method, measured: &Measured| {
            let range = |own: &Statistics| own.range(method, self.recipe.percentile, layers.scheme.dtype());
            let ranges = statistics.iter().map(|(&value, own)| (layers.name(value).to_string(), range(own))).collect();
            Measured { method, ranges, ..measured.clone() }
        };
        measured = by(self.recipe.method, &measured);
        if self.recipe.bias_correction {
            measured.shifts = calibrate::bias_shifts(&Quantizer::new(layers, &measured, &self.kept), bench).await?;
        }
        if self.recipe.method != Method::Auto {
            return Ok(measured);
        }
        let mut best = f64::NEG_INFINITY;
        for method in [Method::MinMax, Method::Mse, Method::Percentile, Method::Average] {
            let tried = by(method, &measured);
            let noise = errors::of_outputs(&Quantizer::new(layers, &tried, &self.kept), bench).await?;
            let ratio = Noise::worst(noise.into_values());
            if ratio > best {
                best = ratio;
                measured = tried;
            }
        }
        Ok(measured)
    }
}

/// The layers that a saved calibration does not fit, since the release that saved it made other ops of them.
fn unmeasured(layers: &Layers, saved: &Measured) -> HashSet<String> {
    let watched = layers.watched();
    let names: HashSet<&str> = watched.iter().map(|&value| layers.name(value)).collect();
    // A layer's inner tensors go by number. If one is gone, the others' numbers may have moved.
    let gone = saved.ranges.keys().filter(|name| !names.contains(name.as_str()));
    let renumbered: HashSet<&str> = gone.filter_map(|name| Layers::origin_of_inner(name)).collect();
    let lacks_range = |&value: &ValueId| {
        let leader = layers.leader(value);
        let name = layers.name(leader);
        let is_known = saved.ranges.contains_key(name)
            && Layers::origin_of_inner(name).is_none_or(|origin| !renumbered.contains(origin));
        !is_known && watched.binary_search(&leader).is_ok() && layers.given_quantization(leader).is_none()
    };
    let rounding = layers.members().filter(|(_, role)| **role != Role::Stored).map(|(node, _)| node);
    let lacking = rounding.filter(|node| node.operands.iter().chain(&node.results).any(lacks_range));
    lacking.map(|node| layers.layer_of(node).to_string()).collect()
}

/// Respells the ops that have no integer kernel, or a coarser one than their equal.
fn with_integer_kernels(graph: &Graph) -> Result<Graph> {
    let positions = Positions::of(graph);
    rewrite(graph, |r, node, operands| match (&node.op, operands) {
        (_, &[x, ..]) if r.dtype(x) != DType::F32 => Ok(None),
        // 41 times the reciprocal of 41 is less than 1, and so another index.
        _ if positions.keep_in_float(graph, node) => Ok(None),
        (Prim::Binary(Binary::Div), &[x, by]) if r.as_constant(by).is_some() => r.mul(x, r.div(1.0, by)?).map(Some),
        (Prim::Unary(Unary::Neg), &[x]) => r.mul(x, -1.0).map(Some),
        // A pool's result has its input's grid, and a mean's has its own.
        (Prim::Pool(pool), &[x]) if pool.kind != Pooling::Max => {
            let window = &pool.window;
            let axes = pool.window.layout.spatial_axes(r.rank(x));
            let space = &r.dims(x)[axes.clone()];
            let is_whole = space.iter().zip(&window.kernel).all(|(own, &size)| own.is(size))
                && window.pads(space).iter().all(|(before, after)| before.is(0) && after.is(0));
            is_whole
                .then(|| r.reduce(Reduction::Mean, x, &axes.map(|own| own as i64).collect::<Vec<_>>(), true))
                .transpose()
        }
        _ => Ok(None),
    })
}
