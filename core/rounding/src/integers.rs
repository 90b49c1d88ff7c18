//! The grid of evenly spaced numbers, `scale * (code - zero point)`, and its search for each block's scale.

use half::f16;
use tensorlathe_ir::{self as ir, BlockMatrix, DType, Result, Tensor};

use crate::{Feedback, Grid, Point, Rounded, round};

/// The search lays a block's range over this many steps more than the grid has. With more, its ends are clipped.
const SPARE_STEPS: [f32; 14] = [0.0, 0.4, -0.4, 0.8, -0.8, 1.2, -1.3, 1.6, 2.0, 2.5, 3.0, 3.6, 4.4, 5.4];
/// Sums are kept in this many parts, which lets the compiler use SIMD.
const LANES: usize = 8;

/// Integers with a positive scale for each block.
#[derive(Clone, Copy)]
pub struct IntegerGrid {
    /// 2, 4 or 8.
    pub bits: usize,
    pub block_size: usize,
    /// Otherwise the zero point is the middle code.
    pub has_zero_points: bool,
    /// Otherwise they are `float32`. Either way they are normal numbers.
    pub has_float16_scales: bool,
}

#[derive(Clone, Copy)]
pub struct IntegerBlock {
    scale: f32,
    zero_point: f32,
}

impl IntegerGrid {
    /// Whether `float16` scales are fine enough for most of these weights, and large enough for all.
    pub fn float16_scales_suit(bits: usize, weights: &[f32]) -> bool {
        let reach = f64::from(1 << (bits - 1));
        let mean_square = weights.iter().map(|&x| f64::from(x).powi(2)).sum::<f64>() / weights.len() as f64;
        let is_in_range = |x: &f32| f64::from(x.abs()) < reach * f16::MAX.to_f64() / 2.0;
        mean_square.sqrt() >= reach * f16::MIN_POSITIVE.to_f64() && weights.iter().all(is_in_range)
    }

    /// Rounds a `float32` matrix that is not empty.
    #[inline(never)]
    pub fn matrix(&self, weights: &Tensor, feedback: Option<&Feedback>) -> Result<BlockMatrix> {
        let &[rows, columns] = weights.shape() else { bail!("{} is no matrix", weights.ty()) };
        ensure!(weights.words::<f32>().iter().all(|x| x.is_finite()), "its weights are not all finite");
        let Rounded { codes, blocks } = round(self, weights.words(), columns, feedback)?;

        let shape = [rows, columns.div_ceil(self.block_size)];
        let scales = Tensor::new(&shape, blocks.iter().map(|block| block.scale).collect())?;
        let grid = if self.has_zero_points {
            let zero_points = blocks.iter().map(|block| block.zero_point as u8).collect();
            ir::Grid::ZeroPoints(Tensor::new(&shape, zero_points)?.into())
        } else {
            ir::Grid::Symmetric
        };
        Ok(BlockMatrix {
            columns,
            block_size: self.block_size,
            bits: self.bits,
            codes: self.packed(&codes, columns)?.into(),
            scales: scales.cast(if self.has_float16_scales { DType::F16 } else { DType::F32 })?.into(),
            grid,
            is_hybrid: false,
        })
    }

    /// Rows of whole blocks, with the lowest bits of a byte first.
    fn packed(&self, codes: &[u8], columns: usize) -> Result<Tensor> {
        let rows = codes.len() / columns;
        let row_bytes = columns.next_multiple_of(self.block_size) * self.bits / 8;
        let mut bytes = vec![0_u8; rows * row_bytes];
        for (bytes, codes) in bytes.chunks_exact_mut(row_bytes).zip(codes.chunks_exact(columns)) {
            for (byte, codes) in bytes.iter_mut().zip(codes.chunks(8 / self.bits)) {
                *byte = codes.iter().enumerate().fold(0, |byte, (index, code)| byte | (code << (index * self.bits)));
            }
        }
        Tensor::new(&[rows, row_bytes], bytes)
    }

    /// The least code and the greatest. Runtimes' kernels for symmetric bytes do not take -128.
    fn code_range(&self) -> [f32; 2] {
        let least = if self.bits == 8 && !self.has_zero_points { 1.0 } else { 0.0 };
        [least, f32::from(u8::MAX >> (8 - self.bits))]
    }

