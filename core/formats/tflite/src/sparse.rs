//! Spreads a sparse tensor out. Its axes, some cut into blocks, are levels of a tree that are dense or compressed.

use tensorlathe_format::flatbuffer::Table;
use tensorlathe_ir::{Constant, DType, Encoding, Error, FileRange, Result, Tensor, element_count, limits};

use crate::schema::{level, sparsity};

/// One level of the tree. It runs along an axis, along an axis's blocks, or along an axis within a block.
#[derive(PartialEq)]
pub struct Level {
    /// How far one step at this level moves in the dense tensor.
    stride: usize,
    pub length: usize,
    pub compressed: Option<Compressed>,
}

/// The children that the nodes of the level above have, as in a matrix of compressed sparse rows.
#[derive(PartialEq)]
pub struct Compressed {
    /// Where each parent's children start in `positions`, and then where the last one's end.
    pub starts: Vec<usize>,
    pub positions: Vec<usize>,
}

fn damaged() -> Error {
    Error::new("its sparse indices are damaged")
}

/// Reads a union of vectors of integers. The slot `kind_slot` says which it is, and the next one holds it.
fn indices(table: &Table, kind_slot: usize) -> Result<Vec<usize>> {
    let values = table.table(kind_slot + 1)?.ok_or_else(damaged)?;
    Ok(match table.scalar(kind_slot, 0u8)? {
        1 => values.vector::<u32>(0)?.into_iter().map(|index| index as usize).collect(),
        2 => values.vector::<u16>(0)?.into_iter().map(usize::from).collect(),
        _ => values.vector::<u8>(0)?.into_iter().map(usize::from).collect(),
    })
}

/// Reads a tensor's `SparsityParameters`. The constant is spread out only when its elements are needed.
pub fn read(table: Table, dtype: DType, shape: Vec<usize>, values: FileRange) -> Result<Constant> {
    // The levels' axes. An axis numbered from the tensor's rank on runs within the blocks of one of `blocked_axes`.
    let traversal_order = table.vector::<u32>(sparsity::ORDER)?;
    let blocked_axes = table.vector::<u32>(sparsity::BLOCKS)?;
    let level_tables = table.tables(sparsity::LEVELS)?;
    element_count(dtype, &shape)?;

    let length_of = |axis: usize| {
        let depth = traversal_order.iter().position(|&listed| listed as usize == axis)?;
        Some(level_tables.get(depth)?.scalar(level::LENGTH, 0u32).ok()? as usize)
    };
    let stride_of = |axis: u32| {
        let dense_axis = match (axis as usize).checked_sub(shape.len()) {
            Some(block) => *blocked_axes.get(block)?,
            None => axis,
        };
        let later_sizes = shape.get(dense_axis as usize..)?.get(1..)?;
        let block_length = match blocked_axes.iter().position(|&blocked| blocked == axis) {
            Some(block) => length_of(shape.len() + block)?,
            None => 1,
        };
        Some(later_sizes.iter().product::<usize>().saturating_mul(block_length))
    };

    let mut levels = Vec::new();
    for (&axis, table) in traversal_order.iter().zip(&level_tables).take(2 * limits::RANK) {
        let stride = stride_of(axis).ok_or_else(damaged)?;
        let compressed = match table.scalar(level::FORMAT, 0u8)? {
            0 => None,
            _ => Some(Compressed {
                starts: indices(table, level::SEGMENTS)?,
                positions: indices(table, level::INDICES)?,
            }),
        };
        let length = table.scalar(level::LENGTH, 0u32)? as usize;
        levels.push(Level { stride, length, compressed });
    }
    Constant::encoded(dtype, &shape, Sparse { traversal_order, blocked_axes, levels, values }, vec![])
}

#[derive(PartialEq)]
pub struct Sparse {
    pub traversal_order: Vec<u32>,
    pub blocked_axes: Vec<u32>,
    pub levels: Vec<Level>,
    /// The elements at the tree's leaves, in order.
    pub values: FileRange,
}

impl Encoding for Sparse {
    fn decode(&self, _parts: &[Tensor], dtype: DType, shape: &[usize]) -> Result<Tensor> {
        let count = element_count(dtype, shape)?;
        let size = dtype.size();
        let mut bytes = vec![0; count * size];
        let mut offsets = vec![0];
        for level in &self.levels {
            offsets = descend(&offsets, level, count).ok_or_else(damaged)?;
        }
        for (offset, value) in offsets.into_iter().zip(self.values.read()?.chunks_exact(size)) {
            bytes.chunks_mut(size).nth(offset).ok_or_else(damaged)?.copy_from_slice(value);
        }
        Tensor::from_bytes(dtype, shape, bytes)
    }

    fn is_sparse(&self) -> bool {
        true
    }
}

/// The dense offsets of the nodes on the next level. Gives `None` for damaged indices, or for more nodes than `limit`.
fn descend(offsets: &[usize], level: &Level, limit: usize) -> Option<Vec<usize>> {
    let mut children = Vec::new();
    for (parent, &offset) in offsets.iter().enumerate() {
        let child_offset = |position: usize| offset.saturating_add(position.saturating_mul(level.stride));
        match &level.compressed {
            Some(Compressed { starts, positions }) => {
                let segment = *starts.get(parent)?..*starts.get(parent + 1)?;
                children.extend(positions.get(segment)?.iter().copied().map(child_offset));
            }
            None => children.extend((0..level.length.min(limit)).map(child_offset)),
        }
        if children.len() > limit {
            return None;
        }
    }
    Some(children)
}
