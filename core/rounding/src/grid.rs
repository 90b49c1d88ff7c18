//! What rounding must know of a block type.

/// The numbers that the blocks of a row can hold.
pub trait Grid: Sync {
    /// What the codes of one block share, such as a scale and a zero point.
    type Block: Send + Sync;

    /// How many weights a block has. The last of a row may have fewer.
    fn block_size(&self) -> usize;

    /// Appends the blocks that leave a row the least squared error, in which each column counts by its `importance`.
    ///
    /// It sees the whole row, since the scales of neighbouring blocks may themselves be quantized together.
    fn fit(&self, row: &[f32], importance: &[f32], blocks: &mut Vec<Self::Block>);

    fn nearest(&self, block: &Self::Block, weight: f32) -> Point;
}

/// A number that a block can hold.
#[derive(Clone, Copy)]
pub struct Point {
    pub code: u8,
    pub value: f32,
}
