//! Lowers products, convolutions, normalisations, Fourier transforms and linear algebra.

use tensorlathe_builder::Fourier;
use tensorlathe_format::lower::{Cx, MultiRule, Rule};
use tensorlathe_format::source::{Attr, Node};
use tensorlathe_ir::prim::{Conv, ConvTranspose, Layout, Reduction, Unary, inverse};
use tensorlathe_ir::{DType, Dim, Result, ValueId};

use crate::lower_math::result_dtype;
use crate::lower_shape::{axis, dims, distinct, ints};
use crate::lower_window::Sliding;

pub const RULES: &[(&str, Rule)] = &[
    ("stablehlo.dot_general", |c| dot_general(c, result_dtype(c)?)),
    ("stablehlo.dot", |c| product(c, result_dtype(c)?, |x| c.matmul(x[0], x[1]))),
    ("stablehlo.einsum", |c| product(c, result_dtype(c)?, |x| c.einsum(c.text("einsum_config", "")?, &x))),
    ("stablehlo.unary_einsum", |c| c.einsum(c.text("einsum_config", "")?, &[c.x()?])),
    ("stablehlo.convolution", |c| convolution_by_attrs(c, dims(c, "padding")?)),
    ("stablehlo.dynamic_conv", |c| convolution_by_attrs(c, c.values_at(2)?)),
    ("stablehlo.batch_norm_inference", |c| {
        let axis = axis(c, "feature_index", c.rank(c.x()?))?;
        c.batch_norm(c.x()?, axis, [c.arg(1)?, c.arg(2)?, c.arg(3)?, c.arg(4)?], c.float("epsilon", 0.0)?)
    }),
    ("stablehlo.fft", fourier),
    ("stablehlo.cholesky", cholesky),
    ("stablehlo.triangular_solve", triangular_solve),
];

pub const MULTI_RULES: &[(&str, MultiRule)] =
    &[("stablehlo.batch_norm_training", batch_norm_training), ("stablehlo.batch_norm_grad", batch_norm_gradient)];

/// A general dot of operands of these ranks, in Einstein's notation.
pub fn equation(node: &Node, ranks: [usize; 2]) -> Result<String> {
    let listed = |side: usize, kind: &str| -> Vec<i64> {
        let attr = node.attr(&format!("{}_{kind}_dimensions", ["lhs", "rhs"][side]));
        attr.and_then(Attr::as_list).unwrap_or_default().iter().map(|own| own.as_int().unwrap_or(-1)).collect()
    };
    let shared =
        |side| distinct(&[listed(side, "batching"), listed(side, "contracting")].concat(), "dimensions", ranks[side]);
    let shared = [shared(0)?, shared(1)?];
    let batch = listed(0, "batching").len();
    let fits = shared[0].len() == shared[1].len() && batch == listed(1, "batching").len();
    ensure!(fits && ranks[0] + ranks[1] <= 52, "its operands' batching and contracting dimensions do not pair up");
    let mut letters = ('a'..='z').chain('A'..='Z');
    let left: Vec<char> = letters.by_ref().take(ranks[0]).collect();
    let paired = |axis| Some(left[shared[0][shared[1].iter().position(|own| *own == axis)?]]);
    let right: Vec<char> = (0..ranks[1]).filter_map(|axis| paired(axis).or_else(|| letters.next())).collect();
    let only_left = left.iter().filter(|own| !right.contains(own));
    let only_right = right.iter().filter(|own| !left.contains(own));
    let result: String =
        shared[0][..batch].iter().map(|&axis| &left[axis]).chain(only_left).chain(only_right).collect();
    Ok(format!("{},{}->{result}", String::from_iter(&left), String::from_iter(&right)))
}

pub fn dot_general(c: &Cx, dtype: DType) -> Result<ValueId> {
    product(c, dtype, |x| c.einsum(&equation(c.node, x.map(|own| c.rank(own)))?, &x))
}

