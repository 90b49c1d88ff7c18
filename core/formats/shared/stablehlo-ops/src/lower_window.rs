//! Lowers the ops that reduce or select within a sliding window: <https://openxla.org/stablehlo/spec#reduce_window>.

use tensorlathe_builder::Builder;
use tensorlathe_format::lower::{Cx, MultiRule, Rule, only};
use tensorlathe_ir::prim::{Binary, CumSum, Layout, Pool, Pooling, Reduction, inverse, permute};
use tensorlathe_ir::{DType, Dim, Result, ValueId};

use crate::attrs::{dims, ints};
use crate::combiner::Combiner;
use crate::lower_reduce::{fold, reduce};
use crate::lower_scatter::update_rows;
pub use crate::sliding::SlidingWindow;

pub(crate) const RULES: &[(&str, Rule)] = &[("stablehlo.select_and_scatter", select_and_scatter)];

pub(crate) const MULTI_RULES: &[(&str, MultiRule)] = &[
    ("stablehlo.reduce_window", |c| reduce_window(c, &window_in_attrs(c)?, 0)),
    ("stablehlo.custom_call@stablehlo.dynamic_reduce_window", dynamic_reduce_window),
];

fn window_in_attrs(c: &Cx) -> Result<SlidingWindow> {
    let steps = [ints(c, "window_strides")?, ints(c, "base_dilations")?, ints(c, "window_dilations")?];
    SlidingWindow::new(dims(c, "window_dimensions")?, steps, dims(c, "padding")?)
}

/// After the initial values come the window's sizes, strides, base dilations, dilations and pads.
fn dynamic_reduce_window(c: &Cx) -> Result<Vec<ValueId>> {
    const WINDOW_OPERANDS: usize = 5;
    let first = 2 * c.node.outputs.len();
    let steps = [c.ints_at(first + 1)?, c.ints_at(first + 2)?, c.ints_at(first + 3)?];
    reduce_window(c, &SlidingWindow::new(c.sizes_at(first)?, steps, c.values_at(first + 4)?)?, WINDOW_OPERANDS)
}

/// The node's inputs are the operands, their initial values, `window_operands` more that describe the window, and what
/// its region captures.
pub fn reduce_window(c: &Cx, sliding: &SlidingWindow, window_operands: usize) -> Result<Vec<ValueId>> {
    let args = c.args();
    let count = c.node.outputs.len();
    ensure!(count > 0 && args.len() >= 2 * count + window_operands, "it needs a first value for each operand");
    let operands = &args[..count];
    let initial = &args[count..2 * count];
    ensure!(operands.iter().all(|&x| c.rank(x) == sliding.sizes.len()), "its window must have its operands' rank");
    let combiner = Combiner::new(c, 0, operands, &args[2 * count + window_operands..])?;
    if let Some(kind) = combiner.reduction()
        && combiner.is_neutral(kind, initial[0])
        && let Some(result) =
            as_primitive(c, sliding, kind, combiner.cast(0, operands[0])?, combiner.cast(0, initial[0])?)?
    {
        return Ok(vec![result]);
    }
    let mut patches = Vec::new();
    let mut tap_axes = Vec::new();
    for (&operand, &fill) in operands.iter().zip(initial) {
        let (operand_patches, axes) = sliding.patches(c, operand, fill)?;
        patches.push(operand_patches);
        tap_axes = axes;
    }
    reduce(c, &combiner, &patches, initial, &tap_axes)
}

/// The result as a cumulative sum or a pooling, if it is one.
fn as_primitive(
    b: &Builder,
    sliding: &SlidingWindow,
    kind: Reduction,
    x: ValueId,
    fill: ValueId,
) -> Result<Option<ValueId>> {
    let rank = b.rank(x);
    let active_axes: Vec<usize> = (0..rank).filter(|&axis| !sliding.is_identity(axis)).collect();
    if let (&[axis], Reduction::Sum) = (&active_axes[..], kind)
        && let Some(op) = as_cumulative_sum(sliding, axis, &b.dims(x)[axis])
    {
        return b.emit(op, &[x]).map(Some);
    }
    if !b.dtype(x).is_float()
        || !matches!(kind, Reduction::Sum | Reduction::Max)
        || !(1..=3).contains(&active_axes.len())
    {
        return Ok(None);
    }
    if (3..=5).contains(&rank) {
        for layout in [Layout::ChannelsLast, Layout::ChannelsFirst] {
            let spatial_axes: Vec<usize> = layout.spatial_axes(rank).collect();
            if active_axes.iter().all(|axis| spatial_axes.contains(axis)) {
                return pool(b, &sliding.along(&spatial_axes), layout, kind, x, fill);
            }
        }
    }
    pool_any_axes(b, sliding, &active_axes, kind, x, fill)
}

/// A cumulative sum has a window as long as its axis, which is padded on one side by one less than that.
fn as_cumulative_sum(sliding: &SlidingWindow, axis: usize, length: &Dim) -> Option<CumSum> {
    let (before, after) = &sliding.pads[axis];
    let is_dense = sliding.strides[axis] == 1 && sliding.base_dilations[axis] == 1 && sliding.dilations[axis] == 1;
    let fits =
        is_dense && sliding.sizes[axis] == *length && before + after == length - 1 && (before.is(0) || after.is(0));
    fits.then(|| CumSum { axis, exclusive: false, reverse: before.is(0) })
}

