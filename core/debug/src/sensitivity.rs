//! Estimates how much an output would suffer if each node's result were rounded to 8 bits.
//!
//! Rounding to steps of size `s` adds noise of variance `s² / 12` to each element. The gradient tells how much of that
//! reaches the output, so nothing has to be quantized to find out.

use tensorlathe_core::model::trace;
use tensorlathe_format::lower::Seed;
use tensorlathe_format::source::{Port, ValueId};
use tensorlathe_ir::{Result, Tensor};
use tensorlathe_view::Weight;

use crate::Trial;

/// How many draws of noise a gain is the mean of.
const DRAWS: usize = 8;

impl Trial {
    /// For each node, the signal-to-noise ratio in decibels that rounding its result to 8 bits would leave an output.
    /// The most sensitive nodes come first.
    pub async fn sensitivities(&self, of: Option<&str>, progress: &dyn Fn(f32)) -> Result<Vec<(String, f64)>> {
        let model = &self.model;
        let inputs = &self.fed.inputs;
        let of = self.named_or_first_output(of)?;
        let floats = trace::tensors(model).into_iter().filter(|&(_, value)| self.is_real(value));
        let (nodes, values): (Vec<_>, Vec<_>) = floats.unzip();

        let signal = trace::noted(model, &[of.value], inputs, &self.gpu, energy).await?[0];
        let steps = trace::noted(model, &values, inputs, &self.gpu, quantization_step).await?;
        let gains = self.noise_gains(&of, &values, progress).await?;

        let mut ratios = Vec::new();
        for ((node, step), gain) in nodes.into_iter().zip(steps).zip(gains) {
            let noise = gain * step * step / 12.0;
            let decibels = 10.0 * (signal / noise).log10();
            if decibels.is_finite() {
                ratios.push((node.name.clone(), decibels));
            }
        }
        ratios.sort_by(|(_, left), (_, right)| left.total_cmp(right));
        Ok(ratios)
    }

    /// For each of `values`, the energy that noise of variance 1 in it would add to `of`.
    async fn noise_gains(&self, of: &Port, values: &[ValueId], progress: &dyn Fn(f32)) -> Result<Vec<f64>> {
        let inputs = &self.fed.inputs;
        let mut gains = vec![];
        for batch in trace::batches(&self.model, values, inputs)? {
            let ports = batch.iter().map(|&value| self.port_of(value)).collect();
            let mut runner = self.differentiator(of, Seed::Noise, ports)?;
            let mut means = vec![0.0; batch.len()];
            for draw in 0..DRAWS {
                let done = gains.len() * DRAWS + batch.len() * draw;
                progress(done as f32 / (values.len() * DRAWS) as f32);
                let gradients = runner.run(inputs, &|_| {}).await?.outputs;
                for (mean, (_, gradient)) in means.iter_mut().zip(gradients) {
                    *mean += energy(&gradient) / DRAWS as f64;
                }
            }
            gains.extend(means);
        }
        Ok(gains)
    }
}

/// The sum of the squares of the elements.
fn energy(tensor: &Tensor) -> f64 {
    tensor.to_floats().iter().map(|x| x * x).sum()
}

/// The scale at which 8 bits span a tensor's values and 0.
fn quantization_step(tensor: &Tensor) -> f64 {
    let statistics = Weight::of(tensor);
    (statistics.most.max(0.0) - statistics.least.min(0.0)) / 255.0
}
