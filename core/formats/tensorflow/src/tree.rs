//! A frozen graph's own tree, for editing it in place.
//!
//! `tree_read` makes the graph that is edited, `tree_ports` gives an edited one the nodes that stand for its inputs,
//! constants and outputs, and `tree_write` makes the file.

use std::sync::Arc;

use tensorlathe_files::{File, Files};
use tensorlathe_format::source::Source;
use tensorlathe_ir::{DType, Result};
use tensorlathe_tree::{Graph, Helpers, Naming, Op, Saved, SizeRule, Traits, Tree};

use crate::tree_read::GraphFile;
use crate::{tree_ports, tree_write};

/// A line for each op that has a lowering rule. `tests/edit/op_tables.py` writes it.
const OPS: &str = include_str!("tree_ops.txt");

static TRAITS: Traits = Traits {
    naming: Naming::Nodes,
    has_metadata: false,
    moves_weights: false,
    size_dtype: DType::I32,
    zero_copies_size: false,
    helpers: Helpers {
        identity: Some("Identity"),
        cast: "Cast",
        cast_target: "DstT",
        shape: "Shape",
        gather: "Gather",
        mul: "Mul",
        add: "Add",
        broadcast: "BroadcastTo",
        reshape: "Reshape",
    },
    size_rules: &[
        ("Reshape", SizeRule::Reshape),
        ("BroadcastTo", SizeRule::ResultShape { data: 0, shape: 1 }),
        ("Conv2DBackpropInput Conv3DBackpropInputV2", SizeRule::ResultShape { data: 2, shape: 0 }),
        ("Slice", SizeRule::SliceLengths),
        ("StridedSlice", SizeRule::SliceEnds { axes: None }),
        ("ConcatV2 Concat", SizeRule::Concatenation),
        ("Add AddV2 Sub Mul RealDiv SquaredDifference Maximum Minimum", SizeRule::Broadcasting),
    ],
};

#[derive(Clone, Default)]
struct GraphTree {
    files: Vec<Arc<GraphFile>>,
}

/// The tree before any file has been read into it.
#[inline(never)]
pub fn empty_tree() -> Arc<dyn Tree> {
    Arc::new(GraphTree::default())
}

pub fn op_named(name: &str) -> Option<Op> {
    OPS.lines().find(|line| Op::is_in_line(name, line)).map(Op::parse)
}

impl Tree for GraphTree {
    fn traits(&self) -> &'static Traits {
        &TRAITS
    }

    fn read(&self, main: &File, _all: &Files, source: &Source) -> Result<(Arc<dyn Tree>, Graph)> {
        let file = GraphFile::read(main, source, self.files.len())?;
        let graph = file.graph.clone();
        let mut tree = self.clone();
        tree.files.push(Arc::new(file));
        Ok((Arc::new(tree), graph))
    }

    fn ops(&self) -> Vec<Op> {
        OPS.lines().map(Op::parse).collect()
    }

    fn op(&self, name: &str) -> Option<Op> {
        op_named(name)
    }

    fn complete(&self, graph: &mut Graph) -> Result<()> {
        tree_ports::complete(&self.files, graph)
    }

    fn write(&self, graph: &Graph, name: &str) -> Result<Saved> {
        tree_write::write(&self.files, graph, name)
    }
}
