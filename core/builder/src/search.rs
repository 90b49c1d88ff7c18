//! Searching, sorting and scattering, as formats spell them.

use tensorlathe_cpu as cpu;
use tensorlathe_ir::prim::{
    Binary, GatherNd, NonZero, Prim, Reduction, Scatter, Suppress, TopK, Unary, Unique, inverse,
};
use tensorlathe_ir::{Constant, DType, Dim, Result, Symbol, ValueId};

use crate::Builder;

impl Builder {
    /// Adds an op whose result has a length, of at most `bound`, that depends on its operands' values.
    fn search(&self, op: impl Fn(Symbol) -> Prim, operands: &[ValueId], bound: Dim) -> Result<Vec<ValueId>> {
        let count = self.fresh(Symbol::size);
        self.limit(&count, &bound);
        let op = op(count);
        let constants = operands.iter().map(|&value| self.as_constant(value));
        let results = self.emit_all(op.clone(), operands)?;
        let is_known = |constant: &Constant| constant.dtype().is_numeric() && op.used_symbols().is_empty();
        let Some(constants) = constants.map(|constant| constant.filter(is_known)).collect::<Option<Vec<_>>>() else {
            return Ok(results);
        };
        let tensors = constants.iter().map(Constant::tensor).collect::<Result<Vec<_>>>()?;
        let folded = cpu::search(&op, &tensors).transpose()?;
        Ok(folded.map_or(results, |tensors| tensors.into_iter().map(|tensor| self.constant(tensor)).collect()))
    }

    /// The coordinates of the elements that are not zero, as `int64[count, rank]`.
    pub fn non_zero(&self, x: ValueId) -> Result<ValueId> {
        let holds = self.with_rank(self.cast(x, DType::Bool)?, 1)?;
        let found = self.search(|count| NonZero { count }.into(), &[holds], Dim::product(&self.dims(x)))?[0];
        self.narrow(found, 1, 0, self.rank(x))
    }

    /// The slices along `axis` at which the vector `mask` is true.
    pub fn compress(&self, x: ValueId, mask: ValueId, axis: usize) -> Result<ValueId> {
        self.gather(x, self.squeeze(self.non_zero(mask)?, &[1])?, axis, 0)
    }

    pub fn unique(&self, x: ValueId) -> Result<Vec<ValueId>> {
        self.search(|count| Unique { count }.into(), &[x], Dim::product(&self.dims(x)))
    }

    /// The `k` largest or smallest elements along `axis`, and their positions.
    pub fn top_k(&self, x: ValueId, k: Dim, axis: usize, largest: bool) -> Result<[ValueId; 2]> {
        let flipped = |x| match self.dtype(x) {
            _ if largest => Ok(x),
            dtype if dtype.is_float() => self.unary(Unary::Neg, x),
            _ => self.bitwise_not(x),
        };
        let last = self.rank(x).saturating_sub(1);
        let best = self.emit_all(TopK { k }.into(), &[flipped(self.move_axis(x, axis, last)?)?])?;
        Ok([self.move_axis(flipped(best[0])?, last, axis)?, self.move_axis(best[1], last, axis)?])
    }

    /// Non-maximum suppression. Without `least`, no score is too low.
    pub fn suppress(
        &self,
        [boxes, scores, overlap]: [ValueId; 3],
        least: Option<ValueId>,
        most: Dim,
    ) -> Result<ValueId> {
        let least = least.map_or_else(|| self.scalar(DType::F32, f64::NEG_INFINITY), Ok)?;
        let operands = [boxes, scores, self.reshape(overlap, vec![])?, self.reshape(least, vec![])?];
        let operands = operands.iter().map(|&x| self.cast(x, DType::F32)).collect::<Result<Vec<_>>>()?;
        let most = most.least(Dim::product(&self.dims(scores)));
        Ok(self.search(|count| Suppress { most: most.clone(), count }.into(), &operands, most.clone())?[0])
    }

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
        let start = match kind {
            Reduction::Max => dtype.range().0,
            Reduction::Min => dtype.range().1,
            _ => f64::from(u8::from(kind == Reduction::Prod)),
        };
        self.scatter_rows(self.filled(dtype, start, [count].into_iter().chain(tail).collect())?, ids, x, Some(kind))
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
        let is_past =
            self.binary(Binary::LessEqual, boundaries, self.unsqueeze(self.cast(x, self.dtype(boundaries))?, &[-1])?)?;
        self.reduce(Reduction::Sum, self.cast(is_past, DType::I32)?, &[-1], false)
    }

    /// For coordinates along the last axis of `indices`, the positions in a flattened tensor of `dims`.
    pub fn linear_indices(&self, indices: ValueId, dims: &[Dim]) -> Result<ValueId> {
        let strides = (1..=dims.len()).map(|next| Dim::product(&dims[next..])).collect();
        let indices = self.cast(indices, DType::I32)?;
        let strides = self.sizes(DType::I32, &[dims.len()], strides)?;
        self.reduce(Reduction::Sum, if dims.len() == 1 { indices } else { self.mul(indices, strides)? }, &[-1], false)
    }

    /// Picks single elements by one tensor of indices for each leading axis. Those tensors broadcast together.
    pub fn pick(&self, x: ValueId, coordinates: &[ValueId]) -> Result<ValueId> {
        let coordinates = coordinates.iter().map(|&at| self.cast(at, DType::I32)).collect::<Result<Vec<_>>>()?;
        let dims = self.dims(self.combine(Binary::Add, &coordinates)?);
        let spread = coordinates.iter().map(|&at| self.broadcast_to(at, dims.clone())).collect::<Result<Vec<_>>>()?;
        self.emit(GatherNd {}, &[x, self.stack(&spread, -1)?])
    }
}
