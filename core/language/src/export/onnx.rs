//! Writes a network as one ONNX file, or as a folder that onnxruntime-genai and transformers.js load.

use tensorlathe_architectures::{Cache, Interface};
use tensorlathe_core::{DType, Model, Result};

use super::settings::{Settings, Stored};
use super::{Export, Sink, has_usual_ports};

/// The one op that lets the past and the present share their memory.
const GROUPED_ATTENTION: &str = "com.microsoft.GroupQueryAttention";

impl Export<'_> {
    fn usual_onnx_model(&self) -> Result<Model> {
        self.model_of(self.network.source(Interface { cache: Cache::Roomy, ..Interface::WITH_CACHE })?)
    }

    pub(super) fn onnx_file(&mut self, name: &str, sink: Sink) -> Result<()> {
        let model = if has_usual_ports(self.model) { self.usual_onnx_model()? } else { self.model_as_opened(vec![])? };
        self.warnings.extend(model.stream_into(&self.options.target, name, false, sink, self.progress)?.warnings);
        self.warnings.push("an ONNX file holds no tokenizer; a folder or a .zip as the output gets one".into());
        Ok(())
    }

    pub(super) fn onnx_folder(&mut self, folder: &str, sink: Sink) -> Result<()> {
        let vocabulary = self.vocabulary();
        let (dtype, name) = self.dtype_and_file_name();
        let model = self.usual_onnx_model()?;
        let settings = Settings::new(&self.network, vocabulary.as_ref())?;
        let in_subfolder: Sink = &mut |name, bytes| sink(&format!("{folder}/onnx/{name}"), bytes);
        let result = model.stream_into(&self.options.target, name, true, in_subfolder, self.progress)?;
        let shares_cache = result.ops.contains(GROUPED_ATTENTION);
        let files = settings.for_onnx(&Stored { dtype, name, data_files: result.data_files, shares_cache });
        self.warnings.extend(result.warnings);
        files.iter().try_for_each(|(name, bytes)| sink(&format!("{folder}/{name}"), bytes))
    }

    /// What transformers.js calls the precision of most weights, and the file that it then looks for.
    fn dtype_and_file_name(&self) -> (&'static str, &'static str) {
        let count_with = |bits: Option<usize>| -> u64 {
            let weights = self.network.weights.values().map(|weight| &weight.values);
            let alike = weights.filter(|values| values.blocks().map(|blocks| blocks.matrix.bits.max(4)) == bits);
            alike.map(|values| values.count()).sum()
        };
        match [Some(4), Some(8), None].into_iter().max_by_key(|&bits| count_with(bits)).flatten() {
            Some(4) => ("q4", "model_q4.onnx"),
            Some(_) => ("q8", "model_quantized.onnx"),
            None if self.options.floats == Some(DType::F16) => ("fp16", "model_fp16.onnx"),
            None => ("fp32", "model.onnx"),
        }
    }
}
