//! Sliding windows, reductions and padding in plain numbers, as both backends' kernels want them.

use tensorlathe_ir::prim::{PadMode, Pooling, Prim};
use tensorlathe_ir::{self as ir, Dim, Result, Tensor};

/// One spatial axis of a sliding window.
#[derive(Clone, Copy, Debug)]
pub struct Sweep {
    pub input: usize,
    pub output: usize,
    pub kernel: usize,
    pub stride: i64,
    pub dilation: i64,
    pub before: i64,
    pub after: i64,
}

impl Sweep {
    pub const NONE: Sweep = Sweep { input: 1, output: 1, kernel: 1, stride: 1, dilation: 1, before: 0, after: 0 };

    /// Where a tap of an output position falls, counted from the input's start.
    pub fn reach(&self, position: usize, tap: usize) -> i64 {
        position as i64 * self.stride + tap as i64 * self.dilation - self.before
    }

    /// The input position that a tap reads, unless it falls in the padding.
    pub fn source(&self, position: usize, tap: usize, transposed: bool) -> Option<usize> {
        let at = if transposed {
            let spread = position as i64 + self.before - tap as i64 * self.dilation;
            (spread % self.stride == 0).then_some(spread / self.stride)?
        } else {
            self.reach(position, tap)
        };
        usize::try_from(at).ok().filter(|&at| at < self.input)
    }
}

/// A convolution or pooling over channels-last data, always with three spatial axes.
#[derive(Clone, Debug)]
pub struct Geometry {
    pub batch: usize,
    pub axes: [Sweep; 3],
    pub in_channels: usize,
    pub out_channels: usize,
    pub groups: usize,
    pub transposed: bool,
}

impl Geometry {
    pub fn of(op: &Prim, from: &[usize], to: &[usize]) -> Option<Geometry> {
        let (window, groups) = match op {
            Prim::Conv(conv) => (&conv.window, conv.groups),
            Prim::ConvTranspose(conv) => (&conv.window, conv.groups),
            Prim::Pool(pool) => (&pool.window, 1),
            _ => return None,
        };
        let count = window.kernel.len();
        let pads = match op {
            Prim::ConvTranspose(conv) => conv.crop.iter().map(|crop| (crop.clone(), Dim::ZERO)).collect(),
            _ => window.pads(&Dim::of_shape(&from[1..=count])),
        };
        let mut axes = [Sweep::NONE; 3];
        for (axis, (before, after)) in pads.into_iter().enumerate() {
            axes[3 - count + axis] = Sweep {
                input: from[1 + axis],
                output: to[1 + axis],
                kernel: window.kernel[axis] as usize,
                stride: window.strides[axis],
                dilation: window.dilations[axis],
                before: before.known()?,
                after: after.known()?,
            };
        }
        let in_channels = from[count + 1];
        let out_channels = to[count + 1];
        let transposed = matches!(op, Prim::ConvTranspose(_));
        Some(Geometry { batch: from[0], axes, in_channels, out_channels, groups: groups as usize, transposed })
    }

    pub fn taps(&self) -> usize {
        self.axes.iter().fold(1, |taps, axis| taps.saturating_mul(axis.kernel))
    }

    /// Output pixels, over the whole batch.
    pub fn pixels(&self) -> usize {
        self.axes.iter().fold(self.batch, |pixels, axis| pixels * axis.output)
    }

    pub fn is_depthwise(&self) -> bool {
        self.groups > 1 && self.groups == self.in_channels
    }

    /// Whether each output pixel reads just the input pixel in the same place.
    pub fn is_pointwise(&self) -> bool {
        self.axes.iter().all(|a| (a.kernel, a.stride, a.before) == (1, 1, 0) && a.input == a.output)
    }

    /// The image and the three coordinates of an output pixel.
    pub fn locate(&self, pixel: usize) -> (usize, [usize; 3]) {
        let [depth, height, width] = self.axes.map(|axis| axis.output);
        let row = pixel / width;
        (row / height / depth, [row / height % depth, row % height, pixel % width])
    }

