//! The options for an app, whatever the target: they are checked, and a picture's scaling is put into the graph.

use tensorlathe_data::Images;
use tensorlathe_format::app::{PictureScaling, PixelType};
use tensorlathe_format::{Profile, TargetOption};
use tensorlathe_ir::{Graph, Result};
use tensorlathe_passes::{Pipeline, pictures};

use super::ConvertOptions;
use crate::model::Model;

const NO_PICTURES: &str = "no input has the shape of a picture, with 1 or 3 channels, so there is nothing to scale";

impl ConvertOptions {
    /// Refuses the options that only other targets take, where ignoring one would mislead.
    pub(super) fn refuse_foreign_options(&self) -> Result<()> {
        let taken = self.to.required_target()?.options();
        let takes_ios = taken.iter().any(|option| matches!(option, TargetOption::Ios { .. }));
        let format = self.to;
        ensure_option!(self.ios.is_none() || takes_ios, "{format} has no version of iOS to choose");
        ensure_option!(self.bounds.is_empty() || taken.contains(&TargetOption::Bounds), "{format} takes no bounds");
        ensure_option!(
            self.precision.is_none() || taken.contains(&TargetOption::Precision),
            "{format} has no precision to choose; quantize to float16 instead"
        );
        Ok(())
    }
}

impl Model {
    /// Checks the options for an app against the first entry's `graph`, and warns of what the result will lack.
    #[inline(never)]
    pub(super) fn check_app_options(&self, graph: &Graph, options: &ConvertOptions, pipeline: &Pipeline) -> Result<()> {
        let app = &options.app;
        if let Some(label) = app.labels.iter().find(|label| label.contains(['\n', '\r'])) {
            return Err(bad_option!("the label {label:?} has more than one line"));
        }
        if app.scaling.is_some() || app.pixels.is_some() {
            let scaling = app.scaling.clone().unwrap_or_default();
            self.check_scaling(graph, &scaling, pipeline)?;
        }
        if app.pixels.is_some() && app.scaling.is_none() {
            pipeline.warn("no mean or std is given, so the result scales its picture from 0 to 1");
        }
        if !options.to.required_target()?.options().contains(&TargetOption::Metadata) {
            let parts = [
                ("the description is", app.description.is_some()),
                ("the labels are", !app.labels.is_empty()),
                ("the picture's scaling is", app.scaling.is_some() && app.pixels.is_none()),
            ];
            for (part, _) in parts.into_iter().filter(|(_, is_given)| *is_given) {
                pipeline.warn(format!("{part} left out, since {} has no place for that", options.to));
            }
        }
        Ok(())
    }

    fn check_scaling(&self, graph: &Graph, scaling: &PictureScaling, pipeline: &Pipeline) -> Result<()> {
        let inputs = pictures::picture_inputs(graph);
        let Some(input) = inputs.first() else { return Err(bad_option!("{NO_PICTURES}")) };
        scaling.check(input.channels)?;
        if inputs.len() > 1 {
            let name = &graph.inputs[input.position].name;
            pipeline
                .warn(format!("several inputs have the shape of a picture, and the scaling is only for \"{name}\""));
        }
        let images = Images { mean: scaling.mean.clone(), std: scaling.std.clone(), ..Images::default() };
        if let Some(warning) = self.scaling_warning(&images) {
            pipeline.warn(warning);
        }
        Ok(())
    }
}

/// An entry's graph with the input that `pixels` asks for. An entry that takes no picture stays as it is.
#[inline(never)]
pub(super) fn taking_pixels(graph: &Graph, options: &ConvertOptions) -> Result<Graph> {
    let Some((input, scaling)) = pictures::picture_input(graph).zip(options.app.scaling_inside()) else {
        return Ok(graph.clone());
    };
    scaling.check(input.channels)?;
    in_pixel_type(pictures::taking_levels(graph, input, &scaling)?, options)
}

/// Gives a graph that takes `float32` levels the type that is asked for.
pub(super) fn in_pixel_type(graph: Graph, options: &ConvertOptions) -> Result<Graph> {
    let casts_bytes = !options.profile.is_some_and(Profile::is_microcontroller);
    match (options.app.pixels, pictures::picture_input(&graph)) {
        (Some(PixelType::Uint8), Some(input)) => pictures::taking_bytes(&graph, input.position, casts_bytes),
        _ => Ok(graph),
    }
}
