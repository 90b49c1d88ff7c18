//! Converts a model: lowers it, has the target raise and write it, and reads the result back.
//!
//! This file has the steps that all conversions share. `stream` writes a result in parts, and `quantize` quantizes it
//! first. `entries` writes several signatures together. `defaults` and `losses` deal with what a result cannot hold.
//! `app` makes a result ready for an app, and `fixed_sizes` and `fit` for a device. `ending` leaves a last op to
//! the target, and `strings` refuses strings for a target that has none.

mod app;
mod defaults;
mod ending;
mod entries;
mod firmware;
mod fit;
mod fixed_sizes;
mod losses;
mod origins;
mod quantize;
mod stream;
mod strings;

use std::collections::BTreeMap;

use bytes::Bytes;
use tensorlathe_files::{Files, zip_in_place};
use tensorlathe_format::app::AppOptions;
use tensorlathe_format::draft::Draft;
use tensorlathe_format::lower::Lowered;
use tensorlathe_format::source::ValueId;
use tensorlathe_format::{
    Conversion, FloatPrecision, ImageLayout, Profile, Target, TargetOptions, TextDialect as Dialect,
};
use tensorlathe_ir::refusal::Obstacle;
use tensorlathe_ir::{DType, ErrorKind, Graph, Port, Result, verify};
use tensorlathe_passes::{self as passes, Change, Pipeline, half_weights};

use crate::formats::{Format, TargetListing};
use crate::model::{Model, OpenOptions};
pub use quantize::Quantized;
pub use stream::Streamed;

/// What to convert to.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ConvertOptions {
    /// `Tflite`, `Onnx`, `CoreMl` (as a zip), `GraphDef`, `StableHlo` (as text), `Mlir`, or for a language model `Gguf`.
    pub to: Format,
    /// The ONNX opset, from 13 to 29. The default is 17, or a later one if the model needs it.
    pub opset: Option<i64>,
    /// The dialect of MLIR text.
    pub dialect: Dialect,
    /// The layout to give the inputs and outputs that are batches of images. By default they keep theirs.
    pub layout: Option<ImageLayout>,
    /// Whether to use TFLite's fused LSTM. Unlike the source, it keeps its state from one run to the next.
    pub fuse_lstm: bool,
    /// Whether weights go outside the graph even below 2 GiB. For ONNX, that takes [`Model::convert_into`].
    pub external_data: bool,
    /// The result's labels and description, and how it takes pictures.
    pub app: AppOptions,
    /// For Core ML, the oldest version of iOS that the result runs on.
    pub ios: Option<u32>,
    /// For Core ML, the least and the greatest value of free sizes, by their names.
    pub bounds: BTreeMap<String, (i64, i64)>,
    /// For Core ML, the floats that the result computes in.
    pub precision: Option<FloatPrecision>,
    /// The runtime that a TFLite file is for. It gets the forms which that takes.
    pub profile: Option<Profile>,
}

impl ConvertOptions {
    /// The defaults for a target.
    pub fn new(to: Format) -> Self {
        Self {
            to,
            opset: None,
            dialect: Dialect::default(),
            layout: None,
            fuse_lstm: false,
            external_data: false,
            app: AppOptions::default(),
            ios: None,
            bounds: BTreeMap::new(),
            precision: None,
            profile: None,
        }
    }

    /// The settings of the passes, for a new conversion.
    pub(crate) fn pipeline(&self) -> Pipeline {
        Pipeline {
            optimizes: true,
            reports: true,
            profile: self.profile,
            keeps_lstm_state: self.fuse_lstm,
            keeps_quantization: self.to.target().is_some_and(|target| target.traits().holds_quantization),
            ..Pipeline::default()
        }
    }

    /// The same for a conversion that quantizes nothing, in which an input may keep its default.
    fn plain_pipeline(&self) -> Pipeline {
        Pipeline { keeps_defaults: true, ..self.pipeline() }
    }

    fn for_target(&self) -> TargetOptions {
        TargetOptions {
            opset: self.opset,
            dialect: self.dialect,
            external_data: self.external_data,
            chunks_data: false,
            ios: self.ios,
            precision: self.precision,
        }
    }
}

/// The result of a conversion.
#[non_exhaustive]
pub struct Converted {
    /// The file's contents.
    pub bytes: Bytes,
    /// The file as read back, under a name that suits it. [`Model::compare`] checks it against the source, and
    /// [`Model::conversion_warnings`] says what it lacks.
    pub model: Model,
    /// What the passes changed.
    pub changes: Vec<Change>,
}

