//! The sample inputs that a model's file holds.

use tensorlathe_format::source::{Port, Size};
use tensorlathe_ir::{Constant, Graph, Tensor};

use super::run::fits;
use super::{Model, ValueInfo};

/// Larger samples would make the check slow.
const MOST_ELEMENTS: u64 = 4 << 20;

impl Model {
    /// The file's sample inputs and the graph at their sizes, if they fit the model as it has been opened.
    pub(crate) fn stored_inputs(&self) -> Option<(Vec<(String, Tensor)>, Graph)> {
        let samples = self.source.sample_inputs.as_ref()?();
        let mut inputs = Vec::new();
        let mut shapes = Vec::new();
        for (port, info) in self.lowered.inputs.iter().zip(self.inputs()) {
            let tensor = self.stored_input(&samples, port, &info)?.tensor().ok()?;
            shapes.push((info.name.clone(), tensor.shape().iter().map(|&size| Size::Fixed(size as u64)).collect()));
            inputs.push((info.name, tensor));
        }
        let graph = self.lower_with(shapes).ok()?.complete_graph().ok()?.clone();
        Some((inputs, graph))
    }

    fn stored_input<'a>(
        &self,
        samples: &'a [(String, Constant)],
        port: &Port,
        info: &ValueInfo,
    ) -> Option<&'a Constant> {
        let in_file = self.source.graph.inputs.iter().find(|input| input.value == port.value)?;
        let (_, sample) = samples.iter().find(|(name, _)| *name == in_file.name)?;
        let has_its_type = self.lowered.values[port.value.0].dtype == Some(sample.dtype());
        (has_its_type && fits(info.shape.as_ref()?, sample.shape()) && sample.count() <= MOST_ELEMENTS)
            .then_some(sample)
    }
}
