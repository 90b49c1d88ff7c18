//! The table of architectures. A further one that is made of the same parts needs only a row here.

use crate::Part::{self, *};

/// How a norm works.
#[derive(Clone, Copy, PartialEq)]
pub enum Norm {
    Rms,
    /// RMS, with a scale that a Hugging Face folder stores less 1.
    RmsAroundOne,
    /// It subtracts the mean, and has a bias.
    Layer,
}

/// Which layers attend only within a window, where a model has one and does not list them.
#[derive(Clone, Copy, PartialEq)]
pub enum Sliding {
    AllLayers,
    /// All but the last of each run of so many.
    AllButEvery(usize),
    /// Those from `max_window_layers` on, if `use_sliding_window` is set.
    LaterLayers,
}

/// Parts, with the names that transformers gives their modules.
type Modules = &'static [(Part, &'static str)];

/// What all models of one family share.
pub struct Architecture {
    pub title: &'static str,
    /// Its `model_type` in a `config.json`.
    pub model_type: &'static str,
    /// Its `general.architecture` in a GGUF file. Of the rows that share one, the first reads such a file.
    pub gguf_name: &'static str,
    /// Its parts. A layer's modules lie under `layers` and the layer's number.
    pub modules: &'static [Modules],
    pub layers: &'static str,
    /// The linear layers that always have a bias.
    pub biased: &'static [Part],
    /// The settings that it has beside those that all have, with their defaults, as the fields of a JSON object.
    pub settings: &'static [&'static str],
    pub norm: Norm,
    pub sliding: Sliding,
    pub is_decoder: bool,
    /// Whether the tokens' embeddings are multiplied by the root of their width.
    pub scales_embeddings: bool,
    /// Whether a folder's linear layers have a row for each input, as `Conv1D` does.
    pub has_transposed_modules: bool,
    /// Whether a GGUF file orders the features of queries and keys so that neighbours rotate together.
    pub gguf_interleaves: bool,
    /// The number of layers at which llama.cpp scales scores by `width / heads`, and not by a head's true width.
    pub gguf_rescaled_depth: Option<usize>,
}

const OUTSIDE_LAYERS: Modules = &[(Tokens, "embed_tokens"), (FinalNorm, "norm"), (Output, "lm_head")];
const PROJECTIONS: Modules = &[
    (Query, "self_attn.q_proj"),
    (Key, "self_attn.k_proj"),
    (Value, "self_attn.v_proj"),
    (AttentionOutput, "self_attn.o_proj"),
    (Gate, "mlp.gate_proj"),
    (Up, "mlp.up_proj"),
    (Down, "mlp.down_proj"),
];
const TWO_NORMS: Modules = &[(AttentionNorm, "input_layernorm"), (FeedForwardNorm, "post_attention_layernorm")];
const FOUR_NORMS: Modules = &[
    (AttentionNorm, "input_layernorm"),
    (AttentionOutputNorm, "post_attention_layernorm"),
    (FeedForwardNorm, "pre_feedforward_layernorm"),
    (FeedForwardOutputNorm, "post_feedforward_layernorm"),
];
const HEAD_NORMS: Modules = &[(QueryNorm, "self_attn.q_norm"), (KeyNorm, "self_attn.k_norm")];

const LLAMA_SETTINGS: &str = r#""vocab_size": 32000, "hidden_size": 4096, "intermediate_size": 11008,
    "num_hidden_layers": 32, "num_attention_heads": 32, "num_key_value_heads": null, "head_dim": null,
    "hidden_act": "silu", "max_position_embeddings": 2048, "rms_norm_eps": 1e-6, "tie_word_embeddings": false,
    "rope_theta": 10000, "rope_scaling": null, "rope_parameters": null"#;
const QWEN_SETTINGS: &str = r#""vocab_size": 151936, "intermediate_size": 22016, "num_key_value_heads": 32,
    "max_position_embeddings": 32768, "use_sliding_window": false, "sliding_window": 4096, "max_window_layers": 28,
    "layer_types": null"#;
