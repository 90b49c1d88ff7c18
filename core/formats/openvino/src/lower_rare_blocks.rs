//! Lowers OpenVINO's ops that move blocks of pixels into the channels or the batch, and back.

use tensorlathe_format::lower::{Cx, Rule};
use tensorlathe_ir::prim::{DepthToSpace, Layout, PadMode, SliceAxis, inverse, permute};
use tensorlathe_ir::{Dim, Result, ValueId, limits, list};

use crate::settings::{ints, word};

pub const RULES: &[(&str, Rule)] = &[
    ("DepthToSpace SpaceToDepth", depth_and_space),
    ("SpaceToBatch", space_to_batch),
    ("BatchToSpace", batch_to_space),
    ("ReorgYolo", reorg),
];

/// A tensor whose axes are each cut into blocks, and the transpose that brings the places within a block together.
struct Tiling {
    /// The sizes before cutting.
    whole: Vec<Dim>,
    /// Each axis as the number of its blocks, and their length unless that is 1.
    cut: Vec<Dim>,
    order: Vec<usize>,
}

impl Tiling {
    /// The places within a block go before the axis `destination`.
    fn new(whole: Vec<Dim>, blocks: &[i64], destination: usize) -> Self {
        let mut cut = Vec::new();
        let mut order = Vec::new();
        let mut within_block = Vec::new();
        for (size, &block) in whole.iter().zip(blocks) {
            order.push(cut.len());
            cut.push(size / block);
            if block > 1 {
                within_block.push(cut.len());
                cut.push(block.into());
            }
        }
        order.splice(destination..destination, within_block);
        Self { whole, cut, order }
    }

    fn pack(&self, c: &Cx, x: ValueId, packed: Vec<Dim>) -> Result<ValueId> {
        c.reshape(c.transpose(c.reshape(x, self.cut.clone())?, &self.order)?, packed)
    }

    fn unpack(self, c: &Cx, x: ValueId) -> Result<ValueId> {
        c.reshape(c.transpose(c.reshape(x, permute(&self.cut, &self.order))?, &inverse(&self.order))?, self.whole)
    }
}

/// The sizes of `x` once its blocks have moved into the axis `holder`, or with `unpacks` out of it.
fn moved_sizes(c: &Cx, x: ValueId, blocks: &[i64], holder: usize, unpacks: bool) -> Result<Vec<Dim>> {
    let volume = blocks.iter().try_fold(1_i64, |volume, &block| volume.checked_mul(block).filter(|_| block > 0));
    let fits = blocks.len() == c.rank(x) && blocks.get(holder) == Some(&1);
    let Some(volume) = volume.filter(|&volume| fits && volume <= limits::AXIS) else {
        bail!("the blocks {} do not fit {}", list(blocks), c.ty(x))
    };
    let moved = |(axis, size): (usize, Dim)| match (axis == holder, unpacks) {
        (true, true) => size / volume,
        (true, false) => size * volume,
        (false, true) => size * blocks[axis],
        (false, false) => size / blocks[axis],
    };
    Ok(c.dims(x).into_iter().enumerate().map(moved).collect())
}

fn depth_and_space(c: &Cx) -> Result<ValueId> {
    let x = c.x()?;
    let block = c.int("block_size", 1)?;
    let unpacks = c.is("DepthToSpace");
    let has_blocks_first = word(c, "mode", "blocks_first")? == "blocks_first";
    match (c.rank(x), has_blocks_first) {
        (4, true) => return c.emit(DepthToSpace { block, inverse: !unpacks, layout: Layout::ChannelsFirst }, &[x]),
        (4, false) => return c.shuffle_pixels(x, block, !unpacks),
        _ => {}
    }
    let blocks: Vec<i64> = (0..c.rank(x)).map(|axis| if axis < 2 { 1 } else { block }).collect();
    let sizes = moved_sizes(c, x, &blocks, 1, unpacks)?;
    let destination = if has_blocks_first { 1 } else { 2 };
    if unpacks {
        Tiling::new(sizes, &blocks, destination).unpack(c, x)
    } else {
        Tiling::new(c.dims(x), &blocks, destination).pack(c, x, sizes)
    }
}

/// The amounts before and after each axis.
fn margins(c: &Cx) -> Result<Vec<(Dim, Dim)>> {
    let margins: Vec<(Dim, Dim)> = c.sizes_at(2)?.into_iter().zip(c.sizes_at(3)?).collect();
    ensure!(margins.len() == c.rank(c.x()?), "it needs two amounts for each axis");
    Ok(margins)
}

fn space_to_batch(c: &Cx) -> Result<ValueId> {
    let blocks = c.ints_at(1)?;
    let padded = c.pad(c.x()?, margins(c)?, PadMode::Constant, None)?;
    let sizes = moved_sizes(c, padded, &blocks, 0, false)?;
    Tiling::new(c.dims(padded), &blocks, 0).pack(c, padded, sizes)
}

fn batch_to_space(c: &Cx) -> Result<ValueId> {
    let blocks = c.ints_at(1)?;
    let whole = Tiling::new(moved_sizes(c, c.x()?, &blocks, 0, true)?, &blocks, 0).unpack(c, c.x()?)?;
    let cropped =
        |((before, after), size): ((Dim, Dim), Dim)| SliceAxis { size: size - &before - after, start: before, step: 1 };
    c.slice(whole, margins(c)?.into_iter().zip(c.dims(whole)).map(cropped).enumerate())
}

/// Darknet's layer moves blocks into the channels of an input that it first takes to have a wider shape.
fn reorg(c: &Cx) -> Result<ValueId> {
    let x = c.x()?;
    let block = ints(c, "stride")?.first().copied().unwrap_or(1);
    let blocks = [1, 1, block, block];
    let wide = c.reshape(x, moved_sizes(c, x, &blocks, 1, true)?)?;
    let moved = c.emit(DepthToSpace { block, inverse: true, layout: Layout::ChannelsFirst }, &[wide])?;
    c.reshape(moved, moved_sizes(c, x, &blocks, 1, false)?)
}
