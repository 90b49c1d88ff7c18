//! Tells the viewer which operands of ONNX's ops are quantized weights, and which are their scales and zero points.

use tensorlathe_format::lower::{Grouping, ScaledWeights};
use tensorlathe_format::source::{Attr, Graph, Node};
use tensorlathe_ir::{Constant, DType, Packing};

pub fn scaled_weights(graph: &Graph, node: &Node) -> Option<ScaledWeights> {
    let op = node.op.trim_start_matches("com.microsoft.");
    let (position, parts) = match op {
        "DequantizeLinear" => (0, vec![1, 2]),
        "GatherBlockQuantized" => (0, vec![2, 3]),
        "MatMulNBits" | "DynamicQuantizeMatMul" => (1, vec![2, 3]),
        "MatMulIntegerToFloat" => (1, vec![3, 5]),
        "MatMulInteger" | "ConvInteger" => (1, vec![3]),
        "QLinearConv" | "QLinearMatMul" | "QGemm" => (3, vec![4, 5]),
        _ => return None,
    };
    let constant_at = |position: usize| graph[(*node.inputs.get(position)?)?].constant.as_ref();
    let size = |name: &str| node.attr(name).and_then(Attr::as_int).and_then(|size| usize::try_from(size).ok());
    let weights = constant_at(position)?;
    let has_packed_bytes = matches!(op, "MatMulNBits" | "GatherBlockQuantized") && weights.dtype() == DType::U8;
    let packing = Packing::of_integers(size("bits").unwrap_or(4), DType::U8).filter(|_| has_packed_bytes);
    let count = match (size("K"), size("N"), packing) {
        (Some(depth), Some(columns), _) => (depth as u64).saturating_mul(columns as u64),
        (_, _, Some(packing)) => weights.count() * (8 / packing.bits() as u64),
        _ => weights.count(),
    };
    let grouping = match size("block_size").or((op == "GatherBlockQuantized").then_some(128)) {
        Some(block_size @ 1..) => Grouping::Block(block_size),
        _ => Grouping::of_scales(constant_at(parts[0]).map_or(1, Constant::count) as usize),
    };
    Some(ScaledWeights { position, parts, dtype: packing.map_or(weights.dtype(), Packing::dtype), count, grouping })
}
