//! The two things that a picture is drawn with: a canvas, and SVG text.

use wasm_bindgen::JsCast;
use web_sys::{CanvasRenderingContext2d, HtmlCanvasElement};

use super::camera::Point;

const FONT_FAMILY: &str = "ui-monospace, Menlo, Consolas, 'DejaVu Sans Mono', monospace";

/// Left, top, right, bottom.
pub type Area = [f64; 4];

#[derive(Clone, Copy, PartialEq)]
pub enum Font {
    Title,
    Small,
}

impl Font {
    fn css(self) -> String {
        match self {
            Self::Title => format!("600 12px {FONT_FAMILY}"),
            Self::Small => format!("10px {FONT_FAMILY}"),
        }
    }
}

/// Draws shapes, each in the ink that was last set.
pub trait Pen {
    fn ink(&mut self, colour: &str, opacity: f64);
    /// Fills an area whose corners are rounded by `radius`.
    fn fill(&mut self, area: Area, radius: f64);
    fn outline(&mut self, area: Area, radius: f64, line_width: f64);
    /// Each curve is its start, two control points and its end.
    fn curves(&mut self, curves: &[[Point; 4]], line_width: f64);
    fn triangles(&mut self, triangles: &[[Point; 3]]);
    /// Centres text on a point, and squeezes it into `width`.
    fn text(&mut self, text: &str, centre: Point, width: f64, font: Font);
}

/// It remembers its ink and its font, and tells the browser only of those that change.
pub struct CanvasPen {
    context: CanvasRenderingContext2d,
    colour: String,
    opacity: Option<f64>,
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
        Some(Self { context, colour: String::new(), opacity: None, font: None })
    }

    fn trace_rounded(&self, [left, top, right, bottom]: Area, radius: f64) {
        self.context.begin_path();
        self.context.round_rect_with_f64(left, top, right - left, bottom - top, radius).ok();
    }
}

impl Pen for CanvasPen {
    fn ink(&mut self, colour: &str, opacity: f64) {
        if self.colour != colour {
            self.context.set_fill_style_str(colour);
            self.context.set_stroke_style_str(colour);
            self.colour = colour.into();
        }
        if self.opacity.replace(opacity) != Some(opacity) {
            self.context.set_global_alpha(opacity);
        }
    }

    fn fill(&mut self, area: Area, radius: f64) {
        if radius == 0.0 {
            let [left, top, right, bottom] = area;
            self.context.fill_rect(left, top, right - left, bottom - top);
        } else {
            self.trace_rounded(area, radius);
            self.context.fill();
        }
    }

    fn outline(&mut self, area: Area, radius: f64, line_width: f64) {
        self.trace_rounded(area, radius);
        self.context.set_line_width(line_width);
        self.context.stroke();
    }

    fn curves(&mut self, curves: &[[Point; 4]], line_width: f64) {
        self.context.set_line_width(line_width);
        // One path of them all is much slower to draw than many short ones.
        for &[[x0, y0], [x1, y1], [x2, y2], [x3, y3]] in curves {
            self.context.begin_path();
            self.context.move_to(x0, y0);
            let is_vertical = x0 == x3;
            if is_vertical {
                self.context.line_to(x3, y3);
            } else {
                self.context.bezier_curve_to(x1, y1, x2, y2, x3, y3);
            }
            self.context.stroke();
        }
    }

    fn triangles(&mut self, triangles: &[[Point; 3]]) {
        for &corners in triangles {
            self.context.begin_path();
            for [x, y] in corners {
                self.context.line_to(x, y);
            }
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
    /// The whole attribute, with a space before it. It is empty for an opaque ink.
    opacity_attribute: String,
}

impl SvgPen {
    /// The whole document, with all that has been drawn.
    pub fn finish(self, [width, height]: Point) -> String {
        let style = format!(
            "text{{font:{};text-anchor:middle;dominant-baseline:central}}.Title{{font:{}}}",
            Font::Small.css(),
            Font::Title.css()
        );
        let size = format!(r#"width="{width}" height="{height}" viewBox="0 0 {width} {height}""#);
        format!("<svg xmlns=\"http://www.w3.org/2000/svg\" {size}>\n<style>{style}</style>\n{}</svg>\n", self.body)
    }

    /// The attributes that fill a shape with the ink.
    fn filled(&self) -> String {
        format!(r#"fill="{}"{}"#, self.colour, self.opacity_attribute)
    }

    /// The attributes that draw a shape's line in the ink.
    fn stroked(&self, line_width: f64) -> String {
        format!(r#"fill="none" stroke-width="{line_width}" stroke="{}"{}"#, self.colour, self.opacity_attribute)
    }

    fn add_rect(&mut self, [left, top, right, bottom]: Area, radius: f64, paint: &str) {
        let width = right - left;
        let height = bottom - top;
        let geometry = format!(r#"x="{left:.1}" y="{top:.1}" width="{width:.1}" height="{height:.1}" rx="{radius}""#);
        self.body += &format!("<rect {geometry} {paint}/>\n");
    }

    fn add_path(&mut self, path: &str, paint: &str) {
        self.body += &format!("<path d=\"{path}\" {paint}/>\n");
    }
}

impl Pen for SvgPen {
    fn ink(&mut self, colour: &str, opacity: f64) {
        self.colour = escaped(colour);
        self.opacity_attribute = if opacity < 1.0 { format!(r#" opacity="{opacity}""#) } else { String::new() };
    }

    fn fill(&mut self, area: Area, radius: f64) {
        self.add_rect(area, radius, &self.filled());
    }

    fn outline(&mut self, area: Area, radius: f64, line_width: f64) {
        self.add_rect(area, radius, &self.stroked(line_width));
    }

    fn curves(&mut self, curves: &[[Point; 4]], line_width: f64) {
        let mut path = String::new();
        for [start, rest @ ..] in curves {
            path += &format!("M{}C{}", coordinates(&[*start]), coordinates(rest));
        }
        self.add_path(&path, &self.stroked(line_width));
    }

    fn triangles(&mut self, triangles: &[[Point; 3]]) {
        let path: String = triangles.iter().map(|corners| format!("M{}Z", coordinates(corners))).collect();
        self.add_path(&path, &self.filled());
    }

    fn text(&mut self, text: &str, [x, y]: Point, _width: f64, font: Font) {
        let class = if font == Font::Title { r#" class="Title""# } else { "" };
        self.body += &format!("<text x=\"{x:.1}\" y=\"{y:.1}\"{class} {}>{}</text>\n", self.filled(), escaped(text));
    }
}

fn coordinates(points: &[Point]) -> String {
    points.iter().map(|[x, y]| format!("{x:.1} {y:.1} ")).collect()
}

/// Text for XML, which cannot hold U+FFFE or U+FFFF even as an escape.
fn escaped(text: &str) -> String {
    text.replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;")
        .replace('"', "&quot;")
        .replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}")
}
