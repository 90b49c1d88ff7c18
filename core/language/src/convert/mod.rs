//! Converts a language model: rounds its weights, and writes them as GGUF, ONNX or TFLite.

mod precision;

pub use precision::Precision;
use serde::{Deserialize, Serialize};
use tensorlathe_architectures::Network;
use tensorlathe_core::{ConvertOptions, DType, Files, Format, Model, Result};
use tensorlathe_gguf::{Layout, Request, Storage, network_of};
use tensorlathe_quantize::BLOCK_SIZES;

use crate::export;
use crate::round::{Calibration, Calibrator, Form, Forms, integer_forms};

const USUAL_BLOCK_SIZE: usize = 32;
/// A result may be this many times its source's size before the user hears of it.
const MOST_SILENT_GROWTH: f64 = 1.1;
/// The share of a conversion to ONNX or TFLite that is spent on rounding, with calibration and without.
const CALIBRATING_SHARE: f32 = 0.95;
const ROUNDING_SHARE: f32 = 0.6;

/// Takes the next bytes of the file of this name.
pub type Sink<'a> = &'a mut dyn FnMut(&str, &[u8]) -> Result<()>;

/// What to convert a language model to.
#[derive(Clone)]
pub struct Options {
    pub target: ConvertOptions,
    /// With none, each weight keeps its type as far as the target has that.
    pub precision: Option<Precision>,
    /// How many weights share a scale in ONNX and TFLite.
    pub block_size: Option<usize>,
    /// Files of text, or archives of such, on which rounding makes up for its error.
    pub calibration: Option<Files>,
    /// How many tokens TFLite's cache has room for.
    pub context: Option<usize>,
}

/// What a conversion wrote.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Report {
    /// The names that the sink was given, in their order.
    pub files: Vec<String>,
    pub precision: Option<Precision>,
    pub source_bytes: u64,
    pub result_bytes: u64,
    pub parameters: u64,
    pub calibration_tokens: usize,
    /// The types of the weights, with the largest share first. Only GGUF and rounded results list them.
    pub types: Vec<TypeShare>,
    pub warnings: Vec<String>,
}

/// The tensors of one type.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TypeShare {
    pub name: String,
    pub tensors: usize,
    pub bytes: u64,
}

impl Options {
    pub fn new(to: Format) -> Self {
        Self { target: ConvertOptions::new(to), precision: None, block_size: None, calibration: None, context: None }
    }

    /// Refuses options that do not go together, whatever the model.
    pub fn check(&self) -> Result<()> {
        let to = self.target.to;
        let offered = Precision::offered(to);
        ensure_option!(!offered.is_empty(), "language models are quantized and calibrated for GGUF, ONNX and TFLite");
        if let Some(precision) = self.precision.filter(|precision| !offered.contains(precision)) {
            let names = Vec::from_iter(offered.iter().map(|precision| precision.name())).join(", ");
            return Err(bad_option!("{to} has no {}; its types are {names}", precision.name()));
        }
        if let Some(block_size) = self.block_size {
            let has_blocks = self.precision.and_then(Precision::integer_bits).is_some();
            ensure_option!(has_blocks, "a block size is for int4 and int8-weights");
            ensure_option!(BLOCK_SIZES.contains(&block_size), "the block size must be 16, 32, 64, 128 or 256");
        }
        let is_rounded = self.precision.is_some_and(Precision::is_rounded);
        ensure_option!(is_rounded || self.calibration.is_none(), "calibration is for weights of 8 bits or fewer");
        ensure_option!(self.target.profile.is_none(), "a language model is not converted for a device's profile");
        let ConvertOptions { fuse_lstm, external_data, .. } = self.target;
        ensure_option!(to != Format::Gguf || self.context.is_none(), "llama.cpp is given its context when it runs");
        ensure_option!(to != Format::Gguf || !(fuse_lstm || external_data), "GGUF has no LSTM and no external data");
        Ok(())
    }
}

impl Report {
    fn count(&mut self, name: &str, bytes: u64) {
        match self.types.iter_mut().find(|share| share.name == name) {
            Some(share) => {
                share.tensors += 1;
                share.bytes += bytes;
            }
            None => self.types.push(TypeShare { name: name.into(), tensors: 1, bytes }),
        }
    }
}

/// Whether a model is a network that [`convert`] can write in this format.
pub fn can_convert(model: &Model, to: Format) -> bool {
    model.source.extras::<Network>().is_some() && !Precision::offered(to).is_empty()
}

/// Whether [`convert`] is the usual way to this format for this model. For GGUF it is the only one.
pub fn applies(model: &Model, to: Format) -> bool {
    let is_decoder = model.source.extras::<Network>().is_some_and(|network| network.architecture.is_decoder);
    to == Format::Gguf || (is_decoder && can_convert(model, to) && model.has_stored_ports())
}

/// Hands the result to `sink` in parts, one file after the other. `name` is that of the result.
///
/// What follows from the model's settings is refused before the first part. After any error, the parts are of no use.
#[inline(never)]
pub fn convert(model: &Model, options: &Options, name: &str, sink: Sink, progress: &dyn Fn(f32)) -> Result<Report> {
    let mut files: Vec<String> = vec![];
    let mut result_bytes = 0;
    let counting_sink: Sink = &mut |file, bytes| {
        if files.last().is_none_or(|last| last != file) {
            files.push(file.into());
        }
        result_bytes += bytes.len() as u64;
        sink(file, bytes)
    };
    let to = options.target.to;
    let mut job = Job { model, options, name, progress, report: Report::default() };
    let failed = |error| model.cannot("convert", to, error);
    options.check().map_err(failed)?;
    let network = network_of(&model.source).map_err(failed)?;
    match to {
        Format::Gguf => job.write_gguf(network, counting_sink).map_err(failed)?,
        _ => job.write_graph(network, counting_sink)?,
    }
    job.report.types.sort_by_key(|share| std::cmp::Reverse(share.bytes));
    let source_bytes = model.source.file_bytes;
    let parameters = network.parameters();
    Ok(Report { files, precision: options.precision, source_bytes, result_bytes, parameters, ..job.report })
}

