//! The inputs and outputs that a network's graph can have.

/// The names of the ports, which are those of the ONNX files on the Hugging Face hub.
pub mod names {
    /// `int64[batch, length]`
    pub const TOKENS: &str = "input_ids";
    /// `int64[batch, total]`, with 0 for padding. It covers the cached tokens and the new ones.
    pub const MASK: &str = "attention_mask";
    /// `int64[batch, length]`
    pub const TOKEN_TYPES: &str = "token_type_ids";
    /// `int32[1]`: how many tokens a fixed cache holds already.
    pub const START: &str = "start";
    pub const LOGITS: &str = "logits";
    pub const FEATURES: &str = "last_hidden_state";
    pub const POOLER: &str = "pooler_output";
    pub const EMBEDDING: &str = "sentence_embedding";
    /// `float32[batch, heads, length, keys]`
    pub const ATTENTION: &str = "attention_weights";

    /// `int32[1, length]`, as the signatures of litert-torch have it.
    pub const PLACED_TOKENS: &str = "tokens";
    /// `int32[length]`: the position of each of those. The first is also where they start in the cache.
    pub const POSITIONS: &str = "input_pos";

    /// The inputs, and the outputs too, `float32[1, key heads, capacity, head width]` that go with those.
    pub fn placed_cache(layer: usize) -> [String; 2] {
        ["k", "v"].map(|kind| format!("kv_cache_{kind}_{layer}"))
    }

    /// The inputs `float32[batch, key heads, past, head width]` with a layer's keys and values.
    pub fn past(layer: usize) -> [String; 2] {
        ["key", "value"].map(|kind| format!("past_key_values.{layer}.{kind}"))
    }

    /// The outputs that have the new tokens' too.
    pub fn present(layer: usize) -> [String; 2] {
        ["key", "value"].map(|kind| format!("present.{layer}.{kind}"))
    }
}

/// How a decoder gets the keys and values of earlier tokens. An encoder has no cache.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cache {
    /// There are no earlier tokens.
    None,
    /// Each run appends to it.
    Growing,
    /// It has room for so many tokens, and each run writes from [`names::START`] on.
    Fixed { capacity: usize },
    /// It grows unless it has room to spare, as onnxruntime-genai gives it. The mask's length tells how many tokens there
    /// are. Its free sizes have the names by which transformers.js knows them.
    Roomy,
    /// It is fixed, and each run takes `length` tokens of one sequence with their [`names::POSITIONS`].
    Placed { capacity: usize, length: usize },
}

impl Cache {
    /// The names of a layer's inputs with its keys and values, and those of its outputs.
    pub fn ports(self, layer: usize) -> ([String; 2], [String; 2]) {
        match self {
            Self::Placed { .. } => (names::placed_cache(layer), names::placed_cache(layer)),
            _ => (names::past(layer), names::present(layer)),
        }
    }
}

/// Which tokens a decoder gives logits for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Logits {
    All,
    Last,
    /// It only fills its cache.
    None,
}

/// What a graph of a network takes and gives.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Interface {
    pub cache: Cache,
    /// Whether it takes [`names::MASK`], so that a batch may have padding on either side. An encoder always does.
    pub has_mask: bool,
    pub logits: Logits,
    /// The layer whose weights of attention are a last output.
    pub shown_attention: Option<usize>,
}

impl Interface {
    /// What `generate` does in transformers.
    pub const WITH_CACHE: Self = Self { cache: Cache::Growing, has_mask: true, ..Self::WITHOUT_CACHE };
    /// Tokens in, and logits out.
    pub const WITHOUT_CACHE: Self =
        Self { cache: Cache::None, has_mask: false, logits: Logits::All, shown_attention: None };
}
