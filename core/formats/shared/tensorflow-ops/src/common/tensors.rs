//! Lowering and shape rules for the ops that TensorFlow and TFLite define alike.

use tensorlathe_builder::clamped_range;
use tensorlathe_format::lower::{Cx, only};
use tensorlathe_ir::prim::{
    ConvTranspose, Coordinates, CumSum, GatherNd, Interpolation, PadMode, Padding, Reduction, Resize, ResizeAxis,
    Rounding, SliceAxis, Tile, Window,
};
use tensorlathe_ir::{DType, Dim, Result, Type, ValueId, list};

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

pub fn broadcast_args(c: &Cx) -> Result<ValueId> {
    let shaped = |position| Ok::<_, tensorlathe_ir::Error>(c.opaque(Type::new(DType::F32, c.sizes_at(position)?)));
    shape(c, c.add(shaped(0)?, shaped(1)?)?, c.dtype(c.x()?))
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
    let batch = c.int("batch_dims", 0)?;
    let batch = if batch < 0 { c.axis(indices, batch)? } else { batch as usize };
    c.gather(x, indices, c.axis(x, axis)?, batch)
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
    let a = c.arg(1)?;
    let b = c.arg(2)?;
    let picked = c.select(c.lay_along(condition, 0, c.rank(a).max(c.rank(condition)))?, a, b)?;
    let mut dims = c.dims(picked);
    for (size, own) in dims.iter_mut().zip(c.dims(condition)).filter(|(size, own)| size.has_broadcast() && !own.is(1)) {
        *size = own;
    }
    c.reshape(picked, dims)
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

fn pairs(values: Vec<Dim>) -> Margins {
    values.chunks_exact(2).map(|pair| (pair[0].clone(), pair[1].clone())).collect()
}

pub fn pad(c: &Cx) -> Result<ValueId> {
    c.pad(c.x()?, pairs(c.sizes_at(1)?), PadMode::Constant, c.optional(2))
}

pub fn mirror_pad(c: &Cx) -> Result<ValueId> {
    let mode = if c.text("mode", "REFLECT")? == "REFLECT" { PadMode::Reflect } else { PadMode::Symmetric };
    c.pad(c.x()?, pairs(c.sizes_at(1)?), mode, None)
}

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
        let takes_rest = if size.may_be_marker() { size.is_equal(-1) } else { Dim::ZERO };
        SliceAxis { size: size + takes_rest * (length - &start + 1), start, step: 1 }
    };
    c.slice(c.x()?, starts.into_iter().zip(sizes).zip(dims).map(range).enumerate())
}

pub fn strided_slice(c: &Cx) -> Result<ValueId> {
    strided_slice_of(c, c.x()?)
}

pub fn strided_slice_of(c: &Cx, x: ValueId) -> Result<ValueId> {
    let begins = c.values_at(1)?;
    let mut ends = c.values_at(2)?;
    let steps = c.ints_at(3)?;
    let dims = c.dims(x);
    let count = begins.len();
    ensure!(count == ends.len() && count == steps.len() && count < 64, "begin, end and strides differ in length");
    if c.flag("offset")? {
        ends = ends.iter().zip(&begins).map(|(end, begin)| end + begin).collect();
    }
    let masks =
        ["begin_mask", "end_mask", "ellipsis_mask", "new_axis_mask", "shrink_axis_mask"].map(|name| c.int(name, 0));
    let [open_begin, open_end, ellipsis, new_axis, shrink] =
        masks.map(|mask| move |at: usize| mask.clone().is_ok_and(|mask| mask >> at & 1 == 1));
    let mut ranges = Vec::<SliceAxis>::new();
    let mut result = Vec::new();
    for at in 0..count {
        if ellipsis(at) {
            let later = (at + 1..count).filter(|&at| !new_axis(at)).count();
            let skipped = dims.get(ranges.len()..dims.len().saturating_sub(later)).unwrap_or_default();
            ranges.extend(skipped.iter().map(SliceAxis::whole));
            result.extend_from_slice(skipped);
        } else if new_axis(at) {
            result.push(Dim::ONE);
        } else {
            let Some(length) = dims.get(ranges.len()) else { bail!("slices more axes than {} has", c.ty(x)) };
            let begin = &begins[at];
            if shrink(at) {
                let start = if open_begin(at) { Dim::ZERO } else { begin + begin.is_less(0) * length };
                ranges.push(SliceAxis { start, size: Dim::ONE, step: 1 });
            } else {
                let range = clamped_range(
                    length,
                    (!open_begin(at)).then_some(begin),
                    (!open_end(at)).then_some(&ends[at]),
                    steps[at],
                )?;
                result.push(range.size.clone());
                ranges.push(range);
            }
        }
    }
    result.extend_from_slice(&dims[ranges.len()..]);
    c.reshape(c.slice(x, ranges.into_iter().enumerate())?, result)
}

