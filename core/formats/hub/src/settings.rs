//! Reads a network's settings from its `config.json`.

use serde_json::Value;
use tensorlathe_architectures::{Activation, Architecture, Head, Norm, Settings, Sliding};
use tensorlathe_ir::{Error, Result};

use crate::config::{Config, Fields, is_among, refusal};
use crate::rotary;

/// The settings that every architecture has.
const SHARED_SETTINGS: &str = r#""architectures": null, "id2label": null, "num_labels": null"#;

/// Settings of training, of sampling, of the tokenizer and of the tools that saved the folder.
const IDLE_SETTINGS: &str = "_* *dropout* *_pdrop *_token_id *_token_ids *_version summary_* unsloth_* output_* \
    model_type transformers.js_config torch_dtype dtype initializer_range use_cache cache_implementation attn_implementation \
    gradient_checkpointing pretraining_tp is_llama_config auto_map name_or_path model_name tokenizer_class label2id \
    problem_type finetuning_task task_specific_params sbert_* n_ctx max_sequence_length max_seq_length \
    sliding_window_size reorder_and_upcast_attn chunk_size_feed_forward return_dict return_dict_in_generate \
    torchscript use_bfloat16 tf_legacy_loss directionality pooler_* prefix max_length min_length do_sample \
    early_stopping num_beams num_beam_groups diversity_penalty temperature top_k top_p typical_p repetition_penalty \
    length_penalty *no_repeat_ngram_size num_return_sequences remove_invalid_values bad_words_ids *suppress_tokens";

/// Settings that would change the network, with the one value of each that leaves it as the table has it.
const NEUTRAL_SETTINGS: &str = r#""attention_bias": false, "mlp_bias": false, "lm_head_bias": false,
    "rope_interleaved": false, "partial_rotary_factor": 1, "use_mrope": false, "use_sliding_window": false,
    "use_bidirectional_attention": false, "add_cross_attention": false, "is_encoder_decoder": false,
    "is_decoder": false, "tie_encoder_decoder": false, "pruned_heads": {}, "position_embedding_type": "absolute",
    "scale_attn_weights": true, "scale_attn_by_inverse_layer_idx": false, "interpolate_factor": 1, "full_attn_mod": 1"#;

/// The object that has these fields. Of two with one name, the later counts.
fn object_of(fields: &[&str]) -> Result<Fields> {
    serde_json::from_str(&format!("{{{}}}", fields.join(","))).map_err(Error::new)
}

pub fn with_defaults(fields: Fields, architecture: &Architecture) -> Result<Config> {
    let defaults = object_of(&[&[SHARED_SETTINGS], architecture.settings].concat())?;
    Ok(Config::new(fields, Some(defaults)))
}

/// Refuses any setting that has not been read, unless it is known to change nothing.
pub fn refuse_unknown(config: &Config) -> Result<()> {
    let neutral = object_of(&[NEUTRAL_SETTINGS])?;
    let are_equal =
        |first: &Value, second: &Value| first == second || first.is_number() && first.as_f64() == second.as_f64();
    config.refuse_rest(|key, value| {
        is_among(IDLE_SETTINGS, key) || neutral.get(key).is_some_and(|neutral| are_equal(neutral, value))
    })
}

pub fn read(config: &Config, architecture: &Architecture, head: Head) -> Result<Settings> {
    let size = |keys| config.required(Config::size, keys);
    let layers = Settings::check_layers(size("num_hidden_layers n_layer")?)?;
    let width = size("hidden_size n_embd")?;
    let heads = size("num_attention_heads n_head")?;
    let head_width = config.size("head_dim")?.unwrap_or(width / heads.max(1));
    let context = size("max_position_embeddings n_positions")?;
    let [rotary, sliding_rotary] = rotary::read(config, head_width, context)?;
    if config.is_on("is_decoder")? {
        return Err(refusal("is_decoder", &true.into()));
    }
    let settings = Settings {
        layers,
        width,
        heads,
        key_heads: config.size("num_key_value_heads")?.unwrap_or(heads),
        head_width,
        feed_forward_width: config.size("intermediate_size n_inner")?.unwrap_or(width.saturating_mul(4)),
        vocabulary: size("vocab_size")?,
        token_types: config.size("type_vocab_size")?.unwrap_or(0),
        context,
        epsilon: config.required(Config::number, "rms_norm_eps layer_norm_eps layer_norm_epsilon")?,
        adds_one_to_scales: architecture.norm == Norm::RmsAroundOne,
        activation: activation(config)?,
        attention_scale: config.number("query_pre_attn_scalar")?.unwrap_or(head_width as f32).sqrt().recip(),
        attention_cap: config.number("attn_logit_softcapping")?,
        logit_cap: config.number("final_logit_softcapping")?,
        windows: windows(config, architecture.sliding, layers)?,
        rotary,
        sliding_rotary,
        head,
    };
    settings.check()?;
    Ok(settings)
}

fn activation(config: &Config) -> Result<Activation> {
    let keys = "hidden_activation hidden_act activation_function";
    Ok(match config.required(Config::text, keys)? {
        "silu" | "swish" => Activation::Silu,
        "relu" => Activation::Relu,
        "gelu" | "gelu_python" => Activation::Gelu,
        "gelu_new" | "gelu_fast" | "gelu_pytorch_tanh" | "gelu_python_tanh" | "gelu_accurate" => Activation::GeluTanh,
        name => return Err(refusal(keys.split(' ').find(|key| config.knows(key)).unwrap_or(keys), &name.into())),
    })
}

fn windows(config: &Config, sliding: Sliding, layers: usize) -> Result<Vec<Option<usize>>> {
    let is_used = config.flag("use_sliding_window")?.unwrap_or(true);
    let window = config.size("sliding_window")?.filter(|_| is_used);
    let period = config.size("sliding_window_pattern")?;
    let first_sliding = config.size("max_window_layers")?.unwrap_or(0);
    let Some(kinds) = config.texts("layer_types")? else {
        let slides = |layer: usize| match sliding {
            Sliding::AllLayers => true,
            Sliding::AllButEvery(usual) => !(layer + 1).is_multiple_of(period.unwrap_or(usual)),
            Sliding::LaterLayers => layer >= first_sliding,
        };
        return Ok((0..layers).map(|layer| window.filter(|_| slides(layer))).collect());
    };
    ensure!(kinds.len() == layers, "the setting \"layer_types\" lists {} layers of {layers}", kinds.len());
    let window_of = |kind: &str| match kind {
        "full_attention" => Ok(None),
        "sliding_attention" if window.is_some() => Ok(window),
        _ => Err(refusal("layer_types", &kind.into())),
    };
    kinds.into_iter().map(window_of).collect()
}
