//! The kinds of non-maximum suppression that are built from the plain one, or from loops.

use tensorlathe_ir::prim::{Binary, PadMode, Reduction, Unary};
use tensorlathe_ir::{DType, Dim, Result, ValueId};

use crate::Builder;

impl Builder {
    /// Intersection over union, of each of `boxes` with the one at `chosen`.
    fn overlaps(&self, boxes: ValueId, chosen: ValueId) -> Result<ValueId> {
        let corners = self.split_evenly(boxes, self.rank(boxes).saturating_sub(1), 2)?;
        let low = self.min(corners[0], corners[1])?;
        let high = self.max(corners[0], corners[1])?;
        let own = |x| self.gather(x, chosen, 0, 0);
        let area = |low, high| self.reduce(Reduction::Prod, self.max(self.sub(high, low)?, 0.0)?, &[-1], false);
        let areas = area(low, high)?;
        let shared = area(self.max(low, own(low)?)?, self.min(high, own(high)?)?)?;
        self.select(self.less(0.0, shared)?, self.div(shared, self.sub(self.add(areas, own(areas)?)?, shared)?)?, 0.0)
    }

    /// Suppression in which an overlap lowers a box's score. Gives the positions and scores of the kept boxes, padded
    /// to `most`, and their count. `drops` says which overlaps remove a box outright.
    pub fn suppress_softly(
        &self,
        [boxes, scores, least, sigma]: [ValueId; 4],
        most: &Dim,
        drops: &dyn Fn(ValueId) -> Result<ValueId>,
    ) -> Result<[ValueId; 3]> {
        let room = most.greatest(1);
        let dtype = self.dtype(scores);
        let is_soft = self.less(0.0, sigma)?;
        let scale = self.select(is_soft, self.div(-0.5, self.select(is_soft, sigma, 1.0)?)?, 0.0)?;
        let slots = self.iota(DType::I32, room.clone())?;
        let numbers = Dim::product(&self.dims(scores));
        let lowest = dtype.range().0;
        let both = |a, b| self.binary(Binary::And, a, b);
        let least = self.max(least, lowest)?;
        // A negative score rises as it decays. The runtimes let it rise only once it is the best: `owed` waits.
        let turn = |state: &[ValueId]| {
            let &[count, kept, kept_scores, scores, owed] = state else { bail!("its state is incomplete") };
            let best = self.arg_reduce(true, scores, 0, DType::I32, false)?;
            let is_best = self.equal(self.iota(DType::I32, numbers.clone())?, best)?;
            let is_taken = self.equal(self.gather(owed, best, 0, 0)?, 1.0)?;
            let overlap = self.overlaps(boxes, best)?;
            let decay = self.unary(Unary::Exp, self.mul(scale, self.square(overlap)?)?)?;
            let owed = self.select(is_taken, self.mul(owed, decay)?, owed)?;
            let pays = self.binary(Binary::Or, is_best, self.less(0.0, scores)?)?;
            let is_gone = both(is_taken, self.binary(Binary::Or, is_best, drops(overlap)?)?)?;
            let next = self.select(pays, self.mul(scores, owed)?, scores)?;
            let is_slot = self.equal(slots, count)?;
            Ok(vec![
                self.add(count, self.cast(is_taken, DType::I32)?)?,
                self.select(both(is_slot, is_taken)?, best, kept)?,
                self.select(both(is_slot, is_taken)?, self.gather(scores, best, 0, 0)?, kept_scores)?,
                self.select(is_gone, lowest, next)?,
                self.select(pays, 1.0, owed)?,
            ])
        };
        let goes_on = |state: &[ValueId]| {
            let has_room = self.less(state[0], self.sizes(DType::I32, &[], vec![most.clone()])?)?;
            both(has_room, self.less(least, self.reduce(Reduction::Max, state[3], &[0], false)?)?)
        };
        let start = [
            self.scalar(DType::I32, 0.0)?,
            self.filled(DType::I32, 0.0, vec![room.clone()])?,
            self.filled(dtype, 0.0, vec![room])?,
            scores,
            self.filled(dtype, 1.0, vec![numbers.clone()])?,
        ];
        let last = self.repeat_while(&start, &goes_on, &turn)?;
        Ok([self.narrow(last[1], 0, 0, most)?, self.narrow(last[2], 0, 0, most)?, last[0]])
    }

    /// Suppresses each class on its own, and keeps the best `most` of all. `boxes` are `[classes or 1, count, 4]`, and
    /// `scores` are `[classes, count]`. Gives boxes, scores and classes, padded with zeros, and their count.
    pub fn suppress_classes(
        &self,
        [boxes, scores, overlap, least]: [ValueId; 4],
        per_class: &Dim,
        most: &Dim,
    ) -> Result<[ValueId; 4]> {
        let [classes, count] = &self.dims(scores)[..] else { bail!("its scores must be boxes by classes") };
        let boxes = self.broadcast_to(boxes, vec![classes.clone(), count.clone(), 4.into()])?;
        let survivors = |own: &[ValueId], _: &[ValueId]| {
            let kept = self.suppress([own[0], own[1], overlap], Some(least), per_class.clone())?;
            let numbers = self.pad(self.add(kept, 1.0)?, vec![(Dim::ONE, Dim::ZERO)], PadMode::Constant, None)?;
            let is_kept =
                self.equal(self.unsqueeze(numbers, &[1])?, self.add(self.iota(DType::I32, count.clone())?, 1.0)?)?;
            Ok(vec![self.select(self.reduce(Reduction::Max, is_kept, &[0], false)?, own[1], f64::from(f32::MIN))?])
        };
        let left = self.flatten(self.scan(&[boxes, scores], &[], 1, &survivors)?[0])?;
        let [best, at] = self.top_k(left, most.least(classes * count), 0, true)?;
        let is_valid = self.less(f64::from(f32::MIN), best)?;
        let padded = |x| self.fit(self.select(self.lay_along(is_valid, 0, self.rank(x))?, x, 0.0)?, 0, most);
        let labels = self.cast(self.div(at, self.sizes(DType::I32, &[], vec![count.clone()])?)?, DType::F32)?;
        Ok([
            padded(self.gather(self.reshape(boxes, vec![classes * count, 4.into()])?, at, 0, 0)?)?,
            padded(best)?,
            padded(labels)?,
            self.reduce(Reduction::Sum, self.cast(is_valid, DType::I32)?, &[0], false)?,
        ])
    }
}
