//! The public face of the crate: a model, and what can be done with it.

mod demands;
mod entries;
mod fit;
mod gradient;
mod input_types;
mod journal;
mod named_sizes;
pub mod plan;
pub mod profile;
mod report;
mod run;
mod run_integers;
mod run_steps;
pub mod sample;
mod sample_strings;
mod scaling;
mod scaling_hint;
mod snippets;
mod stored_inputs;
pub mod trace;

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tensorlathe_files::Files;
use tensorlathe_format::app::PictureScaling;
use tensorlathe_format::lower::{Dialect, Lowered, Names, Request, Written, lower};
use tensorlathe_format::source::{Port, Size, Source};
use tensorlathe_format::{ImageLayout, Module};
use tensorlathe_ir::{DType, Error, Result};

use crate::formats::{self, Bundle, Format, Opened};
pub use fit::{Fit, Misfit};
pub use plan::Device;
pub use report::{Diagnostic, Report, Severity, Unknown, ValueInfo};
pub use run::{Run, Runner};

/// Inputs' shapes, by name.
pub(crate) type Shapes = Vec<(String, Vec<Size>)>;

/// How to read a model. The default takes it as it is.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct OpenOptions {
    /// Shapes that replace those of the inputs, by name.
    pub shapes: BTreeMap<String, Vec<Size>>,
    /// Sizes for free dimensions, in every input that has them, by the names that the report shows once `shapes` is
    /// applied. `batch` also stands for each first axis that the file leaves unnamed.
    pub dims: BTreeMap<String, i64>,
    /// Element types that replace those of the inputs, by name.
    pub dtypes: BTreeMap<String, DType>,
    /// The model to use in a bundle of several, such as MediaPipe's `.task`, by its path there. The default is the first.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub member: Option<String>,
    /// The signature to use, where there are several.
    pub signature: Option<String>,
    /// Signatures that a conversion writes with that one, over shared weights and variables. Only TFLite holds several.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub further_signatures: Vec<String>,
    /// Whether those are all the others.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub all_signatures: bool,
    /// Tensors to make inputs of, cutting off what comes before them.
    pub inputs: Vec<String>,
    /// Tensors to make the outputs.
    pub outputs: Vec<String>,
    /// New names for inputs and outputs. The other options go by the old names.
    pub renames: BTreeMap<String, String>,
    /// MLIR texts. Each function in them stands for the op of its name, if that op is not supported.
    pub decompositions: Vec<String>,
    /// The devices that nodes run on when there is a GPU, by their names or their name scopes.
    pub pins: BTreeMap<String, Device>,
}

impl OpenOptions {
    /// Adds to `decompositions`, and names the file if its text is wrong.
    #[doc(hidden)]
    pub fn add_decomposition(&mut self, file: &str, text: String) -> Result<()> {
        formats::decompositions(&text).map_err(|error| error.in_file(file))?;
        self.decompositions.push(text);
        Ok(())
    }

    /// The name that a port had before it was renamed.
    #[doc(hidden)]
    pub fn old_name<'a>(&'a self, name: &'a str) -> &'a str {
        self.renames.iter().find(|(_, new)| *new == name).map_or(name, |(old, _)| old)
    }
}

/// A model that has been read, with its shapes inferred. Clones are cheap.
#[derive(Clone)]
pub struct Model {
    pub(crate) name: String,
    pub(crate) format: Format,
    #[doc(hidden)]
    pub module: Arc<Module>,
    /// The module's entry that this model is.
    #[doc(hidden)]
    pub source: Arc<Source>,
    /// How the source was lowered: the shapes, types, cuts and renames that the user chose.
    pub(crate) request: Request,
    /// The source as primitives, with the inferred type of each of its values.
    #[doc(hidden)]
    pub lowered: Arc<Lowered>,
    /// The layout that a conversion gave its images.
    pub(crate) layout: Option<ImageLayout>,
    /// The scaling of pictures that a conversion put into it.
    pub(crate) scaling_inside: Option<PictureScaling>,
    pub(crate) pins: BTreeMap<String, Device>,
    pub(crate) conversion_warnings: Vec<String>,
    pub(crate) conversion_fit: Option<Arc<Fit>>,
    /// The entries that a conversion writes with this one.
    pub(crate) further_entries: Vec<Model>,
    /// The bundle that it is a member of.
    pub(crate) bundle: Option<Arc<Bundle>>,
}

