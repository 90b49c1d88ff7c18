//! Element types.

use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// The type of a tensor's elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum DType {
    Bool,
    I8,
    I16,
    I32,
    I64,
    U8,
    U16,
    U32,
    U64,
    F16,
    BF16,
    F32,
    F64,
    /// A type that has no arithmetic, such as `string` or `complex64`.
    Other(&'static str),
}

impl DType {
    /// Every type that is computed with.
    #[doc(hidden)]
    pub const NUMERIC: [DType; 13] = {
        use DType::*;
        [Bool, I8, I16, I32, I64, U8, U16, U32, U64, F16, BF16, F32, F64]
    };

    /// A variable's handle.
    #[doc(hidden)]
    pub const RESOURCE: DType = DType::Other("resource");
    /// What orders StableHLO's effects.
    #[doc(hidden)]
    pub const TOKEN: DType = DType::Other("token");
    /// A complex number of two `float32`.
    #[doc(hidden)]
    pub const COMPLEX64: DType = DType::Other("complex64");
    /// Strings of bytes, which are moved, compared and looked up in tables.
    pub const STRING: DType = DType::Other("string");
    /// A list of tensors.
    pub const VARIANT: DType = DType::Other("variant");

    /// NumPy's name for the type.
    pub fn name(self) -> &'static str {
        match self {
            Self::Bool => "bool",
            Self::I8 => "int8",
            Self::I16 => "int16",
            Self::I32 => "int32",
            Self::I64 => "int64",
            Self::U8 => "uint8",
            Self::U16 => "uint16",
            Self::U32 => "uint32",
            Self::U64 => "uint64",
            Self::F16 => "float16",
            Self::BF16 => "bfloat16",
            Self::F32 => "float32",
            Self::F64 => "float64",
            Self::Other(name) => name,
        }
    }

    /// The numeric type with this NumPy name.
    pub fn from_name(name: &str) -> Option<Self> {
        Self::NUMERIC.into_iter().find(|dtype| dtype.name() == name)
    }

    /// Bytes in one element, or 0 for a type that is not computed with.
    pub fn size(self) -> usize {
        match self {
            Self::Bool | Self::I8 | Self::U8 => 1,
            Self::I16 | Self::U16 | Self::F16 | Self::BF16 => 2,
            Self::I32 | Self::U32 | Self::F32 => 4,
            Self::I64 | Self::U64 | Self::F64 => 8,
            Self::Other(_) => 0,
        }
    }

    /// The lowest and the highest finite value.
    #[doc(hidden)]
    pub fn range(self) -> (f64, f64) {
        let symmetric = |highest: f64| (-highest, highest);
        let bits = 8 * self.size() as i32;
        match self {
            Self::F16 => symmetric(half::f16::MAX.into()),
            Self::BF16 => symmetric(half::bf16::MAX.into()),
            Self::F32 => symmetric(f32::MAX.into()),
            Self::F64 => symmetric(f64::MAX),
            Self::Bool => (0.0, 1.0),
            Self::U8 | Self::U16 | Self::U32 | Self::U64 => (0.0, 2f64.powi(bits) - 1.0),
            _ => (-(2f64.powi(bits - 1)), 2f64.powi(bits - 1) - 1.0),
        }
    }

    /// For a complex type, that of its real and imaginary parts.
    #[doc(hidden)]
    pub fn complex_part(self) -> Option<Self> {
        match self {
            Self::Other("complex64") => Some(Self::F32),
            Self::Other("complex128") => Some(Self::F64),
            _ => None,
        }
    }

    /// The complex type whose parts have this type.
    #[doc(hidden)]
    pub fn as_complex(self) -> Self {
        Self::Other(if self == Self::F64 { "complex128" } else { "complex64" })
    }

    /// Whether the type is computed with. `bool` is.
    #[doc(hidden)]
    pub fn is_numeric(self) -> bool {
        !matches!(self, Self::Other(_))
    }

    #[doc(hidden)]
    pub fn is_float(self) -> bool {
        matches!(self, Self::F16 | Self::BF16 | Self::F32 | Self::F64)
    }

    /// `bool` is not an integer type.
    #[doc(hidden)]
    pub fn is_integer(self) -> bool {
        self.is_numeric() && !self.is_float() && self != Self::Bool
    }
}

impl std::fmt::Display for DType {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.name())
    }
}

impl Serialize for DType {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}

impl<'de> Deserialize<'de> for DType {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let name = String::deserialize(deserializer)?;
        let dtype = Self::from_name(&name).or((name == Self::STRING.name()).then_some(Self::STRING));
        dtype.ok_or_else(|| serde::de::Error::custom(format!("unknown element type {name}")))
    }
}
