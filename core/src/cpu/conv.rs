//! Convolution and pooling over channels-last `float32` data.

use super::gemm::{Gemm, Packed};
use super::simd::{Kernel, Lanes, Portable, dispatch};
use super::threads::each_part;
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
        each_part(&mut out, channels, 3 * taps, |first, out| {
            dispatch(Depthwise { geometry: &geometry, input, filter, bias: &bias, activation, first, out })
        });
        return Ok(out);
    }
    let is_pointwise = geometry.is_pointwise();
    let locate = |pixels: std::ops::Range<usize>, offsets: &mut [usize]| {
        if is_pointwise {
            return offsets.iter_mut().zip(pixels).for_each(|(offset, pixel)| *offset = pixel * geometry.in_channels);
        }
        let mut walk = Walk::from(&geometry, pixels.start);
        for offsets in offsets.chunks_mut(taps).take(pixels.len()) {
            let (found, shift) = walk.next();
            found.iter().for_each(|&(tap, offset)| offsets[tap] = offset + shift);
        }
    };
    let right = packed.get_or_insert_with(|| Packed::new(filter, channels, geometry.groups));
    Gemm { left: input, taps, locate: &locate, right, bias, activation }.fill(&mut out);
    Ok(out)
}

/// The taps of one output pixel after another. Away from the ends of a row, they only shift.
struct Walk<'a> {
    geometry: &'a Geometry,
    pixel: usize,
    /// How many more pixels have the same taps.
    alike: usize,
    shift: usize,
    /// Each tap that falls inside the input, and its offset before the shift.
    taps: Vec<(usize, usize)>,
}

impl<'a> Walk<'a> {
    fn from(geometry: &'a Geometry, pixel: usize) -> Self {
        Self { geometry, pixel, alike: 0, shift: 0, taps: vec![] }
    }

    #[inline(always)]
    fn next(&mut self) -> (&[(usize, usize)], usize) {
        let (geometry, across) = (self.geometry, &self.geometry.axes[2]);
        if self.alike > 0 {
            (self.alike, self.shift) = (self.alike - 1, self.shift + across.stride as usize * geometry.in_channels);
        } else {
            self.taps.clear();
            geometry.each_tap(self.pixel, |tap, offset| self.taps.push((tap, offset)));
            let x = self.pixel % across.output;
            let room = (across.input as i64 - 1 - across.reach(x, across.kernel - 1)).max(0) / across.stride;
            let is_inside = !geometry.transposed && across.reach(x, 0) >= 0;
            (self.alike, self.shift) =
                (if is_inside { room.min((across.output - 1 - x) as i64) as usize } else { 0 }, 0);
        }
        self.pixel += 1;
        (&self.taps, self.shift)
    }
}

struct Depthwise<'a> {
    geometry: &'a Geometry,
    input: &'a [f32],
    filter: &'a [f32],
    bias: &'a [f32],
    activation: Activation,
    /// The pixel that `out` starts with.
    first: usize,
    out: &'a mut [f32],
}

impl Kernel for Depthwise<'_> {
    type Output = ();

    #[inline(always)]
    fn run<L: Lanes, const ROWS: usize>(self) {
        let (channels, mut walk) = (self.bias.len(), Walk::from(self.geometry, self.first));
        let (bias, activation) = (self.bias, self.activation);
        assert!(self.filter.len() >= self.geometry.taps() * channels);
        for out in self.out.chunks_exact_mut(channels) {
            let (taps, shift) = walk.next();
            let ends = taps.first().zip(taps.last()).map_or(0, |(first, last)| first.1.max(last.1) + channels);
            let pixel = (taps, &self.input[shift.min(self.input.len())..][..ends], self.filter);
            // SAFETY: offsets only rise or only fall, so the input was just cut to hold every tap, and the filter does.
            unsafe {
                let done = depthwise_pixel::<L, 4>(pixel, bias, activation, out, 0);
                let done = depthwise_pixel::<L, 1>(pixel, bias, activation, out, done);
                depthwise_pixel::<Portable<1>, 1>(pixel, bias, activation, out, done);
            }
        }
    }
}

/// Computes channels from `start` on, `N` vectors at a time, and returns the first that is left.
///
/// # Safety
/// For each tap and offset, the filter and the input must hold as many floats there as `out` does.
#[inline(always)]
unsafe fn depthwise_pixel<L: Lanes, const N: usize>(
    (taps, input, filter): (&[(usize, usize)], &[f32], &[f32]),
    bias: &[f32],
    activation: Activation,
    out: &mut [f32],
    mut start: usize,
) -> usize {
    let (low, high) = activation.bounds();
    let (low, high) = (L::splat(low), L::splat(high));
    let channels = out.len();
    while let Some(out) = out.get_mut(start..start + N * L::WIDTH) {
        let (bias, mut sums) = (&bias[start..][..N * L::WIDTH], [low; N]);
        for (at, sum) in sums.iter_mut().enumerate() {
            *sum = L::load(&bias[at * L::WIDTH..]);
        }
        for &(tap, offset) in taps {
            for (at, sum) in sums.iter_mut().enumerate() {
                let at = start + at * L::WIDTH;
                *sum = unsafe {
                    sum.add_product(
                        L::read(input.as_ptr().add(offset + at)),
                        L::read(filter.as_ptr().add(tap * channels + at)),
                    )
                };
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
