//! The scales and zero points that a file attaches to a tensor of integers.

use std::fmt;

use tensorlathe_ir::{Constant, DType, Quantization, Result};

use super::Size;

/// An integer `q` stands for `scale * (q - zero_point)`. With several of each, they run along `axis`.
#[derive(Clone, Debug, PartialEq)]
pub struct StoredQuantization {
    pub scales: Vec<f32>,
    pub zero_points: Vec<i64>,
    pub axis: i32,
}

/// A signed integer stands for itself times the scale of its block, which is a run of the last axis.
#[derive(Clone, Debug, PartialEq)]
pub struct StoredBlocks {
    pub block_size: usize,
    pub scales: Constant,
}

impl From<&Quantization> for StoredQuantization {
    fn from(quantization: &Quantization) -> Self {
        Self {
            scales: quantization.scales.clone(),
            zero_points: quantization.zero_points.clone(),
            axis: quantization.axis as i32,
        }
    }
}

impl StoredQuantization {
    /// Checks the numbers against a tensor's type.
    pub fn quantization(&self, dtype: DType, shape: &[Size]) -> Result<Quantization> {
        let count = self.scales.len();
        let axis = if count == 1 { 0 } else { self.axis as usize };
        let fits = count == 1 || shape.get(axis) == Some(&Size::Fixed(count as u64));
        ensure!(fits, "its {count} scales run along axis {}, which is not that long", self.axis);
        let zero_points = match self.zero_points[..] {
            [] | [_] => vec![self.zero_points.first().copied().unwrap_or(0); count],
            _ => self.zero_points.clone(),
        };
        let (low, high) = dtype.range();
        ensure!(zero_points.len() == count, "it has {count} scales and {} zero points", zero_points.len());
        ensure!(zero_points.iter().all(|&zero| (low..=high).contains(&(zero as f64))), "a zero point is no {dtype}");
        ensure!(
            self.scales.iter().all(|scale| scale.is_finite() && *scale >= 0.0),
            "a scale is negative or not finite"
        );
        Ok(Quantization { dtype, scales: self.scales.clone(), zero_points, axis })
    }
}

impl fmt::Display for StoredQuantization {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "scale {}, zero point {}", describe_range(&self.scales), describe_range(&self.zero_points))?;
        if self.scales.len() > 1 {
            write!(f, ", for each of {} slices along axis {}", self.scales.len(), self.axis)?;
        }
        Ok(())
    }
}

/// The least and the greatest of `values`, or one number if they are equal.
fn describe_range<T: Copy + PartialOrd + Default + fmt::Debug>(values: &[T]) -> String {
    let least = values.iter().copied().reduce(|a, b| if b < a { b } else { a }).unwrap_or_default();
    let most = values.iter().copied().reduce(|a, b| if b > a { b } else { a }).unwrap_or_default();
    if least == most { format!("{least:?}") } else { format!("{least:?} to {most:?}") }
}
