//! Applies what a file demands of its inputs' sizes to the sizes that those inputs are given.

use std::collections::BTreeMap;

use tensorlathe_ir::{Dim, Error, Symbol};

use crate::source::{Size, SizeDemand, Source, ValueId};

impl Source {
    /// The file's demands that are not surely met, in the symbols of the sizes that `dims_of` gives for each input.
    /// It gives none for an input that a cut drops.
    pub fn open_size_demands(&self, dims_of: &dyn Fn(ValueId) -> Option<Vec<Dim>>) -> Vec<SizeDemand> {
        if !self.has_true_size_names {
            return vec![];
        }
        let mut demands = Vec::new();
        let mut sizes = BTreeMap::<Symbol, Dim>::new();
        for port in &self.graph.inputs {
            let stored = self.graph[port.value].stored.shape.iter().flatten();
            for (axis, (size, dim)) in stored.zip(dims_of(port.value).unwrap_or_default()).enumerate() {
                let wanted = match size {
                    Size::Named(name) => sizes.entry(Symbol::input(name)).or_insert(dim.clone()).clone(),
                    Size::Fixed(size) => Dim::Known(*size as i64),
                    Size::Unknown => continue,
                };
                if wanted != dim {
                    let sentence = format!("axis {axis} of {} must be {size}", port.name);
                    demands.push(SizeDemand { holds: dim.is_equal(wanted), sentence });
                }
            }
        }
        for SizeDemand { holds, sentence } in &self.size_demands {
            if holds.symbols().iter().all(|symbol| sizes.contains_key(symbol)) {
                let holds = holds.substitute(&|symbol| sizes.get(symbol).cloned());
                demands.push(SizeDemand { holds, sentence: sentence.clone() });
            }
        }
        demands.retain(|demand| demand.holds.known().is_none_or(|holds| holds == 0));
        demands
    }
}

impl SizeDemand {
    /// The error, if the demand is surely not met.
    pub fn breach(&self) -> Option<Error> {
        self.holds.is(0).then(|| bad_option!("the model was exported for other sizes: {}", self.sentence))
    }
}
