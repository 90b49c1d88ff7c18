//! What a model tells of how its pictures are to be scaled.
//!
//! `stem` follows the picture from the input to the first layer. The evidence is then weighed from the surest down:
//! the `range` of a quantized input, the `metadata`, the `arithmetic` that the model does on its input, and the
//! `statistics` of its first batch norm. Each gives nothing where it is in doubt, since a wrong hint is worse than none.

mod arithmetic;
mod metadata;
mod range;
mod statistics;
mod stem;

use tensorlathe_data::{Images, PictureLayout, Scaling, ScalingHint};
use tensorlathe_format::lower::Lowered;
use tensorlathe_format::source::{self, Source};
use tensorlathe_ir::{DType, Port};

use stem::Stem;

/// The first input that has the shape of a picture.
pub fn picture_input(lowered: &Lowered) -> Option<(&Port, PictureLayout)> {
    let graph = &lowered.graph;
    graph.given_inputs().iter().find_map(|port| Some((port, PictureLayout::if_likely(graph.ty(port.value))?)))
}

/// A hint, and whether the default scaling has any effect on the input that it is for.
pub struct Suggestion {
    pub hint: ScalingHint,
    pub is_scalable: bool,
}

impl Suggestion {
    pub fn of(source: &Source, lowered: &Lowered) -> Option<Self> {
        let (input, layout) = picture_input(lowered)?;
        let stem = Stem::of(&lowered.graph, input.value);
        let dtype = lowered.graph.ty(input.value).dtype;
        if dtype.is_integer() && !stem.is_input_dequantized {
            return Some(Self { hint: of_plain_integers(dtype), is_scalable: false });
        }
        // The metadata is about the file's input, and not about one that a cut has made.
        let is_file_input = |port: &source::Port| {
            port.name == input.name && source.graph.inputs.iter().any(|declared| declared.value == port.value)
        };
        let declared = metadata::hint(&source.metadata, layout.channels);
        let declared = declared.filter(|_| lowered.inputs.iter().any(is_file_input));
        let hint = match &stem.quantization {
            Some(quantization) => range::hint(quantization, layout.channels)
                .or(declared.filter(|declared| range::can_hold(quantization, declared))),
            None => declared,
        };
        // The integers of a `uint8` input are a picture's levels, unless the user scales them.
        if dtype == DType::U8 {
            return Some(Self { hint: hint.unwrap_or_else(|| of_plain_integers(dtype)), is_scalable: false });
        }
        let hint = hint.or_else(|| arithmetic::hint(&stem.steps));
        let hint = hint.or_else(|| statistics::hint(source, lowered, &stem, layout.channels))?;
        Some(Self { hint, is_scalable: true })
    }

    /// A sentence with the flags to use, unless `images` meets the hint.
    pub fn warning(&self, images: &Images) -> Option<String> {
        let Self { hint, is_scalable } = self;
        if !is_scalable || hint.is_met_by(images) {
            return None;
        }
        let used = ScalingHint { mean: images.mean.clone(), std: images.std.clone(), reason: String::new() };
        Some(format!(
            "The pictures were scaled {}, but the model seems to take them scaled {}, since {}. For that, use {}.",
            used.description(),
            hint.description(),
            hint.reason,
            hint.flags()
        ))
    }
}

/// The scaling that gives an input of integers a picture's levels.
fn of_plain_integers(dtype: DType) -> ScalingHint {
    let reason = format!("its input is {dtype}, which takes whole levels");
    match dtype {
        DType::I8 => ScalingHint { mean: vec![128.0], std: vec![1.0], reason },
        _ => ScalingHint::new(Scaling::ZeroTo255, reason),
    }
}
