//! The result of lowering: a graph of primitives, what is known of each source value, and what went wrong.

use std::collections::{BTreeMap, HashMap};

use tensorlathe_ir::{self as ir, Error, Result, refusal};

use super::{Inferred, Written};
use crate::source::{self, Source};

/// Something that keeps a node, or an input, from being lowered.
#[derive(Clone, Debug)]
pub struct Problem {
    /// The node's position, unless it is about an input or output.
    pub node: Option<usize>,
    pub name: String,
    pub op: String,
    pub error: Error,
    /// Whether the outputs depend on it.
    pub blocks: bool,
}

/// Something that a node's rule assumed or left out. The node still runs and converts.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Warning {
    /// The position of the node, or of the branch or loop that it lies in.
    pub node: usize,
    pub name: String,
    pub op: String,
    pub text: String,
    /// Whether the assumption is about a size, so that a lowering at known sizes may do without it.
    pub assumes_size: bool,
}

/// How far a source node has been lowered.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NodeStatus {
    /// It has its primitives, or needs none.
    Lowered,
    /// An operand's rank is unknown, and the rule has worked at some rank.
    TypesOnly,
    /// The rule has failed on its operands, or could not be tried on them.
    Refused,
    /// Its op has no rule, or one that only gives shapes.
    NoRule,
}

/// A source, lowered as far as it could be.
pub struct Lowered {
    /// Complete only if no problem blocks it.
    pub graph: ir::Graph,
    /// One for each value of the source's graph.
    pub values: Vec<Inferred>,
    pub inputs: Vec<source::Port>,
    pub outputs: Vec<source::Port>,
    /// The positions among the source's defaults of those that are constants here.
    pub frozen_defaults: Vec<usize>,
    /// The same for those that are among the `inputs`.
    pub overridden_defaults: Vec<usize>,
    /// For each source node, whether the outputs depend on it.
    pub needed: Vec<bool>,
    /// One for each source node.
    pub statuses: Vec<NodeStatus>,
    /// The operands of the needed nodes that have not been lowered. No output of `graph` depends on them, as it should.
    pub(super) stranded: Vec<ir::ValueId>,
    pub problems: Vec<Problem>,
    /// Those of the nodes that the outputs depend on.
    pub warnings: Vec<Warning>,
    /// For each of the inputs' symbols, the name that the file or the user gave that dimension.
    pub labels: HashMap<ir::Symbol, String>,
    /// What the file demands of the inputs' sizes, in the graph's symbols.
    pub size_demands: Vec<source::SizeDemand>,
    /// The variables that the model writes.
    pub written: Written,
    pub(super) region_values: RegionValues,
}

/// The values of each region as it was last lowered, by the address of its graph.
pub(super) type RegionValues = HashMap<usize, Vec<Inferred>>;

/// The key of a region among the [`RegionValues`].
pub(super) fn region_key(region: &source::Graph) -> usize {
    std::ptr::from_ref(region).addr()
}

/// One error that lists all the problems, if there are any.
pub(super) fn summarize<'a>(problems: impl Iterator<Item = &'a Problem>) -> Option<Error> {
    refusal::summarize(problems.map(|problem| (problem.op.as_str(), problem.name.as_str(), &problem.error)))
}

impl Lowered {
    /// Whether the graph may be wrong at some input sizes, which a lowering at those sizes would get right.
    pub fn assumes_sizes(&self) -> bool {
        self.warnings.iter().any(|warning| warning.assumes_size)
    }

    /// What the reader of `source` and the rules assumed or left out. Nodes that warn alike share one line.
    pub fn warning_lines(&self, source: &Source) -> Vec<String> {
        let mut alike = BTreeMap::<_, Vec<&str>>::new();
        for Warning { name, op, text, .. } in &self.warnings {
            alike.entry((op, text)).or_default().push(name);
        }
        let lines = alike.into_iter().map(|((op, text), names)| match names.len() {
            1 => format!("{op} \"{}\": {text}", names[0]),
            count => format!("{op} \"{}\" and {} more: {text}", names[0], count - 1),
        });
        source.warnings.iter().cloned().chain(lines).collect()
    }

    /// What is known of the values of one of the source's regions.
    pub fn region_values(&self, region: &source::Graph) -> Option<&[Inferred]> {
        self.region_values.get(&region_key(region)).map(Vec::as_slice)
    }

    /// The primitives that the outputs depend on, or would if every node had been lowered.
    pub fn needed_primitives(&self) -> Vec<&ir::Node> {
        let mut roots = self.stranded.clone();
        roots.extend(self.graph.outputs.iter().map(|port| port.value));
        self.graph.needed_since(ir::Mark::default(), &roots)
    }

    /// The graph, if every node that the outputs need was lowered. Otherwise an error that lists all that were not.
    pub fn complete_graph(&self) -> Result<&ir::Graph> {
        match summarize(self.problems.iter().filter(|problem| problem.blocks)) {
            Some(error) => Err(error),
            None if self.graph.outputs.is_empty() => bail!("the model has no outputs"),
            None => Ok(&self.graph),
        }
    }
}
