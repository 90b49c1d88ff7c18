//! Writes a language model for ONNX Runtime and the libraries on top of it, or for LiteRT.
//!
//! - `weights` gives the weights the types that the result is to have.
//! - `onnx` writes a single file or a folder, with the `settings` files that the runtimes read. `archive` zips a folder.
//! - `tflite` writes the signatures that fill and use a fixed cache.

mod archive;
mod onnx;
mod settings;
mod tflite;
mod weights;

use tensorlathe_architectures::Network;
use tensorlathe_core::{ConvertOptions, DType, Format, Model, Result};
use tensorlathe_format::source::Source;
use tensorlathe_vocabulary::Vocabulary;

use crate::folder::vocabulary_of;
pub(crate) use weights::has_kernel;

/// Takes the next bytes of the file of this name.
type Sink<'a> = &'a mut dyn FnMut(&str, &[u8]) -> Result<()>;

/// A sink gets at most this many bytes at a time, since a host may have to copy them.
const PART_BYTES: usize = 1 << 22;

/// What to write.
pub struct Options {
    pub target: ConvertOptions,
    /// The type that all matrices get, which is `float32` or `float16`. Without one they keep theirs.
    pub floats: Option<DType>,
    /// How many tokens a fixed cache holds.
    pub context: Option<usize>,
}

/// What an ONNX result is, by its name.
#[derive(Clone, Copy, PartialEq)]
enum Form {
    File,
    Folder,
    Zip,
}

impl Form {
    fn of(options: &Options, name: &str) -> Self {
        let name = name.to_lowercase();
        match options.target.to {
            Format::Onnx if name.ends_with(".zip") => Self::Zip,
            Format::Onnx if !name.ends_with(".onnx") => Self::Folder,
            _ => Self::File,
        }
    }
}

/// One conversion.
struct Export<'a> {
    /// The source, as the user opened it.
    model: &'a Model,
    /// Its network, with the result's weights.
    network: Network,
    options: &'a Options,
    progress: &'a dyn Fn(f32),
    warnings: Vec<String>,
}

/// Whether the user has left the ports to the conversion.
fn has_usual_ports(model: &Model) -> bool {
    let is_default_entry = model.source.signatures.first().is_none_or(|key| key == Network::DEFAULT_SIGNATURE);
    is_default_entry && model.has_stored_ports() && model.further_entries().is_empty()
}

/// Refuses what [`write`] would, before any weight is rounded.
pub fn check(model: &Model, network: &Network, options: &Options, name: &str) -> Result<()> {
    let is_decoder = network.architecture.is_decoder;
    let suits_folder = has_usual_ports(model) || Form::of(options, name) == Form::File;
    ensure_option!(suits_folder, "the runtimes need a folder's ports as they are; write an .onnx file to change them");
    let Some(context) = options.context else { return Ok(()) };
    ensure_option!(options.target.to == Format::Tflite, "a context is set only for TFLite, whose cache is fixed");
    ensure_option!(
        is_decoder && has_usual_ports(model),
        "a context is for the cache of a decoder's prefill and decode"
    );
    tflite::check_context(network, context)
}

/// Writes the `network` of `model`, whose matrices may have been rounded. Gives the warnings.
///
/// For ONNX, the `name` tells a file from a zip and from a folder. The sink gets a folder's files as `NAME/PATH`.
#[inline(never)]
pub fn write(
    model: &Model,
    network: &Network,
    options: &Options,
    name: &str,
    sink: Sink,
    progress: &dyn Fn(f32),
) -> Result<Vec<String>> {
    let network = weights::typed(network, options)?;
    let warnings = weights::fates_of_blocks(&network, options.target.to);
    let mut export = Export { model, network, options, progress, warnings };
    let in_parts: Sink = &mut |name, bytes| bytes.chunks(PART_BYTES).try_for_each(|part| sink(name, part));
    match Form::of(options, name) {
        Form::File if options.target.to == Format::Tflite => export.tflite(name, in_parts)?,
        Form::File => export.onnx_file(name, in_parts)?,
        Form::Folder => export.onnx_folder(name.trim_end_matches('/'), in_parts)?,
        Form::Zip => archive::zipped(name, in_parts, &mut |folder, sink| export.onnx_folder(folder, sink))?,
    }
    Ok(export.warnings)
}

impl Export<'_> {
    /// A graph of the result's network, with what the reader had to tell of the source.
    fn model_of(&self, source: Source) -> Result<Model> {
        self.model.with_source(Source { warnings: self.model.source.warnings.clone(), ..source })
    }

    /// The result's network with the signatures and the ports that the user chose.
    fn model_as_opened(&self, attached_files: Vec<(String, bytes::Bytes)>) -> Result<Model> {
        let rebuilt = |entry: &Model| {
            let source = self.network.entry(entry.source.signatures.first().map(String::as_str), vec![])?;
            let warnings = entry.source.warnings.clone();
            entry.with_like_source(Source { warnings, attached_files: attached_files.clone(), ..source })
        };
        let further_entries = self.model.further_entries().iter().map(rebuilt).collect::<Result<_>>()?;
        Ok(rebuilt(self.model)?.with_further_entries(further_entries))
    }

    /// The network is still of use without it, so its lack is only a warning.
    fn vocabulary(&mut self) -> Option<Vocabulary> {
        let cause = match vocabulary_of(&self.network) {
            Ok(Some(vocabulary)) => return Some(vocabulary),
            Ok(None) => "the source has none".into(),
            Err(error) => error.to_string(),
        };
        self.warnings.push(format!("the result has no tokenizer: {cause}"));
        None
    }
}
