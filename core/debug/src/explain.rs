//! What an output depends on, by its gradients.

use serde::{Deserialize, Serialize};
use tensorlathe_core::Runner;
use tensorlathe_core::model::trace;
use tensorlathe_format::lower::{Probe, Seed};
use tensorlathe_format::source::{Port, ValueId};
use tensorlathe_ir::{DType, Result, Tensor};

use crate::pictures::{Planes, heat};
use crate::reading::ranked;
use crate::{Reading, Trial};

const STEPS: usize = 32;
/// How many draws of noise a sensitivity is the mean of.
const DRAWS: usize = 8;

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

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Explanation {
    pub method: Method,
    /// A tensor's name. The default is the first output of floats.
    pub of: Option<String>,
    /// Counted through all axes. The default is the greatest.
    pub element: Option<usize>,
    /// The default is the first input of floats, or for Grad-CAM the last tensor that has maps.
    pub by: Option<String>,
}

pub struct Explained {
    pub of: String,
    pub element: usize,
    pub by: String,
    /// In the input's shape, or for Grad-CAM `[height, width]`.
    pub map: Tensor,
}

impl Trial {
    fn first_float(&self, ports: &[Port], what: &str) -> Result<Port> {
        let is_float = |port: &&Port| self.model.lowered.values[port.value.0].dtype.is_some_and(DType::is_float);
        ports.iter().find(is_float).cloned().ok_or_else(|| bad_option!("{} has no {what} of floats", self.model.name()))
    }

    fn port_of(&self, value: ValueId) -> Port {
        Port { name: self.model.source.graph[value].name.clone(), value }
    }

    fn differentiator(&self, of: &Port, seed: Seed, ports: Vec<Port>) -> Result<Runner> {
        Ok(self.model.probed(Probe { ports, gradient_of: Some((of.clone(), seed)) })?.runner(self.gpu.clone()))
    }

    fn last_maps(&self) -> Result<Port> {
        let shapes = self.fed.inputs.iter().map(|(name, own)| (name.clone(), trace::sizes(own)));
        let sized = self.model.lower_with(shapes.collect())?;
        let has_maps = |id: &ValueId| {
            let own = &sized.values[id.0];
            own.dtype.is_some_and(DType::is_float)
                && own.dims.as_ref().is_some_and(|dims| dims.len() == 4 && !dims[1..].iter().any(|own| own.is(1)))
        };
        let found = trace::tensors(&self.model).into_iter().map(|own| own.1).rfind(has_maps);
        found
            .map(|own| self.port_of(own))
            .ok_or_else(|| bad_option!("{} has no layer with feature maps", self.model.name()))
    }

    pub async fn explain(&self, asked: &Explanation, progress: &dyn Fn(f32)) -> Result<Explained> {
        let model = &self.model;
        let lowered = &self.model.lowered;
        let mut inputs = self.fed.inputs.clone();
        let of =
            asked.of.as_ref().map_or_else(|| self.first_float(&lowered.outputs, "output"), |name| model.port(name))?;
        let by = match (&asked.by, asked.method) {
            (Some(name), _) => model.port(name)?,
            (None, Method::GradCam) => self.last_maps()?,
            (None, _) => self.first_float(&lowered.inputs, "input")?,
        };
        let found = trace::values(model, &[of.value, by.value], &inputs, &self.gpu).await?;
        let y = &found[0];
        let x = &found[1];
        let element = asked.element.or(ranked(&y.to_floats()).first().copied()).unwrap_or(0);
        ensure_option!(element < y.count(), "\"{}\" is {}, and has no element {element}", of.name, y.ty());
        let mut runner = self.differentiator(&of, Seed::Element(element), vec![by.clone()])?;
        let map = if asked.method == Method::Integrated {
            let at = lowered.inputs.iter().position(|port| port.value == by.value);
            let at = at.ok_or_else(|| bad_option!("\"{}\" is not an input", by.name))?;
            let whole = x.to_floats();
            let mut sums = vec![0.0; whole.len()];
            for step in 0..STEPS {
                let share = (step as f64 + 0.5) / STEPS as f64;
                inputs[at].1 = Tensor::from_floats(x.dtype(), x.shape(), whole.iter().map(|own| own * share))?;
                let gradient = runner.run(&inputs, &|_| progress(share as f32)).await?.outputs[0].1.to_floats();
                sums.iter_mut().zip(gradient).for_each(|(sum, own)| *sum += own / STEPS as f64);
            }
            Tensor::from_floats(DType::F32, x.shape(), sums.iter().zip(whole).map(|(mean, own)| mean * own))?
        } else {
            let gradient = runner.run(&inputs, progress).await?.outputs.remove(0).1;
            match (asked.method, Planes::of(model, x).zip(Planes::of(model, &gradient))) {
                (Method::GradCam, Some((maps, gradient))) => weighted(&maps, &gradient)?,
                (Method::GradCam, None) => {
                    return Err(bad_option!("\"{}\" is {}, which has no feature maps", by.name, x.ty()));
                }
                _ => Tensor::from_floats(DType::F32, x.shape(), gradient.to_floats().into_iter().map(f64::abs))?,
            }
        };
        Ok(Explained { of: of.name, element, by: by.name, map })
    }

