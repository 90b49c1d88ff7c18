//! Lowers Keras's convolutions, and its locally connected layers.

use tensorlathe_format::lower::{Cx, Rule};
use tensorlathe_ir::prim::{Activation, Conv, Layout, Padding, Window};
use tensorlathe_ir::{Dim, Result, ValueId};
use tensorlathe_tensorflow_ops::common::tensors::conv_transpose;

use crate::lower_activations::{activate, add_bias_and_activate};
use crate::lower_images::{each_axis, window};
use crate::operands::{float_input, has_bias, ignore, kernel_and_bias, weights};

pub const RULES: &[(&str, Rule)] = &[
    ("Conv1D Conv2D Conv3D", |c| {
        let (kernel, bias) = kernel_and_bias(c)?;
        activate(c, "activation", convolve(c, float_input(c)?, window(c, c.kernel_of(kernel)?)?, kernel, bias)?)
    }),
    ("DepthwiseConv1D DepthwiseConv2D", |c| {
        let (kernel, bias) = kernel_and_bias(c)?;
        activate(c, "activation", depthwise(c, kernel, bias)?)
    }),
    ("SeparableConv1D SeparableConv2D", separable),
    ("Conv1DTranspose Conv2DTranspose Conv3DTranspose", transposed),
    ("LocallyConnected1D LocallyConnected2D", locally_connected),
];

/// The count of groups follows from the kernel's shape.
pub fn convolve(c: &Cx, x: ValueId, window: Window, kernel: ValueId, bias: Option<ValueId>) -> Result<ValueId> {
    let ty = c.ty(x);
    let (_, _, channels) = window.layout.split(&ty)?;
    let groups = c.groups_of(channels, kernel);
    ignore(c, &["groups"]);
    let mut operands = vec![x, kernel];
    operands.extend(bias);
    c.emit(Conv { window, groups, activation: Activation::None }, &operands)
}

/// A window in the layer's layout that has no stride and no dilation, and keeps the input's size.
pub fn size_keeping_window(c: &Cx, kernel: Vec<i64>) -> Result<Window> {
    let ones = vec![1; kernel.len()];
    Ok(Window { strides: ones.clone(), dilations: ones, padding: Padding::Same, ..window(c, kernel)? })
}

/// A depthwise kernel ends in the channels and their multiplier, which together are a grouped convolution's outputs.
fn depthwise(c: &Cx, kernel: ValueId, bias: Option<ValueId>) -> Result<ValueId> {
    let window = window(c, c.kernel_of(kernel)?)?;
    let dims = c.dims(kernel);
    let (taps, channels) = dims.split_at(window.kernel.len());
    let x = float_input(c)?;
    let grouped_kernel = c.reshape(kernel, [taps, &[Dim::ONE, Dim::product(channels)]].concat())?;
    convolve(c, x, window, grouped_kernel, bias)
}

fn separable(c: &Cx) -> Result<ValueId> {
    let weights = weights(c, 2 + usize::from(has_bias(c)?))?;
    let depthwise_kernel = weights[0];
    let pointwise_kernel = weights[1];
    let bias = weights.get(2).copied();
    let pointwise_window = size_keeping_window(c, vec![1; c.rank(pointwise_kernel).saturating_sub(2)])?;
    let filtered = depthwise(c, depthwise_kernel, None)?;
    activate(c, "activation", convolve(c, filtered, pointwise_window, pointwise_kernel, bias)?)
}

