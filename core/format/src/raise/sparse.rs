//! Keeps a sparse weight small in a target that has no form for it.
//!
//! The file holds a bit for each element, and the values that are not zero, after one zero. A running count of the set
//! bits gives each element its index among those values, and that is 0 where the bit is clear.

use tensorlathe_ir::prim::{Binary, Cast, CumSum, Reshape, Slice, SliceAxis};
use tensorlathe_ir::{Constant, DType, Dim, Result, StoredForm, Tensor};

use super::Emitter;
use super::decoding::BY_ROWS;
use crate::source::{Port, ValueId};

/// The ops that spread a weight out take about this much room.
const LEAST_SAVED_BYTES: usize = 3072;

/// A weight without its zeros.
struct Masked {
    /// A bit for each element, the lowest of a byte first.
    mask: Vec<u8>,
    /// A zero, and then the elements whose bit is set.
    values: Tensor,
}

impl Masked {
    /// Gives `None` if that would save too little.
    fn of(dense: &Tensor) -> Result<Option<Self>> {
        let size = dense.dtype().size();
        let mut mask = vec![0_u8; dense.count().div_ceil(8)];
        let mut values = vec![0_u8; size];
        for (position, element) in dense.bytes().chunks_exact(size).enumerate() {
            if element.iter().any(|&byte| byte != 0) {
                mask[position / 8] |= 1 << (position % 8);
                values.extend_from_slice(element);
            }
        }
        if mask.len() + values.len() + LEAST_SAVED_BYTES > dense.bytes().len() {
            return Ok(None);
        }
        Ok(Some(Self { mask, values: Tensor::from_bytes(dense.dtype(), &[values.len() / size], values)? }))
    }
}

impl Emitter<'_> {
    /// Replaces each sparse weight of floats by the ops that spread it out, if the target's runtime folds those.
    pub(super) fn spread_sparse_weights(&self, outputs: &[Port]) -> Result<()> {
        if !self.target.storage.folds_on_loading {
            return Ok(());
        }
        let table = bits_of_each_byte()?;
        self.replace_constants(outputs, &mut |_, weight| {
            let stored = match weight.stored_form() {
                Some(StoredForm { values, quantization: None, .. }) => values,
                _ => weight,
            };
            let is_plain = matches!(weight.dtype(), DType::F32 | DType::F16) && !stored.is_encoded();
            if is_plain && stored.is_sparse() { self.spread_out(weight, stored, &table) } else { Ok(None) }
        })
    }

    /// The value of `weight`, whose elements the source holds in the type of `stored`.
    #[inline(never)]
    fn spread_out(&self, weight: &Constant, stored: &Constant, table: &Constant) -> Result<Option<ValueId>> {
        let Some(Masked { mask, values }) = Masked::of(&stored.tensor()?)? else { return Ok(None) };
        self.warn(
            "sparse weights are written as a mask and their values, which ops spread out when the model is loaded",
        );
        let bit_count = Dim::from(8 * mask.len());
        let bytes = self.emit_unfolded(Cast { to: DType::I32 }, &[self.constant(Tensor::new(&[mask.len()], mask)?)])?;
        let bits = self.emit_unfolded(BY_ROWS, &[self.constant(table.clone()), bytes])?;
        let bits = self.emit_unfolded(Reshape { dims: vec![bit_count.clone()] }, &[bits])?;
        let bits = self.emit_unfolded(Cast { to: DType::I32 }, &[bits])?;
        let counts = self.emit_unfolded(CumSum { axis: 0, exclusive: false, reverse: false }, &[bits])?;
        let indices = self.emit_unfolded(Binary::Mul, &[counts, bits])?;

        let values = self.constant(Constant::from(values).cast(weight.dtype())?);
        let mut elements = self.emit_unfolded(BY_ROWS, &[values, indices])?;
        let count = Dim::product(&weight.ty().dims);
        if count != bit_count {
            elements = self.emit_unfolded(Slice { axes: vec![SliceAxis::whole(&count)] }, &[elements])?;
        }
        self.emit_unfolded(Reshape { dims: weight.ty().dims }, &[elements]).map(Some)
    }
}

/// A table with a row of eight bits for each byte.
fn bits_of_each_byte() -> Result<Constant> {
    let bits_of = |byte: u8| (0..8).map(move |bit| (byte >> bit) & 1);
    Ok(Tensor::new(&[256, 8], (0..=u8::MAX).flat_map(bits_of).collect::<Vec<u8>>())?.into())
}
