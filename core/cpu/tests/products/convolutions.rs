//! Convolutions by each kernel: the matrix kernel, Winograd's, and the depthwise one.

use fastrand::Rng;
use tensorlathe_ir::prim::{Conv, Layout, Padding, Prim, Window};
use tensorlathe_ir::{Constant, DType, Tensor};

use crate::steps::{Case, random, random_activation, result_shape};

/// Convolves `x` with random padding, and compares the result with the definition's.
fn check(rng: &mut Rng, x: &Tensor, filter: &Constant, stride: usize, dilation: usize) {
    let &[_, height, width, channels] = x.shape() else { unreachable!() };
    let &[filter_height, filter_width, inputs, outputs] = filter.shape() else { unreachable!() };
    let groups = channels / inputs;
    let pads = [(); 2].map(|()| (rng.i64(0..3), rng.i64(0..3)));
    let window = Window {
        layout: Layout::ChannelsLast,
        kernel: vec![filter_height as i64, filter_width as i64],
        strides: vec![stride as i64; 2],
        dilations: vec![dilation as i64; 2],
        padding: Padding::Explicit(pads.to_vec()),
    };
    let activation = random_activation(rng);
    let op = &Prim::from(Conv { window, groups: groups as i64, activation });
    let shape = result_shape(op, x, filter);
    let image = x.to_floats();
    let weights = filter.tensor().unwrap().to_floats();
    let mut sums = vec![0.0; shape.iter().product()];
    for (pixel, sums) in sums.chunks_mut(outputs).enumerate() {
        for (tap, weights) in weights.chunks(inputs * outputs).enumerate() {
            let row =
                (pixel / shape[2] % shape[1] * stride + tap / filter_width * dilation).wrapping_sub(pads[0].0 as _);
            let column = (pixel % shape[2] * stride + tap % filter_width * dilation).wrapping_sub(pads[1].0 as _);
            if row >= height || column >= width {
                continue;
            }
            let read = &image[((pixel / shape[2] / shape[1] * height + row) * width + column) * channels..];
            for (output, sum) in sums.iter_mut().enumerate() {
                let read = &read[output / (outputs / groups) * inputs..][..inputs];
                *sum += read.iter().zip(weights[output..].iter().step_by(outputs)).map(|(x, w)| x * w).sum::<f64>();
            }
        }
    }
    Case { op, activation, x, weights: filter, sums: &sums }.check(rng);
}

#[test]
fn dense_and_grouped() {
    let rng = &mut Rng::with_seed(1);
    for _ in 0..60 {
        let groups = [1, 1, 2, 3][rng.usize(..4)];
        let inputs = [rng.usize(1..6), rng.usize(6..40), rng.usize(120..300)][rng.usize(..3)];
        let filter = [rng.usize(1..4), rng.usize(1..4), inputs, groups * rng.usize(1..80 / groups)];
        let image = [rng.usize(1..3), rng.usize(5..10), rng.usize(5..12), groups * inputs];
        let x = random(rng, &image);
        let filter = random(rng, &filter).into();
        let [stride, dilation] = [(); 2].map(|()| rng.usize(1..3));
        check(rng, &x, &filter, stride, dilation);
    }
}

#[test]
fn with_16_bit_filters() {
    let rng = &mut Rng::with_seed(2);
    for (dtype, side, inputs) in
        [(DType::F16, 1, 1100), (DType::BF16, 2, 300), (DType::F16, 3, 130), (DType::BF16, 3, 130)]
    {
        let x = random(rng, &[1, 6, 7, inputs]);
        let filter = crate::encoded::stored_in(dtype, &random(rng, &[side, side, inputs, 67]));
        check(rng, &x, &filter, if dtype == DType::F16 { 2 } else { 1 }, 1);
    }
}

#[test]
fn depthwise() {
    let rng = &mut Rng::with_seed(3);
    for _ in 0..150 {
        let channels = rng.usize(2..70);
        let side = [3, 3, 3, 5, 2][rng.usize(..5)];
        let dilation = if side < 5 && rng.usize(..5) == 0 { 2 } else { 1 };
        let least = (side - 1) * dilation + 1;
        let image = [rng.usize(1..3), rng.usize(least..12), rng.usize(least..30), channels];
        let x = random(rng, &image);
        let filter = random(rng, &[side, side, 1, channels]).into();
        let stride = [1, 1, 2, 2, 3][rng.usize(..5)];
        check(rng, &x, &filter, stride, dilation);
    }
}

/// The smallest images get tiles of 2 by 2, and the larger ones of 4 by 4.
#[test]
fn winograd() {
    let rng = &mut Rng::with_seed(4);
    for side in [3, 4, 4, 5, 6, 7, 8, 9, 11, 14, 19, 26, 37] {
        let inputs = rng.usize(24..if side < 9 { 600 } else { 100 });
        let image = [rng.usize(1..3), side, side + rng.usize(..3), inputs];
        let filter = [3, 3, inputs, rng.usize(24..100)];
        let x = random(rng, &image);
        let filter = random(rng, &filter).into();
        check(rng, &x, &filter, 1, 1);
    }
}

#[test]
fn winograd_keeps_an_infinity_or_a_nan_within_its_window() {
    let rng = &mut Rng::with_seed(5);
    for odd_one in [f32::INFINITY, f32::NEG_INFINITY, f32::NAN, 1e38] {
        let shape = [1, 20, 20, 48];
        let mut image = random(rng, &shape).words::<f32>().to_vec();
        image[rng.usize(..20 * 20 * 48)] = odd_one;
        let filter = random(rng, &[3, 3, 48, 48]).into();
        check(rng, &Tensor::new(&shape, image).unwrap(), &filter, 1, 1);
    }
}
