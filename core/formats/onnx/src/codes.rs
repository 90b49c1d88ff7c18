//! The numbers by which an ONNX file names element types, kinds of attribute, and some of its fields.

use tensorlathe_format::lower::Cx;
use tensorlathe_ir::{DType, Result};

/// The field of a model that holds its graph.
pub const GRAPH_FIELD: u32 = 7;
/// The field of a graph that holds a weight.
pub const INITIALIZER_FIELD: u32 = 5;
/// The field of a tensor that holds its bytes.
pub const RAW_DATA_FIELD: u32 = 9;

/// The `data_location` of a tensor whose bytes lie in another file.
pub const EXTERNAL_LOCATION: i32 = 1;

/// The values of `AttributeProto.AttributeType`.
pub mod attr_type {
    pub const FLOAT: i32 = 1;
    pub const INT: i32 = 2;
    pub const STRING: i32 = 3;
    pub const TENSOR: i32 = 4;
    pub const GRAPH: i32 = 5;
    pub const FLOATS: i32 = 6;
    pub const INTS: i32 = 7;
    pub const STRINGS: i32 = 8;
    pub const SPARSE_TENSOR: i32 = 11;
}

/// The code that names no element type.
pub const UNDEFINED_DTYPE: i32 = 0;

/// Element types, from code 1 on.
const DTYPES: [DType; 26] = {
    use DType::*;
    [
        F32,
        U8,
        I8,
        U16,
        I16,
        I32,
        I64,
        Other("string"),
        Bool,
        F16,
        F64,
        U32,
        U64,
        Other("complex64"),
        Other("complex128"),
        BF16,
        Other("float8_e4m3fn"),
        Other("float8_e4m3fnuz"),
        Other("float8_e5m2"),
        Other("float8_e5m2fnuz"),
        Other("uint4"),
        Other("int4"),
        Other("float4_e2m1"),
        Other("float8_e8m0"),
        Other("uint2"),
        Other("int2"),
    ]
};

/// The element type that the attribute `name` gives, or else the default.
pub fn dtype_or(c: &Cx, name: &str, default: DType) -> Result<DType> {
    let code = c.int(name, UNDEFINED_DTYPE.into())?;
    Ok(if code == i64::from(UNDEFINED_DTYPE) { default } else { dtype_of(code) })
}

pub fn dtype_of(code: i64) -> DType {
    let index = usize::try_from(code).ok().and_then(|code| code.checked_sub(1));
    index.and_then(|index| DTYPES.get(index)).copied().unwrap_or(DType::Other("unknown"))
}

pub fn code_of(dtype: DType) -> i32 {
    DTYPES.iter().position(|&listed| listed == dtype).map_or(UNDEFINED_DTYPE, |index| index as i32 + 1)
}
