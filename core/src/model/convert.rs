//! Conversion: lower, raise, write, and read back.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::{Model, OpenOptions};
use crate::draft::Draft;
use crate::files::Files;
use crate::formats::mlir::{self, Dialect};
use crate::formats::{half_weights, onnx, stablehlo, tf, tflite};
use crate::ir::{self, Graph};
use crate::lower::Lowered;
use crate::passes::{self, Change, Pipeline, quantized};
use crate::prim::{Layout, Prim};
use crate::raise::Raised;
use crate::refusal::Obstacle;
use crate::source::{Attachments, Format, ValueId};
use crate::{ErrorKind, Result};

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

/// The order of the axes in a batch of images.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ImageLayout {
    /// Batch, channels, height, width.
    Nchw,
    /// Batch, height, width, channels.
    Nhwc,
}

impl ImageLayout {
    pub(super) fn order(self) -> Layout {
        if self == Self::Nchw { Layout::ChannelsFirst } else { Layout::ChannelsLast }
    }
}

impl ConvertOptions {
    /// The defaults for a target.
    pub fn new(to: Format) -> Self {
        Self { to, opset: None, dialect: Dialect::default(), layout: None, fuse_lstm: false, external_data: false }
    }

    pub(super) fn pipeline(&self) -> Pipeline {
        Pipeline {
            optimizes: true,
            reports: true,
            keeps_lstm_state: self.fuse_lstm,
            keeps_quantization: matches!(self.to, Format::Tflite | Format::Onnx),
            ..Pipeline::default()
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
        let pipeline = &Pipeline { keeps_defaults: true, ..options.pipeline() };
        self.prepared(options, pipeline)
            .and_then(|(lowered, graph)| self.written(graph, &lowered, options, pipeline, None, progress))
            .map_err(|error| self.cannot("convert", options.to, error))
    }

    /// The graph with the inputs and outputs that the result will have.
    pub(super) fn prepared(&self, options: &ConvertOptions, pipeline: &Pipeline) -> Result<(Lowered, Graph)> {
        let lowered = self.lower_for(options, pipeline)?;
        let mut graph = lowered.complete_graph()?.clone();
        pipeline.record("fold", self.folded_ops(&lowered).map(|op| (op.to_string(), -1)));
        self.warn_of_dropped_parts(&lowered, options, pipeline);
        if let Some(layout) = options.layout {
            graph = pipeline.run("interface", &graph, |graph| passes::images::in_layout(graph, layout.order()))?;
        }
        if options.to == Format::GraphDef {
            graph.inputs.iter_mut().chain(&mut graph.outputs).for_each(|port| port.name = tf::node_name(&port.name));
            if let Some(port) =
                graph.outputs.iter().find(|port| graph.inputs.iter().any(|input| input.name == port.name))
            {
                unsupported!("\"{}\" names both an input and an output, which a GraphDef cannot", port.name);
            }
        }
        if let Some(error) = ir::verify(&graph).into_iter().next() {
            return Err(error);
        }
        // ONNX Runtime gives 0 for the mean of nothing, where the other frameworks give NaN.
        if options.to == Format::Onnx && self.format() != Format::Onnx {
            graph = passes::everywhere(&graph, &crate::raise::edge_cases::with_nan_for_empty_means)?;
        }
        match options.to {
            _ if !quantized::is_quantized(&graph) => {}
            Format::Tflite => {
                graph = passes::everywhere(&graph, &|own| quantized::signed(&quantized::level_pools(own)?))?
            }
            Format::Onnx if self.format() == Format::Tflite => {
                graph = passes::everywhere(&graph, &|own| quantized::unsigned_weights(&quantized::tilted_pools(own)?))?
            }
            Format::Onnx if self.format() != Format::Onnx => {
                graph = passes::everywhere(&graph, &quantized::unsigned_weights)?
            }
            _ => {}
        }
        Ok((lowered, graph))
    }

    /// `suffix` goes into the result's name.
    pub(super) fn written(
        &self,
        graph: Graph,
        lowered: &Lowered,
        options: &ConvertOptions,
        pipeline: &Pipeline,
        suffix: Option<&str>,
        progress: &dyn Fn(f32),
    ) -> Result<Converted> {
        let bytes = self.finished(&self.drafts(&graph, lowered, options, pipeline, None)?[0], options, progress)?;
        let files = Files::from_bytes(&self.result_name(options, suffix), bytes.clone());
        let model = self.read_back(graph, options, pipeline, &files)?;
        Ok(Converted { bytes, model, changes: pipeline.finish() })
    }

    /// What a TFLite result keeps of the source's metadata.
    pub(super) fn kept(&self, options: &ConvertOptions) -> Attachments {
        let keeps_ports = !self.request.is_cut() && self.request.probe.is_none() && options.layout.is_none();
        if keeps_ports && options.to == Format::Tflite { self.source.attachments.clone() } else { Default::default() }
    }

    /// The result's files. There is a second only if a `data_file` may be written, and is wanted.
    pub(super) fn drafts(
        &self,
        graph: &Graph,
        lowered: &Lowered,
        options: &ConvertOptions,
        pipeline: &Pipeline,
        data_file: Option<&str>,
    ) -> Result<Vec<Draft>> {
        let halved =
            if pipeline.keeps_quantization { half_weights::keep(graph, self.source.file_bytes)? } else { None };
        let graph = halved.as_ref().unwrap_or(graph);
        let is_outside = |inside: &Draft| options.external_data || !inside.fits_in_memory();
        Ok(vec![match options.to {
            Format::Tflite => {
                let header = tflite::Header::new(&self.source, lowered, &self.kept(options));
                let raised = tflite::raise(graph, pipeline)?;
                let inside = tflite::draft(&raised, &header, false)?;
                if is_outside(&inside) { tflite::draft(&raised, &header, true)? } else { inside }
            }
            Format::Onnx => {
                let (raised, opset) = raise_onnx(graph, options.opset, pipeline)?;
                let writer = onnx::Writer {
                    opset,
                    labels: &lowered.labels,
                    annotations: onnx::Annotations::of(&self.source)
                        .for_ports(&self.request.renames, options.layout.is_none()),
                    defaults: self.kept_defaults(lowered),
                    states: &lowered.graph.states,
                };
                let inside = writer.write(&raised, None)?;
                return if is_outside(&inside[0]) { writer.write(&raised, data_file) } else { Ok(inside) };
            }
            Format::GraphDef => tf::write(&tf::raise(graph, pipeline)?)?,
            Format::Mlir => mlir::write(graph, options.dialect, pipeline)?.into_bytes().into(),
            Format::StableHlo => mlir::write(graph, Dialect::StableHlo, pipeline)?.into_bytes().into(),
            _ => unsupported!("the targets are TFLite, ONNX, a frozen graph, StableHLO and MLIR text"),
        }])
    }

    pub(super) fn finished(&self, draft: &Draft, options: &ConvertOptions, progress: &dyn Fn(f32)) -> Result<Bytes> {
        tflite::metadata::append_files(draft.finish(progress)?, &self.kept(options))
    }

    pub(super) fn result_name(&self, options: &ConvertOptions, suffix: Option<&str>) -> String {
        let extension = match options.to {
            Format::Tflite => "tflite",
            Format::Onnx => "onnx",
            Format::GraphDef => "pb",
            _ => "mlir",
        };
        let stem =
            self.name.rsplit_once('.').filter(|_| self.format() != Format::SavedModel || self.name.ends_with(".zip"));
        let stem = stem.map_or(self.name.as_str(), |(stem, _)| stem).trim_end_matches(".pb");
        let suffix = suffix.or((options.to == self.format()).then_some("converted"));
        [stem].into_iter().chain(suffix).chain([extension]).collect::<Vec<_>>().join(".")
    }

    /// Opens what was written of `graph`, checks its inputs and outputs, and gives it the conversion's warnings.
    pub(super) fn read_back(
        &self,
        mut graph: Graph,
        options: &ConvertOptions,
        pipeline: &Pipeline,
        files: &Files,
    ) -> Result<Model> {
        if options.to == Format::Tflite || (options.to, options.dialect) == (Format::Mlir, Dialect::Tfl) {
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
    pub(crate) fn obstacles(&self, options: &ConvertOptions) -> Vec<Obstacle> {
        let pipeline = &Pipeline { reports: false, ..options.pipeline() };
        let raised = self.prepared(options, pipeline).and_then(|(_, graph)| match options.to {
            Format::Tflite => tflite::raise(&graph, pipeline),
            Format::Onnx => onnx::raise(&graph, options.opset.unwrap_or(onnx::ALL_OPS_OPSET), pipeline),
            Format::StableHlo => stablehlo::raise(&graph, pipeline),
            _ => tf::raise(&graph, pipeline),
        });
        match raised {
            Err(error) if error.obstacles().is_empty() => {
                vec![Obstacle { op: "model".into(), node: self.name.clone(), cause: error.to_string() }]
            }
            Err(error) => error.obstacles().to_vec(),
            Ok(_) => vec![],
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

/// Without an opset, the first from the default on that takes the graph is chosen.
pub(super) fn raise_onnx(graph: &Graph, opset: Option<i64>, pipeline: &Pipeline) -> Result<(Raised, i64)> {
    let (first, last) = (*onnx::OPSETS.start(), *onnx::OPSETS.end());
    let is_wide = quantized::has(graph, &|graph, node| {
        matches!(node.op, Prim::Quantize(_) | Prim::Dequantize(_)) && graph.ty(node.operands[2]).dtype.size() == 2
    });
    let mut chosen = opset.unwrap_or(if is_wide { onnx::WIDE_OPSET } else { onnx::DEFAULT_OPSET });
    ensure_option!(onnx::OPSETS.contains(&chosen), "opset {chosen} is not one of {first} to {last}");
    let earlier = pipeline.changes.take();
    loop {
        pipeline.changes.replace(earlier.clone());
        match onnx::raise(graph, chosen, pipeline) {
            Err(error) if opset.is_none() && chosen < onnx::ALL_OPS_OPSET && error.is_unsupported() => chosen += 1,
            raised => return Ok((raised?, chosen)),
        }
    }
}

fn same_interface(source: &Graph, result: &Graph) -> Result<()> {
    for (ours, theirs) in [(&source.inputs, result.given_inputs()), (&source.outputs, result.given_outputs())] {
        ensure!(
            ours.iter().map(|port| &port.name).eq(theirs.iter().map(|port| &port.name)),
            "its inputs or outputs have other names"
        );
        for (port, other) in ours.iter().zip(theirs) {
            let (a, b) = (source.ty(port.value), result.ty(other.value));
            let sizes_agree =
                a.dims.iter().zip(&b.dims).all(|(m, n)| m.known().zip(n.known()).is_none_or(|(m, n)| m == n));
            ensure!(a.dtype == b.dtype && a.rank() == b.rank() && sizes_agree, "\"{}\" is {b}, not {a}", port.name);
        }
    }
    Ok(())
}
