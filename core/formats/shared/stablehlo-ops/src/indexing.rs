//! The dimension numbers of a gather or a scatter, and the positions that they address.
//!
//! Both ops have a batch of slices of an operand. The slices are a gather's result, and a scatter's updates.

use tensorlathe_builder::Builder;
use tensorlathe_format::lower::Cx;
use tensorlathe_ir::{DType, Dim, Result, ValueId, list};

use crate::attrs::{axes, axis};

/// What an op calls the attributes that hold its dimension numbers.
pub struct AttrNames {
    /// The axes of the slices that run along the operand.
    pub window_axes: &'static str,
    /// The operand's axes along which a slice has size 1, and no axis.
    pub collapsed_axes: &'static str,
    /// The operand's batch axes, and their partners among the axes of the indices.
    pub operand_batch_axes: &'static str,
    pub indices_batch_axes: &'static str,
    /// The operand's axis for each coordinate of an index.
    pub indexed_axes: &'static str,
}

/// Where the slices start along one of the operand's axes.
#[derive(Clone, Copy)]
pub enum Start {
    Zero,
    /// At a coordinate from the indices, which may be out of range.
    Given(ValueId),
    /// At each slice's position along a batch axis.
    Batched(ValueId),
}

/// An axis of the operand that has to be indexed.
pub struct IndexedAxis {
    pub axis: usize,
    pub length: Dim,
    /// Each slice's start, which is within range.
    pub start: ValueId,
    pub slice_size: Dim,
}

pub struct Indexing {
    /// The sizes of the batch of slices.
    pub batch: Vec<Dim>,
    /// One for each axis of the operand.
    pub starts: Vec<Start>,
    /// For each axis of the slices: the operand's axis that it runs along, or `None` for the next one of the batch.
    pub operand_axes: Vec<Option<usize>>,
}

impl Indexing {
    /// `rank` is the operand's.
    pub fn new(c: &Cx, rank: usize, indices: ValueId, names: &AttrNames) -> Result<Self> {
        // The axis of the indices that holds coordinates. One past the last means that each index is a single number.
        let vector_axis = axis(c, "index_vector_dim", c.rank(indices) + 1)?;
        let indices = if vector_axis == c.rank(indices) { c.unsqueeze(indices, &[-1])? } else { indices };
        let operand_batch_axes = axes(c, names.operand_batch_axes, rank)?;
        let indices_batch_axes = axes(c, names.indices_batch_axes, c.rank(indices))?;
        let indexed_axes = axes(c, names.indexed_axes, rank)?;
        let mut batch = c.dims(indices);
        let coordinate_count = batch.remove(vector_axis);
        let fits = coordinate_count.is(indexed_axes.len() as i64)
            && operand_batch_axes.len() == indices_batch_axes.len()
            && !indices_batch_axes.contains(&vector_axis);
        ensure!(fits, "its dimension numbers do not fit the indices {}", c.ty(indices));

        let mut starts = vec![Start::Zero; rank];
        for (coordinate, &axis) in indexed_axes.iter().enumerate() {
            starts[axis] = Start::Given(c.squeeze(c.narrow(indices, vector_axis, coordinate, 1)?, &[vector_axis])?);
        }
        for (&axis, indices_axis) in operand_batch_axes.iter().zip(indices_batch_axes) {
            let batch_axis = indices_axis - usize::from(indices_axis > vector_axis);
            let positions = c.iota(DType::I32, batch[batch_axis].clone())?;
            starts[axis] = Start::Batched(c.lay_along(positions, batch_axis, batch.len())?);
        }

        let dropped_axes = [axes(c, names.collapsed_axes, rank)?, operand_batch_axes].concat();
        let kept_axes: Vec<usize> = (0..rank).filter(|axis| !dropped_axes.contains(axis)).collect();
        let slices_rank = batch.len() + kept_axes.len();
        let window_axes = axes(c, names.window_axes, slices_rank)?;
        ensure!(
            window_axes.len() == kept_axes.len(),
            "its slices have {} axes, not {}",
            kept_axes.len(),
            list(&window_axes)
        );
        let mut operand_axes = vec![None; slices_rank];
        for (window_axis, axis) in window_axes.into_iter().zip(kept_axes) {
            operand_axes[window_axis] = Some(axis);
        }
        Ok(Self { batch, starts, operand_axes })
    }

    /// The axis of the slices that runs along this axis of the operand, unless that is dropped.
    pub fn window_axis(&self, operand_axis: usize) -> Option<usize> {
        self.operand_axes.iter().position(|&axis| axis == Some(operand_axis))
    }

    /// The sizes of the whole batch of slices, given a slice's size along each axis of the operand.
    pub fn slices_dims(&self, slice_sizes: &[Dim]) -> Vec<Dim> {
        let mut batch = self.batch.iter();
        let size = |operand_axis: &Option<usize>| match operand_axis {
            Some(axis) => slice_sizes.get(*axis),
            None => batch.next(),
        };
        self.operand_axes.iter().filter_map(size).cloned().collect()
    }

    /// The positions that the slices cover once the `indexed` axes are flattened into one. The result's axes are the
    /// batch's, and one for each indexed axis along which a slice is longer than 1.
    pub fn flat_positions(&self, b: &Builder, indexed: &[IndexedAxis]) -> Result<ValueId> {
        let window_sizes = indexed.iter().map(|axis| &axis.slice_size).filter(|size| !size.is(1));
        let dims: Vec<Dim> = self.batch.iter().chain(window_sizes).cloned().collect();
        let mut next_axis = self.batch.len();
        let mut flat = None;
        for IndexedAxis { length, start, slice_size, .. } in indexed {
            let mut coordinate = b.lay_along(*start, 0, dims.len())?;
            if !slice_size.is(1) {
                let offsets = b.lay_along(b.iota(DType::I32, slice_size.clone())?, next_axis, dims.len())?;
                coordinate = b.add(coordinate, offsets)?;
                next_axis += 1;
            }
            let length = b.sizes(DType::I32, &[], vec![length.clone()])?;
            flat = Some(match flat {
                Some(outer) => b.add(b.mul(outer, length)?, coordinate)?,
                None => coordinate,
            });
        }
        let flat = match flat {
            Some(flat) => flat,
            None => b.scalar(DType::I32, 0.0)?,
        };
        b.broadcast_to(flat, dims)
    }

    /// Orders the axes of the slices: those along the operand's axes `before`, the batch's, and those along `after`.
    pub fn permutation(&self, before: &[usize], after: &[usize]) -> Vec<usize> {
        let window_axis = |&axis: &usize| self.window_axis(axis);
        let batch_axes = (0..self.operand_axes.len()).filter(|&axis| self.operand_axes[axis].is_none());
        before.iter().filter_map(window_axis).chain(batch_axes).chain(after.iter().filter_map(window_axis)).collect()
    }
}
