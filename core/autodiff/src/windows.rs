//! Gradients of convolution and pooling. They are worked out channels-last, and the layout pass tidies up.

use tensorlathe_builder::Builder;
use tensorlathe_ir::prim::{Conv, ConvTranspose, Layout, Padding, Pool, Pooling, Reduction, Window};
use tensorlathe_ir::{Dim, Result, ValueId};
use tensorlathe_passes::decompose;

use crate::movement::{placed, sent_to};
use crate::reductions::rows;
use crate::{Gradients, Step};

const LAST: Layout = Layout::ChannelsLast;

fn turned(b: &Builder, x: ValueId, from: Layout, to: Layout) -> Result<ValueId> {
    b.transpose(x, &from.transpose_to(to, b.rank(x)))
}

fn space(b: &Builder, x: ValueId) -> Vec<Dim> {
    b.dims(x)[1..b.rank(x) - 1].to_vec()
}

fn plain(window: &Window) -> Window {
    Window { layout: LAST, padding: window.no_padding(), ..window.clone() }
}

/// The filter that takes a convolution's output channels to its input channels.
fn swapped(b: &Builder, filter: ValueId, groups: i64) -> Result<ValueId> {
    let dims = b.dims(filter);
    let kernel = &dims[..dims.len() - 2];
    let [inputs, outputs] = [2, 1].map(|back| &dims[dims.len() - back]);
    let split = b.reshape(filter, vec![Dim::product(kernel), inputs.clone(), groups.into(), outputs / groups])?;
    b.reshape(b.transpose(split, &[0, 3, 2, 1])?, [kernel, &[outputs / groups, inputs * groups]].concat())
}

/// What a transposed convolution computes. With groups or without strides, a plain one is faster, and in more runtimes.
fn spread(b: &Builder, mut g: ValueId, filter: ValueId, op: ConvTranspose) -> Result<ValueId> {
    let window = &op.window;
    let mut pads = vec![];
    if op.groups == 1 && window.strides.iter().any(|&own| own > 1) {
        return b.emit(op, &[g, filter]);
    }
    for (axis, size) in op.sizes.iter().enumerate() {
        let reach = window.extent(axis) - 1;
        let stride = window.strides[axis];
        let before = Dim::from(reach) - &op.crop[axis];
        let count = b.dims(g).swap_remove(axis + 1);
        pads.push(match (before.known(), (size + reach - &before - count).known()) {
            (Some(before @ 0..), Some(after @ 0..)) if stride == 1 => (before, after),
            _ => {
                g = placed(b, g, axis + 1, &before, stride, &(size + reach))?;
                (0, 0)
            }
        });
    }
    let flipped = b.reverse(filter, &(0..pads.len()).collect::<Vec<_>>())?;
    let window = Window { strides: vec![1; pads.len()], padding: Padding::Explicit(pads), ..window.clone() };
    b.emit(Conv { window, groups: op.groups, activation: Default::default() }, &[g, flipped])
}

/// The gradient of the filter of a convolution of `x`, whose result has the gradient `g`.
fn of_filter(s: &Step, x: ValueId, g: ValueId, window: &Window, groups: i64) -> Result<ValueId> {
    let g = rows(s, g)?;
    let inputs = s.dims(x).swap_remove(s.rank(x) - 1) / groups;
    let [pixels, outputs] = [0, 1].map(|at| s.dims(g).swap_remove(at));
    let taps = window.kernel.iter().product::<i64>();
    let dims = [window.kernel.iter().map(|&own| own.into()).collect(), vec![inputs.clone(), outputs.clone()]].concat();
    let seen = s.patches(x, window, false, 0.0)?.0;
    if inputs.is(1) && outputs.is(groups) {
        let products = s.mul(s.reshape(seen, vec![pixels, taps.into(), outputs])?, s.unsqueeze(g, &[1])?)?;
        return s.reshape(s.reduce(Reduction::Sum, products, &[0], false)?, dims);
    }
    let seen =
        s.transpose(s.reshape(seen, vec![pixels.clone(), taps.into(), groups.into(), inputs.clone()])?, &[2, 1, 3, 0])?;
    let seen = s.reshape(seen, vec![groups.into(), inputs * taps, pixels.clone()])?;
    let g = s.move_axis(s.reshape(g, vec![pixels, groups.into(), outputs / groups])?, 1, 0)?;
    s.reshape(s.move_axis(s.matmul(seen, g)?, 0, 1)?, dims)
}

