//! Encodings: the ways in which a constant's elements follow from other constants, other than by a primitive.

use std::any::Any;

use crate::{DType, Result, Tensor, element_count};

/// The rule that gives a constant's elements from its parts, such as spreading a sparse tensor out.
///
/// An encoding is plain data that derives `PartialEq`. Equal encodings of equal parts are one weight.
pub trait Encoding: Comparable + Send + Sync {
    /// Gives a tensor of `dtype` and `shape`. `parts` are the elements of the constants that it was made from.
    fn decode(&self, parts: &[Tensor], dtype: DType, shape: &[usize]) -> Result<Tensor>;

    /// Whether it leaves a tensor's zeros out.
    fn is_sparse(&self) -> bool {
        false
    }
}

/// Equality between values whose types are not known. Every `PartialEq` type has it.
pub trait Comparable: Any {
    fn equals(&self, other: &dyn Any) -> bool;
}

impl<T: PartialEq + Any> Comparable for T {
    fn equals(&self, other: &dyn Any) -> bool {
        other.downcast_ref() == Some(self)
    }
}

/// The numbers of the one part, in another element type.
#[derive(PartialEq)]
pub(super) struct Retyped;

impl Encoding for Retyped {
    fn decode(&self, parts: &[Tensor], dtype: DType, _shape: &[usize]) -> Result<Tensor> {
        parts[0].cast(dtype)
    }
}

/// Integers of 1, 2, 4 or 8 bits, packed into the bytes of the one part with the lowest bits first.
///
/// They are signed if the constant is `int8`, and unsigned if it is `uint8` or `bool`.
#[derive(PartialEq)]
pub struct PackedIntegers {
    pub bits: usize,
}

impl Encoding for PackedIntegers {
    fn decode(&self, parts: &[Tensor], dtype: DType, shape: &[usize]) -> Result<Tensor> {
        let count = element_count(dtype, shape)?;
        let bytes = parts[0].bytes();
        let per_byte = 8 / self.bits;
        ensure!(
            bytes.len() == count.div_ceil(per_byte),
            "{count} elements of {} bits do not take {} bytes",
            self.bits,
            bytes.len()
        );
        let spare_bits = 8 - self.bits;
        let unpack = |position: usize| {
            // With the field at the top of its byte, a shift back down extends the sign or fills with zeros.
            let at_top = bytes[position / per_byte] << (spare_bits - position % per_byte * self.bits);
            if dtype == DType::I8 { (at_top as i8 >> spare_bits) as u8 } else { at_top >> spare_bits }
        };
        Tensor::from_bytes(dtype, shape, (0..count).map(unpack).collect::<Vec<u8>>())
    }
}
