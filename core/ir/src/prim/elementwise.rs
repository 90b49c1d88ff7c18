//! Ops that work element by element. Their operands have one rank, and axes of length 1 broadcast.

use serde::{Deserialize, Serialize};

use super::checks::{broadcast_dims, exactly, is_float, same_dtype};
use super::{Float, Prim, Primitive};
use crate::{DType, Result, Type};

/// A function of one operand. Most take floats only: `Not` takes `bool`, and `Abs`, `Neg` and `Sign` also integers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", tag = "kind", content = "alpha")]
pub enum Unary {
    Abs,
    Neg,
    Sign,
    Not,
    Sqrt,
    Rsqrt,
    Exp,
    Log,
    Sin,
    Cos,
    Atan,
    Tanh,
    Sigmoid,
    Erf,
    Floor,
    Ceil,
    /// Halves go to the even neighbour.
    Round,
    Relu,
    Relu6,
    LeakyRelu(Float),
    Elu,
    HardSwish,
    Gelu,
    GeluTanh,
}

impl Primitive for Unary {
    fn infer(&self, operands: &[&Type]) -> Result<Vec<Type>> {
        let [x] = exactly(operands)?;
        match self {
            Self::Not => ensure!(x.dtype == DType::Bool, "needs a bool operand, not {x}"),
            Self::Abs | Self::Neg | Self::Sign if x.dtype.is_integer() => {}
            _ => is_float(x)?,
        }
        Ok(vec![x.clone()])
    }

    fn permuted(&self, _: &[usize]) -> Option<Prim> {
        Some((*self).into())
    }
}

/// A function of two operands of one element type.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", tag = "kind")]
pub enum Binary {
    Add,
    Sub,
    Mul,
    /// Integers round toward zero.
    Div,
    FloorDiv,
    /// The remainder, with the sign of the divisor.
    FloorMod,
    Pow,
    Max,
    Min,
    /// `a` where it is not negative, and `a * b` elsewhere.
    PRelu,
    And,
    Or,
    BitAnd,
    BitOr,
    BitXor,
    Equal,
    Less,
    LessEqual,
}

impl Binary {
    /// Whether this is a comparison, which gives `bool`.
    pub fn compares(self) -> bool {
        matches!(self, Self::Equal | Self::Less | Self::LessEqual)
    }

    /// Whether rewrites may swap the operands.
    pub fn commutes(self) -> bool {
        matches!(self, Self::Add | Self::Mul | Self::Max | Self::Min | Self::And | Self::Or | Self::Equal)
    }
}

impl Primitive for Binary {
    fn infer(&self, operands: &[&Type]) -> Result<Vec<Type>> {
        let [a, b] = exactly(operands)?;
        same_dtype(operands)?;
        let is_logical = matches!(self, Self::And | Self::Or);
        ensure!(*self == Self::Equal || is_logical == (a.dtype == DType::Bool), "{self:?} is not defined for {a}");
        let is_bitwise = matches!(self, Self::BitAnd | Self::BitOr | Self::BitXor);
        ensure!(!is_bitwise || a.dtype.is_integer(), "{self:?} is not defined for {a}");
        let dtype = if self.compares() { DType::Bool } else { a.dtype };
        Ok(vec![Type::new(dtype, broadcast_dims(&a.dims, &b.dims)?)])
    }

    fn permuted(&self, _: &[usize]) -> Option<Prim> {
        Some((*self).into())
    }
}

/// The second operand where the first is true, and the third elsewhere.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Select {}

impl Primitive for Select {
    fn infer(&self, operands: &[&Type]) -> Result<Vec<Type>> {
        let [condition, a, b] = exactly(operands)?;
        ensure!(condition.dtype == DType::Bool, "needs a bool condition, not {condition}");
        same_dtype(&[a, b])?;
        Ok(vec![a.with_dims(broadcast_dims(&condition.dims, &broadcast_dims(&a.dims, &b.dims)?)?)])
    }

    fn permuted(&self, _: &[usize]) -> Option<Prim> {
        Some(Self {}.into())
    }
}

/// Converts the elements to another type.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Cast {
    pub to: DType,
}

impl Primitive for Cast {
    fn infer(&self, operands: &[&Type]) -> Result<Vec<Type>> {
        let [x] = exactly(operands)?;
        Ok(vec![Type::new(self.to, x.dims.clone())])
    }

    fn permuted(&self, _: &[usize]) -> Option<Prim> {
        Some(self.clone().into())
    }
}

/// A clamp that a convolution or matmul applies to its own result.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Activation {
    #[default]
    None,
    Relu,
    Relu6,
}

impl Activation {
    /// The activation that does what `op` does, if there is one.
    pub fn of(op: Unary) -> Option<Self> {
        [Self::Relu, Self::Relu6].into_iter().find(|activation| activation.unary() == Some(op))
    }

    pub fn unary(self) -> Option<Unary> {
        match self {
            Self::None => None,
            Self::Relu => Some(Unary::Relu),
            Self::Relu6 => Some(Unary::Relu6),
        }
    }

    /// The lowest and the highest value that it lets through.
    pub fn bounds(self) -> (f32, f32) {
        match self {
            Self::None => (f32::NEG_INFINITY, f32::INFINITY),
            Self::Relu => (0.0, f32::INFINITY),
            Self::Relu6 => (0.0, 6.0),
        }
    }
}
