//! The options of `convert` that quantize, and the report as text.

use std::path::{Path, PathBuf};

use clap::{ArgGroup, Args};
use serde::Deserialize;
use tensorlathe_core::{ConvertOptions, Error, Model, Quantized, Result};
use tensorlathe_quantize::{Io, Layer, Method, Mode, Recipe, Report};

use crate::args::named;
use crate::backend::Backend;
use crate::convert::Conversion;
use crate::disk::{self, Disk};
use crate::inputs::Media;
use crate::job::Job;
use crate::outputs::Outputs;
use crate::text::{printable, table};

const WORST_SHOWN: usize = 10;

#[derive(Args, Default, Deserialize)]
#[command(next_help_heading = "Quantizing", group = ArgGroup::new("asked").multiple(true))]
#[serde(default, deny_unknown_fields)]
pub struct Quantizing {
    /// Store weights as float16 or int8 (dynamic), or compute in int8, or in int16 with int8 weights
    #[arg(long, group = "asked", value_name = "MODE", value_parser = named::<Mode>(["float16", "dynamic", "int8", "int16x8"]))]
    quantize: Option<Mode>,
    /// Take the settings from a saved recipe. The options here override it
    #[arg(long, group = "asked", value_name = "RECIPE.json")]
    recipe: Option<PathBuf>,
    /// Samples of the inputs: .npz, .npy, .csv, .tfrecord, WAV or pictures, or a folder, zip or .tar.gz of such
    #[arg(long, requires = "asked", value_name = "PATH")]
    calibration: Option<PathBuf>,
    /// Calibrate on this many random inputs, which only does for timing a model
    #[arg(long, requires = "asked", conflicts_with = "calibration", value_name = "N")]
    random_calibration: Option<usize>,
    /// The type of the inputs and outputs [default: float]
    #[arg(long, requires = "asked", value_parser = named::<Io>(["float", "int8", "uint8", "int16"]))]
    io: Option<Io>,
    /// How ranges are chosen [default: auto, the best of the others]
    #[arg(long, requires = "asked", value_parser = named::<Method>(["auto", "minmax", "average", "percentile", "mse"]))]
    method: Option<Method>,
    /// [default: 99.99]
    #[arg(long, requires = "asked")]
    percentile: Option<f64>,
    /// Keep a node, or all in a name scope, in float. Repeatable
    #[arg(long, requires = "asked", value_name = "NODE")]
    keep_float: Vec<String>,
    /// Keep as few layers in float as give the outputs this signal-to-noise ratio
    #[arg(long, requires = "asked", value_name = "DB", allow_negative_numbers = true)]
    min_snr: Option<f64>,
    /// Even out the channels' ranges between neighbouring layers
    #[arg(long, requires = "asked", alias = "equalize")]
    equalise: bool,
    #[arg(long, requires = "asked")]
    no_bias_correction: bool,
    /// Save the settings and what was measured, which give the same file again without the data
    #[arg(long, requires = "asked", value_name = "RECIPE.json")]
    save_recipe: Option<PathBuf>,
    /// Save the whole report, with every layer and each tensor's histogram
    #[arg(long, requires = "asked", value_name = "REPORT.json")]
    report: Option<PathBuf>,
    /// Where the samples run [default: the GPU if there is a hardware one]
    #[arg(long, requires = "asked")]
    backend: Option<Backend>,
    #[command(flatten)]
    media: Media,
}

