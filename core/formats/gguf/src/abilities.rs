//! What llama.cpp's code for each architecture has room for. It fails to load a file with anything more.

use tensorlathe_architectures::{Architecture, Network, Part};
use tensorlathe_ir::Result;

const PROJECTIONS: [Part; 3] = [Part::Query, Part::Key, Part::Value];

#[derive(Clone, Copy)]
pub struct Abilities {
    /// Whether it reads one list of divisors for the rotary frequencies.
    pub lists_divisors: bool,
    /// Whether it reads a list for short contexts and one for long ones.
    pub has_long_divisors: bool,
    /// Whether the heads together may be wider or narrower than the layers.
    pub has_free_head_width: bool,
    pub rotates_a_part: bool,
    /// Whether all linear layers may have a bias. Otherwise only the queries, keys and values may.
    pub has_all_biases: bool,
    /// Whether the logits may come from another matrix than the table of tokens.
    pub unties_output: bool,
    /// The window, the cap of attention and that of the logits, where a file gives none.
    pub usual_window: Option<usize>,
    pub usual_caps: [Option<f32>; 2],
}

const PLAIN: Abilities = Abilities {
    lists_divisors: false,
    has_long_divisors: false,
    has_free_head_width: false,
    rotates_a_part: false,
    has_all_biases: false,
    unties_output: true,
    usual_window: None,
    usual_caps: [None; 2],
};
const FREE_HEADS: Abilities = Abilities { has_free_head_width: true, ..PLAIN };

impl Abilities {
    pub fn of(architecture: &Architecture) -> Self {
        match architecture.gguf_name {
            "llama" => Self { lists_divisors: true, has_long_divisors: true, has_all_biases: true, ..FREE_HEADS },
            "qwen3" | "gemma3" => FREE_HEADS,
            "gemma2" => Self {
                unties_output: false,
                usual_window: Some(4096),
                usual_caps: [Some(50.0), Some(30.0)],
                ..FREE_HEADS
            },
            "phi3" => Self { has_long_divisors: true, rotates_a_part: true, ..PLAIN },
            "gpt2" | "bert" => Self { has_all_biases: true, ..PLAIN },
            _ => PLAIN,
        }
    }
}

/// Refuses a network whose weights llama.cpp would not load.
pub fn check(network: &Network) -> Result<()> {
    let Network { architecture, settings, weights, biases, .. } = network;
    let abilities = Abilities::of(architecture);
    let title = architecture.title;
    if !abilities.has_free_head_width && settings.heads * settings.head_width != settings.width {
        unsupported!("llama.cpp's {title} cannot have a \"head_dim\" other than the width over the number of heads");
    }
    let rotates_a_part = settings.rotary.as_ref().is_some_and(|rotary| rotary.width != settings.head_width);
    if rotates_a_part && !abilities.rotates_a_part {
        unsupported!("llama.cpp's {title} cannot rotate only a part of each head");
    }
    if !abilities.unties_output && weights.contains_key(&Part::Output.into()) {
        unsupported!("llama.cpp's {title} takes its logits from the table of tokens, and has no other matrix for them");
    }
    if settings.windows.iter().all(Option::is_some) {
        unsupported!("llama.cpp's {title} cannot be given \"layer_types\" in which every layer has a window");
    }
    let has_room = |part: Part| PROJECTIONS.contains(&part) || (abilities.has_all_biases && part != Part::Output);
    if let Some((_, bias)) = biases.iter().find(|(place, _)| !has_room(place.part)) {
        unsupported!("llama.cpp's {title} has no place for the bias \"{}\"", bias.name);
    }
    Ok(())
}
