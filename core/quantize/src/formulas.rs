//! Finds the functions of one tensor that take several ops, of which some have no integer kernel. Softplus is one.
//!
//! For a device, nothing inside such a formula is rounded. A target can then make one table of it, or one run of floats.

use std::collections::{HashMap, HashSet};

use tensorlathe_ir::ValueId;
use tensorlathe_ir::prim::Prim;

use crate::layers::Layers;

/// The results of the ops in such formulas.
#[inline(never)]
pub fn unrounded(layers: &Layers) -> HashSet<ValueId> {
    // For each value that is a function of one tensor, element by element, that tensor.
    let mut arguments = HashMap::<ValueId, ValueId>::new();
    let mut in_formula = HashSet::new();
    for node in layers.producers().filter(|node| matches!(node.op, Prim::Unary(_) | Prim::Binary(_) | Prim::Select(_)))
    {
        let operands = layers.variables(node);
        let mut of_operands = operands.iter().map(|operand| *arguments.get(operand).unwrap_or(operand));
        let Some(argument) = of_operands.next().filter(|&argument| layers.is_float(argument)) else { continue };
        let is_scalar = |&operand: &ValueId| layers.graph.constant(operand).is_none_or(|it| it.count() == 1);
        if !of_operands.all(|other| other == argument) || !node.operands.iter().all(is_scalar) {
            continue;
        }
        arguments.insert(node.results[0], argument);
        if layers.integer_role(node).is_none() || operands.iter().any(|operand| in_formula.contains(operand)) {
            in_formula.insert(node.results[0]);
        }
    }
    for node in layers.producers().rev() {
        if in_formula.contains(&node.results[0]) {
            in_formula.extend(node.operands.iter().filter(|operand| arguments.contains_key(operand)));
        }
    }
    in_formula
}
