//! Chooses the most accurate mix of precisions whose file fits a size, and measures the mixes of other sizes.
//!
//! A mix is the index of a form for each weight.

use std::collections::{BTreeMap, HashMap};

use tensorlathe_ir::{Graph, Result};

use crate::forms::{self, Form};
use crate::frontier::{Cost, Frontier};
use crate::inventory::Weight;
use crate::noise::Noise;
use crate::probe::Bench;
use crate::quantizer::Quantizer;
use crate::{ByteSize, Io, Precision, Tradeoff, errors, search};

/// The curve has this many mixes, besides the one that just fits.
pub const CURVE_POINTS: usize = 8;
/// The samples may never use a weight. It is then taken to pass this share of its error on, so that it gets spare room.
const LEAST_SENSITIVITY: f64 = 1e-6;

pub struct Mixer<'a> {
    /// One that replaces no weight.
    pub quantizer: &'a Quantizer<'a>,
    pub weights: &'a [Weight],
    /// Each weight's, from the finest to the coarsest.
    pub forms: &'a [Vec<Form>],
    pub size_of: &'a dyn Fn(&Graph) -> Result<u64>,
    pub bench: Option<&'a Bench<'a>>,
}

impl<'a> Mixer<'a> {
    /// Gives the mix, and the curve. The precisions that a recipe has `saved` are taken if they still fit.
    pub async fn choose(
        &self,
        max_size: ByteSize,
        saved: &BTreeMap<String, Precision>,
    ) -> Result<(Vec<usize>, Vec<Tradeoff>)> {
        // A size that nothing fits is refused before anything runs.
        let least_bytes = self.file_bytes(&self.smallest_mix())?;
        ensure_option!(
            least_bytes <= max_size.0,
            "no mix of precisions fits {max_size}; the least size that can be had is {least_bytes} bytes, so ask for \
             {} or more",
            rounded_up(least_bytes)
        );
        let weight_errors = self.weight_errors()?;
        let frontier = Frontier::new(&self.costs(&weight_errors).await?);
        let saved = match self.mix_of(saved) {
            Some(mix) if self.file_bytes(&mix)? <= max_size.0 => Some(mix),
            _ => None,
        };
        let is_saved = saved.is_some();
        let fitting = match saved {
            Some(mix) => mix,
            None => self.largest_that_fits(&frontier, least_bytes, max_size)?,
        };

        let mut points = vec![(self.tradeoff(&fitting, self.file_bytes(&fitting)?, &weight_errors).await?, fitting)];
        for mix in spread_over(&frontier) {
            // The finer mixes may be too large for the format.
            if points.iter().all(|(_, known)| *known != mix)
                && let Ok(bytes) = self.file_bytes(&mix)
            {
                points.push((self.tradeoff(&mix, bytes, &weight_errors).await?, mix));
            }
        }
        // Harms are estimates, so a smaller mix may turn out better when it is measured.
        let mut chosen = 0;
        for (index, (point, _)) in points.iter().enumerate() {
            if !is_saved && point.bytes <= max_size.0 && point.error < points[chosen].0.error {
                chosen = index;
            }
        }
        points[chosen].0.is_chosen = true;
        let mix = points[chosen].1.clone();
        let mut curve: Vec<Tradeoff> = points.into_iter().map(|(point, _)| point).collect();
        curve.sort_by_key(|point| point.bytes);
        Ok((mix, curve))
    }

