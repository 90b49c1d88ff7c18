//! The part of an axis that a slice takes, and its spelling as Python's `start:end:step`.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::{Dim, Symbol, limits};

/// A size at which no constant bound of an ordinary slice is clamped.
const AMPLE: i64 = 1 << 20;
/// How many ends are tried for a range with a long step.
const MOST_ENDS: i64 = 8;
/// How many of the latest symbols are tried as a bound.
const MOST_SYMBOLS: usize = 3;

/// Takes `size` elements from `start` on, `step` apart. All of them lie inside the axis. If there are none, `start`
/// may lie outside it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct SliceAxis {
    pub start: Dim,
    pub size: Dim,
    pub step: i64,
}

impl SliceAxis {
    /// All of an axis of `size`.
    pub fn whole(size: &Dim) -> Self {
        Self { start: Dim::ZERO, size: size.clone(), step: 1 }
    }

    /// Python's `start:end:step` on an axis of `length`. The step is not 0.
    pub fn clamped(length: &Dim, start: Option<&Dim>, end: Option<&Dim>, step: i64) -> Self {
        let (low, high) = if step > 0 { (Dim::ZERO, length.clone()) } else { (Dim::from(-1), length - 1) };
        // A negative bound counts from the end, and one outside the axis is moved to its edge.
        let place = |bound: &Dim| match bound.known() {
            Some(n) if n >= limits::AXIS => high.clone(),
            Some(n) if n <= -limits::AXIS => low.clone(),
            _ if bound.at_least(0) => bound.least(&high),
            _ => (bound + bound.is_less(0) * length).greatest(&low).least(&high),
        };
        if step < 0 {
            let start = start.map_or(high.clone(), place);
            let span = &start - end.map_or(low.clone(), place);
            let span = if span == *length { span } else { span.greatest(0) };
            return Self { start, size: span.div_ceil(-step), step };
        }
        // A bound is left unclamped where the span's floor of 0 does the same, which keeps the expressions short.
        let first = match start {
            Some(&Dim::Known(position @ 0..limits::AXIS)) if length.known().is_none() => position.into(),
            _ => start.map_or(Dim::ZERO, place),
        };
        let limit = match end {
            Some(&Dim::Known(back @ ..0)) if back > -limits::AXIS => length + back,
            _ => end.map_or(length.clone(), place),
        };
        let span = match start {
            _ if first.is(0) && limit == *length => limit,
            Some(&Dim::Known(back @ ..0)) if back > -limits::AXIS && limit == *length => length.least(-back),
            _ => (limit - &first).greatest(0),
        };
        if span.is(0) {
            return Self { step, ..Self::whole(&Dim::ZERO) };
        }
        Self { start: first.shortened(), size: span.shortened().div_ceil(step), step }
    }

    /// A start and an end that take this range from an axis of `length` by Python's rules, which ONNX's agree with
    /// on them. They count from the axis's end where that makes them constant.
    pub fn python_bounds(&self, length: &Dim) -> (Dim, Dim) {
        // XNNPACK takes a constant end of 0 for the end of the axis.
        if self.size.is(0) {
            return (Dim::ONE, Dim::ONE);
        }
        if let Some(bounds) = self.plain_bounds(length) {
            return bounds;
        }
        let end = &self.start + &self.size * self.step;
        if self.step > 0 {
            let from_end = |position: &Dim| Some(position - length).filter(|back| matches!(back.known(), Some(..0)));
            let start = from_end(&self.start).filter(|_| self.start.known().is_none());
            let end = if end.at_least(length) { limits::AXIS.into() } else { end };
            return (start.unwrap_or(self.start.clone()), end);
        }
        // Going backward, -1 would mean the last element. Counted from the end, it is before the first.
        let end = end - length;
        if self.size.at_least(1) || self.start == length - 1 {
            return (&self.start - length, end);
        }
        // ONNX moves a start before the axis onto its first element, so an empty range is written as `0:0`.
        let is_filled = self.size.least(1);
        (&self.start * &is_filled, end * is_filled)
    }

    /// Bounds that need no arithmetic: constants, which are guessed from the range at one ample size, or integers from
    /// data. A guess is kept if it gives this very range.
    fn plain_bounds(&self, length: &Dim) -> Option<(Dim, Dim)> {
        let at_ample = |dim: &Dim| dim.substitute(&|_| Some(AMPLE.into())).known();
        let ample_length = at_ample(length)?;
        // A position in the far half of a free axis is taken to count from the end.
        let bound = |position: i64| match position {
            ..0 => -limits::AXIS,
            _ if position >= ample_length => limits::AXIS,
            _ if position > ample_length / 2 && length.known().is_none() => position - ample_length,
            _ => position,
        };
        let from_data = |dim: &Dim| {
            let symbols: BTreeSet<Symbol> = dim.symbols().into_iter().filter(|symbol| !symbol.is_input()).collect();
            symbols.into_iter().rev().take(MOST_SYMBOLS).map(Dim::from)
        };
        let last = at_ample(&self.last())?;
        let past_last = |distance: i64| Dim::from(bound(last.saturating_add(distance * self.step.signum())));
        let constant_ends = (1..=self.step.abs().min(MOST_ENDS)).map(past_last);
        let ends: Vec<Dim> = constant_ends.chain([limits::AXIS.into()]).chain(from_data(&self.size)).collect();
        let starts = [Dim::from(bound(at_ample(&self.start)?))].into_iter().chain(from_data(&self.start));
        for start in starts.filter(|start| self.step > 0 || start.at_least(-1)) {
            let gives_this_range = |end: &&Dim| Self::clamped(length, Some(&start), Some(end), self.step) == *self;
            if let Some(end) = ends.iter().find(gives_this_range) {
                return Some((start, end.clone()));
            }
        }
        None
    }

    /// The position of the last element taken.
    pub fn last(&self) -> Dim {
        &self.start + (&self.size - 1) * self.step
    }
}
