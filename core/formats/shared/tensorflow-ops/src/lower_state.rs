//! Lowers TensorFlow's variables, and its ops for replicas and partitions.

use tensorlathe_format::lower::{Cx, MultiRule, Rule};
use tensorlathe_ir::{DType, Error, Result, ValueId};

use crate::lower_search::{ScatterIndex, scattered, slice_updated};
use crate::variables::variable_name;

const MOST_PARTITIONS: i64 = 1 << 16;

pub const RULES: &[(&str, Rule)] = &[
    ("VarHandleOp VariableV2 Variable", handle),
    ("ReadVariableOp", read),
    ("VarIsInitializedOp IsVariableInitialized", |c| c.x().and_then(|_| c.scalar(DType::Bool, 1.0))),
    ("TPUReplicatedInput", |c| c.raw_x()),
    ("TPUPartitionedInput TPUPartitionedInputV2", join_partitions),
    ("TPUOrdinalSelector", |c| c.filled(DType::I32, 0.0, vec![1.into()])),
    ("TPUCompilationResult", |c| c.scalar(DType::Other("string"), 0.0)),
    ("CrossReplicaSum", |c| match c.dims(c.arg(1)?).last() {
        Some(group) if group.is(1) => c.x(),
        _ => {
            c.defer(Error::unsupported("sums across replicas are not supported"));
            Ok(c.opaque(c.ty(c.x()?)))
        }
    }),
];

pub const MULTI_RULES: &[(&str, MultiRule)] = &[
    ("Assign AssignVariableOp", |c| write(c, c.arg(1)?)),
    ("AssignAdd AssignAddVariableOp", |c| write(c, c.add(c.x()?, c.arg(1)?)?)),
    ("AssignSub AssignSubVariableOp", |c| write(c, c.sub(c.x()?, c.arg(1)?)?)),
    (
        "ScatterUpdate ScatterAdd ScatterSub ScatterMul ScatterDiv ScatterMax ScatterMin ResourceScatterUpdate \
         ResourceScatterAdd ResourceScatterSub ResourceScatterMul ResourceScatterDiv ResourceScatterMax \
         ResourceScatterMin",
        |c| write(c, scattered(c, ScatterIndex::Row)?),
    ),
    (
        "ScatterNdUpdate ScatterNdAdd ScatterNdSub ResourceScatterNdUpdate ResourceScatterNdAdd ResourceScatterNdSub \
         ResourceScatterNdMax ResourceScatterNdMin",
        |c| write(c, scattered(c, ScatterIndex::Point)?),
    ),
    ("StridedSliceAssign ResourceStridedSliceAssign", |c| write(c, slice_updated(c)?)),
    ("ApplyGradientDescent ResourceApplyGradientDescent", |c| write(c, c.sub(c.x()?, c.mul(c.arg(1)?, c.arg(2)?)?)?)),
    ("TPUReplicateMetadata", |_| Ok(vec![])),
    ("TPUReplicatedOutput", |c| Ok(vec![c.raw_x()?])),
    ("TPUPartitionedOutput TPUPartitionedOutputV2", split_partitions),
];

/// The handle of the variable that the node names.
pub fn handle(c: &Cx) -> Result<ValueId> {
    c.handle(&variable_name(c.node)).ok_or_else(|| invalid!("it names no variable"))
}

/// A variable's present value. The context puts that in place of the handle of any variable that it knows.
pub fn read(c: &Cx) -> Result<ValueId> {
    if c.dtype(c.x()?) == DType::RESOURCE {
        unsupported!(
            "it reads a variable that is not part of the file; save the model with its variables, or freeze it"
        );
    }
    c.x()
}

/// Sets the variable that is the first input. The ops on reference variables give the variable again.
pub fn write(c: &Cx, value: ValueId) -> Result<Vec<ValueId>> {
    c.write(c.raw_x()?, value)?;
    Ok(vec![c.raw_x()?])
}

/// Into how many parts each axis of `x` is cut, or nothing if each of the parts is the whole.
fn partition_counts(c: &Cx, x: ValueId, part_count: usize) -> Result<Vec<usize>> {
    let mut counts = vec![1; c.rank(x)];
    match (c.ints("partition_dims")?, c.int("partition_dim", 0)?) {
        (Some(given), _) if given.is_empty() => return Ok(vec![]),
        (Some(given), _) => counts = given.into_iter().map(|count| count.clamp(0, MOST_PARTITIONS) as usize).collect(),
        (None, -1) => return Ok(vec![]),
        (None, axis) => counts[c.axis(x, axis)?] = part_count,
    }
    let total = counts.iter().fold(1usize, |total, &count| total.saturating_mul(count));
    ensure!(counts.len() == c.rank(x) && total == part_count, "{part_count} parts do not make a grid of {counts:?}");
    Ok(counts)
}

/// Puts a tensor together from its parts, which come in row-major order.
fn join_partitions(c: &Cx) -> Result<ValueId> {
    let mut parts = c.raw_args();
    if c.flag("is_packed")? {
        // One input stands for all the parts.
        let counts = c.ints("partition_dims")?.unwrap_or_default();
        let part_count = counts.iter().fold(1i64, |total, &count| total.saturating_mul(count));
        parts = vec![c.raw_x()?; part_count.clamp(1, MOST_PARTITIONS) as usize];
    }
    let counts = partition_counts(c, c.read(c.raw_x()?)?, parts.len())?;
    for (axis, &count) in counts.iter().enumerate().rev() {
        let mut joined = Vec::new();
        for neighbours in parts.chunks(count) {
            let values = neighbours.iter().map(|&part| c.read(part)).collect::<Result<Vec<_>>>()?;
            joined.push(c.concat(&values, axis as i64)?);
        }
        parts = joined;
    }
    Ok(parts[0])
}

fn split_partitions(c: &Cx) -> Result<Vec<ValueId>> {
    let x = c.x()?;
    let part_count = c.node.outputs.len();
    let mut parts = vec![x];
    for (axis, count) in partition_counts(c, x, part_count)?.into_iter().enumerate() {
        let mut smaller = Vec::new();
        for part in parts {
            smaller.extend(c.split_evenly(part, axis, count)?);
        }
        parts = smaller;
    }
    // If no axis is cut, each part is the whole.
    parts.resize(part_count, x);
    Ok(parts)
}
