//! Where a run's inputs are dropped or typed.

use js_sys::{Array, Promise, Reflect};
use tensorlathe_core::ValueInfo;
use tensorlathe_data::samples::Kind;
use tensorlathe_debug::Feed;
use wasm_bindgen::JsValue;
use wasm_bindgen_futures::spawn_local;
use yew::prelude::*;

use crate::bridge::{self, Raw};
use crate::panels::pictures;
use crate::widgets::{Field, setter};

pub fn name_of(Raw(entry): &Raw) -> String {
    Reflect::get(entry, &"path".into()).ok().and_then(|path| path.as_string()).unwrap_or_default()
}

/// `None` for labels, and for what is not read.
pub fn kind(entry: &Raw) -> Option<Kind> {
    Kind::of(&name_of(entry))
}

/// Hands on the files that a drop or a file input gives.
pub fn gathering(on_files: Callback<Vec<Raw>>) -> Callback<Promise> {
    Callback::from(move |files| {
        let on_files = on_files.clone();
        spawn_local(async move {
            let files: JsValue = bridge::settled(files).await.unwrap_or_else(|_| Array::new().into());
            on_files.emit(Array::from(&files).iter().map(Raw).collect());
        });
    })
}

#[derive(PartialEq, Properties)]
pub struct Props {
    pub inputs: Vec<ValueInfo>,
    /// Each input's type in the last run, and where it came from.
    pub origins: Vec<[String; 2]>,
    pub files: Vec<Raw>,
    pub feed: Feed,
    /// With none, all are removed.
    pub on_files: Callback<Vec<Raw>>,
    pub on_feed: Callback<Feed>,
}

#[component]
pub fn Inputs(Props { inputs, origins, files, feed, on_files, on_feed }: &Props) -> Html {
    let picked = gathering(on_files.clone());
    let dropped = gathering(on_files.clone());
    let ondrop = move |event: DragEvent| bridge::dropped(&event).into_iter().for_each(|files| dropped.emit(files));
    let input = |(at, ValueInfo { name, .. }): (usize, &ValueInfo)| {
        let before = feed.clone();
        let key = name.clone();
        let onchange = on_feed.reform(move |event: Event| {
            let mut feed = before.clone();
            feed.typed.insert(key.clone(), bridge::typed(&event));
            feed
        });
        html! {
            <div class="stacked">
                <dt>{name}</dt>
                <dd class="editable">
                    {origins.get(at).map_or(inputs[at].type_text(), |own| own[0].clone())}
                    <Field label={format!("Values of {name}")} {onchange}
                        placeholder={Some(origins.get(at).map_or("random, or type values".into(), |own| own[1].clone()))}
                        value={feed.typed.get(name).cloned().unwrap_or_default()} />
                </dd>
            </div>
        }
    };
    let on_images = setter(feed, on_feed, |feed, images| feed.images = images);
    let on_sample_rate = setter(feed, on_feed, |feed, rate| feed.sample_rate = rate);
    let may_hold = |wanted| files.iter().filter_map(kind).any(|found| found == wanted || found == Kind::Archive);
    html! {
        <>
            <div class="dropzone" {ondrop}>
                <p>{"Drop an input here"}</p>
                if files.is_empty() {
                    <p class="quiet">{"A picture, a WAV file, CSV, .npy or .npz, and labels as .txt"}</p>
                } else {
                    <p class="quiet">
                        {files.iter().map(name_of).collect::<Vec<_>>().join(", ")}{" "}
                        <button class="link" onclick={on_files.reform(|_| vec![])}>{"Remove"}</button>
                    </p>
                }
                <label class="link">
                    {"Choose inputs…"}<input type="file" multiple=true onchange={bridge::on_pick(picked)} />
                </label>
                if may_hold(Kind::Image) { {pictures::settings(&feed.images, &on_images)} }
                if may_hold(Kind::Sound) {
                    <div class="fields">{pictures::sample_rate(feed.sample_rate, &on_sample_rate)}</div>
                }
            </div>
            <dl>{for inputs.iter().enumerate().map(input)}</dl>
        </>
    }
}
