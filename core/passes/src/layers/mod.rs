//! Recognises the layers and activations that exporters write as plain arithmetic. Users know this as `recognize`.
//!
//! Each layer has one recogniser, in a file of its name. It is given the operands of the layer's last op, and matches
//! backwards from there. A pipeline calls on the recognisers at two points:
//!
//! - [`before_merging`] finds what an exporter with only low-level ops, such as JAX, has taken apart. It comes before
//!   the passes that look for attention and for recurrent layers, which are made of what it finds.
//! - [`after_merging`] comes once the `merge` pass has dropped the broadcasts that hide a formula's operands.

mod activations;
mod batch_norm;
mod gelu;
mod layer_norm;
mod means;
mod product;
mod softmax;
mod tame_formula;

use tensorlathe_ir::prim::{Binary, Pooling, Prim, Reduction, Unary};
use tensorlathe_ir::{DType, Graph, Result, ValueId};

use crate::rewriting::{self, Matcher, any_node, rewrite};

pub use means::ImageSides;

/// What a recogniser gives: `None` if its pattern does not match, and otherwise the outcome of building the layer.
type Recognized = Option<Result<ValueId>>;

/// Whether a graph has any op that marks one of the layers which only [`before_merging`] finds.
pub(crate) fn may_apply(graph: &Graph) -> bool {
    any_node(graph, &|_, node| match &node.op {
        Prim::Reduce(reduce) => reduce.kind == Reduction::Sum,
        Prim::Pool(pool) => pool.kind == Pooling::AverageWithPadding,
        op => matches!(op, Prim::Unary(Unary::Exp | Unary::Tanh | Unary::Rsqrt)),
    })
}

/// Runs the first round of recognition on a graph and on all the regions in it.
pub fn everywhere(graph: &Graph) -> Result<Graph> {
    rewriting::everywhere(graph, &before_merging)
}

pub(crate) fn before_merging(graph: &Graph) -> Result<Graph> {
    let image_sides = ImageSides::of(graph);
    rewrite(graph, |r, node, operands| {
        let &[left, right] = operands else { return Ok(None) };
        if !fits_float32(r.dtype(left)) {
            return Ok(None);
        }
        let layer = match node.op {
            Prim::Binary(Binary::Div) => means::mean(r, left, right, &image_sides)
                .or_else(|| means::average_pool(r, left, right))
                .or_else(|| softmax::softmax(r, left, right))
                .or_else(|| activations::sigmoid(r, left, right))
                .or_else(|| layer_norm::recognize(r, Binary::Div, left, right)),
            Prim::Binary(Binary::Sub) => softmax::log_softmax(r, left, right),
            Prim::Binary(Binary::Mul) => gelu::recognize(r, Binary::Mul, left, right)
                .or_else(|| layer_norm::recognize(r, Binary::Mul, left, right)),
            Prim::Binary(Binary::Add) => {
                layer_norm::recognize(r, Binary::Add, left, right).or_else(|| batch_norm::recognize(r, left, right))
            }
            Prim::MatMul(_) => softmax::as_left_operand(r, &node.op, left, right),
            _ => None,
        };
        // A formula that also broadcasts is more than the layer.
        Ok(layer.transpose()?.filter(|&layer| r.ty(layer) == *graph.ty(node.results[0])))
    })
}

pub(crate) fn after_merging(graph: &Graph) -> Result<Graph> {
    rewrite(graph, |r, node, operands| {
        let (&Prim::Binary(op), &[left, right]) = (&node.op, operands) else { return Ok(None) };
        let dtype = r.dtype(left);
        if !dtype.is_float() {
            return Ok(None);
        }
        let layer = match op {
            Binary::Max => activations::relu_from_max(r, left, right),
            Binary::Min => activations::relu6_from_min(r, left, right),
            Binary::Pow if r.match_scalar(right) == Some(2.0) => Some(r.square(left)),
            Binary::Mul | Binary::Div if fits_float32(dtype) => {
                activations::hard_swish(r, op, left, right).or_else(|| gelu::recognize(r, op, left, right))
            }
            // Only a normalisation that goes on to its bias is taken here, so that it is seen whole, with any scale.
            Binary::Add if fits_float32(dtype) => {
                layer_norm::recognize(r, op, left, right).or_else(|| activations::prelu(r, left, right))
            }
            _ => None,
        };
        layer.transpose()
    })
}

/// Whether this is a float with no more precision than `float32`. Constants are matched to that precision, and our
/// kernels for these layers compute even `float64` in `float32`.
fn fits_float32(dtype: DType) -> bool {
    dtype.is_float() && dtype != DType::F64
}
