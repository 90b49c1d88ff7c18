//! What llama.cpp calls the tensors of a network. The names are the same in every architecture.

use tensorlathe_architectures::{Part, Place};

/// The divisors of the rotary frequencies.
pub const ROTARY_DIVISORS: &str = "rope_freqs.weight";
pub const SHORT_DIVISORS: &str = "rope_factors_short.weight";
pub const LONG_DIVISORS: &str = "rope_factors_long.weight";

/// The name of a place's `weight` or `bias`, whichever `kind` says.
pub fn tensor_name(place: Place, kind: &str) -> String {
    let name = match place.part {
        Part::Tokens => "token_embd",
        Part::Positions => "position_embd",
        Part::TokenTypes => "token_types",
        Part::EmbeddingNorm => "token_embd_norm",
        Part::AttentionNorm => "attn_norm",
        Part::Query => "attn_q",
        Part::Key => "attn_k",
        Part::Value => "attn_v",
        Part::QueryKeyValue => "attn_qkv",
        Part::QueryNorm => "attn_q_norm",
        Part::KeyNorm => "attn_k_norm",
        Part::AttentionOutput => "attn_output",
        Part::AttentionOutputNorm => "post_attention_norm",
        Part::AttentionSumNorm => "attn_output_norm",
        Part::FeedForwardNorm => "ffn_norm",
        Part::Gate => "ffn_gate",
        Part::Up | Part::GateUp => "ffn_up",
        Part::Down => "ffn_down",
        Part::FeedForwardOutputNorm => "post_ffw_norm",
        Part::FeedForwardSumNorm => "layer_output_norm",
        Part::FinalNorm => "output_norm",
        Part::Output => "output",
        Part::Pooler => "cls",
        Part::Classifier => "cls.output",
    };
    match place.layer {
        Some(layer) => format!("blk.{layer}.{name}.{kind}"),
        None => format!("{name}.{kind}"),
    }
}
