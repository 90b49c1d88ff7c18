//! The tables of the buffer `TFLITE_METADATA`, which describes a model to MediaPipe and to Android's tools.
//!
//! Its schema is <https://github.com/google-ai-edge/mediapipe/blob/master/mediapipe/tasks/metadata/metadata_schema.fbs>.

/// The name of the buffer.
pub const NAME: &str = "TFLITE_METADATA";

pub mod model {
    pub const NAME: usize = 0;
    pub const DESCRIPTION: usize = 1;
    pub const VERSION: usize = 2;
    pub const SUBGRAPHS: usize = 3;
    pub const AUTHOR: usize = 4;
    pub const LICENSE: usize = 5;
    pub const FILES: usize = 6;
    pub const MIN_PARSER_VERSION: usize = 7;
}

pub mod subgraph {
    pub const INPUTS: usize = 2;
    pub const OUTPUTS: usize = 3;
    pub const OUTPUT_GROUPS: usize = 8;
}

/// What is said of an input or an output.
pub mod port {
    pub const NAME: usize = 0;
    pub const DESCRIPTION: usize = 1;
    pub const CONTENT: usize = 3;
    pub const PROCESS_UNITS: usize = 4;
    pub const STATS: usize = 5;
    pub const FILES: usize = 6;
}

/// A port's content and a process unit each start with a union: the kind of its table, and then that table.
pub mod union {
    pub const KIND: usize = 0;
    pub const TABLE: usize = 1;
}

/// The kinds of a port's content, and the slot that follows its union.
pub mod content {
    pub const FEATURE: u8 = 1;
    pub const IMAGE: u8 = 2;
    pub const BOUNDING_BOX: u8 = 3;
    pub const AUDIO: u8 = 4;
    pub const RANGE: usize = 2;
}

pub mod colour_space {
    pub const RGB: u8 = 1;
    pub const GRAYSCALE: u8 = 2;
}

/// The kind of a process unit that holds a mean and a deviation, in that order.
pub const NORMALIZATION: u8 = 1;

/// The mention of a file in the zip that follows the model, and the kinds of file that hold labels.
pub mod file {
    pub const NAME: usize = 0;
    pub const KIND: usize = 2;
    /// A label for each position along an axis.
    pub const AXIS_LABELS: u8 = 2;
    /// A label for each value that an element may have.
    pub const VALUE_LABELS: u8 = 3;
}
