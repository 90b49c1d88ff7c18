//! Constants as recipes, so that weights are not copied to be looked at.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use super::{Coded, DType, Dim, Tensor, Type, list};
use crate::Result;
use crate::exec::View;
use crate::prim::{Prim, permute};

/// Constants of at most this many elements are computed at once, and compared by value.
const SMALL: usize = 1024;

/// A tensor whose type is known now and whose elements are read or computed when they are needed.
#[derive(Clone)]
pub struct Constant {
    dtype: DType,
    shape: Vec<usize>,
    recipe: Recipe,
    /// The op and the operands that a large constant was folded from. Equal derivations give one weight.
    derivation: Option<Arc<(Prim, Vec<Constant>)>>,
    coded: Option<Arc<Coded>>,
    /// The one element that a file gives for all.
    filling: Option<Arc<Tensor>>,
    /// If the elements are complex, their real and imaginary parts, along one more axis.
    pairs: Option<Arc<Constant>>,
}

#[derive(Clone)]
enum Recipe {
    Ready(Tensor),
    Deferred { make: Arc<dyn Fn() -> Result<Tensor> + Send + Sync>, steps: usize },
}

impl Constant {
    /// A constant that `make` reads or computes, in `steps` operations, each time it is asked for.
    pub fn deferred(
        dtype: DType,
        shape: &[usize],
        steps: usize,
        make: impl Fn() -> Result<Tensor> + Send + Sync + 'static,
    ) -> Result<Self> {
        Type::new(dtype, Dim::of_shape(shape)).validate()?;
        let recipe = Recipe::Deferred { make: Arc::new(make), steps };
        let constant =
            Self { dtype, shape: shape.to_vec(), recipe, derivation: None, coded: None, filling: None, pairs: None };
        if constant.is_small() && dtype.is_numeric() { Ok(constant.tensor()?.into()) } else { Ok(constant) }
    }

    pub fn repeated(element: Tensor, shape: &[usize]) -> Result<Self> {
        let (dtype, own, filling) = (element.dtype(), shape.to_vec(), Some(element.clone().into()));
        let make = move || Tensor::from_bytes(dtype, &own, element.bytes().repeat(super::element_count(dtype, &own)?));
        Ok(Self { filling, ..Self::deferred(dtype, shape, 1, make)? })
    }

    pub fn filling(&self) -> Option<&Tensor> {
        self.filling.as_deref()
    }

    /// A constant of a type that is shown but not computed with.
    pub fn unreadable(dtype: DType, shape: &[usize]) -> Result<Self> {
        Self::deferred(dtype, shape, 1, move || unsupported!("{dtype} tensors are not supported"))
    }

    /// A complex constant. The last axis of `pairs` holds each element's real and imaginary part.
    pub fn complex(pairs: Constant) -> Result<Self> {
        let [shape @ .., 2] = pairs.shape() else { bail!("{} holds no complex numbers", pairs.ty()) };
        let constant = Self::unreadable(pairs.dtype.as_complex(), shape)?;
        Ok(Self { pairs: Some(pairs.into()), ..constant })
    }

    pub fn pairs(&self) -> Option<&Constant> {
        self.pairs.as_deref()
    }

    /// A constant over little-endian data, which may be unaligned.
    pub fn from_bytes(dtype: DType, shape: &[usize], bytes: bytes::Bytes) -> Result<Self> {
        Self::from_range(dtype, shape, bytes.len() as u64, move || Ok(bytes.clone()))
    }

    /// The same for data that `read` fetches.
    pub fn from_range(
        dtype: DType,
        shape: &[usize],
        length: u64,
        read: impl Fn() -> Result<bytes::Bytes> + Clone + Send + Sync + 'static,
    ) -> Result<Self> {
        if let Some(part) = dtype.complex_part() {
            return Self::complex(Self::from_range(part, &[shape, &[2]].concat(), length, read)?);
        }
        let (own_shape, coded) = (shape.to_vec(), Coded::nibbles(dtype, shape, read.clone())?);
        let constant = Self::stored(dtype, shape, length, move || Tensor::from_bytes(dtype, &own_shape, read()?))?;
        Ok(coded.into_iter().fold(constant, Self::coded_as))
    }

    /// A constant of which a file holds `length` bytes.
    pub fn stored(
        dtype: DType,
        shape: &[usize],
        length: u64,
        read: impl Fn() -> Result<Tensor> + Send + Sync + 'static,
    ) -> Result<Self> {
        if !dtype.is_numeric() {
            return Self::unreadable(dtype, shape);
        }
        let constant = Self::deferred(dtype, shape, 1, read)?;
        let needed = constant.byte_count();
        ensure!(needed == length, "{dtype}{} needs {needed} bytes of data but has {length}", list(shape));
        Ok(constant)
    }

