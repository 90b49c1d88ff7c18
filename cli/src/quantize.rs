//! The options of `convert` that quantize, and the report as text.

use std::path::{Path, PathBuf};

use clap::{ArgGroup, Args};
use serde::Deserialize;
use tensorlathe_core::{ConvertOptions, Error, Files, Model, Quantized, Result};
use tensorlathe_language::convert::Precision;
use tensorlathe_quantize::{Assessment, ByteSize, Io, Method, Mode, Recipe, Report, Tradeoff};

use crate::backend::Backend;
use crate::choices::named;
use crate::convert::Conversion;
use crate::disk::{self, Disk};
use crate::firmware;
use crate::inputs::Media;
use crate::job::Job;
use crate::outputs::Outputs;
use crate::package;
use crate::text::{Row, printable, table};
use crate::undoing::Undoing;

const WORST_SHOWN: usize = 10;
const KINDS: [&str; 13] = [
    "float16",
    "dynamic",
    "int8",
    "int16x8",
    "int8-weights",
    "int4",
    "f32",
    "f16",
    "bf16",
    "q8_0",
    "q4_0",
    "iq4_nl",
    "q4_k_m",
];

/// What `--quantize` names: a mode for any graph, a precision of a language model, or both.
#[derive(Clone, Deserialize)]
#[serde(try_from = "String")]
struct Kind {
    name: String,
    mode: Option<Mode>,
    precision: Option<Precision>,
}

impl TryFrom<String> for Kind {
    type Error = serde::de::value::Error;

    fn try_from(given: String) -> std::result::Result<Self, Self::Error> {
        let name = KINDS.into_iter().find(|name| name.eq_ignore_ascii_case(&given));
        let name = name.ok_or_else(|| <Self::Error as serde::de::Error>::unknown_variant(&given, &KINDS))?;
        let precision = Precision::from_name(name);
        let mode = serde_json::from_value(name.into()).ok();
        Ok(Self {
            name: name.into(),
            mode: mode.or((precision == Some(Precision::F16)).then_some(Mode::Float16)),
            precision,
        })
    }
}

// The group "asked" holds the options that ask for quantization. Each of the others requires one of them.
#[derive(Args, Default, Deserialize)]
#[command(next_help_heading = "Quantizing", group = ArgGroup::new("asked").multiple(true))]
#[serde(default, deny_unknown_fields)]
pub struct Quantizing {
    /// Store weights as float16, int8-weights or int4; or compute in int8, with ranges found as it runs (dynamic) or
    /// from samples; or in int16 with int8 weights. GGUF has the types from f32 on
    #[arg(long, group = "asked", value_name = "MODE")]
    #[arg(value_parser = named::<Kind>(KINDS), ignore_case = true)]
    quantize: Option<Kind>,
    /// Find the most accurate mix of float32, float16, int8 and int4 weights whose file fits this size, as in 20MB
    #[arg(long, group = "asked", value_name = "SIZE")]
    max_size: Option<ByteSize>,
    /// Take the settings and the target's options from a saved recipe. The options here override it
    #[arg(long, group = "asked", value_name = "RECIPE.json")]
    recipe: Option<PathBuf>,
    /// Samples of the inputs: .npz, .npy, .csv, .tfrecord, WAV or pictures, or a folder, zip or .tar.gz of such. For a
    /// language model, files of text. Repeatable
    #[arg(long, requires = "asked", value_name = "PATH")]
    pub(crate) calibration: Vec<PathBuf>,
    /// Calibrate on this many random inputs, which only does for timing a model
    #[arg(long, requires = "asked", conflicts_with = "calibration", value_name = "N")]
    random_calibration: Option<usize>,
    /// How many weights share a scale in int4 and int8-weights: 16, 32, 64, 128 or 256 [default: 32]
    #[arg(long, requires = "asked", value_name = "N")]
    pub(crate) block_size: Option<usize>,
    /// In int8, quantize all of a transformer's ops and not only its matmuls, for a device that has no floats
    #[arg(long, requires = "asked")]
    whole_integer: bool,
    /// The type of the inputs and outputs [default: float, or integers with --for ethos-u]
    #[arg(long, requires = "asked", value_parser = named::<Io>(["float", "int8", "uint8", "int16"]))]
    io: Option<Io>,
    /// How ranges are chosen [default: auto, the best of the others]
    #[arg(long, requires = "asked", value_parser = named::<Method>(["auto", "minmax", "average", "percentile", "mse"]))]
    method: Option<Method>,
    /// [default: 99.99]
    #[arg(long, requires = "asked")]
    percentile: Option<f64>,
    /// Keep a node, all in a name scope, or all of an op type in float. Repeatable
    #[arg(long, requires = "asked", value_name = "NODE")]
    keep_float: Vec<String>,
    /// Keep as few layers in float as give the outputs this signal-to-noise ratio
    #[arg(long, requires = "asked", value_name = "DB", allow_negative_numbers = true)]
    min_snr: Option<f64>,
    /// Even out the channels' ranges between neighbouring layers
    #[arg(long, requires = "asked", alias = "equalize")]
    equalise: bool,
    /// Do not move each layer's mean error into its bias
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
    pub(crate) media: Media,
    #[command(flatten)]
    pub(crate) undoing: Undoing,
}