impl Model {
    /// Reads the model in `files`, whose format is told by content.
    ///
    /// Ops that are unknown, or whose operands do not fit, do not fail this: [`Model::inspect`] lists them.
    pub fn open(files: &Files, options: &OpenOptions) -> Result<Self> {
        Self::of_opened(formats::open(files, options.member.as_deref(), options.signature.as_deref())?, options)
    }

    fn of_opened(Opened { name, module, entry, bundle }: Opened, options: &OpenOptions) -> Result<Self> {
        Ok(Self { bundle: bundle.map(Arc::new), ..Self::with_options(name, Arc::new(module), entry, options)? })
    }

    /// The same files under other options. With no signature among them, the entry stays the same.
    #[doc(hidden)]
    pub fn edited(&self, options: &OpenOptions) -> Result<Self> {
        if let Some(bundle) = &self.bundle {
            let wanted = bundle.at(options.member.as_deref())?;
            if wanted.open_member().path != bundle.open_member().path {
                return Self::of_opened(formats::open_member(wanted, options.signature.as_deref())?, options);
            }
        }
        let source = match &options.signature {
            Some(signature) => self.module.entry(signature)?,
            None => self.source.clone(),
        };
        let edited = Self::with_options(self.name.clone(), self.module.clone(), source, options)?;
        Ok(Self { bundle: self.bundle.clone(), ..edited })
    }

    fn with_options(name: String, module: Arc<Module>, source: Arc<Source>, options: &OpenOptions) -> Result<Self> {
        if options.all_signatures || !options.further_signatures.is_empty() {
            return Self::with_several_entries(&name, &module, &source, options);
        }
        let OpenOptions { shapes, dtypes, inputs, outputs, renames, pins, .. } = options.clone();
        // The options go by the old names, but a request's shapes and types go by the new ones.
        let new_name = |name: String| renames.get(&name).cloned().unwrap_or(name);
        let shapes = shapes.into_iter().map(|(name, shape)| (new_name(name), shape)).collect();
        let mut renamed_dtypes = BTreeMap::new();
        for (name, dtype) in dtypes {
            renamed_dtypes.insert(new_name(name), dtype);
        }
        let dtypes = renamed_dtypes;
        let mut decompositions = Vec::new();
        for text in &options.decompositions {
            decompositions.extend(formats::decompositions(text).map_err(|error| error.within("the decompositions"))?);
        }
        let request = Request { shapes, dtypes, inputs, outputs, renames, decompositions, ..Request::default() };
        let mut model = Self::new(name, module, source, request)?;
        if !options.dtypes.is_empty() || !model.untyped_inputs().is_empty() {
            model = model.with_settled_dtypes()?;
        }
        if !options.dims.is_empty() {
            model = model.with_named_sizes(&options.dims)?;
        }
        model.pins = pins;
        model.check_pins()?;
        Ok(model)
    }

    fn new(name: String, module: Arc<Module>, source: Arc<Source>, request: Request) -> Result<Self> {
        let lowered = lower(&source, module.reader.dialect(&source), &request).map_err(|error| error.in_file(&name))?;
        Ok(Self {
            name,
            format: Format::with_id(source.format)?,
            module,
            source,
            request,
            lowered: Arc::new(lowered),
            layout: None,
            scaling_inside: None,
            pins: BTreeMap::new(),
            conversion_warnings: vec![],
            conversion_fit: None,
            further_entries: vec![],
            bundle: None,
        })
    }

    /// The inputs whose element type is not known.
    fn untyped_inputs(&self) -> Vec<&Port> {
        self.lowered.inputs.iter().filter(|port| self.lowered.values[port.value.0].dtype.is_none()).collect()
    }

    /// The same entry, lowered as `request` says. It has no pins.
    pub(crate) fn relowered(&self, request: Request) -> Result<Self> {
        Self::new(self.name.clone(), self.module.clone(), self.source.clone(), request)
    }

    /// Another graph of the same files, such as a language model's with other outputs or with its weights rounded.
    #[doc(hidden)]
    pub fn with_source(&self, source: Source) -> Result<Self> {
        let source = Source { size: self.source.size, file_bytes: self.source.file_bytes, ..source };
        Self::new(self.name.clone(), self.module.clone(), Arc::new(source), Request::default())
    }

    /// Like [`Model::with_source`] for a graph with the same ports, which keep the shapes and names that were chosen.
    #[doc(hidden)]
    pub fn with_like_source(&self, source: Source) -> Result<Self> {
        self.with_source(source)?.relowered(self.request.clone())
    }

