//! Primitives in terms of simpler ones, for targets that lack them.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use tensorlathe_builder::Builder;
use tensorlathe_cpu::pad_sources;
use tensorlathe_ir::prim::{
    Binary, Conv, ConvTranspose, Coordinates, Interpolation, Layout, Pad, PadMode, Pool, Pooling, Prim, Resize,
    ResizeAxis, Rounding, Unary, Window,
};
use tensorlathe_ir::{DType, Dim, Result, Tensor, Type, ValueId, element_count};

/// Abramowitz and Stegun's formula 7.1.26, whose error is below 1.5e-7. Near zero, where that would be a large
/// share of the result, the Taylor series.
pub fn erf(b: &Builder, x: ValueId) -> Result<ValueId> {
    let horner = |t, coefficients: &[f64]| {
        coefficients[1..].iter().try_fold(b.mul(t, coefficients[0])?, |sum, &c| b.mul(b.add(sum, c)?, t))
    };
    let size = b.unary(Unary::Abs, x)?;
    let square = b.square(x)?;
    let t = b.div(1.0, b.add(b.mul(size, 0.327_591_1)?, 1.0)?)?;
    let tail = horner(t, &[1.061_405_429, -1.453_152_027, 1.421_413_741, -0.284_496_736, 0.254_829_592])?;
    let far =
        b.mul(b.unary(Unary::Sign, x)?, b.sub(1.0, b.mul(tail, b.unary(Unary::Exp, b.unary(Unary::Neg, square)?)?)?)?)?;
    let near = b.mul(b.mul(x, FRAC_2_SQRT_PI)?, b.add(horner(square, &[0.1, -1.0 / 3.0])?, 1.0)?)?;
    b.select(b.less(size, 0.1)?, near, far)
}

pub fn gelu(b: &Builder, x: ValueId, with_tanh: bool) -> Result<ValueId> {
    let gate = if with_tanh {
        let cubic = b.add(x, b.mul(b.mul(b.square(x)?, x)?, 0.044715)?)?;
        b.unary(Unary::Tanh, b.mul(cubic, FRAC_2_SQRT_PI * FRAC_1_SQRT_2)?)?
    } else {
        b.unary(Unary::Erf, b.div(x, std::f64::consts::SQRT_2)?)?
    };
    b.mul(x, b.mul(b.add(gate, 1.0)?, 0.5)?)
}

pub fn hard_swish(b: &Builder, x: ValueId) -> Result<ValueId> {
    b.mul(x, b.div(b.unary(Unary::Relu6, b.add(x, 3.0)?)?, 6.0)?)
}

pub fn layer_norm(b: &Builder, operands: &[ValueId], epsilon: f32) -> Result<ValueId> {
    let x = b.standardize(operands[0], &[-1], epsilon.into())?;
    let x = if b.is_filled_with(operands[1], 1.0) { x } else { b.mul(x, operands[1])? };
    if b.is_filled_with(operands[2], 0.0) { Ok(x) } else { b.add(x, operands[2]) }
}

pub fn prelu(b: &Builder, x: ValueId, slope: ValueId) -> Result<ValueId> {
    b.select(b.less(x, 0.0)?, b.mul(x, slope)?, x)
}

/// Runs `op` with its operands of type `own` cast to `wide`.
pub fn widened(
    b: &Builder,
    op: &Prim,
    operands: &[ValueId],
    own: DType,
    wide: DType,
    result: DType,
) -> Result<ValueId> {
    let operands = operands.iter().map(|&x| if b.dtype(x) == own { b.cast(x, wide) } else { Ok(x) });
    b.cast(b.emit(op.clone(), &operands.collect::<Result<Vec<_>>>()?)?, result)
}

/// Runs an elementwise op on vectors.
pub fn flattened(b: &Builder, op: &Prim, operands: &[ValueId], result: &Type) -> Result<ValueId> {
    let flat = |&x: &ValueId| match b.ty(x).count() {
        Some(1) => b.reshape(x, vec![Dim::ONE]),
        _ => b.reshape(b.broadcast_to(x, result.dims.clone())?, vec![Dim::product(&result.dims)]),
    };
    b.reshape(b.emit(op.clone(), &operands.iter().map(flat).collect::<Result<Vec<_>>>()?)?, result.dims.clone())
}

