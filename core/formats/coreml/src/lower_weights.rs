//! Lowers the ops that decode weights. Each gives a constant that keeps its encoding, and nothing large is computed.

use tensorlathe_builder::{constant_of, floats_of, reshaped};
use tensorlathe_format::lower::{Cx, MultiRule, Rule};
use tensorlathe_format::source::tensor_shape;
use tensorlathe_ir::prim::{Binary, Broadcast, Cast, Gather};
use tensorlathe_ir::{
    BlockMatrix, Constant, DType, Dim, Packing, Quantization, Result, StoredForm, Tensor, ValueId, list,
};

use crate::dialect::{dtype_named, integers};
use crate::encodings::{Compacted, Palettes, SpreadOut, unpacked};

pub const RULES: &[(&str, Rule)] = &[
    ("constexpr_cast", |c| c.cast(c.x()?, dtype_named(c, "output_dtype", "")?)),
    ("constexpr_affine_dequantize", affine),
    ("constexpr_blockwise_shift_scale", |c| {
        Ok(c.constant(dequantized(&part(c, 0)?, &part(c, 1)?, optional_part(c, 2)?)?))
    }),
    ("constexpr_lut_to_dense", palettized),
    ("constexpr_sparse_to_dense", sparse),
];

pub const MULTI_RULES: &[(&str, MultiRule)] = &[
    ("constexpr_lut_to_sparse", |c| {
        decoded_under_mask(c, &|indices| looked_up(indices, &part(c, 2)?, vector_axis(c)?))
    }),
    ("constexpr_sparse_blockwise_shift_scale", |c| {
        decoded_under_mask(c, &|data| dequantized(data, &part(c, 2)?, optional_part(c, 3)?))
    }),
];

/// The numbers of an input, which must be constant. Those of a type such as `int4` remember it.
fn part(c: &Cx, position: usize) -> Result<Constant> {
    let Some(constant) = c.as_constant(c.arg(position)?) else {
        unsupported!("its input {position} must be a constant")
    };
    match constant.stored_form() {
        _ if constant.dtype().is_numeric() => Ok(constant),
        Some(stored) => Ok(stored.values.clone()),
        None => unsupported!("{} weights are not supported", constant.dtype()),
    }
}

fn optional_part(c: &Cx, position: usize) -> Result<Option<Constant>> {
    c.optional(position).map(|_| part(c, position)).transpose()
}

fn cast(constant: &Constant, to: DType) -> Result<Constant> {
    if constant.dtype() == to { Ok(constant.clone()) } else { constant_of(Cast { to }, vec![constant.clone()]) }
}

/// The scale and the zero point are each one number, or run along the axis.
fn affine(c: &Cx) -> Result<ValueId> {
    let data = part(c, 0)?;
    let axis = c.axis(c.x()?, c.int("axis", 0)?)?;
    let scale = part(c, 1)?;
    let zero_point = part(c, 2)?;
    let along_axis = |length: u64| {
        Vec::from_iter((0..data.shape().len()).map(|other| if other == axis { length as usize } else { 1 }))
    };
    let dims = Dim::of_shape(&along_axis(scale.count().max(zero_point.count())));
    let laid_out = |vector: &Constant| {
        constant_of(Broadcast { dims: dims.clone() }, vec![reshaped(vector, &along_axis(vector.count()))?])
    };
    Ok(c.constant(dequantized(&data, &laid_out(&scale)?, Some(laid_out(&zero_point)?))?))
}

/// Checks that each axis of `groups` divides that of `shape` into equal blocks.
fn check_blocks(shape: &[usize], groups: &[usize]) -> Result<()> {
    let divides = |(&length, &count): (&usize, &usize)| (1..=length).contains(&count) && length % count == 0;
    let fits = !shape.is_empty() && shape.len() == groups.len() && shape.iter().zip(groups).all(divides);
    ensure!(fits, "a weight of {} does not divide into {} blocks", list(shape), list(groups));
    Ok(())
}

/// `scale * (data - offset)`, with a scale and an offset for each block.
fn dequantized(data: &Constant, scale: &Constant, offset: Option<Constant>) -> Result<Constant> {
    check_blocks(data.shape(), scale.shape())?;
    ensure!(scale.dtype().is_float(), "its scale {} is not of floats", scale.ty());
    ensure!(offset.as_ref().is_none_or(|offset| offset.shape() == scale.shape()), "its offset does not fit its scale");
    let is_of_integers = matches!(data.dtype(), DType::I8 | DType::U8)
        && offset.as_ref().is_none_or(|offset| offset.dtype() == data.dtype() && offset.packing() == data.packing());
    if is_of_integers {
        if let Some(floats) = by_channel(data, scale, offset.as_ref())? {
            return cast(&floats, scale.dtype());
        }
        if let Some(floats) = by_blocks_of_rows(data, scale, offset.as_ref())? {
            return Ok(floats);
        }
    }
    by_arithmetic(data, scale, offset.as_ref())
}

fn by_channel(data: &Constant, scale: &Constant, offset: Option<&Constant>) -> Result<Option<Constant>> {
    if scale.shape().iter().zip(data.shape()).any(|(&count, &length)| count != 1 && count != length) {
        return Ok(None);
    }
    let zeros = || Constant::splat(Tensor::from_ints(data.dtype(), &[], vec![0])?, scale.shape());
    let zero_points = offset.cloned().map_or_else(zeros, Ok)?;
    let Some(quantization) = Quantization::of(&scale.cast(DType::F32)?, &zero_points) else { return Ok(None) };
    floats_of(StoredForm { values: data.clone(), quantization: Some(quantization), is_hybrid: false }).map(Some)
}

