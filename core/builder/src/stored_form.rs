//! Goes between a constant's floats and the form in which a file stores them. No element is computed until it is
//! needed.

use tensorlathe_cpu::{dequantize_tensor, quantize_tensor};
use tensorlathe_ir::{Constant, DType, Encoding, Quantization, Result, StoredForm, Tensor};

/// The integers that are nearest to the floats of the one part.
#[derive(PartialEq)]
struct Quantized(Quantization);

impl Encoding for Quantized {
    fn decode(&self, parts: &[Tensor], _dtype: DType, _shape: &[usize]) -> Result<Tensor> {
        quantize_tensor(parts[0].clone(), &self.0)
    }
}

/// The floats that the integers of the one part stand for.
#[derive(PartialEq)]
struct Dequantized(Quantization);

impl Encoding for Dequantized {
    fn decode(&self, parts: &[Tensor], _dtype: DType, _shape: &[usize]) -> Result<Tensor> {
        dequantize_tensor(parts[0].clone(), &self.0)
    }
}

/// The nearest that `quantization` comes to a `float32` constant. Integers that it was stored as are kept.
pub fn quantized_form(floats: &Constant, quantization: Quantization) -> Result<StoredForm> {
    let values = match floats.stored_form() {
        Some(stored) if stored.quantization.as_ref() == Some(&quantization) => stored.values.clone(),
        _ => {
            let encoding = Quantized(quantization.clone());
            Constant::encoded(quantization.dtype, floats.shape(), encoding, vec![floats.clone()])?
        }
    };
    Ok(StoredForm { values, quantization: Some(quantization), is_hybrid: false })
}

/// The `float32` constant that a stored form stands for. It remembers that form.
pub fn floats_of(stored: StoredForm) -> Result<Constant> {
    let values = &stored.values;
    let floats = match stored.quantization.clone() {
        Some(quantization) => {
            Constant::encoded(DType::F32, values.shape(), Dequantized(quantization), vec![values.clone()])?
        }
        None => values.cast(DType::F32)?,
    };
    Ok(floats.with_stored_form(stored))
}
