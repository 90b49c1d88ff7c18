//! A tensor whose elements stay in its file.

use bytes::Bytes;
use tensorlathe_files::File;
use tensorlathe_ir::{Constant, DType, Encoding, FileRange, Packing, Result, Tensor, element_count, limits, list};

use crate::ElementType;

/// A view of a storage. Several tensors may share one.
#[derive(Clone)]
pub struct StoredTensor {
    pub storage: File,
    pub element: ElementType,
    /// The position of the first element in the storage. It counts elements, as the strides do.
    pub offset: u64,
    pub shape: Vec<u64>,
    pub strides: Vec<u64>,
}

impl StoredTensor {
    /// A tensor that fills its storage in row-major order, or else in Fortran's.
    pub fn dense(storage: File, element: ElementType, shape: Vec<u64>, is_fortran: bool) -> Self {
        let product = |sizes: &[u64]| sizes.iter().fold(1, |count: u64, &size| count.saturating_mul(size));
        let stride = |axis: usize| product(if is_fortran { &shape[..axis] } else { &shape[axis + 1..] });
        // `validate` refuses a higher rank.
        let strides = (0..shape.len().min(limits::RANK)).map(stride).collect();
        Self { storage, element, offset: 0, shape, strides }
    }

    /// Checks that each element lies within the storage.
    pub fn validate(&self) -> Result<()> {
        let rank = self.shape.len();
        ensure_limit!(rank <= limits::RANK, "a rank of {rank} is past the limit of {}", limits::RANK);
        ensure!(self.strides.len() == rank, "the tensor has {rank} sizes and {} strides", self.strides.len());
        let element_bytes = self.element.bytes as u64;
        let bytes = self.shape.iter().try_fold(element_bytes, |bytes, &size| bytes.checked_mul(size.max(1)));
        ensure_limit!(bytes.is_some_and(|bytes| bytes < 1 << 53), "the shape {} is too large", list(&self.shape));
        let needed = self.offset.saturating_add(self.span()).saturating_mul(element_bytes);
        let size = self.storage.size();
        ensure!(self.count() == 0 || needed <= size, "the tensor needs {needed} bytes, and its storage has {size}");
        Ok(())
    }

    pub fn count(&self) -> u64 {
        self.shape.iter().fold(1, |count, &size| count.saturating_mul(size))
    }

    /// How many elements of the storage lie from the tensor's first to its last.
    fn span(&self) -> u64 {
        let reaches =
            self.shape.iter().zip(&self.strides).map(|(size, stride)| size.saturating_sub(1).saturating_mul(*stride));
        reaches.fold(1, u64::saturating_add)
    }

    /// Whether the file has the elements just as they are wanted: little-endian, and in row-major order.
    fn is_plain(&self) -> bool {
        let mut wanted = 1;
        for (&size, &stride) in self.shape.iter().zip(&self.strides).rev() {
            if size > 1 && stride != wanted {
                return false;
            }
            wanted *= size;
        }
        !self.element.is_big_endian
    }

    fn layout(&self) -> Layout {
        Layout { element: self.element, shape: self.shape.clone(), strides: self.strides.clone() }
    }

    /// The little-endian bytes of `count` elements in row-major order, from the one at `start` on.
    pub fn read(&self, start: u64, count: u64) -> Result<Bytes> {
        self.validate()?;
        ensure!(start.saturating_add(count) <= self.count(), "the tensor has only {} elements", self.count());
        let element_bytes = self.element.bytes as u64;
        if count == 0 {
            return Ok(Bytes::new());
        }
        if self.is_plain() {
            return self.storage.read((self.offset + start) * element_bytes, count * element_bytes);
        }
        ensure_limit!(count * element_bytes <= limits::BYTES as u64, "the tensor is past the limit of 2 GiB");
        let span = self.storage.read(self.offset * element_bytes, self.span() * element_bytes)?;
        Ok(self.layout().gather(&span, start, count as usize).into())
    }

    /// Like [`Self::constant`], but a small tensor that lies plainly in its file is not read at once either.
    pub fn deferred_constant(&self) -> Result<Constant> {
        self.validate()?;
        if !self.is_plain() || self.count() == 0 || !self.element.dtype.is_numeric() {
            return self.constant();
        }
        Constant::deferred(self.element.dtype, &self.sizes(), self.span_in_file()?)
    }

    fn sizes(&self) -> Vec<usize> {
        self.shape.iter().map(|&size| usize::try_from(size).unwrap_or(usize::MAX)).collect()
    }

    fn span_in_file(&self) -> Result<FileRange> {
        let element_bytes = self.element.bytes as u64;
        self.storage.range(self.offset * element_bytes, self.span() * element_bytes)
    }

    /// The tensor as a weight, which is read each time that it is needed. Tied tensors give equal constants.
    pub fn constant(&self) -> Result<Constant> {
        self.validate()?;
        let dtype = self.element.dtype;
        let shape = self.sizes();
        if self.count() == 0 {
            return Constant::from_bytes(dtype, &shape, Bytes::new());
        }
        let span = self.span_in_file()?;
        let packing = Packing::of(dtype).filter(|packing| packing.bits() == 8);
        if self.is_plain() || !(dtype.is_numeric() || packing.is_some() || dtype.complex_part().is_some()) {
            return Constant::from_range(dtype, &shape, span);
        }
        let bytes = Constant::from_range(DType::U8, &[span.length() as usize], span)?;
        if let Some(packing) = packing {
            return Constant::of_packed(
                packing,
                &shape,
                Constant::encoded(DType::U8, &shape, self.layout(), vec![bytes])?,
            );
        }
        match dtype.complex_part() {
            Some(part) => {
                Constant::complex(Constant::encoded(part, &[&shape[..], &[2]].concat(), self.layout(), vec![bytes])?)
            }
            None => Constant::encoded(dtype, &shape, self.layout(), vec![bytes]),
        }
    }
}

/// How elements lie in the bytes from a tensor's first to its last.
#[derive(PartialEq)]
struct Layout {
    element: ElementType,
    shape: Vec<u64>,
    strides: Vec<u64>,
}

impl Layout {
    fn gather(&self, span: &[u8], start: u64, count: usize) -> Vec<u8> {
        let element_bytes = self.element.bytes;
        let row_length = self.shape.last().copied().unwrap_or(1);
        let step = self.strides.last().copied().unwrap_or(0);
        let mut gathered = Vec::with_capacity(count * element_bytes);
        let end = start + count as u64;
        let mut next = start;
        while next < end {
            let first = self.position_of(next);
            let in_row = (row_length - next % row_length).min(end - next);
            for column in 0..in_row {
                gathered.extend_from_slice(&span[(first + column * step) as usize * element_bytes..][..element_bytes]);
            }
            next += in_row;
        }
        if self.element.is_big_endian {
            gathered.chunks_exact_mut(self.element.number_bytes()).for_each(<[u8]>::reverse);
        }
        gathered
    }

    /// Where the element lies that is at `index` in row-major order.
    fn position_of(&self, mut index: u64) -> u64 {
        let mut position = 0;
        for (size, stride) in self.shape.iter().zip(&self.strides).rev() {
            position += index % size * stride;
            index /= size;
        }
        position
    }
}

impl Encoding for Layout {
    fn decode(&self, parts: &[Tensor], dtype: DType, shape: &[usize]) -> Result<Tensor> {
        let count = element_count(dtype, shape)? * dtype.size() / self.element.bytes;
        Tensor::from_bytes(dtype, shape, self.gather(parts[0].bytes(), 0, count))
    }
}
