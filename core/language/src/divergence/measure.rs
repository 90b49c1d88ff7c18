//! Runs two decoders on the same tokens, and compares what they predict.

use tensorlathe_core::Result;

use super::report::{Choice, Position, Report};
use super::text::Windows;
use crate::decoder::{Decoder, MOST_SCORED_IN_A_RUN};
use crate::scores::{Logits, Scores};
use crate::tokenizer::{Characters, Tokenizer};

const OPENING_TOKENS: usize = 16;
const CONTINUED_TOKENS: usize = 24;
/// A token that the result rules out counts as having this log-probability, so that the figures stay finite.
const LEAST_LOG_PROBABILITY: f64 = -100.0;

/// One model's probabilities of the next token.
pub struct Prediction<'a> {
    scores: Scores<'a>,
    log_total: f64,
}

impl<'a> Prediction<'a> {
    /// Both models' predictions, over the tokens that both have. One table may be padded further than the other.
    pub fn pair(rows: [&'a [f32]; 2]) -> Result<[Self; 2]> {
        let width = rows[0].len().min(rows[1].len());
        let of_side = |side: usize, name: &str| {
            let scores = Scores::new(&rows[side][..width]).map_err(|error| error.within(name))?;
            let log_total = scores.log_total();
            ensure!(log_total.is_finite(), "{name}: its logits are not finite");
            Ok(Self { scores, log_total })
        };
        Ok([of_side(0, "the source")?, of_side(1, "the result")?])
    }

    fn log_probability(&self, id: u32) -> f64 {
        let logit = self.scores.logits.get(id as usize).copied().unwrap_or(f32::NEG_INFINITY);
        (f64::from(logit) - self.log_total).max(LEAST_LOG_PROBABILITY)
    }

    /// The KL divergence of `other` from this one.
    pub fn divergence(&self, other: &Self) -> f64 {
        let term = |(&logit, &other_logit): (&f32, &f32)| {
            let ours = (f64::from(logit) - self.log_total).max(LEAST_LOG_PROBABILITY);
            let theirs = (f64::from(other_logit) - other.log_total).max(LEAST_LOG_PROBABILITY);
            f64::from((ours as f32).exp()) * (ours - theirs)
        };
        self.scores.logits.iter().zip(other.scores.logits).map(term).sum::<f64>().max(0.0)
    }

    fn choice(&self, tokenizer: &Tokenizer) -> Choice {
        let best = self.scores.best;
        Choice { label: tokenizer.label(best), probability: self.log_probability(best).exp() as f32 }
    }
}

/// Fills in the report's tokens and figures. Gives how many logits each model has for a token.
pub async fn predictions(
    decoders: &mut [Decoder; 2],
    windows: &Windows,
    tokenizer: &Tokenizer,
    report: &mut Report,
    progress: &dyn Fn(f32),
) -> Result<[usize; 2]> {
    let mut widths = [0; 2];
    let mut surprises = [0.0; 2];
    let scored_count = windows.all.len() * (windows.first().len() - windows.context - 1);
    for window in &windows.all {
        for decoder in decoders.iter_mut() {
            decoder.reset();
            decoder.read(&window[..windows.context], &|_| {}).await?;
        }
        let fed = window[windows.context..window.len() - 1].chunks(MOST_SCORED_IN_A_RUN);
        for (chunk, following) in fed.zip(window[windows.context + 1..].chunks(MOST_SCORED_IN_A_RUN)) {
            let runs = [decoders[0].score(chunk).await?, decoders[1].score(chunk).await?];
            let [source_rows, result_rows] = runs.each_ref().map(|runs| runs.iter().flat_map(Logits::rows));
            for ((source_row, result_row), &next) in source_rows.zip(result_rows).zip(following) {
                widths = [source_row.len(), result_row.len()];
                let pair = Prediction::pair([source_row, result_row])?;
                for (surprise, prediction) in surprises.iter_mut().zip(&pair) {
                    *surprise -= prediction.log_probability(next);
                }
                report.tokens.push(Position {
                    label: tokenizer.label(next),
                    choices: pair.each_ref().map(|prediction| prediction.choice(tokenizer)),
                    divergence: pair[0].divergence(&pair[1]) as f32,
                    parts: pair[0].scores.best != pair[1].scores.best,
                });
            }
            progress(report.tokens.len() as f32 / scored_count as f32);
        }
    }
    summarize(report, surprises);
    Ok(widths)
}

/// `surprises` are the sums of the negative log-probabilities that each model gave the text's tokens.
fn summarize(report: &mut Report, surprises: [f64; 2]) {
    let count = report.tokens.len();
    let mut divergences: Vec<f64> = report.tokens.iter().map(|position| position.divergence.into()).collect();
    divergences.sort_unstable_by(f64::total_cmp);
    report.scored_tokens = count;
    report.mean_divergence = divergences.iter().sum::<f64>() / count as f64;
    report.divergence_99 = divergences[(count * 99).div_ceil(100) - 1];
    report.top_token_agreement = report.tokens.iter().filter(|position| !position.parts).count() as f64 / count as f64;
    report.perplexities = surprises.map(|surprise| (surprise / count as f64).exp());
}

/// Lets each model go on greedily from the start of the text.
pub async fn continuations(
    decoders: &mut [Decoder; 2],
    windows: &Windows,
    tokenizer: &Tokenizer,
    report: &mut Report,
) -> Result<()> {
    let opening = &windows.first()[..OPENING_TOKENS.min(windows.first().len() / 2)];
    let length = CONTINUED_TOKENS.min(decoders[0].context.min(decoders[1].context) - opening.len());
    let mut continued = [vec![], vec![]];
    for (decoder, tokens) in decoders.iter_mut().zip(&mut continued) {
        decoder.reset();
        while tokens.len() < length {
            let logits = decoder.read(tokens.last().map_or(opening, std::slice::from_ref), &|_| {}).await?;
            tokens.push(Scores::new(logits.last_row())?.best);
        }
    }
    let bytes: Vec<u8> = opening.iter().flat_map(|&id| tokenizer.bytes_of(id)).collect();
    report.opening = Characters::default().push(&bytes);
    report.parts_at = continued[0].iter().zip(&continued[1]).position(|(source, result)| source != result);
    report.continuations = continued.map(|tokens| tokens.into_iter().map(|id| tokenizer.label(id)).collect());
    Ok(())
}
