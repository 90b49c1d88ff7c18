//! The float twin of a quantized graph: the same ops on the same weights, with nothing rounded in between.
//!
//! A tensor of integers has as its twin the floats that those integers would be before rounding, which are called its
//! levels here. Ops that move or multiply integers do the same to the levels, so no kind of quantized op needs a rule.

use std::collections::HashMap;

use tensorlathe_builder::Builder;
use tensorlathe_ir::prim::{Binary, Fused, Prim, Quantize};
use tensorlathe_ir::{DType, Mark, Node, Quantization, Result, ValueId};
use tensorlathe_passes::quantized::only_moves;

/// A range from 0 to one of these stands for an activation that clips there, such as ReLU6.
const CEILINGS: [f64; 2] = [1.0, 6.0];
/// How closely the range must end at such a ceiling. That of a softmax ends at 255/256, and clips nothing.
const CEILING_SLACK: f64 = 1e-3;

/// Adds the twin of what computes `roots`, and gives the floats that each root stands for in it.
///
/// A root that has nothing to do with quantization stays as it is.
pub fn float_twin(b: &Builder, roots: &[ValueId]) -> Result<Vec<ValueId>> {
    let nodes = b.needed_since(Mark::default(), roots);
    let mut twin = Twin { b, values: HashMap::new(), watched: HashMap::new(), quantizations: quantizations(b, &nodes) };
    for node in &nodes {
        b.set_origin(node.origin.clone());
        twin.add(node).map_err(|error| error.at_node(&node.origin))?;
    }
    roots.iter().map(|&root| twin.real(root)).collect()
}

/// The scale and the zero point of each tensor of integers that has just one of each.
fn quantizations(b: &Builder, nodes: &[Node]) -> HashMap<ValueId, Quantization> {
    let mut found = HashMap::new();
    let single = |node: &Node| b.quantization_of(&node.operands).filter(Quantization::is_single);
    let passes_on = |op: &Prim| only_moves(op, Some(0.0)) || matches!(op, Prim::Fused(Fused::Watch(_)));
    // An input has no `Quantize` before it, so what dequantizes it is followed back.
    for node in nodes.iter().rev() {
        let quantization = match &node.op {
            Prim::Dequantize(_) => single(node),
            op if passes_on(op) => found.get(&node.results[0]).cloned(),
            _ => None,
        };
        found.extend(quantization.map(|quantization| (node.operands[0], quantization)));
    }
    for node in nodes {
        let quantization = match &node.op {
            Prim::Quantize(_) => single(node),
            op if passes_on(op) => found.get(&node.operands[0]).cloned(),
            _ => None,
        };
        found.extend(quantization.map(|quantization| (node.results[0], quantization)));
    }
    found
}

struct Twin<'a> {
    b: &'a Builder,
    /// The twin of each value that has another than itself. For integers it holds their levels.
    values: HashMap<ValueId, ValueId>,
    /// For watched integers, the watched floats that they stand for.
    watched: HashMap<ValueId, ValueId>,
    quantizations: HashMap<ValueId, Quantization>,
}

