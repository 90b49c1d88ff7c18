//! Ops that sort, select or place elements by their values. Where the values decide a result's length, the op gives
//! that length a symbol.

use serde::{Deserialize, Serialize};

use super::checks::{exactly, has_axis, same_dtype};
use super::{GatherNd, Primitive, Reduction};
use crate::{DType, Dim, Result, Symbol, Type};

/// The coordinates of the true elements, in order, as `int64[count, rank]`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct NonZero {
    pub count: Symbol,
}

impl Primitive for NonZero {
    fn infer(&self, operands: &[&Type]) -> Result<Vec<Type>> {
        let [x] = exactly(operands)?;
        ensure!(x.dtype == DType::Bool, "needs a bool operand, not {x}");
        has_axis(x, 0)?;
        Ok(vec![Type::new(DType::I64, vec![self.count.clone().into(), x.rank().into()])])
    }
}

/// The `k` largest elements along the last axis, largest first, and their `int32` positions. Ties keep their order.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct TopK {
    pub k: Dim,
}

impl Primitive for TopK {
    fn infer(&self, operands: &[&Type]) -> Result<Vec<Type>> {
        let [x] = exactly(operands)?;
        has_axis(x, 0)?;
        let mut dims = x.dims.clone();
        let length = std::mem::replace(&mut dims[x.rank() - 1], self.k.clone());
        ensure!(!self.k.at_least(length + 1), "cannot take {} elements from the last axis of {x}", self.k);
        Ok(vec![x.with_dims(dims.clone()), Type::new(DType::I32, dims)])
    }

    fn dims_mut(&mut self) -> Vec<&mut Dim> {
        vec![&mut self.k]
    }
}

/// A vector's distinct elements in the order of their first occurrence, and each element's `int32` position among them.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Unique {
    pub count: Symbol,
}

impl Primitive for Unique {
    fn infer(&self, operands: &[&Type]) -> Result<Vec<Type>> {
        let [x] = exactly(operands)?;
        ensure!(x.rank() == 1, "needs a vector, not {x}");
        Ok(vec![x.with_dims(vec![self.count.clone().into()]), Type::new(DType::I32, x.dims.clone())])
    }
}

/// Non-maximum suppression. The operands are boxes as two opposite corners, their scores, the overlap above which a
/// box is dropped, and the score that a box must exceed. Gives the `int32` positions of the kept boxes, best first.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Suppress {
    /// The most boxes to keep.
    pub most: Dim,
    /// How many were kept.
    pub count: Symbol,
}

impl Primitive for Suppress {
    fn infer(&self, operands: &[&Type]) -> Result<Vec<Type>> {
        let [boxes, scores, overlap_threshold, score_threshold] = exactly(operands)?;
        same_dtype(operands)?;
        let fits = match (&boxes.dims[..], &scores.dims[..]) {
            ([box_count, coordinates], [score_count]) => {
                !box_count.differs(score_count) && !coordinates.differs(&4.into())
            }
            _ => false,
        };
        ensure!(fits && boxes.dtype == DType::F32, "{boxes} and {scores} are not float32 boxes and their scores");
        ensure!(
            overlap_threshold.rank() == 0 && score_threshold.rank() == 0,
            "its thresholds must be scalars, not {overlap_threshold} and {score_threshold}"
        );
        Ok(vec![Type::new(DType::I32, vec![self.count.clone().into()])])
    }

    fn dims_mut(&mut self) -> Vec<&mut Dim> {
        vec![&mut self.most]
    }
}

/// The first operand with the slices that [`GatherNd`] would pick replaced by the third, or combined with it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Scatter {
    pub combine: Option<Reduction>,
}

impl Primitive for Scatter {
    fn infer(&self, operands: &[&Type]) -> Result<Vec<Type>> {
        let [x, indices, updates] = exactly(operands)?;
        same_dtype(&[x, updates])?;
        ensure!(self.combine != Some(Reduction::Mean), "cannot combine by the mean");
        let picked = GatherNd {}.infer(&[x, indices])?.remove(0);
        let fits = picked.rank() == updates.rank() && !picked.dims.iter().zip(&updates.dims).any(|(m, n)| m.differs(n));
        ensure!(fits, "the updates must be {picked}, not {updates}");
        Ok(vec![x.clone()])
    }
}

/// `float32` noise, from the standard normal distribution or else uniform on [0, 1). Each op draws anew on each run.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Random {
    pub normal: bool,
    pub dims: Vec<Dim>,
}

impl Primitive for Random {
    fn infer(&self, operands: &[&Type]) -> Result<Vec<Type>> {
        let [] = exactly(operands)?;
        Ok(vec![Type::new(DType::F32, self.dims.clone())])
    }

    fn dims_mut(&mut self) -> Vec<&mut Dim> {
        self.dims.iter_mut().collect()
    }
}

/// Each string's `int64` position in the second operand, or that operand's length if the string is not in it. The
/// second operand is a constant vector of distinct strings, in the order of their bytes.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Lookup {}

impl Primitive for Lookup {
    fn infer(&self, operands: &[&Type]) -> Result<Vec<Type>> {
        let [x, keys] = exactly(operands)?;
        same_dtype(operands)?;
        ensure!(keys.dtype == DType::STRING && keys.rank() == 1, "its keys must be a vector of strings, not {keys}");
        Ok(vec![Type::new(DType::I64, x.dims.clone())])
    }
}