impl Model {
    /// Converts the model. Inputs and outputs keep their names, order, types, layout and free dimensions.
    ///
    /// If some nodes cannot be converted, the error lists them all. `progress` hears of the share written.
    pub fn convert(&self, options: &ConvertOptions, progress: &dyn Fn(f32)) -> Result<Converted> {
        let pipeline = &options.plain_pipeline();
        self.prepared(options, pipeline)
            .and_then(|(lowered, graph)| self.written(graph, &lowered, options, pipeline, None, progress))
            .map_err(|error| self.cannot("convert", options.to, error))
    }

    /// The model as MLIR text after the named passes. The dialect is by default the model's, or else `prim`.
    #[doc(hidden)]
    pub fn after_passes(&self, passes: &[&str], dialect: Option<Dialect>) -> Result<String> {
        let graph = passes::run(self.lowered.complete_graph()?, passes)?;
        let dialect = dialect.unwrap_or_else(|| self.module.reader.text_dialect(&self.source));
        let Some(listing) = TargetListing::all().into_iter().find(|target| target.dialects().contains(&dialect)) else {
            unsupported!("this build cannot write that dialect")
        };
        let options = ConvertOptions { dialect, ..ConvertOptions::new(listing.format) };
        let pipeline = Pipeline::default();
        let conversion = self.conversion(&self.lowered, &options, &pipeline);
        let drafts = options.to.required_target()?.write(&graph, &conversion, None)?;
        let text = drafts[0].finish(&|_| {})?;
        Ok(String::from_utf8_lossy(&text).into_owned())
    }

