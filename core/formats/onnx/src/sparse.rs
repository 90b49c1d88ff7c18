//! ONNX's sparse weights, which are made dense when they are needed.

use tensorlathe_ir::{Constant, DType, Encoding, Result, Tensor, element_count, list};

/// Zeros, but for `values`.
///
/// `indices` has for each of those its position in the flattened tensor, or a row of coordinates.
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
    Constant::encoded(dtype, &shape, Coordinates { axes }, vec![values, indices])
}

/// Zeros, but for some values at given places. The parts are those values and their coordinates.
#[derive(PartialEq)]
struct Coordinates {
    /// The length of the axis that each of a value's coordinates runs along.
    axes: Vec<usize>,
}

impl Encoding for Coordinates {
    fn decode(&self, parts: &[Tensor], dtype: DType, shape: &[usize]) -> Result<Tensor> {
        let mut bytes = vec![0; element_count(dtype, shape)? * dtype.size()];
        let values = &parts[0];
        let mut coordinates = parts[1].to_ints().into_iter();
        for value in values.bytes().chunks(dtype.size()) {
            let mut position = 0;
            for (&length, coordinate) in self.axes.iter().zip(&mut coordinates) {
                ensure!((0..length as i64).contains(&coordinate), "the sparse index {coordinate} is out of range");
                position = position * length + coordinate as usize;
            }
            bytes[position * dtype.size()..][..dtype.size()].copy_from_slice(value);
        }
        Tensor::from_bytes(dtype, shape, bytes)
    }

    fn is_sparse(&self) -> bool {
        true
    }
}
