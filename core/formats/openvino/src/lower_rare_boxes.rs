//! Lowers OpenVINO's non-maximum suppression, alone and as the last layer of SSD.

use tensorlathe_format::lower::{Cx, MultiRule, Rule, only};
use tensorlathe_ir::prim::{Binary, PadMode, Reduction, Unary};
use tensorlathe_ir::{DType, Dim, Result, ValueId};

use crate::lower_rare_decoding::set_before;
use crate::settings::{as_index_type, ints, is_on, opset, size_value, word};

pub const RULES: &[(&str, Rule)] = &[("DetectionOutput", detection_output)];

pub const MULTI_RULES: &[(&str, MultiRule)] = &[("NonMaxSuppression", suppression)];

/// The columns of a detection: its image, class and score, and the four edges of its box.
const DETECTION_WIDTH: usize = 7;

/// Which boxes survive, for `boxes` of `[images, classes, count, 4]` and their `scores`. At most `most` of a class do.
fn survivors(
    c: &Cx,
    boxes: ValueId,
    scores: ValueId,
    [overlap, least_score]: [ValueId; 2],
    most: &Dim,
) -> Result<ValueId> {
    let [images, classes, count] = &c.dims(scores)[..] else { bail!("its scores must have 3 axes") };
    let rows = images * classes;
    let boxes = c.reshape(boxes, vec![rows.clone(), count.clone(), 4.into()])?;
    let step = |slices: &[ValueId], _: &[ValueId]| {
        let kept = c.suppress([slices[0], slices[1], overlap], Some(least_score), most.clone())?;
        // A last index past the boxes spares runtimes an empty scatter.
        let kept = c.pad(kept, vec![(Dim::ZERO, Dim::ONE)], PadMode::Constant, Some(size_value(c, count)?))?;
        let marks =
            c.scatter_rows(c.filled(DType::I32, 0.0, vec![count + 1])?, kept, c.scalar(DType::I32, 1.0)?, None)?;
        Ok(vec![c.narrow(marks, 0, 0, count)?])
    };
    let marks = c.scan(&[boxes, c.reshape(scores, vec![rows, count.clone()])?], &[], 1, &step)?[0];
    c.equal(c.reshape(marks, c.dims(scores))?, 1.0)
}

/// The best `count` scores of each class in falling order, the positions that they had, and their boxes. The `boxes`
/// are `[images, classes or 1, all, 4]`.
fn best_first(c: &Cx, boxes: ValueId, scores: ValueId, count: Dim) -> Result<[ValueId; 3]> {
    let [best, positions] = c.top_k(scores, count, 2, true)?;
    let boxes = if c.dims(boxes)[1].is(1) {
        c.gather(c.squeeze(boxes, &[1])?, positions, 1, 1)?
    } else {
        c.gather(boxes, positions, 2, 2)?
    };
    Ok([best, positions, boxes])
}

/// The image and the class of each of the `scores`.
fn owners(c: &Cx, scores: ValueId) -> Result<[ValueId; 2]> {
    let dims = c.dims(scores);
    let along = |axis: usize| c.broadcast_to(c.positions_along(&dims[axis], axis, 3)?, dims.clone());
    Ok([along(0)?, along(1)?])
}

/// The two corners of boxes that have these centres and sides.
fn corners(c: &Cx, centres: ValueId, sides: ValueId) -> Result<ValueId> {
    let halves = c.mul(sides, 0.5)?;
    c.concat(&[c.sub(centres, halves)?, c.add(centres, halves)?], -1)
}

/// The first two and the last two numbers of each box.
fn pairs(c: &Cx, boxes: ValueId) -> Result<[ValueId; 2]> {
    let last = c.axis(boxes, -1)?;
    Ok([c.narrow(boxes, last, 0, 2)?, c.narrow(boxes, last, 2, 2)?])
}

