//! Lowering and shape rules for the ops that TensorFlow and TFLite define alike.

use tensorlathe_builder::clamped_range;
use tensorlathe_format::lower::{Cx, only};
use tensorlathe_ir::prim::{
    ConvTranspose, Coordinates, CumSum, GatherNd, Interpolation, PadMode, Padding, Reduction, Resize, ResizeAxis,
    Rounding, SliceAxis, Tile, Window,
};
use tensorlathe_ir::{DType, Dim, Error, Result, Type, ValueId, list};

pub fn shape(c: &Cx, x: ValueId, dtype: DType) -> Result<ValueId> {
    c.sizes(dtype, &[c.rank(x)], c.dims(x))
}

pub fn rank(c: &Cx) -> Result<ValueId> {
    c.scalar(DType::I32, c.rank(c.x()?) as f64)
}

pub fn zeros_like(c: &Cx) -> Result<ValueId> {
    c.filled(c.dtype(c.x()?), 0.0, c.dims(c.x()?))
}

pub fn fill(c: &Cx) -> Result<ValueId> {
    c.broadcast_to(c.reshape(c.arg(1)?, vec![])?, c.sizes_at(0)?)
}

pub fn broadcast_to(c: &Cx) -> Result<ValueId> {
    c.broadcast_to(c.x()?, c.sizes_at(1)?)
}

/// The shape that two shapes broadcast to. Adding a stand-in of each works it out.
pub fn broadcast_args(c: &Cx) -> Result<ValueId> {
    let stand_in = |position| Ok::<_, Error>(c.opaque(Type::new(DType::F32, c.sizes_at(position)?)));
    shape(c, c.add(stand_in(0)?, stand_in(1)?)?, c.dtype(c.x()?))
}

pub fn expand_dims(c: &Cx) -> Result<ValueId> {
    c.unsqueeze(c.x()?, &[c.int_at(1)?])
}

pub fn squeeze(c: &Cx) -> Result<ValueId> {
    c.squeeze_some_or_all(c.x()?, &c.ints("squeeze_dims")?.unwrap_or_default())
}

pub fn transpose(c: &Cx) -> Result<ValueId> {
    c.transpose_by(c.x()?, &c.ints_at(1)?)
}

pub fn tile(c: &Cx) -> Result<ValueId> {
    c.emit(Tile { repeats: c.sizes_at(1)? }, &[c.x()?])
}

pub fn reverse(c: &Cx) -> Result<ValueId> {
    c.reverse(c.x()?, &c.axis_set(c.x()?, &c.ints_at(1)?)?)
}

pub fn gather(c: &Cx, axis: i64) -> Result<ValueId> {
    let x = c.x()?;
    let indices = c.arg(1)?;
    let batch_rank = c.int("batch_dims", 0)?;
    let batch_rank = if batch_rank < 0 { c.axis(indices, batch_rank)? } else { batch_rank as usize };
    c.gather(x, indices, c.axis(x, axis)?, batch_rank)
}

pub fn gather_nd(c: &Cx) -> Result<ValueId> {
    c.emit(GatherNd {}, &[c.x()?, c.arg(1)?])
}

pub fn one_hot(c: &Cx, default_axis: i64) -> Result<ValueId> {
    c.one_hot(c.x()?, only(c.sizes_at(1)?)?, c.int("axis", default_axis)?, [c.arg(2)?, c.arg(3)?])
}

/// The older select, in which a vector of conditions picks along the first axis. Its operands do not broadcast.
pub fn select_rows(c: &Cx) -> Result<ValueId> {
    let condition = c.x()?;
    let if_true = c.arg(1)?;
    let if_false = c.arg(2)?;
    let rank = c.rank(if_true).max(c.rank(condition));
    let selected = c.select(c.lay_along(condition, 0, rank)?, if_true, if_false)?;
    // So where the result's size is the broadcast of free ones, it is the condition's.
    let mut dims = c.dims(selected);
    for (size, condition_size) in dims.iter_mut().zip(c.dims(condition)) {
        if size.has_broadcast() && !condition_size.is(1) {
            *size = condition_size;
        }
    }
    c.reshape(selected, dims)
}

pub fn squared_difference(c: &Cx) -> Result<ValueId> {
    c.square(c.sub(c.x()?, c.arg(1)?)?)
}

