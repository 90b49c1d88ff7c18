//! Edits an open model, and saves it in its own format.

use std::path::{Path, PathBuf};

use tensorlathe_cli::disk::Supplier;
use tensorlathe_cli::edit::Destination;
use tensorlathe_cli::job::Job;
use tensorlathe_core::{Model, OpenOptions, Result};
use tensorlathe_edit::{Edited, read_list, take_edits};

use crate::json::to_json;

/// A model's edits, and the file that they are of.
#[derive(Clone)]
pub struct Editing {
    edited: Edited,
    source: PathBuf,
}

/// The edits to make: a list's text, or its file.
pub enum Edits {
    Text(String),
    File(PathBuf),
}

impl Editing {
    /// What the `options` change of the model is taken out of them, and becomes the first edits.
    pub fn start(job: &Job, source: PathBuf, supplier: Option<Supplier>, options: &mut OpenOptions) -> Result<Self> {
        let files = job.disk.model(&source, supplier, &|message| job.warn(message))?;
        let mut edited = Edited::open(&files, options.signature.as_deref())?;
        job.apply_edits(&mut edited, &take_edits(options))?;
        Ok(Self { edited, source })
    }

    /// Makes further edits, and opens the result.
    pub fn apply(&mut self, job: &Job, edits: &Edits, options: &OpenOptions) -> Result<Model> {
        let edits = match edits {
            Edits::Text(text) => read_list(text)?,
            Edits::File(path) => job.read_edits(path)?,
        };
        job.apply_edits(&mut self.edited, &edits)?;
        Model::open(&job.checked_files(&self.edited)?, &self.edited.naming_sizes(options))
    }

    pub fn edits(&self) -> Result<String> {
        to_json(&self.edited.edits())
    }

    /// Gives the report of saving.
    pub fn save(&self, job: &Job, output: &Path, keeps_broken: bool) -> Result<String> {
        to_json(&job.save_edited(&self.edited, &self.source, &Destination { output, list: None, keeps_broken })?)
    }
}
