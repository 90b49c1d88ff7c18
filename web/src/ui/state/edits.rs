//! Edits to a model, and their history. An edit changes only the options that the model is opened with.

use tensorlathe_core::{Device, OpenOptions, Report, Size};

/// Inputs and outputs go by the names that they have now, after any renaming.
#[derive(Clone, PartialEq)]
pub enum Edit {
    /// A shape of `None` restores the file's.
    Shape {
        input: String,
        shape: Option<Vec<Size>>,
    },
    /// An empty name restores the file's.
    Rename {
        name: String,
        new_name: String,
    },
    AddOutput(String),
    RemoveOutput(String),
    /// Chooses another signature, and drops all edits but the decompositions.
    Signature(String),
    /// Adds the decompositions of custom ops that an MLIR file holds.
    Decompose {
        file_name: String,
        text: String,
    },
    /// Takes the options that cut the model down to a part of it.
    Cut(OpenOptions),
    /// Pins a node or a name scope to a device. `None` lets the plan choose.
    Pin {
        name: String,
        device: Option<Device>,
    },
}

/// The sum of some edits.
#[derive(Clone, Default, PartialEq)]
pub struct Edition {
    pub options: OpenOptions,
    /// The file that each decomposition came from, for the command line.
    pub decomposition_files: Vec<String>,
}

impl Edition {
    /// `report` is of the model as this edition has it.
    pub fn after(&self, edit: Edit, report: &Report) -> Self {
        let Self { mut options, mut decomposition_files } = self.clone();
        let name_in_file = |name: &str| self.options.old_name(name).to_string();
        let outputs = report.outputs.iter().map(|output| name_in_file(&output.name));
        match edit {
            Edit::Shape { input, shape: Some(shape) } => _ = options.shapes.insert(name_in_file(&input), shape),
            Edit::Shape { input, shape: None } => _ = options.shapes.remove(&name_in_file(&input)),
            Edit::Rename { name, new_name } => {
                let original = name_in_file(&name);
                if new_name.is_empty() || new_name == original {
                    options.renames.remove(&original);
                } else {
                    options.renames.insert(original, new_name);
                }
            }
            Edit::AddOutput(name) => options.outputs = outputs.chain([name]).collect(),
            Edit::RemoveOutput(name) => {
                let removed = name_in_file(&name);
                options.outputs = outputs.filter(|output| *output != removed).collect();
                options.renames.remove(&removed);
            }
            Edit::Signature(key) => {
                options = OpenOptions::default();
                options.signature = Some(key);
                options.decompositions = self.options.decompositions.clone();
            }
            Edit::Decompose { file_name, text } => {
                decomposition_files.push(file_name);
                options.decompositions.push(text);
            }
            Edit::Cut(cut_options) => options = cut_options,
            Edit::Pin { name, device: Some(device) } => _ = options.pins.insert(name, device),
            Edit::Pin { name, device: None } => _ = options.pins.remove(&name),
        }
        Self { options, decomposition_files }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Step {
    Undo,
    Redo,
}

/// Its methods give a new history, since the old one stays until the engine has accepted the change.
#[derive(Clone, Default)]
pub struct History {
    past: Vec<Edition>,
    pub now: Edition,
    /// The editions that were undone. The last is the next to be redone.
    future: Vec<Edition>,
}

impl History {
    pub fn starting_with(options: OpenOptions) -> Self {
        // A script gives texts, and the command needs a file for each.
        let numbers = 1..=options.decompositions.len();
        let decomposition_files = numbers.map(|number| format!("decomposition{number}.mlir")).collect();
        Self { now: Edition { options, decomposition_files }, ..Self::default() }
    }

    pub fn followed_by(&self, edition: Edition) -> Self {
        let mut past = self.past.clone();
        past.push(self.now.clone());
        Self { past, now: edition, future: vec![] }
    }

    /// The history after one step, if there is one to take.
    pub fn stepped(&self, step: Step) -> Option<Self> {
        let Self { mut past, now: before, mut future } = self.clone();
        let now = match step {
            Step::Undo => {
                future.push(before);
                past.pop()?
            }
            Step::Redo => {
                past.push(before);
                future.pop()?
            }
        };
        Some(Self { past, now, future })
    }

    pub fn can_undo(&self) -> bool {
        !self.past.is_empty()
    }

    pub fn can_redo(&self) -> bool {
        !self.future.is_empty()
    }
}
