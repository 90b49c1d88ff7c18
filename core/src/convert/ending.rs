//! A source's last op, where the target writes it as it stands. Only what comes before it is converted.

use tensorlathe_format::lower::{Lowered, Request};
use tensorlathe_format::source::Size;
use tensorlathe_ir::{Graph, Port, Result};

use super::ConvertOptions;
use crate::model::Model;

impl Model {
    /// The tensors at which the graph is cut, if the conversion keeps such an op.
    pub(super) fn cut_before_ending(&self, options: &ConvertOptions) -> Option<Vec<String>> {
        let is_whole = !self.request.is_cut() && self.request.probe.is_none();
        options.to.target().filter(|_| is_whole && options.to == self.format())?.kept_ending(&self.source)
    }

    /// The part of `lowered` that the target is given.
    pub(super) fn graph_to_convert(&self, lowered: &Lowered, options: &ConvertOptions) -> Result<Graph> {
        let whole = lowered.complete_graph()?;
        let Some(outputs) = self.cut_before_ending(options) else { return Ok(whole.clone()) };
        let mut request = Request { outputs, ..self.request.clone() };
        request.renames.retain(|old_name, _| self.source.graph.inputs.iter().any(|port| port.name == *old_name));
        // A profile may have fixed sizes that the model leaves free.
        let fixed_shape = |port: &Port| {
            let sizes = whole.ty(port.value).shape()?.into_iter().map(|size| Size::Fixed(size as u64));
            Some((port.name.clone(), sizes.collect()))
        };
        let shapes = whole.given_inputs().iter().filter_map(fixed_shape).collect();
        Self { request, ..self.clone() }.lower_with(shapes)?.complete_graph().cloned()
    }
}