/// Multiplies the first two operands in the result's type, or a wider one.
fn product(c: &Cx, dtype: DType, multiply: impl Fn([ValueId; 2]) -> Result<ValueId>) -> Result<ValueId> {
    let given = [c.dtype(c.x()?), c.dtype(c.arg(1)?)];
    let widest =
        given.into_iter().fold(dtype, |most, own| if own.is_float() && own.size() > most.size() { own } else { most });
    if !given.iter().all(|own| own.is_numeric()) {
        unsupported!("this is not supported on {} and {}", given[0], given[1]);
    }
    let wide = if !widest.is_float() && widest.size() < 4 { DType::I32 } else { widest };
    c.cast(multiply([c.cast(c.x()?, wide)?, c.cast(c.arg(1)?, wide)?])?, dtype)
}

fn convolution_by_attrs(c: &Cx, pads: Vec<Dim>) -> Result<ValueId> {
    let steps = [ints(c, "window_strides")?, ints(c, "lhs_dilation")?, ints(c, "rhs_dilation")?];
    convolution(c, result_dtype(c)?, steps, pads, c.int("feature_group_count", 1)?)
}

/// The dimension numbers are attributes. `steps` and `pads` are as `Sliding` takes them.
pub fn convolution(c: &Cx, dtype: DType, steps: [Vec<i64>; 3], pads: Vec<Dim>, groups: i64) -> Result<ValueId> {
    let rank = c.rank(c.x()?);
    let parts = c.int("batch_group_count", 1)?.max(1);
    let layout = match (c.int("input_batch_dimension", 0)?, c.int("input_feature_dimension", 0)?) {
        (0, 1) => Layout::ChannelsFirst,
        _ => Layout::ChannelsLast,
    };
    let order = |side: &str| {
        let own = |role| c.int(&format!("{side}_{role}_dimension"), 0);
        let spatial = ints(c, &format!("{side}_spatial_dimensions"))?;
        let axes = match side {
            "kernel" => [spatial, vec![own("input_feature")?, own("output_feature")?]].concat(),
            _ => layout.join(own("batch")?, spatial, own("feature")?),
        };
        ensure!(axes.len() == rank, "its dimension numbers are for {} axes", axes.len());
        distinct(&axes, "dimension numbers", rank)
    };
    let input = order("input")?;
    let kernel = order("kernel")?;
    let output = order("output")?;
    if rank > 5 {
        unsupported!("convolutions over more than three axes are not supported");
    }
    let reversed: Vec<usize> =
        (0..).zip(ints(c, "window_reversal")?).filter(|own| own.1 != 0).map(|own| own.0).collect();
    product(c, dtype, |[x, filter]| {
        let mut x = c.transpose(x, &input)?;
        let mut filter = c.reverse(c.transpose(filter, &kernel)?, &reversed)?;
        if parts > 1 {
            ensure!(parts <= tensorlathe_ir::limits::RESULTS as i64 && groups == 1, "it has too many groups");
            x = c.concat(&c.split_evenly(x, 0, parts as usize)?, layout.channel_axis(rank) as i64)?;
        }
        let spatial = layout.spatial_axes(3).start;
        if rank == 2 {
            x = c.unsqueeze(x, &[spatial as i64])?;
            filter = c.unsqueeze(filter, &[0])?;
        }
        let sizes = c.kernel_of(filter)?.into_iter().map(Dim::Known).collect();
        let sliding = Sliding::new(sizes, steps.clone(), pads.clone())?;
        let result = slide(c, &sliding, layout, groups.saturating_mul(parts), x, filter)?;
        c.transpose(if rank == 2 { c.squeeze(result, &[spatial])? } else { result }, &inverse(&output))
    })
}

