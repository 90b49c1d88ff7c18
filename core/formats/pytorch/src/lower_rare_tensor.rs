//! Lowers the rarer ops that move elements: diagonal matrices, bags of embeddings, experts, and views by strides.

use tensorlathe_format::lower::{Cx, Rule};
use tensorlathe_ir::prim::{Binary, PadMode, Reduction, Unary, inverse};
use tensorlathe_ir::{DType, Dim, Result, ValueId, list};

use crate::arguments::{Argument, Arguments};
use crate::layout::Layout;
use crate::lower_copies::{grids, parts};
use crate::lower_indexing::{Selection, boundaries_passed, is_non_zero, scatter_slices};
use crate::lower_reduce::vector_norm;
use crate::lower_views::{diagonal, swap_axes};

pub const RULES: &[(&str, Rule)] = &[
    ("diag", |c| {
        let offset = c.get("diagonal").or(0).int()?;
        if c.rank(c.x()?) == 1 { with_diagonal(c, c.x()?, offset) } else { diagonal(c, c.x()?, [0, 1], offset) }
    }),
    ("diagflat", |c| with_diagonal(c, c.flatten(c.x()?)?, c.get("offset").or(0).int()?)),
    ("diag_embed", diag_embed),
    ("fill_diagonal", fill_diagonal),
    ("block_diag", block_diag),
    ("tril_indices triu_indices", triangle_indices),
    ("rot90", rot90),
    ("cartesian_prod", |c| match &grids(c, parts(c)?)?[..] {
        &[vector] => Ok(vector),
        grids => c.stack(&grids.iter().map(|&grid| c.flatten(grid)).collect::<Result<Vec<_>>>()?, 1),
    }),
    ("nonzero_static", |c| {
        let size = c.get("size").size()?;
        let fill = c.get("fill_value").or(-1).tensor_as(DType::I64)?;
        let pads = vec![(Dim::ZERO, size.clone()), (Dim::ZERO, Dim::ZERO)];
        c.narrow(c.pad(c.non_zero(is_non_zero(c, c.x()?)?)?, pads, PadMode::Constant, Some(fill))?, 0, 0, size)
    }),
    ("_unsafe_masked_index", |c| {
        let fill = c.get("fill").tensor_as(c.dtype(c.x()?))?;
        c.select(c.tensor("mask")?, clamped_selection(c)?.read(c)?, fill)
    }),
    ("_unsafe_masked_index_put_accumulate", |c| {
        clamped_selection(c)?.write(c, c.select(c.tensor("mask")?, c.tensor("values")?, 0.0)?, Some(Reduction::Sum))
    }),
    ("embedding_bag _embedding_bag _embedding_bag_forward_only", embedding_bag),
    ("embedding_renorm", renormalize_embeddings),
    ("_grouped_mm", |c| grouped_product(c, c.tensor("mat2")?)),
    ("transformers.grouped_mm_fallback", |c| grouped_product(c, c.tensor("weight")?)),
    ("as_strided as_strided_copy", |c| {
        let storage = Storage::of_operand(c)?;
        c.gather(storage.elements, storage.positions(c)?, 0, 0)
    }),
    ("as_strided_scatter", |c| {
        let storage = Storage::of_operand(c)?;
        let written = scatter_slices(c, storage.elements, 0, storage.positions(c)?, c.tensor("src")?, None)?;
        let permuted_dims = c.dims(c.transpose(c.x()?, &storage.perm)?);
        c.transpose(c.reshape(written, permuted_dims)?, &inverse(&storage.perm))
    }),
    ("resize", |c| resize(c, c.get("size").sizes()?)),
    ("resize_as", |c| resize(c, c.dims(c.tensor("the_template")?))),
];

