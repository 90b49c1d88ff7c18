//! Matmul and convolution of bytes: lays the operands out, picks the kernel, and shares its work among threads.

use std::ops::Range;

use tensorlathe_ir::prim::{Activation, IntegerProduct, Prim};
use tensorlathe_ir::{DType, Result, Tensor};

use crate::conv::geometry;
use crate::integer_conversion::RoundedRows;
use crate::integer_depthwise::Depthwise;
use crate::integer_finish::{Finish, sign_bit};
use crate::integer_gemm::{Gemm, first_sums};
use crate::integer_lanes::{Instructions, SPARE_LANES};
use crate::integer_rows::Data;
use crate::integer_weights::{ByteWeights, Matrix};
use crate::program::Epilogue;
use crate::threads::{share_out, threads_for};
use crate::{Geometry, View, integer_spread, spread};

/// With fewer rows than this for each, threads share the columns out.
const FEW_ROWS: usize = 24;
/// A thread claims rows in multiples of this, which is a whole number of tiles on most processors.
const CLAIMED_ROWS: usize = 12;
/// Finishing a sum takes about as long as so many multiply-adds of floats, and so many of bytes as one of those.
const FINISHING_WORK: usize = 8;
const BYTES_PER_FLOAT: usize = 3;

/// Packs the weights of a product that has one matrix or filter.
pub fn pack(instructions: Instructions, product: &IntegerProduct, weights: &Tensor) -> Option<ByteWeights> {
    let matrix = Matrix::of(weights, &product.weight_zero_points);
    let shape = weights.shape();
    Some(match &product.op {
        _ if weights.count() == 0 => return None,
        Prim::Conv(conv) if conv.groups > 1 && shape.ends_with(&[1, conv.groups as usize]) => {
            ByteWeights::depthwise(instructions, matrix, shape[shape.len() - 3])
        }
        Prim::Conv(conv) => ByteWeights::in_panels(instructions, matrix, conv.groups as usize),
        op if spread::suits(op) => integer_spread::pack(instructions, matrix, shape[shape.len() - 2]),
        Prim::ConvTranspose(conv) => ByteWeights::in_panels(instructions, matrix, conv.groups as usize),
        _ if shape.len() == 2 => ByteWeights::in_panels(instructions, matrix, 1),
        _ => return None,
    })
}

/// The second operand: as the graph has it, or packed on an earlier run.
#[derive(Clone, Copy)]
pub enum Weights<'a> {
    Plain(&'a Tensor),
    Packed(&'a ByteWeights),
}

/// A product with its operands.
pub struct Product<'a> {
    pub instructions: Instructions,
    pub product: &'a IntegerProduct,
    pub x: &'a Tensor,
    pub weights: Weights<'a>,
    pub zero_point: &'a Tensor,
    pub multipliers: &'a Tensor,
    pub bias: &'a Tensor,
    pub epilogue: Option<&'a Epilogue<'a>>,
}

/// The first element of a result of floats, for the epilogue.
struct Floats(*mut f32);

// SAFETY: each thread takes only rows that it has written itself.
unsafe impl Sync for Floats {}

/// What so many sums of `depth` products cost, in multiply-adds of floats.
fn work(sums: usize, depth: usize) -> usize {
    sums.saturating_mul(depth / BYTES_PER_FLOAT + FINISHING_WORK)
}

