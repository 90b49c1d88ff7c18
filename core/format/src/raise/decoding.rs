//! Keeps encoded weights in their few bits, whatever the target: the file holds those, and ops that decode them.
//!
//! A target's own ops for an encoding come first. What it has no op for is spelled out in casts, arithmetic, and
//! look-ups in a table of what each byte stands for. Reading that back folds it into an encoded weight again.

use std::cell::RefCell;
use std::collections::HashMap;

use tensorlathe_builder::reshaped;
use tensorlathe_ir::prim::{Binary, Cast, Gather, Prim, Reshape, Slice, SliceAxis};
use tensorlathe_ir::{BlockMatrix, Constant, DType, Dim, Grid, Packing, Result, StoredForm, Tensor, Type};

use super::Emitter;
use crate::source::{Port, ValueId};

/// The ops that decode a weight take about this much room.
const LEAST_SAVED_BYTES: u64 = 256;
/// A table of what each byte stands for has up to 4 KiB.
const LEAST_SAVED_BY_TABLE: u64 = 4096;

pub(super) const BY_ROWS: Gather = Gather { axis: 0, wraps: false };

/// How a target holds encoded weights.
pub struct Storage<'a> {
    /// Emits the target's own ops for an encoded constant, if it has any. It gives the constant itself to have it left
    /// for [`super::RaisingRules::finish`].
    pub decode: &'a dyn Fn(&Emitter, &Constant) -> Result<Option<ValueId>>,
    /// Whether its files have a type such as `int4`, and its `Cast` makes `float32` of that.
    pub casts_from: &'a dyn Fn(Packing) -> bool,
    /// Whether its runtime computes any ops on constants once, when it loads a model.
    pub folds_on_loading: bool,
}

impl Storage<'_> {
    /// For a target that has only the types that are computed with.
    pub const PLAIN: Storage<'static> =
        Storage { decode: &|_, _| Ok(None), casts_from: &|_| false, folds_on_loading: false };
}

impl Emitter<'_> {
    /// Whether the result may hold quantized types. Text that is only for looking into a conversion does not.
    pub fn keeps_quantization(&self) -> bool {
        self.target.pipeline.keeps_quantization
    }

    /// Whether a constant will be stored in fewer bits, and decoded by ops.
    pub fn decodes(&self, constant: &Constant) -> bool {
        is_worth_decoding(constant)
    }

    /// The `float32` values of a stored form, by a cast and arithmetic where the target's own op will not do.
    pub fn by_arithmetic(&self, stored_form: &StoredForm) -> Result<ValueId> {
        Decoder::new(self).dequantized(stored_form)
    }

    /// The rows that `indices` pick of a table in blocks. They are decoded after they are picked.
    pub fn rows_of_blocks(&self, table: ValueId, indices: ValueId) -> Result<Option<ValueId>> {
        let Some(table) = self.as_constant(table) else { return Ok(None) };
        let Some(blocks) = table.blocks().filter(|blocks| !blocks.is_transposed) else { return Ok(None) };
        let decoder = Decoder::new(self);
        decoder.apply(Cast { to: table.dtype() }, &[decoder.picked_rows(blocks.matrix, indices)?]).map(Some)
    }

    /// Like [`Self::rows_of_blocks`], also for a table of 16-bit floats, which the target's look-up must take.
    pub fn rows_of_encoded(&self, table: ValueId, indices: ValueId) -> Result<Option<ValueId>> {
        let stored_form =
            self.as_constant(table).filter(is_worth_decoding).and_then(|table| table.stored_form().cloned());
        match stored_form {
            Some(StoredForm { values, quantization: None, .. }) if !values.is_encoded() => {
                let rows = self.emit(BY_ROWS, &[self.constant(values), indices])?;
                self.cast(rows, self.ty(table).dtype).map(Some)
            }
            _ => self.rows_of_blocks(table, indices),
        }
    }

    /// Emits a primitive as it is. [`Self::emit`] would fold it.
    pub(super) fn emit_unfolded(&self, op: impl Into<Prim>, operands: &[ValueId]) -> Result<ValueId> {
        let op = op.into();
        let types: Vec<Type> = operands.iter().map(|&operand| self.ty(operand)).collect();
        let result = op.infer(&types.iter().collect::<Vec<_>>())?.remove(0);
        if matches!(op, Prim::Cast(_) | Prim::Reshape(_)) && result == types[0] {
            return Ok(operands[0]);
        }
        self.emit_typed(&op, operands, &result)
    }

    /// Replaces each encoded weight that an op takes by the ops that decode it.
    pub(super) fn decode_weights(&self, outputs: &[Port]) -> Result<()> {
        let decoder = Decoder::new(self);
        self.replace_constants(outputs, &mut |_, constant| {
            is_worth_decoding(constant).then(|| decoder.decoded(constant)).transpose()
        })
    }
}

