//! Decomposes the primitives that neither TensorFlow nor TFLite can take as they are.

use tensorlathe_ir::prim::{
    Conv, ConvTranspose, Coordinates, Gather, Interpolation, PadMode, Padding, Pool, Pooling, Prim, Reduction, Resize,
    ResizeAxis, Rounding, Scatter, Window,
};
use tensorlathe_ir::{DType, Dim, Result, Type, ValueId};
use tensorlathe_passes::{Rewriter, decompose, low_rank};

use super::legalize_groups::{transposed_by_phases, volume_by_planes};

/// The result of `op` in primitives that both targets take, or `None` if `op` can stay.
pub fn decomposed(r: &Rewriter, op: &Prim, operands: &[ValueId], result: &Type) -> Result<Option<ValueId>> {
    let x = operands[0];
    let dtype = r.dtype(x);
    Ok(Some(match op {
        Prim::LayerNorm(norm) => decompose::layer_norm(r, operands, norm.epsilon.0)?,
        Prim::Pad(pad) if matches!(pad.mode, PadMode::Edge | PadMode::Wrap) => decompose::pad_by_copying(r, pad, x)?,
        Prim::Gather(gather) if gather.wraps => {
            let length = r.dims(x).swap_remove(gather.axis);
            let indices = r.wrap_indices(r.cast(operands[1], DType::I32)?, &length)?;
            r.emit(Gather { wraps: false, ..gather.clone() }, &[x, indices])?
        }
        Prim::Conv(Conv { window, .. })
        | Prim::ConvTranspose(ConvTranspose { window, .. })
        | Prim::Pool(Pool { window, .. }) => {
            return windowed(r, op, window, operands, result);
        }
        Prim::Resize(resize) if dtype != DType::F32 || builtin_resize(resize, &r.dims(x)).is_none() => {
            decompose::resize_by_gathering(r, resize, x)?
        }
        _ => return Ok(None),
    }))
}

/// The name of the padding that gives a window's pads at any input size.
pub fn padding_name(window: &Window, space: &[Dim]) -> Option<&'static str> {
    let pads_alike = |padding| Window { padding, ..window.clone() }.pads(space) == window.pads(space);
    if pads_alike(window.no_padding()) {
        Some("VALID")
    } else if pads_alike(Padding::Same) {
        Some("SAME")
    } else {
        None
    }
}

/// The same for a transposed convolution, which crops what the forward one would pad.
pub fn cropping_name(op: &ConvTranspose, space: &[Dim]) -> Option<&'static str> {
    let crops_alike = |padding| {
        let forward = Window { padding, ..op.window.clone() };
        let starts = forward.pads(&op.sizes).into_iter().map(|(before, _)| before);
        forward.positions(&op.sizes, false).is_ok_and(|positions| positions == space)
            && starts.eq(op.crop.iter().cloned())
    };
    if crops_alike(op.window.no_padding()) {
        Some("VALID")
    } else if crops_alike(Padding::Same) {
        Some("SAME")
    } else {
        None
    }
}

/// Legalizes a convolution or a pool. Both targets only have `VALID` and `SAME` padding.
fn windowed(r: &Rewriter, op: &Prim, window: &Window, operands: &[ValueId], result: &Type) -> Result<Option<ValueId>> {
    let x = operands[0];
    let space = decompose::spatial_dims(r, window, x);
    let padding = padding_name(window, &space);
    let is_dilated = window.dilations.iter().any(|&dilation| dilation > 1);
    Ok(Some(match op {
        _ if space.len() == 1 => as_image(r, op, operands)?,
        Prim::Conv(conv) if space.len() == 3 && conv.groups > 1 && window.padding == window.no_padding() => {
            volume_by_planes(r, conv, operands, &result.dims)?
        }
        Prim::Conv(conv) if space.len() == 3 && conv.groups > 1 => decompose::conv_after_pad(r, conv, operands)?,
        Prim::Conv(conv) if padding.is_none() => decompose::conv_after_pad(r, conv, operands)?,
        Prim::Conv(_) => return Ok(None),
        Prim::ConvTranspose(conv) if space.len() == 3 => low_rank::transposed_by_spacing(r, conv, operands)?,
        Prim::Pool(pool) if is_dilated || space.len() == 3 => low_rank::pool_by_slices(r, pool, x, &result.dims)?,
        Prim::Pool(pool) => return image_pool(r, pool, x, padding, result),
        Prim::ConvTranspose(conv) if is_dilated => undilated(r, conv, operands)?,
        Prim::ConvTranspose(conv) if conv.groups > 1 => transposed_by_phases(r, conv, operands)?,
        Prim::ConvTranspose(conv) if cropping_name(conv, &space).is_none() => {
            decompose::conv_transpose_then_crop(r, conv, operands)?
        }
        _ => return Ok(None),
    }))
}

/// Legalizes a pool over two axes without dilation. `padding` is the name of its padding, if that has one.
fn image_pool(r: &Rewriter, pool: &Pool, x: ValueId, padding: Option<&str>, result: &Type) -> Result<Option<ValueId>> {
    if pool.ceil {
        // The targets round the result's size down, which may make no difference.
        let rounded_down = Pool { ceil: false, ..pool.clone() };
        let inferred = Prim::from(rounded_down.clone()).infer(&[&r.ty(x)]);
        if inferred.is_ok_and(|types| types[0].dims == result.dims) {
            return r.emit(rounded_down, &[x]).map(Some);
        }
    } else if let Some(name) = padding {
        // Their averages leave the padding out.
        let averages_padding = name != "VALID" && pool.kind == Pooling::AverageWithPadding;
        if !averages_padding {
            return Ok(None);
        }
    }
    decompose::pool_after_pad(r, pool, x, &result.dims).map(Some)
}

