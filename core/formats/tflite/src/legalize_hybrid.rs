//! Brings dynamically quantized products to LiteRT's hybrid kernels, which round each row of floats to bytes and then multiply integers.

use tensorlathe_builder::{constant_of, floats_of, quantized_form};
use tensorlathe_ir::prim::{Concat, Dequantize, MatMul, Prim, Quantize, Unary};
use tensorlathe_ir::{Constant, DType, Graph, Node, Result, StoredForm, Tensor, ValueId};
use tensorlathe_passes::{Rewriter, everywhere, quantized, rewrite};

/// Each row gets this many further elements. Two would do, but kernels like a multiple of four.
const PINS: usize = 4;

/// Whether a node rounds to a scale that is computed in the run, as ONNX's `DynamicQuantizeLinear` does.
pub fn rounds_dynamically(graph: &Graph, node: &Node) -> bool {
    matches!(node.op, Prim::Quantize(_)) && graph.constant(node.operands[1]).is_none()
}

/// Makes a hybrid product of each one whose input is rounded as a whole, and gives the same sums.
///
/// A hybrid kernel chooses a scale for each row, and so would round the integers again. Each row therefore gets the two
/// ends of their range as further elements, whose weights are 0. Then every scale is 1, and nothing is rounded.
#[inline(never)]
pub fn pin_ranges(graph: &Graph) -> Result<Graph> {
    everywhere(graph, &|graph| {
        rewrite(&quantized::normalize(graph)?, |r, node, operands| match *operands {
            [x, weights] if node.op == MatMul::default().into() => pinned_product(r, x, weights),
            _ => Ok(None),
        })
    })
}

fn pinned_product(r: &Rewriter, x: ValueId, weights: ValueId) -> Result<Option<ValueId>> {
    let Some((Prim::Dequantize(Dequantize { bits: 8 }), operands)) = r.producer(x) else { return Ok(None) };
    let [bytes, scale, zero_point] = operands[..] else { return Ok(None) };
    let is_dynamic = r.as_constant(zero_point).is_none() && r.ty(zero_point).count() == Some(1);
    if !is_dynamic || r.dtype(x) != DType::F32 || r.dtype(bytes).size() != 1 {
        return Ok(None);
    }
    let Some(weights) = r.as_constant(weights) else { return Ok(None) };
    let Some(weights) = with_rows_of_zeros(&weights)? else { return Ok(None) };

    let (lowest, highest) = r.dtype(bytes).range();
    let offset = r.cast(zero_point, DType::F32)?;
    let steps = match r.producer(bytes) {
        // The same integers, without the casts to bytes and back.
        Some((Prim::Quantize(Quantize { bits: 8 }), given))
            if r.before_reshape(given[2]) == r.before_reshape(zero_point) && r.dtype(given[1]) == DType::F32 =>
        {
            let rounded = r.unary(Unary::Round, r.div(r.cast(given[0], DType::F32)?, given[1])?)?;
            r.clamp(rounded, r.sub(lowest, offset)?, r.sub(highest, offset)?)?
        }
        _ => r.sub(r.cast(bytes, DType::F32)?, offset)?,
    };
    let ends = Tensor::from_floats(DType::F32, &[PINS], [lowest, highest].into_iter().cycle().take(PINS))?;
    let mut pin_dims = r.dims(steps);
    pin_dims.pop();
    pin_dims.push(PINS.into());
    let pins = r.broadcast_to(r.sub(r.constant(ends), offset)?, pin_dims)?;
    let sums = r.matmul(r.concat(&[steps, pins], -1)?, r.constant(weights))?;
    if r.splat(scale) == Some(1.0) { Ok(Some(sums)) } else { r.mul(sums, scale).map(Some) }
}

/// A matrix as hybrid weights with a row for each pin, if it is symmetric bytes with a scale for all or for each column.
fn with_rows_of_zeros(weights: &Constant) -> Result<Option<Constant>> {
    let (&[_, columns], Some(stored)) = (weights.shape(), weights.stored_form()) else { return Ok(None) };
    let Some(signed) = stored.quantization.as_ref().and_then(|quantization| quantization.in_dtype(DType::I8)) else {
        return Ok(None);
    };
    let is_symmetric = signed.zero_points.iter().all(|&zero_point| zero_point == 0);
    if !is_symmetric || !(signed.is_single() || signed.axis == 1) || stored.values.packing().is_some() {
        return Ok(None);
    }
    let StoredForm { values, quantization, .. } = quantized_form(weights, signed)?;
    let zeros = Constant::splat(Tensor::new(&[], vec![0_i8])?, &[PINS, columns])?;
    let values = constant_of(Concat { axis: 0 }, vec![values, zeros])?;
    floats_of(StoredForm { values, quantization, is_hybrid: true }).map(Some)
}
