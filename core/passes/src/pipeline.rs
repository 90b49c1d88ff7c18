//! The order of the passes, and the record of what each changed.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};
use tensorlathe_ir::prim::{Layout, Prim};
use tensorlathe_ir::{Graph, Result};

use crate::{Pass, clean, dilate, fuse, layout, merge, recognize};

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

/// The default gives a graph a layout, and changes nothing else.
#[derive(Default)]
pub struct Pipeline {
    pub optimizes: bool,
    /// Whether to count what each pass changes, which walks the graph twice for each.
    pub reports: bool,
    /// Whether an LSTM may become an op that keeps its state from one run to the next.
    pub keeps_lstm_state: bool,
    /// Whether the target has quantized types. Otherwise quantizing is spelled out, and weights are floats.
    pub keeps_quantization: bool,
    /// Whether an input that has a default may stay an input, where the target can hold that.
    pub keeps_defaults: bool,
    pub changes: RefCell<Vec<Change>>,
    pub warnings: RefCell<Vec<String>>,
}

fn kind_of(op: &Prim) -> String {
    match op {
        Prim::Unary(kind) => format!("{kind:?}").to_lowercase(),
        Prim::Binary(kind) => format!("{kind:?}").to_lowercase(),
        _ => op.name().into(),
    }
}

impl Pipeline {
    /// Gives a graph the layout that a target or the kernels want.
    pub fn simplify(&self, graph: &Graph, to: Layout) -> Result<Graph> {
        let in_layout: Pass = match to {
            Layout::ChannelsFirst => |graph| layout::run(graph, Layout::ChannelsFirst),
            Layout::ChannelsLast => |graph| layout::run(graph, Layout::ChannelsLast),
        };
        let passes: &[(&str, Pass)] = match self.optimizes {
            true => &[
                ("dilate", dilate::run),
                ("merge", merge::run),
                ("recognize", recognize::run),
                ("fuse", fuse::run),
                ("layout", in_layout),
                ("fuse", fuse::run),
            ],
            false => &[("layout", in_layout)],
        };
        let mut last = None;
        for (name, pass) in passes {
            last = Some(self.run(name, last.as_ref().unwrap_or(graph), pass)?);
        }
        self.run("clean", last.as_ref().unwrap_or(graph), clean)
    }

    pub fn run(&self, name: &str, graph: &Graph, pass: impl FnOnce(&Graph) -> Result<Graph>) -> Result<Graph> {
        let result = pass(graph)?;
        if !self.reports {
            return Ok(result);
        }
        for (graph, sign) in [(graph, -1), (&result, 1)] {
            let nodes = graph.live_nodes().into_iter().filter(|node| !matches!(node.op, Prim::Const(_)));
            self.record(name, nodes.map(|node| (kind_of(&node.op), sign)));
        }
        Ok(result)
    }

    pub fn record(&self, pass: &str, counts: impl IntoIterator<Item = (String, i64)>) {
        let changes = &mut *self.changes.borrow_mut();
        let at = changes.iter().position(|change| change.pass == pass).unwrap_or_else(|| {
            changes.push(Change { pass: pass.into(), ops: BTreeMap::new() });
            changes.len() - 1
        });
        counts.into_iter().for_each(|(op, count)| *changes[at].ops.entry(op).or_default() += count);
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
        changes.iter_mut().for_each(|change| change.ops.retain(|_, count| *count != 0));
        changes.retain(|change| !change.ops.is_empty());
        changes
    }
}
