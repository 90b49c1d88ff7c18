//! Lowers ATen's pools: those with a window, and the adaptive ones that are given their output's size.
//!
//! <https://docs.pytorch.org/docs/stable/nn.html#pooling-layers>

use tensorlathe_format::lower::{Cx, MultiRule, Rule};
use tensorlathe_ir::prim::{Layout, PadMode, Padding, Pool, Pooling, Reduction, Window};
use tensorlathe_ir::{DType, Dim, Result, ValueId};

use crate::arguments::Arguments;
use crate::lower_conv::{batched, unbatched, window};

pub const RULES: &[(&str, Rule)] = &[
    ("max_pool1d max_pool2d max_pool3d", |c| pool(c, Pooling::Max)),
    ("avg_pool1d avg_pool2d avg_pool3d", average_pool),
    ("adaptive_avg_pool1d adaptive_avg_pool2d adaptive_avg_pool3d _adaptive_avg_pool2d _adaptive_avg_pool3d", |c| {
        adaptive_pool(c, Reduction::Mean)
    }),
    ("max_unpool2d max_unpool3d", |c| unpool(c, output_sizes(c)?, None)),
    ("max_pool2d_with_indices_backward", |c| {
        c.ignore(&["grad_output", "kernel_size", "dilation", "ceil_mode"]);
        unpool(c, c.dims(batched(c, c.tensor("self")?, 2)?).split_off(2), Some(Reduction::Sum))
    }),
];

pub const MULTI_RULES: &[(&str, MultiRule)] = &[
    ("max_pool1d_with_indices max_pool2d_with_indices max_pool3d_with_indices", |c| {
        Ok(vec![pool(c, Pooling::Max)?, largest_pixels(c)?])
    }),
    ("adaptive_max_pool1d adaptive_max_pool2d adaptive_max_pool3d", |c| {
        Ok(vec![adaptive_pool(c, Reduction::Max)?, adaptive_largest_pixels(c)?])
    }),
];

/// The digit in the op's name, as in `max_pool2d`.
pub fn spatial_rank(c: &Cx) -> usize {
    c.node.op.chars().find_map(|letter| letter.to_digit(10)).unwrap_or(1) as usize
}

fn images(c: &Cx) -> Result<ValueId> {
    batched(c, c.x()?, spatial_rank(c))
}

/// A pool's windows do not overlap, unless it has strides of its own.
fn pool_window(c: &Cx) -> Result<Window> {
    let kernel = c.get("kernel_size").ints_for(spatial_rank(c))?;
    window(c, kernel.clone(), kernel)
}

fn pool(c: &Cx, kind: Pooling) -> Result<ValueId> {
    let op = Pool { kind, window: pool_window(c)?, ceil: c.get("ceil_mode").flag()? };
    unbatched(c, c.emit(op, &[images(c)?])?, spatial_rank(c))
}

fn largest_pixels(c: &Cx) -> Result<ValueId> {
    let x = images(c)?;
    let floats = if c.dtype(x) == DType::F64 { x } else { c.cast(x, DType::F32)? };
    unbatched(c, c.largest_pixels(floats, &pool_window(c)?, c.get("ceil_mode").flag()?)?, spatial_rank(c))
}

fn average_pool(c: &Cx) -> Result<ValueId> {
    if !c.dtype(c.x()?).is_float() {
        unsupported!("averages of integers are not supported");
    }
    let window = pool_window(c)?;
    let counts_padding = c.get("count_include_pad").or(true).flag()? && window.padding != window.no_padding();
    if c.get("divisor_override").is_given() {
        return divided_sums(c, window, c.get("divisor_override").float()?);
    }
    pool(c, if counts_padding { Pooling::AverageWithPadding } else { Pooling::Average })
}

/// The sum under each window, over `divisor`. The input is padded first, so that every window is whole.
fn divided_sums(c: &Cx, window: Window, divisor: f64) -> Result<ValueId> {
    let x = images(c)?;
    let space = c.dims(x).split_off(2);
    let positions = window.positions(&space, c.get("ceil_mode").flag()?)?;
    let mut pads = vec![(Dim::ZERO, Dim::ZERO); 2];
    for (axis, (before, after)) in window.pads(&space).into_iter().enumerate() {
        let covered = (&positions[axis] - 1) * window.strides[axis] + window.extent(axis);
        let missing = covered - &space[axis] - &before;
        pads.push((before, missing.greatest(after)));
    }
    let kernel_size: f64 = window.kernel.iter().map(|&size| size as f64).product();
    let op = Pool { kind: Pooling::Average, window: Window { padding: window.no_padding(), ..window }, ceil: false };
    let means = c.emit(op, &[c.pad(x, pads, PadMode::Constant, None)?])?;
    unbatched(c, c.mul(means, kernel_size / divisor)?, space.len())
}

fn output_sizes(c: &Cx) -> Result<Vec<Dim>> {
    let sizes = c.get("output_size").sizes()?;
    let count = spatial_rank(c);
    let sizes = if sizes.len() == 1 { vec![sizes[0].clone(); count] } else { sizes };
    ensure!(sizes.len() == count, "needs {count} output sizes, not {}", sizes.len());
    Ok(sizes)
}

