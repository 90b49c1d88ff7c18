//! Where a run's inputs are dropped or typed, and shown as the model gets them.

use std::collections::BTreeMap;

use tensorlathe_core::ValueInfo;
use tensorlathe_data::samples::Kind;
use tensorlathe_debug::{Feed, Reading, Summary};
use tensorlathe_view::is_cache_port;
use tensorlathe_web::FileEntries;
use tensorlathe_web::requests::ReadInputs;
use wasm_bindgen::JsValue;
use yew::prelude::*;

use super::readings::reading;
use crate::bridge::{Shared, files};
use crate::panels::media::Media;
use crate::panels::model::folded_cache;
use crate::widgets::{MOST_ROWS, TextField, brief, typed};

/// No more of the files than this are listed by name.
const MOST_NAMES: usize = 6;

/// What the user has given the model to run on.
#[derive(Clone, PartialEq)]
pub struct Given {
    files: FileEntries,
    /// The files before the last ones were added, which are gone back to if those cannot be read.
    files_before: FileEntries,
    /// Numbers, by their input's name.
    typed: BTreeMap<String, String>,
    /// Unless it is blank, all the inputs are made of this.
    sentence: String,
    seed: u64,
}

impl Default for Given {
    fn default() -> Self {
        let none = FileEntries::from_entries(&[]);
        Self { files: none.clone(), files_before: none, typed: BTreeMap::new(), sentence: String::new(), seed: 0 }
    }
}

/// What a file is for. A new file takes the place of those with the same purpose.
#[derive(PartialEq)]
enum Purpose {
    Labels,
    TheOnlyInput,
    /// One of several inputs. They are told apart by the kind of file.
    AnInput(Option<Kind>),
}

fn purpose_of(entry: &JsValue, input_count: usize) -> Purpose {
    let path = files::path_of(entry);
    if path.to_lowercase().ends_with(".txt") {
        Purpose::Labels
    } else if input_count == 1 {
        Purpose::TheOnlyInput
    } else {
        Purpose::AnInput(Kind::of(&path))
    }
}

impl Given {
    /// Adds files, so that labels stay for the next picture. Files that made the run fail do not stay.
    pub fn with_files(&self, added: &FileEntries, has_failed: bool, input_count: usize) -> Self {
        let files_before = if has_failed { &self.files_before } else { &self.files }.clone();
        let added = added.entries();
        let purposes: Vec<Purpose> = added.iter().map(|entry| purpose_of(entry, input_count)).collect();
        let mut entries = files_before.entries();
        entries.retain(|entry| !purposes.contains(&purpose_of(entry, input_count)));
        entries.extend(added);
        let mut given = Self { files: FileEntries::from_entries(&entries), files_before, ..self.clone() };
        given.sentence.clear();
        if purposes.contains(&Purpose::TheOnlyInput) {
            given.typed.clear();
        }
        given
    }

    pub fn files(&self) -> &FileEntries {
        &self.files
    }

    pub fn sentence(&self) -> Option<&str> {
        Some(self.sentence.trim()).filter(|sentence| !sentence.is_empty())
    }

    pub fn reseeded(&self) -> Self {
        Self { seed: self.seed + 1, ..self.clone() }
    }

    /// Whether any input is the user's, and not random.
    pub fn has_values(&self) -> bool {
        let has_input_file = self.files.entries().iter().any(|entry| purpose_of(entry, 1) != Purpose::Labels);
        has_input_file || self.sentence().is_some() || self.typed.values().any(|text| !text.trim().is_empty())
    }

    /// Numbers that were typed for an input that an edit has since removed are left out.
    pub fn request(&self, media: &Media, ports: &[ValueInfo]) -> ReadInputs {
        let mut typed = self.typed.clone();
        typed.retain(|name, _| ports.iter().any(|port| port.name == *name));
        let mut feed = Feed { typed, seed: self.seed, is_scaling_chosen: true, ..Feed::default() };
        // Settings that no file uses must not start another run.
        if self.may_hold(Kind::Image) {
            feed.images = media.images().clone();
        }
        feed.sample_rate = media.sample_rate();
        ReadInputs { data: self.files.clone(), feed, texts: self.sentence().map(String::from).into_iter().collect() }
    }

    /// An archive may hold anything.
    fn may_hold(&self, wanted: Kind) -> bool {
        let mut kinds = self.files.entries().into_iter().filter_map(|entry| Kind::of(&files::path_of(&entry)));
        kinds.any(|kind| kind == wanted || kind == Kind::Archive)
    }
}

