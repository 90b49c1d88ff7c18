//! How to draw one set of inputs: their sizes, and the spread of each one's values.

use std::rc::Rc;

use tensorlathe_format::source::Size;
use tensorlathe_ir::{DType, Graph, Port, Tensor, Type};

use super::replay::FEW;
use crate::model::Shapes;
use crate::model::sample::Spread;

pub const SIGNED: Spread = Spread::Between(-3.0, 3.0);
pub const PIXELS: Spread = Spread::Between(0.0, 255.0);
pub const NEGATIVE_PIXELS: Spread = Spread::Between(-255.0, 0.0);
pub const NEGATIVE: Spread = Spread::Between(-4.0, 0.0);
pub const TINY: Spread = Spread::Between(-0.01, 0.01);
/// A value for a setting that is a length, or a size in pixels.
pub const LENGTH: Spread = Spread::Exactly(16.0);

/// The sizes and the spreads of one set. Inputs go by their positions in the graph.
#[derive(Clone)]
pub struct InputPlan {
    /// The model at the set's sizes.
    pub sized: Rc<Graph>,
    pub spreads: Vec<Spread>,
    /// The file's sample inputs, if those are taken in place of drawn ones.
    pub stored: Option<Vec<(String, Tensor)>>,
}

impl InputPlan {
    pub fn drawn(sized: Rc<Graph>, spreads: Vec<Spread>) -> Self {
        Self { sized, spreads, stored: None }
    }

    fn ty(&self, input: usize) -> &Type {
        self.sized.ty(self.sized.inputs[input].value)
    }

    pub fn dtype(&self, input: usize) -> DType {
        self.ty(input).dtype
    }

    pub fn shapes(&self) -> Shapes {
        let named_shape = |port: &Port| {
            let shape = self.sized.ty(port.value).shape().unwrap_or_default();
            (port.name.clone(), shape.into_iter().map(|size| Size::Fixed(size as u64)).collect())
        };
        self.sized.given_inputs().iter().map(named_shape).collect()
    }

    /// Whether an input is a few numbers that steer the work on a larger one, such as a rate or a threshold.
    pub fn is_setting(&self, input: usize) -> bool {
        let is_small = |input: usize| self.ty(input).count() <= Some(FEW as u64);
        is_small(input) && !(0..self.spreads.len()).all(is_small)
    }

    /// Whether an input's values are amounts. Integers wider than a byte are more often lengths, masks or codes.
    pub fn is_signal(&self, input: usize) -> bool {
        let dtype = self.dtype(input);
        !self.is_setting(input) && (dtype.is_float() || dtype.size() == 1)
    }

    /// The same plan, with `spread` for the inputs to which it `applies`.
    pub fn with(&self, spread: Spread, applies: impl Fn(usize) -> bool) -> Self {
        let spreads = self.spreads.iter().enumerate().map(|(input, &old)| if applies(input) { spread } else { old });
        Self::drawn(self.sized.clone(), spreads.collect())
    }

    /// Whether it has integers that a model may not be meant for, such as a negative length.
    pub fn is_daring(&self) -> bool {
        let is_count = |input: usize| self.dtype(input).is_integer() && self.dtype(input).size() > 1;
        (0..self.spreads.len()).any(|input| is_count(input) && self.spreads[input] != Spread::Plain)
    }

    /// Whether some input has values in the hundreds.
    pub fn is_wide(&self) -> bool {
        self.spreads.iter().any(|&spread| spread == PIXELS || spread == Spread::Wide)
    }

    pub fn has_empty_input(&self) -> bool {
        self.sized.given_inputs().iter().any(|port| self.sized.ty(port.value).count() == Some(0))
    }
}

/// Keeps a spread to what a quantized model can tell apart. It cannot agree with its source on anything else.
pub fn within(spread: Spread, (least, greatest): (f64, f64)) -> Spread {
    match spread {
        // Plain values lie in [0, 1), which suits a range that holds them and is not much wider.
        Spread::Plain if least <= 0.0 && (0.9..16.0).contains(&greatest) => spread,
        Spread::Exactly(value) => Spread::Exactly(value.max(least).min(greatest)),
        // The middle half of the range.
        _ => Spread::Between(0.75 * least + 0.25 * greatest, 0.25 * least + 0.75 * greatest),
    }
}
