//! What a model tells of how its pictures are to be scaled.

use tensorlathe_data::{Images, Scaling, ScalingHint};
use tensorlathe_ir::{Port, Type};

use super::Model;

impl Model {
    /// Whether an input has the shape of a picture.
    #[doc(hidden)]
    #[inline(never)]
    pub fn takes_pictures(&self) -> bool {
        self.picture_input().is_some()
    }

    fn picture_input(&self) -> Option<&Port> {
        let graph = &self.lowered.graph;
        let is_picture =
            |ty: &Type| ty.rank() == 4 && [1, 3].iter().any(|&axis| ty.dims[axis].is(1) || ty.dims[axis].is(3));
        graph.given_inputs().iter().find(|port| is_picture(graph.ty(port.value)))
    }

    /// The scaling that the model suggests, if anything in it does.
    #[doc(hidden)]
    #[inline(never)]
    pub fn scaling_hint(&self) -> Option<ScalingHint> {
        let graph = &self.lowered.graph;
        let input = self.picture_input()?.value;
        let node = graph.nodes().iter().find(|node| node.operands.first() == Some(&input))?;
        let is_quantized = matches!(node.op.name(), "quantize" | "dequantize");
        (is_quantized && graph.splat(node.operands[1])? == 1.0)
            .then(|| ScalingHint::new(Scaling::ZeroTo255, "its input's scale covers 0 to 255".into()))
    }

    /// A sentence with the flags to use, if the model suggests another scaling than that of `images`.
    #[doc(hidden)]
    #[inline(never)]
    pub fn scaling_warning(&self, images: &Images) -> Option<String> {
        let hint = self.scaling_hint().filter(|hint| !hint.is_met_by(images))?;
        Some(format!("the model seems to take pictures scaled otherwise, since {}; use {}", hint.reason, hint.flags()))
    }
}
