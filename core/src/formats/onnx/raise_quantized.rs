//! Raises quantized ops as ONNX has them: float ops between `DequantizeLinear` and `QuantizeLinear`.

use super::code_of;
use crate::Result;
use crate::ir::{self, Coded, DType, Dim, Tensor, Type};
use crate::passes::Rewriter;
use crate::prim::{Binary, Prim};
use crate::raise::{Emitter, Raised};
use crate::source::{Attr, Node, ValueId};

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
    let (scale, axis) = (e.ty(x[1]), varying_axes(&e.ty(x[1])).pop());
    let flat = |own| e.reshape(own, axis.iter().map(|&axis| scale.dims[axis].clone()).collect());
    let attrs: Vec<(&str, Attr)> = axis.iter().map(|&axis| ("axis", axis.into())).collect();
    let name = if matches!(op, Prim::Quantize(_)) { "QuantizeLinear" } else { "DequantizeLinear" };
    Ok(e.node(name, &[x[0], flat(x[1])?, flat(x[2])?], &attrs, ty))
}

/// A product with weights for which the input is quantized as it comes, if these are such weights.
pub fn hybrid_product(e: &Emitter, x: ValueId, weights: ValueId, ty: &Type) -> Result<Option<ValueId>> {
    let coded = e.as_constant(weights).and_then(|own| own.coded().cloned()).filter(|own| own.is_hybrid);
    let Some(Coded { values, grid: Some(grid), .. }) = coded.filter(|own| own.values.shape().len() == 2) else {
        return Ok(None);
    };
    if grid.bits() != 8 || !(grid.is_single() || grid.axis == 1) || grid.zeros.iter().any(|&own| own != grid.zeros[0]) {
        return Ok(None);
    }
    let types = [(DType::U8, e.ty(x).dims), (DType::F32, vec![]), (DType::U8, vec![])].map(|(a, b)| Type::new(a, b));
    let own = e.node_with_results("DynamicQuantizeLinear", vec![Some(x)], &[], &types);
    let inputs = [own[0], e.constant(values), own[2], e.scalar(grid.dtype, grid.zeros[0] as f64)?];
    let sums = e.cast(e.node("MatMulInteger", &inputs, &[], &Type::new(DType::I32, ty.dims.clone())), DType::F32)?;
    let scales = e.constant(Tensor::new(&[grid.scales.len()], grid.scales.clone())?);
    let scales = e.emit(Binary::Mul, &[e.reshape(own[1], vec![Dim::ONE])?, scales])?;
    Ok(Some(e.node("Mul", &[sums, scales], &[], ty)))
}

pub fn decode_constants(raised: &mut Raised, opset: i64) -> Result<()> {
    raised.decode_constants(&|raised, value, coded| {
        let name = raised.graph[value].name.clone();
        let mut add = |suffix: &str, constant| Some(raised.add_constant(format!("{name}/{suffix}"), constant));
        let Some(grid) = &coded.grid else {
            let (inputs, attrs) =
                (vec![add("stored", coded.values.clone())], [("to".into(), i64::from(code_of(DType::F32)).into())]);
            return Ok(Some(Node { op: "Cast".into(), inputs, attrs: attrs.into(), ..Node::default() }));
        };
        let is_bias = grid.dtype == DType::I32 && grid.zeros.iter().all(|&zero| zero == 0);
        if !is_bias && !has_dtype(grid.dtype, opset) {
            return Ok(None);
        }
        let [scale, zero] = ir::Grid { axis: 0, ..grid.clone() }.tensors(usize::from(!grid.is_single()))?;
        let inputs = vec![add("stored", coded.values.clone()), add("scale", scale.into()), add("zero", zero.into())];
        let attrs = if grid.is_single() { vec![] } else { vec![("axis".into(), grid.axis.into())] };
        Ok(Some(Node { op: "DequantizeLinear".into(), inputs, attrs, ..Node::default() }))
    })
}
