//! Edits to a model, and their history. An edit changes only what the model is opened with: options, and edits of its file.

use std::collections::BTreeMap;

use tensorlathe_core::{DType, Device, OpenOptions, Report, Size};
use tensorlathe_web::edit_requests::Change;
use tensorlathe_web::requests::{FileEdits, Open};

/// Inputs and outputs go by the names that they have now, after any renaming.
#[derive(Clone, PartialEq)]
pub enum Edit {
    /// A shape of `None` restores the file's.
    Shape {
        input: String,
        shape: Option<Vec<Size>>,
    },
    /// A type of `None` restores the file's.
    Type {
        input: String,
        dtype: Option<DType>,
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
    /// Likewise for another model of a bundle.
    Member(String),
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
    /// What only an edit of the file itself can do.
    File(Change),
}

/// The sum of some edits.
#[derive(Clone, Default, PartialEq)]
pub struct Edition {
    pub options: OpenOptions,
    /// They come before the options.
    pub edits: FileEdits,
    /// The file that each decomposition came from, for the command line.
    pub decomposition_files: Vec<String>,
    /// The inputs' shapes with the names that `options.dims` has since fixed, by the inputs' names in the file.
    named_shapes: BTreeMap<String, Vec<Size>>,
}

impl Edition {
    /// The edition that has the edit among its options. `report` is of the model as this edition has it.
    pub fn after(&self, edit: Edit, report: &Report) -> Self {
        let Self { mut options, mut edits, mut decomposition_files, mut named_shapes } = self.clone();
        let name_in_file = |name: &str| self.options.old_name(name).to_string();
        let outputs = report.outputs.iter().map(|output| name_in_file(&output.name));
        match edit {
            Edit::Shape { input, shape } => {
                for port in &report.inputs {
                    let shown_shape = || port.shape.clone().unwrap_or_default();
                    named_shapes.entry(name_in_file(&port.name)).or_insert_with(shown_shape);
                }
                set_shape(&mut options, &mut named_shapes, name_in_file(&input), shape);
            }
            Edit::Type { input, dtype: Some(dtype) } => _ = options.dtypes.insert(name_in_file(&input), dtype),
            Edit::Type { input, dtype: None } => _ = options.dtypes.remove(&name_in_file(&input)),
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
                edits = FileEdits::default();
                options = OpenOptions::default();
                options.member = self.options.member.clone();
                options.signature = Some(key);
                options.decompositions = self.options.decompositions.clone();
            }
            Edit::Member(path) => {
                options = OpenOptions::default();
                options.member = Some(path);
                options.decompositions = self.options.decompositions.clone();
            }
            Edit::Decompose { file_name, text } => {
                decomposition_files.push(file_name);
                options.decompositions.push(text);
            }
            Edit::Cut(cut_options) => options = cut_options,
            Edit::Pin { name, device: Some(device) } => _ = options.pins.insert(name, device),
            Edit::Pin { name, device: None } => _ = options.pins.remove(&name),
            Edit::File(_) => {}
        }
        if options.dims.is_empty() {
            // The report then has every name.
            named_shapes.clear();
        }
        Self { options, edits, decomposition_files, named_shapes }
    }

    /// The edition that an engine has made of this one, by editing the file.
    pub fn amended(&self, options: OpenOptions, edits: FileEdits) -> Self {
        // An engine sends copies of the files, and equal editions must have the very same ones.
        let edits = if edits.list == self.edits.list { self.edits.clone() } else { edits };
        Self { options, edits, decomposition_files: self.decomposition_files.clone(), named_shapes: BTreeMap::new() }
    }

    /// Whether any of the options cuts, shapes or renames the model.
    pub fn has_edits_as_options(&self) -> bool {
        let OpenOptions { inputs, outputs, shapes, dims, dtypes, renames, .. } = &self.options;
        inputs.len() + outputs.len() + shapes.len() + dims.len() + dtypes.len() + renames.len() > 0
    }

    /// Whether the model is cut down to a part of it.
    pub fn is_part(&self) -> bool {
        !self.options.inputs.is_empty() || self.edits.is_cut
    }
}

/// Sets one input's shape. A size whose name other inputs have too is fixed, or freed again, in all of them.
fn set_shape(
    options: &mut OpenOptions,
    named_shapes: &mut BTreeMap<String, Vec<Size>>,
    input: String,
    shape: Option<Vec<Size>>,
) {
    let old_shape = named_shapes.remove(&input).unwrap_or_default();
    let is_shared = |size: &Size| named_shapes.values().flatten().any(|other| other == size);
    let Some(mut shape) = shape else {
        options.shapes.remove(&input);
        options.dims.retain(|name, _| !old_shape.contains(&Size::Named(name.clone())));
        return;
    };
    if shape.len() == old_shape.len() {
        for (size, old_size) in shape.iter_mut().zip(&old_shape) {
            let Size::Named(name) = old_size else { continue };
            // An expression in names, such as `2*n`, has no size of its own to set.
            let is_plain_name = name.chars().all(|character| character.is_alphanumeric() || character == '_');
            match *size {
                Size::Fixed(fixed) if is_plain_name && is_shared(old_size) => {
                    options.dims.insert(name.clone(), fixed as i64);
                    *size = old_size.clone();
                }
                _ if size == old_size => _ = options.dims.remove(name),
                _ => {}
            }
        }
    }
    if shape != old_shape || shape.is_empty() {
        options.shapes.insert(input.clone(), shape.clone());
    }
    named_shapes.insert(input, shape);
    options.dims.retain(|name, _| named_shapes.values().flatten().any(|size| *size == Size::Named(name.clone())));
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
    pub fn starting_with(Open { options, edits, .. }: Open) -> Self {
        // A script gives texts, and the command needs a file for each.
        let numbers = 1..=options.decompositions.len();
        let decomposition_files = numbers.map(|number| format!("decomposition{number}.mlir")).collect();
        Self { now: Edition { options, edits, decomposition_files, ..Edition::default() }, ..Self::default() }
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

    /// The last edition before the model was cut, or else the present one without its cut.
    pub fn last_whole(&self) -> Edition {
        if let Some(whole) = self.past.iter().rfind(|edition| !edition.is_part()) {
            return whole.clone();
        }
        let mut options = OpenOptions::default();
        options.member = self.now.options.member.clone();
        options.signature = self.now.options.signature.clone();
        options.decompositions = self.now.options.decompositions.clone();
        Edition { options, decomposition_files: self.now.decomposition_files.clone(), ..Edition::default() }
    }

    pub fn can_undo(&self) -> bool {
        !self.past.is_empty()
    }

    pub fn can_redo(&self) -> bool {
        !self.future.is_empty()
    }
}
