//! Spreads a sparse tensor out. Its axes, some cut into blocks, are levels of a tree that are dense or compressed.

use tensorlathe_format::flatbuffer::Table;
use tensorlathe_ir::{Constant, DType, Encoding, Error, FileRange, Result, Tensor, element_count, limits};

use crate::schema::{level, sparsity};

#[derive(PartialEq)]
struct Level {
    /// How far one step at this level moves in the dense tensor.
    stride: usize,
    length: usize,
    /// Where each parent's children start, and their positions.
    compressed: Option<(Vec<usize>, Vec<usize>)>,
}

fn damaged() -> Error {
    Error::new("its sparse indices are damaged")
}

fn indices(table: &Table, kind: usize) -> Result<Vec<usize>> {
    let values = table.table(kind + 1)?.ok_or_else(damaged)?;
    Ok(match table.scalar(kind, 0u8)? {
        1 => values.vector::<u32>(0)?.into_iter().map(|at| at as usize).collect(),
        2 => values.vector::<u16>(0)?.into_iter().map(usize::from).collect(),
        _ => values.vector::<u8>(0)?.into_iter().map(usize::from).collect(),
    })
}

pub fn read(table: Table, dtype: DType, shape: Vec<usize>, values: FileRange) -> Result<Constant> {
    let order = table.vector::<u32>(sparsity::ORDER)?;
    let blocked = table.vector::<u32>(sparsity::BLOCKS)?;
    let tables = table.tables(sparsity::LEVELS)?;
    element_count(dtype, &shape)?;
    let length_of = |axis: usize| {
        Some(tables.get(order.iter().position(|&own| own as usize == axis)?)?.scalar(level::LENGTH, 0u32).ok()? as usize)
    };
    let mut levels = Vec::new();
    for (&axis, table) in order.iter().zip(&tables).take(2 * limits::RANK) {
        let own = (axis as usize)
            .checked_sub(shape.len())
            .map_or(Some(&axis), |block| blocked.get(block))
            .map(|&own| own as usize);
        let after = own.and_then(|own| shape.get(own..)?.get(1..)).ok_or_else(damaged)?;
        let block = blocked
            .iter()
            .position(|&own| own == axis)
            .map_or(Some(1), |block| length_of(shape.len() + block))
            .ok_or_else(damaged)?;
        let is_compressed = table.scalar(level::FORMAT, 0u8)? != 0;
        let compressed = is_compressed
            .then(|| Ok::<_, Error>((indices(table, level::SEGMENTS)?, indices(table, level::INDICES)?)))
            .transpose()?;
        let stride = after.iter().product::<usize>().saturating_mul(block);
        let length = table.scalar(level::LENGTH, 0u32)? as usize;
        levels.push(Level { stride, length, compressed });
    }
    Constant::encoded(dtype, &shape, Sparse { levels, values }, vec![])
}

#[derive(PartialEq)]
struct Sparse {
    levels: Vec<Level>,
    /// The elements at the tree's leaves, in order.
    values: FileRange,
}

impl Encoding for Sparse {
    fn decode(&self, _parts: &[Tensor], dtype: DType, shape: &[usize]) -> Result<Tensor> {
        let count = element_count(dtype, shape)?;
        let size = dtype.size();
        let mut bytes = vec![0; count * size];
        let offsets = self.levels.iter().try_fold(vec![0], |offsets, level| descend(&offsets, level, count));
        for (offset, value) in offsets.ok_or_else(damaged)?.into_iter().zip(self.values.read()?.chunks_exact(size)) {
            bytes.chunks_mut(size).nth(offset).ok_or_else(damaged)?.copy_from_slice(value);
        }
        Tensor::from_bytes(dtype, shape, bytes)
    }
}

/// The offsets of the nodes on the next level, of which there may be at most `most`.
fn descend(offsets: &[usize], level: &Level, most: usize) -> Option<Vec<usize>> {
    let mut next = Vec::new();
    for (parent, &offset) in offsets.iter().enumerate() {
        let place = |at: usize| offset.saturating_add(at.saturating_mul(level.stride));
        match &level.compressed {
            Some((starts, positions)) => {
                next.extend(positions.get(*starts.get(parent)?..*starts.get(parent + 1)?)?.iter().copied().map(place))
            }
            None => next.extend((0..level.length.min(most)).map(place)),
        }
        (next.len() <= most).then_some(())?;
    }
    Some(next)
}
