//! The order of a quantization's steps.

use std::collections::{BTreeMap, HashSet};
use std::rc::Rc;

use tensorlathe_data::samples::Samples;
use tensorlathe_format::{Profile, QuantizedTarget};
use tensorlathe_ir::prim::Prim;
use tensorlathe_ir::{Graph, Node, Result, ValueId};
use tensorlathe_passes::any_node;
use tensorlathe_runtime::Accelerator;

use crate::errors::{self, MOST_SAMPLES};
use crate::layers::Layers;
use crate::measured::Measured;
use crate::naming::{self, MainNodes};
use crate::noise::Noise;
use crate::probe::Bench;
use crate::quantizer::Quantizer;
use crate::ranges::Statistics;
use crate::saved::unmeasured_layers;
use crate::scheme::{Recurrence, Role, Scheme};
use crate::smooth::{self, Smoothing};
use crate::weights_only::RoundedWeights;
use crate::{
    Cause, Io, Method, Mode, Recipe, Report, calibrate, causes, earlier, equalise, mix, prepare, recurrent, report,
    search, transformers,
};

/// The methods that `Method::Auto` tries. Of two that do equally well, the earlier is taken.
const AUTO_METHODS: [Method; 4] = [Method::MinMax, Method::Mse, Method::Percentile, Method::Average];

/// One quantization of one graph.
pub struct Work<'a> {
    /// In the target's own primitives.
    pub graph: &'a Graph,
    pub target: &'static dyn QuantizedTarget,
    pub recipe: &'a Recipe,
    /// The source nodes that the recipe keeps in float, and the layers that they were fused into.
    pub kept: HashSet<String>,
    /// The convolutions and matmuls that passes have folded later nodes into.
    pub main_nodes: MainNodes,
    /// Whether the source's file holds its weights as integers. That of a model which was trained with ranges does not.
    pub is_source_quantized: bool,
    /// A checksum of the source's weights.
    pub weights: u32,
    pub samples: Option<&'a Samples>,
    /// Whether the rounding of weights may be fitted to the samples. Random ones would mislead it.
    pub fits_rounding: bool,
    /// Gives the size of the file that a quantized graph becomes.
    pub size_of: &'a dyn Fn(&Graph) -> Result<u64>,
    /// It is told the share of the work that is done, from 0 to 1.
    pub progress: &'a dyn Fn(f32),
}

/// What a graph is quantized by, whether it was measured now or saved in the recipe.
struct Calibration {
    measured: Measured,
    /// Whether `measured` comes from the recipe. What a recipe has saved is not decided again.
    is_saved: bool,
    /// The layers that stay in float because a saved calibration has no ranges for them.
    unmeasured: HashSet<String>,
}

