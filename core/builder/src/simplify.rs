//! Ops that do nothing, and neighbours that make one op.

use tensorlathe_ir::prim::{Binary, Prim, SliceAxis, Unary, permute};
use tensorlathe_ir::{DType, Dim, Graph, Result, Type, ValueId};

use crate::Builder;

/// How many ops back a value's sign is looked for.
const SIGN_DEPTH: usize = 8;

/// Whether a cast loses nothing, and another cast from its result does the same as one from its operand.
pub(crate) fn holds_all_of(wide: DType, narrow: DType) -> bool {
    let are_integers = wide.is_integer() && narrow.is_integer() && wide.range().0 <= narrow.range().0;
    (are_integers || (wide.is_float() && narrow.is_float())) && wide.size() > narrow.size()
}

/// Whether the ops that give an integer tensor show that it is not negative.
pub fn is_never_negative(graph: &Graph, value: ValueId) -> bool {
    fn holds(graph: &Graph, value: ValueId, depth: usize) -> bool {
        let Some(node) = graph.producer(value).filter(|_| depth > 0 && graph.ty(value).dtype.is_integer()) else {
            return false;
        };
        let operand_holds = |&operand: &ValueId| holds(graph, operand, depth - 1);
        match &node.op {
            Prim::Const(constant) => constant.small().is_some_and(|small| small.to_ints().iter().all(|&n| n >= 0)),
            Prim::Sizes(sizes) => sizes.values.iter().all(|size| size.at_least(0)),
            Prim::Binary(Binary::Max) => node.operands.iter().any(operand_holds),
            Prim::Iota(_) | Prim::ArgReduce(_) | Prim::NonZero(_) | Prim::Suppress(_) => true,
            Prim::Binary(Binary::Min) | Prim::Reshape(_) | Prim::Slice(_) | Prim::Transpose(_) => {
                node.operands.iter().all(operand_holds)
            }
            Prim::Gather(_) => operand_holds(&node.operands[0]),
            Prim::Cast(_) => node
                .operands
                .iter()
                .all(|x| holds_all_of(graph.ty(value).dtype, graph.ty(*x).dtype) && operand_holds(x)),
            _ => false,
        }
    }
    holds(graph, value, SIGN_DEPTH)
}

impl Builder {
    pub(crate) fn simplified(&self, op: &Prim, operands: &[ValueId], result: &Type) -> Result<Option<ValueId>> {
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
            Prim::Binary(Binary::Max) => {
                keeps_type && self.splat(operands[1]) == Some(0.0) && is_never_negative(&self.graph.borrow(), x)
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
            (Prim::Cast(_), Some((Prim::Cast(first), inner))) if holds_all_of(first.to, self.dtype(inner[0])) => {
                self.emit(op.clone(), &inner).map(Some)
            }
            // ONNX wants its indices in 64 bits, so each trip through it casts them there and back.
            (Prim::Cast(_), Some((reshape @ Prim::Reshape(_), inner))) => match self.producer(inner[0]) {
                Some((Prim::Cast(first), narrow))
                    if self.dtype(narrow[0]) == result.dtype
                        && result.dtype.is_integer()
                        && holds_all_of(first.to, result.dtype) =>
                {
                    self.emit(reshape, &narrow).map(Some)
                }
                _ => Ok(None),
            },
            (Prim::Gather(gather), _) if result.dtype.is_integer() => {
                let column = self.stacked_column(x, gather.axis, operands[1]);
                column.map(|column| self.cast(self.reshape(column, result.dims.clone())?, result.dtype)).transpose()
            }
            (Prim::Transpose(outer), Some((Prim::Transpose(first), inner))) => {
                self.transpose(inner[0], &permute(&first.perm, &outer.perm)).map(Some)
            }
            (Prim::Quantize(own), Some((Prim::Dequantize(_), inner))) if inner[1..] == operands[1..] => {
                // The float between the two must tell all steps apart.
                let most_bits = match self.dtype(x) {
                    DType::BF16 => 4,
                    DType::F16 => 8,
                    _ => 16,
                };
                Ok(self
                    .quantization_under(x)
                    .filter(|quantization| quantization.bits() == own.bits && own.bits <= most_bits)
                    .map(|_| inner[0]))
            }
            (Prim::Concat(concat), _) => {
                let is_filled = |&part: &ValueId| self.dims(part)[concat.axis] != Dim::ZERO;
                let filled: Vec<ValueId> = operands.iter().copied().filter(is_filled).collect();
                (1..operands.len()).contains(&filled.len()).then(|| self.emit(op.clone(), &filled)).transpose()
            }
            _ => Ok(None),
        }
    }

    /// The part that one fixed index picks, of integers that were stacked along `axis` and perhaps widened.
    fn stacked_column(&self, stack: ValueId, axis: usize, index: ValueId) -> Option<ValueId> {
        let position = self.splat(index).filter(|&position| position >= 0.0 && self.rank(index) == 0)?;
        let stack = match self.producer(stack)? {
            (Prim::Cast(cast), narrow) if holds_all_of(cast.to, self.dtype(narrow[0])) => narrow[0],
            _ => stack,
        };
        let (Prim::Concat(concat), parts) = self.producer(stack)? else { return None };
        let is_stack = concat.axis == axis && parts.iter().all(|&part| self.dims(part)[axis].is(1));
        parts.get(position as usize).copied().filter(|_| is_stack)
    }
}
