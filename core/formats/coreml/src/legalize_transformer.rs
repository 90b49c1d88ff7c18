//! Gives attention and RMS normalisation the ops that Core ML has for them.

use tensorlathe_builder::Builder;
use tensorlathe_builder::transformer_formulas::attention_bias;
use tensorlathe_format::raise::TransformerOps;
use tensorlathe_ir::prim::{Attention, LayerNorm, Prim, RmsNorm, TargetOp, Unary};
use tensorlathe_ir::{Graph, Result, Type, ValueId};
use tensorlathe_passes::rewrite;

use crate::target_limits::IOS_WITH_ATTENTION;

/// `float16` holds an epsilon of this size to within 3%. A norm with a smaller one stays a formula, in `float32`.
const LEAST_EPSILON: f32 = 1e-6;

/// Those of a version of iOS.
pub struct NativeOps {
    pub ios: u32,
}

impl NativeOps {
    /// Core ML's op neither broadcasts a batch nor shares keys among heads.
    fn takes_attention(&self, b: &Builder, op: &Attention, operands: &[ValueId]) -> bool {
        let may_be_blind =
            op.zeroes_blind_queries && (op.has_mask || op.has_offsets || op.has_lengths || op.behind.is_some());
        let dims = b.dims(operands[0]);
        self.ios >= IOS_WITH_ATTENTION
            && op.soft_cap.is_none()
            && !op.has_sinks
            && !may_be_blind
            && dims[3].known().is_some()
            && operands[1..3].iter().all(|&other| b.dims(other)[..2] == dims[..2])
    }
}

impl TransformerOps for NativeOps {
    fn wants(&self, b: &Builder, op: &Prim, operands: &[ValueId]) -> bool {
        match op {
            Prim::Attention(attention) => self.takes_attention(b, attention, operands),
            Prim::RmsNorm(norm) => norm.epsilon.0 >= LEAST_EPSILON && b.as_constant(operands[1]).is_some(),
            _ => false,
        }
    }

    fn place(&self, graph: &Graph) -> Result<Graph> {
        rewrite(graph, |r, node, operands| match &node.op {
            op if !self.wants(r, op, operands) => Ok(None),
            Prim::Attention(op) => attention(r, op, operands, graph.ty(node.results[0])).map(Some),
            Prim::RmsNorm(op) => rms_as_layer_norm(r, op, operands[0], operands[1]).map(Some),
            _ => Ok(None),
        })
    }
}

fn attention(b: &Builder, op: &Attention, operands: &[ValueId], result: &Type) -> Result<ValueId> {
    let named = op.operands(operands.iter().copied())?;
    let (mut queries, usual_scale) = b.with_usual_scale(named.queries)?;
    let factor = f64::from(op.scale.0) / f64::from(usual_scale.0);
    if (factor - 1.0).abs() > 4.0 * f64::from(f32::EPSILON) {
        queries = b.mul(queries, factor)?;
    }
    let mut mask = attention_bias(b, op, named, b.dtype(queries))?;
    if let Some(bias) = &mut mask {
        // Only its first axes may broadcast.
        let mut dims = b.dims(*bias);
        dims[3] = b.dims(named.keys).swap_remove(2);
        *bias = b.broadcast_to(*bias, dims)?;
    }
    let inputs = [Some(queries), Some(named.keys), Some(named.values), mask];
    Ok(b.target_op(TargetOp::new("scaled_dot_product_attention"), &inputs, vec![result.clone()])?[0])
}

/// A row that is joined with its negation has a mean of 0, and its mean square as its variance. So no tensor holds the
/// squares, which would need `float32`.
fn rms_as_layer_norm(b: &Builder, op: &RmsNorm, x: ValueId, scale: ValueId) -> Result<ValueId> {
    let axis = b.rank(x) - 1;
    let mirrored = b.concat(&[x, b.unary(Unary::Neg, x)?], axis as i64)?;
    let scales = b.concat(&[scale, scale], 0)?;
    let offsets = b.spread(b.scalar(b.dtype(scales), 0.0)?, b.dims(scales))?;
    let normalized = b.emit(LayerNorm { epsilon: op.epsilon }, &[mirrored, scales, offsets])?;
    b.narrow(normalized, axis, 0, b.dims(x).swap_remove(axis))
}
