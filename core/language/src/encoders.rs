//! Readies an encoder for the usual check against its GGUF file.

use tensorlathe_architectures::{Activation, Head, Interface, Network, Origin, Part};
use tensorlathe_core::{Model, Result};

/// The source with the changes that llama.cpp makes to every encoder, and a note of each for the check's report.
///
/// Its GELU alone would fail each conversion at the first layer, and so hide any fault after that. Any other pair of
/// models is left as it is.
#[inline(never)]
pub fn source_to_check(source: &Model, result: &Model) -> Result<(Model, Vec<String>)> {
    let (Some(network), Some(written @ Network { origin: Origin::Gguf(_), .. })) =
        (source.source.extras::<Network>(), result.source.extras::<Network>())
    else {
        return Ok((source.clone(), vec![]));
    };
    let mut network = network.clone();
    let mut notes = vec![];
    if network.settings.activation == Activation::Gelu && written.settings.activation == Activation::GeluTanh {
        network.settings.activation = Activation::GeluTanh;
        notes.push("llama.cpp approximates GELU, so the source was run with that approximation too.".into());
    }
    let pooler = Part::Pooler.into();
    let lacks_pooler = network.settings.head == Head::Features && !written.weights.contains_key(&pooler);
    if lacks_pooler && network.weights.remove(&pooler).is_some() {
        network.biases.remove(&pooler);
        notes.push("llama.cpp gives no pooler_output, so that was not compared.".into());
    }
    if notes.is_empty() || network.architecture.is_decoder || !source.has_stored_ports() {
        return Ok((source.clone(), vec![]));
    }
    Ok((source.with_source(network.source(Interface::WITHOUT_CACHE)?)?, notes))
}
