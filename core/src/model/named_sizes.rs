//! Fixes the inputs' free sizes by their names.

use std::collections::BTreeMap;

use tensorlathe_format::lower::FixedSize;
use tensorlathe_format::source::ValueId;
use tensorlathe_ir::{Error, Result, Symbol};

use super::Model;

/// The name that the first input's first axis gets if the file gives it none. Those of further inputs are numbered.
const BATCH: &str = "batch";

/// An axis of an input whose size is not fixed.
struct FreeAxis<'a> {
    input: ValueId,
    axis: usize,
    symbol: &'a Symbol,
}

impl Model {
    /// The same model, in which each free size that `sizes` names is fixed.
    #[inline(never)]
    pub(super) fn with_named_sizes(&self, sizes: &BTreeMap<String, i64>) -> Result<Self> {
        let axes = self.free_axes();
        let mut request = self.request.clone();
        for (name, &size) in sizes {
            if size < 0 {
                return Err(bad_option!("the size \"{name}\" cannot be {size}").in_file(&self.name));
            }
            // A size that is given under its very name wins over one that covers it.
            let is_meant = |free: &&FreeAxis| {
                free.symbol.name() == name || (self.covers(name, free) && !sizes.contains_key(free.symbol.name()))
            };
            let count_before = request.fixed_sizes.len();
            let fixed = axes.iter().filter(is_meant).map(|free| FixedSize { input: free.input, axis: free.axis, size });
            request.fixed_sizes.extend(fixed);
            if request.fixed_sizes.len() == count_before {
                return Err(unknown_size(name, &axes).in_file(&self.name));
            }
        }
        self.relowered(request)
    }

    /// Whether `name` stands for a free size of some input.
    pub(super) fn has_size(&self, name: &str) -> bool {
        self.free_axes().iter().any(|free| free.symbol.name() == name || self.covers(name, free))
    }

    /// Those of the file's inputs that a cut drops count too, since the sizes of the cut tensors follow from theirs.
    fn free_axes(&self) -> Vec<FreeAxis<'_>> {
        let mut axes = Vec::new();
        for port in self.lowered.inputs.iter().chain(&self.source.graph.inputs) {
            for (axis, dim) in self.lowered.values[port.value.0].dims.iter().flatten().enumerate() {
                axes.extend(dim.symbol().map(|symbol| FreeAxis { input: port.value, axis, symbol }));
            }
        }
        axes
    }

    /// Whether `name` stands for a size that is shown under another name. It may be the file's spelling, which need not
    /// be a valid name. Or the size is the unnamed first axis of a further input, which is shown as `batch_2`.
    fn covers(&self, name: &str, free: &FreeAxis) -> bool {
        let is_files_spelling = self.lowered.labels.get(free.symbol).is_some_and(|label| label == name);
        let number = free.symbol.name().strip_prefix(BATCH).and_then(|rest| rest.strip_prefix('_'));
        let is_numbered_batch = free.axis == 0 && number.is_some_and(|number| number.parse::<usize>().is_ok());
        is_files_spelling || (name == BATCH && is_numbered_batch)
    }
}

fn unknown_size(name: &str, axes: &[FreeAxis]) -> Error {
    let mut names: Vec<&str> = Vec::new();
    for free in axes {
        if !names.contains(&free.symbol.name()) {
            names.push(free.symbol.name());
        }
    }
    if names.is_empty() {
        return bad_option!("no input has a size named \"{name}\"; none has a free size");
    }
    bad_option!("no input has a size named \"{name}\"; the free sizes are [{}]", names.join(", "))
}
