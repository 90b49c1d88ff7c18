//! Ops that combine the elements along axes. Reduced axes stay, with length 1.

use serde::{Deserialize, Serialize};

use super::checks::{exactly, has_axis, is_float, same_dtype};
use super::{Float, Prim, Primitive, inverse};
use crate::{DType, Dim, Result, Type};

/// On `bool`, `Max` is "any" and `Min` is "all".
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reduction {
    Sum,
    Mean,
    Prod,
    Max,
    Min,
}

/// Combines all the elements along `axes` into one.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Reduce {
    pub kind: Reduction,
    /// Ascending.
    pub axes: Vec<usize>,
}

impl Primitive for Reduce {
    fn infer(&self, operands: &[&Type]) -> Result<Vec<Type>> {
        let [x] = exactly(operands)?;
        ensure!(self.axes.is_sorted_by(|a, b| a < b), "the axes {:?} do not ascend", self.axes);
        let mut ty = x.clone();
        for &axis in &self.axes {
            has_axis(x, axis)?;
            ty.dims[axis] = Dim::ONE;
        }
        Ok(vec![ty])
    }

    fn permuted(&self, perm: &[usize]) -> Option<Prim> {
        let axes = (0..perm.len()).filter(|&axis| self.axes.contains(&perm[axis])).collect();
        Some(Self { kind: self.kind, axes }.into())
    }
}

/// How a search for the largest or smallest element treats NaN. Frameworks differ.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum NanOrder {
    /// The first NaN is taken, as in JAX and NumPy.
    Wins,
    /// NaN counts as the worst finite number, and so does the infinity beyond that, as in TensorFlow.
    Loses,
    /// NaN neither beats an earlier element nor is beaten, so it is taken only if it comes first, as in ONNX Runtime.
    Unordered,
    /// Any of those will do. LiteRT's kernels differ from one another.
    #[default]
    Unspecified,
}

/// The position of the first largest (or smallest) element along an axis.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ArgReduce {
    pub largest: bool,
    pub axis: usize,
    /// The type of the positions, `int32` or `int64`.
    pub dtype: DType,
    #[serde(default)]
    pub nan: NanOrder,
}

impl Primitive for ArgReduce {
    fn infer(&self, operands: &[&Type]) -> Result<Vec<Type>> {
        let [x] = exactly(operands)?;
        has_axis(x, self.axis)?;
        ensure!(matches!(self.dtype, DType::I32 | DType::I64), "cannot give positions as {}", self.dtype);
        ensure!(!x.dims[self.axis].is(0), "axis {} of {x} is empty", self.axis);
        let mut dims = x.dims.clone();
        dims[self.axis] = Dim::ONE;
        Ok(vec![Type::new(self.dtype, dims)])
    }

    fn permuted(&self, perm: &[usize]) -> Option<Prim> {
        Some(Self { axis: inverse(perm)[self.axis], ..self.clone() }.into())
    }
}

/// The running sum along an axis.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct CumSum {
    pub axis: usize,
    /// Whether an element is left out of the sum at its position.
    pub exclusive: bool,
    /// Whether the sum runs from the end.
    pub reverse: bool,
}

impl Primitive for CumSum {
    fn infer(&self, operands: &[&Type]) -> Result<Vec<Type>> {
        let [x] = exactly(operands)?;
        has_axis(x, self.axis)?;
        Ok(vec![x.clone()])
    }

    fn permuted(&self, perm: &[usize]) -> Option<Prim> {
        Some(Self { axis: inverse(perm)[self.axis], ..self.clone() }.into())
    }
}

/// Softmax, or its logarithm, along the last axis.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Softmax {
    pub log: bool,
}

impl Primitive for Softmax {
    fn infer(&self, operands: &[&Type]) -> Result<Vec<Type>> {
        let [x] = exactly(operands)?;
        is_float(x)?;
        has_axis(x, 0)?;
        Ok(vec![x.clone()])
    }
}

/// Normalises the last axis to mean 0 and variance 1, then applies a scale and a bias, both vectors.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct LayerNorm {
    pub epsilon: Float,
}

impl Primitive for LayerNorm {
    fn infer(&self, operands: &[&Type]) -> Result<Vec<Type>> {
        let [x, scale, bias] = exactly(operands)?;
        is_float(x)?;
        same_dtype(operands)?;
        let fits = |vector: &Type| x.dims.last().is_some_and(|n| vector.rank() == 1 && !n.differs(&vector.dims[0]));
        ensure!(fits(scale) && fits(bias), "the scale {scale} and bias {bias} do not fit the last axis of {x}");
        Ok(vec![x.clone()])
    }
}
