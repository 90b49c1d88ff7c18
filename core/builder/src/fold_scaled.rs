//! Recognises quantized weights that a file spells out: narrow integers, cast to floats and then scaled.

use tensorlathe_ir::prim::{Binary, Prim};
use tensorlathe_ir::{BlockMatrix, Constant, DType, Packing, Quantization, Result, StoredForm, Tensor};

use crate::{floats_of, reshaped};

/// The product of `steps` and `scales` as quantized weights, if `steps` are integers less any zero points, and there is
/// a scale for the tensor, for each channel, or for each block of a row.
#[inline(never)]
pub(crate) fn as_quantized(steps: &Constant, scales: &Constant) -> Result<Option<Constant>> {
    let (floats, zero_points) = match steps.recipe() {
        Some((Prim::Binary(Binary::Sub), [floats, zero_points])) => (floats, Some(zero_points)),
        _ => (steps, None),
    };
    let Some(integers) = integers_of(floats).filter(|_| steps.dtype() == DType::F32) else { return Ok(None) };
    let broadcasts = scales.shape().iter().zip(integers.shape()).all(|(&from, &to)| from == 1 || from == to);
    if !broadcasts
        || integers.shape() != steps.shape()
        || zero_points.is_some_and(|points| points.shape() != scales.shape())
    {
        return Ok(None);
    }
    if scales.shape().iter().filter(|&&size| size != 1).count() <= 1 {
        by_channel(integers, scales, zero_points)
    } else {
        by_block(integers, scales, zero_points)
    }
}

/// The bytes, or the narrower integers, that `floats` are a cast of, or are dequantized from with a scale of 1.
fn integers_of(floats: &Constant) -> Option<&Constant> {
    let integers = match floats.stored_form() {
        Some(StoredForm { values, quantization: Some(quantization), is_hybrid: false })
            if values.packing().is_some() && quantization.scales == [1.0] && quantization.zero_points == [0] =>
        {
            values
        }
        _ => {
            let (Prim::Cast(_), [integers]) = floats.recipe()? else { return None };
            integers
        }
    };
    matches!(integers.dtype(), DType::I8 | DType::U8).then_some(integers)
}

fn by_channel(integers: &Constant, scales: &Constant, zero_points: Option<&Constant>) -> Result<Option<Constant>> {
    let dtype = integers.dtype();
    let given = match zero_points {
        Some(zero_points) => zero_points.tensor()?.to_floats(),
        None => vec![0.0; scales.count() as usize],
    };
    let zero_points = Tensor::from_floats(dtype, scales.shape(), given.iter().copied())?;
    if zero_points.to_floats() != given {
        return Ok(None);
    }
    let Some(quantization) = Quantization::of(scales, &zero_points.into()) else { return Ok(None) };
    floats_of(StoredForm { values: integers.clone(), quantization: Some(quantization), is_hybrid: false }).map(Some)
}

fn by_block(integers: &Constant, scales: &Constant, zero_points: Option<&Constant>) -> Result<Option<Constant>> {
    let &[rows, blocks, block_size] = integers.shape() else { return Ok(None) };
    let packing = integers.packing();
    if scales.shape() != [rows, blocks, 1] || !(block_size * packing.map_or(8, Packing::bits)).is_multiple_of(8) {
        return Ok(None);
    }
    let are_like_integers = |points: &&Constant| points.dtype() == integers.dtype() && points.packing() == packing;
    let zero_points = match zero_points.map(|floats| integers_of(floats).filter(are_like_integers)) {
        Some(Some(zero_points)) => Some(reshaped(zero_points, &[rows, blocks])?),
        Some(None) => return Ok(None),
        None => None,
    };
    let by_row = reshaped(integers, &[rows, blocks * block_size])?;
    let matrix = BlockMatrix::of_integers(&by_row, block_size, reshaped(scales, &[rows, blocks])?, zero_points)?;
    reshaped(&Constant::of_blocks(DType::F32, matrix)?, integers.shape()).map(Some)
}
