//! The check of a decoder against its source: how far their predictions lie apart on a text.
//!
//! `text` chooses the tokens, and `measure` runs both models on them. `layers` runs their layers side by side, to tell
//! which of them lose the most. `grade` says what the figures come to, and `report` has the result as plain data.

mod grade;
mod layers;
mod measure;
mod report;
mod text;

pub use report::{Choice, Grade, Layer, Position, Report};
use serde::{Deserialize, Serialize};
use tensorlathe_core::{Files, Model, Result};

use crate::decoder::{Decoder, Gpu, is_decoder};
use crate::folder::Folder;
use crate::tokenizer::Tokenizer;
use text::Windows;

/// What to compare on.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Options {
    /// The default is a short passage of prose, arithmetic and code.
    pub text: Option<String>,
    /// The most tokens of the text that are read.
    pub max_tokens: usize,
    /// Whether to measure each layer's share of the loss. That takes as long as about 50 tokens for each layer.
    pub layers: bool,
    /// The text that the result was calibrated on, if the caller knows it.
    pub calibration: Option<String>,
}

impl Default for Options {
    fn default() -> Self {
        Self { text: None, max_tokens: 2048, layers: false, calibration: None }
    }
}

/// Whether these two can be compared on a text, given a tokenizer. This reads no file.
pub fn applies(source: &Model, result: &Model) -> bool {
    is_decoder(source) && is_decoder(result)
}

/// Compares a source and its result, each with the files that [`Folder::of`] takes. One of them must have a tokenizer.
#[inline(never)]
pub async fn compare(
    sides: [(&Model, &Files); 2],
    options: &Options,
    gpu: Gpu,
    progress: &dyn Fn(f32),
) -> Result<Report> {
    let [(source, source_files), (result, result_files)] = sides;
    let models = [source, result];
    let folders = [Folder::of(source, source_files)?, Folder::of(result, result_files)?];
    let mut decoders = [Decoder::new(source, &folders[0], &gpu, true)?, Decoder::new(result, &folders[1], &gpu, true)?];
    let mut report = Report::default();
    let (tokenizer, tokenizer_fault) = shared_tokenizer(models, &folders, &mut report.notes)?;
    let windows = Windows::new(&tokenizer, options, decoders[0].context.min(decoders[1].context))?;
    report.text = windows.description(options);
    if text::was_calibrated_on(result, options) {
        report.notes.push("This is the calibration text, on which the result does better than on any other.".into());
    }

    let share_of_text = if options.layers { 0.3 } else { 0.8 };
    let widths = measure::predictions(&mut decoders, &windows, &tokenizer, &mut report, &|share| {
        progress(share * share_of_text)
    })
    .await?;
    measure::continuations(&mut decoders, &windows, &tokenizer, &mut report).await?;
    // The layers prepare their weights anew, and should not have to lie beside these.
    drop(decoders);
    let lacks_tokens = widths[0] != widths[1] && widths[0].min(widths[1]) < tokenizer.vocabulary.size();
    let mut fault =
        tokenizer_fault.or(lacks_tokens.then(|| format!("they score {} and {} tokens", widths[0], widths[1])));

    let rounding = grade::Rounding::between(source, result);
    let is_suspect = fault.is_none() && !rounding.grade(&report).passes();
    if options.layers || is_suspect {
        let progress = |share: f32| progress(share_of_text + share * (1.0 - share_of_text));
        match layers::examine(models, windows.first(), options.layers, &gpu, &progress).await? {
            Some(findings) => {
                report.layers = findings.layers;
                report.first_wrong_layer = findings.first_wrong.filter(|_| is_suspect);
            }
            None => report.notes.push(
                "Their layers could not be paired, so it is not known where the loss arises, nor whether it is all from rounding.".into(),
            ),
        }
    }
    fault = fault.or(report.first_wrong_layer.as_ref().map(|name| format!("{name} computes something else")));
    rounding.conclude(&mut report, fault);
    Ok(report)
}

/// The source's tokenizer, or else the result's. If both have one, it also tells how they differ.
fn shared_tokenizer(
    models: [&Model; 2],
    folders: &[Folder; 2],
    notes: &mut Vec<String>,
) -> Result<(Tokenizer, Option<String>)> {
    let tokenizer = |side: usize| {
        folders[side].vocabulary()?.map(Tokenizer::new).transpose().map_err(|error| error.in_file(models[side].name()))
    };
    match [tokenizer(0)?, tokenizer(1)?] {
        [Some(source), Some(result)] => {
            if source.vocabulary.chat_template != result.vocabulary.chat_template {
                notes.push("Their chat templates differ.".into());
            }
            if source.vocabulary.stop_tokens.iter().any(|id| !result.vocabulary.stop_tokens.contains(id)) {
                notes.push("The result lacks one of the source's stop tokens.".into());
            }
            let fault = text::difference([&source, &result])?;
            Ok((source, fault))
        }
        [Some(only), None] | [None, Some(only)] => {
            notes.push("Only one of them has a tokenizer, which was used for both.".into());
            Ok((only, None))
        }
        [None, None] => bail!("neither {} nor {} has a tokenizer", models[0].name(), models[1].name()),
    }
}