const GEMMA_SETTINGS: &str = r#""hidden_size": 2304, "intermediate_size": 9216, "num_hidden_layers": 26,
    "num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 256, "hidden_activation": "gelu_pytorch_tanh",
    "tie_word_embeddings": true, "attention_bias": false, "query_pre_attn_scalar": 256, "sliding_window": 4096,
    "layer_types": null"#;

const LLAMA: Architecture = Architecture {
    title: "Llama",
    model_type: "llama",
    gguf_name: "llama",
    modules: &[OUTSIDE_LAYERS, PROJECTIONS, TWO_NORMS],
    layers: "layers",
    biased: &[],
    settings: &[LLAMA_SETTINGS, r#""attention_bias": false, "mlp_bias": false"#],
    norm: Norm::Rms,
    sliding: Sliding::AllLayers,
    is_decoder: true,
    scales_embeddings: false,
    has_transposed_modules: false,
    gguf_interleaves: true,
    gguf_rescaled_depth: None,
};

const MISTRAL: Architecture = Architecture {
    title: "Mistral",
    model_type: "mistral",
    settings: &[
        LLAMA_SETTINGS,
        r#""intermediate_size": 14336, "num_key_value_heads": 8, "max_position_embeddings": 131072,
        "sliding_window": 4096"#,
    ],
    ..LLAMA
};

const QWEN_2: Architecture = Architecture {
    title: "Qwen 2",
    model_type: "qwen2",
    gguf_name: "qwen2",
    biased: &[Query, Key, Value],
    settings: &[LLAMA_SETTINGS, QWEN_SETTINGS],
    sliding: Sliding::LaterLayers,
    gguf_interleaves: false,
    ..LLAMA
};

const QWEN_3: Architecture = Architecture {
    title: "Qwen 3",
    model_type: "qwen3",
    gguf_name: "qwen3",
    modules: &[OUTSIDE_LAYERS, PROJECTIONS, TWO_NORMS, HEAD_NORMS],
    biased: &[],
    settings: &[LLAMA_SETTINGS, QWEN_SETTINGS, r#""head_dim": 128, "attention_bias": false"#],
    ..QWEN_2
};

const GEMMA_2: Architecture = Architecture {
    title: "Gemma 2",
    model_type: "gemma2",
    gguf_name: "gemma2",
    modules: &[OUTSIDE_LAYERS, PROJECTIONS, FOUR_NORMS],
    settings: &[
        LLAMA_SETTINGS,
        GEMMA_SETTINGS,
        r#""vocab_size": 256000, "max_position_embeddings": 8192, "attn_logit_softcapping": 50,
        "final_logit_softcapping": 30"#,
    ],
    norm: Norm::RmsAroundOne,
    sliding: Sliding::AllButEvery(2),
    scales_embeddings: true,
    gguf_interleaves: false,
    gguf_rescaled_depth: Some(46),
    ..LLAMA
};

const GEMMA_3: Architecture = Architecture {
    title: "Gemma 3",
    model_type: "gemma3_text",
    gguf_name: "gemma3",
    modules: &[OUTSIDE_LAYERS, PROJECTIONS, FOUR_NORMS, HEAD_NORMS],
    settings: &[
        LLAMA_SETTINGS,
        GEMMA_SETTINGS,
        r#""vocab_size": 262208, "max_position_embeddings": 131072, "final_logit_softcapping": null,
        "rope_theta": 1000000, "rope_local_base_freq": 10000, "sliding_window_pattern": null"#,
    ],
    sliding: Sliding::AllButEvery(6),
    gguf_rescaled_depth: Some(62),
    ..GEMMA_2
};

const PHI_3: Architecture = Architecture {
    title: "Phi-3",
    model_type: "phi3",
    gguf_name: "phi3",
    modules: &[
        OUTSIDE_LAYERS,
        TWO_NORMS,
        &[
            (QueryKeyValue, "self_attn.qkv_proj"),
            (AttentionOutput, "self_attn.o_proj"),
            (GateUp, "mlp.gate_up_proj"),
            (Down, "mlp.down_proj"),
        ],
    ],
    settings: &[
        LLAMA_SETTINGS,
        r#""vocab_size": 32064, "hidden_size": 3072, "intermediate_size": 8192, "max_position_embeddings": 4096,
        "original_max_position_embeddings": 4096, "rms_norm_eps": 1e-5, "sliding_window": null,
        "partial_rotary_factor": 1"#,
    ],
    gguf_interleaves: false,
    ..LLAMA
};

const GPT_2: Architecture = Architecture {
    title: "GPT-2",
    model_type: "gpt2",
    gguf_name: "gpt2",
    modules: &[&[
        (Tokens, "wte"),
        (Positions, "wpe"),
        (AttentionNorm, "ln_1"),
        (QueryKeyValue, "attn.c_attn"),
        (AttentionOutput, "attn.c_proj"),
        (FeedForwardNorm, "ln_2"),
        (Up, "mlp.c_fc"),
        (Down, "mlp.c_proj"),
        (FinalNorm, "ln_f"),
        (Output, "lm_head"),
    ]],
    layers: "h",
    biased: &[QueryKeyValue, AttentionOutput, Up, Down],
    settings: &[r#""vocab_size": 50257, "n_positions": 1024, "n_embd": 768, "n_layer": 12, "n_head": 12,
        "n_inner": null, "activation_function": "gelu_new", "layer_norm_epsilon": 1e-5, "tie_word_embeddings": true"#],
    norm: Norm::Layer,
    has_transposed_modules: true,
    gguf_interleaves: false,
    ..LLAMA
};

const BERT: Architecture = Architecture {
    title: "BERT",
    model_type: "bert",
    gguf_name: "bert",
    modules: &[&[
        (Tokens, "embeddings.word_embeddings"),
        (Positions, "embeddings.position_embeddings"),
        (TokenTypes, "embeddings.token_type_embeddings"),
        (EmbeddingNorm, "embeddings.LayerNorm"),
        (Query, "attention.self.query"),
        (Key, "attention.self.key"),
        (Value, "attention.self.value"),
        (AttentionOutput, "attention.output.dense"),
        (AttentionSumNorm, "attention.output.LayerNorm"),
        (Up, "intermediate.dense"),
        (Down, "output.dense"),
        (FeedForwardSumNorm, "output.LayerNorm"),
        (Pooler, "pooler.dense"),
        (Classifier, "classifier"),
    ]],
    layers: "encoder.layer",
    biased: &[Query, Key, Value, AttentionOutput, Up, Down, Pooler, Classifier],
    settings: &[r#""vocab_size": 30522, "hidden_size": 768, "num_hidden_layers": 12, "num_attention_heads": 12,
        "intermediate_size": 3072, "hidden_act": "gelu", "max_position_embeddings": 512, "type_vocab_size": 2,
        "layer_norm_eps": 1e-12, "tie_word_embeddings": true, "is_decoder": false"#],
    is_decoder: false,
    has_transposed_modules: false,
    ..GPT_2
};

pub static ARCHITECTURES: &[Architecture] = &[LLAMA, MISTRAL, QWEN_2, QWEN_3, GEMMA_2, GEMMA_3, PHI_3, GPT_2, BERT];

impl Architecture {
    /// Its parts, with their modules' names.
    pub fn parts(&self) -> impl Iterator<Item = (Part, &'static str)> {
        self.modules.iter().copied().flatten().copied()
    }

    pub fn has(&self, part: Part) -> bool {
        self.parts().any(|(listed, _)| listed == part)
    }

    /// Whether its `config.json` has a setting of this name.
    pub fn has_setting(&self, key: &str) -> bool {
        self.settings.iter().any(|fields| fields.contains(&format!("\"{key}\":")))
    }

    /// The first row that `name_of` gives the `wanted` name. The error lists the names that there are.
    pub fn find(wanted: &str, name_of: fn(&Self) -> &'static str) -> tensorlathe_ir::Result<&'static Self> {
        if let Some(architecture) = ARCHITECTURES.iter().find(|architecture| name_of(architecture) == wanted) {
            return Ok(architecture);
        }
        let mut names: Vec<&str> = ARCHITECTURES.iter().map(name_of).collect();
        names.dedup();
        unsupported!("the architecture \"{wanted}\" is not one of those that are known ({})", names.join(", "))
    }
}
