//! Floats of 8 bits, as `float32`: <https://onnx.ai/onnx/technical/float8.html>.

/// Which patterns of bits are not finite.
#[derive(Clone, Copy, PartialEq)]
enum Specials {
    /// The highest exponent is for infinity and NaN.
    Ieee,
    /// NaN has all bits set but perhaps the sign.
    AllOnes,
    /// NaN takes the place of negative zero.
    NegativeZero,
    /// There is no sign, no mantissa and no zero, and NaN has all bits set.
    PowerOfTwo,
}

#[derive(Clone, Copy)]
pub struct Layout {
    mantissa_bits: u32,
    bias: i32,
    specials: Specials,
}

impl Layout {
    /// The layout of the type that PyTorch calls so.
    pub fn named(dtype: &str) -> Option<Self> {
        let (mantissa_bits, bias, specials) = match dtype {
            "float8_e4m3fn" => (3, 7, Specials::AllOnes),
            "float8_e4m3fnuz" => (3, 8, Specials::NegativeZero),
            "float8_e5m2" => (2, 15, Specials::Ieee),
            "float8_e5m2fnuz" => (2, 16, Specials::NegativeZero),
            "float8_e8m0fnu" => (0, 127, Specials::PowerOfTwo),
            _ => return None,
        };
        Some(Self { mantissa_bits, bias, specials })
    }

    pub fn widened(self, bytes: &[u8]) -> Vec<f32> {
        let table: Vec<f32> = (0..=u8::MAX).map(|bits| self.value(bits) as f32).collect();
        bytes.iter().map(|&bits| table[usize::from(bits)]).collect()
    }

    fn value(self, bits: u8) -> f64 {
        let magnitude = bits & 0x7f;
        let exponent = i32::from(magnitude >> self.mantissa_bits);
        let fraction = f64::from(magnitude % (1 << self.mantissa_bits)) / f64::from(1 << self.mantissa_bits);
        let has_highest_exponent = exponent == 0x7f >> self.mantissa_bits;
        let size = match self.specials {
            Specials::PowerOfTwo if bits == u8::MAX => return f64::NAN,
            Specials::PowerOfTwo => return 2f64.powi(i32::from(bits) - self.bias),
            Specials::Ieee if has_highest_exponent && fraction == 0.0 => f64::INFINITY,
            Specials::Ieee if has_highest_exponent => f64::NAN,
            Specials::AllOnes if magnitude == 0x7f => f64::NAN,
            Specials::NegativeZero if bits == 0x80 => f64::NAN,
            _ if exponent == 0 => fraction * 2f64.powi(1 - self.bias),
            _ => (1.0 + fraction) * 2f64.powi(exponent - self.bias),
        };
        if bits == magnitude { size } else { -size }
    }
}
