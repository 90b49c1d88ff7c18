//! Searching, sorting and scattering, with the options that formats have for them.

use tensorlathe_cpu as cpu;
use tensorlathe_ir::prim::{
    Binary, GatherNd, NonZero, Prim, Reduction, Scatter, Suppress, TopK, Unary, Unique, inverse,
};
use tensorlathe_ir::{Constant, DType, Dim, Result, Symbol, ValueId};

use crate::Builder;

impl Builder {
    /// Adds an op whose result has a length, of at most `bound`, that depends on its operands' values.
    ///
    /// If they are constants, it is evaluated here: plain folding needs the result's shape beforehand.
    fn search(&self, make_op: impl Fn(Symbol) -> Prim, operands: &[ValueId], bound: Dim) -> Result<Vec<ValueId>> {
        let count = self.fresh(Symbol::size);
        self.limit(&count, &bound);
        let op = make_op(count);
        let results = self.emit_all(op.clone(), operands)?;
        if !op.used_symbols().is_empty() {
            return Ok(results);
        }
        let numeric_constant =
            |&value: &ValueId| self.as_constant(value).filter(|constant| constant.dtype().is_numeric());
        let Some(constants) = operands.iter().map(numeric_constant).collect::<Option<Vec<_>>>() else {
            return Ok(results);
        };
        let tensors = constants.iter().map(Constant::tensor).collect::<Result<Vec<_>>>()?;
        let Some(folded) = cpu::search(&op, &tensors) else { return Ok(results) };
        Ok(folded?.into_iter().map(|tensor| self.constant(tensor)).collect())
    }

    /// The coordinates of the elements that are not zero, as `int64[count, rank]`.
    pub fn non_zero(&self, x: ValueId) -> Result<ValueId> {
        let is_non_zero = self.with_rank(self.cast(x, DType::Bool)?, 1)?;
        let coordinates =
            self.search(|count| NonZero { count }.into(), &[is_non_zero], Dim::product(&self.dims(x)))?[0];
        self.narrow(coordinates, 1, 0, self.rank(x))
    }

    /// The slices along `axis` at which the vector `mask` is true.
    pub fn compress(&self, x: ValueId, mask: ValueId, axis: usize) -> Result<ValueId> {
        self.gather(x, self.squeeze(self.non_zero(mask)?, &[1])?, axis, 0)
    }

    /// The results of the [`Unique`] primitive.
    pub fn unique(&self, x: ValueId) -> Result<Vec<ValueId>> {
        self.search(|count| Unique { count }.into(), &[x], Dim::product(&self.dims(x)))
    }

    /// The `k` largest or smallest elements along `axis`, and their positions.
    pub fn top_k(&self, x: ValueId, k: Dim, axis: usize, largest: bool) -> Result<[ValueId; 2]> {
        // The primitive finds the largest, so for the smallest the order is reversed before and after.
        let flipped = |x| {
            if largest {
                Ok(x)
            } else if self.dtype(x).is_float() {
                self.unary(Unary::Neg, x)
            } else {
                self.bitwise_not(x)
            }
        };
        let last = self.rank(x).saturating_sub(1);
        let best = self.emit_all(TopK { k }.into(), &[flipped(self.move_axis(x, axis, last)?)?])?;
        let values = self.move_axis(flipped(best[0])?, last, axis)?;
        let positions = self.move_axis(best[1], last, axis)?;
        Ok([values, positions])
    }

    /// Non-maximum suppression, which gives the positions of at most `most` boxes. Without a `score_threshold`, no
    /// score is too low.
    pub fn suppress(
        &self,
        [boxes, scores, overlap_threshold]: [ValueId; 3],
        score_threshold: Option<ValueId>,
        most: Dim,
    ) -> Result<ValueId> {
        let score_threshold = score_threshold.map_or_else(|| self.scalar(DType::F32, f64::NEG_INFINITY), Ok)?;
        let operands =
            [boxes, scores, self.reshape(overlap_threshold, vec![])?, self.reshape(score_threshold, vec![])?];
        let operands = operands.iter().map(|&x| self.cast(x, DType::F32)).collect::<Result<Vec<_>>>()?;
        let most = most.least(Dim::product(&self.dims(scores)));
        Ok(self.search(|count| Suppress { most: most.clone(), count }.into(), &operands, most.clone())?[0])
    }

