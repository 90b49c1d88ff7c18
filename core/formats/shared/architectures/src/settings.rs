//! The numbers that tell one model of an architecture from another.

use tensorlathe_ir::Result;

use crate::Rotary;

/// The largest published models have a tenth of these.
const MOST_LAYERS: usize = 1024;
const MOST_HEAD_WIDTH: usize = 8192;

/// The function in a feed-forward block.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Activation {
    Silu,
    Relu,
    Gelu,
    GeluTanh,
}

/// How the features of a sentence's tokens become one vector.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Pooling {
    First,
    Last,
    Mean,
    Max,
    /// The sum, over the root of the number of tokens.
    RootMean,
}

/// What a network gives after its layers.
#[derive(Clone, Debug, PartialEq)]
pub enum Head {
    /// A score for each token of the vocabulary.
    Logits,
    /// Each token's features, and the pooler's result if there is a pooler.
    Features,
    /// Each token's features, and a vector for the sentence.
    Embedding { pooling: Pooling, has_unit_length: bool },
    /// A score for each of these labels.
    SequenceClasses(Vec<String>),
    /// The same for each token.
    TokenClasses(Vec<String>),
}

/// The sizes and constants of a network.
#[derive(Clone, Debug, PartialEq)]
pub struct Settings {
    pub layers: usize,
    /// How many features a token has between the layers.
    pub width: usize,
    pub heads: usize,
    pub key_heads: usize,
    pub head_width: usize,
    pub feed_forward_width: usize,
    pub vocabulary: usize,
    /// It is 0 for a network that has no table of them.
    pub token_types: usize,
    /// The most tokens that it was trained for.
    pub context: usize,
    pub epsilon: f32,
    /// Whether 1 is to be added to the scale of each norm.
    pub adds_one_to_scales: bool,
    pub activation: Activation,
    /// What the products of queries and keys are multiplied by.
    pub attention_scale: f32,
    /// Soft caps, which make `cap * tanh(x / cap)` of a score `x`.
    pub attention_cap: Option<f32>,
    pub logit_cap: Option<f32>,
    /// For each layer that has a sliding window, how many keys a query sees, with its token's among them.
    pub windows: Vec<Option<usize>>,
    /// There is none for a network with a table of positions.
    pub rotary: Option<Rotary>,
    /// What the layers with a window have in place of `rotary`, if it is anything else.
    pub sliding_rotary: Option<Rotary>,
    pub head: Head,
}

impl Settings {
    /// Refuses a number of layers before anything is made for each of them.
    pub fn check_layers(layers: usize) -> Result<usize> {
        ensure!(layers > 0, "it has no layers");
        ensure_limit!(layers <= MOST_LAYERS, "its {layers} layers are past the limit of {MOST_LAYERS}");
        Ok(layers)
    }

    /// Refuses what the weights' shapes cannot show to be wrong.
    pub fn check(&self) -> Result<()> {
        let Self { heads, key_heads, head_width, .. } = *self;
        let sizes = [self.width, heads, key_heads, head_width, self.feed_forward_width, self.vocabulary, self.context];
        ensure!(!sizes.contains(&0), "one of its sizes is 0");
        ensure!(heads.is_multiple_of(key_heads), "its {heads} heads cannot share {key_heads} key heads evenly");
        ensure_limit!(head_width <= MOST_HEAD_WIDTH, "a head of {head_width} is past the limit of {MOST_HEAD_WIDTH}");
        ensure!(!self.windows.contains(&Some(0)), "its sliding window is empty");
        ensure!(self.epsilon.is_finite() && self.epsilon >= 0.0, "its norms have the epsilon {}", self.epsilon);
        let mut factors = [Some(self.attention_scale), self.attention_cap, self.logit_cap].into_iter().flatten();
        let are_positive = factors.all(|factor| factor.is_finite() && factor > 0.0);
        ensure!(are_positive, "its scale of attention or one of its soft caps is not a positive number");
        self.rotary.iter().chain(&self.sliding_rotary).try_for_each(|rotary| rotary.check(head_width))
    }

    /// How many numbers the keys and the values of all layers have for one token.
    pub fn cached_per_token(&self) -> u64 {
        2 * self.layers as u64 * self.key_heads as u64 * self.head_width as u64
    }
}
