//! Which part of a picture is in view.

use tensorlathe_view::{Picture, Rect};

pub type Point = [f64; 2];

/// A point `p` of the picture is drawn at `p * zoom + offset`.
#[derive(Clone, Copy, PartialEq)]
pub struct Camera {
    pub zoom: f64,
    pub offset: Point,
}

/// The middle of a box's header.
pub fn head([left, top, right, bottom]: Rect) -> Point {
    [f64::from(left + right) / 2.0, f64::from(top + (bottom - top).min(26.0) / 2.0)]
}

pub fn middle(size: Point) -> Point {
    size.map(|length| length / 2.0)
}

impl Camera {
    /// Shows `point` of the picture at `place` in the view.
    pub fn placing(point: Point, place: Point, zoom: f64) -> Self {
        Self { zoom, offset: [0, 1].map(|axis| (place[axis] - point[axis] * zoom).round()) }
    }

    pub fn fitting(picture: &Picture, size: Point) -> Self {
        let [.., width, height] = picture.place(0).map(f64::from);
        Self::placing(middle([width, height]), middle(size), (size[0] / width).min(size[1] / height).min(1.0))
    }

    /// The whole graph if it is readable so, and otherwise its top.
    pub fn at_start(picture: &Picture, size: Point) -> Self {
        let whole = Self::fitting(picture, size);
        let width = f64::from(picture.place(0)[2]);
        let top = picture
            .boxes
            .seen([0.0, 0.0, f32::MAX, 150.0], usize::MAX)
            .found
            .into_iter()
            .min_by_key(|(_, own)| own.item);
        match top.map_or(head(picture.place(1)), |(rect, _)| head(rect)) {
            _ if whole.zoom >= 0.7 => whole,
            [x, y] => Self::placing([if width < size[0] { width / 2.0 } else { x }, y], [size[0] / 2.0, 64.0], 1.0),
        }
    }

    pub fn pan(&mut self, by: Point) {
        self.offset = [0, 1].map(|axis| self.offset[axis] + by[axis]);
    }

    /// Zooms, keeping what is at `anchor` there.
    pub fn zoom_by(&mut self, factor: f64, anchor: Point) {
        let point = self.to_picture(anchor);
        self.zoom = (self.zoom * factor).clamp(1e-6, 4.0);
        self.offset = [0, 1].map(|axis| anchor[axis] - point[axis] * self.zoom);
    }

    /// Moves as another camera has moved.
    pub fn copy(&mut self, [before, after]: [Self; 2]) {
        let factor = after.zoom / self.zoom;
        self.offset = [0, 1].map(|axis| (self.offset[axis] - before.offset[axis]) * factor + after.offset[axis]);
        self.zoom = after.zoom;
    }

    pub fn to_picture(self, at: Point) -> Point {
        [0, 1].map(|axis| (at[axis] - self.offset[axis]) / self.zoom)
    }

    pub fn to_view(self, point: Point) -> Point {
        [0, 1].map(|axis| point[axis] * self.zoom + self.offset[axis])
    }

    /// The part of the picture between two corners in the view.
    pub fn between(self, a: Point, b: Point) -> Rect {
        let [x1, y1] = self.to_picture(a);
        let [x2, y2] = self.to_picture(b);
        [x1.min(x2), y1.min(y2), x1.max(x2), y1.max(y2)].map(|edge| edge as f32)
    }
}
