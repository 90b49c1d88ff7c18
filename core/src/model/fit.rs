//! The report on how well a model suits a device's runtime.

use serde::{Deserialize, Serialize};
use tensorlathe_format::Profile;

use super::Model;

/// What a profile's runtime would do with a TFLite file.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Fit {
    pub profile: Profile,
    /// Whether the file is a conversion of the model. Otherwise it is the model's file as it stands.
    pub is_of_conversion: bool,
    /// How many ops the file has.
    pub ops: usize,
    /// How many of those the runtime or the delegate takes.
    pub taken: usize,
    /// How many of those keep the file from running.
    pub refused: usize,
    /// Into how many parts the ops that are not taken cut those that are.
    pub partitions: usize,
    /// Those figures as a sentence.
    pub summary: String,
    /// The model's nodes that give the ops which are not taken.
    pub nodes: Vec<Misfit>,
    /// What holds for the model as a whole.
    pub notes: Vec<String>,
    /// The source and the version that the profile's table was read from, and what it was tried against.
    pub basis: String,
}

/// A node that a runtime would refuse, or that a delegate would leave to the CPU.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Misfit {
    /// Its name in the model.
    pub node: String,
    /// The nodes before it that have no op to themselves, and so share its fate.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub merged: Vec<String>,
    /// The op of the TFLite file that it gives.
    pub op: String,
    /// Whether the file will not run. Otherwise the op falls back to the CPU.
    pub is_refused: bool,
    pub cause: String,
}

impl Model {
    /// For the result of a conversion that had a profile, what that runtime would do with it. Its nodes are the source's.
    pub fn conversion_fit(&self) -> Option<&Fit> {
        self.conversion_fit.as_deref()
    }
}
