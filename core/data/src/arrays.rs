//! NumPy's arrays, with the samples along their first axis.

use std::io::{self, Read};

use flate2::CrcReader;
use flate2::read::DeflateDecoder;
use tensorlathe_files::File;
use tensorlathe_ir::{Result, Tensor, list};
use zip::{CompressionMethod, ZipArchive};

use crate::npy::Array;
use crate::samples::{Inputs, Stream, names, only};

/// An entry of a zip. The zip crate's own reader would check it too, but only one of those can be open at a time.
struct Entry {
    data: CrcReader<Box<dyn Read>>,
    checksum: u32,
}

impl Read for Entry {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let count = self.data.read(into)?;
        if count == 0 && !into.is_empty() && self.data.crc().sum() != self.checksum {
            return Err(io::Error::other("its checksum is wrong"));
        }
        Ok(count)
    }
}

/// How many slices there are, and each in turn.
fn slices(reader: impl Read + 'static) -> Result<(usize, Stream<'static, Tensor>)> {
    let mut array = Array::open(reader)?;
    let Some((count, shape)) = array.shape.split_first().map(|(&count, rest)| (count, rest.to_vec())) else {
        bail!("it is one number, and has no axis of samples")
    };
    if !array.is_fortran {
        let slice = move |number| {
            let slice = array.take(&shape)?;
            if number == count {
                array.finish()?;
            }
            Ok(slice)
        };
        return Ok((count, Box::new((1..=count).map(slice))));
    }
    let whole = array.whole()?;
    let bytes = whole.shared_bytes();
    let size = whole.bytes().len() / count.max(1);
    let slice = move |at: usize| Tensor::from_bytes(whole.dtype(), &shape, bytes.slice(at * size..(at + 1) * size));
    Ok((count, Box::new((0..count).map(slice))))
}

pub fn of_npy(file: &File, inputs: &Inputs) -> Result<Stream<'static, Vec<Tensor>>> {
    only(inputs, "an .npy file")?;
    Ok(Box::new(slices(file.reader(0))?.1.map(|own| Ok(vec![own?]))))
}

pub fn of_npz(file: &File, inputs: &Inputs) -> Result<Stream<'static, Vec<Tensor>>> {
    let damaged = |error: zip::result::ZipError| invalid!("this is not an .npz file, or it is cut short ({error})");
    let mut archive = ZipArchive::new(file.reader(0)).map_err(damaged)?;
    let mut arrays = vec![];
    for index in 0..archive.len() {
        let entry = archive.by_index_raw(index).map_err(damaged)?;
        let data = file.reader(entry.data_start().unwrap_or_default()).take(entry.compressed_size());
        let data: Box<dyn Read> = match entry.compression() {
            CompressionMethod::Stored => Box::new(data),
            _ => Box::new(DeflateDecoder::new(data)),
        };
        let data = Entry { data: CrcReader::new(data), checksum: entry.crc32() };
        arrays.push((entry.name().map_err(damaged)?.trim_end_matches(".npy").to_string(), Some(data)));
    }
    if let ([(name, _)], [(input, _)]) = (&mut arrays[..], &inputs[..])
        && name == "arr_0"
    {
        name.clone_from(input);
    }
    let given = list(&arrays.iter().map(|own| &own.0).collect::<Vec<_>>());
    let wrong = || invalid!("its arrays are {given}, and the model's inputs are {}", names(inputs));
    let mut streams = vec![];
    let mut counts = vec![];
    for (name, _) in inputs {
        let data = arrays.iter_mut().find(|own| own.0 == *name).and_then(|own| own.1.take()).ok_or_else(wrong)?;
        let (count, stream) = slices(data).map_err(|error| error.within(format!("array \"{name}\"")))?;
        streams.push(stream);
        counts.push(count);
    }
    if arrays.len() != inputs.len() || inputs.is_empty() {
        return Err(wrong());
    }
    ensure!(
        counts.iter().all(|&own| own == counts[0]),
        "its arrays hold {} samples, and not all as many",
        list(&counts)
    );
    Ok(Box::new(std::iter::from_fn(move || streams.iter_mut().map(Iterator::next).collect())))
}
