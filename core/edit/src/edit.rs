//! The edits, and the JSON in which a list of them is kept.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};
use tensorlathe_core::{DType, Error, Result, Size};
use tensorlathe_ir::list;

/// The version of the lists that are written. It changes only if an old list would come to mean something else.
const VERSION: u64 = 1;

/// One change to a model. It names nodes and tensors as the model shows them after the edits before it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "edit", rename_all = "snake_case", deny_unknown_fields)]
pub enum Edit {
    /// Renames an input, an output or a tensor, or else a node.
    Rename {
        name: String,
        to: String,
    },
    RenameNode {
        node: String,
        to: String,
    },
    AddOutput {
        tensor: String,
    },
    /// Also removes the nodes that only this output needs.
    RemoveOutput {
        output: String,
    },
    ReorderOutputs {
        outputs: Vec<String>,
    },
    /// Keeps the part between some tensors. An empty list leaves that end as it is.
    Cut {
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        inputs: Vec<String>,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        outputs: Vec<String>,
    },
    SetShapes {
        shapes: BTreeMap<String, Vec<Size>>,
    },
    /// Sets the first axis of every input.
    SetBatch {
        size: Size,
    },
    /// Sets a named size in every input that has it.
    SetSize {
        name: String,
        size: Size,
    },
    SetType {
        input: String,
        dtype: DType,
        /// Whether a cast back to the old type follows the input.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        cast: bool,
    },
    MakeConstant {
        input: String,
        value: Array,
    },
    MakeInput {
        tensor: String,
    },
    ReplaceWeight {
        weight: String,
        value: Array,
    },
    /// The value may be a text that spells it. `null` removes the attribute.
    SetAttribute {
        node: String,
        attribute: String,
        value: Json,
    },
    /// Hands an operand to all that use the node's result. The default is the first that is no constant.
    RemoveNode {
        node: String,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        operand: Option<usize>,
    },
    /// With no tensor, an optional operand is left out.
    Rewire {
        node: String,
        operand: usize,
        tensor: Option<String>,
    },
    Insert {
        op: String,
        /// The first operand. All that used it get the new node's result.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        after: Option<String>,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        operands: Vec<Option<Operand>>,
        #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
        attributes: BTreeMap<String, Json>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        name: Option<String>,
        /// The names of its results.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        outputs: Vec<String>,
    },
    /// With no value, the entry is removed.
    SetMetadata {
        key: String,
        value: Option<String>,
    },
    MoveWeights {
        to: Place,
    },
    StoreShapes,
    /// Feeds outputs to the inputs of another model. With no wires, they are paired in order.
    Join {
        model: String,
        #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
        wires: BTreeMap<String, String>,
    },
}

/// A tensor's elements.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Array {
    /// The name of an .npy file.
    File(String),
    /// A number, or nested lists of numbers.
    Numbers(Json),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged, expecting = "an operand is a tensor's name, null, or {\"constant\": …}")]
pub enum Operand {
    Tensor(String),
    Constant {
        constant: Array,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        dtype: Option<DType>,
    },
}

/// Where weights lie: in the model's file, or in one beside it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Place {
    Inside,
    Outside,
}

impl Edit {
    /// The names of the files that it reads.
    pub fn files(&self) -> Vec<&str> {
        let arrays = match self {
            Self::Join { model, .. } => return vec![model],
            Self::MakeConstant { value, .. } | Self::ReplaceWeight { value, .. } => vec![value],
            Self::Insert { operands, .. } => operands.iter().flatten().filter_map(Operand::constant).collect(),
            _ => vec![],
        };
        arrays.into_iter().filter_map(Array::file).collect()
    }

    /// Gives each of those files another name.
    pub fn rename_files(&mut self, renamed: &dyn Fn(&str) -> String) {
        let rename = |array: &mut Array| {
            if let Array::File(name) = array {
                *name = renamed(name);
            }
        };
        match self {
            Self::Join { model, .. } => *model = renamed(model),
            Self::MakeConstant { value, .. } | Self::ReplaceWeight { value, .. } => rename(value),
            Self::Insert { operands, .. } => {
                for operand in operands.iter_mut().flatten() {
                    if let Operand::Constant { constant, .. } = operand {
                        rename(constant);
                    }
                }
            }
            _ => {}
        }
    }
}

impl Operand {
    fn constant(&self) -> Option<&Array> {
        if let Self::Constant { constant, .. } = self { Some(constant) } else { None }
    }
}

impl Array {
    pub(crate) fn file(&self) -> Option<&str> {
        if let Self::File(name) = self { Some(name) } else { None }
    }
}

