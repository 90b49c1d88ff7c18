//! Turns a convolution between space-to-batch and batch-to-space, which is how TensorFlow dilates, into a dilated one.
//!
//! Space-to-batch is lowered to a pad, a reshape, a transpose and a reshape, and batch-to-space to a reshape, a
//! transpose, a reshape and a slice. One rule removes the two transposes, and another then the pad and the slice.
//!
//! <https://www.tensorflow.org/api_docs/python/tf/raw_ops/SpaceToBatchND>

use tensorlathe_ir::prim::{Conv, Layout, Padding, Prim, Slice, SliceAxis, permute};
use tensorlathe_ir::{Dim, Graph, Result, ValueId};

use crate::rewriting::{FoldedOrigin, Matcher, Rewriter, rewrite_products};

pub fn run(graph: &Graph) -> Result<Graph> {
    with_origin(graph, FoldedOrigin::LastOp)
}

pub(crate) fn with_origin(graph: &Graph, folded_origin: FoldedOrigin) -> Result<Graph> {
    rewrite_products(graph, folded_origin, |r, node, operands| match &node.op {
        Prim::Transpose(transpose) => Ok(fuse_transposes(r, &transpose.perm, operands[0])),
        Prim::Slice(slice) => Ok(fuse_pad_and_crop(r, slice, operands[0])),
        _ => Ok(None),
    })
}

/// A convolution with its channels last that has no strides and does not pad, and its operands.
fn match_plain_conv(r: &Rewriter, x: ValueId) -> Option<(Conv, Vec<ValueId>)> {
    let (Prim::Conv(conv), operands) = r.producer(x)? else { return None };
    let window = &conv.window;
    let spatial_dims = &r.dims(operands[0])[window.layout.spatial_axes(r.rank(x))];
    let is_plain = window.layout == Layout::ChannelsLast
        && window.strides.iter().all(|&stride| stride == 1)
        && window.pads(spatial_dims).iter().all(|(before, after)| before.is(0) && after.is(0));
    is_plain.then_some((conv, operands))
}

/// The permutation of `[blocks…, batch, space…, channels]` that puts each block after its spatial axis.
fn batch_to_space_permutation(spatial_rank: usize) -> Vec<usize> {
    let batch_axis = spatial_rank;
    let mut permutation = vec![batch_axis];
    for block_axis in 0..spatial_rank {
        permutation.extend([batch_axis + 1 + block_axis, block_axis]);
    }
    permutation.push(2 * spatial_rank + 1);
    permutation
}

fn are_inverses(first: &[usize], second: &[usize]) -> bool {
    first.len() == second.len() && first.iter().enumerate().all(|(axis, &source)| second.get(source) == Some(&axis))
}

/// `dims` with `count` axes of length 1 after the first. A convolution over one axis may be done as one over two.
fn with_unit_axes(dims: &[Dim], count: usize) -> Vec<Dim> {
    [&dims[..1], &vec![Dim::ONE; count], &dims[1..]].concat()
}

/// Replaces the transpose of batch-to-space. Its operand `output_blocks` is `[blocks…, batch, space…, channels]`.
fn fuse_transposes(r: &Rewriter, permutation: &[usize], output_blocks: ValueId) -> Option<ValueId> {
    let spatial_rank = permutation.len().checked_sub(2)? / 2;
    let conv_output = r.before_reshape(output_blocks);
    let (mut conv, mut operands) = match_plain_conv(r, conv_output)?;
    let conv_input = operands[0];
    let input_blocks = r.before_reshape(conv_input);
    let (Prim::Transpose(space_to_batch), image) = r.producer(input_blocks)? else { return None };
    if permutation != batch_to_space_permutation(spatial_rank) || !are_inverses(&space_to_batch.perm, permutation) {
        return None;
    }

    // The reshapes around the convolution must do no more than merge the blocks into the batch, and part them again.
    let unit_axis_count = conv.window.kernel.len().checked_sub(spatial_rank)?;
    let blocks_and_batch = &r.dims(input_blocks)[..=spatial_rank];
    let is_merged_into = |blocks: ValueId, merged: ValueId| {
        let dims = r.dims(blocks);
        let (leading, trailing) = dims.split_at(spatial_rank + 1);
        let merged_dims = [&[Dim::product(leading)], trailing].concat();
        leading == blocks_and_batch && with_unit_axes(&merged_dims, unit_axis_count) == r.dims(merged)
    };
    if !is_merged_into(input_blocks, conv_input) || !is_merged_into(output_blocks, conv_output) {
        return None;
    }

    let (batch, blocks) = blocks_and_batch.split_last()?;
    let mut image_dims = r.dims(conv_input);
    image_dims[0] = batch.clone();
    for (axis, block) in (unit_axis_count..).zip(blocks) {
        conv.window.dilations[axis] = conv.window.dilations[axis].checked_mul(block.known()?)?;
        image_dims[1 + axis] = &image_dims[1 + axis] * block;
    }
    conv.window.padding = conv.window.no_padding();
    operands[0] = r.reshape(image[0], image_dims).ok()?;
    let dilated = r.emit(conv, &operands).ok()?;
    r.reshape(dilated, permute(&r.dims(output_blocks), permutation)).ok()
}

