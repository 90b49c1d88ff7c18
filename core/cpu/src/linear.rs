//! Matmul and convolution: chooses the kernel for their types, and lays the operands out for it.

use std::ops::Range;

use tensorlathe_ir::prim::{Activation, Prim};
use tensorlathe_ir::{DType, Result, Tensor};

use crate::conv::{self, geometry};
use crate::depthwise::depthwise;
use crate::gemm::Gemm;
use crate::packed::{Packed, pair};
use crate::program::Epilogue;
use crate::weights::{groups_of, packed_for};
use crate::{Geometry, View, spread, winograd};

/// The second operand: as the graph has it, or packed on an earlier run.
#[derive(Clone, Copy)]
pub enum Weights<'a> {
    Plain(&'a Tensor),
    Packed(&'a Packed),
}

/// A matmul, convolution or transposed convolution with its operands.
pub struct Linear<'a> {
    pub op: &'a Prim,
    pub x: &'a Tensor,
    pub weights: Weights<'a>,
    pub bias: Option<&'a Tensor>,
    pub epilogue: Option<&'a Epilogue<'a>>,
}

/// Whether this is an `int32` tensor whose elements all fit 16 bits.
fn fits_i16(x: &Tensor) -> bool {
    x.values::<i32>().is_some_and(|values| values.iter().fold(true, |fits, &x| fits & (x == i32::from(x as i16))))
}

/// A batched product as `[m, k, n]`, and for each result matrix which matrices of the operands it multiplies.
fn batches(a: &[usize], b: &[usize], shape: &[usize]) -> ([usize; 3], Vec<(usize, usize)>) {
    let rank = shape.len();
    let k = a[rank - 1];
    let n = shape[rank - 1];
    if b.len() == 2 {
        return ([shape[..rank - 1].iter().product(), k, n], vec![(0, 0)]);
    }
    let picks = |from: &[usize]| View::broadcast(&from[..rank - 2], &shape[..rank - 2]).positions();
    ([shape[rank - 2], k, n], picks(a).into_iter().zip(picks(b)).collect())
}

/// Appends `rows` rows of `left` times `right` to `out`.
pub fn multiply(left: &[f32], rows: usize, right: &Packed, out: &mut Vec<f32>) {
    let locate = &in_rows(right.depth);
    Gemm { left, taps: 1, locate, right, bias: None, activation: Activation::None }.append(rows, out, None);
}

/// A [`Gemm::locate`] for a plain matrix, whose rows of `depth` elements follow one another.
fn in_rows(depth: usize) -> impl Fn(Range<usize>, &mut [usize]) {
    move |rows, offsets| offsets.iter_mut().zip(rows).for_each(|(offset, row)| *offset = row * depth)
}

