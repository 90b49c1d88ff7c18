//! Makes up the inputs that the user has not given, at sizes that go with those that were given.

use tensorlathe_core::Model;
use tensorlathe_core::model::sample::random_inputs;
use tensorlathe_core::model::trace::sizes;
use tensorlathe_format::source::Size;
use tensorlathe_ir::{Result, Tensor};

use super::feeder::{Feeder, Given};

/// A free axis of an input that was given, and so has a size now.
struct GivenAxis {
    /// The axis as the model declares it.
    declared: Size,
    /// The rank of its input.
    rank: usize,
    axis: usize,
    size: Size,
}

/// A value for each input, in the model's order: the one that was given, or else one that is made up.
pub fn all_inputs(feeder: &Feeder, seed: u64) -> Result<Vec<Given>> {
    if feeder.given.len() == feeder.ports.len() {
        return Ok(feeder.given.values().cloned().collect());
    }
    let graphs = at_given_sizes(feeder)?.sample_graphs().map_err(|error| feeder.model.cannot_run(error))?;
    let random = random_inputs(&graphs[0], &mut fastrand::Rng::with_seed(seed))?;
    let mut inputs = Vec::new();
    for (position, port) in feeder.ports.iter().enumerate() {
        if let Some(given) = feeder.given.get(&position) {
            inputs.push(given.clone());
        } else {
            let (_, tensor) = &random[position];
            inputs.push(made_up(feeder, port.name, tensor)?);
        }
    }
    Ok(inputs)
}

/// The model at the given inputs' sizes, which the free axes of the other inputs follow.
fn at_given_sizes(feeder: &Feeder) -> Result<Model> {
    let infos = feeder.model.inputs();
    let declared_shape = |position: usize| infos[position].shape.clone().unwrap_or_default();
    let mut given_axes = Vec::new();
    for (&position, given) in &feeder.given {
        let shape = declared_shape(position);
        let rank = shape.len();
        for (axis, (declared, size)) in shape.into_iter().zip(sizes(&given.tensor)).enumerate() {
            if !matches!(declared, Size::Fixed(_)) {
                given_axes.push(GivenAxis { declared, rank, axis, size });
            }
        }
    }

    let mut model = feeder.model.clone();
    if given_axes.is_empty() {
        return Ok(model);
    }
    for (position, info) in infos.iter().enumerate() {
        let shape = match feeder.given.get(&position) {
            Some(given) => sizes(&given.tensor),
            None => following(declared_shape(position), &given_axes),
        };
        model = model.with_shape(&info.name, Some(shape))?;
    }
    Ok(model)
}

/// Gives each free axis the size of the given axis of its name, or else of the same axis in an input of its rank.
fn following(mut shape: Vec<Size>, given_axes: &[GivenAxis]) -> Vec<Size> {
    let rank = shape.len();
    for (axis, size) in shape.iter_mut().enumerate() {
        if matches!(size, Size::Fixed(_)) {
            continue;
        }
        let of_same_name = given_axes.iter().find(|given| given.declared == *size);
        let in_same_place = given_axes.iter().find(|given| given.rank == rank && given.axis == axis);
        if let Some(given) = of_same_name.or(in_same_place) {
            *size = given.size.clone();
        }
    }
    shape
}

/// A value for an input that was not given. It is `random`, unless the input's name says that it is a mask or segments.
fn made_up(feeder: &Feeder, name: &str, random: &Tensor) -> Result<Given> {
    let name = name.to_lowercase();
    let width = random.shape().last().copied().unwrap_or(1);
    let is_any_given = !feeder.given.is_empty();
    let with_leading_ones = |count: usize| {
        let values = (0..random.count()).map(|position| if position % width < count { 1.0 } else { 0.0 });
        Tensor::from_floats(random.dtype(), random.shape(), values)
    };
    if !random.dtype().is_numeric() {
        Ok(Given::new(random.clone(), "random".into()))
    } else if name.contains("mask") {
        // A mask covers all that was given, or three quarters of what is random.
        let covered = if is_any_given { width } else { width - width / 4 };
        Ok(Given::new(with_leading_ones(covered)?, "a mask".into()))
    } else if is_any_given && (name.contains("token_type") || name.contains("segment")) {
        // What was given is all one segment.
        Ok(Given::new(with_leading_ones(0)?, "zeros".into()))
    } else {
        Ok(Given::new(random.clone(), "random".into()))
    }
}
