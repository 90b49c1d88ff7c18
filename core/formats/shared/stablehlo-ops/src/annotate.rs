//! What is easier to see, or to lower, once a module's ops are a graph.

use std::collections::HashMap;

use tensorlathe_format::source::{Graph, Node, Role, ValueId};
use tensorlathe_ir::Result;

use crate::lower_linear::equation;

const COMMUTATIVE: [&str; 7] = ["add", "multiply", "maximum", "minimum", "and", "or", "xor"];

/// JAX's spellings of a division that rounds down, and of its remainder. Sizes only stay simple if they are known as
/// such. The operands are those of the op that gives a select's last input.
const ROUNDED_DOWN: [(&str, &str); 2] = [
    ("floor_divide", "select(and(NE(sign(a),sign(b)),NE(remainder(a,b),0)),subtract(divide(a,b),1),divide(a,b))"),
    (
        "floor_mod",
        "select(and(NE(LT(remainder(a,b),0),LT(b,0)),NE(remainder(a,b),0)),add(remainder(a,b),b),remainder(a,b))",
    ),
];

/// Changes the nodes from `first` on.
pub fn annotate(graph: &mut Graph, first: usize) -> Result<()> {
    let mut givers = HashMap::new();
    for at in first..graph.nodes.len() {
        let node = &graph.nodes[at];
        givers.extend(node.outputs.iter().map(|&value| (value, at)));
        match node.op.strip_prefix("stablehlo.").unwrap_or_default() {
            "dot_general" => {
                let rank = |at: usize| Some(graph[(*node.inputs.get(at)?)?].stored.shape.as_ref()?.len());
                let text = rank(0).zip(rank(1)).and_then(|ranks| equation(node, ranks.into()).ok());
                graph.nodes[at].attrs.splice(..0, text.map(|text| ("equation".into(), text.as_str().into())));
            }
            "reduce" | "reduce_window" | "scatter" if let Some(name) = sole_op(node) => {
                graph.nodes[at].attrs.insert(0, ("applies".into(), name.into()));
                graph.nodes[at].regions.clear();
            }
            "select" if let Some(plain) = rounded_down(graph, &givers, node) => {
                graph.nodes[at].role = Role::Shown;
                graph.add_node(plain)?;
            }
            _ => {}
        }
    }
    Ok(())
}

/// The one op that a node's region applies to its two arguments.
fn sole_op(node: &Node) -> Option<&'static str> {
    let [Graph { inputs, nodes, outputs, .. }] = &node.regions[..] else { return None };
    let ([a, b], [result]) = (&inputs[..], &outputs[..]) else { return None };
    let [op] = &nodes[..] else { return (nodes.is_empty() && result.value == b.value).then_some("replace") };
    let takes_both = [a, b].iter().all(|own| op.inputs.contains(&Some(own.value))) && op.inputs.len() == 2;
    let name = op.op.strip_prefix("stablehlo.").filter(|_| takes_both && op.outputs == [result.value])?;
    COMMUTATIVE.into_iter().find(|own| *own == name)
}

fn rounded_down(graph: &Graph, givers: &HashMap<ValueId, usize>, node: &Node) -> Option<Node> {
    let &result = node.outputs.first()?;
    let last = &graph.nodes[*givers.get(&(*node.inputs.get(2)?)?)?];
    let (&[Some(a), Some(b)], stored) = (&last.inputs[..], &graph[result].stored) else { return None };
    if !stored.dtype?.is_integer() || !stored.shape.as_ref()?.is_empty() {
        return None;
    }
    let text = Spelling { graph, givers, operands: [a, b] }.of(result, 5)?;
    let (op, _) = ROUNDED_DOWN.iter().find(|(_, own)| *own == text)?;
    let op = format!("stablehlo.{op}");
    let inputs = last.inputs.clone();
    Some(Node { op, inputs, role: Role::Lowered, ..node.clone() })
}

struct Spelling<'a> {
    graph: &'a Graph,
    givers: &'a HashMap<ValueId, usize>,
    operands: [ValueId; 2],
}

impl Spelling<'_> {
    fn of(&self, value: ValueId, depth: usize) -> Option<String> {
        if let Some(at) = self.operands.iter().position(|own| *own == value) {
            return Some(["a", "b"][at].into());
        }
        if let Some(constant) = &self.graph[value].constant {
            return Some(constant.small().filter(|own| own.count() == 1)?.to_ints()[0].to_string());
        }
        let node = Some(&self.graph.nodes[*self.givers.get(&value)?]).filter(|own| own.inputs.len() <= 3)?;
        let inputs = node.inputs.iter().map(|&input| self.of(input?, depth.checked_sub(1)?));
        let name = node.attr("comparison_direction").map_or(node.op.strip_prefix("stablehlo."), |own| own.as_text())?;
        Some(format!("{name}({})", inputs.collect::<Option<Vec<_>>>()?.join(",")))
    }
}
