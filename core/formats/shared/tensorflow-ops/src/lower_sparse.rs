//! Lowers TensorFlow's ops on sparse tensors. Such a tensor is three plain ones: the coordinates of its entries, their
//! values, and its shape. See <https://www.tensorflow.org/guide/sparse_tensor>.

use tensorlathe_builder::axis_of;
use tensorlathe_format::lower::{Cx, MultiRule, Rule, only};
use tensorlathe_ir::prim::{Binary, CumSum, GatherNd, Reduction, Unary};
use tensorlathe_ir::{DType, Dim, Result, Type, ValueId, limits};

use crate::lower_nn::adjoint_if;

pub const RULES: &[(&str, Rule)] = &[
    ("SparseTensorDenseMatMul", matmul),
    ("SparseTensorDenseAdd", |c| {
        let sparse = Sparse::input(c, 0)?;
        c.scatter(c.arg(3)?, sparse.indices, sparse.values, Some(Reduction::Sum))
    }),
    ("SparseDenseCwiseAdd", |c| with_dense(c, Binary::Add)),
    ("SparseDenseCwiseMul", |c| with_dense(c, Binary::Mul)),
    ("SparseDenseCwiseDiv", |c| with_dense(c, Binary::Div)),
    ("SparseReduceSum", |c| reduced(c, Reduction::Sum)?.dense(c)),
    ("SparseReduceMax", |c| reduced(c, Reduction::Max)?.dense(c)),
    ("SparseSoftmax", softmax),
    ("SparseBincount", bincount),
];

pub const MULTI_RULES: &[(&str, MultiRule)] = &[
    ("SparseReorder", |c| Ok(Sparse::input(c, 0)?.ordered(c)?.results())),
    ("SparseReduceSumSparse", |c| Ok(reduced(c, Reduction::Sum)?.results())),
    ("SparseReduceMaxSparse", |c| Ok(reduced(c, Reduction::Max)?.results())),
    ("SparseReshape", reshape),
    ("SparseAdd", add),
    ("SparseSparseMaximum", |c| extreme(c, Reduction::Max, Binary::Max)),
    ("SparseSparseMinimum", |c| extreme(c, Reduction::Min, Binary::Min)),
    ("SparseConcat", concat),
    ("SparseSlice", |c| Ok(Sparse::input(c, 0)?.slice(c, c.arg(3)?, c.arg(4)?)?.results())),
    ("SparseSplit", split),
];

/// The plain tensors that make up a sparse one: its indices, values and shape.
const PARTS: usize = 3;

#[derive(Clone, Copy)]
struct Sparse {
    /// A matrix, with a row for each entry.
    indices: ValueId,
    values: ValueId,
    shape: ValueId,
    rank: usize,
}

/// The entries of an ordered sparse tensor, grouped by some of their coordinates.
struct Groups {
    /// For each entry, the number of its group.
    ids: ValueId,
    /// For each group, the position of its first entry.
    first_entries: ValueId,
    count: Dim,
}

impl Groups {
    fn reduce(&self, c: &Cx, values: ValueId, kind: Reduction) -> Result<ValueId> {
        c.segments(values, self.ids, self.count.clone(), kind)
    }

    /// For each group, whether it has just one entry.
    fn has_one_entry(&self, c: &Cx) -> Result<ValueId> {
        c.equal(self.reduce(c, c.filled(DType::I32, 1.0, c.dims(self.ids))?, Reduction::Sum)?, 1.0)
    }
}

impl Sparse {
    fn new(c: &Cx, indices: ValueId, values: ValueId, shape: ValueId) -> Result<Self> {
        let ([entries, index_width], [_], [shape_length]) =
            (&c.dims(indices)[..], &c.dims(values)[..], &c.dims(shape)[..])
        else {
            bail!("a sparse tensor needs a matrix of indices, a vector of values and a shape")
        };
        let Some(rank) = shape_length.known().or(index_width.known()).filter(|&rank| rank <= limits::RANK as i64)
        else {
            unsupported!("the rank of a sparse tensor must be fixed; set the input's shape")
        };
        Ok(Self {
            indices: c.reshape(indices, vec![entries.clone(), rank.into()])?,
            values: c.reshape(values, vec![entries.clone()])?,
            shape: c.reshape(shape, vec![rank.into()])?,
            rank: rank as usize,
        })
    }

