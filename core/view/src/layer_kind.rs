//! The kinds of group that the Layers view adds, and the words for each.

use crate::Family;
use crate::describe::describe;

#[derive(Clone, Copy, PartialEq)]
pub enum LayerKind {
    Gelu,
    QuickGelu,
    Silu,
    Softmax,
    LayerNorm,
    RmsNorm,
    /// One over other axes than the last.
    Normalization,
    Dense,
    Embedding,
    Attention,
    Mask,
    /// One of the blocks of a `Repeat`.
    Block,
    Repeat,
}

impl LayerKind {
    pub fn title(self) -> &'static str {
        match self {
            Self::Gelu => "GELU",
            Self::QuickGelu => "QuickGELU",
            Self::Silu => "SiLU",
            Self::Softmax => "Softmax",
            Self::LayerNorm => "LayerNorm",
            Self::RmsNorm => "RMSNorm",
            Self::Normalization => "Normalization",
            Self::Dense => "Dense",
            Self::Embedding => "Embedding",
            Self::Attention => "Attention",
            Self::Mask => "Mask",
            Self::Block | Self::Repeat => "Block",
        }
    }

    pub fn is_block(self) -> bool {
        matches!(self, Self::Block | Self::Repeat)
    }

    pub fn family(self) -> Family {
        match self {
            Self::Block | Self::Repeat => Family::Group,
            _ => Family::of(self.title()),
        }
    }

    pub fn about(self) -> Option<&'static str> {
        match self {
            Self::Silu => describe("swish"),
            Self::LayerNorm => describe("layernormalization"),
            Self::RmsNorm => describe("rmsnormalization"),
            Self::Normalization => Some("Divides by the spread of the elements along some axes."),
            Self::Mask => Some("Prepares the mask that layers of attention apply to their scores."),
            Self::Block | Self::Repeat => {
                Some("The blocks have the same ops, settings and sizes. Their weights may differ.")
            }
            _ => describe(self.title()),
        }
    }
}
