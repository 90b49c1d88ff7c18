//! Gives a graph the forms that a profile's runtime takes. These rules come before those for LiteRT's builtin kernels.
//!
//! They run before a model is quantized, and again as it is raised. What no rule can help stays, and the written file
//! is then judged. `axes`, `moves` and `functions` each replace one op. `loops` and `integers` rewrite a whole graph.

mod axes;
mod functions;
mod integers;
mod loops;
mod moves;

use std::borrow::Cow;

use tensorlathe_format::Profile;
use tensorlathe_format::raise::RaisingRules;
use tensorlathe_ir::prim::Prim;
use tensorlathe_ir::{DType, Graph, Result, Type, ValueId};
use tensorlathe_passes::{Rewriter, everywhere, layers, lists, native, rewrite};

/// One op, in a graph that is being rewritten for a profile.
struct Subject<'a> {
    r: &'a Rewriter,
    operands: &'a [ValueId],
    result: &'a Type,
    profile: Profile,
    /// Whether the graph is about to be written. Before that, an op that the quantizer wants to see whole stays so.
    is_final: bool,
}

/// What stands for an op that the runtime does not take as it is. Only ops on fixed sizes are rewritten.
#[inline(never)]
pub fn legalize(
    r: &Rewriter,
    op: &Prim,
    operands: &[ValueId],
    result: &Type,
    profile: Profile,
    is_final: bool,
) -> Result<Option<ValueId>> {
    let has_elements = |ty: &Type| ty.count().is_some_and(|count| count > 0);
    if !has_elements(result) || !operands.iter().all(|&operand| has_elements(&r.ty(operand))) {
        return Ok(None);
    }
    let subject = Subject { r, operands, result, profile, is_final };
    for rule in [axes::fewer, moves::legalize, axes::more, functions::legalize] {
        if let Some(replacement) = rule(&subject, op)? {
            return Ok(Some(replacement));
        }
    }
    Ok(None)
}

/// Unrolls the loops that do not become fused layers, and has a final graph do without `int64`.
#[inline(never)]
pub fn prepare<'a>(graph: &'a Graph, rules: &RaisingRules, profile: Profile, is_final: bool) -> Result<Cow<'a, Graph>> {
    let pipeline = rules.pipeline;
    let mut graph = Cow::Borrowed(graph);
    if lists::has_loop(&graph) {
        let recognized = pipeline.run("recognize", &graph, layers::everywhere)?;
        let fused = pipeline.run("native", &recognized, |graph| native::run(graph, rules.takes))?;
        graph = Cow::Owned(pipeline.run("unroll", &fused, loops::unroll)?);
    }
    // XNNPACK takes neither type, so nothing would be gained.
    if is_final && profile != Profile::Xnnpack && integers::can_narrow(&graph) {
        pipeline.warn(integers::warning(&graph, profile));
        graph = Cow::Owned(pipeline.run("decompose", &graph, integers::narrow)?);
    }
    Ok(graph)
}

/// Makes plain floats of 16-bit and sparse weights, which TFLite Micro cannot decode.
#[inline(never)]
pub fn with_plain_weights(graph: &Graph) -> Result<Graph> {
    everywhere(graph, &|graph| {
        rewrite(graph, |r, node, _| match &node.op {
            Prim::Const(weights)
                if weights.dtype() == DType::F32
                    && !weights.is_quantized()
                    && (weights.is_encoded() || weights.is_sparse()) =>
            {
                Ok(Some(r.constant(weights.without_encoding()?)))
            }
            _ => Ok(None),
        })
    })
}
