//! The kinds of non-maximum suppression that are built from the plain one, or from loops.

use tensorlathe_ir::prim::{Binary, PadMode, Reduction, Unary};
use tensorlathe_ir::{DType, Dim, Result, ValueId};

use crate::Builder;

/// The score that marks a box as suppressed.
const SUPPRESSED: f64 = f32::MIN as f64;

impl Builder {
    /// Intersection over union, of each of `boxes` with the one at `chosen`.
    fn overlaps(&self, boxes: ValueId, chosen: ValueId) -> Result<ValueId> {
        let corners = self.split_evenly(boxes, self.rank(boxes).saturating_sub(1), 2)?;
        let low = self.min(corners[0], corners[1])?;
        let high = self.max(corners[0], corners[1])?;
        let of_chosen = |x| self.gather(x, chosen, 0, 0);
        let area = |low, high| self.reduce(Reduction::Prod, self.max(self.sub(high, low)?, 0.0)?, &[-1], false);
        let areas = area(low, high)?;
        let intersection = area(self.max(low, of_chosen(low)?)?, self.min(high, of_chosen(high)?)?)?;
        let intersects = self.less(0.0, intersection)?;
        let union = self.sub(self.add(areas, of_chosen(areas)?)?, intersection)?;
        self.select(intersects, self.div(intersection, union)?, 0.0)
    }

    /// Soft-NMS, in which an overlap lowers a box's score by the factor `exp(-overlap² / (2 sigma))`. `drops` says
    /// which overlaps remove a box outright.
    ///
    /// Gives the positions and scores of the boxes that stay above `score_threshold`, padded to `most`, and their
    /// count.
    pub fn suppress_softly(
        &self,
        [boxes, scores, score_threshold, sigma]: [ValueId; 4],
        most: &Dim,
        drops: &dyn Fn(ValueId) -> Result<ValueId>,
    ) -> Result<[ValueId; 3]> {
        let room = most.greatest(1);
        let dtype = self.dtype(scores);
        let is_soft = self.less(0.0, sigma)?;
        let scale = self.select(is_soft, self.div(-0.5, self.select(is_soft, sigma, 1.0)?)?, 0.0)?;
        let slots = self.iota(DType::I32, room.clone())?;
        let box_count = Dim::product(&self.dims(scores));
        let (lowest, _) = dtype.range();
        let both = |a, b| self.binary(Binary::And, a, b);
        let score_threshold = self.max(score_threshold, lowest)?;
        // A negative score rises as it decays. The runtimes let it rise only once it is the best, so until then
        // its decay collects in `pending_decay`.
        let turn = |state: &[ValueId]| {
            let &[count, kept, kept_scores, scores, pending_decay] = state else { bail!("its state is incomplete") };
            let best = self.arg_reduce(true, scores, 0, DType::I32, false)?;
            let is_best = self.equal(self.iota(DType::I32, box_count.clone())?, best)?;
            let is_taken = self.equal(self.gather(pending_decay, best, 0, 0)?, 1.0)?;
            let overlap = self.overlaps(boxes, best)?;
            let decay = self.unary(Unary::Exp, self.mul(scale, self.square(overlap)?)?)?;
            let pending_decay = self.select(is_taken, self.mul(pending_decay, decay)?, pending_decay)?;
            let decays_now = self.binary(Binary::Or, is_best, self.less(0.0, scores)?)?;
            let is_removed = both(is_taken, self.binary(Binary::Or, is_best, drops(overlap)?)?)?;
            let next_scores = self.select(decays_now, self.mul(scores, pending_decay)?, scores)?;
            let is_slot = self.equal(slots, count)?;
            Ok(vec![
                self.add(count, self.cast(is_taken, DType::I32)?)?,
                self.select(both(is_slot, is_taken)?, best, kept)?,
                self.select(both(is_slot, is_taken)?, self.gather(scores, best, 0, 0)?, kept_scores)?,
                self.select(is_removed, lowest, next_scores)?,
                self.select(decays_now, 1.0, pending_decay)?,
            ])
        };
        let goes_on = |state: &[ValueId]| {
            let &[count, _, _, scores, _] = state else { bail!("its state is incomplete") };
            let has_room = self.less(count, self.sizes(DType::I32, &[], vec![most.clone()])?)?;
            let best_score = self.reduce(Reduction::Max, scores, &[0], false)?;
            both(has_room, self.less(score_threshold, best_score)?)
        };
        let start = [
            self.scalar(DType::I32, 0.0)?,
            self.filled(DType::I32, 0.0, vec![room.clone()])?,
            self.filled(dtype, 0.0, vec![room])?,
            scores,
            self.filled(dtype, 1.0, vec![box_count.clone()])?,
        ];
        let last = self.repeat_while(&start, &goes_on, &turn)?;
        let [count, kept, kept_scores, ..] = last[..] else { bail!("its state is incomplete") };
        Ok([self.narrow(kept, 0, 0, most)?, self.narrow(kept_scores, 0, 0, most)?, count])
    }

    /// Suppresses each class separately, and keeps the best `most` of all. `boxes` are `[classes or 1, count, 4]`, and
    /// `scores` are `[classes, count]`. Gives boxes, scores and classes, padded with zeros, and their count.
    pub fn suppress_classes(
        &self,
        [boxes, scores, overlap_threshold, score_threshold]: [ValueId; 4],
        per_class: &Dim,
        most: &Dim,
    ) -> Result<[ValueId; 4]> {
        let [classes, count] = &self.dims(scores)[..] else { bail!("its scores must be boxes by classes") };
        let boxes = self.broadcast_to(boxes, vec![classes.clone(), count.clone(), 4.into()])?;
        let suppress_class = |slices: &[ValueId], _: &[ValueId]| {
            let class_boxes = slices[0];
            let class_scores = slices[1];
            let kept = self.suppress(
                [class_boxes, class_scores, overlap_threshold],
                Some(score_threshold),
                per_class.clone(),
            )?;
            // The boxes are numbered from 1, so that a leading 0, which matches none, keeps the vector from being
            // empty.
            let numbers = self.pad(self.add(kept, 1.0)?, vec![(Dim::ONE, Dim::ZERO)], PadMode::Constant, None)?;
            let matches =
                self.equal(self.unsqueeze(numbers, &[1])?, self.add(self.iota(DType::I32, count.clone())?, 1.0)?)?;
            let is_kept = self.reduce(Reduction::Max, matches, &[0], false)?;
            Ok(vec![self.select(is_kept, class_scores, SUPPRESSED)?])
        };
        let surviving_scores = self.flatten(self.scan(&[boxes, scores], &[], 1, &suppress_class)?[0])?;
        let [best_scores, positions] = self.top_k(surviving_scores, most.least(classes * count), 0, true)?;
        let is_valid = self.less(SUPPRESSED, best_scores)?;
        let padded = |x| self.fit(self.select(self.lay_along(is_valid, 0, self.rank(x))?, x, 0.0)?, 0, most);
        let labels = self.cast(self.div(positions, self.sizes(DType::I32, &[], vec![count.clone()])?)?, DType::F32)?;
        Ok([
            padded(self.gather(self.reshape(boxes, vec![classes * count, 4.into()])?, positions, 0, 0)?)?,
            padded(best_scores)?,
            padded(labels)?,
            self.reduce(Reduction::Sum, self.cast(is_valid, DType::I32)?, &[0], false)?,
        ])
    }
}
