//! Raises branches and loops to `If` and `Loop`.

use crate::Result;
use crate::ir::{DType, Graph, Type};
use crate::prim::Prim;
use crate::raise::Emitter;
use crate::source::ValueId;

/// The operands that a subgraph sees by name stay inputs of the node here. The writer leaves them out.
pub fn raise(e: &Emitter, op: &Prim, x: &[ValueId], types: &[Type]) -> Result<Vec<ValueId>> {
    let captures = |count: usize| (super::CAPTURES, count.into());
    let operands = x.iter().copied().map(Some);
    match op {
        Prim::While(op) => {
            let mut body = Graph::clone(&op.body.0);
            body.add_input("turn", Type::new(DType::I64, vec![]));
            body.add_input("goes_on", Type::new(DType::Bool, vec![]));
            body.inputs.rotate_right(2);
            let attrs = [("body", e.region(&body)?.into()), captures(x.len() - 1 - types.len())];
            Ok(e.node_with_results("Loop", [None].into_iter().chain(operands).collect(), &attrs, types))
        }
        _ => {
            let regions = op.regions().into_iter().map(|region| e.region(region)).collect::<Result<Vec<_>>>()?;
            let attrs = [("then_branch", regions[0].into()), ("else_branch", regions[1].into()), captures(x.len() - 1)];
            Ok(e.node_with_results("If", operands.collect(), &attrs, types))
        }
    }
}
