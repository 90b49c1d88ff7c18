//! A sample of a product's weights, by which they are known again after folding and quantization.
//!
//! Folding a batch norm multiplies each output channel by a factor, and quantization adds a little noise. Neither changes
//! the direction of a channel's weights much, so channels are compared by their cosine.

use tensorlathe_ir::DType;

use super::Weights;

const MOST_COLUMNS: usize = 16;
const MOST_ELEMENTS: usize = 512;
/// A column with fewer rows has no direction to speak of.
const LEAST_ROWS: usize = 3;
/// The mean cosine of 8-bit weights and their floats is above this.
const CLOSE: f64 = 0.98;
/// That of 4-bit weights is above this.
const ROUGH: f64 = 0.9;
/// The most by which 8 bits move a column's balance, on average.
const BALANCE_ERROR: f64 = 0.04;
/// With fewer columns than this, unrelated weights may have like balances by chance.
pub const LEAST_BALANCES: usize = 4;

/// How alike two weights are, from the most alike down.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Resemblance {
    Equal,
    Close,
    Rough,
    /// Their rows are in another order, as in a dense layer after an image was flattened in another layout.
    Reordered,
}

pub struct Sketch {
    columns: Vec<Column>,
}

struct Column {
    sample: Vec<f32>,
    /// The norm of the sample.
    norm: f64,
    /// The magnitude of the whole column's sum, over its norm. No factor and no order of the rows changes it.
    balance: f64,
}

impl Column {
    fn of(weights: Weights, values: &[f32], column: usize, sampled_rows: usize) -> Self {
        let element = |row: usize| values[weights.position(row, column)];
        let stride = weights.rows / sampled_rows;
        // An even stride could meet the same input channel every time.
        let row = |index: usize| spread(index, sampled_rows, weights.rows) + index * index % stride;
        let sample: Vec<f32> = (0..sampled_rows).map(|index| element(row(index))).collect();
        let mut sum = 0.0;
        let mut squares = f64::MIN_POSITIVE;
        for value in (0..weights.rows).map(|row| f64::from(element(row))) {
            sum += value;
            squares += value * value;
        }
        Self { norm: dot(&sample, &sample).sqrt(), sample, balance: sum.abs() / squares.sqrt() }
    }
}

/// The place of number `index` among `count` that are spread evenly below `length`.
fn spread(index: usize, count: usize, length: usize) -> usize {
    (index as u64 * length as u64 / count as u64) as usize
}

fn dot(left: &[f32], right: &[f32]) -> f64 {
    left.iter().zip(right).map(|(&x, &y)| f64::from(x) * f64::from(y)).sum()
}

impl Sketch {
    /// `None` if the weights cannot be read, or say nothing of which layer they belong to.
    pub fn of(weights: Weights) -> Option<Self> {
        if weights.rows < LEAST_ROWS {
            return None;
        }
        let tensor = weights.constant.tensor().and_then(|tensor| tensor.cast(DType::F32)).ok()?;
        let count = weights.columns.min(MOST_COLUMNS);
        let rows = weights.rows.min(MOST_ELEMENTS / count);
        let column = |index| Column::of(weights, tensor.words(), spread(index, count, weights.columns), rows);
        let columns: Vec<Column> = (0..count).map(column).collect();
        columns.iter().any(|column| column.norm > 0.0).then_some(Self { columns })
    }

    /// How alike the sketches of two weights of one size are, if at all.
    pub fn resemblance(&self, other: &Self) -> Option<Resemblance> {
        if self.columns.iter().zip(&other.columns).all(|(ours, theirs)| ours.sample == theirs.sample) {
            return Some(Resemblance::Equal);
        }
        let mut cosines = 0.0;
        let mut balance_errors = 0.0;
        let mut total = 0.0;
        let mut count = 0;
        for (ours, theirs) in self.columns.iter().zip(&other.columns) {
            let norms = ours.norm * theirs.norm;
            if norms > 0.0 {
                // Rounding leaves little of a small column, so it counts for less.
                let share = norms.sqrt().sqrt();
                cosines += share * dot(&ours.sample, &theirs.sample).abs() / norms;
                balance_errors += share * (ours.balance - theirs.balance).abs();
                total += share;
                count += 1;
            }
        }
        if cosines > CLOSE * total {
            Some(Resemblance::Close)
        } else if cosines > ROUGH * total {
            Some(Resemblance::Rough)
        } else {
            (count >= LEAST_BALANCES && balance_errors < BALANCE_ERROR * total).then_some(Resemblance::Reordered)
        }
    }
}
