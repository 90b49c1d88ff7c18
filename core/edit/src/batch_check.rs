//! Checks an edit of the batch by running: the new model on a batch must give what the old one gives on each sample.

use tensorlathe_core::model::sample::random_inputs;
use tensorlathe_core::{Error, Model, Result, Runner, Size, Tensor};
use tensorlathe_ir::list;

use crate::draft::Draft;

/// How many of the old batches are run together, if the new one is free.
const FREE_SAMPLES: usize = 3;
/// A larger batch, or model, would take too long or too much memory to run.
const MOST_SAMPLES: usize = 16;
const MOST_BYTES: u64 = 512 << 20;
/// An error up to this share of an output's magnitude is rounding.
const ROUNDING: f64 = 1e-3;
/// An error up to this share of it says nothing, however little the samples differ.
const NOISE: f64 = 1e-4;
/// An error past this share of the difference between samples means that they have been mixed up.
const MIXED_UP: f64 = 0.25;

type Arrays = Vec<(String, Tensor)>;

pub enum Finding {
    None,
    Wrong(Error),
    /// The samples affect one another, which may be the model's own doing.
    Doubtful(Error),
    Unchecked(Error),
}

/// The inputs whose shapes have changed, each with the one axis that has, and how many old batches make a new one.
struct Batching {
    axes: Vec<(String, usize)>,
    count: Option<usize>,
}

/// An axis counts as the batch if it was 1, or if the edit says that it is.
fn batching(before: &Draft, after: &Draft, is_batch: bool) -> Option<Batching> {
    let mut axes = Vec::new();
    let mut counts = Vec::new();
    for port in &after.graph.inputs {
        let old = before.inference.of(port.tensor).dims.as_ref()?;
        let new = after.inference.of(port.tensor).shape().filter(|new| new.len() == old.len())?;
        let has_changed = |&axis: &usize| old[axis].known().is_some() && Size::of_dim(&old[axis]) != new[axis];
        let axis = match (0..old.len()).filter(has_changed).collect::<Vec<_>>()[..] {
            [] => continue,
            [axis] => axis,
            _ => return None,
        };
        let old_size = old[axis].known().filter(|&size| size == 1 || (is_batch && size > 0))? as u64;
        counts.push(match new[axis] {
            Size::Fixed(size) => (size > 0 && size.is_multiple_of(old_size)).then_some((size / old_size) as usize),
            _ => Some(FREE_SAMPLES),
        });
        axes.push((after.graph.port_name(port).to_string(), axis));
    }
    let count = counts.first()?.filter(|&count| count <= MOST_SAMPLES);
    counts.iter().all(|other| *other == counts[0]).then_some(Batching { axes, count })
}

/// What can be said of an edit that changes other sizes than a batch.
pub fn unchecked_sizes(after: &Draft) -> Finding {
    if !after.has_rewritten_sizes {
        return Finding::None;
    }
    Finding::Unchecked(invalid!("it has rewritten sizes in constants, and only a new batch can be tried by running"))
}

#[inline(never)]
pub fn check(before: &Draft, after: &Draft, is_batch: bool) -> Finding {
    let Some(Batching { axes, count }) = batching(before, after, is_batch) else {
        return unchecked_sizes(after);
    };
    let Some(count) = count else {
        return Finding::Unchecked(invalid!("the new batch is too large to try, or no multiple of the old one"));
    };
    let (inputs, expected) = match before.model_of(&before.graph).and_then(|model| run_each(&model, &axes, count)) {
        Ok(runs) => runs,
        Err(error) => return Finding::Unchecked(error),
    };
    let outputs = after.model_of(&after.graph).and_then(|model| run(&mut model.runner(None), &inputs));
    let outputs = match outputs {
        Ok(outputs) => outputs,
        Err(error) if error.is_unsupported() => return Finding::Unchecked(error),
        Err(error) => return Finding::Wrong(error),
    };
    let mut finding = Finding::None;
    for (position, (name, output)) in outputs.iter().enumerate() {
        let parts: Vec<&Tensor> = expected.iter().filter_map(|outputs| Some(&outputs.get(position)?.1)).collect();
        let (is_mixed_up, cause) = match compare(output, &parts) {
            Ok(None) => continue,
            Ok(Some(is_mixed_up)) => (is_mixed_up, "differs from what each sample gives alone".to_string()),
            Err(error) => (true, error.to_string()),
        };
        let error = bad_option!("on {count} samples, the output \"{name}\" {cause}");
        let is_of_one_sample = parts.iter().any(|part| part.shape() == output.shape() && is_near(output, part));
        if is_mixed_up && (after.has_rewritten_sizes || is_of_one_sample) {
            return Finding::Wrong(error);
        }
        finding = Finding::Doubtful(error);
    }
    finding
}

