//! Converts a model to a file.

use std::path::Path;

use clap::Args;
use serde::{Deserialize, Serialize};
use tensorlathe_core::{
    Change, ConvertOptions, Dialect, Error, Fit, FloatPrecision, Footprint, ImageLayout, Model, OpenOptions, Profile,
    Result, TargetListing,
};
use tensorlathe_quantize::{Recipe, Report};

use crate::app::{ForApp, snippet_of};
use crate::checkpoint::names_safetensors;
use crate::choices::{dialects, layouts, named, opsets, profiles};
use crate::convert_language::names_folder_or_zip;
use crate::disk::extension_of;
use crate::firmware::{self, header_of, names_cpp};
use crate::job::Job;
use crate::outputs::Outputs;
pub use crate::outputs::WrittenFile;
use crate::package;
use crate::quantize::Quantizing;

/// The options of a conversion, from the command's flags or from Python's keywords.
#[derive(Args, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Converting {
    /// The ONNX opset [default: 17, or a later one if the model needs it]
    #[arg(long, value_parser = opsets())]
    opset: Option<i64>,
    /// The dialect of an .mlir file [default: stablehlo]
    #[arg(long, value_parser = dialects())]
    dialect: Option<Dialect>,
    /// Give the inputs and outputs that are images this layout
    #[arg(long, value_parser = layouts())]
    layout: Option<ImageLayout>,
    /// The runtime that a TFLite file is for: pick the forms that it takes, and tell of what it will not take
    #[arg(long = "for", value_name = "RUNTIME", value_parser = profiles())]
    profile: Option<Profile>,
    /// Use TFLite's fused LSTM, which keeps its state from one run to the next
    #[arg(long)]
    fuse_lstm: bool,
    /// Put the weights in OUT.onnx.data, or after a TFLite file's tables [default: only past 2 GiB]
    #[arg(long, conflicts_with = "asked")]
    external_data: bool,
    /// How many tokens the cache of a language model in TFLite holds [default: 1024, or the model's if that is less]
    #[arg(long, value_name = "TOKENS")]
    pub(crate) context: Option<usize>,
    /// The oldest version of iOS that a Core ML model runs on
    #[arg(long, value_name = "VERSION")]
    ios: Option<u32>,
    /// The least and the greatest value of a free size in a Core ML model. Repeatable
    #[arg(long, value_name = "batch=1:8", value_parser = parse_bound)]
    bound: Vec<(String, (i64, i64))>,
    /// The floats that a Core ML model computes in
    #[arg(long, value_parser = named::<FloatPrecision>(["float16", "float32"]))]
    precision: Option<FloatPrecision>,
    #[command(flatten)]
    pub(crate) app: ForApp,
    #[command(flatten)]
    pub(crate) quantizing: Box<Quantizing>,
}

/// The files that a conversion wrote, and its report.
#[derive(Serialize)]
pub struct Conversion {
    /// The result, as read back. A language model is never held whole, and so is opened from its files.
    #[serde(skip)]
    pub model: Option<Model>,
    pub files: Vec<WrittenFile>,
    pub changes: Vec<Change>,
    pub warnings: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fit: Option<Fit>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub quantization: Option<Report>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub recipe: Option<Recipe>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub language: Option<tensorlathe_language::convert::Report>,
    /// What the result takes on a microcontroller, if it is for one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub memory: Option<Footprint>,
    /// The code that loads the result, if that was asked for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub snippet: Option<String>,
}

impl Converting {
    /// Fails if any option is set, since none applies to a safetensors file.
    pub(crate) fn refuse_for_safetensors(&self) -> Result<()> {
        let Self {
            opset,
            dialect,
            layout,
            profile,
            fuse_lstm,
            external_data,
            context,
            ios,
            bound,
            precision,
            app,
            quantizing,
        } = self;
        let is_set = [
            opset.is_some(),
            dialect.is_some(),
            layout.is_some(),
            profile.is_some(),
            *fuse_lstm,
            *external_data,
            context.is_some(),
            ios.is_some(),
            !bound.is_empty(),
            precision.is_some(),
            app.is_asked(),
            quantizing.is_asked(),
        ];
        if is_set.contains(&true) {
            return Err(Error::bad_option("tensors are written to safetensors as they are, so it takes no options"));
        }
        Ok(())
    }

