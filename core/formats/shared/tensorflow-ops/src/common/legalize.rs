//! Decomposes the primitives that neither TensorFlow nor TFLite can take as they are.

use tensorlathe_ir::prim::{
    Conv, ConvTranspose, Coordinates, Gather, Interpolation, PadMode, Padding, Pool, Pooling, Prim, Reduction, Resize,
    ResizeAxis, Rounding, Scatter, Window,
};
use tensorlathe_ir::{DType, Dim, Result, Type, ValueId};
use tensorlathe_passes::{Rewriter, decompose, low_rank};

use super::groups::{transposed_by_phases, volume_by_planes};

pub fn decomposed(r: &Rewriter, op: &Prim, operands: &[ValueId], result: &Type) -> Result<Option<ValueId>> {
    let x = operands[0];
    let dtype = r.dtype(operands[0]);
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
    let pads_with = |padding| Window { padding, ..window.clone() }.pads(space) == window.pads(space);
    [("VALID", window.no_padding()), ("SAME", Padding::Same)]
        .into_iter()
        .find_map(|(name, padding)| pads_with(padding).then_some(name))
}

/// The same for a transposed convolution, which crops what the forward one would pad.
pub fn cropping_name(op: &ConvTranspose, space: &[Dim]) -> Option<&'static str> {
    let crops_with = |padding| {
        let forward = Window { padding, ..op.window.clone() };
        let starts = forward.pads(&op.sizes).into_iter().map(|(before, _)| before);
        forward.positions(&op.sizes, false).is_ok_and(|positions| positions == space)
            && starts.eq(op.crop.iter().cloned())
    };
    [("VALID", op.window.no_padding()), ("SAME", Padding::Same)]
        .into_iter()
        .find_map(|(name, padding)| crops_with(padding).then_some(name))
}

fn windowed(r: &Rewriter, op: &Prim, window: &Window, operands: &[ValueId], result: &Type) -> Result<Option<ValueId>> {
    let x = operands[0];
    let space = decompose::space_of(r, window, operands[0]);
    let padding = padding_name(window, &space);
    let is_dilated = window.dilations.iter().any(|&n| n > 1);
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
        Prim::Pool(pool) => {
            let rounded_down = Pool { ceil: false, ..pool.clone() };
            let is_unchanged =
                Prim::from(rounded_down.clone()).infer(&[&r.ty(x)]).is_ok_and(|types| types[0].dims == result.dims);
            match padding {
                _ if pool.ceil && is_unchanged => r.emit(rounded_down, &[x])?,
                Some(name) if !pool.ceil && (name == "VALID" || pool.kind != Pooling::AverageWithPadding) => {
                    return Ok(None);
                }
                _ => decompose::pool_after_pad(r, pool, x, &result.dims)?,
            }
        }
        Prim::ConvTranspose(conv) if is_dilated => undilated(r, conv, operands)?,
        Prim::ConvTranspose(conv) if conv.groups > 1 => transposed_by_phases(r, conv, operands)?,
        Prim::ConvTranspose(conv) if cropping_name(conv, &space).is_none() => {
            decompose::conv_transpose_then_crop(r, conv, operands)?
        }
        _ => return Ok(None),
    }))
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
        [&mut window.kernel, &mut window.strides, &mut window.dilations]
            .into_iter()
            .for_each(|sizes| sizes.insert(0, 1));
        if let Padding::Explicit(pads) = &mut window.padding {
            pads.insert(0, (0, 0));
        }
    }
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
    use Coordinates::*;
    use Interpolation::{Linear, Nearest};
    let modes = match op.interpolation {
        _ if dims.len() != 4 || op.axes.iter().any(|resized| !(1..=2).contains(&resized.axis)) => return None,
        Linear => [(Linear, Asymmetric), (Linear, HalfPixel), (Linear, AlignCorners)],
        _ => [
            (Nearest(Rounding::Floor), Asymmetric),
            (Nearest(Rounding::Floor), Centers),
            (Nearest(Rounding::HalfUp), AlignCorners),
        ],
    };
    let axes: Vec<ResizeAxis> = op.axes.iter().map(|resized| ResizeAxis { scale: None, ..resized.clone() }).collect();
    let mut op = op.clone();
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
    let Some((&Dim::Known(depth), outer)) = index_dims.split_last() else { return Ok(None) };
    if op.combine.is_some() && (dims.len(), outer.len(), depth) == (2, 1, 1) && r.dtype(operands[1]) == DType::I32 {
        return Ok(None);
    }
    let (indexed, tail) = dims.split_at(depth as usize);
    let rows = Dim::product(indexed);
    let count = Dim::product(outer);
    let width = Dim::product(tail);
    let x = r.reshape(operands[0], vec![rows.clone(), width.clone()])?;
    let ids = r.reshape(r.linear_indices(operands[1], indexed)?, vec![count.clone(), Dim::ONE])?;
    let updates = r.reshape(operands[2], vec![count.clone(), width])?;
    if op.combine.is_some() {
        return r.reshape(r.scatter(x, ids, updates, op.combine)?, dims).map(Some);
    }
    // Each row learns the number, from 1, of the last update that goes to it.
    let numbers = r.unsqueeze(r.add(r.iota(DType::I32, count)?, 1.0)?, &[1])?;
    let last = r.scatter(r.filled(DType::I32, 0.0, vec![rows, Dim::ONE])?, ids, numbers, Some(Reduction::Max))?;
    let numbered = r.pad(updates, vec![(Dim::ONE, Dim::ZERO), (Dim::ZERO, Dim::ZERO)], PadMode::Constant, None)?;
    r.reshape(r.select(r.less(0.0, last)?, r.gather(numbered, r.squeeze(last, &[1])?, 0, 0)?, x)?, dims).map(Some)
}
