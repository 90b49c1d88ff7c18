//! A TFLite file's own tree, for editing it in place.
//!
//! `tree_table` reads every table of the file, by the layouts in `tree_layout`, and `tree_bytes` writes them again.
//! `tree_read` makes the graph that is edited, and `tree_write` puts its changes into the tables, with the help of
//! `tree_ops` for options and `tree_metadata` for what follows the graph.

use std::sync::Arc;

use tensorlathe_files::{File, Files};
use tensorlathe_format::source::Source;
use tensorlathe_ir::{DType, Result};
use tensorlathe_tree::{Graph, Helpers, Naming, Op, Saved, SizeRule, Traits, Tree};

use crate::tree_read::LiteFile;
use crate::{tree_ops, tree_write};

static TRAITS: Traits = Traits {
    naming: Naming::Tensors,
    has_metadata: true,
    moves_weights: false,
    size_dtype: DType::I32,
    zero_copies_size: false,
    helpers: Helpers {
        identity: None,
        cast: "CAST",
        cast_target: tree_ops::CAST_TARGET,
        shape: "SHAPE",
        gather: "GATHER",
        mul: "MUL",
        add: "ADD",
        broadcast: "BROADCAST_TO",
        reshape: "RESHAPE",
    },
    size_rules: &[
        ("RESHAPE", SizeRule::Reshape),
        ("BROADCAST_TO", SizeRule::ResultShape { data: 0, shape: 1 }),
        ("TRANSPOSE_CONV CONV_3D_TRANSPOSE", SizeRule::ResultShape { data: 2, shape: 0 }),
        ("SLICE", SizeRule::SliceLengths),
        ("STRIDED_SLICE", SizeRule::SliceEnds { axes: None }),
        ("CONCATENATION", SizeRule::Concatenation),
        ("ADD SUB MUL DIV SQUARED_DIFFERENCE MAXIMUM MINIMUM", SizeRule::Broadcasting),
    ],
};

#[derive(Clone, Default)]
struct LiteTree {
    files: Vec<Arc<LiteFile>>,
}

/// The tree before any file has been read into it.
#[inline(never)]
pub fn empty_tree() -> Arc<dyn Tree> {
    Arc::new(LiteTree::default())
}

impl Tree for LiteTree {
    fn traits(&self) -> &'static Traits {
        &TRAITS
    }

    fn read(&self, main: &File, _all: &Files, source: &Source) -> Result<(Arc<dyn Tree>, Graph)> {
        let file = LiteFile::read(main, source, self.files.len())?;
        let graph = file.graph.clone();
        let mut tree = self.clone();
        tree.files.push(Arc::new(file));
        Ok((Arc::new(tree), graph))
    }

    fn ops(&self) -> Vec<Op> {
        tree_ops::insertable()
    }

    fn op(&self, name: &str) -> Option<Op> {
        tree_ops::op_named(name)
    }

    fn complete(&self, graph: &mut Graph) -> Result<()> {
        graph.order.clone().into_iter().try_for_each(|id| tree_ops::type_results(graph, id))?;
        for (position, id) in graph.tensor_ids().enumerate().collect::<Vec<_>>() {
            if graph[id].is_nameless {
                graph[id].name = format!("tensor_{position}");
            }
        }
        Ok(())
    }

    fn write(&self, graph: &Graph, name: &str) -> Result<Saved> {
        tree_write::write(&self.files, graph, name)
    }
}