    pub fn dtype(&self) -> DType {
        self.dtype
    }

    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    pub fn ty(&self) -> Type {
        Type::new(self.dtype, Dim::of_shape(&self.shape))
    }

    pub fn count(&self) -> u64 {
        self.shape.iter().fold(1, |count, &n| count.saturating_mul(n as u64))
    }

    pub fn byte_count(&self) -> u64 {
        self.count().saturating_mul(self.dtype.size() as u64)
    }

    pub fn is_small(&self) -> bool {
        self.count() <= SMALL as u64
    }

    /// How many operations `tensor` runs.
    pub fn steps(&self) -> usize {
        match self.recipe {
            Recipe::Ready(_) => 0,
            Recipe::Deferred { steps, .. } => steps,
        }
    }

    pub fn tensor(&self) -> Result<Tensor> {
        match &self.recipe {
            Recipe::Ready(tensor) => Ok(tensor.clone()),
            Recipe::Deferred { make, .. } => {
                crate::interrupt::poll();
                make()
            }
        }
    }

    /// A constant of the same shape that `change` computes from this one.
    pub fn mapped(
        &self,
        dtype: DType,
        change: impl Fn(Tensor) -> Result<Tensor> + Send + Sync + 'static,
    ) -> Result<Self> {
        let own = self.clone();
        Self::deferred(dtype, &self.shape, self.steps() + 1, move || change(own.tensor()?))
    }

    /// Notes how the elements are stored. A target that can stores them so too.
    pub fn coded_as(self, coded: Coded) -> Self {
        Self { coded: Some(coded.into()), ..self }
    }

    pub fn coded(&self) -> Option<&Coded> {
        self.coded.as_deref()
    }

    /// Notes that the elements are the result of `op` on `operands`.
    pub fn derived_from(self, op: Prim, operands: Vec<Constant>) -> Self {
        Self { derivation: (self.steps() > 0).then(|| Arc::new((op, operands))), ..self }
    }

    /// The constant that this one is a transpose of, and the permutation.
    pub fn transposed_from(&self) -> Option<(&Constant, &[usize])> {
        match self.derivation.as_deref()? {
            (Prim::Transpose(op), operands) => Some((&operands[0], &op.perm)),
            _ => None,
        }
    }

    /// The elements as a view of a tensor, for a reader that can spare a transpose its copy.
    pub fn strided(&self) -> Result<(Tensor, View)> {
        let Some((other, perm)) = self.transposed_from() else { return Ok((self.tensor()?, View::dense(&self.shape))) };
        let (data, view) = other.strided()?;
        Ok((data, View { shape: self.shape.clone(), strides: permute(&view.strides, perm), ..view }))
    }

    /// The elements of a small constant, which cost nothing to look at.
    pub fn small(&self) -> Option<&Tensor> {
        match &self.recipe {
            Recipe::Ready(tensor) if self.is_small() => Some(tensor),
            _ => None,
        }
    }

    fn identity(&self) -> usize {
        match &self.recipe {
            Recipe::Ready(tensor) => tensor.bytes().as_ptr().addr(),
            Recipe::Deferred { make, .. } => Arc::as_ptr(make).addr(),
        }
    }
}

impl From<Tensor> for Constant {
    fn from(tensor: Tensor) -> Self {
        Self {
            dtype: tensor.dtype(),
            shape: tensor.shape().to_vec(),
            recipe: Recipe::Ready(tensor),
            derivation: None,
            coded: None,
            filling: None,
            pairs: None,
        }
    }
}

/// Large constants are equal only if they share their recipe, or were folded by one op from equal constants.
impl PartialEq for Constant {
    fn eq(&self, other: &Self) -> bool {
        match (self.small(), other.small()) {
            (Some(a), Some(b)) => a == b && self.coded == other.coded,
            _ if self.derivation.is_some() => self.derivation == other.derivation && self.coded == other.coded,
            _ => (self.dtype, &self.shape, self.identity()) == (other.dtype, &other.shape, other.identity()),
        }
    }
}

impl Eq for Constant {}

impl Hash for Constant {
    fn hash<H: Hasher>(&self, state: &mut H) {
        match (self.small(), &self.derivation) {
            (Some(tensor), _) => tensor.hash(state),
            (_, Some(derivation)) => derivation.hash(state),
            _ => self.identity().hash(state),
        }
    }
}

impl std::fmt::Debug for Constant {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}", self.ty())
    }
}
