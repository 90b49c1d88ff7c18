//! Resampling along any axes. The attributes follow <https://onnx.ai/onnx/operators/onnx__Resize.html>.

use serde::{Deserialize, Serialize};

use super::checks::{exactly, has_axis};
use super::{Float, Prim, Primitive, inverse};
use crate::{Dim, Result, Type};

/// Which input position is the nearest to a place between two.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Rounding {
    Floor,
    Ceil,
    HalfDown,
    HalfUp,
}

/// How the input positions around a place are mixed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Interpolation {
    Nearest(Rounding),
    Linear,
    /// `a` is the coefficient of Keys' kernel. With `exclude_outside`, positions outside the input have no weight.
    Cubic {
        a: Float,
        exclude_outside: bool,
    },
}

/// Where output position `x` lies in the input.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Coordinates {
    /// `x / scale`
    Asymmetric,
    /// `(x + 0.5) / scale - 0.5`
    HalfPixel,
    /// The same, but 0 if the output has one position.
    PytorchHalfPixel,
    /// `(x + 0.5) / scale`
    Centers,
    /// `x * (input - 1) / (output - 1)`
    AlignCorners,
}

/// An axis to resample, and its new size.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ResizeAxis {
    pub axis: usize,
    pub size: Dim,
    /// The scale for coordinates, where it is not the ratio of the sizes.
    pub scale: Option<Float>,
}

/// Resamples some axes, which ascend.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Resize {
    pub axes: Vec<ResizeAxis>,
    pub interpolation: Interpolation,
    pub coordinates: Coordinates,
    /// TensorFlow multiplies by `input / output`, where ONNX divides by `output / input`. The two round differently
    /// in float32, which can change the nearest pixel.
    pub multiplies: bool,
}

impl Resize {
    /// How many input positions an output position reads along one axis.
    pub fn taps_per_position(&self) -> usize {
        match self.interpolation {
            Interpolation::Nearest(_) => 1,
            Interpolation::Linear => 2,
            Interpolation::Cubic { .. } => 4,
        }
    }

    /// For each output position along one axis, the input positions that it reads and their weights.
    pub fn taps(&self, input: usize, output: usize, scale: Option<Float>) -> Vec<(u32, f32)> {
        let mut taps = Vec::with_capacity(output * self.taps_per_position());
        let last = input.saturating_sub(1) as f32;
        let clamped = |place: f32| place.clamp(0.0, last) as u32;
        for position in 0..output {
            let place = self.coordinate(position as f32, input as f32, output as f32, scale);
            match self.interpolation {
                Interpolation::Nearest(rounding) => {
                    let nearest = match rounding {
                        Rounding::Floor => place.floor(),
                        Rounding::Ceil => place.ceil(),
                        Rounding::HalfDown => (place - 0.5).ceil(),
                        Rounding::HalfUp => (place + 0.5).floor(),
                    };
                    taps.push((clamped(nearest), 1.0));
                }
                Interpolation::Linear => {
                    let below = place.floor();
                    let fraction = place - below;
                    taps.extend([(clamped(below), 1.0 - fraction), (clamped(place.ceil()), fraction)]);
                }
                Interpolation::Cubic { a, exclude_outside } => {
                    let neighbours = [-1.0, 0.0, 1.0, 2.0].map(|offset| place.floor() + offset);
                    let counts = |tap: f32| !exclude_outside || (0.0..=last).contains(&tap);
                    let weights =
                        neighbours.map(|tap| if counts(tap) { cubic_weight((tap - place).abs(), a.0) } else { 0.0 });
                    let total: f32 = if exclude_outside { weights.iter().sum() } else { 1.0 };
                    taps.extend(
                        neighbours.into_iter().zip(weights).map(|(tap, weight)| (clamped(tap), weight / total)),
                    );
                }
            }
        }
        taps
    }

    /// Where an output position lies in the input.
    pub fn coordinate(&self, x: f32, input: f32, output: f32, scale: Option<Float>) -> f32 {
        let scaled = |x: f32| match scale {
            None if self.multiplies => x * (input / output),
            None => x / (output / input),
            Some(scale) => x / scale.0,
        };
        match self.coordinates {
            Coordinates::PytorchHalfPixel | Coordinates::AlignCorners if output <= 1.0 => 0.0,
            Coordinates::Asymmetric => scaled(x),
            Coordinates::HalfPixel | Coordinates::PytorchHalfPixel => scaled(x + 0.5) - 0.5,
            Coordinates::Centers => scaled(x + 0.5),
            Coordinates::AlignCorners if self.multiplies => x * ((input - 1.0) / (output - 1.0)),
            Coordinates::AlignCorners => x * (input - 1.0) / (output - 1.0),
        }
    }
}

impl Interpolation {
    /// The weight of an input position that lies `offset` after the place that is read.
    pub fn weight(self, offset: f32) -> f32 {
        let only_if = |is_nearest: bool| if is_nearest { 1.0 } else { 0.0 };
        match self {
            Self::Linear => (1.0 - offset.abs()).max(0.0),
            Self::Cubic { a, .. } if offset.abs() < 2.0 => cubic_weight(offset.abs(), a.0),
            Self::Cubic { .. } => 0.0,
            Self::Nearest(Rounding::Floor) => only_if(offset > -1.0 && offset <= 0.0),
            Self::Nearest(Rounding::Ceil) => only_if((0.0..1.0).contains(&offset)),
            Self::Nearest(Rounding::HalfDown) => only_if((-0.5..0.5).contains(&offset)),
            Self::Nearest(Rounding::HalfUp) => only_if(offset > -0.5 && offset <= 0.5),
        }
    }
}

/// Keys' cubic convolution kernel.
fn cubic_weight(distance: f32, a: f32) -> f32 {
    if distance <= 1.0 {
        ((a + 2.0) * distance - (a + 3.0)) * distance * distance + 1.0
    } else {
        a * (((distance - 5.0) * distance + 8.0) * distance - 4.0)
    }
}

impl Primitive for Resize {
    fn infer(&self, operands: &[&Type]) -> Result<Vec<Type>> {
        let [x] = exactly(operands)?;
        ensure!(self.axes.is_sorted_by(|a, b| a.axis < b.axis), "the axes to resize do not ascend");
        let mut ty = x.clone();
        for resized in &self.axes {
            has_axis(x, resized.axis)?;
            ensure!(!x.dims[resized.axis].is(0), "cannot resize an empty axis of {x}");
            ty.dims[resized.axis] = resized.size.clone();
        }
        Ok(vec![ty])
    }

    fn dims_mut(&mut self) -> Vec<&mut Dim> {
        self.axes.iter_mut().map(|resized| &mut resized.size).collect()
    }

    fn permuted(&self, perm: &[usize]) -> Option<Prim> {
        let mut op = self.clone();
        let moved_to = inverse(perm);
        for resized in &mut op.axes {
            resized.axis = moved_to[resized.axis];
        }
        op.axes.sort_by_key(|resized| resized.axis);
        Some(op.into())
    }
}
