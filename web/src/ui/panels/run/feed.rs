//! Where a run's inputs are dropped or typed.

use js_sys::{Promise, Reflect};
use tensorlathe_core::ValueInfo;
use tensorlathe_data::samples::Kind;
use tensorlathe_debug::Feed;
use tensorlathe_web::FileEntries;
use wasm_bindgen::JsValue;
use wasm_bindgen_futures::spawn_local;
use yew::prelude::*;

use crate::bridge::{files, settled};
use crate::panels::pictures;
use crate::widgets::{TextField, setter, typed};

fn path_of(entry: &JsValue) -> String {
    let path = Reflect::get(entry, &"path".into()).unwrap_or_default();
    path.as_string().unwrap_or_default()
}

/// Gives `None` for labels, and for what is not read.
pub fn kind_of(entry: &JsValue) -> Option<Kind> {
    Kind::of(&path_of(entry))
}

/// Hands on the entries of the files that a drop or a file input gives. There are none if gathering them fails.
pub fn once_gathered(on_entries: Callback<Vec<JsValue>>) -> Callback<Promise> {
    Callback::from(move |files| {
        let on_entries = on_entries.clone();
        spawn_local(async move {
            let entries = settled(files).await.map(|files| FileEntries(files).entries());
            on_entries.emit(entries.unwrap_or_default());
        });
    })
}

#[derive(PartialEq, Properties)]
pub struct Props {
    pub inputs: Vec<ValueInfo>,
    /// Each input's type in the last run, and where it came from.
    pub last_inputs: Vec<[String; 2]>,
    /// The entries of the files that are fed.
    pub entries: Vec<JsValue>,
    pub feed: Feed,
    /// Is given new files. With none, all are removed.
    pub on_entries: Callback<Vec<JsValue>>,
    pub on_feed: Callback<Feed>,
}

#[component]
pub fn Inputs(props: &Props) -> Html {
    html! {
        <>
            {props.drop_zone()}
            <dl>{for props.inputs.iter().enumerate().map(|(index, input)| props.input_row(index, input))}</dl>
        </>
    }
}

impl Props {
    /// An archive may hold anything.
    fn may_hold(&self, wanted: Kind) -> bool {
        self.entries.iter().filter_map(kind_of).any(|kind| kind == wanted || kind == Kind::Archive)
    }

    fn drop_zone(&self) -> Html {
        let on_files = once_gathered(self.on_entries.clone());
        let on_images = setter(&self.feed, &self.on_feed, |feed, images| feed.images = images);
        let on_sample_rate = setter(&self.feed, &self.on_feed, |feed, rate| feed.sample_rate = rate);
        let paths: Vec<String> = self.entries.iter().map(path_of).collect();
        html! {
            <div class="dropzone" ondrop={files::on_drop(on_files.clone())}>
                <p>{"Drop an input here"}</p>
                if paths.is_empty() {
                    <p class="quiet">{"A picture, a WAV file, CSV, .npy or .npz, and labels as .txt"}</p>
                } else {
                    <p class="quiet">
                        {paths.join(", ")}{" "}
                        <button class="link" onclick={self.on_entries.reform(|_| vec![])}>{"Remove"}</button>
                    </p>
                }
                <label class="link">
                    {"Choose inputs…"}<input type="file" multiple=true onchange={files::on_pick(on_files)} />
                </label>
                if self.may_hold(Kind::Image) { {pictures::settings(&self.feed.images, &on_images)} }
                if self.may_hold(Kind::Sound) {
                    <div class="fields">{pictures::sample_rate(self.feed.sample_rate, &on_sample_rate)}</div>
                }
            </div>
        }
    }

    /// An input's type, and a field for its values. After a run, the field's placeholder says where those came from.
    fn input_row(&self, index: usize, input: &ValueInfo) -> Html {
        let name = &input.name;
        let [type_text, placeholder] = match self.last_inputs.get(index) {
            Some(type_and_origin) => type_and_origin.clone(),
            None => [input.type_text(), "random, or type values".into()],
        };
        let onchange = self.on_feed.reform({
            let feed = self.feed.clone();
            let name = name.clone();
            move |event: Event| {
                let mut feed = feed.clone();
                feed.typed.insert(name.clone(), typed(&event));
                feed
            }
        });
        html! {
            <div class="stacked">
                <dt>{name}</dt>
                <dd class="editable">
                    {type_text}
                    <TextField label={format!("Values of {name}")} placeholder={Some(placeholder)} {onchange}
                        value={self.feed.typed.get(name).cloned().unwrap_or_default()} />
                </dd>
            </div>
        }
    }
}
