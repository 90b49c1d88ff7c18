//! The names inside the subgraphs of an ONNX node, which may be those of tensors outside it.

use std::collections::{BTreeSet, HashMap, HashSet};

use tensorlathe_ir::{Result, limits};
use tensorlathe_tree::protobuf::Message;
use tensorlathe_tree::unused_name;

use crate::tree_fields::{attribute, graph, info, node, sparse, tensor};
use crate::tree_records::forget_sizes;

pub type Change<'a> = &'a mut dyn FnMut(&mut Message) -> Result<()>;

/// Lets `change` alter each subgraph of a node that lies within `depth` others.
pub fn update_subgraphs(record: &mut Message, depth: usize, change: Change) -> Result<()> {
    ensure_limit!(depth < limits::NESTING, "its subgraphs nest past the limit of {}", limits::NESTING);
    record.update(node::ATTRIBUTE, &mut |attr| {
        attr.update(attribute::GRAPH, change)?;
        attr.update(attribute::GRAPHS, change)
    })
}

/// The names of a subgraph's inputs, weights and results.
fn defined_names(subgraph: &Message) -> Result<HashSet<String>> {
    let mut names = HashSet::new();
    for (field, name) in [(graph::INPUT, info::NAME), (graph::INITIALIZER, tensor::NAME), (graph::NODE, node::OUTPUT)] {
        for record in subgraph.messages(field)? {
            names.extend(record.texts(name)?);
        }
    }
    for record in subgraph.messages(graph::SPARSE)? {
        names.insert(record.message(sparse::VALUES)?.text(tensor::NAME)?);
    }
    names.remove("");
    Ok(names)
}

/// The names that a node's subgraphs use from outside themselves.
pub fn captures(record: &Message, depth: usize) -> Result<BTreeSet<String>> {
    let mut captured = BTreeSet::new();
    update_subgraphs(&mut record.clone(), depth, &mut |subgraph| {
        let mut used = Vec::new();
        for inner in subgraph.messages(graph::NODE)? {
            used.extend(inner.texts(node::INPUT)?);
            used.extend(captures(&inner, depth + 1)?);
        }
        for output in subgraph.messages(graph::OUTPUT)? {
            used.push(output.text(info::NAME)?);
        }
        let defined = defined_names(subgraph)?;
        captured.extend(used.into_iter().filter(|name| !name.is_empty() && !defined.contains(name)));
        Ok(())
    })?;
    Ok(captured)
}

/// How the subgraphs of a node follow the edits around them.
#[derive(Clone)]
pub struct Surroundings<'a> {
    /// The new names of what they use from outside.
    pub renames: HashMap<String, String>,
    /// Whether a name has come into use outside, so that none inside may have it.
    pub is_newly_taken: &'a dyn Fn(&str) -> bool,
    /// Whether a shape has changed outside, so that those stored inside may be wrong.
    pub has_new_shapes: bool,
}

impl Surroundings<'_> {
    pub fn apply(&self, record: &mut Message, depth: usize) -> Result<()> {
        update_subgraphs(record, depth, &mut |subgraph| {
            self.inside(&defined_names(subgraph)?).rename_all(subgraph, depth)
        })
    }

    /// The same within a subgraph, whose own names hide those outside.
    fn inside(&self, defined: &HashSet<String>) -> Self {
        let is_taken = |name: &str| (self.is_newly_taken)(name) || self.renames.values().any(|new| new == name);
        let mut renames = self.renames.clone();
        for name in defined {
            renames.remove(name);
            if is_taken(name) {
                let new_name =
                    unused_name(&format!("{name}_inner"), &|other| is_taken(other) || defined.contains(other));
                renames.insert(name.clone(), new_name);
            }
        }
        Self { renames, ..*self }
    }

    fn rename_all(&self, subgraph: &mut Message, depth: usize) -> Result<()> {
        subgraph.update(graph::NODE, &mut |inner| {
            self.rename(inner, node::INPUT)?;
            self.rename(inner, node::OUTPUT)?;
            self.apply(inner, depth + 1)
        })?;
        for field in [graph::INPUT, graph::OUTPUT, graph::VALUE_INFO] {
            subgraph.update(field, &mut |record| {
                self.rename(record, info::NAME)?;
                if self.has_new_shapes { forget_sizes(record) } else { Ok(()) }
            })?;
        }
        subgraph.update(graph::INITIALIZER, &mut |record| self.rename(record, tensor::NAME))?;
        subgraph.update(graph::SPARSE, &mut |record| {
            record.update(sparse::VALUES, &mut |values| self.rename(values, tensor::NAME))
        })
    }

    fn rename(&self, record: &mut Message, field: u32) -> Result<()> {
        let names = record.texts(field)?;
        if names.iter().any(|name| self.renames.contains_key(name)) {
            let renamed: Vec<String> =
                names.iter().map(|name| self.renames.get(name).unwrap_or(name).clone()).collect();
            record.set_texts(field, &renamed);
        }
        Ok(())
    }
}
