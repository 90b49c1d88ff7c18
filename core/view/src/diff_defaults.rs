//! Tells whether an attribute that a node lacks would only spell out its default.
//!
//! The defaults lie in each format's rules, and depend on the op's version. So the node is lowered alone, with the attribute
//! and without it. If that gives the same primitives, the attribute changes nothing.

use std::collections::HashMap;

use tensorlathe_format::lower::{Elements, Request, lower};
use tensorlathe_format::source::{Attr, Graph, Node, Port, Source, Stored, Value};
use tensorlathe_ir as ir;

use crate::outline::Outline;

/// The answers so far, since a model has many nodes that are alike.
#[derive(Default)]
pub struct Defaults {
    answers: HashMap<String, bool>,
}

impl Defaults {
    /// Whether the node `item`, which has no attribute `name`, would compute the same if it had this one.
    pub fn is_default(&mut self, outline: &Outline, item: usize, name: &str, attr: &Attr) -> bool {
        let Some(node) = outline.node(item) else { return false };
        let answer = || changes_nothing(outline, item, node, (name.into(), attr.clone())).unwrap_or(false);
        // A tensor's text leaves its elements out.
        if matches!(attr, Attr::Tensor(_)) {
            return answer();
        }
        let mut question = format!("{:p} {} {name}={attr}", outline, node.op);
        question.extend(node.attrs.iter().map(|(name, attr)| format!(" {name}={attr}")));
        question.extend(outline.items[item].inputs.iter().map(|&flow| outline.label(flow)));
        *self.answers.entry(question).or_insert_with(answer)
    }
}

fn changes_nothing(outline: &Outline, item: usize, node: &Node, attr: (String, Attr)) -> Option<bool> {
    let mut source = alone(outline, item, node)?;
    let lowered = |source: &Source| {
        let lowered = lower(source, outline.model.dialect(), &Request::default()).ok()?;
        lowered.problems.is_empty().then_some(lowered.graph)
    };
    let without = lowered(&source)?;
    source.graph.nodes[0].attrs.push(attr);
    Some(are_equal(&without, &lowered(&source)?))
}

/// A model that has only this node. Its operands are inputs, but for those whose elements are known.
fn alone(outline: &Outline, item: usize, node: &Node) -> Option<Source> {
    let mut graph = Graph::default();
    let mut node = Node { after: vec![], ..node.clone() };
    for (input, &flow) in node.inputs.iter_mut().flatten().zip(&outline.items[item].inputs) {
        let inferred = outline.inferred(flow)?;
        let name = format!("operand{}", graph.values.len());
        *input = match &inferred.elements {
            Some(Elements::Constant(constant)) => graph.add_constant(name, constant.clone()),
            _ => {
                let value = graph.add_value(&name, Stored { dtype: inferred.dtype, shape: outline.info(flow).shape });
                graph.inputs.push(Port { name, value });
                value
            }
        };
        graph[*input].quantization = outline.value(flow).quantization.clone();
    }
    node.outputs.truncate(outline.items[item].outputs.len());
    for (output, &flow) in node.outputs.iter_mut().zip(&outline.items[item].outputs) {
        let Value { name, stored, quantization, .. } = outline.value(flow);
        *output = graph.add_value(name, stored.clone());
        graph[*output].quantization = quantization.clone();
        if !outline.flows[flow].consumers.is_empty() {
            graph.outputs.push(Port { name: name.clone(), value: *output });
        }
    }
    graph.nodes.push(node);
    let whole = &outline.model.source;
    Some(Source { version: whole.version, extras: whole.extras.clone(), ..Source::new(whole.format, graph) })
}

fn are_equal(first: &ir::Graph, second: &ir::Graph) -> bool {
    let is_same = |(ours, theirs): (&ir::Node, &ir::Node)| ours.op == theirs.op && ours.operands == theirs.operands;
    first.nodes().len() == second.nodes().len()
        && first.nodes().iter().zip(second.nodes()).all(is_same)
        && first.outputs.iter().zip(&second.outputs).all(|(ours, theirs)| ours.value == theirs.value)
}
