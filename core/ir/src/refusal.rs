//! One error that lists every node in the way, so that a user need not find them one at a time.

use std::collections::BTreeMap;

use crate::{Error, ErrorKind};

/// How many nodes one line of the message names. The rest are counted.
const NODES_SHOWN: usize = 20;

/// A node that cannot be handled, and why.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Obstacle {
    pub op: String,
    pub node: String,
    pub cause: String,
}

/// Groups `(op, node, error)` by op and cause. Gives `None` if there is nothing to list.
pub fn summarize<'a>(problems: impl Iterator<Item = (&'a str, &'a str, &'a Error)>) -> Option<Error> {
    let mut groups = BTreeMap::<(&str, String), Vec<&str>>::new();
    let mut kind = ErrorKind::Unsupported;
    let mut obstacles = vec![];
    for (op, node, error) in problems {
        groups.entry((op, error.to_string())).or_default().push(node);
        // What is in the way of a loop or a branch is the nodes inside it.
        if error.obstacles().is_empty() {
            obstacles.push(Obstacle { op: op.into(), node: node.into(), cause: error.to_string() });
        }
        obstacles.extend_from_slice(error.obstacles());
        // A model that is wrong stays so whatever comes to be supported.
        if kind == ErrorKind::Unsupported && !error.is_unsupported() {
            kind = error.kind();
        }
    }
    if groups.is_empty() {
        return None;
    }
    let lines: String = groups.into_iter().map(|((op, cause), nodes)| line(op, &cause, nodes)).collect();
    obstacles.dedup();
    Some(Error::of_kind(kind, format!("these nodes are in the way:{lines}")).listing(obstacles))
}

/// The message's line for the nodes of one op that share a cause.
fn line(op: &str, cause: &str, mut nodes: Vec<&str>) -> String {
    nodes.dedup();
    let shown: Vec<String> = nodes.iter().take(NODES_SHOWN).map(|node| format!("\"{node}\"")).collect();
    let hidden = nodes.len() - shown.len();
    let more = if hidden > 0 { format!(" and {hidden} more") } else { String::new() };
    format!("\n  {op} at {}{more}: {cause}", shown.join(", "))
}
