//! Where calibration data is dropped, and a preview of its pictures.

use js_sys::Promise;
use tensorlathe_data::samples::{Kind, Preview};
use tensorlathe_web::FileEntries;
use tensorlathe_web::requests::{Open, PreviewPictures};
use yew::prelude::*;

use crate::bridge::{Client, files, use_reply};
use crate::panels::media::Media;
use crate::widgets::short;

#[derive(PartialEq, Properties)]
pub struct Props {
    /// It reaches the engine that holds the model, as `opening` has it.
    pub client: Client,
    pub opening: Open,
    pub data: Option<FileEntries>,
    pub media: Media,
    pub on_files: Callback<Promise>,
    pub on_remove: Callback<()>,
}

/// An archive may hold anything.
fn may_hold(data: &FileEntries, wanted: Kind) -> bool {
    let mut kinds = data.entries().into_iter().filter_map(|entry| Kind::of(&files::path_of(&entry)));
    kinds.any(|kind| kind == wanted || kind == Kind::Archive)
}

/// Records may hold pictures too.
pub fn may_hold_pictures(data: &FileEntries) -> bool {
    may_hold(data, Kind::Image) || may_hold(data, Kind::Records)
}

#[component]
pub fn Calibration(Props { client, opening, data, media, on_files, on_remove }: &Props) -> Html {
    let request = data.clone().map(|data| PreviewPictures { data, images: media.images().clone() });
    // An edit may change the size of the input, and so that of the pictures.
    let previews =
        use_reply(request.map(|request| (client.clone(), request, opening.clone())), |(client, request, _)| {
            Box::pin(async move { client.ask(&request).await })
        });
    let Some(data) = data else { return html! { <div class="dropzone">{invitation(on_files.clone())}</div> } };
    let count = data.entries().len();
    html! {
        <div class="dropzone">
            <p>
                {format!("Calibration data: {count} file{} ", if count == 1 { "" } else { "s" })}
                <button class="link" onclick={on_remove.reform(drop)}>{"Remove"}</button>
            </p>
            {match &previews {
                Some(Ok(previews)) if !previews.is_empty() => gallery(previews),
                Some(Err(error)) => html! { <p class="caveat" role="alert">{error}</p> },
                Some(Ok(_)) => html! {},
                // This keeps the settings below in their place.
                None => html! { if may_hold_pictures(data) { <div class="gallery" /> } },
            }}
            if may_hold_pictures(data) { {media.picture_settings("Scaling of calibration pictures")} }
            if may_hold(data, Kind::Sound) { {media.sound_settings("Resample sound to, Hz")} }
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
        <div class="gallery">
            <div class="previews">{for previews.iter().map(thumbnail)}</div>
            <p class="quiet">{format!("The model gets these as numbers from {} to {}.", short(least), short(most))}</p>
        </div>
    }
}
