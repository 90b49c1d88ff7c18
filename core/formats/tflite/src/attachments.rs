//! What a TFLite file holds beside its graph: what a result keeps of that, and what the user is told that it loses.

use bytes::Bytes;
use tensorlathe_format::Conversion;
use tensorlathe_format::source::{Source, ValueId};
use tensorlathe_ir::list;

use crate::custom::DETECTION;
use crate::lower_integer_lstm::is_integer_lstm;
use crate::metadata_schema;

/// Descriptions that only name the converter that wrote the file.
pub const OUR_DESCRIPTION: &str = "Converted by Tensorlathe";
/// Descriptions that only name the converter that wrote the file.
const STOCK_DESCRIPTIONS: [&str; 4] = ["", "MLIR Converted.", "TOCO Converted.", OUR_DESCRIPTION];
/// Metadata about the ops and tensors of one file, or about its making, which would be false of a result.
const OUTDATED: [&str; 6] = [
    "min_runtime_version",
    "CONVERSION_METADATA",
    "OfflineMemoryAllocation",
    "COMPRESSION_METADATA",
    "model_control_dependencies",
    "debug_metadata",
];
/// Says that the weights follow the tables. The writer adds it where they do.
pub const BUFFER_LOCATION: &str = "buffer_location";

/// Data that describes the inputs and outputs. A conversion to the same format keeps it, unless it changes those.
#[derive(Clone, Default)]
pub struct Attachments {
    pub buffers: Vec<(String, Bytes)>,
    /// Bytes that end in a zip.
    pub zip: Option<Bytes>,
    /// Those of the files in it.
    pub file_names: Vec<String>,
    /// Whether the open signature is another than the first, which alone the metadata describes.
    pub is_of_later_entry: bool,
    /// The shapes that inputs with free sizes have until they are resized.
    pub default_shapes: Vec<(ValueId, Vec<i64>)>,
}

/// What the result keeps of the source's attachments.
pub fn kept_attachments(conversion: &Conversion) -> Attachments {
    if !(conversion.keeps_format && conversion.keeps_ports) {
        return Attachments::default();
    }
    let attachments: Attachments = conversion.source.extras().cloned().unwrap_or_default();
    let has_description = attachments.buffers.iter().any(|(name, _)| name == metadata_schema::NAME);
    if attachments.is_of_later_entry && has_description { Attachments::default() } else { attachments }
}

/// Whether the metadata of this name is still true of a converted file.
pub fn is_lasting(name: &str) -> bool {
    name != BUFFER_LOCATION && !OUTDATED.contains(&name)
}

/// A TFLite source's description, unless it only names a converter.
pub fn description_of(source: &Source) -> Option<&str> {
    if source.format != crate::ID {
        return None;
    }
    let (_, text) = source.metadata.iter().find(|(key, _)| key == "description")?;
    Some(text.as_str()).filter(|text| !STOCK_DESCRIPTIONS.contains(text))
}

/// Warnings of what a conversion of a TFLite source loses.
pub fn losses(conversion: &Conversion) -> Vec<String> {
    let mut warnings = lost_attachments(conversion);
    let graph = &conversion.source.graph;
    for (node, &is_needed) in graph.nodes.iter().zip(&conversion.lowered.needed) {
        if is_needed && node.op == DETECTION && conversion.keeps_format && !conversion.keeps_ending {
            warnings.push(
                "TFLite_Detection_PostProcess becomes standard ops, since it is kept only at the end of a whole model"
                    .into(),
            );
        }
        if is_needed && is_integer_lstm(graph, node) {
            warnings.push(format!(
                "the integer LSTM \"{}\" becomes a loop on floats, which rounds a little differently",
                node.name
            ));
        }
    }
    warnings
}

fn lost_attachments(conversion: &Conversion) -> Vec<String> {
    let Conversion { source, lowered, .. } = conversion;
    let attachments: Attachments = source.extras().cloned().unwrap_or_default();
    let kept = kept_attachments(conversion);
    let mut warnings = Vec::new();

    let names = attachments.buffers.iter().map(|(name, _)| name.as_str()).filter(|&name| name != BUFFER_LOCATION);
    let (lasting, outdated): (Vec<&str>, Vec<&str>) = names.partition(|name| is_lasting(name));
    if !outdated.is_empty() {
        let names = list(&outdated);
        warnings.push(format!("the metadata {names} is left out, since it is true only of the source file"));
    }
    let reason = if conversion.keeps_format { "the inputs or outputs change" } else { "only TFLite holds it" };
    if !lasting.is_empty() && kept.buffers.is_empty() {
        warnings.push(format!("the metadata {} is left out, since {reason}", list(&lasting)));
    }
    if attachments.zip.is_some() && kept.zip.is_none() {
        warnings.push(format!("the zip of files that comes with the model is left out, since {reason}"));
    }
    if conversion.keeps_format {
        return warnings;
    }

    if let Some(text) = description_of(source) {
        warnings.push(format!("the description {text:?} is left out"));
    }
    for (value, shape) in &attachments.default_shapes {
        let has_free_size = lowered.values[value.0].dims.iter().flatten().any(|dim| dim.known().is_none());
        if has_free_size && let Some(port) = lowered.inputs.iter().find(|port| port.value == *value) {
            let shape = list(shape);
            warnings.push(format!("the default shape {shape} of \"{}\" is left out, since {reason}", port.name));
        }
    }
    warnings
}
