//! Seeded strings, most of which the model's tables know.

use std::collections::HashSet;

use tensorlathe_ir::prim::Prim;
use tensorlathe_ir::{DType, Graph, Result, Tensor, ValueId, element_count};

/// One string in so many is in no table.
const UNKNOWN_ONE_IN: usize = 8;

/// Strings for an `input` of a graph of fixed sizes.
#[inline(never)]
pub(super) fn drawn_strings(graph: &Graph, input: ValueId, rng: &mut fastrand::Rng) -> Result<Tensor> {
    let tables = tables_met_by(graph, input)?;
    let known: Vec<&[u8]> = tables.iter().filter_map(Tensor::strings).flatten().collect();
    let shape = graph.ty(input).shape().unwrap_or_default();
    let mut strings = Vec::new();
    for _ in 0..element_count(DType::STRING, &shape)? {
        let is_unknown = known.is_empty() || rng.usize(..UNKNOWN_ONE_IN) == 0;
        strings.push(if is_unknown {
            format!("word{}", rng.u8(..)).into()
        } else {
            known[rng.usize(..known.len())].to_vec()
        });
    }
    Tensor::from_strings(&shape, &strings)
}

/// The constant strings that an input's are looked up in or compared with.
fn tables_met_by(graph: &Graph, input: ValueId) -> Result<Vec<Tensor>> {
    let mut reached = HashSet::from([input]);
    let mut tables = Vec::new();
    for node in graph.live_nodes() {
        if !node.operands.iter().any(|operand| reached.contains(operand)) {
            continue;
        }
        reached.extend(node.results.iter().filter(|&&result| graph.ty(result).dtype == DType::STRING));
        if matches!(node.op, Prim::Lookup(_) | Prim::Binary(_)) {
            for constant in node.operands.iter().filter_map(|&operand| graph.constant(operand)) {
                tables.push(constant.tensor()?);
            }
        }
    }
    Ok(tables)
}
