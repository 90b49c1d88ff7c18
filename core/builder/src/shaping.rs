//! Reshaping, slicing, joining and indexing, as formats spell them.

use tensorlathe_ir::prim::{
    Binary, Broadcast, Concat, Gather, Iota, Pad, PadMode, Prim, Reshape, Slice, SliceAxis, Transpose, Unary,
};
use tensorlathe_ir::{DType, Dim, Result, ValueId, limits, list};

use crate::{Builder, is_never_negative};

/// An axis that may count from the end.
pub fn axis_of(axis: i64, rank: usize) -> Result<usize> {
    let from_start = if axis < 0 { axis.saturating_add(rank as i64) } else { axis };
    ensure!((0..rank as i64).contains(&from_start), "axis {axis} is out of range for rank {rank}");
    Ok(from_start as usize)
}

/// Python's `start:end:step` on an axis of `length`.
pub fn clamped_range(length: &Dim, start: Option<&Dim>, end: Option<&Dim>, step: i64) -> Result<SliceAxis> {
    ensure!(step != 0, "cannot step by 0");
    Ok(SliceAxis::clamped(length, start, end, step.clamp(-limits::AXIS, limits::AXIS)))
}

impl Builder {
    /// Repeats each attention head, on the second axis, so that there are `heads`.
    pub fn repeat_heads(&self, x: ValueId, heads: &Dim) -> Result<ValueId> {
        let mut dims = self.dims(x);
        let mut spread = dims.clone();
        spread.insert(2, heads / &dims[1]);
        dims[1] = heads.clone();
        self.reshape(self.broadcast_to(self.unsqueeze(x, &[2])?, spread)?, dims)
    }

    /// Ascending axes, without repeats.
    pub fn axis_set(&self, x: ValueId, axes: &[i64]) -> Result<Vec<usize>> {
        let mut axes = axes.iter().map(|&axis| axis_of(axis, self.rank(x))).collect::<Result<Vec<_>>>()?;
        axes.sort_unstable();
        axes.dedup();
        Ok(axes)
    }

    pub fn reshape(&self, x: ValueId, dims: Vec<Dim>) -> Result<ValueId> {
        self.emit(Reshape { dims }, &[x])
    }

    pub fn flatten(&self, x: ValueId) -> Result<ValueId> {
        self.reshape(x, vec![Dim::product(&self.dims(x))])
    }

    /// Reshapes to `target`, where -1 stands for whatever is left.
    pub fn reshape_inferring(&self, x: ValueId, mut target: Vec<Dim>) -> Result<ValueId> {
        let mut have = self.dims(x);
        ensure_limit!(target.len() <= limits::RANK, "a rank of {} is past the limit of {}", target.len(), limits::RANK);
        let is_open = |size: &Dim| size.has_signed_symbol() && !have.contains(size) && !size.differs(&Dim::from(-1));
        let open: Vec<usize> = (0..target.len()).filter(|&axis| is_open(&target[axis])).collect();
        ensure!(target.iter().filter(|size| size.is(-1)).count() < 2, "{} has more than one -1", list(&target));
        if let Some(at) = target.iter().position(|size| size.is(-1)) {
            let mut rest = Vec::new();
            for size in target.iter().filter(|size| !size.is(-1)) {
                match have.iter().position(|own| own == size) {
                    Some(same) => drop(have.remove(same)),
                    None => rest.push(size),
                }
            }
            let rest = Dim::product(rest);
            ensure!(!rest.is(0), "the -1 in {} could be any size", list(&target));
            target[at] = Dim::product(&have) / rest;
        } else if !open.is_empty() {
            // Which size is -1, if any, is only known while running.
            let given: Vec<Dim> = target.iter().map(|size| size.greatest(1)).collect();
            let left = self.abbreviate(&(Dim::product(&have) / Dim::product(&given)))?;
            for axis in open {
                target[axis] = self.abbreviate(&(&target[axis] + target[axis].is_less(0) * (&left + 1)))?;
            }
        }
        self.reshape(x, target)
    }

    /// Adds leading axes of length 1 up to `rank`.
    pub fn with_rank(&self, x: ValueId, rank: usize) -> Result<ValueId> {
        let dims = self.dims(x);
        self.reshape(x, [vec![Dim::ONE; rank.saturating_sub(dims.len())], dims].concat())
    }

