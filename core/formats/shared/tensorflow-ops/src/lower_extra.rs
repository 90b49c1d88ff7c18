//! Lowers TensorFlow's ops for linear algebra, signals, colour and losses, and the fused ops of its optimisers.

use tensorlathe_builder::{Fourier, Lstm};
use tensorlathe_format::lower::{Cx, MultiRule, Rule};
use tensorlathe_ir::prim::{Binary, Reduction, Unary};
use tensorlathe_ir::{DType, Dim, Result, ValueId};

use crate::common::{linear as shared, search as tensorflow_search};
use crate::lower_nn::{adjoint_if, conv, depthwise, window_over_patches};

pub const RULES: &[(&str, Rule)] = &[
    ("MatrixDiag MatrixDiagV2 MatrixDiagV3", shared::diagonal_matrix),
    ("MatrixDiagPart MatrixDiagPartV2 MatrixDiagPartV3", shared::diagonal),
    ("MatrixSetDiag MatrixSetDiagV2 MatrixSetDiagV3", shared::set_diagonal),
    ("MatrixDeterminant", |c| c.determinant(c.x()?)),
    ("MatrixInverse", |c| c.inverse(adjoint_if(c, c.x()?, "adjoint")?)),
    ("Bitcast", |c| c.bitcast(c.x()?, crate::lower::out_dtype(c, "type", 0, DType::F32)?)),
    ("XlaDynamicUpdateSlice", shared::update_slice),
    ("Bucketize", shared::bucketize),
    ("Complex", |c| c.complex((c.x()?, Some(c.arg(1)?)))),
    ("Real Imag", |c| shared::part(c, c.is("Real"))),
    ("ComplexAbs", |c| c.magnitude(c.complex_parts(c.x()?)?)),
    ("Angle", |c| c.atan2(shared::part(c, false)?, shared::part(c, true)?)),
    ("Conj", |c| c.conjugate(c.x()?)),
    ("ConjugateTranspose", |c| c.conjugate(crate::common::tensors::transpose(c)?)),
    ("FFT FFT2D FFT3D", |c| fourier(c, Fourier::Forward)),
    ("IFFT IFFT2D IFFT3D", |c| fourier(c, Fourier::Inverse)),
    ("RFFT RFFT2D RFFT3D", |c| fourier(c, Fourier::FromReal)),
    ("IRFFT IRFFT2D IRFFT3D", |c| fourier(c, Fourier::ToReal)),
    ("Cumprod", |c| c.cumprod(c.x()?, c.axis(c.x()?, c.int_at(1)?)?, c.flag("exclusive")?, c.flag("reverse")?)),
    ("Roll", roll),
    ("TruncateDiv", |c| {
        let quotient = c.apply_binary(Binary::Div)?;
        c.mul(c.unary(Unary::Sign, quotient)?, c.unary(Unary::Floor, c.unary(Unary::Abs, quotient)?)?)
    }),
    ("Xlogy", |c| c.select(c.equal(c.x()?, 0.0)?, 0.0, c.mul(c.x()?, c.unary(Unary::Log, c.arg(1)?)?)?)),
    ("Xdivy", |c| c.select(c.equal(c.x()?, 0.0)?, 0.0, c.apply_binary(Binary::Div)?)),
    ("L2Loss", |c| c.mul(c.reduce(Reduction::Sum, c.square(c.flatten(c.x()?)?)?, &[0], false)?, 0.5)),
    ("RandomUniformInt", |c| {
        let low = c.arg(1)?;
        let dtype = c.dtype(c.arg(1)?);
        let span = c.sub(c.arg(2)?, low)?;
        let scaled = c.cast(c.mul(tensorflow_search::random(c, DType::F32)?, c.cast(span, DType::F32)?)?, dtype)?;
        c.add(low, c.min(scaled, c.sub(span, 1.0)?)?)
    }),
    ("ExtractImagePatches", |c| {
        let patches = c.patches(c.x()?, &window_over_patches(c, c.ints("ksizes")?)?, false, 0.0)?.0;
        let dims = c.dims(patches);
        c.reshape(patches, [&dims[..3], &[Dim::product(&dims[3..])]].concat())
    }),
    ("AdjustContrastv2", |c| {
        let mean = c.reduce(Reduction::Mean, c.x()?, &[-3, -2], true)?;
        c.add(c.mul(c.sub(c.x()?, mean)?, c.arg(1)?)?, mean)
    }),
    ("RGBToHSV", |c| c.stack(&to_hsv(c, c.x()?)?, -1)),
    ("HSVToRGB", |c| c.unstack(c.x()?, -1, 3).and_then(|parts| to_rgb(c, [parts[0], parts[1], parts[2]]))),
    ("AdjustHue", |c| {
        to_hsv(c, c.x()?).and_then(|[hue, saturation, value]| to_rgb(c, [c.add(hue, c.arg(1)?)?, saturation, value]))
    }),
    ("AdjustSaturation", |c| {
        let [hue, saturation, value] = to_hsv(c, c.x()?)?;
        to_rgb(c, [hue, c.clamp(c.mul(saturation, c.arg(1)?)?, 0.0, 1.0)?, value])
    }),
    ("Prelu", |c| c.apply_binary(Binary::PRelu)),
    ("_FusedConv2D", |c| fused(c, conv(c, c.arg(1)?)?)),
    ("FusedDepthwiseConv2dNative _FusedDepthwiseConv2dNative", |c| fused(c, depthwise(c)?)),
    ("_FusedMatMul", |c| {
        fused(c, c.matmul_transposed((c.x()?, c.flag("transpose_a")?), (c.arg(1)?, c.flag("transpose_b")?))?)
    }),
];

