//! Pictures as an input.

use base64::Engine;
use image::codecs::png::PngEncoder;
use image::imageops::{self, FilterType};
use image::{Rgb, RgbImage};
use serde::{Deserialize, Serialize};
use tensorlathe_files::File;
use tensorlathe_ir::{DType, Error, Result, Tensor, Type, element_count};

use crate::pixels::{self, Picture};
use crate::samples::{Decoder, Inputs, only};
use crate::{Fit, Images};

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
    picture: Picture,
    channels: usize,
    are_channels_last: bool,
}

fn fitted(bytes: &[u8], ty: &Type, images: &Images) -> Result<Fitted> {
    let sizes: Vec<Option<i64>> = ty.dims.iter().map(|own| own.known()).collect();
    let (channels, are_channels_last, height, width) = match sizes[..] {
        [.., height, width, Some(channels @ (1 | 3))] if ty.rank() <= 4 => (channels, true, height, width),
        [.., Some(channels @ (1 | 3)), height, width] if ty.rank() <= 4 => (channels, false, height, width),
        _ => bail!("the input is {ty}, and a picture needs one with a height, a width, and 1 or 3 channels"),
    };
    let Picture { pixels: whole, white, had_transparency } = pixels::decode(bytes)?;
    let [free_height, free_width] = images.size.unwrap_or([whole.height(), whole.width()]);
    let height = height.map_or(free_height, |own| own as u32);
    let width = width.map_or(free_width, |own| own as u32);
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
        pixel.0 = [((299 * red + 587 * green + 114 * blue + 500) / 1000) as u16; 3];
    }
    Ok(Fitted { picture: Picture { pixels, white, had_transparency }, channels: channels as usize, are_channels_last })
}

impl Fitted {
    /// A channel's value on the scale from 0 to 255, whatever its bits.
    fn level(&self, stored: u16) -> f32 {
        f32::from(stored) / f32::from(self.picture.white / 255)
    }

    /// An integer input takes the levels as they are.
    fn tensor(&self, ty: &Type, images: &Images) -> Result<Tensor> {
        let pixels = &self.picture.pixels;
        let channels = self.channels;
        let area = pixels.len() / 3;
        let fits = |own: &[f32]| own.len() == 1 || own.len() == channels;
        ensure!(fits(&images.mean) && fits(&images.std), "the mean and the deviation need one number, or {channels}");
        let value = |at: usize| {
            let (pixel, channel) =
                if self.are_channels_last { (at / channels, at % channels) } else { (at % area, at / area) };
            let level = self.level(pixels.as_raw()[3 * pixel + if images.bgr { 2 - channel } else { channel }]);
            let [mean, std] = [&images.mean, &images.std].map(|own| own[channel % own.len()]);
            if ty.dtype.is_float() { (level - mean) / std } else { level.round() }
        };
        let mut shape = [pixels.height() as usize, pixels.width() as usize, channels];
        shape.rotate_right(usize::from(!self.are_channels_last));
        let floats = Tensor::new(&shape, (0..area * channels).map(value).collect())?;
        if ty.dtype.is_float() { Ok(floats) } else { floats.cast(DType::U8) }
    }
}

/// `path` is that of the file which the bytes come from.
pub fn tensor(bytes: &[u8], path: &str, ty: &Type, decoder: &Decoder) -> Result<Tensor> {
    let fitted = fitted(bytes, ty, &decoder.images)?;
    if fitted.picture.had_transparency {
        decoder.notes.add(path, "what is transparent was put on white");
    }
    fitted.tensor(ty, &decoder.images)
}

pub fn preview(file: &File, inputs: &Inputs, images: &Images) -> Result<Preview> {
    let ty = &only(inputs, "a picture")?.1;
    let fitted = fitted(&file.read_all()?, ty, images)?;
    let span = |[low, high]: [f64; 2], x: f64| [low.min(x), high.max(x)];
    let range = fitted.tensor(ty, images)?.to_floats().into_iter().fold([f64::INFINITY, f64::NEG_INFINITY], span);
    let pixels = &fitted.picture.pixels;
    let longest = pixels.width().max(pixels.height()).max(PREVIEW_SIDE);
    let [width, height] = [pixels.width(), pixels.height()].map(|side| (side * PREVIEW_SIDE / longest).max(1));
    let small = imageops::resize(pixels, width, height, FilterType::Triangle);
    let shown = RgbImage::from_fn(width, height, |x, y| Rgb(small[(x, y)].0.map(|stored| fitted.level(stored) as u8)));
    Ok(Preview { name: file.name().into(), url: data_url(&shown)?, range })
}

pub fn data_url(picture: &RgbImage) -> Result<String> {
    let mut png = Vec::new();
    picture.write_with_encoder(PngEncoder::new(&mut png)).map_err(Error::new)?;
    Ok(format!("data:image/png;base64,{}", base64::engine::general_purpose::STANDARD.encode(png)))
}
