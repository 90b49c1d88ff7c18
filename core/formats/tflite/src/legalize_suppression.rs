//! Readies non-maximum suppression for LiteRT's kernel, which differs from TensorFlow's and ONNX's in two ways.
//!
//! It takes boxes with equal scores in no fixed order. And it queues each box that it keeps again, to be dropped for
//! overlapping itself. So a box with no area, or any box under a threshold of 1, is kept over and over.

use tensorlathe_builder::Builder;
use tensorlathe_ir::prim::{Binary, PadMode, Prim, Reduction, Suppress, Unary};
use tensorlathe_ir::{DType, Dim, Graph, Result, Tensor, ValueId};
use tensorlathe_passes as passes;

/// The side of a stand-in box, 2⁻⁶⁰. Its area is still a normal float, but negligible beside a real box's.
const TINY: f32 = 1.0 / (1u64 << 60) as f32;
/// Between these two areas, sums of areas neither vanish nor overflow.
const SMALLEST_AREA: f64 = 1e-37;
const LARGEST_AREA: f64 = 1e38;

/// Rewrites each suppression, in the graph and in its regions.
pub fn prepare(graph: &Graph) -> Result<Graph> {
    passes::everywhere(graph, &|region| {
        // A region's symbols were issued by the graph around it, and a new one must differ from them.
        let mut region = region.clone();
        region.symbols_issued = region.symbols_issued.max(graph.symbols_issued);
        passes::rewrite(&region, |r, node, operands| match &node.op {
            Prim::Suppress(op) if !is_prepared(r, operands[0]) => on_ranked_boxes(r, op, operands).map(Some),
            _ => Ok(None),
        })
    })
}

/// Whether the boxes already have their stand-ins, as in a file that we wrote.
fn is_prepared(b: &Builder, boxes: ValueId) -> bool {
    let Some((Prim::Select(_), choices)) = b.producer(boxes) else { return false };
    let scaling = b.producer(choices[2]).filter(|(op, _)| *op == Prim::Binary(Binary::Mul));
    scaling.is_some_and(|(_, factors)| b.splat(factors[1]) == Some(TINY.into()))
}

/// Sorts the candidates, which keeps ties in order, and gives the kernel their ranks for scores.
fn on_ranked_boxes(b: &Builder, op: &Suppress, operands: &[ValueId]) -> Result<ValueId> {
    let &[boxes, scores, iou_threshold, score_threshold] = operands else {
        bail!("needs boxes, scores and two thresholds")
    };
    let is_candidate = b.less(score_threshold, scores)?;
    let candidate_count = b.reduce(Reduction::Sum, b.cast(is_candidate, DType::I32)?, &[0], false)?;

    // One box more, which ranks last and is never kept, spares the kernels empty tensors.
    let one_more = (Dim::ZERO, Dim::ONE);
    let lowest = b.scalar(DType::F32, f64::NEG_INFINITY)?;
    let scores =
        b.pad(b.select(is_candidate, scores, lowest)?, vec![one_more.clone()], PadMode::Constant, Some(lowest))?;
    let boxes = b.pad(boxes, vec![one_more, (Dim::ZERO, Dim::ZERO)], PadMode::Constant, None)?;
    let count = b.read_sizes(candidate_count)?.remove(0) + 1;
    let [_, order] = b.top_k(scores, count.clone(), 0, true)?;

    let positions = b.iota(DType::F32, count)?;
    let ranks = b.sub(b.cast(candidate_count, DType::F32)?, positions)?;
    let boxes = with_stand_ins(b, b.gather(boxes, order, 0, 0)?, positions, iou_threshold)?;
    let kept = b.emit(op.clone(), &[boxes, ranks, iou_threshold, b.scalar(DType::F32, 0.0)?])?;
    b.gather(order, kept, 0, 0)
}

/// Replaces each box that can neither hide another nor be hidden by a tiny one, which overlaps only itself.
fn with_stand_ins(b: &Builder, boxes: ValueId, positions: ValueId, iou_threshold: ValueId) -> Result<ValueId> {
    let sides = b.sub(b.narrow(boxes, 1, 2, 2)?, b.narrow(boxes, 1, 0, 2)?)?;
    let area = b.unary(Unary::Abs, b.reduce(Reduction::Prod, sides, &[1], true)?)?;
    let has_area = b.binary(Binary::And, b.less(SMALLEST_AREA, area)?, b.less(area, LARGEST_AREA)?)?;
    let can_hide = b.binary(Binary::And, has_area, b.less(iou_threshold, 1.0)?)?;

    // Squares along the diagonal, which touch at their corners.
    let unit_square = b.constant(Tensor::new(&[4], vec![0.0f32, 0.0, 1.0, 1.0])?);
    let stand_ins = b.mul(b.add(b.unsqueeze(positions, &[1])?, unit_square)?, f64::from(TINY))?;
    b.select(can_hide, boxes, stand_ins)
}
