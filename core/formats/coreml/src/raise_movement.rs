//! Raises reshapes, transposes, slices and pads, each in the form that takes the fewest ops.

use tensorlathe_format::raise::Emitter;
use tensorlathe_format::source::{Attr, Node, ValueId};
use tensorlathe_ir::prim::{Pad, PadMode, Slice, SliceAxis, inverse};
use tensorlathe_ir::{Dim, Result, Type, limits};

use crate::legalize::only_reverses;

/// The integers or the switches of an attribute. One alone counts as a list.
pub fn integers_of(node: &Node, name: &str) -> Option<Vec<i64>> {
    let attr = node.attr(name)?;
    attr.as_list().unwrap_or(std::slice::from_ref(attr)).iter().map(Attr::as_int).collect()
}

pub fn reshape(e: &Emitter, x: ValueId, ty: &Type) -> Result<ValueId> {
    if let Some(absorbed) = dropped_by_producer(e, x, ty) {
        return Ok(absorbed);
    }
    let from = e.ty(x).dims;
    // A reshape neither takes nor gives a scalar, and would have to compute free sizes.
    if from.is_empty() || ty.rank() == 0 || ty.shape().is_none() {
        if let Some(axes) = ones_between(&from, &ty.dims) {
            return Ok(e.node("expand_dims", &[x], &[("axes", axes.into())], ty));
        }
        if let Some(axes) = ones_between(&ty.dims, &from) {
            return squeeze(e, x, axes, ty);
        }
    }
    if ty.rank() == 0 {
        return e.reshape(e.reshape(x, vec![Dim::ONE])?, vec![]);
    }
    // No tensor is empty in Core ML, so -1 can stand for any one size.
    let mut target = ty.dims.clone();
    if let Some(heaviest) = target.iter_mut().filter(|size| size.known().is_none()).max_by_key(|size| size.weight()) {
        *heaviest = Dim::from(-1);
    }
    let x = if from.is_empty() { e.reshape(x, vec![Dim::ONE])? } else { x };
    Ok(e.node("reshape", &[x, e.reshape_sizes(&target)?], &[], ty))
}

/// Core ML's `squeeze` keeps an axis whose length it cannot infer to be 1. A slice drops it in any case.
fn squeeze(e: &Emitter, x: ValueId, axes: Vec<usize>, ty: &Type) -> Result<ValueId> {
    if e.ty(x).shape().is_some() {
        return Ok(e.node("squeeze", &[x], &[("axes", axes.into())], ty));
    }
    let is_dropped = Vec::from_iter((0..e.ty(x).rank()).map(|axis| axes.contains(&axis)));
    let ends = Vec::from_iter(is_dropped.iter().map(|&is_dropped| Dim::from(i64::from(is_dropped))));
    let reaches_end = Vec::from_iter(is_dropped.iter().map(|is_dropped| !is_dropped));
    let inputs = [x, e.sizes(&vec![Dim::ZERO; ends.len()])?, e.sizes(&ends)?];
    Ok(e.node("slice_by_index", &inputs, &[("end_mask", reaches_end.into()), ("squeeze_mask", is_dropped.into())], ty))
}

/// The axes of length 1 that make `long` of `short`, if there are such.
fn ones_between(short: &[Dim], long: &[Dim]) -> Option<Vec<usize>> {
    let mut matched = 0;
    let mut added = Vec::new();
    for (axis, size) in long.iter().enumerate() {
        match short.get(matched) {
            Some(next) if next == size => matched += 1,
            _ if size.is(1) => added.push(axis),
            _ => return None,
        }
    }
    (matched == short.len() && !added.is_empty()).then_some(added)
}