    /// Calls `visit(tap, offset of the input pixel)` for the taps of an output pixel that fall inside the input.
    #[inline(always)]
    pub fn each_tap(&self, pixel: usize, mut visit: impl FnMut(usize, usize)) {
        let (image, at) = self.locate(pixel);
        let [d, h, w] = &self.axes;
        for kd in 0..d.kernel {
            let Some(z) = d.source(at[0], kd, self.transposed) else { continue };
            for kh in 0..h.kernel {
                let Some(y) = h.source(at[1], kh, self.transposed) else { continue };
                let row = ((image * d.input + z) * h.input + y) * w.input;
                for kw in 0..w.kernel {
                    if let Some(x) = w.source(at[2], kw, self.transposed) {
                        visit((kd * h.kernel + kh) * w.kernel + kw, (row + x) * self.in_channels);
                    }
                }
            }
        }
    }

    /// What an average pooling divides an output pixel's sum by.
    pub fn pooled_count(&self, pixel: usize, kind: Pooling) -> usize {
        let along = |(axis, position): (&Sweep, usize)| {
            let (before, after) = if kind == Pooling::AverageWithPadding { (axis.before, axis.after) } else { (0, 0) };
            (0..axis.kernel)
                .filter(|&tap| (-before..axis.input as i64 + after).contains(&axis.reach(position, tap)))
                .count()
        };
        self.axes.iter().zip(self.locate(pixel).1).map(along).product()
    }
}

/// A shape as `[outer, length, inner]` around the axes in `axes`.
pub fn around(shape: &[usize], axes: std::ops::Range<usize>) -> [usize; 3] {
    [&shape[..axes.start], &shape[axes.clone()], &shape[axes.end..]].map(|part| part.iter().product())
}

/// A reduction of ascending `axes` as a series of reductions of `[outer, length, inner]`, one for each run of axes.
pub fn reduction_stages(shape: &[usize], axes: &[usize]) -> Vec<[usize; 3]> {
    let mut shape = shape.to_vec();
    let stage = |run: &[usize]| {
        let run = run[0]..run[0] + run.len();
        let stage = around(&shape, run.clone());
        shape[run].fill(1);
        stage
    };
    axes.chunk_by(|a, b| a + 1 == *b).map(stage).collect()
}

/// For each position along a padded axis, the input position that it copies, or `None` for the fill.
pub fn pad_sources(mode: PadMode, before: usize, length: usize, total: usize) -> Vec<Option<usize>> {
    let n = length as i64;
    let source = |at: i64| match mode {
        _ if (0..n).contains(&at) => Some(at),
        PadMode::Constant => None,
        PadMode::Edge => Some(at.clamp(0, n - 1)),
        PadMode::Wrap => Some(at.rem_euclid(n)),
        PadMode::Reflect => Some(at.rem_euclid((2 * n - 2).max(1))).map(|at| at.min(2 * n - 2 - at)),
        PadMode::Symmetric => Some(at.rem_euclid(2 * n)).map(|at| at.min(2 * n - 1 - at)),
    };
    (0..total).map(|at| source(at as i64 - before as i64).map(|at| at as usize)).collect()
}

/// A gather of either kind as rows to copy: the data's `[outer, length, inner]`, and positions along `length`.
pub fn gather_rows(op: &Prim, shape: &[usize], indices: &Tensor) -> Result<([usize; 3], Vec<usize>)> {
    let (axes, wraps) = match op {
        Prim::Gather(gather) => (gather.axis..gather.axis + 1, gather.wraps),
        _ => (0..indices.shape().last().copied().unwrap_or(1), false),
    };
    let row = |coordinates: &[i64]| {
        coordinates.iter().zip(&shape[axes.clone()]).try_fold(0, |row, (&index, &length)| {
            let at = if wraps && index < 0 { index + length as i64 } else { index };
            ensure!((0..length as i64).contains(&at), "the index {index} lies outside the shape {}", ir::list(shape));
            Ok(row * length + at as usize)
        })
    };
    Ok((around(shape, axes.clone()), indices.to_ints().chunks(axes.len()).map(row).collect::<Result<_>>()?))
}
