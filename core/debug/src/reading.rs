//! Chooses how to show a tensor: as classes, a picture, a plot or a table.

use serde::{Deserialize, Serialize};
use tensorlathe_core::Model;
use tensorlathe_ir::{Result, Tensor};
use tensorlathe_view::{Listing, View, Weight};

use crate::pictures::Planes;

const CLASSES_SHOWN: usize = 5;
const PLOT_POINTS: usize = 300;
/// A vector no longer than this reads best as numbers.
const SHORT: usize = 16;
/// Planes with a shorter side than this are not shown as a picture.
const LEAST_PICTURE_SIDE: usize = 8;
/// Probabilities may add up to this much more or less than 1.
const PROBABILITY_SLACK: f64 = 0.05;
/// A vector with one of these in its name holds the scores of classes.
const CLASS_WORDS: [&str; 4] = ["logit", "class", "prob", "pred"];
/// How many feature maps a [`Look`] holds.
pub const MAPS_SHOWN: usize = 16;

/// A tensor in the form that suits it best.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Reading {
    /// The best classes of each row of the batch, up to a limit.
    Classes(Vec<Ranking>),
    /// A picture, a heat map or a mask, as a PNG in a data URL.
    Picture { url: String, caption: String },
    /// What a detector found, and the picture in which it did, as a PNG in a data URL.
    Boxes { url: String, detections: Vec<Detection>, caption: String },
    /// A WAV file in a data URL.
    Sound { url: String, caption: String },
    /// The least and the greatest value in each stretch of a vector.
    Plot(Vec<[f64; 2]>),
    /// The first values, each with its index.
    Table(Vec<(String, String)>),
}

/// The best classes for one row of a batch, with the best first.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Ranking {
    /// In a batch, the name of the row's picture.
    pub of: Option<String>,
    pub classes: Vec<Class>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Class {
    pub index: usize,
    /// Its score's position in the whole output, as an explanation takes it.
    pub element: usize,
    pub label: Option<String>,
    pub score: f64,
}

/// A box, whose edges are shares of the picture's width and height, from 0 to 1.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Detection {
    pub left: f64,
    pub top: f64,
    pub right: f64,
    pub bottom: f64,
    pub label: String,
    pub score: Option<f64>,
}

/// The positions of the scores, from the greatest score down.
pub fn ranked(scores: &[f64]) -> Vec<usize> {
    let mut order: Vec<usize> = (0..scores.len()).collect();
    order.sort_by(|&a, &b| scores[b].total_cmp(&scores[a]));
    order
}

impl Reading {
    /// Chooses the form by the tensor's shape, its values and its name.
    pub(crate) fn of(model: &Model, name: &str, tensor: &Tensor, labels: &[String]) -> Result<Self> {
        let is_vector = tensor.shape().iter().filter(|&&size| size != 1).count() == 1;
        if is_vector && tensor.count() > 0 {
            let values = tensor.to_floats();
            if tensor.dtype().is_float()
                && let Some(classes) = Self::classes(name, &values, labels)
            {
                return Ok(classes);
            }
            if values.len() > SHORT {
                return Ok(Self::plot(&values));
            }
        }
        let is_picture = |planes: &Planes| {
            planes.height.min(planes.width) >= LEAST_PICTURE_SIDE && (tensor.shape().len() == 4 || planes.channels <= 3)
        };
        let Some(planes) = Planes::of(model, tensor).filter(is_picture) else {
            return Ok(Self::Table(View::values(tensor, 0)?.entries.into_iter().take(SHORT).collect()));
        };
        Ok(match planes.channels {
            3 => Self::Picture { url: planes.painted(planes.colours())?, caption: "As a picture".into() },
            1 if tensor.dtype().is_float() => {
                Self::Picture { url: planes.map(0)?, caption: "From least to greatest".into() }
            }
            _ => Self::Picture { url: planes.mask()?, caption: "Each pixel's class".into() },
        })
    }

    /// A vector holds classes if the labels fit it, if it adds up to 1, or if its name says so.
    fn classes(name: &str, scores: &[f64], labels: &[String]) -> Option<Self> {
        // Models often have one more class than their labels, for the background.
        let first_labelled = scores.len().checked_sub(labels.len()).filter(|&unlabelled| unlabelled <= 1);
        let total: f64 = scores.iter().sum();
        let are_probabilities = scores.iter().all(|&score| score >= 0.0) && (total - 1.0).abs() < PROBABILITY_SLACK;
        let name = name.to_lowercase();
        let is_named_so = CLASS_WORDS.iter().any(|word| name.contains(word));
        if first_labelled.is_none() && !are_probabilities && !is_named_so {
            return None;
        }
        let label_of = |class: usize| labels.get(class.checked_sub(first_labelled?)?).cloned();
        let best = ranked(scores).into_iter().take(CLASSES_SHOWN);
        let classes = best.map(|index| Class { index, element: index, label: label_of(index), score: scores[index] });
        Some(Self::Classes(vec![Ranking { of: None, classes: classes.collect() }]))
    }

    pub(crate) fn plot(values: &[f64]) -> Self {
        let stretch = values.len().div_ceil(PLOT_POINTS).max(1);
        Self::Plot(values.chunks(stretch).map(finite_bounds).collect())
    }
}

/// The least and the greatest finite value, or zeros if there is none.
fn finite_bounds(values: &[f64]) -> [f64; 2] {
    let mut finite = values.iter().copied().filter(|value| value.is_finite());
    let Some(first) = finite.next() else { return [0.0, 0.0] };
    finite.fold([first, first], |[least, greatest], value| [least.min(value), greatest.max(value)])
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
    /// The list of maps begins at the channel `first_map`, and that of values at the element `first_value`.
    pub(crate) fn of(model: &Model, name: &str, tensor: &Tensor, first_map: usize, first_value: usize) -> Result<Self> {
        let mut maps = Listing { entries: vec![], start: first_map, total: 0 };
        if let Some(planes) = Planes::of(model, tensor) {
            maps.total = planes.channels;
            for channel in (first_map..planes.channels).take(MAPS_SHOWN) {
                maps.entries.push(planes.map(channel)?);
            }
        }
        Ok(Self {
            name: name.into(),
            type_text: tensor.ty().to_string(),
            statistics: Weight::of(tensor),
            maps,
            values: View::values(tensor, first_value)?,
        })
    }
}
