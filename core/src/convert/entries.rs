//! Conversion of several entries into one file, over shared weights and variables.

use tensorlathe_format::Conversion;
use tensorlathe_format::draft::Draft;
use tensorlathe_format::lower::Lowered;
use tensorlathe_format::source::Port;
use tensorlathe_ir::{Graph, Result};

use super::ConvertOptions;
use crate::model::Model;

impl Model {
    /// The files that hold this entry's prepared `graph`, and the further entries.
    #[inline(never)]
    pub(super) fn drafts_of_entries(
        &self,
        graph: &Graph,
        conversion: &Conversion,
        options: &ConvertOptions,
    ) -> Result<Vec<Draft>> {
        let pipeline = conversion.pipeline;
        let mut graphs = vec![graph.clone()];
        let mut lowerings = Vec::new();
        for entry in &self.further_entries {
            let within_entry =
                |error: tensorlathe_ir::Error| error.within(format!("the signature \"{}\"", entry.key()));
            let (lowered, graph) = entry.prepared_entry(options, pipeline).map_err(within_entry)?;
            graphs.push(graph);
            lowerings.push(lowered);
        }
        let further_entries = self.further_entries.iter().zip(&lowerings);
        let further_conversions: Vec<Conversion> =
            further_entries.map(|(entry, lowered)| entry.conversion(lowered, options, pipeline)).collect();
        drafts_of_graphs(graphs, [conversion].into_iter().chain(&further_conversions).collect(), options)
    }

    /// The names of the variables that are the states of `lowered`.
    pub(super) fn written_variables(&self, lowered: &Lowered) -> Vec<&String> {
        self.source
            .variables
            .iter()
            .map(|variable| &variable.name)
            .filter(|name| lowered.written.contains(name))
            .collect()
    }

    /// Checks that the `result` has each further entry, whole and with its ports.
    pub(super) fn check_further_entries(&self, result: &Self) -> Result<()> {
        let names = |ports: &[Port]| Vec::from_iter(ports.iter().map(|port| port.name.clone()));
        for entry in &self.further_entries {
            let written = result.at_signature(entry.key())?;
            written.lowered.complete_graph()?;
            let has_ports = names(&written.lowered.inputs) == names(&entry.lowered.inputs)
                && names(&written.lowered.outputs) == names(&entry.lowered.outputs);
            ensure!(has_ports, "the signature \"{}\" has other inputs or outputs", entry.key());
        }
        Ok(())
    }
}

/// The files that hold the prepared `graphs`, each under the signature of its conversion.
pub(super) fn drafts_of_graphs(
    mut graphs: Vec<Graph>,
    conversions: Vec<&Conversion>,
    options: &ConvertOptions,
) -> Result<Vec<Draft>> {
    let mut entries = Vec::new();
    for (graph, conversion) in graphs.iter_mut().zip(conversions) {
        name_states_as_variables(graph, conversion);
        entries.push((&*graph, conversion));
    }
    options.to.required_target()?.write_entries(&entries)
}

/// A state is renamed if a port of its entry has its variable's name, but all entries must call it the same.
fn name_states_as_variables(graph: &mut Graph, conversion: &Conversion) {
    let variables = conversion.source.variables.iter();
    let written = variables.filter(|variable| conversion.lowered.written.contains(&variable.name));
    for (state, variable) in graph.states.iter_mut().zip(written) {
        state.name.clone_from(&variable.name);
    }
}