fn saved_bytes(constant: &Constant) -> u64 {
    constant.byte_count().saturating_sub(constant.stored_bytes())
}

fn is_worth_decoding(constant: &Constant) -> bool {
    constant.dtype().is_numeric() && saved_bytes(constant) >= LEAST_SAVED_BYTES
}

struct Decoder<'a> {
    e: &'a Emitter<'a>,
    decoded: RefCell<HashMap<Constant, ValueId>>,
}

impl<'a> Decoder<'a> {
    fn new(e: &'a Emitter<'a>) -> Self {
        Self { e, decoded: RefCell::default() }
    }

    fn apply(&self, op: impl Into<Prim>, operands: &[ValueId]) -> Result<ValueId> {
        self.e.emit_unfolded(op, operands)
    }

    /// The value of any constant.
    #[inline(never)]
    fn decoded(&self, constant: &Constant) -> Result<ValueId> {
        if !is_worth_decoding(constant) {
            return Ok(self.e.constant(constant.clone()));
        }
        if let Some(&value) = self.decoded.borrow().get(constant) {
            return Ok(value);
        }
        let value = match (self.e.target.storage.decode)(self.e, constant)? {
            Some(value) => value,
            None => self.apply(Cast { to: constant.dtype() }, &[self.spelled_out(constant)?])?,
        };
        self.decoded.borrow_mut().insert(constant.clone(), value);
        Ok(value)
    }

    /// The value of a constant in `float32`, in which every target computes.
    fn floats(&self, constant: &Constant) -> Result<ValueId> {
        if let Some(packing) = constant.packing().filter(|_| is_worth_decoding(constant)) {
            return self.unpacked(constant, packing);
        }
        if constant.dtype() != DType::F32 && constant.count() * 2 < LEAST_SAVED_BYTES {
            return Ok(self.e.constant(constant.cast(DType::F32)?));
        }
        self.apply(Cast { to: DType::F32 }, &[self.decoded(constant)?])
    }

    /// The elements of an encoded constant in plain ops, and in any type that holds them.
    fn spelled_out(&self, constant: &Constant) -> Result<ValueId> {
        if let Some(stored_form) = constant.stored_form() {
            if stored_form.quantization.is_some() {
                self.warn("quantized weights");
            }
            return self.dequantized(stored_form);
        }
        if let Some(packing) = constant.packing() {
            return self.unpacked(constant, packing);
        }
        if let Some(blocks) = constant.blocks().filter(|_| constant.transposed_from().is_none()) {
            return self.rows(blocks.matrix);
        }
        let Some((op, operands)) = constant.recipe() else { return Ok(self.e.constant(constant.without_encoding()?)) };
        match (&op, operands) {
            (Prim::Cast(_), [source]) if source.packing().is_none() => self.decoded(source),
            (Prim::Cast(_), [source]) => self.floats(source),
            (Prim::Gather(_), [table, indices]) => self.apply(op, &[self.floats(table)?, self.decoded(indices)?]),
            (Prim::Dequantize(_), [integers, scales, zero_points]) => {
                self.scaled(self.floats(integers)?, Some(zero_points), scales)
            }
            _ => self.apply(op, &operands.iter().map(|operand| self.floats(operand)).collect::<Result<Vec<_>>>()?),
        }
    }