/// Replaces the slice of `x` that ends batch-to-space. Zeros that are added before a convolution only to be cropped
/// after it are not added, and the others become the convolution's padding.
fn fuse_pad_and_crop(r: &Rewriter, crop: &Slice, x: ValueId) -> Option<ValueId> {
    if !r.has_one_use(x) {
        return None;
    }
    let conv_output = r.before_reshape(x);
    let (mut conv, mut operands) = match_plain_conv(r, conv_output)?;
    let conv_input = operands[0];
    let padded = r.before_reshape(conv_input);
    let (pad, image) = r.match_zero_pad(padded)?;
    let image_dims = r.dims(image);
    let channel_axis = image_dims.len().checked_sub(1)?;

    // Both reshapes must be those that `fuse_transposes` leaves.
    let unit_axis_count = r.rank(conv_input).checked_sub(r.rank(x))?;
    let padded_dims = with_unit_axes(&r.dims(padded), unit_axis_count);
    let keeps_input = is_same_up_to_rounding(&padded_dims, &r.dims(conv_input), &conv.window.dilations);
    let keeps_output = with_unit_axes(&r.dims(x), unit_axis_count) == r.dims(conv_output);
    let is_untouched = |axis: usize| {
        let (before, after) = &pad.pads[axis];
        (before + after).is(0) && crop.axes[axis] == SliceAxis::whole(&r.dims(x)[axis])
    };
    if !(keeps_input && keeps_output && is_untouched(0) && is_untouched(channel_axis)) {
        return None;
    }

    let mut pads = vec![(0, 0); unit_axis_count];
    for (axis, image_size) in image_dims.iter().enumerate().take(channel_axis).skip(1) {
        let kept = &crop.axes[axis];
        let (padded_before, _) = &pad.pads[axis];
        let extent = conv.window.extent(unit_axis_count + axis - 1);
        let before = (padded_before - &kept.start).known()?;
        let after = (&kept.size + (extent - 1 - before) - image_size).known()?;
        if kept.step != 1 || before < 0 || after < 0 {
            return None;
        }
        pads.push((before, after));
    }
    conv.window.padding = Padding::Explicit(pads);
    operands[0] = r.reshape(image, with_unit_axes(&image_dims, unit_axis_count)).ok()?;
    let convolved = r.emit(conv, &operands).ok()?;
    r.reshape(convolved, crop.axes.iter().map(|kept| kept.size.clone()).collect()).ok()
}

/// Whether a convolution's input has the padded sizes. Each of its spatial sizes may be written as rounded down to a
/// multiple of the dilation, which it already is.
fn is_same_up_to_rounding(padded_dims: &[Dim], input_dims: &[Dim], dilations: &[i64]) -> bool {
    let multiples = [&[1], dilations, &[1]].concat();
    let rounded_dims = padded_dims.iter().zip(multiples).map(|(size, multiple)| size / multiple * multiple);
    padded_dims.len() == input_dims.len() && (padded_dims == input_dims || rounded_dims.eq(input_dims.iter().cloned()))
}