    /// The nearest scale that can be stored.
    fn storable(&self, scale: f32) -> f32 {
        if self.has_float16_scales {
            f16::from_f32(scale.clamp(f16::MIN_POSITIVE.to_f32(), f16::MAX.to_f32())).to_f32()
        } else {
            scale.max(f32::MIN_POSITIVE)
        }
    }

    /// The block that lays the range from `low` to `high` over `spare_steps` more steps than there are.
    fn spanning(&self, [low, high]: [f32; 2], spare_steps: f32) -> IntegerBlock {
        let [least, greatest] = self.code_range();
        if self.has_zero_points {
            let steps = greatest + spare_steps;
            let scale = (high / steps - low / steps).max(f32::MIN_POSITIVE);
            let zero_point = nearest_within(greatest / 2.0 - low.midpoint(high) / scale, [least, greatest]);
            return IntegerBlock { scale, zero_point };
        }
        let zero_point = (greatest + 1.0) / 2.0;
        let for_high = high / (greatest - zero_point + spare_steps / 2.0);
        let for_low = -low / (zero_point - least + spare_steps / 2.0);
        IntegerBlock { scale: for_high.max(for_low).max(f32::MIN_POSITIVE), zero_point }
    }

    /// Tries several scales. Each gives codes, and the codes in turn give the scale with the least squared error.
    fn fit_block(&self, weights: &[f32], importance: &[f32]) -> IntegerBlock {
        let range = weights.iter().fold([0.0_f32; 2], |[low, high], &x| [low.min(x), high.max(x)]);
        let mut best = self.spanning(range, 0.0);
        let mut best_gain = 0.0;
        for spare_steps in SPARE_STEPS {
            let block = self.spanning(range, spare_steps);
            let [along, square] = self.sums_of_steps(block, weights, importance);
            // The error that is left is the weights' energy less this.
            let gain = along * along / square;
            if gain > best_gain {
                best_gain = gain;
                best = IntegerBlock { scale: (along / square) as f32, ..block };
            }
        }
        IntegerBlock { scale: self.storable(best.scale), ..best }
    }

    /// `Σ importance * step * weight` and `Σ importance * step²`, where a step is a code less the zero point.
    fn sums_of_steps(&self, block: IntegerBlock, weights: &[f32], importance: &[f32]) -> [f64; 2] {
        let bounds = self.code_range().map(|code| code - block.zero_point);
        let steps_per_unit = 1.0 / block.scale;
        let mut along = [0.0_f32; LANES];
        let mut square = [0.0_f32; LANES];
        let mut add = |weights: &[f32], importance: &[f32]| {
            for (lane, (weight, importance)) in weights.iter().zip(importance).enumerate() {
                let step = nearest_within(weight * steps_per_unit, bounds);
                along[lane] += importance * step * weight;
                square[lane] += importance * step * step;
            }
        };
        let (whole_weights, last_weights) = weights.as_chunks::<LANES>();
        let (whole_importance, last_importance) = importance.as_chunks::<LANES>();
        for (weights, importance) in whole_weights.iter().zip(whole_importance) {
            add(weights, importance);
        }
        add(last_weights, last_importance);
        [along, square].map(|lanes| lanes.into_iter().map(f64::from).sum())
    }
}

impl Grid for IntegerGrid {
    type Block = IntegerBlock;

    fn block_size(&self) -> usize {
        self.block_size
    }

    fn fit(&self, row: &[f32], importance: &[f32], blocks: &mut Vec<IntegerBlock>) {
        let parts = row.chunks(self.block_size).zip(importance.chunks(self.block_size));
        blocks.extend(parts.map(|(weights, importance)| self.fit_block(weights, importance)));
    }

    fn nearest(&self, block: &IntegerBlock, weight: f32) -> Point {
        let code = nearest_within(weight / block.scale + block.zero_point, self.code_range());
        Point { code: code as u8, value: block.scale * (code - block.zero_point) }
    }
}

/// The nearest integer within small bounds.
#[inline(always)]
pub(crate) fn nearest_within(x: f32, [least, greatest]: [f32; 2]) -> f32 {
    // Floats near 1.5 × 2²³ are one apart, so adding it rounds. `f32::round` is a call on most processors.
    const ROUNDER: f32 = 12_582_912.0;
    let raised = if x > least { x } else { least };
    let clamped = if raised < greatest { raised } else { greatest };
    (clamped + ROUNDER) - ROUNDER
}
