//! Finds the box, the label or the wire that lies at a place in the view.

use tensorlathe_view::{Curve, HEADER_HEIGHT, Label, Picture};

use super::camera::{Camera, Point, distance};
use super::paint::{HANDLE_WIDTH, LEAST_ZOOM_FOR_ROWS};

/// How many pixels from a wire a click still hits it.
const WIRE_REACH: f64 = 7.0;
/// The distance to a curve is measured to this many straight pieces of it.
const CURVE_PIECES: u8 = 32;

pub struct BoxHit {
    pub item: usize,
    pub is_group: bool,
    /// Whether the place is on the sign that opens or closes a group.
    pub is_on_handle: bool,
}

/// The box at a place, or the open group whose header is there.
pub fn box_at(picture: &Picture, camera: Camera, place: Point) -> Option<BoxHit> {
    let spot = camera.around(place, 1.0);
    let [x, y, ..] = spot;
    let boxes = picture.boxes.seen(spot, usize::MAX).found;
    let frames = picture.frames.seen(spot, usize::MAX).found;
    let headers = frames.into_iter().filter(|&([_, top, ..], _)| y < top + HEADER_HEIGHT);
    let ([left, top, ..], node) = boxes.into_iter().chain(headers).next()?;
    let is_group = node.has_children > 0;
    let is_on_handle = is_group && x < left + HANDLE_WIDTH && y < top + HEADER_HEIGHT;
    Some(BoxHit { item: node.item as usize, is_group, is_on_handle })
}

/// The label of a wire that is written at a place.
pub fn label_at(picture: &Picture, camera: Camera, place: Point) -> Option<&Label> {
    if camera.zoom < LEAST_ZOOM_FOR_ROWS {
        return None;
    }
    let &(_, label) = picture.labels.seen(camera.around(place, 1.0), usize::MAX).found.first()?;
    Some(label)
}

/// The flow of the nearest wire within reach of a place.
pub fn wire_at(picture: &Picture, camera: Camera, place: Point) -> Option<usize> {
    let nearby = picture.curves.seen(camera.around(place, WIRE_REACH), usize::MAX).found;
    let (_, nearest) = nearby
        .into_iter()
        .map(|(_, curve)| (distance_to_curve(curve, camera, place), curve))
        .filter(|&(pixels, _)| pixels <= WIRE_REACH)
        .min_by(|(first, _), (second, _)| first.total_cmp(second))?;
    Some(nearest.flow as usize)
}

/// The distance is in pixels.
fn distance_to_curve(curve: &Curve, camera: Camera, place: Point) -> f64 {
    let [x1, y1, x2, y2] = curve.ends;
    let [start_bend, end_bend] = curve.bends;
    let place_of = |step: u8| {
        let t = f32::from(step) / f32::from(CURVE_PIECES);
        camera.to_view([bezier([x1, x1, x2, x2], t), bezier([y1, y1 + start_bend, y2 + end_bend, y2], t)])
    };
    let distances = (0..CURVE_PIECES).map(|step| distance_to_segment(place, place_of(step), place_of(step + 1)));
    distances.fold(f64::MAX, f64::min)
}

/// One coordinate of a cubic Bézier curve, at `t` from 0 to 1.
fn bezier([p0, p1, p2, p3]: [f32; 4], t: f32) -> f64 {
    let u = 1.0 - t;
    f64::from(u * u * (u * p0 + 3.0 * t * p1) + t * t * (3.0 * u * p2 + t * p3))
}

fn distance_to_segment(place: Point, start: Point, end: Point) -> f64 {
    let dot_product = (place[0] - start[0]) * (end[0] - start[0]) + (place[1] - start[1]) * (end[1] - start[1]);
    let share = (dot_product / distance(start, end).powi(2).max(1e-9)).clamp(0.0, 1.0);
    let nearest = [0, 1].map(|axis| start[axis] + (end[axis] - start[axis]) * share);
    distance(place, nearest)
}
