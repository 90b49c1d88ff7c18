//! Reshaping, slicing, joining and padding, with the conventions that formats have for axes and sizes.

use tensorlathe_ir::prim::{Broadcast, Concat, Pad, PadMode, Reshape, Slice, SliceAxis, Transpose};
use tensorlathe_ir::{DType, Dim, Result, ValueId, limits, list};

use crate::Builder;

/// The index of an axis that may count from the end.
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

/// The size that the -1 in `target` stands for. Sizes that both shapes have cancel before the rest is divided.
fn inferred_size(mut dims: Vec<Dim>, target: &[Dim]) -> Result<Dim> {
    let mut divisors = Vec::new();
    for size in target.iter().filter(|size| !size.is(-1)) {
        if let Some(axis) = dims.iter().position(|dim| dim == size) {
            dims.remove(axis);
        } else {
            divisors.push(size);
        }
    }
    let divisor = Dim::product(divisors);
    ensure!(!divisor.is(0), "the -1 in {} could be any size", list(target));
    Ok(Dim::product(&dims) / divisor)
}

impl Builder {
    /// Repeats each attention head, on the second axis, so that there are `heads`.
    pub fn repeat_heads(&self, x: ValueId, heads: &Dim) -> Result<ValueId> {
        let mut dims = self.dims(x);
        let mut grouped_dims = dims.clone();
        grouped_dims.insert(2, heads / &dims[1]);
        dims[1] = heads.clone();
        self.reshape(self.broadcast_to(self.unsqueeze(x, &[2])?, grouped_dims)?, dims)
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
        let dims = self.dims(x);
        ensure_limit!(target.len() <= limits::RANK, "a rank of {} is past the limit of {}", target.len(), limits::RANK);
        ensure!(target.iter().filter(|size| size.is(-1)).count() < 2, "{} has more than one -1", list(&target));
        if let Some(axis) = target.iter().position(|size| size.is(-1)) {
            target[axis] = inferred_size(dims, &target)?;
            return self.reshape(x, target);
        }
        let may_be_inferred =
            |size: &Dim| size.has_signed_symbol() && !dims.contains(size) && !size.differs(&Dim::from(-1));
        let candidates: Vec<usize> = (0..target.len()).filter(|&axis| may_be_inferred(&target[axis])).collect();
        if !candidates.is_empty() {
            // Which size is -1, if any, is only known while running. Adding `inferred + 1` to it makes it `inferred`.
            let given: Vec<Dim> = target.iter().map(|size| size.greatest(1)).collect();
            let inferred = self.abbreviate(&(Dim::product(&dims) / Dim::product(&given)))?;
            for axis in candidates {
                target[axis] = self.abbreviate(&(&target[axis] + target[axis].is_less(0) * (&inferred + 1)))?;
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
        let mut positions =
            axes.iter().map(|&axis| axis_of(axis, dims.len() + axes.len())).collect::<Result<Vec<_>>>()?;
        positions.sort_unstable();
        ensure!(positions.is_sorted_by(|a, b| a < b), "the axes {} repeat", list(axes));
        for axis in positions {
            dims.insert(axis, Dim::ONE);
        }
        self.reshape(x, dims)
    }

    /// Drops axes that have length 1.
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

    /// The `size` elements from `start` on, along one axis.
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
        let given = sizes.iter().filter(|size| !size.is(-1)).fold(Dim::ZERO, |sum, size| sum + size);
        let sizes: Vec<Dim> =
            sizes.iter().map(|size| if size.is(-1) { &length - &given } else { size.clone() }).collect();
        let total = sizes.iter().fold(Dim::ZERO, |sum, size| sum + size);
        if total.differs(&length) {
            // Each of the node's results keeps the message, so a long list would cost its square.
            ensure!(sizes.len() <= limits::RANK, "the sizes of its {} parts do not add up to {length}", sizes.len());
            bail!("the sizes {} do not add up to {length}", list(&sizes));
        }
        let mut start = Dim::ZERO;
        let mut parts = Vec::new();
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

    /// The slices along an axis of length `parts`, each without that axis.
    pub fn unstack(&self, x: ValueId, axis: i64, parts: usize) -> Result<Vec<ValueId>> {
        let axis = axis_of(axis, self.rank(x))?;
        self.split(x, axis, &vec![Dim::ONE; parts])?.into_iter().map(|part| self.squeeze(part, &[axis])).collect()
    }

    pub fn concat(&self, parts: &[ValueId], axis: i64) -> Result<ValueId> {
        let Some(&first) = parts.first() else { bail!("has nothing to join") };
        self.emit(Concat { axis: axis_of(axis, self.rank(first))? }, parts)
    }

    /// Joins along a new axis.
    pub fn stack(&self, parts: &[ValueId], axis: i64) -> Result<ValueId> {
        self.concat(&parts.iter().map(|&part| self.unsqueeze(part, &[axis])).collect::<Result<Vec<_>>>()?, axis)
    }

    /// Pads with `fill`, which is zero if not given, or by a mode that needs none.
    pub fn pad(&self, x: ValueId, pads: Vec<(Dim, Dim)>, mode: PadMode, fill: Option<ValueId>) -> Result<ValueId> {
        let mut operands = vec![x];
        if mode == PadMode::Constant {
            operands.push(match fill {
                Some(fill) => self.reshape(fill, vec![])?,
                None => self.scalar(self.dtype(x), 0.0)?,
            });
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
        let channels_per_group = self.dims(filter).into_iter().nth_back(1).unwrap_or(Dim::ONE);
        (channels / channels_per_group).known().map_or(1, |groups| groups.max(1))
    }
}