/// Square matrices of zeros, with the last axis of `x` on the diagonal `offset`.
fn with_diagonal(c: &Cx, x: ValueId, offset: i64) -> Result<ValueId> {
    let last = c.axis(x, -1)?;
    let mut pads = vec![(Dim::ZERO, Dim::ZERO); c.rank(x)];
    pads[last] = (offset.max(0).into(), offset.min(0).saturating_neg().into());
    let by_column = c.pad(x, pads, PadMode::Constant, None)?;
    let mut dims = c.dims(by_column);
    dims.push(dims[last].clone());
    let matrices = c.broadcast_to(c.unsqueeze(by_column, &[-2])?, dims)?;
    c.select(c.equal(c.diagonals(matrices)?, offset as f64)?, matrices, 0.0)
}

fn diag_embed(c: &Cx) -> Result<ValueId> {
    let matrices = with_diagonal(c, c.x()?, c.get("offset").or(0).int()?)?;
    let axes = [c.axis(matrices, c.get("dim1").or(-2).int()?)?, c.axis(matrices, c.get("dim2").or(-1).int()?)?];
    ensure!(axes[0] != axes[1], "its two axes are the same");
    let places: Vec<usize> = (0..c.rank(matrices)).filter(|axis| !axes.contains(axis)).chain(axes).collect();
    c.transpose(matrices, &inverse(&places))
}

/// With `wrap`, the diagonal of a tall matrix starts again after a row that is left out.
fn fill_diagonal(c: &Cx) -> Result<ValueId> {
    let x = c.x()?;
    let dims = c.dims(x);
    ensure!(dims.len() > 1, "needs a matrix, not {}", c.ty(x));
    let along = |axis: usize| c.positions_along(&dims[axis], axis, dims.len());
    let mut rows = along(0)?;
    if c.get("wrap").flag()? {
        rows = c.binary(Binary::FloorMod, rows, c.sizes(DType::I32, &[], vec![&dims[1] + 1])?)?;
    }
    let matches = (1..dims.len()).map(|axis| c.equal(rows, along(axis)?)).collect::<Result<Vec<_>>>()?;
    c.select(c.combine(Binary::And, &matches)?, c.get("fill_value").tensor_as(c.dtype(x))?, x)
}

fn block_diag(c: &Cx) -> Result<ValueId> {
    let blocks = parts(c)?.into_iter().map(|block| c.with_rank(block, 2)).collect::<Result<Vec<_>>>()?;
    let width = Dim::sum(blocks.iter().map(|&block| c.dims(block).swap_remove(1)));
    let mut start = Dim::ZERO;
    let mut bands = Vec::new();
    for block in blocks {
        let end = &start + &c.dims(block)[1];
        bands.push(c.pad(block, vec![(Dim::ZERO, Dim::ZERO), (start, &width - &end)], PadMode::Constant, None)?);
        start = end;
    }
    c.concat(&bands, 0)
}

fn triangle_indices(c: &Cx) -> Result<ValueId> {
    c.ignore(&["dtype"]);
    let rows = c.unsqueeze(c.iota(DType::I32, c.get("row").size()?)?, &[1])?;
    let diagonals = c.sub(c.iota(DType::I32, c.get("col").size()?)?, rows)?;
    let offset = c.get("offset").or(0).int()? as f64;
    let is_inside =
        if c.is("tril_indices") { c.less(diagonals, offset + 1.0)? } else { c.less(offset - 1.0, diagonals)? };
    c.transpose(c.non_zero(is_inside)?, &[1, 0])
}

/// Turns the first of two axes toward the second, `k` times.
fn rot90(c: &Cx) -> Result<ValueId> {
    let x = c.x()?;
    let [first, second] = c.get("dims").or(vec![0_i64, 1]).ints()?[..] else { bail!("needs two axes") };
    let axes = [c.axis(x, first)?, c.axis(x, second)?];
    match c.get("k").or(1).int()?.rem_euclid(4) {
        0 => Ok(x),
        1 => swap_axes(c, c.reverse(x, &axes[1..])?, first, second),
        2 => c.reverse(x, &axes),
        _ => swap_axes(c, c.reverse(x, &axes[..1])?, first, second),
    }
}