impl Quantizing {
    /// `None` if no quantization is asked for.
    pub fn recipe(&self, disk: &Disk) -> Result<Option<Recipe>> {
        let mut recipe = match &self.recipe {
            Some(path) => {
                // Saving a recipe over the one that it was made from is how a recipe is brought up to date.
                let is_updated = self.save_recipe.as_ref().is_some_and(|saved| disk::are_one_file(saved, path));
                let text = if is_updated { Disk::default().text(path)? } else { disk.text(path)? };
                Recipe::from_json(&text).map_err(|error| error.in_file(&path.to_string_lossy()))?
            }
            None if self.quantize.is_some() => Recipe::default(),
            None => return Ok(None),
        };
        recipe.mode = self.quantize.unwrap_or(recipe.mode);
        recipe.io = self.io.unwrap_or(recipe.io);
        recipe.method = self.method.unwrap_or(recipe.method);
        recipe.percentile = self.percentile.unwrap_or(recipe.percentile);
        recipe.random_samples = self.random_calibration.unwrap_or(recipe.random_samples);
        recipe.min_snr = self.min_snr.or(recipe.min_snr);
        recipe.keep_float.extend_from_slice(&self.keep_float);
        recipe.equalise |= self.equalise;
        recipe.bias_correction &= !self.no_bias_correction;
        recipe.images = self.media.over(recipe.images);
        recipe.sample_rate = self.media.sample_rate.or(recipe.sample_rate);
        Ok(Some(recipe))
    }
}

impl Job<'_> {
    pub(crate) fn quantize(
        &self,
        model: &Model,
        output: &Path,
        options: &ConvertOptions,
        recipe: &Recipe,
        quantizing: &Quantizing,
    ) -> Result<Conversion> {
        let Quantizing { calibration, backend, save_recipe, report: report_path, .. } = quantizing;
        let planned = [Some(output), save_recipe.as_deref(), report_path.as_deref()];
        let mut outputs = Outputs::new(&self.disk, planned.into_iter().flatten())?;
        let data = calibration.as_deref().map(|path| self.data(path)).transpose()?;
        let has_samples = data.is_some() || recipe.random_samples > 0;
        let gpu = if has_samples { self.accelerator(*backend, false)? } else { None };
        let Quantized { converted, report, recipe } =
            pollster::block_on(model.quantize(options, recipe, data.as_ref(), gpu, &self.progress()))?;
        outputs.append(output, &converted.bytes)?;
        if let Some(path) = save_recipe {
            outputs.append(path, recipe.to_json()?.as_bytes())?;
        }
        if let Some(path) = report_path {
            outputs.append(path, &serde_json::to_vec_pretty(&report).map_err(Error::new)?)?;
        }
        let causes = report.causes.iter().filter(|cause| cause.node.is_none()).map(|cause| &cause.message);
        Ok(Conversion {
            files: outputs.finish()?,
            warnings: converted.model.conversion_warnings().iter().chain(causes).cloned().collect(),
            model: converted.model.saved_as(&output.file_name().unwrap_or_default().to_string_lossy()),
            changes: converted.changes,
            quantization: Some(report),
            recipe: Some(recipe),
        })
    }
}

pub fn text(report: &Report) -> String {
    let Report { source_bytes, result_bytes, samples, .. } = report;
    let method = report.method.map_or(String::new(), |own| format!("; ranges by {own:?}").to_lowercase());
    let measured = match samples {
        0 => "No errors are measured without --calibration".into(),
        _ => format!(
            "{samples} samples ran on the {}{method}",
            report.gpu.as_ref().map_or("CPU".into(), |own| format!("GPU ({own})"))
        ),
    };
    let mut worst: Vec<(&Layer, f64, f64)> =
        report.layers.iter().filter_map(|own| Some((own, own.alone?, own.accumulated?))).collect();
    worst.sort_by(|a, b| a.1.total_cmp(&b.1));
    let row =
        |(own, alone, all): (&Layer, f64, f64)| (own.node.clone(), format!("{alone:6.1} dB {all:6.1} dB  {}", own.op));
    let kept = report.layers.iter().filter(|own| own.is_kept).map(|own| (own.node.clone(), own.op.clone()));
    let causes = report.causes.iter().filter_map(|own| Some((own.node.clone()?, own.message.clone())));
    printable(&format!(
        "{source_bytes} bytes became {result_bytes}\n{measured}\n{}{}{}{}",
        table(
            "Signal to noise",
            report.outputs.iter().map(|(name, own)| (name.clone(), format!("{own:.1} dB"))).collect()
        ),
        table("Noisiest layers, alone and accumulated", worst.into_iter().take(WORST_SHOWN).map(row).collect()),
        table("Kept in float", kept.collect()),
        table("Known causes", causes.collect()),
    ))
}
