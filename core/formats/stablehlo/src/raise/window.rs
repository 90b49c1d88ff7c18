//! Raises the primitives that slide a window: convolutions, pooling and cumulative sums.

use tensorlathe_format::raise::Emitter;
use tensorlathe_format::source::{Attr, ValueId};
use tensorlathe_ir::prim::{Conv, ConvTranspose, CumSum, Pool, Pooling, Reduction, Slice, SliceAxis, Window};
use tensorlathe_ir::{Dim, Result, Type};

use super::attrs::{array, padding};
use super::elementwise;
use super::legalize::dilated_input_pads;
use super::reduce::Reducer;

fn spatial_sizes(e: &Emitter, window: &Window, x: ValueId) -> Vec<Dim> {
    let ty = e.ty(x);
    ty.dims[window.layout.spatial_axes(ty.rank())].to_vec()
}

/// Legalizing has moved pads that are not fixed out of the window.
fn fixed_pads(e: &Emitter, window: &Window, x: ValueId) -> Vec<(i64, i64)> {
    let pads = window.pads(&spatial_sizes(e, window, x));
    pads.iter().map(|(before, after)| before.known().zip(after.known()).unwrap_or_default()).collect()
}

pub fn conv(e: &Emitter, op: &Conv, x: &[ValueId], ty: &Type) -> ValueId {
    let attrs = [("window_strides", array(&op.window.strides)), ("padding", padding(&fixed_pads(e, &op.window, x[0])))];
    convolution(e, x, &op.window, op.groups, &attrs, ty)
}

/// A transposed convolution is a plain one, with the filter reversed, over an input that is dilated by the strides.
pub fn conv_transpose(e: &Emitter, op: &ConvTranspose, x: &[ValueId], ty: &Type) -> Result<ValueId> {
    let pads = dilated_input_pads(op, &spatial_sizes(e, &op.window, x[0])).unwrap_or_default();
    let mut axes: Vec<SliceAxis> = e.ty(x[1]).dims.iter().map(SliceAxis::whole).collect();
    for range in &mut axes[..op.crop.len()] {
        range.start = &range.size - 1;
        range.step = -1;
    }
    let reversed_filter = e.emit(Slice { axes }, &[x[1]])?;
    let attrs = [("lhs_dilation", array(&op.window.strides)), ("padding", padding(&pads))];
    Ok(convolution(e, &[x[0], reversed_filter], &op.window, op.groups, &attrs, ty))
}

fn convolution(
    e: &Emitter,
    x: &[ValueId],
    window: &Window,
    groups: i64,
    more_attrs: &[(&str, Attr)],
    ty: &Type,
) -> ValueId {
    let spatial_labels: Vec<String> = (0..window.kernel.len()).map(|axis| axis.to_string()).collect();
    let kernel = spatial_labels.join(", ");
    let data = window.layout.join("b".into(), spatial_labels, "f".into()).join(", ");
    let attrs = [
        ("dimension_numbers", Attr::Text(format!("#stablehlo.conv<[{data}]x[{kernel}, i, o]->[{data}]>"))),
        ("rhs_dilation", array(&window.dilations)),
        ("feature_group_count", groups.into()),
        ("batch_group_count", 1i64.into()),
    ];
    e.node("convolution", x, &[&attrs, more_attrs].concat(), ty)
}

/// After legalizing, an average counts its padding, so it is a sum divided by the window's area.
pub fn pool(e: &Emitter, op: &Pool, x: ValueId, ty: &Type) -> Result<ValueId> {
    let window = &op.window;
    let is_max = op.kind == Pooling::Max;
    let reducer = Reducer::new(e, if is_max { Reduction::Max } else { Reduction::Sum }, ty.dtype)?;
    let for_all_axes = |spatial: &[i64]| array(window.layout.join(1, spatial.to_vec(), 1));
    let attrs = [
        ("applies", reducer.op.into()),
        ("window_dimensions", for_all_axes(&window.kernel)),
        ("window_strides", for_all_axes(&window.strides)),
        ("window_dilations", for_all_axes(&window.dilations)),
        ("padding", padding(&window.layout.join((0, 0), fixed_pads(e, window, x), (0, 0)))),
    ];
    let pooled = e.node("reduce_window", &[x, reducer.initial], &attrs, ty);
    if is_max {
        return Ok(pooled);
    }
    let area = window.kernel.iter().map(|&size| size as f64).product();
    elementwise::apply(e, "divide", &[pooled, e.scalar(ty.dtype, area)?], ty)
}

/// A sum over a window as long as the axis, which is padded so that each window ends at one element.
pub fn cumulative_sum(e: &Emitter, op: &CumSum, x: ValueId, ty: &Type) -> Result<ValueId> {
    let length = ty.dims[op.axis].known().unwrap_or(1);
    let mut sizes = vec![1; ty.rank()];
    sizes[op.axis] = length;
    let mut pads = vec![(0, 0); ty.rank()];
    pads[op.axis] = if op.reverse { (0, length - 1) } else { (length - 1, 0) };
    let reducer = Reducer::new(e, Reduction::Sum, ty.dtype)?;
    let attrs = [("applies", reducer.op.into()), ("window_dimensions", array(sizes)), ("padding", padding(&pads))];
    Ok(e.node("reduce_window", &[x, reducer.initial], &attrs, ty))
}
