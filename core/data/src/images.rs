//! Pictures as an input: cropped, resized and normalized as the user's `Images` settings say.

use base64::Engine;
use image::codecs::png::PngEncoder;
use image::imageops::{self, FilterType};
use image::{Rgb, RgbImage};
use serde::{Deserialize, Serialize};
use tensorlathe_files::File;
use tensorlathe_ir::{DType, Error, Result, Tensor, Type, element_count};

use crate::inputs::{Inputs, sole_type};
use crate::pixels::{self, Picture, Pixels};
use crate::samples::Decoder;
use crate::{Fit, Images, PictureLayout};

/// The most pixels that a preview has on its longer side.
const PREVIEW_SIDE: u32 = 96;
/// The same for the copy that a run's results are drawn over.
const COPY_SIDE: u32 = 512;

/// A small copy of a picture, as the model gets it.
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
    layout: PictureLayout,
}

fn fitted(bytes: &[u8], ty: &Type, images: &Images) -> Result<Fitted> {
    let layout = PictureLayout::of(ty)?;
    let picture = pixels::decode(bytes)?;
    let [free_height, free_width] = images.size.unwrap_or([picture.pixels.height(), picture.pixels.width()]);
    let height = layout.height.map_or(free_height, |height| height as u32);
    let width = layout.width.map_or(free_width, |width| width as u32);
    ensure!(element_count(DType::F64, &[height as usize, width as usize, 3])? > 0, "the picture would be empty");

    let mut pixels = match images.fit {
        Fit::Stretch => imageops::resize(&picture.pixels, width, height, FilterType::Triangle),
        Fit::Crop => {
            imageops::resize(&centre_crop(&picture.pixels, width, height), width, height, FilterType::Triangle)
        }
    };
    if layout.channels == 1 {
        make_grey(&mut pixels);
    }
    Ok(Fitted { picture: Picture { pixels, ..picture }, layout })
}

/// The largest part about the centre that has the proportions of `width` and `height`.
fn centre_crop(pixels: &Pixels, width: u32, height: u32) -> Pixels {
    let scale = (f64::from(pixels.width()) / f64::from(width)).min(f64::from(pixels.height()) / f64::from(height));
    let scaled = |side: u32| (f64::from(side) * scale).round().max(1.0) as u32;
    let left = (pixels.width() - scaled(width)) / 2;
    let top = (pixels.height() - scaled(height)) / 2;
    imageops::crop_imm(pixels, left, top, scaled(width), scaled(height)).to_image()
}

/// Gives all three channels the luma, by the weights of ITU-R BT.601.
fn make_grey(pixels: &mut Pixels) {
    for Rgb(channels) in pixels.pixels_mut() {
        let [red, green, blue] = channels.map(u32::from);
        let luma = (299 * red + 587 * green + 114 * blue + 500) / 1000;
        *channels = [luma as u16; 3];
    }
}

impl Fitted {
    /// A channel's value on the scale from 0 to 255, whatever its bits.
    fn level(&self, stored: u16) -> f32 {
        f32::from(stored) / f32::from(self.picture.white / 255)
    }

    /// A float input takes the levels normalized, and an integer one as they are. An `int8` cannot hold
    /// them so, and takes them less 128.
    fn tensor(&self, ty: &Type, images: &Images) -> Result<Tensor> {
        let PictureLayout { channels, are_channels_last, .. } = self.layout;
        let fits = |numbers: &[f32]| numbers.len() == 1 || numbers.len() == channels;
        ensure!(fits(&images.mean) && fits(&images.std), "the mean and the deviation need one number, or {channels}");

        let pixels = &self.picture.pixels;
        let height = pixels.height() as usize;
        let width = pixels.width() as usize;
        let area = height * width;
        let black = if ty.dtype == DType::I8 { -128.0 } else { 0.0 };
        let element = |index: usize| {
            let pixel = if are_channels_last { index / channels } else { index % area };
            let channel = if are_channels_last { index % channels } else { index / area };
            let stored_channel = if images.bgr { 2 - channel } else { channel };
            let level = self.level(pixels.as_raw()[3 * pixel + stored_channel]);
            let mean = images.mean[channel % images.mean.len()];
            let std = images.std[channel % images.std.len()];
            if ty.dtype.is_float() { (level - mean) / std } else { black + level.round() }
        };
        let shape = if are_channels_last { [height, width, channels] } else { [channels, height, width] };
        let floats = Tensor::new(&shape, (0..area * channels).map(element).collect())?;
        match ty.dtype {
            dtype if dtype.is_float() => Ok(floats),
            DType::I8 => floats.cast(DType::I8),
            _ => floats.cast(DType::U8),
        }
    }

    /// A copy of 8 bits with no side longer than `most`.
    fn thumbnail(&self, most: u32) -> RgbImage {
        let pixels = &self.picture.pixels;
        let longest = pixels.width().max(pixels.height()).max(most);
        let [width, height] = [pixels.width(), pixels.height()]
            .map(|side| (u64::from(side) * u64::from(most) / u64::from(longest)).max(1) as u32);
        let small = imageops::resize(pixels, width, height, FilterType::Triangle);
        RgbImage::from_fn(width, height, |x, y| {
            let Rgb(channels) = small[(x, y)];
            Rgb(channels.map(|stored| self.level(stored) as u8))
        })
    }
}

/// A picture as an input of type `ty`, without a batch. `path` is that of the file which the bytes come from.
#[inline(never)]
pub fn tensor(bytes: &[u8], path: &str, ty: &Type, decoder: &Decoder) -> Result<Tensor> {
    fitted_with_notes(bytes, path, ty, decoder)?.tensor(ty, &decoder.images)
}

/// Like [`tensor`], and also gives a copy of the resized picture to show.
#[inline(never)]
pub fn tensor_and_copy(bytes: &[u8], path: &str, ty: &Type, decoder: &Decoder) -> Result<(Tensor, RgbImage)> {
    let fitted = fitted_with_notes(bytes, path, ty, decoder)?;
    Ok((fitted.tensor(ty, &decoder.images)?, fitted.thumbnail(COPY_SIDE)))
}

fn fitted_with_notes(bytes: &[u8], path: &str, ty: &Type, decoder: &Decoder) -> Result<Fitted> {
    let fitted = fitted(bytes, ty, &decoder.images)?;
    if fitted.picture.had_transparency {
        decoder.notes.add(path, "what is transparent was put on white");
    }
    Ok(fitted)
}

#[inline(never)]
pub(crate) fn preview(file: &File, inputs: &Inputs, images: &Images) -> Result<Preview> {
    let ty = sole_type(inputs, "a picture")?;
    let fitted = fitted(&file.read_all()?, ty, images)?;
    let elements = fitted.tensor(ty, images)?.to_floats();
    let least = elements.iter().copied().fold(f64::INFINITY, f64::min);
    let greatest = elements.iter().copied().fold(f64::NEG_INFINITY, f64::max);
    Ok(Preview { name: file.name().into(), url: data_url(&fitted.thumbnail(PREVIEW_SIDE))?, range: [least, greatest] })
}

/// A picture as a PNG in a URL, which a page can show as it is.
#[inline(never)]
pub fn data_url(picture: &RgbImage) -> Result<String> {
    let mut png = Vec::new();
    picture.write_with_encoder(PngEncoder::new(&mut png)).map_err(Error::new)?;
    Ok(format!("data:image/png;base64,{}", base64::engine::general_purpose::STANDARD.encode(png)))
}
