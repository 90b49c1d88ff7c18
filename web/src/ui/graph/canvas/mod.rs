//! The graph's canvas and its minimap: where they look, when they are drawn, and how they keep step with another.

mod gestures;

use std::cell::RefCell;
use std::collections::BTreeMap;

use gestures::{distance, hit, place_in};
use gloo_events::{EventListener, EventListenerOptions};
use gloo_render::{AnimationFrame, request_animation_frame};
use wasm_bindgen::prelude::*;
use web_sys::{Element, HtmlCanvasElement, ResizeObserver};
use yew::html::Scope;
use yew::prelude::*;

use super::camera::{Camera, Point, head, middle};
use super::export::export;
use super::paint::{self, Look, Painter, Theme};
use super::pens::{CanvasPen, Pen};
use crate::session::Shared;
use crate::workspace::Action;

/// A press that moves less than this many pixels is a click.
const CLICK_SLOP: f64 = 4.0;
const ZOOM_STEP: f64 = 1.3;
const KEYS: &str = "The model's graph. Arrows pan, plus and minus zoom, and 0 fits. Shift with up or down follows the \
                    wires, and Enter opens a group. The Nodes panel has the same as a list.";

/// Where to look once a new picture has come.
#[derive(Clone, Copy, PartialEq)]
pub enum Focus {
    Start,
    Centre(usize),
    /// Keeps an item where it is.
    Hold(usize),
}

/// The canvases of the two sides.
#[derive(Clone, PartialEq)]
pub struct Pair(Shared<RefCell<[Option<Scope<GraphCanvas>>; 2]>>);

impl Default for Pair {
    fn default() -> Self {
        Self(RefCell::default().into())
    }
}

impl Pair {
    pub fn send(&self, side: usize, message: Message) {
        let canvas = self.0.borrow()[side].clone();
        canvas.into_iter().zip([message]).for_each(|(canvas, message)| canvas.send_message(message));
    }
}

#[derive(PartialEq, Properties)]
pub struct Props {
    pub side: usize,
    pub look: Look,
    pub focus: (usize, Focus),
    pub counterparts: Shared<Vec<u32>>,
    pub pair: Pair,
    pub act: Callback<Action>,
}

pub enum Message {
    Resized,
    Paint,
    Press(PointerEvent),
    Move(PointerEvent),
    Release(PointerEvent),
    DoubleClick(MouseEvent),
    Wheel(WheelEvent),
    Key(KeyboardEvent),
    Zoom(f64),
    Fit,
    Minimap(PointerEvent),
    /// How the other side's camera moved, and where it shows the counterpart of an item here.
    Follow([Camera; 2], Option<(usize, Point)>),
    /// A name, and whether to write SVG or else PNG.
    Export(String, bool),
}

#[derive(Default)]
pub struct GraphCanvas {
    canvas: NodeRef,
    minimap: NodeRef,
    viewport: NodeRef,
    size: Point,
    camera: Option<Camera>,
    /// `None` when the look has changed, and the minimap with it.
    theme: Option<Theme>,
    /// Where each pointer that is down was last.
    pointers: BTreeMap<i32, Point>,
    travelled: f64,
    /// The corners of the rectangle that is being dragged out.
    marquee: Option<[Point; 2]>,
    frame: Option<AnimationFrame>,
    _on_wheel: Option<EventListener>,
    observer: Option<(ResizeObserver, Closure<dyn Fn()>)>,
}

impl GraphCanvas {
    fn repaint(&mut self, ctx: &Context<Self>) {
        let link = ctx.link().clone();
        self.frame.get_or_insert_with(|| request_animation_frame(move |_| link.send_message(Message::Paint)));
    }

    fn paint(&mut self, look: &Look, camera: Camera) -> Option<()> {
        let canvas: HtmlCanvasElement = self.canvas.cast()?;
        let ratio = web_sys::window()?.device_pixel_ratio();
        if self.theme.is_none() {
            let theme = self.theme.insert(Theme::of(&canvas)?);
            let map: HtmlCanvasElement = self.minimap.cast()?;
            let size = [map.client_width(), map.client_height()].map(f64::from);
            paint::minimap(&mut CanvasPen::new(&map, size.map(|length| length * ratio), ratio)?, look, theme, size);
        }
        let mut pen = CanvasPen::new(&canvas, self.size.map(|length| length * ratio), camera.zoom * ratio)?;
        Painter { pen: &mut pen, look, theme: self.theme.as_ref()?, camera, size: self.size }.paint();
        if let Some([[x1, y1], [x2, y2]]) = self.marquee {
            pen.ink("#4c7de8", 0.25);
            pen.area([x1, y1, x2, y2].map(|edge| edge / camera.zoom), 0.0, None);
        }
        let view = camera.between([0.0; 2], self.size);
        let whole = look.picture.place(0);
        let [left, top, right, bottom] =
            [0, 1, 2, 3].map(|at| (view[at] / whole[2 + at % 2] * 100.0).clamp(0.0, 100.0));
        let style = format!("left:{left}%;top:{top}%;width:{}%;height:{}%", right - left, bottom - top);
        self.viewport.cast::<web_sys::HtmlElement>()?.style().set_css_text(&style);
        Some(())
    }

