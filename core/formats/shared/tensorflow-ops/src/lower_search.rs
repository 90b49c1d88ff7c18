//! Lowers TensorFlow's searches, scatters, segment reductions and sparse ops.

use tensorlathe_format::lower::{Cx, MultiRule, Rule, only};
use tensorlathe_ir::prim::{Random, Reduction, Unary};
use tensorlathe_ir::{DType, Dim, Result, ValueId};

use crate::common::{search, tensors};
use crate::lower::out_dtype;

pub const RULES: &[(&str, Rule)] = &[
    ("Where", |c| c.non_zero(c.x()?)),
    ("NonMaxSuppression", |c| kept_boxes(c, c.scalar(DType::F32, c.float("iou_threshold", 0.5)?)?)),
    ("NonMaxSuppressionV2 NonMaxSuppressionV3", |c| kept_boxes(c, c.arg(3)?)),
    ("CropAndResize", |c| {
        let is_nearest = c.text("method", "bilinear")? == "nearest";
        let outside = c.float("extrapolation_value", 0.0)?;
        c.crop_and_resize([c.x()?, c.arg(1)?, c.arg(2)?], &c.sizes_at(3)?, is_nearest, outside)
    }),
    ("ScatterNd", search::scatter),
    ("TensorScatterUpdate TensorScatterAdd TensorScatterSub TensorScatterMax TensorScatterMin", |c| {
        scattered(c, ScatterIndex::Point)
    }),
    ("TensorStridedSliceUpdate", slice_updated),
    ("SparseToDense", search::sparse_to_dense),
    ("UnsortedSegmentSum UnsortedSegmentMax UnsortedSegmentMin UnsortedSegmentProd", search::unsorted_segments),
    ("SegmentSum SegmentMean SegmentMax SegmentMin SegmentProd", search::sorted_segments),
    (
        "SparseSegmentSum SparseSegmentMean SparseSegmentSqrtN SparseSegmentSumWithNumSegments \
         SparseSegmentMeanWithNumSegments SparseSegmentSqrtNWithNumSegments",
        sparse_segments,
    ),
    ("Bincount DenseBincount", bincount),
    ("InvertPermutation", |c| c.scatter_rows(c.x()?, c.x()?, c.iota(c.dtype(c.x()?), only(c.dims(c.x()?))?)?, None)),
    ("DynamicStitch ParallelDynamicStitch", stitch),
    ("Multinomial", |c| c.multinomial(c.x()?, only(c.sizes_at(1)?)?, out_dtype(c, "output_dtype", 0, DType::I64)?)),
    ("RandomShuffle", |c| {
        let Some(count) = c.dims(c.x()?).into_iter().next() else { return c.x() };
        let keys = c.emit(Random { normal: false, dims: vec![count.clone()] }, &[])?;
        let [_, order] = c.top_k(keys, count, 0, true)?;
        c.gather(c.x()?, order, 0, 0)
    }),
    ("ReverseSequence", search::reverse_sequence),
    ("RandomUniform RandomStandardNormal", |c| search::random(c, out_dtype(c, "dtype", 0, DType::F32)?)),
];

pub const MULTI_RULES: &[(&str, MultiRule)] = &[
    ("TopK", |c| search::top_k(c, c.required_int("k")?.into(), DType::I32)),
    ("TopKV2", |c| search::top_k(c, only(c.sizes_at(1)?)?, out_dtype(c, "index_type", 1, DType::I32)?)),
    ("Unique UniqueWithCounts", |c| search::unique(c, out_dtype(c, "out_idx", 1, DType::I32)?)),
    ("NonMaxSuppressionV4 NonMaxSuppressionV5", |c| {
        search::suppress(c, c.arg(3)?, c.flag("pad_to_max_output_size")?, c.is("NonMaxSuppressionV5"))
    }),
    ("CombinedNonMaxSuppression", suppress_batch),
    ("DynamicPartition", partition),
];