/// Gives a row of image, class and box for each survivor, the same with its score last, and their count.
fn suppression(c: &Cx) -> Result<Vec<ValueId>> {
    if opset(c)? < 5 {
        unsupported!("the form that this op had before opset 5 is not supported");
    }
    if c.optional(5).is_some_and(|sigma| c.splat(sigma) != Some(0.0)) {
        unsupported!("soft suppression is not supported");
    }
    let scores = c.arg(1)?;
    let ([_, _, count], 3) = (&c.dims(scores)[..], c.rank(c.x()?)) else {
        bail!("its boxes and scores must have 3 axes")
    };
    let mut boxes = c.x()?;
    if word(c, "box_encoding", "corner")? == "center" {
        let [centres, sides] = pairs(c, boxes)?;
        boxes = corners(c, centres, sides)?;
    }
    let most = if c.optional(2).is_some() { only(c.values_at(2)?)?.greatest(0) } else { Dim::ZERO };
    let threshold = |position| c.optional(position).map_or_else(|| c.scalar(DType::F32, 0.0), Ok);
    let [scores, positions, boxes] = best_first(c, c.unsqueeze(boxes, &[1])?, scores, count.clone())?;
    let is_kept = survivors(c, boxes, scores, [threshold(3)?, threshold(4)?], &most)?;

    let mut kept = c.flatten(c.non_zero(c.flatten(is_kept)?)?)?;
    let total = c.dims(kept).remove(0);
    if is_on(c, "sort_result_descending")? {
        let [_, order] = c.top_k(c.gather(c.flatten(scores)?, kept, 0, 0)?, total.clone(), 0, true)?;
        kept = c.gather(kept, order, 0, 0)?;
    }
    let [images, classes] = owners(c, scores)?;
    let rows_with = |last: ValueId| {
        let column = |x| c.cast(c.gather(c.flatten(x)?, kept, 0, 0)?, c.dtype(last));
        c.stack(&[column(images)?, column(classes)?, column(last)?], 1)
    };
    let typed = |x| as_index_type(c, x, "output_type");
    Ok(vec![typed(rows_with(positions)?)?, rows_with(scores)?, typed(c.sizes(DType::I32, &[1], vec![total])?)?])
}

/// SSD's boxes, `[images, classes or 1, priors, 4]`: the priors, moved by the first input.
fn decoded_boxes(c: &Cx, images: &Dim, count: &Dim, classes: &Dim) -> Result<ValueId> {
    let groups = if is_on(c, "share_location")? { Dim::ONE } else { classes.clone() };
    let mut offsets = c.move_axis(c.reshape(c.x()?, vec![images.clone(), count.clone(), groups, 4.into()])?, 2, 1)?;
    let priors = c.reshape(c.arg(2)?, [&c.dims(c.arg(2)?)[..2], &[count.clone(), 4.into()]].concat())?;
    if !c.flag("variance_encoded_in_target")? {
        offsets = c.mul(offsets, c.narrow(priors, 1, 1, 1)?)?;
    }
    let priors = c.narrow(priors, 1, 0, 1)?;
    let boxes = if word(c, "code_type", "corner")?.ends_with("corner") {
        c.add(priors, offsets)?
    } else {
        let [starts, ends] = pairs(c, priors)?;
        let [shifts, growths] = pairs(c, offsets)?;
        let sides = c.sub(ends, starts)?;
        let centres = c.add(c.mul(shifts, sides)?, c.mul(c.add(starts, ends)?, 0.5)?)?;
        corners(c, centres, c.mul(c.unary(Unary::Exp, growths)?, sides)?)?
    };
    if c.flag("clip_before_nms")? { c.clamp(boxes, 0.0, 1.0) } else { Ok(boxes) }
}

