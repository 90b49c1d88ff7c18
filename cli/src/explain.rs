//! What an output depends on.

use clap::{Args, ValueEnum};
use serde::Deserialize;
use tensorlathe_core::{Model, Result, Tensor};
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

#[derive(Args, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Explaining {
    #[arg(long, default_value = "saliency")]
    method: Method,
    /// The tensor to explain [default: the first output of floats]
    #[arg(long, value_name = "OUTPUT")]
    of: Option<String>,
    /// Its element, such as a class [default: the greatest]
    #[arg(long, value_name = "N")]
    element: Option<usize>,
    /// The input, or for Grad-CAM the layer [default: the first input of floats, or the last layer with maps]
    #[arg(long, value_name = "NAME")]
    wrt: Option<String>,
}

impl Job<'_> {
    /// The model that gives the gradients of the sum of `of`.
    pub fn gradient(&self, model: &Model, of: &str, wrt: &[String]) -> Result<Model> {
        model.gradient_warning().inspect(|warning| self.warn(warning));
        model.gradient(of, &wrt.iter().map(String::as_str).collect::<Vec<_>>())
    }

    /// Gives a map, or a ratio for each node, and a summary of that.
    pub fn explain(
        &self,
        model: &Model,
        inputs: Option<Arrays>,
        backend: Option<Backend>,
        explaining: &Explaining,
    ) -> Result<(Arrays, String)> {
        let Explaining { method, of, element, wrt } = explaining;
        let trial = self.trial(model, inputs, backend)?;
        model.gradient_warning().inspect(|warning| self.warn(warning));
        let method = match method {
            Method::Saliency => debug::Method::Saliency,
            Method::Integrated => debug::Method::Integrated,
            Method::Gradcam => debug::Method::GradCam,
            Method::Sensitivity => {
                return sensitivities(pollster::block_on(trial.sensitivities(of.as_deref(), &self.progress()))?);
            }
        };
        let asked = Explanation { method, of: of.clone(), element: *element, by: wrt.clone() };
        let found = pollster::block_on(trial.explain(&asked, &self.progress()))?;
        let summary = format!("element {} of {}, by {}", found.element, found.of, found.by);
        Ok((vec![(found.by, found.map)], summary))
    }
}

fn sensitivities(ratios: Vec<(String, f64)>) -> Result<(Arrays, String)> {
    let lines: Vec<String> =
        ratios.iter().take(SENSITIVITIES_SHOWN).map(|(node, ratio)| format!("{ratio:6.1} dB  {node}")).collect();
    let arrays = ratios.into_iter().map(|(node, ratio)| Ok((node, Tensor::new(&[], vec![ratio as f32])?)));
    Ok((arrays.collect::<Result<_>>()?, lines.join("\n")))
}
