//! Rewrites the ops that have no integer kernel, or a coarser one than their equal, before anything is measured.

use tensorlathe_builder::Builder;
use tensorlathe_ir::prim::{Binary, Pool, Pooling, Prim, Reduction, Unary};
use tensorlathe_ir::{DType, Graph, Result, ValueId};
use tensorlathe_passes::rewrite;

use crate::positions::Positions;
use crate::scheme::Scheme;
use crate::{fixed_masks, prepare_device};

pub fn with_integer_kernels(graph: &Graph, scheme: Scheme) -> Result<Graph> {
    let positions = Positions::of(graph);
    let graph = rewrite(graph, |r, node, operands| match (&node.op, operands) {
        (_, &[x, ..]) if r.dtype(x) != DType::F32 => Ok(None),
        // Positions are left alone: 41 times the reciprocal of 41 is less than 1, and so another index.
        _ if positions.keep_in_float(graph, node) => Ok(None),
        (Prim::Binary(Binary::Div), &[x, divisor]) if r.as_constant(divisor).is_some() => {
            r.mul(x, r.div(1.0, divisor)?).map(Some)
        }
        (Prim::Unary(Unary::Neg), &[x]) => r.mul(x, -1.0).map(Some),
        (Prim::Pool(pool), &[x]) if pool.kind != Pooling::Max => global_pool_as_mean(r, pool, x),
        _ => Ok(None),
    })?;
    let graph = if scheme.is_for_microcontroller() { fixed_masks::with_added_masks(&graph)? } else { graph };
    if scheme.profile.is_some() { prepare_device::with_fewer_ops(&graph) } else { Ok(graph) }
}

/// A pool's result has its input's quantization, and a mean's has a finer one of its own.
fn global_pool_as_mean(b: &Builder, pool: &Pool, x: ValueId) -> Result<Option<ValueId>> {
    let window = &pool.window;
    let spatial_axes = window.layout.spatial_axes(b.rank(x));
    let spatial_dims = &b.dims(x)[spatial_axes.clone()];
    let is_global = spatial_dims.iter().zip(&window.kernel).all(|(dim, &size)| dim.is(size))
        && window.pads(spatial_dims).iter().all(|(before, after)| before.is(0) && after.is(0));
    if !is_global {
        return Ok(None);
    }
    let axes: Vec<i64> = spatial_axes.map(|axis| axis as i64).collect();
    b.reduce(Reduction::Mean, x, &axes, true).map(Some)
}
