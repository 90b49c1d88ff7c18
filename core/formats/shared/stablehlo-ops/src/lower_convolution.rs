//! Lowers convolutions: <https://openxla.org/stablehlo/spec#convolution>.

use tensorlathe_format::lower::{Cx, Rule};
use tensorlathe_ir::prim::{Activation, Conv, ConvTranspose, Layout, Window, inverse};
use tensorlathe_ir::{DType, Dim, Result, ValueId, limits};

use crate::attrs::{dims, distinct_axes, ints};
use crate::elementwise::result_dtype;
use crate::lower_linear::product;
use crate::sliding::SlidingWindow;

pub const RULES: &[(&str, Rule)] = &[
    ("stablehlo.convolution", |c| convolution_by_attrs(c, dims(c, "padding")?)),
    ("stablehlo.dynamic_conv", |c| convolution_by_attrs(c, c.values_at(2)?)),
];

fn convolution_by_attrs(c: &Cx, pads: Vec<Dim>) -> Result<ValueId> {
    let steps = [ints(c, "window_strides")?, ints(c, "lhs_dilation")?, ints(c, "rhs_dilation")?];
    convolution(c, result_dtype(c)?, steps, pads, c.int("feature_group_count", 1)?)
}

/// The dimension numbers are attributes. `steps` and `pads` are as [`Sliding::new`] takes them.
pub fn convolution(c: &Cx, dtype: DType, steps: [Vec<i64>; 3], pads: Vec<Dim>, groups: i64) -> Result<ValueId> {
    let rank = c.rank(c.x()?);
    let batch_groups = c.int("batch_group_count", 1)?.max(1);
    let layout = match (c.int("input_batch_dimension", 0)?, c.int("input_feature_dimension", 0)?) {
        (0, 1) => Layout::ChannelsFirst,
        _ => Layout::ChannelsLast,
    };
    let input_permutation = data_permutation(c, "input", layout, rank)?;
    let kernel_permutation = kernel_permutation(c, rank)?;
    let output_permutation = data_permutation(c, "output", layout, rank)?;
    if rank > 5 {
        unsupported!("convolutions over more than three axes are not supported");
    }
    let is_reversed = ints(c, "window_reversal")?;
    let reversed_axes: Vec<usize> = (0..is_reversed.len()).filter(|&axis| is_reversed[axis] != 0).collect();
    product(c, dtype, |[x, filter]| {
        let mut x = c.transpose(x, &input_permutation)?;
        let mut filter = c.reverse(c.transpose(filter, &kernel_permutation)?, &reversed_axes)?;
        // Groups of the batch become groups of channels.
        if batch_groups > 1 {
            ensure!(batch_groups <= limits::RESULTS as i64 && groups == 1, "it has too many groups");
            x = c.concat(&c.split_evenly(x, 0, batch_groups as usize)?, layout.channel_axis(rank) as i64)?;
        }
        // The primitive needs a spatial axis, so one of size 1 is added where there is none.
        let added_axis = (rank == 2).then(|| layout.spatial_axes(3).start);
        if let Some(axis) = added_axis {
            x = c.unsqueeze(x, &[axis as i64])?;
            filter = c.unsqueeze(filter, &[0])?;
        }
        let sizes = c.kernel_of(filter)?.into_iter().map(Dim::Known).collect();
        let sliding = SlidingWindow::new(sizes, steps.clone(), pads.clone())?;
        let mut result = convolve(c, &sliding, layout, groups.saturating_mul(batch_groups), x, filter)?;
        if let Some(axis) = added_axis {
            result = c.squeeze(result, &[axis])?;
        }
        c.transpose(result, &inverse(&output_permutation))
    })
}

/// The permutation that brings the `input` or the `output` into `layout`.
fn data_permutation(c: &Cx, side: &str, layout: Layout, rank: usize) -> Result<Vec<usize>> {
    let spatial = ints(c, &format!("{side}_spatial_dimensions"))?;
    let batch = c.int(&format!("{side}_batch_dimension"), 0)?;
    let feature = c.int(&format!("{side}_feature_dimension"), 0)?;
    checked_permutation(&layout.join(batch, spatial, feature), rank)
}

/// The primitives' filters have their spatial axes, then the input channels, then the output channels.
fn kernel_permutation(c: &Cx, rank: usize) -> Result<Vec<usize>> {
    let mut axes = ints(c, "kernel_spatial_dimensions")?;
    axes.push(c.int("kernel_input_feature_dimension", 0)?);
    axes.push(c.int("kernel_output_feature_dimension", 0)?);
    checked_permutation(&axes, rank)
}

fn checked_permutation(axes: &[i64], rank: usize) -> Result<Vec<usize>> {
    ensure!(axes.len() == rank, "its dimension numbers are for {} axes", axes.len());
    distinct_axes(axes, "dimension numbers", rank)
}

/// Emits the primitive, for operands whose axes are in its order.
fn convolve(
    c: &Cx,
    sliding: &SlidingWindow,
    layout: Layout,
    groups: i64,
    mut x: ValueId,
    filter: ValueId,
) -> Result<ValueId> {
    let mut window = sliding.window(layout).ok_or_else(|| invalid!("its window is too large"))?;
    let spatial_axes = layout.spatial_axes(c.rank(x));
    let space = &c.dims(x)[spatial_axes.clone()];
    if c.dtype(x).is_float()
        && let Some(op) = as_transposed(sliding, &window, groups, space)
    {
        let kernel_axes: Vec<usize> = (0..window.kernel.len()).collect();
        return c.emit(op, &[x, c.reverse(filter, &kernel_axes)?]);
    }
    match sliding.padding(&window, space) {
        Some(padding) => window.padding = padding,
        None => x = sliding.dilate_and_pad(c, x, spatial_axes.start, c.scalar(c.dtype(x), 0.0)?)?,
    }
    c.emit(Conv { window, groups, activation: Activation::default() }, &[x, filter])
}

/// Over a dilated input and with no strides, a convolution is a transposed one with its filter reversed.
fn as_transposed(sliding: &SlidingWindow, window: &Window, groups: i64, space: &[Dim]) -> Option<ConvTranspose> {
    if !sliding.dilates_operand() || sliding.strides.iter().any(|&stride| stride != 1) {
        return None;
    }
    // The full result is that of pads one less than the window's extent. Smaller pads crop it.
    let crop_for = |pad: &Dim, axis: usize| pad * -1 + window.extent(axis) - 1;
    let crop: Vec<Dim> = sliding.pads.iter().enumerate().map(|(axis, (before, _))| crop_for(before, axis)).collect();
    if !crop.iter().all(|before| before.at_least(0)) {
        return None;
    }
    let transposed = Window { strides: sliding.base_dilations.clone(), ..window.clone() };
    let full_sizes = ConvTranspose::full_sizes(&transposed, space);
    let mut sizes = Vec::new();
    for (axis, (full_size, (_, after))) in full_sizes.iter().zip(&sliding.pads).enumerate() {
        sizes.push(full_size - &crop[axis] - &crop_for(after, axis));
    }
    Some(ConvTranspose { window: transposed, groups, crop, sizes })
}
