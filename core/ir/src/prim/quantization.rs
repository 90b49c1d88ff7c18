//! Scales and zero points, and the stored form of a constant that a file holds in fewer bits.

use super::Prim;
use crate::{Constant, DType, Result, Tensor};

/// An integer `q` stands for `scale * (q - zero point)`. With several of each, they run along `axis`.
#[derive(Clone, Debug, PartialEq)]
pub struct Quantization {
    /// The type of the integers.
    pub dtype: DType,
    pub scales: Vec<f32>,
    /// The zero points, one for each scale.
    pub zero_points: Vec<i64>,
    pub axis: usize,
}

/// A constant's elements as a file holds them.
#[derive(Clone, Debug, PartialEq)]
pub struct StoredForm {
    pub values: Constant,
    /// Without one, the values are the same numbers in another type.
    pub quantization: Option<Quantization>,
    /// Whether a runtime may quantize, as it goes, the floats that these weights multiply.
    pub is_hybrid: bool,
}

impl Quantization {
    /// One scale and one zero point for a whole tensor.
    pub fn single(dtype: DType, scale: f32, zero_point: i64) -> Self {
        Self { dtype, scales: vec![scale], zero_points: vec![zero_point], axis: 0 }
    }

    /// What the operands of a `Quantize` or a `Dequantize` say, unless they vary along several axes or a scale is
    /// unusable.
    pub fn of(scale: &Constant, zero_point: &Constant) -> Option<Self> {
        let mut varying_axes = (0..scale.shape().len()).filter(|&axis| scale.shape()[axis] != 1);
        let axis = varying_axes.next().unwrap_or(0);
        if varying_axes.next().is_some() || scale.dtype() != DType::F32 {
            return None;
        }
        let scales = scale.tensor().ok()?.words::<f32>().to_vec();
        let zero_points = zero_point.tensor().ok()?.to_ints();
        let is_usable = !scales.is_empty() && scales.iter().all(|scale| scale.is_finite() && *scale > 0.0);
        is_usable.then(|| Self { dtype: zero_point.dtype(), scales, zero_points, axis })
    }

    /// Whether one scale serves the whole tensor.
    pub fn is_single(&self) -> bool {
        self.scales.len() == 1
    }

    pub fn bits(&self) -> usize {
        8 * self.dtype.size()
    }

    /// The scales and the zero points, for a tensor of `rank`.
    pub fn tensors(&self, rank: usize) -> Result<[Tensor; 2]> {
        let shape: Vec<usize> = (0..rank).map(|axis| if axis == self.axis { self.scales.len() } else { 1 }).collect();
        Ok([
            Tensor::new(&shape, self.scales.clone())?,
            Tensor::from_ints(self.dtype, &shape, self.zero_points.clone())?,
        ])
    }

    /// The same floats in another integer type. Only `int8` and `uint8` can stand in for each other.
    pub fn in_dtype(&self, dtype: DType) -> Option<Self> {
        let shift = match (self.dtype, dtype) {
            (DType::I8, DType::U8) => 128,
            (DType::U8, DType::I8) => -128,
            _ if self.dtype == dtype => 0,
            _ => return None,
        };
        Some(Self {
            dtype,
            zero_points: self.zero_points.iter().map(|zero_point| zero_point + shift).collect(),
            ..self.clone()
        })
    }

    /// The quantization of a concatenation of `length` along `axis`, if each part has a scale for each slice.
    pub fn joined<'a>(parts: impl Iterator<Item = Option<&'a Self>>, axis: usize, length: usize) -> Option<Self> {
        let parts: Vec<&Self> = parts.map(|part| part.filter(|part| part.axis == axis)).collect::<Option<_>>()?;
        let dtype = parts.first()?.dtype;
        let mut scales = Vec::new();
        let mut zero_points = Vec::new();
        for part in parts {
            for (&scale, &zero_point) in part.scales.iter().zip(&part.zero_points) {
                scales.push(scale);
                zero_points.push(zero_point);
            }
        }
        (scales.len() == length).then_some(Self { dtype, scales, zero_points, axis })
    }

    /// The quantization after an op that only moves elements, from a tensor of shape `from` to one of shape `to`.
    pub fn moved(&self, op: &Prim, from: &[usize], to: &[usize]) -> Option<Self> {
        let axis = match op {
            _ if self.is_single() => 0,
            Prim::Transpose(op) => op.perm.iter().position(|&axis| axis == self.axis)?,
            Prim::Reshape(_) => {
                // The axis survives as one that has the same length, and as many slices before it.
                let outer = |shape: &[usize], axis: usize| shape[..axis].iter().product::<usize>();
                (0..to.len()).find(|&axis| to[axis] == from[self.axis] && outer(to, axis) == outer(from, self.axis))?
            }
            _ => return None,
        };
        Some(Self { axis, ..self.clone() })
    }
}

impl StoredForm {
    /// The same numbers in another type, with no scale.
    pub fn plain(values: Constant) -> Self {
        Self { values, quantization: None, is_hybrid: false }
    }

    /// The bytes of the values and of their scales.
    pub fn byte_count(&self) -> u64 {
        let scale_count = self.quantization.as_ref().map_or(0, |quantization| quantization.scales.len());
        self.values.stored_bytes().saturating_add((scale_count * size_of::<f32>()) as u64)
    }
}