pub const MULTI_RULES: &[(&str, MultiRule)] = &[
    ("SoftmaxCrossEntropyWithLogits", |c| cross_entropy(c, c.arg(1)?)),
    ("SparseSoftmaxCrossEntropyWithLogits", |c| {
        let values = [c.scalar(c.dtype(c.x()?), 1.0)?, c.scalar(c.dtype(c.x()?), 0.0)?];
        cross_entropy(c, c.one_hot(c.arg(1)?, c.dims(c.x()?).remove(c.axis(c.x()?, -1)?), -1, values)?)
    }),
    ("MaxPoolWithArgmax", max_pool_with_argmax),
    ("LSTMBlockCell", lstm_cell),
];

fn fourier(c: &Cx, kind: Fourier) -> Result<ValueId> {
    shared::fourier(c, c.node.op.chars().find_map(|letter| letter.to_digit(10)).unwrap_or(1) as usize, kind)
}

fn roll(c: &Cx) -> Result<ValueId> {
    let step = |x, (shift, axis): (Dim, i64)| {
        let axis = c.axis(x, axis)?;
        let length = c.dims(x).remove(axis);
        let period = length.greatest(1);
        let moved = &shift - &shift / &period * &period;
        c.reshape(
            c.concat(
                &[c.narrow(x, axis, &length - &moved, &moved)?, c.narrow(x, axis, 0, &length - &moved)?],
                axis as i64,
            )?,
            c.dims(x),
        )
    };
    c.values_at(1)?.into_iter().zip(c.ints_at(2)?).try_fold(c.x()?, step)
}

fn to_hsv(c: &Cx, x: ValueId) -> Result<[ValueId; 3]> {
    let parts = c.unstack(x, -1, 3)?;
    let value = c.reduce(Reduction::Max, x, &[-1], false)?;
    let range = c.sub(value, c.reduce(Reduction::Min, x, &[-1], false)?)?;
    let sixths = |at: usize| c.add(c.div(c.sub(parts[(at + 1) % 3], parts[(at + 2) % 3])?, range)?, 2.0 * at as f64);
    let largest = |at: usize, otherwise| c.select(c.equal(parts[at], value)?, sixths(at)?, otherwise);
    let hue = c.select(c.less(0.0, range)?, c.div(largest(0, largest(1, sixths(2)?)?)?, 6.0)?, 0.0)?;
    Ok([c.binary(Binary::FloorMod, hue, 1.0)?, c.select(c.less(0.0, value)?, c.div(range, value)?, 0.0)?, value])
}

fn to_rgb(c: &Cx, [hue, saturation, value]: [ValueId; 3]) -> Result<ValueId> {
    let channel = |offset: f64| {
        let sector = c.binary(Binary::FloorMod, c.add(c.mul(hue, 6.0)?, offset)?, 6.0)?;
        c.mul(value, c.sub(1.0, c.mul(saturation, c.clamp(c.min(sector, c.sub(4.0, sector)?)?, 0.0, 1.0)?)?)?)
    };
    c.stack(&[channel(5.0)?, channel(3.0)?, channel(1.0)?], -1)
}