/// The node's selection, where an index that is masked out may lie outside the tensor.
fn clamped_selection(c: &Cx) -> Result<Selection> {
    let mut indices = c.get("indices").optional_tensors()?;
    for (index, length) in indices.iter_mut().zip(c.dims(c.x()?)) {
        let Some(index) = index else { continue };
        let bound = |size: Dim| c.sizes(c.dtype(*index), &[], vec![size]);
        *index = c.clamp(*index, bound(&length * -1)?, bound(&length - 1)?)?;
    }
    Selection::new(c, c.x()?, &indices)
}

/// Reduces the embeddings of each run of indices that starts at one of the offsets. An empty bag gives zeros.
fn embedding_bag(c: &Cx) -> Result<ValueId> {
    c.ignore(&["scale_grad_by_freq", "sparse"]);
    let kind = match c.get("mode").or(0).int()? {
        0 => Reduction::Sum,
        1 => Reduction::Mean,
        2 => Reduction::Max,
        other => bail!("{other} is not a mode"),
    };
    let weight = c.tensor("weight")?;
    let indices = c.flatten(c.tensor("indices")?)?;
    let offsets = c.flatten(c.tensor("offsets")?)?;
    let mut rows = c.gather(weight, indices, 0, 0)?;
    if let Some(factors) = c.optional_tensor("per_sample_weights")? {
        rows = c.mul(rows, c.unsqueeze(c.flatten(factors)?, &[1])?)?;
    }
    // Bags are numbered from 1, and padding goes to a bag 0 that is dropped.
    let mut bags = boundaries_passed(c, offsets, &c.dims(indices)[0])?;
    if let Some(padding) = c.get("padding_idx").optional(Argument::int)? {
        // The ops under `embedding_bag` have -1 for no padding.
        let from_end = if padding < 0 && c.is("embedding_bag") { c.dims(weight).swap_remove(0) } else { Dim::ZERO };
        bags = c.select(c.equal(indices, c.sizes(c.dtype(indices), &[], vec![from_end + padding])?)?, 0.0, bags)?;
    }
    let offset_count = c.dims(offsets).swap_remove(0);
    let mut reduced = c.segments(rows, bags, &offset_count + 1, kind)?;
    if kind == Reduction::Max {
        let members = c.segments(c.filled(DType::I32, 1.0, c.dims(bags))?, bags, &offset_count + 1, Reduction::Sum)?;
        let is_filled = c.unary(Unary::Not, c.equal(members, 0.0)?)?;
        reduced = c.select(c.unsqueeze(is_filled, &[1])?, reduced, 0.0)?;
    }
    c.narrow(reduced, 0, 1, offset_count - i64::from(c.get("include_last_offset").flag()?))
}

/// Shortens each of the rows that the indices name, if its norm is above the limit.
fn renormalize_embeddings(c: &Cx) -> Result<ValueId> {
    const EPSILON: f64 = 1e-7;
    let table = c.x()?;
    let indices = c.wrap_indices(c.flatten(c.tensor("indices")?)?, &c.dims(table)[c.axis(table, 0)?])?;
    let rows = c.gather(table, indices, 0, 0)?;
    let norms = vector_norm(c, rows, c.get("norm_type").float()?, &[1], true)?;
    let most = c.get("max_norm").float()?;
    let scales = c.select(c.less(most, norms)?, c.div(most, c.add(norms, EPSILON)?)?, 1.0)?;
    scatter_slices(c, table, 0, indices, c.mul(rows, scales)?, None)
}