/// A value as a user would type it: a text without its quotes.
pub(crate) fn spelled(value: &Json) -> String {
    value.as_str().map_or_else(|| value.to_string(), String::from)
}

impl fmt::Display for Edit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let from = |array: &Array| array.file().map(|name| format!(" from {name}")).unwrap_or_default();
        match self {
            Self::Rename { name, to } => write!(f, "rename \"{name}\" to \"{to}\""),
            Self::RenameNode { node, to } => write!(f, "rename the node \"{node}\" to \"{to}\""),
            Self::AddOutput { tensor } => write!(f, "add the output \"{tensor}\""),
            Self::RemoveOutput { output } => write!(f, "remove the output \"{output}\""),
            Self::ReorderOutputs { outputs } => write!(f, "order the outputs as {}", list(outputs)),
            Self::Cut { inputs, outputs } if inputs.is_empty() => write!(f, "cut up to {}", list(outputs)),
            Self::Cut { inputs, outputs } if outputs.is_empty() => write!(f, "cut from {}", list(inputs)),
            Self::Cut { inputs, outputs } => write!(f, "cut from {} to {}", list(inputs), list(outputs)),
            Self::SetShapes { shapes } => {
                let each: Vec<_> =
                    shapes.iter().map(|(name, shape)| format!("\"{name}\" to {}", list(shape))).collect();
                write!(f, "set the shape of {}", each.join(", "))
            }
            Self::SetBatch { size } => write!(f, "set the batch to {size}"),
            Self::SetSize { name, size } => write!(f, "set the size \"{name}\" to {size}"),
            Self::SetType { input, dtype, cast } => {
                write!(f, "set the type of \"{input}\" to {dtype}{}", if *cast { ", with a cast" } else { "" })
            }
            Self::MakeConstant { input, value } => write!(f, "make \"{input}\" a constant{}", from(value)),
            Self::MakeInput { tensor } => write!(f, "make \"{tensor}\" an input"),
            Self::ReplaceWeight { weight, value } => write!(f, "replace the weight \"{weight}\"{}", from(value)),
            Self::SetAttribute { node, attribute, value: Json::Null } => write!(f, "remove {attribute} of \"{node}\""),
            Self::SetAttribute { node, attribute, value } => {
                write!(f, "set {attribute} of \"{node}\" to {}", spelled(value))
            }
            Self::RemoveNode { node, .. } => write!(f, "remove the node \"{node}\""),
            Self::Rewire { node, operand, tensor: None } => write!(f, "leave out operand {operand} of \"{node}\""),
            Self::Rewire { node, operand, tensor: Some(tensor) } => {
                write!(f, "wire operand {operand} of \"{node}\" to \"{tensor}\"")
            }
            Self::Insert { op, after: Some(after), .. } => write!(f, "insert {op} after \"{after}\""),
            Self::Insert { op, .. } => write!(f, "insert {op}"),
            Self::SetMetadata { key, value: Some(_) } => write!(f, "set the metadata \"{key}\""),
            Self::SetMetadata { key, value: None } => write!(f, "remove the metadata \"{key}\""),
            Self::MoveWeights { to: Place::Inside } => f.write_str("move the weights into the file"),
            Self::MoveWeights { to: Place::Outside } => f.write_str("move the weights out of the file"),
            Self::StoreShapes => f.write_str("store the inferred shapes"),
            Self::Join { model, .. } => write!(f, "join {model}"),
        }
    }
}

/// Reads `{"version": 1, "edits": […]}`.
#[inline(never)]
pub fn read_list(text: &str) -> Result<Vec<Edit>> {
    let text = text.trim_start_matches('\u{feff}');
    let stored: Json = serde_json::from_str(text).map_err(|error| invalid!("this is not a list of edits ({error})"))?;
    let (Some(version), Some(edits)) = (stored["version"].as_u64(), stored["edits"].as_array()) else {
        bail!("this is not a list of edits, which has a \"version\" and \"edits\"")
    };
    if version != VERSION {
        unsupported!("these edits are of version {version}, and this release of Tensorlathe reads version {VERSION}");
    }
    let read = |(index, edit): (usize, &Json)| {
        Edit::deserialize(edit).map_err(|error| Error::bad_option(error).within(format!("edit {}", index + 1)))
    };
    edits.iter().enumerate().map(read).collect()
}

/// Each edit gets a line.
#[inline(never)]
pub fn write_list(edits: &[Edit]) -> String {
    let lines: Vec<String> = edits.iter().map(|edit| format!("\n    {}", json!(edit))).collect();
    format!("{{\n  \"version\": {VERSION},\n  \"edits\": [{}\n  ]\n}}\n", lines.join(","))
}