/// What each index of a scatter names.
pub enum ScatterIndex {
    /// A number names a slice along the first axis.
    Row,
    /// A vector holds coordinates along the leading axes.
    Point,
}

/// The first input after a scatter. The last three letters of the op's name say how updates are combined with it.
pub fn scattered(c: &Cx, index: ScatterIndex) -> Result<ValueId> {
    let x = c.x()?;
    let indices = c.arg(1)?;
    let updates = c.arg(2)?;
    let (combine, updates) = match &c.node.op[c.node.op.len() - 3..] {
        "Add" => (Some(Reduction::Sum), updates),
        "Sub" => (Some(Reduction::Sum), c.unary(Unary::Neg, updates)?),
        "Mul" => (Some(Reduction::Prod), updates),
        "Max" => (Some(Reduction::Max), updates),
        "Min" => (Some(Reduction::Min), updates),
        "Div" => {
            let ones = c.filled(c.dtype(x), 1.0, c.dims(x))?;
            return c.div(x, c.scatter_rows(ones, indices, updates, Some(Reduction::Prod))?);
        }
        _ => (None, updates),
    };
    match index {
        ScatterIndex::Row => c.scatter_rows(x, indices, updates, combine),
        ScatterIndex::Point => c.scatter(x, indices, updates, combine),
    }
}

/// The first input with a strided slice of it replaced.
pub fn slice_updated(c: &Cx) -> Result<ValueId> {
    let x = c.x()?;
    let dims = c.dims(x);
    let count = Dim::product(&dims);
    // Slicing a tensor of flat positions shows which elements to replace.
    let positions = c.reshape(c.iota(DType::I32, count.clone())?, dims.clone())?;
    let replaced = tensors::strided_slice_of(c, positions)?;
    let updated = c.scatter_rows(c.reshape(x, vec![count])?, replaced, c.arg(4)?, None)?;
    c.reshape(updated, dims)
}

/// The positions of the boxes that suppression keeps, without padding.
fn kept_boxes(c: &Cx, iou_threshold: ValueId) -> Result<ValueId> {
    Ok(search::suppress(c, iou_threshold, false, false)?[0])
}

/// Suppresses each class of each image. Gives the kept boxes, their scores, their classes and their count.
fn suppress_batch(c: &Cx) -> Result<Vec<ValueId>> {
    let scores = c.arg(1)?;
    let boxes = c.x()?;
    let ([_, _, classes], 4) = (&c.dims(scores)[..], c.rank(boxes)) else {
        bail!("needs boxes with 4 axes, and scores with 3")
    };
    let most_per_class = only(c.sizes_at(2)?)?;
    let mut most_in_all = only(c.sizes_at(3)?)?;
    if c.flag("pad_per_class")? {
        most_in_all = most_in_all.least(&most_per_class * classes);
    }
    let suppress_image = |image: &[ValueId], _state: &[ValueId]| {
        let boxes_by_class = c.move_axis(image[0], 1, 0)?;
        let scores_by_class = c.move_axis(image[1], 1, 0)?;
        let iou_threshold = c.arg(4)?;
        let score_threshold = c.arg(5)?;
        let operands = [boxes_by_class, scores_by_class, iou_threshold, score_threshold];
        Ok(c.suppress_classes(operands, &most_per_class, &most_in_all)?.to_vec())
    };
    let mut results = c.scan(&[boxes, scores], &[], 4, &suppress_image)?;
    if c.int("clip_boxes", 1)? != 0 {
        results[0] = c.clamp(results[0], 0.0, 1.0)?;
    }
    Ok(results)
}

