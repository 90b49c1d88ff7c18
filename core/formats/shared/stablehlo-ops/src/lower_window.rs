//! Lowers the ops that reduce or select within a sliding window.

use tensorlathe_builder::Builder;
use tensorlathe_format::lower::{Cx, MultiRule, Rule, only};
use tensorlathe_ir::prim::{Binary, CumSum, Layout, Padding, Pool, Pooling, Reduction, SliceAxis, Window, permute};
use tensorlathe_ir::{DType, Dim, Result, ValueId, limits, list};

use crate::lower_index::update_rows;
use crate::lower_reduce::{Combiner, fold};
use crate::lower_shape::{dims, ints, padded};

pub const RULES: &[(&str, Rule)] = &[("stablehlo.select_and_scatter", select_and_scatter)];

pub const MULTI_RULES: &[(&str, MultiRule)] = &[
    ("stablehlo.reduce_window", |c| reduce_window(c, &Sliding::of_attrs(c)?, 0)),
    ("stablehlo.custom_call@stablehlo.dynamic_reduce_window", |c| {
        let at = 2 * c.node.outputs.len();
        let steps = [c.ints_at(at + 1)?, c.ints_at(at + 2)?, c.ints_at(at + 3)?];
        reduce_window(c, &Sliding::new(c.sizes_at(at)?, steps, c.values_at(at + 4)?)?, 5)
    }),
];

/// A window over any axes.
#[derive(Clone)]
pub struct Sliding {
    pub sizes: Vec<Dim>,
    pub strides: Vec<i64>,
    /// How far apart the operand's elements are put, and how far apart the window's taps are.
    pub spacings: Vec<i64>,
    pub dilations: Vec<i64>,
    pub pads: Vec<(Dim, Dim)>,
}

impl Sliding {
    /// `steps` are the strides, the spacings and the dilations. An empty list is the default.
    pub fn new(sizes: Vec<Dim>, steps: [Vec<i64>; 3], pads: Vec<Dim>) -> Result<Self> {
        let count = sizes.len();
        let steps = steps.map(|own| if own.is_empty() { vec![1; count] } else { own });
        let pads = if pads.is_empty() { vec![Dim::ZERO; 2 * count] } else { pads };
        let is_sane = |own: &Vec<i64>| own.len() == count && own.iter().all(|n| (1..=limits::AXIS).contains(n));
        let fits =
            steps.iter().all(is_sane) && pads.len() == 2 * count && !sizes.iter().any(|size| Dim::ZERO.at_least(size));
        ensure!(fits, "its strides, dilations or padding do not fit a window of {}", list(&sizes));
        let [strides, spacings, dilations] = steps;
        let pads = pads.chunks(2).map(|own| (own[0].clone(), own[1].clone()));
        Ok(Self { sizes, strides, spacings, dilations, pads: pads.collect() })
    }

    fn of_attrs(c: &Cx) -> Result<Self> {
        let steps = [ints(c, "window_strides")?, ints(c, "base_dilations")?, ints(c, "window_dilations")?];
        Self::new(dims(c, "window_dimensions")?, steps, dims(c, "padding")?)
    }

    fn is_idle(&self, axis: usize) -> bool {
        let (before, after) = &self.pads[axis];
        self.sizes[axis].is(1) && self.strides[axis] == 1 && self.spacings[axis] == 1 && before.is(0) && after.is(0)
    }

    fn along(&self, axes: &[usize]) -> Self {
        let [strides, spacings, dilations] =
            [&self.strides, &self.spacings, &self.dilations].map(|own| permute(own, axes));
        Self { sizes: permute(&self.sizes, axes), strides, spacings, dilations, pads: permute(&self.pads, axes) }
    }

    /// Spaces and pads the axes of `x` from `first` on.
    pub fn prepared(&self, b: &Builder, x: ValueId, first: usize, fill: ValueId) -> Result<ValueId> {
        let mut pads = vec![(Dim::ZERO, Dim::ZERO); b.rank(x)];
        let mut gaps = vec![Dim::ZERO; b.rank(x)];
        for (axis, (own, spacing)) in (first..).zip(self.pads.iter().zip(&self.spacings)) {
            pads[axis] = own.clone();
            gaps[axis] = (spacing - 1).into();
        }
        padded(b, x, fill, &pads, &gaps)
    }

    /// The primitives' window, with no padding.
    pub fn window(&self, layout: Layout) -> Option<Window> {
        let kernel = self.sizes.iter().map(Dim::known);
        let padding = Padding::Explicit(vec![(0, 0); self.sizes.len()]);
        let strides = self.strides.clone();
        let dilations = self.dilations.clone();
        let window = Window { layout, kernel: kernel.collect::<Option<_>>()?, strides, dilations, padding };
        window.validate(self.sizes.len()).ok().map(|()| window)
    }