impl Quantizing {
    pub(crate) fn is_asked(&self) -> bool {
        self.quantize.is_some() || self.recipe.is_some() || self.max_size.is_some()
    }

    pub(crate) fn precision(&self) -> Option<Precision> {
        self.quantize.as_ref()?.precision
    }

    /// Whether it asks for a type that only a language model can have.
    pub(crate) fn names_language_type(&self) -> bool {
        self.quantize.as_ref().is_some_and(|kind| kind.mode.is_none())
    }

    /// The first option that is given, and that only the quantization of a graph takes.
    pub(crate) fn option_for_graphs(&self) -> Option<String> {
        if let Some(Kind { name, precision: None, .. }) = &self.quantize {
            return Some(format!("--quantize {name}"));
        }
        let options = [
            ("max-size", self.max_size.is_some()),
            ("recipe", self.recipe.is_some()),
            ("random-calibration", self.random_calibration.is_some()),
            ("whole-integer", self.whole_integer),
            ("io", self.io.is_some()),
            ("method", self.method.is_some()),
            ("percentile", self.percentile.is_some()),
            ("keep-float", !self.keep_float.is_empty()),
            ("min-snr", self.min_snr.is_some()),
            ("equalise", self.equalise),
            ("save-recipe", self.save_recipe.is_some()),
            ("report", self.report.is_some()),
            ("backend gpu", matches!(self.backend, Some(Backend::Gpu))),
        ];
        options.into_iter().find(|(_, is_given)| *is_given).map(|(name, _)| format!("--{name}"))
    }

    /// The saved or default recipe, overridden by the options. It is `None` if no quantization is asked for.
    pub fn recipe(&self, disk: &Disk) -> Result<Option<Recipe>> {
        let mut recipe = match &self.recipe {
            Some(path) => self.read_recipe(disk, path)?,
            None if self.is_asked() => Recipe::default(),
            None => return Ok(None),
        };
        self.undoing.reset_settings(&mut recipe);
        let mode_for_a_size = (self.max_size.is_some() && !recipe.mode.is_by_block()).then_some(Mode::Int4);
        if let Some(Kind { name, mode: None, .. }) = &self.quantize {
            return Err(Error::bad_option(format!(
                "{name} is for a language model's Hugging Face folder or GGUF file"
            )));
        }
        if let Some(mode) = self.quantize.as_ref().and_then(|kind| kind.mode).or(mode_for_a_size) {
            recipe.set_mode(mode);
        }
        recipe.max_size = self.max_size.or(recipe.max_size);
        recipe.block_size = self.block_size.or(recipe.block_size);
        recipe.whole_integer |= self.whole_integer;
        recipe.io = self.io.unwrap_or(recipe.io);
        recipe.method = self.method.unwrap_or(recipe.method);
        recipe.percentile = self.percentile.unwrap_or(recipe.percentile);
        recipe.random_samples = self.random_calibration.unwrap_or(recipe.random_samples);
        recipe.min_snr = self.min_snr.or(recipe.min_snr);
        recipe.keep_float.extend_from_slice(&self.keep_float);
        recipe.equalise |= self.equalise;
        recipe.bias_correction &= !self.no_bias_correction;
        recipe.images = self.media.applied_to(recipe.images);
        recipe.sample_rate = self.media.sample_rate.or(recipe.sample_rate);
        Ok(Some(recipe))
    }

