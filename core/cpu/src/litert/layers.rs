//! LiteRT's L2 normalisation, product along axes, and bilinear resize of `uint8` images.

use tensorlathe_ir::prim::{ByteRange, Coordinates, IntegerAverage};
use tensorlathe_ir::{DType, Result, Tensor};

use super::fixed_point::{Multiplier, inverse_root};

/// Each byte's distance from the zero point.
fn steps_of(x: &Tensor, zero_point: i32) -> Vec<i32> {
    let is_signed = x.dtype() == DType::I8;
    let integer = |byte: u8| if is_signed { i32::from(byte.cast_signed()) } else { byte.into() };
    x.bytes().iter().map(|&byte| integer(byte) - zero_point).collect()
}

/// Scales each row to a length of 128, around the middle of the type's range.
pub fn l2_normalize(x: &Tensor, zero_point: i32) -> Result<Tensor> {
    let length = x.shape().last().copied().unwrap_or(1);
    let mut out = Vec::with_capacity(x.count());
    for row in steps_of(x, zero_point).chunks(length) {
        let inverse = inverse_root(row.iter().fold(0, |sum: i32, step| sum.saturating_add(step * step)));
        // The two kernels bring in the factor of 128 at different points, which shows in their rounding.
        if x.dtype() == DType::I8 {
            out.extend(row.iter().map(|&step| inverse.doubled(7).apply(step).clamp(-128, 127) as u8));
        } else {
            out.extend(row.iter().map(|&step| (inverse.apply(128 * step) + 128).clamp(0, 255) as u8));
        }
    }
    Tensor::from_words(x.dtype(), x.shape(), out)
}

/// The product along the axes that have a length of 1 in `shape`. Each factor brings its share of the change of scale.
pub fn reduce_prod(product: &IntegerAverage, x: &Tensor, shape: &[usize]) -> Result<Tensor> {
    let ByteRange { dtype, zero_point, low, high } = product.output;
    let count: usize = shape.iter().product();
    let output_scale = f64::from(product.output_scale.0);
    let root = libm::pow(output_scale, 1.0 / (x.count() / count).max(1) as f64);
    let share = Multiplier::of(f64::from(product.input_scale.0) / root);

    let mut products: Vec<Option<i32>> = vec![None; count];
    for (position, step) in steps_of(x, product.input_zero_point).into_iter().enumerate() {
        let so_far = &mut products[reduced_position(position, x.shape(), shape)];
        *so_far = Some(so_far.map_or(step, |so_far| share.apply_to_wide(i64::from(so_far) * i64::from(step))));
    }
    let steps_of_one = output_scale.recip().round() as i32;
    let byte = |so_far: Option<i32>| {
        let steps = so_far.map_or(steps_of_one, |so_far| share.apply_to_wide(so_far.into()));
        steps.saturating_add(zero_point).clamp(low, high) as u8
    };
    Tensor::from_words(dtype, shape, products.into_iter().map(byte).collect::<Vec<u8>>())
}

/// Where in a reduction's result, which has the shape `to`, the element at `position` of a tensor of shape `from` goes.
fn reduced_position(mut position: usize, from: &[usize], to: &[usize]) -> usize {
    let mut reduced = 0;
    let mut stride = 1;
    for (&length, &kept_length) in from.iter().zip(to).rev() {
        reduced += position % length % kept_length * stride;
        position /= length;
        stride *= kept_length;
    }
    reduced
}

/// For each output position, the two input positions that it reads, each with its weight.
fn taps_along(input: usize, output: usize, coordinates: Coordinates) -> Vec<[(usize, f32); 2]> {
    let shortened_by = usize::from(coordinates == Coordinates::AlignCorners && output > 1);
    let step = (input - shortened_by) as f32 / (output - shortened_by) as f32;
    let centre = if coordinates == Coordinates::HalfPixel { 0.5 } else { 0.0 };
    let taps = |position: usize| {
        let place = (position as f32 + centre) * step - centre;
        let [before, after] = [place.floor(), place.ceil()].map(|tap| (tap as usize).min(input - 1));
        let fraction = place - before as f32;
        [(before, 1.0 - fraction), (after, fraction)]
    };
    (0..output).map(taps).collect()
}

/// Unlike that of `int8` images, this resize is computed in `float32`. Halves go up.
pub fn resize_unsigned(x: &Tensor, coordinates: Coordinates, shape: &[usize]) -> Result<Tensor> {
    let [_, height, width, channels] = *x.shape() else { bail!("cannot resize {}", x.ty()) };
    ensure!(x.count() > 0, "cannot resize an empty image");
    let rows = taps_along(height, shape[1], coordinates);
    let columns = taps_along(width, shape[2], coordinates);
    let mut out = Vec::with_capacity(shape.iter().product());
    let mut sums = vec![0.0_f32; channels];
    for image in x.bytes().chunks(height * width * channels) {
        for (row_taps, column_taps) in rows.iter().flat_map(|row| columns.iter().map(move |column| (row, column))) {
            sums.fill(0.0);
            for &(column, column_weight) in column_taps {
                for &(row, row_weight) in row_taps {
                    let pixel = &image[(row * width + column) * channels..];
                    for (sum, &byte) in sums.iter_mut().zip(pixel) {
                        *sum += f32::from(byte) * row_weight * column_weight;
                    }
                }
            }
            out.extend(sums.iter().map(|sum| (sum + 0.5) as u8));
        }
    }
    Tensor::new(shape, out)
}