pub fn reduce(c: &Cx, kind: Reduction) -> Result<ValueId> {
    c.reduce(kind, c.x()?, &c.ints_at(1)?, c.flag("keep_dims")?)
}

pub fn cumsum(c: &Cx) -> Result<ValueId> {
    let axis = c.axis(c.x()?, c.int_at(1)?)?;
    c.emit(CumSum { axis, exclusive: c.flag("exclusive")?, reverse: c.flag("reverse")? }, &[c.x()?])
}

/// Cuts the second input into equal parts, along the axis that the first names.
pub fn split(c: &Cx) -> Result<Vec<ValueId>> {
    c.split_evenly(c.arg(1)?, c.axis(c.arg(1)?, c.int_at(0)?)?, c.node.outputs.len())
}

pub fn split_by_sizes(c: &Cx) -> Result<Vec<ValueId>> {
    c.split(c.x()?, c.axis(c.x()?, c.int_at(2)?)?, &c.values_at(1)?)
}

pub fn unpack(c: &Cx) -> Result<Vec<ValueId>> {
    c.unstack(c.x()?, c.int("axis", 0)?, c.node.outputs.len())
}

/// Elements before and after each axis.
type Margins = Vec<(Dim, Dim)>;

fn margins_of(values: Vec<Dim>) -> Margins {
    values.chunks_exact(2).map(|pair| (pair[0].clone(), pair[1].clone())).collect()
}

pub fn pad(c: &Cx) -> Result<ValueId> {
    c.pad(c.x()?, margins_of(c.sizes_at(1)?), PadMode::Constant, c.optional(2))
}

pub fn mirror_pad(c: &Cx) -> Result<ValueId> {
    let mode = if c.text("mode", "REFLECT")? == "REFLECT" { PadMode::Reflect } else { PadMode::Symmetric };
    c.pad(c.x()?, margins_of(c.sizes_at(1)?), mode, None)
}

/// A start and a size for each axis. The size -1 takes the rest of the axis.
pub fn slice(c: &Cx) -> Result<ValueId> {
    let dims = c.dims(c.x()?);
    let starts = c.sizes_at(1)?;
    let sizes = c.values_at(2)?;
    ensure!(
        starts.len() == dims.len() && sizes.len() == dims.len(),
        "needs a start and a size for each of {} axes",
        dims.len()
    );
    let range = |((start, size), length): ((Dim, Dim), Dim)| {
        // This is 1 or 0, so that a size which is only known at run time may be the -1 too.
        let takes_rest = if size.may_be_marker() { size.is_equal(-1) } else { Dim::ZERO };
        SliceAxis { size: size + takes_rest * (length - &start + 1), start, step: 1 }
    };
    c.slice(c.x()?, starts.into_iter().zip(sizes).zip(dims).map(range).enumerate())
}

pub fn strided_slice(c: &Cx) -> Result<ValueId> {
    strided_slice_of(c, c.x()?)
}

/// The attributes of a strided slice that have a bit for each entry of its begins, ends and strides.
struct SliceMasks {
    /// The entry's begin is ignored.
    begin: i64,
    /// The entry's end is ignored.
    end: i64,
    /// The entry stands for all the axes that no other entry takes.
    ellipsis: i64,
    /// The entry takes no axis, and adds one of length 1.
    new_axis: i64,
    /// The entry picks one element, and its axis is dropped.
    shrink_axis: i64,
}

impl SliceMasks {
    fn of(c: &Cx) -> Self {
        let mask = |name| c.int(name, 0).unwrap_or(0);
        Self {
            begin: mask("begin_mask"),
            end: mask("end_mask"),
            ellipsis: mask("ellipsis_mask"),
            new_axis: mask("new_axis_mask"),
            shrink_axis: mask("shrink_axis_mask"),
        }
    }
}

fn has_bit(mask: i64, entry: usize) -> bool {
    mask >> entry & 1 == 1
}

