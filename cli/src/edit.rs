//! Edits a model in place, and keeps lists of edits in files.

use std::io::Read;
use std::path::{Path, PathBuf};

use clap::{Arg, ArgAction, ArgMatches, Args, FromArgMatches};
use serde::Serialize;
use tensorlathe_core::{Blob, ErrorKind, Files, OpenOptions, Result, TargetListing};
use tensorlathe_edit::{Edit, Edited, FLAGS, Pieces, edits_of_flags, read_list, write_list};

use crate::checkpoint::Opened;
use crate::disk::{are_one_file, extension_of, failed};
use crate::job::Job;
use crate::outputs::{Outputs, WrittenFile};
use crate::printer::Printer;

/// The flag that names a list of edits.
const LIST_FLAG: &str = "edits";

#[derive(Args)]
pub struct Editing {
    model: PathBuf,
    /// The file to write, in the model's own format
    #[arg(short, long, value_name = "OUT")]
    output: PathBuf,
    /// Also write the edits as a list, which --edits applies to the next export of the model
    #[arg(long, value_name = "FILE.json")]
    save_edits: Option<PathBuf>,
    /// The signature whose graph is edited
    #[arg(long, value_name = "KEY")]
    signature: Option<String>,
    /// Save the model even if an edit seems to have broken it
    #[arg(long)]
    keep_broken: bool,
    #[command(flatten)]
    steps: Steps,
}

enum Step {
    Edit(Edit),
    List(PathBuf),
}

/// The edits of a command line, in its order. clap's derived parsers keep no order between different flags.
struct Steps(Vec<Step>);

impl Args for Steps {
    fn augment_args(command: clap::Command) -> clap::Command {
        let repeatable = |name: &'static str, help: &'static str| {
            Arg::new(name)
                .long(name)
                .help(help)
                .action(ArgAction::Append)
                .help_heading("Edits, which apply in their order")
        };
        let flags = FLAGS.iter().map(|flag| match flag.value {
            "" => repeatable(flag.name, flag.help).num_args(0).default_missing_value(""),
            value => repeatable(flag.name, flag.help).value_name(value).allow_negative_numbers(true),
        });
        command.args(flags).arg(repeatable(LIST_FLAG, "Apply a saved list of edits").value_name("FILE.json"))
    }

    fn augment_args_for_update(command: clap::Command) -> clap::Command {
        Self::augment_args(command)
    }
}

impl FromArgMatches for Steps {
    fn from_arg_matches(matches: &ArgMatches) -> std::result::Result<Self, clap::Error> {
        let mut given = Vec::new();
        for name in FLAGS.iter().map(|flag| flag.name).chain([LIST_FLAG]) {
            let values = matches.get_many::<String>(name).into_iter().flatten().cloned();
            given.extend(matches.indices_of(name).into_iter().flatten().zip(values.map(|value| (name, value))));
        }
        given.sort();
        let flags: Vec<(&str, String)> = given.into_iter().map(|(_, flag)| flag).collect();
        let mut steps = Vec::new();
        for run in flags.chunk_by(|first, second| first.0 != LIST_FLAG && second.0 != LIST_FLAG) {
            if let [(LIST_FLAG, path)] = run {
                steps.push(Step::List(path.into()));
            } else {
                let edits = edits_of_flags(run)
                    .map_err(|error| clap::Error::raw(clap::error::ErrorKind::InvalidValue, error))?;
                steps.extend(edits.into_iter().map(Step::Edit));
            }
        }
        Ok(Self(steps))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> std::result::Result<(), clap::Error> {
        *self = Self::from_arg_matches(matches)?;
        Ok(())
    }
}

/// The files that an edited model was saved to, and what the user should know of them.
#[derive(Serialize)]
pub struct Saving {
    pub files: Vec<WrittenFile>,
    pub edits: Vec<Edit>,
    pub warnings: Vec<String>,
}

/// Where an edited model goes.
pub struct Destination<'a> {
    pub output: &'a Path,
    /// A file for the list of edits.
    pub list: Option<&'a Path>,
    pub keeps_broken: bool,
}

pub(crate) fn edit(printer: &Printer, editing: &Editing) -> Result<()> {
    let job = printer.job;
    let mut edits = Vec::new();
    for step in &editing.steps.0 {
        match step {
            Step::Edit(edit) => edits.push(edit.clone()),
            Step::List(path) => edits.extend(job.read_edits(path)?),
        }
    }
    let files = job.disk.model(&editing.model, None, &|message| job.warn(message))?;
    let mut edited = Edited::open(&files, editing.signature.as_deref())?;
    job.apply_edits(&mut edited, &edits).map_err(|error| error.in_file(&editing.model.to_string_lossy()))?;
    let destination =
        Destination { output: &editing.output, list: editing.save_edits.as_deref(), keeps_broken: editing.keep_broken };
    let saving = job.save_edited(&edited, &editing.model, &destination)?;
    let count = if edits.len() == 1 { "1 edit".into() } else { format!("{} edits", edits.len()) };
    job.tell(&format!("wrote {} with {count}; `tensorlathe diff` shows what has changed", editing.output.display()));
    printer.json_only(&saving)
}

