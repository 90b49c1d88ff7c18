//! Paints tensors as pictures: in colour, as heat maps, or as masks of classes.

use image::{Rgb, RgbImage};
use tensorlathe_core::Model;
use tensorlathe_data::images::data_url;
use tensorlathe_ir::prim::Prim;
use tensorlathe_ir::{DType, Result, Tensor};

/// A larger picture skips pixels.
const LONGEST_SIDE: usize = 512;
/// The colours of a heat map, from the least value to the greatest.
const RAMP: [[f32; 3]; 4] = [[14.0, 10.0, 48.0], [130.0, 36.0, 130.0], [236.0, 96.0, 52.0], [252.0, 246.0, 176.0]];
/// NaN is green, which the ramp lacks.
const NAN_COLOUR: [f32; 3] = [0.0, 255.0, 0.0];
/// From one class to the next, red, green and blue go up by this much, and wrap around.
const CLASS_COLOUR_STEPS: [usize; 3] = [233, 151, 71];

/// The numbers of black and white in the usual scalings of pictures.
const PICTURE_SPANS: [Span; 3] =
    [Span { low: 0.0, high: 1.0 }, Span { low: -1.0, high: 1.0 }, Span { low: 0.0, high: 255.0 }];
/// A picture that a model makes may pass black or white by this share of the way between them.
const OVERSHOOT: f32 = 0.15;
/// A picture covers at least this share of that way.
const LEAST_CONTRAST: f32 = 0.05;
/// Planes that are more than this many times as long as they are wide may be squeezed.
const MOST_PROPORTION: usize = 4;

/// The first image of a batch. A tensor of two axes is one plane, and one of three is a batch of planes.
pub struct Planes {
    values: Tensor,
    pub channels: usize,
    pub height: usize,
    pub width: usize,
    has_channels_last: bool,
}

/// Guesses the layout of a batch of images from the sizes of its three axes after the batch.
///
/// Where its shape does not tell, a tensor has the layout of the model's convolutions.
fn are_channels_last(model: &Model, first: usize, middle: usize, last: usize) -> bool {
    // Two equal sizes side by side are a square's height and width.
    if first != last && (first == middle || middle == last) {
        return first == middle;
    }
    let is_grey_or_rgb = |size: usize| size == 1 || size == 3;
    if is_grey_or_rgb(first) != is_grey_or_rgb(last) && middle > 3 {
        return is_grey_or_rgb(last);
    }
    for node in model.lowered.graph.nodes() {
        if let Prim::Conv(conv) = &node.op {
            return conv.window.layout.channel_axis(4) == 3;
        }
    }
    !model.module.reader.has_channels_first()
}

/// The least and the greatest of some finite values.
#[derive(Clone, Copy)]
struct Span {
    low: f32,
    high: f32,
}

impl Span {
    fn of(values: impl Iterator<Item = f32>) -> Self {
        let mut span = Self { low: f32::MAX, high: f32::MIN };
        for value in values.filter(|value| value.is_finite()) {
            span.low = span.low.min(value);
            span.high = span.high.max(value);
        }
        span
    }

    /// The usual span of pictures that these values fill, so that their colours stay true, or else this one.
    fn as_of_picture(self) -> Self {
        let is_filled = |usual: &Self| {
            let width = usual.high - usual.low;
            let is_within = self.low >= usual.low - OVERSHOOT * width && self.high <= usual.high + OVERSHOOT * width;
            is_within && self.high - self.low >= LEAST_CONTRAST * width
        };
        PICTURE_SPANS.into_iter().find(is_filled).unwrap_or(self)
    }

    /// How far up the span `value` lies, from 0 to 1.
    fn share(self, value: f32) -> f32 {
        ((value - self.low) / (self.high - self.low).max(f32::MIN_POSITIVE)).clamp(0.0, 1.0)
    }
}

