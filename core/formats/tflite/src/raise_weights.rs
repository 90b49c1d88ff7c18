//! Raises products and look-ups on weights of a few bits, as far as LiteRT has kernels for them.

use tensorlathe_builder::{constant_of, floats_of};
use tensorlathe_format::raise::{Emitter, Raised};
use tensorlathe_format::source::{StoredBlocks, ValueId};
use tensorlathe_ir::prim::{Slice, SliceAxis};
use tensorlathe_ir::{BlockMatrix, Constant, DType, Dim, Grid, Packing, Quantization, Result, StoredForm, Type};

/// XNNPACK takes blocks of a multiple of this size. LiteRT's own kernel for others is some hundred times slower.
pub const BLOCK_SIZE_STEP: usize = 32;
/// The least `float16` that is normal. XNNPACK refuses a whole model for one scale of a product that is less.
pub const LEAST_PRODUCT_SCALE: f64 = 1.0 / 16384.0;

/// Whether `CAST` takes this type. LiteRT has no kernel that reads its 8-bit floats.
pub fn casts_from(packing: Packing) -> bool {
    packing.unpacked_dtype() == DType::I8
}

/// A cast. LiteRT would repeat that of a weight of a few bits at each run, whereas it keeps what it has dequantized.
pub fn cast(e: &Emitter, x: ValueId, ty: &Type) -> Result<ValueId> {
    let is_packed = e.as_constant(x).is_some_and(|constant| Packing::of(constant.dtype()).is_some_and(casts_from));
    let unit_scale = Quantization::single(DType::I8, 1.0, 0);
    let dequantizes = is_packed && ty.dtype == DType::F32 && e.set_quantization(x, &unit_scale);
    Ok(e.node(if dequantizes { "DEQUANTIZE" } else { "CAST" }, &[x], &[], ty))
}

/// Whether a constant becomes the result of a `DEQUANTIZE`, or the weights of an integer kernel.
fn is_dequantized(constant: &Constant) -> bool {
    let has_op = |StoredForm { values, quantization, .. }: &StoredForm| {
        quantization.is_some() || (values.dtype() == DType::F16 && !values.is_encoded())
    };
    constant.dtype() == DType::F32 && constant.stored_form().is_some_and(has_op)
}

/// Leaves the constants that `raise_integer` stores as they are.
pub fn decode(e: &Emitter, constant: &Constant) -> Result<Option<ValueId>> {
    Ok((e.keeps_quantization() && is_dequantized(constant)).then(|| e.constant(constant.clone())))
}

/// Makes each weight of a few unsigned bits signed, which is what LiteRT's kernels take.
pub fn sign_weights(raised: &mut Raised) -> Result<()> {
    for constant in raised.graph.values.iter_mut().filter_map(|value| value.constant.as_mut()) {
        if let Some(stored_form) = constant.stored_form().filter(|_| constant.dtype() == DType::F32) {
            *constant = constant.clone().with_stored_form(signed(stored_form)?);
        }
    }
    Ok(())
}

fn signed(stored_form: &StoredForm) -> Result<StoredForm> {
    let (Some(packing), Some(quantization)) = (stored_form.values.packing(), &stored_form.quantization) else {
        return Ok(stored_form.clone());
    };
    let (values, step) = stored_form.values.shifted_to(packing, DType::I8)?;
    let zero_points = quantization.zero_points.iter().map(|zero_point| zero_point + step).collect();
    let quantization = Some(Quantization { dtype: DType::I8, zero_points, ..quantization.clone() });
    Ok(StoredForm { values, quantization, is_hybrid: stored_form.is_hybrid })
}

/// The weights `[outputs, inputs]` as a `FULLY_CONNECTED` takes them. There are none if further ops must decode them.
#[inline(never)]
pub fn dense_weights(e: &Emitter, weights: ValueId) -> Result<Option<ValueId>> {
    let Some(constant) = e.as_constant(weights).filter(|constant| e.keeps_quantization() && e.decodes(constant)) else {
        return Ok(Some(weights));
    };
    let Some(matrix) = rows_of(&constant) else { return Ok(is_dequantized(&constant).then_some(weights)) };
    if let Some(stored_form) = by_channel(matrix)? {
        return Ok(Some(e.constant(floats_of(stored_form)?)));
    }
    // The kernel rounds its input, so the source must have allowed that.
    if matrix.is_hybrid && matrix.bits == 4 && matrix.block_size.is_multiple_of(BLOCK_SIZE_STEP) {
        return blockwise(e, matrix, LEAST_PRODUCT_SCALE);
    }
    Ok(None)
}

