//! Gives a transformer's primitives the ops that a target has for them, and their formulas where it has none.

use std::borrow::Cow;

use tensorlathe_builder::Builder;
use tensorlathe_ir::prim::Prim;
use tensorlathe_ir::{Graph, Result, ValueId};
use tensorlathe_passes::transformer::{decompose, is_primitive, may_recognize, recognize, shares_heads};

use super::legalize::Purpose;
use super::rules::RaisingRules;

/// The ops that a target has for attention, its cache, RMS normalisation and rotary embedding. By default it has none.
pub trait TransformerOps {
    /// Whether it is better off with this primitive than with the formula that a source spells out.
    fn wants(&self, _b: &Builder, _op: &Prim, _operands: &[ValueId]) -> bool {
        false
    }

    /// Whether [`Self::place`] may have an op for this primitive, which is then kept whole while quantizing.
    fn may_place(&self, _op: &Prim) -> bool {
        false
    }

    /// Whether it has an attention op, which then takes on all attention that is recognised.
    fn has_attention(&self) -> bool {
        false
    }

    /// Puts a `TargetOp` in the place of each primitive that it has one for.
    fn place(&self, graph: &Graph) -> Result<Graph> {
        Ok(graph.clone())
    }
}

/// A target that has none of those ops.
pub struct NoTransformerOps;

impl TransformerOps for NoTransformerOps {}

pub(super) fn legalize<'a>(
    mut graph: Cow<'a, Graph>,
    purpose: &Purpose,
    target: &RaisingRules,
) -> Result<Cow<'a, Graph>> {
    let pipeline = target.pipeline;
    let ops = target.transformer_ops;
    if pipeline.optimizes && may_recognize(&graph) {
        let wants = |b: &Builder, op: &Prim, operands: &[ValueId]| {
            ops.wants(b, op, operands) || (!ops.has_attention() && shares_heads(b, op, operands))
        };
        graph = Cow::Owned(pipeline.run("native", &graph, |graph| recognize(graph, &wants))?);
    }
    if !graph.live_nodes().into_iter().any(is_primitive) {
        return Ok(graph);
    }
    if *purpose == Purpose::Raising {
        graph = Cow::Owned(pipeline.run("native", &graph, |graph| ops.place(graph))?);
    }
    let keeps = |op: &Prim| *purpose == Purpose::Quantizing && ops.may_place(op);
    pipeline.run("decompose", &graph, |graph| decompose(graph, &keeps)).map(Cow::Owned)
}
