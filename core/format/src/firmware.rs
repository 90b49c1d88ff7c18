//! What a target offers for building its files into a microcontroller's program.

use serde::{Deserialize, Serialize};
use tensorlathe_ir::Result;

/// Each method takes a file that the target has written.
pub trait Firmware: Sync {
    fn footprint(&self, file: &[u8]) -> Result<Footprint>;

    /// A C++ source of this name that holds the file, and its header.
    fn sources(&self, file: &[u8], source_name: &str) -> Result<[SourceFile; 2]>;
}

/// The memory that a model takes on a microcontroller. The runtime's code and stack come on top.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Footprint {
    /// The size of its file.
    pub flash_bytes: u64,
    /// The RAM that the runtime must be given.
    pub arena_bytes: u64,
    /// The part of the arena that tensors take turns in. The rest holds variables and the runtime's records.
    pub tensor_bytes: u64,
    /// One for each node, in the order that they run.
    pub steps: Vec<StepMemory>,
}

/// The bytes of the tensors that are in use while one node runs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StepMemory {
    pub op: String,
    pub node: String,
    pub bytes: u64,
}

/// A file of a program's source.
#[derive(Clone, Debug, PartialEq)]
pub struct SourceFile {
    pub name: String,
    pub text: String,
}
