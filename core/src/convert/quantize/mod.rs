//! Conversion with post-training quantization.
//!
//! `tensorlathe-quantize` does the quantizing. This module prepares the graph and the samples for it, writes its
//! result, and measures how far that is from the source.

mod calibration;
mod comparison;
mod layers;
mod scaling;
mod target;
mod weights;

use std::rc::Rc;

use bytes::Bytes;
use tensorlathe_files::Files;
use tensorlathe_format::Conversion;
use tensorlathe_ir::{Blob, Graph, Result};
use tensorlathe_passes::{Pipeline, widen};
use tensorlathe_quantize::{Cause, Evidence, Mode, Recipe, Report, Work, conclude, has_quantization};
use tensorlathe_runtime::Accelerator;

use super::app::in_pixel_type;
use super::{ConvertOptions, Converted, drafts};
use crate::model::Model;
use comparison::Comparison;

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
        let target = options.to.required_quantized_target(options.profile)?;
        ensure_option!(self.further_entries.is_empty(), "only one signature can be quantized at a time; choose it");
        let pipeline = &options.pipeline();
        let mut target_options = options.for_target();
        if recipe.mode == Mode::Int16x8 {
            target.allow_16_bit_activations(&mut target_options)?;
        }
        let (lowered, original) = self.prepared(&options.with_float_pixels(), pipeline)?;
        // Where the target has ops on 16-bit floats, such a model's weights are already as that mode would leave them.
        let stays_narrow = recipe.mode == Mode::Float16 && target.kernel_traits().computes_in_float16;
        let widens = !stays_narrow && widen::has_halves(&original);
        let graph = if widens { widen::without_rounding(&original)? } else { original.clone() };
        // What a mix of precisions leaves alone must not grow.
        let keeps_halves = recipe.max_size.is_some();
        let graph = if keeps_halves { graph } else { tensorlathe_passes::half_weights::forget(&graph)? };
        let graph = target.legalize(&graph, &mut target_options, pipeline, &options.pipeline())?;
        self.refuse_past_the_limit(&graph, recipe.mode)?;

        let samples_in = |result| self.samples(&lowered.graph, recipe, data, result);
        let calibration = samples_in(Some(options))?;
        let weights = self.checksum()?;
        let settings = target::settings_for(recipe, options, weights, calibration.is_some())?;
        let fusions = self.fusions(&original, &graph);
        let has_quantization = has_quantization(&original);
        let settled_options = ConvertOptions { opset: target_options.opset, ..options.clone() };
        let with_ports = |graph: &Graph| {
            in_pixel_type(if widens { widen::with_ports_of(&original, graph)? } else { graph.clone() }, options)
        };
        let size_of = |graph: &Graph| {
            let trial_pipeline = &Pipeline { reports: false, ..options.pipeline() };
            laid_out_size(
                &with_ports(graph)?,
                options,
                &self.conversion(&lowered, &settled_options, trial_pipeline),
                None,
            )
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
            are_samples_random: data.is_none(),
            size_of: &size_of,
            progress: &|share: f32| progress(QUANTIZING_SHARE * share),
        };
        let (quantized, mut report, mut saved) = work.run(accelerator.as_deref()).await?;
        target::explain_missing_ranges(&mut report, recipe.target.as_ref(), &options.recipe_target());
        self.describe_layers(&mut report, &fusions);
        // Otherwise the saved recipe, used without the data, would calibrate again on random samples.
        if data.is_some() {
            saved.random_samples = 0;
        }

        let converted =
            self.written(with_ports(&quantized)?, &lowered, &settled_options, pipeline, Some(recipe.label()), &|_| {})?;
        report.source_bytes = self.source.size;
        report.result_bytes = converted.bytes.len() as u64;
        if let Some(max_size) = recipe.max_size {
            ensure!(report.result_bytes <= max_size.0, "the file took {} bytes, over {max_size}", report.result_bytes);
        }
        // A float model may be too large for its format, where the quantized one is not.
        report.float_bytes = if has_quantization { 0 } else { self.plain_size(options).unwrap_or(0) };

        // The comparison takes the samples as the source does.
        let samples =
            if options.layout.is_some() || options.app.pixels.is_some() { samples_in(None)? } else { calibration };
        let mut evidence = Evidence::default();
        if let Some(samples) = &samples {
            report.causes.extend(samples.notes.iter().map(|note| Cause::new("data", None, note)));
            // With nothing quantized, a ratio would only tell of the conversion.
            if !report.layers.is_empty() {
                let comparison =
                    Comparison { source: self, result: &converted.model, graph: &graph, samples, accelerator };
                evidence =
                    comparison.evidence(&|share| progress(QUANTIZING_SHARE + (1.0 - QUANTIZING_SHARE) * share)).await?;
                report.causes.extend(match data {
                    Some(data) => self.scaling_cause(&lowered.graph, recipe, data, samples),
                    None => Some(Cause::new("random", None, RANDOM_RANGES_NOTICE)),
                });
            }
        }
        conclude(&mut report, &evidence, recipe.mode);
        Ok(Quantized { converted, report, recipe: saved })
    }

    /// The size of the conversion without quantizing.
    fn plain_size(&self, options: &ConvertOptions) -> Result<u64> {
        let pipeline = &options.plain_pipeline();
        let (lowered, graph) = self.prepared(options, pipeline)?;
        let conversion = self.conversion(&lowered, options, pipeline);
        let data_name = format!("{}.data", self.result_name(options, None)?);
        laid_out_size(&graph, options, &conversion, Some(&data_name))
    }
}

/// The size of a graph's files. They are only laid out, and no weight is written.
fn laid_out_size(
    graph: &Graph,
    options: &ConvertOptions,
    conversion: &Conversion,
    data_file: Option<&str>,
) -> Result<u64> {
    let target = options.to.required_target()?;
    let laid_out: u64 = drafts(target, graph, conversion, data_file)?.iter().map(Blob::size).sum();
    let appended = target.finish(Bytes::new(), conversion)?;
    Ok(laid_out + appended.len() as u64)
}
