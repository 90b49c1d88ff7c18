//! The numbers and the words by which Core ML names element types and versions, and the layout of its weight file.

use tensorlathe_ir::DType;

pub const STRING: DType = DType::Other("string");
pub const INT4: DType = DType::Other("int4");
pub const UINT4: DType = DType::Other("uint4");

/// The field of a model that holds an ML Program.
pub const PROGRAM_FIELD: u32 = 502;

/// A program's element types, each with its code and its word.
pub const DTYPES: [(DType, i32, &str); 22] = [
    (DType::Bool, 1, "bool"),
    (STRING, 2, "string"),
    (DType::F16, 10, "fp16"),
    (DType::F32, 11, "fp32"),
    (DType::F64, 12, "fp64"),
    (DType::BF16, 13, "bf16"),
    (DType::I8, 21, "int8"),
    (DType::I16, 22, "int16"),
    (DType::I32, 23, "int32"),
    (DType::I64, 24, "int64"),
    (INT4, 25, "int4"),
    (DType::U8, 31, "uint8"),
    (DType::U16, 32, "uint16"),
    (DType::U32, 33, "uint32"),
    (DType::U64, 34, "uint64"),
    (UINT4, 35, "uint4"),
    (DType::Other("uint2"), 36, "uint2"),
    (DType::Other("uint1"), 37, "uint1"),
    (DType::Other("uint6"), 38, "uint6"),
    (DType::Other("uint3"), 39, "uint3"),
    (DType::Other("float8_e4m3fn"), 40, "fp8e4m3fn"),
    (DType::Other("float8_e5m2"), 41, "fp8e5m2"),
];

/// The element types of the arrays that a model takes and gives.
pub const ARRAY_DTYPES: [(DType, i32); 5] = [
    (DType::F16, 0x1_0010),
    (DType::F32, 0x1_0020),
    (DType::F64, 0x1_0040),
    (DType::I8, 0x2_0008),
    (DType::I32, 0x2_0020),
];

pub const GRAY: i32 = 10;
pub const RGB: i32 = 20;
pub const BGR: i32 = 30;
pub const GRAY_FLOAT16: i32 = 40;

/// For each version of the specification from 1 on, the first iOS and the first macOS that have it.
pub const RELEASES: [(&str, &str); 10] = [
    ("11", "10.13"),
    ("11.2", "10.13.2"),
    ("12", "10.14"),
    ("13", "10.15"),
    ("14", "11"),
    ("15", "12"),
    ("16", "13"),
    ("17", "14"),
    ("18", "15"),
    ("26", "26"),
];

/// In the weight file, each blob has a header of this many bytes. That starts with [`BLOB_SENTINEL`] and a code for
/// the element type, in 32 bits each. Then come, in 64 bits each, the data's length, its offset, and how many bits of
/// its last byte are spare.
pub const BLOB_HEADER_BYTES: u64 = 64;
pub const BLOB_SENTINEL: u32 = 0xdead_beef;
/// What a path to the weight file starts with.
pub const MODEL_FOLDER: &str = "@model_path/";

pub fn dtype_of_code(code: i32) -> Option<DType> {
    DTYPES.iter().find(|entry| entry.1 == code).map(|entry| entry.0)
}

pub fn dtype_of_word(word: &str) -> Option<DType> {
    DTYPES.iter().find(|entry| entry.2 == word).map(|entry| entry.0)
}

/// The systems that first ran a version of the specification, as in "iOS 15 or macOS 12".
pub fn first_systems(specification_version: i32) -> Option<String> {
    let (ios, macos) = RELEASES.get(usize::try_from(specification_version).ok()?.checked_sub(1)?)?;
    Some(format!("iOS {ios} or macOS {macos}"))
}