/// Padding by any mode but constant: a gather where the sizes are fixed, and slices of the edges elsewhere.
pub fn pad_by_copying(b: &Builder, op: &Pad, mut x: ValueId) -> Result<ValueId> {
    for (axis, (before, after)) in op.pads.iter().enumerate().filter(|(_, (before, after))| !(before + after).is(0)) {
        let mut dims = b.dims(x);
        let length = b.dims(x).swap_remove(axis);
        if let (Some(length), Some(before), Some(after)) = (length.known(), before.known(), after.known()) {
            let total = element_count(DType::I64, &[(before + length + after) as usize])?;
            let rows = pad_sources(op.mode, before as usize, length as usize, total).into_iter().flatten();
            x = b.gather(x, b.constant(Tensor::new(&[total], rows.map(|row| row as i32).collect())?), axis, 0)?;
            continue;
        }
        if op.mode == PadMode::Wrap && !(length.at_least(before) && length.at_least(after)) {
            // The padding may go round more than once.
            let size = |size: Dim| b.sizes(DType::I32, &[], vec![size]);
            let positions = b.sub(b.iota(DType::I32, before + &length + after)?, size(before.clone())?)?;
            x = b.gather(x, b.binary(Binary::FloorMod, positions, size(length.greatest(1))?)?, axis, 0)?;
            continue;
        }
        let mut margin = |size: &Dim, is_start: bool| {
            let skipped = i64::from(op.mode == PadMode::Reflect);
            let edge = |size: &Dim, is_start: bool| {
                b.narrow(x, axis, if is_start { skipped.into() } else { &length - size - skipped }, size)
            };
            dims[axis] = size.clone();
            match op.mode {
                PadMode::Edge => b.broadcast_to(edge(&Dim::ONE, is_start)?, dims.clone()),
                PadMode::Wrap => edge(size, !is_start),
                _ => b.reverse(edge(size, is_start)?, &[axis]),
            }
        };
        x = b.concat(&[margin(before, true)?, x, margin(after, false)?], axis as i64)?;
    }
    Ok(x)
}

fn pad_space(b: &Builder, layout: Layout, x: ValueId, pads: Vec<(Dim, Dim)>, fill: f64) -> Result<ValueId> {
    let none = (Dim::ZERO, Dim::ZERO);
    b.pad(x, layout.join(none.clone(), pads, none), PadMode::Constant, Some(b.scalar(b.dtype(x), fill)?))
}

pub fn space_of(b: &Builder, window: &Window, x: ValueId) -> Vec<Dim> {
    b.dims(x)[window.layout.spatial_axes(b.rank(x))].to_vec()
}

/// A pad, and a convolution that does not pad.
pub fn conv_after_pad(b: &Builder, conv: &Conv, operands: &[ValueId]) -> Result<ValueId> {
    let window = &conv.window;
    let padded = pad_space(b, window.layout, operands[0], window.pads(&space_of(b, window, operands[0])), 0.0)?;
    let window = Window { padding: window.no_padding(), ..window.clone() };
    b.emit(Conv { window, ..conv.clone() }, &[&[padded], &operands[1..]].concat())
}

