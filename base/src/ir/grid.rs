//! The integers that stand for floats, and constants that are stored as such.

use bytes::Bytes;

use super::{Constant, DType, Tensor, element_count};
use crate::prim::{Dequantize, Prim, Quantize};
use crate::{Result, cpu};

/// An integer `q` stands for `scale * (q - zero)`. With several of each, they run along `axis`.
#[derive(Clone, Debug, PartialEq)]
pub struct Grid {
    pub dtype: DType,
    pub scales: Vec<f32>,
    pub zeros: Vec<i64>,
    pub axis: usize,
}

/// A constant's elements as a file holds them.
#[derive(Clone, Debug, PartialEq)]
pub struct Coded {
    pub values: Constant,
    /// Without one, the values are the same numbers in another type.
    pub grid: Option<Grid>,
    /// Whether a runtime may quantize, as it goes, the floats that these weights multiply.
    pub is_hybrid: bool,
}

impl Grid {
    pub fn single(dtype: DType, scale: f32, zero: i64) -> Self {
        Self { dtype, scales: vec![scale], zeros: vec![zero], axis: 0 }
    }

    /// The grid of a `Quantize` or a `Dequantize`, unless it differs along several axes or has an unusable scale.
    pub fn of(scale: &Constant, zero: &Constant) -> Option<Self> {
        let mut axes = (0..scale.shape().len()).filter(|&axis| scale.shape()[axis] != 1);
        let (axis, None, DType::F32) = (axes.next().unwrap_or(0), axes.next(), scale.dtype()) else { return None };
        let (scales, zeros) = (scale.tensor().ok()?.words::<f32>().to_vec(), zero.tensor().ok()?.to_ints());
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

    /// The scale and the zero point of each element in turn.
    fn along(&self, shape: &[usize]) -> impl Iterator<Item = (f64, f64)> {
        let run = shape.iter().skip(self.axis + 1).product::<usize>().max(1);
        let each = self.scales.iter().zip(&self.zeros).cycle();
        each.flat_map(move |(&scale, &zero)| std::iter::repeat_n((scale.into(), zero as f64), run))
    }

    pub fn encode(&self, x: Tensor) -> Result<Tensor> {
        if self.dtype.size() <= 2 {
            let [scale, zero] = self.tensors(x.shape().len())?;
            return cpu::eval(&Quantize { bits: self.bits() }.into(), &[x, scale, zero]);
        }
        let (low, high) = self.dtype.range();
        let step = |(x, (scale, zero)): (f64, (f64, f64))| ((x / scale).round() + zero).clamp(low, high);
        Tensor::from_floats(self.dtype, x.shape(), x.to_floats().into_iter().zip(self.along(x.shape())).map(step))
    }

    pub fn decode(&self, q: Tensor) -> Result<Tensor> {
        if self.dtype.size() <= 2 {
            let [scale, zero] = self.tensors(q.shape().len())?;
            return cpu::eval(&Dequantize { bits: self.bits() }.into(), &[q, scale, zero]);
        }
        let real = |(q, (scale, zero)): (f64, (f64, f64))| (q - zero) * scale;
        Tensor::from_floats(DType::F32, q.shape(), q.to_floats().into_iter().zip(self.along(q.shape())).map(real))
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

impl Coded {
    /// The nearest that `grid` comes to a `float32` constant.
    pub fn rounded(constant: &Constant, grid: Grid) -> Result<Self> {
        let values = match constant.coded() {
            Some(own) if own.grid.as_ref() == Some(&grid) => own.values.clone(),
            _ => {
                let grid = grid.clone();
                constant.mapped(grid.dtype, move |x| grid.encode(x))?
            }
        };
        Ok(Self { values, grid: Some(grid), is_hybrid: false })
    }

    /// The floats, which remember how they are stored.
    pub fn into_constant(self) -> Result<Constant> {
        let grid = self.grid.clone();
        let decode = move |q: Tensor| if let Some(grid) = &grid { grid.decode(q) } else { q.cast(DType::F32) };
        Ok(self.values.mapped(DType::F32, decode)?.coded_as(self))
    }

    /// The 4-bit integers that `read` gives, two to a byte and the low half first. `None` is for any other type.
    pub fn nibbles(
        dtype: DType,
        shape: &[usize],
        read: impl Fn() -> Result<Bytes> + Send + Sync + 'static,
    ) -> Result<Option<Self>> {
        let (wide, own) = match dtype.name() {
            "int4" => (DType::I8, shape.to_vec()),
            "uint4" => (DType::U8, shape.to_vec()),
            _ => return Ok(None),
        };
        let values = Constant::deferred(wide, shape, 1, move || {
            let (bytes, count) = (read()?, element_count(wide, &own)?);
            ensure!(bytes.len() == count.div_ceil(2), "{count} elements of {dtype} do not take {} bytes", bytes.len());
            let widen = |high: u8| if wide == DType::I8 { (high as i8 >> 4) as u8 } else { high >> 4 };
            Tensor::from_words(
                wide,
                &own,
                bytes.iter().flat_map(|&two| [two << 4, two].map(widen)).take(count).collect(),
            )
        })?;
        Ok(Some(Self { values, grid: None, is_hybrid: false }))
    }
}
