//! Fits a network to what llama.cpp computes. Its settings are written and read back, and each that comes back changed is
//! folded into the weights, warned of, or refused.

use tensorlathe_architectures::{Activation, Head, Network, Part, Place, Rotary, Settings, Sliding, Weight};
use tensorlathe_builder::constant_of;
use tensorlathe_ir::prim::Binary;
use tensorlathe_ir::{DType, Result, Tensor};

use crate::abilities::{self, Abilities};
use crate::settings::{self, FromTensors};
use crate::write_settings::WrittenSettings;

/// Two numbers that differ by less than this share are one number, computed in two ways.
const ROUNDING: f32 = 1e-6;

/// A network that a file can hold, with the keys that say so. Its queries and keys are still in their first order.
pub struct Fitted {
    pub network: Network,
    pub settings: WrittenSettings,
    pub warnings: Vec<String>,
}

pub fn fit(source: &Network) -> Result<Fitted> {
    let mut network = source.clone();
    let mut warnings = Vec::from_iter(shorten_context(&mut network));
    widen_missing_windows(&mut network);
    warnings.extend(drop_pooler(&mut network));
    abilities::check(&network)?;

    let written = WrittenSettings::of(&network);
    let from_tensors = FromTensors {
        vocabulary: network.settings.vocabulary,
        token_types: network.settings.token_types,
        has_classifier: network.weights.contains_key(&Part::Classifier.into()),
        divisors: written.divisors.clone(),
    };
    let (read_back, remarks) = settings::read(&written.keys, network.architecture, from_tensors)?;
    warnings.extend(remarks);
    add_one_to_scales(&mut network)?;
    fold_attention_scale(&mut network, read_back.attention_scale)?;
    warnings.extend(activation_warning(network.settings.activation, read_back.activation));
    warnings.extend(head_warning(&network.settings.head));
    if let Some(setting) = first_lost(&network.settings, &read_back) {
        unsupported!("llama.cpp's {} cannot be given {setting}", network.architecture.title);
    }
    Ok(Fitted { network, settings: written, warnings })
}

/// Only for Gemma does llama.cpp slide a window. Within its length, a window changes nothing.
fn shorten_context(network: &mut Network) -> Option<String> {
    if matches!(network.architecture.sliding, Sliding::AllButEvery(_)) {
        return None;
    }
    let settings = &mut network.settings;
    let window = settings.windows.iter_mut().filter_map(Option::take).min()?;
    let context = settings.context;
    settings.context = context.min(window);
    (window < context).then(|| {
        format!(
            "llama.cpp has no sliding window for this architecture, so the context length is written as {window} \
             tokens and not {context}; past that many, it computes something else than the source"
        )
    })
}

/// llama.cpp aborts on a Gemma 2 in which no layer has a window. One as long as the context changes nothing.
fn widen_missing_windows(network: &mut Network) {
    let settings = &mut network.settings;
    let needs_windows = Abilities::of(network.architecture).usual_window.is_some();
    if needs_windows && settings.windows.iter().all(Option::is_none) {
        settings.windows.iter_mut().step_by(2).for_each(|window| *window = Some(settings.context));
    }
}

fn drop_pooler(network: &mut Network) -> Option<String> {
    if network.settings.head != Head::Features {
        return None;
    }
    network.biases.remove(&Part::Pooler.into());
    network.weights.remove(&Part::Pooler.into())?;
    Some("the output \"pooler_output\" is left out, since llama.cpp runs a pooler only before a classifier".into())
}

fn combined(weight: &Weight, op: Binary, number: f32) -> Result<Weight> {
    let number = Tensor::new(&vec![1; weight.values.shape().len()], vec![number])?;
    Ok(weight.replaced_by(constant_of(op, vec![weight.values.cast(DType::F32)?, number.into()])?))
}

fn add_one_to_scales(network: &mut Network) -> Result<()> {
    if std::mem::take(&mut network.settings.adds_one_to_scales) {
        for (_, scale) in network.weights.iter_mut().filter(|(place, _)| place.part.is_norm()) {
            *scale = combined(scale, Binary::Add, 1.0)?;
        }
    }
    Ok(())
}

