//! The graph's canvas and its minimap: where they look, when they are drawn, and how they keep step with another.

use std::cell::RefCell;

use gloo_events::{EventListener, EventListenerOptions};
use gloo_render::{AnimationFrame, request_animation_frame};
use tensorlathe_view::meet;
use wasm_bindgen::prelude::*;
use web_sys::{Element, HtmlCanvasElement, HtmlElement, ResizeObserver};
use yew::html::Scope;
use yew::prelude::*;

use super::camera::{Camera, Point, distance, head, middle, shares_of, size_of};
use super::export::export;
use super::gestures::{self, Pointers, ZOOM_STEP, place_in};
use super::hit::label_at;
use super::look::{Look, Theme};
use super::paint::{Painter, paint_minimap};
use super::pens::{CanvasPen, Pen};
use crate::bridge::{Counted, Shared};
use crate::state::{Action, PictureFormat};

const LABEL: &str = "The model's graph. Arrows pan, plus and minus zoom, and 0 fits. Shift with up or down follows the \
                     wires, and Enter opens a group. The Nodes panel has the same as a list.";
const MARQUEE_COLOUR: &str = "#4c7de8";
/// How many pixels above or below the pointer a tooltip lies.
const TIP_GAP: f64 = 16.0;
/// An item that is centred is shown at this zoom at least.
const LEAST_CENTRING_ZOOM: f64 = 0.9;
/// The anchor that the other side follows is chosen among at most this many boxes.
const MOST_ANCHOR_CANDIDATES: usize = 200;

/// Where to look once a new picture has come.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Focus {
    #[default]
    Start,
    Centre(usize),
    /// Keeps an item where it is.
    Hold(usize),
}

/// The canvases of the two sides. They are sent messages directly, so that a pan does not render the workspace.
#[derive(Clone, PartialEq)]
pub struct Canvases(Shared<RefCell<[Option<Scope<GraphCanvas>>; 2]>>);

impl Default for Canvases {
    fn default() -> Self {
        Self(RefCell::default().into())
    }
}

impl Canvases {
    /// Saves one side's picture under `name`, with the format's extension.
    pub fn export(&self, side: usize, name: String, format: PictureFormat) {
        self.send(side, Message::Export { name, format });
    }

    fn register(&self, side: usize, canvas: Option<Scope<GraphCanvas>>) {
        self.0.borrow_mut()[side] = canvas;
    }

    fn send(&self, side: usize, message: Message) {
        let canvas = self.0.borrow()[side].clone();
        if let Some(canvas) = canvas {
            canvas.send_message(message);
        }
    }
}

#[derive(PartialEq, Properties)]
pub struct Props {
    pub side: usize,
    pub look: Look,
    pub focus: Counted<Focus>,
    /// Each item's counterpart on the other side, or 0.
    pub counterparts: Shared<Vec<u32>>,
    pub canvases: Canvases,
    pub act: Callback<Action>,
}

pub enum Message {
    Resized,
    Paint,
    Press(PointerEvent),
    Move(PointerEvent),
    Release(PointerEvent),
    Leave,
    DoubleClick(MouseEvent),
    Wheel(WheelEvent),
    Key(KeyboardEvent),
    Zoom(f64),
    Fit,
    PointAtMinimap(PointerEvent),
    /// The other side's camera has moved.
    Follow {
        before: Camera,
        after: Camera,
        anchor: Option<Anchor>,
    },
    Export {
        name: String,
        format: PictureFormat,
    },
}

/// An item of the side that follows, and the place at which the side that leads shows its counterpart.
pub struct Anchor {
    item: usize,
    place: Point,
}

/// It is rendered once. After that it only paints, so `update` and `changed` never ask for a render.
#[derive(Default)]
pub struct GraphCanvas {
    canvas: NodeRef,
    minimap: NodeRef,
    /// The outline on the minimap of what is in view.
    viewport: NodeRef,
    tip: NodeRef,
    size: Point,
    /// `None` stands for the start of the graph, which depends on the canvas's size.
    camera: Option<Camera>,
    /// `None` when the look has changed, and the minimap with it.
    theme: Option<Theme>,
    pointers: Pointers,
    /// The frame in which it will next be painted.
    next_frame: Option<AnimationFrame>,
    _wheel_listener: Option<EventListener>,
    resize_observer: Option<(ResizeObserver, Closure<dyn Fn()>)>,
}