    /// The counterpart of the linked box that is nearest to the middle, and where that box is shown.
    fn anchor(&self, props: &Props, camera: Camera) -> Option<(usize, Point)> {
        let boxes = props.look.picture.boxes.seen(camera.between([0.0; 2], self.size), 200).found.into_iter();
        let linked = boxes.filter_map(|(_, own)| {
            Some((*props.counterparts.get(own.item as usize)? as usize, camera.to_view(head(own.rect))))
        });
        linked
            .filter(|own| own.0 > 0)
            .min_by(|a, b| distance(a.1, middle(self.size)).total_cmp(&distance(b.1, middle(self.size))))
    }
}

impl Component for GraphCanvas {
    type Message = Message;
    type Properties = Props;

    fn create(ctx: &Context<Self>) -> Self {
        ctx.props().pair.0.borrow_mut()[ctx.props().side] = Some(ctx.link().clone());
        Self::default()
    }

    fn rendered(&mut self, ctx: &Context<Self>, is_first: bool) {
        let Some(canvas) = self.canvas.cast::<HtmlCanvasElement>().filter(|_| is_first) else { return };
        let wheel = ctx.link().callback(Message::Wheel);
        let resized = ctx.link().callback(|()| Message::Resized);
        let target = canvas.clone();
        self._on_wheel = Some(EventListener::new_with_options(
            &canvas,
            "wheel",
            EventListenerOptions::enable_prevent_default(),
            move |event| {
                // The style sheet says when gestures are the graph's, and when the host page's.
                let style = web_sys::window().and_then(|own| own.get_computed_style(&target).ok()?);
                if style.is_some_and(|own| own.get_property_value("touch-action").is_ok_and(|own| own == "none")) {
                    event.prevent_default();
                    wheel.emit(event.clone().unchecked_into());
                }
            },
        ));
        let on_resize = Closure::<dyn Fn()>::new(move || resized.emit(()));
        self.observer =
            ResizeObserver::new(on_resize.as_ref().unchecked_ref()).ok().map(|observer| (observer, on_resize));
        self.observer.iter().for_each(|(observer, _)| observer.observe(&canvas));
    }

    fn destroy(&mut self, ctx: &Context<Self>) {
        self.observer.iter().for_each(|(observer, _)| observer.disconnect());
        ctx.props().pair.0.borrow_mut()[ctx.props().side] = None;
    }

    fn changed(&mut self, ctx: &Context<Self>, old: &Props) -> bool {
        let Props { look, focus, .. } = ctx.props();
        let size = self.size;
        if *focus != old.focus {
            self.camera = match (focus.1, self.camera) {
                (Focus::Centre(item), camera) => Some(Camera::placing(
                    head(look.picture.place(item)),
                    middle(size),
                    camera.map_or(1.0, |own| own.zoom.max(0.9)),
                )),
                (Focus::Hold(item), Some(camera)) => Some(Camera::placing(
                    head(look.picture.place(item)),
                    camera.to_view(head(old.look.picture.place(item))),
                    camera.zoom,
                )),
                _ => None,
            };
        }
        if *focus != old.focus || *look != old.look {
            self.theme = None;
            self.repaint(ctx);
        }
        false
    }

