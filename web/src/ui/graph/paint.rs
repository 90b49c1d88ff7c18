//! Draws the part of a picture that is in view. The further out, the less detail.
//!
//! A closed group or an op is a *box*. An open group is a *frame* around its members.

use tensorlathe_view::{
    Curve, FOOTER_HEIGHT, Family, HEADER_HEIGHT, Label, NodeBox, ROW_HEIGHT, Rect, TEXT_ADVANCE, TITLE_ADVANCE,
};

use super::camera::{Camera, Point, bounds_of, shares_of};
use super::look::{Look, Theme};
use super::pens::{Area, Font, Pen};

/// The width of the sign that opens or closes a group, at its top left.
pub const HANDLE_WIDTH: f32 = 24.0;

const LEAST_ZOOM_FOR_TITLES: f64 = 0.3;
/// Further out than this, rows, activations and the labels of wires are not written.
pub const LEAST_ZOOM_FOR_ROWS: f64 = 0.5;
/// Further out than titles show, at most this many shapes of each kind are drawn. Clusters stand for more.
const MOST_SHAPES: usize = 1200;
/// No box is drawn smaller than this many pixels.
const SPECK_SIZE: f64 = 3.0;
/// A frame is drawn only if it is taller than this many pixels.
const LEAST_FRAME_HEIGHT: f64 = 4.0 * SPECK_SIZE;
/// Shapes within this many pixels of the view are drawn too.
const VIEW_MARGIN: f64 = 8.0;

const HEADER: f64 = HEADER_HEIGHT as f64;
const FOOTER: f64 = FOOTER_HEIGHT as f64;
const HANDLE: f64 = HANDLE_WIDTH as f64;
const TITLE_COLOUR: &str = "#fff";
const BOX_RADIUS: f64 = 5.0;
/// An input or an output is drawn as a pill.
const PORT_RADIUS: f64 = 13.0;
const WIRE_WIDTH: f64 = 1.25;
const MARKED_WIRE_WIDTH: f64 = 2.0;
const OUTLINE_WIDTH: f64 = 2.5;
/// The gap between a box and its outline.
const OUTLINE_GAP: f64 = 3.0;
/// How far what lies behind a closed group sticks out.
const STACK_DEPTH: f64 = 4.0;
const ARROW_SIZE: f64 = 7.0;

/// The pen's origin is the view's corner, since a canvas holds large coordinates too coarsely.
pub struct Painter<'a> {
    pub pen: &'a mut dyn Pen,
    pub look: &'a Look,
    pub theme: &'a Theme,
    pub camera: Camera,
    /// The view's size, in pixels.
    pub size: Point,
}