    /// Places the axes of `x` from `axis` on, in a shape of `rank` whose other axes have length 1.
    pub fn lay_along(&self, x: ValueId, axis: usize, rank: usize) -> Result<ValueId> {
        let dims = self.dims(x);
        ensure!(axis + dims.len() <= rank, "{} does not fit at axis {axis} of rank {rank}", self.ty(x));
        self.reshape(x, [vec![Dim::ONE; axis], dims.clone(), vec![Dim::ONE; rank - axis - dims.len()]].concat())
    }

    /// Inserts axes of length 1, at positions counted in the result.
    pub fn unsqueeze(&self, x: ValueId, axes: &[i64]) -> Result<ValueId> {
        let mut dims = self.dims(x);
        let mut at = axes.iter().map(|&axis| axis_of(axis, dims.len() + axes.len())).collect::<Result<Vec<_>>>()?;
        at.sort_unstable();
        ensure!(at.is_sorted_by(|a, b| a < b), "the axes {} repeat", list(axes));
        at.into_iter().for_each(|axis| dims.insert(axis, Dim::ONE));
        self.reshape(x, dims)
    }

    pub fn squeeze(&self, x: ValueId, axes: &[usize]) -> Result<ValueId> {
        let ty = self.ty(x);
        let (dropped, kept): (Vec<_>, Vec<_>) = ty.dims.iter().enumerate().partition(|(axis, _)| axes.contains(axis));
        if let Some((axis, _)) = dropped.iter().find(|(_, size)| size.differs(&Dim::ONE)) {
            bail!("axis {axis} of {ty} does not have length 1");
        }
        self.reshape(x, kept.into_iter().map(|(_, size)| size.clone()).collect())
    }

    /// Drops the given axes, or with none given all of length 1.
    pub fn squeeze_some_or_all(&self, x: ValueId, axes: &[i64]) -> Result<ValueId> {
        if !axes.is_empty() {
            return self.squeeze(x, &self.axis_set(x, axes)?);
        }
        let dims = self.dims(x);
        // The axis of `x[:1]` is meant to go. Where it is empty instead, the reshape fails.
        let is_unit = |size: &Dim| Dim::ONE.at_least(size) && size.at_least_unless_empty(1);
        if let Some(size) = dims.iter().find(|size| !is_unit(size) && !size.differs(&Dim::ONE)) {
            unsupported!("the result's rank depends on whether {size} is 1; set the input's shape");
        }
        self.reshape(x, dims.into_iter().filter(|size| !is_unit(size)).collect())
    }

    pub fn transpose(&self, x: ValueId, perm: &[usize]) -> Result<ValueId> {
        self.emit(Transpose { perm: perm.to_vec() }, &[x])
    }

    /// `transpose`, by axes that may count from the end.
    pub fn transpose_by(&self, x: ValueId, perm: &[i64]) -> Result<ValueId> {
        self.transpose(x, &perm.iter().map(|&axis| axis_of(axis, self.rank(x))).collect::<Result<Vec<_>>>()?)
    }

    pub fn move_axis(&self, x: ValueId, from: usize, to: usize) -> Result<ValueId> {
        ensure!(from.max(to) < self.rank(x), "{} has no axis {}", self.ty(x), from.max(to));
        let mut perm: Vec<usize> = (0..self.rank(x)).filter(|&axis| axis != from).collect();
        perm.insert(to, from);
        self.transpose(x, &perm)
    }

    pub fn broadcast_to(&self, x: ValueId, dims: Vec<Dim>) -> Result<ValueId> {
        let x = self.with_rank(x, dims.len())?;
        self.emit(Broadcast { dims }, &[x])
    }

    pub fn filled(&self, dtype: DType, value: f64, dims: Vec<Dim>) -> Result<ValueId> {
        self.broadcast_to(self.scalar(dtype, value)?, dims)
    }

    /// Slices some axes, and keeps the others whole.
    pub fn slice(&self, x: ValueId, ranges: impl IntoIterator<Item = (usize, SliceAxis)>) -> Result<ValueId> {
        let mut axes: Vec<SliceAxis> = self.dims(x).iter().map(SliceAxis::whole).collect();
        for (axis, range) in ranges {
            *axes.get_mut(axis).ok_or_else(|| invalid!("{} has no axis {axis}", self.ty(x)))? = range;
        }
        self.emit(Slice { axes }, &[x])
    }

    pub fn narrow(&self, x: ValueId, axis: usize, start: impl Into<Dim>, size: impl Into<Dim>) -> Result<ValueId> {
        self.slice(x, [(axis, SliceAxis { start: start.into(), size: size.into(), step: 1 })])
    }

