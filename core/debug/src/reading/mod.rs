//! Chooses how to show a tensor, by its shape, its values and its name.
//!
//! Each row of a batch is read on its own, as a `scene`. A detector's outputs are read together, by `detectors`,
//! `detr` or `yolo`, as `boxes`. Any other output may be `sound`, `classes`, or one of the `masks` and pictures that
//! `pictures` paints. What is none of those is a plot or a table.

mod boxes;
mod classes;
mod detectors;
mod detr;
mod masks;
pub(crate) mod pictures;
mod scene;
mod sound;
mod yolo;

use serde::{Deserialize, Serialize};
use tensorlathe_core::Model;
use tensorlathe_core::check::input_quantization;
use tensorlathe_cpu::dequantize_tensor;
use tensorlathe_data::PictureLayout;
use tensorlathe_data::images::data_url;
use tensorlathe_ir::{Result, Tensor};
use tensorlathe_view::{Listing, View, Weight};

use crate::feed::batch::{Medium, Sample};
pub use boxes::Detection;
use boxes::Frame;
pub use classes::{Class, Ranking, ranked};
use pictures::Planes;
pub use scene::{Scene, Setting};

const PLOT_POINTS: usize = 300;
/// A vector no longer than this reads best as numbers.
const SHORT: usize = 16;
/// How many feature maps a [`Look`] holds.
pub const MAPS_SHOWN: usize = 16;

/// A tensor in the form that suits it best.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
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

/// Which readings are wanted.
#[derive(Clone, Copy, PartialEq)]
pub enum Detail {
    Classes,
    /// Classes, and boxes without their picture.
    Words,
    All,
}

fn is_vector(tensor: &Tensor) -> bool {
    tensor.count() > 0 && tensor.shape().iter().filter(|&&size| size != 1).count() == 1
}

/// A reading for each output of one row that means more than its numbers.
///
/// `first_elements` says where the row starts in each whole output.
pub fn of_row(
    scene: &Scene,
    outputs: &[(&str, Option<Tensor>)],
    first_elements: &[usize],
    detail: Detail,
) -> Result<Vec<Option<Reading>>> {
    let setting = scene.setting;
    let mut readings = vec![None; outputs.len()];
    let frame = scene.picture.as_ref().and_then(Frame::of);
    let find = |frame| {
        let found = detr::found(setting, outputs).or_else(|| detectors::found(setting, outputs, frame));
        found.or_else(|| yolo::found(setting, outputs, frame))
    };
    let found = frame.and_then(|frame| Some((find(frame)?, frame)));
    // A detector's other outputs are left as numbers. Its scores are a vector, but not one of classes.
    if let Some((found, frame)) = found {
        if detail != Detail::Classes {
            let url = if detail == Detail::All { scene.picture_url()? } else { None };
            let output = found.output;
            let (detections, caption) = found.shown(frame);
            let caption = scene.caption(&caption);
            readings[output] = Some(Reading::Boxes { url: url.unwrap_or_default(), detections, caption });
        }
        return Ok(readings);
    }
    for (position, (name, tensor)) in outputs.iter().enumerate() {
        readings[position] = match tensor {
            Some(strings) if !strings.dtype().is_numeric() => None,
            Some(vector) if is_vector(vector) && scores_boxes(vector, outputs) => None,
            Some(vector) if is_vector(vector) => of_vector(scene, name, vector, first_elements[position], detail)?,
            Some(tensor) if detail == Detail::All => masks::reading(scene, name, tensor)?,
            _ => None,
        };
    }
    Ok(readings)
}

/// Whether a vector has a score for each of the boxes in another output, which are still to be decoded.
fn scores_boxes(vector: &Tensor, outputs: &[(&str, Option<Tensor>)]) -> bool {
    let has_boxes = |other: &Tensor| matches!(*other.shape(), [1, count, 4..=20] if count == vector.count());
    outputs.iter().filter_map(|(_, other)| other.as_ref()).any(has_boxes)
}

fn of_vector(
    scene: &Scene,
    name: &str,
    vector: &Tensor,
    first_element: usize,
    detail: Detail,
) -> Result<Option<Reading>> {
    if vector.count() != scene.setting.label_count() && sound::is_sound(scene, name, vector) {
        return (detail == Detail::All).then(|| sound::reading(scene, vector)).transpose();
    }
    let scores = vector.dtype().is_float().then(|| vector.to_floats());
    let ranking = scores.and_then(|scores| classes::ranking(scene, name, &scores, first_element));
    Ok(ranking.map(|ranking| Reading::Classes(vec![ranking])))
}

/// Adds a row's reading to those of the rows before. The classes of all rows make one reading.
pub fn append(readings: &mut Vec<Reading>, reading: Option<Reading>) {
    match (readings.last_mut(), reading) {
        (Some(Reading::Classes(rankings)), Some(Reading::Classes(more))) => rankings.extend(more),
        (_, reading) => readings.extend(reading),
    }
}

/// The reading of an output whose rows have none.
pub fn of_whole(scene: &Scene, name: &str, tensor: &Tensor) -> Result<Reading> {
    if !tensor.dtype().is_numeric() {
        return Reading::table(tensor);
    }
    if is_vector(tensor) && tensor.count() > SHORT {
        return Ok(Reading::plot(&tensor.to_floats()));
    }
    match masks::reading(scene, name, tensor)? {
        Some(picture) => Ok(picture),
        None => Reading::table(tensor),
    }
}

/// A picture or a sound as the input called `input` gets it. A picture's caption has the range of its numbers.
pub fn preview(model: &Model, input: &str, sample: &Sample) -> Result<Reading> {
    let Sample { name, tensor, medium } = sample;
    let floats = match input_quantization(&model.lowered.graph, input) {
        Some(quantization) => dequantize_tensor(tensor.clone(), &quantization)?,
        None => tensor.clone(),
    };
    Ok(match medium {
        Medium::Picture { copy, .. } => Reading::Picture { url: data_url(copy)?, caption: with_range(name, &floats) },
        Medium::Sound { rate } => {
            let (url, caption) = sound::playable(&floats, *rate, "")?;
            Reading::Sound { url, caption: format!("{name}: {caption}") }
        }
    })
}

/// The first picture in an array from the file `name`, if it has the shape of pictures.
pub fn preview_of_array(model: &Model, array: &Tensor, name: &str) -> Result<Vec<Reading>> {
    let planes = PictureLayout::if_likely(&array.ty()).and_then(|_| Planes::of(model, array));
    let Some(planes) = planes else { return Ok(vec![]) };
    Ok(vec![Reading::Picture { url: planes.painted(planes.colours())?, caption: with_range(name, array) }])
}

fn with_range(name: &str, tensor: &Tensor) -> String {
    // Adding 0 takes the sign off a zero.
    let [least, greatest] = finite_bounds(&tensor.to_floats()).map(|bound| (bound * 100.0).round() / 100.0 + 0.0);
    format!("{name}, from {least} to {greatest}")
}

impl Reading {
    pub(crate) fn table(tensor: &Tensor) -> Result<Self> {
        Ok(Self::Table(View::values(tensor, 0)?.entries.into_iter().take(SHORT).collect()))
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
        if tensor.dtype().is_numeric()
            && let Some(planes) = Planes::of(model, tensor)
        {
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
