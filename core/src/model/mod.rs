//! The public face of the crate: a model, and what can be done with it.

pub(crate) mod check;
mod convert;
mod defaults;
mod demands;
mod gradient;
mod losses;
pub mod plan;
pub mod profile;
mod quantize;
mod report;
mod run;
pub(crate) mod sample;
mod stream;

use std::collections::BTreeMap;
use std::sync::Arc;

pub use check::{Check, CheckedRun, Difference, Runtime, Verdict};
pub use convert::{ConvertOptions, Converted, ImageLayout};
pub use plan::Device;
pub use report::{Diagnostic, Report, Severity, Unknown, ValueInfo};
pub use run::{Run, Runner};
use serde::{Deserialize, Serialize};

use crate::files::Files;
use crate::formats::{self, mlir};
use crate::lower::{Decomposition, Lowered, Names, Request, Written, lower};
use crate::source::{Format, Size, Source};
use crate::{Error, Result};

/// Inputs' shapes, by name.
pub(crate) type Shapes = Vec<(String, Vec<Size>)>;

/// How to read a model. The default takes it as it is.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct OpenOptions {
    /// Shapes that replace those of the inputs, by name.
    pub shapes: BTreeMap<String, Vec<Size>>,
    /// The signature to use, where there are several.
    pub signature: Option<String>,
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
        mlir::read_functions(&text).map_err(|error| error.in_file(file))?;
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
    name: String,
    pub(crate) source: Arc<Source>,
    request: Request,
    pub(crate) lowered: Arc<Lowered>,
    /// The layout that a conversion gave its images.
    layout: Option<ImageLayout>,
    pins: BTreeMap<String, Device>,
    conversion_warnings: Vec<String>,
}

impl Model {
    /// Reads the model in `files`, whose format is told by content.
    ///
    /// Ops that are unknown, or whose operands do not fit, do not fail this: [`Model::inspect`] lists them.
    pub fn open(files: &Files, options: &OpenOptions) -> Result<Self> {
        let (name, mut source) = formats::read(files, options.signature.as_deref())?;
        let weights = source.graph.values.iter().filter_map(|value| Some(value.constant.as_ref()?.byte_count()));
        source.size = weights.fold(0, u64::saturating_add).max(files.all().iter().map(|file| file.size()).sum());
        Self::with_options(name, Arc::new(source), options)
    }

    /// The same file under other options, but for the signature.
    #[doc(hidden)]
    pub fn edited(&self, options: &OpenOptions) -> Result<Self> {
        Self::with_options(self.name.clone(), self.source.clone(), options)
    }

    fn with_options(name: String, source: Arc<Source>, options: &OpenOptions) -> Result<Self> {
        let OpenOptions { shapes, inputs, outputs, renames, .. } = options.clone();
        let shapes =
            shapes.into_iter().map(|(name, shape)| (renames.get(&name).cloned().unwrap_or(name), shape)).collect();
        let functions = options.decompositions.iter().map(|text| mlir::read_functions(text));
        let functions = functions.collect::<Result<Vec<_>>>().map_err(|error| error.within("the decompositions"))?;
        let decompositions =
            functions.into_iter().flatten().map(|(name, own)| Decomposition { name, function: own.into() }).collect();
        let request = Request { shapes, inputs, outputs, renames, decompositions, ..Request::default() };
        let model = Self { pins: options.pins.clone(), ..Self::new(name, source, request)? };
        model.check_pins().map(|()| model)
    }

    fn new(name: String, source: Arc<Source>, request: Request) -> Result<Self> {
        let lowered = lower(&source, formats::dialect_of(&source), &request).map_err(|error| error.in_file(&name))?;
        let lowered = Arc::new(lowered);
        Ok(Self { name, source, request, lowered, layout: None, pins: BTreeMap::new(), conversion_warnings: vec![] })
    }

    /// The name of the model's file or folder.
    pub fn name(&self) -> &str {
        &self.name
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
        self.source.format
    }

    /// The same model with one input's shape replaced, or with `None` as the file has it.
    pub fn with_shape(&self, input: &str, shape: Option<Vec<Size>>) -> Result<Self> {
        let mut request = self.request.clone();
        request.shapes.remove(input);
        request.shapes.extend(shape.map(|shape| (input.to_string(), shape)));
        Ok(Self { pins: self.pins.clone(), ..Self::new(self.name.clone(), self.source.clone(), request)? })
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

    /// Lowers the model for running or converting, with `shapes` in place of those it has.
    pub(crate) fn lower_with(&self, shapes: Shapes) -> Result<Lowered> {
        self.lower_keeping(shapes, self.lowered.written.clone())
    }

    fn lower_keeping(&self, shapes: Shapes, written: Written) -> Result<Lowered> {
        let mut request = Request { names: Names::Distinct, written, ..self.request.clone() };
        request.shapes.extend(shapes);
        lower(&self.source, formats::dialect_of(&self.source), &request)
    }

    /// The model's inputs.
    pub fn inputs(&self) -> Vec<ValueInfo> {
        self.ports(&self.lowered.inputs)
    }

    /// The model as MLIR text after the named passes. The dialect is by default the model's own, or else `prim`.
    #[doc(hidden)]
    pub fn after_passes(&self, passes: &[&str], dialect: Option<mlir::Dialect>) -> Result<String> {
        let graph = crate::passes::run(self.lowered.complete_graph()?, passes)?;
        mlir::write(&graph, dialect.unwrap_or(mlir::dialect_of(&self.source)), &Default::default())
    }

    pub(crate) fn cannot_run(&self, error: Error) -> Error {
        error.about_file(&self.name).within(format!("cannot run {}", self.name))
    }

    fn cannot(&self, verb: &str, target: Format, error: Error) -> Error {
        error.about_file(&self.name).within(format!("cannot {verb} {} to {target}", self.name))
    }

    /// Whether a source node is part of the model: all are, unless the graph is cut.
    fn includes(&self, node: usize) -> bool {
        !self.request.is_cut() || self.lowered.needed[node]
    }

    pub(crate) fn shows(&self, node: usize) -> bool {
        self.includes(node) && self.source.graph.nodes[node].role.is_shown()
    }
}
