//! Finds, for every size, the choice of one form for each weight that does the least harm.
//!
//! This is a knapsack problem with several choices for each item. It is solved one weight at a time, keeping only the
//! mixes that no smaller one beats.

/// Of the mixes whose sizes lie within one such part of all sizes, only the best is kept.
const PARTS: u64 = 4096;

/// What a weight's form costs, or a mix of forms.
#[derive(Clone, Copy, Default)]
pub struct Cost {
    pub bytes: u64,
    /// The squared error that it adds to the outputs. Those of different weights add up.
    pub harm: f64,
}

/// A mix for the weights up to some weight.
#[derive(Clone, Copy)]
struct Mix {
    cost: Cost,
    /// The index of that weight's form.
    form: usize,
    /// The index of the mix for the weights before it.
    earlier: usize,
}

/// The mixes that no smaller one beats, from the smallest of all to the least harmful.
pub struct Frontier {
    /// The mixes for each number of weights.
    stages: Vec<Vec<Mix>>,
    pub costs: Vec<Cost>,
}

impl Frontier {
    /// `weights` has the cost of each form of each weight.
    pub fn new(weights: &[Vec<Cost>]) -> Self {
        let mut stages = vec![];
        let mut costs = vec![Cost::default()];
        for forms in weights {
            let mut mixes = vec![];
            for (form, added) in forms.iter().enumerate() {
                mixes.extend(costs.iter().enumerate().map(|(earlier, cost)| Mix {
                    cost: Cost { bytes: cost.bytes + added.bytes, harm: cost.harm + added.harm },
                    form,
                    earlier,
                }));
            }
            let mixes = unbeaten(mixes);
            costs = mixes.iter().map(|mix| mix.cost).collect();
            stages.push(mixes);
        }
        Self { stages, costs }
    }

    /// The index of the best mix of at most `bytes`, or else of the smallest.
    pub fn best_within(&self, bytes: u64) -> usize {
        self.costs.partition_point(|cost| cost.bytes <= bytes).saturating_sub(1)
    }

    /// The index of each weight's form in a mix.
    pub fn forms(&self, mut mix: usize) -> Vec<usize> {
        let mut forms = vec![0; self.stages.len()];
        for (form, mixes) in forms.iter_mut().zip(&self.stages).rev() {
            *form = mixes[mix].form;
            mix = mixes[mix].earlier;
        }
        forms
    }
}

/// The mixes that do less harm than all smaller ones, thinned out. The smallest always stays.
fn unbeaten(mut mixes: Vec<Mix>) -> Vec<Mix> {
    mixes.sort_by(|a, b| a.cost.bytes.cmp(&b.cost.bytes).then(a.cost.harm.total_cmp(&b.cost.harm)));
    let part_bytes = mixes.last().map_or(0, |largest| largest.cost.bytes) / PARTS + 1;
    let mut kept = Vec::<Mix>::new();
    for mix in mixes {
        match &mut kept[..] {
            [.., last] if mix.cost.harm >= last.cost.harm => {}
            [_, .., last] if mix.cost.bytes / part_bytes == last.cost.bytes / part_bytes => *last = mix,
            _ => kept.push(mix),
        }
    }
    kept
}
