//! Conversion with post-training quantization.
//!
//! `tensorlathe-quantize` does the quantizing. This module prepares the graph and the samples for it, writes its
//! result, and measures how far that is from the source.

mod calibration;
mod layers;
mod weights;

use std::collections::BTreeMap;
use std::rc::Rc;

use tensorlathe_data::samples::Samples;
use tensorlathe_files::Files;
use tensorlathe_ir::Result;
use tensorlathe_passes::widen;
use tensorlathe_quantize::{Cause, MOST_SAMPLES, Mode, Noise, Recipe, Report, Work, causes_of_outputs};
use tensorlathe_runtime::Accelerator;

use super::{ConvertOptions, Converted};
use crate::check::Pair;
use crate::model::Model;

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
        let target = options.to.required_quantized_target()?;
        let pipeline = &options.pipeline();
        let mut target_options = options.for_target();
        if recipe.mode == Mode::Int16x8 {
            target.allow_16_bit_activations(&mut target_options)?;
        }
        let (lowered, original) = self.prepared(options, pipeline)?;
        // Where the target has ops on 16-bit floats, such a model's weights are already as that mode would leave them.
        let stays_narrow = recipe.mode == Mode::Float16 && target.kernel_traits().computes_in_float16;
        let widens = !stays_narrow && widen::has_halves(&original);
        let graph = if widens { widen::without_rounding(&original)? } else { original.clone() };
        let graph = target.legalize(&graph, &mut target_options, pipeline, &options.pipeline())?;
        let options = ConvertOptions { opset: target_options.opset, ..options.clone() };
        self.refuse_past_the_limit(&graph, recipe.mode)?;

        let samples_in = |layout| self.samples(&lowered.graph, recipe, data, layout);
        let fusions = self.fusions(&graph);
        let calibration = samples_in(options.layout)?;
        let kept = self.kept_layers(&recipe.keep_float, &fusions)?;
        let weights = self.checksum()?;
        let progress = &|share: f32| progress(QUANTIZING_SHARE * share);
        let work = Work { graph: &graph, target, recipe, kept, weights, samples: calibration.as_ref(), progress };
        let (quantized, mut report, recipe) = work.run(accelerator.as_deref()).await?;

        let quantized = if widens { widen::with_ports_of(&original, &quantized)? } else { quantized };
        let suffix = format!("{:?}", recipe.mode).to_lowercase();
        let converted = self.written(quantized, &lowered, &options, pipeline, Some(&suffix), &|_| {})?;

        // The comparison takes the samples in the source's layout.
        let samples = if options.layout.is_some() { samples_in(None)? } else { calibration };
        if let Some(samples) = samples {
            report.causes.extend(samples.notes.iter().map(|note| Cause::new("data", None, note)));
            // With nothing quantized, a ratio would only tell of the conversion.
            if !report.layers.is_empty() {
                let noise = self.noise(&converted.model, &samples, accelerator).await?;
                report_noise(&mut report, &noise);
                if data.is_none() {
                    report.causes.push(Cause::new("random", None, RANDOM_RANGES_NOTICE));
                }
            }
        }
        self.name_layers(&mut report, &fusions);
        report.source_bytes = self.source.size;
        report.result_bytes = converted.bytes.len() as u64;
        Ok(Quantized { converted, report, recipe })
    }

    /// Runs this model and its quantized form on the samples, and gives the noise in each output.
    async fn noise(
        &self,
        quantized: &Model,
        samples: &Samples,
        accelerator: Option<Rc<dyn Accelerator>>,
    ) -> Result<BTreeMap<String, Noise>> {
        let mut pair = Pair::new(self, quantized, accelerator);
        let mut noise = BTreeMap::<String, Noise>::new();
        for sample in samples.at_most(MOST_SAMPLES) {
            let names = self.lowered.graph.given_inputs().iter().map(|port| port.name.clone());
            let inputs: Vec<_> = names.zip(sample?.inputs).collect();
            for output in pair.run(&inputs, &|_| {}).await? {
                noise.entry(output.name).or_default().add(&output.expected, &output.actual);
            }
        }
        Ok(noise)
    }
}

/// Gives each output the worse of two signal-to-noise ratios: the quantizer's simulated one, and the measured one.
fn report_noise(report: &mut Report, measured: &BTreeMap<String, Noise>) {
    let simulated = std::mem::take(&mut report.outputs);
    for (name, noise) in measured.iter().filter(|(_, noise)| !noise.is_silent()) {
        let ratio = noise.decibels().min(simulated.get(name).copied().unwrap_or(f64::INFINITY));
        report.outputs.insert(name.clone(), ratio);
    }
    report.causes.extend(causes_of_outputs(measured, &report.outputs));
}
