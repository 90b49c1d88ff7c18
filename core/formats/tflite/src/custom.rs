//! The custom ops that standard ones can express: their options, and their lowering.

use tensorlathe_format::lower::{Cx, MultiRule};
use tensorlathe_format::source::{Attr, Attrs, Node};
use tensorlathe_ir::prim::{Reduction, Unary};
use tensorlathe_ir::{DType, Dim, Result, ValueId};
use tensorlathe_tensorflow_ops::common::tensors::conv_transpose;

use crate::lower::window;
use crate::schema::ACTIVATION;

/// The op that ends a detector, and gives its best boxes.
pub const DETECTION: &str = "custom.TFLite_Detection_PostProcess";
/// MediaPipe's transposed convolution with a bias.
const TRANSPOSED_CONV: &str = "custom.Convolution2DTransposeBias";
/// The code of `SAME` padding in that op's options.
const SAME_PADDING: i32 = 1;
/// How many entries of an op's map of options are read.
const MOST_OPTIONS: usize = 64;
/// A text or a list among them is shown up to this length.
const MOST_SHOWN: usize = 1000;

pub const RULES: &[(&str, MultiRule)] =
    &[(TRANSPOSED_CONV, |c| Ok(vec![transposed_conv(c)?])), (DETECTION, detection_post_process)];

/// Reads a custom op's options. MediaPipe's are the bytes of a C struct, and most other ops' are a FlexBuffers map.
pub fn options(op: &str, bytes: &[u8]) -> Attrs {
    if op == TRANSPOSED_CONV
        && let [padding, stride_w, stride_h, ..] = bytemuck::pod_collect_to_vec::<u8, i32>(bytes)[..]
    {
        return vec![
            ("padding".into(), if padding == SAME_PADDING { "SAME" } else { "VALID" }.into()),
            ("stride_w".into(), Attr::Int(stride_w.into())),
            ("stride_h".into(), Attr::Int(stride_h.into())),
            (ACTIVATION.into(), "NONE".into()),
        ];
    }
    let Ok(map) = flexbuffers::Reader::get_root(bytes).and_then(|root| root.get_map()) else { return vec![] };
    let entries = map.iter_keys().zip(map.iter_values()).take(MOST_OPTIONS);
    entries.filter_map(|(key, value)| Some((key.to_string(), scalar_option(&value)?))).collect()
}

/// The options of a custom op that [`options`] has left out of `node`: texts and lists, or else the bare bytes.
#[inline(never)]
pub fn remarks(node: &Node, bytes: &[u8]) -> Attrs {
    let Ok(map) = flexbuffers::Reader::get_root(bytes).and_then(|root| root.get_map()) else {
        let numbers: Vec<i64> = bytes.iter().take(MOST_SHOWN).map(|&byte| byte.into()).collect();
        return if bytes.is_empty() || !node.attrs.is_empty() {
            vec![]
        } else {
            vec![("custom".into(), numbers.into())]
        };
    };
    let shown = |value: flexbuffers::Reader<&[u8]>| match value.get_vector() {
        // The library trusts a length, and may overflow with one that is damaged.
        _ if value.length() > bytes.len().min(MOST_SHOWN) => None,
        Ok(items) => Some(Attr::List(items.iter().filter_map(|item| scalar_option(&item)).collect())),
        Err(_) => value.get_str().ok().map(Attr::from),
    };
    let entries = map.iter_keys().zip(map.iter_values()).take(MOST_OPTIONS);
    let left_out = entries.filter(|(key, _)| node.attr(key).is_none());
    left_out.filter_map(|(key, value)| Some((key.to_string(), shown(value)?))).collect()
}

fn scalar_option(value: &flexbuffers::Reader<&[u8]>) -> Option<Attr> {
    if let Ok(flag) = value.get_bool() {
        Some(Attr::Bool(flag))
    } else if let Ok(float) = value.get_f64() {
        Some(Attr::Float(float as f32))
    } else if let Ok(signed) = value.get_i64() {
        Some(Attr::Int(signed))
    } else {
        value.get_u64().ok().map(|unsigned| Attr::Int(unsigned as i64))
    }
}

fn transposed_conv(c: &Cx) -> Result<ValueId> {
    let filter = c.transpose(c.arg(1)?, &[1, 2, 3, 0])?;
    let dims = c.dims(c.x()?);
    let window = window(c, c.kernel_of(filter)?)?;
    window.validate(dims.len().saturating_sub(2))?;
    let output_size = |axis: usize| {
        let length = &dims[1 + axis];
        let stride = window.strides[axis];
        let kernel = window.kernel[axis];
        // For SAME padding, MediaPipe takes off what a convolution of the input would add.
        let cropped = (Dim::from(kernel - 1) - (length - 1) + (length - 1) / stride * stride).greatest(0);
        (length - 1) * stride + kernel - if c.text("padding", "") == Ok("SAME") { cropped } else { Dim::ZERO }
    };
    let sizes = vec![output_size(0), output_size(1)];
    c.emit(conv_transpose(window, sizes)?, &[c.x()?, filter, c.arg(2)?])
}