/// A pad, and a pooling that neither pads nor rounds up. `result` is the pooling's shape.
pub fn pool_after_pad(b: &Builder, pool: &Pool, x: ValueId, result: &[Dim]) -> Result<ValueId> {
    let window = &pool.window;
    let layout = pool.window.layout;
    let space = space_of(b, window, x);
    let own = window.pads(&space);
    let positions = &result[layout.spatial_axes(result.len())];
    let overhang = |axis: usize| {
        let reach = (&positions[axis] - 1) * window.strides[axis] + window.extent(axis);
        if pool.ceil { (reach - &space[axis] - &own[axis].0 - &own[axis].1).greatest(0) } else { Dim::ZERO }
    };
    let extra: Vec<(Dim, Dim)> = (0..space.len()).map(|axis| (Dim::ZERO, overhang(axis))).collect();
    let all: Vec<(Dim, Dim)> = own.iter().zip(&extra).map(|(own, extra)| (own.0.clone(), &own.1 + &extra.1)).collect();
    let plain = |kind, x| {
        b.emit(Pool { kind, window: Window { padding: window.no_padding(), ..window.clone() }, ceil: false }, &[x])
    };
    if pool.kind == Pooling::Max {
        return plain(Pooling::Max, pad_space(b, layout, x, all, f64::NEG_INFINITY)?);
    }
    let mean = plain(Pooling::Average, pad_space(b, layout, x, all.clone(), 0.0)?)?;
    let (counted, uncounted) = match pool.kind {
        Pooling::Average => (space, all),
        _ => (space.iter().zip(&own).map(|(n, (before, after))| n + before + after).collect(), extra),
    };
    if uncounted.iter().all(|(before, after)| (before + after).is(0)) {
        return Ok(mean);
    }
    let ones = b.filled(b.dtype(x), 1.0, layout.join(Dim::ONE, counted, Dim::ONE))?;
    b.div(mean, plain(Pooling::Average, pad_space(b, layout, ones, uncounted, 0.0)?)?)
}

/// An uncropped transposed convolution, then the crop, then the bias.
pub fn conv_transpose_then_crop(b: &Builder, op: &ConvTranspose, operands: &[ValueId]) -> Result<ValueId> {
    let sizes = ConvTranspose::full_sizes(&op.window, &space_of(b, &op.window, operands[0]));
    let uncropped = ConvTranspose { crop: vec![Dim::ZERO; sizes.len()], sizes, ..op.clone() };
    cropped_and_biased(b, op, b.emit(uncropped, &operands[..2])?, operands.get(2).copied())
}

/// The result of `op`, from its uncropped sums. Where the result reaches past those, it has only the bias.
pub fn cropped_and_biased(b: &Builder, op: &ConvTranspose, sums: ValueId, bias: Option<ValueId>) -> Result<ValueId> {
    let layout = op.window.layout;
    let full = space_of(b, &op.window, sums);
    let missing = (0..full.len()).map(|axis| (Dim::ZERO, (&op.crop[axis] + &op.sizes[axis] - &full[axis]).greatest(0)));
    let mut x = pad_space(b, layout, sums, missing.collect(), 0.0)?;
    let rank = b.rank(x);
    for (at, axis) in layout.spatial_axes(rank).enumerate() {
        x = b.narrow(x, axis, &op.crop[at], &op.sizes[at])?;
    }
    bias.map_or(Ok(x), |bias| b.add(x, b.lay_along(bias, layout.channel_axis(rank), rank)?))
}

/// Resizing as gathers of rows and their weighted sums.
pub fn resize_by_gathering(b: &Builder, op: &Resize, mut x: ValueId) -> Result<ValueId> {
    for resized in &op.axes {
        let mut sum = None;
        for (rows, weights) in resize_taps(b, op, resized, &b.dims(x)[resized.axis])? {
            let mut term = b.gather(x, rows, resized.axis, 0)?;
            if op.taps_per_position() > 1 {
                term = b.mul(term, b.lay_along(b.cast(weights, b.dtype(x))?, resized.axis, b.rank(x))?)?;
            }
            sum = Some(sum.map_or(Ok(term), |sum| b.add(sum, term))?);
        }
        x = sum.unwrap_or(x);
    }
    Ok(x)
}

