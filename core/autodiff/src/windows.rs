//! Gradients of convolution and pooling. They are worked out channels-last, and the layout pass tidies up.

use tensorlathe_builder::Builder;
use tensorlathe_ir::prim::{Conv, ConvTranspose, Layout, Padding, Pool, Pooling, Reduction, Window};
use tensorlathe_ir::{Dim, Result, ValueId};
use tensorlathe_passes::decompose;

use crate::movement::{scatter_add_elements, unslice};
use crate::shapes::{as_matrix, bias_gradient};
use crate::step::{Gradients, Step};

const CHANNELS_LAST: Layout = Layout::ChannelsLast;

fn change_layout(b: &Builder, x: ValueId, from: Layout, to: Layout) -> Result<ValueId> {
    b.transpose(x, &from.transpose_to(to, b.rank(x)))
}

/// The sizes of a channels-last tensor between its batch and its channels.
fn spatial_dims(b: &Builder, x: ValueId) -> Vec<Dim> {
    b.dims(x)[1..b.rank(x) - 1].to_vec()
}

/// The same window, channels-last and without padding.
fn unpadded(window: &Window) -> Window {
    Window { layout: CHANNELS_LAST, padding: window.no_padding(), ..window.clone() }
}

/// The filter that takes a convolution's output channels to its input channels.
fn adjoint_filter(b: &Builder, filter: ValueId, groups: i64) -> Result<ValueId> {
    let dims = b.dims(filter);
    let kernel = &dims[..dims.len() - 2];
    let inputs = &dims[dims.len() - 2];
    let outputs = &dims[dims.len() - 1];
    let split = b.reshape(filter, vec![Dim::product(kernel), inputs.clone(), groups.into(), outputs / groups])?;
    b.reshape(b.transpose(split, &[0, 3, 2, 1])?, [kernel, &[outputs / groups, inputs * groups]].concat())
}

/// What a transposed convolution computes. With groups or without strides, a plain one is faster, and in more runtimes.
fn transposed_conv(b: &Builder, mut g: ValueId, filter: ValueId, op: ConvTranspose) -> Result<ValueId> {
    let window = &op.window;
    if op.groups == 1 && window.strides.iter().any(|&stride| stride > 1) {
        return b.emit(op, &[g, filter]);
    }
    let mut pads = vec![];
    for (axis, size) in op.sizes.iter().enumerate() {
        let reach = window.extent(axis) - 1;
        let stride = window.strides[axis];
        let before = Dim::from(reach) - &op.crop[axis];
        let count = b.dims(g).swap_remove(axis + 1);
        let after = size + reach - &before - count;
        // The convolution's padding can only add a fixed number of zeros at the ends.
        match (before.known(), after.known()) {
            (Some(before @ 0..), Some(after @ 0..)) if stride == 1 => pads.push((before, after)),
            _ => {
                g = unslice(b, g, axis + 1, &before, stride, &(size + reach))?;
                pads.push((0, 0));
            }
        }
    }
    let flipped = b.reverse(filter, &(0..pads.len()).collect::<Vec<_>>())?;
    let window = Window { strides: vec![1; pads.len()], padding: Padding::Explicit(pads), ..window.clone() };
    b.emit(Conv { window, groups: op.groups, activation: Default::default() }, &[g, flipped])
}

/// The gradient of the filter of a convolution of `x`, whose result has the gradient `g`.
fn filter_gradient(s: &Step, x: ValueId, g: ValueId, window: &Window, groups: i64) -> Result<ValueId> {
    let g = as_matrix(s, g)?;
    let inputs = s.dims(x).swap_remove(s.rank(x) - 1) / groups;
    let pixels = s.dims(g).swap_remove(0);
    let outputs = s.dims(g).swap_remove(1);
    let taps = window.kernel.iter().product::<i64>();
    let mut dims: Vec<Dim> = window.kernel.iter().map(|&size| size.into()).collect();
    dims.extend([inputs.clone(), outputs.clone()]);
    let (patches, _) = s.patches(x, window, false, 0.0)?;
    let is_depthwise = inputs.is(1) && outputs.is(groups);
    if is_depthwise {
        let products = s.mul(s.reshape(patches, vec![pixels, taps.into(), outputs])?, s.unsqueeze(g, &[1])?)?;
        return s.reshape(s.reduce(Reduction::Sum, products, &[0], false)?, dims);
    }
    // One matrix product for each group: `[inputs * taps, pixels]` by `[pixels, outputs / groups]`.
    let patches = s.reshape(patches, vec![pixels.clone(), taps.into(), groups.into(), inputs.clone()])?;
    let patches = s.transpose(patches, &[2, 1, 3, 0])?;
    let patches = s.reshape(patches, vec![groups.into(), inputs * taps, pixels.clone()])?;
    let g = s.move_axis(s.reshape(g, vec![pixels, groups.into(), outputs / groups])?, 1, 0)?;
    s.reshape(s.move_axis(s.matmul(patches, g)?, 0, 1)?, dims)
}

