//! Searches the scale and the offset with which a group of weights lies nearest to its levels.
//!
//! Each scale that is tried gives levels, and those in turn give the line with the least squared error. The lines that
//! are tried lie side by side in arrays, which lets the compiler use SIMD.

use crate::Levels;
use crate::integers::nearest_within;

/// How many steps past the farthest level the largest weight is put. Past it, that weight is clipped.
const OVERSHOOTS: [f32; 12] = [0.0, -0.3, 0.3, -0.6, 0.6, -0.9, 0.9, -1.2, 1.2, 1.5, -1.5, 1.9];
/// With 8 bits there is little to gain, and so only a few are tried.
const FINE_OVERSHOOTS: [f32; 4] = [0.0, -0.5, -1.0, -1.5];
const FEWEST_FINE_LEVELS: i8 = 100;
/// The same for listed levels, as shares of the level at either end.
const LISTED_REACHES: [f32; 8] = [1.0, 0.95, 1.05, 0.9, 1.1, 0.84, 1.15, 1.22];
/// The best line with an offset chooses the levels anew, moved by each of these shares of a step.
const SHIFTS: [f32; 4] = [0.0, -0.15, 0.15, 0.3];
/// How many halves the range of a byte has.
const HALF_STEPS: usize = 512;

/// A level stands for `scale * level - depth`.
#[derive(Clone, Copy)]
pub(crate) struct Line {
    pub scale: f32,
    pub depth: f32,
}

impl Line {
    pub fn inverse(self) -> f32 {
        if self.scale.abs() >= f32::MIN_POSITIVE { self.scale.recip() } else { 0.0 }
    }
}

/// The weights of one group, each with what a squared error in it costs.
pub(crate) struct Sample<'a> {
    pub levels: Levels,
    pub weights: &'a [f32],
    pub importance: &'a [f32],
}

/// The best line so far. The error that it leaves is the weights' energy less its `gain`.
struct Best {
    line: Line,
    gain: f32,
}

impl Best {
    fn offer(&mut self, line: Line, gain: f32) {
        if gain > self.gain && gain < f32::INFINITY {
            *self = Self { line, gain };
        }
    }
}