    /// The type of the mode's activations, unless an option or a saved recipe has chosen that of the inputs and outputs.
    pub(crate) fn integer_ports(&self, mode: Mode) -> Option<Io> {
        match mode {
            _ if self.io.is_some() || self.recipe.is_some() => None,
            Mode::Int8 => Some(Io::Int8),
            Mode::Int16x8 => Some(Io::Int16),
            _ => None,
        }
    }

    fn read_recipe(&self, disk: &Disk, path: &Path) -> Result<Recipe> {
        // Saving a recipe over the one that it was made from is how a recipe is brought up to date. That file must then
        // not be marked as an input, which could not be replaced.
        let is_updated = self.save_recipe.as_ref().is_some_and(|saved| disk::are_one_file(saved, path));
        if !is_updated {
            disk.remember(path);
        }
        // A file that is no text is to be refused as no recipe.
        let bytes = std::fs::read(path).map_err(|error| disk::failed(path, error))?;
        Recipe::from_json(&String::from_utf8_lossy(&bytes)).map_err(|error| error.in_file(&path.to_string_lossy()))
    }
}

impl Job<'_> {
    /// Writes the quantized model, and the recipe and the report if they are asked for.
    pub(crate) fn quantize(
        &self,
        model: &Model,
        output: &Path,
        options: &ConvertOptions,
        recipe: &Recipe,
        quantizing: &Quantizing,
    ) -> Result<Conversion> {
        let Quantizing { calibration, backend, save_recipe, report: report_path, .. } = quantizing;
        let header = firmware::header_of(output);
        let is_folder = package::names_package_folder(output);
        let planned =
            [(!is_folder).then_some(output), header.as_deref(), save_recipe.as_deref(), report_path.as_deref()];
        let mut outputs = Outputs::new(&self.disk, planned.into_iter().flatten())?;

        let data = self.calibration_data(calibration)?;
        let has_samples = data.is_some() || recipe.random_samples > 0;
        let gpu = if has_samples { self.accelerator(*backend, false)? } else { None };
        let Quantized { converted, report, recipe } =
            pollster::block_on(model.quantize(options, recipe, data.as_ref(), gpu, &self.progress()))?;

        let memory = if is_folder {
            package::unpack(&mut outputs, output, &converted.bytes)?;
            None
        } else {
            firmware::save(&mut outputs, output, options, &converted.bytes)?
        };
        if let Some(path) = save_recipe {
            outputs.append(path, recipe.to_json()?.as_bytes())?;
        }
        if let Some(path) = report_path {
            outputs.append(path, &serde_json::to_vec_pretty(&report).map_err(Error::new)?)?;
        }

        // Causes of error that belong to a node are listed in the report's text. The others become warnings.
        let general_causes = report.causes.iter().filter(|cause| cause.node.is_none());
        let mut warnings = converted.model.conversion_warnings().to_vec();
        warnings.extend(general_causes.map(|cause| cause.message.clone()));
        Ok(Conversion {
            files: outputs.finish()?,
            warnings,
            fit: converted.model.conversion_fit().cloned(),
            model: Some(converted.model.saved_as(&output.file_name().unwrap_or_default().to_string_lossy())),
            changes: converted.changes,
            quantization: Some(report),
            recipe: Some(recipe),
            language: None,
            memory,
            snippet: None,
        })
    }

    /// The files at all of `paths` as one set, if there are any paths.
    pub(crate) fn calibration_data(&self, paths: &[PathBuf]) -> Result<Option<Files>> {
        let mut data = Files::default();
        for path in paths {
            let files = self.data(path)?;
            if files.all().is_empty() && paths.len() > 1 {
                self.warn(&format!("{}: skipped, since it holds no files.", path.display()));
            }
            data.append(files);
        }
        Ok((!paths.is_empty()).then_some(data))
    }
}

