//! The two things that a picture is drawn with: a canvas, and SVG text.

use wasm_bindgen::JsCast;
use web_sys::{CanvasRenderingContext2d, HtmlCanvasElement};

use super::camera::Point;

const FONT: &str = "ui-monospace, Menlo, Consolas, 'DejaVu Sans Mono', monospace";

/// Left, top, right, bottom.
pub type Area = [f64; 4];

#[derive(Clone, Copy, PartialEq)]
pub enum Font {
    Title,
    Small,
}

impl Font {
    fn css(self) -> String {
        format!("{} {FONT}", if self == Self::Title { "600 12px" } else { "10px" })
    }
}

/// What follows a call of `ink` is in its colour.
pub trait Pen {
    fn ink(&mut self, colour: &str, opacity: f64);
    /// Outlines an area with a line of this width, or else fills it.
    fn area(&mut self, area: Area, radius: f64, line: Option<f64>);
    /// Each curve is its start, two control points and its end.
    fn curves(&mut self, curves: &[[Point; 4]], line: f64);
    fn triangles(&mut self, corners: &[[Point; 3]]);
    /// Centres text on a point, and squeezes it into `width`.
    fn text(&mut self, text: &str, centre: Point, width: f64, font: Font);
}

pub struct CanvasPen {
    context: CanvasRenderingContext2d,
    colour: String,
    opacity: f64,
    font: Option<Font>,
}

impl CanvasPen {
    /// Gives the canvas `pixels`, and clears it. A unit of drawing is `scale` of them.
    pub fn new(canvas: &HtmlCanvasElement, pixels: Point, scale: f64) -> Option<Self> {
        let [width, height] = pixels.map(|length| length.round() as u32);
        if [canvas.width(), canvas.height()] != [width, height] {
            canvas.set_width(width);
            canvas.set_height(height);
        }
        let context: CanvasRenderingContext2d = canvas.get_context("2d").ok()??.unchecked_into();
        context.reset_transform().ok()?;
        context.clear_rect(0.0, 0.0, width.into(), height.into());
        context.scale(scale, scale).ok()?;
        context.set_text_align("center");
        context.set_text_baseline("middle");
        Some(Self { context, colour: String::new(), opacity: -1.0, font: None })
    }
}

impl Pen for CanvasPen {
    fn ink(&mut self, colour: &str, opacity: f64) {
        if self.colour != colour {
            self.context.set_fill_style_str(colour);
            self.context.set_stroke_style_str(colour);
            self.colour = colour.into();
        }
        if std::mem::replace(&mut self.opacity, opacity) != opacity {
            self.context.set_global_alpha(opacity);
        }
    }

    fn area(&mut self, [left, top, right, bottom]: Area, radius: f64, line: Option<f64>) {
        if radius == 0.0 && line.is_none() {
            return self.context.fill_rect(left, top, right - left, bottom - top);
        }
        self.context.begin_path();
        self.context.round_rect_with_f64(left, top, right - left, bottom - top, radius).ok();
        line.into_iter().for_each(|width| self.context.set_line_width(width));
        if line.is_some() { self.context.stroke() } else { self.context.fill() }
    }

    fn curves(&mut self, curves: &[[Point; 4]], line: f64) {
        self.context.set_line_width(line);
        // One path of them all is much slower to draw than many short ones.
        for &[[x1, y1], [ax, ay], [bx, by], [x2, y2]] in curves {
            self.context.begin_path();
            self.context.move_to(x1, y1);
            if x1 == x2 {
                self.context.line_to(x2, y2)
            } else {
                self.context.bezier_curve_to(ax, ay, bx, by, x2, y2)
            }
            self.context.stroke();
        }
    }

    fn triangles(&mut self, corners: &[[Point; 3]]) {
        for triangle in corners {
            self.context.begin_path();
            triangle.iter().for_each(|&[x, y]| self.context.line_to(x, y));
            self.context.fill();
        }
    }

    fn text(&mut self, text: &str, [x, y]: Point, width: f64, font: Font) {
        if self.font.replace(font) != Some(font) {
            self.context.set_font(&font.css());
        }
        self.context.fill_text_with_max_width(text, x, y, width).ok();
    }
}

#[derive(Default)]
pub struct SvgPen {
    body: String,
    colour: String,
    opacity: String,
}

impl SvgPen {
    pub fn finish(self, [width, height]: Point) -> String {
        let style = format!(
            "text{{font:{};text-anchor:middle;dominant-baseline:central}}.Title{{font:{}}}",
            Font::Small.css(),
            Font::Title.css()
        );
        let size = format!(r#"width="{width}" height="{height}" viewBox="0 0 {width} {height}""#);
        format!("<svg xmlns=\"http://www.w3.org/2000/svg\" {size}>\n<style>{style}</style>\n{}</svg>\n", self.body)
    }

    fn add(&mut self, start: String, line: Option<f64>, end: &str) {
        let paint = line.map_or("fill=".into(), |width| format!(r#"fill="none" stroke-width="{width}" stroke="#));
        self.body += &format!("<{start} {paint}\"{}\"{}{end}\n", self.colour, self.opacity);
    }
}

fn points(points: &[Point]) -> String {
    points.iter().map(|[x, y]| format!("{x:.1} {y:.1} ")).collect()
}

impl Pen for SvgPen {
    fn ink(&mut self, colour: &str, opacity: f64) {
        self.colour = escaped(colour);
        self.opacity = if opacity < 1.0 { format!(r#" opacity="{opacity}""#) } else { String::new() };
    }

    fn area(&mut self, [left, top, right, bottom]: Area, radius: f64, line: Option<f64>) {
        let width = right - left;
        let height = bottom - top;
        self.add(
            format!(r#"rect x="{left:.1}" y="{top:.1}" width="{width:.1}" height="{height:.1}" rx="{radius}""#),
            line,
            "/>",
        );
    }

    fn curves(&mut self, curves: &[[Point; 4]], line: f64) {
        let path: String =
            curves.iter().map(|curve| format!("M{}C{}", points(&curve[..1]), points(&curve[1..]))).collect();
        self.add(format!(r#"path d="{path}""#), Some(line), "/>");
    }

    fn triangles(&mut self, corners: &[[Point; 3]]) {
        let path: String = corners.iter().map(|triangle| format!("M{}Z", points(triangle))).collect();
        self.add(format!(r#"path d="{path}""#), None, "/>");
    }

    fn text(&mut self, text: &str, [x, y]: Point, _: f64, font: Font) {
        let class = if font == Font::Title { r#" class="Title""# } else { "" };
        self.add(format!(r#"text x="{x:.1}" y="{y:.1}"{class}"#), None, &format!(">{}</text>", escaped(text)));
    }
}

fn escaped(text: &str) -> String {
    text.replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;")
        .replace('"', "&quot;")
        .replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}")
}
