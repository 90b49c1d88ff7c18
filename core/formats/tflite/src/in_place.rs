//! Works around a fault in LiteRT's memory planner, which shows when its builtin kernels run without a delegate.
//!
//! Some kernels write their result over an operand that nothing else uses, and a reshape shares its operand's
//! memory. The planner counts the uses of the two ends of such a chain, but not of the tensors between them. So in
//! `b = ADD(a, …); c = RESHAPE(b); SOFTMAX(c)`, the softmax overwrites `b` while other ops still need it.

use tensorlathe_format::raise::Raised;
use tensorlathe_format::source::{Node, Stored, ValueId};
use tensorlathe_ir::{Dim, Result, Tensor, Type};

const OVERWRITING: [&str; 5] = ["ADD", "SUB", "MUL", "DIV", "SOFTMAX"];

/// Puts a copy between each such reshape and the op after it.
pub fn guard(Raised { graph, types, regions }: &mut Raised) -> Result<()> {
    regions.iter_mut().try_for_each(guard)?;
    let producers = graph.producers();
    let mut uses = vec![0; graph.values.len()];
    let used = graph.nodes.iter().flat_map(|node| node.inputs.iter().flatten());
    used.chain(graph.outputs.iter().map(|port| &port.value)).for_each(|value| uses[value.0] += 1);
    let nodes = std::mem::take(&mut graph.nodes);
    let given_by = |value: ValueId, ops: &[&str]| {
        producers[value.0].map(|at| &nodes[at]).filter(|node| ops.contains(&node.op.as_str()))
    };
    let is_at_risk = |operand: ValueId| {
        let reshaped = given_by(operand, &["RESHAPE"]).and_then(|reshape| reshape.inputs[0]);
        let shares_memory = |value| given_by(value, &OVERWRITING).or(given_by(value, &["RESHAPE"])).is_some();
        uses[operand.0] == 1 && reshaped.is_some_and(|value| uses[value.0] > 1 && shares_memory(value))
    };
    for mut node in nodes.iter().cloned() {
        let count = Dim::product(&types[node.outputs[0].0].dims);
        for operand in node.inputs.iter_mut().flatten().filter(|_| OVERWRITING.contains(&node.op.as_str())) {
            let ty: Type = types[operand.0].clone();
            if count.is(1) || Dim::product(&ty.dims).differs_unless_empty(&count) || !is_at_risk(*operand) {
                continue;
            }
            let name = format!("{}/copy", graph[*operand].name);
            let axes = Tensor::new(&[ty.rank()], (0..ty.rank() as i32).collect())?;
            types.extend([axes.ty(), ty.clone()]);
            let axes = graph.add_constant(format!("{name}/axes"), axes.into());
            let copy = graph.add_value(&name, Stored::from(&ty));
            graph[copy].quantization = graph[*operand].quantization.clone();
            let inputs = vec![Some(std::mem::replace(operand, copy)), Some(axes)];
            graph.nodes.push(Node { name, op: "TRANSPOSE".into(), inputs, outputs: vec![copy], ..Node::default() });
        }
        graph.nodes.push(node);
    }
    Ok(())
}
