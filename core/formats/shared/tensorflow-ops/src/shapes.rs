//! The result types of TensorFlow ops that cannot be run or converted.

use tensorlathe_format::lower::{Cx, ShapeRule, only};
use tensorlathe_ir::{DType, Dim, Result, Type};

use crate::common::tensors as shared;
use crate::lower::out_dtype;

const STRING: DType = DType::Other("string");

pub const RULES: &[(&str, ShapeRule)] = &[
    ("Lgamma Digamma StringLower StringUpper StringStrip StaticRegexReplace RegexReplace", shared::first_type),
    ("TruncatedNormal StatelessRandomUniformV2 StatelessRandomNormalV2", |c| {
        Ok(vec![Type::new(out_dtype(c, "dtype", 0, DType::F32)?, c.sizes_at(0)?)])
    }),
    ("AsString", |c| like_input(c, 0, STRING)),
    ("StringToNumber", |c| like_input(c, 0, out_dtype(c, "out_type", 0, DType::F32)?)),
    ("StringLength", |c| like_input(c, 0, DType::I32)),
    ("StringToHashBucket StringToHashBucketFast StringToHashBucketStrong", |c| like_input(c, 0, DType::I64)),
    ("StringSplit StringSplitV2", |c| {
        let count = c.fresh_size();
        Ok(vec![
            Type::new(DType::I64, vec![count.clone(), 2.into()]),
            Type::new(STRING, vec![count]),
            Type::new(DType::I64, vec![2.into()]),
        ])
    }),
    ("StringNGrams", |c| Ok(vec![Type::new(STRING, vec![c.fresh_size()]), c.ty(c.arg(1)?)])),
    ("XlaSetDynamicDimensionSize", |c| {
        let mut ty = c.ty(c.x()?);
        let axis = c.axis(c.x()?, c.int_at(1)?)?;
        ty.dims[axis] = only(c.sizes_at(2)?)?.least(&ty.dims[axis]);
        Ok(vec![ty])
    }),
    ("DecodeWav", |c| {
        let size = |name| c.int(name, -1).map(|wanted| if wanted < 0 { c.fresh_size() } else { wanted.into() });
        Ok(vec![
            Type::new(DType::F32, vec![size("desired_samples")?, size("desired_channels")?]),
            Type::new(DType::I32, vec![]),
        ])
    }),
    ("AudioSpectrogram", |c| {
        let window = c.required_int("window_size")?;
        let stride = c.required_int("stride")?;
        let ([samples, channels], 2..=0x4000_0000, 1..) = (&c.dims(c.x()?)[..], window, stride) else {
            bail!("needs samples by channels, a window and a stride")
        };
        let frames = ((samples - window) / stride + 1).greatest(0);
        let bins = (window as usize).next_power_of_two() / 2 + 1;
        Ok(vec![Type::new(DType::F32, vec![channels.clone(), frames, bins.into()])])
    }),
    ("Mfcc", |c| {
        let leading = c.dims(c.x()?).into_iter().take(2);
        Ok(vec![Type::new(DType::F32, leading.chain([Dim::from(c.int("dct_coefficient_count", 13)?)]).collect())])
    }),
];

fn like_input(c: &Cx, position: usize, dtype: DType) -> Result<Vec<Type>> {
    Ok(vec![Type::new(dtype, c.dims(c.arg(position)?))])
}
