//! Convolution and pooling over channels-last `float32` data.

use super::gemm::{Gemm, Packed};
use super::simd::{Kernel, Lanes, Portable, dispatch};
use crate::Result;
use crate::exec::Geometry;
use crate::ir::{DType, Tensor, element_count};
use crate::prim::{Activation, Pooling, Prim};

fn geometry(op: &Prim, x: &Tensor, shape: &[usize]) -> Result<Geometry> {
    let geometry = Geometry::of(op, x.shape(), shape).ok_or_else(|| invalid!("the window's padding is not known"))?;
    element_count(DType::F32, &[geometry.taps()]).map_err(|_| invalid!("the window is too large"))?;
    Ok(geometry)
}

pub fn convolve(op: &Prim, operands: &[Tensor], shape: &[usize], packed: &mut Option<Packed>) -> Result<Vec<f32>> {
    let geometry = geometry(op, &operands[0], shape)?;
    let activation = if let Prim::Conv(conv) = op { conv.activation } else { Activation::None };
    let (input, filter, bias) = (operands[0].words(), operands[1].words(), operands.get(2).map(Tensor::words));
    let (taps, channels) = (geometry.taps(), geometry.out_channels);
    let mut out = vec![0.0; geometry.pixels() * channels];
    if geometry.is_depthwise() && geometry.in_channels == channels {
        let bias = bias.map_or(vec![0.0; channels], <[f32]>::to_vec);
        dispatch(Depthwise { geometry: &geometry, input, filter, bias: &bias, activation, out: &mut out });
        return Ok(out);
    }
    let is_pointwise = geometry.is_pointwise();
    let locate = |pixels: std::ops::Range<usize>, offsets: &mut [usize]| {
        for (pixel, offsets) in pixels.zip(offsets.chunks_mut(taps)) {
            if is_pointwise {
                offsets[0] = pixel * geometry.in_channels;
            } else {
                geometry.each_tap(pixel, |tap, offset| offsets[tap] = offset);
            }
        }
    };
    let right = packed.get_or_insert_with(|| Packed::new(filter, channels, geometry.groups));
    dispatch(Gemm { left: input, taps, locate: &locate, right, bias, activation, out: &mut out });
    Ok(out)
}

struct Depthwise<'a> {
    geometry: &'a Geometry,
    input: &'a [f32],
    filter: &'a [f32],
    bias: &'a [f32],
    activation: Activation,
    out: &'a mut [f32],
}

impl Kernel for Depthwise<'_> {
    type Output = ();

    #[inline(always)]
    fn run<L: Lanes, const ROWS: usize>(self) {
        let channels = self.bias.len();
        let mut taps = Vec::with_capacity(self.geometry.taps());
        for (pixel, out) in self.out.chunks_exact_mut(channels).enumerate() {
            taps.clear();
            self.geometry.each_tap(pixel, |tap, offset| {
                taps.push((&self.input[offset..][..channels], &self.filter[tap * channels..][..channels]));
            });
            // SAFETY: every tap's slices, the bias and the output were cut to `channels` floats.
            unsafe {
                let done = depthwise_pixel::<L, 4>(&taps, self.bias, self.activation, out, 0);
                let done = depthwise_pixel::<L, 1>(&taps, self.bias, self.activation, out, done);
                depthwise_pixel::<Portable<1>, 1>(&taps, self.bias, self.activation, out, done);
            }
        }
    }
}

/// Computes channels from `start` on, `N` vectors at a time, and returns the first that is left.
///
/// # Safety
/// Both slices of each tap must be as long as `out`.
#[inline(always)]
unsafe fn depthwise_pixel<L: Lanes, const N: usize>(
    taps: &[(&[f32], &[f32])],
    bias: &[f32],
    activation: Activation,
    out: &mut [f32],
    mut start: usize,
) -> usize {
    let (low, high) = activation.bounds();
    let (low, high) = (L::splat(low), L::splat(high));
    while let Some(out) = out.get_mut(start..start + N * L::WIDTH) {
        let (bias, mut sums) = (&bias[start..][..N * L::WIDTH], [low; N]);
        for (at, sum) in sums.iter_mut().enumerate() {
            *sum = L::load(&bias[at * L::WIDTH..]);
        }
        for (input, weights) in taps {
            for (at, sum) in sums.iter_mut().enumerate() {
                let at = start + at * L::WIDTH;
                *sum = unsafe { sum.add_product(L::read(input.as_ptr().add(at)), L::read(weights.as_ptr().add(at))) };
            }
        }
        for (at, sum) in sums.into_iter().enumerate() {
            sum.clamp(low, high).store(&mut out[at * L::WIDTH..]);
        }
        start += N * L::WIDTH;
    }
    start
}

pub fn pool(op: &Prim, kind: Pooling, x: &Tensor, shape: &[usize]) -> Result<Vec<f32>> {
    let (geometry, input) = (geometry(op, x, shape)?, x.words::<f32>());
    let start = if kind == Pooling::Max { f32::NEG_INFINITY } else { 0.0 };
    let mut out = vec![start; geometry.pixels() * geometry.out_channels];
    for (pixel, out) in out.chunks_exact_mut(geometry.out_channels).enumerate() {
        geometry.each_tap(pixel, |_, offset| {
            let pairs = out.iter_mut().zip(&input[offset..]);
            if kind == Pooling::Max {
                pairs.for_each(|(best, &x)| *best = if x > *best || x.is_nan() { x } else { *best });
            } else {
                pairs.for_each(|(sum, x)| *sum += x);
            }
        });
        if kind != Pooling::Max {
            let count = geometry.pooled_count(pixel, kind) as f32;
            out.iter_mut().for_each(|sum| *sum /= count);
        }
    }
    Ok(out)
}
