//! Ops without operands, and the bridges between tensors and size expressions.

use serde::{Deserialize, Serialize};

use super::Primitive;
use super::checks::exactly;
use crate::{Constant, DType, Dim, Result, Symbol, Type};

impl Primitive for Constant {
    fn infer(&self, operands: &[&Type]) -> Result<Vec<Type>> {
        let [] = exactly(operands)?;
        Ok(vec![self.ty()])
    }
}

/// Stands for a source node that could not be lowered, so that inference carries on after it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Opaque {
    pub types: Vec<Type>,
    /// The sizes that only that node could tell.
    pub symbols: Vec<Symbol>,
}

impl Primitive for Opaque {
    fn infer(&self, _: &[&Type]) -> Result<Vec<Type>> {
        Ok(self.types.clone())
    }
}

/// A small tensor whose elements are size expressions: what `Shape` and arithmetic on it lower to.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Sizes {
    pub dtype: DType,
    pub shape: Vec<usize>,
    pub values: Vec<Dim>,
}

impl Primitive for Sizes {
    fn infer(&self, operands: &[&Type]) -> Result<Vec<Type>> {
        let [] = exactly(operands)?;
        let ty = Type::new(self.dtype, Dim::of_shape(&self.shape));
        ensure!(ty.count() == Some(self.values.len() as u64), "{} values do not fill {ty}", self.values.len());
        Ok(vec![ty])
    }

    fn dims_mut(&mut self) -> Vec<&mut Dim> {
        self.values.iter_mut().collect()
    }
}

/// Gives each element of a computed integer vector a symbol, so that it can be used as a size.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Bind {
    pub symbols: Vec<Symbol>,
}

impl Primitive for Bind {
    fn infer(&self, operands: &[&Type]) -> Result<Vec<Type>> {
        let [x] = exactly(operands)?;
        let count = self.symbols.len();
        ensure!(x.dtype.is_integer() && x.dims == [count.into()], "needs {count} integers, not {x}");
        Ok(vec![])
    }
}

/// The `int32` vector 0, 1, … of a given length.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Iota {
    pub length: Dim,
}

impl Primitive for Iota {
    fn infer(&self, operands: &[&Type]) -> Result<Vec<Type>> {
        let [] = exactly(operands)?;
        Ok(vec![Type::new(DType::I32, vec![self.length.clone()])])
    }

    fn dims_mut(&mut self) -> Vec<&mut Dim> {
        vec![&mut self.length]
    }
}
