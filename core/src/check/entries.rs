//! Checks each signature of a model that was opened with several.

use std::rc::Rc;

use tensorlathe_ir::Result;
use tensorlathe_runtime::Accelerator;

use super::{Check, Verdict};
use crate::model::Model;

impl Model {
    /// Compares each entry with its namesake in `other`. It gives the check of the first that does not pass, or else
    /// the sum of all.
    pub(super) async fn compare_entries(
        &self,
        other: &Model,
        accelerator: Option<Rc<dyn Accelerator>>,
        progress: &dyn Fn(f32),
    ) -> Result<Check> {
        let entries = self.entries();
        let mut sum: Option<Check> = None;
        for (index, entry) in entries.iter().enumerate() {
            let key = entry.key();
            let progress = |share: f32| progress((index as f32 + share) / entries.len() as f32);
            let counterpart = other.at_signature(key).map_err(|error| error.in_file(&other.name))?;
            let mut check = entry.compare_entry(&counterpart, None, accelerator.clone(), &progress).await?;
            if check.verdict != Verdict::Agree {
                check.notes.insert(0, format!("This is of the signature \"{key}\"."));
                return Ok(check);
            }
            sum = Some(match sum {
                Some(sum) => sum.and(check),
                None => check,
            });
        }
        let mut sum = sum.ok_or_else(|| invalid!("it has no entry"))?;
        let keys: Vec<&str> = entries.iter().map(|entry| entry.key()).collect();
        sum.notes.insert(0, format!("Each of the signatures [{}] was checked by itself.", keys.join(", ")));
        Ok(sum)
    }
}

impl Check {
    /// Two checks that have passed, as one. It has the lesser coverage.
    fn and(mut self, other: Self) -> Self {
        self.coverage = self.coverage.into_iter().chain(other.coverage).reduce(f64::min);
        self.input_sets += other.input_sets;
        self.inner_tensors += other.inner_tensors;
        self.placement += &other.placement;
        self.runs.extend(other.runs);
        self.notes.extend(other.notes);
        self
    }
}
