//! The element types of stored tensors, by PyTorch's and NumPy's names.

use tensorlathe_ir::DType;

/// The types that are not computed with, by PyTorch's names, with the bytes that one element takes.
#[rustfmt::skip]
const OTHER_TYPES: &[(&str, usize)] = &[
    ("complex32", 4), ("complex64", 8), ("complex128", 16),
    ("float8_e4m3fn", 1), ("float8_e4m3fnuz", 1), ("float8_e5m2", 1), ("float8_e5m2fnuz", 1), ("float8_e8m0fnu", 1),
    ("float4_e2m1fn_x2", 1), ("qint8", 1), ("quint8", 1), ("qint32", 4), ("quint4x2", 1), ("quint2x4", 1),
    ("bits8", 1), ("bits16", 2), ("bits1x8", 1), ("bits2x4", 1), ("bits4x2", 1),
];

/// What stands before `Storage` in the name of each type's storage class.
#[rustfmt::skip]
const STORAGE_CLASSES: &[(&str, &str)] = &[
    ("Float", "float32"), ("Double", "float64"), ("Half", "float16"), ("BFloat16", "bfloat16"), ("Bool", "bool"),
    ("Long", "int64"), ("Int", "int32"), ("Short", "int16"), ("Char", "int8"), ("Byte", "uint8"), ("Untyped", "uint8"),
    ("ComplexFloat", "complex64"), ("ComplexDouble", "complex128"),
    ("QInt8", "qint8"), ("QUInt8", "quint8"), ("QInt32", "qint32"), ("QUInt4x2", "quint4x2"), ("QUInt2x4", "quint2x4"),
];

/// How a file holds one element.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ElementType {
    pub dtype: DType,
    pub bytes: usize,
    pub is_big_endian: bool,
}

impl ElementType {
    /// The little-endian type that PyTorch calls `torch.<name>`.
    pub fn named(name: &str) -> Option<Self> {
        if let Some(dtype) = DType::from_name(name) {
            return Some(Self { dtype, bytes: dtype.size(), is_big_endian: false });
        }
        let &(name, bytes) = OTHER_TYPES.iter().find(|(known, _)| *known == name)?;
        Some(Self { dtype: DType::Other(name), bytes, is_big_endian: false })
    }

    /// The type in a storage whose class is such as `torch.FloatStorage` or `torch.cuda.HalfStorage`.
    pub(crate) fn of_storage_class(class: &str) -> Option<Self> {
        let name = class.strip_prefix("torch.")?.strip_suffix("Storage")?;
        let name = name.trim_start_matches("cuda.").trim_start_matches("storage.");
        Self::named(STORAGE_CLASSES.iter().find(|(known, _)| *known == name)?.1)
    }

    /// The type that NumPy describes as, for example, `<f4`.
    pub fn of_numpy(description: &str) -> Option<Self> {
        let (kind, bytes) = description.trim_start_matches(['<', '>', '|', '=']).split_at_checked(1)?;
        let bits = 8 * u32::from(bytes.parse::<u8>().ok()?);
        let name = match kind {
            "b" if bits == 8 => "bool".into(),
            "i" => format!("int{bits}"),
            "u" => format!("uint{bits}"),
            "f" => format!("float{bits}"),
            "c" => format!("complex{bits}"),
            _ => return None,
        };
        Some(Self { is_big_endian: description.starts_with('>'), ..Self::named(&name)? })
    }

    /// The bytes of each number in an element, of which a complex one has two.
    pub(crate) fn number_bytes(self) -> usize {
        if self.dtype.name().starts_with("complex") { self.bytes / 2 } else { self.bytes }
    }
}
