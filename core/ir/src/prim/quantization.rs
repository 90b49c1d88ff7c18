//! Scales and zero points, and the stored form of a constant that a file holds in fewer bits.

use super::Prim;
use crate::{Constant, DType, Result, Tensor};

/// An integer `q` stands for `scale * (q - zero)`. With several of each, they run along `axis`.
#[derive(Clone, Debug, PartialEq)]
pub struct Quantization {
    pub dtype: DType,
    pub scales: Vec<f32>,
    pub zeros: Vec<i64>,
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
    pub fn single(dtype: DType, scale: f32, zero: i64) -> Self {
        Self { dtype, scales: vec![scale], zeros: vec![zero], axis: 0 }
    }

    /// The grid of a `Quantize` or a `Dequantize`, unless it differs along several axes or has an unusable scale.
    pub fn of(scale: &Constant, zero: &Constant) -> Option<Self> {
        let mut axes = (0..scale.shape().len()).filter(|&axis| scale.shape()[axis] != 1);
        let (axis, None, DType::F32) = (axes.next().unwrap_or(0), axes.next(), scale.dtype()) else { return None };
        let scales = scale.tensor().ok()?.words::<f32>().to_vec();
        let zeros = zero.tensor().ok()?.to_ints();
        let is_usable = !scales.is_empty() && scales.iter().all(|scale| scale.is_finite() && *scale > 0.0);
        is_usable.then(|| Self { dtype: zero.dtype(), scales, zeros, axis })
    }

    pub fn is_single(&self) -> bool {
        self.scales.len() == 1
    }

    pub fn bits(&self) -> usize {
        8 * self.dtype.size()
    }

    /// The scales and the zero points, for a tensor of `rank`.
    pub fn tensors(&self, rank: usize) -> Result<[Tensor; 2]> {
        let shape: Vec<usize> = (0..rank).map(|axis| if axis == self.axis { self.scales.len() } else { 1 }).collect();
        Ok([Tensor::new(&shape, self.scales.clone())?, Tensor::from_ints(self.dtype, &shape, self.zeros.clone())?])
    }

    /// The same floats in `int8` or in `uint8`, if the grid is of either.
    pub fn in_dtype(&self, dtype: DType) -> Option<Self> {
        let shift = match (self.dtype, dtype) {
            (DType::I8, DType::U8) => 128,
            (DType::U8, DType::I8) => -128,
            (own, wanted) => (own == wanted).then_some(0)?,
        };
        Some(Self { dtype, zeros: self.zeros.iter().map(|zero| zero + shift).collect(), ..self.clone() })
    }

    /// The grid of a concatenation of `length` along `axis`, if each part has a scale for each slice.
    pub fn joined<'a>(parts: impl Iterator<Item = Option<&'a Self>>, axis: usize, length: usize) -> Option<Self> {
        let parts: Vec<&Self> = parts.map(|own| own.filter(|own| own.axis == axis)).collect::<Option<_>>()?;
        let (scales, zeros) =
            parts.iter().flat_map(|own| own.scales.iter().zip(&own.zeros)).map(|(a, b)| (*a, *b)).unzip();
        Some(Self { dtype: parts.first()?.dtype, scales, zeros, axis }).filter(|own| own.scales.len() == length)
    }

    /// The grid of the result of an op that only moves the elements of a tensor of the shape `from`.
    pub fn moved(&self, op: &Prim, from: &[usize], to: &[usize]) -> Option<Self> {
        let before = |shape: &[usize], axis: usize| shape[..axis].iter().product::<usize>();
        let axis = match op {
            _ if self.is_single() => 0,
            Prim::Transpose(op) => op.perm.iter().position(|&axis| axis == self.axis)?,
            Prim::Reshape(_) => (0..to.len())
                .find(|&axis| to[axis] == from[self.axis] && before(to, axis) == before(from, self.axis))?,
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
}
