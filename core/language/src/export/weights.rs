//! Gives a network's floats the types that the result is to hold, and tells which blocks grow in it.

use std::collections::BTreeMap;

use tensorlathe_architectures::Network;
use tensorlathe_core::{DType, Format, Result, Tensor};
use tensorlathe_ir::{BlockMatrix, Constant, Encoding, Grid};

use super::Options;

/// Blocks may take this many times their bytes before the user hears of it.
const MOST_SILENT_GROWTH: f64 = 1.1;

/// The `float16` numbers that are nearest to those of the weight of this name.
#[derive(PartialEq)]
struct Halved(String);

impl Encoding for Halved {
    fn decode(&self, parts: &[Tensor], dtype: DType, _shape: &[usize]) -> Result<Tensor> {
        const EXPONENT_BITS: u16 = 0x7c00;
        let halves = parts[0].cast(dtype)?;
        let is_finite = |&bytes: &[u8; 2]| u16::from_le_bytes(bytes) & EXPONENT_BITS != EXPONENT_BITS;
        let fits = halves.bytes().as_chunks().0.iter().all(is_finite);
        ensure_option!(fits, "the weight \"{}\" has a number that float16 cannot hold", self.0);
        Ok(halves)
    }
}

fn widened(values: &Constant) -> Result<Constant> {
    let floats = values.cast(DType::F32)?;
    if floats.is_encoded() { floats.without_encoding() } else { Ok(floats) }
}

pub fn typed(network: &Network, options: &Options) -> Result<Network> {
    let is_decoder = network.architecture.is_decoder;
    let mut network = network.clone();
    for weight in network.weights.values_mut().chain(network.biases.values_mut()) {
        let values = &weight.values;
        let is_float16 = values.dtype() == DType::F16 && values.blocks().is_none();
        let typed_values = match options.floats {
            _ if values.shape().len() < 2 => widened(values)?,
            Some(DType::F32) => widened(values)?,
            Some(DType::F16) if !is_float16 => {
                Constant::encoded(DType::F16, values.shape(), Halved(weight.name.clone()), vec![values.clone()])?
            }
            // As in llama.cpp, products round their other side to 8 bits. Neither runtime is fast without that.
            _ if let Some(blocks) =
                values.blocks().filter(|blocks| is_decoder && !blocks.is_transposed && !blocks.matrix.is_hybrid) =>
            {
                Constant::of_blocks(values.dtype(), BlockMatrix { is_hybrid: true, ..blocks.matrix.clone() })?
            }
            // LiteRT would widen them anew for each token.
            _ if values.dtype() == DType::BF16 && options.target.to == Format::Tflite => widened(values)?,
            _ => continue,
        };
        *weight = weight.replaced_by(typed_values);
    }
    Ok(network)
}

/// Whether the target's runtime multiplies by these blocks as they are.
pub fn has_kernel(matrix: &BlockMatrix, target: Format) -> bool {
    const LITERT_BLOCK_SIZE: usize = 32;
    match (&matrix.grid, target) {
        (Grid::Levels(_), _) => false,
        (_, Format::Tflite) => {
            matrix.blocks_in_row() == 1 || (matrix.bits == 4 && matrix.block_size.is_multiple_of(LITERT_BLOCK_SIZE))
        }
        (Grid::Offsets(_), _) => matrix.bits == 4,
        _ => true,
    }
}

/// What becomes of the weights of one of GGUF's types.
#[derive(Default)]
struct Fate {
    bytes_before: u64,
    bytes_after: u64,
    /// Those of the floats that the runtime makes of them.
    float_bytes: u64,
}

/// Warnings of GGUF's types that pack their blocks more tightly than the target can, or that its runtime must decode.
pub fn fates_of_blocks(network: &Network, target: Format) -> Vec<String> {
    let mut fates = BTreeMap::<&str, Fate>::new();
    for (place, weight) in &network.weights {
        let (Some(entry), Some(blocks)) = (&weight.entry, weight.values.blocks()) else { continue };
        let fate = fates.entry(entry.dtype).or_default();
        fate.bytes_before += entry.bytes;
        fate.bytes_after += weight.values.stored_bytes();
        let gives_logits =
            network.architecture.is_decoder && network.output_weight().is_some_and(|output| output.name == weight.name);
        if (gives_logits || !place.part.is_table()) && !has_kernel(blocks.matrix, target) {
            fate.float_bytes += weight.values.byte_count();
        }
    }
    let mut warnings = vec![];
    for (block_type, Fate { bytes_before, bytes_after, float_bytes }) in fates {
        if bytes_after as f64 > MOST_SILENT_GROWTH * bytes_before as f64 {
            warnings.push(format!(
                "{target} has no blocks like {block_type}: those weights grow from {bytes_before} bytes to about {bytes_after}"
            ));
        }
        if float_bytes > 0 {
            warnings.push(format!(
                "{target}'s runtime has no kernel for {block_type}, and makes {float_bytes} bytes of floats of those \
                 weights; --quantize int8-weights rounds them to blocks that it takes"
            ));
        }
    }
    warnings
}
