//! A model as its file describes it, in the file's own ops. Readers give this form, the viewer shows it, and
//! writers take it. Unlike the graph of primitives it may have unknown ops, unknown ranks, control edges and cycles.

mod attr;
mod forest;
mod graph;
mod quantization;
mod reading;
mod stored;
mod traversal;

use std::any::Any;
use std::sync::Arc;

use bytes::Bytes;
use tensorlathe_ir::{Constant, Dim};

pub use attr::{Attr, Attrs};
pub use forest::{Forest, Split, SplitTest, TreeNode};
pub use graph::{Graph, Node, Port, Role, Value, ValueId};
pub use quantization::{StoredBlocks, StoredQuantization};
pub use reading::{RegionBudget, choose_signature, refuse_signature, tensor_shape};
pub use stored::{Size, Stored};

/// Names a format. Each format's crate declares its id, and never names another's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FormatId(pub &'static str);

/// The version that says what a source's ops mean, in a format whose ops change.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OpVersion {
    Unversioned,
    /// The number of a set of ops.
    Opset(i64),
    /// The release of the library that saved the model.
    Release(Release),
}

/// The version of a library, such as 2.15.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Release {
    pub major: i64,
    pub minor: i64,
}

/// One entry of a model.
pub struct Source {
    pub format: FormatId,
    pub graph: Graph,
    pub version: OpVersion,
    /// The keys of all signatures, with the one that `graph` is for first.
    pub signatures: Vec<String>,
    pub metadata: Vec<(String, String)>,
    /// Files that travel inside the model's, by name, such as a tokenizer. A target that has room for them writes them.
    pub attached_files: Vec<(String, Bytes)>,
    /// What the file holds beside its graph, in a type that only its format's crate knows.
    pub extras: Option<Arc<dyn Any + Send + Sync>>,
    /// Whether all the results of an op that the file does not define may read as its first.
    pub may_merge_results: bool,
    pub defaults: Vec<DefaultInput>,
    pub variables: Vec<Variable>,
    /// Whether sizes of the inputs that share a name are known to be equal. Most formats' files get that wrong.
    pub has_true_size_names: bool,
    pub size_demands: Vec<SizeDemand>,
    pub sample_inputs: Option<ReadSamples>,
    /// What the reader assumed or left out, each as a clause such as "its training graph is left out".
    pub warnings: Vec<String>,
    /// In bytes: that of its files, or of its weights if they lie in others.
    pub size: u64,
    /// The bytes of the model's file and of the side files that it names, however the weights are packed in them.
    pub file_bytes: u64,
}

/// Reads inputs that a model is known to take, by name. Only the check needs them, so opening does not.
pub type ReadSamples = Box<dyn Fn() -> Vec<(String, Constant)> + Send + Sync>;

/// What a file says that the inputs' free sizes must meet, for its graph to be right.
pub struct SizeDemand {
    /// This is 0 where they do not. Its symbols have the names that the file gives those sizes.
    pub holds: Dim,
    pub sentence: String,
}

/// An input that need not be given, since the file has a value for it. It is not among the graph's inputs.
pub struct DefaultInput {
    pub port: Port,
    /// The type of what may be given, which can have free sizes that the default fixes.
    pub declared: Stored,
}

/// A variable, which any number of handles may name.
#[derive(Clone, Debug, Default)]
pub struct Variable {
    pub name: String,
    pub initial: Option<Constant>,
    /// What the file says of the type of its contents.
    pub stored: Stored,
    /// Whether ops take it as if it were a tensor, as in TensorFlow 1.
    pub is_reference: bool,
}

impl Source {
    pub fn new(format: FormatId, graph: Graph) -> Self {
        Self {
            format,
            graph,
            version: OpVersion::Unversioned,
            signatures: vec![],
            metadata: vec![],
            attached_files: vec![],
            extras: None,
            may_merge_results: false,
            defaults: vec![],
            variables: vec![],
            has_true_size_names: false,
            size_demands: vec![],
            sample_inputs: None,
            warnings: vec![],
            size: 0,
            file_bytes: 0,
        }
    }

    /// The extras, if the format that has this type read the source.
    pub fn extras<T: Any>(&self) -> Option<&T> {
        self.extras.as_ref()?.downcast_ref()
    }
}

/// The attribute with which TensorFlow gives a node another gradient than its op's.
pub const CUSTOM_GRADIENT: &str = "_gradient_op_type";
