//! Edits to a model, their history, and the command line that makes the same.

use tensorlathe_core::{Device, Format, ImageLayout, OpenOptions, Report, Size};

#[derive(Clone, PartialEq)]
pub enum Edit {
    /// An input's new shape, or `None` for the file's own.
    Shape(String, Option<Vec<Size>>),
    Rename(String, String),
    AddOutput(String),
    RemoveOutput(String),
    Signature(String),
    /// An MLIR file's name and text.
    Decompose(String, String),
    Cut(OpenOptions),
    /// A node or a name scope, and its device, or `None` to let the plan choose.
    Pin(String, Option<Device>),
}

/// The sum of some edits.
#[derive(Clone, Default, PartialEq)]
pub struct Edition {
    pub options: OpenOptions,
    decomposition_files: Vec<String>,
}

impl Edition {
    /// `report` is of the model as this edition has it.
    pub fn after(&self, edit: Edit, report: &Report) -> Self {
        let Self { mut options, mut decomposition_files } = self.clone();
        let old = |name: &str| self.options.old_name(name).to_string();
        let outputs = report.outputs.iter().map(|port| old(&port.name));
        match edit {
            Edit::Shape(input, Some(shape)) => _ = options.shapes.insert(old(&input), shape),
            Edit::Shape(input, None) => _ = options.shapes.remove(&old(&input)),
            Edit::Rename(name, new) if new.is_empty() || new == old(&name) => _ = options.renames.remove(&old(&name)),
            Edit::Rename(name, new) => _ = options.renames.insert(old(&name), new),
            Edit::AddOutput(name) => options.outputs = outputs.chain([name]).collect(),
            Edit::RemoveOutput(name) => {
                options.outputs = outputs.filter(|own| *own != old(&name)).collect();
                options.renames.remove(&old(&name));
            }
            Edit::Signature(key) => {
                options = OpenOptions::default();
                options.signature = Some(key);
                options.decompositions = self.options.decompositions.clone();
            }
            Edit::Decompose(file, text) => {
                decomposition_files.push(file);
                options.decompositions.push(text);
            }
            Edit::Pin(name, Some(device)) => _ = options.pins.insert(name, device),
            Edit::Pin(name, None) => _ = options.pins.remove(&name),
            Edit::Cut(cut) => options = cut,
        }
        Self { options, decomposition_files }
    }

    /// For a POSIX shell.
    pub fn command(&self, model: &str, target: &Target) -> String {
        let options = &self.options;
        let stem = model.rsplit_once('.').map_or(model, |(stem, _)| stem);
        let result = format!(
            "{stem}{}.{}",
            if model.ends_with(target.extension()) { ".converted" } else { "" },
            target.extension()
        );
        let path = |name: &str| quoted(&format!("{}{name}", if name.starts_with('-') { "./" } else { "" }));
        let shape = |(name, sizes): (&String, &Vec<Size>)| {
            format!("{name}={}", sizes.iter().map(Size::to_string).collect::<Vec<_>>().join(","))
        };
        let list = |names: &[String]| Vec::from_iter((!names.is_empty()).then(|| names.join(",")));
        let flags = [
            ("signature", options.signature.iter().cloned().collect()),
            ("inputs", list(&options.inputs)),
            ("outputs", list(&options.outputs)),
            ("shape", options.shapes.iter().map(shape).collect()),
            ("rename", options.renames.iter().map(|(old, new)| format!("{old}={new}")).collect()),
            ("decompose", self.decomposition_files.clone()),
            ("opset", target.opset.iter().map(i64::to_string).collect()),
            ("layout", target.layout.iter().map(|layout| format!("{layout:?}").to_lowercase()).collect()),
        ];
        let flag = |name: &str, value: &String| {
            format!(" --{name}{}{}", if value.starts_with('-') { '=' } else { ' ' }, quoted(value))
        };
        let flags: String =
            flags.iter().flat_map(|(name, values)| values.iter().map(|value| flag(name, value))).collect();
        format!(
            "tensorlathe convert {} -o {}{flags}{}",
            path(model),
            path(&result),
            if target.fuse_lstm { " --fuse-lstm" } else { "" }
        )
    }
}

fn quoted(word: &str) -> String {
    let is_plain = !word.is_empty() && word.chars().all(|c| c.is_ascii_alphanumeric() || "_-./:=,".contains(c));
    if is_plain { word.into() } else { format!("'{}'", word.replace('\'', r"'\''")) }
}

/// What to convert to.
#[derive(Clone, Copy, PartialEq, serde::Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Target {
    pub to: Format,
    pub opset: Option<i64>,
    pub layout: Option<ImageLayout>,
    pub fuse_lstm: bool,
}

impl Target {
    fn extension(&self) -> &'static str {
        match self.to {
            Format::Tflite => "tflite",
            Format::Onnx => "onnx",
            Format::StableHlo => "mlir",
            _ => "pb",
        }
    }
}

#[derive(Clone, Default)]
pub struct History {
    past: Vec<Edition>,
    pub now: Edition,
    future: Vec<Edition>,
}

impl History {
    pub fn starting_with(options: OpenOptions) -> Self {
        // A script gives texts, and the command needs a file for each.
        let numbers = 1..=options.decompositions.len();
        let decomposition_files = numbers.map(|number| format!("decomposition{number}.mlir")).collect();
        Self { now: Edition { options, decomposition_files }, ..Self::default() }
    }

    pub fn with(&self, edition: Edition) -> Self {
        Self { past: [&self.past[..], std::slice::from_ref(&self.now)].concat(), now: edition, future: vec![] }
    }

    /// One step forward or back, if there is one.
    pub fn stepped(&self, is_forward: bool) -> Option<Self> {
        let mut next = self.clone();
        let (from, to) =
            if is_forward { (&mut next.future, &mut next.past) } else { (&mut next.past, &mut next.future) };
        to.push(std::mem::replace(&mut next.now, from.pop()?));
        Some(next)
    }

    /// Whether there is a step back, and one forward.
    pub fn steps(&self) -> [bool; 2] {
        [!self.past.is_empty(), !self.future.is_empty()]
    }
}
