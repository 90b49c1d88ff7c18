//! Convolution and pooling over channels-last `float32` data.

use std::ops::Range;

use tensorlathe_ir::prim::{Pooling, Prim};
use tensorlathe_ir::{DType, Result, Tensor, element_count};

use crate::gemm::Gemm;
use crate::program::Epilogue;
use crate::simd::{Kernel, Lanes, Portable, dispatch};
use crate::threads::each_part;
use crate::{Geometry, WindowAxis};

/// With fewer channels than this, a tap is too short a run for the matrix kernel.
const FEW_CHANNELS: usize = 16;
/// Few windows have more taps. Room for these spares a walk from growing, which in wasm takes the heap's lock.
const USUAL_TAPS: usize = 64;

/// The geometry of a windowed op on `x`, if it is known and within the limits.
pub fn geometry(op: &Prim, x: &Tensor, shape: &[usize]) -> Result<Geometry> {
    let geometry = Geometry::of(op, x.shape(), shape).ok_or_else(|| invalid!("the window's padding is not known"))?;
    element_count(DType::F32, &[geometry.taps()]).map_err(|_| invalid!("the window is too large"))?;
    Ok(geometry)
}

/// Appends to `out` the product whose left side is the image, with the taps that the geometry says.
pub fn convolve(gemm: Gemm, geometry: &Geometry, out: &mut Vec<f32>, epilogue: Option<&Epilogue>) {
    let (padded, padded_geometry) = in_lines(gemm.left, geometry).unzip();
    let left = padded.as_deref().unwrap_or(gemm.left);
    let geometry = padded_geometry.as_ref().unwrap_or(geometry);
    let taps = geometry.taps();
    let is_pointwise = geometry.is_pointwise();
    let locate = |pixels: Range<usize>, offsets: &mut [usize]| {
        if is_pointwise {
            return offsets.iter_mut().zip(pixels).for_each(|(offset, pixel)| *offset = pixel * geometry.in_channels);
        }
        let mut walk = Walk::from(geometry, pixels.start);
        for offsets in offsets.chunks_mut(taps).take(pixels.len()) {
            let (taps_inside, shift) = walk.next();
            taps_inside.iter().for_each(|&(tap, offset)| offsets[tap] = offset + shift);
        }
    };
    Gemm { left, taps, locate: &locate, ..gemm }.append(geometry.pixels(), out, epilogue);
}

/// For an image of few channels: a copy with its lines padded, in which each line of a window is one tap.
fn in_lines(image: &[f32], geometry: &Geometry) -> Option<(Vec<f32>, Geometry)> {
    let [depth, height, across] = geometry.axes;
    let channels = geometry.in_channels;
    let is_plain = geometry.groups == 1 && !geometry.transposed && across.dilation == 1 && across.kernel > 1;
    if !is_plain || channels >= FEW_CHANNELS || image.is_empty() {
        return None;
    }
    let before = usize::try_from(across.before).ok()?;
    // A padded line holds the last window, and the whole input.
    let length = (across.reach(across.output - 1, across.kernel) + across.before).max((before + across.input) as i64);
    let length = usize::try_from(length).ok().filter(|&length| length <= 2 * across.input)?;
    let mut padded = vec![0.0; image.len() / across.input * length];
    for (line, into) in image.chunks(across.input * channels).zip(padded.chunks_mut(length * channels)) {
        into[before * channels..][..line.len()].copy_from_slice(line);
    }
    let across = WindowAxis { input: length, kernel: 1, before: 0, after: 0, ..across };
    Some((padded, Geometry { axes: [depth, height, across], ..*geometry }))
}

/// The taps of one output pixel after another. Away from the ends of a row, they only shift.
pub(crate) struct Walk<'a> {
    geometry: &'a Geometry,
    pixel: usize,
    /// How many more pixels have the same taps.
    alike: usize,
    shift: usize,
    /// Each tap that falls inside the input, and its offset before the shift.
    taps: Vec<(usize, usize)>,
}

impl<'a> Walk<'a> {
    /// Starts at an output pixel, counted over the whole batch.
    pub fn from(geometry: &'a Geometry, pixel: usize) -> Self {
        Self { geometry, pixel, alike: 0, shift: 0, taps: Vec::with_capacity(geometry.taps().min(USUAL_TAPS)) }
    }

    /// Gives the next pixel's taps with their offsets in the input, and a shift to add to each offset.
    #[inline(always)]
    pub fn next(&mut self) -> (&[(usize, usize)], usize) {
        let geometry = self.geometry;
        let across = &self.geometry.axes[2];
        if self.alike > 0 {
            self.alike -= 1;
            self.shift += across.stride as usize * geometry.in_channels;
        } else {
            self.taps.clear();
            geometry.each_tap(self.pixel, |tap, offset| self.taps.push((tap, offset)));
            let x = self.pixel % across.output;
            // How many strides the window can move before it leaves the input.
            let room = (across.input as i64 - 1 - across.reach(x, across.kernel - 1)).max(0) / across.stride;
            let is_inside = !geometry.transposed && across.reach(x, 0) >= 0;
            self.alike = if is_inside { room.min((across.output - 1 - x) as i64) as usize } else { 0 };
            self.shift = 0;
        }
        self.pixel += 1;
        (&self.taps, self.shift)
    }
}

/// Max or average pooling of a `float32` tensor.
pub fn pool(op: &Prim, kind: Pooling, x: &Tensor, shape: &[usize]) -> Result<Vec<f32>> {
    let geometry = geometry(op, x, shape)?;
    let input = x.words::<f32>();
    let mut out = vec![0.0; geometry.pixels() * geometry.out_channels];
    each_part(&mut out, geometry.out_channels, geometry.taps().saturating_mul(4), |first, out| {
        dispatch(Pool { geometry: &geometry, kind, input, first, out });
    });
    Ok(out)
}

struct Pool<'a> {
    geometry: &'a Geometry,
    kind: Pooling,
    input: &'a [f32],
    /// The pixel that `out` starts with.
    first: usize,
    out: &'a mut [f32],
}

impl Kernel for Pool<'_> {
    type Output = ();

    #[inline(always)]
    fn run<L: Lanes, const ROWS: usize>(self) {
        if self.geometry.out_channels < L::WIDTH { self.pixels::<Portable<1>>() } else { self.pixels::<L>() }
    }
}

impl Pool<'_> {
    #[inline(always)]
    fn pixels<L: Lanes>(self) {
        let Self { geometry, kind, input, first, out } = self;
        let channels = geometry.out_channels;
        let mut walk = Walk::from(geometry, first);
        for (pixel, out) in (first..).zip(out.chunks_exact_mut(channels)) {
            let (taps, shift) = walk.next();
            for next in (0..channels).step_by(L::WIDTH) {
                // The last vector may overlap the one before.
                let channel = next.min(channels - L::WIDTH);
                let mut pooled = L::splat(if kind == Pooling::Max { f32::NEG_INFINITY } else { 0.0 });
                for (_, offset) in taps {
                    let x = L::load(&input[offset + shift + channel..]);
                    pooled = if kind == Pooling::Max { pooled.max(x) } else { pooled.add_product(x, L::splat(1.0)) };
                }
                // SAFETY: the slice is cut to one vector.
                unsafe { pooled.write(out[channel..][..L::WIDTH].as_mut_ptr()) };
            }
            if kind != Pooling::Max {
                let count = if kind == Pooling::Average { taps.len() } else { geometry.pooled_count(pixel, kind) };
                out.iter_mut().for_each(|sum| *sum /= count as f32);
            }
        }
    }
}
