//! Where calibration data is dropped, and a preview of its pictures.

use js_sys::Promise;
use tensorlathe_data::Images;
use tensorlathe_data::samples::Preview;
use tensorlathe_web::FileEntries;
use tensorlathe_web::requests::PreviewPictures;
use wasm_bindgen_futures::spawn_local;
use yew::prelude::*;

use crate::bridge::{Session, files, settled};
use crate::widgets::short;

#[derive(PartialEq, Properties)]
pub struct Props {
    pub session: Session,
    pub data: Option<FileEntries>,
    pub images: Images,
    pub on_data: Callback<Option<FileEntries>>,
    /// The settings for pictures.
    pub children: Html,
}

type Previews = Result<Vec<Preview>, String>;

/// The first pictures among the data, as the model would get them.
#[hook]
fn use_previews(props: &Props) -> UseStateHandle<Previews> {
    let previews = use_state(|| Ok(vec![]));
    let setter = previews.setter();
    let client = props.session.client.clone();
    // An edit may change the size of the input, and so that of the pictures.
    use_effect_with((props.data.clone(), props.images.clone(), props.session.edition), move |(data, images, _)| {
        let request = data.clone().map(|data| PreviewPictures { data, images: images.clone() });
        spawn_local(async move {
            setter.set(match request {
                Some(request) => client.ask(&request).await,
                None => Ok(vec![]),
            });
        });
    });
    previews
}

#[component]
pub fn Calibration(props: &Props) -> Html {
    let previews = use_previews(props);
    let on_data = props.on_data.clone();
    let on_files = Callback::from(move |files: Promise| {
        let on_data = on_data.clone();
        spawn_local(async move { on_data.emit(settled(files).await.ok().map(FileEntries)) });
    });
    // The settings stay after an error, which they may be the cause of.
    let shows_settings = !previews.as_ref().is_ok_and(Vec::is_empty);
    html! {
        <div class="dropzone" ondrop={files::on_drop(on_files.clone())}>
            if let Some(count) = props.data.as_ref().map(|data| data.entries().len()) {
                <p>
                    {format!("Calibration data: {count} file{} ", if count == 1 { "" } else { "s" })}
                    <button class="link" onclick={props.on_data.reform(|_| None)}>{"Remove"}</button>
                </p>
            } else {
                {invitation(on_files)}
            }
            {match &*previews {
                Ok(previews) if previews.is_empty() => html! {},
                Ok(previews) => gallery(previews),
                Err(error) => html! { <p class="note error" role="alert">{error}</p> },
            }}
            if shows_settings { {props.children.clone()} }
        </div>
    }
}

fn invitation(on_files: Callback<Promise>) -> Html {
    html! {
        <>
            <p>{"Drop calibration data here"}</p>
            <p class="quiet">
                {"Samples of the inputs, as .npz, .npy, CSV or TFRecord, or a folder of pictures or WAV files"}
            </p>
            <div class="row">
                <label class="link">
                    {"Choose data files…"}
                    <input type="file" multiple=true onchange={files::on_pick(on_files.clone())} />
                </label>
                <label class="link">
                    {"Choose a data folder…"}
                    <input type="file" webkitdirectory=true onchange={files::on_pick(on_files)} />
                </label>
            </div>
        </>
    }
}

fn gallery(previews: &[Preview]) -> Html {
    let mut least = f64::INFINITY;
    let mut most = f64::NEG_INFINITY;
    for &Preview { range: [low, high], .. } in previews {
        least = least.min(low);
        most = most.max(high);
    }
    let thumbnail = |Preview { name, url, range: [low, high] }: &Preview| {
        let title = format!("{name}: {} to {}", short(*low), short(*high));
        html! { <img src={url.clone()} alt={name.clone()} {title} /> }
    };
    html! {
        <div>
            <div class="previews">{for previews.iter().map(thumbnail)}</div>
            <p class="quiet">{format!("The model gets these as numbers from {} to {}.", short(least), short(most))}</p>
        </div>
    }
}
