//! The constant weights that steps keep in the CPU's order, and which steps share them.

use std::cell::OnceCell;
use std::collections::HashMap;
use std::rc::Rc;

use tensorlathe_cpu::{self as cpu, PackedWeights};
use tensorlathe_ir::prim::{MatMul, Prim};
use tensorlathe_ir::{Graph, Result, ValueId};

use crate::plan::Step;

/// A step's weights, which are packed when the CPU first runs it.
#[derive(Clone)]
pub struct Packing {
    weights: ValueId,
    /// All matmuls with these weights share them, and so does a gather from their transpose.
    is_for_matmul: bool,
    /// It holds `None` if the kernel takes the weights as they are.
    packed: Rc<OnceCell<Option<PackedWeights>>>,
}

impl Packing {
    fn new(weights: ValueId, is_for_matmul: bool) -> Self {
        Self { weights, is_for_matmul, packed: Rc::default() }
    }

    /// `op` is the step's, with its symbols replaced.
    pub fn packed(&self, op: &Prim, graph: &Graph) -> Result<Option<&PackedWeights>> {
        if self.packed.get().is_none()
            && let Some(weights) = graph.constant(self.weights)
        {
            let op = if self.is_for_matmul { &MatMul::default().into() } else { op };
            _ = self.packed.set(cpu::pack(op, weights)?);
        }
        Ok(self.packed.get().and_then(Option::as_ref))
    }
}

/// The operand of a step that its kernel may take packed, if that is a constant.
fn weights_of<'a>(graph: &Graph, step: &'a Step) -> Option<(&'a Prim, ValueId)> {
    let op =
        step.task.op().filter(|op| op.is_product() || op.as_integer().is_some() || matches!(op, Prim::Gather(_)))?;
    let weights = *step.operands.get(PackedWeights::position(op))?;
    graph.constant(weights).map(|_| (op, weights))
}

/// The packing of each step that has constant weights.
pub fn packings(graph: &Graph, steps: &[Step]) -> Vec<Option<Packing>> {
    let mut of_matmuls = HashMap::new();
    let mut of_tied_tables = HashMap::new();
    for (op, weights) in steps.iter().filter_map(|step| weights_of(graph, step)) {
        if let Prim::MatMul(_) = op {
            let packing = of_matmuls.entry(weights).or_insert_with(|| Packing::new(weights, true));
            if let Some((table, [1, 0])) = graph.constant(weights).and_then(|weights| weights.transposed_from()) {
                of_tied_tables.insert(table, packing.clone());
            }
        }
    }
    let packing_of = |step: &Step| {
        let (op, weights) = weights_of(graph, step)?;
        let shared = match op {
            Prim::MatMul(_) => of_matmuls.get(&weights),
            Prim::Gather(gather) if gather.axis == 0 => of_tied_tables.get(graph.constant(weights)?),
            _ => None,
        };
        Some(shared.cloned().unwrap_or_else(|| Packing::new(weights, false)))
    };
    steps.iter().map(packing_of).collect()
}
