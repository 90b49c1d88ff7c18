//! Rewrites a graph until it holds only primitives that the target takes as they are.

use std::borrow::Cow;
use std::cell::{Cell, RefCell};
use std::sync::Arc;

use tensorlathe_ir::prim::Prim;
use tensorlathe_ir::{Error, Graph, Node, Result, Type, ValueId};
use tensorlathe_passes::lists::{self, Collecting};
use tensorlathe_passes::{self as passes, Rewriter, fft, layers, native, quantized};

use super::rules::{RaisingRules, is_many};
use super::transformer;

/// A decomposition may itself need decomposing, but never this often.
const MOST_ROUNDS: usize = 8;

/// An op's name, its origin, and why the target cannot take it.
pub(super) type Refusals = Vec<(&'static str, Arc<str>, Error)>;

/// What is done next with the legalized graph.
#[derive(PartialEq)]
pub(super) enum Purpose {
    Quantizing,
    Raising,
}

/// The graph in primitives that the target takes as they are, but for those that it refuses and those in regions.
/// Lists and Fourier transforms are left whole, since quantization does not look into them.
pub fn legalized(graph: &Graph, target: &RaisingRules) -> Result<(Graph, Refusals)> {
    legalize_for(Purpose::Quantizing, graph, target)
}

pub(super) fn legalize_for(purpose: Purpose, graph: &Graph, target: &RaisingRules) -> Result<(Graph, Refusals)> {
    let pipeline = target.pipeline;
    let is_quantized = quantized::is_quantized(graph);
    let mut graph = Cow::Borrowed(graph);
    if is_quantized {
        graph = Cow::Owned(quantized::normalize(&graph)?);
    }
    if pipeline.optimizes {
        graph = Cow::Owned(pipeline.run("recognize", &graph, layers::everywhere)?);
        graph = Cow::Owned(pipeline.run("native", &graph, |graph| native::run(graph, target.takes))?);
    }
    graph = transformer::legalize(graph, &purpose, target)?;
    if purpose == Purpose::Raising {
        graph = rewrite_lists_and_transforms(graph, target)?;
    }
    let graph = pipeline.simplify(&graph, target.layout)?;
    let (graph, refusals) = decompose(graph, target)?;
    let graph = if is_quantized { quantized::spread(&graph)? } else { graph };
    Ok((graph, refusals))
}

/// Gives the lists in loops, and the Fourier transforms, the forms that the target has for them.
fn rewrite_lists_and_transforms<'a>(mut graph: Cow<'a, Graph>, target: &RaisingRules) -> Result<Cow<'a, Graph>> {
    let pipeline = target.pipeline;
    if pipeline.optimizes && lists::has_loop(&graph) {
        graph = Cow::Owned(pipeline.run("lists", &graph, |graph| lists::run(graph, target.collecting))?);
    }
    // A reader gives lists, of which that pass makes stacks. A target without them would take them for carried values.
    let has_stacks = |_: &Graph, node: &Node| matches!(&node.op, Prim::While(op) if op.stacks > 0);
    if target.collecting != Collecting::Stacked && passes::any_node(&graph, &has_stacks) {
        unsupported!("a loop stacks its results, which this format's loops cannot");
    }
    let fails_on_empty = target.collecting == Collecting::InBlocks { carries_empty_tensors: false };
    if fails_on_empty && lists::has_loop(&graph) {
        graph = Cow::Owned(pipeline.run("lists", &graph, lists::carry_no_empty_tensors)?);
    }
    if fft::has_transform(&graph) {
        graph = Cow::Owned(pipeline.run("fft", &graph, |graph| fft::run(graph, target.takes_fourier))?);
    }
    Ok(graph)
}

/// Replaces ops in rounds, until one changes nothing. An op that is refused stays in the graph.
fn decompose(mut graph: Graph, target: &RaisingRules) -> Result<(Graph, Refusals)> {
    for _ in 0..MOST_ROUNDS {
        let has_changed = Cell::new(false);
        let refusals = RefCell::new(Refusals::new());
        let rule = |r: &Rewriter, node: &Node, operands: &[ValueId]| {
            if node.results.is_empty() || operands.is_empty() || is_many(&node.op) {
                return Ok(None);
            }
            match replacement(r, &node.op, operands, graph.ty(node.results[0]), target) {
                Ok(replaced) => {
                    has_changed.set(has_changed.get() || replaced.is_some());
                    Ok(replaced)
                }
                Err(error) => {
                    refusals.borrow_mut().push((node.op.name(), node.origin.clone(), error));
                    Ok(None)
                }
            }
        };
        graph = target.pipeline.run("decompose", &graph, |graph| passes::rewrite(graph, rule))?;
        if !has_changed.get() {
            return Ok((passes::clean(&graph)?, refusals.into_inner()));
        }
    }
    bail!("the target's rules do not settle on this graph")
}

/// What stands for `op`, or `None` if the target takes it as it is.
fn replacement(
    r: &Rewriter,
    op: &Prim,
    operands: &[ValueId],
    result: &Type,
    target: &RaisingRules,
) -> Result<Option<ValueId>> {
    match op {
        Prim::Quantize(_) | Prim::Dequantize(_) => {
            let is_native = target.pipeline.keeps_quantization && (target.quantizes)(r, operands);
            quantized::legalize(r, op, operands, is_native)
        }
        Prim::Conv(_) if !result.dtype.is_float() && !target.convolves_integers => {
            unsupported!("a convolution whose result stays an integer cannot be converted")
        }
        _ => (target.legalize)(r, op, operands, result),
    }
}