/// Slices `x` as the op would slice its first input.
///
/// See <https://www.tensorflow.org/api_docs/python/tf/raw_ops/StridedSlice>.
pub(crate) fn strided_slice_of(c: &Cx, x: ValueId) -> Result<ValueId> {
    let begins = c.values_at(1)?;
    let mut ends = c.values_at(2)?;
    let steps = c.ints_at(3)?;
    let count = begins.len();
    let fits_masks = count < i64::BITS as usize;
    ensure!(count == ends.len() && count == steps.len() && fits_masks, "begin, end and strides differ in length");
    // TFLite can give each end relative to its begin.
    if c.flag("offset")? {
        ends = ends.iter().zip(&begins).map(|(end, begin)| end + begin).collect();
    }
    let masks = SliceMasks::of(c);
    let dims = c.dims(x);
    // There is a range for each axis of `x` that the entries so far have taken.
    let mut ranges = Vec::<SliceAxis>::new();
    let mut result_dims = Vec::new();
    for entry in 0..count {
        if has_bit(masks.ellipsis, entry) {
            let taken_later = (entry + 1..count).filter(|&later| !has_bit(masks.new_axis, later)).count();
            let skipped = dims.get(ranges.len()..dims.len().saturating_sub(taken_later)).unwrap_or_default();
            ranges.extend(skipped.iter().map(SliceAxis::whole));
            result_dims.extend_from_slice(skipped);
            continue;
        }
        if has_bit(masks.new_axis, entry) {
            result_dims.push(Dim::ONE);
            continue;
        }
        let Some(length) = dims.get(ranges.len()) else { bail!("slices more axes than {} has", c.ty(x)) };
        let begin = (!has_bit(masks.begin, entry)).then_some(&begins[entry]);
        if has_bit(masks.shrink_axis, entry) {
            // A negative begin counts from the end.
            let start = begin.map_or(Dim::ZERO, |begin| begin + begin.is_less(0) * length);
            ranges.push(SliceAxis { start, size: Dim::ONE, step: 1 });
        } else {
            let end = (!has_bit(masks.end, entry)).then_some(&ends[entry]);
            let range = clamped_range(length, begin, end, steps[entry])?;
            result_dims.push(range.size.clone());
            ranges.push(range);
        }
    }
    result_dims.extend_from_slice(&dims[ranges.len()..]);
    c.reshape(c.slice(x, ranges.into_iter().enumerate())?, result_dims)
}

/// The block sizes and the pads or crops of a move between space and batch.
fn blocks_and_margins(c: &Cx) -> Result<(Vec<i64>, Margins)> {
    let blocks = c.ints_at(1)?;
    let margins = margins_of(c.sizes_at(2)?);
    let fits = blocks.len() == margins.len() && blocks.len() < c.rank(c.x()?) && blocks.iter().all(|&block| block > 0);
    ensure!(fits, "the blocks {} do not fit {}", list(&blocks), c.ty(c.x()?));
    Ok((blocks, margins))
}

/// See <https://www.tensorflow.org/api_docs/python/tf/raw_ops/SpaceToBatchND>.
pub fn space_to_batch(c: &Cx) -> Result<ValueId> {
    let (blocks, mut pads) = blocks_and_margins(c)?;
    let spatial_rank = blocks.len();
    pads.insert(0, (Dim::ZERO, Dim::ZERO));
    pads.resize(c.rank(c.x()?), (Dim::ZERO, Dim::ZERO));
    let padded = c.pad(c.x()?, pads, PadMode::Constant, None)?;
    let dims = c.dims(padded);
    let space: Vec<Dim> = dims[1..].iter().zip(&blocks).map(|(size, &block)| size / block).collect();
    let rest = &dims[spatial_rank + 1..];

    // From [batch, position, block, position, block…, rest] to [blocks…, batch, positions…, rest].
    let split_dims: Vec<Dim> =
        space.iter().zip(&blocks).flat_map(|(size, &block)| [size.clone(), block.into()]).collect();
    let split = c.reshape(padded, [&dims[..1], &split_dims, &[Dim::product(rest)]].concat())?;
    let block_axes = (1..=spatial_rank).map(|axis| 2 * axis);
    let position_and_rest_axes = (0..=spatial_rank).map(|axis| 2 * axis + 1);
    let permutation: Vec<usize> = block_axes.chain([0]).chain(position_and_rest_axes).collect();
    let batch = blocks.iter().fold(dims[0].clone(), |batch, &block| batch * block);
    c.reshape(c.transpose(split, &permutation)?, [&[batch], &space[..], rest].concat())
}

