//! NumPy's .npz files: a zip of named arrays.

use std::fs::File;
use std::io::{Cursor, Read, Write};
use std::path::Path;

use npyz::{Endianness, NpyHeader, Order, TypeChar};
use tensorlathe_core::prim::Transpose;
use tensorlathe_core::{DType, Error, Result, Tensor, cpu};

use crate::disk::failed;

fn kind_of(dtype: DType) -> TypeChar {
    match dtype {
        DType::Bool => TypeChar::Bool,
        _ if dtype.is_float() => TypeChar::Float,
        _ if dtype.name().starts_with('u') => TypeChar::Uint,
        _ => TypeChar::Int,
    }
}

pub fn read(path: &Path) -> Result<Vec<(String, Tensor)>> {
    let file = File::open(path).map_err(|error| failed(path, error))?;
    let mut archive =
        zip::ZipArchive::new(file).map_err(|_| failed(path, "this is not an .npz file; save one with numpy.savez"))?;
    let count = archive.len();
    let array = |index| {
        let entry = archive.by_index(index).map_err(|error| failed(path, error))?;
        let name = entry.name().map_err(|error| failed(path, error))?.to_string();
        let name = name.strip_suffix(".npy").unwrap_or(&name);
        Ok((name.to_string(), read_array(entry).map_err(|error| failed(path, format!("array \"{name}\": {error}")))?))
    };
    (0..count).map(array).collect()
}

fn read_array(mut reader: impl Read) -> Result<Tensor> {
    let header = NpyHeader::from_reader(&mut reader).map_err(Error::new)?;
    let unsupported = || Error::new(format!("the type {} is not supported", header.dtype().descr()));
    let npyz::DType::Plain(element) = header.dtype() else { return Err(unsupported()) };
    let fits = |dtype: &DType| kind_of(*dtype) == element.type_char() && dtype.size() as u64 == element.size_field();
    let dtype = DType::NUMERIC.into_iter().find(fits).ok_or_else(unsupported)?;
    let mut shape: Vec<usize> =
        header.shape().iter().map(|&size| usize::try_from(size).unwrap_or(usize::MAX)).collect();
    let (mut bytes, length) = (Vec::new(), tensorlathe_core::ir::element_count(dtype, &shape)? * dtype.size());
    reader.take(length as u64).read_to_end(&mut bytes).map_err(Error::new)?;
    if element.endianness() == Endianness::Big {
        bytes.chunks_mut(dtype.size()).for_each(<[u8]>::reverse);
    }
    if header.order() == Order::C {
        return Tensor::from_bytes(dtype, &shape, bytes);
    }
    shape.reverse();
    cpu::eval(
        &Transpose { perm: (0..shape.len()).rev().collect() }.into(),
        &[Tensor::from_bytes(dtype, &shape, bytes)?],
    )
}

pub fn encode(arrays: &[(String, Tensor)]) -> Result<Vec<u8>> {
    let mut archive = zip::ZipWriter::new(Cursor::new(Vec::new()));
    let options = zip::write::SimpleFileOptions::default().compression_method(zip::CompressionMethod::Stored);
    for (name, tensor) in arrays {
        archive.start_file(format!("{name}.npy"), options).map_err(Error::new)?;
        archive.write_all(&tensorlathe_core::view::npy(tensor)?).map_err(Error::new)?;
    }
    Ok(archive.finish().map_err(Error::new)?.into_inner())
}
