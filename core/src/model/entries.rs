//! Opens several entries of a module together, so that a conversion can write them all.

use std::sync::Arc;

use tensorlathe_format::Module;
use tensorlathe_format::lower::{Request, Written};
use tensorlathe_format::source::Source;
use tensorlathe_ir::Result;

use super::{Model, OpenOptions};

impl Model {
    /// The `first` entry, with the further ones that the options ask for. Each option applies to the entries that have
    /// its port or its size. One that fits none is left for the first to refuse.
    #[inline(never)]
    pub(super) fn with_several_entries(
        name: &str,
        module: &Arc<Module>,
        first: &Arc<Source>,
        options: &OpenOptions,
    ) -> Result<Self> {
        let mut sources = vec![first.clone()];
        for key in if options.all_signatures { &first.signatures } else { &options.further_signatures } {
            let source = module.entry(key)?;
            if !sources.iter().any(|other| other.signatures.first() == source.signatures.first()) {
                sources.push(source);
            }
        }
        let is_cut = !options.inputs.is_empty() || !options.outputs.is_empty();
        ensure_option!(!is_cut || sources.len() == 1, "only one signature can be cut at a time");

        let mut entries = Vec::new();
        for source in &sources {
            let applies = |port: &str| has_port(source, port) || !sources.iter().any(|other| has_port(other, port));
            let mut options = OpenOptions { further_signatures: vec![], all_signatures: false, ..options.clone() };
            options.shapes.retain(|port, _| applies(port));
            options.dtypes.retain(|port, _| applies(port));
            options.renames.retain(|port, _| applies(port));
            options.dims.clear();
            options.pins.clear();
            entries.push(Self::with_options(name.into(), module.clone(), source.clone(), &options)?);
        }
        let mut sized_entries = Vec::new();
        for entry in &entries {
            let mut dims = options.dims.clone();
            dims.retain(|size, _| entry.has_size(size) || !entries.iter().any(|other| other.has_size(size)));
            sized_entries.push(if dims.is_empty() { entry.clone() } else { entry.with_named_sizes(&dims)? });
        }
        let mut entries = with_shared_variables(sized_entries)?;
        let first = entries.remove(0);
        let model = Self { pins: options.pins.clone(), ..first }.with_further_entries(entries);
        model.check_pins()?;
        Ok(model)
    }

    /// The same model, which a conversion writes together with these others. Each must name its signature.
    #[doc(hidden)]
    pub fn with_further_entries(self, further_entries: Vec<Self>) -> Self {
        Self { further_entries, ..self }
    }

    /// This entry, and then the further ones.
    pub(crate) fn entries(&self) -> Vec<&Self> {
        [self].into_iter().chain(&self.further_entries).collect()
    }

    /// The same file at another signature, as it was converted.
    pub(crate) fn at_signature(&self, key: &str) -> Result<Self> {
        let entry = Self::new(self.name.clone(), self.module.clone(), self.module.entry(key)?, Request::default())?;
        Ok(Self { layout: self.layout, scaling_inside: self.scaling_inside.clone(), ..entry })
    }

    /// The entries that a conversion writes with this one.
    #[doc(hidden)]
    pub fn further_entries(&self) -> &[Self] {
        &self.further_entries
    }
}

fn has_port(source: &Source, name: &str) -> bool {
    let mut ports = source.graph.inputs.iter().chain(&source.graph.outputs);
    ports.any(|port| port.name == name || port.name == name.trim_end_matches(":0"))
}

/// A variable that one entry writes is no constant in the others.
fn with_shared_variables(mut entries: Vec<Model>) -> Result<Vec<Model>> {
    let mut written = Written::default();
    loop {
        let mut has_grown = false;
        for entry in &entries {
            has_grown |= written.join(&entry.lowered.written);
        }
        if !has_grown {
            return Ok(entries);
        }
        for entry in &mut entries {
            *entry = entry.relowered(Request { written: written.clone(), ..entry.request.clone() })?;
        }
    }
}