/// Pools along axes that are not the spatial ones of any layout. The others become a batch of images with one channel.
fn pool_any_axes(
    b: &Builder,
    sliding: &SlidingWindow,
    active_axes: &[usize],
    kind: Reduction,
    x: ValueId,
    fill: ValueId,
) -> Result<Option<ValueId>> {
    let dims = b.dims(x);
    let batch_axes: Vec<usize> = (0..dims.len()).filter(|axis| !active_axes.contains(axis)).collect();
    let batch_dims = permute(&dims, &batch_axes);
    let permutation = [&batch_axes, active_axes].concat();
    let image_dims = [vec![Dim::product(&batch_dims)], permute(&dims, active_axes), vec![Dim::ONE]].concat();
    let images = b.reshape(b.transpose(x, &permutation)?, image_dims)?;
    let Some(pooled) = pool(b, &sliding.along(active_axes), Layout::ChannelsLast, kind, images, fill)? else {
        return Ok(None);
    };
    let result = b.reshape(pooled, [&batch_dims[..], &b.dims(pooled)[1..=active_axes.len()]].concat())?;
    b.transpose(result, &inverse(&permutation)).map(Some)
}

/// `sliding` is over the spatial axes only. A sum is an average times the window's area.
fn pool(
    b: &Builder,
    sliding: &SlidingWindow,
    layout: Layout,
    kind: Reduction,
    mut x: ValueId,
    fill: ValueId,
) -> Result<Option<ValueId>> {
    let Some(mut window) = sliding.window(layout) else { return Ok(None) };
    let spatial_axes = layout.spatial_axes(b.rank(x));
    match sliding.padding(&window, &b.dims(x)[spatial_axes.clone()]) {
        Some(padding) => window.padding = padding,
        None => x = sliding.dilate_and_pad(b, x, spatial_axes.start, fill)?,
    }
    if window.positions(&b.dims(x)[spatial_axes], false).is_err() {
        return Ok(None);
    }
    if kind == Reduction::Max {
        return b.emit(Pool { kind: Pooling::Max, window, ceil: false }, &[x]).map(Some);
    }
    let area: f64 = window.kernel.iter().map(|&size| size as f64).product();
    let average = b.emit(Pool { kind: Pooling::AverageWithPadding, window, ceil: false }, &[x])?;
    b.mul(average, area).map(Some)
}

/// Selects one element in each window, and combines the source's element for that window into its place.
/// <https://openxla.org/stablehlo/spec#select_and_scatter>
fn select_and_scatter(c: &Cx) -> Result<ValueId> {
    let sliding = window_in_attrs(c)?;
    let x = c.x()?;
    let source = c.arg(1)?;
    let initial = c.arg(2)?;
    ensure!(sliding.sizes.len() == c.rank(x), "its window must have its operand's rank");
    let captured = &c.args()[3..];
    let selector = Combiner::new(c, 0, &[x], captured)?;
    let combiner = Combiner::new(c, 1, &[source], captured)?;
    let targets = selected_indices(c, &sliding, &selector, x)?;
    // The table has a row for each element, and one more for the windows that cover only padding.
    let count = Dim::product(&c.dims(x));
    let table = c.broadcast_to(combiner.cast(0, initial)?, vec![&count + 1, Dim::ONE])?;
    let updates = c.reshape(combiner.cast(0, source)?, vec![c.dims(targets).remove(0), Dim::ONE])?;
    let table = only(update_rows(c, &combiner, &[table], targets, &[updates], false)?)?;
    c.reshape(c.narrow(table, 0, 0, count)?, c.dims(x))
}

/// For each window, the index into the flattened `x` of the element that it selects. Padding has the index one past the
/// end, and is never preferred to an element.
fn selected_indices(c: &Cx, sliding: &SlidingWindow, selector: &Combiner, x: ValueId) -> Result<ValueId> {
    let count = Dim::product(&c.dims(x));
    let indices = c.iota(DType::I32, count.clone())?;
    let padding_index = c.sizes(DType::I32, &[], vec![count])?;
    let (values, tap_axes) = sliding.patches(c, x, c.scalar(c.dtype(x), 0.0)?)?;
    let (indices, _) = sliding.patches(c, c.reshape(indices, c.dims(x))?, padding_index)?;
    let choose = |arguments: &[ValueId]| {
        let left = arguments[0];
        let left_index = arguments[1];
        let right = arguments[2];
        let right_index = arguments[3];
        let prefers_left = only(selector.apply(&[left, right])?)?;
        let selects_left = c.binary(Binary::And, prefers_left, c.less(left_index, padding_index)?)?;
        let keeps_left = c.binary(Binary::Or, selects_left, c.equal(right_index, padding_index)?)?;
        Ok(vec![c.select(keeps_left, left, right)?, c.select(keeps_left, left_index, right_index)?])
    };
    c.flatten(fold(c, &[values, indices], &tap_axes, &choose)?[1])
}