    /// The three inputs from `first` on.
    fn input(c: &Cx, first: usize) -> Result<Self> {
        Self::new(c, c.arg(first)?, c.arg(first + 1)?, c.arg(first + 2)?)
    }

    fn results(self) -> Vec<ValueId> {
        vec![self.indices, self.values, self.shape]
    }

    fn entry_count(self, c: &Cx) -> Dim {
        c.dims(self.values).remove(0)
    }

    /// Each entry's coordinate along one axis.
    fn coordinates(self, c: &Cx, axis: usize) -> Result<ValueId> {
        c.squeeze(c.narrow(self.indices, 1, axis, 1)?, &[1])
    }

    /// The entries at these positions.
    fn pick(self, c: &Cx, positions: ValueId) -> Result<Self> {
        let indices = c.gather(self.indices, positions, 0, 0)?;
        Ok(Self { indices, values: c.gather(self.values, positions, 0, 0)?, ..self })
    }

    fn filter(self, c: &Cx, is_kept: ValueId) -> Result<Self> {
        self.pick(c, c.squeeze(c.non_zero(is_kept)?, &[1])?)
    }

    /// In row-major order. It sorts stably by each axis from the last, since a flat position could overflow.
    fn ordered(self, c: &Cx) -> Result<Self> {
        let mut sorted = self;
        for axis in (0..self.rank).rev() {
            let [_, order] = c.top_k(sorted.coordinates(c, axis)?, sorted.entry_count(c), 0, false)?;
            sorted = sorted.pick(c, order)?;
        }
        Ok(sorted)
    }

    /// Groups neighbouring entries that agree in their first `axes` coordinates.
    fn groups(self, c: &Cx, axes: usize) -> Result<Groups> {
        let positions = c.iota(DType::I32, self.entry_count(c))?;
        let previous = self.pick(c, c.max(c.sub(positions, 1.0)?, 0.0)?)?;
        let mut is_first = c.equal(positions, 0.0)?;
        for axis in 0..axes {
            let differs = c.not_equal(self.coordinates(c, axis)?, previous.coordinates(c, axis)?)?;
            is_first = c.binary(Binary::Or, is_first, differs)?;
        }
        let groups_so_far =
            c.emit(CumSum { axis: 0, exclusive: false, reverse: false }, &[c.cast(is_first, DType::I32)?])?;
        let first_entries = c.squeeze(c.non_zero(is_first)?, &[1])?;
        Ok(Groups { ids: c.sub(groups_so_far, 1.0)?, first_entries, count: c.dims(first_entries).remove(0) })
    }

    /// In order, and with the entries that share their coordinates reduced to one.
    fn merged(self, c: &Cx, kind: Reduction) -> Result<(Self, Groups)> {
        let ordered = self.ordered(c)?;
        let groups = ordered.groups(c, self.rank)?;
        let indices = c.gather(ordered.indices, groups.first_entries, 0, 0)?;
        Ok((Self { indices, values: groups.reduce(c, ordered.values, kind)?, ..self }, groups))
    }

    /// The entries of all the `parts`, in a tensor of this one's shape.
    fn with_entries_of(self, c: &Cx, parts: &[Self]) -> Result<Self> {
        let indices: Vec<ValueId> = parts.iter().map(|part| part.indices).collect();
        let values: Vec<ValueId> = parts.iter().map(|part| part.values).collect();
        Self::new(c, c.concat(&indices, 0)?, c.concat(&values, 0)?, self.shape)
    }

