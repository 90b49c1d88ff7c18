//! Spells out the Fourier transforms that a target has no op for, as fast transforms made of small matrix products.
//!
//! A length with small factors is split by [Cooley and Tukey's method](https://en.wikipedia.org/wiki/Cooley%E2%80%93Tukey_FFT_algorithm).
//! Any other, and a free one, becomes a convolution of such a length by
//! [Bluestein's](https://en.wikipedia.org/wiki/Chirp_Z-transform#Bluestein's_algorithm).

use tensorlathe_builder::{Builder, Complex, LONGEST_BY_MATRIX};
use tensorlathe_ir::prim::{Fourier, Prim};
use tensorlathe_ir::{DType, Dim, Graph, Result, Type, ValueId};

use crate::rewrite_all;

/// The longest transform that is split off a longer one.
const LARGEST_RADIX: i64 = 32;
/// A length with no small factor is still done by one matrix up to here, since Bluestein's method takes three transforms.
const LONGEST_PRIME_BY_MATRIX: i64 = 256;

/// Whether a target has an op for a transform of a real signal, or of two parts, of these types.
pub type TakesFourier<'a> = &'a dyn Fn(&Fourier, &[&Type]) -> bool;

pub fn has_transform(graph: &Graph) -> bool {
    graph.nodes().iter().any(|node| matches!(node.op, Prim::Fourier(_)))
}

/// Whether the last axis has a fixed length that is a power of two.
pub fn is_power_of_two(signal: &Type) -> bool {
    signal.dims.last().and_then(Dim::known).is_some_and(|length| (length as u64).is_power_of_two())
}

pub fn run(graph: &Graph, takes: TakesFourier) -> Result<Graph> {
    rewrite_all(graph, |builder, node, operands| {
        let Prim::Fourier(op) = &node.op else { return Ok(None) };
        if takes(op, &graph.types(&node.operands)) {
            return Ok(None);
        }
        let mut dims = builder.dims(operands[0]);
        let length = dims.pop().unwrap_or(Dim::ONE);
        let as_rows = |part: &ValueId| builder.reshape(*part, vec![Dim::product(&dims), length.clone()]);
        let spectrum = transform(builder, (as_rows(&operands[0])?, operands.get(1).map(as_rows).transpose()?))?;
        let result = graph.ty(node.results[0]);
        let frequencies = &result.dims[dims.len()];
        let shaped = |part| builder.reshape(builder.fit(part, 1, frequencies)?, result.dims.clone());
        spectrum.into_iter().map(shaped).collect::<Result<_>>().map(Some)
    })
}

/// Transforms each row of a matrix.
fn transform(builder: &Builder, signal: Complex) -> Result<[ValueId; 2]> {
    let length = builder.dims(signal.0).remove(1);
    match length.known().and_then(small_factors) {
        Some(radices) => by_factors(builder, signal, &radices),
        None => by_convolution(builder, signal, &length),
    }
}

/// Factors of `length` that are each short enough for a matrix.
fn small_factors(mut length: i64) -> Option<Vec<Dim>> {
    let mut radices = vec![];
    while length > LONGEST_BY_MATRIX
        && let Some(radix) = (2..=LARGEST_RADIX).rev().find(|radix| length % radix == 0)
    {
        radices.push(radix.into());
        length /= radix;
    }
    radices.push(length.into());
    (length <= LONGEST_PRIME_BY_MATRIX).then_some(radices)
}

