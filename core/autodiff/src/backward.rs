//! The backward pass: visits nodes from last to first, and adds up the gradients that reach each value.

use std::collections::{HashMap, HashSet};

use tensorlathe_builder::Builder;
use tensorlathe_ir::prim::{Fused, Prim};
use tensorlathe_ir::{Graph, Mark, Node, Result, ValueId};
use tensorlathe_passes as passes;

use crate::shapes::gradient_or_zeros;
use crate::step::{Gradients, Step};

/// The gradients of `wrt`. Each seed is a result and its gradient. Only the nodes since `mark` are looked at.
pub fn backward(b: &Builder, mark: Mark, seeds: &[(ValueId, ValueId)], wrt: &[ValueId]) -> Result<Vec<ValueId>> {
    let caller = b.origin();
    let results: Vec<ValueId> = seeds.iter().map(|&(result, _)| result).collect();
    let nodes = b.needed_since(mark, &results);
    let mut pass = BackwardPass { b, varying: varying_values(b, &nodes, wrt), sums: HashMap::new() };
    for &(result, gradient) in seeds {
        pass.accumulate(result, gradient)?;
    }
    for node in nodes.iter().rev() {
        pass.propagate(node).map_err(|error| error.at_node(&node.origin))?;
    }
    b.set_origin(caller);
    wrt.iter().map(|&value| gradient_or_zeros(b, pass.sums.get(&value).copied(), value)).collect()
}

struct BackwardPass<'a> {
    b: &'a Builder,
    /// The values that need a gradient.
    varying: HashSet<ValueId>,
    /// For each value, the sum of the gradients that have reached it so far.
    sums: HashMap<ValueId, ValueId>,
}

impl BackwardPass<'_> {
    /// Adds to the gradient of `value`, if it needs one.
    fn accumulate(&mut self, value: ValueId, gradient: ValueId) -> Result<()> {
        if !self.varying.contains(&value) {
            return Ok(());
        }
        let mut sum = self.b.reshape(gradient, self.b.dims(value))?;
        if let Some(&earlier) = self.sums.get(&value) {
            sum = self.b.add(earlier, sum)?;
        }
        self.sums.insert(value, sum);
        Ok(())
    }

    /// Passes the gradients of a node's results on to its operands.
    fn propagate(&mut self, node: &Node) -> Result<()> {
        let result_gradients: Gradients = node.results.iter().map(|result| self.sums.get(result).copied()).collect();
        let needs_gradient: Vec<bool> = node.operands.iter().map(|operand| self.varying.contains(operand)).collect();
        if result_gradients.iter().all(Option::is_none) || !needs_gradient.contains(&true) {
            return Ok(());
        }
        self.b.set_origin(node.origin.clone());
        let step = Step {
            b: self.b,
            operands: &node.operands,
            results: &node.results,
            result_gradients: &result_gradients,
            needs_gradient: &needs_gradient,
        };
        for (&operand, gradient) in node.operands.iter().zip(step.operand_gradients(&node.op)?) {
            if let Some(gradient) = gradient {
                self.accumulate(operand, gradient)?;
            }
        }
        Ok(())
    }
}

/// The values that depend on `wrt`. Integers count from where floats are quantized, so that gradients pass through.
fn varying_values(b: &Builder, nodes: &[Node], wrt: &[ValueId]) -> HashSet<ValueId> {
    let mut varying: HashSet<ValueId> = wrt.iter().copied().collect();
    for node in nodes {
        // No gradient reaches the first operand of `Slopes`: the other operands replace its derivatives.
        let skipped = usize::from(matches!(node.op, Prim::Fused(Fused::Slopes)));
        let sources: Vec<ValueId> =
            node.operands.iter().copied().skip(skipped).filter(|operand| varying.contains(operand)).collect();
        if sources.is_empty() {
            continue;
        }
        let is_float = |&value: &ValueId| b.dtype(value).is_float();
        let is_quantized = matches!(node.op, Prim::Quantize(_)) || !sources.iter().all(is_float);
        varying.extend(node.results.iter().filter(|result| is_quantized || is_float(result)));
    }
    varying
}

/// The graph without markers.
pub fn unmarked(graph: &Graph) -> Result<Graph> {
    let is_marker = |node: &Node| matches!(node.op, Prim::Fused(Fused::Watch(_) | Fused::Slopes));
    passes::everywhere(graph, &|region| {
        passes::rewrite(region, |_, node, operands| Ok(is_marker(node).then(|| operands[0])))
    })
}

/// Builds `function` anew on `args`, and gives the gradients of those that need one.
pub fn through(
    b: &Builder,
    args: &[ValueId],
    needs_gradient: &[bool],
    result_gradients: &[Option<ValueId>],
    function: &dyn Fn(&[ValueId]) -> Result<Vec<ValueId>>,
) -> Result<Gradients> {
    let mark = b.mark();
    let mut inputs = Vec::new();
    let mut wrt = Vec::new();
    for (&arg, &is_needed) in args.iter().zip(needs_gradient) {
        if is_needed {
            let watched = b.watch(arg)?;
            wrt.push(watched);
            inputs.push(watched);
        } else {
            inputs.push(arg);
        }
    }
    let results = function(&inputs)?;
    let seeds: Vec<_> =
        results.into_iter().zip(result_gradients).filter_map(|(result, &gradient)| Some((result, gradient?))).collect();
    Ok(distribute(&backward(b, mark, &seeds, &wrt)?, needs_gradient))
}

/// Places `gradients`, in order, at the positions that need one, and `None` at the others.
pub(crate) fn distribute(gradients: &[ValueId], needs_gradient: &[bool]) -> Gradients {
    let mut gradients = gradients.iter().copied();
    needs_gradient.iter().map(|&is_needed| if is_needed { gradients.next() } else { None }).collect()
}