/// llama.cpp has a fixed scale for each architecture. The queries take up the difference.
fn fold_attention_scale(network: &mut Network, fixed_scale: f32) -> Result<()> {
    let factor = network.settings.attention_scale / fixed_scale;
    let Some(part) = [Part::QueryNorm, Part::Query].into_iter().find(|&part| network.architecture.has(part)) else {
        return Ok(());
    };
    if !are_near(factor, 1.0) {
        let is_scaled = |place: &Place| place.part == part;
        for (_, weight) in network.weights.iter_mut().chain(&mut network.biases).filter(|(place, _)| is_scaled(place)) {
            *weight = combined(weight, Binary::Mul, factor)?;
        }
    }
    network.settings.attention_scale = fixed_scale;
    Ok(())
}

fn activation_warning(wanted: Activation, written: Activation) -> Option<String> {
    ((wanted, written) == (Activation::Gelu, Activation::GeluTanh))
        .then(|| "llama.cpp computes GELU by its approximation with tanh, which is off by up to 0.0005".into())
}

fn head_warning(head: &Head) -> Option<String> {
    let warning = match head {
        Head::Embedding { has_unit_length: false, .. } => {
            "llama.cpp's tools give an embedding the length 1, which the source does not; pass them --embd-normalize -1"
        }
        Head::SequenceClasses(_) => "llama.cpp gives all tokens the type 0, so a pair of sentences gets other scores",
        _ => return None,
    };
    Some(warning.into())
}

fn are_near(first: f32, second: f32) -> bool {
    (first - second).abs() <= ROUNDING * first.abs()
}

/// Whether two rotations have the same angles, however each is described.
fn rotate_alike(wanted: Option<&Rotary>, written: Option<&Rotary>) -> bool {
    let (Some(wanted), Some(written)) = (wanted, written) else { return wanted.is_none() && written.is_none() };
    let has_near_divisors = wanted.divisors().into_iter().zip(written.divisors()).all(|(a, b)| are_near(a, b));
    (wanted.base, wanted.width, wanted.long_divisors()) == (written.base, written.width, written.long_divisors())
        && has_near_divisors
        && are_near(wanted.magnitude, written.magnitude)
}

/// What the layers with a window rotate by, if there are any.
fn sliding_rotary(settings: &Settings) -> Option<&Rotary> {
    let slides = settings.windows.iter().any(Option::is_some);
    settings.sliding_rotary.as_ref().or(settings.rotary.as_ref()).filter(|_| slides)
}

/// The first setting that was read back as something that computes otherwise.
fn first_lost(wanted: &Settings, written: &Settings) -> Option<String> {
    let activates_alike =
        wanted.activation == written.activation || activation_warning(wanted.activation, written.activation).is_some();
    let head = match wanted.head {
        Head::Embedding { pooling, .. } => Head::Embedding { pooling, has_unit_length: true },
        ref head => head.clone(),
    };
    let head_name = match head {
        Head::Embedding { pooling, .. } => format!("the pooling {pooling:?}"),
        _ => "a classifier of each token".into(),
    };
    let cap_name =
        |key: &str, cap: Option<f32>| format!("\"{key}\": {}", cap.map_or("null".into(), |cap| cap.to_string()));
    let comparisons = [
        (activates_alike, format!("the activation {:?}", wanted.activation)),
        (are_near(wanted.attention_scale, written.attention_scale), "this scale of attention".into()),
        (wanted.attention_cap == written.attention_cap, cap_name("attn_logit_softcapping", wanted.attention_cap)),
        (wanted.logit_cap == written.logit_cap, cap_name("final_logit_softcapping", wanted.logit_cap)),
        (wanted.windows == written.windows, "these \"layer_types\", whose windows follow no one period".into()),
        (rotate_alike(wanted.rotary.as_ref(), written.rotary.as_ref()), "this \"rope_scaling\"".into()),
        (rotate_alike(sliding_rotary(wanted), sliding_rotary(written)), "this \"rope_scaling\" in a window".into()),
        (head == written.head, head_name),
    ];
    if let Some((_, setting)) = comparisons.into_iter().find(|(is_kept, _)| !is_kept) {
        return Some(setting);
    }
    // This catches any setting that is added later.
    let Settings { activation, attention_scale, rotary, sliding_rotary, head, .. } = written.clone();
    let rest = Settings { activation, attention_scale, rotary, sliding_rotary, head, ..wanted.clone() };
    (rest != *written).then(|| "all of this model's settings".into())
}
