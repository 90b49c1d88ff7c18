//! The inputs of a check in which the second model scales its picture itself, and so takes only whole levels.
//!
//! The scaling is done here on plain numbers, so the ops that do it in the second model are checked too.

use tensorlathe_ir::{DType, Result, Tensor};
use tensorlathe_passes::pictures::{PictureInput, PictureScaling, picture_input};

use super::Named;
use crate::model::Model;

type Change<'a> = &'a mut dyn FnMut(&Tensor, PictureInput, &PictureScaling) -> Result<Tensor>;

/// The first model's `inputs`, with the picture changed if the second model takes its levels.
fn with_picture([first, second]: [&Model; 2], mut inputs: Named, change: Change) -> Result<Named> {
    let Some(scaling) = &second.scaling_inside else { return Ok(inputs) };
    let graph = &first.lowered.graph;
    let Some(input) = picture_input(graph) else { return Ok(inputs) };
    scaling.check(input.channels)?;
    let name = &graph.inputs[input.position].name;
    for (_, tensor) in inputs.iter_mut().filter(|(given, _)| given == name) {
        // A run says what is wrong with a tensor of any other shape.
        if tensor.shape().get(input.channel_axis) == Some(&input.channels) {
            *tensor = change(tensor, input, scaling)?;
        }
    }
    Ok(inputs)
}

/// With a picture of random levels.
pub(super) fn drawn(models: [&Model; 2], inputs: Named, seed: u64) -> Result<Named> {
    with_picture(models, inputs, &mut |tensor, input, scaling| {
        let mut rng = fastrand::Rng::with_seed(seed);
        let levels: Vec<u8> = (0..tensor.count()).map(|_| rng.u8(..)).collect();
        scaling.scaled(&Tensor::new(tensor.shape(), levels)?, input, tensor.dtype())
    })
}

/// With the nearest picture of whole levels.
pub(super) fn rounded(models: [&Model; 2], inputs: Named) -> Result<Named> {
    with_picture(models, inputs, &mut |tensor, input, scaling| {
        scaling.scaled(&scaling.levels_of(tensor, input, DType::F32)?, input, tensor.dtype())
    })
}

/// With the picture's levels, as the second model takes them.
pub(super) fn as_levels(models: [&Model; 2], inputs: Named) -> Result<Named> {
    let graph = &models[1].lowered.graph;
    with_picture(models, inputs, &mut |tensor, input, scaling| {
        let takes_bytes = graph.inputs.get(input.position).is_some_and(|port| graph.ty(port.value).dtype == DType::U8);
        scaling.levels_of(tensor, input, if takes_bytes { DType::U8 } else { DType::F32 })
    })
}