impl Work<'_> {
    /// Gives the quantized graph, the report, and the recipe with what was measured.
    pub async fn run(&self, accelerator: Option<&dyn Accelerator>) -> Result<(Graph, Report, Recipe)> {
        let recipe = self.recipe;
        recipe.check()?;
        self.refuse_missing_samples()?;
        let earlier =
            self.is_source_quantized.then(|| earlier::what_is_left(&Layers::new(self.graph, self.scheme()), recipe.io));
        let earlier = earlier.transpose()?;
        if recipe.needs_measuring() && self.samples.is_none() && self.saved().is_none() {
            return self.with_trained_ranges();
        }
        let bench = self.samples.map(|samples| self.bench(samples, accelerator));
        let bench = bench.as_ref();
        let needs_ranges = recipe.mode.needs_ranges();

        let mut graph = if needs_ranges {
            prepare::with_integer_kernels(self.graph, self.scheme())?
        } else {
            self.with_float_recurrence()?
        };
        let Calibration { mut measured, is_saved, unmeasured } = self.starting_calibration(&graph);
        let bench_for_deciding = if is_saved { None } else { bench };
        if recipe.equalise && needs_ranges {
            let layers = Layers::new(&graph, self.scheme());
            if let Some(bench) = bench_for_deciding {
                measured.factors = equalise::factors(&layers, bench).await?;
            }
            graph = equalise::applied(&layers, &measured.factors)?;
        }

        let layers = Layers::new(&graph, self.scheme());
        let mut main_nodes = naming::of_absorbed(&layers);
        let kept = self.kept_layers(&main_nodes);
        main_nodes.extend(self.main_nodes.clone());
        if let Some(bench) = bench_for_deciding.filter(|_| measured.only_products) {
            measured.smoothing = smooth::factors(&layers, bench).await?;
        }
        let smoothing = Smoothing { layers: &layers, factors: &measured.smoothing };
        smoothing.check()?;
        let statistics = match bench {
            Some(bench) if needs_ranges => calibrate::statistics(smoothing, bench).await?,
            _ => BTreeMap::new(),
        };
        let mut rounded = RoundedWeights::default();
        if recipe.mode.is_by_block() {
            rounded = self.round_weights(&layers, &mut measured, bench).await?;
        }
        let replacements = Rc::new(rounded.replacements);
        if let Some(bench) = bench_for_deciding {
            if needs_ranges {
                measured = self.with_ranges(&layers, &kept, &statistics, measured, bench).await?;
            }
            if let Some(min_snr) = recipe.min_snr {
                let quantizer = Quantizer::new(&layers, &measured, &kept).replacing(replacements.clone());
                measured.kept = search::layers_to_keep(&quantizer, min_snr, bench).await?;
            }
        }

        let quantizer =
            Quantizer::new(&layers, &measured, &kept.union(&unmeasured).cloned().collect()).replacing(replacements);
        let quantized = quantizer.graph(recipe.io)?;

        let mut report = match bench {
            Some(bench) => self.measure_result(&quantizer, bench, accelerator).await?,
            None => Report { layers: report::layers(&quantizer, None), ..Report::default() },
        };
        report.method = needs_ranges.then_some(measured.method);
        report.max_bytes = recipe.max_size.map(|size| size.0);
        report.curve = rounded.curve;
        report.causes = causes::of_nodes(&quantizer, &statistics);
        report.causes.extend(measured.only_products.then(|| Cause::new("transformer", None, transformers::NOTICE)));
        report.causes.extend(rounded.causes);
        report.causes.extend(causes::of_ports(&layers, recipe.io));
        report.causes.extend(causes::of_recipe(&unmeasured, &main_nodes));
        report.causes.extend(earlier);
        // A mix of precisions leaves weights in float on purpose.
        if recipe.max_size.is_none() || report.layers.is_empty() {
            report.causes.extend(causes::of_what_is_left(&quantizer, &quantized));
        }
        if let Some(bench) = bench {
            report.causes.extend(bench.warnings.take().into_iter().map(|warning| Cause::new("device", None, warning)));
        }
        report.tensors = report::tensors(&quantizer, &statistics)?;
        naming::rename(&mut report, &main_nodes);

        let mut recipe = recipe.clone();
        let has_decided = recipe.needs_measuring() || recipe.max_size.is_some() || measured.is_compensated;
        recipe.measured = has_decided.then_some(measured);
        Ok((quantized, report, recipe))
    }

    /// Without its samples, a recipe whose rounding was fitted to them would give a worse file than it gave.
    fn refuse_missing_samples(&self) -> Result<()> {
        let was_fitted = self.recipe.measured.as_ref().is_some_and(|measured| measured.is_compensated);
        let has_real_samples = self.samples.is_some() && self.fits_rounding;
        ensure_option!(
            has_real_samples || !was_fitted || !self.recipe.mode.is_by_block(),
            "the recipe's weights were rounded to suit its samples, and a recipe does not hold weights; give the \
             calibration data again"
        );
        Ok(())
    }

    /// The layers that the recipe keeps in float. To keep a sum is to keep the activation that has `absorbed` it.
    fn kept_layers(&self, absorbed: &MainNodes) -> HashSet<String> {
        let of_sums = absorbed.iter().filter(|(_, sum)| self.kept.contains(*sum)).map(|(layer, _)| layer);
        self.kept.iter().chain(of_sums).cloned().collect()
    }

    fn scheme(&self) -> Scheme {
        let Recipe { mode, whole_integer, io, .. } = *self.recipe;
        let profile = self.recipe.target.as_ref().and_then(|target| target.profile);
        let is_for_microcontroller = profile.is_some_and(Profile::is_microcontroller);
        let may_keep_floats = mode == Mode::Int8 && !whole_integer && io == Io::Float && !is_for_microcontroller;
        // A model that brings ranges has been trained, or checked, with them.
        let only_products =
            may_keep_floats && transformers::is_transformer(self.graph) && !earlier::has_quantization(self.graph);
        Scheme { mode, target: self.target, only_products, profile, recurrence: self.recurrence() }
    }

    fn recurrence(&self) -> Recurrence {
        let Some(target) = &self.recipe.target else { return Recurrence::Float };
        match target.profile {
            // An NPU's compiler unrolls the fused op anyway, and nothing there is known to reset its state.
            Some(Profile::EthosU) if !target.fuse_lstm => Recurrence::Steps,
            Some(Profile::Micro | Profile::EthosU) => Recurrence::Fused,
            Some(Profile::Xnnpack | Profile::GpuDelegate) | None => Recurrence::Float,
        }
    }

    /// The graph without the fused layers that its target takes only as integer ops.
    fn with_float_recurrence(&self) -> Result<Graph> {
        let has_such_layers = self.recurrence() != Recurrence::Float
            && any_node(self.graph, &|_, node| recurrent::is_recurrent(&node.op));
        if has_such_layers { recurrent::as_loops(self.graph) } else { Ok(self.graph.clone()) }
    }

    /// What the recipe has saved, if that was measured for this model, and on these samples if there are any.
    fn saved(&self) -> Option<&Measured> {
        let measured = self.recipe.measured.as_ref()?;
        let fits_samples = self.samples.is_none_or(|samples| samples.checksum == measured.data);
        let fits_ops = measured.only_products == self.scheme().only_products;
        (fits_samples && fits_ops && self.recipe.is_calibrated_for(self.weights, self.target)).then_some(measured)
    }

    /// Without samples or a saved calibration, only a model that brings its ranges from training can do, as it is.
    fn with_trained_ranges(&self) -> Result<(Graph, Report, Recipe)> {
        let recipe = self.recipe;
        ensure_option!(
            recipe.measured.is_none(),
            "the recipe was calibrated for other weights or settings; give calibration data"
        );
        ensure_option!(!self.is_source_quantized || recipe.io != Io::Float, "{}", earlier::PARTLY_QUANTIZED);
        // Ranges for 8 bits would give a model of 8 bits, whatever the mode.
        let gives_range = |graph: &Graph, node: &Node| {
            matches!(node.op, Prim::Quantize(_))
                && graph.ty(node.results[0]).dtype.size() >= self.scheme().dtype().size()
        };
        let has_ranges = any_node(self.graph, &gives_range);
        ensure_option!(
            has_ranges && recipe.io.dtype().is_none() && recipe.min_snr.is_none(),
            "this needs calibration data"
        );
        let mut report = Report { causes: causes::of_trained(self.graph), ..Report::default() };
        naming::rename(&mut report, &self.main_nodes);
        Ok((self.with_float_recurrence()?, report, recipe.clone()))
    }

    /// A bench that expects the runs which the recipe is known to take.
    fn bench<'a>(&'a self, samples: &'a Samples, accelerator: Option<&'a dyn Accelerator>) -> Bench<'a> {
        let recipe = self.recipe;
        let bench = Bench::new(samples, accelerator, self.progress);
        // The report compares the quantized graph with the float one, and so does the trial of each method.
        let mut comparisons = 1;
        if recipe.mode.needs_ranges() {
            // The extremes and the histograms take a pass each.
            let passes = 2
                + usize::from(recipe.bias_correction)
                + usize::from(recipe.equalise)
                + usize::from(self.scheme().only_products);
            bench.expect(passes * samples.count);
            if recipe.method == Method::Auto {
                comparisons += AUTO_METHODS.len();
            }
        }
        if recipe.max_size.is_some() {
            comparisons += mix::CURVE_POINTS;
        }
        bench.expect(comparisons * runs_per_comparison(samples));
        bench
    }

    /// The saved calibration, or else an empty one. One that fits only in part is dropped if there are samples.
    fn starting_calibration(&self, graph: &Graph) -> Calibration {
        if let Some(saved) = self.saved() {
            let unmeasured = unmeasured_layers(&Layers::new(graph, self.scheme()), saved);
            if unmeasured.is_empty() || self.samples.is_none() {
                return Calibration { measured: saved.clone(), is_saved: true, unmeasured };
            }
        }
        let data = self.samples.map_or(0, |samples| samples.checksum);
        let model = self.recipe.model_checksum(self.weights, self.target);
        let measured = Measured { model, data, only_products: self.scheme().only_products, ..Measured::default() };
        Calibration { measured, is_saved: false, unmeasured: HashSet::new() }
    }

    /// Adds each tensor's range to `measured`, and the corrections of the biases.
    async fn with_ranges(
        &self,
        layers: &Layers<'_>,
        kept: &HashSet<String>,
        statistics: &BTreeMap<ValueId, Statistics>,
        mut measured: Measured,
        bench: &Bench<'_>,
    ) -> Result<Measured> {
        let ranges_by = |method: Method| {
            let named_range = |(&value, tensor_statistics): (&ValueId, &Statistics)| {
                // A cell that saturates forgets what it has counted.
                let method = if layers.lstm_of_cell(value).is_some() { Method::MinMax } else { method };
                let range = tensor_statistics.range(method, self.recipe.percentile, layers.scheme.dtype());
                (layers.name(value).to_string(), range)
            };
            statistics.iter().map(named_range).collect()
        };
        measured.method = self.recipe.method;
        measured.ranges = ranges_by(self.recipe.method);
        if self.recipe.bias_correction {
            measured.shifts = calibrate::bias_shifts(&Quantizer::new(layers, &measured, kept), bench).await?;
        }
        if self.recipe.method != Method::Auto {
            return Ok(measured);
        }
        let mut best_ratio = f64::NEG_INFINITY;
        for method in AUTO_METHODS {
            let candidate = Measured { method, ranges: ranges_by(method), ..measured.clone() };
            let noises = errors::of_outputs(&Quantizer::new(layers, &candidate, kept), bench).await?;
            let ratio = Noise::worst(noises.into_values());
            if ratio > best_ratio {
                best_ratio = ratio;
                measured = candidate;
            }
        }
        Ok(measured)
    }

    /// The parts of the report that take runs of the quantized graph.
    async fn measure_result(
        &self,
        quantizer: &Quantizer<'_>,
        bench: &Bench<'_>,
        accelerator: Option<&dyn Accelerator>,
    ) -> Result<Report> {
        let ratios = errors::of_layers(quantizer, bench).await?;
        let mut report = Report {
            samples: bench.samples.count,
            gpu: accelerator.map(Accelerator::name),
            layers: report::layers(quantizer, Some(&ratios)),
            ..Report::default()
        };
        // A runtime may round inputs as it goes, and a run of the file as we read it back would not show that.
        let hides_rounding = self.scheme().kernels().rounds_inputs_unseen
            && self.recipe.mode != Mode::Float16
            && quantizer.layers.members().any(|(_, role)| *role == Role::Stored);
        if hides_rounding {
            bench.expect(runs_per_comparison(bench.samples));
            let noises = errors::of_outputs(quantizer, bench).await?;
            report.outputs = noises.into_iter().map(|(name, noise)| (name, noise.decibels())).collect();
            report.top_class = errors::top_class(quantizer, bench).await?;
        }
        Ok(report)
    }
}

/// A comparison runs both the float graph and the quantized one on some of the samples.
fn runs_per_comparison(samples: &Samples) -> usize {
    2 * samples.count.min(MOST_SAMPLES)
}
