//! NumPy's arrays, with the samples along their first axis.

use std::io::{self, Read};

use flate2::CrcReader;
use flate2::read::DeflateDecoder;
use tensorlathe_files::File;
use tensorlathe_ir::{Result, Tensor, list};
use zip::result::ZipError;
use zip::{CompressionMethod, ZipArchive};

use crate::inputs::{Inputs, names, sole_type};
use crate::npy::Array;
use crate::samples::Stream;

/// An entry of a zip. The zip crate's own reader would check it too, but only one of those can be open at a time.
struct Entry {
    data: CrcReader<Box<dyn Read>>,
    checksum: u32,
}

impl Read for Entry {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let count = self.data.read(into)?;
        let is_at_end = count == 0 && !into.is_empty();
        if is_at_end && self.data.crc().sum() != self.checksum {
            return Err(io::Error::other("its checksum is wrong"));
        }
        Ok(count)
    }
}

/// An array's slices along its first axis.
struct Slices {
    count: usize,
    stream: Stream<'static, Tensor>,
}

fn slices(reader: impl Read + 'static) -> Result<Slices> {
    let mut array = Array::open(reader)?;
    let Some((&count, slice_shape)) = array.shape.split_first() else {
        bail!("it is one number, and has no axis of samples")
    };
    let slice_shape = slice_shape.to_vec();
    if array.is_fortran {
        return Ok(slices_in_memory(array.whole()?, count, slice_shape));
    }
    let read_slice = move |number| {
        let slice = array.take(&slice_shape)?;
        if number == count {
            array.finish()?;
        }
        Ok(slice)
    };
    Ok(Slices { count, stream: Box::new((1..=count).map(read_slice)) })
}

fn slices_in_memory(whole: Tensor, count: usize, slice_shape: Vec<usize>) -> Slices {
    let bytes = whole.shared_bytes();
    let slice_bytes = whole.bytes().len() / count.max(1);
    let slice = move |index: usize| {
        let start = index * slice_bytes;
        Tensor::from_bytes(whole.dtype(), &slice_shape, bytes.slice(start..start + slice_bytes))
    };
    Slices { count, stream: Box::new((0..count).map(slice)) }
}

/// The samples of a model with one input.
pub fn of_npy(file: &File, inputs: &Inputs) -> Result<Stream<'static, Vec<Tensor>>> {
    sole_type(inputs, "an .npy file")?;
    Ok(Box::new(slices(file.reader(0))?.stream.map(|slice| Ok(vec![slice?]))))
}

/// The samples in an archive that has an array for each input, under that input's name.
pub fn of_npz(file: &File, inputs: &Inputs) -> Result<Stream<'static, Vec<Tensor>>> {
    let mut entries = open_entries(file)?;
    // `numpy.savez` gives this name to an array that was passed without one.
    if let [(name, _)] = &mut entries[..]
        && let [(input_name, _)] = &inputs[..]
        && name == "arr_0"
    {
        name.clone_from(input_name);
    }
    let array_names = list(&entries.iter().map(|(name, _)| name).collect::<Vec<_>>());
    let mismatch = || invalid!("its arrays are {array_names}, and the model's inputs are {}", names(inputs));

    let mut streams = vec![];
    let mut counts = vec![];
    for (input_name, _) in inputs {
        let position = entries.iter().position(|(name, _)| name == input_name).ok_or_else(mismatch)?;
        let (_, entry) = entries.remove(position);
        let Slices { count, stream } =
            slices(entry).map_err(|error| error.within(format!("array \"{input_name}\"")))?;
        streams.push(stream);
        counts.push(count);
    }
    if !entries.is_empty() || inputs.is_empty() {
        return Err(mismatch());
    }
    let are_counts_equal = counts.iter().all(|&count| count == counts[0]);
    ensure!(are_counts_equal, "its arrays hold {} samples, and not all as many", list(&counts));
    // A sample is the next slice of each array.
    Ok(Box::new(std::iter::from_fn(move || streams.iter_mut().map(Iterator::next).collect())))
}

/// Opens all of an archive's entries at once. Each comes after its array's name.
fn open_entries(file: &File) -> Result<Vec<(String, Entry)>> {
    let damaged = |error: ZipError| invalid!("this is not an .npz file, or it is cut short ({error})");
    let mut archive = ZipArchive::new(file.reader(0)).map_err(damaged)?;
    let mut entries = vec![];
    for index in 0..archive.len() {
        let header = archive.by_index_raw(index).map_err(damaged)?;
        let stored = file.reader(header.data_start().unwrap_or_default()).take(header.compressed_size());
        let data: Box<dyn Read> = match header.compression() {
            CompressionMethod::Stored => Box::new(stored),
            _ => Box::new(DeflateDecoder::new(stored)),
        };
        let name = header.name().map_err(damaged)?.trim_end_matches(".npy").to_string();
        entries.push((name, Entry { data: CrcReader::new(data), checksum: header.crc32() }));
    }
    Ok(entries)
}
