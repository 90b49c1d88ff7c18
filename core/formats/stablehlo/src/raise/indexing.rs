//! Raises gathers and scatters: <https://openxla.org/stablehlo/spec#gather>,
//! <https://openxla.org/stablehlo/spec#scatter>.

use tensorlathe_format::raise::Emitter;
use tensorlathe_format::source::ValueId;
use tensorlathe_ir::prim::Reduction;
use tensorlathe_ir::{Dim, Result, Type};

use super::attrs::{array, dimension_numbers, fixed};
use super::reduce::Reducer;

/// Indexes `x[0]` along the axes from `first_axis` on. The first `batch_rank` axes of the indices `x[1]` take their
/// place in the result.
pub fn gather(e: &Emitter, x: &[ValueId], first_axis: usize, batch_rank: usize, ty: &Type) -> Result<ValueId> {
    let mut slice_sizes = e.ty(x[0]).dims;
    let indexed_count = slice_sizes.len() + batch_rank - ty.rank();
    let indexed_axes: Vec<usize> = (first_axis..first_axis + indexed_count).collect();
    for &axis in &indexed_axes {
        slice_sizes[axis] = Dim::ONE;
    }
    let fields = [
        ("offset_dims", (0..first_axis).chain(first_axis + batch_rank..ty.rank()).collect()),
        ("collapsed_slice_dims", indexed_axes.clone()),
        ("start_index_map", indexed_axes),
    ];
    let numbers = ("dimension_numbers", dimension_numbers("gather", &fields, Some(batch_rank)));
    Ok(match fixed(&slice_sizes) {
        Some(sizes) => e.node("gather", x, &[numbers, ("slice_sizes", array(sizes))], ty),
        None => e.node("dynamic_gather", &[x[0], x[1], e.sizes(&slice_sizes)?], &[numbers], ty),
    })
}

/// The operands are the tensor, the indices, whose last axis holds coordinates, and the updates.
pub fn scatter(e: &Emitter, combine: Option<Reduction>, x: &[ValueId], ty: &Type) -> Result<ValueId> {
    let batch_rank = e.ty(x[1]).rank() - 1;
    let updates_rank = e.ty(x[2]).rank();
    let indexed_axes: Vec<usize> = (0..ty.rank() + batch_rank - updates_rank).collect();
    let fields = [
        ("update_window_dims", (batch_rank..updates_rank).collect()),
        ("inserted_window_dims", indexed_axes.clone()),
        ("scatter_dims_to_operand_dims", indexed_axes),
    ];
    let applies = match combine {
        Some(kind) => Reducer::new(e, kind, ty.dtype)?.op,
        None => "replace",
    };
    let numbers = dimension_numbers("scatter", &fields, Some(batch_rank));
    Ok(e.node("scatter", x, &[("applies", applies.into()), ("scatter_dimension_numbers", numbers)], ty))
}