    fn dequantized(&self, stored_form: &StoredForm) -> Result<ValueId> {
        let numbers = self.floats(&stored_form.values)?;
        let Some(quantization) = &stored_form.quantization else { return Ok(numbers) };
        let [scales, zero_points] = quantization.tensors(stored_form.values.shape().len())?;
        self.scaled(numbers, Some(&zero_points.into()), &scales.into())
    }

    /// `(numbers - zero_points) * scales`.
    fn scaled(&self, mut numbers: ValueId, zero_points: Option<&Constant>, scales: &Constant) -> Result<ValueId> {
        let is_zero = |tensor: &Tensor| tensor.bytes().iter().all(|&byte| byte == 0);
        if let Some(zero_points) = zero_points.filter(|points| !points.small().is_some_and(is_zero)) {
            numbers = self.apply(Binary::Sub, &[numbers, self.floats(zero_points)?])?;
        }
        self.apply(Binary::Mul, &[numbers, self.floats(scales)?])
    }

    /// The elements of a block matrix.
    fn rows(&self, matrix: &BlockMatrix) -> Result<ValueId> {
        self.warn("these weights in blocks");
        let shape = [matrix.rows(), matrix.blocks_in_row(), matrix.block_size];
        let of_blocks = |part: &Constant| reshaped(part, &[shape[0], shape[1], 1]);
        let scales = of_blocks(&matrix.scales)?;
        // More targets have signed types than unsigned ones.
        let signed = || self.floats(&matrix.integers(DType::I8, &shape)?);
        let blocks = match &matrix.grid {
            Grid::Symmetric | Grid::ZeroPoints(_) => {
                let zero_points = matrix.zero_points(DType::I8)?.as_ref().map(of_blocks).transpose()?;
                self.scaled(signed()?, zero_points.as_ref(), &scales)?
            }
            Grid::Offsets(offsets) => {
                let codes = self.floats(&matrix.integers(DType::U8, &shape)?)?;
                let steps = self.scaled(codes, None, &scales)?;
                self.apply(Binary::Add, &[steps, self.floats(&of_blocks(offsets)?)?])?
            }
            Grid::Levels(levels) => {
                let levels: Vec<f64> = levels.iter().map(|level| level.0.into()).collect();
                self.scaled(self.looked_up(&matrix.codes, &levels, &shape)?, None, &scales)?
            }
        };
        let padded = self.apply(Reshape { dims: Dim::of_shape(&[shape[0], shape[1] * shape[2]]) }, &[blocks])?;
        self.cut_to(padded, Dim::of_shape(&[shape[0], matrix.columns]))
    }