/// One conversion.
struct Job<'a> {
    model: &'a Model,
    options: &'a Options,
    name: &'a str,
    progress: &'a dyn Fn(f32),
    report: Report,
}

impl Job<'_> {
    fn calibration(&self, network: &Network) -> Result<Option<Calibration>> {
        self.options.calibration.as_ref().map(|files| Calibration::read(files, network)).transpose()
    }

    /// Takes note of what a calibrator used, and of what it has to tell.
    fn note(&mut self, calibrator: Option<Calibrator>) {
        if let Some(calibrator) = calibrator {
            self.report.calibration_tokens = calibrator.tokens();
            self.report.warnings.extend(calibrator.warnings);
        }
    }

    #[inline(never)]
    fn write_gguf(&mut self, network: &Network, sink: Sink) -> Result<()> {
        self.model.refuse_changed_ports(&self.options.target)?;
        let calibration = self.calibration(network)?;
        let request = Request {
            name: self.model.name(),
            file_type: self.options.precision.and_then(Precision::file_type),
            calibration: calibration.as_ref().map(|calibration| calibration.fingerprint),
        };
        let layout = Layout::new(network, &request)?;
        let size = layout.size();
        let Layout { network, header, tensors, warnings } = layout;
        self.report.warnings = [self.model.source.warnings.clone(), warnings].concat();
        self.report.warnings.dedup();
        let source_bytes = self.model.source.file_bytes;
        if size as f64 > MOST_SILENT_GROWTH * source_bytes as f64 {
            self.report
                .warnings
                .push(format!("the result is larger than its source: {size} bytes against {source_bytes}"));
        }

        let mut forms = Forms::new();
        for tensor in tensors.iter().filter(|tensor| !tensor.is_copied()) {
            if let (Some(place), Storage::Blocks(block_type)) = (tensor.place, tensor.storage) {
                forms.insert(place, Form::Ggml(block_type));
            }
        }
        let progress = self.progress;
        let new_calibrator = |calibration| Calibrator::new(self.model, &network, &forms, calibration, progress);
        let mut calibrator = calibration.map(new_calibrator).transpose()?;
        let tells_progress = calibrator.is_none();
        let mut written = 0;
        let mut put = |bytes: &[u8]| {
            written += bytes.len() as u64;
            if tells_progress {
                progress(written as f32 / size as f32);
            }
            sink(self.name, bytes)
        };
        put(&header)?;
        for mut tensor in tensors {
            if let (Some(place), Some(calibrator)) = (tensor.place, &mut calibrator) {
                tensor.weight = calibrator.take(place)?.unwrap_or(tensor.weight);
            }
            tensor.write(&mut put)?;
            self.report.count(tensor.storage.name(), tensor.bytes());
        }
        self.note(calibrator);
        progress(1.0);
        Ok(())
    }

    #[inline(never)]
    fn write_graph(&mut self, network: &Network, sink: Sink) -> Result<()> {
        let Self { model, options, name, progress, .. } = *self;
        let failed = |error| model.cannot("convert", options.target.to, error);
        let floats = match options.precision {
            Some(Precision::F32) => Some(DType::F32),
            Some(Precision::F16) => Some(DType::F16),
            _ => None,
        };
        let export_options = export::Options { target: options.target.clone(), floats, context: options.context };
        export::check(model, network, &export_options, name).map_err(failed)?;
        let (network, share) = match options.precision.and_then(Precision::integer_bits) {
            Some(bits) => {
                let share = if options.calibration.is_some() { CALIBRATING_SHARE } else { ROUNDING_SHARE };
                (self.rounded(network, bits, &|done| progress(share * done)).map_err(failed)?, share)
            }
            None => (network.clone(), 0.0),
        };
        let progress = &|done: f32| progress(share + (1.0 - share) * done);
        self.report.warnings.extend(export::write(model, &network, &export_options, name, sink, progress)?);
        Ok(())
    }

    /// The network with its matrices as integers in the target's blocks.
    fn rounded(&mut self, network: &Network, bits: usize, progress: &dyn Fn(f32)) -> Result<Network> {
        let calibration = self.calibration(network)?;
        let block_size = self.options.block_size.unwrap_or(USUAL_BLOCK_SIZE);
        let (forms, warnings) = integer_forms(network, self.options.target.to, bits, block_size)?;
        self.report.warnings.extend(warnings);
        let new_calibrator = |calibration| Calibrator::new(self.model, network, &forms, calibration, progress);
        let mut calibrator = calibration.map(new_calibrator).transpose()?;
        let mut rounded = network.clone();
        for (position, (&place, form)) in forms.iter().enumerate() {
            let calibrated = match &mut calibrator {
                Some(calibrator) => calibrator.take(place)?,
                None => {
                    progress(position as f32 / forms.len() as f32);
                    None
                }
            };
            rounded.weights.insert(place, calibrated.map_or_else(|| form.round(&network.weights[&place], None), Ok)?);
        }
        self.note(calibrator);
        for (place, weight) in &rounded.weights {
            let name = match (forms.get(place), &weight.entry) {
                (Some(form), _) => form.name(),
                (None, Some(entry)) if entry.is_in_blocks() => entry.dtype,
                (None, _) => "float",
            };
            self.report.count(name, weight.values.stored_bytes());
        }
        Ok(rounded)
    }
}
