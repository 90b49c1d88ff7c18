//! Rewrites imported nodes so that they are easier to read or to lower: a dot gets its equation, a region of one op
//! becomes an attribute, and JAX's spellings of floor division are recognised.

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

/// Those spellings nest their ops no deeper than this, and none has more operands than a select.
const DEEPEST_SPELLING: usize = 5;
const MOST_OPERANDS: usize = 3;

/// For each value, the position of the node that gives it.
type Producers = HashMap<ValueId, usize>;

/// Changes the nodes from `first` on.
pub fn annotate(graph: &mut Graph, first: usize) -> Result<()> {
    let mut producers = Producers::new();
    for position in first..graph.nodes.len() {
        let node = &graph.nodes[position];
        producers.extend(node.outputs.iter().map(|&value| (value, position)));
        match node.op.strip_prefix("stablehlo.").unwrap_or_default() {
            "dot_general" if let Some(equation) = equation_of(graph, node) => {
                graph.nodes[position].attrs.insert(0, ("equation".into(), equation.as_str().into()));
            }
            "reduce" | "reduce_window" | "scatter" if let Some(name) = sole_op(node) => {
                graph.nodes[position].attrs.insert(0, ("applies".into(), name.into()));
                graph.nodes[position].regions.clear();
            }
            "select" if let Some(replacement) = rounded_down(graph, &producers, node) => {
                graph.nodes[position].role = Role::Shown;
                graph.add_node(replacement)?;
            }
            _ => {}
        }
    }
    Ok(())
}

fn equation_of(graph: &Graph, dot: &Node) -> Option<String> {
    let rank = |operand: usize| {
        let value = (*dot.inputs.get(operand)?)?;
        graph[value].stored.shape.as_ref().map(Vec::len)
    };
    equation(dot, rank(0)?, rank(1)?).ok()
}

/// The one op that a node's region applies to its two arguments, or `replace` if it only returns the second.
fn sole_op(node: &Node) -> Option<&'static str> {
    let [Graph { inputs, nodes, outputs, .. }] = &node.regions[..] else { return None };
    let ([left, right], [result]) = (&inputs[..], &outputs[..]) else { return None };
    let op = match &nodes[..] {
        [] if result.value == right.value => return Some("replace"),
        [op] => op,
        _ => return None,
    };
    let takes_both = op.inputs.len() == 2 && [left, right].iter().all(|port| op.inputs.contains(&Some(port.value)));
    if !takes_both || op.outputs != [result.value] {
        return None;
    }
    let name = op.op.strip_prefix("stablehlo.")?;
    COMMUTATIVE.into_iter().find(|listed| *listed == name)
}

/// The node that is lowered in place of a select which ends one of the `ROUNDED_DOWN` spellings on integer scalars.
fn rounded_down(graph: &Graph, producers: &Producers, select: &Node) -> Option<Node> {
    let &result = select.outputs.first()?;
    let truncated = (*select.inputs.get(2)?)?;
    let division = &graph.nodes[*producers.get(&truncated)?];
    let [Some(dividend), Some(divisor)] = division.inputs[..] else { return None };
    let stored = &graph[result].stored;
    if !stored.dtype?.is_integer() || !stored.shape.as_ref()?.is_empty() {
        return None;
    }
    let expression = Spelling { graph, producers, dividend, divisor }.of(result, DEEPEST_SPELLING)?;
    let (op, _) = ROUNDED_DOWN.iter().find(|(_, spelling)| *spelling == expression)?;
    Some(Node { op: format!("stablehlo.{op}"), inputs: division.inputs.clone(), role: Role::Lowered, ..select.clone() })
}

/// Writes a value as an expression in which the dividend is `a` and the divisor is `b`.
struct Spelling<'a> {
    graph: &'a Graph,
    producers: &'a Producers,
    dividend: ValueId,
    divisor: ValueId,
}

impl Spelling<'_> {
    fn of(&self, value: ValueId, depth_left: usize) -> Option<String> {
        if value == self.dividend {
            return Some("a".into());
        }
        if value == self.divisor {
            return Some("b".into());
        }
        if let Some(constant) = &self.graph[value].constant {
            let scalar = constant.small().filter(|tensor| tensor.count() == 1)?;
            return Some(scalar.to_ints()[0].to_string());
        }
        let node = &self.graph.nodes[*self.producers.get(&value)?];
        if node.inputs.len() > MOST_OPERANDS {
            return None;
        }
        let name = match node.attr("comparison_direction") {
            Some(direction) => direction.as_text()?,
            None => node.op.strip_prefix("stablehlo.")?,
        };
        let mut operands = Vec::new();
        for &input in &node.inputs {
            operands.push(self.of(input?, depth_left.checked_sub(1)?)?);
        }
        Some(format!("{name}({})", operands.join(",")))
    }
}
