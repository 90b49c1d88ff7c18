//! Lets a shader decode weights that stay packed, and picks rows of a packed table.

use tensorlathe_runtime::DeviceTensor;

use super::alignment::is_aligned_length;
use crate::device::Device;
use crate::device::packing::{Code, QUAD_LENGTH, Scaling};
use crate::device::weights::{Slab, Weights};
use crate::shader::{Shader, WORK_OF_A_LOAD, wgsl};

/// How a shader loads the words of packed weights.
#[derive(Clone, Copy)]
pub enum Loading {
    ByWord,
    /// The buffer `packed` holds vectors of four words.
    ByChunk,
}

/// Completes a shader with `packed.wgsl`, for one slab.
pub fn with_weights(shader: Shader, weights: &Weights, slab: &Slab, loading: Loading) -> Shader {
    let format = weights.format;
    let code = match format.code {
        Code::Float32 => "FLOAT32",
        Code::Float16 => "FLOAT16",
        Code::BFloat16 => "BFLOAT16",
        Code::Unsigned { .. } => "UNSIGNED",
        Code::Signed { .. } => "SIGNED",
        Code::Level { .. } => "LEVEL",
    };
    let scaling = match format.scaling {
        Scaling::None => "UNSCALED",
        Scaling::Symmetric => "SYMMETRIC",
        Scaling::ZeroPoints => "ZERO_POINTS",
        Scaling::Offsets => "OFFSETS",
    };
    let (element, word) = match loading {
        Loading::ByWord => ("u32", "packed[position]"),
        Loading::ByChunk => ("vec4u", "packed[position >> 2][position & 3]"),
    };
    shader
        .with(wgsl!("packed"))
        .constant("CODE", code)
        .constant("BITS", format.code.bits())
        .constant("SCALING", scaling)
        .constant("HAS_HALF_SCALES", format.has_half_scales)
        .param("row_words", weights.row_bytes / 4)
        .param("block_size", format.block_size)
        .param("blocks_in_row", format.blocks_in_row)
        .param("scales_start", slab.scales_start)
        .param("shifts_start", slab.shifts_start)
        .param("levels_start", slab.levels_start)
        .input("packed", element, &slab.words)
        .declare(format_args!("fn word_at(position: i32) -> u32 {{ return {word}; }}"))
}

/// Queues a dispatch for each slab, which decodes those of the picked rows that lie in it.
pub fn gather(device: &Device, table: &Weights, indices: &DeviceTensor, out: &DeviceTensor) -> Option<()> {
    let row_length = *out.shape.last()?;
    let picks: usize = indices.shape.iter().product();
    let quads = row_length.div_ceil(QUAD_LENGTH);
    for slab in &table.slabs {
        let shader = with_weights(Shader::new(wgsl!("gather_packed")), table, slab, Loading::ByWord)
            .work(4 * WORK_OF_A_LOAD)
            .param("table_rows", table.slabs.last()?.rows.end)
            .param("first_row", slab.rows.start)
            .param("slab_rows", slab.rows.len())
            .param("row_length", row_length)
            .param("quads", quads)
            .input("indices", "i32", indices)
            .vector_output(is_aligned_length(device, row_length), out);
        device.for_each(picks * quads, shader)?;
    }
    Some(())
}
