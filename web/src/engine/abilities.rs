//! Tells whether a model is one of language. Every model is asked this, so it reads no file and needs no further part.

use tensorlathe_core::{Format, Model};
use tensorlathe_language::{attention, convert, decoder, sentences};
use tensorlathe_web::language_requests::Abilities;

pub fn abilities_of(model: &Model) -> Abilities {
    Abilities {
        layers: attention::layer_count(model),
        takes_text: sentences::takes_text(model),
        is_decoder: decoder::is_decoder(model),
        targets: Format::ALL.iter().copied().filter(|&to| is_converted_whole(model, to)).collect(),
    }
}

/// A network that has been cut or given other ports is a graph like any other.
fn is_converted_whole(model: &Model, to: Format) -> bool {
    convert::can_convert(model, to) && convert::applies(model, to) && model.has_stored_ports()
}