fn slide(c: &Cx, sliding: &Sliding, layout: Layout, groups: i64, mut x: ValueId, filter: ValueId) -> Result<ValueId> {
    let mut window = sliding.window(layout).ok_or_else(|| invalid!("its window is too large"))?;
    let spatial = layout.spatial_axes(c.rank(x));
    let all = Vec::from_iter(0..window.kernel.len());
    let space = &c.dims(x)[spatial.clone()];
    // Over a spaced input, it is a transposed convolution with its filter reversed.
    let crops =
        |axis: usize| [&sliding.pads[axis].0, &sliding.pads[axis].1].map(|pad| pad * -1 + window.extent(axis) - 1);
    let crops: Vec<[Dim; 2]> = all.iter().map(|&axis| crops(axis)).collect();
    let is_spaced = sliding.spacings.iter().any(|&own| own > 1) && sliding.strides.iter().all(|&own| own == 1);
    if is_spaced && c.dtype(x).is_float() && crops.iter().all(|own| own[0].at_least(0)) {
        window.strides.clone_from(&sliding.spacings);
        let full = ConvTranspose::full_sizes(&window, space);
        let sizes = full.iter().zip(&crops).map(|(size, [before, after])| size - before - after).collect();
        let crop = crops.into_iter().map(|[before, _]| before).collect();
        return c.emit(ConvTranspose { window, groups, crop, sizes }, &[x, c.reverse(filter, &all)?]);
    }
    match sliding.padding(&window, space) {
        Some(padding) => window.padding = padding,
        None => x = sliding.prepared(c, x, spatial.start, c.scalar(c.dtype(x), 0.0)?)?,
    }
    c.emit(Conv { window, groups, activation: Default::default() }, &[x, filter])
}

/// The feature axis, and all the others.
fn feature_axes(c: &Cx) -> Result<(usize, Vec<i64>)> {
    let axis = axis(c, "feature_index", c.rank(c.x()?))?;
    Ok((axis, (0..c.rank(c.x()?) as i64).filter(|&own| own != axis as i64).collect()))
}

fn batch_norm_training(c: &Cx) -> Result<Vec<ValueId>> {
    let x = c.x()?;
    let (axis, others) = feature_axes(c)?;
    let mean = c.reduce(Reduction::Mean, x, &others, true)?;
    let (mean, variance) = (c.flatten(mean)?, c.reduce(Reduction::Mean, c.square(c.sub(x, mean)?)?, &others, false)?);
    Ok(vec![c.batch_norm(x, axis, [c.arg(1)?, c.arg(2)?, mean, variance], c.float("epsilon", 0.0)?)?, mean, variance])
}

fn batch_norm_gradient(c: &Cx) -> Result<Vec<ValueId>> {
    let x = c.x()?;
    let given = c.arg(4)?;
    let (axis, others) = feature_axes(c)?;
    let laid = |at| c.lay_along(c.arg(at)?, axis, c.rank(x));
    let mean = |x| c.reduce(Reduction::Mean, x, &others, true);
    let factor = c.unary(Unary::Rsqrt, c.add(laid(3)?, c.float("epsilon", 0.0)?)?)?;
    let normal = c.mul(c.sub(x, laid(2)?)?, factor)?;
    let weighted = c.mul(given, normal)?;
    let rest = c.sub(c.sub(given, mean(given)?)?, c.mul(normal, mean(weighted)?)?)?;
    let sum = |x| c.reduce(Reduction::Sum, x, &others, false);
    Ok(vec![c.mul(rest, c.mul(laid(1)?, factor)?)?, sum(weighted)?, sum(given)?])
}

