//! The tensors that edits bring: from .npy files, or from numbers.

use serde_json::Value as Json;
use tensorlathe_core::{DType, Files, Result, Tensor};
use tensorlathe_data::npy;
use tensorlathe_ir::limits;

use crate::edit::Array;

/// Gives the file that an edit names, with a way to those beside it.
pub type Given<'a> = &'a dyn Fn(&str) -> Result<Files>;

impl Array {
    /// Numbers come as `bool`, `int64` or `float64`.
    pub(crate) fn read(&self, given: Given) -> Result<Tensor> {
        let name = match self {
            Self::Numbers(numbers) => return tensor_of(numbers),
            Self::File(name) => name,
        };
        let files = given(name)?;
        let [file] = files.all() else { return Err(bad_option!("{name} is not one .npy file")) };
        let array = npy::Array::open(file.reader(0)).map_err(|error| error.within("this is not an .npy file"));
        array.and_then(npy::Array::whole).map_err(|error| error.in_file(name))
    }
}

fn tensor_of(numbers: &Json) -> Result<Tensor> {
    let mut shape = Vec::new();
    let mut level = vec![numbers];
    while let Some(first) = level.first().and_then(|item| item.as_array()) {
        ensure_option!(shape.len() < limits::RANK, "its lists nest too deeply");
        shape.push(first.len());
        let rows = level.iter().map(|item| item.as_array().filter(|row| row.len() == first.len()));
        let rows: Vec<_> = rows.collect::<Option<_>>().ok_or_else(|| bad_option!("its lists differ in length"))?;
        level = rows.into_iter().flatten().collect();
    }
    if let Some(integers) = level.iter().map(|item| item.as_i64()).collect() {
        return Tensor::from_ints(DType::I64, &shape, integers);
    }
    if let Some(flags) = level.iter().map(|item| item.as_bool().map(i64::from)).collect() {
        return Tensor::from_ints(DType::Bool, &shape, flags);
    }
    let floats: Option<Vec<f64>> = level.iter().map(|item| item.as_f64()).collect();
    Tensor::new(&shape, floats.ok_or_else(|| bad_option!("a value is an .npy file, a number or a list of numbers"))?)
}

/// The same numbers in another type. Floats may be rounded, and nothing else may change.
pub fn fitted(tensor: &Tensor, dtype: DType) -> Result<Tensor> {
    ensure_option!(dtype.is_numeric(), "a tensor of {dtype} cannot be given");
    if tensor.dtype() == dtype {
        return Ok(tensor.clone());
    }
    let cast = tensor.cast(dtype)?;
    let is_kept =
        |(old, new): &(f64, f64)| if dtype.is_float() { old.is_finite() == new.is_finite() } else { old == new };
    match tensor.to_floats().into_iter().zip(cast.to_floats()).find(|pair| !is_kept(pair)) {
        Some((number, _)) => Err(bad_option!("the tensor is of {dtype}, which cannot hold {number}")),
        None => Ok(cast),
    }
}