pub fn report_text(report: &Report) -> String {
    let output_ratios = report.outputs.iter().map(|(name, ratio)| (name.clone(), format!("{ratio:.1} dB")));
    let float_layers = report.layers.iter().filter(|layer| layer.is_kept);
    let node_causes = report.causes.iter().filter_map(|cause| Some((cause.node.clone()?, cause.message.clone())));

    let Assessment { grade, sentence } = &report.assessment;
    let mut text = format!("{grade}. {sentence}\n");
    text += &size_line(report);
    text += &calibration_line(report);
    if let Some(precisions) = report.precisions() {
        text += &format!("Layers: {precisions}\n");
    }
    text += &table(&format!("Size, and error of {}", report.curve_subject()), curve_rows(report));
    text += &table("Signal to noise", output_ratios.collect());
    text += &table("Noisiest layers, alone and accumulated", noisiest_layers(report));
    text += &table("Kept in float", float_layers.map(|layer| (layer.node.clone(), layer.op.clone())).collect());
    text += &table("Known causes", node_causes.collect());
    printable(&text)
}

fn size_line(&Report { source_bytes, float_bytes, result_bytes, .. }: &Report) -> String {
    let mut line = format!("{source_bytes} bytes became {result_bytes}");
    if float_bytes > 0 {
        let percent = 100.0 * result_bytes as f64 / float_bytes as f64;
        line += &format!(", which is {percent:.0}% of the float conversion's {float_bytes}");
    }
    line + "\n"
}

/// How many samples ran and where, and how the ranges were chosen.
fn calibration_line(report: &Report) -> String {
    if report.samples == 0 {
        return "No errors are measured without --calibration\n".into();
    }
    let mut line = match &report.gpu {
        Some(name) => format!("{} samples ran on the GPU ({name})", report.samples),
        None => format!("{} samples ran on the CPU", report.samples),
    };
    if let Some(method) = report.method {
        line += &format!("; ranges by {method:?}").to_lowercase();
    }
    line + "\n"
}

fn curve_rows(report: &Report) -> Vec<Row> {
    let row_of = |point: &Tradeoff| {
        let mark = if point.is_chosen { "  (chosen)" } else { "" };
        (format!("{} bytes", point.bytes), format!("{}{mark}", point.percent()))
    };
    report.curve.iter().map(row_of).collect()
}

/// The layers that have the lowest signal-to-noise ratio when each is quantized alone.
fn noisiest_layers(report: &Report) -> Vec<Row> {
    let mut measured = Vec::new();
    for layer in &report.layers {
        if let (Some(alone), Some(accumulated)) = (layer.alone, layer.accumulated) {
            measured.push((alone, accumulated, layer));
        }
    }
    measured.sort_by(|(first_alone, ..), (second_alone, ..)| first_alone.total_cmp(second_alone));

    let mut rows = Vec::new();
    for (alone, accumulated, layer) in measured.into_iter().take(WORST_SHOWN) {
        let precision = layer.precision.map_or(String::new(), |precision| format!(", {}", precision.name()));
        rows.push((layer.node.clone(), format!("{alone:6.1} dB {accumulated:6.1} dB  {}{precision}", layer.op)));
    }
    rows
}