impl Linear<'_> {
    /// Computes the result, which has `dtype` and `shape`.
    pub fn run(&self, dtype: DType, shape: &[usize]) -> Result<Tensor> {
        let weights = match self.weights {
            Weights::Plain(weights) if dtype != DType::F32 => weights,
            _ if dtype != DType::F32 => return self.through_f32(self.weights, shape)?.cast(dtype),
            _ => return Tensor::new(shape, self.of_floats(shape)?),
        };
        if weights.count() > 0 && fits_i16(self.x) && fits_i16(weights) {
            return self.of_pairs(weights, shape);
        }
        if matches!(self.op, Prim::MatMul(_)) && (dtype == DType::F64 || !dtype.is_float()) {
            return self.wide_matmul(weights, shape);
        }
        if !dtype.is_float() && weights.count() > 0 {
            unsupported!("integers past 16 bits cannot be convolved");
        }
        self.through_f32(Weights::Plain(&weights.cast(DType::F32)?), shape)?.cast(dtype)
    }

    /// Casts the other operands to `float32`, which the weights are, and gives the result in that type.
    fn through_f32(&self, weights: Weights, shape: &[usize]) -> Result<Tensor> {
        let x = &self.x.cast(DType::F32)?;
        let bias = self.bias.map(|bias| bias.cast(DType::F32)).transpose()?;
        Linear { x, weights, bias: bias.as_ref(), ..*self }.run(DType::F32, shape)
    }

    fn activation(&self) -> Activation {
        match self.op {
            Prim::Conv(conv) => conv.activation,
            Prim::MatMul(matmul) => matmul.activation,
            _ => Activation::None,
        }
    }

    fn of_floats(&self, shape: &[usize]) -> Result<Vec<f32>> {
        match self.op {
            Prim::MatMul(_) => Ok(self.float_matmul(shape)),
            _ => self.float_convolution(shape),
        }
    }

    fn float_matmul(&self, shape: &[usize]) -> Vec<f32> {
        let bias = self.bias.map(Tensor::words);
        let activation = self.activation();
        let left = self.x.words();
        let weights_shape = match self.weights {
            Weights::Plain(weights) => weights.shape(),
            // Packed weights are one matrix, and only their rank is looked at.
            Weights::Packed(_) => &[0, 0],
        };
        let ([m, k, n], pairs) = batches(self.x.shape(), weights_shape, shape);
        let mut out = Vec::with_capacity(shape.iter().product());
        for (left_matrix, right_matrix) in pairs {
            let right = match self.weights {
                Weights::Plain(weights) => {
                    &Packed::new(&weights.words()[right_matrix * k * n..], &View::dense(&[k, n]), 1)
                }
                Weights::Packed(packed) => packed,
            };
            let gemm =
                Gemm { left: &left[left_matrix * m * k..], taps: 1, locate: &in_rows(k), right, bias, activation };
            gemm.append(m, &mut out, self.epilogue);
        }
        out
    }

    fn float_convolution(&self, shape: &[usize]) -> Result<Vec<f32>> {
        let bias = self.bias.map(Tensor::words);
        let activation = self.activation();
        let left = self.x.words();
        let geometry = geometry(self.op, self.x, shape)?;
        let right = match self.weights {
            Weights::Plain(filter) if groups_of(self.op, filter.shape()).is_none() => {
                return Ok(depthwise(&geometry, left, filter.words(), bias, activation, self.epilogue));
            }
            Weights::Plain(filter) => {
                &packed_for(self.op, filter.words(), &View::dense(filter.shape()), geometry.groups)
            }
            Weights::Packed(packed) => packed,
        };
        if spread::suits(self.op) {
            return Ok(spread::spread(&geometry, left, right, bias, self.epilogue));
        }
        // `convolve` puts in the function that locates the taps.
        let gemm = Gemm { left, taps: geometry.taps(), locate: &|_, _| {}, right, bias, activation };
        // Plain weights are those of folding and of the check, which are better served by the sums as they are defined.
        if let Weights::Packed(_) = self.weights
            && let Some(side) = winograd::best_side(&geometry)
            && let Some(out) = winograd::convolve(&gemm, &geometry, side, self.epilogue)
        {
            return Ok(out);
        }
        let mut out = Vec::with_capacity(shape.iter().product());
        conv::convolve(gemm, &geometry, &mut out, self.epilogue);
        Ok(out)
    }

    /// Quantized values, less their zero points, fit 16 bits, where one instruction multiplies and adds two.
    fn of_pairs(&self, weights: &Tensor, shape: &[usize]) -> Result<Tensor> {
        let [.., run, columns] = *weights.shape() else { bail!("its weights are no matrix") };
        let to_word = |values: &[i32]| pair(values[0], values.get(1).copied().unwrap_or(0));
        let left: Vec<f32> = self.x.words().chunks(run).flat_map(|run| run.chunks(2)).map(to_word).collect();
        let mut out = Vec::new();
        if let Prim::MatMul(_) = self.op {
            let ([m, k, n], pairs) = batches(self.x.shape(), weights.shape(), shape);
            for (left_matrix, right_matrix) in pairs {
                let right = Packed::of_pairs(&weights.words()[right_matrix * k * n..][..k * n], n, k, 1);
                multiply(&left[left_matrix * m * right.depth..], m, &right, &mut out);
            }
        } else {
            let geometry = geometry(self.op, self.x, shape)?;
            let geometry = Geometry { in_channels: geometry.groups * run.div_ceil(2), ..geometry };
            let right = &Packed::of_pairs(weights.words(), columns, run, geometry.groups);
            let taps = geometry.taps();
            let gemm = Gemm { left: &left, taps, locate: &|_, _| {}, right, bias: None, activation: Activation::None };
            conv::convolve(gemm, &geometry, &mut out, None);
        }
        Tensor::from_words(DType::I32, shape, out)
    }

    /// The product of `float64` matrices, or of integers of any size.
    fn wide_matmul(&self, weights: &Tensor, shape: &[usize]) -> Result<Tensor> {
        let ([m, k, n], pairs) = batches(self.x.shape(), weights.shape(), shape);
        // For each element of the result, where its row starts on the left and its column on the right.
        let cells = pairs.into_iter().flat_map(|(left_matrix, right_matrix)| {
            (0..m * n).map(move |cell| ((left_matrix * m + cell / n) * k, right_matrix * k * n + cell % n))
        });
        let dtype = self.x.dtype();
        if !dtype.is_float() {
            let left = self.x.to_ints();
            let right = weights.to_ints();
            let dot = |(row, column)| {
                (0..k).fold(0i64, |sum, i| sum.wrapping_add(i64::wrapping_mul(left[row + i], right[column + i * n])))
            };
            return Tensor::from_ints(dtype, shape, cells.map(dot).collect());
        }
        let left = self.x.to_floats();
        let right = weights.to_floats();
        let bias = self.bias.map_or(vec![0.0; n], Tensor::to_floats);
        let (low, high) = self.activation().bounds();
        let dot =
            |(row, column)| (0..k).fold(bias[column % n], |sum: f64, i| sum + left[row + i] * right[column + i * n]);
        Tensor::from_floats(dtype, shape, cells.map(dot).map(|x| x.clamp(low.into(), high.into())))
    }
}
