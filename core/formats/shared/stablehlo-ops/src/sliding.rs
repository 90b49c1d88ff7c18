//! StableHLO's sliding window, which is more general than the primitives': it may span any axes, have free sizes and
//! negative pads, and dilate its operand.

use tensorlathe_builder::Builder;
use tensorlathe_ir::prim::{Layout, Padding, SliceAxis, Window, permute};
use tensorlathe_ir::{DType, Dim, Result, ValueId, limits, list};

use crate::lower_shape::padded;

/// A window. Each field has an entry for each axis.
#[derive(Clone)]
pub struct SlidingWindow {
    pub(crate) sizes: Vec<Dim>,
    pub(crate) strides: Vec<i64>,
    /// How far apart the operand's elements are put.
    pub(crate) base_dilations: Vec<i64>,
    /// How far apart the window's taps are.
    pub(crate) dilations: Vec<i64>,
    pub(crate) pads: Vec<(Dim, Dim)>,
}

impl SlidingWindow {
    /// `steps` are the strides, the base dilations and the window's dilations. `pads` has the pad before and the pad
    /// after for each axis in turn. An empty list is the default.
    pub fn new(sizes: Vec<Dim>, steps: [Vec<i64>; 3], pads: Vec<Dim>) -> Result<Self> {
        let rank = sizes.len();
        let steps = steps.map(|given| if given.is_empty() { vec![1; rank] } else { given });
        let pads = if pads.is_empty() { vec![Dim::ZERO; 2 * rank] } else { pads };
        let are_valid =
            |steps: &Vec<i64>| steps.len() == rank && steps.iter().all(|step| (1..=limits::AXIS).contains(step));
        let is_empty = sizes.iter().any(|size| Dim::ZERO.at_least(size));
        let fits = steps.iter().all(are_valid) && pads.len() == 2 * rank && !is_empty;
        ensure!(fits, "its strides, dilations or padding do not fit a window of {}", list(&sizes));
        let [strides, base_dilations, dilations] = steps;
        let pads = pads.chunks(2).map(|pair| (pair[0].clone(), pair[1].clone())).collect();
        Ok(Self { sizes, strides, base_dilations, dilations, pads })
    }

    /// Whether it leaves this axis as it is.
    pub(crate) fn is_identity(&self, axis: usize) -> bool {
        let (before, after) = &self.pads[axis];
        self.sizes[axis].is(1)
            && self.strides[axis] == 1
            && self.base_dilations[axis] == 1
            && before.is(0)
            && after.is(0)
    }

    pub(crate) fn dilates_operand(&self) -> bool {
        self.base_dilations.iter().any(|&dilation| dilation > 1)
    }

    /// The same window over these axes only.
    pub(crate) fn along(&self, axes: &[usize]) -> Self {
        Self {
            sizes: permute(&self.sizes, axes),
            strides: permute(&self.strides, axes),
            base_dilations: permute(&self.base_dilations, axes),
            dilations: permute(&self.dilations, axes),
            pads: permute(&self.pads, axes),
        }
    }

    /// Applies the base dilations and the pads to the axes of `x` from `first_axis` on.
    pub(crate) fn dilate_and_pad(&self, b: &Builder, x: ValueId, first_axis: usize, fill: ValueId) -> Result<ValueId> {
        let mut pads = vec![(Dim::ZERO, Dim::ZERO); b.rank(x)];
        let mut gaps = vec![Dim::ZERO; b.rank(x)];
        for (axis, (pad, dilation)) in (first_axis..).zip(self.pads.iter().zip(&self.base_dilations)) {
            pads[axis] = pad.clone();
            gaps[axis] = (dilation - 1).into();
        }
        padded(b, x, fill, &pads, &gaps)
    }

    /// The primitives' window, with no padding, if they can have one like this.
    pub(crate) fn window(&self, layout: Layout) -> Option<Window> {
        let rank = self.sizes.len();
        let window = Window {
            layout,
            kernel: self.sizes.iter().map(Dim::known).collect::<Option<_>>()?,
            strides: self.strides.clone(),
            dilations: self.dilations.clone(),
            padding: Padding::Explicit(vec![(0, 0); rank]),
        };
        window.validate(rank).is_ok().then_some(window)
    }