    /// Writes `updates` at the coordinates along the last axis of `indices`, or combines them with what is there.
    pub fn scatter(
        &self,
        x: ValueId,
        indices: ValueId,
        updates: ValueId,
        combine: Option<Reduction>,
    ) -> Result<ValueId> {
        self.emit(Scatter { combine }, &[x, indices, updates])
    }

    /// A scatter whose indices name slices along the first axis. The updates broadcast.
    pub fn scatter_rows(
        &self,
        x: ValueId,
        rows: ValueId,
        updates: ValueId,
        combine: Option<Reduction>,
    ) -> Result<ValueId> {
        let dims = self.dims(rows).into_iter().chain(self.dims(x).into_iter().skip(1)).collect();
        self.scatter(x, self.unsqueeze(rows, &[-1])?, self.broadcast_to(updates, dims)?, combine)
    }

    /// Reduces the slices of `x` that share an id. An empty segment gives 0, 1, or the lowest or highest finite value.
    pub fn segments(&self, x: ValueId, ids: ValueId, count: Dim, kind: Reduction) -> Result<ValueId> {
        let dtype = self.dtype(x);
        let tail = self.dims(x).into_iter().skip(self.rank(ids));
        if kind == Reduction::Mean {
            let members =
                self.segments(self.filled(dtype, 1.0, self.dims(ids))?, ids, count.clone(), Reduction::Sum)?;
            let sums = self.segments(x, ids, count, Reduction::Sum)?;
            return self.div(sums, self.lay_along(self.max(members, 1.0)?, 0, self.rank(sums))?);
        }
        let (lowest, highest) = dtype.range();
        let neutral = match kind {
            Reduction::Max => lowest,
            Reduction::Min => highest,
            Reduction::Prod => 1.0,
            Reduction::Sum | Reduction::Mean => 0.0,
        };
        let empty_segments = self.filled(dtype, neutral, [count].into_iter().chain(tail).collect())?;
        self.scatter_rows(empty_segments, ids, x, Some(kind))
    }

    /// For each position along the first of `axes`, reverses as many elements along the second as `lengths` says.
    pub fn reverse_sequence(&self, x: ValueId, lengths: ValueId, axes: [usize; 2]) -> Result<ValueId> {
        let perm: Vec<usize> = axes.into_iter().chain((0..self.rank(x)).filter(|axis| !axes.contains(axis))).collect();
        let x = self.transpose(x, &perm)?;
        let lengths = self.unsqueeze(self.cast(lengths, DType::I32)?, &[1])?;
        let steps = self.iota(DType::I32, self.dims(x).remove(1))?;
        let sources = self.select(self.less(steps, lengths)?, self.sub(self.sub(lengths, 1.0)?, steps)?, steps)?;
        self.transpose(self.gather(x, sources, 1, 1)?, &inverse(&perm))
    }

    /// For each element, how many of the ascending `boundaries` are not above it.
    pub fn bucketize(&self, x: ValueId, boundaries: ValueId) -> Result<ValueId> {
        let column = self.unsqueeze(self.cast(x, self.dtype(boundaries))?, &[-1])?;
        let is_past = self.binary(Binary::LessEqual, boundaries, column)?;
        self.reduce(Reduction::Sum, self.cast(is_past, DType::I32)?, &[-1], false)
    }

    /// For coordinates along the last axis of `indices`, the positions in a flattened tensor of `dims`.
    pub fn linear_indices(&self, indices: ValueId, dims: &[Dim]) -> Result<ValueId> {
        let strides = (1..=dims.len()).map(|next| Dim::product(&dims[next..])).collect();
        let indices = self.cast(indices, DType::I32)?;
        let strides = self.sizes(DType::I32, &[dims.len()], strides)?;
        let offsets = if dims.len() == 1 { indices } else { self.mul(indices, strides)? };
        self.reduce(Reduction::Sum, offsets, &[-1], false)
    }

    /// Picks single elements by one tensor of indices for each leading axis. Those tensors broadcast together.
    pub fn pick(&self, x: ValueId, coordinates: &[ValueId]) -> Result<ValueId> {
        let coordinates =
            coordinates.iter().map(|&indices| self.cast(indices, DType::I32)).collect::<Result<Vec<_>>>()?;
        // The sum is built only for its shape.
        let dims = self.dims(self.combine(Binary::Add, &coordinates)?);
        let broadcast =
            coordinates.iter().map(|&indices| self.broadcast_to(indices, dims.clone())).collect::<Result<Vec<_>>>()?;
        self.emit(GatherNd {}, &[x, self.stack(&broadcast, -1)?])
    }
}
