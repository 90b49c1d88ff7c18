//! Where calibration data is dropped, and a preview of its pictures.

use js_sys::{Array, Promise};
use tensorlathe_data::Images;
use tensorlathe_data::samples::Preview;
use wasm_bindgen_futures::spawn_local;
use yew::prelude::*;

use crate::bridge::{self, Raw};
use crate::session::Session;
use crate::widgets::short;

#[derive(PartialEq, Properties)]
pub struct Props {
    pub session: Session,
    pub data: Option<Raw>,
    pub images: Images,
    pub on_data: Callback<Option<Raw>>,
    /// The settings for pictures.
    pub children: Html,
}

#[component]
pub fn Calibration(Props { session, data, images, on_data, children }: &Props) -> Html {
    let previews = use_state(|| Ok::<Vec<Preview>, String>(vec![]));
    let setter = previews.setter();
    let client = session.client.clone();
    use_effect_with((data.clone(), images.clone(), session.edition), move |(data, images, _)| {
        let request = data.clone().map(|data| (data, images.clone()));
        spawn_local(async move {
            setter.set(if let Some(request) = request { client.ask("previews", &request).await } else { Ok(vec![]) });
        });
    });
    let given = on_data.clone();
    let on_files = Callback::from(move |files: Promise| {
        let given = given.clone();
        spawn_local(async move { given.emit(bridge::settled(files).await.ok().map(Raw)) });
    });
    let dropped = on_files.clone();
    let ondrop = move |event: DragEvent| {
        bridge::dropped(&event).into_iter().for_each(|files| dropped.emit(files));
    };
    let preview = |Preview { name, url, range: [low, high] }: &Preview| {
        html! { <img src={url.clone()} alt={name.clone()} title={format!("{name}: {} to {}", short(*low), short(*high))} /> }
    };
    html! {
        <div class="dropzone" {ondrop}>
            if let Some(count) = data.as_ref().map(|own| Array::from(&own.0).length()) {
                <p>
                    {format!("Calibration data: {count} file{} ", if count == 1 { "" } else { "s" })}
                    <button class="link" onclick={on_data.reform(|_| None)}>{"Remove"}</button>
                </p>
            } else {
                <p>{"Drop calibration data here"}</p>
                <p class="quiet">{"Samples of the inputs, as .npz, .npy, CSV or TFRecord, or a folder of pictures or WAV files"}</p>
                <div class="row">
                    <label class="link">
                        {"Choose data files…"}<input type="file" multiple=true onchange={bridge::on_pick(on_files.clone())} />
                    </label>
                    <label class="link">
                        {"Choose a data folder…"}<input type="file" webkitdirectory=true onchange={bridge::on_pick(on_files)} />
                    </label>
                </div>
            }
            {match &*previews {
                Ok(all) if all.is_empty() => html! {},
                Ok(all) => {
                    let low = all.iter().map(|own| own.range[0]).fold(f64::INFINITY, f64::min);
                    let high = all.iter().map(|own| own.range[1]).fold(f64::NEG_INFINITY, f64::max);
                    html! {
                        <div>
                            <div class="previews">{for all.iter().map(preview)}</div>
                            <p class="quiet">{format!("The model gets these as numbers from {} to {}.", short(low), short(high))}</p>
                        </div>
                    }
                }
                Err(error) => html! { <p class="note error" role="alert">{error}</p> },
            }}
            if previews.as_ref().map_or(true, |all| !all.is_empty()) { {children.clone()} }
        </div>
    }
}
