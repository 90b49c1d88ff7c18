//! Raises reductions and the search for the largest elements.

use tensorlathe_format::raise::Emitter;
use tensorlathe_format::source::ValueId;
use tensorlathe_ir::prim::{ArgReduce, Reduce, Reduction, Slice, SliceAxis};
use tensorlathe_ir::{DType, Dim, Result, Tensor, Type};

use super::attrs::array;
use super::elementwise::Comparison;
use super::shape::iota;

/// The op that a reduction's region applies, and the value that it starts from.
pub struct Reducer {
    pub op: &'static str,
    pub initial: ValueId,
}

impl Reducer {
    pub fn new(e: &Emitter, kind: Reduction, dtype: DType) -> Result<Self> {
        let (lowest, highest) = if dtype.is_float() { (f64::NEG_INFINITY, f64::INFINITY) } else { dtype.range() };
        let (op, initial) = match kind {
            Reduction::Max => ("maximum", e.scalar(dtype, lowest)?),
            Reduction::Min if dtype == DType::U64 => ("minimum", e.constant(Tensor::new(&[], vec![u64::MAX])?)),
            Reduction::Min => ("minimum", e.scalar(dtype, highest)?),
            Reduction::Prod => ("multiply", e.scalar(dtype, 1.0)?),
            Reduction::Sum | Reduction::Mean => ("add", e.scalar(dtype, 0.0)?),
        };
        Ok(Self { op, initial })
    }
}

/// StableHLO drops the reduced axes, which the primitives keep with size 1.
fn without_axes(dtype: DType, dims: &[Dim], axes: &[usize]) -> Type {
    let kept = (0..dims.len()).filter(|axis| !axes.contains(axis));
    Type::new(dtype, kept.map(|axis| dims[axis].clone()).collect())
}

pub fn reduce(e: &Emitter, op: &Reduce, x: ValueId, ty: &Type) -> Result<ValueId> {
    let reducer = Reducer::new(e, op.kind, ty.dtype)?;
    let attrs = [("applies", reducer.op.into()), ("dimensions", array(&op.axes))];
    let reduced = e.node("reduce", &[x, reducer.initial], &attrs, &without_axes(ty.dtype, &ty.dims, &op.axes));
    e.reshape(reduced, ty.dims.clone())
}

/// Reduces the values together with their indices, and keeps the index.
pub fn arg_reduce(e: &Emitter, op: &ArgReduce, x: ValueId, ty: &Type) -> Result<ValueId> {
    let operand_type = e.ty(x);
    let kind = if op.largest { Reduction::Max } else { Reduction::Min };
    let comparison = if op.largest { Comparison::Greater } else { Comparison::Less };
    let indices = iota(e, op.axis, &ty.with_dims(operand_type.dims))?;
    let inputs = [x, indices, Reducer::new(e, kind, operand_type.dtype)?.initial, e.scalar(ty.dtype, 0.0)?];
    let attrs = [("applies", comparison.direction().into()), ("dimensions", array([op.axis]))];
    let types = [operand_type.dtype, ty.dtype].map(|dtype| without_axes(dtype, &ty.dims, &[op.axis]));
    let index = e.node_with_results("reduce", inputs.map(Some).to_vec(), &attrs, &types)[1];
    e.reshape(index, ty.dims.clone())
}

/// Sorts the last axis together with its indices, and keeps the first `k` of both.
pub fn top_k(e: &Emitter, k: &Dim, x: ValueId, index_type: &Type) -> Result<Vec<ValueId>> {
    let operand_type = e.ty(x);
    let last = index_type.rank() - 1;
    let indices = iota(e, last, &index_type.with_dims(operand_type.dims.clone()))?;
    let mut axes: Vec<SliceAxis> = operand_type.dims.iter().map(SliceAxis::whole).collect();
    axes[last].size = k.clone();
    let attrs =
        [("applies", Comparison::Greater.direction().into()), ("dimension", last.into()), ("is_stable", true.into())];
    let sorted = e.node_with_results("sort", vec![Some(x), Some(indices)], &attrs, &[operand_type, e.ty(indices)]);
    sorted.into_iter().map(|result| e.emit(Slice { axes: axes.clone() }, &[result])).collect()
}
