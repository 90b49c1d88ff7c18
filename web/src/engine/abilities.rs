//! Tells whether a model is one of language. Every model is asked this, so it reads no file and needs no further part.

use tensorlathe_core::Model;
use tensorlathe_language::{attention, decoder, sentences};
use tensorlathe_web::language_requests::Abilities;

pub fn abilities_of(model: &Model) -> Abilities {
    Abilities {
        layers: attention::layer_count(model),
        takes_text: sentences::takes_text(model),
        is_decoder: decoder::is_decoder(model),
        targets: vec![],
    }
}
