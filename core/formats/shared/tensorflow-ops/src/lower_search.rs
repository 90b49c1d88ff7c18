//! Lowers TensorFlow's searches, scatters, segment reductions and sparse ops.

use tensorlathe_format::lower::{Cx, MultiRule, Rule, only};
use tensorlathe_ir::prim::{Random, Reduction, Unary};
use tensorlathe_ir::{DType, Dim, Result, ValueId};

use crate::common::{search as shared, tensors as tensorflow_ops};
use crate::lower::out_dtype;

pub const RULES: &[(&str, Rule)] = &[
    ("Where", |c| c.non_zero(c.x()?)),
    ("NonMaxSuppression", |c| {
        Ok(shared::suppress(c, c.scalar(DType::F32, c.float("iou_threshold", 0.5)?)?, false, false)?[0])
    }),
    ("NonMaxSuppressionV2 NonMaxSuppressionV3", |c| Ok(shared::suppress(c, c.arg(3)?, false, false)?[0])),
    ("CropAndResize", |c| {
        let is_nearest = c.text("method", "bilinear")? == "nearest";
        let outside = c.float("extrapolation_value", 0.0)?;
        c.crop_and_resize([c.x()?, c.arg(1)?, c.arg(2)?], &c.sizes_at(3)?, is_nearest, outside)
    }),
    ("ScatterNd", shared::scatter),
    ("TensorScatterUpdate TensorScatterAdd TensorScatterSub TensorScatterMax TensorScatterMin", |c| {
        scattered(c, false)
    }),
    ("TensorStridedSliceUpdate", slice_updated),
    ("SparseToDense", shared::sparse_to_dense),
    ("UnsortedSegmentSum UnsortedSegmentMax UnsortedSegmentMin UnsortedSegmentProd", shared::unsorted_segments),
    ("SegmentSum SegmentMean SegmentMax SegmentMin SegmentProd", shared::sorted_segments),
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
        c.gather(c.x()?, c.top_k(keys, count, 0, true)?[1], 0, 0)
    }),
    ("ReverseSequence", shared::reverse_sequence),
    ("RandomUniform RandomStandardNormal", |c| shared::random(c, out_dtype(c, "dtype", 0, DType::F32)?)),
];

pub const MULTI_RULES: &[(&str, MultiRule)] = &[
    ("TopK", |c| shared::top_k(c, c.required_int("k")?.into(), DType::I32)),
    ("TopKV2", |c| shared::top_k(c, only(c.sizes_at(1)?)?, out_dtype(c, "index_type", 1, DType::I32)?)),
    ("Unique UniqueWithCounts", |c| shared::unique(c, out_dtype(c, "out_idx", 1, DType::I32)?)),
    ("NonMaxSuppressionV4 NonMaxSuppressionV5", |c| {
        shared::suppress(c, c.arg(3)?, c.flag("pad_to_max_output_size")?, c.is("NonMaxSuppressionV5"))
    }),
    ("CombinedNonMaxSuppression", suppress_batch),
    ("DynamicPartition", partition),
];

/// The first input after a scatter that the op's name describes. With `by_rows`, an index names a row and not a point.
pub fn scattered(c: &Cx, by_rows: bool) -> Result<ValueId> {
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
    if by_rows { c.scatter_rows(x, indices, updates, combine) } else { c.scatter(x, indices, updates, combine) }
}

/// The first input with a strided slice of it replaced.
pub fn slice_updated(c: &Cx) -> Result<ValueId> {
    let dims = c.dims(c.x()?);
    let count = Dim::product(&c.dims(c.x()?));
    let positions = tensorflow_ops::strided_slice_of(c, c.reshape(c.iota(DType::I32, count.clone())?, dims.clone())?)?;
    c.reshape(c.scatter_rows(c.reshape(c.x()?, vec![count])?, positions, c.arg(4)?, None)?, dims)
}

