//! Conversion: lower, raise, write, and read back.

use bytes::Bytes;

use super::{Model, OpenOptions};
use crate::Result;
use crate::files::{Draft, Files};
use crate::formats::mlir::{self, Dialect};
use crate::formats::{onnx, tf, tflite};
use crate::ir::{self, Graph};
use crate::lower::Lowered;
use crate::passes::optimize;
use crate::source::Format;

/// What to convert to.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ConvertOptions {
    /// `Tflite`, `Onnx`, `GraphDef` or `Mlir`.
    pub to: Format,
    /// The ONNX opset, from 13 to 29. The default is 17, or a later one if the model needs it.
    pub opset: Option<i64>,
    /// The dialect of MLIR text.
    pub dialect: Dialect,
}

impl ConvertOptions {
    /// The defaults for a target.
    pub fn new(to: Format) -> Self {
        Self { to, opset: None, dialect: Dialect::default() }
    }
}

/// The result of a conversion.
#[non_exhaustive]
pub struct Converted {
    /// The file's contents.
    pub bytes: Bytes,
    /// The file as read back, under a name that suits it. [`Model::compare`] checks it against the source.
    pub model: Model,
}

impl Model {
    /// Converts the model. Inputs and outputs keep their names, order, types, layout and free dimensions.
    ///
    /// If some nodes cannot be converted, the error lists them all. `progress` hears of the share written.
    pub fn convert(&self, options: &ConvertOptions, progress: &dyn Fn(f32)) -> Result<Converted> {
        self.write(options, progress)
            .map_err(|error| error.within(format!("cannot convert {} to {}", self.name, options.to)))
    }

    fn write(&self, options: &ConvertOptions, progress: &dyn Fn(f32)) -> Result<Converted> {
        let lowered = self.lower_with(vec![])?;
        let mut graph = lowered.complete_graph()?.clone();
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
        let (bytes, extension) = match options.to {
            Format::Tflite => {
                let key = self.source.signatures.first().map_or("serving_default", String::as_str);
                (tflite::write(&tflite::raise(&graph, optimize)?, key)?.finish(progress)?, "tflite")
            }
            Format::Onnx => (self.to_onnx(&lowered, options.opset)?.finish(progress)?, "onnx"),
            Format::GraphDef => (tf::write(&tf::raise(&graph, optimize)?)?.finish(progress)?, "pb"),
            Format::Mlir => (mlir::write(&graph, options.dialect, optimize)?.into(), "mlir"),
            _ => unsupported!("the targets are TFLite, ONNX, a frozen graph and MLIR text"),
        };
        if options.to == Format::Tflite || (options.to, options.dialect) == (Format::Mlir, Dialect::Tfl) {
            graph.inputs.truncate(graph.inputs.len() - graph.states.len());
            graph.outputs.truncate(graph.outputs.len() - graph.states.len());
        }
        let stem =
            self.name.rsplit_once('.').filter(|_| self.format() != Format::SavedModel || self.name.ends_with(".zip"));
        let stem = stem.map_or(self.name.as_str(), |(stem, _)| stem).trim_end_matches(".pb");
        let name = format!("{stem}{}.{extension}", if options.to == self.format() { ".converted" } else { "" });
        let read_back =
            Model::open(&Files::from_bytes(&name, bytes.clone()), &OpenOptions::default()).and_then(|model| {
                same_interface(&graph, model.lowered.complete_graph()?)?;
                Ok(model)
            });
        Ok(Converted { bytes, model: read_back.map_err(|error| error.within("the written file does not read back"))? })
    }

    fn to_onnx(&self, lowered: &Lowered, opset: Option<i64>) -> Result<Draft> {
        let (first, last) = (*onnx::OPSETS.start(), *onnx::OPSETS.end());
        let mut chosen = opset.unwrap_or(onnx::DEFAULT_OPSET);
        ensure!(onnx::OPSETS.contains(&chosen), "opset {chosen} is not one of {first} to {last}");
        let raised = loop {
            match onnx::raise(&lowered.graph, chosen, optimize) {
                Err(error) if opset.is_none() && chosen < last && error.to_string().contains(" opset ") => chosen += 1,
                raised => break raised?,
            }
        };
        let is_own =
            |(key, _): &&(String, String)| self.format() == Format::Onnx && key != "opset" && key != "producer";
        let metadata: Vec<_> = self.source.metadata.iter().filter(is_own).cloned().collect();
        onnx::write(&raised, chosen, &lowered.labels, &metadata, &lowered.graph.states)
    }
}

fn same_interface(source: &Graph, result: &Graph) -> Result<()> {
    let given_outputs = &result.outputs[..result.outputs.len() - result.states.len()];
    for (ours, theirs) in [(&source.inputs, result.given_inputs()), (&source.outputs, given_outputs)] {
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
