//! Raises the primitives that make, reshape, slice and pad tensors.
//!
//! Each op has a dynamic form, which takes as operands the sizes that are not fixed.

use tensorlathe_format::raise::Emitter;
use tensorlathe_format::source::{Attr, ValueId};
use tensorlathe_ir::prim::SliceAxis;
use tensorlathe_ir::{Dim, Result, Type};

use super::attrs::{array, fixed};
use super::legalize::is_reversal;

/// The two names of an op whose dynamic form takes the result's sizes as one more operand.
struct SizedOp {
    fixed: &'static str,
    dynamic: &'static str,
}

const RESHAPE: SizedOp = SizedOp { fixed: "reshape", dynamic: "dynamic_reshape" };
const BROADCAST: SizedOp = SizedOp { fixed: "broadcast_in_dim", dynamic: "dynamic_broadcast_in_dim" };
const IOTA: SizedOp = SizedOp { fixed: "iota", dynamic: "dynamic_iota" };

impl SizedOp {
    fn emit(&self, e: &Emitter, x: &[ValueId], attrs: &[(&str, Attr)], ty: &Type) -> Result<ValueId> {
        if ty.shape().is_some() && x.iter().all(|&operand| e.ty(operand).shape().is_some()) {
            return Ok(e.node(self.fixed, x, attrs, ty));
        }
        Ok(e.node(self.dynamic, &[x, &[e.sizes(&ty.dims)?]].concat(), attrs, ty))
    }
}

/// The sizes of `x`, as a vector of type `ty`.
pub fn shape_of(e: &Emitter, x: ValueId, ty: &Type) -> ValueId {
    let mut sizes = Vec::new();
    for axis in 0..e.ty(x).rank() {
        let scalar = e.node("get_dimension_size", &[x], &[("dimension", axis.into())], &ty.with_dims(vec![]));
        sizes.push(e.node("reshape", &[scalar], &[], &ty.with_dims(vec![Dim::ONE])));
    }
    e.node("concatenate", &sizes, &[("dimension", 0i64.into())], ty)
}

pub fn reshape(e: &Emitter, x: &[ValueId], ty: &Type) -> Result<ValueId> {
    RESHAPE.emit(e, x, &[], ty)
}

/// `x` is a scalar, or has as many axes as `dims`.
pub fn broadcast(e: &Emitter, x: ValueId, dims: &[Dim]) -> Result<ValueId> {
    let operand_type = e.ty(x);
    if operand_type.dims == dims {
        return Ok(x);
    }
    let attrs = [("broadcast_dimensions", array(0..operand_type.rank()))];
    BROADCAST.emit(e, &[x], &attrs, &operand_type.with_dims(dims.to_vec()))
}

/// Each element's index along `axis`.
pub fn iota(e: &Emitter, axis: usize, ty: &Type) -> Result<ValueId> {
    IOTA.emit(e, &[], &[("iota_dimension", axis.into())], ty)
}

/// After legalizing, a slice is a reversal or has no negative step.
pub fn slice(e: &Emitter, x: ValueId, axes: &[SliceAxis], ty: &Type) -> Result<ValueId> {
    let operand_type = e.ty(x);
    if is_reversal(axes, &operand_type.dims) {
        let reversed_axes = (0..axes.len()).filter(|&axis| axes[axis].step < 0);
        return Ok(e.node("reverse", &[x], &[("dimensions", array(reversed_axes))], ty));
    }
    let bounds = axes.iter().zip(&operand_type.dims).map(|(range, length)| start_and_limit(range, length));
    let (starts, limits): (Vec<Dim>, Vec<Dim>) = bounds.unzip();
    let strides = axes.iter().map(|range| range.step);
    if let (Some(starts), Some(limits), Some(_)) = (fixed(&starts), fixed(&limits), operand_type.shape()) {
        let attrs = [("start_indices", array(starts)), ("limit_indices", array(limits)), ("strides", array(strides))];
        return Ok(e.node("slice", &[x], &attrs, ty));
    }
    Ok(e.node("real_dynamic_slice", &[x, e.sizes(&starts)?, e.sizes(&limits)?, e.ints(strides)?], &[], ty))
}

/// The bounds of a range that may be empty are clamped to the axis.
fn start_and_limit(range: &SliceAxis, length: &Dim) -> (Dim, Dim) {
    if range.size.at_least(1) {
        return (range.start.clone(), range.last() + 1);
    }
    let limit = &range.start + &range.size * range.step;
    (range.start.greatest(0).least(length), limit.greatest(0).least(length))
}

/// The operands are the tensor and the fill value.
pub fn pad(e: &Emitter, pads: &[(Dim, Dim)], x: &[ValueId], ty: &Type) -> Result<ValueId> {
    if ty.rank() > 2 && pads.iter().rev().skip(1).all(|(before, after)| (before + after).is(0)) {
        return pad_channels(e, x, &pads[ty.rank() - 1], ty);
    }
    let (low, high): (Vec<Dim>, Vec<Dim>) = pads.iter().cloned().unzip();
    let interior = vec![0; ty.rank()];
    let Some((low, high)) = fixed(&low).zip(fixed(&high)) else {
        return Ok(e.node("dynamic_pad", &[x[0], x[1], e.sizes(&low)?, e.sizes(&high)?, e.ints(interior)?], &[], ty));
    };
    let attrs =
        [("edge_padding_low", array(low)), ("edge_padding_high", array(high)), ("interior_padding", array(interior))];
    Ok(e.node("pad", x, &attrs, ty))
}

/// JAX 0.10.2 on a CPU gives wrong results where it fuses a `pad` of a shortcut's channels with convolutions and a
/// reduction. The barriers keep it from making such a `pad` of this concatenation.
fn pad_channels(e: &Emitter, x: &[ValueId], (before, after): &(Dim, Dim), ty: &Type) -> Result<ValueId> {
    let last = ty.rank() - 1;
    let margin = |size: &Dim| {
        let margin_type = ty.with_dims([&ty.dims[..last], std::slice::from_ref(size)].concat());
        let filled = BROADCAST.emit(e, &x[1..], &[("broadcast_dimensions", array(0..0))], &margin_type)?;
        Ok((!size.is(0)).then(|| e.node("optimization_barrier", &[filled], &[], &margin_type)))
    };
    let parts: Vec<ValueId> = [margin(before)?, Some(x[0]), margin(after)?].into_iter().flatten().collect();
    Ok(e.node("concatenate", &parts, &[("dimension", last.into())], ty))
}
