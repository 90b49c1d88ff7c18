//! Raises branches and loops to `IF` and `WHILE`.

use crate::Result;
use crate::ir::{DType, Graph, Type};
use crate::prim::Prim;
use crate::raise::Emitter;
use crate::source::ValueId;

pub fn raise(e: &Emitter, op: &Prim, x: &[ValueId], types: &[Type]) -> Result<Vec<ValueId>> {
    let operands = x.iter().copied().map(Some).collect();
    let Prim::While(op) = op else {
        let regions = op.regions().into_iter().map(|region| e.region(region)).collect::<Result<Vec<_>>>()?;
        let attrs = [("then_subgraph_index", regions[0].into()), ("else_subgraph_index", regions[1].into())];
        return Ok(e.node_with_results("IF", operands, &attrs, types));
    };
    if x.iter().any(|&operand| e.ty(operand).dims.iter().any(|size| size.is(0))) {
        unsupported!("LiteRT cannot carry an empty tensor through a loop");
    }
    // `WHILE` carries all its operands. The first is whether to go on, which is all that its condition looks at.
    let mut body = Graph::clone(&op.body.0);
    body.add_input("goes_on", Type::new(DType::Bool, vec![]));
    body.inputs.rotate_right(1);
    body.outputs.extend_from_slice(&body.inputs[1 + types.len()..]);
    let mut condition = body.clone();
    condition.outputs = vec![crate::ir::Port { name: "output".into(), value: body.inputs[0].value }];
    let attrs =
        [("cond_subgraph_index", e.region(&condition)?.into()), ("body_subgraph_index", e.region(&body)?.into())];
    let all_types: Vec<Type> = body.inputs.iter().map(|port| body.ty(port.value).clone()).collect();
    Ok(e.node_with_results("WHILE", operands, &attrs, &all_types)[1..=types.len()].to_vec())
}
