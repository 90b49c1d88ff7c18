//! OpenVINO's intermediate representation, as a source: an XML file of layers and edges, and a `.bin` file of weights.
//!
//! The format and its ops are described at <https://docs.openvino.ai/2025/documentation/openvino-ir-format.html>.
//!
//! `detect` recognises the files, `xml` parses the text, and the `read` modules make a source graph of it. `dialect`
//! gathers the rules of the `lower` modules. Those that start with `lower_rare` are downloaded only when needed.

#[macro_use]
extern crate tensorlathe_ir;

mod detect;
mod dialect;
mod lower_attention;
mod lower_indexing;
mod lower_math;
mod lower_norm;
mod lower_quantized;
mod lower_rare_bags;
mod lower_rare_blocks;
mod lower_rare_boxes;
mod lower_rare_control;
mod lower_rare_decoding;
mod lower_rare_images;
mod lower_rare_priors;
mod lower_rare_recurrent;
mod lower_rare_search;
mod lower_rare_signal;
mod lower_resize;
mod lower_shaping;
mod lower_state;
mod lower_windows;
mod read;
mod read_graph;
mod read_port_maps;
mod read_types;
mod read_weights;
mod settings;
mod vocabulary;
mod xml;

use tensorlathe_format::Plugin;
use tensorlathe_format::source::FormatId;

const ID: FormatId = FormatId("openvino");
pub static PLUGIN: Plugin = Plugin { id: ID, reader: Some(&detect::OpenVinoReader), target: None };
