//! Draws the part of a picture that is in view, in the style sheet's colours.

use tensorlathe_core::Severity;
use tensorlathe_core::view::{Family, HEADER_HEIGHT, NodeBox, Picture, ROW_HEIGHT, TEXT_ADVANCE, Wire};
use wasm_bindgen::{JsCast, JsValue};
use web_sys::{CanvasRenderingContext2d, HtmlCanvasElement};

/// Further out than this, text is too small to read and is left out.
const LEAST_ZOOM_FOR_TEXT: f64 = 0.35;
const FONT: &str = "ui-monospace, Menlo, Consolas, 'DejaVu Sans Mono', monospace";

/// A point `p` of the picture is drawn at `p * zoom + offset`.
pub struct Camera {
    pub zoom: f64,
    offset: [f64; 2],
}

impl Camera {
    pub fn looking_at(point: [f64; 2], zoom: f64, size: [f64; 2]) -> Self {
        Self { zoom, offset: [0, 1].map(|axis| (size[axis] / 2.0 - point[axis] * zoom).round()) }
    }

    pub fn fitting(picture: &Picture, size: [f64; 2]) -> Self {
        let [width, height] = [picture.width, picture.height].map(f64::from);
        Self::looking_at([width / 2.0, height / 2.0], (size[0] / width).min(size[1] / height).min(1.0), size)
    }

    /// The whole graph if it is readable so, and otherwise its first input.
    pub fn at_start(picture: &Picture, size: [f64; 2]) -> Self {
        match (Self::fitting(picture, size), picture.boxes.first()) {
            (whole, Some(first)) if whole.zoom < 0.7 => {
                let [left, top, width, _] = first.frame.map(f64::from);
                let middle = if f64::from(picture.width) < size[0] {
                    f64::from(picture.width) / 2.0
                } else {
                    left + width / 2.0
                };
                Self::looking_at([middle, top + size[1] / 2.0 - 64.0], 1.0, size)
            }
            (whole, _) => whole,
        }
    }

    pub fn pan(&mut self, by: [f64; 2]) {
        self.offset = [0, 1].map(|axis| self.offset[axis] + by[axis]);
    }

    /// Zooms, keeping what is at `anchor` there.
    pub fn zoom_by(&mut self, factor: f64, anchor: [f64; 2]) {
        let point = self.to_picture(anchor);
        self.zoom = (self.zoom * factor).clamp(1e-4, 4.0);
        self.offset = [0, 1].map(|axis| anchor[axis] - point[axis] * self.zoom);
    }

    pub fn to_picture(&self, at: [f64; 2]) -> [f64; 2] {
        [0, 1].map(|axis| (at[axis] - self.offset[axis]) / self.zoom)
    }
}

struct Painter {
    pen: CanvasRenderingContext2d,
    zoom: f64,
    /// The corners of the view, in the picture.
    view: [[f64; 2]; 2],
    theme: Theme,
}

struct Theme {
    ground: String,
    surface: String,
    ink: String,
    quiet: String,
    wire: String,
    accent: String,
    error: String,
    warning: String,
    families: [String; Family::ALL.len()],
}

impl Theme {
    fn of(canvas: &HtmlCanvasElement) -> Option<Self> {
        let style = web_sys::window()?.get_computed_style(canvas).ok()??;
        let colour = |name: &str| style.get_property_value(&format!("--{name}")).unwrap_or_default();
        let [ground, surface, ink, quiet, wire, accent, error, warning] =
            ["ground", "surface", "ink", "quiet", "wire", "accent", "error", "warning"].map(colour);
        let families = Family::ALL.map(|family| colour(&format!("{family:?}").to_lowercase()));
        Some(Self { ground, surface, ink, quiet, wire, accent, error, warning, families })
    }
}

pub fn paint(
    canvas: &HtmlCanvasElement,
    size: [f64; 2],
    picture: &Picture,
    camera: &Camera,
    selected: Option<usize>,
) -> Option<()> {
    let ratio = web_sys::window()?.device_pixel_ratio();
    canvas.set_width((size[0] * ratio).round() as u32);
    canvas.set_height((size[1] * ratio).round() as u32);
    let pen: CanvasRenderingContext2d = canvas.get_context("2d").ok()??.unchecked_into();
    let scale = camera.zoom * ratio;
    pen.set_transform(scale, 0.0, 0.0, scale, camera.offset[0] * ratio, camera.offset[1] * ratio).ok()?;
    pen.set_text_align("center");
    pen.set_text_baseline("middle");
    let painter = Painter {
        pen,
        zoom: camera.zoom,
        view: [camera.to_picture([0.0; 2]), camera.to_picture(size)],
        theme: Theme::of(canvas)?,
    };
    painter.picture(picture, selected).ok()
}