/// A list of edits, in which the files that they name go by their paths from the list's folder, if they lie in that.
pub fn list_text(edits: &[Edit], list: &Path) -> String {
    let absolute = |path: &Path| std::path::absolute(path).unwrap_or_else(|_| path.into());
    let folder = absolute(list).with_file_name("");
    let mut edits = edits.to_vec();
    for edit in &mut edits {
        edit.rename_files(&|name| {
            let path = absolute(Path::new(name));
            path.strip_prefix(&folder).unwrap_or(&path).to_string_lossy().into_owned()
        });
    }
    write_list(&edits)
}

/// Whether a file has just these bytes.
fn holds(path: &Path, pieces: &Pieces) -> bool {
    let Ok(mut file) = std::fs::File::open(path) else { return false };
    let mut compare = |bytes: &[u8]| {
        let mut stored = vec![0; bytes.len()];
        if file.read_exact(&mut stored).is_ok() && stored == bytes { Ok(()) } else { Err(failed(path, "it differs")) }
    };
    path.metadata().is_ok_and(|metadata| metadata.len() == pieces.size()) && pieces.stream(&mut compare).is_ok()
}

impl Job<'_> {
    /// Reads a list of edits. The files that they name are sought from the list's folder.
    pub fn read_edits(&self, path: &Path) -> Result<Vec<Edit>> {
        let mut edits = read_list(&self.disk.text(path)?).map_err(|error| error.in_file(&path.to_string_lossy()))?;
        for edit in &mut edits {
            edit.rename_files(&|name| path.with_file_name("").join(name).to_string_lossy().into_owned());
        }
        Ok(edits)
    }

    pub fn apply_edits(&self, edited: &mut Edited, edits: &[Edit]) -> Result<()> {
        edited.apply_all(edits, &|path| self.disk.model(Path::new(path), None, &|message| self.warn(message)))
    }

    /// Opens a model after some edits, for any other job.
    pub(crate) fn open_edited(&self, files: &Files, options: &OpenOptions, edits: &[Edit]) -> Result<Opened> {
        if edits.is_empty() {
            return Opened::of(files, options);
        }
        let mut edited = Edited::open(files, options.signature.as_deref())?;
        self.apply_edits(&mut edited, edits)?;
        Opened::of(&self.checked_files(&edited)?, &edited.naming_sizes(options))
    }

    /// The files of an edited model. Whatever saving it would warn of, or refuse it for, is a warning.
    pub fn checked_files(&self, edited: &Edited) -> Result<Files> {
        let findings = edited.check().unwrap_or_else(|error| vec![error.to_string()]);
        edited.warnings().iter().chain(&findings).for_each(|warning| self.warn(warning));
        edited.files()
    }

    /// Writes an edited model, whose file was `source`, with the side files that it needs.
    pub fn save_edited(&self, edited: &Edited, source: &Path, destination: &Destination) -> Result<Saving> {
        let &Destination { output, list, keeps_broken } = destination;
        let named_format =
            TargetListing::for_extension(&extension_of(output), None, None).ok().map(|target| target.format);
        if let Some(other) = named_format.filter(|&format| format != edited.format()) {
            let cause = format!("editing keeps the format, {}; for {other}, convert with --edits", edited.format());
            return Err(failed(output, cause).with_kind(ErrorKind::BadOption));
        }
        let mut outputs = Outputs::new(&self.disk, [output].into_iter().chain(list))?;
        let name = output.file_name().unwrap_or_default().to_string_lossy();
        let saved = if keeps_broken { edited.save_unchecked(&name) } else { edited.save(&name) };
        let saved = saved.map_err(|error| error.in_file(&source.to_string_lossy()))?;
        let total: u64 = saved.files.iter().map(|file| file.pieces.size()).sum();
        let mut done = 0;
        for file in &saved.files {
            let path = output.with_file_name("").join(&file.name);
            // A side file keeps its name, so the source or another model may have one there already.
            if !file.name.starts_with(&*name) && path.exists() {
                if are_one_file(&path, &source.with_file_name("").join(&file.name)) || holds(&path, &file.pieces) {
                    continue;
                }
                let cause = "the model needs its weights under this name, and another file has it; write to another \
                    folder, or add --move-weights outside";
                return Err(failed(&path, cause).with_kind(ErrorKind::BadOption));
            }
            outputs.append_under(&output.with_file_name(""), &file.name, &[])?;
            file.pieces.stream(&mut |bytes| {
                done += bytes.len();
                self.console.progress(done as f32 / total as f32);
                outputs.append(&path, bytes)
            })?;
        }
        if let Some(list) = list {
            outputs.append(list, list_text(edited.edits(), list).as_bytes())?;
        }
        let files = outputs.finish()?;
        saved.warnings.iter().for_each(|warning| self.warn(warning));
        Ok(Saving { files, edits: edited.edits().to_vec(), warnings: saved.warnings })
    }
}
