//! Transposed convolution of bytes with strides, in the manner of `spread`: each input pixel is multiplied by all taps at
//! once, and the products are added where they land.

use crate::conv::Walk;
use crate::integer_finish::Finish;
use crate::integer_gemm::{Gemm, first_sums};
use crate::integer_lanes::{Instructions, SPARE_LANES};
use crate::integer_rows::Data;
use crate::integer_weights::{ByteWeights, Matrix};
use crate::{Geometry, View, WindowAxis};

/// About this many products wait in cache to be added.
const BLOCK_PRODUCTS: usize = 32 << 10;
/// A block has at least this many input pixels, however many products each gives.
const LEAST_PIXELS: usize = 48;

/// A row for each of the filter's `inputs` channels, which holds the output channels of every tap.
pub fn pack(instructions: Instructions, filter: Matrix, inputs: usize) -> ByteWeights {
    let outputs = filter.columns;
    let taps = filter.bytes.len() / (inputs * outputs);
    let strides = [outputs, inputs * outputs, 1].map(|stride| stride as isize).to_vec();
    let mut bytes = vec![0; filter.bytes.len()];
    View { shape: vec![inputs, taps, outputs], strides, offset: 0 }.read(filter.bytes, 0, &mut bytes);
    ByteWeights::in_panels(instructions, Matrix { bytes: &bytes, columns: taps * outputs, ..filter }, 1)
}

/// The sums of the whole result, with lanes to spare. `bias` is empty, or has an element for each channel.
pub fn sums(geometry: &Geometry, data: Data, filter: &ByteWeights, bias: &[i32]) -> Vec<i32> {
    let channels = geometry.out_channels;
    let mut sums = bias.repeat(geometry.pixels());
    sums.resize(geometry.pixels() * channels + SPARE_LANES, 0);
    // The convolution that this one transposes reads where this one writes.
    let axes = geometry.axes.map(|axis| WindowAxis { input: axis.output, output: axis.input, ..axis });
    let forward = Geometry { axes, in_channels: channels, transposed: false, ..*geometry };
    let mut walk = Walk::from(&forward, 0);
    let first_sums = &first_sums(&data, filter, &[]);
    let block_pixels = (BLOCK_PRODUCTS / filter.columns).max(LEAST_PIXELS);
    let mut products = vec![0; block_pixels * filter.columns];
    for bytes in data.bytes.chunks(block_pixels * filter.depth) {
        let pixels = bytes.len() / filter.depth;
        let finish = &Finish::to_sums(filter.instructions, products.as_mut_ptr());
        let gemm = Gemm { data: Data { bytes, ..data }, windows: None, weights: filter, first_sums, finish, before: 0 };
        // SAFETY: `products` has room for a whole block.
        unsafe { gemm.fill(pixels, &mut std::iter::once((0..pixels, &filter.panels[..])), &mut |_| {}) };
        for products in products.chunks(filter.columns).take(pixels) {
            let (taps, shift) = walk.next();
            for (tap, offset) in taps {
                let pairs = sums[offset + shift..][..channels].iter_mut().zip(&products[tap * channels..]);
                pairs.for_each(|(sum, &product)| *sum = sum.wrapping_add(product));
            }
        }
    }
    sums
}
