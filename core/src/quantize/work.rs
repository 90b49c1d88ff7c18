//! The order of a quantization's steps.

use std::collections::{BTreeMap, HashSet};

use super::errors::{self, MOST_SAMPLES};
use super::layers::{Layers, Scheme};
use super::probe::Bench;
use super::quantizer::Quantizer;
use super::ranges::Statistics;
use super::recipe::Measured;
use super::samples::{CHECKSUM, Samples};
use super::{Method, Recipe, Report, calibrate, equalise, report, search};
use crate::Result;
use crate::exec::Accelerator;
use crate::ir::{DType, Graph, ValueId};
use crate::passes::{quantized, rewrite};
use crate::prim::{Binary, Pooling, Prim, Reduction, Unary};
use crate::source::Format;

pub struct Work<'a> {
    /// In the target's own primitives.
    pub graph: &'a Graph,
    pub to: Format,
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
        let (recipe, scheme) = (self.recipe, Scheme { mode: self.recipe.mode, to: self.to });
        recipe.check()?;
        let (needs_ranges, data) = (recipe.mode.needs_ranges(), self.samples.map(|own| own.checksum));
        let model = CHECKSUM.checksum(format!("{} {:?} {}", self.weights, self.to, recipe.basis()).as_bytes());
        let saved =
            recipe.measured.as_ref().filter(|own| own.model == model && data.is_none_or(|data| data == own.data));
        let runs = self.samples.map_or(0, |own| {
            let passes =
                usize::from(needs_ranges) * (2 + usize::from(recipe.bias_correction) + usize::from(recipe.equalise));
            passes * own.count
                + own.count.min(MOST_SAMPLES) * if needs_ranges && recipe.method == Method::Auto { 10 } else { 2 }
        });
        let bench =
            self.samples.map(|samples| Bench { samples, accelerator, progress: self.progress, runs: [0, runs].into() });
        if saved.is_none() && bench.is_none() && (needs_ranges || recipe.min_snr.is_some()) {
            ensure!(
                recipe.measured.is_none(),
                "the recipe was calibrated for other weights or settings; give calibration data"
            );
            let has_ranges = quantized::has(self.graph, &|_, node| matches!(node.op, Prim::Quantize(_)));
            ensure!(
                has_ranges && recipe.io.dtype().is_none() && recipe.min_snr.is_none(),
                "this needs calibration data"
            );
            return Ok((self.graph.clone(), Report::default(), recipe.clone()));
        }
        // What a recipe has saved is not decided again.
        let deciding = bench.as_ref().filter(|_| saved.is_none());
        let mut measured = saved.cloned().unwrap_or(Measured { model, data: data.unwrap_or(0), ..Measured::default() });
        let mut graph = if needs_ranges { with_integer_kernels(self.graph)? } else { self.graph.clone() };
        if recipe.equalise && needs_ranges {
            let layers = Layers::new(&graph, scheme);
            if let Some(bench) = deciding {
                measured.factors = equalise::factors(&layers, bench).await?;
            }
            graph = equalise::applied(&layers, &measured.factors)?;
        }
        let (layers, mut statistics) = (Layers::new(&graph, scheme), BTreeMap::new());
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
        let quantizer = Quantizer::new(&layers, &measured, &self.kept);
        let quantized = quantizer.graph(recipe.io)?;
        let ratios = if let Some(bench) = &bench { Some(errors::of_layers(&quantizer, bench).await?) } else { None };
        let report = Report {
            samples: self.samples.map_or(0, |own| own.count),
            gpu: bench.and(accelerator).map(Accelerator::name),
            method: needs_ranges.then_some(measured.method),
            layers: report::layers(&quantizer, ratios.as_deref()),
            tensors: report::tensors(&quantizer, &statistics)?,
            causes: report::causes(&quantizer, &statistics),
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
            let ratio = errors::of_outputs(&Quantizer::new(layers, &tried, &self.kept), bench).await?;
            if ratio > best {
                (best, measured) = (ratio, tried);
            }
        }
        Ok(measured)
    }
}

/// Respells the ops that have no integer kernel, or a coarser one than their equal.
fn with_integer_kernels(graph: &Graph) -> Result<Graph> {
    rewrite(graph, |r, node, operands| match (&node.op, operands) {
        (_, &[x, ..]) if r.dtype(x) != DType::F32 => Ok(None),
        (Prim::Binary(Binary::Div), &[x, by]) if r.as_constant(by).is_some() => r.mul(x, r.div(1.0, by)?).map(Some),
        (Prim::Unary(Unary::Neg), &[x]) => r.mul(x, -1.0).map(Some),
        // A pool's result has its input's grid, and a mean's has its own.
        (Prim::Pool(pool), &[x]) if pool.kind != Pooling::Max => {
            let (window, axes) = (&pool.window, pool.window.layout.spatial_axes(r.rank(x)));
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