/// The block sizes and the pads or crops of a move between space and batch.
fn blocks(c: &Cx) -> Result<(Vec<i64>, Margins)> {
    let blocks = c.ints_at(1)?;
    let margins = pairs(c.sizes_at(2)?);
    let fits = blocks.len() == margins.len() && blocks.len() < c.rank(c.x()?) && blocks.iter().all(|&block| block > 0);
    ensure!(fits, "the blocks {} do not fit {}", list(&blocks), c.ty(c.x()?));
    Ok((blocks, margins))
}

pub fn space_to_batch(c: &Cx) -> Result<ValueId> {
    let (blocks, mut pads) = blocks(c)?;
    let count = blocks.len();
    pads.insert(0, (Dim::ZERO, Dim::ZERO));
    pads.resize(c.rank(c.x()?), (Dim::ZERO, Dim::ZERO));
    let padded = c.pad(c.x()?, pads, PadMode::Constant, None)?;
    let dims = c.dims(padded);
    let outer: Vec<Dim> = dims[1..].iter().zip(&blocks).map(|(n, &block)| n / block).collect();
    let rest = &dims[count + 1..];
    let split: Vec<Dim> = outer.iter().zip(&blocks).flat_map(|(n, &block)| [n.clone(), block.into()]).collect();
    let spread = c.reshape(padded, [&dims[..1], &split, &[Dim::product(rest)]].concat())?;
    let perm = (1..=count).map(|at| 2 * at).chain([0]).chain((0..=count).map(|at| 2 * at + 1));
    let batch = blocks.iter().fold(dims[0].clone(), |batch, &block| batch * block);
    c.reshape(c.transpose(spread, &perm.collect::<Vec<_>>())?, [&[batch], &outer[..], rest].concat())
}

pub fn batch_to_space(c: &Cx) -> Result<ValueId> {
    let (blocks, crops) = blocks(c)?;
    let dims = c.dims(c.x()?);
    let count = blocks.len();
    let blocks: Vec<Dim> = blocks.into_iter().map(Dim::from).collect();
    let batch = [&dims[0] / Dim::product(&blocks)];
    let rest = &dims[count + 1..];
    let spread = c.reshape(c.x()?, [&blocks, &batch[..], &dims[1..=count], &[Dim::product(rest)]].concat())?;
    let perm = [count].into_iter().chain((0..count).flat_map(|at| [count + 1 + at, at])).chain([2 * count + 1]);
    let space: Vec<Dim> = dims[1..].iter().zip(&blocks).map(|(n, block)| n * block).collect();
    let merged = c.reshape(c.transpose(spread, &perm.collect::<Vec<_>>())?, [&batch, &space[..], rest].concat())?;
    let crop = |(length, (start, end)): (Dim, (Dim, Dim))| SliceAxis { size: length - &start - end, start, step: 1 };
    c.slice(merged, (1..).zip(space.into_iter().zip(crops).map(crop)))
}

pub fn resize(c: &Cx, x: ValueId, interpolation: Interpolation) -> Result<ValueId> {
    let corners = c.flag("align_corners")?;
    let centers = c.flag("half_pixel_centers")?;
    ensure!(!(corners && centers), "align_corners and half_pixel_centers exclude each other");
    let (interpolation, coordinates) = match interpolation {
        Interpolation::Nearest(_) if corners => (Interpolation::Nearest(Rounding::HalfUp), Coordinates::AlignCorners),
        Interpolation::Nearest(_) if centers => (interpolation, Coordinates::Centers),
        _ if corners => (interpolation, Coordinates::AlignCorners),
        _ if centers => (interpolation, Coordinates::HalfPixel),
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

pub fn first_type(c: &Cx) -> Result<Vec<Type>> {
    Ok(vec![c.ty(c.x()?)])
}

/// The regions are the condition and the body.
pub fn repeat(c: &Cx) -> Result<Vec<ValueId>> {
    c.repeat_while(&c.passed(), &|state| c.read(only(c.region(0, state)?)?), &|state| c.region(1, state))
}