impl Product<'_> {
    /// Computes the result, which has `shape` and is not empty.
    pub fn run(&self, shape: &[usize]) -> Result<Tensor> {
        let Self { instructions, product, multipliers, bias, .. } = *self;
        let count = shape.iter().product();
        let channels = shape[shape.len() - 1];
        let Some(to_bytes @ (_, range)) = product.to_bytes else { return self.to_floats(shape) };
        let mut out = Vec::<u8>::with_capacity(count);
        let finish = Finish::to_bytes(instructions, to_bytes, multipliers, channels, out.as_mut_ptr());
        // SAFETY: the result has room for `count` elements, and all are written.
        unsafe {
            self.fill(shape, bias.words(), &finish, &|_| {})?;
            out.set_len(count);
        }
        Tensor::from_words(range.dtype, shape, out)
    }

    fn to_floats(&self, shape: &[usize]) -> Result<Tensor> {
        let activation = match &self.product.op {
            Prim::Conv(conv) => conv.activation,
            Prim::MatMul(matmul) => matmul.activation,
            _ => Activation::None,
        };
        let count = shape.iter().product();
        let mut out = Vec::<f32>::with_capacity(count);
        let floats = &Floats(out.as_mut_ptr());
        let multipliers = self.multipliers.words();
        let finish = Finish::to_floats(
            self.instructions,
            activation.bounds(),
            multipliers,
            self.bias.words(),
            shape[shape.len() - 1],
            floats.0,
        );
        let apply_epilogue = |elements: Range<usize>| {
            if let Some(epilogue) = self.epilogue {
                // SAFETY: these elements have been written, and no other thread looks at them.
                let done = unsafe { std::slice::from_raw_parts_mut(floats.0.add(elements.start), elements.len()) };
                epilogue.apply_to_all(elements.start, done);
            }
        };
        // SAFETY: the result has room for `count` elements, and all are written.
        unsafe {
            self.fill(shape, &[], &finish, &apply_epilogue)?;
            out.set_len(count);
        }
        Tensor::new(shape, out)
    }

    /// Writes every element of the result. `on_done` hears of each once, soon after it is written.
    ///
    /// # Safety
    /// `finish` must write to a result of this shape.
    unsafe fn fill(
        &self,
        shape: &[usize],
        bias: &[i32],
        finish: &Finish,
        on_done: &(dyn Fn(Range<usize>) + Sync),
    ) -> Result<()> {
        let Self { instructions, product, x, .. } = *self;
        let geometry = if let Prim::MatMul(_) = product.op { None } else { Some(geometry(&product.op, x, shape)?) };
        let rows: usize = shape[..shape.len() - 1].iter().product();
        if x.count() == 0 {
            let channels = shape[shape.len() - 1];
            let mut sums = bias.to_vec();
            sums.resize(channels + SPARE_LANES, 0);
            (0..rows).for_each(|row| unsafe { finish.write(&sums, row * channels, channels, 1.0) });
            on_done(0..rows * channels);
            return Ok(());
        }
        let rounded;
        let data = if x.dtype() == DType::F32 {
            let runs = geometry.as_ref().map_or(rows, |geometry| geometry.batch);
            rounded = RoundedRows::of(instructions, x.words(), runs);
            let RoundedRows { bytes, zero_points, scales } = &rounded;
            Data { bytes, sign_bit: 0, zero_points, scales, rows_alike: rows / runs }
        } else {
            let zero_points = self.zero_point.bytes();
            Data { bytes: x.bytes(), sign_bit: sign_bit(x.dtype()), zero_points, scales: &[], rows_alike: usize::MAX }
        };
        let job = Job { data, bias, finish, on_done };
        let packed_now;
        let weights = match self.weights {
            Weights::Packed(weights) => weights,
            Weights::Plain(weights) => {
                packed_now = pack(instructions, product, weights);
                let Some(packed) = &packed_now else {
                    let matrices = Matrix::of(weights, &product.weight_zero_points);
                    unsafe { job.batches(instructions, matrices, [x.shape(), weights.shape()], shape) };
                    return Ok(());
                };
                packed
            }
        };
        match &geometry {
            Some(geometry) if spread::suits(&product.op) => {
                let sums = integer_spread::sums(geometry, data, weights, bias);
                let count = sums.len() - SPARE_LANES;
                unsafe { finish.write(&sums, 0, count, 1.0) };
                on_done(0..count);
            }
            Some(geometry) if !weights.taps.is_empty() => unsafe { job.depthwise(geometry, weights) },
            Some(geometry) if geometry.groups > 1 || !geometry.is_pointwise() => unsafe {
                job.multiply(Some(geometry), weights, rows, 0);
            },
            _ => unsafe { job.multiply(None, weights, rows, 0) },
        }
        Ok(())
    }
}

