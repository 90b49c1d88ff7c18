//! Reads the one output in which a YOLO gives its boxes, scores and classes together.
//!
//! A raw output has a candidate for each cell of a few grids over the picture. That count tells it from other tensors.

use tensorlathe_ir::Tensor;

use super::boxes::{Candidate, Found, Frame, LEAST_SCORE, is_class, is_score, suppressed};
use super::classes::ranked;
use super::scene::{Setting, label_or_number};

/// The sides of the cells of each grid, in pixels: for the usual models, for large pictures, for small objects, and for
/// the tiny models.
const STRIDES: [&[usize]; 4] = [&[8, 16, 32], &[8, 16, 32, 64], &[4, 8, 16, 32], &[16, 32]];
/// YOLOv5 and YOLOv7 have this many candidates in a cell.
const ANCHORS: usize = 3;
/// A result after suppression has four edges, a score and a class.
const RESULT_WIDTH: usize = 6;

/// The boxes in the first of a row's outputs that has any of YOLO's layouts.
pub fn found(setting: &Setting, outputs: &[(&str, Option<Tensor>)], frame: Frame) -> Option<Found> {
    outputs.iter().enumerate().find_map(|(output, (name, tensor))| {
        let tensor = tensor.as_ref().filter(|tensor| tensor.dtype().is_float())?;
        let &[1, rows, columns] = tensor.shape() else { return None };
        let is_cell_count = |count: usize| STRIDES.iter().any(|strides| cells(frame, strides) == count);
        let values = tensor.to_floats();
        let (candidates, convention) = if rows > 4 && is_cell_count(columns) {
            let grid = Grid { at: &|row, field| values[field * columns + row], rows: columns, fields: rows };
            (grid.candidates(setting, name, false)?, "YOLOv8's centres and sizes, after non-maximum suppression")
        } else if columns > 5 && rows.is_multiple_of(ANCHORS) && is_cell_count(rows / ANCHORS) {
            let grid = Grid { at: &|row, field| values[row * columns + field], rows, fields: columns };
            (grid.candidates(setting, name, true)?, "YOLOv5's centres and sizes, after non-maximum suppression")
        } else if columns == RESULT_WIDTH && rows > 1 {
            (results(setting, &values)?, "left, top, right, bottom, score and class")
        } else {
            return None;
        };
        Some(Found { output, candidates, convention })
    })
}

fn cells(frame: Frame, strides: &[usize]) -> usize {
    strides.iter().map(|&stride| frame.height.div_ceil(stride) * frame.width.div_ceil(stride)).sum()
}

/// Candidates, each with a centre, a size, maybe an objectness, and a score for each class.
struct Grid<'a> {
    /// A field of a candidate.
    at: &'a dyn Fn(usize, usize) -> f64,
    rows: usize,
    fields: usize,
}

impl Grid<'_> {
    /// It is `None` if the numbers cannot be sizes and scores, as when they are still to be decoded.
    fn candidates(&self, setting: &Setting, name: &str, has_objectness: bool) -> Option<Vec<Candidate>> {
        let at = self.at;
        let first_class = 4 + usize::from(has_objectness);
        let are_scores_up_to = |end: usize| (0..self.rows).all(|row| (4..end).all(|field| is_score(at(row, field))));
        // Models of masks and poses have further fields, and only the labels tell where those start.
        let labelled_end = (first_class + setting.label_count()).min(self.fields);
        let end = [self.fields, labelled_end].into_iter().find(|&end| end > first_class && are_scores_up_to(end))?;
        if (0..self.rows).any(|row| at(row, 2) < 0.0 || at(row, 3) < 0.0) {
            return None;
        }

        let names = setting.class_names(name, end - first_class);
        let mut candidates = Vec::new();
        for row in 0..self.rows {
            let objectness = if has_objectness { at(row, 4) } else { 1.0 };
            let scores: Vec<f64> = (first_class..end).map(|field| objectness * at(row, field)).collect();
            if scores.iter().any(|&score| score >= LEAST_SCORE) {
                let class = ranked(&scores)[0];
                let label = label_or_number(names.get(class), class);
                candidates.push(Candidate::centred(std::array::from_fn(|field| at(row, field)), label, scores[class]));
            }
        }
        Some(suppressed(candidates))
    }
}

/// The boxes of YOLOv10, and of the models that are exported with their suppression.
fn results(setting: &Setting, values: &[f64]) -> Option<Vec<Candidate>> {
    let (rows, _) = values.as_chunks::<RESULT_WIDTH>();
    let is_result = |&[left, top, right, bottom, score, class]: &[f64; RESULT_WIDTH]| {
        is_score(score) && is_class(class) && (score < LEAST_SCORE || left <= right && top <= bottom)
    };
    if !rows.iter().all(is_result) {
        return None;
    }
    let labels = setting.labels();
    let candidate = |&[left, top, right, bottom, score, class]: &[f64; RESULT_WIDTH]| {
        let label = label_or_number(labels.of_object(class as usize, Some(0)), class as usize);
        Candidate { edges: [left, top, right, bottom], label, score }
    };
    Some(rows.iter().map(candidate).filter(|candidate| candidate.score >= LEAST_SCORE).collect())
}
