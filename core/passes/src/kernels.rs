//! Readies a graph for our own kernels.

use tensorlathe_ir::prim::{Cell, Fused, Layout, MatMul, Prim};
use tensorlathe_ir::{Graph, Node, Result, ValueId};
use tensorlathe_runtime::CpuNodes;

use crate::{Found, Pipeline, Rewriter, fft, layers, lists, native, rewrite, rewrite_all};

/// An attention kernel keeps a query and its result in registers.
const WIDEST_HEAD: i64 = 128;

/// Without `optimizes`, the ops stay as the file has them. No op for the CPU is fused with one that is not.
pub fn prepare(graph: &Graph, optimizes: bool, for_cpu: &CpuNodes) -> Result<Graph> {
    let mut owned = None;
    if optimizes && !for_cpu.is_empty() {
        owned = Some(fenced(graph, for_cpu)?);
    }
    if optimizes && layers::may_apply(graph) {
        owned = Some(layers::everywhere(owned.as_ref().unwrap_or(graph))?);
    }
    let graph = owned.as_ref().unwrap_or(graph);
    let mut owned = None;
    let weighs = |node: &Node| {
        let giver = node.operands.first().and_then(|&shares| graph.producer(shares));
        matches!(node.op, Prim::MatMul(_)) && giver.is_some_and(|giver| matches!(giver.op, Prim::Softmax(_)))
    };
    if optimizes && graph.nodes().iter().any(|node| matches!(node.op, Prim::While(_)) || weighs(node)) {
        owned = Some(native::run(owned.as_ref().unwrap_or(graph), &takes)?);
    }
    let is_layer = |node: &Node| matches!(node.op, Prim::Fused(Fused::Lstm { .. } | Fused::Gru { .. }));
    if owned.as_ref().unwrap_or(graph).nodes().iter().any(is_layer) {
        owned = Some(rewrite_all(owned.as_ref().unwrap_or(graph), recurrence)?);
    }
    if optimizes && lists::has_loop(owned.as_ref().unwrap_or(graph)) {
        owned = Some(lists::run(owned.as_ref().unwrap_or(graph), lists::Collecting::Stacked)?);
    }
    if fft::has_transform(owned.as_ref().unwrap_or(graph)) {
        owned = Some(fft::run(owned.as_ref().unwrap_or(graph), &|_, _| false)?);
    }
    let pipeline = Pipeline { optimizes, ..Pipeline::default() };
    let graph = pipeline.simplify(owned.as_ref().unwrap_or(graph), Layout::ChannelsLast)?;
    match optimizes && !for_cpu.is_empty() {
        true => rewrite(&graph, |_, node, operands| Ok((node.op == Prim::Fused(Fused::Fence)).then(|| operands[0]))),
        false => Ok(graph),
    }
}

fn takes(r: &Rewriter, (op, operands): &Found, _: bool) -> Result<bool> {
    let width = |at: usize| r.dims(operands[at]).last().and_then(|size| size.known()).unwrap_or(0);
    Ok(match op {
        Fused::Attention { .. } => [0, 2].map(width).iter().all(|n| n % 4 == 0 && (4..=WIDEST_HEAD).contains(n)),
        Fused::Lstm { .. } | Fused::Gru { .. } => width(0) > 0 && width(1) > 0,
        _ => false,
    })
}

/// Puts a fence on each float that goes from one device to the other.
fn fenced(graph: &Graph, for_cpu: &CpuNodes) -> Result<Graph> {
    let side = |node: &Node| for_cpu.contains(&*node.origin);
    rewrite_all(graph, |r, node, operands| {
        let pass = |(&old, &new): (&ValueId, &ValueId)| {
            let crosses = graph.producer(old).is_some_and(|giver| side(giver) != side(node));
            let is_fenced = crosses && graph.constant(old).is_none() && graph.ty(old).dtype.is_float();
            if is_fenced { r.emit(Prim::Fused(Fused::Fence), &[new]) } else { Ok(new) }
        };
        let operands = node.operands.iter().zip(operands).map(pass).collect::<Result<Vec<_>>>()?;
        r.emit_all(node.op.clone(), &operands).map(Some)
    })
}

/// Multiplies all of a recurrent layer's inputs by their weights at once, before its first step.
fn recurrence(r: &Rewriter, node: &Node, x: &[ValueId]) -> Result<Option<Vec<ValueId>>> {
    let (cell, gates, last) = match node.op {
        Prim::Fused(Fused::Lstm { cell_clip }) => (Cell::Lstm { clip: cell_clip }, &x[3..], x[2]),
        Prim::Fused(Fused::Gru { resets_after }) => (Cell::Gru { resets_after }, &x[2..11], x[11]),
        _ => return Ok(None),
    };
    let joined = |part: usize| r.concat(&gates[part..].iter().copied().step_by(3).collect::<Vec<_>>(), 0);
    let inputs = r.emit(MatMul::default(), &[x[0], r.transpose(joined(0)?, &[1, 0])?, joined(2)?])?;
    r.emit_all(Prim::Fused(Fused::Recurrence(cell)), &[inputs, r.transpose(joined(1)?, &[1, 0])?, x[1], last]).map(Some)
}
