//! The places that a weight can have in a transformer. Which of them an architecture fills decides its graph.

use crate::{Head, Settings};

/// A table, a norm or a linear layer. They are listed in running order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Part {
    Tokens,
    Positions,
    TokenTypes,
    EmbeddingNorm,

    AttentionNorm,
    Query,
    Key,
    Value,
    /// The three in one matrix, in that order.
    QueryKeyValue,
    /// A norm of each head's features.
    QueryNorm,
    KeyNorm,
    AttentionOutput,
    /// A norm of attention's result, before that is added to the residual.
    AttentionOutputNorm,
    /// A norm of the sum, as in BERT.
    AttentionSumNorm,

    FeedForwardNorm,
    Gate,
    Up,
    /// The two in one matrix, in that order.
    GateUp,
    Down,
    FeedForwardOutputNorm,
    FeedForwardSumNorm,

    FinalNorm,
    /// What gives the logits. A network that has no weight here uses its table of tokens.
    Output,
    Pooler,
    Classifier,
}

impl Part {
    /// Whether each layer has one.
    pub fn is_in_layers(self) -> bool {
        (Self::AttentionNorm..=Self::FeedForwardSumNorm).contains(&self)
    }

    pub fn is_table(self) -> bool {
        self <= Self::TokenTypes
    }

    pub fn is_norm(self) -> bool {
        self.name().ends_with("norm")
    }

    pub fn is_of_attention(self) -> bool {
        (Self::AttentionNorm..=Self::AttentionSumNorm).contains(&self)
    }

    /// The name of its node, within any layer.
    fn name(self) -> &'static str {
        match self {
            Self::Tokens => "embeddings/tokens",
            Self::Positions => "embeddings/positions",
            Self::TokenTypes => "embeddings/token_types",
            Self::EmbeddingNorm => "embeddings/norm",
            Self::AttentionNorm => "attention/norm",
            Self::Query => "attention/query",
            Self::Key => "attention/key",
            Self::Value => "attention/value",
            Self::QueryKeyValue => "attention/query_key_value",
            Self::QueryNorm => "attention/query_norm",
            Self::KeyNorm => "attention/key_norm",
            Self::AttentionOutput => "attention/output",
            Self::AttentionOutputNorm => "attention/output_norm",
            Self::AttentionSumNorm => "attention/sum_norm",
            Self::FeedForwardNorm => "feed_forward/norm",
            Self::Gate => "feed_forward/gate",
            Self::Up => "feed_forward/up",
            Self::GateUp => "feed_forward/gate_up",
            Self::Down => "feed_forward/down",
            Self::FeedForwardOutputNorm => "feed_forward/output_norm",
            Self::FeedForwardSumNorm => "feed_forward/sum_norm",
            Self::FinalNorm => "final_norm",
            Self::Output => "output",
            Self::Pooler => "pooler",
            Self::Classifier => "classifier",
        }
    }

    /// The shape of its weight. A matrix has a row for each output, or for each index of a table.
    pub(crate) fn shape(self, settings: &Settings) -> Vec<u64> {
        let width = settings.width as u64;
        let inner = settings.feed_forward_width as u64;
        let queries = settings.heads as u64 * settings.head_width as u64;
        let keys = settings.key_heads as u64 * settings.head_width as u64;
        match self {
            Self::Tokens | Self::Output => vec![settings.vocabulary as u64, width],
            Self::Positions => vec![settings.context as u64, width],
            Self::TokenTypes => vec![settings.token_types as u64, width],
            Self::Query => vec![queries, width],
            Self::Key | Self::Value => vec![keys, width],
            Self::QueryKeyValue => vec![queries + 2 * keys, width],
            Self::QueryNorm | Self::KeyNorm => vec![settings.head_width as u64],
            Self::AttentionOutput => vec![width, queries],
            Self::Gate | Self::Up => vec![inner, width],
            Self::GateUp => vec![2 * inner, width],
            Self::Down => vec![width, inner],
            Self::Pooler => vec![width, width],
            Self::Classifier => match &settings.head {
                Head::SequenceClasses(labels) | Head::TokenClasses(labels) => vec![labels.len() as u64, width],
                Head::Logits | Head::Features | Head::Embedding { .. } => vec![0, width],
            },
            Self::EmbeddingNorm
            | Self::AttentionNorm
            | Self::AttentionOutputNorm
            | Self::AttentionSumNorm
            | Self::FeedForwardNorm
            | Self::FeedForwardOutputNorm
            | Self::FeedForwardSumNorm
            | Self::FinalNorm => vec![width],
        }
    }
}

/// One part of one network.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Place {
    /// There is none for a part that is outside the layers.
    pub layer: Option<usize>,
    pub part: Part,
}

impl Place {
    /// The name of its node and of that node's result, as in `layers.3/attention/query`. It is the same whichever
    /// format the network came from.
    pub fn node_name(self) -> String {
        in_layer(self.layer, self.part.name())
    }
}

impl From<Part> for Place {
    fn from(part: Part) -> Self {
        Self { layer: None, part }
    }
}

/// A name within the scope of a layer, if there is one.
pub(crate) fn in_layer(layer: Option<usize>, name: &str) -> String {
    layer.map_or_else(|| name.to_string(), |layer| format!("layers.{layer}/{name}"))
}
