//! Reads ONNX's tensors, whose elements may be raw bytes, typed lists, or a range of a file.

use tensorlathe_files::File;
use tensorlathe_format::source::tensor_shape;
use tensorlathe_ir::{Constant, DType, Result, Tensor};

use crate::codes::{EXTERNAL_LOCATION, dtype_of};
use crate::skim::IN_THIS_FILE;
use crate::{proto, sparse};

/// Gives the file at a path from the model's folder, or without a path the model's main file.
pub type SideFile<'a> = &'a dyn Fn(Option<&str>) -> Result<File>;

pub fn sparse_name(tensor: &proto::SparseTensor) -> &str {
    tensor.values.as_ref().map_or("", proto::Tensor::name)
}

pub fn read_sparse(tensor: proto::SparseTensor, side_file: SideFile) -> Result<Constant> {
    let (Some(values), Some(indices)) = (tensor.values, tensor.indices) else {
        bail!("a sparse tensor needs values and indices")
    };
    let shape = tensor_shape(tensor.dims.iter().copied())?;
    sparse::densified(shape, read_tensor(values, side_file)?, read_tensor(indices, side_file)?)
}

pub fn read_tensor(tensor: proto::Tensor, side_file: SideFile) -> Result<Constant> {
    let dtype = dtype_of(tensor.data_type().into());
    let shape = tensor_shape(tensor.dims.iter().copied())?;
    if tensor.data_location() == EXTERNAL_LOCATION
        || tensor.external_data.iter().any(|entry| entry.key() == IN_THIS_FILE)
    {
        return read_external(&tensor.external_data, dtype, shape, side_file);
    }
    if let Some(bytes) = tensor.raw_data {
        return Constant::from_bytes(dtype, &shape, bytes);
    }
    read_typed_list(tensor, dtype, shape)
}

/// Reads elements from the list for their type. Most types of 32 bits or fewer share `int32_data`.
fn read_typed_list(tensor: proto::Tensor, dtype: DType, shape: Vec<usize>) -> Result<Constant> {
    if let Some(part) = dtype.complex_part() {
        let shape = [shape, vec![2]].concat();
        let pairs = if part == DType::F32 {
            Tensor::new(&shape, tensor.float_data)
        } else {
            Tensor::new(&shape, tensor.double_data)
        };
        return Constant::complex(pairs?.into());
    }
    let tensor = match dtype {
        DType::STRING => Tensor::from_strings(&shape, &tensor.string_data),
        DType::Other(_) => {
            return Constant::from_bytes(dtype, &shape, tensor.int32_data.iter().map(|&byte| byte as u8).collect());
        }
        DType::F32 => Tensor::new(&shape, tensor.float_data),
        DType::F64 => Tensor::new(&shape, tensor.double_data),
        DType::I64 => Tensor::new(&shape, tensor.int64_data),
        DType::U32 | DType::U64 => Tensor::new(&shape, tensor.uint64_data)?.cast(dtype),
        DType::F16 | DType::BF16 => {
            Tensor::from_words(dtype, &shape, tensor.int32_data.iter().map(|&bits| bits as u16).collect())
        }
        _ => Tensor::from_ints(dtype, &shape, tensor.int32_data.iter().map(|&element| element.into()).collect()),
    };
    Ok(tensor?.into())
}

/// Refers to a range of a file, without reading it. <https://onnx.ai/onnx/repo-docs/ExternalData.html>
fn read_external(entries: &[proto::Entry], dtype: DType, shape: Vec<usize>, side_file: SideFile) -> Result<Constant> {
    let entry = |key: &str| entries.iter().find(|entry| entry.key() == key).map(proto::Entry::value);
    let number = |key: &str| {
        entry(key).map(|text| text.parse::<u64>().map_err(|_| invalid!("its {key} is \"{text}\""))).transpose()
    };
    let path = if entry(IN_THIS_FILE).is_some() { None } else { Some(entry("location").unwrap_or_default()) };
    let file = side_file(path)?;
    let offset = number("offset")?.unwrap_or(0);
    // Data of no stated length runs to the end of the file, which must still hold all the elements.
    let least_length = shape.iter().fold(dtype.size() as u64, |length, &size| length.saturating_mul(size as u64));
    let length = number("length")?.unwrap_or(file.size().saturating_sub(offset).max(least_length));
    Constant::from_range(dtype, &shape, file.range(offset, length)?)
}
