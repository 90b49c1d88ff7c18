//! What pointers and keys do on the canvas.

use tensorlathe_view::{Curve, HEADER_HEIGHT, NodeBox};
use web_sys::Element;
use yew::prelude::*;

use super::{CLICK_SLOP, GraphCanvas, Props, ZOOM_STEP};
use crate::graph::camera::{Camera, Point, middle};
use crate::graph::paint::{HANDLE, Look};
use crate::workspace::Action;

const KEY_STEP: f64 = 80.0;
/// How many pixels from a wire a click still hits it.
const REACH: f64 = 7.0;

pub fn place_in(element: &NodeRef, event: &MouseEvent) -> Point {
    let Some(bounds) = element.cast::<Element>().map(|own| own.get_bounding_client_rect()) else { return [0.0; 2] };
    [f64::from(event.client_x()) - bounds.left(), f64::from(event.client_y()) - bounds.top()]
}

pub fn distance(a: Point, b: Point) -> f64 {
    (a[0] - b[0]).hypot(a[1] - b[1])
}

/// The box at a place, or the open group whose header is there; and whether the place is on its handle.
pub fn hit(look: &Look, camera: Camera, at: Point) -> Option<(NodeBox, bool)> {
    let spot @ [x, y, ..] = camera.between(at.map(|own| own - 1.0), at.map(|own| own + 1.0));
    let frames =
        look.picture.frames.seen(spot, usize::MAX).found.into_iter().filter(|(rect, _)| y < rect[1] + HEADER_HEIGHT);
    let (rect, node) = look.picture.boxes.seen(spot, usize::MAX).found.into_iter().chain(frames).next()?;
    Some((*node, node.has_children > 0 && x < rect[0] + HANDLE && y < rect[1] + HEADER_HEIGHT))
}

/// The flow of the nearest wire within reach of a place.
fn wire_at(look: &Look, camera: Camera, at: Point) -> Option<usize> {
    let near =
        look.picture.curves.seen(camera.between(at.map(|own| own - REACH), at.map(|own| own + REACH)), usize::MAX);
    let gap = |Curve { ends: [x1, y1, x2, y2], bends, .. }: &Curve| {
        let point = |step: u8| {
            let t = f32::from(step) / 32.0;
            let u = 1.0 - f32::from(step) / 32.0;
            let along =
                |[a, b, c, d]: [f32; 4]| f64::from(u * u * (u * a + 3.0 * t * b) + t * t * (3.0 * u * c + t * d));
            camera.to_view([along([*x1, *x1, *x2, *x2]), along([*y1, y1 + bends[0], y2 + bends[1], *y2])])
        };
        let to_piece = |[a, b]: [Point; 2]| {
            let share =
                ((at[0] - a[0]) * (b[0] - a[0]) + (at[1] - a[1]) * (b[1] - a[1])) / distance(a, b).powi(2).max(1e-9);
            distance(at, [0, 1].map(|axis| a[axis] + (b[axis] - a[axis]) * share.clamp(0.0, 1.0)))
        };
        (0..32).map(|step| to_piece([point(step), point(step + 1)])).fold(f64::MAX, f64::min)
    };
    let gaps = near.found.into_iter().map(|(_, own)| (gap(own), own.flow as usize));
    gaps.filter(|own| own.0 <= REACH).min_by(|a, b| a.0.total_cmp(&b.0)).map(|own| own.1)
}

impl GraphCanvas {
    pub(super) fn drag(&mut self, event: &PointerEvent, camera: &mut Camera) {
        let now = place_in(&self.canvas, event);
        let Some(last) = self.pointers.get_mut(&event.pointer_id()).map(|own| std::mem::replace(own, now)) else {
            return;
        };
        self.travelled += distance(now, last);
        match (&mut self.marquee, self.pointers.iter().find(|(id, _)| **id != event.pointer_id())) {
            (Some(corners), _) => corners[1] = now,
            // Of two fingers, the other one stays on its spot.
            (_, Some((_, &other))) => {
                let factor = distance(now, other).max(1.0) / distance(last, other).max(1.0);
                camera.zoom_by(factor, other);
                camera.pan([0, 1].map(|axis| (now[axis] - other[axis] - (last[axis] - other[axis]) * factor) / 2.0));
            }
            _ => camera.pan([now[0] - last[0], now[1] - last[1]]),
        }
    }

    pub(super) fn release(&mut self, props: &Props, event: &PointerEvent, camera: Camera) -> Option<Action> {
        let at = self.pointers.remove(&event.pointer_id())?;
        let marquee = self.marquee.take();
        let Props { side, look, .. } = props;
        let mut selected = if event.shift_key() { look.selected.clone() } else { Default::default() };
        match (marquee, hit(look, camera, at)) {
            (Some([a, b]), _) if self.travelled >= CLICK_SLOP => {
                selected.extend(
                    look.picture
                        .boxes
                        .seen(camera.between(a, b), usize::MAX)
                        .found
                        .iter()
                        .map(|(_, own)| own.item as usize),
                );
            }
            _ if self.travelled >= CLICK_SLOP || event.type_() == "pointercancel" => return None,
            (_, Some((node, true))) => return Some(Action::Toggle(*side, node.item as usize)),
            (_, Some((node, _))) => _ = selected.remove(&(node.item as usize)) || selected.insert(node.item as usize),
            (None, None) if let Some(flow) = wire_at(look, camera, at) => return Some(Action::Wire(*side, flow)),
            (_, None) => {}
        }
        Some(Action::Select(*side, selected.into_iter().collect()))
    }

    pub(super) fn key(&self, Props { side, look, act, .. }: &Props, event: &KeyboardEvent, camera: &mut Camera) {
        match (event.key().as_str(), look.selected.first()) {
            _ if event.ctrl_key() || event.meta_key() || event.alt_key() => return,
            (key @ ("ArrowUp" | "ArrowDown"), _) if event.shift_key() => {
                act.emit(Action::Walk(*side, key == "ArrowDown"))
            }
            ("ArrowLeft", _) => camera.pan([KEY_STEP, 0.0]),
            ("ArrowRight", _) => camera.pan([-KEY_STEP, 0.0]),
            ("ArrowUp", _) => camera.pan([0.0, KEY_STEP]),
            ("ArrowDown", _) => camera.pan([0.0, -KEY_STEP]),
            ("PageUp", _) => camera.pan([0.0, 0.9 * self.size[1]]),
            ("PageDown", _) => camera.pan([0.0, -0.9 * self.size[1]]),
            ("Home", _) => *camera = Camera::at_start(&look.picture, self.size),
            ("+" | "=", _) => camera.zoom_by(ZOOM_STEP, middle(self.size)),
            ("-", _) => camera.zoom_by(1.0 / ZOOM_STEP, middle(self.size)),
            ("0", _) => *camera = Camera::fitting(&look.picture, self.size),
            ("Enter", Some(&item)) => act.emit(Action::Toggle(*side, item)),
            ("Escape", _) => act.emit(Action::Select(*side, vec![])),
            _ => return,
        }
        event.prevent_default();
    }
}
