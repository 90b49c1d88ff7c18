//! Converts a language model: to GGUF, or with its weights rounded to ONNX or TFLite.

use std::path::Path;

use tensorlathe_core::{ConvertOptions, Error, Files, Model, Result};
use tensorlathe_language::convert::{self, Options, Precision, Report, TypeShare};

use crate::convert::{Conversion, Converting};
use crate::disk::{extension_of, failed};
use crate::job::Job;
use crate::outputs::Outputs;
use crate::text::table;

/// The extensions of files that hold samples of a graph's inputs, and not text.
const SAMPLE_FILES: [&str; 4] = ["npz", "npy", "tfrecord", "tfrecords"];

fn holds_samples(data: &Files) -> bool {
    data.all().iter().any(|file| SAMPLE_FILES.contains(&file.extension().as_str()))
}

fn names_folder(output: &Path) -> bool {
    output.extension().is_none() || output.to_string_lossy().ends_with(std::path::is_separator)
}

/// Whether an output is the folder that onnxruntime-genai and transformers.js load, or a zip of that.
pub(crate) fn names_folder_or_zip(output: &Path) -> bool {
    (names_folder(output) || extension_of(output) == "zip") && crate::package::zipped_extension(output).is_none()
}

impl Job<'_> {
    /// The options of a language model's conversion, or `None` if this one is that of any graph.
    pub(crate) fn language_options(
        &self,
        model: &Model,
        output: &Path,
        target: &ConvertOptions,
        Converting { quantizing, context, .. }: &Converting,
    ) -> Result<Option<Options>> {
        let is_folder = names_folder_or_zip(output);
        if is_folder && !convert::can_convert(model, target.to) {
            let message = "only a language model is written as a folder or a zip; the name of any other output must end \
                in its format's extension, such as .onnx or .tflite";
            return Err(Error::bad_option(message).about_file(&output.to_string_lossy()));
        }
        if context.is_some() && !convert::can_convert(model, target.to) {
            return Err(Error::bad_option("a context is for a language model that goes to TFLite"));
        }
        let is_only_way = !target.to.takes_graphs() || is_folder || context.is_some();
        if !is_only_way && !convert::can_convert(model, target.to) {
            return Ok(None);
        }
        let calibration = self.calibration_data(&quantizing.calibration)?;
        let has_text = calibration.as_ref().is_some_and(|data| !holds_samples(data));
        let graph_option = quantizing.option_for_graphs();
        let is_usual = convert::applies(model, target.to) && graph_option.is_none() && calibration.is_none();
        if !(is_only_way || has_text || is_usual || quantizing.names_language_type()) {
            return Ok(None);
        }
        if let Some(option) = graph_option {
            let names = Vec::from_iter(Precision::offered(target.to).iter().map(|precision| precision.name()));
            let occasion = match context {
                _ if is_folder => "for a folder".into(),
                Some(_) => "with a context".into(),
                None if is_only_way => format!("for {}", target.to),
                None => "with calibration text".into(),
            };
            let message = format!("{option} cannot be used {occasion}; the types are {}", names.join(", "));
            return Err(Error::bad_option(message));
        }
        let mut options = Options::new(target.to);
        options.target = target.clone();
        options.precision = quantizing.precision();
        options.block_size = quantizing.block_size;
        options.calibration = calibration;
        options.context = *context;
        Ok(Some(options))
    }

    pub(crate) fn convert_language(&self, model: &Model, output: &Path, options: &Options) -> Result<Conversion> {
        let is_folder = names_folder(output);
        // A path such as `..` does not end in its folder's name.
        let output = match output.file_name() {
            Some(_) => output.to_path_buf(),
            None => output.canonicalize().map_err(|error| failed(output, error))?,
        };
        let config = output.join("config.json");
        let planned = if is_folder { output.is_dir().then_some(config.as_path()) } else { Some(output.as_path()) };
        let mut outputs = Outputs::new(&self.disk, planned)?;
        let name = output.file_name().unwrap_or_default().to_string_lossy();
        let output_name = if is_folder { format!("{name}/") } else { name.into() };
        let root = output.parent().unwrap_or(&output);
        let mut sink = |path: &str, bytes: &[u8]| outputs.append_under(root, path, bytes);
        let report = convert::convert(model, options, &output_name, &mut sink, &self.progress())?;
        Ok(Conversion {
            memory: None,
            model: None,
            fit: None,
            files: outputs.finish()?,
            changes: vec![],
            warnings: report.warnings.clone(),
            quantization: None,
            recipe: None,
            snippet: None,
            language: Some(report),
        })
    }
}

pub fn report_text(report: &Report) -> String {
    let Report { source_bytes, result_bytes, parameters, calibration_tokens, .. } = *report;
    let bits = 8.0 * result_bytes as f64 / parameters as f64;
    let mut text = format!("{source_bytes} bytes became {result_bytes}, which is {bits:.2} bits for each parameter\n");
    if calibration_tokens > 0 {
        text += &format!("Calibrated on {calibration_tokens} tokens\n");
    }
    let row_of = |TypeShare { name, tensors, bytes }: &TypeShare| (name.clone(), format!("{tensors:4} {bytes:12}"));
    text + &table("Tensors and bytes of each type", report.types.iter().map(row_of).collect())
}
