//! The engine's methods for editing a model's own file, and for saving it.

use js_sys::Array;
use serde::{Deserialize, Serialize};
use tensorlathe_core::{DType, OpenOptions, Size, ValueInfo};

use crate::FileEntries;
use crate::requests::{FileEdits, Open, Request, requests};

requests! {
    "amend": Amend => Amended;
    "edits": DescribeEdits => EditList;
    "edit-choices": GetChoices => Choices;
    "edit-node": DescribeNode => NodeForm;
    "edit-op": DescribeOp => Option<OpForm>;
    "save": Save => Saved;
}

/// Changes the list of edits, and with it the open model. If that fails, both stay as they were.
#[derive(Serialize, Deserialize)]
pub struct Amend {
    /// Those that the model has now. Any that cut, shape or rename it become edits, before those of the change.
    pub options: OpenOptions,
    pub change: Change,
}

/// Tensors and nodes go by the names that they have now.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub enum Change {
    /// Adds what the JSON holds: an edit, an array of them or a saved list. They may name the `files`.
    Add { json: String, files: Option<FileEntries> },
    /// Adds the saved list that is among these files.
    Load(FileEntries),
    /// Takes the edit at this position out of the list.
    Remove(usize),
    /// A size whose name other inputs have too is set in all of them. `None` takes back the edits of the shape.
    Shape { input: String, shape: Option<Vec<Size>> },
    /// `None` takes back the edits of the type.
    Type { input: String, dtype: Option<DType> },
    /// An empty name restores the file's.
    Rename { name: String, new_name: String },
}

#[derive(Serialize, Deserialize)]
pub struct Amended {
    pub options: OpenOptions,
    pub edits: FileEdits,
    /// As in [`crate::requests::OpenedModel`].
    pub inputs: Vec<ValueInfo>,
    /// What the edits drop or assume.
    pub warnings: Vec<String>,
}

/// Asks for the edits that saving would make.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct DescribeEdits {
    pub options: OpenOptions,
}

#[derive(Serialize, Deserialize)]
pub struct EditList {
    /// One for each edit.
    pub sentences: Vec<String>,
    /// The list as it is saved.
    pub json: String,
    /// What follows the model and the output in the command that makes the same edits.
    pub words: Vec<String>,
    pub warnings: Vec<String>,
    /// A name for the saved file, which is not the source's.
    pub saved_name: String,
}

/// Asks what an edit of the open model can be, and can name.
#[derive(Serialize, Deserialize)]
pub struct GetChoices;

#[derive(Serialize, Deserialize)]
pub struct Choices {
    /// The kinds of edit that the format has, by their names in JSON.
    pub kinds: Vec<String>,
    pub ops: Vec<String>,
    /// The first of the main graph's.
    pub tensors: Vec<String>,
}

/// Asks what can be changed in the node at this position of the main graph.
#[derive(Serialize, Deserialize)]
pub struct DescribeNode {
    pub position: usize,
}

#[derive(Serialize, Deserialize)]
pub struct NodeForm {
    /// The tensor of each operand, unless it is left out.
    pub operands: Vec<Option<String>>,
    /// Those that can be written as a text, with that text.
    pub attributes: Vec<(String, String)>,
    /// What the format says of its op, if it knows that.
    pub op: Option<OpForm>,
}

#[derive(Serialize, Deserialize)]
pub struct DescribeOp {
    pub name: String,
}

#[derive(Serialize, Deserialize)]
pub struct OpForm {
    pub name: String,
    pub operands: Vec<OperandForm>,
    pub attributes: Vec<AttributeForm>,
}

#[derive(Serialize, Deserialize)]
pub struct OperandForm {
    pub name: String,
    pub is_optional: bool,
    pub is_repeated: bool,
}

#[derive(Serialize, Deserialize)]
pub struct AttributeForm {
    pub name: String,
    /// Such as `int` or `floats`.
    pub kind: String,
    /// It is empty unless the attribute is one of a few words.
    pub choices: Vec<String>,
    pub is_required: bool,
}

/// Writes a model with its edits, in its own format. No model need be open.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Save {
    pub opening: Open,
    pub name: String,
}

#[derive(Serialize, Deserialize)]
pub struct Saved {
    /// A `File` for the model, and then one for each of its side files.
    #[serde(with = "serde_wasm_bindgen::preserve")]
    pub files: Array,
    pub warnings: Vec<String>,
}
