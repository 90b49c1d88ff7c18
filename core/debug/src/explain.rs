//! What an output depends on, by its gradients.

use serde::{Deserialize, Serialize};
use tensorlathe_core::Runner;
use tensorlathe_core::model::trace::{self, Inputs};
use tensorlathe_format::lower::{Probe, Seed};
use tensorlathe_format::source::{Port, ValueId};
use tensorlathe_ir::{DType, Result, Tensor};

use crate::pictures::{Planes, heat};
use crate::reading::ranked;
use crate::{Reading, Trial};

/// How many points on the way from zeros an integrated gradient is the mean of.
const INTEGRATION_STEPS: usize = 32;
/// One in this many of a map's pixels may be past the top of the colour ramp. A few outliers would leave all else dark.
const OUTLIERS_ONE_IN: usize = 200;
/// How much of an overlay's colour is the map's, and how much the picture's grey.
const MAP_OPACITY: f32 = 0.7;
const PICTURE_OPACITY: f32 = 0.3;

/// A way to attribute an output to the elements of an earlier tensor.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Method {
    /// The gradient's size.
    Saliency,
    /// The input times its mean gradient on the straight way from zeros, by the midpoint rule.
    Integrated,
    /// A layer's maps, weighted by their mean gradients.
    GradCam,
}

/// What is to be explained, and how.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Explanation {
    pub method: Method,
    /// The name of the tensor to explain. The default is the first output of floats.
    pub of: Option<String>,
    /// Its element, counted through all axes. The default is the greatest.
    pub element: Option<usize>,
    /// The tensor to attribute it to. The default is the first input of floats, or for Grad-CAM the last tensor that
    /// has feature maps.
    pub by: Option<String>,
}

/// The answer to an [`Explanation`], with its defaults filled in.
pub struct Explained {
    pub of: String,
    pub element: usize,
    pub by: String,
    /// In the input's shape, or for Grad-CAM `[height, width]`.
    pub map: Tensor,
}

impl Trial {
    /// The first of `ports` that holds floats. `what` is the word for them in the error.
    fn first_float(&self, ports: &[Port], what: &str) -> Result<Port> {
        let port = ports.iter().find(|port| self.is_float(port.value));
        port.cloned().ok_or_else(|| bad_option!("{} has no {what} of floats", self.model.name()))
    }

    pub(crate) fn is_float(&self, value: ValueId) -> bool {
        self.model.lowered.values[value.0].dtype.is_some_and(DType::is_float)
    }

    /// The tensor of this name, or else the first output of floats.
    pub(crate) fn named_or_first_output(&self, name: Option<&str>) -> Result<Port> {
        match name {
            Some(name) => self.model.port(name),
            None => self.first_float(&self.model.lowered.outputs, "output"),
        }
    }

    pub(crate) fn port_of(&self, value: ValueId) -> Port {
        Port { name: self.model.source.graph[value].name.clone(), value }
    }

    /// A runner that gives the gradient of `of` by each of `ports`.
    pub(crate) fn differentiator(&self, of: &Port, seed: Seed, ports: Vec<Port>) -> Result<Runner> {
        Ok(self.model.probed(Probe { ports, gradient_of: Some((of.clone(), seed)) })?.runner(self.gpu.clone()))
    }

    /// The last tensor that is a batch of feature maps, with several channels, rows and columns.
    fn last_feature_maps(&self) -> Result<Port> {
        let shapes = self.fed.inputs.iter().map(|(name, tensor)| (name.clone(), trace::sizes(tensor)));
        let sized = self.model.lower_with(shapes.collect())?;
        let has_maps = |value: &ValueId| {
            let inferred = &sized.values[value.0];
            let Some([_, per_image @ ..]) = inferred.dims.as_deref() else { return false };
            inferred.dtype.is_some_and(DType::is_float)
                && per_image.len() == 3
                && !per_image.iter().any(|dim| dim.is(1))
        };
        match trace::tensors(&self.model).into_iter().map(|(_, value)| value).rfind(has_maps) {
            Some(value) => Ok(self.port_of(value)),
            None => Err(bad_option!("{} has no layer with feature maps", self.model.name())),
        }
    }

    /// A map of how much one element of a tensor depends on each element of an earlier one.
    pub async fn explain(&self, asked: &Explanation, progress: &dyn Fn(f32)) -> Result<Explained> {
        let of = self.named_or_first_output(asked.of.as_deref())?;
        let by = match (&asked.by, asked.method) {
            (Some(name), _) => self.model.port(name)?,
            (None, Method::GradCam) => self.last_feature_maps()?,
            (None, _) => self.first_float(&self.model.lowered.inputs, "input")?,
        };
        let tensors = trace::values(&self.model, &[of.value, by.value], &self.fed.inputs, &self.gpu).await?;
        let y = &tensors[0];
        let x = &tensors[1];
        let element = asked.element.or(ranked(&y.to_floats()).first().copied()).unwrap_or(0);
        ensure_option!(element < y.count(), "\"{}\" is {}, and has no element {element}", of.name, y.ty());

        let mut runner = self.differentiator(&of, Seed::Element(element), vec![by.clone()])?;
        let map = match asked.method {
            Method::Saliency => {
                let gradient = gradient_at(&mut runner, &self.fed.inputs, progress).await?;
                Tensor::from_floats(DType::F32, x.shape(), gradient.to_floats().into_iter().map(f64::abs))?
            }
            Method::Integrated => self.integrated_gradient(&mut runner, &by, x, progress).await?,
            Method::GradCam => {
                let gradient = gradient_at(&mut runner, &self.fed.inputs, progress).await?;
                let (Some(maps), Some(gradient)) = (Planes::of(&self.model, x), Planes::of(&self.model, &gradient))
                else {
                    return Err(bad_option!("\"{}\" is {}, which has no feature maps", by.name, x.ty()));
                };
                grad_cam(&maps, &gradient)?
            }
        };
        Ok(Explained { of: of.name, element, by: by.name, map })
    }