fn client_size(element: &Element) -> Point {
    [element.client_width(), element.client_height()].map(f64::from)
}

/// The style sheet says when gestures are the graph's, and when the host page's.
fn takes_gestures(canvas: &Element) -> bool {
    let Some(Ok(Some(style))) = web_sys::window().map(|window| window.get_computed_style(canvas)) else { return false };
    style.get_property_value("touch-action").is_ok_and(|touch_action| touch_action == "none")
}

impl GraphCanvas {
    /// The listener is added by hand, since one that keeps the page from scrolling must not be passive.
    fn listen_to_wheel(&mut self, ctx: &Context<Self>, canvas: &HtmlCanvasElement) {
        let link = ctx.link().clone();
        let target = canvas.clone();
        let on_wheel = move |event: &Event| {
            if takes_gestures(&target) {
                event.prevent_default();
                link.send_message(Message::Wheel(event.clone().unchecked_into()));
            }
        };
        let options = EventListenerOptions::enable_prevent_default();
        self._wheel_listener = Some(EventListener::new_with_options(canvas, "wheel", options, on_wheel));
    }

    fn observe_size(&mut self, ctx: &Context<Self>, canvas: &HtmlCanvasElement) {
        let link = ctx.link().clone();
        let on_resize = Closure::<dyn Fn()>::new(move || link.send_message(Message::Resized));
        if let Ok(observer) = ResizeObserver::new(on_resize.as_ref().unchecked_ref()) {
            observer.observe(canvas);
            self.resize_observer = Some((observer, on_resize));
        }
    }

    /// Takes the canvas's present size. The top left stays put, unless that would push the selection out of view.
    fn resize(&mut self, canvas: &Element, look: &Look) {
        let old_size = std::mem::replace(&mut self.size, client_size(canvas));
        if old_size != self.size
            && !self.size.contains(&0.0)
            && let Some(camera) = &mut self.camera
            && let Some(&item) = look.selected.first()
            && meet(look.picture.place(item), camera.between([0.0; 2], old_size))
        {
            camera.bring_into_view(look.picture.place(item), self.size);
        }
    }

    /// Shows the full form of the label at a place, or with no place or no label, nothing.
    fn show_tip(&self, look: &Look, camera: Camera, place: Option<Point>) -> Option<()> {
        let tip: HtmlElement = self.tip.cast()?;
        let label = place.and_then(|place| label_at(&look.picture, camera, place));
        if tip.hidden() != label.is_none() {
            tip.set_hidden(label.is_none());
        }
        tip.set_text_content(Some(look.picture.text(label?.full_text)));
        // It reaches towards the middle of the view, so that it stays within.
        let [x, y] = place?;
        let [width, height] = self.size;
        let (across, x) = if x < width / 2.0 { ("left", x) } else { ("right", width - x) };
        let (down, y) = if y < height / 2.0 { ("top", y) } else { ("bottom", height - y) };
        tip.style().set_css_text(&format!("{across}:{x}px;{down}:{}px", y + TIP_GAP));
        Some(())
    }

    fn request_paint(&mut self, ctx: &Context<Self>) {
        let link = ctx.link().clone();
        self.next_frame.get_or_insert_with(|| request_animation_frame(move |_| link.send_message(Message::Paint)));
    }

    /// Gives `None` if the browser lacks something to paint on.
    fn paint(&mut self, look: &Look, camera: Camera) -> Option<()> {
        let canvas: HtmlCanvasElement = self.canvas.cast()?;
        let pixel_ratio = web_sys::window()?.device_pixel_ratio();
        let device_pixels = |size: Point| size.map(|length| length * pixel_ratio);
        if self.theme.is_none() {
            let theme = self.theme.insert(Theme::of(&canvas)?);
            let minimap: HtmlCanvasElement = self.minimap.cast()?;
            let size = client_size(&minimap);
            paint_minimap(&mut CanvasPen::new(&minimap, device_pixels(size), pixel_ratio)?, look, theme, size);
        }
        let mut pen = CanvasPen::new(&canvas, device_pixels(self.size), camera.zoom * pixel_ratio)?;
        Painter { pen: &mut pen, look, theme: self.theme.as_ref()?, camera, size: self.size }.paint();
        if let Some([[x1, y1], [x2, y2]]) = self.pointers.marquee {
            pen.ink(MARQUEE_COLOUR, 0.25);
            pen.fill([x1, y1, x2, y2].map(|edge| edge / camera.zoom), 0.0);
        }
        // What the tooltip was about may have moved.
        self.show_tip(look, camera, None);
        self.move_viewport(look, camera)
    }