/// The gradients of the input, the filter and the bias.
pub fn conv(s: &Step, op: &Conv, g: ValueId) -> Result<Gradients> {
    let layout = op.window.layout;
    let window = Window { layout: CHANNELS_LAST, ..op.window.clone() };
    let x = change_layout(s, s.operands[0], layout, CHANNELS_LAST)?;
    let g = change_layout(s, g, layout, CHANNELS_LAST)?;
    s.for_operands(|index| match index {
        0 => {
            let sizes = spatial_dims(s, x);
            let filter = adjoint_filter(s, s.operands[1], op.groups)?;
            let crop = window.pads(&sizes).into_iter().map(|(before, _)| before).collect();
            let adjoint = ConvTranspose { window: unpadded(&window), groups: op.groups, crop, sizes };
            change_layout(s, transposed_conv(s, g, filter, adjoint)?, CHANNELS_LAST, layout)
        }
        1 => filter_gradient(s, x, g, &window, op.groups),
        _ => bias_gradient(s, g),
    })
}

/// The gradients of the input, the filter and the bias.
pub fn conv_transpose(s: &Step, op: &ConvTranspose, g: ValueId) -> Result<Gradients> {
    let layout = op.window.layout;
    let window = unpadded(&op.window);
    let x = change_layout(s, s.operands[0], layout, CHANNELS_LAST)?;
    let g = change_layout(s, g, layout, CHANNELS_LAST)?;
    let mut uncropped = g;
    for (axis, length) in ConvTranspose::full_sizes(&window, &spatial_dims(s, x)).iter().enumerate() {
        uncropped = unslice(s, uncropped, axis + 1, &op.crop[axis], 1, length)?;
    }
    s.for_operands(|index| match index {
        0 => {
            let adjoint = Conv { window: window.clone(), groups: op.groups, activation: Default::default() };
            let filter = adjoint_filter(s, s.operands[1], op.groups)?;
            change_layout(s, s.emit(adjoint, &[uncropped, filter])?, CHANNELS_LAST, layout)
        }
        1 => adjoint_filter(s, filter_gradient(s, uncropped, x, &window, op.groups)?, op.groups),
        _ => bias_gradient(s, g),
    })
}

pub fn pool(s: &Step, op: &Pool, g: ValueId) -> Result<Gradients> {
    let layout = op.window.layout;
    let window = Window { layout: CHANNELS_LAST, ..op.window.clone() };
    if op.kind != Pooling::Max && (op.ceil || window.padding != window.no_padding()) {
        return s.through_decomposition(&|x| decompose::pool_after_pad(s, op, x[0], &s.dims(g)));
    }
    let x = change_layout(s, s.operands[0], layout, CHANNELS_LAST)?;
    let g = change_layout(s, g, layout, CHANNELS_LAST)?;
    let sums = if op.kind == Pooling::Max {
        max_pool(s, x, g, &window, op.ceil)?
    } else {
        let taps: i64 = window.kernel.iter().product();
        spread_over_windows(s, s.div(g, taps as f64)?, &window, spatial_dims(s, x))?
    };
    Ok(vec![Some(change_layout(s, sums, CHANNELS_LAST, layout)?)])
}

/// Adds each element of `g` to the largest pixel of `x` under its window.
fn max_pool(s: &Step, x: ValueId, g: ValueId, window: &Window, ceil: bool) -> Result<ValueId> {
    let dims = s.dims(g);
    let flat_dims = vec![dims[0].clone(), Dim::product(&spatial_dims(s, g)), dims[dims.len() - 1].clone()];
    let largest = s.reshape(s.largest_pixels(x, window, ceil)?, flat_dims.clone())?;
    // Where a NaN hides the largest, the last pixel stands in.
    let pixels = Dim::product(&spatial_dims(s, x));
    let largest = s.min(largest, s.sizes(s.dtype(largest), &[], vec![&pixels - 1])?)?;
    let sums = scatter_add_elements(s, s.reshape(g, flat_dims)?, largest, 1, &pixels)?;
    s.reshape(sums, s.dims(x))
}

/// Adds each element of `g` to all the pixels under its window.
fn spread_over_windows(b: &Builder, g: ValueId, window: &Window, sizes: Vec<Dim>) -> Result<ValueId> {
    let is_tiling = |axis: usize| window.kernel[axis] == window.strides[axis] || b.dims(g)[axis + 1].is(1);
    if (0..sizes.len()).all(|axis| window.dilations[axis] == 1 && is_tiling(axis)) {
        return repeat_pixels(b, g, &window.kernel, &sizes);
    }
    let Some(groups) = b.dims(g)[sizes.len() + 1].known() else { unsupported!("its channels must be fixed") };
    let filter_dims = window.kernel.iter().chain(&[1, groups]).map(|&size| size.into()).collect();
    let ones = b.filled(b.dtype(g), 1.0, filter_dims)?;
    let op = ConvTranspose { window: unpadded(window), groups, crop: vec![Dim::ZERO; sizes.len()], sizes };
    transposed_conv(b, g, ones, op)
}

/// Repeats each pixel into a block of the size `kernel`, and cuts or pads the image to `sizes`.
fn repeat_pixels(b: &Builder, mut g: ValueId, kernel: &[i64], sizes: &[Dim]) -> Result<ValueId> {
    for (axis, (size, &times)) in (1..).zip(sizes.iter().zip(kernel)) {
        let mut dims = b.dims(g);
        let split = |times: i64| vec![Dim::product(&dims[..=axis]), times.into(), Dim::product(&dims[axis + 1..])];
        let repeated = b.broadcast_to(b.reshape(g, split(1))?, split(times))?;
        dims[axis] = &dims[axis] * times;
        g = b.fit(b.reshape(repeated, dims)?, axis, size)?;
    }
    Ok(g)
}
