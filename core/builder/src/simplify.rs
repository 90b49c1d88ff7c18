//! Ops that do nothing, and neighbours that make one op.

use tensorlathe_ir::prim::{Binary, Prim, SliceAxis, Unary, permute};
use tensorlathe_ir::{DType, Dim, Graph, Result, Type, ValueId};

use crate::Builder;

/// How many ops back a value's sign is looked for.
const SIGN_DEPTH: usize = 8;

fn lowest(dtype: DType) -> f64 {
    let (lowest, _) = dtype.range();
    lowest
}

/// Whether a cast loses nothing, and another cast from its result does the same as one from its operand.
pub(crate) fn holds_all_of(wide: DType, narrow: DType) -> bool {
    let are_integers = wide.is_integer() && narrow.is_integer() && lowest(wide) <= lowest(narrow);
    (are_integers || (wide.is_float() && narrow.is_float())) && wide.size() > narrow.size()
}

/// Whether the ops that give an integer tensor show that it is not negative.
pub fn is_never_negative(graph: &Graph, value: ValueId) -> bool {
    is_never_negative_within(graph, value, SIGN_DEPTH)
}

/// Looks at most `depth` ops back.
fn is_never_negative_within(graph: &Graph, value: ValueId, depth: usize) -> bool {
    let dtype = graph.ty(value).dtype;
    if depth == 0 || !dtype.is_integer() {
        return false;
    }
    let Some(node) = graph.producer(value) else { return false };
    let is_non_negative = |&operand: &ValueId| is_never_negative_within(graph, operand, depth - 1);
    match &node.op {
        Prim::Const(constant) => constant.small().is_some_and(|small| small.to_ints().iter().all(|&n| n >= 0)),
        Prim::Sizes(sizes) => sizes.values.iter().all(|size| size.at_least(0)),
        Prim::Binary(Binary::Max) => node.operands.iter().any(is_non_negative),
        Prim::Iota(_) | Prim::ArgReduce(_) | Prim::NonZero(_) | Prim::Suppress(_) => true,
        Prim::Binary(Binary::Min) | Prim::Reshape(_) | Prim::Slice(_) | Prim::Transpose(_) => {
            node.operands.iter().all(is_non_negative)
        }
        Prim::Gather(_) => is_non_negative(&node.operands[0]),
        Prim::Cast(_) => holds_all_of(dtype, graph.ty(node.operands[0]).dtype) && is_non_negative(&node.operands[0]),
        _ => false,
    }
}

impl Builder {
    /// The op's result, if it does nothing or if a simpler op gives the same.
    pub(crate) fn simplified(&self, op: &Prim, operands: &[ValueId], result: &Type) -> Result<Option<ValueId>> {
        let Some(&x) = operands.first() else { return Ok(None) };
        if self.is_identity(op, operands, result) {
            return Ok(Some(x));
        }
        match (op, self.producer(x)) {
            (Prim::Reshape(_), Some((Prim::Reshape(_), inner))) => self.emit(op.clone(), &inner).map(Some),
            (Prim::Cast(_), Some((Prim::Cast(first), inner))) if holds_all_of(first.to, self.dtype(inner[0])) => {
                self.emit(op.clone(), &inner).map(Some)
            }
            // ONNX wants its indices in 64 bits, so each trip through it casts them there and back.
            (Prim::Cast(_), Some((reshape @ Prim::Reshape(_), inner))) if result.dtype.is_integer() => {
                match self.before_widening(inner[0]) {
                    Some(narrow) if self.dtype(narrow) == result.dtype => self.emit(reshape, &[narrow]).map(Some),
                    _ => Ok(None),
                }
            }
            (Prim::Gather(gather), _) if result.dtype.is_integer() => {
                let Some(column) = self.stacked_column(x, gather.axis, operands[1]) else { return Ok(None) };
                self.cast(self.reshape(column, result.dims.clone())?, result.dtype).map(Some)
            }
            (Prim::Transpose(outer), Some((Prim::Transpose(first), inner))) => {
                self.transpose(inner[0], &permute(&first.perm, &outer.perm)).map(Some)
            }
            (Prim::Quantize(quantize), Some((Prim::Dequantize(_), inner))) if inner[1..] == operands[1..] => {
                Ok(self.requantizes_exactly(x, quantize.bits).then_some(inner[0]))
            }
            (Prim::Concat(concat), _) => {
                let has_elements = |&part: &ValueId| self.dims(part)[concat.axis] != Dim::ZERO;
                let parts: Vec<ValueId> = operands.iter().copied().filter(has_elements).collect();
                if parts.is_empty() || parts.len() == operands.len() {
                    return Ok(None);
                }
                self.emit(op.clone(), &parts).map(Some)
            }
            _ => Ok(None),
        }
    }

    /// Whether the op gives its first operand unchanged.
    fn is_identity(&self, op: &Prim, operands: &[ValueId], result: &Type) -> bool {
        let x = operands[0];
        let keeps_type = self.ty(x) == *result;
        match op {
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
            Prim::Unary(Unary::Abs) => lowest(result.dtype) == 0.0,
            Prim::Resize(resize) => resize.axes.is_empty(),
            _ => false,
        }
    }

    /// Whether quantizing the result of a `Dequantize` to `bits`, with the same scale and zero point, undoes it.
    fn requantizes_exactly(&self, dequantized: ValueId, bits: usize) -> bool {
        // The float between the two must tell all steps apart.
        let most_bits = match self.dtype(dequantized) {
            DType::BF16 => 4,
            DType::F16 => 8,
            _ => 16,
        };
        bits <= most_bits
            && self.quantization_under(dequantized).is_some_and(|quantization| quantization.bits() == bits)
    }

    /// The operand of the cast that gives `value`, if that cast loses nothing.
    fn before_widening(&self, value: ValueId) -> Option<ValueId> {
        let (Prim::Cast(cast), operands) = self.producer(value)? else { return None };
        holds_all_of(cast.to, self.dtype(operands[0])).then_some(operands[0])
    }

    /// The part that one fixed index picks, of integers that were stacked along `axis` and perhaps widened.
    fn stacked_column(&self, stack: ValueId, axis: usize, index: ValueId) -> Option<ValueId> {
        let position = self.splat(index).filter(|&position| position >= 0.0 && self.rank(index) == 0)?;
        let stack = self.before_widening(stack).unwrap_or(stack);
        let (Prim::Concat(concat), parts) = self.producer(stack)? else { return None };
        let is_stack = concat.axis == axis && parts.iter().all(|&part| self.dims(part)[axis].is(1));
        if is_stack { parts.get(position as usize).copied() } else { None }
    }
}
