//! Lowers TensorFlow's variables, and its ops for replicas and partitions.

use tensorlathe_format::lower::{Cx, MultiRule, Rule};
use tensorlathe_ir::{DType, Result, ValueId};

use crate::lower_search::{scattered, slice_updated};
use crate::variables::variable_name;

pub const RULES: &[(&str, Rule)] = &[
    ("VarHandleOp VariableV2 Variable", handle),
    ("ReadVariableOp", read),
    ("VarIsInitializedOp IsVariableInitialized", |c| c.x().and_then(|_| c.scalar(DType::Bool, 1.0))),
    ("TPUReplicatedInput XlaSharding", |c| c.first_passed()),
    ("TPUPartitionedInput TPUPartitionedInputV2", join_partitions),
    ("TPUOrdinalSelector", |c| c.filled(DType::I32, 0.0, vec![1.into()])),
    ("TPUCompilationResult", |c| c.scalar(DType::Other("string"), 0.0)),
    ("CrossReplicaSum", |c| match c.dims(c.arg(1)?).last() {
        Some(group) if group.is(1) => c.x(),
        _ => {
            c.defer(tensorlathe_ir::Error::unsupported("sums across replicas are not supported"));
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
         ResourceScatterAdd ResourceScatterSub ResourceScatterMul ResourceScatterDiv ResourceScatterMax ResourceScatterMin",
        |c| write(c, scattered(c, true)?),
    ),
    (
        "ScatterNdUpdate ScatterNdAdd ScatterNdSub ResourceScatterNdUpdate ResourceScatterNdAdd ResourceScatterNdSub \
         ResourceScatterNdMax ResourceScatterNdMin",
        |c| write(c, scattered(c, false)?),
    ),
    ("StridedSliceAssign ResourceStridedSliceAssign", |c| write(c, slice_updated(c)?)),
    ("ApplyGradientDescent ResourceApplyGradientDescent", |c| write(c, c.sub(c.x()?, c.mul(c.arg(1)?, c.arg(2)?)?)?)),
    ("TPUReplicateMetadata", |_| Ok(vec![])),
    ("TPUReplicatedOutput", |c| Ok(vec![c.first_passed()?])),
    ("TPUPartitionedOutput TPUPartitionedOutputV2", split_partitions),
];

pub fn handle(c: &Cx) -> Result<ValueId> {
    c.handle(&variable_name(c.node)).ok_or_else(|| invalid!("it names no variable"))
}

pub fn read(c: &Cx) -> Result<ValueId> {
    if c.dtype(c.x()?) == DType::RESOURCE {
        unsupported!(
            "it reads a variable that is not part of the file; save the model with its variables, or freeze it"
        );
    }
    c.x()
}

/// The ops on reference variables give the variable again.
pub fn write(c: &Cx, value: ValueId) -> Result<Vec<ValueId>> {
    c.write(c.first_passed()?, value)?;
    Ok(vec![c.first_passed()?])
}

/// Into how many parts each axis of `x` is cut, or nothing if each of the `count` parts is the whole.
fn partition_counts(c: &Cx, x: ValueId, count: usize) -> Result<Vec<usize>> {
    let mut counts = vec![1; c.rank(x)];
    match (c.ints("partition_dims")?, c.int("partition_dim", 0)?) {
        (Some(given), _) if given.is_empty() => return Ok(vec![]),
        (Some(given), _) => counts = given.into_iter().map(|count| count.clamp(0, 1 << 16) as usize).collect(),
        (None, -1) => return Ok(vec![]),
        (None, axis) => counts[c.axis(x, axis)?] = count,
    }
    let total = counts.iter().fold(1usize, |total, &count| total.saturating_mul(count));
    ensure!(counts.len() == c.rank(x) && total == count, "{count} parts do not make a grid of {counts:?}");
    Ok(counts)
}

fn join_partitions(c: &Cx) -> Result<ValueId> {
    let mut parts = c.passed();
    if c.flag("is_packed")? {
        let count = c.ints("partition_dims")?.unwrap_or_default().iter().fold(1i64, |all, &n| all.saturating_mul(n));
        parts = vec![c.first_passed()?; count.clamp(1, 1 << 16) as usize];
    }
    let counts = partition_counts(c, c.read(c.first_passed()?)?, parts.len())?;
    for (axis, &count) in counts.iter().enumerate().rev() {
        let join = |group: &[ValueId]| {
            c.concat(&group.iter().map(|&part| c.read(part)).collect::<Result<Vec<_>>>()?, axis as i64)
        };
        parts = parts.chunks(count).map(join).collect::<Result<_>>()?;
    }
    Ok(parts[0])
}

fn split_partitions(c: &Cx) -> Result<Vec<ValueId>> {
    let mut parts = vec![c.x()?];
    let count = c.node.outputs.len();
    for (axis, count) in partition_counts(c, c.x()?, count)?.into_iter().enumerate() {
        parts = parts.iter().map(|&part| c.split_evenly(part, axis, count)).collect::<Result<Vec<_>>>()?.concat();
    }
    parts.resize(count, c.x()?);
    Ok(parts)
}
