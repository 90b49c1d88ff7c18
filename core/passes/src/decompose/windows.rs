//! Takes the padding or the cropping out of convolutions and poolings, for targets that cannot express it.

use tensorlathe_builder::Builder;
use tensorlathe_ir::prim::{Conv, ConvTranspose, Layout, PadMode, Pool, Pooling, Window};
use tensorlathe_ir::{Dim, Result, ValueId};

/// How much is added before and after each spatial axis.
type Pads = Vec<(Dim, Dim)>;

/// The sizes of the spatial axes of `x`.
pub fn spatial_dims(b: &Builder, window: &Window, x: ValueId) -> Vec<Dim> {
    b.dims(x)[window.layout.spatial_axes(b.rank(x))].to_vec()
}

fn pad_spatial_axes(b: &Builder, layout: Layout, x: ValueId, pads: Pads, fill: f64) -> Result<ValueId> {
    let no_padding = (Dim::ZERO, Dim::ZERO);
    let pads = layout.join(no_padding.clone(), pads, no_padding);
    b.pad(x, pads, PadMode::Constant, Some(b.scalar(b.dtype(x), fill)?))
}

fn without_padding(window: &Window) -> Window {
    Window { padding: window.no_padding(), ..window.clone() }
}

/// A pad, and a convolution that does not pad.
pub fn conv_after_pad(b: &Builder, conv: &Conv, operands: &[ValueId]) -> Result<ValueId> {
    let window = &conv.window;
    let x = operands[0];
    let padded = pad_spatial_axes(b, window.layout, x, window.pads(&spatial_dims(b, window, x)), 0.0)?;
    b.emit(Conv { window: without_padding(window), ..conv.clone() }, &[&[padded], &operands[1..]].concat())
}

/// A pad, and a pooling that neither pads nor rounds up. `result` is the pooling's shape.
pub fn pool_after_pad(b: &Builder, pool: &Pool, x: ValueId, result: &[Dim]) -> Result<ValueId> {
    let window = &pool.window;
    let layout = window.layout;
    let space = spatial_dims(b, window, x);
    let window_counts = &result[layout.spatial_axes(result.len())];

    // A pooling that rounds its size up lets the last window hang over the end of the padding.
    let mut padded_space = Vec::new();
    let mut overhangs = Pads::new();
    let mut total_pads = Pads::new();
    for (axis, (before, after)) in window.pads(&space).into_iter().enumerate() {
        let covered = (&window_counts[axis] - 1) * window.strides[axis] + window.extent(axis);
        let overhang = if pool.ceil { (covered - &space[axis] - &before - &after).greatest(0) } else { Dim::ZERO };
        padded_space.push(&space[axis] + &before + &after);
        total_pads.push((before, &after + &overhang));
        overhangs.push((Dim::ZERO, overhang));
    }

    let pad_and_pool = |kind: Pooling, x: ValueId, pads: Pads, fill: f64| {
        let padded = pad_spatial_axes(b, layout, x, pads, fill)?;
        b.emit(Pool { kind, window: without_padding(window), ceil: false }, &[padded])
    };
    if pool.kind == Pooling::Max {
        return pad_and_pool(Pooling::Max, x, total_pads, f64::NEG_INFINITY);
    }
    let mean = pad_and_pool(Pooling::Average, x, total_pads.clone(), 0.0)?;

    // That mean counts all the zeros. It is divided by the share of each window that should count.
    let (counted_space, uncounted_pads) = match pool.kind {
        Pooling::Average => (space, total_pads),
        _ => (padded_space, overhangs),
    };
    if uncounted_pads.iter().all(|(before, after)| (before + after).is(0)) {
        return Ok(mean);
    }
    let ones = b.filled(b.dtype(x), 1.0, layout.join(Dim::ONE, counted_space, Dim::ONE))?;
    b.div(mean, pad_and_pool(Pooling::Average, ones, uncounted_pads, 0.0)?)
}

/// An uncropped transposed convolution, then the crop, then the bias.
pub fn conv_transpose_then_crop(b: &Builder, op: &ConvTranspose, operands: &[ValueId]) -> Result<ValueId> {
    let sizes = ConvTranspose::full_sizes(&op.window, &spatial_dims(b, &op.window, operands[0]));
    let uncropped = ConvTranspose { crop: vec![Dim::ZERO; sizes.len()], sizes, ..op.clone() };
    let sums = b.emit(uncropped, &operands[..2])?;
    cropped_and_biased(b, op, sums, operands.get(2).copied())
}

/// The result of `op`, from its uncropped sums. Where the result reaches past those, it has only the bias.
pub fn cropped_and_biased(b: &Builder, op: &ConvTranspose, sums: ValueId, bias: Option<ValueId>) -> Result<ValueId> {
    let layout = op.window.layout;
    let mut missing = Pads::new();
    for (axis, full_size) in spatial_dims(b, &op.window, sums).iter().enumerate() {
        missing.push((Dim::ZERO, (&op.crop[axis] + &op.sizes[axis] - full_size).greatest(0)));
    }
    let mut x = pad_spatial_axes(b, layout, sums, missing, 0.0)?;
    let rank = b.rank(x);
    for (spatial_index, axis) in layout.spatial_axes(rank).enumerate() {
        x = b.narrow(x, axis, &op.crop[spatial_index], &op.sizes[spatial_index])?;
    }
    match bias {
        Some(bias) => b.add(x, b.lay_along(bias, layout.channel_axis(rank), rank)?),
        None => Ok(x),
    }
}
