//! Chooses the form in which a step keeps its constant weights from run to run.

use tensorlathe_ir::prim::{Prim, permute};
use tensorlathe_ir::{Constant, DType, Result, StoredForm, Tensor};

use crate::integer_weights::ByteWeights;
use crate::packed::Packed;
use crate::table::Table;
use crate::{View, blocks, halves, integer, other_codes, spread};

/// Fewer weights than this may be kept as floats, since decoding them at each run would cost time and save little memory.
const LEAST_ENCODED: u64 = 1 << 16;

/// A constant operand as its kernel reads it.
pub struct PackedWeights(pub(crate) Form);

pub(crate) enum Form {
    Matrix(Packed),
    Table(Table),
    Bytes(ByteWeights),
}

impl PackedWeights {
    /// Which of an op's operands may be packed.
    pub fn position(op: &Prim) -> usize {
        if let Prim::Gather(_) = op { 0 } else { 1 }
    }
}

/// Packs constant weights straight from where they are stored, if the op's kernel takes packed ones.
pub fn pack(op: &Prim, weights: &Constant) -> Result<Option<PackedWeights>> {
    if let Some(op) = op.as_integer() {
        return Ok(integer::pack(op, weights)?.map(|bytes| PackedWeights(Form::Bytes(bytes))));
    }
    if let Prim::Gather(gather) = op {
        let is_large_and_encoded = weights.count() >= LEAST_ENCODED && weights.is_encoded();
        let table = if gather.axis == 0 && is_large_and_encoded { Table::of(weights)? } else { None };
        return Ok(table.map(|table| PackedWeights(Form::Table(table))));
    }
    let Some(groups) = groups_of(op, weights.shape()) else { return Ok(None) };
    if !matches!(weights.dtype(), DType::F32 | DType::F16 | DType::BF16) || weights.count() == 0 {
        return Ok(None);
    }
    Ok(Some(PackedWeights(Form::Matrix(pack_matrix(op, weights, groups)?))))
}

/// Packs float weights for the matrix kernel, in no more bits than they are stored in where it can decode those.
fn pack_matrix(op: &Prim, weights: &Constant, groups: usize) -> Result<Packed> {
    let is_matmul = matches!(op, Prim::MatMul(_));
    if let Some(blocks) = weights.blocks().filter(|_| is_matmul) {
        return if blocks.is_transposed {
            blocks::pack(blocks.matrix)
        } else {
            other_codes::pack_by_rows(blocks.matrix)
        };
    }
    if let Some(StoredForm { values, quantization: Some(quantization), .. }) = weights.stored_form()
        && is_matmul
        && weights.count() >= LEAST_ENCODED
        && let Some(matrix) = other_codes::in_blocks(values, quantization)?
    {
        return blocks::pack(&matrix);
    }
    // Encoded panels have the full width, of which narrow groups would fill little.
    let is_large_filter = groups == 1 && weights.count() >= LEAST_ENCODED && !spread::suits(op);
    if let Some(stored) = stored_halves(weights).filter(|_| is_matmul || is_large_filter) {
        let (data, view) = strided(stored)?;
        if let Some(packed) = halves::pack(&data, &view, groups) {
            return Ok(packed);
        }
    }
    let (data, view) = strided(weights)?;
    Ok(packed_for(op, data.cast(DType::F32)?.words(), &view, groups))
}

pub(crate) fn packed_for(op: &Prim, data: &[f32], view: &View, groups: usize) -> Packed {
    if spread::suits(op) { spread::pack(data, view) } else { Packed::new(data, view, groups) }
}

/// The groups of an op that multiplies by one matrix of this shape. A depthwise convolution does not.
pub(crate) fn groups_of(op: &Prim, weights: &[usize]) -> Option<usize> {
    let groups = match op {
        Prim::MatMul(_) if weights.len() == 2 => 1,
        Prim::Conv(conv) => conv.groups as usize,
        Prim::ConvTranspose(conv) => conv.groups as usize,
        _ => return None,
    };
    let is_depthwise = groups != 1 && weights[weights.len() - 2..] == [1, groups];
    (!is_depthwise).then_some(groups)
}

/// The 16-bit floats that a constant is, or is stored as.
pub(crate) fn stored_halves(constant: &Constant) -> Option<&Constant> {
    let stored = constant.stored_form().filter(|stored| stored.quantization.is_none()).map(|stored| &stored.values);
    stored.into_iter().chain([constant]).find(|values| matches!(values.dtype(), DType::F16 | DType::BF16))
}

/// A constant's elements as a view of a tensor, which spares a transposed weight its copy.
pub(crate) fn strided(constant: &Constant) -> Result<(Tensor, View)> {
    let Some((original, perm)) = constant.transposed_from() else {
        return Ok((constant.tensor()?, View::dense(constant.shape())));
    };
    let (data, view) = strided(original)?;
    Ok((data, View { shape: constant.shape().to_vec(), strides: permute(&view.strides, perm), ..view }))
}
