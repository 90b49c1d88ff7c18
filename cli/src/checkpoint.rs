//! Inspects, compares and converts weights that have no graph.

use std::path::Path;

use clap::Args;
use serde::Serialize;
use serde_json::json;
pub use tensorlathe_checkpoint::{Checkpoint, Query};
use tensorlathe_checkpoint::{Comparison, counted};
use tensorlathe_core::{Error, ErrorKind, Files, Model, OpenOptions, Result, TargetListing, Verdict};

use crate::disk::extension_of;
use crate::job::Job;
use crate::outputs::{Outputs, WrittenFile};
use crate::verify::Verified;
use crate::{checkpoint_text, json, text};

/// What a set of files holds.
pub enum Opened {
    Model(Box<Model>),
    Checkpoint(Box<Checkpoint>),
}

#[derive(Args)]
#[command(next_help_heading = "For weights without a graph")]
pub struct Searching {
    /// List only the tensors with each of these words in their name or type
    #[arg(long, value_name = "WORDS")]
    search: Option<String>,
    /// Read each listed tensor, and show its statistics and its histogram
    #[arg(long)]
    statistics: bool,
}

impl Searching {
    pub fn query(self) -> Query {
        Query { search: self.search, statistics: self.statistics }
    }
}

/// The safetensors file that a conversion wrote, and its check.
#[derive(Serialize)]
pub struct CheckpointConversion {
    pub files: Vec<WrittenFile>,
    pub warnings: Vec<String>,
    /// There is none of what was written to a pipe.
    pub check: Option<Comparison>,
}

impl CheckpointConversion {
    pub(crate) fn remark(&self) -> String {
        let WrittenFile { path, bytes } = &self.files[0];
        let check = match &self.check {
            Some(check) => format!("read back, and equal in every bit of {}", counted(check.counts.same, "tensor")),
            None => "`tensorlathe verify` checks it".into(),
        };
        format!("wrote {} ({bytes} bytes); {check}", path.display())
    }
}

impl Opened {
    pub fn of(files: &Files, options: &OpenOptions) -> Result<Self> {
        let error = match Model::open(files, options) {
            Ok(model) => return Ok(Self::Model(model.into())),
            Err(error) => error,
        };
        let checkpoint = Checkpoint::instead_of(error, files)?;
        if *options != OpenOptions::default() {
            return Err(checkpoint.takes_no_options());
        }
        Ok(Self::Checkpoint(checkpoint.into()))
    }

    /// The model, for work that needs a graph.
    pub fn model(self) -> Result<Model> {
        match self {
            Self::Model(model) => Ok(*model),
            Self::Checkpoint(checkpoint) => Err(checkpoint.lacks_a_graph()),
        }
    }
}

pub(crate) fn names_safetensors(output: &Path) -> bool {
    extension_of(output) == "safetensors"
}

/// Whether two paths are compared tensor by tensor, even if one of them is a language model.
pub(crate) fn are_weight_files(paths: [&Path; 2]) -> bool {
    paths.into_iter().all(|path| extension_of(path) == "gguf") || paths.into_iter().any(names_safetensors)
}

impl Job<'_> {
    pub fn open_checkpoint(&self, path: &Path) -> Result<Checkpoint> {
        Checkpoint::open(&self.disk.model(path, None, &|message| self.warn(message))?)
    }

    /// Writes a safetensors file, reads it back, and compares every tensor.
    pub fn convert_checkpoint(&self, checkpoint: &Checkpoint, output: &Path) -> Result<CheckpointConversion> {
        if !names_safetensors(output) {
            return Err(match TargetListing::for_extension(&extension_of(output), None, None) {
                Ok(_) => checkpoint.lacks_a_graph(),
                Err(_) => Error::bad_option("weights without a graph convert to a .safetensors file"),
            });
        }
        let mut outputs = Outputs::new(&self.disk, [output])?;
        let progress = self.progress();
        let warnings =
            checkpoint.write_safetensors(&mut |bytes| outputs.append(output, bytes), &|share| progress(share / 2.0))?;
        let files = outputs.finish()?;
        let mut check = None;
        if output.is_file() {
            let comparison =
                checkpoint.compare(&self.open_checkpoint(output)?, &|share| progress(0.5 + share / 2.0))?;
            if !comparison.passed {
                let message = format!("it was written, but differs from its source: {}", comparison.summary);
                return Err(Error::of_kind(ErrorKind::Check, message).in_file(&output.to_string_lossy()));
            }
            check = Some(comparison);
        }
        warnings.iter().for_each(|warning| self.warn(warning));
        Ok(CheckpointConversion { files, warnings, check })
    }

    /// Compares every tensor of two checkpoints.
    pub fn compare_checkpoints(&self, [first, second]: [&Checkpoint; 2]) -> Result<Verified> {
        let comparison = first.compare(second, &self.progress())?;
        let verdict = match comparison.verdict {
            Verdict::Agree => "The checkpoints agree",
            Verdict::Differ => "The checkpoints differ",
            _ => "The check is inconclusive",
        };
        let verdict = format!("{verdict}: {}.", comparison.summary);
        let mut fields = json::of(&comparison)?;
        if !comparison.passed {
            let mut error = Error::of_kind(ErrorKind::Check, verdict.clone()).in_file(first.name());
            if let Some(difference) = comparison.weights.first() {
                error = error.about_node(&difference.name);
            }
            fields["error"] = json!(error);
        }
        let text = text::printable(&(checkpoint_text::differences(&comparison) + &verdict));
        Ok(Verified { passed: comparison.passed, text, json: fields })
    }
}