    /// As a plain tensor, with zeros where it has no entry. The entries must have distinct coordinates.
    fn dense(self, c: &Cx) -> Result<ValueId> {
        if self.rank == 0 {
            return c.reduce(Reduction::Sum, self.values, &[0], false);
        }
        let zeros = c.filled(c.dtype(self.values), 0.0, c.read_sizes(self.shape)?)?;
        c.scatter(zeros, self.indices, self.values, None)
    }

    /// The part that lies in a box, which may reach past the tensor's end.
    fn slice(self, c: &Cx, start: ValueId, size: ValueId) -> Result<Self> {
        let shape = c.max(c.min(size, c.sub(self.shape, start)?)?, 0.0)?;
        let moved = Self { indices: c.sub(self.indices, start)?, shape, ..self };
        let is_past_start = c.binary(Binary::LessEqual, 0.0, moved.indices)?;
        let is_inside = c.binary(Binary::And, is_past_start, c.less(moved.indices, shape)?)?;
        moved.filter(c, c.reduce(Reduction::Min, is_inside, &[1], false)?)
    }

    /// A vector like the shape, that is true at `axes`.
    fn axis_mask(self, c: &Cx, axes: &[usize]) -> Result<ValueId> {
        let flags = (0..self.rank).map(|axis| Dim::from(i64::from(axes.contains(&axis))));
        c.sizes(DType::Bool, &[self.rank], flags.collect())
    }
}

/// Turns each entry's coordinates into a flat position, and that into coordinates in the new shape.
///
/// Flat positions are 64 bits wide, since a sparse tensor may have far more elements than any dense one.
fn reshape(c: &Cx) -> Result<Vec<ValueId>> {
    let old_dims = c.sizes_at(1)?;
    // Reshaping a stand-in works out a size that is given as -1.
    let stand_in = c.opaque(Type::new(DType::F32, old_dims.clone()));
    let new_dims = c.dims(c.reshape_inferring(stand_in, c.values_at(2)?)?);
    let radix = |size: &Dim| c.sizes(DType::I64, &[], vec![size.greatest(1)]);

    let indices = c.x()?;
    let mut positions = c.filled(DType::I64, 0.0, vec![c.list_length(indices)?, Dim::ONE])?;
    for (axis, size) in old_dims.iter().enumerate() {
        positions = c.add(c.mul(positions, radix(size)?)?, c.narrow(indices, 1, axis, 1)?)?;
    }
    // An empty matrix leaves something to concatenate if the new rank is 0.
    let mut coordinates = vec![c.narrow(positions, 1, 0, 0)?];
    for (axis, size) in new_dims.iter().enumerate().rev() {
        let coordinate = if axis == 0 { positions } else { c.binary(Binary::FloorMod, positions, radix(size)?)? };
        coordinates.insert(0, coordinate);
        positions = c.binary(Binary::FloorDiv, positions, radix(size)?)?;
    }
    Ok(vec![c.concat(&coordinates, 1)?, c.sizes(DType::I64, &[new_dims.len()], new_dims)?])
}

/// Each entry scales a row of the dense matrix, and adds that to a row of the result.
fn matmul(c: &Cx) -> Result<ValueId> {
    let sparse = Sparse::input(c, 0)?;
    let dense = adjoint_if(c, c.arg(3)?, "adjoint_b")?;
    ensure!(sparse.rank == 2 && c.rank(dense) == 2, "needs two matrices");
    let is_adjoint = c.flag("adjoint_a")?;
    let row_axis = usize::from(is_adjoint);
    let factors = if is_adjoint { c.conjugate(sparse.values)? } else { sparse.values };
    let dense_rows = c.gather(dense, sparse.coordinates(c, 1 - row_axis)?, 0, 0)?;
    let terms = c.mul(dense_rows, c.unsqueeze(factors, &[1])?)?;
    let row_count = c.read_sizes(sparse.shape)?.remove(row_axis);
    c.segments(terms, sparse.coordinates(c, row_axis)?, row_count, Reduction::Sum)
}