    /// Whether its inputs and outputs have the shapes, the types and the names that its file gives them.
    #[doc(hidden)]
    pub fn has_stored_ports(&self) -> bool {
        let Request { shapes, fixed_sizes, dtypes, renames, probe, .. } = &self.request;
        let has_stored_types = shapes.is_empty() && fixed_sizes.is_empty() && dtypes.is_empty();
        has_stored_types && renames.is_empty() && probe.is_none() && !self.request.is_cut()
    }

    /// A file that lies inside the model's, such as the tokenizer of a language model in TFLite.
    #[doc(hidden)]
    pub fn attached_file(&self, name: &str) -> Option<bytes::Bytes> {
        self.source.attached_files.iter().find(|(other, _)| other == name).map(|(_, bytes)| bytes.clone())
    }

    /// The rules that lower its ops.
    #[doc(hidden)]
    pub fn dialect(&self) -> &'static Dialect {
        self.module.reader.dialect(&self.source)
    }

    /// The name of the model's file or folder.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The key of its signature.
    pub(crate) fn key(&self) -> &str {
        self.source.signatures.first().map_or("", String::as_str)
    }

    /// The bytes of its files, or of its weights if those are more.
    #[doc(hidden)]
    pub fn size(&self) -> u64 {
        self.source.size
    }

    /// Whether every node that the outputs need has been lowered.
    #[doc(hidden)]
    pub fn is_complete(&self) -> bool {
        self.lowered.complete_graph().is_ok()
    }

    /// The format that it was read from.
    pub fn format(&self) -> Format {
        self.format
    }

    /// The same model with one input's shape replaced, or with `None` as the file has it.
    pub fn with_shape(&self, input: &str, shape: Option<Vec<Size>>) -> Result<Self> {
        let mut request = self.request.clone();
        request.shapes.remove(input);
        let port = self.lowered.inputs.iter().find(|port| port.name == input);
        request.fixed_sizes.retain(|fixed| port.is_none_or(|port| port.value != fixed.input));
        request.shapes.extend(shape.map(|shape| (input.to_string(), shape)));
        Ok(Self { pins: self.pins.clone(), further_entries: self.further_entries.clone(), ..self.relowered(request)? })
    }

    /// The same model, under the name of the file that it has been saved as.
    #[doc(hidden)]
    pub fn saved_as(self, name: &str) -> Self {
        Self { name: name.into(), ..self }
    }

    /// Tells [`Model::compare`] that this file was converted with `layout`.
    #[doc(hidden)]
    pub fn converted_with(self, layout: Option<ImageLayout>) -> Self {
        Self { layout, ..self }
    }

    /// Tells [`Model::compare`] that this file takes a picture's levels, where its source takes them scaled so.
    #[doc(hidden)]
    pub fn scaling_inside(self, scaling_inside: Option<PictureScaling>) -> Self {
        Self { scaling_inside, ..self }
    }

    /// Lowers the model for running or converting, with `shapes` in place of those it has.
    #[doc(hidden)]
    pub fn lower_with(&self, shapes: Shapes) -> Result<Lowered> {
        self.lower_keeping(shapes, self.lowered.written.clone())
    }

    /// Like [`Model::lower_with`], where `written` tells which variables the model is known to write.
    pub(crate) fn lower_keeping(&self, shapes: Shapes, written: Written) -> Result<Lowered> {
        let mut request = Request { names: Names::Distinct, written, ..self.request.clone() };
        request.shapes.extend(shapes);
        lower(&self.source, self.dialect(), &request)
    }

    /// The model's inputs.
    pub fn inputs(&self) -> Vec<ValueInfo> {
        self.ports(&self.lowered.inputs)
    }

    /// Words `error` as a failure to run this model.
    #[doc(hidden)]
    pub fn cannot_run(&self, error: Error) -> Error {
        error.about_file(&self.name).within(format!("cannot run {}", self.name))
    }

    /// Words `error` as a failure to convert or quantize this model, whichever `verb` says.
    #[doc(hidden)]
    pub fn cannot(&self, verb: &str, target: Format, error: Error) -> Error {
        error.about_file(&self.name).within(format!("cannot {verb} {} to {target}", self.name))
    }

    /// Whether a source node is part of the model: all are, unless the graph is cut.
    pub(crate) fn includes(&self, node: usize) -> bool {
        !self.request.is_cut() || self.lowered.needed[node]
    }

    /// Whether a source node is listed in reports and drawn in the graph.
    #[doc(hidden)]
    pub fn shows(&self, node: usize) -> bool {
        self.includes(node) && self.source.graph.nodes[node].role.is_shown()
    }
}
