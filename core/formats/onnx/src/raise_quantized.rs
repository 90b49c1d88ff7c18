//! Raises quantized ops as ONNX has them: float ops between `DequantizeLinear` and `QuantizeLinear`.

use tensorlathe_format::raise::{Emitter, Raised};
use tensorlathe_format::source::{Attr, Node, ValueId};
use tensorlathe_ir::prim::{Binary, Prim};
use tensorlathe_ir::{self as ir, DType, Dim, Result, StoredForm, Tensor, Type};
use tensorlathe_passes::Rewriter;

use crate::code_of;

/// The first opset that quantizes to 16 bits.
pub const WIDE_OPSET: i64 = 21;

fn has_dtype(dtype: DType, opset: i64) -> bool {
    dtype.size() == 1 || (dtype.size() == 2 && opset >= WIDE_OPSET)
}

fn varying_axes(scale: &Type) -> Vec<usize> {
    (0..scale.rank()).filter(|&axis| !scale.dims[axis].is(1)).collect()
}

pub fn is_native(r: &Rewriter, operands: &[ir::ValueId], opset: i64) -> bool {
    let scale = r.ty(operands[1]);
    scale.dtype == DType::F32 && has_dtype(r.dtype(operands[2]), opset) && varying_axes(&scale).len() <= 1
}

pub fn raise(e: &Emitter, op: &Prim, x: &[ValueId], ty: &Type) -> Result<ValueId> {
    let scale = e.ty(x[1]);
    let axis = varying_axes(&e.ty(x[1])).pop();
    let flat = |own| e.reshape(own, axis.iter().map(|&axis| scale.dims[axis].clone()).collect());
    let attrs: Vec<(&str, Attr)> = axis.iter().map(|&axis| ("axis", axis.into())).collect();
    let name = if matches!(op, Prim::Quantize(_)) { "QuantizeLinear" } else { "DequantizeLinear" };
    Ok(e.node(name, &[x[0], flat(x[1])?, flat(x[2])?], &attrs, ty))
}

/// A product with weights for which the input is quantized as it comes, if these are such weights.
pub fn hybrid_product(e: &Emitter, x: ValueId, weights: ValueId, ty: &Type) -> Result<Option<ValueId>> {
    let stored_form = e.as_constant(weights).and_then(|own| own.stored_form().cloned()).filter(|own| own.is_hybrid);
    let Some(StoredForm { values, quantization: Some(quantization), .. }) =
        stored_form.filter(|own| own.values.shape().len() == 2)
    else {
        return Ok(None);
    };
    if quantization.bits() != 8
        || !(quantization.is_single() || quantization.axis == 1)
        || quantization.zeros.iter().any(|&own| own != quantization.zeros[0])
    {
        return Ok(None);
    }
    let types = [(DType::U8, e.ty(x).dims), (DType::F32, vec![]), (DType::U8, vec![])].map(|(a, b)| Type::new(a, b));
    let own = e.node_with_results("DynamicQuantizeLinear", vec![Some(x)], &[], &types);
    let inputs = [own[0], e.constant(values), own[2], e.scalar(quantization.dtype, quantization.zeros[0] as f64)?];
    let sums = e.cast(e.node("MatMulInteger", &inputs, &[], &Type::new(DType::I32, ty.dims.clone())), DType::F32)?;
    let scales = e.constant(Tensor::new(&[quantization.scales.len()], quantization.scales.clone())?);
    let scales = e.emit(Binary::Mul, &[e.reshape(own[1], vec![Dim::ONE])?, scales])?;
    Ok(Some(e.node("Mul", &[sums, scales], &[], ty)))
}

pub fn decode_constants(raised: &mut Raised, opset: i64) -> Result<()> {
    raised.decode_constants(&|raised, value, stored_form| {
        let name = raised.graph[value].name.clone();
        let mut add = |suffix: &str, constant| Some(raised.add_constant(format!("{name}/{suffix}"), constant));
        let Some(quantization) = &stored_form.quantization else {
            let inputs = vec![add("stored", stored_form.values.clone())];
            let attrs = [("to".into(), i64::from(code_of(DType::F32)).into())];
            return Ok(Some(Node { op: "Cast".into(), inputs, attrs: attrs.into(), ..Node::default() }));
        };
        let is_bias = quantization.dtype == DType::I32 && quantization.zeros.iter().all(|&zero| zero == 0);
        if !is_bias && !has_dtype(quantization.dtype, opset) {
            return Ok(None);
        }
        let [scale, zero] =
            ir::Quantization { axis: 0, ..quantization.clone() }.tensors(usize::from(!quantization.is_single()))?;
        let inputs =
            vec![add("stored", stored_form.values.clone()), add("scale", scale.into()), add("zero", zero.into())];
        let attrs = if quantization.is_single() { vec![] } else { vec![("axis".into(), quantization.axis.into())] };
        Ok(Some(Node { op: "DequantizeLinear".into(), inputs, attrs, ..Node::default() }))
    })
}