    /// A conversion of this model, as its reader and the target see it.
    fn conversion<'a>(
        &'a self,
        lowered: &'a Lowered,
        options: &'a ConvertOptions,
        pipeline: &'a Pipeline,
    ) -> Conversion<'a> {
        let keeps_layout = options.layout.is_none();
        Conversion {
            source: &self.source,
            reader: self.module.reader,
            lowered,
            keeps_format: options.to == self.format(),
            options: options.for_target(),
            pipeline,
            renames: &self.request.renames,
            keeps_layout,
            keeps_ports: keeps_layout && !self.request.is_cut() && self.request.probe.is_none(),
            keeps_ending: self.cut_before_ending(options).is_some(),
            app: &options.app,
            bounds: &options.bounds,
        }
    }

    /// Lowers the model, and gives that with a graph which has the inputs and outputs that the result will have.
    fn prepared(&self, options: &ConvertOptions, pipeline: &Pipeline) -> Result<(Lowered, Graph)> {
        self.check_options(options, pipeline)?;
        if !options.to.required_target()?.takes_graphs() {
            self.refuse_changed_ports(options)?;
            return Ok((self.lower_with(vec![])?, Graph::default()));
        }
        let prepared = self.prepared_entry(options, pipeline)?;
        self.warn_of_dropped_signatures(pipeline);
        Ok(prepared)
    }

    fn check_options(&self, options: &ConvertOptions, pipeline: &Pipeline) -> Result<()> {
        options.to.check_profile(options.profile)?;
        options.refuse_foreign_options()?;
        if options.app.is_asked() {
            self.check_app_options(&self.lowered.graph, options, pipeline)?;
        }
        Ok(())
    }

    /// Refuses what a target that takes no graph would silently leave out.
    #[doc(hidden)]
    pub fn refuse_changed_ports(&self, options: &ConvertOptions) -> Result<()> {
        ensure_option!(
            self.has_stored_ports() && options.layout.is_none(),
            "such a file holds only a whole language model, and no cuts or other shapes, types and names of inputs"
        );
        Ok(())
    }

    /// The same for any of the entries that a result has.
    fn prepared_entry(&self, options: &ConvertOptions, pipeline: &Pipeline) -> Result<(Lowered, Graph)> {
        let (lowered, graph) = self.entry_for_target(options, pipeline)?;
        let graph = options.to.required_target()?.prepare(graph, &self.conversion(&lowered, options, pipeline))?;
        Ok((lowered, graph))
    }

    /// An entry as the target is given it to prepare.
    fn entry_for_target(&self, options: &ConvertOptions, pipeline: &Pipeline) -> Result<(Lowered, Graph)> {
        let target = options.to.required_target()?;
        let lowered = self.lower_for(options, pipeline)?;
        let conversion = self.conversion(&lowered, options, pipeline);
        let mut graph = self.graph_to_convert(&lowered, options)?;
        if !target.holds_strings() {
            self.refuse_strings(&graph)?;
        }
        pipeline.record("fold", self.folded_ops(&lowered).map(|op| (op.to_string(), -1)));
        self.warn_of_dropped_parts(&conversion);
        if let Some(layout) = options.layout {
            graph = pipeline.run("interface", &graph, |graph| passes::images::in_layout(graph, layout.order()))?;
        }
        if options.app.pixels.is_some() {
            graph = pipeline.run("pixels", &graph, |graph| app::taking_pixels(graph, options))?;
        }
        if let Some(error) = verify(&graph).into_iter().next() {
            return Err(error);
        }
        for port in graph.inputs.iter_mut().chain(&mut graph.outputs) {
            port.name = target.port_name(&port.name);
        }
        Ok((lowered, graph))
    }

    /// Writes a prepared graph into memory, and reads it back. `suffix` goes into the result's name.
    pub(crate) fn written(
        &self,
        graph: Graph,
        lowered: &Lowered,
        options: &ConvertOptions,
        pipeline: &Pipeline,
        suffix: Option<&str>,
        progress: &dyn Fn(f32),
    ) -> Result<Converted> {
        let conversion = self.conversion(lowered, options, pipeline);
        let drafts = self.drafts(&graph, &conversion, options, None)?;
        self.finished(&drafts[0], graph, &conversion, options, suffix, progress)
    }

    /// The same from the `draft` on.
    fn finished(
        &self,
        draft: &Draft,
        graph: Graph,
        conversion: &Conversion,
        options: &ConvertOptions,
        suffix: Option<&str>,
        progress: &dyn Fn(f32),
    ) -> Result<Converted> {
        let pipeline = conversion.pipeline;
        let bytes = options.to.required_target()?.finish(draft.finish(progress)?, conversion)?;
        let files = Files::from_bytes(&self.result_name(options, suffix)?, bytes.clone());
        let model = self.read_back(graph, options, pipeline, &files)?;
        Ok(Converted { bytes, model, changes: pipeline.finish() })
    }

    /// The result's files, with any further entries beside this one's `graph`.
    fn drafts(
        &self,
        graph: &Graph,
        conversion: &Conversion,
        options: &ConvertOptions,
        data_file: Option<&str>,
    ) -> Result<Vec<Draft>> {
        if self.further_entries.is_empty() {
            return drafts(options.to.required_target()?, graph, conversion, data_file);
        }
        self.drafts_of_entries(graph, conversion, options)
    }

    /// The source's name with the target's extension, as in `model.onnx` or `model.int8.tflite`.
    fn result_name(&self, options: &ConvertOptions, suffix: Option<&str>) -> Result<String> {
        // A dot in a folder's name starts no extension.
        let has_extension = !self.module.reader.is_named_after_folder() || self.name.ends_with(".zip");
        let stem = match self.name.rsplit_once('.') {
            Some((stem, _)) if has_extension => stem,
            _ => &self.name,
        };
        // A zipped package has two extensions.
        let is_known = |extension: &&str| *extension == "pb" || self.module.reader.extensions().contains(extension);
        let stem = stem.rsplit_once('.').filter(|(_, extension)| is_known(extension)).map_or(stem, |(stem, _)| stem);
        let extension = options.to.required_target()?.traits().extension;
        Ok(match suffix {
            Some(suffix) => format!("{stem}.{suffix}.{extension}"),
            None if options.to == self.format() => format!("{stem}.converted.{extension}"),
            None => format!("{stem}.{extension}"),
        })
    }

    /// Opens what was written of `graph`, checks its inputs and outputs, and gives it the conversion's warnings.
    pub(crate) fn read_back(
        &self,
        mut graph: Graph,
        options: &ConvertOptions,
        pipeline: &Pipeline,
        files: &Files,
    ) -> Result<Model> {
        if options.to.required_target()?.holds_state(&options.for_target()) {
            graph.inputs.truncate(graph.inputs.len() - graph.states.len());
            graph.outputs.truncate(graph.outputs.len() - graph.states.len());
        }
        let signature = self.further_entries.first().map(|_| self.key().into());
        let model =
            open_result(files, options.to, &OpenOptions { signature, ..OpenOptions::default() }).and_then(|model| {
                // The result's own lowering takes the inputs that have a default for constants.
                graph
                    .inputs
                    .retain(|input| !model.source.defaults.iter().any(|default| default.port.name == input.name));
                let written_graph = model.lowered.complete_graph()?;
                if self.cut_before_ending(options).is_some() {
                    check_ports(
                        &graph,
                        &graph.inputs,
                        written_graph,
                        written_graph.given_inputs(),
                        options.profile.is_some(),
                    )?;
                    let names =
                        |model: &Model| Vec::from_iter(model.lowered.outputs.iter().map(|port| port.name.clone()));
                    ensure!(names(self) == names(&model), "its outputs have other names");
                } else if options.to.takes_graphs() {
                    check_interface(&graph, written_graph, options.profile.is_some())?;
                }
                self.check_further_entries(&model)?;
                self.warn_of_growth(model.source.file_bytes, pipeline);
                let model = model.scaling_inside(options.app.scaling_inside());
                Ok(Model { conversion_warnings: pipeline.warnings.take(), ..model.converted_with(options.layout) })
            });
        let model =
            model.map_err(|error| error.with_kind(ErrorKind::Check).within("the written file does not read back"))?;
        match options.profile {
            Some(profile) => self.held_to_profile(model, profile),
            None => Ok(model),
        }
    }

    /// The nodes that a conversion would be refused for. Nothing is written, and no large weight is computed.
    #[doc(hidden)]
    #[inline(never)]
    pub fn obstacles(&self, options: &ConvertOptions) -> Vec<Obstacle> {
        let pipeline = &Pipeline { reports: false, ..options.pipeline() };
        let raised = self.prepared(options, pipeline).and_then(|(lowered, graph)| {
            options.to.required_target()?.check_ops(&graph, &self.conversion(&lowered, options, pipeline))
        });
        match raised {
            Err(error) if error.obstacles().is_empty() => {
                vec![Obstacle { op: "model".into(), node: self.name.clone(), cause: error.to_string() }]
            }
            Err(error) => error.obstacles().to_vec(),
            Ok(()) => vec![],
        }
    }

    /// The source's ops whose results are known without running anything.
    fn folded_ops<'a>(&'a self, lowered: &'a Lowered) -> impl Iterator<Item = &'a str> {
        let is_constant = |value: &ValueId| lowered.values[value.0].elements.is_some();
        let nodes = self.source.graph.nodes.iter().zip(&lowered.needed);
        let needed = nodes.filter(|(_, is_needed)| **is_needed).map(|(node, _)| node);
        let computations = needed.filter(|node| !node.inputs.is_empty() && !node.outputs.is_empty());
        computations.filter(move |node| node.outputs.iter().all(is_constant)).map(|node| node.shown_op())
    }
}