impl Sample<'_> {
    pub fn best_line(&self) -> Line {
        let extend = |[low, high]: [f32; 2], &x: &f32| [if x < low { x } else { low }, if x > high { x } else { high }];
        let [low, high] = self.weights.iter().fold([0.0; 2], extend);
        let peak = if -low > high { low } else { high };
        match self.levels {
            Levels::Around([least, greatest]) if greatest < FEWEST_FINE_LEVELS => {
                self.best_scale(OVERSHOOTS.map(|overshoot| peak / (f32::from(least) - overshoot)))
            }
            Levels::Around([least, _]) => {
                self.best_scale(FINE_OVERSHOOTS.map(|overshoot| peak / (f32::from(least) - overshoot)))
            }
            Levels::Listed(listed) => {
                let scale_of = |trial: usize| peak / (listed.ends[trial % 2] * LISTED_REACHES[trial / 2]);
                self.best_scale::<{ 2 * LISTED_REACHES.len() }>(std::array::from_fn(scale_of))
            }
            Levels::Offset(greatest) => self.best_with_offset([low, high], greatest.into()),
        }
    }

    fn best_scale<const N: usize>(&self, scales: [f32; N]) -> Line {
        let lines = scales.map(|scale| Line { scale, depth: 0.0 });
        let [squares, products] = self.sums(&lines, |_, level, weight| [level * level, level * weight]);
        let mut best = Best { line: lines[0], gain: 0.0 };
        for (square, product) in squares.into_iter().zip(products) {
            let scale = product / square;
            best.offer(Line { scale, depth: 0.0 }, scale * product);
        }
        best.line
    }

    fn best_with_offset(&self, [low, high]: [f32; 2], greatest: f32) -> Line {
        let spanning = |overshoot: f32| {
            let scale = (high - low) / (greatest + overshoot);
            Line { scale, depth: -low - scale * overshoot / 2.0 }
        };
        let mut best = Best { line: spanning(0.0), gain: 0.0 };
        self.try_with_offsets(&OVERSHOOTS.map(spanning), &mut best);
        let Line { scale, depth } = best.line;
        self.try_with_offsets(&SHIFTS.map(|shift| Line { scale, depth: depth + shift * scale }), &mut best);
        best.line
    }

    fn try_with_offsets<const N: usize>(&self, lines: &[Line; N], best: &mut Best) {
        let total: f32 = self.importance.iter().sum();
        let weighted: f32 = self.importance.iter().zip(self.weights).map(|(importance, x)| importance * x).sum();
        let [levels, squares, products] = self.sums(lines, |_, level, weight| [level, level * level, level * weight]);
        for ((level, square), product) in levels.into_iter().zip(squares).zip(products) {
            let determinant = total * square - level * level;
            let scale = (total * product - level * weighted) / determinant;
            let depth = (scale * level - weighted) / total;
            // Where all levels are alike, the determinant is only rounding error.
            if depth >= 0.0 && scale >= 0.0 && determinant > 1e-3 * total * square {
                best.offer(Line { scale, depth }, scale * product - depth * weighted);
            }
        }
    }

    /// The position of the line that leaves the least squared error.
    pub fn best_of<const N: usize>(&self, lines: &[Line; N]) -> usize {
        let [errors] = self.sums(lines, |line, level, weight| {
            let error = line.scale * level - line.depth - weight;
            [error * error]
        });
        (0..N).fold(0, |best, trial| if errors[trial] < errors[best] { trial } else { best })
    }

    /// For each line, the sums of `terms` of each weight and its nearest level, in which a weight counts by its importance.
    #[inline(always)]
    fn sums<const N: usize, const TERMS: usize>(
        &self,
        lines: &[Line; N],
        terms: impl Fn(Line, f32, f32) -> [f32; TERMS],
    ) -> [[f32; N]; TERMS] {
        let bounds = match self.levels {
            Levels::Around(bounds) => bounds.map(f32::from),
            Levels::Offset(greatest) => [0.0, greatest.into()],
            Levels::Listed(listed) => return self.add_up(lines, |position| listed.nearest(position).1, terms),
        };
        self.add_up(lines, |position| nearest_within(position, bounds), terms)
    }

    #[inline(never)]
    fn add_up<const N: usize, const TERMS: usize>(
        &self,
        lines: &[Line; N],
        level_at: impl Fn(f32) -> f32,
        terms: impl Fn(Line, f32, f32) -> [f32; TERMS],
    ) -> [[f32; N]; TERMS] {
        let inverses = lines.map(Line::inverse);
        let scales = lines.map(|line| line.scale);
        let depths = lines.map(|line| line.depth);
        let mut sums = [[0.0_f32; N]; TERMS];
        for (&weight, &importance) in self.weights.iter().zip(self.importance) {
            for trial in 0..N {
                let line = Line { scale: scales[trial], depth: depths[trial] };
                let terms = terms(line, level_at((weight + line.depth) * inverses[trial]), weight);
                for (sum, term) in sums.iter_mut().zip(terms) {
                    sum[trial] += importance * term;
                }
            }
        }
        sums
    }
}

/// Levels that are not evenly spaced, with a table of the nearest one.
pub struct Listed {
    pub(crate) ends: [f32; 2],
    /// The code and the level for each half step from -128 on. Every border between two levels is such a step.
    nearest: [(u8, f32); HALF_STEPS],
}

impl Listed {
    /// `levels` must rise.
    pub const fn new(levels: [i8; 16]) -> Self {
        let mut nearest = [(0, 0.0); HALF_STEPS];
        let mut code = 0;
        let mut step = 0;
        while step < HALF_STEPS {
            if code < 15 && step as i32 - 256 >= levels[code] as i32 + levels[code + 1] as i32 {
                code += 1;
            }
            nearest[step] = (code as u8, levels[code] as f32);
            step += 1;
        }
        Self { ends: [levels[0] as f32, levels[15] as f32], nearest }
    }

    #[inline(always)]
    pub(crate) fn nearest(&self, position: f32) -> (u8, f32) {
        // From 2²³ on, floats are one apart, and so their lowest bits are an integer. A cast would take much longer.
        const ONE_APART: f32 = 8_388_608.0;
        let step = nearest_within(2.0 * position + 255.5, [0.0, (HALF_STEPS - 1) as f32]);
        self.nearest[(step + ONE_APART).to_bits() as usize % HALF_STEPS]
    }
}
