//! Ops that do nothing, and neighbours that make one op.

use super::Builder;
use crate::Result;
use crate::ir::{Dim, Type, ValueId};
use crate::prim::{Binary, Prim, SliceAxis, Unary, permute};

impl Builder {
    pub(super) fn simplified(&self, op: &Prim, operands: &[ValueId], result: &Type) -> Result<Option<ValueId>> {
        let Some(&x) = operands.first() else { return Ok(None) };
        let keeps_type = self.ty(x) == *result;
        let is_identity = match op {
            Prim::Reshape(_) | Prim::Broadcast(_) | Prim::Cast(_) | Prim::Reduce(_) => keeps_type,
            Prim::Pad(_) | Prim::Tile(_) | Prim::DepthToSpace(_) => keeps_type,
            Prim::Transpose(transpose) => transpose.perm.is_sorted(),
            Prim::Slice(slice) => keeps_type && slice.axes.iter().all(|range| *range == SliceAxis::whole(&range.size)),
            Prim::Concat(_) => operands.len() == 1,
            Prim::Binary(Binary::Div | Binary::FloorDiv) => {
                keeps_type && result.dtype.is_integer() && self.splat(operands[1]) == Some(1.0)
            }
            Prim::Unary(Unary::Abs) => result.dtype.range().0 == 0.0,
            Prim::Resize(resize) => resize.axes.is_empty(),
            _ => false,
        };
        if is_identity {
            return Ok(Some(x));
        }
        match (op, self.producer(x)) {
            (Prim::Reshape(_), Some((Prim::Reshape(_), inner))) => self.emit(op.clone(), &inner).map(Some),
            (Prim::Transpose(outer), Some((Prim::Transpose(first), inner))) => {
                self.transpose(inner[0], &permute(&first.perm, &outer.perm)).map(Some)
            }
            (Prim::Quantize(own), Some((Prim::Dequantize(_), inner))) if inner[1..] == operands[1..] => {
                Ok(self.grid_under(x).filter(|grid| grid.bits() == own.bits).map(|_| inner[0]))
            }
            (Prim::Concat(concat), _) => {
                let is_filled = |&part: &ValueId| self.dims(part)[concat.axis] != Dim::ZERO;
                let filled: Vec<ValueId> = operands.iter().copied().filter(is_filled).collect();
                (1..operands.len()).contains(&filled.len()).then(|| self.emit(op.clone(), &filled)).transpose()
            }
            _ => Ok(None),
        }
    }
}