    /// The rows of a block matrix that `indices` pick.
    #[inline(never)]
    fn picked_rows(&self, matrix: &BlockMatrix, indices: ValueId) -> Result<ValueId> {
        self.warn("these weights in blocks");
        let count = Dim::product(&self.e.ty(indices).dims);
        let flat_indices = self.apply(Reshape { dims: vec![count.clone()] }, &[indices])?;
        let pick = |part: &Constant| self.apply(BY_ROWS, &[self.e.constant(part.without_encoding()?), flat_indices]);
        let by_block = |x: ValueId, length: usize| {
            self.apply(Reshape { dims: vec![count.clone(), matrix.blocks_in_row().into(), length.into()] }, &[x])
        };
        let of_blocks = |part: &Constant| by_block(self.apply(Cast { to: DType::F32 }, &[pick(part)?])?, 1);

        let codes = 0..1_u16 << matrix.bits;
        let levels: Vec<f64> = match &matrix.grid {
            Grid::Levels(levels) => levels.iter().map(|level| level.0.into()).collect(),
            Grid::Symmetric => codes.map(|code| f64::from(code) - f64::from(1_u16 << (matrix.bits - 1))).collect(),
            Grid::ZeroPoints(_) | Grid::Offsets(_) => codes.map(f64::from).collect(),
        };
        let mut numbers = if matrix.bits == 8 && matrix.grid == Grid::Symmetric {
            // These are the bytes that `rows` stores, so a table that is also multiplied by has them once.
            let integers = matrix.integers(DType::I8, &[matrix.rows(), matrix.blocks_in_row(), matrix.block_size])?;
            self.apply(Cast { to: DType::F32 }, &[self.apply(BY_ROWS, &[self.e.constant(integers), flat_indices])?])?
        } else {
            by_block(self.levels_of(pick(&matrix.codes)?, &levels)?, matrix.block_size)?
        };
        if let Grid::ZeroPoints(zero_points) = &matrix.grid
            && zero_points.splat_element().is_none_or(|shared| shared.bytes() != [0])
        {
            numbers = self.apply(Binary::Sub, &[numbers, of_blocks(zero_points)?])?;
        }
        numbers = self.apply(Binary::Mul, &[numbers, of_blocks(&matrix.scales)?])?;
        if let Grid::Offsets(offsets) = &matrix.grid {
            numbers = self.apply(Binary::Add, &[numbers, of_blocks(offsets)?])?;
        }
        let with_row = |length: usize| [self.e.ty(indices).dims, vec![length.into()]].concat();
        let padded = self.apply(Reshape { dims: with_row(matrix.blocks_in_row() * matrix.block_size) }, &[numbers])?;
        self.cut_to(padded, with_row(matrix.columns))
    }

    /// In `float32`, the `numbers` that were unpacked from a narrower type.
    fn unpacked(&self, numbers: &Constant, packing: Packing) -> Result<ValueId> {
        let stored = if (self.e.target.storage.casts_from)(packing) {
            numbers.packed(packing)?
        } else if saved_bytes(numbers) >= LEAST_SAVED_BY_TABLE {
            self.warn(&format!("{} weights", packing.dtype()));
            return self.looked_up(&numbers.packed_bytes(packing)?, &packing.levels(), numbers.shape());
        } else {
            numbers.without_encoding()?
        };
        self.apply(Cast { to: DType::F32 }, &[self.e.constant(stored)])
    }

    /// The `levels` of the codes in a constant's `bytes`, as a tensor of `shape`.
    fn looked_up(&self, bytes: &Constant, levels: &[f64], shape: &[usize]) -> Result<ValueId> {
        let mut numbers = self.levels_of(self.e.constant(reshaped(bytes, &[bytes.count() as usize])?), levels)?;
        let given = Dim::product(&self.e.ty(numbers).dims);
        let wanted = Dim::from(shape.iter().product::<usize>());
        if given != wanted {
            numbers = self.cut_to(self.apply(Reshape { dims: vec![given] }, &[numbers])?, vec![wanted])?;
        }
        self.apply(Reshape { dims: Dim::of_shape(shape) }, &[numbers])
    }

    /// The `levels` of each byte's codes, along one more axis. They come from a table with a row for each byte.
    fn levels_of(&self, bytes: ValueId, levels: &[f64]) -> Result<ValueId> {
        let bits = levels.len().ilog2() as usize;
        let codes_in_byte = 8 / bits;
        let codes_of = |byte: usize| (0..codes_in_byte).map(move |at| (byte >> (at * bits)) % levels.len());
        let elements = (0..256).flat_map(codes_of).map(|code| levels[code]);
        let table = self.e.constant(Tensor::from_floats(DType::F32, &[256, codes_in_byte], elements)?);
        self.apply(BY_ROWS, &[table, self.apply(Cast { to: DType::I32 }, &[bytes])?])
    }

    /// The start of `x` along each axis.
    fn cut_to(&self, x: ValueId, dims: Vec<Dim>) -> Result<ValueId> {
        if self.e.ty(x).dims == dims {
            return Ok(x);
        }
        self.apply(Slice { axes: dims.iter().map(SliceAxis::whole).collect() }, &[x])
    }

    fn warn(&self, what: &str) {
        self.e.warn(&format!(
            "the target has no op for {what}: they keep their bits, and further ops make floats of them, \
             which may cost time at each run"
        ));
    }
}