    /// That window's padding over `space`, if it can do all the padding itself.
    pub fn padding(&self, window: &Window, space: &[Dim]) -> Option<Padding> {
        let fixed = |(axis, (before, after)): (usize, &(Dim, Dim))| {
            before.known().zip(after.known()).filter(|&(a, b)| a.min(b) >= 0 && a.max(b) < window.extent(axis))
        };
        // Such pads repeat with the stride, once the input is longer than the window.
        let agree = |[size, a, b]: [&Dim; 3], axis: usize| {
            let symbols = size.symbols();
            let tried = 2 * (window.extent(axis) + window.strides[axis]) + 1024;
            let at = |dim: &Dim, n: i64| dim.substitute(&|own| (Some(own) == symbols.first()).then(|| n.into()));
            a == b || (tried < 4096 && (1..tried).all(|n| at(a, n).known().is_some_and(|own| at(b, n).is(own))))
        };
        let is_padding = |padding: &Padding| {
            let own = Window { padding: padding.clone(), ..window.clone() }.pads(space);
            let mut pairs = own.iter().zip(&self.pads).zip(space).enumerate();
            pairs.all(|(axis, ((a, b), size))| agree([size, &a.0, &b.0], axis) && agree([size, &a.1, &b.1], axis))
        };
        if self.spacings.iter().any(|&own| own > 1) {
            return None;
        }
        let explicit = self.pads.iter().enumerate().map(fixed).collect::<Option<_>>().map(Padding::Explicit);
        explicit.or_else(|| [Padding::Same, Padding::SameLower].into_iter().find(is_padding))
    }

    /// What the window covers at each position, and the axes of its taps.
    fn patches(&self, b: &Builder, x: ValueId, fill: ValueId) -> Result<(ValueId, Vec<usize>)> {
        let mut x = self.prepared(b, x, 0, fill)?;
        let mut taps = vec![];
        for (at, size) in self.sizes.iter().enumerate() {
            let axis = at + taps.len();
            let step = self.strides[at];
            let dilation = self.dilations[at];
            let count = ((&b.dims(x)[axis] - (size - 1) * dilation - 1) / step + 1).greatest(0);
            if size.is(1) {
                x = b.slice(x, [(axis, SliceAxis { start: Dim::ZERO, size: count, step })])?;
                continue;
            }
            let starts = b.unsqueeze(b.mul(b.iota(DType::I32, count)?, step as f64)?, &[1])?;
            x = b.gather(x, b.add(starts, b.mul(b.iota(DType::I32, size.clone())?, dilation as f64)?)?, axis, 0)?;
            taps.push(axis + 1);
        }
        Ok((x, taps))
    }
}

/// `settings` is how many operands describe the window.
pub fn reduce_window(c: &Cx, sliding: &Sliding, settings: usize) -> Result<Vec<ValueId>> {
    let args = c.args();
    let count = c.node.outputs.len();
    ensure!(count > 0 && args.len() >= 2 * count + settings, "it needs a first value for each operand");
    let operands = &args[..count];
    let starts = &args[count..2 * count];
    ensure!(operands.iter().all(|&x| c.rank(x) == sliding.sizes.len()), "its window must have its operands' rank");
    let combiner = Combiner::new(c, 0, operands, &args[2 * count + settings..])?;
    if let Some(kind) = combiner.reduction().filter(|&kind| combiner.is_neutral(kind, starts[0]))
        && let Some(result) = pooled(c, sliding, kind, combiner.cast(0, args[0])?, combiner.cast(0, starts[0])?)?
    {
        return Ok(vec![result]);
    }
    let patches = operands.iter().zip(starts).map(|(&x, &fill)| sliding.patches(c, x, fill));
    let (patches, taps): (Vec<_>, Vec<_>) = patches.collect::<Result<Vec<_>>>()?.into_iter().unzip();
    combiner.reduce(&patches, starts, &taps[0])
}

