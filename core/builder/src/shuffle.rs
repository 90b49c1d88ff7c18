//! Shuffles of the channels and the pixels of images whose channels come first.

use tensorlathe_ir::prim::{DepthToSpace, Layout};
use tensorlathe_ir::{DType, Dim, Result, ValueId};

use crate::{Builder, axis_of};

impl Builder {
    /// Like [`DepthToSpace`], but the deep side's channels are ordered as (channel, row, column).
    pub fn shuffle_pixels(&self, x: ValueId, block: i64, inverse: bool) -> Result<ValueId> {
        let op = DepthToSpace { block, inverse, layout: Layout::ChannelsFirst };
        let moved = self.emit(op.clone(), &[x])?;
        if inverse {
            self.shuffle_channels(moved, (block * block).into())
        } else {
            self.emit(op, &[self.shuffle_channels(x, self.dims(moved).swap_remove(1))?])
        }
    }

    /// Takes the channels as a matrix with this many `rows`, and transposes it.
    pub fn shuffle_channels(&self, x: ValueId, rows: Dim) -> Result<ValueId> {
        let channels = self.dims(x).swap_remove(axis_of(1, self.rank(x))?);
        if rows.is(1) || rows == channels {
            return Ok(x);
        }
        let columns = &channels / &rows;
        let matrix = self.reshape(self.iota(DType::I32, channels.clone())?, vec![rows, columns])?;
        let order = self.reshape(self.transpose(matrix, &[1, 0])?, vec![channels])?;
        self.gather(x, order, 1, 0)
    }
}
