//! Chooses a token by its probability. The limits apply in transformers' order: temperature, top-k, and then top-p.

use crate::scores::Scores;

/// A token whose scaled logit is so far below the best has a probability under 2e-11, and is never drawn.
const LEAST_LOGIT: f32 = -25.0;

pub struct Sampler {
    /// At 0, the most likely token is taken.
    pub temperature: f32,
    pub top_k: Option<usize>,
    pub top_p: Option<f32>,
    pub random: fastrand::Rng,
}

impl Sampler {
    pub fn choose(&mut self, scores: Scores) -> u32 {
        if self.temperature == 0.0 {
            return scores.best;
        }
        let scaled = scores.logits.iter().map(|logit| (logit - scores.greatest) / self.temperature);
        let candidates = (0..).zip(scaled).filter(|(_, logit)| *logit > LEAST_LOGIT);
        let mut weights: Vec<(u32, f32)> = candidates.map(|(id, logit)| (id, logit.exp())).collect();
        let most_likely_first =
            |first: &(u32, f32), second: &(u32, f32)| second.1.total_cmp(&first.1).then(first.0.cmp(&second.0));
        if let Some(count) = self.top_k.filter(|&count| count < weights.len()) {
            weights.select_nth_unstable_by(count, most_likely_first);
            weights.truncate(count);
            weights.sort_unstable_by(most_likely_first);
        }
        if let Some(share) = self.top_p {
            let total = total_of(&weights);
            // All the tokens that are lighter than this cannot make up what is left out, so they need no sorting.
            let lightest = (1.0 - f64::from(share)) * total / weights.len() as f64;
            weights.retain(|&(_, weight)| f64::from(weight) >= lightest);
            weights.sort_unstable_by(most_likely_first);
            weights.truncate(reaching(&weights, f64::from(share) * total) + 1);
        }
        let drawn = reaching(&weights, self.random.f64() * total_of(&weights));
        weights.get(drawn).map_or(scores.best, |&(id, _)| id)
    }
}

fn total_of(weights: &[(u32, f32)]) -> f64 {
    weights.iter().map(|&(_, weight)| f64::from(weight)).sum()
}

/// The position at which the running sum of the weights reaches `target`.
fn reaching(weights: &[(u32, f32)], target: f64) -> usize {
    let mut sum = 0.0;
    let position = weights.iter().position(|&(_, weight)| {
        sum += f64::from(weight);
        sum >= target
    });
    position.unwrap_or(weights.len().saturating_sub(1))
}