    /// The map's sizes over the first input that is a picture, or else as a plot.
    pub fn overlay(&self, explained: &Explained) -> Result<Reading> {
        let sizes = |own: &Tensor| own.to_floats().into_iter().map(f64::abs).collect::<Vec<_>>();
        let Some(map) = Planes::of(&self.model, &explained.map) else {
            return Ok(Reading::plot(&sizes(&explained.map)));
        };
        let size = |pixel| (0..map.channels).map(|own| map.at(own, pixel).abs()).fold(0.0, f32::max);
        let sizes = (0..map.area()).map(size).collect::<Vec<_>>();
        let mut inputs = self.fed.inputs.iter();
        // A few outliers would leave all else dark.
        let mut sorted = sizes.clone();
        let top =
            sorted.select_nth_unstable_by(map.area() - 1 - map.area() / 200, f32::total_cmp).1.max(f32::MIN_POSITIVE);
        let under = inputs.find_map(|own| Planes::of(&self.model, &own.1).filter(|own| own.area() >= map.area()));
        let under = under.as_ref().unwrap_or(&map);
        let colours = under.colours();
        let place = |at: usize, from: usize, to: usize| {
            let at = ((at as f32 + 0.5) * to as f32 / from as f32 - 0.5).clamp(0.0, (to - 1) as f32);
            [(at as usize, 1.0 - at.fract()), (at.ceil() as usize, at.fract())]
        };
        let url = under.painted(|pixel| {
            let rows = place(pixel / under.width, under.height, map.height);
            let columns = place(pixel % under.width, under.width, map.width);
            let own: f32 = rows
                .iter()
                .flat_map(|row| columns.map(|column| sizes[row.0 * map.width + column.0] * row.1 * column.1))
                .sum();
            let grey = colours(pixel).iter().sum::<f32>() / 3.0;
            let heat = heat((own / top).min(1.0));
            heat.map(|own| 0.7 * own + 0.3 * grey)
        })?;
        Ok(Reading::Picture(url, format!("Element {} of {}, by {}", explained.element, explained.of, explained.by)))
    }

    /// For each node, the signal-to-noise ratio in decibels that rounding its result to 8 bits would leave an output.
    pub async fn sensitivities(&self, of: Option<&str>, progress: &dyn Fn(f32)) -> Result<Vec<(String, f64)>> {
        let model = &self.model;
        let inputs = &self.fed.inputs;
        let of = of.map_or_else(|| self.first_float(&model.lowered.outputs, "output"), |name| model.port(name))?;
        let is_float = |own: &(_, ValueId)| model.lowered.values[own.1.0].dtype.is_some_and(DType::is_float);
        let (nodes, ids): (Vec<_>, Vec<_>) = trace::tensors(model).into_iter().filter(is_float).unzip();
        let energy = |own: &Tensor| own.to_floats().iter().map(|x| x * x).sum::<f64>();
        let signal = trace::noted(model, &[of.value], inputs, &self.gpu, energy).await?[0];
        let steps = trace::noted(model, &ids, inputs, &self.gpu, |own| {
            let all = tensorlathe_view::Weight::of(own);
            (all.most.max(0.0) - all.least.min(0.0)) / 255.0
        });
        let steps = steps.await?;
        let mut gains = vec![];
        for batch in trace::batches(model, &ids, inputs)? {
            let mut runner =
                self.differentiator(&of, Seed::Noise, batch.iter().map(|&own| self.port_of(own)).collect())?;
            let mut sums = vec![0.0; batch.len()];
            for draw in 0..DRAWS {
                progress((gains.len() * DRAWS + batch.len() * draw) as f32 / (ids.len() * DRAWS) as f32);
                let found = runner.run(inputs, &|_| {}).await?.outputs;
                sums.iter_mut().zip(found).for_each(|(sum, own)| *sum += energy(&own.1) / DRAWS as f64);
            }
            gains.extend(sums);
        }
        let ratios = steps.iter().zip(gains).map(|(step, gain)| 10.0 * (signal / (gain * step * step / 12.0)).log10());
        let mut found: Vec<_> =
            nodes.iter().map(|own| own.name.clone()).zip(ratios).filter(|own| own.1.is_finite()).collect();
        found.sort_by(|a, b| a.1.total_cmp(&b.1));
        Ok(found)
    }
}

fn weighted(maps: &Planes, gradient: &Planes) -> Result<Tensor> {
    let mean = |channel| {
        (0..maps.area()).map(|pixel| f64::from(gradient.at(channel, pixel))).sum::<f64>() / maps.area() as f64
    };
    let weights: Vec<f64> = (0..maps.channels).map(mean).collect();
    let sum =
        |pixel| weights.iter().enumerate().map(|(at, own)| own * f64::from(maps.at(at, pixel))).sum::<f64>().max(0.0);
    Tensor::from_floats(DType::F32, &[maps.height, maps.width], (0..maps.area()).map(sum))
}
