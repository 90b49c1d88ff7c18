//! Writes a network's settings as GGUF's keys, as nearly as those can say them. `write_fitting` finds what was lost.

use tensorlathe_architectures::{Head, Network, Norm, Part, Pooling, Rotary, Scaling, Settings, Sliding};
use tensorlathe_weight_files::{Metadata, Value};

use crate::abilities::Abilities;
use crate::settings::Divisors;
use crate::write_header::TEXT_TYPE;

/// What llama.cpp calls a classifier of sequences.
const RANK_POOLING: usize = 4;

/// The keys under the architecture's name, and the lists of rotary divisors, which are tensors.
pub struct WrittenSettings {
    pub keys: Metadata,
    pub divisors: Divisors,
    prefix: &'static str,
}

impl WrittenSettings {
    pub fn of(network: &Network) -> Self {
        let Network { architecture, settings, .. } = network;
        let mut written =
            Self { keys: Metadata::default(), divisors: Divisors::default(), prefix: architecture.gguf_name };
        written.size("block_count", settings.layers);
        written.size("context_length", settings.context);
        written.size("embedding_length", settings.width);
        written.size("feed_forward_length", settings.feed_forward_width);
        written.size("vocab_size", settings.vocabulary);
        written.size("attention.head_count", settings.heads);
        written.size("attention.head_count_kv", settings.key_heads);
        written.size("attention.key_length", settings.head_width);
        written.size("attention.value_length", settings.head_width);
        let epsilon_key = match architecture.norm {
            Norm::Rms | Norm::RmsAroundOne => "attention.layer_norm_rms_epsilon",
            Norm::Layer => "attention.layer_norm_epsilon",
        };
        written.number(epsilon_key, settings.epsilon);
        let caps =
            [("attn_logit_softcapping", settings.attention_cap), ("final_logit_softcapping", settings.logit_cap)];
        for (key, cap) in caps {
            if let Some(cap) = cap {
                written.number(key, cap);
            }
        }
        if let Sliding::AllButEvery(usual_period) = architecture.sliding {
            written.windows(settings, usual_period);
        }
        if let Some(rotary) = &settings.rotary {
            written.rotary(rotary, Abilities::of(architecture));
        }
        if let Some(rotary) = &settings.sliding_rotary {
            written.number("rope.freq_base_swa", rotary.base);
        }
        if !architecture.is_decoder {
            written.set("attention.causal", Value::Bool(false));
            written.head(&settings.head);
        }
        if architecture.has(Part::TokenTypes) {
            let count = Value::U32(settings.token_types as u32);
            written.keys.0.push(("tokenizer.ggml.token_type_count".into(), count));
        }
        written
    }

    fn set(&mut self, key: &str, value: Value) {
        self.keys.0.push((format!("{}.{key}", self.prefix), value));
    }

    fn size(&mut self, key: &str, size: usize) {
        self.set(key, Value::U32(size.try_into().unwrap_or(u32::MAX)));
    }

    fn number(&mut self, key: &str, number: f32) {
        self.set(key, Value::F32(number));
    }

    /// A file has one size of window, and a period at whose end a layer has none.
    fn windows(&mut self, settings: &Settings, usual_period: usize) {
        let windows = &settings.windows;
        let window = windows.iter().flatten().next().copied();
        self.size("attention.sliding_window", window.unwrap_or(0));
        let period = windows.iter().position(Option::is_none).map_or(usual_period, |layer| layer + 1);
        if window.is_some() && period != usual_period {
            self.size("attention.sliding_window_pattern", period);
        }
    }

    fn rotary(&mut self, rotary: &Rotary, abilities: Abilities) {
        self.size("rope.dimension_count", rotary.width);
        self.number("rope.freq_base", rotary.base);
        let mut implied_magnitude = 1.0;
        match rotary.scaling {
            Scaling::None => {}
            Scaling::Linear { factor } => self.scaling("linear", factor),
            Scaling::Yarn { factor, few_turns, many_turns, original_context, rounds_outward: true }
                if [few_turns, many_turns] == Scaling::YARN_TURNS =>
            {
                self.scaling("yarn", factor);
                self.size("rope.scaling.original_context_length", original_context);
                implied_magnitude = Scaling::yarn_magnitude(factor, 1.0);
            }
            Scaling::ShortAndLong { ref short, ref long, original_context } if abilities.has_long_divisors => {
                if abilities.lists_divisors {
                    self.set("rope.scaling.type", Value::Text("longrope".into()));
                }
                self.size("rope.scaling.original_context_length", original_context);
                self.divisors.short = Some(short.clone());
                self.divisors.long = Some(long.clone());
            }
            _ if abilities.lists_divisors => self.divisors.plain = Some(rotary.divisors()),
            _ => {}
        }
        if rotary.magnitude != implied_magnitude {
            self.number("rope.scaling.attn_factor", rotary.magnitude / implied_magnitude);
        }
    }

    fn scaling(&mut self, kind: &str, factor: f32) {
        self.set("rope.scaling.type", Value::Text(kind.into()));
        self.number("rope.scaling.factor", factor);
    }

    fn head(&mut self, head: &Head) {
        let pooling = match head {
            Head::Embedding { pooling: Pooling::Mean, .. } => 1,
            Head::Embedding { pooling: Pooling::First, .. } => 2,
            Head::Embedding { pooling: Pooling::Last, .. } => 3,
            Head::SequenceClasses(labels) => {
                let labels = labels.iter().cloned().map(Value::Text).collect();
                self.set("classifier.output_labels", Value::Array(TEXT_TYPE, labels));
                RANK_POOLING
            }
            _ => 0,
        };
        self.size("pooling_type", pooling);
    }
}
