//! Passes over the graph of primitives.
//!
//! A pass rebuilds the graph, node by node, through the [`Builder`]. So every pass also folds constants, shares
//! common subexpressions and leaves out dead code, and a rule that declines leaves nothing half done.

#[macro_use]
extern crate tensorlathe_ir;

pub mod accumulators;
pub mod decompose;
mod dilate;
pub mod fft;
mod fuse;
pub mod half_weights;
pub mod images;
pub mod kernels;
pub mod layers;
mod layout;
pub mod lists;
pub mod low_rank;
mod merge;
pub mod native;
mod pipeline;
pub mod quantized;
mod recognize;
mod recurrent;
mod trained;
pub mod widen;

use std::cell::RefCell;
use std::collections::HashMap;

use tensorlathe_builder::Builder;
use tensorlathe_ir::prim::{Layout, Prim, Transpose};
use tensorlathe_ir::{self as ir, Graph, Node, Port, Result, ValueId};

pub use native::Found;
pub use pipeline::{Change, Pipeline};

type Pass = fn(&Graph) -> Result<Graph>;

pub const PASSES: &[(&str, Pass)] = &[
    ("clean", clean),
    ("dilate", dilate::run),
    ("merge", merge::run),
    ("recognize", |graph| recognize::run(&layers::run(graph)?)),
    ("fuse", fuse::run),
    ("channels-last", |graph| layout::run(graph, Layout::ChannelsLast)),
    ("channels-first", |graph| layout::run(graph, Layout::ChannelsFirst)),
];

/// Runs passes by name.
pub fn run(graph: &Graph, names: &[&str]) -> Result<Graph> {
    names.iter().try_fold(graph.clone(), |graph, name| match PASSES.iter().find(|(known, _)| known == name) {
        Some((_, pass)) => everywhere(&graph, pass),
        None => Err(bad_option!(
            "there is no pass \"{name}\"; there are {}",
            ir::list(&PASSES.iter().map(|(name, _)| name).collect::<Vec<_>>())
        )),
    })
}

/// Runs a pass on a graph and on all the regions in it.
pub fn everywhere(graph: &Graph, pass: &dyn Fn(&Graph) -> Result<Graph>) -> Result<Graph> {
    pass(graph)?.map_ops(|op| op.map_regions(|region| everywhere(region, pass)))
}

/// Besides what every pass does, turns transposes that move no element into reshapes.
pub fn clean(graph: &Graph) -> Result<Graph> {
    rewrite(graph, |r, node, operands| match &node.op {
        Prim::Transpose(op) if Transpose::keeps_order(&op.perm, &r.dims(operands[0])) => {
            r.reshape(operands[0], tensorlathe_ir::prim::permute(&r.dims(operands[0]), &op.perm)).map(Some)
        }
        _ => Ok(None),
    })
}

/// The builder of the new graph, and how often its values are used.
pub struct Rewriter {
    builder: Builder,
    uses: RefCell<HashMap<ValueId, usize>>,
}

impl std::ops::Deref for Rewriter {
    type Target = Builder;

    fn deref(&self) -> &Builder {
        &self.builder
    }
}

impl Rewriter {
    /// The op that gives `value`, if the node being rewritten is its only user.
    fn sole_producer(&self, value: ValueId) -> Option<(Prim, Vec<ValueId>)> {
        self.producer(value).filter(|_| self.uses.borrow().get(&value) == Some(&1))
    }
}

/// Rebuilds `graph`. For each node, `rule` gets its operands in the new graph, and may give a value to replace it.
pub fn rewrite(graph: &Graph, rule: impl Fn(&Rewriter, &Node, &[ValueId]) -> Result<Option<ValueId>>) -> Result<Graph> {
    rewrite_all(graph, |r, node, operands| Ok(rule(r, node, operands)?.map(|value| vec![value])))
}

/// The same for a rule that replaces all of a node's results.
pub fn rewrite_all(
    graph: &Graph,
    rule: impl Fn(&Rewriter, &Node, &[ValueId]) -> Result<Option<Vec<ValueId>>>,
) -> Result<Graph> {
    let rewriter = Rewriter { builder: Builder::after(graph), uses: RefCell::default() };
    let uses = graph.use_counts();
    let mut renamed = HashMap::new();
    for port in &graph.inputs {
        renamed.insert(port.value, rewriter.input(&port.name, graph.ty(port.value).clone()));
    }
    for node in graph.live_nodes() {
        rewriter.set_origin(node.origin.clone());
        let operands: Vec<ValueId> = node.operands.iter().map(|value| renamed[value]).collect();
        let results = rule(&rewriter, node, &operands).and_then(|replacement| match replacement {
            Some(values) => Ok(values),
            None => rewriter.emit_all(node.op.clone(), &operands),
        });
        let results = results.map_err(|error| error.at_node(&node.origin))?;
        for (&old, new) in node.results.iter().zip(results) {
            *rewriter.uses.borrow_mut().entry(new).or_default() += uses[old.index()];
            renamed.insert(old, new);
        }
    }
    let outputs = graph.outputs.iter().map(|port| Port { name: port.name.clone(), value: renamed[&port.value] });
    let mut rebuilt = rewriter.builder.finish(outputs.collect());
    rebuilt.states = graph.states.clone();
    if cfg!(checks_itself) {
        let faults = ir::verify(&rebuilt);
        assert!(faults.is_empty() || faults == ir::verify(graph), "a pass has broken the graph: {faults:?}");
    }
    Ok(rebuilt)
}
