//! Writes the Fourier transforms that a target has no op for as fast transforms made of small matrix products.
//!
//! A length with small factors is split by [Cooley and Tukey's method]. Any other, and a free one, becomes a
//! convolution of such a length by [Bluestein's].
//!
//! [Cooley and Tukey's method]: https://en.wikipedia.org/wiki/Cooley%E2%80%93Tukey_FFT_algorithm
//! [Bluestein's]: https://en.wikipedia.org/wiki/Chirp_Z-transform#Bluestein's_algorithm

use tensorlathe_builder::{Builder, Complex, LONGEST_BY_MATRIX};
use tensorlathe_ir::prim::{Fourier, PadMode, Prim};
use tensorlathe_ir::{DType, Dim, Graph, Result, Type, ValueId};

use crate::rewriting::rewrite_all;

/// The longest transform that is split off a longer one.
const LARGEST_RADIX: i64 = 32;
/// A length with no small factor is still done by one matrix up to here, since Bluestein's method takes three
/// transforms.
const LONGEST_PRIME_BY_MATRIX: i64 = 256;

/// Whether a target has an op for a transform of a real signal, or of two parts, of these types.
pub type TakesFourier<'a> = &'a dyn Fn(&Fourier, &[&Type]) -> bool;

/// The real part and the imaginary part. Unlike a [`Complex`], it always has both.
type Parts = [ValueId; 2];

pub fn has_transform(graph: &Graph) -> bool {
    graph.nodes().iter().any(|node| matches!(node.op, Prim::Fourier(_)))
}

/// Whether the last axis has a fixed length that is a power of two.
pub fn is_power_of_two(signal: &Type) -> bool {
    signal.dims.last().and_then(Dim::known).is_some_and(|length| (length as u64).is_power_of_two())
}

pub fn run(graph: &Graph, takes: TakesFourier) -> Result<Graph> {
    rewrite_all(graph, |r, node, operands| {
        let Prim::Fourier(op) = &node.op else { return Ok(None) };
        if takes(op, &graph.types(&node.operands)) {
            return Ok(None);
        }
        let mut batch_dims = r.dims(operands[0]);
        let length = batch_dims.pop().unwrap_or(Dim::ONE);
        let signal = (operands[0], operands.get(1).copied());
        let rows = reshape(r, signal, vec![Dim::product(&batch_dims), length])?;
        let spectrum = transform_rows(r, rows)?;

        // A one-sided transform keeps only the first frequencies.
        let result_dims = &graph.ty(node.results[0]).dims;
        let frequency_count = &result_dims[batch_dims.len()];
        let as_result = |part| r.reshape(r.fit(part, 1, frequency_count)?, result_dims.clone());
        spectrum.into_iter().map(as_result).collect::<Result<_>>().map(Some)
    })
}

fn as_complex([real, imaginary]: Parts) -> Complex {
    (real, Some(imaginary))
}

fn reshape(b: &Builder, (real, imaginary): Complex, dims: Vec<Dim>) -> Result<Complex> {
    let reshape_part = |part| b.reshape(part, dims.clone());
    Ok((reshape_part(real)?, imaginary.map(reshape_part).transpose()?))
}

/// The elementwise complex product.
fn multiply(b: &Builder, signal: Complex, factors: Parts) -> Result<Parts> {
    b.complex_product(signal, factors, &|left, right| b.mul(left, right))
}

