//! The settings that make a result ready for an app: its labels, its description and how it takes pictures.
//!
//! These functions lie in the UI's part `sheets`. Each is called only once there is a [`Media`], which waits for that.

use tensorlathe_core::{AppOptions, PictureScaling, PixelType, TargetListing, TargetOption};
use tensorlathe_debug::Labels;
use yew::prelude::*;

use super::settings::{ForApp, LabelsFile};
use super::view::Flow;
use crate::bridge::files::{self, TextFile};
use crate::panels::media::Media;
use crate::state::targets;
use crate::widgets::{named, select, text};

const LABELS_SHOWN: usize = 3;
const PIXELS: [(&str, Option<PixelType>); 3] = [
    ("Scaled by the app", None),
    ("uint8, 0 to 255", Some(PixelType::Uint8)),
    ("float32, 0 to 255", Some(PixelType::Float32)),
];

/// What the settings ask of this target. Those that it has no place for are not shown, and do not count.
#[inline(never)]
pub fn options_of(app: &ForApp, target: &TargetListing, media: &Media) -> AppOptions {
    let holds_metadata = target.options.contains(&TargetOption::Metadata);
    let mut options = AppOptions::default();
    if holds_metadata {
        options.labels = app.labels.as_ref().map(|file| file.names.clone()).unwrap_or_default();
        options.description = Some(app.description.clone()).filter(|description| !description.is_empty());
    }
    if media.takes_pictures() && (holds_metadata || app.pixels.is_some()) {
        let images = media.images();
        options.pixels = app.pixels;
        options.scaling = Some(PictureScaling { mean: images.mean.clone(), std: images.std.clone(), bgr: images.bgr });
    }
    options
}

impl Flow<'_> {
    #[inline(never)]
    pub(super) fn app_settings(&self, media: &Media) -> Html {
        let target = targets::listing_of(&self.props.overview, self.settings.target.to);
        let holds_metadata = target.is_some_and(|target| target.options.contains(&TargetOption::Metadata));
        let app = &self.settings.app;
        let on_description = self.setter(|settings, description| settings.app.description = description);
        let on_description = move |description: String| {
            on_description.emit(description.trim().into());
            Ok(())
        };
        html! {
            <div class="fields">
                if holds_metadata {
                    {text("Description", app.description.clone(), on_description.into())}
                    {self.labels_setting()}
                } else {
                    <p class="quiet">{"These files have no place for labels or a description."}</p>
                }
                if media.takes_pictures() {
                    {select("Pixels", named(&PIXELS), &app.pixels, self.setter(|settings, pixels| settings.app.pixels = pixels))}
                    if holds_metadata || app.pixels.is_some() { {media.picture_settings("Scaling that the source takes")} }
                }
            </div>
        }
    }

    fn labels_setting(&self) -> Html {
        let on_file = self.setter(|settings, TextFile { name, text }| {
            // A file that is no text decodes to these characters.
            let names = if text.contains(['\0', '\u{fffd}']) { vec![] } else { Labels::names_in(&text) };
            settings.app.labels = Some(LabelsFile { name, names });
        });
        let chosen = self.settings.app.labels.as_ref();
        html! {
            <>
                if let Some(file) = chosen {
                    <p class={if file.names.is_empty() { "caveat" } else { "quiet" }}>
                        {summary_of(file)}
                        <button class="link" onclick={self.setter(|settings, _| settings.app.labels = None)}>{"Remove"}</button>
                    </p>
                }
                <label class="link">
                    {if chosen.is_some() { "Choose other labels…" } else { "Choose labels, one to a line…" }}
                    <input type="file" onchange={files::on_pick_text(on_file)} />
                </label>
            </>
        }
    }
}

fn summary_of(LabelsFile { name, names }: &LabelsFile) -> String {
    if names.is_empty() {
        return format!("{name} holds no labels. They are text, one to a line. ");
    }
    let more = if names.len() > LABELS_SHOWN { ", …" } else { "" };
    format!("{name} has {} labels: {}{more} ", names.len(), names[..names.len().min(LABELS_SHOWN)].join(", "))
}
