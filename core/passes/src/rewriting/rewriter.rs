//! Rebuilds a graph, and lets a rule replace each of its nodes on the way.

use std::cell::RefCell;
use std::collections::HashMap;
use std::ops::Deref;

use tensorlathe_builder::Builder;
use tensorlathe_ir::prim::Prim;
use tensorlathe_ir::{Graph, Node, Port, Result, ValueId, verify};

/// Gives a new graph that computes the same as the old one.
pub type Pass = fn(&Graph) -> Result<Graph>;

/// The builder of the new graph, which also knows how many consumers each of its values will have.
pub struct Rewriter {
    builder: Builder,
    use_counts: RefCell<HashMap<ValueId, usize>>,
}

impl Deref for Rewriter {
    type Target = Builder;

    fn deref(&self) -> &Builder {
        &self.builder
    }
}

impl Rewriter {
    /// Whether `value` is used only once. A rule that absorbs its producer then computes nothing twice.
    pub(crate) fn has_one_use(&self, value: ValueId) -> bool {
        self.use_counts.borrow().get(&value) == Some(&1)
    }

    /// Notes a use of a value that a rule has made, and that stands for none of the old graph.
    pub(crate) fn count_use(&self, value: ValueId) {
        *self.use_counts.borrow_mut().entry(value).or_default() += 1;
    }

    /// The op that gives `value` and its operands, if `value` is used only once.
    pub(crate) fn sole_producer(&self, value: ValueId) -> Option<(Prim, Vec<ValueId>)> {
        if self.has_one_use(value) { self.producer(value) } else { None }
    }
}

/// Rebuilds `graph`. `rule` gets each node of the old graph with its operands in the new one. It gives the value that
/// replaces the node's result, or `None` to have the node copied.
pub fn rewrite(graph: &Graph, rule: impl Fn(&Rewriter, &Node, &[ValueId]) -> Result<Option<ValueId>>) -> Result<Graph> {
    rewrite_all(graph, |r, node, operands| Ok(rule(r, node, operands)?.map(|value| vec![value])))
}

/// The source node that a convolution or a matmul counts as coming from, once later ops have been folded into it.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum FoldedOrigin {
    /// The last of them, whose result it gives. The tensors of a converted file and of a recipe are named so.
    #[default]
    LastOp,
    /// The one that it came from before, whose work it mostly does.
    Product,
}

/// Like [`rewrite`], for a rule that folds a node into the convolution or matmul before it.
pub fn rewrite_products(
    graph: &Graph,
    folded_origin: FoldedOrigin,
    rule: impl Fn(&Rewriter, &Node, &[ValueId]) -> Result<Option<ValueId>>,
) -> Result<Graph> {
    rewrite(graph, |r, node, operands| {
        if folded_origin == FoldedOrigin::Product && !node.op.is_product() {
            let mut sources = operands.iter().map(|&operand| r.before_reshape(operand));
            let product = sources.find(|&source| r.producer(source).is_some_and(|(op, _)| op.is_product()));
            if let Some(origin) = product.and_then(|product| r.origin_of(product)) {
                r.set_origin(origin);
            }
        }
        let replacement = rule(r, node, operands);
        r.set_origin(node.origin.clone());
        replacement
    })
}

/// Like [`rewrite`], for a rule that replaces all of a node's results.
pub fn rewrite_all(
    graph: &Graph,
    rule: impl Fn(&Rewriter, &Node, &[ValueId]) -> Result<Option<Vec<ValueId>>>,
) -> Result<Graph> {
    let rewriter = Rewriter { builder: Builder::after(graph), use_counts: RefCell::default() };
    let old_use_counts = graph.use_counts();
    let mut new_values = HashMap::new();
    for port in &graph.inputs {
        new_values.insert(port.value, rewriter.input(&port.name, graph.ty(port.value).clone()));
    }

    for node in graph.live_nodes() {
        rewriter.set_origin(node.origin.clone());
        let operands: Vec<ValueId> = node.operands.iter().map(|operand| new_values[operand]).collect();
        let results = match rule(&rewriter, node, &operands) {
            Ok(Some(replacements)) => Ok(replacements),
            Ok(None) => rewriter.emit_all(node.op.clone(), &operands),
            Err(error) => Err(error),
        };
        let results = results.map_err(|error| error.at_node(&node.origin))?;
        for (&old, new) in node.results.iter().zip(results) {
            // Several old values may become one new value, which then has the uses of them all.
            *rewriter.use_counts.borrow_mut().entry(new).or_default() += old_use_counts[old.index()];
            new_values.insert(old, new);
        }
    }

    let outputs = graph.outputs.iter().map(|port| Port { name: port.name.clone(), value: new_values[&port.value] });
    let mut rebuilt = rewriter.builder.finish(outputs.collect());
    rebuilt.states = graph.states.clone();
    if cfg!(checks_itself) {
        let faults = verify(&rebuilt);
        assert!(faults.is_empty() || faults == verify(graph), "a pass has broken the graph: {faults:?}");
    }
    Ok(rebuilt)
}
