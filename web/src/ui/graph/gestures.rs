//! What pointers, the wheel and keys do on the canvas. Each moves the camera, or gives an action.

use std::collections::{BTreeMap, BTreeSet};

use tensorlathe_view::Picture;
use web_sys::Element;
use yew::prelude::*;

use super::camera::{Camera, Point, distance, middle};
use super::hit::{box_at, wire_at};
use super::look::Look;
use crate::state::{Action, Direction};

/// The factor by which a key or a button zooms.
pub const ZOOM_STEP: f64 = 1.3;
/// A press that moves less than this many pixels is a click.
const CLICK_SLOP: f64 = 4.0;
/// How many pixels an arrow key pans.
const ARROW_STEP: f64 = 80.0;
/// The share of the view's height that Page Up and Page Down pan.
const PAGE_STEP: f64 = 0.9;
/// For a wheel that does not count in pixels.
const PIXELS_PER_LINE: f64 = 16.0;
/// Scrolling this many pixels zooms by a factor of e.
const WHEEL_ZOOM_PIXELS: f64 = 100.0;
/// One event of the wheel zooms by no more than this many pixels do.
const MOST_WHEEL_ZOOM_PIXELS: f64 = 30.0;

/// Where an event happened, from an element's top left.
pub fn place_in(element: &NodeRef, event: &MouseEvent) -> Point {
    let Some(element) = element.cast::<Element>() else { return [0.0; 2] };
    let bounds = element.get_bounding_client_rect();
    [f64::from(event.client_x()) - bounds.left(), f64::from(event.client_y()) - bounds.top()]
}

/// The pointers that are down. One pans, or with Shift drags out a rectangle to select. Two zoom.
#[derive(Default)]
pub struct Pointers {
    /// Where each was last, by its id.
    places: BTreeMap<i32, Point>,
    /// How many pixels they have moved since the press.
    travelled: f64,
    /// The corners of the rectangle that is being dragged out.
    pub marquee: Option<[Point; 2]>,
}

impl Pointers {
    pub fn press(&mut self, event: &PointerEvent, place: Point) {
        // A second finger is never a click.
        self.travelled = if self.places.is_empty() { 0.0 } else { CLICK_SLOP };
        self.marquee = event.shift_key().then_some([place; 2]);
        self.places.insert(event.pointer_id(), place);
    }

    pub fn are_up(&self) -> bool {
        self.places.is_empty()
    }

    pub fn drag(&mut self, event: &PointerEvent, place: Point, camera: &mut Camera) {
        let pointer = event.pointer_id();
        let Some(last_place) = self.places.get_mut(&pointer) else { return };
        let last_place = std::mem::replace(last_place, place);
        self.travelled += distance(place, last_place);
        if let Some([_, dragged_corner]) = &mut self.marquee {
            *dragged_corner = place;
        } else if let Some((_, &other_place)) = self.places.iter().find(|&(&id, _)| id != pointer) {
            pinch(camera, last_place, place, other_place);
        } else {
            camera.pan([0, 1].map(|axis| place[axis] - last_place[axis]));
        }
    }

    /// What the gesture that ends asks for. Shift adds to the selection.
    pub fn release(&mut self, event: &PointerEvent, side: usize, look: &Look, camera: Camera) -> Option<Action> {
        let place = self.places.remove(&event.pointer_id())?;
        let marquee = self.marquee.take();
        let picture = &look.picture;
        let mut selected = if event.shift_key() { look.selected.clone() } else { BTreeSet::new() };
        if self.travelled >= CLICK_SLOP {
            let [corner, opposite_corner] = marquee?;
            let boxes = picture.boxes.seen(camera.between(corner, opposite_corner), usize::MAX).found;
            selected.extend(boxes.iter().map(|(_, node)| node.item as usize));
        } else if event.type_() == "pointercancel" {
            return None;
        } else if let Some(hit) = box_at(picture, camera, place) {
            if hit.is_on_handle {
                return Some(Action::Toggle { side, item: hit.item });
            }
            let was_selected = selected.remove(&hit.item);
            if !was_selected {
                selected.insert(hit.item);
            }
        } else if marquee.is_none()
            && let Some(flow) = wire_at(picture, camera, place)
        {
            return Some(Action::ClickWire { side, flow });
        }
        Some(Action::Select { side, items: selected.into_iter().collect() })
    }
}

/// Zooms as one of two fingers moves, while the other stays on its spot.
fn pinch(camera: &mut Camera, from: Point, to: Point, other: Point) {
    let factor = distance(to, other).max(1.0) / distance(from, other).max(1.0);
    camera.zoom_by(factor, other);
    camera.pan([0, 1].map(|axis| (to[axis] - other[axis] - (from[axis] - other[axis]) * factor) / 2.0));
}

/// A double click on a group opens or closes it. On its handle, each of the clicks has done that already.
pub fn double_click(place: Point, side: usize, picture: &Picture, camera: Camera) -> Option<Action> {
    let hit = box_at(picture, camera, place)?;
    (hit.is_group && !hit.is_on_handle).then_some(Action::Toggle { side, item: hit.item })
}

/// The wheel pans, or with Control or Command zooms.
pub fn turn_wheel(event: &WheelEvent, place: Point, camera: &mut Camera) {
    let unit = if event.delta_mode() == WheelEvent::DOM_DELTA_PIXEL { 1.0 } else { PIXELS_PER_LINE };
    if event.ctrl_key() || event.meta_key() {
        let pixels = (event.delta_y() * unit).clamp(-MOST_WHEEL_ZOOM_PIXELS, MOST_WHEEL_ZOOM_PIXELS);
        camera.zoom_by((-pixels / WHEEL_ZOOM_PIXELS).exp(), place);
    } else {
        camera.pan([-event.delta_x() * unit, -event.delta_y() * unit]);
    }
}

/// A key that means nothing here is left to the browser.
pub fn press_key(
    event: &KeyboardEvent,
    side: usize,
    look: &Look,
    view_size: Point,
    camera: &mut Camera,
) -> Option<Action> {
    if event.ctrl_key() || event.meta_key() || event.alt_key() {
        return None;
    }
    let [_, view_height] = view_size;
    let mut action = None;
    match event.key().as_str() {
        "ArrowUp" if event.shift_key() => action = Some(Action::Walk { side, direction: Direction::Upstream }),
        "ArrowDown" if event.shift_key() => action = Some(Action::Walk { side, direction: Direction::Downstream }),
        "Enter" => action = Some(Action::Toggle { side, item: *look.selected.first()? }),
        "Escape" => action = Some(Action::deselect(side)),
        "ArrowLeft" => camera.pan([ARROW_STEP, 0.0]),
        "ArrowRight" => camera.pan([-ARROW_STEP, 0.0]),
        "ArrowUp" => camera.pan([0.0, ARROW_STEP]),
        "ArrowDown" => camera.pan([0.0, -ARROW_STEP]),
        "PageUp" => camera.pan([0.0, PAGE_STEP * view_height]),
        "PageDown" => camera.pan([0.0, -PAGE_STEP * view_height]),
        "Home" => *camera = Camera::at_start(&look.picture, view_size),
        "+" | "=" => camera.zoom_by(ZOOM_STEP, middle(view_size)),
        "-" => camera.zoom_by(1.0 / ZOOM_STEP, middle(view_size)),
        "0" => *camera = Camera::fitting(&look.picture, view_size),
        _ => return None,
    }
    event.prevent_default();
    action
}
