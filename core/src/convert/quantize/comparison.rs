//! Runs the source and the written file on the samples, for the evidence that the result is graded by.

use std::rc::Rc;

use tensorlathe_data::samples::Samples;
use tensorlathe_ir::{Graph, Result};
use tensorlathe_quantize::{Evidence, MOST_CLASSIFIED, MOST_SAMPLES};
use tensorlathe_runtime::Accelerator;

use crate::check::Pair;
use crate::model::Model;

pub(super) struct Comparison<'a> {
    pub source: &'a Model,
    pub result: &'a Model,
    /// The source after the passes, in which a softmax is one op however the file spells it.
    pub graph: &'a Graph,
    /// In the source's layout.
    pub samples: &'a Samples,
    pub accelerator: Option<Rc<dyn Accelerator>>,
}

impl Comparison<'_> {
    /// `progress` hears of the share of the samples that have been classified, where that takes a second pass.
    pub async fn evidence(&self, progress: &dyn Fn(f32)) -> Result<Evidence> {
        let mut evidence = self.on_at_most(MOST_SAMPLES, &|_| {}).await?;
        if evidence.has_classes() && self.samples.count > MOST_SAMPLES {
            evidence.take_classes_of(self.on_at_most(MOST_CLASSIFIED, progress).await?);
        }
        Ok(evidence)
    }

    async fn on_at_most(&self, most: usize, progress: &dyn Fn(f32)) -> Result<Evidence> {
        let mut pair = Pair::new(self.source, self.result, self.accelerator.clone());
        let mut evidence = Evidence::new(self.graph);
        for (index, sample) in self.samples.at_most(most).enumerate() {
            progress(index as f32 / self.samples.count.min(most) as f32);
            let sample = sample?;
            let names = self.source.lowered.graph.given_inputs().iter().map(|port| port.name.clone());
            let inputs: Vec<_> = names.zip(sample.inputs.iter().cloned()).collect();
            for (position, output) in pair.run(&inputs, &|_| {}).await?.iter().enumerate() {
                evidence.add(&sample, position, &output.name, [&output.expected, &output.actual]);
            }
        }
        Ok(evidence)
    }
}