    fn update(&mut self, ctx: &Context<Self>, message: Message) -> bool {
        let props @ Props { side, look, act, .. } = ctx.props();
        if let (Message::Resized | Message::Paint, Some(canvas)) = (&message, self.canvas.cast::<Element>()) {
            let old = std::mem::replace(&mut self.size, [canvas.client_width(), canvas.client_height()].map(f64::from));
            self.camera.iter_mut().for_each(|camera| camera.pan([((self.size[0] - old[0]) / 2.0).round(), 0.0]));
            self.frame = None;
        }
        if self.size.contains(&0.0) {
            return false;
        }
        let before = *self.camera.get_or_insert_with(|| Camera::at_start(&look.picture, self.size));
        let mut camera = before;
        let leads = !matches!(message, Message::Follow(..));
        match message {
            Message::Resized | Message::Paint => _ = self.paint(look, camera),
            Message::Press(event) if event.button() == 0 => {
                let at = place_in(&self.canvas, &event);
                self.canvas.cast::<Element>().map(|canvas| canvas.set_pointer_capture(event.pointer_id()));
                self.travelled = if self.pointers.is_empty() { 0.0 } else { CLICK_SLOP };
                self.marquee = event.shift_key().then_some([at; 2]);
                self.pointers.insert(event.pointer_id(), at);
            }
            Message::Press(_) => {}
            Message::Move(event) => self.drag(&event, &mut camera),
            Message::Release(event) => {
                self.release(props, &event, camera).into_iter().for_each(|action| act.emit(action));
                self.repaint(ctx);
            }
            Message::DoubleClick(event) => {
                let group = hit(look, camera, place_in(&self.canvas, &event))
                    .filter(|(node, on_handle)| node.has_children > 0 && !on_handle);
                group.into_iter().for_each(|(node, _)| act.emit(Action::Toggle(*side, node.item as usize)));
            }
            Message::Wheel(event) => {
                let unit = if event.delta_mode() == WheelEvent::DOM_DELTA_PIXEL { 1.0 } else { 16.0 };
                if event.ctrl_key() || event.meta_key() {
                    camera.zoom_by(
                        (-(event.delta_y() * unit).clamp(-30.0, 30.0) / 100.0).exp(),
                        place_in(&self.canvas, &event),
                    );
                } else {
                    camera.pan([-event.delta_x() * unit, -event.delta_y() * unit]);
                }
            }
            Message::Key(event) => self.key(props, &event, &mut camera),
            Message::Zoom(factor) => camera.zoom_by(factor, middle(self.size)),
            Message::Fit => camera = Camera::fitting(&look.picture, self.size),
            Message::Minimap(event) => {
                let Some(map) = self.minimap.cast::<Element>().filter(|_| event.buttons() == 1) else { return false };
                map.set_pointer_capture(event.pointer_id()).ok();
                let at = place_in(&self.minimap, &event);
                let size = [map.client_width(), map.client_height()];
                let whole = look.picture.place(0);
                let point =
                    [0, 1].map(|axis| (at[axis] / f64::from(size[axis])).clamp(0.0, 1.0) * f64::from(whole[2 + axis]));
                camera = Camera::placing(point, middle(self.size), camera.zoom);
            }
            Message::Follow(moves, anchor) => {
                camera.copy(moves);
                // It glides along, and jumps only once the two have drifted apart.
                let anchor = anchor.map(|(item, at)| (head(look.picture.place(item)), at));
                if let Some((point, at)) =
                    anchor.filter(|&(point, at)| distance(camera.to_view(point), at) > self.size[1] / 4.0)
                {
                    camera = Camera::placing(point, at, camera.zoom);
                }
            }
            Message::Export(name, is_svg) => _ = self.theme.as_ref().map(|theme| export(look, theme, &name, is_svg)),
        }
        if camera != before || self.marquee.is_some() {
            self.camera = Some(camera);
            self.repaint(ctx);
        }
        if leads && camera != before && !props.counterparts.is_empty() {
            props.pair.send(1 - side, Message::Follow([before, camera], self.anchor(props, camera)));
        }
        false
    }

    fn view(&self, ctx: &Context<Self>) -> Html {
        let link = ctx.link();
        html! {
            <>
                <canvas class="graph" ref={self.canvas.clone()} tabindex="0" role="application" aria-label={KEYS}
                    onpointerdown={link.callback(Message::Press)} onpointermove={link.callback(Message::Move)}
                    onpointerup={link.callback(Message::Release)} onpointercancel={link.callback(Message::Release)}
                    ondblclick={link.callback(Message::DoubleClick)} onkeydown={link.callback(Message::Key)} />
                <div class="minimap card" aria-hidden="true">
                    <canvas ref={self.minimap.clone()} onpointerdown={link.callback(Message::Minimap)}
                        onpointermove={link.callback(Message::Minimap)} />
                    <i ref={self.viewport.clone()} />
                </div>
                <div class="zoom">
                    <button aria-label="Zoom in" onclick={link.callback(|_| Message::Zoom(ZOOM_STEP))}>{"+"}</button>
                    <button aria-label="Zoom out" onclick={link.callback(|_| Message::Zoom(1.0 / ZOOM_STEP))}>
                        {"−"}
                    </button>
                    <button onclick={link.callback(|_| Message::Fit)}>{"Fit"}</button>
                </div>
            </>
        }
    }
}
