//! Which sets of inputs a search tries, and in what order.

use std::rc::Rc;

use tensorlathe_format::source::Size;
use tensorlathe_ir::Graph;

use super::input_plan::{InputPlan, LENGTH, NEGATIVE, NEGATIVE_PIXELS, PIXELS, SIGNED, TINY};
use crate::model::Model;
use crate::model::sample::Spread;

/// Values for a size, a threshold or a factor.
const SETTINGS: [f64; 6] = [16.0, 0.0, 0.5, 1.0, 2.0, -1.0];
/// Sizes for a free axis.
const SIZES: [u64; 9] = [0, 1, 2, 3, 9, 40, 130, 300, 1100];
/// Inputs are tried at this many of the constants that the model compares with.
const MOST_THRESHOLDS: usize = 4;

/// A set of inputs that is waiting to be tried.
pub enum Attempt {
    /// A set that is compared if the model runs on it.
    Needed(InputPlan),
    /// The same, while there is work to spare.
    Spare(InputPlan),
    /// A change to the best plan yet, which is compared if it gets further.
    Change(Change),
}

/// A change to one input or one size of a plan.
pub enum Change {
    /// The input at this position gets another spread.
    Input(usize, Spread),
    /// All free axes of this name get another size.
    Size(String, u64),
    /// Both at once: an axis gets a picture's height, and a setting a size in pixels.
    Picture(String, usize),
}

/// What most likely keeps a run from getting further.
pub enum Hindrance {
    Values,
    Sizes,
}

/// A picture with no batch axis is one pixel high at the first size, and a detector finds nothing in that. So a taller
/// one is tried, once for each float setting.
pub fn taller_pictures(model: &Model, plan: &InputPlan) -> Vec<Attempt> {
    let height = model.inputs().into_iter().find_map(|port| match &port.shape?[..] {
        [height, _, Size::Fixed(3)] if !matches!(height, Size::Fixed(_)) => Some(height.to_string()),
        _ => None,
    });
    let Some(height) = height else { return vec![] };
    let settings = (0..plan.spreads.len()).filter(|&input| plan.is_setting(input) && plan.dtype(input).is_float());
    settings.map(|input| Attempt::Change(Change::Picture(height.clone(), input))).collect()
}

/// The second set of every check: signed values, at the sizes of `sized`.
pub fn second_set(first: &InputPlan, sized: Rc<Graph>) -> Attempt {
    let signed = first.with(SIGNED, |input| first.is_signal(input));
    Attempt::Needed(InputPlan { sized, ..signed })
}

/// The sets that have the sizes of `first`, and values of other magnitudes.
pub fn other_spreads(first: &InputPlan) -> Vec<Attempt> {
    // An integer beside the data is often its length, and 0 or 1 then masks nearly all of it.
    let is_length = |input: usize| first.is_setting(input) && first.dtype(input).is_integer();
    let pixels = first.with(PIXELS, |input| !first.is_setting(input)).with(LENGTH, is_length);
    let has_signals = (0..first.spreads.len()).any(|input| first.is_signal(input));
    let wide = first.with(Spread::Wide, |input| first.is_signal(input) || !has_signals);
    let mut attempts = vec![Attempt::Needed(pixels), Attempt::Needed(wide)];
    for spread in [SIGNED, Spread::Wide, TINY, NEGATIVE, Spread::Wide, SIGNED, Spread::Wide] {
        attempts.push(Attempt::Spare(first.with(spread, |_| true)));
    }
    attempts
}

/// `plan` has reached a new branch or layer, so that is tried on signed and on wide values too.
pub fn follow_ups(plan: &InputPlan) -> Vec<Attempt> {
    let with_signals = |spread| Attempt::Needed(plan.with(spread, |input| plan.is_signal(input)));
    vec![with_signals(SIGNED), with_signals(Spread::Wide)]
}

/// Every change of one input or size of `plan`, those most likely to get further first. `thresholds` are the constants
/// of the comparisons that have gone only one way.
pub fn changes(model: &Model, plan: &InputPlan, thresholds: Vec<f64>, hindrance: Hindrance) -> Vec<Attempt> {
    let inputs = 0..plan.spreads.len();
    let (settings, others): (Vec<usize>, Vec<usize>) = inputs.partition(|&input| plan.is_setting(input));
    let exact_spreads = exact_spreads(thresholds);
    let spreads = [&[NEGATIVE, PIXELS, NEGATIVE_PIXELS, TINY][..], &exact_spreads].concat();
    let of_settings = redraws(&settings, &exact_spreads);
    let of_values = redraws(&others, &spreads);
    let of_sizes = resizes(model);
    let in_order = match hindrance {
        Hindrance::Values => [of_settings, of_values, of_sizes],
        Hindrance::Sizes => [of_settings, of_sizes, of_values],
    };
    in_order.into_iter().flatten().map(Attempt::Change).collect()
}

/// Values at and around the thresholds, and then the usual settings.
fn exact_spreads(mut thresholds: Vec<f64>) -> Vec<Spread> {
    thresholds.retain(|threshold| threshold.is_finite());
    thresholds.sort_by(f64::total_cmp);
    thresholds.dedup();
    let around = |threshold: f64| [threshold, threshold + 1.0, threshold - 1.0];
    thresholds.into_iter().take(MOST_THRESHOLDS).flat_map(around).chain(SETTINGS).map(Spread::Exactly).collect()
}

/// Each size for each name of a free axis.
fn resizes(model: &Model) -> Vec<Change> {
    let mut names: Vec<String> = vec![];
    for size in model.inputs().into_iter().flat_map(|port| port.shape).flatten() {
        if !matches!(size, Size::Fixed(_)) && !names.contains(&size.to_string()) {
            names.push(size.to_string());
        }
    }
    let mut changes = Vec::new();
    for size in SIZES {
        changes.extend(names.iter().map(|name| Change::Size(name.clone(), size)));
    }
    changes
}

/// Each spread for each of the inputs.
fn redraws(inputs: &[usize], spreads: &[Spread]) -> Vec<Change> {
    let mut changes = Vec::new();
    for &spread in spreads {
        changes.extend(inputs.iter().map(|&input| Change::Input(input, spread)));
    }
    changes
}
