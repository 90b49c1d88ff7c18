//! What a program changes in place. A buffer that it changes is a variable, which is read first and written last.

use tensorlathe_format::lower::{Cx, MultiRule};
use tensorlathe_format::source::{Graph, Node, Port, ValueId, Variable};
use tensorlathe_ir::{self as ir, Result};

use crate::arguments::{Arguments, operand};
use crate::lower_symbolic::is_check;
use crate::mutation::functionalize;

const READ: &str = "read_buffer";
const WRITE: &str = "write_buffer";

pub const MULTI_RULES: &[(&str, MultiRule)] =
    &[(READ, |c| Ok(vec![c.read(handle(c)?)?])), (WRITE, |c| c.write(handle(c)?, c.x()?).map(|()| vec![]))];

fn handle(c: &Cx) -> Result<ir::ValueId> {
    let name = c.get("buffer").text()?;
    c.handle(name).ok_or_else(|| invalid!("there is no buffer \"{name}\""))
}

/// A tensor that a program takes, and what it holds when the program ends.
pub struct Change {
    pub tensor: ValueId,
    pub last: ValueId,
}

/// Makes the graph free of writes in place, and tells which of the `watched` values they change.
pub fn follow_writes(graph: &mut Graph, watched: &[ValueId]) -> Result<Vec<Change>> {
    let output_count = graph.outputs.len();
    graph.outputs.extend(watched.iter().map(|&value| Port { name: String::new(), value }));
    functionalize(graph)?;
    let last_values = graph.outputs.split_off(output_count);

    // An op that gives nothing, or that writes to an argument, is there for its effect. Leaving it out would be wrong.
    for (position, node) in graph.nodes.iter().enumerate() {
        if (node.outputs.is_empty() && !is_check(node)) || node.attr("out").is_some() {
            graph.effects.push(position);
        }
    }
    let changes = watched.iter().zip(last_values).map(|(&tensor, port)| Change { tensor, last: port.value });
    Ok(changes.filter(|change| change.last != change.tensor).collect())
}

/// Turns the weights that change into variables.
pub fn add_variables(graph: &mut Graph, changes: &[Change]) -> Result<Vec<Variable>> {
    let node = |op: &str, buffer: &str| Node {
        name: format!("{}/{op}", buffer.replace('.', "/")),
        op: op.into(),
        attrs: vec![("buffer".into(), buffer.into())],
        ..Node::default()
    };
    let mut variables = Vec::new();
    for change in changes {
        let buffer = &mut graph[change.tensor];
        let name = buffer.name.clone();
        let read = Node { outputs: vec![change.tensor], ..node(READ, &name) };
        variables.push(Variable {
            name,
            initial: buffer.constant.take(),
            stored: buffer.stored.clone(),
            is_reference: false,
        });
        graph.add_node(read)?;
    }
    // Nothing depends on a write, so these are lowered after every read.
    for (change, variable) in changes.iter().zip(&variables) {
        let mut write = Node { inputs: vec![Some(change.last)], ..node(WRITE, &variable.name) };
        write.attrs.push(("self".into(), operand(0)));
        graph.effects.push(graph.nodes.len());
        graph.add_node(write)?;
    }
    Ok(variables)
}
