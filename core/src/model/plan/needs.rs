//! Finds which device each node's ops ask for, before pins and neighbours are considered.

use std::collections::HashMap;

use tensorlathe_ir::prim::Prim;
use tensorlathe_ir::{Graph, Node, Type};
use tensorlathe_runtime::is_float_work;

/// Whether a GPU has a kernel for an op on operands of these types.
pub type HasKernel<'a> = &'a dyn Fn(&Prim, &[&Type]) -> bool;

/// What a node's ops ask for. Where they ask for different things, the greatest counts.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Need {
    /// It runs where its operands are.
    Any,
    /// The CPU works out its integers or draws its random numbers, wherever any float ops of its node run.
    Host,
    /// The GPU can run it, but it is not worth a transfer.
    Light,
    Gpu,
    Cpu,
}

impl Need {
    pub fn is_for_cpu(self) -> bool {
        matches!(self, Self::Host | Self::Cpu)
    }
}

/// Notes the needs of the source nodes whose ops depend on the inputs, by name, and gives the greatest.
pub fn note_needs<'a>(graph: &'a Graph, has_kernel: HasKernel, needs: &mut HashMap<&'a str, Need>) -> Need {
    let mut varies = vec![false; graph.value_count()];
    for input in &graph.inputs {
        varies[input.value.index()] = true;
    }
    let mut greatest = Need::Any;
    for node in graph.live_nodes() {
        let regions = node.op.regions();
        let has_varying_operand = node.operands.iter().any(|operand| varies[operand.index()]);
        if regions.is_empty() && !is_random(node) && !has_varying_operand {
            continue;
        }
        for result in &node.results {
            varies[result.index()] = true;
        }
        let need = match regions.into_iter().map(|region| note_needs(region, has_kernel, needs)).max() {
            // The ops in a region have devices of their own.
            Some(inner) if inner > Need::Host => Need::Gpu,
            Some(inner) => inner,
            None => need_of_op(graph, node, has_kernel),
        };
        let noted = needs.entry(&node.origin).or_insert(need);
        *noted = need.max(*noted);
        greatest = need.max(greatest);
    }
    greatest
}

/// The need of an op that has no regions.
fn need_of_op(graph: &Graph, node: &Node, has_kernel: HasKernel) -> Need {
    match node.op {
        Prim::Bind(_) => Need::Any,
        Prim::NonZero(_) | Prim::Unique(_) | Prim::Suppress(_) => Need::Cpu,
        _ if !has_kernel(&node.op, &graph.types(&node.operands)) => {
            if is_float_work(graph, node) && !is_random(node) {
                Need::Cpu
            } else {
                Need::Host
            }
        }
        _ if !is_float_work(graph, node) => Need::Any,
        Prim::Conv(_) | Prim::ConvTranspose(_) | Prim::MatMul(_) => Need::Gpu,
        _ => Need::Light,
    }
}

fn is_random(node: &Node) -> bool {
    matches!(node.op, Prim::Random(_))
}
