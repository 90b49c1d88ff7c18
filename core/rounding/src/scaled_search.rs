//! Searches the scale and the offset with which a group of weights lies nearest to its levels.
//!
//! Each scale that is tried gives levels, and those in turn give the line with the least squared error.

use crate::Levels;
use crate::integers::{LANES, nearest_within};

/// How many steps past the farthest level the largest weight is put. Past it, that weight is clipped.
const OVERSHOOTS: [f32; 12] = [0.0, -0.3, 0.3, -0.6, 0.6, -0.9, 0.9, -1.2, 1.2, 1.5, -1.5, 1.9];
/// With 8 bits there is little to gain, and so only the first few are tried.
const FINE_OVERSHOOTS: [f32; 3] = [0.0, -0.6, -1.3];
const FEWEST_FINE_LEVELS: i8 = 100;
/// The same for listed levels, as shares of the level at either end.
const LISTED_REACHES: [f32; 7] = [1.0, 0.95, 1.05, 0.9, 1.1, 0.84, 1.17];
/// How often the best line with an offset is used to choose the levels anew.
const REFINEMENTS: usize = 2;

/// A level stands for `scale * level - depth`.
#[derive(Clone, Copy)]
pub(crate) struct Line {
    pub scale: f32,
    pub depth: f32,
}

impl Line {
    pub fn inverse(self) -> f32 {
        if self.scale.is_normal() { self.scale.recip() } else { 0.0 }
    }
}

/// The weights of one group, each with what a squared error in it costs.
pub(crate) struct Sample<'a> {
    pub levels: Levels,
    pub weights: &'a [f32],
    pub importance: &'a [f32],
}

/// Sums over a group, in which each weight counts by its importance.
struct Sums {
    level: f32,
    level_squared: f32,
    level_by_weight: f32,
}

/// The best line so far. The error that it leaves is the weights' energy less its `gain`.
struct Best {
    line: Line,
    gain: f32,
}

impl Best {
    fn offer(&mut self, line: Line, gain: f32) {
        if gain > self.gain && gain.is_finite() {
            *self = Self { line, gain };
        }
    }

    fn offer_without_offset(&mut self, sums: &Sums) {
        let scale = sums.level_by_weight / sums.level_squared;
        self.offer(Line { scale, depth: 0.0 }, scale * sums.level_by_weight);
    }
}

impl Sample<'_> {
    pub fn best_line(&self) -> Line {
        let extend = |[low, high]: [f32; 2], &x: &f32| [if x < low { x } else { low }, if x > high { x } else { high }];
        let [low, high] = self.weights.iter().fold([0.0; 2], extend);
        let peak = if -low > high { low } else { high };
        match self.levels {
            Levels::Around([least, greatest]) => {
                let overshoots = if greatest < FEWEST_FINE_LEVELS { &OVERSHOOTS[..] } else { &FINE_OVERSHOOTS };
                self.best_scale(peak, least.into(), overshoots.iter().map(|overshoot| f32::from(least) - overshoot))
            }
            Levels::Listed(&[least, .., greatest]) => {
                let of_end = |end: i8| LISTED_REACHES.map(|share| share * f32::from(end));
                self.best_scale(peak, least.into(), of_end(least).into_iter().chain(of_end(greatest)))
            }
            Levels::Offset(greatest) => self.best_with_offset([low, high], greatest.into()),
        }
    }

    /// Tries putting the `peak` at each of `reaches`.
    fn best_scale(&self, peak: f32, farthest: f32, reaches: impl Iterator<Item = f32>) -> Line {
        let mut best = Best { line: Line { scale: peak / farthest, depth: 0.0 }, gain: 0.0 };
        for reach in reaches {
            best.offer_without_offset(&self.sums(Line { scale: peak / reach, depth: 0.0 }));
        }
        best.line
    }

    fn best_with_offset(&self, [low, high]: [f32; 2], greatest: f32) -> Line {
        let [total, weighted] = self.add_up(|_| 0.0, |_, weight| [1.0, weight]);
        let try_line = |best: &mut Best, line: Line| {
            let sums = self.sums(line);
            let determinant = total * sums.level_squared - sums.level * sums.level;
            let scale = (total * sums.level_by_weight - sums.level * weighted) / determinant;
            let depth = (scale * sums.level - weighted) / total;
            // Where all levels are alike, the determinant is only rounding error.
            if depth >= 0.0 && scale >= 0.0 && determinant > 1e-3 * total * sums.level_squared {
                best.offer(Line { scale, depth }, scale * sums.level_by_weight - depth * weighted);
            }
        };
        let plain = Line { scale: (high - low) / greatest, depth: -low };
        let energy = self.add_up(|_| 0.0, |_, weight| [weight * weight])[0];
        let mut best = Best { line: plain, gain: energy - self.error(plain) };
        for overshoot in OVERSHOOTS {
            let scale = (high - low) / (greatest + overshoot);
            try_line(&mut best, Line { scale, depth: -low - scale * overshoot / 2.0 });
        }
        for _ in 0..REFINEMENTS {
            let line = best.line;
            try_line(&mut best, line);
        }
        best.line
    }

    /// The squared error that rounding to this line leaves.
    pub fn error(&self, line: Line) -> f32 {
        self.over_levels(line, |level, weight| [(line.scale * level - line.depth - weight).powi(2)])[0]
    }

    fn sums(&self, line: Line) -> Sums {
        let [level, level_squared, level_by_weight] =
            self.over_levels(line, |level, weight| [level, level * level, level * weight]);
        Sums { level, level_squared, level_by_weight }
    }

    /// Adds up `terms` of each weight and of its nearest level on `line`.
    #[inline(always)]
    fn over_levels<const N: usize>(&self, line: Line, terms: impl Fn(f32, f32) -> [f32; N]) -> [f32; N] {
        let inverse = line.inverse();
        let position = |weight: f32| (weight + line.depth) * inverse;
        let bounds = match self.levels {
            Levels::Around(bounds) => bounds.map(f32::from),
            Levels::Offset(greatest) => [0.0, greatest.into()],
            Levels::Listed(levels) => {
                let levels = levels.map(f32::from);
                return self.add_up(|weight| nearest_listed(position(weight), &levels), terms);
            }
        };
        self.add_up(|weight| nearest_within(position(weight), bounds), terms)
    }

    #[inline(always)]
    fn add_up<const N: usize>(&self, level_of: impl Fn(f32) -> f32, terms: impl Fn(f32, f32) -> [f32; N]) -> [f32; N] {
        let mut sums = [[0.0_f32; LANES]; N];
        let importance = self.importance.as_chunks::<LANES>().0;
        for (weights, importance) in self.weights.as_chunks::<LANES>().0.iter().zip(importance) {
            for lane in 0..LANES {
                for (sum, term) in sums.iter_mut().zip(terms(level_of(weights[lane]), weights[lane])) {
                    sum[lane] += importance[lane] * term;
                }
            }
        }
        sums.map(|[a, b, c, d, e, f, g, h]| ((a + e) + (c + g)) + ((b + f) + (d + h)))
    }
}

/// It has no branch and no lookup, which lets the compiler use SIMD.
#[inline(always)]
fn nearest_listed(position: f32, levels: &[f32; 16]) -> f32 {
    let mut nearest = levels[0];
    for code in 1..levels.len() {
        let is_past = position > 0.5 * (levels[code - 1] + levels[code]);
        nearest += if is_past { levels[code] - levels[code - 1] } else { 0.0 };
    }
    nearest
}