fn suppress_batch(c: &Cx) -> Result<Vec<ValueId>> {
    let ([_, _, classes], 4) = (&c.dims(c.arg(1)?)[..], c.rank(c.x()?)) else {
        bail!("needs boxes with 4 axes, and scores with 3")
    };
    let per_class = only(c.sizes_at(2)?)?;
    let mut most = only(c.sizes_at(3)?)?;
    if c.flag("pad_per_class")? {
        most = most.least(&per_class * classes);
    }
    let image = |own: &[ValueId], _: &[ValueId]| {
        let operands = [c.move_axis(own[0], 1, 0)?, c.move_axis(own[1], 1, 0)?, c.arg(4)?, c.arg(5)?];
        Ok(c.suppress_classes(operands, &per_class, &most)?.to_vec())
    };
    let mut results = c.scan(&[c.x()?, c.arg(1)?], &[], 4, &image)?;
    if c.int("clip_boxes", 1)? != 0 {
        results[0] = c.clamp(results[0], 0.0, 1.0)?;
    }
    Ok(results)
}

fn sparse_segments(c: &Cx) -> Result<ValueId> {
    let rows = c.gather(c.x()?, c.arg(1)?, 0, 0)?;
    let ids = c.arg(2)?;
    let count = if c.optional(3).is_some() { only(c.sizes_at(3)?)? } else { shared::segment_count(c, ids)? };
    let reduced = c.segments(rows, ids, count.clone(), shared::reduction_named(c))?;
    if !c.node.op.contains("SqrtN") {
        return Ok(reduced);
    }
    let members = c.segments(c.filled(c.dtype(rows), 1.0, c.dims(ids))?, ids, count, Reduction::Sum)?;
    c.div(reduced, c.lay_along(c.unary(Unary::Sqrt, c.max(members, 1.0)?)?, 0, c.rank(rows))?)
}

/// Values past the last bin are dropped. `DenseBincount` counts each row of a matrix on its own.
fn bincount(c: &Cx) -> Result<ValueId> {
    let x = c.cast(c.x()?, DType::I32)?;
    let bins = only(c.sizes_at(1)?)?;
    let weights = c.arg(2)?;
    let is_binary = c.flag("binary_output")?;
    let is_weighted = c.ty(weights).count() != Some(0) && !is_binary;
    let weights =
        if is_weighted { c.reshape(weights, c.dims(x))? } else { c.filled(c.dtype(weights), 1.0, c.dims(x))? };
    let rows = c.dims(x).into_iter().next().filter(|_| c.is("DenseBincount") && c.rank(x) == 2);
    let size = |size: Dim| c.sizes(DType::I32, &[], vec![size]);
    let count = rows.clone().unwrap_or(Dim::ONE);
    let mut ids = c.min(x, size(bins.clone())?)?;
    if rows.is_some() {
        ids = c.add(ids, c.unsqueeze(c.mul(c.iota(DType::I32, count.clone())?, size(&bins + 1)?)?, &[1])?)?;
    }
    let sums = c.reshape(c.segments(weights, ids, &count * (&bins + 1), Reduction::Sum)?, vec![count, &bins + 1])?;
    let sums = c.reshape(c.narrow(sums, 1, 0, &bins)?, rows.into_iter().chain([bins]).collect())?;
    if is_binary { c.min(sums, 1.0) } else { Ok(sums) }
}

/// The slices of `x` along the axes that `like` has, as rows.
fn as_rows(c: &Cx, x: ValueId, like: ValueId) -> Result<ValueId> {
    let tail = c.dims(x).into_iter().skip(c.rank(like));
    c.reshape(x, [Dim::product(&c.dims(like))].into_iter().chain(tail).collect())
}

fn partition(c: &Cx) -> Result<Vec<ValueId>> {
    let rows = as_rows(c, c.x()?, c.arg(1)?)?;
    let ids = as_rows(c, c.arg(1)?, c.arg(1)?)?;
    (0..c.node.outputs.len()).map(|part| c.compress(rows, c.equal(ids, part as f64)?, 0)).collect()
}

fn stitch(c: &Cx) -> Result<ValueId> {
    let args = c.args();
    let (indices, data) = args.split_at(args.len() / 2);
    let joined = |parts: &[ValueId]| {
        c.concat(&parts.iter().zip(indices).map(|(&x, &like)| as_rows(c, x, like)).collect::<Result<Vec<_>>>()?, 0)
    };
    let ids = joined(indices)?;
    let rows = joined(data)?;
    let dims: Vec<Dim> = [shared::segment_count(c, ids)?].into_iter().chain(c.dims(rows).split_off(1)).collect();
    c.scatter_rows(c.filled(c.dtype(rows), 0.0, dims)?, ids, rows, None)
}
