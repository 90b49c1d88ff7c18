//! LiteRT's bilinear resize of `int8` images, which holds each position in 1,024ths of a pixel.

use tensorlathe_ir::prim::Coordinates;
use tensorlathe_ir::{Result, Tensor};

use crate::threads::each_part;

const PIXEL: i64 = 1 << 10;

/// The two input positions that an output position reads, each with its weight in 1,024ths.
type Taps = [(usize, i32); 2];

fn taps_along(input: usize, output: usize, coordinates: Coordinates) -> Vec<Taps> {
    let shortened_by = i64::from(coordinates == Coordinates::AlignCorners && output > 1);
    let intervals = output as i64 - shortened_by;
    let step = (PIXEL * (input as i64 - shortened_by) + intervals / 2) / intervals;
    let start = if coordinates == Coordinates::HalfPixel { step / 2 - PIXEL / 2 } else { 0 };
    let taps = |position: i64| {
        let place = (start + position * step).clamp(0, PIXEL * (input as i64 - 1));
        let fraction = (place % PIXEL) as i32;
        [((place / PIXEL) as usize, PIXEL as i32 - fraction), (((place + PIXEL - 1) / PIXEL) as usize, fraction)]
    };
    (0..output as i64).map(taps).collect()
}

pub fn resize(x: &Tensor, coordinates: Coordinates, shape: &[usize]) -> Result<Tensor> {
    let [_, height, width, channels] = *x.shape() else { bail!("cannot resize {}", x.ty()) };
    ensure!(x.count() > 0, "cannot resize an empty image");
    let rows = taps_along(height, shape[1], coordinates);
    let columns = taps_along(width, shape[2], coordinates);
    let input = x.words::<i8>();
    let mut out = vec![0i8; shape.iter().product()];
    each_part(&mut out, columns.len() * channels, 16, |first, out| {
        let mut mixed = vec![0; width * channels];
        for (line, out) in (first..).zip(out.chunks_mut(columns.len() * channels)) {
            let image = &input[line / rows.len() * height * mixed.len()..];
            let [(upper, upper_weight), (lower, lower_weight)] = rows[line % rows.len()];
            let lines = image[upper * mixed.len()..].iter().zip(&image[lower * mixed.len()..]);
            for (mixed, (&upper, &lower)) in mixed.iter_mut().zip(lines) {
                *mixed = i32::from(upper) * upper_weight + i32::from(lower) * lower_weight;
            }
            for (&[(left, left_weight), (right, right_weight)], out) in columns.iter().zip(out.chunks_mut(channels)) {
                for (out, (left, right)) in
                    out.iter_mut().zip(mixed[left * channels..].iter().zip(&mixed[right * channels..]))
                {
                    let sum = left * left_weight + right * right_weight;
                    // Halves go away from zero.
                    *out = ((sum + (1 << 19) - i32::from(sum < 0)) >> 20) as i8;
                }
            }
        }
    });
    Tensor::new(shape, out)
}
