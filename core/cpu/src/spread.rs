//! Transposed convolution with strides. Most taps of an output pixel fall between input pixels, so the work goes the
//! other way: each input pixel is multiplied by all taps at once, and the products are added where they land.

use tensorlathe_ir::prim::Prim;

use crate::conv::Walk;
use crate::linear::multiply;
use crate::packed::Packed;
use crate::program::Epilogue;
use crate::{Geometry, View, WindowAxis};

/// About this many products wait in cache to be added.
const BLOCK_PRODUCTS: usize = 32 << 10;
/// A block has at least this many input pixels, however many products each gives.
const LEAST_PIXELS: usize = 48;

/// Whether this kernel is the one for `op`.
pub fn suits(op: &Prim) -> bool {
    matches!(op, Prim::ConvTranspose(conv) if conv.groups == 1 && conv.window.strides.iter().any(|&stride| stride > 1))
}

/// A row for each input channel, which holds the output channels of every tap.
pub fn pack(data: &[f32], filter: &View) -> Packed {
    let mut by_input = filter.clone();
    let input_axis = filter.shape.len() - 2;
    by_input.shape[..=input_axis].rotate_right(1);
    by_input.strides[..=input_axis].rotate_right(1);
    let mut matrix = vec![0.0; by_input.count()];
    by_input.read(data, 0, &mut matrix);
    Packed::new(&matrix, &View::dense(&[by_input.shape[0], by_input.shape[1..].iter().product()]), 1)
}

/// Runs the transposed convolution, with a filter that [`pack`] has laid out.
pub fn spread(
    geometry: &Geometry,
    input: &[f32],
    filter: &Packed,
    bias: Option<&[f32]>,
    epilogue: Option<&Epilogue>,
) -> Vec<f32> {
    let channels = geometry.out_channels;
    let pixels = geometry.pixels();
    let mut out = bias.map_or_else(|| vec![0.0; pixels * channels], |bias| bias.repeat(pixels));
    // The convolution that this one transposes reads where this one writes.
    let axes = geometry.axes.map(|axis| WindowAxis { input: axis.output, output: axis.input, ..axis });
    let forward = Geometry { axes, in_channels: channels, transposed: false, ..*geometry };
    let mut walk = Walk::from(&forward, 0);
    let mut products = vec![];
    let block = (BLOCK_PRODUCTS / filter.columns).max(LEAST_PIXELS) * filter.depth;
    for rows in input.chunks(block.max(1)) {
        products.clear();
        multiply(rows, rows.len() / filter.depth, filter, &mut products);
        for products in products.chunks(filter.columns) {
            let (taps, shift) = walk.next();
            for (tap, offset) in taps {
                let sums = out[offset + shift..][..channels].iter_mut();
                sums.zip(&products[tap * channels..]).for_each(|(sum, product)| *sum += product);
            }
        }
    }
    if let Some(epilogue) = epilogue {
        epilogue.apply_to_all(0, &mut out);
    }
    out
}