pub fn conv(s: &Step, op: &Conv, g: ValueId) -> Result<Gradients> {
    let (layout, window) = (op.window.layout, Window { layout: LAST, ..op.window.clone() });
    let x = turned(s, s.x[0], layout, LAST)?;
    let g = turned(s, g, layout, LAST)?;
    let gradient = |at| match at {
        0 => {
            let sizes = space(s, x);
            let filter = swapped(s, s.x[1], op.groups)?;
            let crop = window.pads(&sizes).into_iter().map(|own| own.0).collect();
            let adjoint = ConvTranspose { window: plain(&window), groups: op.groups, crop, sizes };
            turned(s, spread(s, g, filter, adjoint)?, LAST, layout)
        }
        1 => of_filter(s, x, g, &window, op.groups),
        _ => s.reduce(Reduction::Sum, rows(s, g)?, &[0], false),
    };
    s.each(|at| Some(gradient(at)))
}

pub fn conv_transpose(s: &Step, op: &ConvTranspose, g: ValueId) -> Result<Gradients> {
    let layout = op.window.layout;
    let window = plain(&op.window);
    let x = turned(s, s.x[0], layout, LAST)?;
    let g = turned(s, g, layout, LAST)?;
    let mut lengths = ConvTranspose::full_sizes(&window, &space(s, x)).into_iter().enumerate();
    let whole = lengths.try_fold(g, |g, (axis, length)| placed(s, g, axis + 1, &op.crop[axis], 1, &length))?;
    let gradient = |at| match at {
        0 => {
            let adjoint = Conv { window: window.clone(), groups: op.groups, activation: Default::default() };
            turned(s, s.emit(adjoint, &[whole, swapped(s, s.x[1], op.groups)?])?, LAST, layout)
        }
        1 => swapped(s, of_filter(s, whole, x, &window, op.groups)?, op.groups),
        _ => s.reduce(Reduction::Sum, rows(s, g)?, &[0], false),
    };
    s.each(|at| Some(gradient(at)))
}

pub fn pool(s: &Step, op: &Pool, g: ValueId) -> Result<Gradients> {
    let (layout, window) = (op.window.layout, Window { layout: LAST, ..op.window.clone() });
    if op.kind != Pooling::Max && (op.ceil || window.padding != window.no_padding()) {
        return s.through(&|x| decompose::pool_after_pad(s, op, x[0], &s.dims(g)));
    }
    let x = turned(s, s.x[0], layout, LAST)?;
    let g = turned(s, g, layout, LAST)?;
    let sums = if op.kind == Pooling::Max {
        let dims = s.dims(g);
        let largest = s.largest_pixels(x, &window, op.ceil)?;
        let in_line =
            |own| s.reshape(own, vec![dims[0].clone(), Dim::product(&space(s, g)), dims[dims.len() - 1].clone()]);
        // Where a NaN hides the largest, the last pixel stands in.
        let pixels = Dim::product(&space(s, x));
        let places = in_line(largest)?;
        let places = s.min(places, s.sizes(s.dtype(places), &[], vec![&pixels - 1])?)?;
        s.reshape(sent_to(s, in_line(g)?, places, 1, &pixels)?, s.dims(x))?
    } else {
        shared_out(s, s.div(g, window.kernel.iter().product::<i64>() as f64)?, &window, space(s, x))?
    };
    Ok(vec![Some(turned(s, sums, LAST, layout)?)])
}

/// Adds each element of `g` to all the pixels under its window.
fn shared_out(b: &Builder, mut g: ValueId, window: &Window, sizes: Vec<Dim>) -> Result<ValueId> {
    let is_tiling = |axis: usize| window.kernel[axis] == window.strides[axis] || b.dims(g)[axis + 1].is(1);
    if !(0..sizes.len()).all(|axis| window.dilations[axis] == 1 && is_tiling(axis)) {
        let Some(groups) = b.dims(g)[sizes.len() + 1].known() else { unsupported!("its channels must be fixed") };
        let ones =
            b.filled(b.dtype(g), 1.0, window.kernel.iter().chain(&[1, groups]).map(|&own| own.into()).collect())?;
        return spread(
            b,
            g,
            ones,
            ConvTranspose { window: plain(window), groups, crop: vec![Dim::ZERO; sizes.len()], sizes },
        );
    }
    for (axis, (size, &times)) in (1..).zip(sizes.iter().zip(&window.kernel)) {
        let mut dims = b.dims(g);
        let split = |times: i64| vec![Dim::product(&dims[..=axis]), times.into(), Dim::product(&dims[axis + 1..])];
        let repeated = b.broadcast_to(b.reshape(g, split(1))?, split(times))?;
        dims[axis] = &dims[axis] * times;
        g = b.fit(b.reshape(repeated, dims)?, axis, size)?;
    }
    Ok(g)
}