    /// The options for the format that the output's name asks for.
    pub fn options(&self, output: &Path) -> Result<ConvertOptions> {
        if names_safetensors(output) {
            let message = "only a checkpoint converts to safetensors, since that format holds no graph";
            return Err(Error::bad_option(message).about_file(&output.to_string_lossy()));
        }
        let extension = match output {
            _ if names_folder_or_zip(output) => "onnx".into(),
            _ if names_cpp(output) => "tflite".into(),
            _ => package::zipped_extension(output).unwrap_or_else(|| extension_of(output)),
        };
        let target = TargetListing::for_extension(&extension, self.opset, self.dialect)
            .map_err(|error| error.about_file(&output.to_string_lossy()))?;
        let mut options = ConvertOptions::new(target.format);
        options.opset = self.opset;
        options.dialect = self.dialect.unwrap_or_default();
        options.layout = self.layout;
        options.profile = self.profile;
        options.fuse_lstm = self.fuse_lstm;
        options.external_data = self.external_data;
        options.ios = self.ios;
        options.bounds = self.bound.iter().cloned().collect();
        options.precision = self.precision;
        if names_cpp(output) {
            options.profile.get_or_insert(Profile::Micro);
            options.check_cpp().map_err(|error| error.about_file(&output.to_string_lossy()))?;
        }
        Ok(options)
    }
}

fn parse_bound(text: &str) -> std::result::Result<(String, (i64, i64)), String> {
    let parsed = || {
        let (name, range) = text.rsplit_once('=')?;
        let (least, most) = range.split_once(':')?;
        Some((name.to_string(), (least.trim().parse().ok()?, most.trim().parse().ok()?)))
    };
    parsed().ok_or_else(|| "expected NAME=LEAST:MOST, as in batch=1:8".into())
}

impl Job<'_> {
    /// Writes `model` in the format that the name of `output` asks for, quantized if the options say so.
    pub fn convert(&self, model: &Model, output: &Path, converting: &Converting) -> Result<Conversion> {
        let mut options = converting.options(output)?;
        options.app = converting.app.options(&self.disk)?;
        let mut conversion = match self.language_options(model, output, &options, converting)? {
            Some(options) => self.convert_language(model, output, &options)?,
            None => self.convert_graph(model, output, options, converting)?,
        };
        if let Some(language) = converting.app.snippet {
            match snippet_of(&self.converted_model(&conversion)?, language) {
                Ok(code) => conversion.snippet = Some(code),
                Err(warning) => conversion.warnings.push(warning),
            }
        }
        for warning in &conversion.warnings {
            self.warn(warning);
        }
        Ok(conversion)
    }

    /// The result of a conversion, as a model.
    pub fn converted_model(&self, conversion: &Conversion) -> Result<Model> {
        if let Some(model) = &conversion.model {
            return Ok(model.clone());
        }
        let files = self.disk.model(&conversion.files[0].path, None, &|message| self.warn(message))?;
        Model::open(&files, &OpenOptions::default())
    }

    fn convert_graph(
        &self,
        model: &Model,
        output: &Path,
        mut options: ConvertOptions,
        converting: &Converting,
    ) -> Result<Conversion> {
        let recipe = converting.quantizing.recipe(&self.disk)?;
        // While quantizing, a scaling alone only says how to read the samples.
        if recipe.is_none() || converting.app.is_asked() {
            let images = recipe.as_ref().map(|recipe| recipe.images.clone()).unwrap_or_default();
            options.app.scaling = converting.quantizing.media.scaling(images);
        }
        match recipe {
            Some(_) if options.external_data => {
                Err(Error::bad_option("a quantized model is written as one file, with no external data"))
            }
            Some(mut recipe) => {
                converting.quantizing.undoing.fill_in_target(&recipe, &mut options);
                if options.profile == Some(Profile::EthosU)
                    && let Some(io) = converting.quantizing.integer_ports(recipe.mode)
                {
                    self.warn(
                        "the inputs and outputs are integers, since the Ethos-U has no floats; --io float keeps them",
                    );
                    recipe.io = io;
                }
                self.quantize(model, output, &options, &recipe, &converting.quantizing)
            }
            None => self.convert_unquantized(model, output, &options),
        }
    }

    fn convert_unquantized(&self, model: &Model, output: &Path, options: &ConvertOptions) -> Result<Conversion> {
        let is_folder = package::names_package_folder(output);
        let file = (!is_folder).then_some(output);
        let mut outputs = Outputs::new(&self.disk, file.into_iter().chain(header_of(output).as_deref()))?;
        let output_name = output.file_name().unwrap_or_default().to_string_lossy();
        let mut memory = None;
        // A target may write side files too, which go beside the output. A microcontroller's file comes in one part.
        let mut sink = |name: &str, bytes: &[u8]| {
            if is_folder {
                return package::unpack(&mut outputs, output, bytes);
            }
            memory = firmware::save(&mut outputs, &output.with_file_name(name), options, bytes)?;
            Ok(())
        };
        let (result, changes) = model.convert_into(options, Some(&output_name), &mut sink, &self.progress())?;
        let files = outputs.finish()?;
        let warnings = result.conversion_warnings().to_vec();
        Ok(Conversion {
            fit: result.conversion_fit().cloned(),
            model: Some(result),
            files,
            changes,
            warnings,
            quantization: None,
            recipe: None,
            language: None,
            memory,
            snippet: None,
        })
    }
}
