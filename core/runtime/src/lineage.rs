//! Finds the steps by which a carried input becomes a carried output. Those change it where it lies.

use std::collections::HashSet;

use tensorlathe_ir::prim::Prim;
use tensorlathe_ir::{Port, ValueId};

use crate::in_place::edits_first_operand;
use crate::session::Session;

fn chosen(ports: &[Port], is_chosen: &[bool]) -> HashSet<ValueId> {
    ports.iter().zip(is_chosen).filter(|(_, is_chosen)| **is_chosen).map(|(port, _)| port.value).collect()
}

fn are_among(values: impl Iterator<Item = ValueId>, set: &HashSet<ValueId>) -> Vec<bool> {
    values.map(|value| set.contains(&value)).collect()
}

impl Session {
    /// Notes the results that are edits of one of these inputs, and says which outputs are among them.
    pub(crate) fn note_descendants(&mut self, inputs: &[bool]) -> Vec<bool> {
        let mut descendants = chosen(&self.graph().inputs, inputs);
        for (step, regions) in self.steps_with_regions() {
            if edits_first_operand(step) && descendants.contains(&step.operands[0]) {
                descendants.insert(step.results[0]);
            } else if let Some(Prim::If(_)) = step.task.op() {
                let inputs = are_among(step.operands[1..].iter().copied(), &descendants);
                for branch in regions {
                    let results = step.results.iter().zip(branch.note_descendants(&inputs));
                    descendants.extend(results.filter_map(|(&result, descends)| descends.then_some(result)));
                }
            }
        }
        let outputs = are_among(self.graph().outputs.iter().map(|port| port.value), &descendants);
        self.state.carried_results = descendants;
        outputs
    }

    /// Keeps those of the noted results that lead to one of these outputs, and says which inputs do.
    pub(crate) fn keep_ancestors(&mut self, outputs: &[bool]) -> Vec<bool> {
        let mut ancestors = chosen(&self.graph().outputs, outputs);
        for (step, regions) in self.steps_with_regions().rev() {
            if edits_first_operand(step) && ancestors.contains(&step.results[0]) {
                ancestors.insert(step.operands[0]);
            } else if let Some(Prim::If(_)) = step.task.op() {
                let outputs = are_among(step.results.iter().copied(), &ancestors);
                for branch in regions {
                    let operands = step.operands[1..].iter().zip(branch.keep_ancestors(&outputs));
                    ancestors.extend(operands.filter_map(|(&operand, leads)| leads.then_some(operand)));
                }
            }
        }
        self.state.carried_results.retain(|result| ancestors.contains(result));
        are_among(self.graph().inputs.iter().map(|port| port.value), &ancestors)
    }
}