#[derive(PartialEq, Properties)]
pub struct Props {
    pub ports: Vec<ValueInfo>,
    pub takes_text: bool,
    pub given: Given,
    pub media: Option<Media>,
    /// What the run on `given` gave, once it has ended.
    pub summary: Option<Shared<Summary>>,
    pub on_files: Callback<FileEntries>,
    pub on_given: Callback<Given>,
}

#[component]
pub fn Inputs(props: &Props) -> Html {
    let rows = |of_cache: bool| -> Vec<Html> {
        let ports = props.ports.iter().enumerate().filter(|(_, port)| is_cache_port(&port.name) == of_cache);
        ports.take(MOST_ROWS).map(|(index, port)| props.input_row(index, port)).collect()
    };
    let cache_rows = rows(true);
    html! {
        <>
            if props.takes_text { {props.sentence_field()} }
            {props.drop_zone()}
            if let Some(media) = &props.media {
                if props.given.may_hold(Kind::Image) {
                    {media.picture_settings("Scaling of pictures")}
                    {media.show_picture_flags()}
                }
                if props.given.may_hold(Kind::Sound) {
                    {media.sound_settings("Resample sound to, Hz")}
                } else if props.gives_sound() || media.sample_rate().is_some() {
                    {media.sound_settings("Play sound at, Hz")}
                }
            }
            <dl>{for rows(false)}</dl>
            if !cache_rows.is_empty() { {folded_cache(cache_rows.len(), html! { <dl>{for cache_rows}</dl> })} }
        </>
    }
}

impl Props {
    fn gives_sound(&self) -> bool {
        let mut readings = self.summary.iter().flat_map(|summary| &summary.outputs).flat_map(|output| &output.readings);
        readings.any(|reading| matches!(reading, Reading::Sound { .. }))
    }

    /// A sentence takes the place of all else that was given.
    fn sentence_field(&self) -> Html {
        let onchange = self.on_given.reform(|event: Event| Given { sentence: typed(&event), ..Given::default() });
        html! {
            <TextField label="Sentence" placeholder={Some("Type a sentence, and press Enter".to_string())} {onchange}
                value={self.given.sentence.clone()} />
        }
    }

    fn drop_zone(&self) -> Html {
        let paths: Vec<String> = self.given.files.entries().iter().map(files::path_of).collect();
        let without_files = Given { typed: self.given.typed.clone(), ..Given::default() };
        let takes_pictures = self.media.as_ref().is_some_and(Media::takes_pictures);
        html! {
            <div class="dropzone">
                <div class="row">
                    <p>{if takes_pictures { "Drop pictures here" } else { "Drop an input here" }}</p>
                    <label class="link">
                        {"Choose inputs…"}
                        <input type="file" multiple=true
                            onchange={files::on_pick(files::once_gathered(self.on_files.clone()))} />
                    </label>
                </div>
                if paths.is_empty() {
                    <p class="quiet">{"Pictures, a WAV file, CSV, .npy or .npz, and labels as .txt"}</p>
                } else {
                    <p class="quiet">
                        {paths[..paths.len().min(MOST_NAMES)].join(", ")}{" "}
                        if paths.len() > MOST_NAMES { {format!("and {} more ", paths.len() - MOST_NAMES)} }
                        <button class="link" onclick={self.on_given.reform(move |_| without_files.clone())}>
                            {"Remove"}
                        </button>
                    </p>
                }
            </div>
        }
    }

    /// An input's type, and a field for its values. After a run, the field's placeholder says where those came from.
    fn input_row(&self, index: usize, port: &ValueInfo) -> Html {
        let name = &port.name;
        let fed = self.summary.as_ref().and_then(|summary| summary.inputs.get(index));
        let placeholder = fed.map_or("random, or type values".into(), |input| input.origin.clone());
        let previews = fed.map_or(&[][..], |input| &input.previews);
        let onchange = self.on_given.reform({
            let given = self.given.clone();
            let name = name.clone();
            move |event: Event| {
                let mut given = given.clone();
                given.typed.insert(name.clone(), typed(&event));
                given.sentence.clear();
                given.files_before = given.files.clone();
                given
            }
        });
        html! {
            <div class="stacked">
                <dt>{brief(name)}</dt>
                <dd class="editable">
                    <span>{fed.map_or_else(|| port.type_text(), |input| input.type_text.clone())}</span>
                    <TextField label={format!("Values of {name}")} placeholder={Some(placeholder)} {onchange}
                        value={self.given.typed.get(name).cloned().unwrap_or_default()} />
                </dd>
                if !previews.is_empty() {
                    <dd class="fed">{for previews.iter().map(|preview| reading(preview, None, &Callback::noop()))}</dd>
                }
            </div>
        }
    }
}
