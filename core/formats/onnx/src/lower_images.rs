//! Lowers ONNX's ops that sample images at computed positions, and those that undo a window.

use tensorlathe_format::lower::{Cx, Rule};
use tensorlathe_ir::prim::{Binary, Layout, PadMode, Reduction, Unary};
use tensorlathe_ir::{DType, Dim, Result, ValueId};

use crate::lower_nn::window;
use crate::lower_tensor::axes_or_leading;

pub const RULES: &[(&str, Rule)] = &[
    ("GridSample com.microsoft.GridSample", grid_sample),
    ("AffineGrid", affine_grid),
    ("RoiAlign", roi_align),
    ("MaxRoiPool", max_roi_pool),
    ("DeformConv", deformable_conv),
    ("Col2Im", col2im),
    ("MaxUnpool", max_unpool),
    ("CenterCropPad", center_crop_pad),
];

/// Positions along one axis, as `int32`, and their weights.
type Taps = Vec<(ValueId, ValueId)>;

/// The weighted sum, over one tap for each spatial axis, of the pixels of channels-last `images`.
fn interpolate(c: &Cx, images: ValueId, chosen: &[ValueId], axes: &[Taps]) -> Result<ValueId> {
    let Some((taps, rest)) = axes.split_first() else { return c.pick(images, chosen) };
    let term = |&(at, weight): &(ValueId, ValueId)| {
        c.mul(interpolate(c, images, &[chosen, &[at]].concat(), rest)?, c.unsqueeze(weight, &[-1])?)
    };
    c.combine(Binary::Add, &taps.iter().map(term).collect::<Result<Vec<_>>>()?)
}

fn grid_taps(c: &Cx, grid: ValueId, length: &Dim) -> Result<Taps> {
    let dtype = c.dtype(grid);
    let corners = c.flag("align_corners")?;
    let last = c.cast(c.float_size(length - 1)?, dtype)?;
    let padding = c.text("padding_mode", "zeros")?;
    let (low, span) = if corners { (0.0, last) } else { (-0.5, c.add(last, 1.0)?) };
    let at = c.add(c.mul(c.mul(c.add(grid, 1.0)?, 0.5)?, span)?, low)?;
    let tap = |at: ValueId, weight: ValueId| {
        let at = match padding {
            "reflection" => {
                let folded = c.binary(Binary::FloorMod, c.sub(at, low)?, c.max(c.mul(span, 2.0)?, 1.0)?)?;
                c.add(c.sub(span, c.unary(Unary::Abs, c.sub(folded, span)?)?)?, low)?
            }
            _ => at,
        };
        let kept = c.clamp(at, 0.0, last)?;
        Ok((
            c.cast(kept, DType::I32)?,
            if padding == "zeros" { c.select(c.equal(kept, at)?, weight, 0.0)? } else { weight },
        ))
    };
    let below = c.unary(Unary::Floor, at)?;
    let part = c.sub(at, below)?;
    match c.text("mode", "linear")? {
        "nearest" => Ok(vec![tap(c.unary(Unary::Round, at)?, c.filled(dtype, 1.0, c.dims(at))?)?]),
        "linear" | "bilinear" => Ok(vec![tap(below, c.sub(1.0, part)?)?, tap(c.add(below, 1.0)?, part)?]),
        "cubic" | "bicubic" => {
            let polynomial = |x, terms: [f64; 4]| {
                terms[1..].iter().try_fold(c.scalar(dtype, terms[0])?, |sum, &term| c.add(c.mul(sum, x)?, term))
            };
            let near = [1.25, -2.25, 0.0, 1.0];
            let far = [-0.75, 3.75, -6.0, 3.0];
            let each = |(offset, terms)| {
                tap(c.add(below, offset)?, polynomial(c.unary(Unary::Abs, c.sub(part, offset)?)?, terms)?)
            };
            [(-1.0, far), (0.0, near), (1.0, near), (2.0, far)].into_iter().map(each).collect()
        }
        other => bail!("{other} is not a mode"),
    }
}

