//! Which part of a picture is in view.
//!
//! A *point* is in the picture's units. A *place* is in the view's pixels, from its top left.

use tensorlathe_view::{Picture, Rect};

pub type Point = [f64; 2];

/// The item that stands for the whole model. Its box starts at the picture's origin.
const ROOT_ITEM: usize = 0;
/// The first item within the model.
pub const FIRST_ITEM: usize = 1;

const LEAST_ZOOM: f64 = 1e-6;
const MOST_ZOOM: f64 = 4.0;
/// A graph that fits the view at this zoom is first shown whole.
const READABLE_ZOOM: f64 = 0.7;
/// A larger graph starts at a box that lies within this distance of its top.
const TOP_BAND: f32 = 150.0;
/// That box is shown this many pixels below the top of the view.
const TOP_MARGIN: f64 = 64.0;
/// A box that is brought into view is kept this many pixels from the edge.
const EDGE_MARGIN: f64 = 16.0;
/// The head of a box lies within this distance of its top.
const HEAD_HEIGHT: f32 = 26.0;

/// A point of the picture is drawn at `point * zoom + offset`.
#[derive(Clone, Copy, PartialEq)]
pub struct Camera {
    pub zoom: f64,
    pub offset: Point,
}

/// The middle of a box's header.
pub fn head([left, top, right, bottom]: Rect) -> Point {
    [f64::from(left + right) / 2.0, f64::from(top + (bottom - top).min(HEAD_HEIGHT) / 2.0)]
}

pub fn middle(size: Point) -> Point {
    size.map(|length| length / 2.0)
}

pub fn distance([x1, y1]: Point, [x2, y2]: Point) -> f64 {
    (x1 - x2).hypot(y1 - y2)
}

pub fn bounds_of(picture: &Picture) -> Rect {
    picture.place(ROOT_ITEM)
}

pub fn size_of(picture: &Picture) -> Point {
    let [_, _, width, height] = bounds_of(picture);
    [width.into(), height.into()]
}

/// The edges of `rect`, as shares of the picture's width and height.
pub fn shares_of(picture: &Picture, [left, top, right, bottom]: Rect) -> Rect {
    let [_, _, width, height] = bounds_of(picture);
    [left / width, top / height, right / width, bottom / height]
}

impl Camera {
    /// Shows `point` of the picture at `place` in the view.
    pub fn placing(point: Point, place: Point, zoom: f64) -> Self {
        Self { zoom, offset: [0, 1].map(|axis| (place[axis] - point[axis] * zoom).round()) }
    }

    /// Shows the whole picture, and does not enlarge it.
    pub fn fitting(picture: &Picture, view_size: Point) -> Self {
        let [width, height] = size_of(picture);
        let [view_width, view_height] = view_size;
        let zoom = (view_width / width).min(view_height / height).min(1.0);
        Self::placing(middle([width, height]), middle(view_size), zoom)
    }

    /// Shows the whole graph if it is readable so, and otherwise its top.
    pub fn at_start(picture: &Picture, view_size: Point) -> Self {
        let fitted = Self::fitting(picture, view_size);
        if fitted.zoom >= READABLE_ZOOM {
            return fitted;
        }
        let top_boxes = picture.boxes.seen([0.0, 0.0, f32::MAX, TOP_BAND], usize::MAX).found;
        let first_box = top_boxes.into_iter().min_by_key(|(_, node)| node.item);
        let [head_x, head_y] = head(first_box.map_or(picture.place(FIRST_ITEM), |(rect, _)| rect));
        let [width, _] = size_of(picture);
        let [view_width, _] = view_size;
        let x = if width < view_width { width / 2.0 } else { head_x };
        Self::placing([x, head_y], [view_width / 2.0, TOP_MARGIN], 1.0)
    }

    pub fn pan(&mut self, pixels: Point) {
        self.offset = [0, 1].map(|axis| self.offset[axis] + pixels[axis]);
    }

    /// Pans a rectangle back from beyond the view's right or bottom edge, as far as its top left stays in view.
    pub fn bring_into_view(&mut self, [left, top, right, bottom]: Rect, view_size: Point) {
        let start = self.to_view([left.into(), top.into()]);
        let end = self.to_view([right.into(), bottom.into()]);
        let shift = |axis: usize| (view_size[axis] - EDGE_MARGIN - end[axis]).min(0.0).max(EDGE_MARGIN - start[axis]);
        self.pan([0, 1].map(|axis| if end[axis] > view_size[axis] { shift(axis).min(0.0).round() } else { 0.0 }));
    }

    /// Zooms, keeping what is at `anchor` there.
    pub fn zoom_by(&mut self, factor: f64, anchor: Point) {
        let point = self.to_picture(anchor);
        self.zoom = (self.zoom * factor).clamp(LEAST_ZOOM, MOST_ZOOM);
        self.offset = [0, 1].map(|axis| anchor[axis] - point[axis] * self.zoom);
    }

    /// Moves as another camera has moved.
    pub fn follow(&mut self, before: Self, after: Self) {
        let factor = after.zoom / self.zoom;
        self.offset = [0, 1].map(|axis| (self.offset[axis] - before.offset[axis]) * factor + after.offset[axis]);
        self.zoom = after.zoom;
    }

    pub fn to_picture(self, place: Point) -> Point {
        [0, 1].map(|axis| (place[axis] - self.offset[axis]) / self.zoom)
    }

    pub fn to_view(self, point: Point) -> Point {
        [0, 1].map(|axis| point[axis] * self.zoom + self.offset[axis])
    }

    /// The part of the picture between two corners in the view.
    pub fn between(self, corner: Point, opposite_corner: Point) -> Rect {
        let [x1, y1] = self.to_picture(corner);
        let [x2, y2] = self.to_picture(opposite_corner);
        [x1.min(x2), y1.min(y2), x1.max(x2), y1.max(y2)].map(|edge| edge as f32)
    }

    /// The part of the picture within some pixels of a place.
    pub fn around(self, [x, y]: Point, pixels: f64) -> Rect {
        self.between([x - pixels, y - pixels], [x + pixels, y + pixels])
    }
}
