//! Compares two decoders on a text, and prints how far they lie apart.

use std::path::Path;

use clap::Args;
use serde::Deserialize;
use tensorlathe_core::{Files, Model, Result};
use tensorlathe_language::Network;
use tensorlathe_language::divergence::{self, Layer, Options, Position, Report};
use tensorlathe_language::folder::Folder;

use crate::backend::Backend;
use crate::job::Job;
use crate::verify::Verified;
use crate::{json, text};

const PARTINGS_SHOWN: usize = 8;
const TOKENS_BEFORE_A_PARTING: usize = 5;
const WIDEST_BAR: f64 = 30.0;

/// How two language models are compared.
#[derive(Args, Default, Deserialize, PartialEq)]
#[command(next_help_heading = "Language models")]
#[serde(default, deny_unknown_fields)]
pub struct OnText {
    /// A file of text to compare their predictions on, or the text itself [default: a short passage]
    #[arg(long, value_name = "FILE.txt", requires = "other", conflicts_with = "input", allow_hyphen_values = true)]
    text: Option<String>,
    /// The most tokens of the text that are read [default: 2048]
    #[arg(long, value_name = "N", requires = "other", conflicts_with = "input")]
    max_tokens: Option<usize>,
    /// Also measure each layer's share of the loss
    #[arg(long, requires = "other", conflicts_with = "input")]
    layers: bool,
}

impl OnText {
    /// Whether any of these options was given.
    pub fn is_asked_for(&self) -> bool {
        *self != Self::default()
    }

    fn options(&self, job: &Job) -> Result<Options> {
        let read = |given: &String| {
            let path = Path::new(given);
            let names_file = path.exists() || !given.contains(char::is_whitespace) || given.ends_with(".txt");
            if names_file { job.disk.text(path) } else { Ok(given.clone()) }
        };
        let defaults = Options::default();
        let max_tokens = self.max_tokens.unwrap_or(defaults.max_tokens);
        Ok(Options { text: self.text.as_ref().map(read).transpose()?, max_tokens, layers: self.layers, ..defaults })
    }
}

impl Job<'_> {
    /// Compares two decoders on a text. `files_of` gives the files of the first or the second, for its tokenizer.
    ///
    /// Unless that was asked for, it is `None` for what the usual check serves better: models that are not both
    /// decoders, that both came as graphs, or that have no tokenizer.
    pub fn compare_on_text(
        &self,
        models: [&Model; 2],
        files_of: &dyn Fn(usize) -> Result<Files>,
        on_text: &OnText,
        backend: Option<Backend>,
    ) -> Result<Option<Verified>> {
        let [source, result] = models;
        let has_network = models.iter().any(|model| model.source.extras::<Network>().is_some());
        let is_usual = has_network && divergence::applies(source, result);
        if !on_text.is_asked_for() && !is_usual {
            return Ok(None);
        }
        let files = [files_of(0)?, files_of(1)?];
        let has_tokenizer = |side: usize| Folder::of(models[side], &files[side])?.has_tokenizer();
        if !on_text.is_asked_for() && !has_tokenizer(0)? && !has_tokenizer(1)? {
            return Ok(None);
        }
        let sides = [(source, &files[0]), (result, &files[1])];
        let gpu = self.accelerator(backend, false)?;
        let report = pollster::block_on(divergence::compare(sides, &on_text.options(self)?, gpu, &self.progress()))?;
        let text = report_text(&report, models.map(Model::name));
        Ok(Some(Verified::new(result, report.passed, text, report.first_wrong_layer.as_deref(), json::of(&report)?)))
    }
}

fn figure(divergence: f64) -> String {
    if divergence < 1e-4 { format!("{divergence:.1e}") } else { format!("{divergence:.4}") }
}

/// The verdict is its last line.
fn report_text(report: &Report, [source, result]: [&str; 2]) -> String {
    let Report { mean_divergence, divergence_99, top_token_agreement, perplexities: [before, after], .. } = *report;
    let rows = [
        (
            "KL divergence",
            format!("{} on average, {} at the 99th percentile", figure(mean_divergence), figure(divergence_99)),
        ),
        ("Same top token", format!("{:.1}%", 100.0 * top_token_agreement)),
        ("Perplexity", format!("{before:.3} in the source, {after:.3} in the result")),
    ];
    let title = format!("{result} against {source}, on {}", report.text);
    let mut text = text::table(&title, rows.map(|(name, value)| (name.to_string(), value)).into());
    text += &text::table("Where they part most (source | result)", parting_rows(&report.tokens));
    text += &text::table(&format!("Going on from {:?}", report.opening), continuation_rows(report));
    text += &text::table("Each layer's share of the loss", layer_rows(&report.layers));
    let notes: String = report.notes.iter().map(|note| format!("{note}\n")).collect();
    format!("{}\n{notes}{}", text.trim_start(), report.sentence)
}

fn parting_rows(tokens: &[Position]) -> Vec<(String, String)> {
    let mut partings: Vec<usize> = (0..tokens.len()).filter(|&at| tokens[at].parts).collect();
    partings.sort_by(|&first, &second| tokens[second].divergence.total_cmp(&tokens[first].divergence));
    let row = |at: usize| {
        let before = &tokens[at.saturating_sub(TOKENS_BEFORE_A_PARTING)..at];
        let before: String = before.iter().map(|position| position.label.as_str()).collect();
        let choices = tokens[at]
            .choices
            .each_ref()
            .map(|choice| format!("{:?} {:.0}%", choice.label, 100.0 * choice.probability));
        (format!("after {before:?}"), choices.join(" | "))
    };
    partings.into_iter().take(PARTINGS_SHOWN).map(row).collect()
}

fn continuation_rows(Report { continuations: [source, result], parts_at, .. }: &Report) -> Vec<(String, String)> {
    let at = parts_at.unwrap_or(source.len());
    let rows = [("both", &source[..at]), ("then the source", &source[at..]), ("then the result", &result[at..])];
    let rows = rows.into_iter().filter(|(_, labels)| !labels.is_empty());
    rows.map(|(who, labels)| (who.to_string(), format!("{:?}", labels.concat()))).collect()
}

fn layer_rows(layers: &[Layer]) -> Vec<(String, String)> {
    let largest = layers.iter().map(|layer| layer.share).fold(f64::MIN_POSITIVE, f64::max);
    let row = |Layer { name, divergence, share }: &Layer| {
        let bar = "#".repeat((WIDEST_BAR * share / largest).round() as usize);
        (name.clone(), format!("{:5.1}%  {}  {bar}", 100.0 * share, figure(*divergence)).trim_end().to_string())
    };
    layers.iter().map(row).collect()
}
