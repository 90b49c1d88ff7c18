//! Reads and lowers hash tables.
//!
//! An op fills a table once, most often in the subgraph of a `CALL_ONCE`. The reader makes its keys and values
//! attributes of each handle of that table, as TensorFlow's reader does, so the rules are TensorFlow's.

use std::collections::HashMap;

use tensorlathe_format::lower::Rule;
use tensorlathe_format::source::{Attr, Graph, Node, Role, ValueId};
use tensorlathe_ir::Constant;
use tensorlathe_tensorflow_ops::lower_tables::{CONTENTS, find, handle, size};

pub const HANDLE: &str = "HASHTABLE";
pub const IMPORT: &str = "HASHTABLE_IMPORT";
pub const TABLE_ID: &str = "table_id";

pub const RULES: &[(&str, Rule)] =
    &[(HANDLE, handle), ("HASHTABLE_FIND", find), ("HASHTABLE_SIZE", |c| c.with_rank(size(c)?, 1))];

/// Each table's keys and values, by its id.
type Contents = HashMap<i64, [Constant; 2]>;

/// Gives the handles in `graph` the contents of their tables, where those are constants.
#[inline(never)]
pub fn attach_contents(graph: &mut Graph) {
    let mut contents = Contents::new();
    collect(graph, &mut contents);
    attach(graph, &contents);
}

fn table_id(node: &Node) -> Option<i64> {
    (node.op == HANDLE).then(|| node.attr(TABLE_ID).and_then(Attr::as_int).unwrap_or(0))
}

/// LiteRT ignores all but a table's first import. The imports that are understood are then only shown.
fn collect(graph: &mut Graph, contents: &mut Contents) {
    let mut ids = HashMap::<ValueId, i64>::new();
    for node in &mut graph.nodes {
        for region in &mut node.regions {
            collect(region, contents);
        }
        ids.extend(node.outputs.first().copied().zip(table_id(node)));
        if node.op == IMPORT
            && let [Some(table), Some(keys), Some(values)] = node.inputs[..]
            && let Some(&id) = ids.get(&table)
            && let [Some(keys), Some(values)] = [keys, values].map(|value| graph.values[value.0].constant.clone())
        {
            contents.entry(id).or_insert([keys, values]);
            node.role = Role::Shown;
        }
    }
}

fn attach(graph: &mut Graph, contents: &Contents) {
    for node in &mut graph.nodes {
        for region in &mut node.regions {
            attach(region, contents);
        }
        if let Some(contents) = table_id(node).and_then(|id| contents.get(&id)) {
            node.attrs.extend(CONTENTS.into_iter().map(String::from).zip(contents.clone().map(Attr::Tensor)));
        }
    }
}
