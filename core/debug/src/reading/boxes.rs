//! What detectors have in common: boxes in a picture, of which the best are shown.

use serde::{Deserialize, Serialize};
use tensorlathe_data::PictureLayout;
use tensorlathe_ir::Tensor;

/// A box with a lower score is not shown. This and the overlap are Ultralytics' defaults for a prediction.
pub const LEAST_SCORE: f64 = 0.25;
/// Of two candidates of one class whose intersection over union exceeds this, only the better is kept.
const MOST_OVERLAP: f64 = 0.45;
pub const BOXES_SHOWN: usize = 50;
/// Shares of a picture may lie outside it, but coordinates greater than this are pixels.
const GREATEST_SHARE: f64 = 3.0;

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

/// A box as a model gives it.
pub struct Candidate {
    /// Left, top, right and bottom, in pixels or as shares.
    pub edges: [f64; 4],
    pub label: String,
    pub score: f64,
}

/// A detector's outputs, decoded.
pub struct Found {
    /// The position of the output that holds the boxes.
    pub output: usize,
    /// Those that reach [`LEAST_SCORE`].
    pub candidates: Vec<Candidate>,
    /// How the outputs were understood, as words that follow "read as".
    pub convention: &'static str,
}

/// The picture that a detector was given.
#[derive(Clone, Copy)]
pub struct Frame {
    pub height: usize,
    pub width: usize,
    pub are_channels_last: bool,
}

impl Frame {
    pub fn of(picture: &Tensor) -> Option<Self> {
        let PictureLayout { height, width, are_channels_last, .. } = PictureLayout::of(&picture.ty()).ok()?;
        Some(Self { height: height? as usize, width: width? as usize, are_channels_last })
    }
}

impl Candidate {
    pub fn centred([x, y, width, height]: [f64; 4], label: String, score: f64) -> Self {
        Self { edges: [x - width / 2.0, y - height / 2.0, x + width / 2.0, y + height / 2.0], label, score }
    }

    pub fn is_box(&self) -> bool {
        let [left, top, right, bottom] = self.edges;
        left <= right && top <= bottom
    }

    fn intersection_over_union(&self, other: &Self) -> f64 {
        let area = |[left, top, right, bottom]: [f64; 4]| (right - left).max(0.0) * (bottom - top).max(0.0);
        let inner = |at: usize| if at < 2 { f64::max } else { f64::min }(self.edges[at], other.edges[at]);
        let intersection = area(std::array::from_fn(inner));
        intersection / (area(self.edges) + area(other.edges) - intersection)
    }
}

fn best_first(mut candidates: Vec<Candidate>) -> Vec<Candidate> {
    candidates.sort_by(|a, b| b.score.total_cmp(&a.score));
    candidates
}

/// Non-maximum suppression within each class. It stops once it has more boxes than are shown.
pub fn suppressed(candidates: Vec<Candidate>) -> Vec<Candidate> {
    let mut kept: Vec<Candidate> = Vec::new();
    for candidate in best_first(candidates) {
        let covers = |better: &Candidate| {
            better.label == candidate.label && better.intersection_over_union(&candidate) > MOST_OVERLAP
        };
        if kept.len() <= BOXES_SHOWN && !kept.iter().any(covers) {
            kept.push(candidate);
        }
    }
    kept
}

impl Found {
    /// The best boxes, cut to the picture, and a caption for them.
    pub fn shown(self, frame: Frame) -> (Vec<Detection>, String) {
        let count = match self.candidates.len() {
            0 => "No box".into(),
            1 => "1 box".into(),
            count if count > BOXES_SHOWN => format!("The best {BOXES_SHOWN} boxes"),
            count => format!("{count} boxes"),
        };
        let caption = format!("{count} with a score of at least {LEAST_SCORE}, read as {}", self.convention);

        let are_pixels = self.candidates.iter().flat_map(|candidate| candidate.edges).any(|edge| edge > GREATEST_SHARE);
        let sides = if are_pixels { [frame.width as f64, frame.height as f64] } else { [1.0, 1.0] };
        let detection = |Candidate { edges, label, score }: Candidate| {
            let [left, top, right, bottom] = std::array::from_fn(|at| (edges[at] / sides[at % 2]).clamp(0.0, 1.0));
            Detection { left, top, right, bottom, label, score: Some(score) }
        };
        (best_first(self.candidates).into_iter().take(BOXES_SHOWN).map(detection).collect(), caption)
    }
}

pub fn is_score(value: f64) -> bool {
    (0.0..=1.0).contains(&value)
}

pub fn is_class(value: f64) -> bool {
    value >= -1.0 && value.fract() == 0.0
}
