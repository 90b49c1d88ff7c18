//! The grouped convolutions that TensorFlow and TFLite lack, as grouped 2D ones. An op for each group would not do:
//! a depthwise layer has a group for each of its hundreds of channels.

use tensorlathe_builder::Builder;
use tensorlathe_ir::prim::{Activation, Binary, Conv, ConvTranspose, PadMode, Padding, SliceAxis, Window};
use tensorlathe_ir::{Dim, Result, ValueId};
use tensorlathe_passes::decompose;

/// A transposed convolution without dilation, as a plain one that gives a block of result pixels for each position.
///
/// Along an axis, result `i * stride + phase` is the sum over `j` of `x[i - j] * filter[j * stride + phase]`.
pub fn transposed_by_phases(b: &Builder, op: &ConvTranspose, operands: &[ValueId]) -> Result<ValueId> {
    let strides = &op.window.strides;
    let spatial_rank = strides.len();
    let filter = filter_by_phases(b, op, operands[1])?;
    let kernel = b.kernel_of(filter)?;
    let padding = Padding::Explicit(kernel.iter().map(|taps| (taps - 1, taps - 1)).collect());
    let window = Window { kernel, strides: vec![1; spatial_rank], padding, ..op.window.clone() };
    let blocks = b.emit(Conv { window, groups: op.groups, activation: Activation::None }, &[operands[0], filter])?;

    // From [batch, positions…, channels, phases…] to [batch, position, phase, position, phase…, channels].
    let channels = b.dims(operands[1]).remove(spatial_rank + 1);
    let mut dims = b.dims(blocks);
    dims[spatial_rank + 1] = channels;
    let phases: Vec<Dim> = strides.iter().copied().map(Dim::from).collect();
    let split = b.reshape(blocks, [dims.clone(), phases].concat())?;
    let interleaved = (1..=spatial_rank).flat_map(|axis| [axis, spatial_rank + 1 + axis]);
    let permutation: Vec<usize> = [0].into_iter().chain(interleaved).chain([spatial_rank + 1]).collect();
    for (size, &stride) in dims[1..].iter_mut().zip(strides) {
        *size = &*size * stride;
    }
    let uncropped = b.reshape(b.transpose(split, &permutation)?, dims)?;
    decompose::cropped_and_biased(b, op, uncropped, operands.get(2).copied())
}

/// The filter as `[taps…, inputs, outputs * phases]`, with the taps reversed.
fn filter_by_phases(b: &Builder, op: &ConvTranspose, filter: ValueId) -> Result<ValueId> {
    let spatial_rank = op.window.kernel.len();
    // Each axis is padded to a multiple of its stride, and then split into taps and phases.
    let mut pads = vec![(Dim::ZERO, Dim::ZERO); spatial_rank + 2];
    let mut taps = Vec::new();
    let mut taps_and_phases = Vec::new();
    for (axis, (&size, &stride)) in op.window.kernel.iter().zip(&op.window.strides).enumerate() {
        let tap_count = Dim::from(size).div_ceil(stride);
        pads[axis] = (Dim::ZERO, &tap_count * stride - size);
        taps_and_phases.extend([tap_count.clone(), stride.into()]);
        taps.push(tap_count);
    }
    let channels = b.dims(filter).split_off(spatial_rank);
    let padded = b.pad(filter, pads, PadMode::Constant, None)?;
    let split = b.reshape(padded, [taps_and_phases, channels.clone()].concat())?;

    let tap_axes: Vec<usize> = (0..spatial_rank).map(|axis| 2 * axis).collect();
    let phase_axes: Vec<usize> = tap_axes.iter().map(|axis| axis + 1).collect();
    let permutation = [&tap_axes[..], &[2 * spatial_rank, 2 * spatial_rank + 1], &phase_axes].concat();
    let outputs = op.window.strides.iter().fold(channels[1].clone(), |outputs, &stride| outputs * stride);
    let reordered = b.transpose(b.reverse(split, &tap_axes)?, &permutation)?;
    b.reshape(reordered, [taps, vec![channels[0].clone(), outputs]].concat())
}

/// A 3D convolution without padding, as the sum of a 2D one for each plane of its filter. `result` is its shape.
pub fn volume_by_planes(b: &Builder, op: &Conv, operands: &[ValueId], result: &[Dim]) -> Result<ValueId> {
    let volume = &op.window;
    let window = Window {
        layout: volume.layout,
        kernel: volume.kernel[1..].to_vec(),
        strides: volume.strides[1..].to_vec(),
        dilations: volume.dilations[1..].to_vec(),
        padding: Padding::Explicit(vec![(0, 0); 2]),
    };
    let planar_conv = Conv { window, groups: op.groups, activation: Activation::None };
    // The planes of the result join the batch.
    let image_dims = [&[&result[0] * &result[1]], &b.dims(operands[0])[2..]].concat();
    let convolve_plane = |tap: i64| {
        let start = (tap * volume.dilations[0]).into();
        let planes =
            b.slice(operands[0], [(1, SliceAxis { start, size: result[1].clone(), step: volume.strides[0] })])?;
        let filter = b.squeeze(b.narrow(operands[1], 0, tap, 1)?, &[0])?;
        b.emit(planar_conv.clone(), &[b.reshape(planes, image_dims.clone())?, filter])
    };
    let mut terms = (0..volume.kernel[0]).map(convolve_plane).collect::<Result<Vec<_>>>()?;
    let bias = operands.get(2);
    terms.extend(bias);
    let mut sum = b.combine(Binary::Add, &terms)?;
    if let Some(activation) = op.activation.unary() {
        sum = b.unary(activation, sum)?;
    }
    b.reshape(sum, result.to_vec())
}
