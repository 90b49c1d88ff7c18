//! Goes between the codes of a block matrix and the integers that files hold. Nothing is read until it is needed.
//!
//! A code is unsigned. That of a signed integer is the integer plus half the number of codes, which has the same bits
//! but for the highest.

use std::any::Any;

use super::definition::Definition;
use crate::{BlockMatrix, Constant, DType, Encoding, Grid, Packing, Result, Tensor, element_count, pack_codes};

impl BlockMatrix {
    /// The matrix `scale * (integer - zero point)`, for `int8` or `uint8` `integers` whose last axis is a row. They
    /// have the bits of their [`Constant::packing`]. Any `zero_points` are of their type, and have the scales' shape.
    pub fn of_integers(
        integers: &Constant,
        block_size: usize,
        scales: Constant,
        zero_points: Option<Constant>,
    ) -> Result<Self> {
        let bits = integers.packing().map_or(8, Packing::bits);
        let [leading @ .., columns] = integers.shape() else { bail!("a scalar has no blocks") };
        let columns = *columns;
        let rows = leading.iter().fold(1, |rows: usize, &size| rows.saturating_mul(size));
        ensure!(block_size > 0, "its block size is 0");
        let padded = columns.div_ceil(block_size).saturating_mul(block_size);
        let shape = [rows, padded.saturating_mul(bits) / 8];
        let is_signed = integers.dtype() == DType::I8;
        let highest_bits = if is_signed { highest_bit_of_each(bits) } else { 0 };
        let bytes = match integers.packing() {
            Some(packing) if padded == columns => {
                flipped(&integers.packed_bytes(packing)?, highest_bits, DType::U8, &shape)?
            }
            None if padded == columns => flipped(integers, highest_bits, DType::U8, &shape)?,
            _ => Constant::encoded(DType::U8, &shape, PaddedRows { bits, columns }, vec![integers.clone()])?,
        };
        let grid = match zero_points {
            Some(points) => {
                ensure!(points.dtype() == integers.dtype(), "the zero points {} are of another type", points.ty());
                Grid::ZeroPoints(with_sign(&points, bits, DType::U8)?)
            }
            None if is_signed => Grid::Symmetric,
            None => Grid::ZeroPoints(Constant::splat(Tensor::new(&[], vec![0_u8])?, scales.shape())?),
        };
        Ok(Self { columns, block_size, bits, codes: bytes, scales, grid, is_hybrid: false })
    }

    /// The codes as integers of `dtype`, which is `int8` or `uint8`. `shape` must hold all rows, in whole blocks.
    pub fn integers(&self, dtype: DType, shape: &[usize]) -> Result<Constant> {
        let highest_bits = if dtype == DType::I8 { highest_bit_of_each(self.bits) } else { 0 };
        let Some(packing) = Packing::of_integers(self.bits, dtype) else {
            return flipped(&self.codes, highest_bits, dtype, shape);
        };
        let length = usize::try_from(self.codes.count()).unwrap_or(usize::MAX);
        Constant::unpacked(packing, shape, flipped(&self.codes, highest_bits, DType::U8, &[length])?)
    }

    /// The zero points that go with [`Self::integers`] of `dtype`, if the grid has any.
    pub fn zero_points(&self, dtype: DType) -> Result<Option<Constant>> {
        let Grid::ZeroPoints(points) = &self.grid else { return Ok(None) };
        with_sign(points, self.bits, dtype).map(Some)
    }

    /// The grid `scale * (code - zero point)`, for `zero_points` that are floats.
    pub fn grid_around(scales: &Constant, zero_points: Constant) -> Result<Grid> {
        ensure!(zero_points.shape() == scales.shape(), "the zero points {} do not fit the scales", zero_points.ty());
        let parts = vec![scales.clone(), zero_points];
        Constant::encoded(DType::F32, scales.shape(), OffsetsOfZeroPoints, parts).map(Grid::Offsets)
    }

    /// The zero points that were given to [`Self::grid_around`], unless there are so few that only offsets are left.
    pub fn float_zero_points(&self) -> Option<&Constant> {
        let Grid::Offsets(offsets) = &self.grid else { return None };
        let Definition::Encoded { encoding, parts } = offsets.definition() else { return None };
        (encoding.equals(&OffsetsOfZeroPoints as &dyn Any) && parts[0] == self.scales).then(|| &parts[1])
    }
}

