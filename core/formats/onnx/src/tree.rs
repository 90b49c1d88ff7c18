//! An ONNX file's own tree, for editing it in place.
//!
//! `tree_read` makes the graph that is edited, and `tree_write` the file. They are served by `tree_records` for single
//! messages, `tree_subgraphs` for names inside branches and loops, and `tree_weights` for external data.

use std::sync::Arc;

use tensorlathe_files::{File, Files};
use tensorlathe_format::source::{OpVersion, Source};
use tensorlathe_ir::{DType, Result};
use tensorlathe_tree::{Graph, Helpers, Naming, Op, Saved, SizeRule, Traits, Tree};

use crate::tree_read::OnnxFile;
use crate::tree_write;

/// A line for each op and each of its signatures. `tests/edit/op_tables.py` writes it.
const OPS: &str = include_str!("tree_ops.txt");

static TRAITS: Traits = Traits {
    naming: Naming::Both,
    has_metadata: true,
    moves_weights: true,
    size_dtype: DType::I64,
    zero_copies_size: true,
    helpers: Helpers {
        identity: Some("Identity"),
        cast: "Cast",
        cast_target: "to",
        shape: "Shape",
        gather: "Gather",
        mul: "Mul",
        add: "Add",
        broadcast: "Expand",
        reshape: "Reshape",
    },
    size_rules: &[
        ("Reshape", SizeRule::Reshape),
        ("Expand", SizeRule::ResultShape { data: 0, shape: 1 }),
        ("Resize", SizeRule::ResultShape { data: 0, shape: 3 }),
        ("Slice", SizeRule::SliceEnds { axes: Some(3) }),
        ("Concat", SizeRule::Concatenation),
        ("Add Sub Mul Div", SizeRule::Broadcasting),
        ("Gather", SizeRule::Gather),
    ],
};

#[derive(Clone, Default)]
struct OnnxTree {
    files: Vec<Arc<OnnxFile>>,
    /// That of the first file.
    opset: i64,
}

/// The tree before any file has been read into it.
#[inline(never)]
pub fn empty_tree() -> Arc<dyn Tree> {
    Arc::new(OnnxTree::default())
}

/// The line that holds for an op in an opset, and the opset in which the op last changed.
fn definition(op: &str, opset: i64) -> Option<(i64, &'static str)> {
    let versions = |line: &'static str| {
        let numbers = line.split(';').next().unwrap_or_default().split(' ').filter_map(|word| word.parse::<i64>().ok());
        numbers.map(move |since| (since, line))
    };
    OPS.lines().filter(|line| Op::is_in_line(op, line)).flat_map(versions).filter(|(since, _)| *since <= opset).max()
}

impl Tree for OnnxTree {
    fn traits(&self) -> &'static Traits {
        &TRAITS
    }

    fn read(&self, main: &File, all: &Files, source: &Source) -> Result<(Arc<dyn Tree>, Graph)> {
        let opset = if let OpVersion::Opset(opset) = source.version { opset } else { 0 };
        let mut tree = self.clone();
        if self.files.is_empty() {
            tree.opset = opset;
        }
        // The joined model takes the first one's opset, in which each of its ops must mean the same.
        if opset != tree.opset
            && let Some(node) =
                source.graph.all_nodes().find(|node| definition(&node.op, opset) != definition(&node.op, tree.opset))
        {
            return Err(bad_option!(
                "the models have the opsets {} and {opset}, between which {} has changed; convert one with --opset",
                tree.opset,
                node.op
            ));
        }
        let file = OnnxFile::read(main, all, source, self.files.len())?;
        let graph = file.graph.clone();
        tree.files.push(Arc::new(file));
        Ok((Arc::new(tree), graph))
    }

    fn ops(&self) -> Vec<Op> {
        let mut names: Vec<&str> = OPS.lines().filter_map(|line| line.split(' ').next()).collect();
        names.dedup();
        names.into_iter().filter_map(|name| self.op(name)).collect()
    }

    fn op(&self, name: &str) -> Option<Op> {
        definition(name, self.opset).map(|(_, line)| Op::parse(line)).filter(|op| !op.results.is_empty())
    }

    fn write(&self, graph: &Graph, name: &str) -> Result<Saved> {
        tree_write::write(&self.files, graph, name)
    }
}