fn fused(c: &Cx, mut x: ValueId) -> Result<ValueId> {
    let axis = if c.text("data_format", "NHWC")? == "NCHW" { 1 } else { c.rank(x) - 1 };
    let mut next = 2..;
    let mut take = || c.arg(next.next().unwrap_or_default());
    for op in c.texts("fused_ops")?.unwrap_or_default() {
        x = match op {
            "BiasAdd" => c.add(x, c.lay_along(take()?, axis, c.rank(x))?)?,
            "Add" => c.add(x, take()?)?,
            "FusedBatchNorm" => {
                c.batch_norm(x, axis, [take()?, take()?, take()?, take()?], c.float("epsilon", 1e-4)?)?
            }
            "Prelu" => c.binary(Binary::PRelu, x, take()?)?,
            "LeakyRelu" => c.leaky_relu(x, c.float("leakyrelu_alpha", 0.2)? as f32)?,
            "Relu" => c.unary(Unary::Relu, x)?,
            "Relu6" => c.unary(Unary::Relu6, x)?,
            "Elu" => c.unary(Unary::Elu, x)?,
            "Tanh" => c.unary(Unary::Tanh, x)?,
            "Sigmoid" => c.unary(Unary::Sigmoid, x)?,
            other => unsupported!("the fused op {other} is not supported"),
        };
    }
    Ok(x)
}

/// The loss, and its gradient.
fn cross_entropy(c: &Cx, labels: ValueId) -> Result<Vec<ValueId>> {
    let loss = c.reduce(Reduction::Sum, c.mul(labels, c.softmax(c.x()?, -1, true)?)?, &[-1], false)?;
    Ok(vec![c.unary(Unary::Neg, loss)?, c.sub(c.softmax(c.x()?, -1, false)?, labels)?])
}

fn max_pool_with_argmax(c: &Cx) -> Result<Vec<ValueId>> {
    let x = c.x()?;
    let dims = c.dims(c.x()?);
    let window = window_over_patches(c, c.ints("ksize")?)?;
    let pixels = c.largest_pixels(x, &window, false)?;
    let size = |size: Dim| c.sizes(DType::I32, &[], vec![size]);
    let mut positions = c.add(c.mul(pixels, size(dims[3].clone())?)?, c.iota(DType::I32, dims[3].clone())?)?;
    if c.flag("include_batch_in_index")? {
        positions = c.add(
            positions,
            c.lay_along(c.mul(c.iota(DType::I32, dims[0].clone())?, size(Dim::product(&dims[1..]))?)?, 0, 4)?,
        )?;
    }
    let largest =
        c.emit(tensorlathe_ir::prim::Pool { kind: tensorlathe_ir::prim::Pooling::Max, window, ceil: false }, &[x])?;
    Ok(vec![largest, c.cast(positions, crate::lower::out_dtype(c, "Targmax", 1, DType::I64)?)?])
}

/// Gives every stage: the input gate, the cell, the forget and output gates, the candidate, the squashed cell, the output.
fn lstm_cell(c: &Cx) -> Result<Vec<ValueId>> {
    let sums = c.split_evenly(c.add(c.matmul(c.concat(&[c.x()?, c.arg(2)?], 1)?, c.arg(3)?)?, c.arg(7)?)?, 1, 4)?;
    let gate = &|x| c.unary(Unary::Sigmoid, x);
    let squash = &|x| c.unary(Unary::Tanh, x);
    let previous = c.arg(1)?;
    let peepholes = if c.flag("use_peephole")? { [4, 5, 6].map(|position| c.optional(position)) } else { [None; 3] };
    let lstm = Lstm {
        gate,
        candidate: squash,
        output: squash,
        peepholes,
        cell_clip: Some(c.float("cell_clip", 3.0)?).filter(|&most| most > 0.0),
    };
    let forget = c.add(sums[2], c.float("forget_bias", 1.0)?)?;
    let next = c.lstm_step(&lstm, Some(sums[0]), [forget, sums[1], sums[3]], previous)?;
    let opened = |at: usize, x, cell| gate(peepholes[at].map_or(Ok(x), |weights| c.add(x, c.mul(cell, weights)?))?);
    let gates = [opened(0, sums[0], previous)?, opened(1, forget, previous)?, opened(2, sums[3], next[1])?];
    Ok(vec![gates[0], next[1], gates[1], gates[2], squash(sums[1])?, squash(next[1])?, next[0]])
}
