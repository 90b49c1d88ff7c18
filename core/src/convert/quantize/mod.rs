//! Conversion with post-training quantization.
//!
//! `tensorlathe-quantize` does the quantizing. This module prepares the graph and the samples for it, writes its
//! result, and measures how far that is from the source. `entries` and `variables` do so for several signatures.

mod calibration;
mod comparison;
mod entries;
mod layers;
mod scaling;
mod target;
mod variables;
mod weights;

use std::rc::Rc;

use bytes::Bytes;
use tensorlathe_data::samples::Samples;
use tensorlathe_files::Files;
use tensorlathe_format::Conversion;
use tensorlathe_format::draft::Draft;
use tensorlathe_format::lower::Lowered;
use tensorlathe_ir::{Blob, Graph, Result};
use tensorlathe_passes::{Pipeline, widen};
use tensorlathe_quantize::{Cause, Evidence, Mode, Recipe, Report, Work, conclude, has_quantization};
use tensorlathe_runtime::Accelerator;

use super::app::in_pixel_type;
use super::{ConvertOptions, Converted, drafts};
use crate::model::Model;
use comparison::Comparison;
use variables::{Contents, with_variables};

/// The share of the progress that the quantizer's work stands for.
const QUANTIZING_SHARE: f32 = 0.9;
const RANDOM_RANGES_NOTICE: &str =
    "The ranges come from random inputs. They do for timing the model, but real inputs will fare worse.";

/// A quantized conversion.
pub struct Quantized {
    pub converted: Converted,
    pub report: Report,
    /// The settings with what was measured, which give the same file again without the data.
    pub recipe: Recipe,
}

/// What is asked of a quantization, or of one entry's part in it.
#[derive(Clone)]
struct Job<'a> {
    options: &'a ConvertOptions,
    recipe: &'a Recipe,
    data: Option<&'a Files>,
    accelerator: Option<Rc<dyn Accelerator>>,
    pipeline: &'a Pipeline,
    has_several_entries: bool,
    progress: &'a dyn Fn(f32),
}

/// An entry that is ready to be written.
struct QuantizedEntry {
    lowered: Lowered,
    /// What the quantizer was given.
    graph: Graph,
    quantized: Graph,
    /// With what the target has settled.
    options: ConvertOptions,
    /// Whether the source had some quantization already.
    has_quantization: bool,
    /// The samples, if they are just as the source takes them.
    calibration: Option<Samples>,
    report: Report,
    saved: Recipe,
}

/// The bytes of the result, and of the same conversion in float.
#[derive(Clone, Copy)]
struct Sizes {
    result: u64,
    float: u64,
}

impl Model {
    /// Converts the model, and quantizes it as `recipe` says. `data` holds samples of this model's inputs.
    #[doc(hidden)]
    pub async fn quantize(
        &self,
        options: &ConvertOptions,
        recipe: &Recipe,
        data: Option<&Files>,
        accelerator: Option<Rc<dyn Accelerator>>,
        progress: &dyn Fn(f32),
    ) -> Result<Quantized> {
        let options = &options.with_scaling_of(recipe);
        let mut outcome = self.quantize_on(options, recipe, data, accelerator, progress).await;
        if let Err(failure) = &outcome
            && failure.is_device_failure()
        {
            let notice = Cause::new("device", None, format!("The CPU took over, since {failure}."));
            outcome = self.quantize_on(options, recipe, data, None, progress).await;
            if let Ok(quantized) = &mut outcome {
                quantized.report.causes.push(notice);
            }
        }
        outcome.map_err(|error| self.cannot("quantize", options.to, error))
    }

