//! A dense, row-major tensor in host memory.

use bytemuck::Pod;
use bytes::Bytes;
use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};

use super::strings;
use crate::{DType, Dim, Result, Type, limits, list};

/// A Rust number that is also an element type.
pub trait Element: Pod + Send + Sync {
    /// The element type that this number stands for.
    const DTYPE: DType;
}

macro_rules! elements {
    ($($number:ty => $dtype:ident),*) => { $(impl Element for $number { const DTYPE: DType = DType::$dtype; })* };
}
elements!(i8 => I8, i16 => I16, i32 => I32, i64 => I64, u8 => U8, u16 => U16, u32 => U32, u64 => U64);
elements!(f16 => F16, bf16 => BF16, f32 => F32, f64 => F64);

/// A dense, row-major tensor. Clones share their data.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Tensor {
    dtype: DType,
    shape: Vec<usize>,
    /// Little-endian, and aligned for `dtype`. The module `strings` says how strings lie.
    bytes: Bytes,
}

/// Lends a vector of numbers to [`Bytes`] without copying it.
struct Owned<T>(Vec<T>);

impl<T: Pod> AsRef<[u8]> for Owned<T> {
    fn as_ref(&self) -> &[u8] {
        bytemuck::cast_slice(&self.0)
    }
}

/// The number of elements in `shape`, if a tensor of that size can be held in memory.
pub fn element_count(dtype: DType, shape: &[usize]) -> Result<usize> {
    // An empty axis counts as 1, so that the other axes of an empty tensor are within the limit too.
    let bytes = shape.iter().try_fold(dtype.size().max(1), |bytes, &n| bytes.checked_mul(n.max(1)));
    ensure_limit!(
        shape.len() <= limits::RANK && bytes.is_some_and(|bytes| bytes <= limits::BYTES),
        "a {dtype} tensor of shape {} is past the limit of 2 GiB and {} axes",
        list(shape),
        limits::RANK
    );
    Ok(shape.iter().product())
}

impl Tensor {
    /// A tensor of `shape` that holds `values`.
    pub fn new<T: Element>(shape: &[usize], values: Vec<T>) -> Result<Self> {
        Self::from_bytes(T::DTYPE, shape, Bytes::from_owner(Owned(values)))
    }

    /// A tensor over little-endian element data. A `bool` takes one byte.
    pub fn from_bytes(dtype: DType, shape: &[usize], bytes: impl Into<Bytes>) -> Result<Self> {
        let mut bytes: Bytes = bytes.into();
        if dtype == DType::STRING {
            return Ok(Self { dtype, shape: shape.to_vec(), bytes: strings::checked(shape, bytes)? });
        }
        if !dtype.is_numeric() {
            unsupported!("{dtype} tensors are not supported");
        }
        let needed = element_count(dtype, shape)? * dtype.size();
        ensure!(bytes.len() == needed, "{dtype}{} needs {needed} bytes of data but has {}", list(shape), bytes.len());
        // Data that is not aligned is copied into 64-bit words, which suit every type.
        if !bytes.as_ptr().addr().is_multiple_of(dtype.size()) {
            bytes = Bytes::from_owner(Owned::<u64>(bytemuck::pod_collect_to_vec(&bytes))).slice(..needed);
        }
        Ok(Self { dtype, shape: shape.to_vec(), bytes })
    }

    /// Like `new`, for words of the same width as `dtype` that stand in for it.
    #[doc(hidden)]
    pub fn from_words<T: Pod + Send>(dtype: DType, shape: &[usize], words: Vec<T>) -> Result<Self> {
        Self::from_bytes(dtype, shape, Bytes::from_owner(Owned(words)))
    }

    /// Converts as a cast does: to an integer type by truncating, to `bool` by comparing with zero.
    #[doc(hidden)]
    pub fn from_floats(dtype: DType, shape: &[usize], values: impl Iterator<Item = f64>) -> Result<Self> {
        match dtype {
            DType::F16 => Self::new(shape, values.map(f16::from_f64).collect()),
            DType::BF16 => Self::new(shape, values.map(bf16::from_f64).collect()),
            DType::F32 => Self::new(shape, values.map(|x| x as f32).collect()),
            DType::F64 => Self::new(shape, values.collect()),
            DType::Bool => Self::from_ints(dtype, shape, values.map(|x| i64::from(x != 0.0)).collect()),
            // Its upper half lies past what an `i64` holds. Negative numbers wrap, as for the other unsigned types.
            DType::U64 => Self::new(shape, values.map(|x| if x < 0.0 { x as i64 as u64 } else { x as u64 }).collect()),
            _ => Self::from_ints(dtype, shape, values.map(|x| x as i64).collect()),
        }
    }

    /// Converts as a cast does: narrower integer types wrap.
    #[doc(hidden)]
    pub fn from_ints(dtype: DType, shape: &[usize], values: Vec<i64>) -> Result<Self> {
        let elements = values.iter().copied();
        match dtype {
            DType::Bool => Self::from_words(dtype, shape, elements.map(|x| u8::from(x != 0)).collect()),
            DType::I8 | DType::U8 => Self::from_words(dtype, shape, elements.map(|x| x as u8).collect()),
            DType::I16 | DType::U16 => Self::from_words(dtype, shape, elements.map(|x| x as u16).collect()),
            DType::I32 | DType::U32 => Self::from_words(dtype, shape, elements.map(|x| x as u32).collect()),
            DType::F16 => Self::new(shape, elements.map(|x| f16::from_f64(x as f64)).collect()),
            DType::BF16 => Self::new(shape, elements.map(|x| bf16::from_f64(x as f64)).collect()),
            DType::F32 => Self::new(shape, elements.map(|x| x as f32).collect()),
            DType::F64 => Self::new(shape, elements.map(|x| x as f64).collect()),
            _ => Self::from_words(dtype, shape, values),
        }
    }