/// Multiplies each run of rows by its matrix, as a mixture of experts does. The argument `offs` has the end of each
/// run, and rows past the last give zeros.
fn grouped_product(c: &Cx, matrices: ValueId) -> Result<ValueId> {
    let x = c.x()?;
    let ([length, _], [_, _, width]) = (&c.dims(x)[..], &c.dims(matrices)[..]) else {
        unsupported!("only a matrix times a stack of matrices is supported")
    };
    let ends = c.tensor("offs")?;
    // Each run takes one row too many, since LiteRT cannot multiply an empty matrix.
    let padded = c.pad(x, vec![(Dim::ZERO, Dim::ONE), (Dim::ZERO, Dim::ZERO)], PadMode::Constant, None)?;
    let mut products = Vec::new();
    let mut start = Dim::ZERO;
    for (group, end) in c.read_sizes(ends)?.into_iter().enumerate() {
        let rows = c.narrow(padded, 0, &start, &end - &start + 1)?;
        products.push(c.matmul(rows, c.squeeze(c.narrow(matrices, 0, group, 1)?, &[0])?)?);
        start = end;
    }
    let zero_row = c.sizes(DType::I32, &[], vec![start + products.len()])?;
    products.push(c.filled(c.dtype(x), 0.0, vec![Dim::ONE, width.clone()])?);
    let places = c.add(c.iota(DType::I32, length.clone())?, boundaries_passed(c, ends, length)?)?;
    c.gather(c.concat(&products, 0)?, c.min(places, zero_row)?, 0, 0)
}

/// The first operand as it lay in memory when the program was exported.
struct Storage {
    /// Its elements as a vector, in that order.
    elements: ValueId,
    /// Its axes, from the outermost in.
    perm: Vec<usize>,
    /// How far into a larger tensor's memory it starts.
    offset: i64,
}

impl Storage {
    fn of_operand(c: &Cx) -> Result<Self> {
        let x = c.x()?;
        let layout = Layout::of_operand(c.node);
        let Some((perm, offset)) = layout.and_then(|layout| Some((layout.dense_order()?, layout.offset))) else {
            unsupported!("its input has gaps or overlaps in memory; make it contiguous first")
        };
        if offset != 0 && c.ty(x).count().is_none() && c.get("storage_offset").is_given() {
            unsupported!("its input starts inside another tensor's memory; clone it first");
        }
        Ok(Self { elements: c.flatten(c.transpose(x, &perm)?)?, perm, offset })
    }

    /// Where among the elements the node's sizes and strides lead.
    fn positions(&self, c: &Cx) -> Result<ValueId> {
        let sizes = c.get("size").sizes()?;
        let strides = c.get("stride").sizes()?;
        ensure!(sizes.len() == strides.len(), "the strides {} do not fit the sizes {}", list(&strides), list(&sizes));
        let first = c.get("storage_offset").optional(Argument::size)?.map_or(Dim::ZERO, |offset| offset - self.offset);
        let last = &first + Dim::sum(sizes.iter().zip(&strides).map(|(size, stride)| (size - 1) * stride));
        let is_outside = Dim::from(-1).at_least(&first) || last.at_least(&c.dims(self.elements)[0]);
        if is_outside && !sizes.contains(&Dim::ZERO) {
            unsupported!("it reaches memory outside its input");
        }
        let scalar = |size: &Dim| c.sizes(DType::I32, &[], vec![size.clone()]);
        let mut positions = scalar(&first)?;
        for (axis, (size, stride)) in sizes.iter().zip(&strides).enumerate() {
            let steps = c.mul(c.iota(DType::I32, size.clone())?, scalar(stride)?)?;
            positions = c.add(positions, c.lay_along(steps, axis, sizes.len())?)?;
        }
        Ok(positions)
    }
}

/// Keeps the first elements in memory. A tensor that grows has undefined elements after them, for which zeros do.
fn resize(c: &Cx, dims: Vec<Dim>) -> Result<ValueId> {
    let is_row_major =
        Layout::of_result(c.node).and_then(|layout| layout.dense_order()).is_some_and(|perm| perm.is_sorted());
    if !is_row_major {
        unsupported!("only a contiguous result is supported");
    }
    let storage = Storage::of_operand(c)?;
    let count = Dim::product(&dims);
    let missing = (&count - &c.dims(storage.elements)[0]).greatest(0);
    let padded = c.pad(storage.elements, vec![(Dim::ZERO, missing)], PadMode::Constant, None)?;
    c.reshape(c.narrow(padded, 0, 0, count)?, dims)
}