    /// Quantizes on one device, with no fallback.
    async fn quantize_on(
        &self,
        options: &ConvertOptions,
        recipe: &Recipe,
        data: Option<&Files>,
        accelerator: Option<Rc<dyn Accelerator>>,
        progress: &dyn Fn(f32),
    ) -> Result<Quantized> {
        let pipeline = &options.pipeline();
        let has_several_entries = !self.further_entries.is_empty();
        let job = &Job { options, recipe, data, accelerator, pipeline, has_several_entries, progress };
        if has_several_entries {
            return self.quantize_entries(job).await;
        }
        let entry = self.quantized_entry(job, None).await?;
        let suffix = Some(recipe.label());
        let converted =
            self.written(entry.quantized.clone(), &entry.lowered, &entry.options, pipeline, suffix, &|_| {})?;
        let sizes = self.sizes(&converted, entry.has_quantization, options);
        if let Some(max_size) = recipe.max_size {
            ensure!(sizes.result <= max_size.0, "the file took {} bytes, over {max_size}", sizes.result);
        }
        let recipe = entry.saved.clone();
        let report = self.graded(entry, &converted.model, sizes, job).await?;
        Ok(Quantized { converted, report, recipe })
    }

    /// What holds for the whole file is checked, and warned of, with the first entry alone.
    fn prepared_for(&self, job: &Job, options: &ConvertOptions) -> Result<(Lowered, Graph)> {
        if options.to.quantizes_only_weights() {
            self.check_options(options, job.pipeline)?;
            let entry = self.entry_for_target(options, job.pipeline)?;
            self.warn_of_dropped_signatures(job.pipeline);
            return Ok(entry);
        }
        let is_further = job.has_several_entries && self.further_entries.is_empty();
        if is_further { self.prepared_entry(options, job.pipeline) } else { self.prepared(options, job.pipeline) }
    }

    /// `variables` are what those hold for each sample, if other entries write them too.
    async fn quantized_entry(&self, job: &Job<'_>, variables: Option<Contents>) -> Result<QuantizedEntry> {
        let &Job { options, recipe, data, pipeline, progress, .. } = job;
        let target = options.to.required_quantized_target(options.profile)?;
        target::refuse_mode_not_held(recipe.mode, options)?;
        let mut target_options = options.for_target();
        if recipe.mode == Mode::Int16x8 {
            target.allow_16_bit_activations(&mut target_options)?;
        }
        let (lowered, original) = self.prepared_for(job, &options.with_float_pixels())?;
        // Where the target has ops on 16-bit floats, such a model's weights are already as that mode would leave them.
        let stays_narrow = recipe.mode == Mode::Float16 && target.kernel_traits().computes_in_float16;
        let widens = !stays_narrow && widen::has_halves(&original);
        let graph = if widens { widen::without_rounding(&original)? } else { original.clone() };
        // What a mix of precisions leaves alone must not grow.
        let keeps_halves = recipe.max_size.is_some();
        let graph = if keeps_halves { graph } else { tensorlathe_passes::half_weights::forget(&graph)? };
        let graph = target.legalize(&graph, &mut target_options, pipeline, &options.pipeline())?;
        self.refuse_past_the_limit(&graph, recipe.mode)?;

        let mut calibration = self.samples(&lowered.graph, recipe, data, Some(options))?;
        let mut is_as_given = options.layout.is_none() && options.app.pixels.is_none();
        if let Some(contents) = variables {
            calibration = calibration.map(|samples| with_variables(samples, contents)).transpose()?;
            is_as_given = false;
        }
        let weights = self.checksum()?;
        let settings = target::settings_for(recipe, options, weights, calibration.is_some())?;
        let fusions = self.fusions(&original, &graph);
        let has_quantization = has_quantization(&original);
        let settled_options = ConvertOptions { opset: target_options.opset, ..options.clone() };
        let with_ports = |graph: &Graph, pipeline: &Pipeline| {
            let graph = if widens { widen::with_ports_of(&original, graph)? } else { graph.clone() };
            let graph = in_pixel_type(graph, options)?;
            if !options.to.quantizes_only_weights() {
                return Ok(graph);
            }
            // No ranges are needed, so such a target prepares the graph last. Until then it takes the source's samples.
            options.to.required_target()?.prepare(graph, &self.conversion(&lowered, options, pipeline))
        };
        let size_of = |graph: &Graph| {
            let trial_pipeline = &Pipeline { reports: false, ..options.pipeline() };
            let conversion = self.conversion(&lowered, &settled_options, trial_pipeline);
            let drafts = drafts(options.to.required_target()?, &with_ports(graph, trial_pipeline)?, &conversion, None)?;
            laid_out_size(&drafts, options, &conversion)
        };
        let work = Work {
            graph: &graph,
            target,
            recipe: &settings,
            kept: self.kept_layers(&recipe.keep_float, &fusions)?,
            main_nodes: fusions.main_nodes.clone(),
            is_source_quantized: has_quantization && self.has_integer_weights(),
            weights,
            samples: calibration.as_ref(),
            // Rounding that is fitted to one signature's samples would give each signature other weights.
            fits_rounding: data.is_some() && !job.has_several_entries,
            size_of: &size_of,
            progress: &|share: f32| progress(QUANTIZING_SHARE * share),
        };
        let (quantized, mut report, mut saved) = work.run(job.accelerator.as_deref()).await?;
        target::explain_missing_ranges(&mut report, recipe.target.as_ref(), &options.recipe_target());
        self.describe_layers(&mut report, &fusions);
        // Otherwise the saved recipe, used without the data, would calibrate again on random samples.
        if data.is_some() {
            saved.random_samples = 0;
        }
        let quantized = with_ports(&quantized, pipeline)?;
        let calibration = calibration.filter(|_| is_as_given);
        Ok(QuantizedEntry {
            lowered,
            graph,
            quantized,
            options: settled_options,
            has_quantization,
            calibration,
            report,
            saved,
        })
    }

