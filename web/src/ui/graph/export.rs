//! Saves the whole picture as SVG or PNG.

use wasm_bindgen::JsCast;
use web_sys::HtmlCanvasElement;

use super::camera::Camera;
use super::paint::{Look, Painter, Theme};
use super::pens::{CanvasPen, Pen, SvgPen};
use crate::bridge;

/// Browsers hold canvases with sides of this many pixels, and with this many in all.
const LARGEST_PNG: [f64; 2] = [32_000.0, 60e6];

pub fn export(look: &Look, theme: &Theme, name: &str, is_svg: bool) -> Option<()> {
    let [.., width, height] = look.picture.place(0).map(f64::from);
    let draw = |pen: &mut dyn Pen, zoom: f64| {
        pen.ink(&theme.ground, 1.0);
        pen.area([0.0, 0.0, width, height], 0.0, None);
        Painter { pen, look, theme, camera: Camera { zoom, offset: [0.0; 2] }, size: [width * zoom, height * zoom] }
            .paint();
    };
    if is_svg {
        let mut pen = SvgPen::default();
        draw(&mut pen, 1.0);
        bridge::save(&format!("{name}.svg"), &pen.finish([width, height]).into());
        return Some(());
    }
    let scale = (LARGEST_PNG[0] / width.max(height)).min((LARGEST_PNG[1] / width / height).sqrt()).min(2.0);
    let canvas: HtmlCanvasElement = web_sys::window()?.document()?.create_element("canvas").ok()?.unchecked_into();
    draw(&mut CanvasPen::new(&canvas, [width, height].map(|length| (length * scale).max(1.0)), scale)?, scale.min(1.0));
    bridge::save_png(&format!("{name}.png"), &canvas);
    Some(())
}
