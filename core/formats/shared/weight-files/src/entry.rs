//! One tensor of a file of weights.

use bytes::Bytes;
use tensorlathe_files::File;
use tensorlathe_ggml_blocks::BlockType;
use tensorlathe_ir::{Constant, DType, Error, FileRange, Packing, Result, Tensor, element_count, limits, list};
use tensorlathe_pickle::{ElementType, StoredTensor};

/// A larger tensor is read in pieces of this size. A zip's checksum is compared only for one that is read whole.
const PIECE_BYTES: u64 = 1 << 28;

#[derive(Clone)]
enum Data {
    Elements(StoredTensor),
    /// Bytes that each hold several elements, or parts of one. Only GGUF's have a type that may decode them.
    Blocks(File, Option<&'static BlockType>),
}

/// A tensor, whose elements are read each time that they are asked for.
#[derive(Clone)]
pub struct Entry {
    pub name: String,
    /// NumPy's or PyTorch's name for the element type, or GGUF's for a type of blocks.
    pub dtype: &'static str,
    pub shape: Vec<u64>,
    pub bytes: u64,
    /// The name of an earlier tensor that is the same elements of the file.
    pub tied_to: Option<String>,
    data: Data,
}

/// Where a tensor's elements lie, and how. Tied tensors have equal places.
#[derive(PartialEq, Hash)]
pub struct Place {
    start: FileRange,
    dtype: &'static str,
    shape: Vec<u64>,
    strides: Vec<u64>,
}

impl Eq for Place {}

impl Entry {
    pub fn of_elements(name: String, stored: StoredTensor) -> Result<Self> {
        stored.validate().map_err(|error| about(&name, error))?;
        let bytes = stored.count() * stored.element.bytes as u64;
        // Strides of 0 let a few bytes stand for any number of elements.
        let is_bounded = bytes <= stored.storage.size().max(limits::BYTES as u64);
        ensure_limit!(is_bounded, "tensor \"{name}\" repeats its elements past the limit of 2 GiB");
        let dtype = stored.element.dtype.name();
        Ok(Self { name, dtype, shape: stored.shape.clone(), bytes, tied_to: None, data: Data::Elements(stored) })
    }

    /// A tensor that lies at `offset` in row-major order.
    pub fn dense(name: String, element: ElementType, shape: Vec<u64>, file: &File, offset: u64) -> Result<Self> {
        let bytes = count_of(&name, &shape)? * element.bytes as u64;
        Self::of_elements(name, StoredTensor::dense(part(file, offset, bytes)?, element, shape, false))
    }

    pub fn of_blocks(
        name: String,
        dtype: &'static str,
        block_type: Option<&'static BlockType>,
        shape: Vec<u64>,
        blocks: File,
    ) -> Self {
        Self { name, dtype, shape, bytes: blocks.size(), tied_to: None, data: Data::Blocks(blocks, block_type) }
    }

    pub fn count(&self) -> u64 {
        self.shape.iter().product()
    }

    /// As in `float32[64,3]`.
    pub fn type_text(&self) -> String {
        format!("{}{}", self.dtype, list(&self.shape))
    }

    pub fn place(&self) -> Option<Place> {
        let Data::Elements(stored) = &self.data else { return None };
        let start = stored.storage.range(stored.offset.checked_mul(stored.element.bytes as u64)?, 0).ok()?;
        (self.bytes > 0).then(|| Place {
            start,
            dtype: self.dtype,
            shape: self.shape.clone(),
            strides: stored.strides.clone(),
        })
    }

    /// The bytes of what [`Entry::read`] counts: an element, or for blocks a byte.
    pub fn unit_bytes(&self) -> u64 {
        match &self.data {
            Data::Elements(stored) => stored.element.bytes as u64,
            Data::Blocks(..) => 1,
        }
    }

    /// The start and the length of each piece in which to read the tensor, if a unit takes `unit_bytes` in memory.
    pub fn pieces(&self, unit_bytes: u64) -> impl Iterator<Item = (u64, u64)> {
        let units = self.bytes / self.unit_bytes();
        let step = PIECE_BYTES / unit_bytes;
        (0..units.div_ceil(step)).map(move |piece| (piece * step, step.min(units - piece * step)))
    }

    /// Some of the tensor's bytes: little-endian, and in row-major order.
    pub fn read(&self, start: u64, count: u64) -> Result<Bytes> {
        let bytes = match &self.data {
            Data::Elements(stored) => stored.read(start, count),
            Data::Blocks(blocks, _) => blocks.read(start, count),
        };
        bytes.map_err(|error| about(&self.name, error))
    }

