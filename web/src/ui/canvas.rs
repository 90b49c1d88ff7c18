//! The graph's canvas: panning, zooming and picking. Drawing happens outside the virtual DOM.

use std::rc::Rc;

use gloo_events::{EventListener, EventListenerOptions};
use tensorlathe_core::view::Picture;
use wasm_bindgen::prelude::*;
use web_sys::{HtmlCanvasElement, ResizeObserver};
use yew::prelude::*;

use crate::paint::{Camera, paint};

/// A press that moves less than this many pixels is a click.
const CLICK_SLOP: f64 = 4.0;
const KEY_STEP: f64 = 80.0;
const ZOOM_STEP: f64 = 1.3;

#[derive(Clone, Copy, PartialEq)]
pub struct Selection {
    pub index: usize,
    /// Whether to bring the box to the middle of the view.
    reveal: bool,
}

impl Selection {
    pub fn revealing(index: usize) -> Self {
        Self { index, reveal: true }
    }
}

#[derive(Properties)]
pub struct Props {
    pub picture: Rc<Picture>,
    pub selection: Option<Selection>,
    pub on_select: Callback<Option<Selection>>,
}

impl PartialEq for Props {
    fn eq(&self, other: &Self) -> bool {
        Rc::ptr_eq(&self.picture, &other.picture) && self.selection == other.selection
    }
}

pub enum Message {
    Repaint,
    Press(PointerEvent),
    Move(PointerEvent),
    Release(PointerEvent),
    Wheel(WheelEvent),
    Key(KeyboardEvent),
    Zoom(f64),
    Fit,
}

#[derive(Default)]
pub struct GraphCanvas {
    canvas: NodeRef,
    camera: Option<Camera>,
    /// While a pointer is down: where it was last, and how far it has travelled.
    drag: Option<([f64; 2], f64)>,
    listeners: Vec<EventListener>,
    observer: Option<(ResizeObserver, Closure<dyn Fn()>)>,
}

impl Component for GraphCanvas {
    type Message = Message;
    type Properties = Props;

    fn create(_: &Context<Self>) -> Self {
        Self::default()
    }

    fn rendered(&mut self, ctx: &Context<Self>, is_first: bool) {
        let Some(canvas) = self.canvas.cast::<HtmlCanvasElement>().filter(|_| is_first) else { return };
        let (wheel, repaint) = (ctx.link().callback(Message::Wheel), ctx.link().callback(|()| Message::Repaint));
        self.listeners.push(EventListener::new_with_options(
            &canvas,
            "wheel",
            EventListenerOptions::enable_prevent_default(),
            move |event| {
                event.prevent_default();
                wheel.emit(event.clone().unchecked_into());
            },
        ));
        if let Some(theme) =
            web_sys::window().and_then(|window| window.match_media("(prefers-color-scheme: dark)").ok()?)
        {
            let repaint = repaint.clone();
            self.listeners.push(EventListener::new(&theme, "change", move |_| repaint.emit(())));
        }
        let on_resize = Closure::<dyn Fn()>::new(move || repaint.emit(()));
        self.observer =
            ResizeObserver::new(on_resize.as_ref().unchecked_ref()).ok().map(|observer| (observer, on_resize));
        self.observer.iter().for_each(|(observer, _)| observer.observe(&canvas));
    }

    fn destroy(&mut self, _: &Context<Self>) {
        self.observer.iter().for_each(|(observer, _)| observer.disconnect());
    }

    fn changed(&mut self, ctx: &Context<Self>, old: &Props) -> bool {
        let revealed = ctx.props().selection.filter(|selection| selection.reveal && Some(*selection) != old.selection);
        let node = revealed.and_then(|selection| ctx.props().picture.boxes.get(selection.index));
        if let (Some(node), Some(camera), Some(canvas)) = (node, &mut self.camera, self.canvas.cast()) {
            let [left, top, width, height] = node.frame.map(f64::from);
            *camera =
                Camera::looking_at([left + width / 2.0, top + height / 2.0], camera.zoom.max(0.9), size_of(&canvas));
        }
        ctx.link().send_message(Message::Repaint);
        false
    }