impl Painter {
    fn sees(&self, [x1, y1, x2, y2]: [f64; 4]) -> bool {
        let [[left, top], [right, bottom]] = self.view;
        x1.max(x2) >= left && x1.min(x2) <= right && y1.max(y2) >= top && y1.min(y2) <= bottom
    }

    fn picture(&self, picture: &Picture, selected: Option<usize>) -> Result<(), JsValue> {
        self.wires(picture.wires.iter(), &self.theme.wire, 1.25);
        let touches = |wire: &&Wire| selected.is_some_and(|index| wire.from == index || wire.to.contains(&index));
        self.wires(picture.wires.iter().filter(touches), &self.theme.accent, 2.0);
        for (index, node) in picture.boxes.iter().enumerate() {
            self.node(node, selected == Some(index))?;
        }
        if self.zoom >= LEAST_ZOOM_FOR_TEXT {
            self.pen.set_font(&format!("10px {FONT}"));
            picture.wires.iter().try_for_each(|wire| self.label(wire))?;
        }
        Ok(())
    }

    fn wires<'a>(&self, wires: impl Iterator<Item = &'a Wire> + Clone, colour: &str, width: f64) {
        let pen = &self.pen;
        pen.set_stroke_style_str(colour);
        pen.set_fill_style_str(colour);
        pen.set_line_width(width.max(0.5 / self.zoom));
        pen.begin_path();
        for [x1, y1, x2, y2] in wires
            .clone()
            .flat_map(|wire| &wire.curves)
            .map(|curve| curve.map(f64::from))
            .filter(|&curve| self.sees(curve))
        {
            pen.move_to(x1, y1);
            pen.bezier_curve_to(x1, y1 + (y2 - y1) * 0.6, x2, y1 + (y2 - y1) * 0.3, x2, y2 - 0.5);
        }
        pen.stroke();
        pen.begin_path();
        for [x, y] in wires.flat_map(|wire| &wire.arrows).map(|arrow| arrow.map(f64::from)) {
            if self.zoom >= LEAST_ZOOM_FOR_TEXT && self.sees([x - 4.0, y - 7.0, x + 4.0, y]) {
                pen.move_to(x, y);
                pen.line_to(x - 3.5, y - 7.0);
                pen.line_to(x + 3.5, y - 7.0);
            }
        }
        pen.fill();
    }

    fn label(&self, wire: &Wire) -> Result<(), JsValue> {
        let ([x, y], half) =
            (wire.label_at.map(f64::from), wire.label.chars().count() as f64 * f64::from(TEXT_ADVANCE) / 2.0);
        if self.sees([x - half, y - 7.0, x + half, y + 7.0]) {
            self.pen.set_fill_style_str(&self.theme.ground);
            self.pen.fill_rect(x - half, y - 6.0, 2.0 * half, 12.0);
            self.pen.set_fill_style_str(&self.theme.quiet);
            self.pen.fill_text(&wire.label, x, y)?;
        }
        Ok(())
    }

    fn node(&self, node: &NodeBox, is_selected: bool) -> Result<(), JsValue> {
        let ([left, top, width, height], pen, theme) = (node.frame.map(f64::from), &self.pen, &self.theme);
        if !self.sees([left, top, left + width, top + height]) {
            return Ok(());
        }
        let family = &theme.families[node.family as usize];
        let outline = match node.severity {
            _ if is_selected => Some(&theme.accent),
            Some(Severity::Error) => Some(&theme.error),
            severity => severity.map(|_| &theme.warning),
        };
        if self.zoom < LEAST_ZOOM_FOR_TEXT {
            pen.set_fill_style_str(outline.unwrap_or(family));
            pen.fill_rect(left, top, width, height);
            return Ok(());
        }
        let (header, radius) = (f64::from(HEADER_HEIGHT), if node.family == Family::Port { 13.0 } else { 5.0 });
        for (colour, height) in [(&theme.surface, height), (family, header)] {
            pen.set_fill_style_str(colour);
            pen.begin_path();
            pen.round_rect_with_f64(left, top, width, height, radius)?;
            pen.fill();
        }
        pen.set_stroke_style_str(outline.unwrap_or(family));
        pen.set_line_width(if outline.is_some() { 3.0 } else { 1.0 });
        pen.begin_path();
        pen.round_rect_with_f64(left, top, width, height, radius)?;
        pen.stroke();
        pen.set_font(&format!("600 12px {FONT}"));
        pen.set_fill_style_str("#fff");
        pen.fill_text_with_max_width(&node.title, left + width / 2.0, top + header / 2.0 + 0.5, width - 8.0)?;
        pen.set_font(&format!("10px {FONT}"));
        pen.set_fill_style_str(&theme.ink);
        (0..).zip(&node.rows).try_for_each(|(row, text): (u8, _)| {
            pen.fill_text_with_max_width(
                text,
                left + width / 2.0,
                top + header + 3.0 + (f64::from(row) + 0.5) * f64::from(ROW_HEIGHT),
                width - 8.0,
            )
        })
    }
}