fn transposed(c: &Cx) -> Result<ValueId> {
    let (kernel, bias) = kernel_and_bias(c)?;
    let ty = c.ty(c.x()?);
    let window = window(c, c.kernel_of(kernel)?)?;
    let output_padding = each_axis(c, "output_padding", &[])?;
    let (_, space, _) = window.layout.split(&ty)?;
    window.validate(space.len())?;

    let is_same = window.padding == Padding::Same;
    let mut output_space = Vec::new();
    for (axis, length) in space.iter().enumerate() {
        let stride = window.strides[axis];
        let extent = window.extent(axis);
        output_space.push(match output_padding.get(axis) {
            Some(&extra) => (length - 1) * stride + extra + if is_same { extent % 2 } else { extent },
            None => length * stride + if is_same { 0 } else { (extent - stride).max(0) },
        });
    }
    // Keras puts this kernel's output channels before its input channels.
    let filter = c.move_axis(kernel, space.len(), space.len() + 1)?;
    ignore(c, &["groups"]);
    let op = conv_transpose(window, output_space)?;
    let mut operands = vec![float_input(c)?, filter];
    operands.extend(bias);
    activate(c, "activation", c.emit(op, &operands)?)
}

/// A convolution with a kernel for each position.
fn locally_connected(c: &Cx) -> Result<ValueId> {
    let (kernel, bias) = kernel_and_bias(c)?;
    let window = window(c, each_axis(c, "kernel_size", &[1])?)?;
    if window.padding != window.no_padding() {
        unsupported!("padding is not supported");
    }
    let is_channels_first = window.layout == Layout::ChannelsFirst;
    let x = float_input(c)?;
    let ty = c.ty(x);
    let (batch, space, channels) = window.layout.split(&ty)?;
    window.validate(space.len())?;
    let result_space = window.positions(space, false)?;
    let positions = Dim::product(&result_space);
    let filters = Dim::from(c.required_int("filters")?);
    let indices = c.window_indices(&window, space, false)?;
    let taps = c.dims(indices).remove(space.len());
    let indices = c.reshape(indices, vec![positions.clone(), taps.clone()])?;

    // Each way of storing the kernel is brought to the axes of positions, taps, channels and filters.
    let transposed = |kernel: ValueId, dims: [&Dim; 4], permutation: [usize; 4]| {
        c.transpose(c.reshape(kernel, dims.map(Dim::clone).into())?, &permutation)
    };
    let pixels = Dim::product(space);
    let kernel = match (c.int("implementation", 1)?, is_channels_first) {
        (1, false) => kernel,
        (1, true) => transposed(kernel, [&positions, channels, &taps, &filters], [0, 2, 1, 3])?,
        (2, _) => {
            // It holds a weight for every pixel at every position.
            let full = if is_channels_first {
                transposed(kernel, [channels, &pixels, &filters, &positions], [3, 1, 0, 2])?
            } else {
                transposed(kernel, [&pixels, channels, &positions, &filters], [2, 0, 1, 3])?
            };
            c.gather(full, indices, 1, 1)?
        }
        (3, false) => transposed(kernel, [&positions, &filters, &taps, channels], [0, 2, 3, 1])?,
        (3, true) => transposed(kernel, [&filters, &positions, channels, &taps], [1, 3, 2, 0])?,
        (other, _) => bail!("there is no implementation {other}"),
    };

    // Each position's patch of pixels is multiplied by its kernel, in one product that is batched over the positions.
    let x = if is_channels_first { c.move_axis(x, 1, space.len() + 1)? } else { x };
    let patches = c.gather(c.reshape(x, vec![batch.clone(), pixels.clone(), channels.clone()])?, indices, 1, 0)?;
    let depth = &taps * channels;
    let patches = c.reshape(patches, vec![batch.clone(), positions.clone(), depth.clone()])?;
    let sums = c.matmul(c.move_axis(patches, 0, 1)?, c.reshape(kernel, vec![positions, depth, filters.clone()])?)?;
    let sums = c.transpose(sums, if is_channels_first { &[1, 2, 0] } else { &[1, 0, 2] })?;
    let dims = window.layout.join(batch.clone(), result_space, filters);
    // With channels first, Keras reshapes the bias where a transpose would be expected.
    let bias = bias.map(|bias| c.reshape(bias, dims[1..].to_vec())).transpose()?;
    add_bias_and_activate(c, c.reshape(sums, dims)?, bias)
}
