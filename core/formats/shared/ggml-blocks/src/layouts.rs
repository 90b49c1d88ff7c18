//! Where each type of block has its codes, its scales and its offsets.
//!
//! Codes of 3, 5 or 6 bits are given in the next width that a block matrix has.

use half::f16;
use tensorlathe_ir::DType::{self, F16, F32};

use crate::BlockType;
use crate::codes::Codes::{self, InFields, OneByOne};
use crate::codes::Field;

/// Gives a number for the group at this position in a block.
pub type OfGroup = fn(&[u8], usize) -> f32;

pub struct Layout {
    /// How many elements share a scale.
    pub group_size: usize,
    pub bits: usize,
    /// The narrowest type that holds each scale and offset.
    pub scale_dtype: DType,
    pub codes: Codes,
    pub scale: OfGroup,
    pub numbers: Numbers,
}

/// Which grid the codes lie on.
pub enum Numbers {
    Symmetric,
    Offsets(OfGroup),
    Levels(&'static [i8]),
}

/// The levels of `IQ4_NL` and `IQ4_XS`, which lie closer together near zero.
pub const NON_LINEAR_LEVELS: [i8; 16] = [-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113];
const NON_LINEAR: Numbers = Numbers::Levels(&NON_LINEAR_LEVELS);
/// Twice the 4-bit floats. Their scales are halved.
const DOUBLED_FLOAT4: Numbers = Numbers::Levels(&[0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12]);
const TERNARY: Numbers = Numbers::Levels(&[-1, 0, 1, 2]);

/// The code of 8 bits that stands for zero.
const MIDDLE_BYTE: u8 = 128;

/// The lowest bits of the codes.
const fn low(start: usize, run: usize, bits: usize) -> Field {
    Field { start, run, bits, place: 0 }
}

/// The bits of the codes above their lowest four.
const fn high(start: usize, run: usize, bits: usize) -> Field {
    Field { start, run, bits, place: 4 }
}

/// Some bits of a group's scale, which lie as those of a [`Field`] do.
fn field(bytes: &[u8], position: usize, run: usize, bits: usize) -> u8 {
    let layers = 8 / bits;
    let byte = bytes[position / (run * layers) * run + position % run];
    (byte >> (position / run % layers * bits)) & (u8::MAX >> (8 - bits))
}

fn half_at(block: &[u8], offset: usize) -> f32 {
    f16::from_le_bytes([block[offset], block[offset + 1]]).to_f32()
}

fn leading_half(block: &[u8], _group: usize) -> f32 {
    half_at(block, 0)
}

/// One of the 6-bit numbers of `Q4_K` and `Q5_K`: a group's scale if `kind` is 0, and its minimum if it is 1.
fn six_bits(block: &[u8], group: usize, kind: usize) -> f32 {
    let packed = &block[4..16];
    let shared = packed[4 * kind + group % 4];
    f32::from(if group < 4 { shared & 63 } else { (packed[4 + group] >> (4 * kind)) & 15 | (shared >> 6) << 4 })
}

fn k_scale(block: &[u8], group: usize) -> f32 {
    half_at(block, 0) * six_bits(block, group, 0)
}

fn k_offset(block: &[u8], group: usize) -> f32 {
    -half_at(block, 2) * six_bits(block, group, 1)
}

/// A scale of 6 bits around their middle, from its lower four and its upper two.
fn centred(lower: u8, upper: u8) -> f32 {
    f32::from(lower | upper << 4) - 32.0
}

/// A code of `TQ1_0`. A byte holds up to five digits of base 3, as a fraction of 256.
fn trit(block: &[u8], position: usize) -> u8 {
    let (start, first_byte, run) = match position {
        ..160 => (0, 0, 32),
        160..240 => (160, 32, 16),
        _ => (240, 48, 4),
    };
    let digit = (position - start) / run;
    let fraction = block[first_byte + (position - start) % run].wrapping_mul(3_u8.pow(digit as u32));
    ((u16::from(fraction) * 3) >> 8) as u8
}

/// Half of an unsigned float with 4 bits of exponent and 3 of mantissa, whose NaN counts as zero.
fn half_of_float8(byte: u8) -> f32 {
    let exponent = i32::from(byte >> 3 & 15);
    let fraction = f32::from(byte & 7) / 8.0;
    match (byte, exponent) {
        (0x7f, _) => 0.0,
        (_, 0) => fraction * 2f32.powi(-7),
        _ => (1.0 + fraction) * 2f32.powi(exponent - 8),
    }
}

const fn listed(number: u64, name: &'static str, elements: usize, bytes: usize) -> BlockType {
    BlockType { number, name, elements, bytes, layout: None }
}

impl BlockType {
    const fn with(self, layout: Layout) -> Self {
        Self { layout: Some(layout), ..self }
    }
}

/// A group of 32 codes of 4 bits, after one scale.
const NIBBLES: Layout = Layout {
    group_size: 32,
    bits: 4,
    scale_dtype: F16,
    codes: InFields(&[low(2, 16, 4)], 0),
    scale: leading_half,
    numbers: Numbers::Symmetric,
};
const BYTES: Layout = Layout { bits: 8, codes: InFields(&[low(2, 8, 8)], MIDDLE_BYTE), ..NIBBLES };
const SECOND_HALF: Numbers = Numbers::Offsets(|block, _| half_at(block, 2));

pub static BLOCK_TYPES: [BlockType; 26] = [
    listed(2, "Q4_0", 32, 18).with(NIBBLES),
    listed(3, "Q4_1", 32, 20).with(Layout { codes: InFields(&[low(4, 16, 4)], 0), numbers: SECOND_HALF, ..NIBBLES }),
    listed(6, "Q5_0", 32, 22)
        .with(Layout { codes: InFields(&[low(6, 16, 4), high(2, 1, 1)], MIDDLE_BYTE - 16), ..BYTES }),
    listed(7, "Q5_1", 32, 24).with(Layout {
        codes: InFields(&[low(8, 16, 4), high(4, 1, 1)], 0),
        numbers: SECOND_HALF,
        ..BYTES
    }),
    listed(8, "Q8_0", 32, 34).with(BYTES),
    listed(10, "Q2_K", 256, 84).with(Layout {
        group_size: 16,
        bits: 2,
        scale_dtype: F32,
        codes: InFields(&[low(16, 32, 2)], 0),
        scale: |block, group| half_at(block, 80) * f32::from(block[group] & 15),
        numbers: Numbers::Offsets(|block, group| -half_at(block, 82) * f32::from(block[group] >> 4)),
    }),
    listed(11, "Q3_K", 256, 110).with(Layout {
        group_size: 16,
        scale_dtype: F32,
        // Its zero is 4, and that of a code of 4 bits is 8.
        codes: InFields(&[low(32, 32, 2), Field { start: 0, run: 32, bits: 1, place: 2 }], 4),
        scale: |block, group| {
            half_at(block, 108) * centred(field(&block[96..], group, 8, 4), field(&block[104..], group, 4, 2))
        },
        ..NIBBLES
    }),
    listed(12, "Q4_K", 256, 144).with(Layout {
        scale_dtype: F32,
        codes: InFields(&[low(16, 32, 4)], 0),
        scale: k_scale,
        numbers: Numbers::Offsets(k_offset),
        ..NIBBLES
    }),
    listed(13, "Q5_K", 256, 176).with(Layout {
        scale_dtype: F32,
        codes: InFields(&[low(48, 32, 4), high(16, 32, 1)], 0),
        scale: k_scale,
        numbers: Numbers::Offsets(k_offset),
        ..BYTES
    }),
    listed(14, "Q6_K", 256, 210).with(Layout {
        group_size: 16,
        scale_dtype: F32,
        codes: InFields(&[low(0, 64, 4), high(128, 32, 2)], MIDDLE_BYTE - 32),
        scale: |block, group| half_at(block, 208) * f32::from(block[192 + group] as i8),
        ..BYTES
    }),
    listed(15, "Q8_K", 256, 292).with(Layout {
        group_size: 256,
        scale_dtype: F32,
        codes: InFields(&[low(4, 8, 8)], MIDDLE_BYTE),
        scale: |block, _| f32::from_le_bytes([block[0], block[1], block[2], block[3]]),
        ..BYTES
    }),
    listed(20, "IQ4_NL", 32, 18).with(Layout { numbers: NON_LINEAR, ..NIBBLES }),
    listed(23, "IQ4_XS", 256, 136).with(Layout {
        scale_dtype: F32,
        codes: InFields(&[low(8, 16, 4)], 0),
        scale: |block, group| {
            half_at(block, 0) * centred(field(&block[4..], group, 1, 4), field(&block[2..], group, 1, 2))
        },
        numbers: NON_LINEAR,
        ..NIBBLES
    }),
    listed(34, "TQ1_0", 256, 54).with(Layout {
        group_size: 256,
        bits: 2,
        scale_dtype: F16,
        codes: OneByOne(trit),
        scale: |block, _| half_at(block, 52),
        numbers: TERNARY,
    }),
    listed(35, "TQ2_0", 256, 66).with(Layout {
        group_size: 256,
        bits: 2,
        scale_dtype: F16,
        codes: InFields(&[low(0, 32, 2)], 0),
        scale: |block, _| half_at(block, 64),
        numbers: TERNARY,
    }),
    listed(39, "MXFP4", 32, 17).with(Layout {
        scale_dtype: F32,
        codes: InFields(&[low(1, 16, 4)], 0),
        scale: |block, _| 2f64.powi(i32::from(block[0]) - 128) as f32,
        numbers: DOUBLED_FLOAT4,
        ..NIBBLES
    }),
    listed(40, "NVFP4", 64, 36).with(Layout {
        group_size: 16,
        codes: InFields(&[low(4, 8, 4)], 0),
        scale: |block, group| half_of_float8(block[group]),
        numbers: DOUBLED_FLOAT4,
        ..NIBBLES
    }),
    listed(9, "Q8_1", 32, 36),
    listed(41, "Q1_0", 128, 18),
    listed(16, "IQ2_XXS", 256, 66),
    listed(17, "IQ2_XS", 256, 74),
    listed(22, "IQ2_S", 256, 82),
    listed(18, "IQ3_XXS", 256, 98),
    listed(21, "IQ3_S", 256, 110),
    listed(19, "IQ1_S", 256, 50),
    listed(29, "IQ1_M", 256, 56),
];