/// A result that is a zip is not compressed, and is read where it lies, so that its weights are not copied again.
fn open_result(files: &Files, format: Format, options: &OpenOptions) -> Result<Model> {
    match files.all() {
        [zip] if format.required_target()?.traits().extension.ends_with(".zip") => {
            Ok(Model::open(&zip_in_place(zip)?, options)?.saved_as(zip.name()))
        }
        _ => Model::open(files, options),
    }
}

/// The result's files. There is a second only if a `data_file` may be written, and is wanted.
fn drafts(target: &dyn Target, graph: &Graph, conversion: &Conversion, data_file: Option<&str>) -> Result<Vec<Draft>> {
    let pipeline = conversion.pipeline;
    let holds_float16 = pipeline.keeps_quantization && !pipeline.profile.is_some_and(Profile::is_microcontroller);
    let halved = if holds_float16 { half_weights::keep(graph, conversion.source.file_bytes)? } else { None };
    target.write(halved.as_ref().unwrap_or(graph), conversion, data_file)
}

/// Checks that `result` has the inputs and outputs of `source`: their names, their order and their types. If it
/// `may_narrow`, `int32` may stand for `int64`.
fn check_interface(source: &Graph, result: &Graph, may_narrow: bool) -> Result<()> {
    check_ports(source, &source.inputs, result, result.given_inputs(), may_narrow)?;
    check_ports(source, &source.outputs, result, result.given_outputs(), may_narrow)
}

fn check_ports(
    source: &Graph,
    source_ports: &[Port],
    result: &Graph,
    result_ports: &[Port],
    may_narrow: bool,
) -> Result<()> {
    ensure!(
        source_ports.iter().map(|port| &port.name).eq(result_ports.iter().map(|port| &port.name)),
        "its inputs or outputs have other names"
    );
    for (source_port, result_port) in source_ports.iter().zip(result_ports) {
        let expected = source.ty(source_port.value);
        let actual = result.ty(result_port.value);
        let sizes_agree =
            expected.dims.iter().zip(&actual.dims).all(|(left, right)| match (left.known(), right.known()) {
                (Some(left), Some(right)) => left == right,
                _ => true,
            });
        let is_narrowed = may_narrow && expected.dtype == DType::I64 && actual.dtype == DType::I32;
        let types_agree =
            (expected.dtype == actual.dtype || is_narrowed) && expected.rank() == actual.rank() && sizes_agree;
        ensure!(types_agree, "\"{}\" is {actual}, not {expected}", source_port.name);
    }
    Ok(())
}
