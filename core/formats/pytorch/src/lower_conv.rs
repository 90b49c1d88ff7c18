//! Lowers ATen's convolutions.
//!
//! <https://docs.pytorch.org/docs/stable/generated/torch.nn.Conv2d.html>

use tensorlathe_format::lower::{Cx, Rule};
use tensorlathe_ir::prim::{Activation, Conv, ConvTranspose, Layout, Padding, Window};
use tensorlathe_ir::{Dim, Result, ValueId};

use crate::arguments::Arguments;

pub const RULES: &[(&str, Rule)] = &[
    ("conv1d conv2d conv3d _convolution_mode", conv),
    ("conv_transpose1d conv_transpose2d conv_transpose3d", conv_transpose),
    ("convolution _convolution", |c| {
        c.ignore(&["benchmark", "deterministic", "allow_tf32", "output_padding"]);
        if c.get("transposed").flag()? { conv_transpose(c) } else { conv(c) }
    }),
    ("conv_tbc", time_first_conv),
];

/// Adds a batch of one to an image that has none.
pub fn batched(c: &Cx, x: ValueId, spatial_rank: usize) -> Result<ValueId> {
    let fits = c.rank(x) == spatial_rank + 1 || c.rank(x) == spatial_rank + 2;
    ensure!(fits, "needs channels and {spatial_rank} spatial axes, not {}", c.ty(x));
    c.with_rank(x, spatial_rank + 2)
}

/// Takes from a `result` the batch that [`batched`] added to the node's first input.
pub fn unbatched(c: &Cx, result: ValueId, spatial_rank: usize) -> Result<ValueId> {
    if c.rank(c.x()?) == spatial_rank + 1 { c.squeeze(result, &[0]) } else { Ok(result) }
}

/// An argument with a number for each spatial axis. An empty list stands for the default.
pub fn per_axis(c: &Cx, name: &str, default: Vec<i64>) -> Result<Vec<i64>> {
    if !c.get(name).is_given() || c.get(name).ints()?.is_empty() {
        return Ok(default);
    }
    c.get(name).ints_for(default.len())
}

/// The window that the node's `stride`, `padding` and `dilation` make with this `kernel`.
pub fn window(c: &Cx, kernel: Vec<i64>, default_strides: Vec<i64>) -> Result<Window> {
    let spatial_rank = kernel.len();
    let mut window = Window {
        layout: Layout::ChannelsFirst,
        kernel,
        strides: per_axis(c, "stride", default_strides)?,
        dilations: per_axis(c, "dilation", vec![1; spatial_rank])?,
        padding: Padding::Explicit(vec![(0, 0); spatial_rank]),
    };
    window.validate(spatial_rank)?;
    let halves = |total: i64| (total / 2, total - total / 2);
    window.padding = Padding::Explicit(match c.get("padding").text() {
        Ok("valid") => return Ok(window),
        Ok("same") => (0..spatial_rank).map(|axis| halves(window.extent(axis) - 1)).collect(),
        Ok(other) => bail!("{other} is not a kind of padding"),
        Err(_) => per_axis(c, "padding", vec![0; spatial_rank])?.into_iter().map(|pad| (pad, pad)).collect(),
    });
    window.validate(spatial_rank)?;
    Ok(window)
}

/// The window of a convolution by this filter, and the primitive's operands.
fn window_and_operands(c: &Cx, filter: ValueId) -> Result<(Window, Vec<ValueId>)> {
    let kernel = c.kernel_of(filter)?;
    let spatial_rank = kernel.len();
    let mut operands = vec![batched(c, c.x()?, spatial_rank)?, filter];
    operands.extend(c.optional_tensor("bias")?);
    Ok((window(c, kernel, vec![1; spatial_rank])?, operands))
}

fn conv(c: &Cx) -> Result<ValueId> {
    let (window, operands) = window_and_operands(c, c.conv_filter(c.tensor("weight")?)?)?;
    let spatial_rank = window.kernel.len();
    let op = Conv { window, groups: c.get("groups").or(1).int()?, activation: Activation::None };
    unbatched(c, c.emit(op, &operands)?, spatial_rank)
}

/// The padding is cut off both ends, and the output's padding is given back at the far one.
fn conv_transpose(c: &Cx) -> Result<ValueId> {
    let groups = c.get("groups").or(1).int()?;
    let (window, operands) = window_and_operands(c, c.transposed_conv_filter(c.tensor("weight")?, groups)?)?;
    let space = c.dims(operands[0]).split_off(2);
    let output_padding = per_axis(c, "output_padding", vec![0; space.len()])?;
    let crop: Vec<Dim> = window.pads(&space).into_iter().map(|(before, _)| before).collect();
    let mut sizes = ConvTranspose::full_sizes(&window, &space);
    for (axis, size) in sizes.iter_mut().enumerate() {
        *size = &*size - &crop[axis] * 2 + output_padding[axis];
    }
    let op = ConvTranspose { window: Window { padding: window.no_padding(), ..window }, groups, crop, sizes };
    unbatched(c, c.emit(op, &operands)?, space.len())
}

/// The data is `[time, batch, channels]`, and the weights are already as the primitive has them.
fn time_first_conv(c: &Cx) -> Result<ValueId> {
    let filter = c.tensor("weight")?;
    let pad = c.get("pad").or(0).int()?;
    let window = Window {
        layout: Layout::ChannelsLast,
        kernel: c.kernel_of(filter)?,
        strides: vec![1],
        dilations: vec![1],
        padding: Padding::Explicit(vec![(pad, pad)]),
    };
    let operands = [c.move_axis(c.x()?, 1, 0)?, filter, c.tensor("bias")?];
    c.move_axis(c.emit(Conv { window, groups: 1, activation: Activation::None }, &operands)?, 0, 1)
}
