//! Inputs that have a default. In a conversion each becomes a constant, unless the result can keep it as an input.

use tensorlathe_format::lower::{Lowered, Request};
use tensorlathe_format::source::DefaultInput;
use tensorlathe_ir::Result;
use tensorlathe_passes::Pipeline;

use super::ConvertOptions;
use crate::model::Model;

/// Some exporters list every weight as an input. Up to this many may well be meant as inputs.
const MOST_LISTED_WEIGHTS: usize = 8;
const NAMES_SHOWN: usize = 8;

impl Model {
    fn defaults(&self) -> impl Iterator<Item = &DefaultInput> {
        self.lowered.frozen_defaults.iter().map(|&index| &self.source.defaults[index])
    }

    /// Lowers the model for a conversion. Defaults stay inputs if the result can hold them, and otherwise the user
    /// hears that they were frozen.
    pub(crate) fn lower_for(&self, options: &ConvertOptions, pipeline: &Pipeline) -> Result<Lowered> {
        let mut lowered = match options.profile {
            Some(profile) => self.lower_for_profile(profile, pipeline)?,
            None => self.lower_with(vec![])?,
        };
        let holds_defaults = options.to.required_target()?.traits().holds_default_inputs;
        let can_keep =
            holds_defaults && options.layout.is_none() && options.app.pixels.is_none() && pipeline.keeps_defaults;
        let has_initializer = |default: &&DefaultInput| self.source.graph[default.port.value].constant.is_some();
        let names: Vec<String> =
            self.defaults().filter(has_initializer).map(|default| default.port.name.clone()).collect();
        if can_keep && !names.is_empty() && !self.lists_weights_as_inputs() && lowered.complete_graph().is_ok() {
            lowered = self.lower_overriding(&names).or_else(|| self.lower_overriding_some(names)).unwrap_or(lowered);
        }
        self.warn_of_frozen_defaults(&lowered.frozen_defaults, pipeline);
        Ok(lowered)
    }

    /// `frozen` holds positions in the source's list of defaults.
    fn warn_of_frozen_defaults(&self, frozen: &[usize], pipeline: &Pipeline) {
        if frozen.is_empty() {
            return;
        }
        let quoted_name = |&index: &usize| format!("\"{}\"", self.source.defaults[index].port.name);
        let mut names: Vec<String> = frozen.iter().take(NAMES_SHOWN).map(quoted_name).collect();
        if frozen.len() > NAMES_SHOWN {
            names.push(format!("and {} more", frozen.len() - NAMES_SHOWN));
        }
        let names = names.join(", ");
        pipeline.warn(format!("inputs that have a default are frozen at it, and can no longer be given: {names}"));
    }

    /// Whether the defaults are just the model's weights. As inputs, those could be neither folded nor fused.
    fn lists_weights_as_inputs(&self) -> bool {
        let graph = &self.source.graph;
        let values = graph.values.iter().zip(graph.producers());
        let initializers = values.filter(|(value, producer)| value.constant.is_some() && producer.is_none()).count();
        self.source.defaults.len() > MOST_LISTED_WEIGHTS.max(initializers / 2)
    }

    /// Lowers the model with the defaults of these names as real inputs, if all of it lowers so.
    fn lower_overriding(&self, names: &[String]) -> Option<Lowered> {
        let request = Request { overridden: names.to_vec(), ..self.request.clone() };
        let lowered = Self { request, ..self.clone() }.lower_with(vec![]).ok()?;
        lowered.complete_graph().is_ok().then_some(lowered)
    }

    /// Leaves out the defaults that must be constants, such as a reduction's axes.
    fn lower_overriding_some(&self, mut names: Vec<String>) -> Option<Lowered> {
        names.retain(|name| self.lower_overriding(std::slice::from_ref(name)).is_some());
        self.lower_overriding(&names)
    }
}
