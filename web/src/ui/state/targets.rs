//! Chooses among the targets that the engine lists, by what each can do. The UI knows no target by name.

use tensorlathe_core::{Dialect, Format, TargetListing};
use tensorlathe_web::requests::{Convert, Overview};

/// The targets that a menu offers.
pub fn offered(overview: &Overview) -> impl Iterator<Item = &TargetListing> {
    let suits = |target: &TargetListing| !target.is_for_language_models || is_for_language(overview, target.format);
    overview.targets.iter().filter(move |target| target.label.is_some() && suits(target))
}

/// Those of them that take any graph.
pub fn for_graphs(overview: &Overview) -> impl Iterator<Item = &TargetListing> {
    offered(overview).filter(|target| !target.is_for_language_models)
}

/// Whether the model goes to this target as a language model, and not as any graph does.
pub fn is_for_language(overview: &Overview, format: Format) -> bool {
    overview.language.targets.contains(&format)
}

/// The target that is made for such a decoder, if there is one.
pub fn default_for_language(overview: &Overview) -> Option<Format> {
    let target = offered(overview).find(|target| target.is_for_language_models)?;
    overview.language.is_decoder.then_some(target.format)
}

pub fn listing_of(overview: &Overview, format: Format) -> Option<&TargetListing> {
    overview.targets.iter().find(|target| target.format == format)
}

/// The entries of a drop-down list of targets.
pub fn choices<'a>(targets: impl Iterator<Item = &'a TargetListing>) -> Vec<(String, Format)> {
    targets.map(|target| (target.format.to_string(), target.format)).collect()
}

/// The first target that is not the model's format.
pub fn default_for_converting(overview: &Overview) -> Format {
    let source = overview.report.format;
    for_graphs(overview).map(|target| target.format).find(|&format| format != source).unwrap_or(source)
}

/// The model's format if that can be quantized, and otherwise the first target that can.
pub fn default_for_quantizing(overview: &Overview) -> Format {
    let source = overview.report.format;
    let formats: Vec<Format> =
        offered(overview).filter(|target| target.can_quantize).map(|target| target.format).collect();
    if formats.contains(&source) { source } else { formats.first().copied().unwrap_or(source) }
}

/// The first target that has versions of its op set, or if none has, the default for converting.
pub fn default_for_clusters(overview: &Overview) -> Format {
    match offered(overview).find(|target| target.opsets().is_some()) {
        Some(target) => target.format,
        None => default_for_converting(overview),
    }
}

/// The conversion that writes a model's primitives as text.
pub fn text_of_primitives(overview: &Overview) -> Option<Convert> {
    let target = overview.targets.iter().find(|target| target.dialects().contains(&Dialect::Prim))?;
    Some(Convert { dialect: Some(Dialect::Prim), ..Convert::new(target.format) })
}
