//! Grids of fixed levels, which each group of weights multiplies by a scale of either sign, and may add an offset to.
//!
//! Scales and offsets are `float16`, or else small multiples of a `float16` that several groups share.

use half::f16;
use tensorlathe_ir::Result;

use crate::integers::nearest_within;
use crate::scaled_search::{Line, Listed, Sample};
use crate::{Feedback, Grid, Point, Rounded, round};

/// What the codes stand for before they are scaled. Code 0 is the least.
#[derive(Clone, Copy)]
pub enum Levels {
    /// The integers from the first to the second.
    Around([i8; 2]),
    /// The integers from 0 to this one, with an offset that is not positive.
    Offset(u8),
    Listed(&'static Listed),
}

/// How the scales and offsets of neighbouring groups are themselves quantized.
#[derive(Clone, Copy)]
pub struct Sharing {
    /// How many groups share a unit.
    pub groups: usize,
    /// The least multiple of it, and the greatest.
    pub multiples: [i8; 2],
}

#[derive(Clone, Copy)]
pub struct ScaledGrid {
    pub levels: Levels,
    pub group_size: usize,
    pub sharing: Option<Sharing>,
}

/// A number as a file holds it. Where nothing is shared, the multiple is 1.
#[derive(Clone, Copy)]
pub struct Multiple {
    pub unit: f16,
    pub multiple: i8,
}

/// A code stands for `scale * level - depth`.
#[derive(Clone, Copy)]
pub struct Group {
    pub scale: Multiple,
    pub depth: Multiple,
    /// The values of those two, and the inverse of the scale.
    line: Line,
    inverse: f32,
}

impl Multiple {
    fn alone(number: f32) -> Self {
        Self { unit: f16::from_f32(number), multiple: 1 }
    }

    fn value(self) -> f32 {
        self.unit.to_f32() * f32::from(self.multiple)
    }
}

impl Group {
    fn new(scale: Multiple, depth: Multiple) -> Self {
        let line = Line { scale: scale.value(), depth: depth.value() };
        Self { scale, depth, line, inverse: line.inverse() }
    }
}

impl Sharing {
    /// The unit of which the largest of `numbers` is the farthest multiple.
    fn unit(self, numbers: impl Iterator<Item = f32>) -> f16 {
        let peak = numbers.fold(0.0_f32, |peak, number| if number.abs() > peak.abs() { number } else { peak });
        let [least, greatest] = self.multiples.map(f32::from);
        f16::from_f32(peak / if -least > greatest { least } else { greatest })
    }

    /// The multiple that is nearest to `number`, and the ones beside it.
    fn near(self, number: f32, unit: f16) -> [Multiple; 4] {
        let ratio = number / unit.to_f32();
        let nearest = if ratio.is_finite() { ratio } else { 0.0 };
        let bounds = self.multiples.map(f32::from);
        [0.0, -1.0, 1.0, -2.0].map(|step| Multiple { unit, multiple: nearest_within(nearest + step, bounds) as i8 })
    }
}

impl ScaledGrid {
    /// Rounds rows of `columns` weights, which are whole runs of the groups that share a unit.
    #[inline(never)]
    pub fn round(&self, weights: &[f32], columns: usize, feedback: Option<&Feedback>) -> Result<Rounded<Group>> {
        let are_finite = weights.iter().fold(true, |are_finite, weight| are_finite & weight.is_finite());
        ensure!(are_finite, "its weights are not all finite");
        let rounded = round(&Fitter { grid: *self, favours_large: feedback.is_none() }, weights, columns, feedback)?;
        let is_stored = |group: &Group| group.scale.unit.is_finite() && group.depth.unit.is_finite();
        ensure!(rounded.blocks.iter().all(is_stored), "its weights are too large for scales of float16");
        Ok(rounded)
    }
}

struct Fitter {
    grid: ScaledGrid,
    /// Without samples, a large weight is the only sign of a column that matters, and is not to be clipped lightly.
    favours_large: bool,
}

impl Fitter {
    /// Appends the groups that share their units.
    fn fit_shared(&self, sharing: Sharing, samples: &[Sample], lines: &[Line], groups: &mut Vec<Group>) {
        let scale_unit = sharing.unit(lines.iter().map(|line| line.scale));
        let depth_unit = sharing.unit(lines.iter().map(|line| line.depth));
        for (sample, line) in samples.iter().zip(lines) {
            let scales = sharing.near(line.scale, scale_unit);
            let depths = sharing.near(line.depth, depth_unit);
            let group_of = |trial: usize| Group::new(scales[trial % scales.len()], depths[trial / scales.len()]);
            let line_of = |trial| group_of(trial).line;
            groups.push(group_of(match self.grid.levels {
                Levels::Offset(_) => sample.best_of::<12>(&std::array::from_fn(line_of)),
                _ => sample.best_of::<4>(&std::array::from_fn(line_of)),
            }));
        }
    }
}

impl Grid for Fitter {
    type Block = Group;

    fn block_size(&self) -> usize {
        self.grid.group_size
    }

    fn fit(&self, row: &[f32], importance: &[f32], groups: &mut Vec<Group>) {
        let ScaledGrid { levels, group_size, sharing } = self.grid;
        let by_size = self.favours_large.then(|| importance_by_size(row));
        let parts = row.chunks(group_size).zip(by_size.as_deref().unwrap_or(importance).chunks(group_size));
        let samples: Vec<Sample> = parts.map(|(weights, importance)| Sample { levels, weights, importance }).collect();
        let lines: Vec<Line> = samples.iter().map(Sample::best_line).collect();
        let Some(sharing) = sharing else {
            let alone = |line: &Line| Group::new(Multiple::alone(line.scale), Multiple::alone(line.depth));
            return groups.extend(lines.iter().map(alone));
        };
        for (samples, lines) in samples.chunks(sharing.groups).zip(lines.chunks(sharing.groups)) {
            self.fit_shared(sharing, samples, lines, groups);
        }
    }

    #[inline(always)]
    fn nearest(&self, group: &Group, weight: f32) -> Point {
        let Line { scale, depth } = group.line;
        let position = (weight + depth) * group.inverse;
        let at = |code: f32, level: f32| Point { code: code as u8, value: scale * level - depth };
        match self.grid.levels {
            Levels::Around(bounds) => {
                let level = nearest_within(position, bounds.map(f32::from));
                at(level - f32::from(bounds[0]), level)
            }
            Levels::Offset(greatest) => {
                let level = nearest_within(position, [0.0, greatest.into()]);
                at(level, level)
            }
            Levels::Listed(listed) => {
                let (code, level) = listed.nearest(position);
                Point { code, value: scale * level }
            }
        }
    }
}

/// An importance that grows with a weight's size, relative to the others of its row.
fn importance_by_size(row: &[f32]) -> Vec<f32> {
    let mean_square = row.iter().map(|weight| weight * weight).sum::<f32>() / row.len() as f32;
    let inverse = 1.0 / mean_square.max(f32::MIN_POSITIVE);
    row.iter().map(|weight| (1.0 + weight * weight * inverse).sqrt()).collect()
}