fn fourier(c: &Cx) -> Result<ValueId> {
    let lengths = dims(c, "fft_length")?;
    let rank = c.rank(c.x()?);
    let mut parts = c.complex_parts(c.x()?)?;
    let fits = (1..=rank).contains(&lengths.len()) && !lengths.iter().any(|length| Dim::ZERO.at_least(length));
    ensure!(fits, "it needs a positive length for each of its last axes");
    let (last, others) = match c.text("fft_type", "")? {
        "FFT" => (Fourier::Forward, Fourier::Forward),
        "IFFT" => (Fourier::Inverse, Fourier::Inverse),
        "RFFT" => (Fourier::FromReal, Fourier::Forward),
        "IRFFT" => (Fourier::ToReal, Fourier::Inverse),
        other => bail!("\"{other}\" is no kind of transform"),
    };
    let mut axes: Vec<_> = (rank - lengths.len()..).zip(&lengths).collect();
    if last == Fourier::FromReal {
        axes.reverse();
    }
    for (axis, length) in axes {
        parts = c.fourier(parts, axis, length, if axis + 1 == rank { last } else { others })?;
    }
    if last == Fourier::ToReal { Ok(parts.0) } else { c.complex(parts) }
}

fn swapped(c: &Cx, x: ValueId, swaps: bool) -> Result<ValueId> {
    let rows = c.axis(x, -2)?;
    c.move_axis(x, rows, rows + usize::from(swaps))
}

/// The other triangle of the result is zero.
fn cholesky(c: &Cx) -> Result<ValueId> {
    let is_upper = !c.flag("lower")?;
    let x = swapped(c, c.x()?, is_upper)?;
    let last = c.rank(x) - 1;
    let size = c.dims(x).swap_remove(c.rank(x) - 1);
    let columns = c.iota(DType::I32, size.clone())?;
    // The columns before the step are done, and the rest hold what is still to be factored.
    let turn = |step, all: &[ValueId]| {
        let x = all[0];
        let own = c.unsqueeze(step, &[0])?;
        let column = c.select(c.less(c.unsqueeze(columns, &[1])?, step)?, 0.0, c.gather(x, own, last, 0)?)?;
        let column = c.div(column, c.unary(Unary::Sqrt, c.gather(column, own, last - 1, 0)?)?)?;
        let rest = c.sub(x, c.mul(column, swapped(c, column, true)?)?)?;
        Ok(vec![c.select(c.equal(columns, step)?, column, c.select(c.less(columns, step)?, x, rest)?)?])
    };
    swapped(c, c.repeat_counted(&size, &[x], &turn)?[0], is_upper)
}

/// Substitutes one row after another.
fn triangular_solve(c: &Cx) -> Result<ValueId> {
    let is_right = !c.flag("left_side")?;
    let is_unit = c.flag("unit_diagonal")?;
    let is_turned = (c.text("transpose_a", "NO_TRANSPOSE")? != "NO_TRANSPOSE") != is_right;
    let a = swapped(c, c.x()?, is_turned)?;
    let b = swapped(c, c.arg(1)?, is_right)?;
    let is_lower = c.flag("lower")? != is_turned;
    ensure!(c.rank(a) == c.rank(b), "its operands differ in rank");
    let last = c.rank(a) - 1;
    let size = c.dims(a).swap_remove(c.rank(a) - 1);
    let rows = c.unsqueeze(c.iota(DType::I32, size.clone())?, &[1])?;
    let turn = |step, all: &[ValueId]| {
        let step = if is_lower { step } else { c.sub(c.sizes(DType::I32, &[], vec![&size - 1])?, step)? };
        let own = c.unsqueeze(step, &[0])?;
        let column = c.gather(a, own, last, 0)?;
        let row = c.gather(all[0], own, last - 1, 0)?;
        let solved = if is_unit { row } else { c.div(row, c.gather(column, own, last - 1, 0)?)? };
        let is_open = if is_lower { c.less(step, rows)? } else { c.less(rows, step)? };
        let rest = c.select(is_open, c.sub(all[0], c.mul(column, solved)?)?, all[0])?;
        Ok(vec![c.select(c.equal(rows, step)?, solved, rest)?])
    };
    swapped(c, c.repeat_counted(&size, &[b], &turn)?[0], is_right)
}