    /// The element type.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The length of each axis.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The elements, little-endian.
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// The elements, if they are of type `T`.
    pub fn values<T: Element>(&self) -> Option<&[T]> {
        (self.dtype == T::DTYPE).then(|| self.words())
    }

    /// The same bytes, shared and not copied.
    #[doc(hidden)]
    pub fn shared_bytes(&self) -> Bytes {
        self.bytes.clone()
    }

    /// The number of elements.
    #[doc(hidden)]
    pub fn count(&self) -> usize {
        self.shape.iter().product()
    }

    #[doc(hidden)]
    pub fn ty(&self) -> Type {
        Type::new(self.dtype, Dim::of_shape(&self.shape))
    }

    /// The elements as any number of the same width.
    #[doc(hidden)]
    pub fn words<T: Pod>(&self) -> &[T] {
        if self.bytes.is_empty() { &[] } else { bytemuck::cast_slice(&self.bytes) }
    }

    /// The same data in another shape of as many elements.
    #[doc(hidden)]
    pub fn reshaped(&self, shape: &[usize]) -> Result<Self> {
        Self::from_bytes(self.dtype, shape, self.bytes.clone())
    }

    #[doc(hidden)]
    pub fn to_floats(&self) -> Vec<f64> {
        match self.dtype {
            DType::F16 => self.map(f16::to_f64),
            DType::BF16 => self.map(bf16::to_f64),
            DType::F32 => self.map(<f64 as From<f32>>::from),
            DType::F64 => self.words().to_vec(),
            DType::U64 => self.map(|x: u64| x as f64),
            _ => self.to_ints().into_iter().map(|x| x as f64).collect(),
        }
    }

    /// Floats are truncated, `uint64` keeps its bits, and a string gives a hash.
    #[doc(hidden)]
    pub fn to_ints(&self) -> Vec<i64> {
        match self.dtype {
            DType::Bool => self.map(|x: u8| i64::from(x != 0)),
            DType::I8 => self.map(|x: i8| i64::from(x)),
            DType::I16 => self.map(|x: i16| i64::from(x)),
            DType::I32 => self.map(|x: i32| i64::from(x)),
            DType::U8 => self.map(|x: u8| i64::from(x)),
            DType::U16 => self.map(|x: u16| i64::from(x)),
            DType::U32 => self.map(|x: u32| i64::from(x)),
            DType::I64 | DType::U64 => self.words().to_vec(),
            DType::Other(_) => self.fingerprints(),
            _ => self.to_floats().into_iter().map(|x| x as i64).collect(),
        }
    }

    /// Converts the elements, as [`Self::from_floats`] and [`Self::from_ints`] describe.
    #[doc(hidden)]
    pub fn cast(&self, to: DType) -> Result<Self> {
        element_count(to, &self.shape)?;
        match (self.dtype, to) {
            (from, to) if from == to => Ok(self.clone()),
            (from @ DType::Other(_), _) | (from, DType::Other(_)) => unsupported!("cannot cast {from} to {to}"),
            (DType::F16, DType::F32) => Self::new(&self.shape, self.map(f16::to_f32)),
            (DType::BF16, DType::F32) => Self::from_words(to, &self.shape, self.map(|bits: u16| u32::from(bits) << 16)),
            (DType::BF16 | DType::F32, DType::F16) => Self::new(&self.shape, self.in_float16()),
            (DType::F32, DType::BF16) => Self::new(&self.shape, self.map(bf16::from_f32)),
            (from, to) if from.is_float() || (from == DType::U64 && to.is_float()) => {
                Self::from_floats(to, &self.shape, self.to_floats().into_iter())
            }
            _ => Self::from_ints(to, &self.shape, self.to_ints()),
        }
    }

    /// A range of the first axis, which must lie within it. Nothing is copied.
    #[doc(hidden)]
    pub fn rows(&self, rows: std::ops::Range<usize>) -> Result<Self> {
        let row_bytes = self.bytes.len() / self.shape[0].max(1);
        let shape = [&[rows.len()], &self.shape[1..]].concat();
        Self::from_bytes(self.dtype, &shape, self.bytes.slice(rows.start * row_bytes..rows.end * row_bytes))
    }

    /// Whether a `float16` tensor has an infinity, as a cast gives for a number past its range.
    #[doc(hidden)]
    pub fn has_infinite_halves(&self) -> bool {
        self.words::<f16>().iter().fold(false, |found, half| found | half.is_infinite())
    }

    /// The elements of a `float32` or `bfloat16` tensor. Whole slices go by the processor's instruction, if it has one.
    fn in_float16(&self) -> Vec<f16> {
        const CACHED: usize = 2048;
        let mut halves = vec![f16::ZERO; self.count()];
        if self.dtype == DType::F32 {
            halves.convert_from_f32_slice(self.words());
            return halves;
        }
        let mut floats = [0.0; CACHED];
        for (halves, words) in halves.chunks_mut(CACHED).zip(self.words::<u16>().chunks(CACHED)) {
            for (float, &word) in floats.iter_mut().zip(words) {
                *float = f32::from_bits(u32::from(word) << 16);
            }
            halves.convert_from_f32_slice(&floats[..words.len()]);
        }
        halves
    }

    fn map<T: Pod, U>(&self, convert: impl Fn(T) -> U) -> Vec<U> {
        self.words().iter().map(|&x| convert(x)).collect()
    }
}
