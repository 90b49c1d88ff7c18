//! PNG and JPEG pictures as an input.

use std::io::Cursor;

use base64::Engine;
use image::imageops::{self, FilterType};
use image::{DynamicImage, ImageDecoder, ImageReader, RgbImage, codecs::png::PngEncoder};
use serde::{Deserialize, Serialize};

use super::{Images, Inputs, only};
use crate::files::File;
use crate::ir::{DType, Tensor, Type, element_count};
use crate::quantize::Fit;
use crate::{Error, Result};

const PREVIEW_SIDE: u32 = 96;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Preview {
    pub name: String,
    /// A PNG, as a data URL.
    pub url: String,
    /// The least and the greatest number that the model gets.
    pub range: [f64; 2],
}

/// A picture at the input's size.
struct Fitted {
    pixels: RgbImage,
    channels: usize,
    are_channels_last: bool,
}

pub fn is_picture(bytes: &[u8]) -> bool {
    bytes.starts_with(b"\x89PNG") || bytes.starts_with(b"\xff\xd8\xff")
}

fn decoded(bytes: &[u8]) -> image::ImageResult<RgbImage> {
    let mut decoder = ImageReader::new(Cursor::new(bytes)).with_guessed_format()?.into_decoder()?;
    image::Limits::default().reserve(decoder.total_bytes())?;
    let orientation = decoder.orientation()?;
    let mut picture = DynamicImage::from_decoder(decoder)?;
    picture.apply_orientation(orientation);
    Ok(picture.into_rgb8())
}

fn fitted(bytes: &[u8], ty: &Type, images: &Images) -> Result<Fitted> {
    let sizes: Vec<Option<i64>> = ty.dims.iter().map(|own| own.known()).collect();
    let (channels, are_channels_last, height, width) = match sizes[..] {
        [.., height, width, Some(channels @ (1 | 3))] if ty.rank() <= 4 => (channels, true, height, width),
        [.., Some(channels @ (1 | 3)), height, width] if ty.rank() <= 4 => (channels, false, height, width),
        _ => bail!("the input is {ty}, and a picture needs one with a height, a width, and 1 or 3 channels"),
    };
    let whole = decoded(bytes).map_err(|error| invalid!("the picture cannot be read: {error}"))?;
    let [free_height, free_width] = images.size.unwrap_or([whole.height(), whole.width()]);
    let (height, width) = (height.map_or(free_height, |own| own as u32), width.map_or(free_width, |own| own as u32));
    ensure!(element_count(DType::F64, &[height as usize, width as usize, 3])? > 0, "the picture would be empty");
    let scale = (f64::from(whole.width()) / f64::from(width)).min(f64::from(whole.height()) / f64::from(height));
    let (across, down) = match images.fit {
        Fit::Stretch => whole.dimensions(),
        Fit::Crop => [width, height].map(|own| (f64::from(own) * scale).round().max(1.0) as u32).into(),
    };
    let part =
        imageops::crop_imm(&whole, (whole.width() - across) / 2, (whole.height() - down) / 2, across, down).to_image();
    let mut pixels = imageops::resize(&part, width, height, FilterType::Triangle);
    for pixel in pixels.pixels_mut().filter(|_| channels == 1) {
        let [red, green, blue] = pixel.0.map(u32::from);
        pixel.0 = [((299 * red + 587 * green + 114 * blue + 500) / 1000) as u8; 3];
    }
    Ok(Fitted { pixels, channels: channels as usize, are_channels_last })
}

impl Fitted {
    /// An integer input takes the pixels as they are.
    fn tensor(&self, ty: &Type, images: &Images) -> Result<Tensor> {
        let (channels, area) = (self.channels, self.pixels.len() / 3);
        let fits = |own: &[f32]| own.len() == 1 || own.len() == channels;
        ensure!(fits(&images.mean) && fits(&images.std), "the mean and the deviation need one number, or {channels}");
        let value = |at: usize| {
            let (pixel, channel) =
                if self.are_channels_last { (at / channels, at % channels) } else { (at % area, at / area) };
            let own = f32::from(self.pixels.as_raw()[3 * pixel + if images.bgr { 2 - channel } else { channel }]);
            let [mean, std] = [&images.mean, &images.std].map(|own| own[channel % own.len()]);
            if ty.dtype.is_float() { (own - mean) / std } else { own }
        };
        let mut shape = [self.pixels.height() as usize, self.pixels.width() as usize, channels];
        shape.rotate_right(usize::from(!self.are_channels_last));
        let floats = Tensor::new(&shape, (0..area * channels).map(value).collect())?;
        if ty.dtype.is_float() { Ok(floats) } else { floats.cast(DType::U8) }
    }
}

pub fn tensor(bytes: &[u8], ty: &Type, images: &Images) -> Result<Tensor> {
    fitted(bytes, ty, images)?.tensor(ty, images)
}

pub fn preview(file: &File, inputs: &Inputs, images: &Images) -> Result<Preview> {
    let ty = &only(inputs, "a picture")?.1;
    let own = fitted(&file.read_all()?, ty, images)?;
    let span = |[low, high]: [f64; 2], x: f64| [low.min(x), high.max(x)];
    let range = own.tensor(ty, images)?.to_floats().into_iter().fold([f64::INFINITY, f64::NEG_INFINITY], span);
    let longest = own.pixels.width().max(own.pixels.height()).max(PREVIEW_SIDE);
    let [width, height] = [own.pixels.width(), own.pixels.height()].map(|side| (side * PREVIEW_SIDE / longest).max(1));
    let small = imageops::resize(&own.pixels, width, height, FilterType::Triangle);
    Ok(Preview { name: file.name().into(), url: data_url(&small)?, range })
}

pub fn data_url(picture: &RgbImage) -> Result<String> {
    let mut png = Vec::new();
    picture.write_with_encoder(PngEncoder::new(&mut png)).map_err(Error::new)?;
    Ok(format!("data:image/png;base64,{}", base64::engine::general_purpose::STANDARD.encode(png)))
}