    fn update(&mut self, ctx: &Context<Self>, message: Message) -> bool {
        let Some(canvas) = self.canvas.cast::<HtmlCanvasElement>() else { return false };
        let (Props { picture, selection, on_select }, size) = (ctx.props(), size_of(&canvas));
        if size.contains(&0.0) {
            return false;
        }
        let camera = self.camera.get_or_insert_with(|| Camera::at_start(picture, size));
        let (bounds, middle) = (canvas.get_bounding_client_rect(), size.map(|length| length / 2.0));
        let place = |event: &MouseEvent| {
            [f64::from(event.client_x()) - bounds.left(), f64::from(event.client_y()) - bounds.top()]
        };
        match message {
            Message::Repaint => {}
            Message::Press(event) => {
                canvas.set_pointer_capture(event.pointer_id()).ok();
                self.drag = Some((place(&event), 0.0));
            }
            Message::Move(event) => {
                let (Some((last, travelled)), now) = (self.drag, place(&event)) else { return false };
                let step = [now[0] - last[0], now[1] - last[1]];
                camera.pan(step);
                self.drag = Some((now, travelled + step[0].hypot(step[1])));
            }
            Message::Release(event) if self.drag.take().is_some_and(|(_, travelled)| travelled < CLICK_SLOP) => {
                let [x, y] = camera.to_picture(place(&event)).map(|at| at as f32);
                let is_hit = |[left, top, width, height]: [f32; 4]| {
                    (left..left + width).contains(&x) && (top..top + height).contains(&y)
                };
                on_select.emit(
                    picture
                        .boxes
                        .iter()
                        .position(|node| is_hit(node.frame))
                        .map(|index| Selection { index, reveal: false }),
                );
            }
            Message::Release(_) => {}
            Message::Wheel(event) => {
                let unit = if event.delta_mode() == WheelEvent::DOM_DELTA_PIXEL { 1.0 } else { 16.0 };
                if event.ctrl_key() || event.meta_key() {
                    camera.zoom_by((-(event.delta_y() * unit).clamp(-30.0, 30.0) / 100.0).exp(), place(&event));
                } else {
                    camera.pan([-event.delta_x() * unit, -event.delta_y() * unit]);
                }
            }
            Message::Key(event) => {
                match event.key().as_str() {
                    "ArrowLeft" => camera.pan([KEY_STEP, 0.0]),
                    "ArrowRight" => camera.pan([-KEY_STEP, 0.0]),
                    "ArrowUp" => camera.pan([0.0, KEY_STEP]),
                    "ArrowDown" => camera.pan([0.0, -KEY_STEP]),
                    "+" | "=" if !event.ctrl_key() => camera.zoom_by(ZOOM_STEP, middle),
                    "-" if !event.ctrl_key() => camera.zoom_by(1.0 / ZOOM_STEP, middle),
                    "Escape" => on_select.emit(None),
                    _ => return false,
                }
                event.prevent_default();
            }
            Message::Zoom(factor) => camera.zoom_by(factor, middle),
            Message::Fit => *camera = Camera::fitting(picture, size),
        }
        paint(&canvas, size, picture, camera, selection.map(|selection| selection.index));
        false
    }

    fn view(&self, ctx: &Context<Self>) -> Html {
        let link = ctx.link();
        html! {
            <>
                <canvas ref={self.canvas.clone()} tabindex="0" role="img" aria-label="The model's graph"
                    onpointerdown={link.callback(Message::Press)} onpointermove={link.callback(Message::Move)}
                    onpointerup={link.callback(Message::Release)} onkeydown={link.callback(Message::Key)} />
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

fn size_of(canvas: &HtmlCanvasElement) -> [f64; 2] {
    [canvas.client_width(), canvas.client_height()].map(f64::from)
}
