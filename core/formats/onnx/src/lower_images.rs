//! Lowers ONNX's ops that crop images, pool boxes of them, or undo a window.

use tensorlathe_format::lower::{Cx, Rule};
use tensorlathe_ir::prim::{Binary, PadMode, Reduction, Unary};
use tensorlathe_ir::{DType, Dim, Result, ValueId};

use crate::lower_nn::{pool_window, window};
use crate::lower_tensor::axes_or_leading;

pub const RULES: &[(&str, Rule)] =
    &[("MaxRoiPool", max_roi_pool), ("Col2Im", col2im), ("MaxUnpool", max_unpool), ("CenterCropPad", center_crop_pad)];

/// Takes one box at a time, since each masks a whole image.
fn max_roi_pool(c: &Cx) -> Result<ValueId> {
    let (&[rows, columns], 4) = (&c.ints("pooled_shape")?.unwrap_or_default()[..], c.rank(c.x()?)) else {
        bail!("needs a batch of images, and two pooled sizes")
    };
    let scale = c.float("spatial_scale", 1.0)?;
    let (lowest, _) = c.dtype(c.x()?).range();
    let pool_box = |slices: &[ValueId], _: &[ValueId]| {
        // A box is the index of its image, and its left, top, right and bottom edges. Those round away from
        // zero at ties.
        let roi = slices[0];
        let scaled = c.mul(c.cast(c.narrow(roi, 0, 1, 4)?, DType::F32)?, scale)?;
        let magnitudes = c.unary(Unary::Floor, c.add(c.unary(Unary::Abs, scaled)?, 0.5)?)?;
        let edges = c.unstack(c.mul(c.unary(Unary::Sign, scaled)?, magnitudes)?, 0, 4)?;
        let image_index = c.cast(c.squeeze(c.narrow(roi, 0, 0, 1)?, &[0])?, DType::I32)?;
        let image = c.gather(c.x()?, image_index, 0, 0)?;
        let pooled_rows = max_of_cells(c, image, edges[1], edges[3], rows)?;
        let pooled = max_of_cells(c, pooled_rows, edges[0], edges[2], columns)?;
        // An empty cell gives 0.
        Ok(vec![c.select(c.equal(pooled, lowest)?, 0.0, pooled)?])
    };
    Ok(c.scan(&[c.arg(1)?], &[], 1, &pool_box)?[0])
}

/// Pools the axis after the channels, from `start` to `end` inclusive, into cells that become the last axis.
fn max_of_cells(c: &Cx, x: ValueId, start: ValueId, end: ValueId, cell_count: i64) -> Result<ValueId> {
    let extent = c.max(c.add(c.sub(end, start)?, 1.0)?, 1.0)?;
    let cell_size = c.div(extent, cell_count as f64)?;
    let cells = c.iota(DType::F32, cell_count.into())?;
    let offsets = c.lay_along(c.sub(c.iota(DType::F32, c.dims(x).remove(1))?, start)?, 1, 4)?;
    let cell_starts = c.unary(Unary::Floor, c.mul(cells, cell_size)?)?;
    let is_from_start = c.binary(Binary::LessEqual, cell_starts, offsets)?;
    let cell_ends = c.unary(Unary::Ceil, c.mul(c.add(cells, 1.0)?, cell_size)?)?;
    let is_in_cell = c.binary(Binary::And, is_from_start, c.less(offsets, cell_ends)?)?;
    let (lowest, _) = c.dtype(x).range();
    c.reduce(Reduction::Max, c.select(is_in_cell, c.unsqueeze(x, &[3])?, lowest)?, &[1], false)
}

fn col2im(c: &Cx) -> Result<ValueId> {
    let space = c.sizes_at(1)?;
    let window = window(c, c.ints_at(2)?)?;
    c.col2im(c.x()?, &window, space)
}

/// Puts each element at its index in a flattened tensor of zeros.
fn max_unpool(c: &Cx) -> Result<ValueId> {
    let x = c.x()?;
    let mut dims = c.dims(x);
    let window = pool_window(c)?;
    window.validate(dims.len().saturating_sub(2))?;
    for (axis, (before, after)) in window.pads(&dims[2..]).into_iter().enumerate() {
        dims[2 + axis] = (&dims[2 + axis] - 1) * window.strides[axis] + window.kernel[axis] - before - after;
    }
    if c.optional(2).is_some() && c.sizes_at(2)? != dims {
        unsupported!("runtimes disagree on what another output shape does to the indices, so it is not supported");
    }
    let zeros = c.filled(c.dtype(x), 0.0, vec![Dim::product(&dims)])?;
    c.reshape(c.scatter_rows(zeros, c.arg(1)?, x, None)?, dims)
}

/// Each axis is padded and then cropped, since with free sizes it is not known which of the two it needs.
fn center_crop_pad(c: &Cx) -> Result<ValueId> {
    let mut x = c.x()?;
    let sizes = c.sizes_at(1)?;
    for (axis, size) in axes_or_leading(c, 2, sizes.len())?.into_iter().zip(sizes) {
        let length = c.dims(x).remove(axis);
        let missing = (&size - &length).greatest(0);
        let excess = (length - &size).greatest(0);
        let mut pads = vec![(Dim::ZERO, Dim::ZERO); c.rank(x)];
        pads[axis] = (&missing / 2, &missing - &missing / 2);
        x = c.narrow(c.pad(x, pads, PadMode::Constant, None)?, axis, excess / 2, size)?;
    }
    Ok(x)
}