fn detection_output(c: &Cx) -> Result<ValueId> {
    if c.optional(3).is_some() || c.flag("decrease_label_id")? || !c.flag("normalized")? {
        unsupported!("refined anchors, decrease_label_id and boxes that are not normalized are not supported");
    }
    for only_for_those in ["objectness_score", "input_height", "input_width"] {
        c.attr(only_for_those);
    }
    let ([images, all_scores], [_, _, edges]) = (&c.dims(c.arg(1)?)[..], &c.dims(c.arg(2)?)[..]) else {
        bail!("its scores must have 2 axes, and its priors 3")
    };
    let count = edges / 4;
    ensure!(!count.is(0), "it has no priors");
    let classes = all_scores / &count;
    let scores = c.move_axis(c.reshape(c.arg(1)?, vec![images.clone(), count.clone(), classes.clone()])?, 2, 1)?;
    let top_k = c.int("top_k", -1)?;
    let of_class = if top_k > 0 { Dim::from(top_k) } else { count.clone() };
    let candidates = of_class.least(&count);
    let [scores, _, boxes] = best_first(c, decoded_boxes(c, images, &count, &classes)?, scores, candidates.clone())?;

    // A box that is turned inside out overlaps nothing.
    let [starts, ends] = pairs(c, boxes)?;
    let upright = c.concat(&[starts, c.max(starts, ends)?], -1)?;
    let threshold = |name| c.scalar(DType::F32, c.float(name, 0.0)?);
    let survives =
        survivors(c, upright, scores, [threshold("nms_threshold")?, threshold("confidence_threshold")?], &candidates)?;
    let [image_ids, class_ids] = owners(c, scores)?;
    let mut is_kept =
        c.binary(Binary::And, survives, c.not_equal(class_ids, c.int("background_label_id", 0)? as f64)?)?;
    let of_image = match ints(c, "keep_top_k")?.first() {
        Some(&most @ 1..) => {
            is_kept = best_of_each_image(c, scores, is_kept, most)?;
            most.into()
        }
        _ => of_class * classes,
    };

    let boxes = if c.flag("clip_after_nms")? { c.clamp(boxes, 0.0, 1.0)? } else { boxes };
    let labels = c.stack(&[c.cast(image_ids, c.dtype(scores))?, c.cast(class_ids, c.dtype(scores))?, scores], 3)?;
    let is_kept = c.flatten(is_kept)?;
    let rows = c.reshape(c.concat(&[labels, boxes], 3)?, vec![c.dims(is_kept).remove(0), DETECTION_WIDTH.into()])?;
    c.with_rank(listed(c, rows, is_kept, images * of_image)?, 4)
}

/// Which of the kept scores are among the `most` best of their image.
fn best_of_each_image(c: &Cx, scores: ValueId, is_kept: ValueId, most: i64) -> Result<ValueId> {
    let dims = c.dims(scores);
    let of_image = Dim::product(&dims[1..]);
    let by_image = c.reshape(c.select(is_kept, scores, f64::NEG_INFINITY)?, vec![dims[0].clone(), of_image.clone()])?;
    let [_, best] = c.top_k(by_image, of_image.least(most), 1, true)?;
    let unmarked = c.filled(DType::I32, 0.0, vec![Dim::product(&dims)])?;
    let marks = c.scatter_rows(unmarked, c.element_positions(by_image, best, 1)?, c.scalar(DType::I32, 1.0)?, None)?;
    c.binary(Binary::And, is_kept, c.equal(c.reshape(marks, dims)?, 1.0)?)
}

/// A table of `length` rows: those that are kept, then one that starts with -1, and then zeros.
fn listed(c: &Cx, rows: ValueId, is_kept: ValueId, length: Dim) -> Result<ValueId> {
    let dtype = c.dtype(rows);
    let count = c.reduce(Reduction::Sum, c.cast(is_kept, DType::I32)?, &[0], false)?;
    // One more row takes all that are dropped.
    let room = &length + 1;
    let is_end_row = c.equal(c.positions_along(&room, 0, 2)?, count)?;
    let is_end_mark = c.binary(Binary::And, is_end_row, c.equal(c.iota(DType::I32, DETECTION_WIDTH.into())?, 0.0)?)?;
    let blank = c.select(is_end_mark, c.scalar(dtype, -1.0)?, 0.0)?;
    let places = c.select(is_kept, set_before(c, is_kept, 0)?, size_value(c, &length)?)?;
    c.narrow(c.scatter_rows(blank, places, rows, None)?, 0, 0, length)
}