/// The result as a running sum or a pooling, if it is one.
fn pooled(b: &Builder, sliding: &Sliding, kind: Reduction, x: ValueId, fill: ValueId) -> Result<Option<ValueId>> {
    let dims = b.dims(x);
    let rank = b.rank(x);
    let active: Vec<usize> = (0..rank).filter(|&axis| !sliding.is_idle(axis)).collect();
    if let (&[axis], Reduction::Sum) = (&active[..], kind) {
        let own = sliding.along(&active);
        let (before, after) = &sliding.pads[axis];
        let is_whole = own.sizes[0] == dims[axis] && [own.strides, own.spacings, own.dilations] == [[1]; 3];
        if is_whole && before + after == &dims[axis] - 1 && (before.is(0) || after.is(0)) {
            return b.emit(CumSum { axis, exclusive: false, reverse: before.is(0) }, &[x]).map(Some);
        }
    }
    if !b.dtype(x).is_float() || !matches!(kind, Reduction::Sum | Reduction::Max) || !(1..=3).contains(&active.len()) {
        return Ok(None);
    }
    let spans =
        |layout: &Layout| (3..=5).contains(&rank) && active.iter().all(|own| layout.spatial_axes(rank).contains(own));
    let Some(layout) = [Layout::ChannelsLast, Layout::ChannelsFirst].into_iter().find(spans) else {
        // The other axes become a batch of images with one channel.
        let order: Vec<usize> = (0..rank).filter(|axis| !active.contains(axis)).chain(active.clone()).collect();
        let outer = permute(&dims, &order[..rank - active.len()]);
        let inner = sliding.along(&active);
        let images = [vec![Dim::product(&outer)], permute(&dims, &active), vec![Dim::ONE]].concat();
        let images = b.reshape(b.transpose(x, &order)?, images)?;
        let Some(result) = pool(b, &inner, Layout::ChannelsLast, kind, images, fill)? else { return Ok(None) };
        let result = b.reshape(result, [&outer[..], &b.dims(result)[1..=active.len()]].concat())?;
        return b.transpose(result, &tensorlathe_ir::prim::inverse(&order)).map(Some);
    };
    pool(b, &sliding.along(&layout.spatial_axes(rank).collect::<Vec<_>>()), layout, kind, x, fill)
}

fn pool(
    b: &Builder,
    sliding: &Sliding,
    layout: Layout,
    kind: Reduction,
    mut x: ValueId,
    fill: ValueId,
) -> Result<Option<ValueId>> {
    let (Some(mut window), spatial) = (sliding.window(layout), layout.spatial_axes(b.rank(x))) else { return Ok(None) };
    match sliding.padding(&window, &b.dims(x)[spatial.clone()]) {
        Some(padding) => window.padding = padding,
        None => x = sliding.prepared(b, x, spatial.start, fill)?,
    }
    if window.positions(&b.dims(x)[spatial], false).is_err() {
        return Ok(None);
    }
    let area: f64 = window.kernel.iter().map(|&size| size as f64).product();
    Ok(Some(match kind {
        Reduction::Max => b.emit(Pool { kind: Pooling::Max, window, ceil: false }, &[x])?,
        _ => b.mul(b.emit(Pool { kind: Pooling::AverageWithPadding, window, ceil: false }, &[x])?, area)?,
    }))
}

/// Padding is never selected.
fn select_and_scatter(c: &Cx) -> Result<ValueId> {
    let args = c.args();
    let sliding = Sliding::of_attrs(c)?;
    let [x, source, start] = [c.x()?, c.arg(1)?, c.arg(2)?];
    ensure!(sliding.sizes.len() == c.rank(x), "its window must have its operand's rank");
    let selector = Combiner::new(c, 0, &[x], &args[3..])?;
    let combiner = Combiner::new(c, 1, &[source], &args[3..])?;
    let count = Dim::product(&c.dims(x));
    let places = c.iota(DType::I32, count.clone())?;
    let outside = c.sizes(DType::I32, &[], vec![count.clone()])?;
    let (values, taps) = sliding.patches(c, x, c.scalar(c.dtype(x), 0.0)?)?;
    let (places, _) = sliding.patches(c, c.reshape(places, c.dims(x))?, outside)?;
    let choose = |both: &[ValueId]| {
        let is_chosen =
            c.binary(Binary::And, only(selector.apply(&[both[0], both[2]])?)?, c.less(both[1], outside)?)?;
        let keeps = c.binary(Binary::Or, is_chosen, c.equal(both[3], outside)?)?;
        Ok(vec![c.select(keeps, both[0], both[2])?, c.select(keeps, both[1], both[3])?])
    };
    let targets = c.flatten(fold(c, &[values, places], &taps, &choose)?[1])?;
    let table = c.broadcast_to(combiner.cast(0, start)?, vec![&count + 1, Dim::ONE])?;
    let updates = c.reshape(combiner.cast(0, source)?, vec![c.dims(targets).remove(0), Dim::ONE])?;
    let table = only(update_rows(c, &combiner, &[table], targets, &[updates], false)?)?;
    c.reshape(c.narrow(table, 0, 0, count)?, c.dims(x))
}
