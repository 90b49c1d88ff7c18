//! Turns a convolution between space-to-batch and batch-to-space, which is how TensorFlow dilates, into a dilated one.

use tensorlathe_ir::prim::{Conv, Layout, PadMode, Padding, Prim, Slice, SliceAxis};
use tensorlathe_ir::{Dim, Graph, Result, ValueId};

use crate::{Rewriter, rewrite};

pub fn run(graph: &Graph) -> Result<Graph> {
    rewrite(graph, |r, node, operands| match &node.op {
        Prim::Transpose(op) => Ok(dilated(r, &op.perm, operands[0])),
        Prim::Slice(op) => Ok(cropped(r, op, operands[0])),
        _ => Ok(None),
    })
}

/// A convolution that has no strides and does not pad, and its operands.
fn plain_conv(r: &Rewriter, x: ValueId) -> Option<(Conv, Vec<ValueId>)> {
    let (Prim::Conv(conv), operands) = r.producer(x)? else { return None };
    let window = &conv.window;
    let space = &r.dims(operands[0])[conv.window.layout.spatial_axes(r.rank(x))];
    let is_plain = window.layout == Layout::ChannelsLast
        && window.strides.iter().all(|&stride| stride == 1)
        && window.pads(space).iter().all(|(before, after)| before.is(0) && after.is(0));
    is_plain.then_some((conv, operands))
}

/// `spread` is `[blocks…, batch, space…, channels]`, and `perm` puts each block after its spatial axis.
fn dilated(r: &Rewriter, perm: &[usize], spread: ValueId) -> Option<ValueId> {
    let count = perm.len().checked_sub(2)? / 2;
    let result = r.before_reshape(spread);
    let back = [count].into_iter().chain((0..count).flat_map(|at| [count + 1 + at, at])).chain([2 * count + 1]);
    let (mut conv, mut operands) = plain_conv(r, result).filter(|_| back.eq(perm.iter().copied()))?;
    let gathered = r.before_reshape(operands[0]);
    let (Prim::Transpose(first), source) = r.producer(gathered)? else { return None };
    if !first.perm.iter().enumerate().all(|(at, &from)| perm.get(from) == Some(&at)) || first.perm.len() != perm.len() {
        return None;
    }

    // A convolution over one axis may have a second, of length 1, before it.
    let extra = conv.window.kernel.len().checked_sub(count)?;
    let outer = &r.dims(gathered)[..=count];
    let batched = |x: ValueId| {
        let dims = r.dims(x);
        (dims[..=count] == *outer)
            .then(|| [&[Dim::product(outer)], &vec![Dim::ONE; extra][..], &dims[count + 1..]].concat())
    };
    if batched(gathered)? != r.dims(operands[0]) || batched(spread)? != r.dims(result) {
        return None;
    }
    let mut dims = r.dims(operands[0]);
    dims[0] = outer[count].clone();
    for (axis, block) in (extra..).zip(&outer[..count]) {
        conv.window.dilations[axis] = conv.window.dilations[axis].checked_mul(block.known()?)?;
        dims[1 + axis] = &dims[1 + axis] * block;
    }
    conv.window.padding = conv.window.no_padding();
    operands[0] = r.reshape(source[0], dims).ok()?;
    r.reshape(r.emit(conv, &operands).ok()?, tensorlathe_ir::prim::permute(&r.dims(spread), perm)).ok()
}

/// Zeros that are added before a convolution only to be cropped after it are not added.
fn cropped(r: &Rewriter, slice: &Slice, x: ValueId) -> Option<ValueId> {
    let (mut conv, mut operands) = r.sole_producer(x).and_then(|_| plain_conv(r, r.before_reshape(x)))?;
    let (Prim::Pad(pad), inner) = r.producer(r.before_reshape(operands[0]))? else { return None };
    let dims = r.dims(inner[0]);
    let extra = r.rank(operands[0]).checked_sub(r.rank(x))?;
    let widened = |dims: &[Dim]| [&dims[..1], &vec![Dim::ONE; extra], &dims[1..]].concat();
    // Both reshapes are those of `dilated`, which round a padded size down to a multiple that it already is.
    let rounded = |(size, &dilation): (&Dim, &i64)| size / dilation * dilation;
    let padded = widened(&r.dims(r.before_reshape(operands[0])));
    let taken = r.dims(operands[0]);
    let steps = [&[1], &conv.window.dilations[..], &[1]].concat();
    let is_same = padded.len() == taken.len() && (padded == taken || padded.iter().zip(&steps).map(rounded).eq(taken));
    let is_kept = |axis: usize| {
        (&pad.pads[axis].0 + &pad.pads[axis].1).is(0) && slice.axes[axis] == SliceAxis::whole(&r.dims(x)[axis])
    };
    let is_zeros = pad.mode == PadMode::Constant && r.splat(inner[1]) == Some(0.0);
    let is_spatial = widened(&r.dims(x)) == r.dims(r.before_reshape(x)) && is_kept(0) && is_kept(dims.len() - 1);
    if !(is_same && is_zeros && is_spatial) {
        return None;
    }
    let margins = |axis: usize| {
        let range = &slice.axes[axis];
        let extent = conv.window.extent(extra + axis - 1);
        let before = (&pad.pads[axis].0 - &range.start).known()?;
        let after = (&range.size + (extent - 1 - before) - &dims[axis]).known()?;
        (range.step == 1 && before >= 0 && after >= 0).then_some((before, after))
    };
    let pads = std::iter::repeat_n(Some((0, 0)), extra).chain((1..dims.len() - 1).map(margins));
    conv.window.padding = Padding::Explicit(pads.collect::<Option<_>>()?);
    operands[0] = r.reshape(inner[0], widened(&dims)).ok()?;
    r.reshape(r.emit(conv, &operands).ok()?, slice.axes.iter().map(|range| range.size.clone()).collect()).ok()
}