fn grid_sample(c: &Cx) -> Result<ValueId> {
    let x = c.x()?;
    let ty = c.ty(c.x()?);
    let (batch, space, _) = Layout::ChannelsFirst.split(&ty)?;
    let dtype = if ty.dtype == DType::F64 { DType::F64 } else { DType::F32 };
    let last = ty.rank() - 1;
    let coordinates = c.unstack(c.cast(c.arg(1)?, dtype)?, -1, space.len())?;
    let axes = coordinates
        .into_iter()
        .rev()
        .zip(space)
        .map(|(grid, length)| grid_taps(c, grid, length))
        .collect::<Result<Vec<_>>>()?;
    let owners = c.lay_along(c.iota(DType::I32, batch.clone())?, 0, last)?;
    c.cast(c.move_axis(interpolate(c, c.move_axis(c.cast(x, dtype)?, 1, last)?, &[owners], &axes)?, last, 1)?, ty.dtype)
}

fn affine_grid(c: &Cx) -> Result<ValueId> {
    let sizes = c.sizes_at(1)?;
    let dtype = c.dtype(c.x()?);
    let [batch, _, space @ ..] = &sizes[..] else { bail!("it needs the size of a batch of images") };
    let mut columns = Vec::new();
    for (axis, length) in space.iter().enumerate().rev() {
        let steps = c.sub(c.mul(c.iota(DType::F32, length.clone())?, 2.0)?, c.float_size(length - 1)?)?;
        let line = match c.flag("align_corners")? {
            true => c.sub(
                c.mul(c.iota(DType::F32, length.clone())?, c.div(2.0, c.float_size((length - 1).greatest(1))?)?)?,
                1.0,
            )?,
            false => c.div(steps, c.float_size(length)?)?,
        };
        columns.push(c.broadcast_to(c.lay_along(line, axis, space.len())?, space.to_vec())?);
    }
    columns.push(c.filled(DType::F32, 1.0, space.to_vec())?);
    let points = c.reshape(c.cast(c.stack(&columns, -1)?, dtype)?, vec![Dim::product(space), columns.len().into()])?;
    c.reshape(
        c.matmul_transposed((points, false), (c.x()?, true))?,
        [std::slice::from_ref(batch), space, &[space.len().into()]].concat(),
    )
}

/// Every box gets as many samples as the largest needs, and those that it does not need are masked.
fn roi_align(c: &Cx) -> Result<ValueId> {
    let dims = c.dims(c.x()?);
    let ratio = c.int("sampling_ratio", 0)?;
    ensure!(dims.len() == 4 && c.rank(c.arg(1)?) == 2, "needs a batch of images, and boxes");
    if c.text("mode", "avg")? != "avg" {
        unsupported!("runtimes disagree on this op's max mode, so it is not supported");
    }
    let is_shifted =
        c.text("coordinate_transformation_mode", if c.opset() < 16 { "" } else { "half_pixel" })? == "half_pixel";
    let boxes = c.sub(
        c.mul(c.cast(c.arg(1)?, DType::F32)?, c.float("spatial_scale", 1.0)?)?,
        if is_shifted { 0.5 } else { 0.0 },
    )?;
    let edges = c.unstack(boxes, 1, 4)?;
    let taps = |axis: usize, cells: i64| {
        let per_box = |x| c.lay_along(x, 0, 5);
        let start = per_box(edges[1 - axis])?;
        let extent = per_box(c.sub(edges[3 - axis], edges[1 - axis])?)?;
        let cell = c.div(if is_shifted { extent } else { c.max(extent, 1.0)? }, cells as f64)?;
        let count = if ratio > 0 { c.scalar(DType::F32, ratio as f64)? } else { c.unary(Unary::Ceil, cell)? };
        let most = c.cast(c.max(c.reduce(Reduction::Max, c.flatten(count)?, &[0], false)?, 1.0)?, DType::I32)?;
        let samples = c.lay_along(c.iota(DType::F32, c.read_sizes(most)?.remove(0))?, 3 + axis, 5)?;
        let corner = c.add(start, c.mul(c.lay_along(c.iota(DType::F32, cells.into())?, 1 + axis, 5)?, cell)?)?;
        let at = c.add(corner, c.div(c.mul(c.add(samples, 0.5)?, cell)?, c.max(count, 1.0)?)?)?;
        let last = c.float_size(&dims[2 + axis] - 1)?;
        let counts =
            c.binary(Binary::And, c.less(samples, count)?, c.equal(at, c.clamp(at, -1.0, c.add(last, 1.0)?)?)?)?;
        let share = c.select(counts, c.div(1.0, c.max(count, 1.0)?)?, 0.0)?;
        let at = c.clamp(at, 0.0, last)?;
        let below = c.unary(Unary::Floor, at)?;
        let above = c.unary(Unary::Ceil, at)?;
        let upper = c.mul(c.sub(at, below)?, share)?;
        Ok::<_, tensorlathe_ir::Error>(vec![(below, c.sub(share, upper)?), (above, upper)])
    };
    let axes = [taps(0, c.int("output_height", 1)?)?, taps(1, c.int("output_width", 1)?)?];
    let samples =
        interpolate(c, c.move_axis(c.cast(c.x()?, DType::F32)?, 1, 3)?, &[c.lay_along(c.arg(2)?, 0, 5)?], &axes)?;
    c.cast(c.move_axis(c.reduce(Reduction::Sum, samples, &[3, 4], false)?, 3, 1)?, c.dtype(c.x()?))
}