/// A window over one axis, as a window over an image one pixel high.
fn as_image(r: &Rewriter, op: &Prim, operands: &[ValueId]) -> Result<ValueId> {
    let mut op = op.clone();
    let mut operands = operands.to_vec();
    if let Prim::ConvTranspose(conv) = &mut op {
        conv.crop.insert(0, Dim::ZERO);
        conv.sizes.insert(0, Dim::ONE);
    }
    if let Prim::Conv(Conv { window, .. })
    | Prim::ConvTranspose(ConvTranspose { window, .. })
    | Prim::Pool(Pool { window, .. }) = &mut op
    {
        for sizes in [&mut window.kernel, &mut window.strides, &mut window.dilations] {
            sizes.insert(0, 1);
        }
        if let Padding::Explicit(pads) = &mut window.padding {
            pads.insert(0, (0, 0));
        }
    }
    // The height follows the input's batch axis, and comes first in a filter.
    for (operand, axis) in operands.iter_mut().zip([1, 0]) {
        *operand = r.unsqueeze(*operand, &[axis])?;
    }
    r.squeeze(r.emit(op, &operands)?, &[1])
}

/// Writes the dilation into the filter, as zeros between its taps.
fn undilated(r: &Rewriter, conv: &ConvTranspose, operands: &[ValueId]) -> Result<ValueId> {
    let mut conv = conv.clone();
    let mut operands = operands.to_vec();
    for axis in 0..2 {
        operands[1] = low_rank::spaced(r, operands[1], axis, conv.window.dilations[axis] - 1)?;
        conv.window.kernel[axis] = conv.window.extent(axis);
        conv.window.dilations[axis] = 1;
    }
    r.emit(conv, &operands)
}

/// The builtin resize that does the same as `op` on a tensor of `dims`.
pub fn builtin_resize(op: &Resize, dims: &[Dim]) -> Option<Resize> {
    use Coordinates::{AlignCorners, Asymmetric, Centers, HalfPixel, PytorchHalfPixel};
    use Interpolation::{Linear, Nearest};
    let resizes_image = dims.len() == 4 && op.axes.iter().all(|resized| (1..=2).contains(&resized.axis));
    if !resizes_image {
        return None;
    }
    let modes = match op.interpolation {
        Linear => [(Linear, Asymmetric), (Linear, HalfPixel), (Linear, AlignCorners)],
        _ => [
            (Nearest(Rounding::Floor), Asymmetric),
            (Nearest(Rounding::Floor), Centers),
            (Nearest(Rounding::HalfUp), AlignCorners),
        ],
    };
    let axes: Vec<ResizeAxis> = op.axes.iter().map(|resized| ResizeAxis { scale: None, ..resized.clone() }).collect();
    let mut op = op.clone();
    // These two differ only for a result of length 1.
    if op.coordinates == PytorchHalfPixel && axes.iter().all(|resized| resized.size.at_least_unless_empty(2)) {
        op.coordinates = HalfPixel;
    }
    let builtins = modes.map(|(interpolation, coordinates)| Resize {
        axes: axes.clone(),
        interpolation,
        coordinates,
        multiplies: true,
    });
    builtins.into_iter().find(|builtin| decompose::resizes_agree(&op, builtin, dims))
}

/// Leaves only scatters that combine rows of a matrix, which are segment reductions.
pub fn scatter_by_segments(r: &Rewriter, op: &Scatter, operands: &[ValueId]) -> Result<Option<ValueId>> {
    let dims = r.dims(operands[0]);
    let index_dims = r.dims(operands[1]);
    let Some((&Dim::Known(depth), update_dims)) = index_dims.split_last() else { return Ok(None) };
    let updates_matrix_rows = dims.len() == 2 && update_dims.len() == 1 && depth == 1;
    if op.combine.is_some() && updates_matrix_rows && r.dtype(operands[1]) == DType::I32 {
        return Ok(None);
    }
    let (indexed_dims, slice_dims) = dims.split_at(depth as usize);
    let row_count = Dim::product(indexed_dims);
    let update_count = Dim::product(update_dims);
    let width = Dim::product(slice_dims);
    let matrix = r.reshape(operands[0], vec![row_count.clone(), width.clone()])?;
    let ids = r.reshape(r.linear_indices(operands[1], indexed_dims)?, vec![update_count.clone(), Dim::ONE])?;
    let updates = r.reshape(operands[2], vec![update_count.clone(), width])?;
    if op.combine.is_some() {
        return r.reshape(r.scatter(matrix, ids, updates, op.combine)?, dims).map(Some);
    }

    // Each row learns the number, from 1, of the last update that goes to it. It stays 0 if none does.
    let update_numbers = r.unsqueeze(r.add(r.iota(DType::I32, update_count)?, 1.0)?, &[1])?;
    let zeros = r.filled(DType::I32, 0.0, vec![row_count, Dim::ONE])?;
    let last_updates = r.scatter(zeros, ids, update_numbers, Some(Reduction::Max))?;
    let updates_from_one =
        r.pad(updates, vec![(Dim::ONE, Dim::ZERO), (Dim::ZERO, Dim::ZERO)], PadMode::Constant, None)?;
    let is_updated = r.less(0.0, last_updates)?;
    let new_rows = r.gather(updates_from_one, r.squeeze(last_updates, &[1])?, 0, 0)?;
    r.reshape(r.select(is_updated, new_rows, matrix)?, dims).map(Some)
}
