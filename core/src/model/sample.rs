//! Seeded inputs, at sizes that the model can run at.

use std::collections::HashMap;

use super::{Model, Shapes};
use crate::Result;
use crate::ir::{DType, Dim, Graph, Tensor, ValueId, element_count};
use crate::prim::{Binary, Prim};
use crate::source::Size;

/// Sizes to try for free dimensions other than the first, and how much larger each further one of a tensor is.
const SIZES: [(u64, u64); 12] =
    [(32, 32), (64, 32), (32, 0), (64, 0), (128, 0), (224, 0), (256, 0), (512, 0), (16_000, 0), (8, 0), (3, 0), (1, 0)];

impl Model {
    /// Seeded random inputs: one set, or two of different sizes if the model has free dimensions.
    ///
    /// Floats lie in [0, 1). Integers that index a table stay within it, bytes take any value, and other integers
    /// are 0 or 1.
    pub fn sample_inputs(&self) -> Result<Vec<Vec<(String, Tensor)>>> {
        let mut rng = fastrand::Rng::with_seed(0);
        let sets = self.sample_graphs().and_then(|all| all.iter().map(|own| random_inputs(own, &mut rng)).collect());
        sets.map_err(|error| error.within(format!("cannot run {}", self.name)))
    }

    /// The graph at one or two sizes.
    pub(crate) fn sample_graphs(&self) -> Result<Vec<Graph>> {
        let (mut tried, mut sets, mut first_error) = (Vec::<Shapes>::new(), Vec::new(), None);
        for batch in [1, 2, 1] {
            let skipped = if batch == 2 { sets.len() } else { 0 };
            for &(size, growth) in &SIZES[skipped..] {
                let shapes = self.shapes_at(batch, size, growth);
                if sets.len() == 2 || tried.contains(&shapes) {
                    continue;
                }
                tried.push(shapes.clone());
                let lowered = self.lower_with(shapes)?;
                let is_filled = |graph: &&Graph| has_no_new_empties(self, graph);
                match lowered.complete_graph().map(|graph| Some(graph).filter(is_filled)) {
                    Ok(Some(graph)) => {
                        sets.push(graph.clone());
                        break;
                    }
                    Ok(None) => {}
                    Err(error) => first_error = first_error.or(Some(error)),
                }
            }
        }
        match first_error {
            _ if !sets.is_empty() => Ok(sets),
            Some(error) => Err(error),
            None => bail!("no input size was found that it runs at; set its inputs' shapes"),
        }
    }

    fn shapes_at(&self, batch: u64, size: u64, growth: u64) -> Shapes {
        let (mut chosen, mut shapes) = (HashMap::new(), Vec::new());
        for port in self.inputs() {
            let Some(mut shape) = port.shape else { continue };
            let mut further = (0..).map(|count| size + count * growth);
            for (axis, own) in shape.iter_mut().enumerate().filter(|(_, own)| !matches!(own, Size::Fixed(_))) {
                let next = if axis == 0 { Some(batch) } else { further.next() };
                *own = Size::Fixed(*chosen.entry(own.to_string()).or_insert(next.unwrap_or(size)));
            }
            shapes.push((port.name, shape));
        }
        shapes
    }
}

/// Whether each output has elements at these sizes, unless it never has.
fn has_no_new_empties(model: &Model, graph: &Graph) -> bool {
    let is_empty = |graph: &Graph, value| graph.ty(value).dims.contains(&Dim::ZERO);
    let general = &model.lowered.graph;
    graph.outputs.iter().all(|port| {
        !is_empty(graph, port.value)
            || general.outputs.iter().any(|own| own.name == port.name && is_empty(general, own.value))
    })
}

pub(crate) fn random_inputs(graph: &Graph, rng: &mut fastrand::Rng) -> Result<Vec<(String, Tensor)>> {
    let bounds = index_bounds(graph);
    let mut inputs = Vec::new();
    for port in graph.given_inputs() {
        let ty = graph.ty(port.value);
        let shape = ty.shape().unwrap_or_default();
        let count =
            element_count(ty.dtype, &shape).map_err(|error| error.within(format!("input \"{}\"", port.name)))?;
        let values = (0..count).map(|_| match bounds.get(&port.value) {
            Some(&bound) => rng.i64(0..bound.max(1)) as f64,
            None if ty.dtype.is_float() => rng.f32().into(),
            None if matches!(ty.dtype, DType::U8 | DType::I8) => rng.u8(..).into(),
            None => u8::from(rng.u8(..4) > 0).into(),
        });
        inputs.push((port.name.clone(), Tensor::from_floats(ty.dtype, &shape, values)?));
    }
    Ok(inputs)
}

/// For each value that is used as indices, the length of the shortest axis that it indexes.
fn index_bounds(graph: &Graph) -> HashMap<ValueId, i64> {
    let mut bounds = HashMap::<ValueId, i64>::new();
    for node in graph.live_nodes().into_iter().rev() {
        let own = node.results.first().and_then(|result| bounds.get(result)).copied();
        let (operands, bound) = match &node.op {
            Prim::Gather(gather) => (&node.operands[1..], graph.ty(node.operands[0]).dims[gather.axis].known()),
            Prim::Reshape(_) | Prim::Cast(_) | Prim::Transpose(_) | Prim::Slice(_) | Prim::Concat(_) => {
                (&node.operands[..], own)
            }
            Prim::Binary(Binary::Min | Binary::Max) => (&node.operands[..1], own),
            Prim::Select(_) => (&node.operands[1..], own),
            _ => continue,
        };
        for (&operand, bound) in operands.iter().zip(bound.into_iter().cycle()) {
            bounds.entry(operand).and_modify(|least| *least = bound.min(*least)).or_insert(bound);
        }
    }
    bounds
}
