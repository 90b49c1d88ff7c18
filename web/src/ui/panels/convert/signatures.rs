//! Choosing the signatures that go into the result beside the open one.

use tensorlathe_core::TargetOption;
use tensorlathe_web::requests::Overview;
use yew::prelude::*;

use super::settings::Settings;
use super::view::Flow;
use crate::state::targets;
use crate::widgets::MOST_ROWS;

/// The other signatures, if the target holds several.
fn offered<'a>(overview: &'a Overview, settings: &Settings) -> &'a [String] {
    let target = targets::listing_of(overview, settings.target.to);
    let holds_several = target.is_some_and(|target| target.options.contains(&TargetOption::Signatures));
    overview.report.signatures.get(1..).filter(|_| holds_several).unwrap_or_default()
}

/// Those of them that are ticked.
pub fn chosen(overview: &Overview, settings: &Settings) -> Vec<String> {
    offered(overview, settings).iter().filter(|key| settings.signatures.contains(key)).cloned().collect()
}

impl Flow<'_> {
    pub(super) fn signatures_setting(&self) -> Option<Html> {
        let overview = &self.props.overview;
        let others = offered(overview, self.settings);
        let open_key = overview.report.signatures.first().filter(|_| !others.is_empty())?;
        let on_toggle =
            self.setter(|settings, key: String| match settings.signatures.iter().position(|other| *other == key) {
                Some(position) => drop(settings.signatures.remove(position)),
                None => settings.signatures.push(key),
            });
        let check_box = |key: &String| {
            let toggled = key.clone();
            html! {
                <label class="switch">
                    <input type="checkbox" checked={self.settings.signatures.contains(key)}
                        onchange={on_toggle.reform(move |_| toggled.clone())} />
                    {key}
                </label>
            }
        };
        let needs_data = self.is_quantizing() && !chosen(overview, self.settings).is_empty();
        Some(html! {
            <div class="fields" role="group" aria-label="Further signatures">
                <p class="quiet">{format!("Signatures to write beside \"{open_key}\", over the same weights and variables:")}</p>
                {for others.iter().take(MOST_ROWS).map(check_box)}
                if needs_data {
                    <p class="quiet">{"Calibration data in a file or a folder that has a signature's name is for that one alone."}</p>
                }
            </div>
        })
    }
}
