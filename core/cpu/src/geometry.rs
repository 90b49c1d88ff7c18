//! Sliding windows, reductions and padding in plain numbers, as both backends' kernels want them.

use tensorlathe_ir::prim::{PadMode, Padding, Pooling, Prim, Window};
use tensorlathe_ir::{Result, Tensor, list};

/// One spatial axis of a sliding window.
#[derive(Clone, Copy, Debug)]
pub struct WindowAxis {
    /// The lengths of the input, the output and the window along this axis.
    pub input: usize,
    pub output: usize,
    pub kernel: usize,
    pub stride: i64,
    pub dilation: i64,
    /// The padding at each end. For a transposed convolution, `before` is what is cropped.
    pub before: i64,
    pub after: i64,
}

impl WindowAxis {
    /// An axis of length 1, which stands in where an op has fewer than three.
    pub const NONE: WindowAxis =
        WindowAxis { input: 1, output: 1, kernel: 1, stride: 1, dilation: 1, before: 0, after: 0 };

    /// Where a tap of an output position falls, counted from the input's start.
    pub fn reach(&self, position: usize, tap: usize) -> i64 {
        position as i64 * self.stride + tap as i64 * self.dilation - self.before
    }

    /// The input position that a tap reads, unless it falls in the padding.
    pub fn source(&self, position: usize, tap: usize, transposed: bool) -> Option<usize> {
        let source = if transposed {
            // A transposed convolution spaces its input a stride apart, and a tap may fall in between.
            let spaced = position as i64 + self.before - tap as i64 * self.dilation;
            if spaced % self.stride != 0 {
                return None;
            }
            spaced / self.stride
        } else {
            self.reach(position, tap)
        };
        usize::try_from(source).ok().filter(|&source| source < self.input)
    }
}

/// A convolution or pooling over channels-last data, always with three spatial axes.
#[derive(Clone, Debug)]
pub struct Geometry {
    pub batch: usize,
    /// Depth, height and width.
    pub axes: [WindowAxis; 3],
    pub in_channels: usize,
    pub out_channels: usize,
    pub groups: usize,
    pub transposed: bool,
}

impl Geometry {
    /// The geometry of an op whose operand has the shape `from` and whose result has the shape `to`.
    /// Gives `None` for an op without a window, or if the padding is not known.
    pub fn of(op: &Prim, from: &[usize], to: &[usize]) -> Option<Geometry> {
        let (window, groups) = match op {
            Prim::Conv(conv) => (&conv.window, conv.groups),
            Prim::ConvTranspose(conv) => (&conv.window, conv.groups),
            Prim::Pool(pool) => (&pool.window, 1),
            _ => return None,
        };
        let spatial_rank = window.kernel.len();
        let mut axes = [WindowAxis::NONE; 3];
        for axis in 0..spatial_rank {
            let (before, after) = match op {
                Prim::ConvTranspose(conv) => (conv.crop[axis].known()?, 0),
                _ => pads_of(window, axis, from[1 + axis]),
            };
            axes[3 - spatial_rank + axis] = WindowAxis {
                input: from[1 + axis],
                output: to[1 + axis],
                kernel: window.kernel[axis] as usize,
                stride: window.strides[axis],
                dilation: window.dilations[axis],
                before,
                after,
            };
        }
        let in_channels = from[spatial_rank + 1];
        let out_channels = to[spatial_rank + 1];
        let transposed = matches!(op, Prim::ConvTranspose(_));
        Some(Geometry { batch: from[0], axes, in_channels, out_channels, groups: groups as usize, transposed })
    }