/// New values for the entries, from each and from the element of a dense tensor that broadcasts to it.
fn with_dense(c: &Cx, op: Binary) -> Result<ValueId> {
    let sparse = Sparse::input(c, 0)?;
    let dense = c.arg(3)?;
    let dims = c.dims(dense);
    ensure!(dims.len() <= sparse.rank, "{} does not broadcast to rank {}", c.ty(dense), sparse.rank);
    if dims.is_empty() {
        return c.binary(op, sparse.values, dense);
    }
    let indices = c.cast(c.narrow(sparse.indices, 1, sparse.rank - dims.len(), dims.len())?, DType::I32)?;
    // Clamping makes every entry read element 0 of an axis that broadcasts.
    let last_indices = c.sizes(DType::I32, &[dims.len()], dims.iter().map(|size| size - 1).collect())?;
    c.binary(op, sparse.values, c.emit(GatherNd {}, &[dense, c.min(indices, last_indices)?])?)
}

/// Reduces the axes that the fourth input names. What is not an entry takes no part.
fn reduced(c: &Cx, kind: Reduction) -> Result<Sparse> {
    let sparse = Sparse::input(c, 0)?;
    let axes = c.ints_at(3)?.into_iter().map(|axis| axis_of(axis, sparse.rank)).collect::<Result<Vec<_>>>()?;
    let is_reduced = sparse.axis_mask(c, &axes)?;
    // With their reduced coordinates set to 0, the entries that belong together coincide.
    let indices = c.select(is_reduced, 0.0, sparse.indices)?;
    let shape = c.select(is_reduced, 1.0, sparse.shape)?;
    let (merged, _) = Sparse { indices, shape, ..sparse }.merged(c, kind)?;
    if c.flag("keep_dims")? {
        return Ok(merged);
    }
    let kept_axes: Vec<Dim> = (0..sparse.rank).filter(|axis| !axes.contains(axis)).map(Dim::from).collect();
    let rank = kept_axes.len();
    let kept_axes = c.sizes(DType::I32, &[rank], kept_axes)?;
    let indices = c.gather(merged.indices, kept_axes, 1, 0)?;
    Ok(Sparse { indices, values: merged.values, shape: c.gather(sparse.shape, kept_axes, 0, 0)?, rank })
}

/// Over the entries along the last axis. The values come in row-major order.
fn softmax(c: &Cx) -> Result<ValueId> {
    let sparse = Sparse::input(c, 0)?.ordered(c)?;
    let rows = sparse.groups(c, sparse.rank.saturating_sub(1))?;
    let over_row = |values, kind| c.gather(rows.reduce(c, values, kind)?, rows.ids, 0, 0);
    let exponentials = c.unary(Unary::Exp, c.sub(sparse.values, over_row(sparse.values, Reduction::Max)?)?)?;
    c.div(exponentials, over_row(exponentials, Reduction::Sum)?)
}

/// The entries of the op's two sparse inputs, with those that both have reduced to one.
fn union(c: &Cx, kind: Reduction) -> Result<(Sparse, Groups)> {
    let left = Sparse::input(c, 0)?;
    left.with_entries_of(c, &[left, Sparse::input(c, 3)?])?.merged(c, kind)
}

/// Where both tensors have an entry, a sum below the threshold is dropped.
fn add(c: &Cx) -> Result<Vec<ValueId>> {
    let (sum, groups) = union(c, Reduction::Sum)?;
    let is_large = c.binary(Binary::LessEqual, c.arg(6)?, c.magnitude(c.complex_parts(sum.values)?)?)?;
    Ok(sum.filter(c, c.binary(Binary::Or, groups.has_one_entry(c)?, is_large)?)?.results())
}

/// An entry that only one tensor has meets a 0 in the other.
fn extreme(c: &Cx, kind: Reduction, op: Binary) -> Result<Vec<ValueId>> {
    let (merged, groups) = union(c, kind)?;
    let values = c.select(groups.has_one_entry(c)?, c.binary(op, merged.values, 0.0)?, merged.values)?;
    Ok(vec![merged.indices, values])
}