/// Takes one box at a time, since each masks a whole image.
fn max_roi_pool(c: &Cx) -> Result<ValueId> {
    let (&[rows, columns], 4) = (&c.ints("pooled_shape")?.unwrap_or_default()[..], c.rank(c.x()?)) else {
        bail!("needs a batch of images, and two pooled sizes")
    };
    let scale = c.float("spatial_scale", 1.0)?;
    let lowest = c.dtype(c.x()?).range().0;
    let pooled = |roi: &[ValueId], _: &[ValueId]| {
        let scaled = c.mul(c.cast(c.narrow(roi[0], 0, 1, 4)?, DType::F32)?, scale)?;
        let rounded = c.unary(Unary::Floor, c.add(c.unary(Unary::Abs, scaled)?, 0.5)?)?;
        let edges = c.unstack(c.mul(c.unary(Unary::Sign, scaled)?, rounded)?, 0, 4)?;
        let mut x = c.gather(c.x()?, c.cast(c.squeeze(c.narrow(roi[0], 0, 0, 1)?, &[0])?, DType::I32)?, 0, 0)?;
        // Each round pools the axis after the channels, and moves it to the end.
        for (start, end, cells) in [(edges[1], edges[3], rows), (edges[0], edges[2], columns)] {
            let cell = c.div(c.max(c.add(c.sub(end, start)?, 1.0)?, 1.0)?, cells as f64)?;
            let numbers = c.iota(DType::F32, cells.into())?;
            let at = c.sub(c.iota(DType::F32, c.dims(x).remove(1))?, start)?;
            let at = c.lay_along(at, 1, 4)?;
            let edge = |way, numbers| c.unary(way, c.mul(numbers, cell)?);
            let is_after = c.binary(Binary::LessEqual, edge(Unary::Floor, numbers)?, at)?;
            let is_inside = c.binary(Binary::And, is_after, c.less(at, edge(Unary::Ceil, c.add(numbers, 1.0)?)?)?)?;
            x = c.reduce(Reduction::Max, c.select(is_inside, c.unsqueeze(x, &[3])?, lowest)?, &[1], false)?;
        }
        Ok(vec![c.select(c.equal(x, lowest)?, 0.0, x)?])
    };
    Ok(c.scan(&[c.arg(1)?], &[], 1, &pooled)?[0])
}