fn run(runner: &mut Runner, inputs: &Arrays) -> Result<Arrays> {
    runner.reset();
    Ok(pollster::block_on(runner.run(inputs, &|_| {}))?.outputs)
}

/// Runs the old model on `count` samples. It gives them as one batch, and the outputs of each.
fn run_each(model: &Model, axes: &[(String, usize)], count: usize) -> Result<(Arrays, Vec<Arrays>)> {
    ensure_limit!(model.size() <= MOST_BYTES, "the model is too large to try");
    let graphs = model.sample_graphs()?;
    let mut rng = fastrand::Rng::with_seed(0);
    let mut samples = (0..count).map(|_| random_inputs(&graphs[0], &mut rng)).collect::<Result<Vec<_>>>()?;
    let mut batch = samples[0].clone();
    for (position, (name, tensor)) in batch.iter_mut().enumerate() {
        match axes.iter().find(|(input, _)| input == name) {
            Some((_, axis)) => {
                *tensor = joined(&samples.iter().map(|one| &one[position].1).collect::<Vec<_>>(), *axis)?
            }
            None => samples.iter_mut().for_each(|sample| sample[position].1 = tensor.clone()),
        }
    }
    let mut runner = model.runner(None);
    let outputs = samples.iter().map(|sample| run(&mut runner, sample)).collect::<Result<Vec<_>>>()?;
    let again = run(&mut runner, &samples[0])?;
    let repeats = again.iter().zip(&outputs[0]).all(|((_, second), (_, first))| first.bytes() == second.bytes());
    ensure!(repeats, "the model gives other outputs on each run");
    Ok((batch, outputs))
}

/// Tensors of one shape, one after the other along an axis.
fn joined(parts: &[&Tensor], axis: usize) -> Result<Tensor> {
    let mut shape = parts[0].shape().to_vec();
    ensure!(parts.iter().all(|part| part.shape() == shape), "has a shape that depends on the sample");
    let run_bytes = shape[axis..].iter().product::<usize>() * parts[0].dtype().size();
    let mut bytes = Vec::new();
    for row in 0..shape[..axis].iter().product::<usize>() {
        parts.iter().for_each(|part| bytes.extend_from_slice(&part.bytes()[row * run_bytes..][..run_bytes]));
    }
    shape[axis] *= parts.len();
    Tensor::from_bytes(parts[0].dtype(), &shape, bytes)
}

/// The Euclidean distance, over the elements that are finite in both.
fn distance(first: &[f64], second: &[f64]) -> f64 {
    first.iter().zip(second).map(|(a, b)| (a - b).powi(2)).filter(|square| square.is_finite()).sum::<f64>().sqrt()
}

fn is_near(output: &Tensor, expected: &Tensor) -> bool {
    let expected = expected.to_floats();
    distance(&output.to_floats(), &expected) <= NOISE * distance(&expected, &vec![0.0; expected.len()])
}

/// `None` if the output is its `parts` in a row. Otherwise, whether it is as far from them as they are from each other.
fn compare(output: &Tensor, parts: &[&Tensor]) -> Result<Option<bool>> {
    let Some(first) = parts.first().filter(|_| output.dtype().is_numeric()) else { return Ok(None) };
    if parts.iter().any(|part| part.shape() != first.shape()) {
        // Its size depends on the data, so the samples cannot be told apart in it.
        return Ok(None);
    }
    let is_constant = parts.iter().all(|part| part.bytes() == first.bytes());
    let (expected, shifted) = match output.shape().iter().zip(first.shape()).position(|(new, old)| new != old) {
        Some(axis) => (joined(parts, axis)?, joined(&[&parts[1..], &parts[..1]].concat(), axis)?),
        None if is_constant => ((*first).clone(), (*first).clone()),
        None => bail!("keeps its shape {}, and so does not hold each sample's result", list(output.shape())),
    };
    ensure!(
        expected.shape() == output.shape(),
        "has the shape {}, and not {}",
        list(output.shape()),
        list(expected.shape())
    );
    let expected = expected.to_floats();
    let error = distance(&output.to_floats(), &expected);
    let magnitude = distance(&expected, &vec![0.0; expected.len()]);
    let spread = distance(&shifted.to_floats(), &expected);
    // Where the samples hardly differ, even a small error is a mix-up.
    let is_mixed_up = error > MIXED_UP * spread && error > NOISE * magnitude;
    Ok((is_mixed_up || error > ROUNDING * magnitude).then_some(is_mixed_up))
}
