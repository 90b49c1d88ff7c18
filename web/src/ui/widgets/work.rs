//! What is shown around a job: its progress, the command that does the same, and the way to its result.

use wasm_bindgen_futures::spawn_local;
use web_sys::Element;
use yew::prelude::*;

use super::{brief, bytes};
use crate::bridge::files::{self, Download};
use crate::bridge::{settled, use_scoped};

/// A bar with the share that is done, if that is known, and a button that cancels the work.
pub fn progress(doing: &'static str, share: Option<f32>, on_cancel: &Callback<()>) -> Html {
    html! {
        <div class="row">
            <span class="quiet">{doing}{"…"}</span>
            <progress aria-label={doing} value={share.map(|share| share.to_string())} />
            <button onclick={on_cancel.reform(drop)}>{"Cancel"}</button>
        </div>
    }
}

/// Each file's link says what is known of it, since the verdict may be scrolled out of view.
pub fn download_links(downloads: &[Download], class: &'static str, status: &str) -> Html {
    let link = |Download { file, url }: &Download| {
        html! {
            <a class={classes!("button", "download", class)} href={url.clone()} download={file.name()}>
                {brief(&format!("Download {}", file.name()))}<small>{format!("{} · {status}", bytes(file.size()))}</small>
            </a>
        }
    };
    downloads.iter().map(link).collect()
}

#[derive(PartialEq, Properties)]
pub struct CommandProps {
    pub caption: String,
    pub text: String,
}

/// A command line, or some flags for one, with a button that copies it.
#[component]
pub fn Command(CommandProps { caption, text }: &CommandProps) -> Html {
    let (was_copied, set_was_copied) = use_scoped::<_, Option<bool>>(text.clone());
    let onclick = {
        let text = text.clone();
        move |_| {
            let copying = files::copy(&text);
            let set_was_copied = set_was_copied.clone();
            spawn_local(async move { set_was_copied.emit(Some(settled(copying).await.is_ok())) });
        }
    };
    html! {
        <figure class="copyable">
            <figcaption class="row">
                <span class="quiet gap">{caption}</span>
                <button {onclick} aria-live="polite">{if was_copied == Some(true) { "Copied" } else { "Copy" }}</button>
            </figcaption>
            <code class="command" tabindex="0">{text}</code>
            if was_copied == Some(false) {
                <p class="quiet">{"The browser does not allow copying here. Click the text, and copy it by hand."}</p>
            }
        </figure>
    }
}

/// Scrolls a panel so that as much of `element` shows as there is room for. The page around it stays where it is.
pub fn scroll_to(element: &NodeRef) -> Option<()> {
    let element: Element = element.cast()?;
    let panel = element.closest(".sheet, .steps").ok()??;
    let shown = panel.get_bounding_client_rect();
    let wanted = element.get_bounding_client_rect();
    // A bar may stick to the panel's top.
    let bar_height = panel.query_selector(".views").ok()?.map_or(0, |bar| bar.client_height());
    let to_its_top = wanted.top() - shown.top() - f64::from(bar_height);
    let to_its_bottom = (wanted.bottom() - shown.bottom()).max(0.0);
    panel.set_scroll_top(panel.scroll_top() + to_its_bottom.min(to_its_top) as i32);
    Some(())
}