    pub fn reverse(&self, x: ValueId, axes: &[usize]) -> Result<ValueId> {
        let ranges = self.dims(x).into_iter().enumerate().filter(|(axis, _)| axes.contains(axis));
        self.slice(x, ranges.map(|(axis, size)| (axis, SliceAxis { start: &size - 1, size, step: -1 })))
    }

    /// Cuts an axis into parts of the given sizes, of which one may be -1.
    pub fn split(&self, x: ValueId, axis: usize, sizes: &[Dim]) -> Result<Vec<ValueId>> {
        let length = self.dims(x).swap_remove(axis);
        let given = sizes.iter().filter(|size| !size.is(-1)).fold(Dim::ZERO, |all, size| all + size);
        let mut start = Dim::ZERO;
        let mut parts = Vec::new();
        let sizes: Vec<Dim> =
            sizes.iter().map(|size| if size.is(-1) { &length - &given } else { size.clone() }).collect();
        let total = sizes.iter().fold(Dim::ZERO, |all, size| all + size);
        if total.differs(&length) {
            // Each of the node's results keeps the message, so a long list would cost its square.
            ensure!(sizes.len() <= limits::RANK, "the sizes of its {} parts do not add up to {length}", sizes.len());
            bail!("the sizes {} do not add up to {length}", list(&sizes));
        }
        for size in &sizes {
            parts.push(self.narrow(x, axis, &start, size)?);
            start = start + size;
        }
        Ok(parts)
    }

    pub fn split_evenly(&self, x: ValueId, axis: usize, parts: usize) -> Result<Vec<ValueId>> {
        ensure!(parts > 0, "cannot split into no parts");
        self.split(x, axis, &vec![&self.dims(x)[axis] / parts; parts])
    }

    pub fn unstack(&self, x: ValueId, axis: i64, parts: usize) -> Result<Vec<ValueId>> {
        let axis = axis_of(axis, self.rank(x))?;
        self.split(x, axis, &vec![Dim::ONE; parts])?.into_iter().map(|part| self.squeeze(part, &[axis])).collect()
    }

    pub fn concat(&self, parts: &[ValueId], axis: i64) -> Result<ValueId> {
        let Some(&first) = parts.first() else { bail!("has nothing to join") };
        self.emit(Concat { axis: axis_of(axis, self.rank(first))? }, parts)
    }

    pub fn stack(&self, parts: &[ValueId], axis: i64) -> Result<ValueId> {
        self.concat(&parts.iter().map(|&part| self.unsqueeze(part, &[axis])).collect::<Result<Vec<_>>>()?, axis)
    }

    /// Pads with `fill`, which is zero if not given, or by a mode that needs none.
    pub fn pad(&self, x: ValueId, pads: Vec<(Dim, Dim)>, mode: PadMode, fill: Option<ValueId>) -> Result<ValueId> {
        let mut operands = vec![x];
        if mode == PadMode::Constant {
            operands.push(fill.map_or_else(|| self.scalar(self.dtype(x), 0.0), |fill| self.reshape(fill, vec![]))?);
        }
        self.emit(Pad { pads, mode }, &operands)
    }

    /// The kernel sizes of a convolution's filter.
    pub fn kernel_of(&self, filter: ValueId) -> Result<Vec<i64>> {
        let [kernel @ .., _, _] = &self.dims(filter)[..] else { bail!("{} is not a filter", self.ty(filter)) };
        let Some(kernel) = kernel.iter().map(Dim::known).collect() else {
            unsupported!("the kernel's size must be fixed")
        };
        Ok(kernel)
    }

    /// The groups of a convolution whose format leaves them to be worked out from the channel counts.
    pub fn groups_of(&self, channels: &Dim, filter: ValueId) -> i64 {
        let inputs = self.dims(filter).into_iter().nth_back(1).unwrap_or(Dim::ONE);
        (channels / inputs).known().map_or(1, |groups| groups.max(1))
    }

    pub fn iota(&self, dtype: DType, length: Dim) -> Result<ValueId> {
        self.cast(self.emit(Iota { length }, &[])?, dtype)
    }

    /// Column minus row, for the last two axes of `x`.
    pub fn diagonals(&self, x: ValueId) -> Result<ValueId> {
        let [.., rows, columns] = &self.dims(x)[..] else { bail!("needs a matrix, not {}", self.ty(x)) };
        self.sub(self.iota(DType::I32, columns.clone())?, self.unsqueeze(self.iota(DType::I32, rows.clone())?, &[1])?)
    }

