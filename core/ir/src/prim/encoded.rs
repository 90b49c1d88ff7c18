//! Tells the weights that a file holds in fewer bits than their type has, and how many bytes those take.

use std::any::Any;

use super::definition::Definition;
use super::encoding::Retyped;
use super::{Binary, Cast, Prim};
use crate::{Constant, DType, Encoding, Packing, Result, Tensor};

/// The ops that decode a weight have at most this many axes, which every target takes.
const GREATEST_RANK: usize = 5;

impl Constant {
    /// Whether it is a weight that is stored in fewer bits than its type has. A pass must not change such a weight's
    /// values, since the result would have all of those bits.
    pub fn is_encoded(&self) -> bool {
        self.stored_form().is_some() || self.blocks().is_some() || self.stored_bytes() < self.byte_count()
    }

    /// Whether it is encoded as integers or codes with scales, by tensor, channel or block.
    pub fn is_quantized(&self) -> bool {
        self.blocks().is_some() || self.stored_form().is_some_and(|stored| stored.quantization.is_some())
    }

    /// Whether a runtime may round to 8 bits, as it goes, the floats that these weights multiply.
    pub fn is_hybrid(&self) -> bool {
        self.blocks().is_some_and(|blocks| blocks.matrix.is_hybrid)
            || self.stored_form().is_some_and(|stored| stored.is_hybrid)
    }

    /// Whether it follows from a weight that a file holds without its zeros, and so is likely to have many.
    pub fn is_sparse(&self) -> bool {
        match self.definition() {
            Definition::Encoded { encoding, parts } => encoding.is_sparse() || parts.iter().any(Self::is_sparse),
            Definition::Op { op: Prim::Gather(_), operands, .. } if operands[1].numbers_set_bits() => true,
            Definition::Op { operands, .. } => operands.iter().any(Self::is_sparse),
            _ => false,
        }
    }

    /// Whether it is `cumsum(bits) * bits`, by which a file that has only a mask says where each value goes.
    fn numbers_set_bits(&self) -> bool {
        let Definition::Op { op: Prim::Binary(Binary::Mul), operands, .. } = self.definition() else { return false };
        operands.iter().any(|factor| matches!(factor.definition(), Definition::Op { op: Prim::CumSum(_), .. }))
    }

    /// The same elements, with nothing known of how they were stored.
    pub fn without_encoding(&self) -> Result<Self> {
        Self::encoded(self.dtype(), self.shape(), Decoded, vec![self.clone()])
    }

    /// The op that gives it and that op's operands, if it is of a kind that a file may hold in the constant's place.
    pub fn recipe(&self) -> Option<(Prim, &[Constant])> {
        self.definition().recipe(self.dtype())
    }

    /// These numbers as a constant of the narrower type, which must hold them all.
    pub fn packed(&self, packing: Packing) -> Result<Self> {
        Self::of_packed(packing, self.shape(), self.packed_bytes(packing)?)
    }

    /// The bytes of [`Self::packed`], in any shape.
    pub fn packed_bytes(&self, packing: Packing) -> Result<Self> {
        ensure!(self.dtype() == packing.unpacked_dtype(), "{} cannot be packed as {}", self.ty(), packing.dtype());
        match self.reshaped_from().unwrap_or(self).definition() {
            Definition::Unpacked(source, bytes) if *source == packing => Ok(bytes.clone()),
            _ => {
                let length = usize::try_from(packing.byte_count(self.count())).unwrap_or(usize::MAX);
                Self::encoded(DType::U8, &[length], PackedAs(packing), vec![self.clone()])
            }
        }
    }
}

impl Definition {
    /// The narrower type that holds all elements. Ops that only move elements keep it.
    pub fn packing(&self) -> Option<Packing> {
        let sources = match self {
            Self::Unpacked(packing, _) => return Some(*packing),
            Self::Op { op: Prim::Concat(_), operands, .. } => &operands[..],
            Self::Op {
                op: Prim::Reshape(_) | Prim::Transpose(_) | Prim::Slice(_) | Prim::Gather(_), operands, ..
            } => &operands[..1],
            _ => return None,
        };
        let packing = sources.first()?.packing()?;
        sources.iter().all(|source| source.packing() == Some(packing)).then_some(packing)
    }

    /// The bytes that a file needs for `count` elements of `dtype`, or for what they are decoded from.
    pub fn stored_bytes(&self, dtype: DType, count: u64) -> u64 {
        if let Some(packing) = self.packing() {
            return packing.byte_count(count);
        }
        let plain_bytes = count.saturating_mul(dtype.size() as u64);
        match (self, self.recipe(dtype)) {
            (Self::Packed(bytes), _) => bytes.count(),
            (Self::Blocks(matrix), _) => matrix.stored_bytes(),
            (_, Some((_, operands))) => {
                let operand_bytes = operands.iter().map(Constant::stored_bytes).fold(0, u64::saturating_add);
                // A small saving is not worth ops that a runtime may repeat at each run.
                if operand_bytes <= plain_bytes / 4 * 3 { operand_bytes } else { plain_bytes }
            }
            _ => plain_bytes,
        }
    }

    fn recipe(&self, dtype: DType) -> Option<(Prim, &[Constant])> {
        let (op, operands) = match self {
            Self::Op { op, operands, .. } => (op.clone(), operands),
            Self::Encoded { encoding, parts } if encoding.equals(&Retyped as &dyn Any) => {
                (Cast { to: dtype }.into(), parts)
            }
            _ => return None,
        };
        let source = operands.first()?;
        let is_in_single = |dtype: DType| dtype.is_float() && dtype.size() <= 4;
        let is_short_integer = source.dtype().is_integer() && source.dtype().size() <= 2;
        let decodes = match op {
            // Bytes are widened to be the indices of a table.
            Prim::Cast(_) if dtype == DType::I32 => source.dtype() == DType::U8,
            Prim::Cast(_) => is_in_single(dtype) && (is_short_integer || is_in_single(source.dtype())),
            Prim::Dequantize(_) => is_in_single(dtype) && is_short_integer,
            Prim::Gather(ref gather) => is_in_single(dtype) && gather.axis == 0 && operands[1].is_encoded(),
            Prim::Binary(Binary::Add | Binary::Sub | Binary::Mul | Binary::Div)
            | Prim::Reshape(_)
            | Prim::Transpose(_)
            | Prim::Slice(_)
            | Prim::Concat(_) => is_in_single(dtype),
            _ => false,
        };
        let has_few_axes = |operand: &Constant| operand.shape().len() <= GREATEST_RANK;
        (decodes && operands.iter().all(has_few_axes)).then_some((op, &operands[..]))
    }
}

/// The elements of the one part, as they are.
#[derive(PartialEq)]
struct Decoded;

impl Encoding for Decoded {
    fn decode(&self, parts: &[Tensor], _dtype: DType, _shape: &[usize]) -> Result<Tensor> {
        Ok(parts[0].clone())
    }
}

/// The bytes that hold the numbers of the one part.
#[derive(PartialEq)]
struct PackedAs(Packing);

impl Encoding for PackedAs {
    fn decode(&self, parts: &[Tensor], _dtype: DType, shape: &[usize]) -> Result<Tensor> {
        Tensor::new(shape, self.0.pack(&parts[0])?)
    }
}
