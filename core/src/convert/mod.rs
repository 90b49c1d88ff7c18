//! Conversion: lower, raise, write, and read back.

mod defaults;
mod losses;
mod quantize;
mod stream;

use bytes::Bytes;
pub use quantize::Quantized;
use tensorlathe_files::Files;
use tensorlathe_format::draft::Draft;
use tensorlathe_format::lower::Lowered;
use tensorlathe_format::source::ValueId;
use tensorlathe_format::{Conversion, ImageLayout, Target, TargetOptions, TextDialect as Dialect};
use tensorlathe_ir::refusal::Obstacle;
use tensorlathe_ir::{ErrorKind, Graph, Result, verify};
use tensorlathe_passes::{self as passes, Change, Pipeline, half_weights};

use crate::formats::{Format, TargetListing};
use crate::model::{Model, OpenOptions};

/// What to convert to.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ConvertOptions {
    /// `Tflite`, `Onnx`, `GraphDef`, `StableHlo` (as text) or `Mlir`.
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
}

impl ConvertOptions {
    /// The defaults for a target.
    pub fn new(to: Format) -> Self {
        Self { to, opset: None, dialect: Dialect::default(), layout: None, fuse_lstm: false, external_data: false }
    }

    pub(crate) fn pipeline(&self) -> Pipeline {
        Pipeline {
            optimizes: true,
            reports: true,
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
        TargetOptions { opset: self.opset, dialect: self.dialect, external_data: self.external_data }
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
        let text = options.to.required_target()?.write(&graph, &conversion, None)?[0].finish(&|_| {})?;
        Ok(String::from_utf8_lossy(&text).into_owned())
    }

    /// A conversion of this model, as its reader and the target see it.
    fn conversion<'a>(
        &'a self,
        lowered: &'a Lowered,
        options: &ConvertOptions,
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
        }
    }

    /// The graph with the inputs and outputs that the result will have.
    fn prepared(&self, options: &ConvertOptions, pipeline: &Pipeline) -> Result<(Lowered, Graph)> {
        let target = options.to.required_target()?;
        let lowered = self.lower_for(options, pipeline)?;
        let conversion = self.conversion(&lowered, options, pipeline);
        let mut graph = lowered.complete_graph()?.clone();
        pipeline.record("fold", self.folded_ops(&lowered).map(|op| (op.to_string(), -1)));
        self.warn_of_dropped_parts(&conversion);
        if let Some(layout) = options.layout {
            graph = pipeline.run("interface", &graph, |graph| passes::images::in_layout(graph, layout.order()))?;
        }
        if let Some(error) = verify(&graph).into_iter().next() {
            return Err(error);
        }
        for port in graph.inputs.iter_mut().chain(&mut graph.outputs) {
            port.name = target.port_name(&port.name);
        }
        let graph = target.prepare(graph, &conversion)?;
        Ok((lowered, graph))
    }

    /// `suffix` goes into the result's name.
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
        let target = options.to.required_target()?;
        let bytes = target.finish(drafts(target, &graph, &conversion, None)?[0].finish(progress)?, &conversion)?;
        let files = Files::from_bytes(&self.result_name(options, suffix)?, bytes.clone());
        let model = self.read_back(graph, options, pipeline, &files)?;
        Ok(Converted { bytes, model, changes: pipeline.finish() })
    }

    fn result_name(&self, options: &ConvertOptions, suffix: Option<&str>) -> Result<String> {
        // A dot in a folder's name starts no extension.
        let has_extension = !self.module.reader.is_named_after_folder() || self.name.ends_with(".zip");
        let stem = self.name.rsplit_once('.').filter(|_| has_extension).map_or(self.name.as_str(), |(stem, _)| stem);
        let suffix = suffix.or((options.to == self.format()).then_some("converted"));
        let extension = options.to.required_target()?.traits().extension;
        let parts: Vec<&str> = [stem.trim_end_matches(".pb")].into_iter().chain(suffix).chain([extension]).collect();
        Ok(parts.join("."))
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
        let model = Model::open(files, &OpenOptions::default()).and_then(|model| {
            // The result's own lowering takes the inputs that have a default for constants.
            graph.inputs.retain(|input| !model.source.defaults.iter().any(|default| default.port.name == input.name));
            same_interface(&graph, model.lowered.complete_graph()?)?;
            self.warn_of_growth(model.source.file_bytes, pipeline);
            Ok(Model { conversion_warnings: pipeline.warnings.take(), ..model.converted_with(options.layout) })
        });
        model.map_err(|error| error.with_kind(ErrorKind::Check).within("the written file does not read back"))
    }

    /// The nodes that a conversion would be refused for. Nothing is written, and no large weight is computed.
    #[doc(hidden)]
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
        let is_known = |value: &ValueId| lowered.values[value.0].elements.is_some();
        let nodes = self.source.graph.nodes.iter().zip(&lowered.needed).filter(|(_, is_needed)| **is_needed);
        let computed = nodes.map(|(node, _)| node).filter(|node| !node.inputs.is_empty() && !node.outputs.is_empty());
        computed.filter(move |node| node.outputs.iter().all(is_known)).map(|node| node.shown_op())
    }
}

/// The result's files. There is a second only if a `data_file` may be written, and is wanted.
fn drafts(target: &dyn Target, graph: &Graph, conversion: &Conversion, data_file: Option<&str>) -> Result<Vec<Draft>> {
    let holds_float16 = conversion.pipeline.keeps_quantization;
    let halved = if holds_float16 { half_weights::keep(graph, conversion.source.file_bytes)? } else { None };
    target.write(halved.as_ref().unwrap_or(graph), conversion, data_file)
}

fn same_interface(source: &Graph, result: &Graph) -> Result<()> {
    for (ours, theirs) in [(&source.inputs, result.given_inputs()), (&source.outputs, result.given_outputs())] {
        ensure!(
            ours.iter().map(|port| &port.name).eq(theirs.iter().map(|port| &port.name)),
            "its inputs or outputs have other names"
        );
        for (port, other) in ours.iter().zip(theirs) {
            let a = source.ty(port.value);
            let b = result.ty(other.value);
            let sizes_agree =
                a.dims.iter().zip(&b.dims).all(|(m, n)| m.known().zip(n.known()).is_none_or(|(m, n)| m == n));
            ensure!(a.dtype == b.dtype && a.rank() == b.rank() && sizes_agree, "\"{}\" is {b}, not {a}", port.name);
        }
    }
    Ok(())
}
