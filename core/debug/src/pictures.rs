//! Tensors as pictures.

use image::{Rgb, RgbImage};
use tensorlathe_core::Model;
use tensorlathe_data::images::data_url;
use tensorlathe_ir::prim::Prim;
use tensorlathe_ir::{DType, Result, Tensor};

/// A larger picture skips pixels.
const LONGEST_SIDE: usize = 512;
const RAMP: [[f32; 3]; 4] = [[14.0, 10.0, 48.0], [130.0, 36.0, 130.0], [236.0, 96.0, 52.0], [252.0, 246.0, 176.0]];

/// The first image of a batch. A tensor of two axes is one plane, and one of three is a batch of planes.
pub struct Planes {
    values: Tensor,
    pub channels: usize,
    pub height: usize,
    pub width: usize,
    is_last: bool,
}

/// Where its shape does not tell, a tensor has the layout of the model's convolutions.
fn are_channels_last(model: &Model, [_, a, b, c]: [usize; 4]) -> bool {
    let is_colour = |own| own == 1 || own == 3;
    let mut ops = model.lowered.graph.nodes().iter().map(|node| &node.op);
    match () {
        () if a != c && (a == b || b == c) => a == b,
        () if is_colour(a) != is_colour(c) && b > 3 => is_colour(c),
        () => ops
            .find_map(|op| if let Prim::Conv(conv) = op { Some(conv.window.layout.channel_axis(4) == 3) } else { None })
            .unwrap_or(!model.module.reader.has_channels_first()),
    }
}

fn span(values: impl Iterator<Item = f32>) -> [f32; 2] {
    values.filter(|x| x.is_finite()).fold([f32::MAX, f32::MIN], |[low, high], x| [low.min(x), high.max(x)])
}

fn share(x: f32, [low, high]: [f32; 2]) -> f32 {
    ((x - low) / (high - low).max(f32::MIN_POSITIVE)).clamp(0.0, 1.0)
}

/// NaN is green, which the ramp lacks.
pub fn heat(share: f32) -> [f32; 3] {
    let step = ((share * 3.0) as usize).min(2);
    let within = share * 3.0;
    let mixed = |at: usize| RAMP[step][at] + (RAMP[step + 1][at] - RAMP[step][at]) * (within - step as f32);
    if share.is_nan() { [0.0, 255.0, 0.0] } else { [0, 1, 2].map(mixed) }
}

impl Planes {
    pub fn of(model: &Model, tensor: &Tensor) -> Option<Self> {
        let (is_last, [a, b, c]) = match *tensor.shape() {
            [n, a, b, c] => (are_channels_last(model, [n, a, b, c]), [a, b, c]),
            [a, b, 3] if a.min(b) > 3 => (true, [a, b, 3]),
            [a, b, c] => (false, [a, b, c]),
            [b, c] => (false, [1, b, c]),
            _ => return None,
        };
        let [channels, height, width] = if is_last { [c, a, b] } else { [a, b, c] };
        let values = tensor.cast(DType::F32).ok().filter(|own| own.count() > 0 && height > 1 && width > 1)?;
        Some(Self { values, channels, height, width, is_last })
    }

    pub fn at(&self, channel: usize, pixel: usize) -> f32 {
        self.values.words()[if self.is_last { pixel * self.channels + channel } else { channel * self.area() + pixel }]
    }

    pub fn area(&self) -> usize {
        self.height * self.width
    }

    /// A PNG as a data URL.
    pub fn painted(&self, colour: impl Fn(usize) -> [f32; 3]) -> Result<String> {
        let [down, across] = [self.height, self.width].map(|own| own.div_ceil(LONGEST_SIDE));
        let pixel =
            |x: u32, y: u32| Rgb(colour(y as usize * down * self.width + x as usize * across).map(|own| own as u8));
        data_url(&RgbImage::from_fn((self.width / across) as u32, (self.height / down) as u32, pixel))
    }

    /// One channel, over its own range.
    pub fn map(&self, channel: usize) -> Result<String> {
        let span = span((0..self.area()).map(|pixel| self.at(channel, pixel)));
        self.painted(|pixel| heat(share(self.at(channel, pixel), span)))
    }

    /// The colour of each pixel: that of three channels, or else the first one's grey.
    pub fn colours(&self) -> impl Fn(usize) -> [f32; 3] {
        let span = span(self.values.words()[..self.channels * self.area()].iter().copied());
        move |pixel| [0, 1, 2].map(|own| 255.0 * share(self.at(if self.channels == 3 { own } else { 0 }, pixel), span))
    }

    /// A colour for each class. That of a pixel is its greatest channel, or its only number.
    pub fn mask(&self) -> Result<String> {
        let best = |pixel| (0..self.channels).rev().max_by(|&a, &b| self.at(a, pixel).total_cmp(&self.at(b, pixel)));
        let class = |pixel| if self.channels == 1 { self.at(0, pixel) as usize } else { best(pixel).unwrap_or(0) };
        self.painted(|pixel| [233, 151, 71].map(|step: usize| (class(pixel).wrapping_mul(step) % 256) as f32))
    }
}
