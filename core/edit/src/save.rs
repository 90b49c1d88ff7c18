//! Saves an edited model, unless an edit has broken it.

use std::sync::Arc;

use tensorlathe_core::{ErrorKind, Result};
use tensorlathe_tree::Saved;

use crate::batch_check::{self, Finding};
use crate::draft::Draft;
use crate::edit::Edit;
use crate::edited::{Edited, blaming};
use crate::inference::Fault;

const BREAKS: &str = "breaks the model";

impl Edited {
    /// Lays the model out as the file `name`, with any side files. It fails if an edit has broken the model.
    #[inline(never)]
    pub fn save(&self, name: &str) -> Result<Saved> {
        let warnings = self.check()?;
        let mut saved = self.save_unchecked(name)?;
        saved.warnings.extend(warnings);
        Ok(saved)
    }

    /// Fails if an edit has broken the model, and otherwise tells what could not be made sure of.
    #[inline(never)]
    pub fn check(&self) -> Result<Vec<String>> {
        Ok([self.check_faults()?, self.check_batches()?].concat())
    }

    /// Like [`Self::save`], whatever the edits have broken.
    #[inline(never)]
    pub fn save_unchecked(&self, name: &str) -> Result<Saved> {
        let draft = self.draft();
        let mut saved = draft.tree.write(&draft.graph, name)?;
        saved.warnings.extend(self.warnings());
        Ok(saved)
    }

    /// Fails on a fault that the source did not have. What we merely cannot infer any more gets a warning.
    pub fn check_faults(&self) -> Result<Vec<String>> {
        let draft = self.draft();
        let has = |faults: &[Fault], fault: &Fault| faults.iter().any(|other| fault.is_like(other));
        let mut warnings = Vec::new();
        for fault in draft.inference.faults.iter().filter(|fault| !has(&draft.old_faults, fault)) {
            // The edit to blame is the last one before which the fault was not there.
            let index = self.drafts.iter().rposition(|earlier| !has(&earlier.inference.faults, fault)).unwrap_or(0);
            let Some(edit) = self.edits.get(index) else { continue };
            let name = fault.node.map_or(fault.name.as_str(), |id| draft.graph.node_name(id));
            let error = fault.error.clone().about_node(name).within(format!("{} \"{name}\"", fault.op));
            if !error.is_unsupported() {
                return Err(blaming(index, edit, BREAKS, error.with_kind(ErrorKind::BadOption)));
            }
            warnings.push(blaming(index, edit, "is not checked", error).to_string());
        }
        for port in draft.graph.inputs.iter().filter(|port| draft.graph[port.tensor].stored.dtype.is_none()) {
            let was_no_input = |earlier: &Arc<Draft>| !earlier.graph.is_input(port.tensor);
            if let Some(index) = self.drafts.iter().rposition(was_no_input) {
                let error = bad_option!("the type of the input \"{}\" is unknown; set it", draft.graph.port_name(port));
                return Err(blaming(index, &self.edits[index], BREAKS, error));
            }
        }
        Ok(warnings)
    }

    /// Runs the model before and after each edit that has changed its batch, since rewritten sizes are a guess.
    fn check_batches(&self) -> Result<Vec<String>> {
        let mut warnings = Vec::new();
        for (index, edit) in self.edits.iter().enumerate() {
            let after = &self.drafts[index + 1];
            let finding = match edit {
                Edit::SetBatch { .. } => batch_check::check(&self.drafts[index], after, true),
                Edit::SetShapes { .. } => batch_check::check(&self.drafts[index], after, false),
                _ => batch_check::unchecked_sizes(after),
            };
            let (verdict, error) = match finding {
                Finding::None => continue,
                Finding::Wrong(error) if self.stays_wrong(index) => {
                    return Err(blaming(index, edit, BREAKS, error));
                }
                Finding::Wrong(error) | Finding::Doubtful(error) => ("may not do what you want", error),
                Finding::Unchecked(error) => ("is not checked", error),
            };
            warnings.push(blaming(index, edit, verdict, error).to_string());
        }
        Ok(warnings)
    }

    /// Whether no edit after the one at `index` could have mended it.
    fn stays_wrong(&self, index: usize) -> bool {
        let may_mend = |edit: &Edit| {
            !matches!(
                edit,
                Edit::Rename { .. }
                    | Edit::RenameNode { .. }
                    | Edit::AddOutput { .. }
                    | Edit::ReorderOutputs { .. }
                    | Edit::SetMetadata { .. }
                    | Edit::MoveWeights { .. }
                    | Edit::StoreShapes
            )
        };
        !self.edits[index + 1..].iter().any(may_mend)
    }
}
