//! The custom ops that standard ones can express: their options, and their lowering.

use tensorlathe_format::lower::{Cx, MultiRule};
use tensorlathe_format::source::{Attr, Attrs};
use tensorlathe_ir::prim::{Reduction, Unary};
use tensorlathe_ir::{DType, Dim, Result, ValueId};

use crate::schema::ACTIVATION;

pub const RULES: &[(&str, MultiRule)] = &[
    ("custom.Convolution2DTransposeBias", |c| Ok(vec![transposed_conv(c)?])),
    ("custom.TFLite_Detection_PostProcess", detect),
];

/// MediaPipe's options are the bytes of a C struct. Most other ops' are a FlexBuffers map.
pub fn options(op: &str, bytes: &[u8]) -> Attrs {
    if let ("custom.Convolution2DTransposeBias", &[padding, width, height, ..]) =
        (op, &bytemuck::pod_collect_to_vec::<u8, i32>(bytes)[..])
    {
        let attrs = [
            ("padding", if padding == 1 { "SAME" } else { "VALID" }.into()),
            ("stride_w", Attr::Int(width.into())),
            ("stride_h", Attr::Int(height.into())),
        ];
        return attrs
            .into_iter()
            .chain([(ACTIVATION, "NONE".into())])
            .map(|(name, attr)| (name.to_string(), attr))
            .collect();
    }
    let Ok(map) = flexbuffers::Reader::get_root(bytes).and_then(|root| root.get_map()) else { return vec![] };
    let scalar = |value: flexbuffers::Reader<&[u8]>| {
        let number = || value.get_i64().map(Attr::Int).or(value.get_u64().map(|n| Attr::Int(n as i64)));
        value.get_bool().map(Attr::Bool).or(value.get_f64().map(|x| Attr::Float(x as f32))).or(number()).ok()
    };
    map.iter_keys()
        .zip(map.iter_values())
        .take(64)
        .filter_map(|(key, value)| Some((key.to_string(), scalar(value)?)))
        .collect()
}

fn transposed_conv(c: &Cx) -> Result<ValueId> {
    let filter = c.transpose(c.arg(1)?, &[1, 2, 3, 0])?;
    let dims = c.dims(c.x()?);
    let window = crate::lower::window(c, c.kernel_of(filter)?)?;
    window.validate(dims.len().saturating_sub(2))?;
    let size = |axis: usize| {
        let length = &dims[1 + axis];
        let stride = window.strides[axis];
        let kernel = window.kernel[axis];
        // For SAME padding, MediaPipe takes off what a convolution of the input would add.
        let cropped = (Dim::from(kernel - 1) - (length - 1) + (length - 1) / stride * stride).greatest(0);
        (length - 1) * stride + kernel - if c.text("padding", "") == Ok("SAME") { cropped } else { Dim::ZERO }
    };
    let sizes = vec![size(0), size(1)];
    c.emit(tensorlathe_tensorflow_ops::common::tensors::conv_transpose(window, sizes)?, &[c.x()?, filter, c.arg(2)?])
}

/// Decodes boxes against their anchors, and keeps the best. Gives boxes, classes, scores and their count.
fn detect(c: &Cx) -> Result<Vec<ValueId>> {
    let codes = c.squeeze(c.x()?, &[0])?;
    let all = c.squeeze(c.arg(1)?, &[0])?;
    let codes = c.unstack(c.narrow(codes, 1, 0, 4)?, 1, 4)?;
    let anchors = c.unstack(c.arg(2)?, 1, 4)?;
    let code = |at: usize| c.div(codes[at], c.float(["y_scale", "x_scale", "h_scale", "w_scale"][at], 1.0)?);
    let centre = |at: usize| c.add(c.mul(code(at)?, anchors[at + 2])?, anchors[at]);
    let half = |at: usize| c.mul(c.mul(c.unary(Unary::Exp, code(at + 2)?)?, 0.5)?, anchors[at + 2]);
    let boxes = c.stack(
        &[
            c.sub(centre(0)?, half(0)?)?,
            c.sub(centre(1)?, half(1)?)?,
            c.add(centre(0)?, half(0)?)?,
            c.add(centre(1)?, half(1)?)?,
        ],
        1,
    )?;

    // Any columns before the classes' are the background's.
    let classes = c.required_int("num_classes")?;
    let most = Dim::from(c.required_int("max_detections")?);
    let scores = c.narrow(all, 1, &c.dims(all)[c.axis(all, 1)?] - classes, classes)?;
    let least = c.scalar(DType::F32, (c.float("nms_score_threshold", 0.0)? as f32).next_down().into())?;
    let overlap = c.scalar(DType::F32, c.float("nms_iou_threshold", 0.5)?)?;
    let each = c.int("max_classes_per_detection", 1)?;
    ensure!(each > 0, "it gives {each} classes for each box");
    let found = if c.flag("use_regular_nms")? {
        let operands = [c.unsqueeze(boxes, &[0])?, c.transpose(scores, &[1, 0])?, overlap, least];
        let [boxes, scores, labels, count] =
            c.suppress_classes(operands, &c.int("detections_per_class", 100)?.into(), &most)?;
        [boxes, labels, scores, count]
    } else {
        let kept =
            c.suppress([boxes, c.reduce(Reduction::Max, scores, &[1], false)?, overlap], Some(least), most.clone())?;
        let [best, labels] = c.top_k(scores, each.min(classes).into(), 1, true)?;
        let boxes = c.broadcast_to(c.unsqueeze(boxes, &[1])?, [c.dims(best), vec![4.into()]].concat())?;
        let listed = |x| {
            let rows = c.gather(c.fit(x, 1, &each.into())?, kept, 0, 0)?;
            c.reshape(rows, [vec![&c.dims(kept)[0] * each], c.dims(rows).split_off(2)].concat())
        };
        [listed(boxes)?, listed(c.cast(labels, DType::F32)?)?, listed(best)?, c.float_size(&c.dims(kept)[0])?]
    };
    let padded = |x| if c.rank(x) == 0 { c.cast(x, DType::F32) } else { c.fit(x, 0, &(&most * each)) };
    found.into_iter().map(|x| c.unsqueeze(padded(x)?, &[0])).collect()
}
