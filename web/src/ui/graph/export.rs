//! Saves the whole picture as SVG or PNG.

use wasm_bindgen::JsCast;
use web_sys::HtmlCanvasElement;

use super::camera::{Camera, size_of};
use super::look::{Look, Theme};
use super::paint::Painter;
use super::pens::{CanvasPen, Pen, SvgPen};
use crate::bridge::files;
use crate::state::PictureFormat;

/// Browsers hold canvases with sides of this many pixels.
const LONGEST_PNG_SIDE: f64 = 32_000.0;
/// They hold canvases with this many pixels in all.
const MOST_PNG_PIXELS: f64 = 60e6;
/// How many pixels stand for a unit of a picture that is small enough.
const BEST_PNG_SCALE: f64 = 2.0;

pub fn export(look: &Look, theme: &Theme, name: &str, format: PictureFormat) {
    match format {
        PictureFormat::Svg => {
            let mut pen = SvgPen::default();
            paint_whole(&mut pen, look, theme, 1.0);
            files::save(&format!("{name}.svg"), &pen.finish(size_of(&look.picture)).into());
        }
        PictureFormat::Png => {
            if let Some(canvas) = painted_canvas(look, theme) {
                files::save_png(&format!("{name}.png"), &canvas);
            }
        }
    }
}

fn painted_canvas(look: &Look, theme: &Theme) -> Option<HtmlCanvasElement> {
    let [width, height] = size_of(&look.picture);
    let scale_by_side = LONGEST_PNG_SIDE / width.max(height);
    let scale_by_area = (MOST_PNG_PIXELS / width / height).sqrt();
    let scale = scale_by_side.min(scale_by_area).min(BEST_PNG_SCALE);
    let pixels = [width, height].map(|length| (length * scale).max(1.0));
    let canvas: HtmlCanvasElement = web_sys::window()?.document()?.create_element("canvas").ok()?.unchecked_into();
    paint_whole(&mut CanvasPen::new(&canvas, pixels, scale)?, look, theme, scale.min(1.0));
    Some(canvas)
}

/// `zoom` decides how much detail is drawn.
fn paint_whole(pen: &mut dyn Pen, look: &Look, theme: &Theme, zoom: f64) {
    let [width, height] = size_of(&look.picture);
    pen.ink(&theme.ground, 1.0);
    pen.fill([0.0, 0.0, width, height], 0.0);
    let camera = Camera { zoom, offset: [0.0; 2] };
    Painter { pen, look, theme, camera, size: [width * zoom, height * zoom] }.paint();
}
