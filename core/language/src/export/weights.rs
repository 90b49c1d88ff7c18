//! Gives a network's floats the types that the result is to hold, and tells which blocks grow in it.

use std::collections::BTreeMap;

use tensorlathe_architectures::Network;
use tensorlathe_core::{DType, Format, Result, Tensor};
use tensorlathe_ir::{Constant, Encoding};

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
            // LiteRT would widen them anew for each token.
            _ if values.dtype() == DType::BF16 && options.target.to == Format::Tflite => widened(values)?,
            _ => continue,
        };
        *weight = weight.replaced_by(typed_values);
    }
    Ok(network)
}

/// A warning for each of GGUF's types that packs its codes or its scales more tightly than the target can.
pub fn grown_blocks(network: &Network, target: Format) -> Vec<String> {
    let mut bytes_by_type = BTreeMap::<&str, [u64; 2]>::new();
    for weight in network.weights.values() {
        if let Some(entry) = weight.entry.as_ref().filter(|entry| entry.is_in_blocks()) {
            let [before, after] = bytes_by_type.entry(entry.dtype).or_default();
            *before += entry.bytes;
            *after += weight.values.stored_bytes();
        }
    }
    let mut warnings = vec![];
    for (block_type, [before, after]) in bytes_by_type {
        if after as f64 > MOST_SILENT_GROWTH * before as f64 {
            warnings.push(format!(
                "{target} has no blocks like {block_type}: those weights keep their values, and grow from {before} bytes \
                 to about {after}"
            ));
        }
    }
    warnings
}
