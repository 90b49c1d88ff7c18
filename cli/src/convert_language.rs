//! Converts a language model: to GGUF, or with its weights rounded to ONNX or TFLite.

use std::path::Path;

use tensorlathe_core::{ConvertOptions, Error, Files, Model, Result};
use tensorlathe_language::convert::{self, Options, Precision, Report, TypeShare};

use crate::convert::Conversion;
use crate::job::Job;
use crate::outputs::Outputs;
use crate::quantize::Quantizing;
use crate::text::table;

/// The extensions of files that hold samples of a graph's inputs, and not text.
const SAMPLE_FILES: [&str; 4] = ["npz", "npy", "tfrecord", "tfrecords"];

fn holds_samples(data: &Files) -> bool {
    data.all().iter().any(|file| SAMPLE_FILES.contains(&file.extension().as_str()))
}

impl Job<'_> {
    /// The options of a language model's conversion, or `None` if this one is that of any graph.
    pub(crate) fn language_options(
        &self,
        model: &Model,
        target: &ConvertOptions,
        quantizing: &Quantizing,
    ) -> Result<Option<Options>> {
        let is_only_way = !target.to.takes_graphs();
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
            let occasion = if is_only_way { format!("for {}", target.to) } else { "with calibration text".into() };
            let message = format!("{option} cannot be used {occasion}; the types are {}", names.join(", "));
            return Err(Error::bad_option(message));
        }
        let mut options = Options::new(target.to);
        options.target = target.clone();
        options.precision = quantizing.precision();
        options.block_size = quantizing.block_size;
        options.calibration = calibration;
        Ok(Some(options))
    }

    pub(crate) fn convert_language(&self, model: &Model, output: &Path, options: &Options) -> Result<Conversion> {
        let mut outputs = Outputs::new(&self.disk, [output])?;
        let output_name = output.file_name().unwrap_or_default().to_string_lossy();
        let mut sink = |name: &str, bytes: &[u8]| outputs.append(&output.with_file_name(name), bytes);
        let report = convert::convert(model, options, &output_name, &mut sink, &self.progress())?;
        Ok(Conversion {
            model: None,
            files: outputs.finish()?,
            changes: vec![],
            warnings: report.warnings.clone(),
            quantization: None,
            recipe: None,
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
