//! One error that lists every node in the way, so that a user need not find them one at a time.

use std::collections::BTreeMap;

use crate::{Error, ErrorKind};

const NODES_SHOWN: usize = 20;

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
    let line = |((op, cause), mut nodes): ((&str, String), Vec<&str>)| {
        nodes.dedup();
        let shown: Vec<String> = nodes.iter().take(NODES_SHOWN).map(|node| format!("\"{node}\"")).collect();
        let more =
            if nodes.len() > shown.len() { format!(" and {} more", nodes.len() - shown.len()) } else { String::new() };
        format!("\n  {op} at {}{more}: {cause}", shown.join(", "))
    };
    let lines: String = groups.into_iter().map(line).collect();
    let message = format!("these nodes are in the way:{lines}");
    obstacles.dedup();
    (!lines.is_empty()).then(|| Error::of_kind(kind, message).listing(obstacles))
}