/// Lays each row out as a table `[radix, rest]`. Its columns are transformed and turned by the twiddle factors, and its
/// rows are left to the later radices. That leaves the digits of each frequency in reverse, which one transpose mends.
fn by_factors(builder: &Builder, mut signal: Complex, radices: &[Dim]) -> Result<[ValueId; 2]> {
    let [earlier @ .., last] = radices else { bail!("a transform needs a length") };
    let dtype = builder.dtype(signal.0);
    let dims = builder.dims(signal.0);
    let mut tables = dims[0].clone();
    let shaped = |(real, imaginary): Complex, dims: Vec<Dim>| -> Result<Complex> {
        let shaped_part = |part| builder.reshape(part, dims.clone());
        Ok((shaped_part(real)?, imaginary.map(shaped_part).transpose()?))
    };
    for (stage, radix) in earlier.iter().enumerate() {
        let rest = Dim::product(&radices[stage + 1..]);
        let table = shaped(signal, vec![tables.clone(), radix.clone(), rest.clone()])?;
        // A product from the left transforms the columns where they lie.
        let waves = builder.waves(dtype, radix, [radix, radix])?;
        let [real, imaginary] = builder.complex_product(table, waves, &|part, waves| builder.matmul(waves, part))?;
        let twiddles = builder.waves(dtype, &(radix * &rest), [radix, &rest])?;
        let [real, imaginary] = times(builder, (real, Some(imaginary)), twiddles)?;
        signal = (real, Some(imaginary));
        tables = &tables * radix;
    }
    let [real, imaginary] = builder.forward_by_matrix(shaped(signal, vec![tables, last.clone()])?, false)?;
    let reversal: Vec<usize> = [0].into_iter().chain((1..=radices.len()).rev()).collect();
    let in_order = |part| {
        let by_digits = builder.reshape(part, [&dims[..1], radices].concat())?;
        builder.reshape(builder.transpose(by_digits, &reversal)?, dims.clone())
    };
    Ok([in_order(real)?, in_order(imaginary)?])
}

fn times(builder: &Builder, signal: Complex, factors: [ValueId; 2]) -> Result<[ValueId; 2]> {
    builder.complex_product(signal, factors, &|a, b| builder.mul(a, b))
}

/// Small factors whose product is a little more than `least`.
fn padded_factors(least: &Dim) -> Vec<Dim> {
    if let Some(least) = least.known() {
        // Rounding up to five leading bits adds under 7%.
        let unit = 1 << least.max(1).ilog2().saturating_sub(4);
        return small_factors((least + unit - 1) / unit * unit).unwrap_or_default();
    }
    // Sizes have no square root. This stays near enough to one for lengths up to millions.
    let blocks = least.div_ceil(256).greatest(1);
    let third = blocks.least(&blocks / 48 + 4);
    let fourth = (&blocks - 1) / &third + 1;
    vec![16.into(), 16.into(), third, fourth]
}

/// Since `2nk = n² + k² - (k - n)²`, the transform is a convolution with the chirp `exp(πi·n²/length)`, between two
/// products with its conjugate.
fn by_convolution(builder: &Builder, signal: Complex, length: &Dim) -> Result<[ValueId; 2]> {
    let dtype = builder.dtype(signal.0);
    let radices = padded_factors(&(length * 2));
    let padded_length = Dim::product(&radices);
    let forward = |signal| by_factors(builder, signal, &radices);
    let conjugate_chirp = |positions| builder.phases(dtype, builder.square(positions)?, &(length * 2));

    let weights = conjugate_chirp(builder.iota(DType::I64, length.clone())?)?;
    let [real, imaginary] = times(builder, signal, weights)?;
    let padded = |part| {
        let pads = vec![(Dim::ZERO, Dim::ZERO), (Dim::ZERO, &padded_length - length)];
        builder.pad(part, pads, tensorlathe_ir::prim::PadMode::Constant, None)
    };
    let [real, imaginary] = forward((padded(real)?, Some(padded(imaginary)?)))?;

    // The convolution is circular, so the end of the filter stands for negative distances.
    let positions = builder.unsqueeze(builder.iota(DType::I64, padded_length.clone())?, &[0])?;
    let count = builder.sizes(DType::I64, &[], vec![padded_length.clone()])?;
    let [cosines, negated_sines] = conjugate_chirp(builder.min(positions, builder.sub(count, positions)?)?)?;
    let count = builder.cast(count, dtype)?;
    let filter = (builder.div(cosines, count)?, Some(builder.div(negated_sines, builder.mul(count, -1.0)?)?));
    let [real, imaginary] = times(builder, (real, Some(imaginary)), forward(filter)?)?;

    let [real, imaginary] = builder.backward((real, Some(imaginary)), &forward)?;
    let cut = |part| builder.narrow(part, 1, 0, length);
    times(builder, (cut(real)?, Some(cut(imaginary)?)), weights)
}
