//! Tells which outputs a model's labels are for: a classifier's scores, or the classes of a detector's boxes.

use tensorlathe_format::Conversion;
use tensorlathe_format::source::Port;
use tensorlathe_ir::{DType, Dim, Result};

use crate::custom::DETECTION;

const CLASS_WORDS: [&str; 3] = ["class", "label", "categor"];
const SCORE_WORDS: [&str; 2] = ["score", "conf"];

/// What the labels name. Outputs go by position.
#[derive(Clone, Copy)]
pub enum Labelled {
    /// An output that has a score for each.
    Scores(usize),
    /// The boxes, their classes, their scores and their count.
    Detections([usize; 4]),
    /// No output, as in a detector that leaves it to the app to decode its boxes.
    Nothing,
}

pub fn labelled_outputs(conversion: &Conversion) -> Result<Labelled> {
    if let Some(outputs) = of_detection_op(conversion) {
        return Ok(Labelled::Detections(outputs));
    }
    if let Some(outputs) = like_detections(conversion)? {
        return Ok(Labelled::Detections(outputs));
    }
    let count = conversion.app.labels.len();
    let shapes = output_shapes(conversion);
    let has_count = |dim: &Dim| dim.is(count as i64);
    // A map of classes may have them before its height and width.
    let has_one_for_each = |dims: &&[Dim]| dims.last().is_some_and(has_count) || dims.len() == 4 && has_count(&dims[1]);
    if let Some(position) = shapes.iter().position(has_one_for_each) {
        return Ok(Labelled::Scores(position));
    }
    for (port, dims) in conversion.lowered.outputs.iter().zip(shapes) {
        if let [classes] | [_, classes] = dims
            && let Some(classes @ 2..) = classes.known()
        {
            return Err(bad_option!(
                "there are {count} labels, and the output \"{}\" has {classes} classes",
                port.name
            ));
        }
    }
    conversion.pipeline.warn("no output has a score for each label, so the labels are stored, and tied to no output");
    Ok(Labelled::Nothing)
}

fn output_shapes<'a>(Conversion { lowered, .. }: &Conversion<'a>) -> Vec<&'a [Dim]> {
    lowered.outputs.iter().map(|port| lowered.values[port.value.0].dims.as_deref().unwrap_or_default()).collect()
}

/// The outputs, if they are those of TFLite's op for detectors.
fn of_detection_op(Conversion { source, lowered, app, pipeline, .. }: &Conversion) -> Option<[usize; 4]> {
    let node = source.graph.nodes.iter().find(|node| node.op == DETECTION)?;
    let positions = node.outputs.iter().map(|&value| lowered.outputs.iter().position(|port| port.value == value));
    let positions = positions.collect::<Option<Vec<_>>>()?.try_into().ok()?;
    let classes = node.attr("num_classes")?.as_int()?;
    let labels = app.labels.len();
    if classes != labels as i64 {
        pipeline.warn(format!(
            "there are {labels} labels for the detector's {classes} classes; the first label names class 0, which is \
             not the background"
        ));
    }
    Some(positions)
}

/// The outputs, if they have the shapes that that op gives.
fn like_detections(conversion: &Conversion) -> Result<Option<[usize; 4]>> {
    let Conversion { lowered, pipeline, .. } = conversion;
    let shapes = output_shapes(conversion);
    let of_rank = |rank: usize| Vec::from_iter((0..shapes.len()).filter(|&position| shapes[position].len() == rank));
    let (&[boxes], &[first, second], &[count], 4) = (&of_rank(3)[..], &of_rank(2)[..], &of_rank(1)[..], shapes.len())
    else {
        return Ok(None);
    };
    if !shapes[boxes][2].is(4) || shapes[first][1] != shapes[boxes][1] || shapes[second][1] != shapes[boxes][1] {
        return Ok(None);
    }
    let is_named = |position: usize, words: &[&str]| {
        let name = lowered.outputs[position].name.to_ascii_lowercase();
        words.iter().any(|word| name.contains(word))
    };
    // A name such as "class_scores" has both words.
    let is_scores = |position: usize, other: usize| {
        !is_named(other, &SCORE_WORDS)
            && (is_named(position, &SCORE_WORDS) || is_named(other, &CLASS_WORDS) && !is_named(position, &CLASS_WORDS))
    };
    let [classes, scores] = if is_scores(first, second) { [second, first] } else { [first, second] };
    let name = |position: usize| &lowered.outputs[position].name;
    ensure_option!(
        is_scores(scores, classes),
        "the names do not tell which of \"{}\" and \"{}\" holds the detector's classes; rename that to \"classes\"",
        name(first),
        name(second)
    );
    pipeline.warn(format!(
        "the metadata says that \"{}\" holds each box's top, left, bottom and right as shares of the picture, and that \
         0 in \"{}\" stands for the first label",
        name(boxes),
        name(classes)
    ));
    let is_float = |port: &Port| lowered.values[port.value.0].dtype == Some(DType::F32);
    if !lowered.outputs.iter().all(is_float) {
        pipeline.warn("MediaPipe takes only a detector whose outputs are all float32");
    }
    Ok(Some([boxes, classes, scores, count]))
}
