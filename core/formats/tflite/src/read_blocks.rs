//! Reads blockwise quantization, whose scales are a further tensor of the subgraph.

use tensorlathe_format::flatbuffer::Table;
use tensorlathe_format::source::{StoredBlocks, Value};
use tensorlathe_ir::{Constant, Result};

use crate::schema::{BLOCKWISE_DETAILS, MULTI_AXIS_DETAILS, blockwise, quantization, tensor};

/// Notes the blocks of the tensor at `position`, whose table this is, or that its quantization is of an unknown kind.
pub fn read_blocks(values: &mut [Value], position: usize, table: Table) -> Result<()> {
    let Some(quantization) = table.table(tensor::QUANTIZATION)? else { return Ok(()) };
    let Some(details) = quantization.table(quantization::DETAILS)? else { return Ok(()) };
    match quantization.scalar(quantization::DETAILS_KIND, 0_u8)? {
        BLOCKWISE_DETAILS => match blocks_along_rows(values, details)? {
            Ok(blocks) => values[position].blocks = Some(blocks.into()),
            Err(kind) => values[position].encoding = Some(kind),
        },
        MULTI_AXIS_DETAILS => values[position].encoding = Some("multi-axis quantized"),
        _ => {}
    }
    Ok(())
}

/// The blocks, or else what to call tensors of this kind when they are refused.
#[inline(never)]
fn blocks_along_rows(values: &[Value], details: Table) -> Result<std::result::Result<StoredBlocks, &'static str>> {
    let constant_at = |slot: usize| -> Result<Option<&Constant>> {
        let index = usize::try_from(details.scalar(slot, 0_i32)?).ok();
        Ok(index.and_then(|index| values.get(index)?.constant.as_ref()))
    };
    let Some(scales) = constant_at(blockwise::SCALES)? else { bail!("the scales of a tensor's blocks are missing") };
    let block_shape = details.vector::<i32>(blockwise::BLOCK_SHAPE)?;
    let block_size = match block_shape.split_last() {
        Some((_, leading)) if leading.iter().any(|&size| size != 1) => return Ok(Err("tile-quantized")),
        Some((&size, _)) => size,
        None => details.scalar(blockwise::BLOCK_SIZE, 0_i32)?,
    };
    ensure!(block_size > 0, "a tensor has the block size {block_size}");
    // Of LiteRT's kernels, some ignore zero points and the others refuse them, so such a file has no one meaning.
    if let Some(zero_points) = constant_at(blockwise::ZERO_POINTS)?.filter(|points| !points.dtype().is_float())
        && zero_points.count() == scales.count()
        && zero_points.bytes()?.iter().any(|&byte| byte != 0)
    {
        return Ok(Err("asymmetric blockwise"));
    }
    Ok(Ok(StoredBlocks { block_size: block_size as usize, scales: scales.clone() }))
}
