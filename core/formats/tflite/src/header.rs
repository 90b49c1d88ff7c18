//! What a TFLite file holds beside its graph: what a result keeps of that, and what the user is told that it loses.

use std::collections::HashMap;

use bytes::Bytes;
use tensorlathe_format::Conversion;
use tensorlathe_format::lower::Lowered;
use tensorlathe_format::source::{Source, ValueId};
use tensorlathe_ir::{Symbol, list};

use crate::integer_lstm::is_integer_lstm;

const OUR_DESCRIPTION: &str = "Converted by Tensorlathe";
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
    /// The shapes that inputs with free sizes have until they are resized.
    pub default_shapes: Vec<(ValueId, Vec<i64>)>,
}

/// What the result keeps of the source's attachments.
pub fn kept_attachments(conversion: &Conversion) -> Attachments {
    let is_kept = conversion.keeps_format && conversion.keeps_ports;
    conversion.source.extras().filter(|_| is_kept).cloned().unwrap_or_default()
}

/// All that the writer needs but the graph.
pub struct Header {
    pub signature_key: String,
    pub description: String,
    pub metadata: Vec<(String, Bytes)>,
    /// What the inputs' free sizes are until an input is resized.
    pub default_sizes: HashMap<Symbol, i64>,
}

impl Header {
    pub fn new(conversion: &Conversion) -> Self {
        let Conversion { source, lowered, .. } = conversion;
        let kept = kept_attachments(conversion);
        let is_lasting = |(name, _): &&(String, Bytes)| name != BUFFER_LOCATION && !OUTDATED.contains(&name.as_str());
        Self {
            signature_key: source.signatures.first().map_or("serving_default", String::as_str).into(),
            description: description_of(source).unwrap_or(OUR_DESCRIPTION).into(),
            metadata: kept.buffers.iter().filter(is_lasting).cloned().collect(),
            default_sizes: default_sizes(source, lowered),
        }
    }
}

fn description_of(source: &Source) -> Option<&str> {
    let (_, text) = source.metadata.iter().find(|(key, _)| source.format == crate::ID && key == "description")?;
    Some(text.as_str()).filter(|text| !STOCK_DESCRIPTIONS.contains(text))
}

fn default_sizes(source: &Source, lowered: &Lowered) -> HashMap<Symbol, i64> {
    let mut sizes = HashMap::new();
    for (value, shape) in source.extras::<Attachments>().iter().flat_map(|attachments| &attachments.default_shapes) {
        let Some(dims) = lowered.values[value.0].dims.as_ref().filter(|dims| dims.len() == shape.len()) else {
            continue;
        };
        let free = dims.iter().zip(shape).filter_map(|(dim, &size)| Some((dim.symbol()?.clone(), size)));
        sizes.extend(free);
    }
    sizes
}

/// Warnings of what a conversion of a TFLite source loses.
pub fn losses(conversion: &Conversion) -> Vec<String> {
    let Conversion { source, lowered, .. } = conversion;
    let attachments: Attachments = source.extras().cloned().unwrap_or_default();
    let kept = kept_attachments(conversion);
    let mut warnings = Vec::new();
    let names = attachments.buffers.iter().map(|(name, _)| name.as_str()).filter(|&name| name != BUFFER_LOCATION);
    let (outdated, lasting): (Vec<&str>, Vec<&str>) = names.partition(|name| OUTDATED.contains(name));
    if !outdated.is_empty() {
        warnings
            .push(format!("the metadata {} is left out, since it is true only of the source file", list(&outdated)));
    }
    let reason = if conversion.keeps_format { "the inputs or outputs change" } else { "only TFLite holds it" };
    if !lasting.is_empty() && kept.buffers.is_empty() {
        warnings.push(format!("the metadata {} is left out, since {reason}", list(&lasting)));
    }
    if attachments.zip.is_some() && kept.zip.is_none() {
        warnings.push(format!("the zip of files that comes with the model is left out, since {reason}"));
    }
    if !conversion.keeps_format {
        warnings.extend(description_of(source).map(|text| format!("the description {text:?} is left out")));
        for (value, shape) in &attachments.default_shapes {
            let is_free = lowered.values[value.0].dims.iter().flatten().any(|dim| dim.known().is_none());
            if let Some(port) = lowered.inputs.iter().find(|port| is_free && port.value == *value) {
                warnings.push(format!(
                    "the default shape {} of \"{}\" is left out, since {reason}",
                    list(shape),
                    port.name
                ));
            }
        }
    }
    let needed = source.graph.nodes.iter().zip(&lowered.needed).filter(|(_, is_needed)| **is_needed);
    for (node, _) in needed.filter(|(node, _)| is_integer_lstm(&source.graph, node)) {
        warnings.push(format!(
            "the integer LSTM \"{}\" becomes a loop on floats, which rounds a little differently",
            node.name
        ));
    }
    warnings
}
