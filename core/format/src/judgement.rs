//! What a device's runtime would do with each node of a file.

/// What becomes of one node.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum NodeVerdict {
    /// The runtime or the delegate takes it.
    Taken,
    /// The delegate leaves it to the plain kernels, for this cause.
    FallsBack(String),
    /// The model will not load or run, for this cause.
    Refused(String),
}

/// A file's graph, held against a profile's table.
#[derive(Clone, Debug)]
pub struct Judgement {
    /// One for each node of the source graph. That of a branch or a loop covers the nodes inside it.
    pub verdicts: Vec<NodeVerdict>,
    /// Into how many parts the nodes that are taken fall, with other nodes between them.
    pub partitions: usize,
    /// The source and the version that the table was read from, and whether it was tried against that runtime.
    pub basis: &'static str,
    /// What holds for the model as a whole, in sentences.
    pub notes: Vec<String>,
}