    fn sizes(&self, converted: &Converted, has_quantization: bool, options: &ConvertOptions) -> Sizes {
        // A float model may be too large for its format, where the quantized one is not.
        let float = if has_quantization { 0 } else { self.plain_size(options).unwrap_or(0) };
        Sizes { result: converted.bytes.len() as u64, float }
    }

    /// The entry's report, once its `result` has been run beside it.
    async fn graded(&self, entry: QuantizedEntry, result: &Model, sizes: Sizes, job: &Job<'_>) -> Result<Report> {
        let &Job { options, recipe, data, progress, .. } = job;
        let QuantizedEntry { lowered, graph, calibration, mut report, .. } = entry;
        report.source_bytes = self.source.size;
        report.result_bytes = sizes.result;
        report.float_bytes = sizes.float;
        let samples = match calibration {
            Some(samples) => Some(samples),
            None => self.samples(&lowered.graph, recipe, data, None)?,
        };
        // The quantizer has not seen the outputs of a last op that is kept.
        let graph = if self.cut_before_ending(options).is_some() { &lowered.graph } else { &graph };
        let mut evidence = Evidence::default();
        if let Some(samples) = &samples {
            report.causes.extend(samples.notes.iter().map(|note| Cause::new("data", None, note)));
            // With nothing quantized, a ratio would only tell of the conversion.
            if !report.layers.is_empty() {
                let comparison =
                    Comparison { source: self, result, graph, samples, accelerator: job.accelerator.clone() };
                evidence =
                    comparison.evidence(&|share| progress(QUANTIZING_SHARE + (1.0 - QUANTIZING_SHARE) * share)).await?;
                report.causes.extend(match data {
                    Some(data) => self.scaling_cause(&lowered.graph, recipe, data, samples),
                    None => Some(Cause::new("random", None, RANDOM_RANGES_NOTICE)),
                });
            }
        }
        conclude(&mut report, &evidence, recipe.mode);
        Ok(report)
    }

    /// The size of the conversion without quantizing.
    fn plain_size(&self, options: &ConvertOptions) -> Result<u64> {
        let pipeline = &options.plain_pipeline();
        let (lowered, graph) = self.prepared(options, pipeline)?;
        let conversion = self.conversion(&lowered, options, pipeline);
        let data_name = format!("{}.data", self.result_name(options, None)?);
        laid_out_size(&self.drafts(&graph, &conversion, options, Some(&data_name))?, options, &conversion)
    }
}

/// The size of a graph's files. They are only laid out, and no weight is written.
fn laid_out_size(drafts: &[Draft], options: &ConvertOptions, conversion: &Conversion) -> Result<u64> {
    let laid_out: u64 = drafts.iter().map(Blob::size).sum();
    let appended = options.to.required_target()?.finish(Bytes::new(), conversion)?;
    Ok(laid_out + appended.len() as u64)
}