fn adaptive_pool(c: &Cx, kind: Reduction) -> Result<ValueId> {
    let mut x = images(c)?;
    let sizes = output_sizes(c)?;
    let space = c.dims(x).split_off(2);
    if sizes.iter().all(|size| size.is(1)) {
        let axes: Vec<i64> = (2..c.rank(x) as i64).collect();
        x = c.reduce(kind, x, &axes, true)?;
    } else if sizes != space
        && let Some(window) = even_window(&space, &sizes)
    {
        let kind = if kind == Reduction::Max { Pooling::Max } else { Pooling::Average };
        x = c.emit(Pool { kind, window, ceil: false }, &[x])?;
    } else {
        for (axis, size) in (2..).zip(&sizes) {
            x = pool_axis(c, x, axis, size, kind)?;
        }
    }
    unbatched(c, x, sizes.len())
}

/// The plain window that pools `space` to `sizes`, if each size divides its length.
fn even_window(space: &[Dim], sizes: &[Dim]) -> Option<Window> {
    let width = |(length, size): (&Dim, &Dim)| {
        let width = length.known()?.checked_div(size.known()?)?;
        (size * width == *length).then_some(width)
    };
    let kernel: Vec<i64> = space.iter().zip(sizes).map(width).collect::<Option<_>>()?;
    Some(Window {
        layout: Layout::ChannelsFirst,
        strides: kernel.clone(),
        dilations: vec![1; kernel.len()],
        padding: Padding::Explicit(vec![(0, 0); kernel.len()]),
        kernel,
    })
}

/// The cells of an adaptive pool along one axis. Each matrix has a row for each cell.
struct Cells {
    /// The elements of each cell. A narrow cell repeats its last one.
    members: ValueId,
    is_repeat: ValueId,
    /// A column of how many elements each cell has.
    widths: ValueId,
}

impl Cells {
    /// Cell `i` runs from `floor(i * length / count)` to `ceil((i + 1) * length / count)`.
    fn new(c: &Cx, length: &Dim, count: &Dim) -> Result<Self> {
        let scalar = |size: Dim| c.sizes(DType::I32, &[], vec![size]);
        let products = c.mul(c.unsqueeze(c.iota(DType::I32, count.clone())?, &[1])?, scalar(length.clone())?)?;
        let divisor = count.greatest(1);
        let firsts = c.div(products, scalar(divisor.clone())?)?;
        let lasts = c.div(c.add(products, scalar(length - 1)?)?, scalar(divisor.clone())?)?;
        let widest = (length / divisor + 2).least(length);
        let candidates = c.add(firsts, c.iota(DType::I32, widest)?)?;
        Ok(Self {
            members: c.min(candidates, lasts)?,
            is_repeat: c.less(lasts, candidates)?,
            widths: c.add(c.sub(lasts, firsts)?, 1.0)?,
        })
    }
}

fn pool_axis(c: &Cx, x: ValueId, axis: usize, size: &Dim, kind: Reduction) -> Result<ValueId> {
    let mut dims = c.dims(x);
    let length = std::mem::replace(&mut dims[axis], size.clone());
    if length == *size || length.is(1) {
        return c.broadcast_to(x, dims);
    }
    let cells = Cells::new(c, &length, size)?;
    let member_axis = [axis as i64 + 1];
    c.precisely(x, |x| {
        let members = c.gather(x, cells.members, axis, 0)?;
        if kind == Reduction::Max {
            return c.reduce(kind, members, &member_axis, false);
        }
        let counted = c.select(c.lay_along(cells.is_repeat, axis, c.rank(members))?, 0.0, members)?;
        let widths = c.lay_along(c.cast(c.flatten(cells.widths)?, c.dtype(x))?, axis, c.rank(x))?;
        c.div(c.reduce(Reduction::Sum, counted, &member_axis, false)?, widths)
    })
}

/// The index of the first largest pixel in each cell, within its image.
fn adaptive_largest_pixels(c: &Cx) -> Result<ValueId> {
    let mut x = images(c)?;
    let space = c.dims(x).split_off(2);
    let pixels = c.reshape(c.iota(DType::I32, Dim::product(&space))?, space.clone())?;
    let mut indices = c.broadcast_to(pixels, c.dims(x))?;
    for (axis, size) in (2..).zip(output_sizes(c)?) {
        let cells = Cells::new(c, &space[axis - 2], &size)?;
        let member_axis = [axis as i64 + 1];
        let members = c.gather(x, cells.members, axis, 0)?;
        let largest = c.reduce(Reduction::Max, members, &member_axis, true)?;
        let member_indices = c.gather(indices, cells.members, axis, 0)?;
        let candidates = c.select(c.less(members, largest)?, f64::from(i32::MAX), member_indices)?;
        indices = c.reduce(Reduction::Min, candidates, &member_axis, false)?;
        x = c.squeeze(largest, &[axis + 1])?;
    }
    unbatched(c, indices, space.len())
}

/// Puts each element at its index in an image of zeros of these `sizes`. `combine` joins those that meet.
fn unpool(c: &Cx, sizes: Vec<Dim>, combine: Option<Reduction>) -> Result<ValueId> {
    c.ignore(&["stride", "padding"]);
    let x = images(c)?;
    let leading = &c.dims(x)[..2];
    let plane_count = Dim::product(leading);
    let plane_size = Dim::product(&sizes);
    let planes = c.reshape(c.iota(DType::I32, plane_count.clone())?, leading.to_vec())?;
    let starts = c.mul(c.lay_along(planes, 0, c.rank(x))?, c.sizes(DType::I32, &[], vec![plane_size.clone()])?)?;
    let positions = c.add(starts, c.cast(c.tensor("indices")?, DType::I32)?)?;
    let zeros = c.filled(c.dtype(x), 0.0, vec![plane_count * plane_size])?;
    let scattered = c.scatter_rows(zeros, c.flatten(positions)?, c.flatten(x)?, combine)?;
    unbatched(c, c.reshape(scattered, [leading, &sizes].concat())?, sizes.len())
}