impl Constant {
    /// Integers with a [`Constant::packing`] as `dtype`, which is `int8` or `uint8`. If their sign changes, they move by
    /// half their range. Gives that step too.
    pub fn shifted_to(&self, packing: Packing, dtype: DType) -> Result<(Self, i64)> {
        let middle = 1 << (packing.bits() - 1);
        let step = match (self.dtype(), dtype) {
            (DType::U8, DType::I8) => -middle,
            (DType::I8, DType::U8) => middle,
            _ => return Ok((self.clone(), 0)),
        };
        Ok((with_sign(self, packing.bits(), dtype)?, step))
    }
}

/// Integers of `bits` as `dtype`, which is `int8` or `uint8`, with their packing.
fn with_sign(integers: &Constant, bits: usize, dtype: DType) -> Result<Constant> {
    let shape = integers.shape();
    let highest_bits = if integers.dtype() == dtype { 0 } else { highest_bit_of_each(bits) };
    let (Some(from), Some(to)) = (Packing::of_integers(bits, integers.dtype()), Packing::of_integers(bits, dtype))
    else {
        return flipped(integers, highest_bits, dtype, shape);
    };
    let bytes = integers.packed_bytes(from)?;
    Constant::unpacked(to, shape, flipped(&bytes, highest_bits, DType::U8, bytes.shape())?)
}

/// `bytes` as `dtype` and `shape`, with `bits` flipped in each. Those that are flipped back are the bytes of the file
/// again, and so one weight with their other uses.
fn flipped(bytes: &Constant, bits: u8, dtype: DType, shape: &[usize]) -> Result<Constant> {
    match bytes.definition() {
        Definition::Encoded { encoding, parts } if encoding.equals(&Flipped(bits)) => {
            Constant::encoded(dtype, shape, Flipped(0), parts.clone())
        }
        _ => Constant::encoded(dtype, shape, Flipped(bits), vec![bytes.clone()]),
    }
}

/// A byte in which the highest bit of each field of `bits` is set.
fn highest_bit_of_each(bits: usize) -> u8 {
    (bits - 1..8).step_by(bits).fold(0, |byte, bit| byte | 1 << bit)
}

/// The bytes of the one part, with these bits flipped in each.
#[derive(PartialEq)]
pub(super) struct Flipped(pub u8);

impl Encoding for Flipped {
    fn decode(&self, parts: &[Tensor], dtype: DType, shape: &[usize]) -> Result<Tensor> {
        if self.0 == 0 {
            return Tensor::from_bytes(dtype, shape, parts[0].shared_bytes());
        }
        Tensor::from_bytes(dtype, shape, parts[0].bytes().iter().map(|byte| byte ^ self.0).collect::<Vec<u8>>())
    }
}

/// The codes of the one part's integers, with zeros after each row of `columns`.
#[derive(PartialEq)]
struct PaddedRows {
    bits: usize,
    columns: usize,
}

impl Encoding for PaddedRows {
    fn decode(&self, parts: &[Tensor], dtype: DType, shape: &[usize]) -> Result<Tensor> {
        let highest_bits = if parts[0].dtype() == DType::I8 { highest_bit_of_each(self.bits) } else { 0 };
        let mut codes = Vec::with_capacity(element_count(dtype, shape)?);
        for row in parts[0].bytes().chunks(self.columns.max(1)) {
            let end = codes.len() + shape[1];
            codes.extend(pack_codes(row, self.bits).into_iter().map(|byte| byte ^ highest_bits));
            codes.resize(end, 0);
        }
        Tensor::new(shape, codes)
    }
}

/// `-scale * zero point`, where the parts are those two.
#[derive(PartialEq)]
struct OffsetsOfZeroPoints;

impl Encoding for OffsetsOfZeroPoints {
    fn decode(&self, parts: &[Tensor], dtype: DType, shape: &[usize]) -> Result<Tensor> {
        let pairs = parts[0].to_floats().into_iter().zip(parts[1].to_floats());
        Tensor::from_floats(dtype, shape, pairs.map(|(scale, zero_point)| -scale * zero_point))
    }
}
