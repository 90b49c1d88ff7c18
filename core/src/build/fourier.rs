//! Complex tensors, as bundles of their real and imaginary parts, and Fourier transforms, as matrix products.

use std::f64::consts::TAU;

use super::Builder;
use crate::Result;
use crate::ir::{Constant, DType, Dim, Tensor, ValueId, element_count};
use crate::prim::{Binary, PadMode, Prim, Unary};

/// The real part, and the imaginary part unless it is zero.
pub type Complex = (ValueId, Option<ValueId>);

/// Longer transforms compute their matrix while running, and not into the file.
const LONGEST_STORED: i64 = 2048;

#[derive(Clone, Copy, PartialEq)]
pub enum Fourier {
    Forward,
    Inverse,
    /// Gives only the first half of the frequencies.
    FromReal,
    /// Takes only the first half of the frequencies.
    ToReal,
}

impl Builder {
    pub fn complex(&self, (real, imaginary): Complex) -> Result<ValueId> {
        let imaginary = imaginary.map_or_else(|| self.filled(self.dtype(real), 0.0, self.dims(real)), Ok)?;
        let dims = self.dims(self.add(real, imaginary)?);
        let dtype = DType::Other(if self.dtype(real) == DType::F64 { "complex128" } else { "complex64" });
        Ok(self.bundle(dtype, &[self.broadcast_to(real, dims.clone())?, self.broadcast_to(imaginary, dims)?]))
    }

    /// Applies an op that only moves elements to each part of complex operands.
    pub(super) fn complex_moved(&self, op: &Prim, operands: &[ValueId]) -> Result<Option<ValueId>> {
        let Some(&x) = operands.first().filter(|&&x| self.is_complex(x)) else { return Ok(None) };
        let count = match op {
            Prim::Reshape(_)
            | Prim::Transpose(_)
            | Prim::Broadcast(_)
            | Prim::Slice(_)
            | Prim::Tile(_)
            | Prim::Gather(_) => 1,
            Prim::Concat(_) => operands.len(),
            Prim::Cast(cast) if cast.to.is_numeric() => return self.cast(self.complex_parts(x)?.0, cast.to).map(Some),
            _ => unsupported!("this is not supported on {}", self.dtype(x)),
        };
        let parts = operands[..count].iter().map(|&x| self.complex_parts(x)).collect::<Result<Vec<_>>>()?;
        let apply = |parts: Vec<ValueId>| self.emit(op.clone(), &[&parts, &operands[count..]].concat());
        let (real, imaginary) = (
            apply(parts.iter().map(|part| part.0).collect())?,
            apply(parts.iter().filter_map(|part| part.1).collect())?,
        );
        self.complex((real, Some(imaginary))).map(Some)
    }

    fn is_complex(&self, x: ValueId) -> bool {
        matches!(self.dtype(x), DType::Other("complex64" | "complex128"))
    }

    pub fn complex_parts(&self, x: ValueId) -> Result<Complex> {
        match self.parts(x).as_deref() {
            Some(&[real, imaginary]) => Ok((real, Some(imaginary))),
            _ if self.dtype(x).is_numeric() => Ok((x, None)),
            _ => unsupported!("{} inputs and constants are not supported", self.dtype(x)),
        }
    }

    pub fn magnitude(&self, (real, imaginary): Complex) -> Result<ValueId> {
        let Some(imaginary) = imaginary else { return self.unary(Unary::Abs, real) };
        self.unary(Unary::Sqrt, self.add(self.square(real)?, self.square(imaginary)?)?)
    }

    /// Cuts an axis short, or pads it with zeros.
    pub fn fit(&self, x: ValueId, axis: usize, length: &Dim) -> Result<ValueId> {
        let mut pads = vec![(Dim::ZERO, Dim::ZERO); self.rank(x)];
        pads[axis].1 = (length - &self.dims(x)[axis]).greatest(0);
        self.narrow(self.pad(x, pads, PadMode::Constant, None)?, axis, 0, length)
    }

    /// The cosines and the sines of `2π·row·column/length`.
    fn waves(&self, dtype: DType, length: &Dim, rows: &Dim, columns: &Dim) -> Result<[ValueId; 2]> {
        if let (Some(length @ 1..=LONGEST_STORED), Some(rows), Some(columns)) =
            (length.known(), rows.known(), columns.known())
        {
            let table = |wave: fn(f64) -> f64| {
                let shape = [rows as usize, columns as usize];
                let angle = move |at: usize| {
                    TAU * (at as i64 / columns * (at as i64 % columns) % length) as f64 / length as f64
                };
                let make =
                    move || Tensor::from_floats(dtype, &shape, (0..element_count(dtype, &shape)?).map(angle).map(wave));
                Constant::deferred(dtype, &shape, 1, make).map(|table| self.constant(table))
            };
            return Ok([table(f64::cos)?, table(f64::sin)?]);
        }
        let length = self.sizes(DType::I64, &[], vec![length.clone()])?;
        let products = self.mul(
            self.unsqueeze(self.iota(DType::I64, rows.clone())?, &[1])?,
            self.iota(DType::I64, columns.clone())?,
        )?;
        let turns =
            self.div(self.cast(self.binary(Binary::FloorMod, products, length)?, dtype)?, self.cast(length, dtype)?)?;
        Ok([self.unary(Unary::Cos, self.mul(turns, TAU)?)?, self.unary(Unary::Sin, self.mul(turns, TAU)?)?])
    }

    /// The discrete Fourier transform of `length` along an axis. Its cost grows with the square of the length.
    pub fn fourier(&self, (real, imaginary): Complex, axis: usize, length: &Dim, kind: Fourier) -> Result<Complex> {
        let (dtype, half, last) = (self.dtype(real), length / 2 + 1, self.rank(real) - 1);
        let rows = if kind == Fourier::ToReal { &half } else { length };
        let [mut cos, mut sin] =
            self.waves(dtype, length, rows, if kind == Fourier::FromReal { &half } else { length })?;
        if matches!(kind, Fourier::Forward | Fourier::FromReal) {
            sin = self.unary(Unary::Neg, sin)?;
        } else {
            let (size, mut weights) = (self.sizes(DType::I32, &[], vec![length.clone()])?, self.scalar(dtype, 1.0)?);
            if kind == Fourier::ToReal {
                // Every frequency but the lowest and the highest also stands for its mirror image.
                let twice = self.mul(self.unsqueeze(self.iota(DType::I32, half.clone())?, &[1])?, 2.0)?;
                weights = self.select(self.equal(self.binary(Binary::FloorMod, twice, size)?, 0.0)?, weights, 2.0)?;
            }
            let weights = self.div(weights, self.cast(size, dtype)?)?;
            (cos, sin) = (self.mul(cos, weights)?, self.mul(sin, weights)?);
        }
        let times = |x, table| {
            self.move_axis(self.matmul(self.move_axis(self.fit(x, axis, rows)?, axis, last)?, table)?, last, axis)
        };
        let (mut first, mut second) = (times(real, cos)?, times(real, sin)?);
        if let Some(imaginary) = imaginary {
            (first, second) = (self.sub(first, times(imaginary, sin)?)?, self.add(second, times(imaginary, cos)?)?);
        }
        Ok((first, (kind != Fourier::ToReal).then_some(second)))
    }
}