/// The colour at a `share` of the way up the ramp.
pub fn heat(share: f32) -> [f32; 3] {
    if share.is_nan() {
        return NAN_COLOUR;
    }
    let segments = RAMP.len() - 1;
    let position = share * segments as f32;
    let segment = (position as usize).min(segments - 1);
    let fraction = position - segment as f32;
    let from = RAMP[segment];
    let to = RAMP[segment + 1];
    std::array::from_fn(|component| from[component] + (to[component] - from[component]) * fraction)
}

pub fn class_colour(class: usize) -> [f32; 3] {
    CLASS_COLOUR_STEPS.map(|step| (class.wrapping_mul(step) % 256) as f32)
}

impl Planes {
    /// It is `None` unless the tensor has two to four axes, and its planes have several rows and columns.
    pub fn of(model: &Model, tensor: &Tensor) -> Option<Self> {
        let (has_channels_last, channels, height, width) = match *tensor.shape() {
            [_, height, width, channels] if are_channels_last(model, height, width, channels) => {
                (true, channels, height, width)
            }
            [height, width, 3] if height.min(width) > 3 => (true, 3, height, width),
            [_, channels, height, width] | [channels, height, width] => (false, channels, height, width),
            [height, width] => (false, 1, height, width),
            _ => return None,
        };
        if tensor.count() == 0 || height <= 1 || width <= 1 {
            return None;
        }
        let values = tensor.cast(DType::F32).ok()?;
        Some(Self { values, channels, height, width, has_channels_last })
    }

    /// The value of a channel at a pixel. Pixels are numbered row by row.
    pub fn at(&self, channel: usize, pixel: usize) -> f32 {
        let index =
            if self.has_channels_last { pixel * self.channels + channel } else { channel * self.area() + pixel };
        self.values.words()[index]
    }

    pub fn area(&self) -> usize {
        self.height * self.width
    }

    /// A PNG as a data URL. `colour` gives each pixel's red, green and blue, from 0 to 255.
    pub fn painted(&self, colour: impl Fn(usize) -> [f32; 3]) -> Result<String> {
        let longer = self.height.max(self.width);
        let keeps_proportions = longer <= MOST_PROPORTION * self.height.min(self.width);
        let stride = |side: usize| if keeps_proportions { longer } else { side }.div_ceil(LONGEST_SIDE);
        let row_stride = stride(self.height);
        let column_stride = stride(self.width);
        let paint = |x: u32, y: u32| {
            let pixel = y as usize * row_stride * self.width + x as usize * column_stride;
            Rgb(colour(pixel).map(|component| component.round() as u8))
        };
        data_url(&RgbImage::from_fn((self.width / column_stride) as u32, (self.height / row_stride) as u32, paint))
    }

    /// A heat map of one channel, over its own range.
    pub fn map(&self, channel: usize) -> Result<String> {
        let span = Span::of((0..self.area()).map(|pixel| self.at(channel, pixel)));
        self.painted(|pixel| heat(span.share(self.at(channel, pixel))))
    }

    /// The colour of each pixel: that of three channels, or else the first one's grey.
    pub fn colours(&self) -> impl Fn(usize) -> [f32; 3] {
        let span = Span::of(self.values.words()[..self.channels * self.area()].iter().copied()).as_of_picture();
        let channels = if self.channels == 3 { [0, 1, 2] } else { [0, 0, 0] };
        move |pixel| channels.map(|channel| 255.0 * span.share(self.at(channel, pixel)))
    }

    /// A pixel's class is its greatest channel, or its only number.
    pub fn class_at(&self, pixel: usize) -> usize {
        if self.channels == 1 {
            return self.at(0, pixel) as usize;
        }
        // Of equals, `max_by` takes the last, which in reverse is the first channel.
        (0..self.channels).rev().max_by(|&a, &b| self.at(a, pixel).total_cmp(&self.at(b, pixel))).unwrap_or(0)
    }
}
