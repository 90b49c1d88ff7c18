//! Ops that slide a window over one to three spatial axes.
//!
//! Whatever the data's layout, a filter is `[kernel…, input channels / groups, output channels]`.

use serde::{Deserialize, Serialize};

use super::checks::{exactly, is_float, weighted};
use super::{Activation, Primitive};
use crate::{DType, Dim, Result, Type, limits, list};

/// Where the channels lie among the axes. The batch always comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Layout {
    /// NCHW.
    ChannelsFirst,
    /// NHWC.
    ChannelsLast,
}

impl Layout {
    /// The batch size, the spatial sizes and the channel count.
    pub fn split(self, x: &Type) -> Result<(&Dim, &[Dim], &Dim)> {
        match (self, x.dims.as_slice()) {
            (Self::ChannelsFirst, [batch, channels, space @ ..])
            | (Self::ChannelsLast, [batch, space @ .., channels])
                if (1..=3).contains(&space.len()) =>
            {
                Ok((batch, space, channels))
            }
            _ => bail!("needs a batch, channels and one to three spatial axes, not {x}"),
        }
    }

    /// The inverse of [`Self::split`], for sizes, axis numbers or anything else that each axis has.
    pub fn join<T>(self, batch: T, mut space: Vec<T>, channels: T) -> Vec<T> {
        space.insert(if self == Self::ChannelsFirst { 0 } else { space.len() }, channels);
        space.insert(0, batch);
        space
    }

    pub fn channel_axis(self, rank: usize) -> usize {
        if self == Self::ChannelsFirst { 1 } else { rank - 1 }
    }

    pub fn spatial_axes(self, rank: usize) -> std::ops::Range<usize> {
        if self == Self::ChannelsFirst { 2..rank } else { 1..rank - 1 }
    }

    /// The transpose that takes data in this layout to the layout `to`.
    pub fn transpose_to(self, to: Layout, rank: usize) -> Vec<usize> {
        to.join(0, self.spatial_axes(rank).collect(), self.channel_axis(rank))
    }
}

/// What is added around the input before the window slides over it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Padding {
    /// As much as gives `ceil(size / stride)` positions, with an odd element at the end.
    Same,
    /// The same, with an odd element at the start.
    SameLower,
    /// The elements before and after each spatial axis.
    Explicit(Vec<(i64, i64)>),
}

/// A sliding window. Each list has an item for each spatial axis.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Window {
    pub layout: Layout,
    pub kernel: Vec<i64>,
    pub strides: Vec<i64>,
    pub dilations: Vec<i64>,
    pub padding: Padding,
}

impl Window {
    /// How far the window reaches along a spatial axis.
    pub fn extent(&self, axis: usize) -> i64 {
        (self.kernel[axis] - 1) * self.dilations[axis] + 1
    }

    pub fn no_padding(&self) -> Padding {
        Padding::Explicit(vec![(0, 0); self.kernel.len()])
    }

    /// The elements added before and after each axis of an input whose spatial sizes are `space`.
    pub fn pads(&self, space: &[Dim]) -> Vec<(Dim, Dim)> {
        let along = |(axis, size): (usize, &Dim)| {
            let stride = self.strides[axis];
            let total = ((size.div_ceil(stride) - 1) * stride + self.extent(axis) - size).greatest(0);
            match &self.padding {
                Padding::Explicit(pads) => {
                    let (before, after) = pads[axis];
                    (before.into(), after.into())
                }
                Padding::Same => (&total / 2, &total - &total / 2),
                Padding::SameLower => (&total - &total / 2, &total / 2),
            }
        };
        space.iter().enumerate().map(along).collect()
    }

    /// Checks the attributes against a count of spatial axes.
    pub fn validate(&self, axes: usize) -> Result<()> {
        for (name, values) in [("kernel", &self.kernel), ("strides", &self.strides), ("dilations", &self.dilations)] {
            let fits = values.len() == axes && values.iter().all(|n| (1..=limits::AXIS).contains(n));
            ensure!(fits, "{name} must be {axes} positive numbers, not {}", list(values));
        }
        ensure!((0..axes).all(|axis| self.extent(axis) <= limits::AXIS), "the window is too large");
        if let Padding::Explicit(pads) = &self.padding {
            let is_sane = |&(before, after): &(i64, i64)| before.min(after) >= 0 && before.max(after) <= limits::AXIS;
            ensure!(pads.len() == axes && pads.iter().all(is_sane), "cannot pad {axes} axes by {pads:?}");
        }
        Ok(())
    }

