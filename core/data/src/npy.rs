//! Reads NumPy's .npy and .npz files: <https://numpy.org/doc/stable/reference/generated/numpy.lib.format.html>.

use std::io::{Read, Seek};

use npyz::{Endianness, NpyHeader, Order, TypeChar};
use tensorlathe_cpu as cpu;
use tensorlathe_ir::prim::Transpose;
use tensorlathe_ir::{DType, Error, Result, Tensor, element_count};

/// An array whose header has been read, and whose elements come next.
pub struct Array<R> {
    reader: R,
    dtype: DType,
    /// For strings, the bytes of one element and of one of its characters. Shorter strings are padded with zeros.
    string_form: Option<[usize; 2]>,
    pub shape: Vec<usize>,
    is_big_endian: bool,
    /// Whether the first axis varies fastest, so that its slices do not follow one another.
    pub is_fortran: bool,
}

/// The letter that NumPy has for a type's kind.
fn kind_of(dtype: DType) -> TypeChar {
    match dtype {
        DType::Bool => TypeChar::Bool,
        _ if dtype.is_float() => TypeChar::Float,
        _ if dtype.name().starts_with('u') => TypeChar::Uint,
        _ => TypeChar::Int,
    }
}

/// One of NumPy's strings, whose characters are bytes or else code points. The latter become UTF-8.
fn unpadded(padded: &[u8], character_bytes: usize) -> Vec<u8> {
    let last = padded.chunks(character_bytes).rposition(|character| character.iter().any(|&byte| byte != 0));
    let characters = &padded[..last.map_or(0, |last| (last + 1) * character_bytes)];
    if character_bytes == 1 {
        return characters.to_vec();
    }
    let (code_points, _) = characters.as_chunks();
    let decoded = |&code: &[u8; 4]| char::from_u32(u32::from_le_bytes(code)).unwrap_or(char::REPLACEMENT_CHARACTER);
    code_points.iter().map(decoded).collect::<String>().into()
}

fn damaged(error: std::io::Error) -> Error {
    invalid!("the file is cut short or damaged ({error})")
}

/// The arrays of an .npz file, by name.
pub fn read_archive(reader: impl Read + Seek) -> Result<Vec<(String, Tensor)>> {
    let mut archive =
        zip::ZipArchive::new(reader).map_err(|_| invalid!("this is not an .npz file; save one with numpy.savez"))?;
    let mut arrays = vec![];
    for index in 0..archive.len() {
        let entry = archive.by_index(index).map_err(Error::new)?;
        let file_name = entry.name().map_err(Error::new)?.to_string();
        let name = file_name.strip_suffix(".npy").unwrap_or(&file_name);
        let tensor =
            Array::open(entry).and_then(Array::whole).map_err(|error| error.within(format!("array \"{name}\"")))?;
        arrays.push((name.to_string(), tensor));
    }
    Ok(arrays)
}

impl<R: Read> Array<R> {
    /// Reads the header.
    pub fn open(mut reader: R) -> Result<Self> {
        let header = NpyHeader::from_reader(&mut reader).map_err(Error::new)?;
        let unsupported = || match header.dtype().descr() {
            objects if objects.contains("|O") => {
                invalid!("the type {objects} is not supported; save strings with .astype(str)")
            }
            other => invalid!("the type {other} is not supported"),
        };
        let npyz::DType::Plain(element) = header.dtype() else { return Err(unsupported()) };
        let fits =
            |dtype: &DType| kind_of(*dtype) == element.type_char() && dtype.size() as u64 == element.size_field();
        let width = usize::try_from(element.size_field()).ok().filter(|&width| width > 0);
        let string_form = match element.type_char() {
            TypeChar::UnicodeStr => width.map(|width| [width.saturating_mul(size_of::<char>()), size_of::<char>()]),
            TypeChar::ByteStr => width.map(|width| [width, 1]),
            _ => None,
        };
        let dtype = DType::NUMERIC.into_iter().find(fits).or(string_form.map(|_| DType::STRING));
        Ok(Self {
            reader,
            dtype: dtype.ok_or_else(unsupported)?,
            string_form,
            shape: header.shape().iter().map(|&size| usize::try_from(size).unwrap_or(usize::MAX)).collect(),
            is_big_endian: element.endianness() == Endianness::Big,
            is_fortran: header.order() == Order::Fortran,
        })
    }

    /// The next elements, as they lie in the file.
    pub(crate) fn take(&mut self, shape: &[usize]) -> Result<Tensor> {
        let mut bytes = Vec::new();
        let [element_bytes, word_bytes] = self.string_form.unwrap_or([self.dtype.size(); 2]);
        let length = element_count(self.dtype, shape)?.saturating_mul(element_bytes);
        self.reader.by_ref().take(length as u64).read_to_end(&mut bytes).map_err(damaged)?;
        ensure!(bytes.len() == length, "the array is cut short");
        if self.is_big_endian {
            bytes.chunks_mut(word_bytes).for_each(<[u8]>::reverse);
        }
        if self.dtype == DType::STRING {
            let strings: Vec<Vec<u8>> =
                bytes.chunks(element_bytes).map(|padded| unpadded(padded, word_bytes)).collect();
            return Tensor::from_strings(shape, &strings);
        }
        Tensor::from_bytes(self.dtype, shape, bytes)
    }

    /// Reads on to the end, which is where an archive's reader compares its checksum.
    pub(crate) fn finish(&mut self) -> Result<()> {
        let surplus = self.reader.read(&mut [0]).map_err(damaged)?;
        ensure!(surplus == 0, "more data follows the array; the file is damaged, or was saved to several times");
        Ok(())
    }

    /// Reads all the elements, and gives them in row-major order.
    pub fn whole(mut self) -> Result<Tensor> {
        // An array in Fortran's order is stored as its transpose would be.
        let mut stored_shape = self.shape.clone();
        if self.is_fortran {
            stored_shape.reverse();
        }
        let stored = self.take(&stored_shape)?;
        self.finish()?;
        if !self.is_fortran {
            return Ok(stored);
        }
        let reverse_axes = Transpose { perm: (0..stored_shape.len()).rev().collect() };
        cpu::eval(&reverse_axes.into(), &[stored])
    }
}