    /// The type that holds its numbers, and how many of those make an element. There is none if it is not decoded.
    pub fn number_type(&self) -> Option<(DType, usize)> {
        if let Data::Blocks(_, block_type) = &self.data {
            return block_type.is_some_and(BlockType::is_decoded).then_some((DType::F32, 1));
        }
        Some(match self.dtype {
            "complex32" => (DType::F16, 2),
            "complex64" => (DType::F32, 2),
            "complex128" => (DType::F64, 2),
            "qint8" => (DType::I8, 1),
            "quint8" => (DType::U8, 1),
            "qint32" => (DType::I32, 1),
            _ if self.float8().is_some() => (DType::F32, 1),
            name => (DType::from_name(name)?, 1),
        })
    }

    pub fn is_in_blocks(&self) -> bool {
        matches!(self.data, Data::Blocks(..))
    }

    /// The numbers of `count` elements from `start` on, which must be whole blocks if the tensor has any.
    pub fn numbers_at(&self, start: u64, count: u64) -> Result<Tensor> {
        let Data::Blocks(_, Some(block_type)) = self.data else { return self.numbers(self.read(start, count)?) };
        let bytes_of = |elements: u64| elements / block_type.elements as u64 * block_type.bytes as u64;
        let bytes = self.read(bytes_of(start), bytes_of(count))?;
        let matrix = block_type.matrix(Constant::from_bytes(DType::U8, &[bytes.len()], bytes)?, block_type.elements)?;
        Constant::of_blocks(DType::F32, matrix)?.tensor()
    }

    /// The numbers in some of the bytes of a tensor that has no blocks, as a vector.
    pub fn numbers(&self, bytes: Bytes) -> Result<Tensor> {
        let (dtype, _) = self.number_type().ok_or_else(|| self.not_decoded())?;
        match self.float8() {
            Some(packing) => {
                let shape = [bytes.len()];
                packing.unpack(Tensor::from_bytes(DType::U8, &shape, bytes)?, &shape)?.cast(dtype)
            }
            None => Tensor::from_bytes(dtype, &[bytes.len() / dtype.size()], bytes),
        }
    }

    fn float8(&self) -> Option<Packing> {
        Packing::of(DType::Other(self.dtype)).filter(|packing| packing.bits() == 8)
    }

    fn not_decoded(&self) -> Error {
        about(&self.name, Error::unsupported(format!("the values of {} tensors are not decoded", self.dtype)))
    }

    /// The tensor as a weight of floats, of which nothing is read until its elements are needed.
    pub fn floats(&self) -> Result<Constant> {
        let shape: Vec<usize> = self.shape.iter().map(|&size| size.try_into().unwrap_or(usize::MAX)).collect();
        let constant = match (&self.data, &shape[..]) {
            (Data::Elements(stored), _) if stored.element.dtype.is_float() => stored.deferred_constant(),
            (Data::Blocks(blocks, Some(block_type)), &[rows, columns]) if block_type.is_decoded() => {
                let row_bytes = columns / block_type.elements * block_type.bytes;
                let bytes = Constant::deferred(DType::U8, &[rows, row_bytes], blocks.range(0, blocks.size())?)?;
                block_type.matrix(bytes, columns).and_then(|matrix| Constant::of_blocks(DType::F32, matrix))
            }
            _ => Err(Error::unsupported(format!("a weight of the type {} is not supported", self.type_text()))),
        };
        constant.map_err(|error| about(&self.name, error))
    }

    /// All the elements. Blocks and 8-bit floats come as `float32`, and a complex number as two along a
    /// further axis.
    pub fn values(&self) -> Result<Tensor> {
        let (dtype, per_element) = self.number_type().ok_or_else(|| self.not_decoded())?;
        let mut shape: Vec<usize> = self.shape.iter().map(|&size| size.try_into().unwrap_or(usize::MAX)).collect();
        if per_element > 1 {
            shape.push(per_element);
        }
        element_count(dtype, &shape).map_err(|error| about(&self.name, error))?;
        self.numbers_at(0, self.count())?.reshaped(&shape)
    }
}

pub fn about(tensor: &str, error: Error) -> Error {
    error.about_node(tensor).within(format_args!("tensor \"{tensor}\""))
}

/// The number of elements in a shape that a file gives. Bits or bytes of so many do not overflow.
pub fn count_of(tensor: &str, shape: &[u64]) -> Result<u64> {
    ensure_limit!(shape.len() <= limits::RANK, "tensor \"{tensor}\" is past the limit of {} axes", limits::RANK);
    let bound = shape.iter().fold(1, |count: u64, &size| count.saturating_mul(size.max(1)));
    ensure_limit!(bound < 1 << 48, "tensor \"{tensor}\": the shape {} is too large", list(shape));
    Ok(shape.iter().product())
}

/// A range of a file. The error does not name the file, since the caller's does.
pub fn part(file: &File, offset: u64, length: u64) -> Result<File> {
    let cut_short = |_| tensorlathe_files::damage::cut_short("the file", file.size(), offset.saturating_add(length));
    file.part(offset, length).map_err(cut_short)
}