/// Decodes boxes against their anchors, and keeps the best. Gives boxes, classes, scores and their count.
fn detection_post_process(c: &Cx) -> Result<Vec<ValueId>> {
    let encoded_boxes = c.squeeze(c.x()?, &[0])?;
    let score_columns = c.squeeze(c.arg(1)?, &[0])?;
    let boxes = decode_boxes(c, encoded_boxes)?;

    let class_count = c.required_int("num_classes")?;
    let max_detections = Dim::from(c.required_int("max_detections")?);
    // Any columns before the classes' are the background's.
    let first_class = &c.dims(score_columns)[c.axis(score_columns, 1)?] - class_count;
    let scores = c.narrow(score_columns, 1, first_class, class_count)?;
    let score_threshold = c.scalar(DType::F32, (c.float("nms_score_threshold", 0.0)? as f32).next_down().into())?;
    let iou_threshold = c.scalar(DType::F32, c.float("nms_iou_threshold", 0.5)?)?;
    let classes_per_box = c.int("max_classes_per_detection", 1)?;
    ensure!(classes_per_box > 0, "it gives {classes_per_box} classes for each box");

    let detections = if c.flag("use_regular_nms")? {
        // Each class is suppressed separately.
        let operands = [c.unsqueeze(boxes, &[0])?, c.transpose(scores, &[1, 0])?, iou_threshold, score_threshold];
        let per_class = Dim::from(c.int("detections_per_class", 100)?);
        let [boxes, scores, labels, count] = c.suppress_classes(operands, &per_class, &max_detections)?;
        [boxes, labels, scores, count]
    } else {
        // Boxes are suppressed once, by their best score. Each box that is kept is listed with its best classes.
        let box_scores = c.reduce(Reduction::Max, scores, &[1], false)?;
        let kept = c.suppress([boxes, box_scores, iou_threshold], Some(score_threshold), max_detections.clone())?;
        let kept_count = &c.dims(kept)[0];
        let [top_scores, labels] = c.top_k(scores, classes_per_box.min(class_count).into(), 1, true)?;
        let boxes = c.broadcast_to(c.unsqueeze(boxes, &[1])?, [c.dims(top_scores), vec![4.into()]].concat())?;
        let kept_rows = |x| {
            let rows = c.gather(c.fit(x, 1, &classes_per_box.into())?, kept, 0, 0)?;
            c.reshape(rows, [vec![kept_count * classes_per_box], c.dims(rows).split_off(2)].concat())
        };
        [kept_rows(boxes)?, kept_rows(c.cast(labels, DType::F32)?)?, kept_rows(top_scores)?, c.float_size(kept_count)?]
    };

    let output_length = &max_detections * classes_per_box;
    let mut outputs = Vec::new();
    for x in detections {
        let padded = if c.rank(x) == 0 { c.cast(x, DType::F32)? } else { c.fit(x, 0, &output_length)? };
        outputs.push(c.unsqueeze(padded, &[0])?);
    }
    Ok(outputs)
}

/// Gives each box's corners. An encoded box and its anchor are each a centre's y and x, a height and a width.
fn decode_boxes(c: &Cx, encoded_boxes: ValueId) -> Result<ValueId> {
    const SCALES: [&str; 4] = ["y_scale", "x_scale", "h_scale", "w_scale"];
    let columns = c.unstack(c.narrow(encoded_boxes, 1, 0, 4)?, 1, 4)?;
    let anchors = c.unstack(c.arg(2)?, 1, 4)?;
    let unscaled = |column: usize| c.div(columns[column], c.float(SCALES[column], 1.0)?);
    let centre = |axis: usize| c.add(c.mul(unscaled(axis)?, anchors[axis + 2])?, anchors[axis]);
    let half_side = |axis: usize| c.mul(c.mul(c.unary(Unary::Exp, unscaled(axis + 2)?)?, 0.5)?, anchors[axis + 2]);
    let top = c.sub(centre(0)?, half_side(0)?)?;
    let left = c.sub(centre(1)?, half_side(1)?)?;
    let bottom = c.add(centre(0)?, half_side(0)?)?;
    let right = c.add(centre(1)?, half_side(1)?)?;
    c.stack(&[top, left, bottom, right], 1)
}
