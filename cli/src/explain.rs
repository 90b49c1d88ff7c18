//! Finds what an output depends on: gradients as a model, and explanations of one run.

use clap::{Args, ValueEnum};
use serde::Deserialize;
use tensorlathe_core::{DType, Model, Result, Tensor};
use tensorlathe_debug::{self as debug, Explanation};

use crate::backend::Backend;
use crate::inputs::Arrays;
use crate::job::Job;

const SENSITIVITIES_SHOWN: usize = 10;

#[derive(Clone, Copy, Deserialize, ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Method {
    /// The size of the gradient
    Saliency,
    /// Integrated gradients, from an input of zeros in 32 steps
    Integrated,
    /// Grad-CAM
    Gradcam,
    /// For each node, the signal-to-noise ratio that rounding its result to 8 bits would leave
    Sensitivity,
}

/// What to explain, and how.
#[derive(Args, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Explaining {
    #[arg(long, default_value = "saliency")]
    method: Method,
    /// The tensor to explain [default: the first output of floats or quantized numbers]
    #[arg(long, value_name = "OUTPUT")]
    of: Option<String>,
    /// Its element, such as a class [default: the greatest]
    #[arg(long, value_name = "N")]
    element: Option<usize>,
    /// The input, or for Grad-CAM the layer [default: the first such input, or the last layer with maps]
    #[arg(long, value_name = "NAME")]
    wrt: Option<String>,
}

impl Job<'_> {
    /// The model that gives the gradients of the sum of `of`.
    pub fn gradient(&self, model: &Model, of: &str, wrt: &[String]) -> Result<Model> {
        let wrt: Vec<&str> = wrt.iter().map(String::as_str).collect();
        let gradient = model.gradient(of, &wrt)?;
        let is_float = |name: &&str| {
            let dtype = model.port(name).ok().and_then(|port| model.lowered.values[port.value.0].dtype);
            dtype.is_none_or(DType::is_float)
        };
        let is_of_twin = !(is_float(&of) && wrt.iter().all(is_float));
        if let Some(warning) = if is_of_twin { model.gradient_warning() } else { model.custom_gradient_warning() } {
            self.warn(&warning);
        }
        Ok(gradient)
    }

    /// Gives the arrays to save, which are one map or a signal-to-noise ratio for each node, and a summary of them.
    pub fn explain(
        &self,
        model: &Model,
        inputs: Option<Arrays>,
        backend: Option<Backend>,
        explaining: &Explaining,
    ) -> Result<(Arrays, String)> {
        let Explaining { method, of, element, wrt } = explaining;
        let trial = self.trial(model, inputs, backend)?;
        if let Some(warning) = model.gradient_warning() {
            self.warn(&warning);
        }
        let method = match method {
            Method::Saliency => debug::Method::Saliency,
            Method::Integrated => debug::Method::Integrated,
            Method::Gradcam => debug::Method::GradCam,
            Method::Sensitivity => {
                let ratios = pollster::block_on(trial.sensitivities(of.as_deref(), &self.progress()))?;
                let summary = sensitivity_summary(&ratios);
                return Ok((as_scalars(ratios)?, summary));
            }
        };
        let request = Explanation { method, of: of.clone(), element: *element, by: wrt.clone() };
        let attribution = pollster::block_on(trial.explain(&request, &self.progress()))?;
        let summary = format!("element {} of {}, by {}", attribution.element, attribution.of, attribution.by);
        Ok((vec![(attribution.by, attribution.map)], summary))
    }
}

fn sensitivity_summary(ratios: &[(String, f64)]) -> String {
    let shown = ratios.iter().take(SENSITIVITIES_SHOWN);
    let lines: Vec<String> = shown.map(|(node, ratio)| format!("{ratio:6.1} dB  {node}")).collect();
    lines.join("\n")
}

/// Each node's ratio as an array of rank 0.
fn as_scalars(ratios: Vec<(String, f64)>) -> Result<Arrays> {
    ratios.into_iter().map(|(node, ratio)| Ok((node, Tensor::new(&[], vec![ratio as f32])?))).collect()
}
