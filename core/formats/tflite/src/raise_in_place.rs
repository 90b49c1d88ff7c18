//! Works around a fault in LiteRT's memory planner, which shows when its builtin kernels run without a delegate.
//!
//! Some kernels write their result over an operand that nothing else uses, and a reshape shares its operand's
//! memory. The planner counts the uses of the two ends of such a chain, but not of the tensors between them. So in
//! `b = ADD(a, …); c = RESHAPE(b); SOFTMAX(c)`, the softmax overwrites `b` while other ops still need it.

use tensorlathe_format::raise::Raised;
use tensorlathe_format::source::{Graph, Node, Stored, ValueId};
use tensorlathe_ir::{Dim, Result, Tensor, Type};

/// The ops whose kernels may write their result over an operand.
const OVERWRITING: [&str; 5] = ["ADD", "SUB", "MUL", "DIV", "SOFTMAX"];

/// Puts a copy between each such reshape and the op after it.
pub fn guard(Raised { graph, types, regions }: &mut Raised) -> Result<()> {
    regions.iter_mut().try_for_each(guard)?;
    let producers = graph.producers();
    let uses = count_uses(graph);
    let nodes = std::mem::take(&mut graph.nodes);
    let producer_of = |value: ValueId| producers[value.0].map(|position| &nodes[position]);
    let is_at_risk = |operand: ValueId| {
        let Some(reshape) = producer_of(operand).filter(|node| node.op == "RESHAPE") else { return false };
        let Some(reshaped) = reshape.inputs[0] else { return false };
        let is_inside_chain = producer_of(reshaped).is_some_and(|node| overwrites(node) || node.op == "RESHAPE");
        uses[operand.0] == 1 && uses[reshaped.0] > 1 && is_inside_chain
    };

    for mut node in nodes.iter().cloned() {
        if overwrites(&node) {
            let result_count = Dim::product(&types[node.outputs[0].0].dims);
            for operand in node.inputs.iter_mut().flatten() {
                let operand_count = Dim::product(&types[operand.0].dims);
                let may_hold_result = !result_count.is(1) && !operand_count.differs_unless_empty(&result_count);
                if may_hold_result && is_at_risk(*operand) {
                    *operand = add_copy(graph, types, *operand)?;
                }
            }
        }
        graph.nodes.push(node);
    }
    Ok(())
}

fn overwrites(node: &Node) -> bool {
    OVERWRITING.contains(&node.op.as_str())
}

/// How often each value is an operand or an output.
pub fn count_uses(graph: &Graph) -> Vec<usize> {
    let mut uses = vec![0; graph.values.len()];
    let operands = graph.nodes.iter().flat_map(|node| node.inputs.iter().flatten());
    let outputs = graph.outputs.iter().map(|port| &port.value);
    for value in operands.chain(outputs) {
        uses[value.0] += 1;
    }
    uses
}

/// Copies a value with a transpose that leaves every axis in place.
fn add_copy(graph: &mut Graph, types: &mut Vec<Type>, value: ValueId) -> Result<ValueId> {
    let ty = types[value.0].clone();
    let name = format!("{}/copy", graph[value].name);
    let identity = Tensor::new(&[ty.rank()], (0..ty.rank() as i32).collect())?;
    types.extend([identity.ty(), ty.clone()]);
    let permutation = graph.add_constant(format!("{name}/axes"), identity.into());
    let copy = graph.add_value(&name, Stored::from(&ty));
    graph[copy].quantization = graph[value].quantization.clone();
    let inputs = vec![Some(value), Some(permutation)];
    graph.nodes.push(Node { name, op: "TRANSPOSE".into(), inputs, outputs: vec![copy], ..Node::default() });
    Ok(copy)
}