/// A matrix, or the filter of a 1×1 convolution, with scales for the blocks of each row.
fn by_blocks_of_rows(data: &Constant, scale: &Constant, offset: Option<&Constant>) -> Result<Option<Constant>> {
    let (&[rows, columns, ref rest @ ..], &[scale_rows, blocks, ..]) = (data.shape(), scale.shape()) else {
        return Ok(None);
    };
    let block_size = columns / blocks;
    let fills_bytes = (block_size % 8 * data.packing().map_or(8, Packing::bits)).is_multiple_of(8);
    if scale_rows != rows || !fills_bytes || rest.iter().any(|&length| length != 1) {
        return Ok(None);
    }
    let zero_points = offset.map(|offset| reshaped(offset, &[rows, blocks])).transpose()?;
    let integers = reshaped(data, &[rows, columns])?;
    let matrix = BlockMatrix::of_integers(&integers, block_size, reshaped(scale, &[rows, blocks])?, zero_points)?;
    reshaped(&Constant::of_blocks(scale.dtype(), matrix)?, data.shape()).map(Some)
}

/// Each axis that has several blocks of several elements is split in two, so that the scales broadcast.
fn by_arithmetic(data: &Constant, scale: &Constant, offset: Option<&Constant>) -> Result<Constant> {
    let mut data_shape = Vec::new();
    let mut scale_shape = Vec::new();
    for (&length, &count) in data.shape().iter().zip(scale.shape()) {
        data_shape.push(if count == 1 { length } else { count });
        scale_shape.push(count);
        if count != 1 && count != length {
            data_shape.push(length / count);
            scale_shape.push(1);
        }
    }
    let floats = |part: &Constant, shape: &[usize]| cast(&reshaped(part, shape)?, DType::F32);
    let mut steps = floats(data, &data_shape)?;
    if let Some(offset) = offset {
        steps = constant_of(Binary::Sub, vec![steps, floats(offset, &scale_shape)?])?;
    }
    let product = constant_of(Binary::Mul, vec![steps, floats(scale, &scale_shape)?])?;
    cast(&reshaped(&product, data.shape())?, scale.dtype())
}

/// Before iOS 18, the indices are packed into bytes, and the op states the shape.
fn palettized(c: &Cx) -> Result<ValueId> {
    let mut indices = part(c, 0)?;
    let mut palettes = part(c, 1)?;
    if let Some(shape) = integers(c, "shape")? {
        let shape = tensor_shape(shape)?;
        let entries = palettes.count() as usize;
        ensure!(entries.is_power_of_two(), "a palette cannot have {entries} entries");
        indices = unpacked(entries.ilog2() as usize, &shape, indices)?;
        palettes = reshaped(&palettes, &[vec![1; shape.len()], vec![entries, 1]].concat())?;
    }
    Ok(c.constant(looked_up(&indices, &palettes, vector_axis(c)?)?))
}

fn vector_axis(c: &Cx) -> Result<i64> {
    c.int("vector_axis", 0)
}

fn looked_up(indices: &Constant, palettes: &Constant, vector_axis: i64) -> Result<Constant> {
    let &[ref groups @ .., entries, vector] = palettes.shape() else { bail!("{} are no palettes", palettes.ty()) };
    check_blocks(indices.shape(), groups)?;
    ensure!(indices.dtype() == DType::U8 && vector > 0, "{} are no indices into {}", indices.ty(), palettes.ty());
    if palettes.count() == entries as u64 {
        // Other targets store a look-up in one table as it is.
        let operands = vec![reshaped(palettes, &[entries])?, cast(indices, DType::I32)?];
        return constant_of(Gather { axis: 0, wraps: false }, operands);
    }
    let vector_axis = tensorlathe_builder::axis_of(vector_axis, groups.len())?;
    let mut shape = indices.shape().to_vec();
    shape[vector_axis] = shape[vector_axis].saturating_mul(vector);
    let encoding = Palettes { indices: indices.clone(), tables: palettes.clone(), vector_axis };
    Constant::encoded(palettes.dtype(), &shape, encoding, vec![indices.clone(), palettes.clone()])
}

fn spread_out(mask: &Constant, values: Constant) -> Result<Constant> {
    ensure!(mask.dtype() == DType::U8, "{} is no mask", mask.ty());
    Constant::encoded(values.dtype(), mask.shape(), SpreadOut, vec![mask.clone(), values])
}

/// Before iOS 18, the mask is packed into bytes, and the op states the shape.
fn sparse(c: &Cx) -> Result<ValueId> {
    let mask = match integers(c, "shape")? {
        Some(shape) => unpacked(1, &tensor_shape(shape)?, part(c, 0)?)?,
        None => part(c, 0)?,
    };
    Ok(c.constant(spread_out(&mask, part(c, 1)?)?))
}

/// For an op that decodes the values of a sparse weight: its mask, and what `decode` makes of those values.
fn decoded_under_mask(c: &Cx, decode: &dyn Fn(&Constant) -> Result<Constant>) -> Result<Vec<ValueId>> {
    let mask = part(c, 0)?;
    let values = part(c, 1)?;
    let count = values.count() as usize;
    let dense = decode(&spread_out(&mask, values)?)?;
    if dense.shape() != mask.shape() {
        unsupported!("a sparse weight with a palette of vectors is not supported");
    }
    Ok(vec![c.x()?, c.constant(Constant::encoded(dense.dtype(), &[count], Compacted, vec![mask, dense])?)])
}