/// What each way to compute a product needs. They all write the whole result, which `finish` must have room for.
#[derive(Clone, Copy)]
struct Job<'a> {
    data: Data<'a>,
    bias: &'a [i32],
    finish: &'a Finish<'a>,
    on_done: &'a (dyn Fn(Range<usize>) + Sync),
}

impl Job<'_> {
    /// Writes `rows` rows, after the result's first `before` elements.
    unsafe fn multiply(&self, windows: Option<&Geometry>, weights: &ByteWeights, rows: usize, before: usize) {
        let ByteWeights { panels, columns, depth, .. } = weights;
        let first_sums = &first_sums(&self.data, weights, self.bias);
        let gemm = Gemm { data: self.data, windows, weights, first_sums, finish: self.finish, before };
        let on_rows = |rows: Range<usize>| (self.on_done)(before + rows.start * columns..before + rows.end * columns);
        // However few the rows are, the weights have to be read.
        let work = work(rows.max(4) * columns, *depth);
        let threads = threads_for(work);
        // SAFETY, in both: each claim has rows or columns of its own.
        if threads > 1 && rows < FEW_ROWS * threads && panels.len() >= threads {
            share_out(panels.len(), 1, work, &|claims| unsafe {
                gemm.fill(rows, &mut claims.map(|claim| (0..rows, &panels[claim])), &mut |_| {});
            });
            on_rows(0..rows);
        } else {
            share_out(rows, CLAIMED_ROWS, work, &|claims| unsafe {
                gemm.fill(rows, &mut claims.map(|claim| (claim, &panels[..])), &mut |rows| on_rows(rows));
            });
        }
    }

    unsafe fn depthwise(&self, geometry: &Geometry, weights: &ByteWeights) {
        let first_sums = &first_sums(&self.data, weights, self.bias);
        let kernel = Depthwise { data: self.data, geometry, weights, first_sums, finish: self.finish };
        let count = geometry.pixels() * weights.columns;
        let lines = geometry.pixels() / geometry.axes[2].output;
        let work = work(count, weights.depth.saturating_mul(4 * BYTES_PER_FLOAT));
        // SAFETY: each claim has lines of its own.
        share_out(lines, 1, work, &|claims| unsafe { kernel.fill(claims) });
        (self.on_done)(0..count);
    }

    /// Multiplies each matrix of the data by one of `matrices`. The shapes are those of the two, and of the result.
    unsafe fn batches(
        &self,
        instructions: Instructions,
        matrices: Matrix,
        [left, right]: [&[usize]; 2],
        shape: &[usize],
    ) {
        let batch_axes = shape.len() - 2;
        let rows = shape[batch_axes];
        let depth = right[batch_axes];
        let columns = matrices.columns;
        let picks = |from: &[usize]| View::broadcast(&from[..batch_axes], &shape[..batch_axes]).positions();
        let pairs: Vec<(usize, usize)> = picks(left).into_iter().zip(picks(right)).collect();
        share_out(pairs.len(), 1, work(pairs.len() * rows * columns, depth), &|claims| {
            for batch in claims.flatten() {
                let (left, right) = pairs[batch];
                let matrix =
                    Matrix { bytes: &matrices.bytes[right * depth * columns..][..depth * columns], ..matrices };
                let data = Data { bytes: &self.data.bytes[left * rows * depth..], ..self.data };
                let weights = ByteWeights::in_panels(instructions, matrix, 1);
                // SAFETY: each batch has rows of its own.
                unsafe { Job { data, ..*self }.multiply(None, &weights, rows, batch * rows * columns) };
            }
        });
    }
}

#[cfg(test)]
#[path = "integer_product_tests.rs"]
mod tests;
