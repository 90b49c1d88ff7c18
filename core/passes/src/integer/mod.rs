//! Puts ops on bytes in the place of the float ops between `Dequantize` and `Quantize`, for our own kernels.
//!
//! The first sweep takes dequantizing past the ops that only move elements, and looks back from each `Quantize` for
//! the op that it ends. The second takes the products that are left, which give floats. Whatever no rule knows stays a
//! float op, which is always right.

mod bytes;
mod float_products;
mod layers;
mod moves;
mod products;
mod tables;

use tensorlathe_ir::prim::{Arithmetic, Binary, Integer, Prim, Quantize};
use tensorlathe_ir::{DType, Graph, Node, Result, ValueId};

pub use bytes::Options;
use bytes::{Context, Target};

use crate::rewriting::rewrite;

/// Between an op and the `Quantize` that ends it, layouts and joins leave no longer chain of moves than this.
const MOST_MOVES: usize = 8;

/// `graph` is channels-last. Its regions are left as they are.
#[inline(never)]
pub fn run(graph: &Graph, options: &Options) -> Result<Graph> {
    let graph = rewrite(graph, |r, node, operands| {
        let context = Context::new(r, options, node);
        match node.op {
            Prim::Quantize(Quantize { bits: 8 }) => quantize(&context, node, operands),
            _ => moves::before_dequantizing(&context, &node.op, operands),
        }
    })?;
    let has_computed_scale =
        |node: &Node| matches!(node.op, Prim::Quantize(_)) && graph.constant(node.operands[1]).is_none();
    let quantizes_dynamically = graph.nodes().iter().any(has_computed_scale);
    rewrite(&graph, |r, node, operands| {
        let context = Context::new(r, options, node);
        match &node.op {
            Prim::Reduce(reduce) if quantizes_dynamically => layers::range(&context, reduce, operands[0]),
            op => float_products::rule(&context, op, operands),
        }
    })
}

fn quantize(context: &Context, node: &Node, operands: &[ValueId]) -> Result<Option<ValueId>> {
    let r = context.r;
    let Some(target) = r.quantization_of(operands).as_ref().and_then(Target::of) else { return Ok(None) };
    if r.dtype(operands[0]) != DType::F32 {
        return Ok(None);
    }
    let bytes = bytes_of(context, operands[0], target, MOST_MOVES)?;
    r.set_origin(node.origin.clone());
    match bytes {
        None if context.arithmetic != Arithmetic::Float => context.emit(Integer::QuantizeAway, operands),
        bytes => Ok(bytes),
    }
}

/// The bytes that `target` makes of the floats `x`, if they can be computed from bytes. It looks through at most
/// `moves` ops that only move floats.
fn bytes_of(context: &Context, x: ValueId, target: Target, moves: usize) -> Result<Option<ValueId>> {
    let r = context.r;
    let (unclamped, clamping) = target.before_clamps(context, x);
    // The new op counts for the one that did the work. A `Dequantize` does none, and may serve many nodes.
    let is_work = |&value: &ValueId| context.bytes_behind(value).is_none();
    let worker = [unclamped, x].into_iter().find(is_work);
    worker.into_iter().for_each(|worker| context.count_for(worker));
    let bytes = match r.sole_producer(unclamped) {
        Some((op @ (Prim::Reshape(_) | Prim::Transpose(_) | Prim::Concat(_)), parts)) if moves > 0 => {
            let parts: Option<Vec<ValueId>> =
                parts.iter().map(|&part| bytes_of(context, part, clamping, moves - 1)).collect::<Result<_>>()?;
            context.count_for(unclamped);
            return parts.map(|parts| r.emit(op, &parts)).transpose();
        }
        Some((op @ (Prim::Pool(_) | Prim::Reduce(_) | Prim::Softmax(_) | Prim::Resize(_)), operands)) => {
            layers::of_bytes(context, op, operands[0], clamping)?
        }
        Some((Prim::Binary(Binary::Div), operands)) => {
            layers::l2_normalized(context, operands[0], operands[1], clamping)?
        }
        Some(_) => products::of_bytes(context, unclamped, clamping)?,
        None => None,
    };
    match bytes {
        Some(bytes) => Ok(Some(bytes)),
        None => tables::of_bytes(context, unclamped, clamping),
    }
}
