//! The order of the passes, and the record of what each changed.

use std::borrow::Cow;
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};
use tensorlathe_ir::prim::{Layout, Prim};
use tensorlathe_ir::{Graph, Result};

use crate::clean::clean;
use crate::op_names::kind_of;
use crate::rewriting::{FoldedOrigin, Pass};
use crate::{Profile, dilate, fuse, layers, layout, merge};

/// What one pass of a conversion changed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Change {
    /// The pass's name.
    pub pass: String,
    /// How many ops of each kind it added, or if negative removed.
    pub ops: BTreeMap<String, i64>,
}

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let ops: Vec<String> = self.ops.iter().map(|(op, count)| format!("{count:+} {op}")).collect();
        write!(f, "{}: {}", self.pass, ops.join(", "))
    }
}

/// The options of one conversion's passes, and what those have to tell the user.
///
/// The default gives a graph a layout, and changes nothing else.
#[derive(Default)]
pub struct Pipeline {
    /// Whether to run the passes that a target could do without.
    pub optimizes: bool,
    /// Whether to count what each pass changes, which walks the graph twice for each.
    pub reports: bool,
    /// Whether an LSTM may become an op that keeps its state from one run to the next.
    pub keeps_lstm_state: bool,
    /// Whether the target has quantized types. Otherwise quantizing is written as arithmetic, and weights are floats.
    pub keeps_quantization: bool,
    /// Whether an input that has a default may stay an input, where the target can hold that.
    pub keeps_defaults: bool,
    /// Whether a convolution or a matmul keeps its origin when later ops are folded into it, as a profile needs.
    pub keeps_product_origins: bool,
    /// The runtime whose forms the target is to pick.
    pub profile: Option<Profile>,
    pub changes: RefCell<Vec<Change>>,
    pub warnings: RefCell<Vec<String>>,
}

impl Pipeline {
    /// Gives a graph the layout that a target or the kernels want, and optimises it if that is asked for.
    pub fn simplify(&self, graph: &Graph, layout: Layout) -> Result<Graph> {
        let assign_layout: Pass = match layout {
            Layout::ChannelsFirst => |graph| layout::run(graph, Layout::ChannelsFirst),
            Layout::ChannelsLast => |graph| layout::run(graph, Layout::ChannelsLast),
        };
        let [dilate, fuse]: [Pass; 2] = if self.keeps_product_origins {
            [
                |graph| dilate::with_origin(graph, FoldedOrigin::Product),
                |graph| fuse::with_origin(graph, FoldedOrigin::Product),
            ]
        } else {
            [dilate::run, fuse::run]
        };
        let passes: &[(&str, Pass)] = if self.optimizes {
            &[
                ("dilate", dilate),
                ("merge", merge::run),
                ("recognize", layers::after_merging),
                ("fuse", fuse),
                ("layout", assign_layout),
                ("fuse", fuse),
            ]
        } else {
            &[("layout", assign_layout)]
        };
        let mut graph = Cow::Borrowed(graph);
        for (name, pass) in passes {
            graph = Cow::Owned(self.run(name, &graph, pass)?);
        }
        self.run("clean", &graph, clean)
    }

    /// Runs one pass, and records under `name` what it changed.
    pub fn run(&self, name: &str, graph: &Graph, pass: impl FnOnce(&Graph) -> Result<Graph>) -> Result<Graph> {
        let rewritten = pass(graph)?;
        if self.reports {
            self.record_each_op(name, graph, -1);
            self.record_each_op(name, &rewritten, 1);
        }
        Ok(rewritten)
    }

    /// Records `count` once for each live op of the graph that is not a constant.
    fn record_each_op(&self, pass: &str, graph: &Graph, count: i64) {
        let nodes = graph.live_nodes().into_iter().filter(|node| !matches!(node.op, Prim::Const(_)));
        self.record(pass, nodes.map(|node| (kind_of(&node.op), count)));
    }

    /// Adds to the number of ops of each kind that `pass` has added.
    pub fn record(&self, pass: &str, counts: impl IntoIterator<Item = (String, i64)>) {
        let changes = &mut *self.changes.borrow_mut();
        let position = changes.iter().position(|change| change.pass == pass).unwrap_or(changes.len());
        if position == changes.len() {
            changes.push(Change { pass: pass.into(), ops: BTreeMap::new() });
        }
        for (op, count) in counts {
            *changes[position].ops.entry(op).or_default() += count;
        }
    }

    /// Tells the user of something that the conversion drops, inflates or assumes. A text is told once.
    pub fn warn(&self, text: impl Into<String>) {
        let text = text.into();
        let warnings = &mut *self.warnings.borrow_mut();
        if !warnings.contains(&text) {
            warnings.push(text);
        }
    }

    /// The passes that changed something, in the order in which they first ran.
    pub fn finish(&self) -> Vec<Change> {
        let mut changes = self.changes.take();
        for change in &mut changes {
            change.ops.retain(|_, count| *count != 0);
        }
        changes.retain(|change| !change.ops.is_empty());
        changes
    }
}
