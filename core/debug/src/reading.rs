//! A tensor as it is best read.

use serde::{Deserialize, Serialize};
use tensorlathe_core::Model;
use tensorlathe_ir::{Result, Tensor};
use tensorlathe_view::{Listing, View, Weight};

use crate::pictures::Planes;

const CLASSES_SHOWN: usize = 5;
const PLOT_POINTS: usize = 300;
/// A vector no longer than this reads best as numbers.
const SHORT: usize = 16;
pub const MAPS_SHOWN: usize = 16;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Reading {
    /// The best classes, each with its number, its label and its score.
    Classes(Vec<(usize, Option<String>, f64)>),
    /// A PNG as a data URL, and what it shows.
    Picture(String, String),
    /// The least and the greatest value in each stretch of a vector.
    Plot(Vec<[f64; 2]>),
    /// The first values, each with its index.
    Table(Vec<(String, String)>),
}

pub fn ranked(scores: &[f64]) -> Vec<usize> {
    let mut order: Vec<usize> = (0..scores.len()).collect();
    order.sort_by(|&a, &b| scores[b].total_cmp(&scores[a]));
    order
}

impl Reading {
    /// A vector holds classes if the labels fit it, if it adds up to 1, or if its name says so. Models often have one
    /// more class than their labels, for the background.
    pub(crate) fn of(model: &Model, name: &str, tensor: &Tensor, labels: &[String]) -> Result<Self> {
        let count = tensor.count();
        let is_vector = tensor.shape().iter().filter(|&&own| own != 1).count() == 1;
        if is_vector && count > 0 {
            let values = tensor.to_floats();
            let skipped = count.checked_sub(labels.len()).filter(|&own| own <= 1);
            let are_shares = values.iter().all(|&own| own >= 0.0) && (values.iter().sum::<f64>() - 1.0).abs() < 0.05;
            let is_named = ["logit", "class", "prob", "pred"].iter().any(|word| name.to_lowercase().contains(word));
            if tensor.dtype().is_float() && (skipped.is_some() || are_shares || is_named) {
                let class =
                    |at: usize| (at, skipped.and_then(|own| labels.get(at.checked_sub(own)?).cloned()), values[at]);
                return Ok(Self::Classes(ranked(&values).into_iter().take(CLASSES_SHOWN).map(class).collect()));
            }
            if count > SHORT {
                return Ok(Self::plot(&values));
            }
        }
        let is_image =
            |own: &Planes| own.height.min(own.width) >= 8 && (tensor.shape().len() == 4 || own.channels <= 3);
        Ok(match Planes::of(model, tensor).filter(is_image) {
            Some(own) if own.channels == 3 => Self::Picture(own.painted(own.colours())?, "As a picture".into()),
            Some(own) if own.channels == 1 && tensor.dtype().is_float() => {
                Self::Picture(own.map(0)?, "From least to greatest".into())
            }
            Some(own) => Self::Picture(own.mask()?, "Each pixel's class".into()),
            None => Self::Table(View::values(tensor, 0)?.entries.into_iter().take(SHORT).collect()),
        })
    }

    pub(crate) fn plot(values: &[f64]) -> Self {
        let span = |own: &[f64]| {
            own.iter()
                .filter(|x| x.is_finite())
                .fold(None, |all: Option<[f64; 2]>, &x| Some(all.map_or([x; 2], |[a, b]| [a.min(x), b.max(x)])))
        };
        Self::Plot(
            values.chunks(values.len().div_ceil(PLOT_POINTS).max(1)).map(|own| span(own).unwrap_or_default()).collect(),
        )
    }
}

/// All that is shown of one tensor.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Look {
    pub name: String,
    pub type_text: String,
    pub statistics: Weight,
    /// A picture of each channel, as a data URL.
    pub maps: Listing<String>,
    pub values: Listing<(String, String)>,
}

impl Look {
    /// The lists begin at the map and the value that `starts` numbers.
    pub(crate) fn of(model: &Model, name: &str, tensor: &Tensor, starts: [usize; 2]) -> Result<Self> {
        let planes = Planes::of(model, tensor);
        let entries = planes.iter().flat_map(|own| (starts[0]..own.channels).take(MAPS_SHOWN).map(|at| own.map(at)));
        let total = planes.as_ref().map_or(0, |own| own.channels);
        Ok(Self {
            name: name.into(),
            type_text: tensor.ty().to_string(),
            statistics: Weight::of(tensor),
            maps: Listing { entries: entries.collect::<Result<_>>()?, start: starts[0], total },
            values: View::values(tensor, starts[1])?,
        })
    }
}
