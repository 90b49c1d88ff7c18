//! What runs of the source and of the written file have shown.

use tensorlathe_data::samples::Sample;
use tensorlathe_ir::{Graph, Tensor};

use crate::classes::Tallies;
use crate::deviation::Deviation;

/// It is empty if nothing ran.
#[derive(Default)]
pub struct Evidence {
    /// In the order of the model's outputs, with their names.
    pub(crate) outputs: Vec<(String, Deviation)>,
    pub(crate) tallies: Tallies,
}

impl Evidence {
    /// The ops that give the outputs of `graph` tell which of them may hold classes.
    pub fn new(graph: &Graph) -> Self {
        Self { outputs: vec![], tallies: Tallies::new(graph) }
    }

    /// Takes in one output of the source and of the result. A sample's outputs must come in order.
    pub fn add(&mut self, sample: &Sample, position: usize, name: &str, [exact, rough]: [&Tensor; 2]) {
        if position == self.outputs.len() {
            self.outputs.push((name.into(), Deviation::default()));
        }
        self.outputs[position].1.add(exact, rough);
        self.tallies.add(sample, position, exact, rough);
    }

    pub fn has_classes(&self) -> bool {
        !self.tallies.is_empty()
    }

    /// Replaces the counts of classes with those from more samples.
    pub fn take_classes_of(&mut self, other: Self) {
        self.tallies = other.tallies;
    }
}
