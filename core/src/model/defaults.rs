//! Inputs that have a default. Each is a constant, unless a run is given a value for it or a result can keep it.

use super::{ConvertOptions, Model};
use crate::Result;
use crate::ir::{Constant, Tensor};
use crate::lower::{Lowered, Request};
use crate::passes::Pipeline;
use crate::source::{DefaultInput, Format};

/// Some exporters list every weight as an input. Up to this many may well be meant as inputs.
const MOST_LISTED_WEIGHTS: usize = 8;
const NAMES_SHOWN: usize = 8;

impl Model {
    fn defaults(&self) -> impl Iterator<Item = &DefaultInput> {
        self.lowered.frozen_defaults.iter().map(|&at| &self.source.defaults[at])
    }

    /// The model in which just those defaults are inputs that `inputs` has values for, unless that is this model.
    pub(super) fn taking(&self, inputs: &[(String, Tensor)]) -> Result<Option<Self>> {
        let is_given = |name: &&String| inputs.iter().any(|(given, _)| given == *name);
        let names = self.source.defaults.iter().map(|default| &default.port.name);
        let overridden: Vec<String> = names.filter(is_given).cloned().collect();
        if overridden == self.request.overridden {
            return Ok(None);
        }
        let model = Self::new(self.name.clone(), self.source.clone(), Request { overridden, ..self.request.clone() })?;
        Ok(Some(Self { pins: self.pins.clone(), ..model }))
    }

    /// Lowers the model for a conversion. Defaults stay inputs if the result can hold them, and otherwise the user
    /// hears that they were frozen.
    pub(super) fn lower_for(&self, options: &ConvertOptions, pipeline: &Pipeline) -> Result<Lowered> {
        let mut lowered = self.lower_with(vec![])?;
        let can_keep = options.to == Format::Onnx && options.layout.is_none() && pipeline.keeps_defaults;
        let has_initializer = |default: &&DefaultInput| self.source.graph[default.port.value].constant.is_some();
        let names: Vec<String> =
            self.defaults().filter(has_initializer).map(|default| default.port.name.clone()).collect();
        if can_keep && !names.is_empty() && !self.lists_weights_as_inputs() && lowered.complete_graph().is_ok() {
            lowered = self.lower_overriding(&names).or_else(|| self.lower_overriding_some(names)).unwrap_or(lowered);
        }
        if !lowered.frozen_defaults.is_empty() {
            let name = |&at: &usize| format!("\"{}\"", self.source.defaults[at].port.name);
            let mut names: Vec<String> = lowered.frozen_defaults.iter().take(NAMES_SHOWN).map(name).collect();
            if lowered.frozen_defaults.len() > NAMES_SHOWN {
                names.push(format!("and {} more", lowered.frozen_defaults.len() - NAMES_SHOWN));
            }
            let names = names.join(", ");
            pipeline.warn(format!("inputs that have a default are frozen at it, and can no longer be given: {names}"));
        }
        Ok(lowered)
    }

    /// The values of the defaults that are inputs of `lowered`, by name.
    pub(super) fn kept_defaults(&self, lowered: &Lowered) -> Vec<(String, Constant)> {
        let initializer = |&at: &usize| {
            let port = &self.source.defaults[at].port;
            Some((port.name.clone(), self.source.graph[port.value].constant.clone()?))
        };
        lowered.overridden_defaults.iter().filter_map(initializer).collect()
    }

    /// Weights that stayed inputs could be neither folded nor fused.
    fn lists_weights_as_inputs(&self) -> bool {
        let graph = &self.source.graph;
        let values = graph.values.iter().zip(graph.producers());
        let initializers = values.filter(|(value, producer)| value.constant.is_some() && producer.is_none()).count();
        self.source.defaults.len() > MOST_LISTED_WEIGHTS.max(initializers / 2)
    }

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
