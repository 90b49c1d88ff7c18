//! Raises products, pools and resizes. Legalizing has left only the forms that Core ML has.

use tensorlathe_format::raise::Emitter;
use tensorlathe_format::source::{Attr, ValueId};
use tensorlathe_ir::prim::{Conv, ConvTranspose, Pool, Pooling, Resize, Window};
use tensorlathe_ir::{Constant, Dim, Result, Tensor, Type};

use crate::legalize_layers::{Upsampling, fixed_crops, fixed_pads};
use crate::raise_movement::integers_of;

pub fn prelu(e: &Emitter, x: ValueId, slopes: ValueId, ty: &Type) -> Result<ValueId> {
    let Some(constant) = e.as_constant(slopes) else { bail!("its slopes are not constant") };
    if constant.count() == 1 {
        return Ok(e.node("leaky_relu", &[x], &[("alpha", Attr::Float(constant.tensor()?.to_floats()[0] as f32))], ty));
    }
    Ok(e.node("prelu", &[x, e.reshape(slopes, vec![ty.dims[1].clone()])?], &[], ty))
}

/// The largest logit is taken off first, so that its size costs the result no digits. After a layer it has already
/// cost as many.
pub fn log_softmax(e: &Emitter, mut x: ValueId, ty: &Type) -> Result<ValueId> {
    let last_axis = ty.rank() - 1;
    let row_type = ty.with_dims([&ty.dims[..last_axis], &[Dim::ONE]].concat());
    let attrs = [("axes", vec![last_axis].into()), ("keep_dims", true.into())];
    let less = |x: ValueId, reduction: &str| e.node("sub", &[x, e.node(reduction, &[x], &attrs, &row_type)], &[], ty);
    if e.producer(x).is_none_or(|layer| layer.op != "linear") {
        x = less(x, "reduce_max");
    }
    Ok(less(x, "reduce_log_sum_exp"))
}

pub fn matmul(e: &Emitter, x: &[ValueId], ty: &Type) -> Result<ValueId> {
    if let Some(&[_, outputs]) = e.as_constant(x[1]).as_ref().map(Constant::shape).filter(|_| ty.dtype.is_float()) {
        let zeros = Constant::splat(Tensor::from_ints(ty.dtype, &[], vec![0])?, &[outputs])?;
        let bias = x.get(2).copied().unwrap_or_else(|| e.constant(zeros));
        return Ok(e.node("linear", &[x[0], e.transpose(x[1], vec![1, 0])?, bias], &[], ty));
    }
    let left = before_swap(e, x[0]);
    let right = before_swap(e, x[1]);
    let attrs = [("transpose_x", left.is_some().into()), ("transpose_y", right.is_some().into())];
    Ok(e.node("matmul", &[left.unwrap_or(x[0]), right.unwrap_or(x[1])], &attrs, ty))
}

/// What `x` is a transpose of, if that only swaps the last two axes.
fn before_swap(e: &Emitter, x: ValueId) -> Option<ValueId> {
    let transpose = e.producer(x)?;
    let mut perm = integers_of(&transpose, "perm")?;
    let rank = perm.len();
    perm.swap(rank - 2, rank - 1);
    transpose.inputs[0].filter(|_| perm.is_sorted())
}

fn window_attrs(window: &Window, pads: Option<Vec<i64>>) -> Result<Vec<(&'static str, Attr)>> {
    let Some(pads) = pads else { bail!("its padding is not fixed") };
    Ok(vec![("strides", window.strides.clone().into()), ("pad_type", "custom".into()), ("pad", pads.into())])
}

fn conv_attrs(window: &Window, pads: Option<Vec<i64>>, groups: i64) -> Result<Vec<(&'static str, Attr)>> {
    let mut attrs = window_attrs(window, pads)?;
    attrs.extend([("dilations", window.dilations.clone().into()), ("groups", groups.into())]);
    Ok(attrs)
}

/// A filter `[kernel…, inputs, outputs]` with those two axes first, in the order `channel_axes`.
fn with_kernel_last(e: &Emitter, filter: ValueId, channel_axes: [usize; 2]) -> Result<ValueId> {
    let kernel_rank = e.ty(filter).rank() - 2;
    e.transpose(filter, channel_axes.into_iter().map(|axis| kernel_rank + axis).chain(0..kernel_rank).collect())
}

pub fn conv(e: &Emitter, op: &Conv, x: &[ValueId], ty: &Type) -> Result<ValueId> {
    let attrs = conv_attrs(&op.window, fixed_pads(&op.window, &e.ty(x[0]).dims[2..]), op.groups)?;
    Ok(e.node("conv", &[&[x[0], with_kernel_last(e, x[1], [1, 0])?], &x[2..]].concat(), &attrs, ty))
}

/// Core ML's filter is `[all inputs, outputs of a group, kernel…]`.
pub fn conv_transpose(e: &Emitter, op: &ConvTranspose, x: &[ValueId], ty: &Type) -> Result<ValueId> {
    let mut attrs = conv_attrs(&op.window, fixed_crops(op, &e.ty(x[0]).dims[2..]), op.groups)?;
    attrs.extend(ty.shape().map(|shape| ("output_shape", shape.into())));
    let mut filter = with_kernel_last(e, x[1], [0, 1])?;
    if let [inputs, outputs, kernel @ ..] = &e.ty(filter).dims[..]
        && op.groups > 1
    {
        let by_group =
            e.reshape(filter, vec![inputs.clone(), op.groups.into(), outputs / op.groups * Dim::product(kernel)])?;
        let groups_first = e.transpose(by_group, vec![1, 0, 2])?;
        filter = e.reshape(groups_first, [&[inputs * op.groups, outputs / op.groups], kernel].concat())?;
    }
    Ok(e.node("conv_transpose", &[&[x[0], filter], &x[2..]].concat(), &attrs, ty))
}

pub fn pool(e: &Emitter, op: &Pool, x: ValueId, ty: &Type) -> Result<ValueId> {
    let mut attrs = window_attrs(&op.window, fixed_pads(&op.window, &e.ty(x).dims[2..]))?;
    attrs.extend([("kernel_sizes", op.window.kernel.clone().into()), ("ceil_mode", op.ceil.into())]);
    if op.kind == Pooling::Max {
        return Ok(e.node("max_pool", &[x], &attrs, ty));
    }
    attrs.push(("exclude_padding_from_average", (op.kind == Pooling::Average).into()));
    Ok(e.node("avg_pool", &[x], &attrs, ty))
}

pub fn resize(e: &Emitter, op: &Resize, x: ValueId, ty: &Type) -> Result<ValueId> {
    let Some(Upsampling { factors, aligns_corners }) = Upsampling::of(op, &e.ty(x)) else {
        unsupported!("Core ML has no such resize")
    };
    // As tensors, the factors stay `float32` in an op on `float16`.
    let mut attrs = Vec::new();
    for (name, factor) in ["scale_factor_height", "scale_factor_width"].into_iter().zip(factors) {
        attrs.push((name, Attr::Tensor(Tensor::new(&[], vec![factor.0])?.into())));
    }
    attrs.extend(aligns_corners.map(|aligns| ("align_corners", aligns.into())));
    Ok(e.node(
        if aligns_corners.is_some() { "upsample_bilinear" } else { "upsample_nearest_neighbor" },
        &[x],
        &attrs,
        ty,
    ))
}
