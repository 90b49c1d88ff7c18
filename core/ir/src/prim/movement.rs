//! Ops that move elements without computing with them.

use serde::{Deserialize, Serialize};

use super::checks::{exactly, has_axis, same_dtype};
use super::{Layout, Prim, Primitive, SliceAxis, inverse, permute};
use crate::{Dim, Result, Type, limits, list};

/// Checks that an attribute has an item for each axis of `x`. `what` names the items, for the message.
fn one_for_each_axis<T>(x: &Type, items: &[T], what: &str) -> Result<()> {
    ensure!(items.len() == x.rank(), "{x} needs {} {what}, not {}", x.rank(), items.len());
    Ok(())
}

/// The same elements in the same order, in the shape `dims`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Reshape {
    pub dims: Vec<Dim>,
}

impl Primitive for Reshape {
    fn infer(&self, operands: &[&Type]) -> Result<Vec<Type>> {
        let [x] = exactly(operands)?;
        let ty = x.with_dims(self.dims.clone());
        ty.validate()?;
        let may_keep_count = x.dims == ty.dims || !Dim::product(&x.dims).differs(&Dim::product(&ty.dims));
        ensure!(may_keep_count, "cannot reshape {x} to {}", list(&ty.dims));
        Ok(vec![ty])
    }

    fn dims_mut(&mut self) -> Vec<&mut Dim> {
        self.dims.iter_mut().collect()
    }
}

/// Axis `i` of the result is axis `perm[i]` of the operand.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Transpose {
    pub perm: Vec<usize>,
}

impl Transpose {
    /// Whether transposing a tensor of `dims` leaves its elements in their order.
    pub fn keeps_order(perm: &[usize], dims: &[Dim]) -> bool {
        perm.iter().filter(|&&axis| !dims[axis].is(1)).is_sorted()
    }
}

impl Primitive for Transpose {
    fn infer(&self, operands: &[&Type]) -> Result<Vec<Type>> {
        let [x] = exactly(operands)?;
        let is_permutation = self.perm.len() == x.rank() && (0..x.rank()).all(|axis| self.perm.contains(&axis));
        ensure!(is_permutation, "{} is not a permutation of the axes of {x}", list(&self.perm));
        Ok(vec![x.with_dims(permute(&x.dims, &self.perm))])
    }
}

/// Repeats axes of length 1 to reach `dims`, which has the operand's rank.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Broadcast {
    pub dims: Vec<Dim>,
}

impl Primitive for Broadcast {
    fn infer(&self, operands: &[&Type]) -> Result<Vec<Type>> {
        let [x] = exactly(operands)?;
        one_for_each_axis(x, &self.dims, "sizes")?;
        let clashes = x.dims.iter().zip(&self.dims).any(|(from, to)| from.differs(&Dim::ONE) && from.differs(to));
        ensure!(!clashes, "cannot broadcast {x} to {}", list(&self.dims));
        Ok(vec![x.with_dims(self.dims.clone())])
    }

    fn dims_mut(&mut self) -> Vec<&mut Dim> {
        self.dims.iter_mut().collect()
    }

    fn permuted(&self, perm: &[usize]) -> Option<Prim> {
        Some(Self { dims: permute(&self.dims, perm) }.into())
    }
}

/// Takes a range of each axis.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Slice {
    pub axes: Vec<SliceAxis>,
}

impl Primitive for Slice {
    fn infer(&self, operands: &[&Type]) -> Result<Vec<Type>> {
        let [x] = exactly(operands)?;
        one_for_each_axis(x, &self.axes, "ranges")?;
        for (axis, (range, length)) in self.axes.iter().zip(&x.dims).enumerate() {
            ensure!((1..=limits::AXIS).contains(&range.step.saturating_abs()), "cannot step by {}", range.step);
            let is_outside = |position: &Dim| position.at_least(length) || Dim::from(-1).at_least(position);
            ensure!(
                !range.size.at_least(1) || !(is_outside(&range.start) || is_outside(&range.last())),
                "elements {} to {} lie outside axis {axis} of {x}",
                range.start,
                range.last()
            );
        }
        Ok(vec![x.with_dims(self.axes.iter().map(|range| range.size.clone()).collect())])
    }

    fn dims_mut(&mut self) -> Vec<&mut Dim> {
        self.axes.iter_mut().flat_map(|range| [&mut range.start, &mut range.size]).collect()
    }

    fn permuted(&self, perm: &[usize]) -> Option<Prim> {
        Some(Self { axes: permute(&self.axes, perm) }.into())
    }
}

/// Joins its operands along an axis. They agree on every other.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Concat {
    pub axis: usize,
}

impl Primitive for Concat {
    fn infer(&self, operands: &[&Type]) -> Result<Vec<Type>> {
        let Some((&first, rest)) = operands.split_first() else { bail!("has nothing to join") };
        has_axis(first, self.axis)?;
        same_dtype(operands)?;
        let mut ty = first.clone();
        for next in rest {
            // The joined axis is left at 0 here, and summed below.
            let meet = |(axis, (size, next_size)): (usize, (&Dim, &Dim))| {
                if axis == self.axis { Some(Dim::ZERO) } else { size.meet(next_size) }
            };
            let dims: Option<Vec<Dim>> = ty.dims.iter().zip(&next.dims).enumerate().map(meet).collect();
            match dims {
                Some(dims) if next.rank() == first.rank() => ty.dims = dims,
                _ => bail!("cannot join {first} and {next} along axis {}", self.axis),
            }
        }
        let length = Dim::sum(operands.iter().map(|part| part.dims[self.axis].clone()));
        ty.dims[self.axis] = length.without_opposite_clamps();
        Ok(vec![ty])
    }

