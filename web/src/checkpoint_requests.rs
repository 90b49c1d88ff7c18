//! The methods of an engine that has opened weights without a graph. It answers these, and no others but `open`.

use serde::{Deserialize, Serialize};
use tensorlathe_checkpoint::{Comparison, Query, Report, Rows, Unfolding};
use tensorlathe_view::{Listing, Weight};

use crate::requests::{Converted, Request, Tensors, requests};
use crate::{FileEntries, Packed};

requests! {
    "inspect": Query => Report;
    "weight": GetTensor => Tensors;
    // A script's "convert" and "verify" do the same as these two, but fetch the code for a model ahead.
    "write-checkpoint": WriteSafetensors => Converted;
    "compare-checkpoint": CompareCheckpoint => Comparison;
    "describe-checkpoint": Describe => Description;
    "checkpoint-rows": GetRows => Rows;
    "tensor-contents": GetContents => Contents;
    "tensor-npy": GetNpy => Packed;
}

#[derive(Serialize, Deserialize)]
pub struct GetTensor {
    pub name: String,
}

#[derive(Serialize, Deserialize)]
pub struct WriteSafetensors {
    /// The format that a script asks for.
    pub to: Option<String>,
}

/// Compares every tensor with those of another checkpoint.
#[derive(Serialize, Deserialize)]
pub struct CompareCheckpoint {
    pub files: FileEntries,
}

#[derive(Serialize, Deserialize)]
pub struct Describe;

/// What the UI shows of a checkpoint beside its tree.
#[derive(Serialize, Deserialize)]
pub struct Description {
    /// Without the tensors, and with only the start of any long list or text.
    pub report: Report,
    pub metadata_count: usize,
    pub global_count: usize,
    /// The warnings of a conversion to safetensors, or why there can be none.
    pub conversion: Result<Vec<String>, String>,
    pub converted_name: String,
    /// Why no graph was built, if the files name an architecture.
    pub refusal: Option<String>,
    /// The labels of the targets that need a graph.
    pub graph_targets: Vec<String>,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct GetRows {
    pub search: String,
    pub unfolding: Unfolding,
    pub start: usize,
}

/// Asks for a tensor's statistics, and for its values from `start` on.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct GetContents {
    pub name: String,
    pub start: usize,
}

#[derive(Serialize, Deserialize)]
pub struct Contents {
    pub statistics: Weight,
    pub values: Listing<(String, String)>,
}

#[derive(Serialize, Deserialize)]
pub struct GetNpy {
    pub name: String,
}
