//! Draws the part of a picture that is in view, in the style sheet's colours. The further out, the less detail.

use std::collections::BTreeSet;

use tensorlathe_view::{
    Curve, Family, HEADER_HEIGHT, MOST_DEVICE_NAMES, NodeBox, Picture, ROW_HEIGHT, Rect, TEXT_ADVANCE, TITLE_ADVANCE,
};
use tensorlathe_web::Colouring;
use web_sys::Element;

use super::camera::{Camera, Point};
use super::pens::{Area, Font, Pen};
use crate::session::Shared;

const LEAST_ZOOM_FOR_TITLES: f64 = 0.3;
const LEAST_ZOOM_FOR_ROWS: f64 = 0.5;
/// Further out than titles show, at most this many shapes of each kind are drawn. Clusters stand for more.
const MOST_SHAPES: usize = 1200;
/// No box is drawn smaller than this many pixels.
const SPECK: f64 = 3.0;
const DIMMED: f64 = 0.18;
const HEADER: f64 = HEADER_HEIGHT as f64;
/// The width of the sign that opens or closes a group, at its top left.
pub const HANDLE: f32 = 24.0;

/// All that decides how a picture is drawn.
#[derive(Clone, PartialEq)]
pub struct Look {
    pub picture: Shared<Picture>,
    pub selected: BTreeSet<usize>,
    /// Which items stand out, and which flows.
    pub marks: Option<Shared<[Vec<u8>; 2]>>,
    pub dims_the_rest: bool,
    pub tints: Option<Shared<Vec<u8>>>,
    pub colouring: Colouring,
    pub is_dark: bool,
}

pub struct Theme {
    pub ground: String,
    surface: String,
    ink: String,
    quiet: String,
    wire: String,
    accent: String,
    /// For a warning, and for an error.
    severities: [String; 2],
    families: [String; Family::ALL.len()],
    statuses: [String; 4],
    heat: [String; 6],
    devices: [String; MOST_DEVICE_NAMES],
    mixed: String,
}

impl Theme {
    pub fn of(element: &Element) -> Option<Self> {
        let style = web_sys::window()?.get_computed_style(element).ok()??;
        let colour = |name: &str| style.get_property_value(&format!("--{name}")).unwrap_or_default();
        let [ground, surface, ink, quiet, wire, accent] =
            ["ground", "surface", "ink", "quiet", "wire", "accent"].map(colour);
        let severities = ["warning", "error"].map(colour);
        let statuses = ["sizes", "changed", "removed", "added"].map(colour);
        let families = Family::ALL.map(|family| colour(&format!("{family:?}").to_lowercase()));
        let heat = std::array::from_fn(|step| colour(&format!("heat-{step}")));
        let devices = std::array::from_fn(|at| colour(&format!("device-{at}")));
        let mixed = colour("mixed");
        Some(Self { ground, surface, ink, quiet, wire, accent, severities, families, statuses, heat, devices, mixed })
    }
}

impl Look {
    fn colour<'a>(&self, node: &NodeBox, theme: &'a Theme) -> &'a str {
        match (
            self.colouring,
            self.tints.as_ref().and_then(|tints| tints.get(node.item as usize)).map(|&tint| usize::from(tint)),
        ) {
            (Colouring::Difference, Some(status)) => &theme.statuses[status % theme.statuses.len()],
            (Colouring::Family, _) | (_, None) => &theme.families[usize::from(node.family)],
            (_, Some(0)) => &theme.statuses[0],
            (Colouring::Placement | Colouring::StoredDevice, Some(tint)) => {
                theme.devices.get(tint - 1).unwrap_or(&theme.mixed)
            }
            (
                Colouring::Cost(_) | Colouring::Time | Colouring::Noise(_) | Colouring::Error | Colouring::Sensitivity,
                Some(heat),
            ) => &theme.heat[heat * theme.heat.len() / 256],
        }
    }

    fn is_lit(&self, kind: usize, at: u32) -> bool {
        self.marks.as_ref().is_some_and(|marks| marks[kind].get(at as usize) == Some(&1))
    }

    fn opacity(&self, node: &NodeBox) -> f64 {
        if self.dims_the_rest && self.marks.is_some() && !self.is_lit(0, node.item) { DIMMED } else { 1.0 }
    }

    fn outline<'a>(&self, node: &NodeBox, theme: &'a Theme) -> Option<&'a str> {
        let severity = || theme.severities.get(usize::from(node.severity).checked_sub(1)?);
        self.selected.contains(&(node.item as usize)).then_some(&theme.accent).or_else(severity).map(String::as_str)
    }
}

