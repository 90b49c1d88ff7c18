//! The settings of a package for Apple's systems: the oldest that it runs on, its floats, and how large its inputs get.

use std::collections::BTreeMap;

use tensorlathe_core::{FloatPrecision, Size, TargetOption};
use tensorlathe_web::requests::Overview;
use yew::prelude::*;

use super::settings::Settings;
use super::view::Flow;
use crate::state::targets;
use crate::widgets::{named, select, text};

type Bounds = BTreeMap<String, (i64, i64)>;

const FLOATS: [(&str, Option<FloatPrecision>); 3] =
    [("Default", None), ("float16", Some(FloatPrecision::Float16)), ("float32", Some(FloatPrecision::Float32))];
/// Apple's numbers leap from this one to 26.
const LAST_COUNTED_IOS: u32 = 18;

/// The bounds that count, which are none for a target that takes none, and after an edit that has fixed all sizes.
pub fn bounds_of(overview: &Overview, settings: &Settings) -> Bounds {
    if takes_bounds(overview, settings) { settings.bounds.clone() } else { Bounds::new() }
}

fn options_of<'a>(overview: &'a Overview, settings: &Settings) -> &'a [TargetOption] {
    targets::listing_of(overview, settings.target.to).map_or(&[], |target| &target.options)
}

fn takes_bounds(overview: &Overview, settings: &Settings) -> bool {
    options_of(overview, settings).contains(&TargetOption::Bounds) && !free_sizes(overview).is_empty()
}

fn free_sizes(overview: &Overview) -> Vec<&str> {
    let mut names = Vec::new();
    for size in overview.report.inputs.iter().flat_map(|input| input.shape.iter().flatten()) {
        if let Size::Named(name) = size
            && !names.contains(&name.as_str())
        {
            names.push(name.as_str());
        }
    }
    names
}

/// Each bound as the command takes it.
pub fn words_of(bounds: &Bounds) -> Vec<String> {
    bounds.iter().map(|(name, (least, most))| format!("{name}={least}:{most}")).collect()
}

fn parse_bounds(typed: &str) -> Option<Bounds> {
    let mut bounds = Bounds::new();
    for word in typed.split(',').filter(|word| !word.trim().is_empty()) {
        let (name, range) = word.rsplit_once('=')?;
        let (least, most) = range.split_once(':')?;
        bounds.insert(name.trim().into(), (least.trim().parse().ok()?, most.trim().parse().ok()?));
    }
    Some(bounds)
}

impl Flow<'_> {
    pub(super) fn ios_step(&self) -> Html {
        let overview = &self.props.overview;
        let range = options_of(overview, self.settings).iter().find_map(|option| match *option {
            TargetOption::Ios { first, last } => Some((first, last)),
            _ => None,
        });
        let Some((first, last)) = range else { return html! {} };
        let mut versions = vec![("The oldest that holds the model".to_string(), None)];
        versions.extend((first..=LAST_COUNTED_IOS).chain([last]).map(|ios| (ios.to_string(), Some(ios))));
        let target = &self.settings.target;
        let on_floats = self.setter(|settings, precision| settings.target.precision = precision);
        html! {
            <div class="fields">
                <p class="caveat">
                    {"Core ML itself has not yet run Tensorlathe's packages. The check here reads the package back, \
                      so try it on a device too."}
                </p>
                {select("iOS", versions, &target.ios, self.setter(|settings, ios| settings.target.ios = ios))}
                {select("Computes in", named(&FLOATS), &target.precision, on_floats)}
                if takes_bounds(overview, self.settings) { {self.bounds_setting()} }
            </div>
        }
    }

    fn bounds_setting(&self) -> Html {
        let examples = free_sizes(&self.props.overview).into_iter().map(|name| (name.to_string(), (1, 8)));
        let advice =
            format!("Give each free size its least and greatest, as in {}", words_of(&examples.collect()).join(", "));
        let set = self.setter(|settings, bounds| settings.bounds = bounds);
        let complaint = advice.clone();
        let on_text = move |typed: String| {
            set.emit(parse_bounds(&typed).ok_or_else(|| complaint.clone())?);
            Ok(())
        };
        html! {
            <>
                {text("Bounds", words_of(&self.settings.bounds).join(", "), on_text.into())}
                <p class="quiet">{advice}</p>
            </>
        }
    }
}