    /// `start`, `start + delta`, … short of `limit`.
    pub fn range(&self, start: ValueId, limit: ValueId, delta: ValueId) -> Result<ValueId> {
        let [start, limit, delta] = [start, limit, delta].map(|x| self.reshape(x, vec![]));
        let start = start?;
        let limit = limit?;
        let delta = delta?;
        ensure!(self.splat(delta) != Some(0.0), "cannot step by 0");
        let dtype = self.dtype(start);
        let counts_up = self.splat(start) == Some(0.0) && self.splat(delta) == Some(1.0);
        let steps = if counts_up && !dtype.is_float() {
            limit
        } else if dtype.is_float() {
            self.cast(self.unary(Unary::Ceil, self.div(self.sub(limit, start)?, delta)?)?, DType::I64)?
        } else {
            self.unary(Unary::Neg, self.binary(Binary::FloorDiv, self.sub(start, limit)?, delta)?)?
        };
        let counted = self.iota(dtype, self.read_sizes(self.max(steps, 0.0)?)?.remove(0))?;
        let scaled = if self.splat(delta) == Some(1.0) { counted } else { self.mul(counted, delta)? };
        if self.splat(start) == Some(0.0) { Ok(scaled) } else { self.add(scaled, start) }
    }

    /// Adds an axis of `depth` that holds `on` at each index and `off` elsewhere.
    pub fn one_hot(&self, indices: ValueId, depth: Dim, axis: i64, [on, off]: [ValueId; 2]) -> Result<ValueId> {
        let indices = self.unsqueeze(self.cast(indices, DType::I32)?, &[axis])?;
        let rank = self.rank(indices);
        let positions = self.lay_along(self.iota(DType::I32, depth)?, axis_of(axis, rank)?, rank)?;
        self.select(self.equal(indices, positions)?, on, off)
    }

    /// Makes negative indices count from the end of an axis of `length`.
    pub fn wrap_indices(&self, indices: ValueId, length: &Dim) -> Result<ValueId> {
        self.wrap_coordinates(indices, self.sizes(self.dtype(indices), &[], vec![length.clone()])?)
    }

    /// The same with a tensor of `lengths` that broadcasts to the indices.
    pub fn wrap_coordinates(&self, indices: ValueId, lengths: ValueId) -> Result<ValueId> {
        // So that converting a result again does not wrap them again.
        let earlier = || {
            let (Prim::Select(_), choice) = self.producer(indices)? else { return None };
            let (Prim::Binary(Binary::Less), test) = self.producer(choice[0])? else { return None };
            let (Prim::Binary(Binary::Add), terms) = self.producer(choice[1])? else { return None };
            let is_wrap = test[0] == choice[2] && terms[0] == choice[2] && self.splat(test[1]) == Some(0.0);
            Some(is_wrap && self.known_sizes(terms[1])? == self.known_sizes(lengths)?)
        };
        if earlier() == Some(true) || is_never_negative(&self.graph.borrow(), indices) {
            return Ok(indices);
        }
        self.select(self.less(indices, 0.0)?, self.add(indices, lengths)?, indices)
    }

    /// A gather along `axis` in which data and indices share their first `batch` axes.
    pub fn gather(&self, x: ValueId, indices: ValueId, axis: usize, batch: usize) -> Result<ValueId> {
        if batch == 0 {
            return self.emit(Gather { axis, wraps: false }, &[x, indices]);
        }
        let dims = self.dims(x);
        let rank = self.rank(indices);
        ensure!(batch <= axis.min(rank), "{batch} batch axes do not fit axis {axis} and {}", self.ty(indices));
        let count = Dim::product(&dims[..batch]);
        let length = &dims[axis];
        let stride = self.sizes(DType::I32, &[], vec![length.clone()])?;
        let offsets = self.reshape(self.mul(self.iota(DType::I32, count.clone())?, stride)?, dims[..batch].to_vec())?;
        let rows = self.add(self.cast(indices, DType::I32)?, self.lay_along(offsets, 0, rank)?)?;
        let table_dims = [&[count * length], &dims[batch..axis], &dims[axis + 1..]].concat();
        let picked = self.gather(self.reshape(self.move_axis(x, axis, batch)?, table_dims)?, rows, 0, 0)?;
        let between = rank..rank + axis - batch;
        let perm = (0..batch).chain(between.clone()).chain(batch..rank).chain(between.end..self.rank(picked));
        self.transpose(picked, &perm.collect::<Vec<_>>())
    }
}
