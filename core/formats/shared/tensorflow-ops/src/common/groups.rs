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
    let axes = strides.len();
    let filter = filter_by_phases(b, op, operands[1])?;
    let kernel = b.kernel_of(filter)?;
    let padding = Padding::Explicit(kernel.iter().map(|taps| (taps - 1, taps - 1)).collect());
    let window = Window { kernel, strides: vec![1; axes], padding, ..op.window.clone() };
    let blocks = b.emit(Conv { window, groups: op.groups, activation: Activation::None }, &[operands[0], filter])?;

    // From [batch, positions…, channels, phases…] to [batch, position, phase, position, phase…, channels].
    let channels = b.dims(operands[1]).remove(axes + 1);
    let mut dims = b.dims(blocks);
    dims[axes + 1] = channels;
    let phases: Vec<Dim> = strides.iter().copied().map(Dim::from).collect();
    let split = b.reshape(blocks, [dims.clone(), phases].concat())?;
    let interleaved = (1..=axes).flat_map(|axis| [axis, axes + 1 + axis]);
    let perm: Vec<usize> = [0].into_iter().chain(interleaved).chain([axes + 1]).collect();
    for (size, &stride) in dims[1..].iter_mut().zip(strides) {
        *size = &*size * stride;
    }
    let whole = b.reshape(b.transpose(split, &perm)?, dims)?;
    decompose::cropped_and_biased(b, op, whole, operands.get(2).copied())
}

/// The filter as `[taps…, inputs, outputs * phases]`, with the taps reversed.
fn filter_by_phases(b: &Builder, op: &ConvTranspose, filter: ValueId) -> Result<ValueId> {
    let axes = op.window.kernel.len();
    let mut pads = vec![(Dim::ZERO, Dim::ZERO); axes + 2];
    let mut taps = Vec::new();
    let mut taps_and_phases = Vec::new();
    for (axis, (&size, &stride)) in op.window.kernel.iter().zip(&op.window.strides).enumerate() {
        let count = Dim::from(size).div_ceil(stride);
        pads[axis].1 = &count * stride - size;
        taps_and_phases.extend([count.clone(), stride.into()]);
        taps.push(count);
    }
    let channels = b.dims(filter).split_off(axes);
    let split =
        b.reshape(b.pad(filter, pads, PadMode::Constant, None)?, [taps_and_phases, channels.clone()].concat())?;
    let tap_axes: Vec<usize> = (0..axes).map(|axis| 2 * axis).collect();
    let phase_axes: Vec<usize> = tap_axes.iter().map(|axis| axis + 1).collect();
    let perm = [&tap_axes[..], &[2 * axes, 2 * axes + 1], &phase_axes].concat();
    let outputs = op.window.strides.iter().fold(channels[1].clone(), |outputs, &stride| outputs * stride);
    b.reshape(b.transpose(b.reverse(split, &tap_axes)?, &perm)?, [taps, vec![channels[0].clone(), outputs]].concat())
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
    let flat = Conv { window, groups: op.groups, activation: Activation::None };
    let image_dims = [&[&result[0] * &result[1]], &b.dims(operands[0])[2..]].concat();
    let plane = |tap: i64| {
        let start = (tap * volume.dilations[0]).into();
        let planes =
            b.slice(operands[0], [(1, SliceAxis { start, size: result[1].clone(), step: volume.strides[0] })])?;
        let filter = b.squeeze(b.narrow(operands[1], 0, tap, 1)?, &[0])?;
        b.emit(flat.clone(), &[b.reshape(planes, image_dims.clone())?, filter])
    };
    let mut terms = (0..volume.kernel[0]).map(plane).collect::<Result<Vec<_>>>()?;
    terms.extend(operands.get(2));
    let sum = b.combine(Binary::Add, &terms)?;
    b.reshape(op.activation.unary().map_or(Ok(sum), |activation| b.unary(activation, sum))?, result.to_vec())
}