    fn move_viewport(&self, look: &Look, camera: Camera) -> Option<()> {
        let shares = shares_of(&look.picture, camera.between([0.0; 2], self.size));
        let [left, top, right, bottom] = shares.map(|share| (share * 100.0).clamp(0.0, 100.0));
        let style = format!("left:{left}%;top:{top}%;width:{}%;height:{}%", right - left, bottom - top);
        self.viewport.cast::<HtmlElement>()?.style().set_css_text(&style);
        Some(())
    }

    /// Centres the point of the picture that a pointer is on in the minimap, while its main button is down.
    fn point_at_minimap(&self, event: &PointerEvent, look: &Look, camera: &mut Camera) {
        let Some(minimap) = self.minimap.cast::<Element>() else { return };
        if event.buttons() != 1 {
            return;
        }
        minimap.set_pointer_capture(event.pointer_id()).ok();
        let place = place_in(&self.minimap, event);
        let minimap_size = client_size(&minimap);
        let picture_size = size_of(&look.picture);
        let point = [0, 1].map(|axis| (place[axis] / minimap_size[axis]).clamp(0.0, 1.0) * picture_size[axis]);
        *camera = Camera::placing(point, middle(self.size), camera.zoom);
    }

    /// Of the boxes in view that have a counterpart, the one that is nearest to the middle.
    fn anchor(&self, props: &Props, camera: Camera) -> Option<Anchor> {
        let in_view = camera.between([0.0; 2], self.size);
        let boxes = props.look.picture.boxes.seen(in_view, MOST_ANCHOR_CANDIDATES).found;
        let anchors = boxes.into_iter().filter_map(|(_, node)| {
            let counterpart = *props.counterparts.get(node.item as usize)? as usize;
            (counterpart > 0).then(|| Anchor { item: counterpart, place: camera.to_view(head(node.rect)) })
        });
        let from_middle = |anchor: &Anchor| distance(anchor.place, middle(self.size));
        anchors.min_by(|first, second| from_middle(first).total_cmp(&from_middle(second)))
    }

    /// A side that follows glides along, and jumps only once the two have drifted a quarter of the view apart.
    fn catch_up(&self, anchor: Anchor, look: &Look, camera: &mut Camera) {
        let point = head(look.picture.place(anchor.item));
        let [_, height] = self.size;
        if distance(camera.to_view(point), anchor.place) > height / 4.0 {
            *camera = Camera::placing(point, anchor.place, camera.zoom);
        }
    }

    fn camera_for(&self, focus: Focus, look: &Look, old_look: &Look) -> Option<Camera> {
        match focus {
            Focus::Start => None,
            Focus::Centre(item) => {
                let zoom = self.camera.map_or(1.0, |camera| camera.zoom.max(LEAST_CENTRING_ZOOM));
                Some(Camera::placing(head(look.picture.place(item)), middle(self.size), zoom))
            }
            Focus::Hold(item) => {
                let camera = self.camera?;
                let old_place = camera.to_view(head(old_look.picture.place(item)));
                Some(Camera::placing(head(look.picture.place(item)), old_place, camera.zoom))
            }
        }
    }

