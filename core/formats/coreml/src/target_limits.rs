//! The element types and the ranks that Core ML computes with, and what each version of iOS adds.

use tensorlathe_ir::{DType, Result};

pub const MOST_AXES: usize = 5;

/// ML Programs came with this version.
pub const FIRST_IOS: u32 = 15;
pub const LAST_IOS: u32 = 26;
pub const IOS_WITH_FLOAT16_PORTS: u32 = 16;
/// It has weights of 8 bits with a scale for each channel.
pub const IOS_WITH_INT8: u32 = 16;
pub const IOS_WITH_PALETTES: u32 = 16;
pub const IOS_WITH_FLOAT16_LSTM: u32 = 17;
/// From this version on, an index does not count from the end.
pub const IOS_WITHOUT_NEGATIVE_INDICES: u32 = 17;
/// It has weights of 4 bits, and scales for blocks.
pub const IOS_WITH_BLOCKS: u32 = 18;
/// It has palettes for groups of channels, and indices of 3 bits.
pub const IOS_WITH_GROUPED_PALETTES: u32 = 18;
pub const IOS_WITH_ATTENTION: u32 = 18;
pub const IOS_WITH_STATE: u32 = 18;

pub const LARGEST_FLOAT16: f64 = 65504.0;
/// Below this, `float16` loses digits.
pub const SMALLEST_NORMAL_FLOAT16: f64 = 6.1e-5;

pub fn specification_version(ios: u32) -> Result<i32> {
    match ios {
        FIRST_IOS..=18 => Ok(ios as i32 - 9),
        LAST_IOS => Ok(10),
        _ => Err(bad_option!("there are no ML Programs for iOS {ios}; choose 15, 16, 17, 18 or 26")),
    }
}

/// The type in which a program holds a value. Raising keeps the source's types, and only writing narrows them.
pub fn held_dtype(dtype: DType) -> DType {
    match dtype {
        DType::F64 | DType::BF16 => DType::F32,
        _ if dtype.is_integer() => DType::I32,
        _ => dtype,
    }
}

/// The type of an array that stands for an input or an output.
pub fn port_dtype(dtype: DType) -> DType {
    if dtype == DType::Bool { DType::I32 } else { held_dtype(dtype) }
}

/// Whether arithmetic in this type wraps around sooner than it does in `int32`.
pub fn is_short_integer(dtype: DType) -> bool {
    dtype.is_integer() && dtype.size() < 4
}
