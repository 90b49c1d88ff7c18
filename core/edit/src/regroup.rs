//! Works out where a changed size ends up when a tensor is reshaped.
//!
//! A reshape keeps the elements in order. So a size has a place in that order, which is the product of all sizes
//! outside it, and it has the same place in the result. A size of 1 may lie between two axes, and then takes a guess.

use tensorlathe_ir::Dim;

/// What a free size counts as when places are compared.
const STAND_IN: i64 = 101;

/// A size that an edit has changed, as a factor of an axis.
#[derive(Clone)]
struct Factor {
    /// The product of the axis's old factors that lie outside this one.
    outer: i64,
    old: i64,
    new: Dim,
}

/// An axis that a reshape has merged from several.
#[derive(Clone)]
pub struct Merged {
    old: Dim,
    new: Dim,
    factors: Vec<Factor>,
}

impl Merged {
    /// Whether it has these sizes, and is a batch that was 1 followed by all else.
    pub fn is_batch_of_rows(&self, old: &Dim, new: &Dim) -> bool {
        self.old == *old && self.new == *new && matches!(self.factors[..], [Factor { outer: 1, old: 1, .. }])
    }

    pub fn has_sizes_of(&self, other: &Self) -> bool {
        self.old == other.old && self.new == other.new
    }
}

/// A reshape before an edit, and its operand after it.
pub struct Regrouping<'a> {
    pub old_operand: &'a [Dim],
    pub new_operand: &'a [Dim],
    pub old_result: &'a [Dim],
    /// The axis whose size the target leaves open.
    pub open_axis: Option<usize>,
    /// The merged axes that may have come this far.
    pub merged: &'a [Merged],
}

/// The place at which each axis starts, and then the number of elements.
fn places(dims: &[Dim]) -> Option<Vec<i64>> {
    let mut places = vec![1_i64];
    for dim in dims {
        let size = dim.substitute(&|_| Some(STAND_IN.into())).known().filter(|&size| size > 0)?;
        places.push(places[places.len() - 1].checked_mul(size)?);
    }
    Some(places)
}

impl Regrouping<'_> {
    /// The result's new sizes, and its merged axes. It is `None` if the change cannot be followed.
    pub fn result(&self) -> Option<(Vec<Dim>, Vec<Merged>)> {
        let operand_places = places(self.old_operand)?;
        let result_places = places(self.old_result)?;
        if self.old_operand.len() != self.new_operand.len() || operand_places.last() != result_places.last() {
            return None;
        }
        let mut axes: Vec<Merged> =
            self.old_result.iter().map(|old| Merged { old: old.clone(), new: old.clone(), factors: vec![] }).collect();
        for (axis, (old, new)) in self.old_operand.iter().zip(self.new_operand).enumerate().filter(|(_, (a, b))| a != b)
        {
            let whole = vec![Factor { outer: 1, old: old.known()?, new: new.clone() }];
            let merged = self.merged.iter().find(|merged| merged.old == *old && merged.new == *new);
            // Of several sizes of 1 in a row, each keeps its turn.
            let turn = self.old_operand[..axis].iter().rev().take_while(|size| size.is(1)).count();
            for factor in merged.map_or(whole, |merged| merged.factors.clone()) {
                let place = operand_places[axis].checked_mul(factor.outer)?;
                let turn = if factor.outer == 1 { turn } else { 0 };
                let target = self.axis_at(&result_places, place, factor.old, turn)?;
                axes[target].new = &axes[target].new / factor.old * factor.new.clone();
                axes[target].factors.push(Factor { outer: place / result_places[target], ..factor });
            }
        }
        let dims = axes.iter().map(|axis| axis.new.clone()).collect();
        axes.retain(|axis| !axis.factors.is_empty());
        Some((dims, axes))
    }

    /// The axis of the result that holds a factor of this `size` at this `place`.
    fn axis_at(&self, places: &[i64], place: i64, size: i64, turn: usize) -> Option<usize> {
        let end = place.checked_mul(size)?;
        let holds = |&axis: &usize| place % places[axis] == 0 && places[axis + 1] % end == 0;
        let candidates: Vec<usize> = (0..self.old_result.len()).filter(holds).collect();
        let ones: Vec<usize> = candidates.iter().copied().filter(|&axis| self.old_result[axis].is(1)).collect();
        if let Some(&axis) = ones.get(turn).or(ones.last()) {
            return Some(axis);
        }
        match candidates[..] {
            [_, _] if self.open_axis.is_some_and(|open| candidates.contains(&open)) => self.open_axis,
            // A batch is merged with the heads that follow it, but not with the features, which come last.
            [before, after] => Some(if after + 1 == self.old_result.len() { before } else { after }),
            _ => candidates.first().copied(),
        }
    }
}
