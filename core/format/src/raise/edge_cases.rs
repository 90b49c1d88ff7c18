//! Keeps the source's answer where a target's own op gives another: for NaN in an argmax, and for the mean of nothing.

use std::borrow::Cow;

use tensorlathe_builder::Builder;
use tensorlathe_ir::prim::{ArgReduce, Binary, NanOrder, Prim, Reduce, Reduction, permute};
use tensorlathe_ir::{DType, Dim, Graph, Node, Result, ValueId};
use tensorlathe_passes::any_node;
use tensorlathe_passes::layers::ImageSides;
use tensorlathe_passes::{everywhere, rewrite};

/// Takes the NaNs out of each search for an extreme that does not treat them as the target's `runtime` does. This
/// comes after quantization, so that what it adds is not quantized.
pub fn for_nan_order(graph: &Graph, runtime: NanOrder) -> Result<Cow<'_, Graph>> {
    let differs = |graph: &Graph, node: &Node| {
        matches!(&node.op, Prim::ArgReduce(op) if op.nan != runtime && op.nan != NanOrder::Unspecified)
            && may_mix_nan_with_numbers(graph, node.operands[0])
    };
    if !any_node(graph, &differs) {
        return Ok(Cow::Borrowed(graph));
    }
    let pass = |graph: &Graph| {
        rewrite(graph, |r, node, operands| match &node.op {
            Prim::ArgReduce(op) if differs(graph, node) => {
                r.emit(op.clone(), &[without_nan(r, op, operands[0])?]).map(Some)
            }
            _ => Ok(None),
        })
    };
    everywhere(graph, &pass).map(Cow::Owned)
}

/// Whether a value may hold NaN among numbers. What [`without_nan`] makes does not, so converting again adds nothing.
fn may_mix_nan_with_numbers(graph: &Graph, mut value: ValueId) -> bool {
    while let Some(node) = graph.producer(value) {
        match (&node.op, &node.operands[..]) {
            (Prim::Reshape(_) | Prim::Transpose(_) | Prim::Slice(_) | Prim::Cast(_), &[operand]) => value = operand,
            (Prim::Dequantize(_), _) => return false,
            (Prim::Select(_), &[condition, x, floor]) => {
                let is_floored = graph.producer(condition).is_some_and(|test| {
                    test.op == Binary::Less.into() && (test.operands == [floor, x] || test.operands == [x, floor])
                });
                // A floor that is NaN fills its row, if it is one for the whole row.
                let has_floor_per_element = graph.ty(floor).dims == graph.ty(x).dims;
                return graph.ty(value).dtype.is_float() && (!is_floored || has_floor_per_element);
            }
            _ => break,
        }
    }
    graph.ty(value).dtype.is_float()
}

/// A tensor in which every runtime finds the position that `op` finds in `x`.
fn without_nan(b: &Builder, op: &ArgReduce, x: ValueId) -> Result<ValueId> {
    let dtype = b.dtype(x);
    // A comparison with NaN is false, so this puts the floor in place of each NaN.
    let floored = |floor| {
        let is_better = if op.largest { b.less(floor, x)? } else { b.less(x, floor)? };
        b.select(is_better, x, floor)
    };
    match op.nan {
        NanOrder::Wins => {
            // In a row that has NaN, the scores only tell NaN from numbers.
            let is_number = b.cast(b.equal(x, x)?, dtype)?;
            let row_minimum = b.emit(Reduce { kind: Reduction::Min, axes: vec![op.axis] }, &[is_number])?;
            let has_no_nan = b.less(0.0, row_minimum)?;
            let nan_first = if op.largest { b.sub(1.0, is_number)? } else { is_number };
            b.select(has_no_nan, x, nan_first)
        }
        NanOrder::Loses => {
            let (lowest, highest) = dtype.range();
            floored(b.scalar(dtype, if op.largest { lowest } else { highest })?)
        }
        NanOrder::Unordered | NanOrder::Unspecified => floored(b.narrow(x, op.axis, 0, 1)?),
    }
}

/// ONNX leaves the mean of nothing undefined, and its runtime gives 0 for NaN. This writes a mean over free sizes as a
/// sum and a division.
pub fn with_nan_for_empty_means(graph: &Graph) -> Result<Graph> {
    let sides = ImageSides::of(graph);
    rewrite(graph, |r, node, operands| {
        let Prim::Reduce(Reduce { kind: Reduction::Mean, axes }) = &node.op else { return Ok(None) };
        let x = operands[0];
        let count = Dim::product(&permute(&r.dims(x), axes));
        if !sides.may_be_zero(&count) || !r.dtype(x).is_float() {
            return Ok(None);
        }
        let count = r.sizes(DType::I64, &[], vec![count])?;
        let mean = |x| {
            let sum = r.emit(Reduce { kind: Reduction::Sum, axes: axes.clone() }, &[x])?;
            r.div(sum, r.cast(count, r.dtype(x))?)
        };
        r.precisely(x, mean).map(Some)
    })
}