impl Painter<'_> {
    /// Draws from back to front: frames, wires, boxes, the wires' labels, and the frames' titles.
    pub fn paint(&mut self) {
        let picture = &self.look.picture;
        let zoom = self.camera.zoom;
        let view = self.camera.between([-VIEW_MARGIN; 2], self.size.map(|length| length + VIEW_MARGIN));
        let most_shapes = if self.shows_titles() { usize::MAX } else { MOST_SHAPES };

        let mut frames = picture.frames.seen(view, most_shapes).found;
        frames.retain(|(_, frame)| {
            let [_, top, _, bottom] = frame.rect;
            f64::from(bottom - top) * zoom > LEAST_FRAME_HEIGHT
        });
        for (_, frame) in &frames {
            self.frame(frame);
        }

        let curves = picture.curves.seen(view, most_shapes).found.into_iter().map(|(_, curve)| curve);
        let (marked, unmarked): (Vec<&Curve>, Vec<&Curve>) = curves.partition(|curve| self.look.is_marked(curve));
        self.wires(&unmarked, &self.theme.wire, self.look.unmarked_opacity(), WIRE_WIDTH);
        self.wires(&marked, &self.theme.accent, 1.0, MARKED_WIRE_WIDTH);

        for (rect, node) in picture.boxes.seen(view, most_shapes).found {
            if self.shows_titles() {
                self.node_box(node);
                self.node_text(node);
                self.footer(node);
            } else {
                self.speck(rect, node);
            }
        }
        if self.shows_rows() {
            for (_, label) in picture.labels.seen(view, most_shapes).found {
                self.wire_label(label);
            }
        }
        if self.shows_titles() {
            for (_, frame) in &frames {
                self.frame_title(frame);
            }
        }
    }

    fn shows_titles(&self) -> bool {
        self.camera.zoom >= LEAST_ZOOM_FOR_TITLES
    }

    fn shows_rows(&self) -> bool {
        self.camera.zoom >= LEAST_ZOOM_FOR_ROWS
    }

    /// A point of the picture, from the pen's origin.
    fn point(&self, x: f32, y: f32) -> Point {
        let [left, top] = self.camera.to_picture([0.0; 2]);
        [f64::from(x) - left, f64::from(y) - top]
    }

    /// A rectangle of the picture, from the pen's origin. What lies far outside the view is cut off.
    fn area(&self, [left, top, right, bottom]: Rect) -> Area {
        let [left, top] = self.point(left, top);
        let [right, bottom] = self.point(right, bottom);
        let (least, most) = self.coordinate_limits();
        [left.max(least), top.max(least), right.min(most), bottom.min(most)]
    }

    /// The least and the greatest coordinate at which shapes are cut off. Both lie well outside the view.
    fn coordinate_limits(&self) -> (f64, f64) {
        let [width, height] = self.size;
        let reach = width.max(height) / self.camera.zoom + 1000.0;
        (-reach, 2.0 * reach)
    }

    fn wires(&mut self, curves: &[&Curve], colour: &str, opacity: f64, width: f64) {
        let paths: Vec<_> = curves.iter().map(|curve| self.control_points(curve)).collect();
        let with_arrows = curves.iter().filter(|curve| curve.has_arrow > 0 && self.shows_titles());
        let arrows: Vec<_> = with_arrows.map(|curve| self.arrow(curve)).collect();
        self.pen.ink(colour, opacity);
        // However far out the camera is, a wire keeps half of its width in pixels.
        self.pen.curves(&paths, width.max(width * 0.5 / self.camera.zoom));
        self.pen.triangles(&arrows);
    }

    fn control_points(&self, curve: &Curve) -> [Point; 4] {
        let [x1, y1, x2, y2] = curve.ends;
        let [start_bend, end_bend] = curve.bends;
        let points =
            [self.point(x1, y1), self.point(x1, y1 + start_bend), self.point(x2, y2 + end_bend), self.point(x2, y2)];
        if x1 != x2 {
            return points;
        }
        // A vertical wire can be cut off without changing its shape.
        let (least, most) = self.coordinate_limits();
        points.map(|[x, y]| [x, y.clamp(least, most)])
    }

    /// The corners of a triangle that points down at a curve's end.
    fn arrow(&self, curve: &Curve) -> [Point; 3] {
        let [_, _, end_x, end_y] = curve.ends;
        let [x, y] = self.point(end_x, end_y);
        [[x, y], [x - ARROW_SIZE / 2.0, y - ARROW_SIZE], [x + ARROW_SIZE / 2.0, y - ARROW_SIZE]]
    }

    fn wire_label(&mut self, label: &Label) {
        let area = self.area(label.rect);
        let [left, top, right, bottom] = area;
        self.pen.ink(&self.theme.ground, 0.85);
        self.pen.fill(area, 3.0);
        self.pen.ink(&self.theme.quiet, self.look.unmarked_opacity().max(0.5));
        let centre = [(left + right) / 2.0, (top + bottom) / 2.0];
        self.pen.text(self.look.picture.text(label.text), centre, right - left + 8.0, Font::Small);
    }

    /// A box, or a cluster of boxes that `node` stands for, as a plain patch that is large enough to see.
    fn speck(&mut self, rect: Rect, node: &NodeBox) {
        let [left, top, right, bottom] = self.area(rect);
        let least_length = SPECK_SIZE / self.camera.zoom;
        let [pad_x, pad_y] = [right - left, bottom - top].map(|length| (least_length - length).max(0.0) / 2.0);
        self.pen.ink(self.look.speck_colour(node, self.theme), self.look.opacity(node));
        self.pen.fill([left - pad_x, top - pad_y, right + pad_x, bottom + pad_y], 0.0);
    }

    fn frame(&mut self, frame: &NodeBox) {
        let area = self.area(frame.rect);
        self.pen.ink(&self.theme.accent, 0.018);
        self.pen.fill(area, 0.0);
        let line_width = if self.look.is_selected(frame) {
            self.pen.ink(&self.theme.accent, 1.0);
            OUTLINE_WIDTH
        } else {
            self.pen.ink(&self.theme.wire, 0.6);
            1.0
        };
        self.pen.outline(area, 6.0, line_width / self.camera.zoom.min(1.0));
        if frame.is_folded > 0 {
            // Folded blocks look like a stack, as a closed group does.
            let [left, top, right, bottom] = area;
            self.pen.ink(self.look.colour(frame, self.theme), 0.35);
            self.pen.fill([right, top + STACK_DEPTH, right + STACK_DEPTH, bottom + STACK_DEPTH], 0.0);
            self.pen.fill([left + STACK_DEPTH, bottom, right, bottom + STACK_DEPTH], 0.0);
        }
    }

    /// A tag at the frame's top left, with the handle, the group's title and a summary of what it holds.
    fn frame_title(&mut self, frame: &NodeBox) {
        let [left, top, ..] = frame.rect;
        let [left, top] = self.point(left, top);
        let title = self.look.picture.text(frame.title);
        let summary = self.look.picture.text(frame.rows);
        let title_width = text_width(title, TITLE_ADVANCE);
        let summary_width = text_width(summary, TEXT_ADVANCE);
        let title_left = left + HANDLE;
        let title_right = title_left + title_width;

        self.pen.ink(self.look.colour(frame, self.theme), self.look.opacity(frame));
        self.pen.fill([left + 2.0, top + 2.0, title_right + summary_width + 18.0, top + HEADER - 2.0], 4.0);
        let y = top + HEADER / 2.0;
        self.pen.ink(TITLE_COLOUR, 1.0);
        self.handle(if frame.is_folded > 0 { "+" } else { "−" }, left, top);
        self.pen.text(title, [title_left + title_width / 2.0, y], title_width + 4.0, Font::Title);
        self.pen.text(summary, [title_right + 10.0 + summary_width / 2.0, y], summary_width + 4.0, Font::Small);
    }

    fn handle(&mut self, sign: &str, left: f64, top: f64) {
        self.pen.text(sign, [left + HANDLE / 2.0 + 1.0, top + HEADER / 2.0], HANDLE, Font::Title);
    }

    fn node_box(&mut self, node: &NodeBox) {
        let area = self.area(node.rect);
        let [left, top, right, bottom] = area;
        let [rows_start, rows_end] = node.rows;
        let has_rows = rows_start < rows_end;
        let is_port = Family::ALL[usize::from(node.family)] == Family::Port;
        let radius = if is_port && !has_rows { PORT_RADIUS } else { BOX_RADIUS };
        let colour = self.look.colour(node, self.theme);
        let opacity = self.look.opacity(node);

        if node.has_children > 0 {
            // A closed group looks like a stack, with a fainter box behind it.
            self.pen.ink(colour, opacity * 0.35);
            self.pen.fill(area.map(|edge| edge + STACK_DEPTH), radius);
        }
        self.pen.ink(colour, opacity);
        self.pen.fill(area, radius);
        if has_rows {
            let foot = if has_activation(node) { FOOTER } else { 1.0 };
            self.pen.ink(&self.theme.surface, 1.0);
            self.pen.fill([left + 1.0, top + HEADER, right - 1.0, bottom - foot], 4.0);
        }
        if let Some(outline_colour) = self.look.outline(node, self.theme) {
            let around = [left - OUTLINE_GAP, top - OUTLINE_GAP, right + OUTLINE_GAP, bottom + OUTLINE_GAP];
            self.pen.ink(outline_colour, opacity);
            self.pen.outline(around, radius + OUTLINE_GAP, OUTLINE_WIDTH);
        }
    }

    fn node_text(&mut self, node: &NodeBox) {
        let picture = &self.look.picture;
        let [left, top, right, _] = self.area(node.rect);
        let x = (left + right) / 2.0;
        let width = right - left - 8.0;
        let opacity = self.look.opacity(node);

        self.pen.ink(TITLE_COLOUR, opacity.max(0.6));
        if node.has_children > 0 {
            self.handle("+", left, top);
        }
        self.pen.text(picture.text(node.title), [x, top + HEADER / 2.0 + 0.5], width, Font::Title);

        self.pen.ink(&self.theme.ink, opacity);
        if self.shows_rows() {
            for (row, text) in picture.text(node.rows).lines().enumerate() {
                let y = top + HEADER + 3.0 + (row as f64 + 0.5) * f64::from(ROW_HEIGHT);
                self.pen.text(text, [x, y], width, Font::Small);
            }
        }
    }

    /// A strip at the foot of a box, which names its activation.
    fn footer(&mut self, node: &NodeBox) {
        if !has_activation(node) {
            return;
        }
        let [left, _, right, bottom] = self.area(node.rect);
        let opacity = self.look.opacity(node);
        self.pen.ink(self.look.activation_colour(node, self.theme), opacity);
        self.pen.fill([left, bottom - FOOTER, right, bottom], BOX_RADIUS);
        if self.shows_rows() {
            let centre = [(left + right) / 2.0, bottom - FOOTER / 2.0];
            self.pen.ink(TITLE_COLOUR, opacity.max(0.6));
            self.pen.text(self.look.picture.text(node.activation), centre, right - left - 8.0, Font::Small);
        }
    }
}

fn has_activation(node: &NodeBox) -> bool {
    let [start, end] = node.activation;
    start < end
}

/// The fonts are monospaced, so each character takes one `advance`.
fn text_width(text: &str, advance: f32) -> f64 {
    f64::from(text.chars().count() as f32 * advance)
}

/// Draws the boxes of the whole picture, stretched to a width and a height.
pub fn paint_minimap(pen: &mut dyn Pen, look: &Look, theme: &Theme, [width, height]: Point) {
    let picture = &look.picture;
    for (rect, node) in picture.boxes.seen(bounds_of(picture), MOST_SHAPES).found {
        let [left, top, right, bottom] = shares_of(picture, rect).map(f64::from);
        let left = left * width;
        let top = top * height;
        // Each box is made large enough to see.
        let right = (right * width).max(left + 1.5);
        let bottom = (bottom * height).max(top + 1.0);
        pen.ink(look.speck_colour(node, theme), look.opacity(node) * 0.85);
        pen.fill([left, top, right, bottom], 0.0);
    }
}