    /// How many positions the window has.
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
        self.axes.iter().all(|axis| (axis.kernel, axis.stride, axis.before) == (1, 1, 0) && axis.input == axis.output)
    }

    /// The image and the three coordinates of an output pixel.
    pub(crate) fn locate(&self, pixel: usize) -> (usize, [usize; 3]) {
        let [depth, height, width] = self.axes.map(|axis| axis.output);
        let row = pixel / width;
        (row / height / depth, [row / height % depth, row % height, pixel % width])
    }

    /// Calls `visit(tap, offset of the input pixel)` for the taps of an output pixel that fall inside the input.
    #[inline(always)]
    pub(crate) fn each_tap(&self, pixel: usize, mut visit: impl FnMut(usize, usize)) {
        let (image, position) = self.locate(pixel);
        let [depth, height, width] = &self.axes;
        for tap_z in 0..depth.kernel {
            let Some(z) = depth.source(position[0], tap_z, self.transposed) else { continue };
            for tap_y in 0..height.kernel {
                let Some(y) = height.source(position[1], tap_y, self.transposed) else { continue };
                let row = ((image * depth.input + z) * height.input + y) * width.input;
                for tap_x in 0..width.kernel {
                    if let Some(x) = width.source(position[2], tap_x, self.transposed) {
                        visit((tap_z * height.kernel + tap_y) * width.kernel + tap_x, (row + x) * self.in_channels);
                    }
                }
            }
        }
    }

    /// What an average pooling divides an output pixel's sum by.
    pub(crate) fn pooled_count(&self, pixel: usize, kind: Pooling) -> usize {
        let along = |(axis, position): (&WindowAxis, usize)| {
            let (before, after) = if kind == Pooling::AverageWithPadding { (axis.before, axis.after) } else { (0, 0) };
            (0..axis.kernel)
                .filter(|&tap| (-before..axis.input as i64 + after).contains(&axis.reach(position, tap)))
                .count()
        };
        let (_, position) = self.locate(pixel);
        self.axes.iter().zip(position).map(along).product()
    }
}

/// [`Window::pads`] for one axis of a known size. Each run asks for this, and plain numbers are far faster than sizes.
fn pads_of(window: &Window, axis: usize, size: usize) -> (i64, i64) {
    let stride = window.strides[axis];
    let size = size as i64;
    let total = (((size + stride - 1) / stride - 1) * stride + window.extent(axis) - size).max(0);
    match &window.padding {
        Padding::Explicit(pads) => pads[axis],
        Padding::Same => (total / 2, total - total / 2),
        Padding::SameLower => (total - total / 2, total / 2),
    }
}

/// A shape as `[outer, length, inner]` around the axes in `axes`.
pub fn around(shape: &[usize], axes: std::ops::Range<usize>) -> [usize; 3] {
    [&shape[..axes.start], &shape[axes.clone()], &shape[axes.end..]].map(|part| part.iter().product())
}

/// A reduction of ascending `axes` as a series of reductions of `[outer, length, inner]`, one for each run of axes.
pub fn reduction_stages(shape: &[usize], axes: &[usize]) -> Vec<[usize; 3]> {
    let mut shape = shape.to_vec();
    let mut stages = Vec::new();
    for neighbours in axes.chunk_by(|a, b| a + 1 == *b) {
        let run = neighbours[0]..neighbours[0] + neighbours.len();
        stages.push(around(&shape, run.clone()));
        shape[run].fill(1);
    }
    stages
}

/// For each position along a padded axis, the input position that it copies, or `None` for the fill.
pub fn pad_sources(mode: PadMode, before: usize, length: usize, total: usize) -> Vec<Option<usize>> {
    let length = length as i64;
    // `position` counts from the input's first element, so it is negative in the padding before that.
    let source = |position: i64| match mode {
        _ if (0..length).contains(&position) => Some(position),
        PadMode::Constant => None,
        PadMode::Edge => Some(position.clamp(0, length - 1)),
        PadMode::Wrap => Some(position.rem_euclid(length)),
        PadMode::Reflect => {
            let period = 2 * length - 2;
            let phase = position.rem_euclid(period.max(1));
            Some(phase.min(period - phase))
        }
        PadMode::Symmetric => {
            let period = 2 * length;
            let phase = position.rem_euclid(period);
            Some(phase.min(period - 1 - phase))
        }
    };
    (0..total).map(|position| source(position as i64 - before as i64).map(|source| source as usize)).collect()
}

/// A gather of either kind as rows to copy: the data's `[outer, length, inner]`, and positions along `length`.
pub fn gather_rows(op: &Prim, shape: &[usize], indices: &Tensor) -> Result<([usize; 3], Vec<usize>)> {
    let (axes, wraps) = match op {
        Prim::Gather(gather) => (gather.axis..gather.axis + 1, gather.wraps),
        _ => (0..indices.shape().last().copied().unwrap_or(1), false),
    };
    let row = |coordinates: &[i64]| {
        coordinates.iter().zip(&shape[axes.clone()]).try_fold(0, |row, (&index, &length)| {
            let position = if wraps && index < 0 { index + length as i64 } else { index };
            ensure!((0..length as i64).contains(&position), "the index {index} lies outside the shape {}", list(shape));
            Ok(row * length + position as usize)
        })
    };
    let rows = indices.to_ints().chunks(axes.len()).map(row).collect::<Result<_>>()?;
    Ok((around(shape, axes), rows))
}