/// `EMBEDDING_LOOKUP`, for a look-up of the rows of a table that suits that op.
#[inline(never)]
pub fn look_up(e: &Emitter, table: ValueId, indices: ValueId, ty: &Type) -> Result<Option<ValueId>> {
    let Some(table) = e.as_constant(table).filter(|table| e.keeps_quantization() && table.dtype() == DType::F32) else {
        return Ok(None);
    };
    let stored = match (rows_of(&table), table.stored_form()) {
        (Some(matrix), _) => match by_channel(matrix)? {
            Some(stored_form) => table_by_row(e, &stored_form, matrix.bits == 8)?,
            None => blockwise(e, matrix, f64::NEG_INFINITY)?,
        },
        (None, Some(stored_form)) => table_by_row(e, &signed(stored_form)?, false)?,
        (None, None) => None,
    };
    let Some(stored) = stored else { return Ok(None) };
    let count = Dim::product(&e.ty(indices).dims);
    let indices = e.reshape(e.cast(indices, DType::I32)?, vec![count.clone()])?;
    let rows_type = ty.with_dims([&[count], &table.ty().dims[1..]].concat());
    let rows = e.node("EMBEDDING_LOOKUP", &[indices, stored], &[], &rows_type);
    e.reshape(rows, ty.dims.clone()).map(Some)
}

fn rows_of(constant: &Constant) -> Option<&BlockMatrix> {
    Some(constant.blocks().filter(|blocks| !blocks.is_transposed)?.matrix)
}

/// A table of signed integers of a few bits, with no zero points, each of whose rows starts a byte. Whole bytes are
/// taken only with `takes_bytes`, since an integer `GATHER` serves those of a quantized model.
fn table_by_row(e: &Emitter, stored_form: &StoredForm, takes_bytes: bool) -> Result<Option<ValueId>> {
    let values = &stored_form.values;
    let packing = values.packing();
    let (Some(quantization), [_, row_shape @ ..]) = (&stored_form.quantization, values.shape()) else {
        return Ok(None);
    };
    let fills_bytes = |packing: Packing| (row_shape.iter().product::<usize>() * packing.bits()).is_multiple_of(8);
    let suits = !row_shape.is_empty()
        && packing.map_or(takes_bytes, fills_bytes)
        && (quantization.is_single() || quantization.axis == 0)
        && quantization.zero_points.iter().all(|&zero_point| zero_point == 0);
    if !suits {
        return Ok(None);
    }
    let table = e.constant(packing.map_or(Ok(values.clone()), |packing| values.packed(packing))?);
    Ok(e.set_quantization(table, quantization).then_some(table))
}

/// A matrix with one block in each row, as integers with a scale for each row, if those scales are positive.
fn by_channel(matrix: &BlockMatrix) -> Result<Option<StoredForm>> {
    if matrix.blocks_in_row() != 1 || !matches!(matrix.grid, Grid::Symmetric | Grid::ZeroPoints(_)) {
        return Ok(None);
    }
    let scales = matrix.scales.tensor()?.cast(DType::F32)?.words::<f32>().to_vec();
    if !scales.iter().all(|&scale| scale.is_normal() && scale > 0.0) {
        return Ok(None);
    }
    let zero_points = match matrix.zero_points(DType::I8)? {
        Some(zero_points) => zero_points.tensor()?.to_ints(),
        None => vec![0; scales.len()],
    };
    let padded = matrix.integers(DType::I8, &[matrix.rows(), matrix.block_size])?;
    let axes = Dim::of_shape(&[matrix.rows(), matrix.columns]).iter().map(SliceAxis::whole).collect();
    let quantization = Some(Quantization { dtype: DType::I8, scales, zero_points, axis: 0 });
    Ok(Some(StoredForm {
        values: constant_of(Slice { axes }, vec![padded])?,
        quantization,
        is_hybrid: matrix.is_hybrid,
    }))
}

/// The matrix as a tensor with blockwise quantization, if that holds it exactly: whole blocks around the middle code,
/// with `float16` scales of at least `least_scale`.
pub fn blockwise(e: &Emitter, matrix: &BlockMatrix, least_scale: f64) -> Result<Option<ValueId>> {
    let Some(packing) = Packing::of_integers(matrix.bits, DType::I8) else { return Ok(None) };
    if !matrix.columns.is_multiple_of(matrix.block_size) || !is_symmetric(matrix)? {
        return Ok(None);
    }
    let scales = matrix.scales.tensor()?;
    let halves = scales.cast(DType::F16)?.to_floats();
    if halves != scales.to_floats() || halves.iter().any(|&scale| scale < least_scale) {
        return Ok(None);
    }
    let integers = matrix.integers(DType::I8, &[matrix.rows(), matrix.columns])?.packed(packing)?;
    let blocks = StoredBlocks { block_size: matrix.block_size, scales: matrix.scales.cast(DType::F16)? };
    Ok(Some(e.constant_in_blocks(integers, blocks)))
}

fn is_symmetric(matrix: &BlockMatrix) -> Result<bool> {
    match matrix.zero_points(DType::I8)? {
        Some(zero_points) => Ok(zero_points.bytes()?.iter().all(|&zero_point| zero_point == 0)),
        None => Ok(matrix.grid == Grid::Symmetric),
    }
}
