//! Poolings, means and sums of bytes.

use tensorlathe_ir::prim::{Arithmetic, ByteRange, IntegerAverage, Pooling, Prim, Reduction};
use tensorlathe_ir::{Result, Tensor};

use crate::conv::{Walk, geometry};
use crate::integer_finish::{nearest_even, sign_bit};
use crate::litert::Multiplier;
use crate::reduction_stages;
use crate::threads::each_part;

/// Fills each pixel of a pooling's result.
fn each_window(op: &Prim, x: &Tensor, shape: &[usize], fill: &Fill) -> Result<Vec<u8>> {
    let geometry = geometry(op, x, shape)?;
    let channels = geometry.out_channels;
    let input = x.bytes();
    let mut out = vec![0; geometry.pixels() * channels];
    each_part(&mut out, channels, geometry.taps().saturating_mul(2), |first, out| {
        let mut walk = Walk::from(&geometry, first);
        let mut window = Vec::new();
        let mut sums = Vec::new();
        for (pixel, out) in (first..).zip(out.chunks_exact_mut(channels)) {
            let (taps, shift) = walk.next();
            window.clear();
            window.extend(taps.iter().map(|(_, offset)| &input[offset + shift..][..channels]));
            let counts_padding = matches!(op, Prim::Pool(pool) if pool.kind == Pooling::AverageWithPadding);
            let count =
                if counts_padding { geometry.pooled_count(pixel, Pooling::AverageWithPadding) } else { taps.len() };
            fill(&window, count, &mut sums, out);
        }
    });
    Ok(out)
}

/// Fills a pixel from those under its window. It also gets what an average divides by, and a vector to work in.
type Fill<'a> = dyn Fn(&[&[u8]], usize, &mut Vec<i32>, &mut [u8]) + Sync + 'a;

pub fn max_pool(op: &Prim, x: &Tensor, shape: &[usize]) -> Result<Tensor> {
    let flip = sign_bit(x.dtype());
    let out = each_window(op, x, shape, &|window, _, _, out| {
        out.fill(flip);
        for pixel in window {
            out.iter_mut().zip(*pixel).for_each(|(most, byte)| *most = (*most ^ flip).max(byte ^ flip) ^ flip);
        }
    })?;
    Tensor::from_words(x.dtype(), shape, out)
}

pub fn average(average: &IntegerAverage, x: &Tensor, shape: &[usize]) -> Result<Tensor> {
    let flip = sign_bit(x.dtype());
    let zero_point = average.input_zero_point + i32::from(flip);
    let steps = move |byte: &u8| i32::from(byte ^ flip).wrapping_sub(zero_point);
    let out = match &average.op {
        Prim::Reduce(reduce) => {
            let mut out = vec![0; shape.iter().product()];
            let mut sums: Vec<i32> = x.bytes().iter().map(steps).collect();
            for [_, length, inner] in reduction_stages(x.shape(), &reduce.axes) {
                sums = summed(&sums, length, inner);
            }
            sums.resize(out.len(), 0);
            let count = if reduce.kind == Reduction::Mean { x.count() / out.len() } else { 1 };
            divide(average, &sums, count, &mut out);
            out
        }
        op => each_window(op, x, shape, &|window, count, sums, out| {
            sums.clear();
            sums.resize(out.len(), 0);
            for pixel in window {
                sums.iter_mut().zip(*pixel).for_each(|(sum, byte)| *sum = sum.wrapping_add(steps(byte)));
            }
            divide(average, sums, count, out);
        })?,
    };
    Tensor::from_words(average.output.dtype, shape, out)
}

/// Sums `[outer, length, inner]` along its middle axis.
fn summed(terms: &[i32], length: usize, inner: usize) -> Vec<i32> {
    if terms.is_empty() {
        return vec![];
    }
    if inner == 1 {
        return terms.chunks(length).map(|run| run.iter().copied().fold(0, i32::wrapping_add)).collect();
    }
    let mut sums = vec![0i32; terms.len() / length];
    for (block, sums) in terms.chunks(length * inner).zip(sums.chunks_mut(inner)) {
        for row in block.chunks(inner) {
            sums.iter_mut().zip(row).for_each(|(sum, &term)| *sum = sum.wrapping_add(term));
        }
    }
    sums
}

/// Makes bytes of sums of steps, which are divided by `count`.
fn divide(average: &IntegerAverage, sums: &[i32], count: usize, out: &mut [u8]) {
    let IntegerAverage { op, input_scale, output_scale, arithmetic, .. } = average;
    let ByteRange { zero_point, low, high, .. } = average.output;
    let byte = move |integer: i32| integer.max(low).min(high) as u8;
    let count = count.max(1);
    let pairs = out.iter_mut().zip(sums);
    match (arithmetic, op) {
        (Arithmetic::Float | Arithmetic::FloatAway | Arithmetic::FloatRatio, _) => {
            let multiplier = input_scale.0 / (output_scale.0 * count as f32);
            pairs.for_each(|(out, &sum)| *out = byte(nearest_even(sum as f32 * multiplier).wrapping_add(zero_point)));
        }
        // LiteRT's pooling keeps the scale, and rounds halves away from the integer 0, not from the zero point.
        (Arithmetic::FixedPoint, Prim::Pool(_)) => {
            let count = count as f64;
            for (out, &sum) in pairs {
                let mean = f64::from(sum) / count + f64::from(zero_point);
                *out = byte((mean + 0.5f64.copysign(mean)) as i32);
            }
        }
        (Arithmetic::FixedPoint, _) => {
            let multiplier = Multiplier::of(f64::from(input_scale.0) / f64::from(output_scale.0)).over(count);
            pairs.for_each(|(out, &sum)| *out = byte(multiplier.apply(sum).saturating_add(zero_point)));
        }
    }
}
