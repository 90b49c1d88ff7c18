//! What an output depends on, by its gradients.

use serde::{Deserialize, Serialize};
use tensorlathe_core::Runner;
use tensorlathe_core::check::{input_quantization, output_quantization};
use tensorlathe_core::model::trace::{self, Inputs};
use tensorlathe_cpu::{dequantize_tensor, quantize_tensor};
use tensorlathe_format::lower::{Probe, Seed};
use tensorlathe_format::source::{Port, ValueId};
use tensorlathe_ir::{DType, Quantization, Result, Tensor};

use crate::Trial;
use crate::feed::batch::row_of;
use crate::reading::pictures::Planes;
use crate::reading::ranked;

/// How many points on the way from zeros an integrated gradient is the mean of.
const INTEGRATION_STEPS: usize = 32;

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
    /// The name of the tensor to explain. The default is the first output of floats or quantized numbers.
    pub of: Option<String>,
    /// Its element, counted through all axes, and for an output through all turns. The default is the greatest in
    /// the first turn.
    pub element: Option<usize>,
    /// The tensor to attribute it to. The default is the first such input, or for Grad-CAM the last tensor that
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
    /// The row of the batch that the element is in, counted through all turns.
    pub(crate) row: usize,
    /// Whether the map has all the rows of that row's turn.
    pub(crate) has_batch: bool,
}

impl Trial {
    /// The first of `ports` that stands for real numbers. `what` is the word for them in the error.
    fn first_real(&self, ports: &[Port], what: &str) -> Result<Port> {
        let port = ports.iter().find(|port| self.is_real(port.value));
        let port = port.or_else(|| ports.iter().find(|port| self.has_gradient(port.value)));
        port.cloned().ok_or_else(|| bad_option!("{} has no {what} of floats or quantized numbers", self.model.name()))
    }

    /// Whether a tensor holds floats, or integers for which the file gives a scale.
    pub(crate) fn is_real(&self, value: ValueId) -> bool {
        let is_float = self.model.lowered.values[value.0].dtype.is_some_and(DType::is_float);
        is_float || self.model.source.graph[value].quantization.is_some() && self.has_gradient(value)
    }

    /// Integers of 8 or 16 bits are quantized numbers or a picture's levels, and are floats in the model's twin.
    fn has_gradient(&self, value: ValueId) -> bool {
        let dtype = self.model.lowered.values[value.0].dtype;
        dtype.is_some_and(|dtype| dtype.is_float() || dtype.is_integer() && dtype.size() <= 2)
    }

    /// The scale and the zero point of a tensor of integers. Some formats leave them to the ops beside it.
    fn quantization_of(&self, port: &Port) -> Result<Option<Quantization>> {
        if self.model.lowered.values[port.value.0].dtype.is_some_and(DType::is_float) {
            return Ok(None);
        }
        if let Some(input) = self.model.lowered.inputs.iter().find(|input| input.value == port.value) {
            return Ok(input_quantization(&self.model.lowered.graph, &input.name));
        }
        let probed = self.model.probed(Probe { ports: vec![port.clone()], gradient_of: None })?;
        Ok(output_quantization(&probed.lowered.graph, &port.name))
    }

    /// The tensor of this name, or else the first output of real numbers.
    pub(crate) fn named_or_first_output(&self, name: Option<&str>) -> Result<Port> {
        match name {
            Some(name) => self.model.port(name),
            None => self.first_real(&self.model.lowered.outputs, "output"),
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
            self.has_gradient(*value) && per_image.len() == 3 && !per_image.iter().any(|dim| dim.is(1))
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
            (None, _) => self.first_real(&self.model.lowered.inputs, "input")?,
        };
        let (turn, asked_element) = self.locate(&of, asked.element);
        let inputs = self.fed.turn(turn);
        let tensors = trace::values(&self.model, &[of.value, by.value], inputs, &self.gpu).await?;
        let y = &tensors[0];
        let element = asked_element.or(ranked(&y.to_floats()).first().copied()).unwrap_or(0);
        ensure_option!(element < y.count(), "\"{}\" is {}, and has no element {element}", of.name, y.ty());
        let size = self.batch_size();
        let row = if y.shape().first() == Some(&size) { element / (y.count() / size) } else { 0 };
        let x = match self.quantization_of(&by)? {
            Some(quantization) => dequantize_tensor(tensors[1].clone(), &quantization)?,
            None => tensors[1].clone(),
        };

        let mut runner = self.differentiator(&of, Seed::Element(element), vec![by.clone()])?;
        let map = match asked.method {
            Method::Saliency => {
                let gradient = gradient_at(&mut runner, inputs, progress).await?;
                Tensor::from_floats(DType::F32, x.shape(), gradient.to_floats().into_iter().map(f64::abs))?
            }
            Method::Integrated => self.integrated_gradient(&mut runner, inputs, &by, &x, progress).await?,
            Method::GradCam => {
                let gradient = gradient_at(&mut runner, inputs, progress).await?;
                let planes =
                    |tensor: &Tensor| Planes::of(&self.model, row_of(tensor, row, size).as_ref().unwrap_or(tensor));
                let (Some(maps), Some(gradient)) = (planes(&x), planes(&gradient)) else {
                    return Err(bad_option!("\"{}\" is {}, which has no feature maps", by.name, tensors[1].ty()));
                };
                grad_cam(&maps, &gradient)?
            }
        };
        Ok(Explained {
            of: of.name,
            element: asked.element.unwrap_or(element),
            by: by.name,
            map,
            row: turn * size + row,
            has_batch: asked.method != Method::GradCam,
        })
    }

    /// The turn that an element belongs to, and its place in that turn's tensor.
    fn locate(&self, of: &Port, element: Option<usize>) -> (usize, Option<usize>) {
        let position = self.model.lowered.outputs.iter().position(|port| port.value == of.value);
        match position.zip(element).and_then(|(position, element)| self.turn_of(position, element)) {
            Some((turn, element)) => (turn, Some(element)),
            None => (0, element),
        }
    }

    /// `runner` gives the gradient by the input `by`, which stands for the numbers `x`.
    async fn integrated_gradient(
        &self,
        runner: &mut Runner,
        inputs: &Inputs,
        by: &Port,
        x: &Tensor,
        progress: &dyn Fn(f32),
    ) -> Result<Tensor> {
        let Some(position) = self.model.lowered.inputs.iter().position(|port| port.value == by.value) else {
            return Err(bad_option!("\"{}\" is not an input", by.name));
        };
        let quantization = self.quantization_of(by)?;
        let mut inputs = inputs.to_vec();
        let values = x.to_floats();
        let mut means = vec![0.0; values.len()];
        for step in 0..INTEGRATION_STEPS {
            let share = (step as f64 + 0.5) / INTEGRATION_STEPS as f64;
            let (_, scaled) = &mut inputs[position];
            *scaled = Tensor::from_floats(x.dtype(), x.shape(), values.iter().map(|value| value * share))?;
            if let Some(quantization) = &quantization {
                *scaled = quantize_tensor(scaled.clone(), quantization)?;
            }
            let gradient = gradient_at(runner, &inputs, &|_| progress(share as f32)).await?;
            for (mean, slope) in means.iter_mut().zip(gradient.to_floats()) {
                *mean += slope / INTEGRATION_STEPS as f64;
            }
        }
        Tensor::from_floats(DType::F32, x.shape(), means.iter().zip(values).map(|(mean, value)| mean * value))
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