/// Transforms each row of a matrix.
fn transform_rows(b: &Builder, signal: Complex) -> Result<Parts> {
    let (real, _) = signal;
    let length = b.dims(real).remove(1);
    match length.known().and_then(small_factors) {
        Some(radices) => cooley_tukey(b, signal, &radices),
        None => bluestein(b, signal, &length),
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

/// Transforms rows whose length is the product of `radices`.
///
/// Each stage lays a row out as a table `[radix, rest]`. Its columns are transformed and multiplied by the twiddle
/// factors, and its rows are left to the later stages. That leaves the digits of each frequency in reverse, which one
/// transpose mends.
fn cooley_tukey(b: &Builder, mut signal: Complex, radices: &[Dim]) -> Result<Parts> {
    let [earlier_radices @ .., last_radix] = radices else { bail!("a transform needs a length") };
    let (real, _) = signal;
    let dtype = b.dtype(real);
    let dims = b.dims(real);
    let mut row_count = dims[0].clone();
    for (stage, radix) in earlier_radices.iter().enumerate() {
        let rest = Dim::product(&radices[stage + 1..]);
        let tables = reshape(b, signal, vec![row_count.clone(), radix.clone(), rest.clone()])?;
        // A product from the left transforms the columns where they lie.
        let dft_matrix = b.waves(dtype, radix, [radix, radix])?;
        let columns = b.complex_product(tables, dft_matrix, &|table, matrix| b.matmul(matrix, table))?;
        let twiddles = b.waves(dtype, &(radix * &rest), [radix, &rest])?;
        signal = as_complex(multiply(b, as_complex(columns), twiddles)?);
        row_count = &row_count * radix;
    }
    let last_rows = reshape(b, signal, vec![row_count, last_radix.clone()])?;
    let [real, imaginary] = b.forward_by_matrix(last_rows, false)?;

    let digit_reversal: Vec<usize> = [0].into_iter().chain((1..=radices.len()).rev()).collect();
    let in_natural_order = |part| {
        let by_digits = b.reshape(part, [&dims[..1], radices].concat())?;
        b.reshape(b.transpose(by_digits, &digit_reversal)?, dims.clone())
    };
    Ok([in_natural_order(real)?, in_natural_order(imaginary)?])
}

/// Small factors whose product is a little more than `least`.
fn factors_of_at_least(least: &Dim) -> Vec<Dim> {
    if let Some(least) = least.known() {
        // Rounding up to five leading bits adds under 7%.
        let unit = 1 << least.max(1).ilog2().saturating_sub(4);
        return small_factors((least + unit - 1) / unit * unit).unwrap_or_default();
    }
    // After two factors of 16, the rest is best split at its square root. Sizes have no square root, but this stays
    // near enough to one for lengths up to millions.
    let rest = least.div_ceil(16 * 16).greatest(1);
    let third = rest.least(&rest / 48 + 4);
    let fourth = (&rest - 1) / &third + 1;
    vec![16.into(), 16.into(), third, fourth]
}

/// Transforms rows of any length.
///
/// Since `2nk = n² + k² - (k - n)²`, the transform is a convolution with the chirp `exp(πi·n²/length)`, between two
/// products with its conjugate. The convolution is done by transforms of a longer length that has small factors.
fn bluestein(b: &Builder, signal: Complex, length: &Dim) -> Result<Parts> {
    let (real, _) = signal;
    let dtype = b.dtype(real);
    let radices = factors_of_at_least(&(length * 2));
    let padded_length = Dim::product(&radices);
    let forward = |signal| cooley_tukey(b, signal, &radices);

    let weights = conjugate_chirp(b, dtype, b.iota(DType::I64, length.clone())?, length)?;
    let [real, imaginary] = multiply(b, signal, weights)?;
    let pad = |part| {
        let pads = vec![(Dim::ZERO, Dim::ZERO), (Dim::ZERO, &padded_length - length)];
        b.pad(part, pads, PadMode::Constant, None)
    };
    let signal_spectrum = forward((pad(real)?, Some(pad(imaginary)?)))?;
    let filter_spectrum = forward(chirp_filter(b, dtype, length, &padded_length)?)?;
    let product = multiply(b, as_complex(signal_spectrum), filter_spectrum)?;

    let [real, imaginary] = b.backward(as_complex(product), &forward)?;
    let unpad = |part| b.narrow(part, 1, 0, length);
    multiply(b, (unpad(real)?, Some(unpad(imaginary)?)), weights)
}

/// `exp(-πi·n²/length)` for each `n` in `positions`.
fn conjugate_chirp(b: &Builder, dtype: DType, positions: ValueId, length: &Dim) -> Result<Parts> {
    b.phases(dtype, b.square(positions)?, &(length * 2))
}

/// The chirp as one row of `padded_length`, divided by that length on behalf of the inverse transform.
fn chirp_filter(b: &Builder, dtype: DType, length: &Dim, padded_length: &Dim) -> Result<Complex> {
    let positions = b.unsqueeze(b.iota(DType::I64, padded_length.clone())?, &[0])?;
    let count = b.sizes(DType::I64, &[], vec![padded_length.clone()])?;
    // The convolution is circular, so the end of the filter stands for negative distances.
    let distances = b.min(positions, b.sub(count, positions)?)?;
    let [cosines, negated_sines] = conjugate_chirp(b, dtype, distances, length)?;
    let count = b.cast(count, dtype)?;
    Ok((b.div(cosines, count)?, Some(b.div(negated_sines, b.mul(count, -1.0)?)?)))
}
