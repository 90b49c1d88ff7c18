//! What a conversion tells the user that it drops or inflates, whatever the target.

use super::{ConvertOptions, Model};
use crate::formats::{onnx, tf, tflite};
use crate::lower::Lowered;
use crate::passes::Pipeline;
use crate::source::Format;

/// A result may be this many times its source's size before the user hears of it.
const MOST_SILENT_GROWTH: f64 = 1.1;
/// A format's fixed overhead can double a toy model, which is no news.
const LEAST_TOLD_GROWTH_BYTES: u64 = 1024;

impl Model {
    /// For the result of a conversion, what that conversion dropped, inflated or assumed. Other models have none.
    pub fn conversion_warnings(&self) -> &[String] {
        &self.conversion_warnings
    }

    /// Warns of the parts of the source file that the result will lack, and of what lowering assumed.
    pub(super) fn warn_of_dropped_parts(&self, lowered: &Lowered, options: &ConvertOptions, pipeline: &Pipeline) {
        let of_tflite = tflite::losses(&self.source, lowered, &self.kept(options), options.to);
        lowered
            .warning_lines(&self.source)
            .into_iter()
            .chain(of_tflite)
            .chain(tf::dropped_checks(&self.source))
            .for_each(|text| pipeline.warn(text));
        let of_onnx = onnx::Annotations::of(&self.source).lost(options.to == Format::Onnx);
        if !of_onnx.is_empty() {
            pipeline.warn(format!("the result leaves out these parts of the ONNX file: {}", of_onnx.join(", ")));
        }
        if let [converted, others @ ..] = &self.source.signatures[..]
            && !others.is_empty()
        {
            pipeline.warn(format!(
                "only the signature \"{converted}\" is converted, and not [{}]; convert each on its own by choosing it",
                others.join(", ")
            ));
        }
    }

    pub(super) fn warn_of_growth(&self, result_bytes: u64, pipeline: &Pipeline) {
        let source_bytes = self.source.file_bytes;
        let growth = result_bytes as f64 / source_bytes as f64;
        if growth > MOST_SILENT_GROWTH && result_bytes >= source_bytes + LEAST_TOLD_GROWTH_BYTES {
            pipeline.warn(format!(
                "the result is {growth:.2} times the size of its source: {result_bytes} bytes against {source_bytes}"
            ));
        }
    }
}
