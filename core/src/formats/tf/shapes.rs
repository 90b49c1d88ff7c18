//! The result types of TensorFlow ops that cannot be run or converted.

use crate::formats::tensorflow_ops as shared;
use crate::ir::{DType, Dim, Type};
use crate::lower::{ShapeRule, only};

pub const RULES: &[(&str, ShapeRule)] = &[
    (
        "Acos Acosh Asin Asinh Atan Atanh Invert Lgamma ReverseSequence Roll TensorScatterAdd TensorScatterUpdate \
         FakeQuantWithMinMaxArgs FakeQuantWithMinMaxVars FakeQuantWithMinMaxVarsPerChannel QuantizeAndDequantizeV2 \
         QuantizeAndDequantizeV3 QuantizeAndDequantizeV4",
        shared::first_type,
    ),
    ("Atan2 BitwiseAnd BitwiseOr BitwiseXor LeftShift RightShift", shared::broadcast_type),
    ("RandomUniform RandomStandardNormal TruncatedNormal StatelessRandomUniformV2 StatelessRandomNormalV2", |c| {
        Ok(vec![Type::new(c.dtype_attr("dtype", DType::F32)?, c.sizes_at(0)?)])
    }),
    ("Where", shared::where_type),
    ("TopKV2", |c| shared::top_k_types(c, c.dtype_attr("index_type", DType::I32)?)),
    ("Unique", |c| shared::unique_types(c, c.dtype_attr("out_idx", DType::I32)?)),
    ("ScatterNd", shared::scatter_type),
    ("NonMaxSuppression NonMaxSuppressionV2 NonMaxSuppressionV3", |c| {
        let most = only(c.sizes_at(2)?)?.least(only(c.dims(c.arg(1)?))?);
        Ok(vec![Type::new(DType::I32, vec![c.size_up_to(most)])])
    }),
    ("CropAndResize", |c| match &c.dims(c.x()?)[..] {
        [_, _, _, channels] => {
            Ok(vec![Type::new(DType::F32, [c.dims(c.arg(2)?), c.sizes_at(3)?, vec![channels.clone()]].concat())])
        }
        _ => bail!("needs a batch of images"),
    }),
    ("XlaSetDynamicDimensionSize", |c| {
        let (mut ty, axis) = (c.ty(c.x()?), c.axis(c.x()?, c.int_at(1)?)?);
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
        let (window, stride) = (c.required_int("window_size")?, c.required_int("stride")?);
        let ([samples, channels], 2..=0x4000_0000, 1..) = (&c.dims(c.x()?)[..], window, stride) else {
            bail!("needs samples by channels, a window and a stride")
        };
        let (frames, bins) =
            (((samples - window) / stride + 1).greatest(0), (window as usize).next_power_of_two() / 2 + 1);
        Ok(vec![Type::new(DType::F32, vec![channels.clone(), frames, bins.into()])])
    }),
    ("Mfcc", |c| {
        let leading = c.dims(c.x()?).into_iter().take(2);
        Ok(vec![Type::new(DType::F32, leading.chain([Dim::from(c.int("dct_coefficient_count", 13)?)]).collect())])
    }),
];
