//! Raises quantized ops as ONNX has them: float ops between `DequantizeLinear` and `QuantizeLinear`.

use tensorlathe_format::raise::{Emitter, Raised};
use tensorlathe_format::source::{Attr, Node, ValueId};
use tensorlathe_ir::prim::Binary;
use tensorlathe_ir::{self as ir, Constant, DType, Dim, Quantization, Result, StoredForm, Tensor, Type};
use tensorlathe_passes::Rewriter;

use crate::codes::code_of;
use crate::raise_blocks::first_opset_of;

/// The first opset that quantizes to 16 bits.
pub const WIDE_OPSET: i64 = 21;

/// Whether this opset can quantize to integers of `dtype`.
fn has_dtype(dtype: DType, opset: i64) -> bool {
    dtype.size() == 1 || (dtype.size() == 2 && opset >= WIDE_OPSET)
}

/// Whether this opset's `DequantizeLinear` takes constants that are quantized so.
pub fn can_dequantize(quantization: &Quantization, opset: i64) -> bool {
    let is_bias = quantization.dtype == DType::I32 && quantization.zero_points.iter().all(|&zero| zero == 0);
    is_bias || has_dtype(quantization.dtype, opset)
}

/// The axes along which there are several scales.
fn varying_axes(scale: &Type) -> Vec<usize> {
    (0..scale.rank()).filter(|&axis| !scale.dims[axis].is(1)).collect()
}

/// Whether ONNX has a `Quantize` or a `Dequantize` with these operands: a tensor, its scale and its zero point.
pub fn is_native(r: &Rewriter, operands: &[ir::ValueId], opset: i64) -> bool {
    let scale = r.ty(operands[1]);
    scale.dtype == DType::F32 && has_dtype(r.dtype(operands[2]), opset) && varying_axes(&scale).len() <= 1
}

/// Emits `QuantizeLinear` or `DequantizeLinear`, which take the scale and the zero point as scalars or as vectors.
pub fn linear(e: &Emitter, name: &str, x: &[ValueId], ty: &Type) -> Result<ValueId> {
    let scale_type = e.ty(x[1]);
    let mut dims = Vec::new();
    let mut attrs: Vec<(&str, Attr)> = Vec::new();
    if let Some(axis) = varying_axes(&scale_type).pop() {
        dims.push(scale_type.dims[axis].clone());
        attrs.push(("axis", axis.into()));
    }
    let mut inputs = vec![x[0]];
    for &parameter in &x[1..] {
        inputs.push(e.reshape(parameter, dims.clone())?);
    }
    Ok(e.node(name, &inputs, &attrs, ty))
}

/// A product on integers, if the `weights` are of the kind for which the input is quantized as it comes.
pub fn hybrid_product(e: &Emitter, x: ValueId, weights: ValueId, ty: &Type) -> Result<Option<ValueId>> {
    let stored_form = e.as_constant(weights).and_then(|weights| weights.stored_form().cloned());
    let Some(StoredForm { values, quantization: Some(quantization), is_hybrid: true, .. }) = stored_form else {
        return Ok(None);
    };
    if values.shape().len() != 2 || !suits_integer_matmul(&quantization) {
        return Ok(None);
    }
    let types = [Type::new(DType::U8, e.ty(x).dims), Type::new(DType::F32, vec![]), Type::new(DType::U8, vec![])];
    let results = e.node_with_results("DynamicQuantizeLinear", vec![Some(x)], &[], &types);
    let quantized_input = results[0];
    let input_scale = results[1];
    let input_zero_point = results[2];

    let quantized_weights = e.constant(values);
    let weight_zero_point = e.scalar(quantization.dtype, quantization.zero_points[0] as f64)?;
    let inputs = [quantized_input, quantized_weights, input_zero_point, weight_zero_point];
    let sums = e.node("MatMulInteger", &inputs, &[], &Type::new(DType::I32, ty.dims.clone()));
    let sums = e.cast(sums, DType::F32)?;

    let weight_scales = e.constant(Tensor::new(&[quantization.scales.len()], quantization.scales.clone())?);
    let scales = e.emit(Binary::Mul, &[e.reshape(input_scale, vec![Dim::ONE])?, weight_scales])?;
    Ok(Some(e.node("Mul", &[sums, scales], &[], ty)))
}

/// Whether weights are bytes with one zero point, and with one scale or one for each column.
fn suits_integer_matmul(quantization: &Quantization) -> bool {
    quantization.bits() == 8
        && (quantization.is_single() || quantization.axis == 1)
        && quantization.zero_points.iter().all(|&zero| zero == quantization.zero_points[0])
}

/// Stores each weight that has a smaller form in that form, followed by the op that makes floats of it.
pub fn decode_constants(raised: &mut Raised, opset: i64) -> Result<()> {
    raised.decode_constants(&|raised, value, stored_form| decoding_node(raised, value, stored_form, opset))
}

/// The node that computes `value` from its stored form, if this opset has one.
fn decoding_node(raised: &mut Raised, value: ValueId, stored_form: &StoredForm, opset: i64) -> Result<Option<Node>> {
    let name = raised.graph[value].name.clone();
    let mut add = |suffix: &str, constant| Some(raised.add_constant(format!("{name}/{suffix}"), constant));
    let Some(quantization) = &stored_form.quantization else {
        let inputs = vec![add("stored", stored_form.values.clone())];
        let attrs = vec![("to".into(), i64::from(code_of(DType::F32)).into())];
        return Ok(Some(Node { op: "Cast".into(), inputs, attrs, ..Node::default() }));
    };
    if !can_dequantize(quantization, opset) {
        return Ok(None);
    }
    let scale_rank = if quantization.is_single() { 0 } else { 1 };
    let [scale, zero] = Quantization { axis: 0, ..quantization.clone() }.tensors(scale_rank)?;
    let packing = stored_form.values.packing().filter(|&packing| {
        let levels = packing.levels();
        let holds_zero_points = quantization.zero_points.iter().all(|&zero| levels.contains(&(zero as f64)));
        holds_zero_points && first_opset_of(packing).is_some_and(|first| opset >= first)
    });
    let narrowed = |integers: Constant| packing.map_or(Ok(integers.clone()), |packing| integers.packed(packing));
    let values = narrowed(stored_form.values.clone())?;
    let inputs = vec![add("stored", values), add("scale", scale.into()), add("zero", narrowed(zero.into())?)];
    let attrs = if quantization.is_single() { vec![] } else { vec![("axis".into(), quantization.axis.into())] };
    Ok(Some(Node { op: "DequantizeLinear".into(), inputs, attrs, ..Node::default() }))
}
