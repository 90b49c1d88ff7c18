//! Reshapes and sums that bring a gradient to its operand's shape.

use tensorlathe_builder::Builder;
use tensorlathe_ir::prim::Reduction;
use tensorlathe_ir::{Dim, Result, ValueId};

pub fn zeros_like(b: &Builder, value: ValueId) -> Result<ValueId> {
    b.filled(b.dtype(value), 0.0, b.dims(value))
}

/// The gradient of `value` as a tensor, which holds zeros if there is none.
pub fn gradient_or_zeros(b: &Builder, gradient: Option<ValueId>, value: ValueId) -> Result<ValueId> {
    gradient.map_or_else(|| zeros_like(b, value), Ok)
}

/// Flattens all axes but the last into rows.
pub fn as_matrix(b: &Builder, x: ValueId) -> Result<ValueId> {
    let dims = b.dims(x);
    let last = dims.len() - 1;
    b.reshape(x, vec![Dim::product(&dims[..last]), dims[last].clone()])
}

/// The gradient of a bias along the last axis: the sum over all other axes.
pub fn bias_gradient(b: &Builder, g: ValueId) -> Result<ValueId> {
    b.reduce(Reduction::Sum, as_matrix(b, g)?, &[0], false)
}

/// Splits an axis into `[repeats, length]`, and adds the repeats up.
pub fn sum_repeats(b: &Builder, g: ValueId, axis: usize, repeats: Dim, length: &Dim) -> Result<ValueId> {
    let dims = b.dims(g);
    let split = vec![Dim::product(&dims[..axis]), repeats, length * Dim::product(&dims[axis + 1..])];
    let sum = b.reduce(Reduction::Sum, b.reshape(g, split)?, &[1], true)?;
    b.reshape(sum, [&dims[..axis], std::slice::from_ref(length), &dims[axis + 1..]].concat())
}

/// Sums over the axes along which a tensor of `dims` was broadcast. A free size may turn out to be 1.
pub fn unbroadcast(b: &Builder, g: ValueId, dims: &[Dim]) -> Result<ValueId> {
    let unit_axes: Vec<i64> = (0..dims.len()).filter(|&axis| dims[axis].is(1)).map(|axis| axis as i64).collect();
    let mut g = b.reduce(Reduction::Sum, g, &unit_axes, true)?;
    for (axis, (size, broadcast_size)) in dims.iter().zip(b.dims(g)).enumerate() {
        if size.known().is_none() && *size != broadcast_size {
            g = sum_repeats(b, g, axis, broadcast_size / size.greatest(1), size)?;
        }
    }
    Ok(g)
}