/// The inputs are all the indices, then all the values, and then all the shapes.
fn concat(c: &Cx) -> Result<Vec<ValueId>> {
    let count = c.args().len() / PARTS;
    let part = |index: usize| Sparse::new(c, c.arg(index)?, c.arg(count + index)?, c.arg(2 * count + index)?);
    let mut whole = part(0)?;
    let is_concat_axis = whole.axis_mask(c, &[axis_of(c.required_int("concat_dim")?, whole.rank)?])?;
    let mut parts = vec![whole];
    for index in 1..count {
        let part = part(index)?;
        let offset = c.select(is_concat_axis, whole.shape, 0.0)?;
        parts.push(Sparse { indices: c.add(part.indices, offset)?, ..part });
        whole.shape = c.add(part.shape, offset)?;
    }
    Ok(whole.with_entries_of(c, &parts)?.ordered(c)?.results())
}

/// If the axis does not divide evenly, the first parts are one longer. The results are laid out as `concat`'s inputs.
fn split(c: &Cx) -> Result<Vec<ValueId>> {
    let sparse = Sparse::input(c, 1)?;
    let axis = axis_of(c.int_at(0)?, sparse.rank)?;
    let count = c.int("num_split", c.node.outputs.len() as i64 / PARTS as i64)?;
    ensure!((1..=limits::RESULTS as i64 / PARTS as i64).contains(&count), "cannot split into {count} parts");
    let dims = c.read_sizes(sparse.shape)?;
    let shortest = &dims[axis] / count;
    let left_over = &dims[axis] - &shortest * count;
    let start_of = |part: i64| &shortest * part + left_over.least(part);
    let with_axis_set = |mut sizes: Vec<Dim>, along_axis: Dim| {
        sizes[axis] = along_axis;
        c.sizes(DType::I64, &[sparse.rank], sizes)
    };
    let mut slices = Vec::new();
    for part in 0..count {
        let start = with_axis_set(vec![Dim::ZERO; sparse.rank], start_of(part))?;
        let size = with_axis_set(dims.clone(), start_of(part + 1) - start_of(part))?;
        slices.push(sparse.slice(c, start, size)?);
    }
    let indices = slices.iter().map(|slice| slice.indices);
    let values = slices.iter().map(|slice| slice.values);
    let shapes = slices.iter().map(|slice| slice.shape);
    Ok(indices.chain(values).chain(shapes).collect())
}

/// Counts the values, for each row if the tensor is a matrix. Values past the last bin are dropped.
fn bincount(c: &Cx) -> Result<ValueId> {
    let sparse = Sparse::input(c, 0)?;
    let bins = only(c.sizes_at(3)?)?;
    let is_binary = c.flag("binary_output")?;
    let mut weights = c.arg(4)?;
    if is_binary || c.ty(weights).count() == Some(0) {
        weights = c.filled(c.dtype(weights), 1.0, c.dims(sparse.values))?;
    }
    // One more bin takes the values that are too large, and is cut off at the end.
    let bin_of_entry = c.min(c.cast(sparse.values, DType::I32)?, c.sizes(DType::I32, &[], vec![bins.clone()])?)?;
    let mut coordinates = vec![bin_of_entry];
    let mut dims = vec![&bins + 1];
    if sparse.rank > 1 {
        coordinates.insert(0, c.cast(sparse.coordinates(c, 0)?, DType::I32)?);
        dims.insert(0, c.read_sizes(sparse.shape)?.remove(0));
    }
    let zeros = c.filled(c.dtype(weights), 0.0, dims)?;
    let sums = c.scatter(zeros, c.stack(&coordinates, 1)?, weights, Some(Reduction::Sum))?;
    let sums = c.narrow(sums, c.rank(sums) - 1, 0, bins)?;
    if is_binary { c.min(sums, 1.0) } else { Ok(sums) }
}