/// The pen's origin is the view's corner, since a canvas holds large coordinates too coarsely.
pub struct Painter<'a> {
    pub pen: &'a mut dyn Pen,
    pub look: &'a Look,
    pub theme: &'a Theme,
    pub camera: Camera,
    pub size: Point,
}

impl Painter<'_> {
    fn at(&self, x: f32, y: f32) -> Point {
        let [left, top] = self.camera.to_picture([0.0; 2]);
        [f64::from(x) - left, f64::from(y) - top]
    }

    /// What lies far outside the view is cut off.
    fn area(&self, [left, top, right, bottom]: Rect) -> Area {
        let [left, top] = self.at(left, top);
        let [right, bottom] = self.at(right, bottom);
        let reach = self.reach();
        [left.max(-reach), top.max(-reach), right.min(2.0 * reach), bottom.min(2.0 * reach)]
    }

    fn reach(&self) -> f64 {
        self.size[0].max(self.size[1]) / self.camera.zoom + 1000.0
    }

    pub fn paint(&mut self) {
        let picture = &self.look.picture;
        let zoom = self.camera.zoom;
        let view = self.camera.between([-8.0; 2], self.size.map(|length| length + 8.0));
        let is_near = zoom >= LEAST_ZOOM_FOR_TITLES;
        let most = if is_near { usize::MAX } else { MOST_SHAPES };
        let mut frames = picture.frames.seen(view, most).found;
        frames.retain(|(_, frame)| f64::from(frame.rect[3] - frame.rect[1]) * zoom > 4.0 * SPECK);
        frames.iter().for_each(|(_, frame)| self.frame(frame));
        let curves = picture.curves.seen(view, most).found.into_iter().map(|(_, curve)| curve);
        let (lit, others): (Vec<&Curve>, _) = curves.partition(|curve| self.look.is_lit(1, curve.flow));
        let faint = if self.look.dims_the_rest && self.look.marks.is_some() { DIMMED } else { 1.0 };
        self.wires(&others, &self.theme.wire, faint, 1.25);
        self.wires(&lit, &self.theme.accent, 1.0, 2.0);
        for (rect, node) in picture.boxes.seen(view, most).found {
            if is_near { self.node(node) } else { self.speck(rect, node) }
        }
        for (_, label) in if zoom >= LEAST_ZOOM_FOR_ROWS { picture.labels.seen(view, most).found } else { vec![] } {
            let area @ [left, top, right, bottom] = self.area(label.rect);
            self.pen.ink(&self.theme.ground, 0.85);
            self.pen.area(area, 3.0, None);
            self.pen.ink(&self.theme.quiet, faint.max(0.5));
            self.pen.text(
                picture.text(label.text),
                [(left + right) / 2.0, (top + bottom) / 2.0],
                right - left + 8.0,
                Font::Small,
            );
        }
        frames.iter().filter(|_| is_near).for_each(|(_, frame)| self.frame_title(frame));
    }

    fn wires(&mut self, curves: &[&Curve], colour: &str, opacity: f64, width: f64) {
        let reach = self.reach();
        let zoom = self.camera.zoom;
        let path = |&&Curve { ends: [x1, y1, x2, y2], bends, .. }: &&Curve| {
            let points = [self.at(x1, y1), self.at(x1, y1 + bends[0]), self.at(x2, y2 + bends[1]), self.at(x2, y2)];
            if x1 == x2 { points.map(|[x, y]| [x, y.clamp(-reach, 2.0 * reach)]) } else { points }
        };
        let tips = curves.iter().filter(|curve| curve.has_arrow > 0 && zoom >= LEAST_ZOOM_FOR_TITLES);
        let tips = tips
            .map(|curve| self.at(curve.ends[2], curve.ends[3]))
            .map(|[x, y]| [[x, y], [x - 3.5, y - 7.0], [x + 3.5, y - 7.0]]);
        let paths: Vec<_> = curves.iter().map(path).collect();
        let tips: Vec<_> = tips.collect();
        self.pen.ink(colour, opacity);
        self.pen.curves(&paths, width.max(width * 0.5 / zoom));
        self.pen.triangles(&tips);
    }

    fn speck(&mut self, rect: Rect, node: &NodeBox) {
        let [left, top, right, bottom] = self.area(rect);
        let least = SPECK / self.camera.zoom;
        let [x, y] = [right - left, bottom - top].map(|length| (least - length).max(0.0) / 2.0);
        self.pen.ink(
            self.look.outline(node, self.theme).unwrap_or(self.look.colour(node, self.theme)),
            self.look.opacity(node),
        );
        self.pen.area([left - x, top - y, right + x, bottom + y], 0.0, None);
    }

    fn frame(&mut self, frame: &NodeBox) {
        let area = self.area(frame.rect);
        let is_selected = self.look.selected.contains(&(frame.item as usize));
        self.pen.ink(&self.theme.accent, 0.018);
        self.pen.area(area, 0.0, None);
        self.pen
            .ink(if is_selected { &self.theme.accent } else { &self.theme.wire }, if is_selected { 1.0 } else { 0.6 });
        self.pen.area(area, 6.0, Some(if is_selected { 2.5 } else { 1.0 } / self.camera.zoom.min(1.0)));
    }

    fn frame_title(&mut self, frame: &NodeBox) {
        let picture = &self.look.picture;
        let [left, top] = self.at(frame.rect[0], frame.rect[1]);
        let handle = f64::from(HANDLE);
        let title = picture.text(frame.title);
        let summary = picture.text(frame.rows);
        let y = top + HEADER / 2.0;
        let [wide, narrow] = [(title, TITLE_ADVANCE), (summary, TEXT_ADVANCE)]
            .map(|(text, advance)| f64::from(text.chars().count() as f32 * advance));
        self.pen.ink(self.look.colour(frame, self.theme), self.look.opacity(frame));
        self.pen.area([left + 2.0, top + 2.0, left + handle + wide + narrow + 18.0, top + HEADER - 2.0], 4.0, None);
        self.pen.ink("#fff", 1.0);
        self.pen.text("−", [left + handle / 2.0 + 1.0, y], handle, Font::Title);
        self.pen.text(title, [left + handle + wide / 2.0, y], wide + 4.0, Font::Title);
        self.pen.text(summary, [left + handle + wide + 10.0 + narrow / 2.0, y], narrow + 4.0, Font::Small);
    }

    fn node(&mut self, node: &NodeBox) {
        let area @ [left, top, right, bottom] = self.area(node.rect);
        let Self { look, theme, .. } = &*self;
        let look = *look;
        let theme = *theme;
        let has_rows = node.rows[0] < node.rows[1];
        let colour = look.colour(node, theme);
        let opacity = look.opacity(node);
        let x = (left + right) / 2.0;
        let radius = if Family::ALL[usize::from(node.family)] == Family::Port && !has_rows { 13.0 } else { 5.0 };
        if node.has_children > 0 {
            self.pen.ink(colour, opacity * 0.35);
            self.pen.area([left + 4.0, top + 4.0, right + 4.0, bottom + 4.0], radius, None);
        }
        self.pen.ink(colour, opacity);
        self.pen.area(area, radius, None);
        if has_rows {
            self.pen.ink(&theme.surface, 1.0);
            self.pen.area([left + 1.0, top + HEADER, right - 1.0, bottom - 1.0], 4.0, None);
        }
        if let Some(outline) = look.outline(node, theme) {
            self.pen.ink(outline, opacity);
            self.pen.area([left - 3.0, top - 3.0, right + 3.0, bottom + 3.0], radius + 3.0, Some(2.5));
        }
        self.pen.ink("#fff", opacity.max(0.6));
        if node.has_children > 0 {
            self.pen.text("+", [left + f64::from(HANDLE) / 2.0 + 1.0, top + HEADER / 2.0], HANDLE.into(), Font::Title);
        }
        self.pen.text(look.picture.text(node.title), [x, top + HEADER / 2.0 + 0.5], right - left - 8.0, Font::Title);
        self.pen.ink(&theme.ink, opacity);
        for (row, text) in
            look.picture.text(node.rows).lines().enumerate().filter(|_| self.camera.zoom >= LEAST_ZOOM_FOR_ROWS)
        {
            self.pen.text(
                text,
                [x, top + HEADER + 3.0 + (row as f64 + 0.5) * f64::from(ROW_HEIGHT)],
                right - left - 8.0,
                Font::Small,
            );
        }
    }
}

/// The whole picture, stretched to `size`.
pub fn minimap(pen: &mut dyn Pen, look: &Look, theme: &Theme, size: Point) {
    let whole = look.picture.place(0);
    for (rect, node) in look.picture.boxes.seen(whole, MOST_SHAPES).found {
        let [left, top, right, bottom] = [0, 1, 2, 3].map(|at| f64::from(rect[at] / whole[2 + at % 2]) * size[at % 2]);
        pen.ink(look.outline(node, theme).unwrap_or(look.colour(node, theme)), look.opacity(node) * 0.85);
        pen.area([left, top, right.max(left + 1.5), bottom.max(top + 1.0)], 0.0, None);
    }
}