/// Samples what each tap sees, as `[images and offset groups, taps, positions, channels]`, and then multiplies.
fn deformable_conv(c: &Cx) -> Result<ValueId> {
    let ty = c.ty(c.x()?);
    let filters = c.dims(c.arg(1)?);
    let moves = c.dims(c.arg(2)?);
    let (batch, space, channels) = Layout::ChannelsFirst.split(&ty)?;
    let sets = c.int("offset_group", 1)?;
    let groups = c.int("group", 1)?;
    let kernel: Option<Vec<i64>> = filters.iter().skip(2).map(Dim::known).collect();
    let (Some(kernel), true) = (kernel, sets > 0 && groups > 0 && moves.len() == ty.rank()) else {
        bail!("needs fixed filters, and offsets for each position")
    };
    let window = window(c, kernel)?;
    let count = space.len();
    let taps = Dim::product(&filters[2..]);
    let positions = Dim::product(&moves[2..]);
    let images = batch * sets;
    let offsets = c.reshape(c.arg(2)?, vec![images.clone(), taps.clone(), count.into(), positions.clone()])?;
    let along = |(axis, offset): (usize, ValueId)| {
        let steps = |dims: &[Dim], by: i64| {
            let line = c.lay_along(c.mul(c.iota(ty.dtype, dims[axis].clone())?, by as f64)?, axis, count)?;
            c.flatten(c.broadcast_to(line, dims.to_vec())?)
        };
        let starts = c.sub(
            steps(&moves[2..], window.strides[axis])?,
            c.cast(c.float_size(&window.pads(space)[axis].0)?, ty.dtype)?,
        )?;
        let at = c.add(c.add(starts, c.unsqueeze(steps(&filters[2..], window.dilations[axis])?, &[1])?)?, offset)?;
        let below = c.unary(Unary::Floor, at)?;
        let last = c.cast(c.float_size(&space[axis] - 1)?, ty.dtype)?;
        let tap = |own: ValueId| {
            let kept = c.clamp(own, 0.0, last)?;
            let weight = c.sub(1.0, c.unary(Unary::Abs, c.sub(at, own)?)?)?;
            Ok((c.cast(kept, DType::I32)?, c.select(c.equal(kept, own)?, weight, 0.0)?))
        };
        [below, c.add(below, 1.0)?].into_iter().map(tap).collect::<Result<Taps>>()
    };
    let axes = c.unstack(offsets, 2, count)?.into_iter().enumerate().map(along).collect::<Result<Vec<_>>>()?;
    let pixels = c.move_axis(c.reshape(c.x()?, [&[images.clone(), channels / sets], space].concat())?, 1, count + 1)?;
    let mut seen = interpolate(c, pixels, &[c.lay_along(c.iota(DType::I32, images.clone())?, 0, 3)?], &axes)?;
    if let Some(mask) = c.optional(4) {
        seen = c.mul(seen, c.reshape(mask, vec![images, taps.clone(), positions.clone(), Dim::ONE])?)?;
    }
    let depth = channels / groups * taps;
    let seen = c.reshape(c.move_axis(seen, 3, 1)?, vec![batch.clone(), groups.into(), depth.clone(), positions])?;
    let sums = c.matmul(c.reshape(c.arg(1)?, vec![groups.into(), &filters[0] / groups, depth])?, seen)?;
    let y = c.reshape(sums, [&[batch.clone(), filters[0].clone()], &moves[2..]].concat())?;
    c.optional(3).map_or(Ok(y), |bias| c.add(y, c.lay_along(bias, 1, ty.rank())?))
}

fn col2im(c: &Cx) -> Result<ValueId> {
    let space = c.sizes_at(1)?;
    let window = window(c, c.ints_at(2)?)?;
    let [batch, rows, positions] = &c.dims(c.x()?)[..] else { bail!("its input must have 3 axes") };
    let indices = c.window_indices(&window, &space, false)?;
    let taps = c.dims(indices).remove(space.len());
    let columns = c.reshape(c.x()?, vec![batch * (rows / &taps), taps.clone(), positions.clone()])?;
    let ids = c.reshape(indices, vec![positions.clone(), taps.clone()])?;
    let pixels = Dim::product(&space);
    let sums =
        c.narrow(c.segments(c.transpose(columns, &[2, 1, 0])?, ids, &pixels + 1, Reduction::Sum)?, 0, 0, pixels)?;
    c.reshape(c.transpose(sums, &[1, 0])?, [vec![batch.clone(), rows / taps], space].concat())
}

fn max_unpool(c: &Cx) -> Result<ValueId> {
    let mut dims = c.dims(c.x()?);
    let window = window(c, c.ints("kernel_shape")?.unwrap_or_default())?;
    window.validate(dims.len().saturating_sub(2))?;
    for (axis, (before, after)) in window.pads(&dims[2..]).into_iter().enumerate() {
        dims[2 + axis] = (&dims[2 + axis] - 1) * window.strides[axis] + window.kernel[axis] - before - after;
    }
    if c.optional(2).is_some() && c.sizes_at(2)? != dims {
        unsupported!("runtimes disagree on what another output shape does to the indices, so it is not supported");
    }
    c.reshape(
        c.scatter_rows(c.filled(c.dtype(c.x()?), 0.0, vec![Dim::product(&dims)])?, c.arg(1)?, c.x()?, None)?,
        dims,
    )
}

fn center_crop_pad(c: &Cx) -> Result<ValueId> {
    let mut x = c.x()?;
    let sizes = c.sizes_at(1)?;
    for (axis, size) in axes_or_leading(c, 2, sizes.len())?.into_iter().zip(sizes) {
        let length = c.dims(x).remove(axis);
        let mut pads = vec![(Dim::ZERO, Dim::ZERO); c.rank(x)];
        let missing = (&size - &length).greatest(0);
        pads[axis] = (&missing / 2, &missing - &missing / 2);
        x = c.narrow(c.pad(x, pads, PadMode::Constant, None)?, axis, (length - &size).greatest(0) / 2, size)?;
    }
    Ok(x)
}