    /// That window's padding over `space`, if it can do all the padding itself.
    pub(crate) fn padding(&self, window: &Window, space: &[Dim]) -> Option<Padding> {
        if self.dilates_operand() {
            return None;
        }
        if let Some(pads) = self.explicit_pads(window) {
            return Some(Padding::Explicit(pads));
        }
        [Padding::Same, Padding::SameLower].into_iter().find(|padding| self.pads_like(padding, window, space))
    }

    /// The pads, if all are fixed, none is negative, and each is smaller than the window.
    fn explicit_pads(&self, window: &Window) -> Option<Vec<(i64, i64)>> {
        let mut pads = Vec::new();
        for (axis, (before, after)) in self.pads.iter().enumerate() {
            let fixed = |pad: &Dim| pad.known().filter(|pad| (0..window.extent(axis)).contains(pad));
            pads.push((fixed(before)?, fixed(after)?));
        }
        Some(pads)
    }

    /// Whether its pads are those that `padding` gives, whatever the free sizes in `space` are.
    fn pads_like(&self, padding: &Padding, window: &Window, space: &[Dim]) -> bool {
        let expected_pads = Window { padding: padding.clone(), ..window.clone() }.pads(space);
        for (axis, ((expected_before, expected_after), (before, after))) in
            expected_pads.iter().zip(&self.pads).enumerate()
        {
            let agree = |expected, actual| {
                pads_agree(expected, actual, &space[axis], window.extent(axis) + window.strides[axis])
            };
            if !agree(expected_before, before) || !agree(expected_after, after) {
                return false;
            }
        }
        true
    }

    /// What the window covers at each position, and the axes of its taps. Each of those follows the axis that it is
    /// for.
    pub(crate) fn patches(&self, b: &Builder, x: ValueId, fill: ValueId) -> Result<(ValueId, Vec<usize>)> {
        let mut x = self.dilate_and_pad(b, x, 0, fill)?;
        let mut tap_axes = vec![];
        for (window_axis, size) in self.sizes.iter().enumerate() {
            let axis = window_axis + tap_axes.len();
            let stride = self.strides[window_axis];
            let dilation = self.dilations[window_axis];
            let position_count = ((&b.dims(x)[axis] - (size - 1) * dilation - 1) / stride + 1).greatest(0);
            if size.is(1) {
                x = b.slice(x, [(axis, SliceAxis { start: Dim::ZERO, size: position_count, step: stride })])?;
                continue;
            }
            let starts = b.unsqueeze(b.mul(b.iota(DType::I32, position_count)?, stride as f64)?, &[1])?;
            let offsets = b.mul(b.iota(DType::I32, size.clone())?, dilation as f64)?;
            x = b.gather(x, b.add(starts, offsets)?, axis, 0)?;
            tap_axes.push(axis + 1);
        }
        Ok((x, tap_axes))
    }
}

/// Whether two expressions for a pad are equal at every value of the first symbol in the axis's `size`.
///
/// Such pads repeat with the stride once the input is longer than the window, so trying small values is enough. `span`
/// is the window's extent plus its stride.
fn pads_agree(expected: &Dim, actual: &Dim, size: &Dim, span: i64) -> bool {
    const SPARE_TRIALS: i64 = 1024;
    const MOST_TRIALS: i64 = 4096;
    if expected == actual {
        return true;
    }
    let symbols = size.symbols();
    let evaluate =
        |pad: &Dim, value: i64| pad.substitute(&|symbol| (Some(symbol) == symbols.first()).then(|| value.into()));
    let agree_at = |value| evaluate(expected, value).known().is_some_and(|pad| evaluate(actual, value).is(pad));
    let trials = 2 * span + SPARE_TRIALS;
    trials < MOST_TRIALS && (1..trials).all(agree_at)
}
