//! Python's floats that follow from sizes, such as the `length ** -0.5` that scales a tensor.
//!
//! Python computes them in `float64`, which TFLite lacks. Where only `float32` of the result is kept, that will do.

use tensorlathe_builder::Builder;
use tensorlathe_format::source::{Attr, Graph, Node};
use tensorlathe_ir::prim::{Binary, Prim, Unary};
use tensorlathe_ir::{DType, Result, ValueId};

/// A longer formula stays as it is, since its roundings would add up.
const DEEPEST: usize = 4;
/// The ops that cast a scalar to the type of their result, and in which a small error in it stays small.
const SMOOTH_OPS: &str = "add div mul rsub scaled_dot_product_attention sub true_divide";

/// Has the symbolic floats among the `inputs` of an op on narrower floats computed in `float32`.
pub fn narrow(b: &Builder, graph: &Graph, node: &Node, inputs: &mut [Option<ValueId>]) -> Result<()> {
    for (_, attr) in &node.attrs {
        if let Attr::Operand { position, is_number: true } = attr
            && let Some(Some(input)) = inputs.get_mut(*position)
            && b.dtype(*input) == DType::F64
            && b.as_constant(*input).is_none()
            && keeps_only_float32(graph, node)
        {
            *input = b.cast(in_float32(b, *input, DEEPEST)?, DType::F64)?;
        }
    }
    Ok(())
}

fn keeps_only_float32(graph: &Graph, node: &Node) -> bool {
    let result = node.outputs.first().and_then(|&result| graph[result].stored.dtype);
    let is_smooth = SMOOTH_OPS.split(' ').any(|op| op == node.op) && node.attr("rounding_mode").is_none();
    is_smooth && matches!(result, Some(DType::F32 | DType::F16 | DType::BF16))
}

/// Follows only the ops in which nothing cancels.
fn in_float32(b: &Builder, x: ValueId, depth: usize) -> Result<ValueId> {
    match b.producer(x) {
        Some((Prim::Cast(_), operands)) => b.cast(operands[0], DType::F32),
        Some((op @ (Prim::Binary(Binary::Mul | Binary::Div | Binary::Pow) | Prim::Unary(Unary::Sqrt)), operands))
            if depth > 0 =>
        {
            let operands = operands.into_iter().map(|operand| in_float32(b, operand, depth - 1));
            b.emit(op, &operands.collect::<Result<Vec<_>>>()?)
        }
        _ => b.cast(x, DType::F32),
    }
}
