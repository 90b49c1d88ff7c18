//! Runs the samples for the moments of what each matmul multiplies, by which its rounding makes up for its error.
//!
//! Moments take the square of a row's length, so each pass over the samples gathers only as many as fit a budget.

use tensorlathe_builder::Builder;
use tensorlathe_ir::{Result, ValueId};
use tensorlathe_rounding::{Feedback, Moments};

use crate::inventory::Weight;
use crate::layers::Layers;
use crate::probe::{Bench, Probe, Replay};

/// The moments of one pass take no more than this, unless one layer's do.
const MOST_BYTES_IN_A_PASS: usize = 128 << 20;
/// The moments of rows that are longer than this would take over 600 MB.
pub const MOST_COLUMNS: usize = 12_288;

/// The weights that multiply the same values, as an attention layer's queries, keys and values do.
pub struct Group<'a> {
    inputs: &'a [ValueId],
    columns: usize,
    /// Indices among all weights.
    pub members: Vec<usize>,
}

/// Whether a weight's rounding can make up for its error. A table's rows are also used as they are, so each of its
/// weights must stay near the original.
pub fn applies_to(weight: &Weight) -> bool {
    !weight.inputs.is_empty() && !weight.is_table && weight.columns().is_some_and(|columns| columns <= MOST_COLUMNS)
}

/// The groups that each pass over the samples serves.
pub fn passes(weights: &[Weight]) -> Vec<Vec<Group<'_>>> {
    let mut groups = Vec::<Group>::new();
    for (index, weight) in weights.iter().enumerate().filter(|(_, weight)| applies_to(weight)) {
        match groups.iter_mut().find(|group| group.inputs == weight.inputs) {
            Some(group) => group.members.push(index),
            None => {
                groups.push(Group { inputs: &weight.inputs, columns: weight.floats.shape()[1], members: vec![index] });
            }
        }
    }
    let mut passes = Vec::<Vec<Group>>::new();
    let bytes_of = |group: &Group| Moments::bytes(group.columns);
    for group in groups {
        match passes.last_mut() {
            Some(pass) if pass.iter().chain([&group]).map(bytes_of).sum::<usize>() <= MOST_BYTES_IN_A_PASS => {
                pass.push(group);
            }
            _ => passes.push(vec![group]),
        }
    }
    passes
}

/// The moments of each group's inputs in the float model.
pub async fn moments(layers: &Layers<'_>, groups: &[Group<'_>], bench: &Bench<'_>) -> Result<Vec<Moments>> {
    let b = &Builder::after(layers.graph);
    let copy = Replay::unchanged(b, layers)?;
    let inputs = groups.iter().flat_map(|group| copy.each(group.inputs)).collect();
    let mut probe = Probe::new(b, layers.graph, &copy, inputs, bench)?;

    let mut moments: Vec<Moments> = groups.iter().map(|group| Moments::new(group.columns)).collect();
    for sample in bench.samples.all() {
        let sample = sample?;
        let mut tensors = probe.run(&sample, &[]).await?.into_iter();
        for (group, moments) in groups.iter().zip(&mut moments) {
            for (&input, tensor) in group.inputs.iter().zip(&mut tensors) {
                let rows = tensor.words::<f32>();
                let is_finite = rows.iter().all(|x| x.is_finite());
                ensure!(is_finite, "{}: it makes \"{}\" NaN or infinite", sample.name, layers.name(input));
                moments.add(rows)?;
            }
        }
    }
    Ok(moments)
}

/// The feedback for a group. An error names its first layer.
pub fn feedback(weights: &[Weight], group: &Group, moments: Moments) -> Result<Option<Feedback>> {
    Feedback::of(moments).map_err(|error| error.at_node(&weights[group.members[0]].layers[0]))
}
