//! Raises a reshape, in the form that computes the fewest sizes at run time.
//!
//! <https://onnx.ai/onnx/operators/onnx__Reshape.html>

use tensorlathe_format::raise::{Emitter, inferable_axis};
use tensorlathe_format::source::{Attr, ValueId};
use tensorlathe_ir::{Dim, Result, Type};

pub fn reshape(e: &Emitter, x: ValueId, ty: &Type, opset: i64) -> Result<ValueId> {
    if let Some(squeezed) = absorb_into_reduction(e, x, ty) {
        return Ok(squeezed);
    }
    let from = e.ty(x).dims;
    let has_free_size = ty.shape().is_none();
    if has_free_size && let Some(axes) = unit_axes_added(&from, &ty.dims) {
        return Ok(e.node("Unsqueeze", &[x, e.axes(&axes)?], &[], ty));
    }
    if has_free_size && let Some(axes) = unit_axes_added(&ty.dims, &from) {
        return Ok(e.node("Squeeze", &[x, e.axes(&axes)?], &[], ty));
    }
    general_reshape(e, x, &from, ty, opset)
}

/// If the reshape only drops the axes that a reduction has just kept, makes the reduction drop them.
fn absorb_into_reduction(e: &Emitter, x: ValueId, ty: &Type) -> Option<ValueId> {
    let producer = e.producer(x)?;
    let axes = match producer.attr("axes").or(producer.attr("axis")) {
        Some(Attr::List(axes)) => axes.iter().map(Attr::as_int).collect::<Option<_>>()?,
        Some(axis) => vec![axis.as_int()?],
        None => e.as_ints(producer.inputs.get(1).copied().flatten()?)?,
    };
    if !e.squeezes(x, &axes, &ty.dims) {
        return None;
    }
    e.absorb(x, "keepdims", &Attr::Int(1), Attr::Int(0), ty)
}

/// The axes of `long` that `short` lacks, if there are some and all have length 1.
fn unit_axes_added(short: &[Dim], long: &[Dim]) -> Option<Vec<usize>> {
    let mut unmatched = short.iter().peekable();
    let mut added = Vec::new();
    for (axis, size) in long.iter().enumerate() {
        if unmatched.next_if_eq(&size).is_none() {
            added.push(axis);
        }
    }
    let only_adds_units = unmatched.next().is_none() && added.iter().all(|&axis| long[axis].is(1));
    (only_adds_units && !added.is_empty()).then_some(added)
}

/// In `Reshape`, a size of 0 means "as in the input", which saves computing it. Only from opset 14 on can it mean 0.
fn general_reshape(e: &Emitter, x: ValueId, from: &[Dim], ty: &Type, opset: i64) -> Result<ValueId> {
    let to = &ty.dims;
    let axes = 0..to.len();
    let is_unchanged = |axis: usize| from.get(axis) == Some(&to[axis]);
    let is_copied = |axis: usize| to[axis].known().is_none() && is_unchanged(axis);
    let mut inferred = inferable_axis(to, |axis| !is_copied(axis));

    let may_be_misread = |axis: usize| inferred != Some(axis) && !to[axis].at_least(1) && !is_unchanged(axis);
    if axes.clone().any(may_be_misread) {
        let flattens_at = |axis: &usize| *to == [Dim::product(&from[..*axis]), Dim::product(&from[*axis..])];
        if let Some(axis) = (0..=from.len()).find(flattens_at) {
            return Ok(e.node("Flatten", &[x], &[("axis", axis.into())], ty));
        }
        if opset >= 14 {
            return Ok(e.node("Reshape", &[x, e.reshape_sizes(to)?], &[("allowzero", true.into())], ty));
        }
        e.warn("opset 13 cannot reshape to a size of 0, so the result needs inputs that are not empty");
        let computed = axes.clone().filter(|&axis| to[axis].known().is_none() && !is_copied(axis));
        inferred = computed.max_by_key(|&axis| to[axis].weight());
    }
    if axes.clone().any(|axis| to[axis].is(0) && from.get(axis) != Some(&Dim::ZERO)) {
        unsupported!("reshaping an empty tensor needs opset 14 or later");
    }

    let written_size = |axis: usize| {
        if inferred == Some(axis) {
            Dim::from(-1)
        } else if is_copied(axis) {
            Dim::ZERO
        } else {
            to[axis].clone()
        }
    };
    let shape: Vec<Dim> = axes.map(written_size).collect();
    Ok(e.node("Reshape", &[x, e.reshape_sizes(&shape)?], &[], ty))
}
