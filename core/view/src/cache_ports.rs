//! Knows the ports of a language model's cache by their names. It has four for each layer, which would swamp a picture.

/// How their names start in the hub's ONNX files, and in LiteRT's language models.
const PREFIXES: [&str; 3] = ["past_key_values.", "present.", "kv_cache_"];

/// Whether an input or an output of this name holds the keys or the values of earlier tokens.
pub fn is_cache_port(name: &str) -> bool {
    PREFIXES.iter().any(|prefix| name.starts_with(prefix))
}
