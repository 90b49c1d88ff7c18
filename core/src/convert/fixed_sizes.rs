//! Fixes the inputs' sizes for a device, whose runtime plans its memory once and computes no shapes.

use tensorlathe_format::Profile;
use tensorlathe_format::lower::{FixedSize, Lowered};
use tensorlathe_ir::{Result, Symbol};
use tensorlathe_passes::Pipeline;

use crate::model::Model;

/// A first axis whose name holds one of these is no batch.
const NAMES_OF_LENGTHS: [&str; 5] = ["seq", "time", "len", "frame", "step"];

impl Model {
    /// Lowers the model with a free batch set to 1. Any other free size is refused or, for a delegate, warned of.
    #[inline(never)]
    pub(super) fn lower_for_profile(&self, profile: Profile, pipeline: &Pipeline) -> Result<Lowered> {
        let mut free_axes = Vec::new();
        for port in &self.lowered.inputs {
            let dims = self.lowered.values[port.value.0].dims.as_deref().unwrap_or_default();
            for (axis, dim) in dims.iter().enumerate() {
                free_axes.extend(dim.symbol().map(|symbol| (port, axis, symbol, axis == 0 && dims.len() > 1)));
            }
        }
        let batches: Vec<&Symbol> = free_axes
            .iter()
            .filter(|&&(_, _, symbol, leads)| is_batch(symbol, leads))
            .map(|&(_, _, symbol, _)| symbol)
            .collect();

        let mut request = self.request.clone();
        let mut fixed_names = Vec::new();
        let mut free_names = Vec::new();
        for &(port, axis, symbol, _) in &free_axes {
            let names = if batches.contains(&symbol) {
                request.fixed_sizes.push(FixedSize { input: port.value, axis, size: 1 });
                &mut fixed_names
            } else {
                &mut free_names
            };
            if !names.contains(&symbol.name()) {
                names.push(symbol.name());
            }
        }

        let runtime = profile.runtime();
        if let Some(name) = free_names.first() {
            let advice = format!("set the free sizes [{}], as with --dim {name}=100", free_names.join(", "));
            ensure_option!(!profile.is_microcontroller(), "{runtime} needs fixed sizes; {advice}");
            pipeline.warn(format!("{runtime} takes no op that computes a size, and few forms suit any size; {advice}"));
        }
        if let Some(name) = fixed_names.first() {
            let names = fixed_names.join(", ");
            pipeline.warn(format!("for {runtime}, the free batch [{names}] is set to 1; --dim {name}=N sets another"));
        }
        Self { request, ..self.clone() }.lower_with(vec![])
    }
}

/// `leads` tells whether the size is that of the first of several axes.
fn is_batch(size: &Symbol, leads: bool) -> bool {
    let name = size.name().to_ascii_lowercase();
    name.contains("batch") || (leads && !NAMES_OF_LENGTHS.iter().any(|word| name.contains(word)))
}