/// Reduces the rows that the second input picks, by segments. `SqrtN` divides a sum by the root of its terms' count.
fn sparse_segments(c: &Cx) -> Result<ValueId> {
    let rows = c.gather(c.x()?, c.arg(1)?, 0, 0)?;
    let ids = c.arg(2)?;
    let count = if c.optional(3).is_some() { only(c.sizes_at(3)?)? } else { search::segment_count(c, ids)? };
    let reduced = c.segments(rows, ids, count.clone(), search::reduction_named(c))?;
    if !c.node.op.contains("SqrtN") {
        return Ok(reduced);
    }
    let segment_sizes = c.segments(c.filled(c.dtype(rows), 1.0, c.dims(ids))?, ids, count, Reduction::Sum)?;
    let divisors = c.unary(Unary::Sqrt, c.max(segment_sizes, 1.0)?)?;
    c.div(reduced, c.lay_along(divisors, 0, c.rank(rows))?)
}

/// Values past the last bin are dropped. `DenseBincount` counts each row of a matrix separately.
fn bincount(c: &Cx) -> Result<ValueId> {
    let x = c.cast(c.x()?, DType::I32)?;
    let bins = only(c.sizes_at(1)?)?;
    let weights = c.arg(2)?;
    let is_binary = c.flag("binary_output")?;
    let is_weighted = c.ty(weights).count() != Some(0) && !is_binary;
    let weights =
        if is_weighted { c.reshape(weights, c.dims(x))? } else { c.filled(c.dtype(weights), 1.0, c.dims(x))? };
    let is_by_rows = c.is("DenseBincount") && c.rank(x) == 2;
    let rows = if is_by_rows { c.dims(x).remove(0) } else { Dim::ONE };

    // One more bin in each row takes the values that are too large, and is cut off at the end.
    let row_length = &bins + 1;
    let scalar = |size: &Dim| c.sizes(DType::I32, &[], vec![size.clone()]);
    let mut ids = c.min(x, scalar(&bins)?)?;
    if is_by_rows {
        let row_starts = c.mul(c.iota(DType::I32, rows.clone())?, scalar(&row_length)?)?;
        ids = c.add(ids, c.unsqueeze(row_starts, &[1])?)?;
    }
    let sums = c.segments(weights, ids, &rows * &row_length, Reduction::Sum)?;
    let sums = c.narrow(c.reshape(sums, vec![rows.clone(), row_length])?, 1, 0, &bins)?;
    let sums = c.reshape(sums, if is_by_rows { vec![rows, bins] } else { vec![bins] })?;
    if is_binary { c.min(sums, 1.0) } else { Ok(sums) }
}

/// `x` with the leading axes that it shares with `indices` merged into one, so that it has a row for each index.
fn as_rows(c: &Cx, x: ValueId, indices: ValueId) -> Result<ValueId> {
    let inner_dims = c.dims(x).into_iter().skip(c.rank(indices));
    c.reshape(x, [Dim::product(&c.dims(indices))].into_iter().chain(inner_dims).collect())
}

/// Sends each slice of the first input to the output that the second input numbers.
fn partition(c: &Cx) -> Result<Vec<ValueId>> {
    let rows = as_rows(c, c.x()?, c.arg(1)?)?;
    let ids = as_rows(c, c.arg(1)?, c.arg(1)?)?;
    (0..c.node.outputs.len()).map(|part| c.compress(rows, c.equal(ids, part as f64)?, 0)).collect()
}

/// Undoes a partition. The first half of the inputs say which row of the result each slice of the second half goes to.
fn stitch(c: &Cx) -> Result<ValueId> {
    let args = c.args();
    let (indices, data) = args.split_at(args.len() / 2);
    let joined = |parts: &[ValueId]| {
        let rows = parts.iter().zip(indices).map(|(&part, &part_indices)| as_rows(c, part, part_indices));
        c.concat(&rows.collect::<Result<Vec<_>>>()?, 0)
    };
    let ids = joined(indices)?;
    let rows = joined(data)?;
    let mut dims = c.dims(rows);
    dims[0] = search::segment_count(c, ids)?;
    c.scatter_rows(c.filled(c.dtype(rows), 0.0, dims)?, ids, rows, None)
}
