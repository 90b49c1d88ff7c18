//! The ways in which a constant describes its elements.

use std::any::Any;
use std::hash::{Hash, Hasher};

use super::Prim;
use crate::{BlockMatrix, Constant, DType, Encoding, FileRange, Kernel, Packing, Result, Tensor, element_count};

pub(super) enum Definition {
    /// Elements that are in memory.
    Literal(Tensor),
    /// Little-endian elements in a file. They may be unaligned.
    File(FileRange),
    /// One element that stands for all.
    Splat(Tensor),
    Op {
        op: Prim,
        operands: Vec<Constant>,
        kernel: Kernel,
    },
    Encoded {
        encoding: Box<dyn Encoding>,
        parts: Vec<Constant>,
    },
    /// A matrix that is quantized by block.
    Blocks(Box<BlockMatrix>),
    /// The bytes of a type such as `int4`, which is not computed with.
    Packed(Constant),
    /// The numbers in the bytes of such a type.
    Unpacked(Packing, Constant),
    /// Complex numbers: their real and imaginary parts, along one more axis.
    Complex(Constant),
    /// Elements of a type that is shown but not computed with, such as resources.
    Unreadable,
}

impl Definition {
    pub fn evaluate(&self, dtype: DType, shape: &[usize]) -> Result<Tensor> {
        let tensors = |constants: &[Constant]| constants.iter().map(Constant::tensor).collect::<Result<Vec<_>>>();
        match self {
            Self::Literal(tensor) => Ok(tensor.clone()),
            Self::File(range) => Tensor::from_bytes(dtype, shape, range.read()?),
            Self::Splat(element) => {
                Tensor::from_bytes(dtype, shape, element.bytes().repeat(element_count(dtype, shape)?))
            }
            Self::Op { op, operands, kernel } => kernel(op, &tensors(operands)?),
            Self::Encoded { encoding, parts } => encoding.decode(&tensors(parts)?, dtype, shape),
            Self::Blocks(matrix) => matrix.decode()?.cast(dtype),
            Self::Unpacked(packing, bytes) => packing.unpack(bytes.tensor()?, shape),
            Self::Packed(_) | Self::Complex(_) | Self::Unreadable => unsupported!("{dtype} tensors are not supported"),
        }
    }

    pub fn has_deferred_part(&self) -> bool {
        match self {
            Self::Op { operands: parts, .. } | Self::Encoded { parts, .. } => parts.iter().any(Constant::is_deferred),
            _ => false,
        }
    }

    pub fn steps(&self) -> usize {
        match self {
            Self::Literal(_) => 0,
            Self::Op { operands: parts, .. } | Self::Encoded { parts, .. } => {
                1 + parts.iter().map(Constant::steps).sum::<usize>()
            }
            Self::Blocks(matrix) => 1 + matrix.parts().map(Constant::steps).max().unwrap_or(0),
            Self::Packed(bytes) | Self::Unpacked(_, bytes) => 1 + bytes.steps(),
            Self::File(_) | Self::Splat(_) | Self::Complex(_) | Self::Unreadable => 1,
        }
    }
}

impl PartialEq for Definition {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            // Large elements are not compared, so only clones of one tensor are equal.
            (Self::Literal(left), Self::Literal(right)) => left.bytes().as_ptr() == right.bytes().as_ptr(),
            (Self::File(left), Self::File(right)) => left == right,
            (Self::Splat(left), Self::Splat(right)) => left == right,
            (Self::Op { op, operands, .. }, Self::Op { op: other_op, operands: other_operands, .. }) => {
                op == other_op && operands == other_operands
            }
            (Self::Encoded { encoding, parts }, Self::Encoded { encoding: other_encoding, parts: other_parts }) => {
                encoding.equals(&**other_encoding as &dyn Any) && parts == other_parts
            }
            (Self::Blocks(left), Self::Blocks(right)) => left == right,
            (Self::Unpacked(packing, bytes), Self::Unpacked(other_packing, other_bytes)) => {
                packing == other_packing && bytes == other_bytes
            }
            (Self::Packed(left), Self::Packed(right)) | (Self::Complex(left), Self::Complex(right)) => left == right,
            _ => false,
        }
    }
}

impl Hash for Definition {
    fn hash<H: Hasher>(&self, state: &mut H) {
        match self {
            Self::Literal(tensor) => tensor.bytes().as_ptr().hash(state),
            Self::File(range) => range.hash(state),
            Self::Splat(element) => element.hash(state),
            Self::Op { op, operands, .. } => (op, operands).hash(state),
            Self::Encoded { parts, .. } => parts.hash(state),
            Self::Blocks(matrix) => matrix.hash(state),
            Self::Packed(part) | Self::Unpacked(_, part) | Self::Complex(part) => part.hash(state),
            Self::Unreadable => {}
        }
    }
}