impl Twin<'_> {
    fn add(&mut self, node: &Node) -> Result<()> {
        let twins = match &node.op {
            Prim::Quantize(op) => vec![self.unrounded(op, &node.operands)?],
            Prim::Fused(Fused::Watch(_)) if self.is_narrow_integer(node.results[0]) => vec![self.watch_integers(node)?],
            _ if !node.operands.iter().any(|operand| self.values.contains_key(operand)) => vec![],
            Prim::Dequantize(_) => vec![self.dequantized(&node.operands)?],
            Prim::Cast(_) if self.b.dtype(node.operands[0]).is_integer() || self.is_centring(node) => {
                self.cast_levels(node)?
            }
            _ => self.repeated(node)?,
        };
        for (&result, twin) in node.results.iter().zip(twins) {
            // Indices and conditions are taken from the quantized graph.
            if twin != result && self.b.dtype(twin).is_float() {
                self.values.insert(result, twin);
            }
        }
        Ok(())
    }

    fn is_narrow_integer(&self, value: ValueId) -> bool {
        let dtype = self.b.dtype(value);
        dtype.is_integer() && dtype.size() <= 2
    }

    fn twin_of(&self, value: ValueId) -> ValueId {
        self.values.get(&value).copied().unwrap_or(value)
    }

    /// The levels of integers, or floats as `float32`.
    fn floats(&self, value: ValueId) -> Result<ValueId> {
        self.b.cast(self.twin_of(value), DType::F32)
    }

    /// The floats that a value stands for.
    fn real(&self, value: ValueId) -> Result<ValueId> {
        if let Some(&watched) = self.watched.get(&value) {
            return Ok(watched);
        }
        let Some(quantization) = self.quantizations.get(&value) else { return Ok(self.twin_of(value)) };
        let steps = self.b.sub(self.floats(value)?, quantization.zero_points[0] as f64)?;
        self.b.mul(steps, f64::from(quantization.scales[0]))
    }

    /// Watches the floats that the integers stand for, and gives the levels of those.
    fn watch_integers(&mut self, node: &Node) -> Result<ValueId> {
        let b = self.b;
        let integers = node.operands[0];
        let watched = b.watch(b.cast(self.real(integers)?, DType::F32)?)?;
        self.watched.insert(node.results[0], watched);
        let Some(quantization) = self.quantizations.get(&integers) else { return Ok(watched) };
        b.add(b.div(watched, f64::from(quantization.scales[0]))?, quantization.zero_points[0] as f64)
    }

    /// The levels that a `Quantize` would round. They are clamped only where the range stands for an activation, which
    /// quantizers leave out when the range does its work.
    fn unrounded(&self, op: &Quantize, operands: &[ValueId]) -> Result<ValueId> {
        let b = self.b;
        let mut x = self.floats(operands[0])?;
        let (lowest, highest) = op.bounds(b.dtype(operands[2]));
        if let Some(scale) = b.splat(operands[1])
            && b.splat(operands[2]) == Some(lowest as f64)
        {
            x = b.max(x, 0.0)?;
            let greatest = scale * (highest - lowest) as f64;
            if let Some(&ceiling) = CEILINGS.iter().find(|&&ceiling| (greatest / ceiling - 1.0).abs() < CEILING_SLACK) {
                // The input of a model may pass 1 by a rounding error, and must keep its gradient.
                x = b.min(x, ceiling * (1.0 + 1e-6))?;
            }
        }
        b.add(b.div(x, self.floats(operands[1])?)?, self.floats(operands[2])?)
    }

    fn dequantized(&self, operands: &[ValueId]) -> Result<ValueId> {
        let b = self.b;
        let steps = b.sub(self.floats(operands[0])?, self.floats(operands[2])?)?;
        b.cast(b.mul(steps, self.floats(operands[1])?)?, b.dtype(operands[1]))
    }

    /// Whether a cast takes integers less their zero point, which is how an integer product gets its operands.
    fn is_centring(&self, cast: &Node) -> bool {
        let producer = self.b.producer(cast.operands[0]);
        matches!(producer, Some((Prim::Dequantize(_), operands)) if self.b.splat(operands[1]) == Some(1.0))
    }

    fn cast_levels(&self, cast: &Node) -> Result<Vec<ValueId>> {
        let levels = self.floats(cast.operands[0])?;
        Ok(match self.b.dtype(cast.results[0]) {
            dtype if dtype.is_float() => vec![self.b.cast(levels, dtype)?],
            dtype if dtype.is_integer() => vec![levels],
            _ => vec![],
        })
    }

    /// The same op on the twins of its operands. It gives nothing if the op is to stay as it is.
    fn repeated(&self, node: &Node) -> Result<Vec<ValueId>> {
        let b = self.b;
        let has_levels = |value: &ValueId| b.dtype(*value).is_integer() && self.values.contains_key(value);
        // A size that comes from data must be defined just once.
        let defines_sizes = !node.op.defined_symbols().is_empty();
        if !node.op.regions().is_empty() && (defines_sizes || node.operands.iter().any(has_levels)) {
            unsupported!("this branch or loop of a quantized model has no float twin");
        }
        if defines_sizes {
            return Ok(vec![]);
        }
        let is_data = |position: usize| takes_as_data(&node.op, position);
        let takes_levels = node.operands.iter().enumerate().any(|(position, x)| is_data(position) && has_levels(x));
        let mut operands = Vec::new();
        for (position, &operand) in node.operands.iter().enumerate() {
            operands.push(match b.dtype(operand) {
                dtype if dtype.is_float() => self.twin_of(operand),
                _ if takes_levels && is_data(position) => self.floats(operand)?,
                _ => operand,
            });
        }
        b.emit_all(node.op.clone(), &operands)
    }
}

/// Whether an op does to levels at this position among its operands what it does to integers there.
fn takes_as_data(op: &Prim, position: usize) -> bool {
    match op {
        Prim::Gather(_) | Prim::GatherNd(_) | Prim::TopK(_) => position == 0,
        Prim::Select(_) => position > 0,
        Prim::Binary(op) => matches!(op, Binary::Add | Binary::Sub | Binary::Mul | Binary::Max | Binary::Min),
        Prim::Concat(_) | Prim::Pad(_) | Prim::MatMul(_) | Prim::Conv(_) | Prim::Pool(_) | Prim::Resize(_) => true,
        Prim::Fused(Fused::Watch(_)) => true,
        op => only_moves(op, None),
    }
}
