//! The encodings of weights that only Core ML has: fields of any width, palettes, and elements under a mask.

use tensorlathe_ir::{Constant, DType, Encoding, Packing, Result, Tensor, element_count, list};

/// The unsigned numbers of `bits` in `bytes`, lowest bit first, as `uint8`.
pub fn unpacked(bits: usize, shape: &[usize], bytes: Constant) -> Result<Constant> {
    let count = shape.iter().fold(1, |count: u64, &size| count.saturating_mul(size as u64));
    let needed = count.saturating_mul(bits as u64).div_ceil(8);
    let fits = (1..=8).contains(&bits) && bytes.dtype() == DType::U8 && bytes.count() == needed;
    ensure!(fits, "{} does not hold {} numbers of {bits} bits", bytes.ty(), list(shape));
    match Packing::of_integers(bits, DType::U8) {
        Some(packing) => Constant::unpacked(packing, shape, bytes),
        None => Constant::encoded(DType::U8, shape, BitFields(bits), vec![bytes]),
    }
}

/// Fields of so many bits, which may straddle two bytes of the one part.
#[derive(PartialEq)]
struct BitFields(usize);

impl Encoding for BitFields {
    fn decode(&self, parts: &[Tensor], dtype: DType, shape: &[usize]) -> Result<Tensor> {
        let bytes = parts[0].bytes();
        let field = |position: usize| {
            let first_bit = position as u64 * self.0 as u64;
            let first_byte = (first_bit / 8) as usize;
            let pair = u16::from_le_bytes([bytes[first_byte], bytes.get(first_byte + 1).copied().unwrap_or(0)]);
            (pair >> (first_bit % 8)) as u8 & (u8::MAX >> (8 - self.0))
        };
        Tensor::new(shape, Vec::from_iter((0..element_count(dtype, shape)?).map(field)))
    }
}

/// The bytes that hold `uint8` numbers as fields of `bits`. This undoes [`unpacked`].
pub fn packed(bits: usize, numbers: &Constant) -> Result<Constant> {
    let length = (numbers.count() * bits as u64).div_ceil(8) as usize;
    Constant::encoded(DType::U8, &[length], PackedFields(bits), vec![numbers.clone()])
}

#[derive(PartialEq)]
struct PackedFields(usize);

impl Encoding for PackedFields {
    fn decode(&self, parts: &[Tensor], _dtype: DType, shape: &[usize]) -> Result<Tensor> {
        let bits = self.0;
        // The last field may seem to straddle a byte more.
        let mut bytes = vec![0_u8; shape[0] + 1];
        for (first_bit, &number) in (0_u64..).step_by(bits).zip(parts[0].bytes()) {
            ensure!(u16::from(number) >> bits == 0, "the index {number} lies outside a palette of {}", 1 << bits);
            let [low, high] = (u16::from(number) << (first_bit % 8)).to_le_bytes();
            let first_byte = (first_bit / 8) as usize;
            bytes[first_byte] |= low;
            bytes[first_byte + 1] |= high;
        }
        bytes.pop();
        Tensor::new(shape, bytes)
    }
}

/// Looks indices up in palettes. Those two are its parts, and are also kept here for the writer.
#[derive(PartialEq)]
pub struct Palettes {
    /// Of `uint8`.
    pub indices: Constant,
    /// `[groups…, entries, vector]`, whose first axes each divide one of the indices' evenly.
    pub tables: Constant,
    /// The axis of the result along which an entry's vector runs.
    pub vector_axis: usize,
}

impl Encoding for Palettes {
    fn decode(&self, parts: &[Tensor], dtype: DType, shape: &[usize]) -> Result<Tensor> {
        let [indices, palettes] = parts else { bail!("palettes need their indices") };
        let [groups @ .., entries, vector] = palettes.shape() else { bail!("the palettes have too few axes") };
        let size = dtype.size();
        let count = element_count(dtype, shape)?;
        let mut bytes = Vec::with_capacity(count * size);
        let mut coordinates = vec![0; shape.len()];
        for _ in 0..count {
            let mut position = 0;
            let mut group = 0;
            for (axis, (&coordinate, &length)) in coordinates.iter().zip(indices.shape()).enumerate() {
                let coordinate = if axis == self.vector_axis { coordinate / vector } else { coordinate };
                position = position * length + coordinate;
                group = group * groups[axis] + coordinate / (length / groups[axis]);
            }
            let entry = usize::from(indices.bytes()[position]);
            ensure!(entry < *entries, "the index {entry} lies outside a palette of {entries}");
            let element = (group * entries + entry) * vector + coordinates[self.vector_axis] % vector;
            bytes.extend_from_slice(&palettes.bytes()[element * size..][..size]);
            advance(&mut coordinates, shape);
        }
        Tensor::from_bytes(dtype, shape, bytes)
    }
}

/// Moves on to the coordinates of the next element.
fn advance(coordinates: &mut [usize], shape: &[usize]) {
    for (coordinate, &length) in coordinates.iter_mut().zip(shape).rev() {
        *coordinate += 1;
        if *coordinate < length {
            return;
        }
        *coordinate = 0;
    }
}

/// Puts the elements of the second part where the first, a `uint8` mask, is set, and zeros elsewhere.
#[derive(PartialEq)]
pub struct SpreadOut;

impl Encoding for SpreadOut {
    fn decode(&self, parts: &[Tensor], dtype: DType, shape: &[usize]) -> Result<Tensor> {
        let mask = parts[0].bytes();
        let set_bits = mask.iter().filter(|&&bit| bit != 0).count();
        ensure!(set_bits == parts[1].count(), "a mask has {set_bits} places for {} values", parts[1].count());
        let size = dtype.size();
        let mut bytes = vec![0; element_count(dtype, shape)? * size];
        let places = bytes.chunks_exact_mut(size).zip(mask).filter(|(_, bit)| **bit != 0);
        for ((place, _), value) in places.zip(parts[1].bytes().chunks_exact(size)) {
            place.copy_from_slice(value);
        }
        Tensor::from_bytes(dtype, shape, bytes)
    }

    fn is_sparse(&self) -> bool {
        true
    }
}

/// Undoes [`SpreadOut`]: the elements of the second part where the first is set.
#[derive(PartialEq)]
pub struct Compacted;

impl Encoding for Compacted {
    fn decode(&self, parts: &[Tensor], dtype: DType, shape: &[usize]) -> Result<Tensor> {
        let elements = parts[1].bytes().chunks_exact(dtype.size()).zip(parts[0].bytes());
        let kept: Vec<u8> = elements.filter(|(_, bit)| **bit != 0).flat_map(|(element, _)| element).copied().collect();
        Tensor::from_bytes(dtype, shape, kept)
    }
}
