//! The result types of TensorFlow ops that cannot be run or converted.

use tensorlathe_format::lower::{Cx, ShapeRule, only};
use tensorlathe_ir::{DType, Dim, Result, Type};

use crate::common::tensors;
use crate::lower::out_dtype;

const STRING: DType = DType::Other("string");
const LONGEST_WINDOW: i64 = 1 << 30;

pub const RULES: &[(&str, ShapeRule)] = &[
    (
        "Lgamma Digamma StringLower StringUpper StringStrip StaticRegexReplace RegexReplace",
        tensors::type_of_first_input,
    ),
    ("TruncatedNormal StatelessRandomUniformV2 StatelessRandomNormalV2", |c| {
        Ok(vec![Type::new(out_dtype(c, "dtype", 0, DType::F32)?, c.sizes_at(0)?)])
    }),
    ("AsString", |c| like_input(c, STRING)),
    ("StringToNumber", |c| like_input(c, out_dtype(c, "out_type", 0, DType::F32)?)),
    ("StringLength", |c| like_input(c, DType::I32)),
    ("StringToHashBucket StringToHashBucketFast StringToHashBucketStrong", |c| like_input(c, DType::I64)),
    ("StringSplit StringSplitV2", string_split),
    ("StringNGrams", |c| Ok(vec![Type::new(STRING, vec![c.fresh_size()]), c.ty(c.arg(1)?)])),
    ("XlaSetDynamicDimensionSize", set_dynamic_size),
    ("DecodeWav", decode_wav),
    ("AudioSpectrogram", spectrogram),
    ("Mfcc", cepstral_coefficients),
];

fn like_input(c: &Cx, dtype: DType) -> Result<Vec<Type>> {
    Ok(vec![Type::new(dtype, c.dims(c.x()?))])
}

/// The tokens are a sparse matrix: its indices, its values and its shape.
fn string_split(c: &Cx) -> Result<Vec<Type>> {
    let token_count = c.fresh_size();
    Ok(vec![
        Type::new(DType::I64, vec![token_count.clone(), 2.into()]),
        Type::new(STRING, vec![token_count]),
        Type::new(DType::I64, vec![2.into()]),
    ])
}

/// Shortens an axis to the size in the third input.
fn set_dynamic_size(c: &Cx) -> Result<Vec<Type>> {
    let mut ty = c.ty(c.x()?);
    let axis = c.axis(c.x()?, c.int_at(1)?)?;
    ty.dims[axis] = only(c.sizes_at(2)?)?.least(&ty.dims[axis]);
    Ok(vec![ty])
}

/// The sound as samples by channels, and the sample rate.
fn decode_wav(c: &Cx) -> Result<Vec<Type>> {
    // A negative size leaves the choice to the file.
    let size = |name| c.int(name, -1).map(|desired| if desired < 0 { c.fresh_size() } else { desired.into() });
    let sound = Type::new(DType::F32, vec![size("desired_samples")?, size("desired_channels")?]);
    Ok(vec![sound, Type::new(DType::I32, vec![])])
}

fn spectrogram(c: &Cx) -> Result<Vec<Type>> {
    let window = c.required_int("window_size")?;
    let stride = c.required_int("stride")?;
    let ([samples, channels], 2..=LONGEST_WINDOW, 1..) = (&c.dims(c.x()?)[..], window, stride) else {
        bail!("needs samples by channels, a window and a stride")
    };
    let frames = ((samples - window) / stride + 1).greatest(0);
    // The window is padded to a power of two, and only the non-negative frequencies are kept.
    let bins = (window as usize).next_power_of_two() / 2 + 1;
    Ok(vec![Type::new(DType::F32, vec![channels.clone(), frames, bins.into()])])
}

/// Coefficients take the place of a spectrogram's bins.
fn cepstral_coefficients(c: &Cx) -> Result<Vec<Type>> {
    let mut dims = c.dims(c.x()?);
    dims.truncate(2);
    dims.push(Dim::from(c.int("dct_coefficient_count", 13)?));
    Ok(vec![Type::new(DType::F32, dims)])
}