/// For each tap, a vector of rows and a vector of weights. With free sizes, the graph itself must compute them.
fn resize_taps(b: &Builder, op: &Resize, resized: &ResizeAxis, length: &Dim) -> Result<Vec<(ValueId, ValueId)>> {
    if let (Some(input), Some(output)) = (length.known(), resized.size.known()) {
        let count = op.taps_per_position();
        let output = output as usize;
        element_count(DType::I64, &[count, output])?;
        let taps = op.taps(input as usize, output, resized.scale);
        let column = |tap: usize| {
            let (rows, weights): (Vec<i32>, Vec<f32>) =
                taps.iter().skip(tap).step_by(count).map(|&(row, weight)| (row as i32, weight)).unzip();
            Ok((b.constant(Tensor::new(&[output], rows)?), b.constant(Tensor::new(&[output], weights)?)))
        };
        return (0..count).map(column).collect();
    }
    let float = |size: Dim| b.cast(b.sizes(DType::I32, &[], vec![size])?, DType::F32);
    let input = float(length.clone())?;
    let output = float(resized.size.clone())?;
    let last = float(length - 1)?;
    let x = b.iota(DType::F32, resized.size.clone())?;
    let gaps = float((&resized.size - 1).greatest(1))?;
    let scaled = |x| match resized.scale {
        None if op.multiplies => b.mul(x, b.div(input, output)?),
        None => b.div(x, b.div(output, input)?),
        Some(scale) => b.div(x, f64::from(scale.0)),
    };
    let at = match op.coordinates {
        Coordinates::Asymmetric => scaled(x)?,
        Coordinates::Centers => scaled(b.add(x, 0.5)?)?,
        Coordinates::HalfPixel => b.sub(scaled(b.add(x, 0.5)?)?, 0.5)?,
        Coordinates::PytorchHalfPixel => {
            b.mul(b.sub(scaled(b.add(x, 0.5)?)?, 0.5)?, float((&resized.size - 1).least(1))?)?
        }
        Coordinates::AlignCorners if op.multiplies => b.mul(x, b.div(last, gaps)?)?,
        Coordinates::AlignCorners => b.div(b.mul(x, last)?, gaps)?,
    };
    let row = |rounding, shift: f64| b.cast(b.clamp(b.unary(rounding, b.add(at, shift)?)?, 0.0, last)?, DType::I32);
    let fraction = b.sub(at, b.unary(Unary::Floor, at)?)?;
    Ok(match op.interpolation {
        Interpolation::Nearest(Rounding::Floor) => vec![(row(Unary::Floor, 0.0)?, at)],
        Interpolation::Nearest(Rounding::Ceil) => vec![(row(Unary::Ceil, 0.0)?, at)],
        Interpolation::Nearest(Rounding::HalfDown) => vec![(row(Unary::Ceil, -0.5)?, at)],
        Interpolation::Nearest(Rounding::HalfUp) => vec![(row(Unary::Floor, 0.5)?, at)],
        Interpolation::Linear => {
            vec![(row(Unary::Floor, 0.0)?, b.sub(1.0, fraction)?), (row(Unary::Ceil, 0.0)?, fraction)]
        }
        Interpolation::Cubic { .. } => unsupported!("cubic resizing needs fixed sizes here; set the input's shape"),
    })
}

/// Whether two resizes of a tensor of `dims` are sure to read the same elements with the same weights.
pub fn resizes_agree(a: &Resize, b: &Resize, dims: &[Dim]) -> bool {
    let is_smooth = !matches!(a.interpolation, Interpolation::Nearest(_));
    let same_rule = (a.interpolation, a.coordinates) == (b.interpolation, b.coordinates);
    a.axes.iter().zip(&b.axes).all(|(first, second)| {
        let agree_at = |input: i64, output: i64| {
            let taps = |op: &Resize, scale| op.taps(input as usize, output as usize, scale);
            output <= 1 << 20 && taps(a, first.scale) == taps(b, second.scale)
        };
        let length = &dims[first.axis];
        let size = &first.size;
        let factor = (size / length).known().filter(|&factor| length * factor == *size && factor <= 64);
        let same_scale = first.scale == second.scale && (is_smooth || a.multiplies == b.multiplies);
        match (length.known().zip(size.known()), factor) {
            _ if same_rule && same_scale => true,
            (Some((input, output)), _) => agree_at(input, output),
            (None, Some(factor)) if a.coordinates != Coordinates::AlignCorners => {
                [1, 2, 7, 4099].iter().all(|&n| agree_at(n, n * factor))
            }
            _ => false,
        }
    })
}
