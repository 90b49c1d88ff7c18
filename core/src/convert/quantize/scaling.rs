//! Finds samples that are not scaled as the model expects its pictures. Any figure from those is high for no good reason.

use tensorlathe_data::PictureLayout;
use tensorlathe_data::samples::Samples;
use tensorlathe_files::Files;
use tensorlathe_ir::Graph;
use tensorlathe_quantize::{Cause, MOST_SAMPLES, Recipe};

use crate::model::Model;

/// Where the darkest and the brightest value of a set of pictures may lie, as levels from 0 to 255. The bounds are
/// wide, since a model gives its scaling only roughly, and since pictures may be dark or pale.
const DARKEST_LEVELS: [f64; 2] = [-128.0, 120.0];
const BRIGHTEST_LEVELS: [f64; 2] = [32.0, 384.0];
/// Pictures with less contrast than this, all of them together, were most likely divided by 255 once too often.
const LEAST_CONTRAST: f64 = 32.0;

impl Model {
    /// What the model has against the scaling of `samples`, which were read from `data` for the inputs of `graph`.
    pub(super) fn scaling_cause(
        &self,
        graph: &Graph,
        recipe: &Recipe,
        data: &Files,
        samples: &Samples,
    ) -> Option<Cause> {
        let hint = self.scaling_hint()?;
        // Pictures also come inside archives and records. Whatever holds them, another mean changes the samples.
        let mut shifted = recipe.clone();
        for mean in &mut shifted.images.mean {
            *mean += 1.0;
        }
        let are_pictures = self.samples(graph, &shifted, Some(data), None).ok()??.checksum != samples.checksum;
        if are_pictures {
            return self.scaling_warning(&recipe.images).map(|warning| Cause::new("scaling", None, warning));
        }

        let [least, greatest] = extremes_of_pictures(graph, samples)?;
        let mean = f64::from(*hint.mean.first()?);
        let std = f64::from(*hint.std.first()?);
        if could_be_pictures(least * std + mean, greatest * std + mean) {
            return None;
        }
        let message = format!(
            "The samples run from {least:.2} to {greatest:.2}, but the model seems to take pictures scaled {}, since {}.",
            hint.description(),
            hint.reason
        );
        Some(Cause::new("range", None, message))
    }
}

fn could_be_pictures(darkest: f64, brightest: f64) -> bool {
    let is_within = |level: f64, [least, greatest]: [f64; 2]| (least..=greatest).contains(&level);
    is_within(darkest, DARKEST_LEVELS)
        && is_within(brightest, BRIGHTEST_LEVELS)
        && brightest - darkest >= LEAST_CONTRAST
}

/// The least and the greatest value in the input that takes pictures, if that is of floats.
fn extremes_of_pictures(graph: &Graph, samples: &Samples) -> Option<[f64; 2]> {
    let inputs = graph.given_inputs();
    let position = inputs.iter().position(|port| PictureLayout::if_likely(graph.ty(port.value)).is_some())?;
    if !graph.ty(inputs[position].value).dtype.is_float() {
        return None;
    }
    let mut least = f64::INFINITY;
    let mut greatest = f64::NEG_INFINITY;
    for sample in samples.at_most(MOST_SAMPLES) {
        for value in sample.ok()?.inputs[position].to_floats() {
            least = least.min(value);
            greatest = greatest.max(value);
        }
    }
    (least <= greatest).then_some([least, greatest])
}
