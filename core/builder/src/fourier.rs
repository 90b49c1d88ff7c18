//! Fourier transforms of each kind, in terms of the one forward transform that is a primitive.

use std::f64::consts::TAU;

use tensorlathe_ir::prim::{self, Binary, PadMode, Unary};
use tensorlathe_ir::{Constant, DType, Dim, Encoding, Result, Tensor, ValueId, element_count};

use crate::{Builder, Complex};

/// Up to this length, one product with a matrix is faster than anything that saves multiplications.
pub const LONGEST_BY_MATRIX: i64 = 64;
/// A larger table of waves is computed while running, and not written into the file.
const MOST_STORED_WAVES: i64 = 1 << 18;

/// Which transform to take.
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
    /// Cuts an axis short, or pads it with zeros.
    pub fn fit(&self, x: ValueId, axis: usize, length: &Dim) -> Result<ValueId> {
        let mut pads = vec![(Dim::ZERO, Dim::ZERO); self.rank(x)];
        pads[axis].1 = (length - &self.dims(x)[axis]).greatest(0);
        self.narrow(self.pad(x, pads, PadMode::Constant, None)?, axis, 0, length)
    }

    /// Replaces an axis by two: the frames that start at each multiple of `step`, and their `length` elements.
    pub fn frames(&self, x: ValueId, axis: usize, length: &Dim, step: &Dim) -> Result<ValueId> {
        let frame_count = (&self.dims(x)[axis] - length) / step + 1;
        self.gather(x, self.frame_positions(frame_count, length, step)?, axis, 0)
    }

    /// Where each element of each of `count` frames lies in the signal.
    pub fn frame_positions(&self, count: Dim, length: &Dim, step: &Dim) -> Result<ValueId> {
        let frame_indices = self.unsqueeze(self.iota(DType::I32, count)?, &[1])?;
        let starts = self.mul(frame_indices, self.sizes(DType::I32, &[], vec![step.clone()])?)?;
        self.add(starts, self.iota(DType::I32, length.clone())?)
    }

    /// The sum of `weights[k] * cos(2πk * phase)`, which is the shape of most window functions.
    pub fn sum_of_cosines(&self, phases: ValueId, weights: &[f64]) -> Result<ValueId> {
        let mut window = self.scalar(self.dtype(phases), weights[0])?;
        for (harmonic, &weight) in weights.iter().enumerate().skip(1) {
            let cosine = self.unary(Unary::Cos, self.mul(phases, TAU * harmonic as f64)?)?;
            window = self.add(window, self.mul(cosine, weight)?)?;
        }
        Ok(window)
    }

    /// The discrete Fourier transform of `length` along an axis.
    pub fn fourier(&self, (real, imaginary): Complex, axis: usize, length: &Dim, kind: Fourier) -> Result<Complex> {
        let dtype = self.dtype(real);
        let last = self.rank(real) - 1;
        // The sums of a transform overflow 16-bit floats.
        let wide = if dtype.size() < 4 { DType::F32 } else { dtype };
        let prepared = |part: ValueId| {
            let part = self.cast(self.move_axis(part, axis, last)?, wide)?;
            let part = if kind == Fourier::ToReal { self.with_mirror_images(part, length)? } else { part };
            self.fit(part, last, length)
        };
        let signal = (prepared(real)?, imaginary.map(prepared).transpose()?);
        let [real, imaginary] = match kind {
            Fourier::Forward | Fourier::FromReal => self.forward(signal, kind == Fourier::FromReal)?,
            Fourier::Inverse | Fourier::ToReal => {
                let count = self.cast(self.sizes(DType::I32, &[], vec![length.clone()])?, wide)?;
                let [real, imaginary] = self.backward(signal, &|signal| self.forward(signal, false))?;
                [self.div(real, count)?, self.div(imaginary, count)?]
            }
        };
        let restored = |part: ValueId| self.move_axis(self.cast(part, dtype)?, last, axis);
        let real = restored(real)?;
        let imaginary = if kind == Fourier::ToReal { None } else { Some(restored(imaginary)?) };
        Ok((real, imaginary))
    }

    /// Doubles the frequencies in half a spectrum that also stand for their mirror images: all but the lowest and
    /// highest.
    fn with_mirror_images(&self, part: ValueId, length: &Dim) -> Result<ValueId> {
        let half = length / 2 + 1;
        // A frequency is its own mirror image if twice it is a multiple of the length.
        let twice = self.mul(self.iota(DType::I32, half.clone())?, 2.0)?;
        let period = self.sizes(DType::I32, &[], vec![length.greatest(1)])?;
        let is_single = self.equal(self.binary(Binary::FloorMod, twice, period)?, 0.0)?;
        let weights = self.select(is_single, self.scalar(self.dtype(part), 1.0)?, 2.0)?;
        self.mul(self.fit(part, self.rank(part) - 1, &half)?, weights)
    }

    /// The forward transform along the last axis. With `onesided`, it gives only the first half of the frequencies.
    pub fn forward(&self, (real, imaginary): Complex, onesided: bool) -> Result<[ValueId; 2]> {
        let length = self.dims(real).pop().unwrap_or(Dim::ONE);
        if length.known().is_some_and(|length| length <= LONGEST_BY_MATRIX) {
            return self.forward_by_matrix((real, imaginary), onesided);
        }
        let parts: Vec<ValueId> = [real].into_iter().chain(imaginary).collect();
        let spectrum = self.emit_all(prim::Fourier { onesided }.into(), &parts)?;
        Ok([spectrum[0], spectrum[1]])
    }

    /// The inverse transform, times the length. It is the forward one with the parts swapped before and after.
    pub fn backward(&self, signal: Complex, forward: &dyn Fn(Complex) -> Result<[ValueId; 2]>) -> Result<[ValueId; 2]> {
        let (real, Some(imaginary)) = signal else {
            let [real, imaginary] = forward(signal)?;
            return Ok([real, self.unary(Unary::Neg, imaginary)?]);
        };
        let [imaginary, real] = forward((imaginary, Some(real)))?;
        Ok([real, imaginary])
    }

    /// The forward transform along the last axis, at a cost that grows with the square of its length.
    pub fn forward_by_matrix(&self, (real, imaginary): Complex, onesided: bool) -> Result<[ValueId; 2]> {
        let length = self.dims(real).pop().unwrap_or(Dim::ONE);
        let dtype = self.dtype(real);
        if length.is(1) {
            return Ok([real, self.imaginary_or_zeros((real, imaginary))?]);
        }
        let frequencies = if onesided { &length / 2 + 1 } else { length.clone() };
        let waves = self.waves(dtype, &length, [&length, &frequencies])?;
        self.complex_product((real, imaginary), waves, &|signal, table| self.matmul(signal, table))
    }

    /// Multiplies complex tensors, where `times` multiplies real ones.
    pub fn complex_product(
        &self,
        (real, imaginary): Complex,
        [other_real, other_imaginary]: [ValueId; 2],
        times: &dyn Fn(ValueId, ValueId) -> Result<ValueId>,
    ) -> Result<[ValueId; 2]> {
        let real_by_real = times(real, other_real)?;
        let real_by_imaginary = times(real, other_imaginary)?;
        let Some(imaginary) = imaginary else { return Ok([real_by_real, real_by_imaginary]) };
        Ok([
            self.sub(real_by_real, times(imaginary, other_imaginary)?)?,
            self.add(real_by_imaginary, times(imaginary, other_real)?)?,
        ])
    }

    /// The parts of `exp(-2πi·row·column/period)`, for a table of the given rows and columns.
    pub fn waves(&self, dtype: DType, period: &Dim, [rows, columns]: [&Dim; 2]) -> Result<[ValueId; 2]> {
        if let (Some(period @ 1..), Some(rows), Some(columns)) = (period.known(), rows.known(), columns.known())
            && rows * columns <= MOST_STORED_WAVES
        {
            let table = |wave| {
                let shape = [rows as usize, columns as usize];
                Constant::encoded(dtype, &shape, WaveTable { wave, period }, vec![]).map(|table| self.constant(table))
            };
            return Ok([table(Wave::Cosine)?, table(Wave::Sine)?]);
        }
        let rows = self.unsqueeze(self.iota(DType::I64, rows.clone())?, &[1])?;
        self.phases(dtype, self.mul(rows, self.iota(DType::I64, columns.clone())?)?, period)
    }

    /// The parts of `exp(-2πi·steps/period)`. Whole periods are taken off in integers, where nothing is rounded.
    pub fn phases(&self, dtype: DType, steps: ValueId, period: &Dim) -> Result<[ValueId; 2]> {
        let period = self.sizes(DType::I64, &[], vec![period.greatest(1)])?;
        let remainders = self.cast(self.binary(Binary::FloorMod, steps, period)?, dtype)?;
        let angles = self.mul(self.div(remainders, self.cast(period, dtype)?)?, -TAU)?;
        Ok([self.unary(Unary::Cos, angles)?, self.unary(Unary::Sin, angles)?])
    }
}

#[derive(PartialEq)]
enum Wave {
    Cosine,
    Sine,
}

/// A matrix of the cosines or the sines of `-2π·row·column/period`.
#[derive(PartialEq)]
struct WaveTable {
    wave: Wave,
    period: i64,
}

impl Encoding for WaveTable {
    fn decode(&self, _parts: &[Tensor], dtype: DType, shape: &[usize]) -> Result<Tensor> {
        let columns = shape[1] as i64;
        let element = |position: i64| {
            let row = position / columns;
            let column = position % columns;
            // Whole periods are taken off in integers, where that is exact.
            let phase = row * column % self.period;
            let angle = -TAU * phase as f64 / self.period as f64;
            if self.wave == Wave::Cosine { angle.cos() } else { angle.sin() }
        };
        Tensor::from_floats(dtype, shape, (0..element_count(dtype, shape)? as i64).map(element))
    }
}