    fn forms_in(&self, mix: &[usize]) -> Vec<&'a Form> {
        self.forms.iter().zip(mix).map(|(forms, &index)| &forms[index]).collect()
    }

    fn smallest_mix(&self) -> Vec<usize> {
        let smallest = |forms: &Vec<Form>| (0..forms.len()).min_by_key(|&index| forms[index].constant.stored_bytes());
        self.forms.iter().filter_map(smallest).collect()
    }

    /// The mix with these precisions, if each weight has one of its forms among them.
    fn mix_of(&self, precisions: &BTreeMap<String, Precision>) -> Option<Vec<usize>> {
        let index_of = |(weight, forms): (&Weight, &Vec<Form>)| {
            let precision = precisions.get(&weight.name)?;
            forms.iter().position(|form| form.precision == *precision)
        };
        self.weights.iter().zip(self.forms).map(index_of).collect()
    }

    fn quantizer_for(&self, mix: &[usize]) -> Result<Quantizer<'a>> {
        Ok(self.quantizer.replacing(forms::replacements(self.weights, &self.forms_in(mix))?))
    }

    fn file_bytes(&self, mix: &[usize]) -> Result<u64> {
        (self.size_of)(&self.quantizer_for(mix)?.graph(Io::Float)?)
    }

    /// [`Form::error`] of each form of each weight.
    fn weight_errors(&self) -> Result<Vec<Vec<f64>>> {
        let errors_of = |(weight, forms): (&Weight, &Vec<Form>)| forms.iter().map(|form| form.error(weight)).collect();
        self.weights.iter().zip(self.forms).map(errors_of).collect()
    }

    /// A form's harm is taken to follow its error, by a factor that is measured on the coarsest.
    async fn costs(&self, weight_errors: &[Vec<f64>]) -> Result<Vec<Vec<Cost>>> {
        let harms = match self.bench {
            Some(bench) => {
                let coarsest: Vec<usize> = self.forms.iter().map(|forms| forms.len() - 1).collect();
                search::harms_by_layer(&self.quantizer_for(&coarsest)?, bench).await?
            }
            None => HashMap::new(),
        };
        let mut layer_errors = HashMap::<&str, f64>::new();
        for (weight, errors) in self.weights.iter().zip(weight_errors) {
            for layer in &weight.layers {
                *layer_errors.entry(layer).or_insert(f64::MIN_POSITIVE) += errors[errors.len() - 1];
            }
        }
        // A layer that was not measured is taken to pass its weights' error on as it is.
        let sensitivity_of = |layer: &String| harms.get(layer).map_or(1.0, |harm| harm / layer_errors[layer.as_str()]);
        let mut costs = vec![];
        for ((weight, forms), errors) in self.weights.iter().zip(self.forms).zip(weight_errors) {
            let sensitivity = weight.layers.iter().map(sensitivity_of).sum::<f64>().clamp(LEAST_SENSITIVITY, f64::MAX);
            let cost_of =
                |(form, error): (&Form, &f64)| Cost { bytes: form.constant.stored_bytes(), harm: sensitivity * error };
            costs.push(forms.iter().zip(errors).map(cost_of).collect());
        }
        Ok(costs)
    }

    /// A file holds more than its weights, and how much more depends a little on the mix. So each mix that is laid
    /// out corrects the guess at the next.
    fn largest_that_fits(&self, frontier: &Frontier, least_bytes: u64, max_size: ByteSize) -> Result<Vec<usize>> {
        let mut best = self.smallest_mix();
        let mut untried = 0..frontier.costs.len();
        let mut room = max_size.0 - least_bytes + frontier.costs[0].bytes;
        while !untried.is_empty() {
            let index = frontier.best_within(room).clamp(untried.start, untried.end - 1);
            let mix = frontier.forms(index);
            let bytes = self.file_bytes(&mix)?;
            room = (max_size.0 + frontier.costs[index].bytes).saturating_sub(bytes);
            if bytes <= max_size.0 {
                best = mix;
                untried.start = index + 1;
            } else {
                untried.end = index;
            }
        }
        Ok(best)
    }

    async fn tradeoff(&self, mix: &[usize], bytes: u64, weight_errors: &[Vec<f64>]) -> Result<Tradeoff> {
        let total: f64 = weight_errors.iter().zip(mix).map(|(errors, &index)| errors[index]).sum();
        let error = match self.bench {
            _ if total == 0.0 => 0.0,
            Some(bench) => {
                let noises = errors::of_outputs(&self.quantizer_for(mix)?, bench).await?;
                noises.into_values().map(Noise::relative_error).fold(0.0, f64::max)
            }
            None => (total / mix.len() as f64).sqrt(),
        };
        Ok(Tradeoff { bytes, error, is_chosen: false })
    }
}

/// Mixes from the smallest to the best. They lie closer at the small end, where the error changes most.
fn spread_over(frontier: &Frontier) -> Vec<Vec<usize>> {
    let least = frontier.costs[0].bytes.max(1) as f64;
    let most = frontier.costs[frontier.costs.len() - 1].bytes as f64;
    let mix_at = |point: usize| {
        let way = (point as f64 / (CURVE_POINTS - 1) as f64).powi(2);
        frontier.forms(frontier.best_within((least * (most / least).powf(way)).round() as u64))
    };
    (0..CURVE_POINTS).map(mix_at).collect()
}

/// The next size that has three significant digits.
fn rounded_up(bytes: u64) -> ByteSize {
    ByteSize(bytes.next_multiple_of(10_u64.pow(bytes.max(1).ilog10().saturating_sub(2))))
}