/// If a reshape only drops the axes that a reduction or a slice has just left 1 long, has that op drop them.
fn dropped_by_producer(e: &Emitter, x: ValueId, ty: &Type) -> Option<ValueId> {
    let producer = e.producer(x)?;
    if producer.op.starts_with("reduce_") {
        let axes = integers_of(&producer, "axes").or_else(|| integers_of(&producer, "axis"))?;
        return e.squeezes(x, &axes, &ty.dims).then(|| e.absorb(x, "keep_dims", &true.into(), false.into(), ty))?;
    }
    let reaches_end = integers_of(&producer, "end_mask")?;
    let is_picked =
        Vec::from_iter(e.ty(x).dims.iter().zip(&reaches_end).map(|(size, &reaches)| size.is(1) && reaches == 0));
    let axes = Vec::from_iter((0..).zip(&is_picked).filter(|(_, is_picked)| **is_picked).map(|(axis, _)| axis));
    let none = Attr::from(vec![false; reaches_end.len()]);
    (!axes.is_empty() && e.squeezes(x, &axes, &ty.dims))
        .then(|| e.absorb(x, "squeeze_mask", &none, is_picked.into(), ty))?
}

/// A softmax or a normalisation between a transpose and its undoing works along another axis instead.
pub fn transpose(e: &Emitter, perm: &[usize], x: ValueId, ty: &Type) -> Result<ValueId> {
    let undoing = Attr::from(inverse(perm));
    if let Some(mut layer) = e.producer(x)
        && let Some(name) =
            [("softmax", "axis"), ("layer_norm", "axes")].iter().find(|(op, _)| *op == layer.op).map(|entry| entry.1)
        && layer.attr(name) == Some(&Attr::Int(-1))
        && let Some(first) = layer.inputs[0].and_then(|operand| e.producer(operand))
        && first.attr("perm") == Some(&undoing)
    {
        let axis = Attr::from(inverse(perm)[perm.len() - 1]);
        let attrs =
            layer.attrs.iter().map(|(key, attr)| (key.as_str(), if key == name { &axis } else { attr }.clone()));
        layer.inputs[0] = first.inputs[0];
        return Ok(e.node_with_gaps(&layer.op, layer.inputs.clone(), &Vec::from_iter(attrs), ty));
    }
    Ok(e.node("transpose", &[x], &[("perm", perm.to_vec().into())], ty))
}

pub fn slice(e: &Emitter, op: &Slice, x: ValueId, ty: &Type) -> Result<ValueId> {
    let dims = e.ty(x).dims;
    if only_reverses(op, &dims) {
        let axes = Vec::from_iter((0..dims.len()).filter(|&axis| op.axes[axis].step < 0));
        return Ok(e.node("reverse", &[x], &[("axes", axes.into())], ty));
    }
    let mut begins = Vec::new();
    let mut ends = Vec::new();
    let mut reaches_end = Vec::new();
    for (range, length) in op.axes.iter().zip(&dims) {
        let (begin, end) = match (range.start.known(), range.last().known()) {
            _ if *range == SliceAxis::whole(length) => (Dim::ZERO, Dim::from(limits::AXIS)),
            (Some(first), Some(last)) => (Dim::from(first), Dim::from(last + 1)),
            _ => range.python_bounds(length),
        };
        reaches_end.push(end.is(limits::AXIS));
        begins.push(begin);
        ends.push(if end.is(limits::AXIS) { length.known().unwrap_or(0).into() } else { end });
    }
    let attrs = [
        ("stride", Vec::from_iter(op.axes.iter().map(|range| range.step)).into()),
        ("end_mask", reaches_end.into()),
        ("squeeze_mask", vec![false; dims.len()].into()),
    ];
    Ok(e.node("slice_by_index", &[x, e.sizes(&begins)?, e.sizes(&ends)?], &attrs, ty))
}

pub fn pad(e: &Emitter, op: &Pad, x: &[ValueId], ty: &Type) -> Result<ValueId> {
    let mode = match op.mode {
        PadMode::Constant => "constant",
        PadMode::Reflect => "reflect",
        PadMode::Edge => "replicate",
        // Legalizing has replaced these by copies.
        PadMode::Symmetric | PadMode::Wrap => unsupported!("Core ML has no such padding"),
    };
    let amounts = Vec::from_iter(op.pads.iter().flat_map(|(before, after)| [before.clone(), after.clone()]));
    let fill = x.get(1).and_then(|&fill| e.as_constant(fill)).map(|fill| fill.tensor()).transpose()?;
    let fill = fill.map_or(0.0, |fill| fill.to_floats()[0] as f32);
    Ok(e.node("pad", &[x[0], e.sizes(&amounts)?], &[("mode", mode.into()), ("constant_val", fill.into())], ty))
}
