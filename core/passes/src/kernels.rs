//! Readies a graph for our own kernels.

use std::borrow::Cow;

use tensorlathe_builder::Builder;
use tensorlathe_ir::prim::{Cell, Fused, Layout, MatMul, Prim};
use tensorlathe_ir::{Dim, Graph, Node, Result, ValueId};
use tensorlathe_runtime::CpuNodes;

use crate::lists::{self, Collecting};
use crate::native::{self, FusedOp};
use crate::pipeline::Pipeline;
use crate::rewriting::{Rewriter, rewrite, rewrite_all};
use crate::{cache_scatter, fft, layers, transformer};

/// An attention kernel keeps a query and its result in registers.
const WIDEST_HEAD: i64 = 128;

/// Without `optimizes`, the ops stay as the file has them. No op for the CPU is fused with one that is not.
///
/// Each pass rebuilds the whole graph, so one that can find nothing is skipped.
pub fn prepare(graph: &Graph, optimizes: bool, for_cpu: &CpuNodes) -> Result<Graph> {
    let needs_fences = optimizes && !for_cpu.is_empty();
    let may_have_layers = optimizes && layers::may_apply(graph);
    let mut graph = Cow::Borrowed(graph);
    if needs_fences {
        graph = Cow::Owned(add_fences(&graph, for_cpu)?);
    }
    if optimizes && cache_scatter::may_apply(&graph) {
        graph = Cow::Owned(cache_scatter::run(&graph)?);
    }
    if may_have_layers {
        graph = Cow::Owned(layers::everywhere(&graph)?);
    }
    if optimizes && transformer::may_recognize(&graph) {
        graph = Cow::Owned(transformer::recognize(&graph, &suits_kernels)?);
    }
    if optimizes && lists::has_loop(&graph) {
        graph = Cow::Owned(native::run(&graph, &has_kernel)?);
    }
    if has_recurrent_layer(&graph) {
        graph = Cow::Owned(rewrite_all(&graph, hoist_input_weights)?);
    }
    if optimizes && lists::has_loop(&graph) {
        graph = Cow::Owned(lists::run(&graph, Collecting::Stacked)?);
    }
    if fft::has_transform(&graph) {
        graph = Cow::Owned(fft::run(&graph, &|_, _| false)?);
    }
    let pipeline = Pipeline { optimizes, keeps_product_origins: true, ..Pipeline::default() };
    let graph = pipeline.simplify(&graph, Layout::ChannelsLast)?;
    if needs_fences { remove_fences(&graph) } else { Ok(graph) }
}

/// Whether a transformer's primitive runs as one kernel on either backend. A free width counts as 0.
fn suits_kernels(b: &Builder, op: &Prim, operands: &[ValueId]) -> bool {
    let is_head_width = |x: ValueId| {
        let width = b.dims(x).last().and_then(Dim::known).unwrap_or(0);
        width % 4 == 0 && (4..=WIDEST_HEAD).contains(&width)
    };
    !matches!(op, Prim::Attention(_)) || (is_head_width(operands[0]) && is_head_width(operands[2]))
}

fn has_recurrent_layer(graph: &Graph) -> bool {
    graph.nodes().iter().any(|node| matches!(node.op, Prim::Fused(Fused::Lstm { .. } | Fused::Gru { .. })))
}

/// Whether we have a kernel for this fused op at these sizes.
fn has_kernel(r: &Rewriter, (op, operands): &FusedOp, _uses_last_cell: bool) -> Result<bool> {
    // A free width counts as 0, which no kernel takes.
    let width = |x: ValueId| r.dims(x).last().and_then(Dim::known).unwrap_or(0);
    Ok(match (op, &operands[..]) {
        (Fused::Lstm { .. } | Fused::Gru { .. }, &[input, state, ..]) => width(input) > 0 && width(state) > 0,
        _ => false,
    })
}

/// Puts a fence, which no pass looks through, on each float that goes from one device to the other.
fn add_fences(graph: &Graph, for_cpu: &CpuNodes) -> Result<Graph> {
    let is_for_cpu = |node: &Node| for_cpu.contains(&*node.origin);
    rewrite_all(graph, |r, node, operands| {
        let mut operands = operands.to_vec();
        for (operand, &original) in operands.iter_mut().zip(&node.operands) {
            let crosses = graph.producer(original).is_some_and(|producer| is_for_cpu(producer) != is_for_cpu(node));
            if crosses && graph.constant(original).is_none() && graph.ty(original).dtype.is_float() {
                *operand = r.emit(Prim::Fused(Fused::Fence), &[*operand])?;
            }
        }
        r.emit_all(node.op.clone(), &operands).map(Some)
    })
}

fn remove_fences(graph: &Graph) -> Result<Graph> {
    rewrite(graph, |_, node, operands| Ok((node.op == Prim::Fused(Fused::Fence)).then(|| operands[0])))
}

/// Multiplies all of a recurrent layer's inputs by their weights at once, before its first step. [`Fused`] gives the
/// order of the operands.
fn hoist_input_weights(r: &Rewriter, node: &Node, operands: &[ValueId]) -> Result<Option<Vec<ValueId>>> {
    let (cell, gate_operands, last_operand) = match (&node.op, operands) {
        (&Prim::Fused(Fused::Lstm { cell_clip }), [_, _, first_cell, gates @ ..]) => {
            (Cell::Lstm { clip: cell_clip }, gates, *first_cell)
        }
        (&Prim::Fused(Fused::Gru { resets_after }), [_, _, gates @ .., recurrent_bias]) => {
            (Cell::Gru { resets_after }, gates, *recurrent_bias)
        }
        _ => return Ok(None),
    };
    let input = operands[0];
    let first_output = operands[1];
    // Each gate has three operands: its input weights, its recurrent weights and its bias.
    let of_all_gates = |part: usize| r.concat(&gate_operands.chunks(3).map(|gate| gate[part]).collect::<Vec<_>>(), 0);

    let input_weights = r.transpose(of_all_gates(0)?, &[1, 0])?;
    let biases = of_all_gates(2)?;
    let weighted_input = r.emit(MatMul::default(), &[input, input_weights, biases])?;
    let recurrent_weights = r.transpose(of_all_gates(1)?, &[1, 0])?;
    let recurrence = Prim::Fused(Fused::Recurrence(cell));
    r.emit_all(recurrence, &[weighted_input, recurrent_weights, first_output, last_operand]).map(Some)
}
