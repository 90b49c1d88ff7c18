//! The handle between the graph and the side panel. It sets the panel's width, or its height where it lies below.

use web_sys::{Element, HtmlElement};
use yew::prelude::*;

/// The panel's share of the workspace stays within these percentages.
const LEAST_SHARE: f64 = 20.0;
const MOST_SHARE: f64 = 80.0;
/// How many percent an arrow key moves the handle.
const KEY_STEP: f64 = 3.0;

#[derive(PartialEq, Properties)]
pub struct Props {
    pub workspace: NodeRef,
}

/// The handle, with the workspace that it divides.
struct Divider {
    handle: Element,
    workspace: HtmlElement,
}

impl Divider {
    fn of(handle: &NodeRef, workspace: &NodeRef) -> Option<Self> {
        Some(Self { handle: handle.cast()?, workspace: workspace.cast()? })
    }

    fn is_panel_below(&self) -> bool {
        self.handle.client_width() > self.handle.client_height()
    }

    /// The percentage of the workspace that lies beyond a place in the window.
    fn share_beyond(&self, x: f64, y: f64) -> f64 {
        let bounds = self.workspace.get_bounding_client_rect();
        if self.is_panel_below() {
            100.0 * (bounds.bottom() - y) / bounds.height()
        } else {
            100.0 * (bounds.right() - x) / bounds.width()
        }
    }

    fn share(&self) -> f64 {
        let bounds = self.handle.get_bounding_client_rect();
        self.share_beyond(bounds.left() + bounds.width() / 2.0, bounds.top() + bounds.height() / 2.0)
    }

    /// This goes around the virtual DOM, so that a drag renders nothing.
    fn set_share(&self, share: f64) {
        let property = if self.is_panel_below() { "--panel-height" } else { "--panel-width" };
        self.workspace.style().set_property(property, &format!("{}%", share.clamp(LEAST_SHARE, MOST_SHARE))).ok();
        self.announce();
    }

    fn announce(&self) {
        self.handle.set_attribute("aria-valuenow", &(self.share().round() as i32).to_string()).ok();
    }
}

#[component]
pub fn Resizer(Props { workspace }: &Props) -> Html {
    let handle = use_node_ref();
    let divider = {
        let handle = handle.clone();
        let workspace = workspace.clone();
        move || Divider::of(&handle, &workspace)
    };
    let onpointerdown = {
        let divider = divider.clone();
        move |event: PointerEvent| {
            if let Some(divider) = divider() {
                divider.handle.set_pointer_capture(event.pointer_id()).ok();
            }
        }
    };
    let onpointermove = {
        let divider = divider.clone();
        move |event: PointerEvent| {
            if let Some(divider) = divider().filter(|divider| divider.handle.has_pointer_capture(event.pointer_id())) {
                divider.set_share(divider.share_beyond(event.client_x().into(), event.client_y().into()));
            }
        }
    };
    let onfocus = {
        let divider = divider.clone();
        move |_| {
            if let Some(divider) = divider() {
                divider.announce();
            }
        }
    };
    let onkeydown = move |event: KeyboardEvent| {
        let step = match event.key().as_str() {
            "ArrowLeft" | "ArrowUp" => KEY_STEP,
            "ArrowRight" | "ArrowDown" => -KEY_STEP,
            _ => return,
        };
        event.prevent_default();
        if let Some(divider) = divider() {
            divider.set_share(divider.share() + step);
        }
    };
    html! {
        <div class="resizer" ref={handle} role="separator" tabindex="0" aria-label="Size of the side panel"
            aria-valuenow="30" {onpointerdown} {onpointermove} {onfocus} {onkeydown} />
    }
}
