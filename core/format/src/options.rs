//! The options of a conversion that only some targets take.

use serde::{Deserialize, Serialize};
use tensorlathe_ir::prim::Layout;

/// An option that a target takes, with the values that it may have. The page, the command and Python offer these.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum TargetOption {
    /// The version of the op set.
    Opset {
        first: i64,
        last: i64,
    },
    Dialect(Vec<TextDialect>),
    /// An LSTM may become an op that keeps its state from one run to the next.
    FusedLstm,
    /// The weights may lie outside the graph.
    ExternalData,
    /// Its files hold labels, a description and a picture's scaling.
    Metadata,
    /// One file may hold several signatures.
    Signatures,
    /// The oldest version of iOS that the result runs on.
    Ios {
        first: u32,
        last: u32,
    },
    /// Free sizes may be given a least and a greatest value.
    Bounds,
    /// The floats that the result computes in.
    Precision,
    /// The result may be narrowed to what the runtime of a [`Profile`](crate::Profile) takes.
    Profile,
}

/// The values that the user chose. A target ignores those that it does not take.
#[derive(Clone, Copy, Debug, Default)]
pub struct TargetOptions {
    pub opset: Option<i64>,
    pub dialect: TextDialect,
    pub external_data: bool,
    /// Whether weights that lie outside are spread over files that a browser can hold.
    pub chunks_data: bool,
    pub ios: Option<u32>,
    pub precision: Option<FloatPrecision>,
}

/// The floats that a result computes in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum FloatPrecision {
    /// Of 16 bits.
    Float16,
    /// Of 32 bits.
    Float32,
}

/// A dialect of MLIR text.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum TextDialect {
    /// Tensorlathe's own primitives.
    #[default]
    Prim,
    /// TensorFlow's ops.
    Tf,
    /// TFLite's ops.
    Tfl,
    /// StableHLO, as JAX and XLA take it.
    StableHlo,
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
    #[doc(hidden)]
    pub fn order(self) -> Layout {
        match self {
            Self::Nchw => Layout::ChannelsFirst,
            Self::Nhwc => Layout::ChannelsLast,
        }
    }
}
