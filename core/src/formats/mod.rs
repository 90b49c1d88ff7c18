//! The formats that this build has, and how the one of a given file is found.

mod bundle;
mod detect;
mod table;
mod targets;

use tensorlathe_format::lower::Decomposition;
use tensorlathe_format::source::FormatId;
use tensorlathe_format::{Reader, Target};
use tensorlathe_ir::Result;

pub(crate) use bundle::Bundle;
pub(crate) use detect::{Opened, open, open_member};
pub use detect::{is_zip_of_weights, main_file, named_models};
pub use table::Format;
pub use targets::TargetListing;

impl Format {
    /// The format of a source that one of the table's readers gave.
    pub(crate) fn with_id(id: FormatId) -> Result<Self> {
        let has_id = |format: &Self| format.plugin().is_some_and(|plugin| plugin.id == id);
        Self::ALL.iter().copied().find(has_id).ok_or_else(|| invalid!("this build lacks the format {}", id.0))
    }

    fn reader(self) -> Option<&'static dyn Reader> {
        self.plugin()?.reader
    }

    pub(crate) fn target(self) -> Option<&'static dyn Target> {
        self.plugin()?.target
    }
}

fn readers() -> impl Iterator<Item = &'static dyn Reader> {
    Format::ALL.iter().filter_map(|format| format.reader())
}

/// The names of the ops that a format has rules for. Those that only get their shapes end in `?`.
pub fn supported_ops(format: Format) -> Vec<String> {
    format.reader().map_or_else(Vec::new, Reader::supported_ops)
}

/// The functions of a text that a user wrote to stand for ops.
pub(crate) fn decompositions(text: &str) -> Result<Vec<Decomposition>> {
    let read = readers().find_map(|reader| reader.decompositions(text));
    read.unwrap_or_else(|| unsupported!("this build has no format that decompositions are written in"))
}

/// Joins names as in "a, b and c", with `conjunction` before the last.
fn in_a_sentence(names: &[String], conjunction: &str) -> String {
    match names {
        [first @ .., last] if !first.is_empty() => format!("{} {conjunction} {last}", first.join(", ")),
        _ => names.concat(),
    }
}
