//! The frequencies of rotary embedding, and the ways of stretching them over a longer context.

use std::f64::consts::TAU;

use tensorlathe_ir::Result;

/// How a network rotates its queries and keys.
#[derive(Clone, Debug, PartialEq)]
pub struct Rotary {
    pub base: f32,
    /// How many of a head's features rotate.
    pub width: usize,
    /// Whether the two features of a pair are neighbours.
    pub is_interleaved: bool,
    pub scaling: Scaling,
    /// What the cosines and the sines are multiplied by.
    pub magnitude: f32,
}

/// What each frequency is divided by. `original_context` is the number of tokens that the network was first trained for.
#[derive(Clone, Debug, PartialEq)]
pub enum Scaling {
    None,
    Linear {
        factor: f32,
    },
    /// A divisor for each pair.
    Listed(Vec<f32>),
    /// Pairs that turn fewer than `few_turns` times in the original context get the whole factor, and those that turn more
    /// than `many_turns` times none of it.
    Llama3 {
        factor: f32,
        few_turns: f32,
        many_turns: f32,
        original_context: usize,
    },
    /// The same, but between those the share goes by the pair's number: <https://arxiv.org/abs/2309.00071>.
    Yarn {
        factor: f32,
        few_turns: f32,
        many_turns: f32,
        original_context: usize,
        rounds_outward: bool,
    },
    /// One list of divisors for runs within the original context, and one for those that go past it.
    ShortAndLong {
        short: Vec<f32>,
        long: Vec<f32>,
        original_context: usize,
    },
}

impl Rotary {
    pub(crate) fn check(&self, head_width: usize) -> Result<()> {
        let width = self.width;
        let fits = width > 0 && width <= head_width && width.is_multiple_of(2);
        ensure!(fits, "it cannot rotate {width} of a head's {head_width} features");
        let long = self.long_divisors().map(|(divisors, _)| divisors.to_vec());
        for divisors in [Some(self.divisors()), long].into_iter().flatten() {
            let count = divisors.len();
            ensure!(count == width / 2, "it has {count} rotary factors for {} pairs of features", width / 2);
            let mut numbers = divisors.into_iter().chain([self.base, self.magnitude]);
            let are_positive = numbers.all(|number| number.is_finite() && number > 0.0);
            ensure!(are_positive, "its rotary base or one of its rotary factors is not a positive number");
        }
        Ok(())
    }

    /// The angle by which a pair turns from one token to the next, before any scaling.
    fn plain_frequency(&self, pair: usize) -> f64 {
        f64::from(self.base).powf(-2.0 * pair as f64 / self.width as f64)
    }

    /// The frequency of each pair, with these divisors.
    pub fn frequencies(&self, divisors: &[f32]) -> Vec<f32> {
        let scaled = |(pair, &divisor): (usize, &f32)| (self.plain_frequency(pair) / f64::from(divisor)) as f32;
        divisors.iter().enumerate().map(scaled).collect()
    }

    /// The divisors for a run with more tokens than the number beside them, if those are different.
    pub fn long_divisors(&self) -> Option<(&[f32], usize)> {
        let Scaling::ShortAndLong { long, original_context, .. } = &self.scaling else { return None };
        Some((long, *original_context))
    }

    /// The divisor of each pair's frequency.
    pub fn divisors(&self) -> Vec<f32> {
        let pairs = 0..self.width / 2;
        // The frequency is a blend of the plain one and the one that is divided by the whole factor.
        let blended = |factor: f32, scaled_share: f64| {
            let scaled_share = scaled_share.clamp(0.0, 1.0);
            (scaled_share / f64::from(factor) + 1.0 - scaled_share).recip() as f32
        };
        match self.scaling {
            Scaling::None => pairs.map(|_| 1.0).collect(),
            Scaling::Linear { factor } => pairs.map(|_| factor).collect(),
            Scaling::Listed(ref divisors) | Scaling::ShortAndLong { short: ref divisors, .. } => divisors.clone(),
            Scaling::Llama3 { factor, few_turns, many_turns, original_context } => {
                let turns = |pair| original_context as f64 * self.plain_frequency(pair) / TAU;
                let share = |pair| (f64::from(many_turns) - turns(pair)) / f64::from(many_turns - few_turns);
                pairs.map(|pair| blended(factor, share(pair))).collect()
            }
            Scaling::Yarn { factor, few_turns, many_turns, original_context, rounds_outward } => {
                let mut first = self.pair_that_turns(many_turns, original_context);
                let mut last = self.pair_that_turns(few_turns, original_context);
                if rounds_outward {
                    first = first.floor();
                    last = last.ceil();
                }
                first = first.max(0.0);
                last = last.min(self.width as f64 - 1.0);
                let span = if last == first { 0.001 } else { last - first };
                pairs.map(|pair| blended(factor, (pair as f64 - first) / span)).collect()
            }
        }
    }

    /// The number, with a fraction, of the pair that makes so many turns over `context` tokens.
    fn pair_that_turns(&self, turns: f32, context: usize) -> f64 {
        (context as f64 / (f64::from(turns) * TAU)).log(self.base.into()) * self.width as f64 / 2.0
    }
}

impl Scaling {
    /// The defaults of YaRN's `few_turns` and `many_turns`.
    pub const YARN_TURNS: [f32; 2] = [1.0, 32.0];

    /// The magnitude that goes with YaRN's factor. The paper's `weight` is 1.
    pub fn yarn_magnitude(factor: f32, weight: f32) -> f32 {
        1.0 + 0.1 * weight * factor.max(1.0).ln()
    }
}
