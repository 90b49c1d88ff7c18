//! Decodes PNG, JPEG, WebP and BMP files to upright, opaque pixels.

use std::io::Cursor;

use image::metadata::Orientation;
use image::{ColorType, ImageBuffer, ImageDecoder, ImageReader, Rgb, imageops};
use tensorlathe_ir::{Error, Result};
use zune_jpeg::JpegDecoder;
use zune_jpeg::zune_core::bytestream::ZCursor;
use zune_jpeg::zune_core::colorspace::ColorSpace;
use zune_jpeg::zune_core::options::DecoderOptions;

const JPEG_MAGIC: &[u8] = b"\xff\xd8\xff";

/// Pixels in the file's own steps, of 8 or 16 bits.
pub type Pixels = ImageBuffer<Rgb<u16>, Vec<u16>>;

pub struct Picture {
    pub pixels: Pixels,
    /// The value of a channel at its brightest.
    pub white: u16,
    pub had_transparency: bool,
}

/// What a decoder gives.
struct Raster {
    bytes: Vec<u8>,
    color: ColorType,
    width: u32,
    height: u32,
    orientation: Orientation,
}

/// Whether the bytes start as those of some picture format do.
#[inline(never)]
pub fn is_picture(bytes: &[u8]) -> bool {
    image::guess_format(bytes).is_ok()
}

#[inline(never)]
pub fn decode(bytes: &[u8]) -> Result<Picture> {
    let raster = if bytes.starts_with(JPEG_MAGIC) { jpeg(bytes) } else { other_format(bytes).map_err(Error::new) };
    raster.and_then(on_white).map_err(|error| invalid!("the picture cannot be read: {error}"))
}

fn other_format(bytes: &[u8]) -> image::ImageResult<Raster> {
    let mut decoder = ImageReader::new(Cursor::new(bytes)).with_guessed_format()?.into_decoder()?;
    // This refuses a picture that would take too much memory, before any is set aside for it.
    image::Limits::default().reserve(decoder.total_bytes())?;
    let (width, height) = decoder.dimensions();
    let color = decoder.color_type();
    let orientation = decoder.orientation()?;
    let mut bytes = vec![0; decoder.total_bytes() as usize];
    decoder.read_image(&mut bytes)?;
    Ok(Raster { bytes, color, width, height, orientation })
}

/// The `image` crate has no way to make this decoder strict, and a lenient one fills in what is missing with grey.
fn jpeg(bytes: &[u8]) -> Result<Raster> {
    let damaged = |error| invalid!("it is cut short or damaged ({})", format!("{error}").trim());
    // Stray bytes between the headers are common, and harmless.
    let options = DecoderOptions::default().set_strict_mode(false).set_max_width(usize::MAX).set_max_height(usize::MAX);
    let mut decoder = JpegDecoder::new_with_options(ZCursor::new(bytes), options);
    decoder.decode_headers().map_err(damaged)?;
    let (color, color_space) = match decoder.input_colorspace() {
        Some(ColorSpace::Luma) => (ColorType::L8, ColorSpace::Luma),
        _ => (ColorType::Rgb8, ColorSpace::RGB),
    };
    decoder.set_options(options.set_strict_mode(true).jpeg_set_out_colorspace(color_space));
    let (width, height) = decoder.dimensions().unwrap_or_default();
    image::Limits::default().reserve_buffer(width as u32, height as u32, color).map_err(Error::new)?;
    let orientation = decoder.exif().and_then(|exif| Orientation::from_exif_chunk(exif));
    Ok(Raster {
        bytes: decoder.decode().map_err(damaged)?,
        color,
        width: width as u32,
        height: height as u32,
        orientation: orientation.unwrap_or(Orientation::NoTransforms),
    })
}

/// Makes RGB of any colour type, by putting what is transparent on a white background.
fn on_white(raster: Raster) -> Result<Picture> {
    let Raster { bytes, color, width, height, orientation } = raster;
    let pixel_bytes = usize::from(color.bytes_per_pixel());
    let channel_count = usize::from(color.channel_count());
    let has_16_bits = pixel_bytes > channel_count;
    let white: u32 = if has_16_bits { 65_535 } else { 255 };
    // A grey picture's one channel serves for all three.
    let rgb_channels = if color.has_color() { [0, 1, 2] } else { [0; 3] };

    let mut had_transparency = false;
    let mut values = Vec::with_capacity(bytes.len() / pixel_bytes * 3);
    for pixel in bytes.chunks_exact(pixel_bytes) {
        let value_of = |channel: usize| {
            if has_16_bits {
                u32::from(u16::from_ne_bytes([pixel[2 * channel], pixel[2 * channel + 1]]))
            } else {
                u32::from(pixel[channel])
            }
        };
        let alpha = if color.has_alpha() { value_of(channel_count - 1) } else { white };
        had_transparency |= alpha < white;
        for channel in rgb_channels {
            // The distance from white shrinks with the opacity, and is rounded to the nearest step.
            let darkness = ((white - value_of(channel)) * alpha + white / 2) / white;
            values.push((white - darkness) as u16);
        }
    }
    let pixels = Pixels::from_raw(width, height, values).filter(|pixels| !pixels.is_empty());
    let pixels = pixels.ok_or_else(|| Error::new("it has no pixels"))?;
    Ok(Picture { pixels: upright(pixels, orientation), white: white as u16, had_transparency })
}

/// Applies the orientation that a file's EXIF data gives. A vertical flip is a half turn and a horizontal flip.
fn upright(pixels: Pixels, orientation: Orientation) -> Pixels {
    use Orientation::{FlipHorizontal, FlipVertical, Rotate90, Rotate90FlipH, Rotate180, Rotate270, Rotate270FlipH};
    let mut rotated = match orientation {
        Rotate90 | Rotate90FlipH => imageops::rotate90(&pixels),
        Rotate180 | FlipVertical => imageops::rotate180(&pixels),
        Rotate270 | Rotate270FlipH => imageops::rotate270(&pixels),
        _ => pixels,
    };
    if matches!(orientation, FlipHorizontal | FlipVertical | Rotate90FlipH | Rotate270FlipH) {
        imageops::flip_horizontal_in_place(&mut rotated);
    }
    rotated
}
