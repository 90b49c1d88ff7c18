//! Conversion: lower, raise, write, and read back.

use bytes::Bytes;

use super::{Model, OpenOptions};
use crate::Result;
use crate::files::Files;
use crate::formats::{mlir, onnx, tflite};
use crate::ir::{self, Graph};
use crate::source::Format;

/// What to convert to.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ConvertOptions {
    /// `Tflite`, `Onnx`, or `Mlir` for the text of Tensorlathe's own primitives.
    pub to: Format,
    /// The ONNX opset, from 13 to 23. The default is 17.
    pub opset: Option<i64>,
}

impl ConvertOptions {
    /// The defaults for a target.
    pub fn new(to: Format) -> Self {
        Self { to, opset: None }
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
        let graph = lowered.complete_graph()?;
        if let Some(error) = ir::verify(graph).into_iter().next() {
            return Err(error);
        }
        let (bytes, extension) = match options.to {
            Format::Tflite => {
                let key = self.source.signatures.first().map_or("serving_default", String::as_str);
                (tflite::write(&tflite::raise(graph)?, key)?.finish(progress)?, "tflite")
            }
            Format::Onnx => {
                let opset = options.opset.unwrap_or(onnx::DEFAULT_OPSET);
                ensure!(
                    onnx::OPSETS.contains(&opset),
                    "opset {opset} is not one of {} to {}",
                    onnx::OPSETS.start(),
                    onnx::OPSETS.end()
                );
                let is_own =
                    |(key, _): &&(String, String)| self.format() == Format::Onnx && key != "opset" && key != "producer";
                let metadata: Vec<_> = self.source.metadata.iter().filter(is_own).cloned().collect();
                (onnx::write(&onnx::raise(graph, opset)?, opset, &lowered.labels, &metadata)?.finish(progress)?, "onnx")
            }
            Format::Mlir => (mlir::print(graph)?.into(), "mlir"),
            _ => unsupported!("the targets are TFLite and ONNX"),
        };
        let stem =
            self.name.rsplit_once('.').filter(|_| self.format() != Format::SavedModel || self.name.ends_with(".zip"));
        let stem = stem.map_or(self.name.as_str(), |(stem, _)| stem).trim_end_matches(".pb");
        let name = format!("{stem}{}.{extension}", if options.to == self.format() { ".converted" } else { "" });
        let read_back =
            Model::open(&Files::from_bytes(&name, bytes.clone()), &OpenOptions::default()).and_then(|model| {
                same_interface(graph, model.lowered.complete_graph()?)?;
                Ok(model)
            });
        Ok(Converted { bytes, model: read_back.map_err(|error| error.within("the written file does not read back"))? })
    }
}

fn same_interface(source: &Graph, result: &Graph) -> Result<()> {
    for (ours, theirs) in [(&source.inputs, &result.inputs), (&source.outputs, &result.outputs)] {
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
