//! ONNX's sparse weights, which are made dense when they are needed.

use crate::Result;
use crate::ir::{Constant, Tensor, element_count, list};

/// Zeros, but for `values`. `indices` has for each of those its position in the flattened tensor, or a row of coordinates.
pub fn densified(shape: Vec<usize>, values: Constant, indices: Constant) -> Result<Constant> {
    let dtype = values.dtype();
    if !dtype.is_numeric() {
        return Constant::unreadable(dtype, &shape);
    }
    let count = element_count(dtype, &shape)?;
    let axes = match (values.shape(), indices.shape()) {
        ([entries], [positions]) if entries == positions => vec![count],
        ([entries], [rows, rank]) if entries == rows && *rank == shape.len() => shape.clone(),
        _ => bail!("the indices {} do not place {} in the shape {}", indices.ty(), values.ty(), list(&shape)),
    };
    ensure!(indices.dtype().is_integer(), "its indices are {}, and not integers", indices.ty());
    Constant::deferred(dtype, &shape.clone(), 1, move || {
        let mut bytes = vec![0; count * dtype.size()];
        let mut coordinates = indices.tensor()?.to_ints().into_iter();
        for value in values.tensor()?.bytes().chunks(dtype.size()) {
            let mut position = 0;
            for (&length, coordinate) in axes.iter().zip(&mut coordinates) {
                ensure!((0..length as i64).contains(&coordinate), "the sparse index {coordinate} is out of range");
                position = position * length + coordinate as usize;
            }
            bytes[position * dtype.size()..][..dtype.size()].copy_from_slice(value);
        }
        Tensor::from_bytes(dtype, &shape, bytes)
    })
}
