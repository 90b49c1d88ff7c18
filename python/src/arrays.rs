//! Tensors as they cross to and from NumPy. `_arrays.py` is the other side.
//!
//! They are copied each way, since a model may keep an input as its state, and give a weight as an output.

use bytes::Bytes;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use pyo3::types::PyByteArray;
use tensorlathe_cli::inputs::Arrays;
use tensorlathe_core::{DType, Error, Result, Tensor};

/// An array as Python gives it: a name, NumPy's name for the element type, a shape, and little-endian elements.
pub type Given = (String, String, Vec<usize>, PyBackedBytes);
/// An array as Python takes it, in the same four parts.
pub type Taken<'py> = (String, &'static str, Vec<usize>, Bound<'py, PyByteArray>);

/// The element type that NumPy calls `name`.
pub fn dtype(name: &str) -> Option<DType> {
    serde_json::from_value(name.into()).ok()
}

pub fn from_python(given: Vec<Given>) -> Result<Arrays> {
    let mut arrays = Arrays::new();
    for (name, type_name, shape, elements) in given {
        let tensor = tensor(&type_name, &shape, elements).map_err(|error| error.within(format!("\"{name}\"")))?;
        arrays.push((name, tensor));
    }
    Ok(arrays)
}

fn tensor(type_name: &str, shape: &[usize], elements: PyBackedBytes) -> Result<Tensor> {
    let dtype =
        dtype(type_name).ok_or_else(|| Error::bad_option(format!("arrays of {type_name} are not supported")))?;
    Tensor::from_bytes(dtype, shape, Bytes::from_owner(elements))
}

/// Casts an array to the type of the input that it is for, where that is safe.
///
/// Python's numbers are 64 bits wide, whatever the model takes. So floats are rounded to the input's type, and whole
/// numbers take it if it holds them all. Any other array is left for the run to refuse.
pub fn fitted(tensor: Tensor, wanted: DType) -> Result<Tensor> {
    let given = tensor.dtype();
    if given == wanted || !wanted.is_numeric() || !given.is_numeric() || (given.is_float() && !wanted.is_float()) {
        return Ok(tensor);
    }
    let cast = tensor.cast(wanted)?;
    Ok(if given.is_float() || cast.to_floats() == tensor.to_floats() { cast } else { tensor })
}

/// NumPy has no `bfloat16`, so that is widened.
pub fn widened(arrays: Arrays) -> Result<Arrays> {
    let widen = |(name, tensor): (String, Tensor)| match tensor.dtype() {
        DType::BF16 => Ok((name, tensor.cast(DType::F32)?)),
        _ => Ok((name, tensor)),
    };
    arrays.into_iter().map(widen).collect()
}

pub fn to_python<'py>(py: Python<'py>, arrays: &[(String, Tensor)]) -> Vec<Taken<'py>> {
    let parts = |(name, tensor): &(String, Tensor)| {
        (name.clone(), tensor.dtype().name(), tensor.shape().to_vec(), PyByteArray::new(py, tensor.bytes()))
    };
    arrays.iter().map(parts).collect()
}