/// See <https://www.tensorflow.org/api_docs/python/tf/raw_ops/BatchToSpaceND>.
pub fn batch_to_space(c: &Cx) -> Result<ValueId> {
    let (blocks, crops) = blocks_and_margins(c)?;
    let dims = c.dims(c.x()?);
    let spatial_rank = blocks.len();
    let blocks: Vec<Dim> = blocks.into_iter().map(Dim::from).collect();
    let batch = [&dims[0] / Dim::product(&blocks)];
    let rest = &dims[spatial_rank + 1..];

    // From [blocks…, batch, positions…, rest] to [batch, position, block, position, block…, rest].
    let split = c.reshape(c.x()?, [&blocks, &batch[..], &dims[1..=spatial_rank], &[Dim::product(rest)]].concat())?;
    let interleaved = (0..spatial_rank).flat_map(|axis| [spatial_rank + 1 + axis, axis]);
    let permutation: Vec<usize> = [spatial_rank].into_iter().chain(interleaved).chain([2 * spatial_rank + 1]).collect();
    let space: Vec<Dim> = dims[1..].iter().zip(&blocks).map(|(size, block)| size * block).collect();
    let merged = c.reshape(c.transpose(split, &permutation)?, [&batch, &space[..], rest].concat())?;

    let cropped = |(length, (before, after)): (Dim, (Dim, Dim))| SliceAxis {
        size: length - &before - after,
        start: before,
        step: 1,
    };
    c.slice(merged, (1..).zip(space.into_iter().zip(crops).map(cropped)))
}

/// Resizes the height and the width of a batch of images to the sizes in the second input.
pub fn resize(c: &Cx, x: ValueId, interpolation: Interpolation) -> Result<ValueId> {
    let aligns_corners = c.flag("align_corners")?;
    let has_half_pixel_centers = c.flag("half_pixel_centers")?;
    ensure!(!(aligns_corners && has_half_pixel_centers), "align_corners and half_pixel_centers exclude each other");
    let (interpolation, coordinates) = match interpolation {
        Interpolation::Nearest(_) if aligns_corners => {
            (Interpolation::Nearest(Rounding::HalfUp), Coordinates::AlignCorners)
        }
        Interpolation::Nearest(_) if has_half_pixel_centers => (interpolation, Coordinates::Centers),
        _ if aligns_corners => (interpolation, Coordinates::AlignCorners),
        _ if has_half_pixel_centers => (interpolation, Coordinates::HalfPixel),
        _ => (interpolation, Coordinates::Asymmetric),
    };
    let dims = c.dims(x);
    let sizes = c.sizes_at(1)?;
    ensure!(dims.len() == 4 && sizes.len() == 2, "cannot resize {} to {}", c.ty(x), list(&sizes));
    let changed = (1..).zip(sizes).filter(|(axis, size)| dims[*axis] != *size);
    let axes = changed.map(|(axis, size)| ResizeAxis { axis, size, scale: None }).collect();
    c.emit(Resize { axes, interpolation, coordinates, multiplies: true }, &[x])
}

/// The gradient of a convolution with `window` whose input had the spatial `sizes`.
pub fn conv_transpose(window: Window, sizes: Vec<Dim>) -> Result<ConvTranspose> {
    window.validate(sizes.len())?;
    let crop = window.pads(&sizes).into_iter().map(|(before, _)| before).collect();
    Ok(ConvTranspose { window: Window { padding: window.no_padding(), ..window }, groups: 1, crop, sizes })
}

/// `SAME` or `VALID` padding of `count` axes.
pub fn padding(c: &Cx, count: usize) -> Result<Padding> {
    match c.text("padding", "SAME")? {
        "SAME" => Ok(Padding::Same),
        "VALID" => Ok(Padding::Explicit(vec![(0, 0); count])),
        other => bail!("{other} is not a kind of padding"),
    }
}

/// The shape rule of an op whose result has the type of its first input.
pub fn type_of_first_input(c: &Cx) -> Result<Vec<Type>> {
    Ok(vec![c.ty(c.x()?)])
}

/// A while loop. The regions are the condition and the body.
pub fn repeat(c: &Cx) -> Result<Vec<ValueId>> {
    c.repeat_while(&c.raw_args(), &|state| c.read(only(c.region(0, state)?)?), &|state| c.region(1, state))
}
