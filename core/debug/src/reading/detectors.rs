//! Reads the boxes of detectors that end with their own suppression, and give boxes, scores and classes apart.
//!
//! These are TFLite's `TFLite_Detection_PostProcess`, TensorFlow's object detection API, torchvision and MMDeploy.

use tensorlathe_ir::Tensor;

use super::boxes::{Candidate, Found, Frame, LEAST_SCORE, is_class, is_score};
use super::scene::{Setting, label_or_number};

/// The object detection API also gives its candidates before suppression, and other figures for each box.
const UNUSED_WORDS: [&str; 3] = ["raw_", "anchor", "multiclass"];
const CLASS_WORDS: [&str; 2] = ["class", "label"];
/// Where a model's constants are quantized, the numbers of its classes miss whole ones by up to this.
const CLASS_SLACK: f64 = 0.1;

/// One of a row's outputs.
struct Output<'a> {
    position: usize,
    /// In lower case.
    name: String,
    tensor: &'a Tensor,
}

impl Output<'_> {
    fn is_named(&self, words: &[&str]) -> bool {
        words.iter().any(|word| self.name.contains(word))
    }

    /// The number of boxes, and of the numbers for each: the corners, and maybe a score.
    fn as_boxes(&self) -> Option<(usize, usize)> {
        let (&[1, count, width] | &[count, width]) = self.tensor.shape() else { return None };
        let has_scores = width == 5 && self.is_named(&["dets", "box"]);
        (self.tensor.dtype().is_float() && (width == 4 || has_scores)).then_some((count, width))
    }

    fn has_one_for_each_of(&self, count: usize) -> bool {
        matches!(*self.tensor.shape(), [length] | [1, length] | [1, length, 1] if length == count)
    }

    fn all(&self, holds: fn(f64) -> bool) -> bool {
        self.tensor.to_floats().into_iter().all(holds)
    }
}

/// How a family of detectors orders its coordinates and numbers its classes.
struct Convention {
    is_y_first: bool,
    /// The number of the first kind of object, if the family fixes it.
    first_class: Option<usize>,
    words: &'static str,
}

impl Convention {
    fn of(boxes: &Output, has_count: bool, vectors: usize, frame: Frame) -> Self {
        // Besides its score and its class, the API gives each box's anchor.
        let is_of_api = boxes.is_named(&["detection_boxes"]) || has_count && vectors == 3;
        let is_y_first = is_of_api || has_count && !boxes.is_named(&["det_boxes"]) || frame.are_channels_last;
        let words = if is_y_first { "top, left, bottom and right" } else { "left, top, right and bottom" };
        let first_class = if is_of_api { Some(1) } else { has_count.then_some(0) };
        Self { is_y_first, first_class, words }
    }
}

/// The boxes among one row's outputs. An output that has no row is `None`.
pub fn found(setting: &Setting, outputs: &[(&str, Option<Tensor>)], frame: Frame) -> Option<Found> {
    let output = |position: usize| {
        let (name, tensor) = &outputs[position];
        Some(Output { position, name: name.to_lowercase(), tensor: tensor.as_ref()? })
    };
    let outputs: Vec<Output> = (0..outputs.len()).filter_map(output).filter(|it| !it.is_named(&UNUSED_WORDS)).collect();
    outputs.iter().find_map(|boxes| found_in(setting, boxes, &outputs, frame))
}

fn found_in(setting: &Setting, boxes: &Output, outputs: &[Output], frame: Frame) -> Option<Found> {
    let (count, width) = boxes.as_boxes()?;
    let coordinates = boxes.tensor.to_floats();
    let is_count =
        |output: &&Output| output.tensor.count() == 1 && output.tensor.shape().len() <= 1 && output.all(is_class);
    let is_vector = |output: &&Output| output.position != boxes.position && output.has_one_for_each_of(count);
    let valid = outputs.iter().filter(is_count).find(|output| output.is_named(&["num"]) || !is_vector(output));
    let is_valid = |output: &Output| valid.is_some_and(|valid| valid.position == output.position);
    let vectors: Vec<&Output> = outputs.iter().filter(is_vector).filter(|output| !is_valid(output)).collect();

    let scores = if width == 5 { None } else { Some(scores_among(&vectors)?) };
    let is_scores = |output: &Output| scores.is_some_and(|scores| scores.position == output.position);
    let classes = classes_among(vectors.iter().copied().filter(|output| !is_scores(output)).collect());
    let scores = match scores {
        Some(scores) => scores.tensor.to_floats(),
        None => coordinates.iter().copied().skip(4).step_by(5).collect(),
    };
    // A box and a score alone are also what a classifier with a second head gives.
    if classes.is_none() && valid.is_none() && !boxes.is_named(&["box", "dets"]) {
        return None;
    }

    let convention = Convention::of(boxes, valid.is_some(), vectors.len(), frame);
    let labels = setting.labels();
    let classes = classes.map(|classes| classes.tensor.to_floats());
    let candidate = |index: usize| {
        let order = if convention.is_y_first { [1, 0, 3, 2] } else { [0, 1, 2, 3] };
        let class = classes.as_ref().map(|classes| classes[index].round() as usize);
        let label = class.map(|class| label_or_number(labels.of_object(class, convention.first_class), class));
        Candidate {
            edges: order.map(|at| coordinates[index * width + at]),
            label: label.unwrap_or_else(|| "object".into()),
            score: scores[index],
        }
    };
    let count = valid.map_or(count, |valid| count.min(valid.tensor.to_floats()[0] as usize));
    let candidates: Vec<Candidate> = (0..count).filter(|&index| scores[index] >= LEAST_SCORE).map(candidate).collect();
    // Centres with sizes, and offsets from anchors, give themselves away as boxes that end before they start.
    candidates.iter().all(Candidate::is_box).then_some(Found {
        output: boxes.position,
        candidates,
        convention: convention.words,
    })
}

/// Converters drop the outputs' names and change their order. The scores are then told by being fractions.
fn scores_among<'a>(vectors: &[&'a Output<'a>]) -> Option<&'a Output<'a>> {
    let is_possible = |output: &&Output| output.tensor.dtype().is_float() && output.all(is_score);
    let possible = || vectors.iter().copied().filter(is_possible).filter(|output| !output.is_named(&CLASS_WORDS));
    let named = possible().find(|output| output.is_named(&["score"]));
    named.or_else(|| possible().find(|output| !output.all(is_class))).or_else(|| possible().next_back())
}

/// Without names, the classes are the whole numbers that stay lowest. The others are those of anchors.
fn classes_among<'a>(mut vectors: Vec<&'a Output<'a>>) -> Option<&'a Output<'a>> {
    vectors.retain(|output| output.all(|value| (value - value.round()).abs() < CLASS_SLACK));
    let named = vectors.iter().find(|output| output.is_named(&CLASS_WORDS));
    named
        .or_else(|| vectors.iter().min_by_key(|output| output.tensor.to_floats().iter().map(|&x| x as i64).max()))
        .copied()
}
