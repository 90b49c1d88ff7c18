//! What it takes to work a model's state out again, should the GPU that holds it be lost.

use std::collections::HashMap;

use tensorlathe_ir::Tensor;
use tensorlathe_runtime::Carried;

/// The state is read back once this many runs would have to be repeated, or their inputs have this many bytes.
const MOST_RUNS: usize = 1024;
const MOST_BYTES: usize = 64 << 20;

/// What runs have left in the variables and in the inputs that are fed back, by name.
pub(super) type CarriedValues = HashMap<String, Carried>;

/// The last state that the host has seen, and the inputs of each run since.
#[derive(Clone, Default)]
pub(super) struct Journal {
    pub saved: CarriedValues,
    pub runs: Vec<Vec<(String, Tensor)>>,
    bytes: usize,
}

impl Journal {
    pub fn is_full(&self) -> bool {
        self.runs.len() >= MOST_RUNS || self.bytes >= MOST_BYTES
    }

    /// Notes a run that has succeeded, and the state that it has left.
    pub fn note(&mut self, inputs: &[(String, Tensor)], state: &CarriedValues) {
        let saved = state.iter().map(|(name, value)| Some((name.clone(), value.on_host()?.clone().into())));
        if let Some(saved) = saved.collect() {
            *self = Self { saved, ..Self::default() };
        } else {
            self.bytes += inputs.iter().map(|(_, tensor)| tensor.bytes().len()).sum::<usize>();
            self.runs.push(inputs.to_vec());
        }
    }
}