    fn permuted(&self, perm: &[usize]) -> Option<Prim> {
        Some(Self { axis: inverse(perm)[self.axis] }.into())
    }
}

/// What the added elements are.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PadMode {
    /// Fills with the second operand, a scalar.
    Constant,
    /// Mirrors without repeating the edge.
    Reflect,
    /// Mirrors, repeating the edge.
    Symmetric,
    /// Repeats the edge.
    Edge,
    /// Continues from the other end.
    Wrap,
}

/// Adds elements at the ends of axes. It never removes any.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Pad {
    /// Elements added before and after each axis.
    pub pads: Vec<(Dim, Dim)>,
    pub mode: PadMode,
}

impl Primitive for Pad {
    fn infer(&self, operands: &[&Type]) -> Result<Vec<Type>> {
        let x = if self.mode == PadMode::Constant {
            let [x, fill] = exactly(operands)?;
            same_dtype(operands)?;
            ensure!(fill.rank() == 0, "pads with a scalar, not {fill}");
            x
        } else {
            let [x] = exactly(operands)?;
            x
        };
        one_for_each_axis(x, &self.pads, "pairs of pads")?;
        for ((before, after), length) in self.pads.iter().zip(&x.dims) {
            ensure!(!Dim::from(-1).at_least(before.least(after)), "cannot pad by {before} and {after}");
            let needs_elements = self.mode != PadMode::Constant && (before + after).at_least(1);
            ensure!(!(needs_elements && length.is(0)), "an empty axis of {x} has nothing to pad with");
        }
        Ok(vec![x.with_dims(self.pads.iter().zip(&x.dims).map(|((before, after), n)| n + before + after).collect())])
    }

    fn dims_mut(&mut self) -> Vec<&mut Dim> {
        self.pads.iter_mut().flat_map(|(before, after)| [before, after]).collect()
    }

    fn permuted(&self, perm: &[usize]) -> Option<Prim> {
        Some(Self { pads: permute(&self.pads, perm), mode: self.mode }.into())
    }
}

/// Repeats the whole tensor along each axis.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Tile {
    pub repeats: Vec<Dim>,
}

impl Primitive for Tile {
    fn infer(&self, operands: &[&Type]) -> Result<Vec<Type>> {
        let [x] = exactly(operands)?;
        one_for_each_axis(x, &self.repeats, "repeat counts")?;
        ensure!(!self.repeats.iter().any(|n| Dim::from(-1).at_least(n)), "cannot repeat {} times", list(&self.repeats));
        Ok(vec![x.with_dims(x.dims.iter().zip(&self.repeats).map(|(n, times)| n * times).collect())])
    }

    fn dims_mut(&mut self) -> Vec<&mut Dim> {
        self.repeats.iter_mut().collect()
    }

    fn permuted(&self, perm: &[usize]) -> Option<Prim> {
        Some(Self { repeats: permute(&self.repeats, perm) }.into())
    }
}

/// Replaces one axis by the axes of the indices, picking the slices that they name.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Gather {
    pub axis: usize,
    /// Whether a negative index counts from the end. Otherwise it is an error.
    pub wraps: bool,
}

impl Primitive for Gather {
    fn infer(&self, operands: &[&Type]) -> Result<Vec<Type>> {
        let [x, indices] = exactly(operands)?;
        has_axis(x, self.axis)?;
        ensure!(indices.dtype.is_integer(), "needs integer indices, not {indices}");
        Ok(vec![x.with_dims([&x.dims[..self.axis], &indices.dims, &x.dims[self.axis + 1..]].concat())])
    }
}

/// Picks slices by coordinates, which lie along the last axis of the indices and are not negative.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct GatherNd {}

impl Primitive for GatherNd {
    fn infer(&self, operands: &[&Type]) -> Result<Vec<Type>> {
        let [x, indices] = exactly(operands)?;
        match indices.dims.split_last() {
            Some((&Dim::Known(depth @ 1..), outer)) if indices.dtype.is_integer() && depth as usize <= x.rank() => {
                Ok(vec![x.with_dims([outer, &x.dims[depth as usize..]].concat())])
            }
            _ => bail!("{indices} does not hold coordinates into {x}"),
        }
    }
}

/// Moves channels, ordered as (row, column, channel), into square blocks of pixels; or back, if `inverse`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct DepthToSpace {
    pub block: i64,
    pub inverse: bool,
    pub layout: Layout,
}

impl Primitive for DepthToSpace {
    fn infer(&self, operands: &[&Type]) -> Result<Vec<Type>> {
        let [x] = exactly(operands)?;
        ensure!(x.rank() == 4, "needs a batch of images, not {x}");
        ensure!((1..=limits::AXIS).contains(&self.block), "cannot use blocks of {}", self.block);
        let (batch, space, channels) = self.layout.split(x)?;
        let divided = |n: &Dim, by: i64| {
            ensure!(n.known().is_none_or(|n| n % by == 0), "{x} does not divide into blocks of {}", self.block);
            Ok(n / by)
        };
        let area = self.block * self.block;
        let (space, channels) = if self.inverse {
            (space.iter().map(|n| divided(n, self.block)).collect::<Result<_>>()?, channels * area)
        } else {
            (space.iter().map(|n| n * self.block).collect(), divided(channels, area)?)
        };
        Ok(vec![x.with_dims(self.layout.join(batch.clone(), space, channels))])
    }
}