    /// `runner` gives the gradient by the input `by`, whose value is `x`.
    async fn integrated_gradient(
        &self,
        runner: &mut Runner,
        by: &Port,
        x: &Tensor,
        progress: &dyn Fn(f32),
    ) -> Result<Tensor> {
        let Some(position) = self.model.lowered.inputs.iter().position(|port| port.value == by.value) else {
            return Err(bad_option!("\"{}\" is not an input", by.name));
        };
        let mut inputs = self.fed.inputs.clone();
        let values = x.to_floats();
        let mut means = vec![0.0; values.len()];
        for step in 0..INTEGRATION_STEPS {
            let share = (step as f64 + 0.5) / INTEGRATION_STEPS as f64;
            let (_, scaled) = &mut inputs[position];
            *scaled = Tensor::from_floats(x.dtype(), x.shape(), values.iter().map(|value| value * share))?;
            let gradient = gradient_at(runner, &inputs, &|_| progress(share as f32)).await?;
            for (mean, slope) in means.iter_mut().zip(gradient.to_floats()) {
                *mean += slope / INTEGRATION_STEPS as f64;
            }
        }
        Tensor::from_floats(DType::F32, x.shape(), means.iter().zip(values).map(|(mean, value)| mean * value))
    }

    /// The map's magnitudes as heat over the first input that is a picture, or else as a plot.
    pub fn overlay(&self, explained: &Explained) -> Result<Reading> {
        let Some(map) = Planes::of(&self.model, &explained.map) else {
            let magnitudes: Vec<f64> = explained.map.to_floats().into_iter().map(f64::abs).collect();
            return Ok(Reading::plot(&magnitudes));
        };
        let magnitude = |pixel| (0..map.channels).map(|channel| map.at(channel, pixel).abs()).fold(0.0, f32::max);
        let magnitudes: Vec<f32> = (0..map.area()).map(magnitude).collect();
        let top = greatest_but_outliers(magnitudes.clone());

        let mut pictures = self.fed.inputs.iter().filter_map(|(_, input)| Planes::of(&self.model, input));
        let picture = pictures.find(|picture| picture.area() >= map.area());
        let picture = picture.as_ref().unwrap_or(&map);
        let colours = picture.colours();
        let url = picture.painted(|pixel| {
            // The map is stretched over the picture by bilinear interpolation.
            let mut magnitude = 0.0;
            for (row, row_weight) in neighbours(pixel / picture.width, picture.height, map.height) {
                for (column, column_weight) in neighbours(pixel % picture.width, picture.width, map.width) {
                    magnitude += magnitudes[row * map.width + column] * row_weight * column_weight;
                }
            }
            let grey = colours(pixel).iter().sum::<f32>() / 3.0;
            heat((magnitude / top).min(1.0)).map(|component| MAP_OPACITY * component + PICTURE_OPACITY * grey)
        })?;
        let caption = format!("Element {} of {}, by {}", explained.element, explained.of, explained.by);
        Ok(Reading::Picture { url, caption })
    }
}

/// The only output of a runner that differentiates by one tensor.
async fn gradient_at(runner: &mut Runner, inputs: &Inputs, progress: &dyn Fn(f32)) -> Result<Tensor> {
    let (_, gradient) = runner.run(inputs, progress).await?.outputs.remove(0);
    Ok(gradient)
}

/// The positive part of the sum of the maps, each weighted by its mean gradient: <https://arxiv.org/abs/1610.02391>.
fn grad_cam(maps: &Planes, gradient: &Planes) -> Result<Tensor> {
    let mean_gradient = |channel| {
        (0..maps.area()).map(|pixel| f64::from(gradient.at(channel, pixel))).sum::<f64>() / maps.area() as f64
    };
    let weights: Vec<f64> = (0..maps.channels).map(mean_gradient).collect();
    let activation = |pixel| {
        let terms = weights.iter().enumerate().map(|(channel, weight)| weight * f64::from(maps.at(channel, pixel)));
        terms.sum::<f64>().max(0.0)
    };
    Tensor::from_floats(DType::F32, &[maps.height, maps.width], (0..maps.area()).map(activation))
}

/// The magnitude that gets the hottest colour. It is above 0.
fn greatest_but_outliers(mut magnitudes: Vec<f32>) -> f32 {
    let rank = magnitudes.len() - 1 - magnitudes.len() / OUTLIERS_ONE_IN;
    let (_, magnitude, _) = magnitudes.select_nth_unstable_by(rank, f32::total_cmp);
    magnitude.max(f32::MIN_POSITIVE)
}

/// The two indices on an axis of the map between which a pixel of the picture lies, each with its weight.
fn neighbours(index: usize, picture_length: usize, map_length: usize) -> [(usize, f32); 2] {
    let position = (index as f32 + 0.5) * map_length as f32 / picture_length as f32 - 0.5;
    let position = position.clamp(0.0, (map_length - 1) as f32);
    [(position as usize, 1.0 - position.fract()), (position.ceil() as usize, position.fract())]
}
