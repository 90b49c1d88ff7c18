//! The element types of 8 bits or fewer that files hold weights in, and that no kernel computes with.
//!
//! Their numbers are given as constants of a type that is computed with. The floats are described at
//! <https://onnx.ai/onnx/technical/float8.html> and <https://onnx.ai/onnx/technical/float4.html>.

use super::encoding::{Encoding, PackedIntegers};
use crate::{DType, Result, Tensor};

/// A type such as `int4` or `float8_e4m3fn`. Several elements of one byte have its lowest bits first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Packing {
    name: &'static str,
    bits: u8,
    numbers: Numbers,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Numbers {
    Signed,
    Unsigned,
    Floats { mantissa_bits: u8, bias: i8, specials: Specials },
}

/// Which patterns of a float's bits are not finite.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Specials {
    None,
    /// The highest exponent is for infinity and NaN.
    Ieee,
    /// NaN has all bits set but perhaps the sign.
    AllOnes,
    /// NaN takes the place of negative zero.
    NegativeZero,
    /// There is no sign, no mantissa and no zero, and NaN has all bits set.
    PowerOfTwo,
}

const fn floats(name: &'static str, bits: u8, mantissa_bits: u8, bias: i8, specials: Specials) -> Packing {
    Packing { name, bits, numbers: Numbers::Floats { mantissa_bits, bias, specials } }
}

const PACKINGS: [Packing; 11] = [
    Packing { name: "int2", bits: 2, numbers: Numbers::Signed },
    Packing { name: "uint2", bits: 2, numbers: Numbers::Unsigned },
    Packing { name: "int4", bits: 4, numbers: Numbers::Signed },
    Packing { name: "uint4", bits: 4, numbers: Numbers::Unsigned },
    floats("float4_e2m1", 4, 1, 1, Specials::None),
    floats("float8_e4m3fn", 8, 3, 7, Specials::AllOnes),
    floats("float8_e4m3fnuz", 8, 3, 8, Specials::NegativeZero),
    floats("float8_e5m2", 8, 2, 15, Specials::Ieee),
    floats("float8_e5m2fnuz", 8, 2, 16, Specials::NegativeZero),
    // ONNX and PyTorch name this one differently.
    floats("float8_e8m0", 8, 0, 127, Specials::PowerOfTwo),
    floats("float8_e8m0fnu", 8, 0, 127, Specials::PowerOfTwo),
];

impl Packing {
    pub fn of(dtype: DType) -> Option<Self> {
        PACKINGS.into_iter().find(|packing| packing.name == dtype.name())
    }

    /// The integers of 2 or 4 bits whose numbers have the type `unpacked`, which is `int8` or `uint8`.
    pub fn of_integers(bits: usize, unpacked: DType) -> Option<Self> {
        PACKINGS.into_iter().find(|packing| packing.bits() == bits && packing.unpacked_dtype() == unpacked)
    }

    pub fn dtype(self) -> DType {
        DType::Other(self.name)
    }

    pub fn bits(self) -> usize {
        self.bits.into()
    }

    /// The narrowest type that is computed with and holds all of its numbers.
    pub fn unpacked_dtype(self) -> DType {
        match self.numbers {
            Numbers::Signed => DType::I8,
            Numbers::Unsigned => DType::U8,
            Numbers::Floats { specials: Specials::PowerOfTwo, .. } => DType::BF16,
            Numbers::Floats { .. } => DType::F16,
        }
    }

    /// How many bytes `count` elements take.
    pub fn byte_count(self, count: u64) -> u64 {
        count.div_ceil(u64::from(8 / self.bits))
    }

    /// The number that each code stands for.
    pub fn levels(self) -> Vec<f64> {
        (0..=u8::MAX >> (8 - self.bits)).map(|code| self.level(code)).collect()
    }

    fn level(self, code: u8) -> f64 {
        let all_but_sign = u8::MAX >> (9 - self.bits);
        let magnitude = code & all_but_sign;
        let (mantissa_bits, bias, specials) = match self.numbers {
            Numbers::Unsigned => return code.into(),
            Numbers::Signed => return f64::from(magnitude) - f64::from(code - magnitude),
            Numbers::Floats { mantissa_bits, bias, specials } => (mantissa_bits, i32::from(bias), specials),
        };
        let exponent = magnitude >> mantissa_bits;
        let fraction = f64::from(magnitude % (1 << mantissa_bits)) / f64::from(1_u8 << mantissa_bits);
        let has_highest_exponent = exponent == all_but_sign >> mantissa_bits;
        let size = match specials {
            Specials::PowerOfTwo if code == u8::MAX => return f64::NAN,
            Specials::PowerOfTwo => return 2f64.powi(i32::from(code) - bias),
            Specials::Ieee if has_highest_exponent && fraction == 0.0 => f64::INFINITY,
            Specials::Ieee if has_highest_exponent => f64::NAN,
            Specials::AllOnes if magnitude == all_but_sign => f64::NAN,
            Specials::NegativeZero if magnitude == 0 && code != 0 => f64::NAN,
            _ if exponent == 0 => fraction * 2f64.powi(1 - bias),
            _ => (1.0 + fraction) * 2f64.powi(i32::from(exponent) - bias),
        };
        if code == magnitude { size } else { -size }
    }

    /// The levels of a type of floats, in the 16 bits of [`Self::unpacked_dtype`].
    fn half_levels(self) -> Result<Tensor> {
        Tensor::from_floats(self.unpacked_dtype(), &[1 << self.bits], self.levels().into_iter())
    }

    /// The numbers in `bytes`, as a tensor of `shape`.
    pub fn unpack(self, bytes: Tensor, shape: &[usize]) -> Result<Tensor> {
        let dtype = self.unpacked_dtype();
        let fields = PackedIntegers { bits: self.bits() };
        if dtype.is_integer() {
            return fields.decode(&[bytes], dtype, shape);
        }
        let codes = fields.decode(&[bytes], DType::U8, shape)?;
        let levels = self.half_levels()?;
        let levels = levels.words::<u16>();
        Tensor::from_words(dtype, shape, codes.bytes().iter().map(|&code| levels[usize::from(code)]).collect())
    }

    /// The bytes that hold `numbers`, each of which must be one of this type's.
    pub(super) fn pack(self, numbers: &Tensor) -> Result<Vec<u8>> {
        if numbers.dtype().is_integer() {
            let lowest = if self.numbers == Numbers::Signed { 1_u8 << (self.bits - 1) } else { 0 };
            let fit = numbers.bytes().iter().all(|number| number.wrapping_add(lowest) >> self.bits == 0);
            ensure!(fit, "a number is no {}", self.name);
            return Ok(pack_codes(numbers.bytes(), self.bits()));
        }
        let mut code_of = vec![0; 1 << u16::BITS];
        for (&level, code) in self.half_levels()?.words::<u16>().iter().zip(0..=u8::MAX) {
            code_of[usize::from(level)] = code;
        }
        let codes: Vec<u8> = numbers.words::<u16>().iter().map(|&level| code_of[usize::from(level)]).collect();
        Ok(pack_codes(&codes, self.bits()))
    }
}

/// Joins the lowest `bits` of each code into bytes, the first in a byte's lowest bits.
pub fn pack_codes(codes: &[u8], bits: usize) -> Vec<u8> {
    let mask = u8::MAX >> (8 - bits);
    let join = |codes: &[u8]| codes.iter().enumerate().fold(0, |byte, (at, code)| byte | (code & mask) << (at * bits));
    codes.chunks(8 / bits).map(join).collect()
}