    /// How many positions the window takes along each axis. With `ceil`, one that hangs over the end counts.
    pub fn positions(&self, space: &[Dim], ceil: bool) -> Result<Vec<Dim>> {
        self.validate(space.len())?;
        let along = |(axis, size): (usize, &Dim)| {
            let stride = self.strides[axis];
            let Padding::Explicit(pads) = &self.padding else { return Ok(size.div_ceil(stride)) };
            let (before, after) = pads[axis];
            let slack = size + before + after - self.extent(axis);
            // Rounding up adds a last position, unless that one would start in the padding at the end.
            let count = if ceil {
                (slack.div_ceil(stride) + 1).least((size + before).div_ceil(stride))
            } else {
                slack / stride + 1
            };
            ensure!(
                !Dim::ZERO.at_least(&count),
                "a window of {} does not fit into {}",
                list(&self.kernel),
                list(space)
            );
            Ok(count)
        };
        space.iter().enumerate().map(along).collect()
    }

    /// Checks a filter against the input's channels, and gives the output's.
    fn filter_channels<'a>(&self, x: &Type, filter: &'a Type, groups: i64) -> Result<&'a Dim> {
        let (_, _, channels) = self.layout.split(x)?;
        let [kernel @ .., inputs, outputs] = filter.dims.as_slice() else { bail!("{filter} is not a filter") };
        let has_kernel = kernel.iter().map(Dim::known).eq(self.kernel.iter().copied().map(Some));
        ensure!(has_kernel, "the filter {filter} does not have a kernel of {}", list(&self.kernel));
        ensure!(
            groups > 0 && groups <= limits::AXIS && outputs.known().is_none_or(|n| n % groups == 0),
            "{outputs} channels do not divide into {groups} groups"
        );
        let expected = inputs * groups;
        ensure!(!channels.differs(&expected), "the filter takes {expected} channels, but {x} has {channels}");
        Ok(outputs)
    }
}

/// A convolution. The operands are the data, the filter, and an optional bias.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Conv {
    #[serde(flatten)]
    pub window: Window,
    pub groups: i64,
    #[serde(default)]
    pub activation: Activation,
}

impl Primitive for Conv {
    fn infer(&self, operands: &[&Type]) -> Result<Vec<Type>> {
        let (x, filter) = weighted(operands)?;
        // Quantized values, less their zero points, are convolved as they are.
        if x.dtype != DType::I32 || operands.len() == 3 || self.activation != Activation::None {
            is_float(x)?;
        }
        let channels = self.window.filter_channels(x, filter, self.groups)?;
        let (batch, space, _) = self.window.layout.split(x)?;
        let space = self.window.positions(space, false)?;
        Ok(vec![x.with_dims(self.window.layout.join(batch.clone(), space, channels.clone()))])
    }
}

/// A transposed convolution, with the operands of a [`Conv`].
///
/// Input position `i` and tap `k` add to output position `i * stride + k * dilation - crop`.
/// The window's padding is not used.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ConvTranspose {
    #[serde(flatten)]
    pub window: Window,
    pub groups: i64,
    /// What is cut off the start of each spatial axis.
    pub crop: Vec<Dim>,
    /// The result's spatial sizes.
    pub sizes: Vec<Dim>,
}

impl ConvTranspose {
    /// The spatial sizes of the result before it is cropped.
    pub fn full_sizes(window: &Window, space: &[Dim]) -> Vec<Dim> {
        space.iter().enumerate().map(|(axis, n)| (n - 1) * window.strides[axis] + window.extent(axis)).collect()
    }
}

impl Primitive for ConvTranspose {
    fn infer(&self, operands: &[&Type]) -> Result<Vec<Type>> {
        let (x, filter) = weighted(operands)?;
        is_float(x)?;
        let channels = self.window.filter_channels(x, filter, self.groups)?;
        let (batch, space, _) = self.window.layout.split(x)?;
        self.window.validate(space.len())?;
        ensure!(
            self.crop.len() == space.len() && self.sizes.len() == space.len(),
            "needs a size for each spatial axis"
        );
        ensure!(self.crop.iter().filter_map(Dim::known).all(|n| n.saturating_abs() <= limits::AXIS), "crops too much");
        Ok(vec![x.with_dims(self.window.layout.join(batch.clone(), self.sizes.clone(), channels.clone()))])
    }

    fn dims_mut(&mut self) -> Vec<&mut Dim> {
        self.crop.iter_mut().chain(&mut self.sizes).collect()
    }
}

/// How the elements under a window are combined.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Pooling {
    Max,
    /// The mean of the input's elements under the window.
    Average,
    /// The same, with the padding counted as zeros.
    AverageWithPadding,
}

/// Combines the elements under each position of a window, channel by channel.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Pool {
    pub kind: Pooling,
    #[serde(flatten)]
    pub window: Window,
    /// Whether a last window that hangs over the end counts.
    pub ceil: bool,
}

impl Primitive for Pool {
    fn infer(&self, operands: &[&Type]) -> Result<Vec<Type>> {
        let [x] = exactly(operands)?;
        let (batch, space, channels) = self.window.layout.split(x)?;
        let space = self.window.positions(space, self.ceil)?;
        Ok(vec![x.with_dims(self.window.layout.join(batch.clone(), space, channels.clone()))])
    }
}
