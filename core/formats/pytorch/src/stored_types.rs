//! Holds each rule to the types that the file stores, which PyTorch itself worked out.

use tensorlathe_builder::Builder;
use tensorlathe_format::lower::AroundRules;
use tensorlathe_format::source::{Graph, Node, Size};
use tensorlathe_ir::{DType, Dim, Result, ValueId, list};

use crate::arguments::{AUTOCAST, NO_GRAD};
use crate::scalars;

pub const AROUND_RULES: AroundRules = AroundRules { before: prepare, after: conform };

/// The ops that autocast runs in its 16-bit type. <https://docs.pytorch.org/docs/stable/amp.html#autocast-op-reference>
const NARROWED: &str = "addbmm addmm addmv addr baddbmm bmm chain_matmul conv1d conv2d conv3d conv_tbc \
    conv_transpose1d conv_transpose2d conv_transpose3d convolution _convolution einsum gru gru_cell linalg_multi_dot \
    linalg_vecdot linear lstm lstm_cell matmul mm mv prelu rnn_relu_cell rnn_tanh_cell scaled_dot_product_attention \
    tensordot _native_multi_head_attention";

fn prepare(b: &Builder, graph: &Graph, node: &Node, inputs: &mut [Option<ValueId>]) -> Result<()> {
    scalars::narrow(b, graph, node, inputs)?;
    autocast(b, graph, node, inputs)
}

/// Makes the casts of `torch.autocast`, which the graph leaves out. They are to the type of the result.
fn autocast(b: &Builder, graph: &Graph, node: &Node, inputs: &mut [Option<ValueId>]) -> Result<()> {
    if node.attr(AUTOCAST).is_none() || !node.regions.is_empty() {
        return Ok(());
    }
    let Some(result) = node.outputs.first().and_then(|&result| graph[result].stored.dtype) else { return Ok(()) };
    if result == DType::F32 || (result.is_float() && NARROWED.split(' ').any(|op| op == node.op)) {
        for input in inputs.iter_mut().flatten() {
            if matches!(b.dtype(*input), DType::F16 | DType::BF16 | DType::F32) {
                *input = b.cast(*input, result)?;
            }
        }
    }
    Ok(())
}

/// Casts each result to its stored element type, and refuses one of another shape than the program was traced with.
/// Gradients stop where they do in PyTorch.
fn conform(b: &Builder, graph: &Graph, node: &Node, results: &mut [ValueId]) -> Result<()> {
    for (result, &output) in results.iter_mut().zip(&node.outputs) {
        let stored = &graph[output].stored;
        let (Some(dtype), Some(shape)) = (stored.dtype, &stored.shape) else { continue };
        if b.dtype(*result) != dtype {
            *result = b.cast(*result, dtype)?;
        }
        if dtype.is_float() && (node.attr(NO_GRAD).is_some() || node.op == "detach") {
            *result = b.stop_gradient(*result)?;
        }
        let dims = b.dims(*result);
        let differs =
            |(size, dim): (&Size, &Dim)| matches!(size, Size::Fixed(size) if dim.differs(&Dim::from(*size as i64)));
        if dims.len() != shape.len() || shape.iter().zip(&dims).any(differs) {
            unsupported!("it gives the shape {}, but the program was exported for {}", list(&dims), list(shape));
        }
    }
    Ok(())
}