    /// Moves `camera` as the message says, and gives the action that it asks for, if any.
    fn handle(&mut self, ctx: &Context<Self>, message: Message, camera: &mut Camera) -> Option<Action> {
        let &Props { side, ref look, .. } = ctx.props();
        match message {
            Message::Resized | Message::Paint => _ = self.paint(look, *camera),
            Message::Press(event) if event.button() != 0 => {}
            Message::Press(event) => {
                if let Some(canvas) = self.canvas.cast::<Element>() {
                    canvas.set_pointer_capture(event.pointer_id()).ok();
                }
                self.pointers.press(&event, place_in(&self.canvas, &event));
            }
            Message::Move(event) if self.pointers.are_up() => {
                self.show_tip(look, *camera, Some(place_in(&self.canvas, &event)));
            }
            Message::Move(event) => self.pointers.drag(&event, place_in(&self.canvas, &event), camera),
            Message::Leave => _ = self.show_tip(look, *camera, None),
            Message::Release(event) => {
                self.request_paint(ctx);
                return self.pointers.release(&event, side, look, *camera);
            }
            Message::DoubleClick(event) => {
                return gestures::double_click(place_in(&self.canvas, &event), side, &look.picture, *camera);
            }
            Message::Wheel(event) => gestures::turn_wheel(&event, place_in(&self.canvas, &event), camera),
            Message::Key(event) => return gestures::press_key(&event, side, look, self.size, camera),
            Message::Zoom(factor) => camera.zoom_by(factor, middle(self.size)),
            Message::Fit => *camera = Camera::fitting(&look.picture, self.size),
            Message::PointAtMinimap(event) => self.point_at_minimap(&event, look, camera),
            Message::Follow { before, after, anchor } => {
                camera.follow(before, after);
                self.catch_up(anchor?, look, camera);
            }
            Message::Export { name, format } => export(look, self.theme.as_ref()?, &name, format),
        }
        None
    }
}

impl Component for GraphCanvas {
    type Message = Message;
    type Properties = Props;

    fn create(ctx: &Context<Self>) -> Self {
        ctx.props().canvases.register(ctx.props().side, Some(ctx.link().clone()));
        Self::default()
    }

    fn rendered(&mut self, ctx: &Context<Self>, is_first_render: bool) {
        if is_first_render && let Some(canvas) = self.canvas.cast::<HtmlCanvasElement>() {
            self.listen_to_wheel(ctx, &canvas);
            self.observe_size(ctx, &canvas);
        }
    }

    fn destroy(&mut self, ctx: &Context<Self>) {
        if let Some((observer, _)) = &self.resize_observer {
            observer.disconnect();
        }
        ctx.props().canvases.register(ctx.props().side, None);
    }

    fn changed(&mut self, ctx: &Context<Self>, old: &Props) -> bool {
        let Props { look, focus, .. } = ctx.props();
        if *focus != old.focus {
            self.camera = self.camera_for(focus.value, look, &old.look);
        }
        if *focus != old.focus || *look != old.look {
            self.theme = None;
            self.request_paint(ctx);
        }
        false
    }

    fn update(&mut self, ctx: &Context<Self>, message: Message) -> bool {
        let props = ctx.props();
        if matches!(message, Message::Resized | Message::Paint)
            && let Some(canvas) = self.canvas.cast::<Element>()
        {
            self.resize(&canvas, &props.look);
            self.next_frame = None;
        }
        if self.size.contains(&0.0) {
            return false;
        }

        let is_following = matches!(message, Message::Follow { .. });
        let before = *self.camera.get_or_insert_with(|| Camera::at_start(&props.look.picture, self.size));
        let mut after = before;
        if let Some(action) = self.handle(ctx, message, &mut after) {
            props.act.emit(action);
        }

        let has_moved = after != before;
        if has_moved || self.pointers.marquee.is_some() {
            self.camera = Some(after);
            self.request_paint(ctx);
        }
        if has_moved && !is_following && !props.counterparts.is_empty() {
            let other_side = 1 - props.side;
            props.canvases.send(other_side, Message::Follow { before, after, anchor: self.anchor(props, after) });
        }
        false
    }

    fn view(&self, ctx: &Context<Self>) -> Html {
        let link = ctx.link();
        html! {
            <>
                <canvas class="graph" ref={self.canvas.clone()} tabindex="0" role="application" aria-label={LABEL}
                    onpointerdown={link.callback(Message::Press)} onpointermove={link.callback(Message::Move)}
                    onpointerup={link.callback(Message::Release)} onpointercancel={link.callback(Message::Release)}
                    ondblclick={link.callback(Message::DoubleClick)} onkeydown={link.callback(Message::Key)}
                    onpointerleave={link.callback(|_| Message::Leave)} />
                <p class="tip card" role="tooltip" hidden=true ref={self.tip.clone()} />
                <div class="minimap card" aria-hidden="true">
                    <canvas ref={self.minimap.clone()} onpointerdown={link.callback(Message::PointAtMinimap)}
                        onpointermove={link.callback(Message::PointAtMinimap)} />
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
