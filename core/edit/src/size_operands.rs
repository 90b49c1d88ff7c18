//! Finds what must become of the sizes that a model has built in, once an input's shape has changed.

use tensorlathe_format::source::Attr;
use tensorlathe_ir::{Dim, limits};
use tensorlathe_tree::{Node, NodeId, SizeRule, Traits};

use crate::inference::{Facts, Inference};
use crate::regroup::{Merged, Regrouping};
use crate::size_rewrites::{Rewrite, Term, Way};

/// The size that a reshape works out by itself, and the length of a slice that takes the rest.
const OPEN: i64 = -1;

/// What a node needs.
#[derive(Default)]
pub struct Needs {
    pub rewrites: Vec<Rewrite>,
    /// Whether its result has the right shape as it is now.
    pub is_met: bool,
    pub merged: Vec<Merged>,
}

/// A node before an edit, and after it.
pub struct Resizing<'a> {
    pub traits: &'a Traits,
    pub id: NodeId,
    pub node: &'a Node,
    /// The node with the operands that it had before the edit.
    pub old_node: &'a Node,
    pub before: &'a Inference,
    pub after: &'a Inference,
    pub merged: &'a [Merged],
}

pub fn rule_of(traits: &Traits, op: &str) -> Option<SizeRule> {
    traits.size_rules.iter().find(|(ops, _)| ops.split(' ').any(|listed| listed == op)).map(|(_, rule)| *rule)
}

impl Resizing<'_> {
    pub fn old(&self, operand: usize) -> Option<&Facts> {
        Some(self.before.of((*self.old_node.inputs.get(operand)?)?))
    }

    fn now(&self, operand: usize) -> Option<&Facts> {
        Some(self.after.of((*self.node.inputs.get(operand)?)?))
    }

    pub fn old_result(&self) -> Option<&[Dim]> {
        self.before.of(*self.node.outputs.first()?).dims.as_deref()
    }

    /// An operand's old and new sizes, if it has kept its rank.
    fn dims(&self, operand: usize) -> Option<(&[Dim], &[Dim])> {
        let old = self.old(operand)?.dims.as_deref()?;
        Some((old, self.now(operand)?.dims.as_deref().filter(|new| new.len() == old.len())?))
    }

    fn has_result(&self, dims: &[Dim]) -> bool {
        self.node.outputs.first().is_some_and(|&result| self.after.of(result).dims.as_deref() == Some(dims))
    }

    fn mask(&self, name: &str) -> i64 {
        self.before.attr(self.id, name).and_then(Attr::as_int).unwrap_or(0)
    }

    /// `None` if the node needs nothing, or if what it needs cannot be worked out.
    pub fn needs(&self) -> Option<Needs> {
        match rule_of(self.traits, &self.node.op) {
            Some(SizeRule::Reshape) => self.reshape(),
            Some(SizeRule::ResultShape { data, shape }) => self.result_shape(data, shape),
            Some(SizeRule::SliceLengths) => self.slice(None, OPEN),
            Some(SizeRule::SliceEnds { axes }) => self.slice(axes, limits::AXIS),
            Some(SizeRule::Concatenation) => self.concatenation(),
            Some(SizeRule::Broadcasting) => self.broadcasting(),
            Some(SizeRule::Gather) => self.gather(),
            None => self.flattening(),
        }
    }

    fn regrouped(&self, old_result: &[Dim], open_axis: Option<usize>) -> Option<(Vec<Dim>, Vec<Merged>)> {
        let (old_operand, new_operand) = self.dims(0).filter(|(old, new)| old != new)?;
        Regrouping { old_operand, new_operand, old_result, open_axis, merged: self.merged }.result()
    }

    /// An op that takes its operand as a matrix has no sizes to rewrite, but merges axes all the same.
    fn flattening(&self) -> Option<Needs> {
        let [rows, _] = self.old_result()? else { return None };
        let (old, _) = self.dims(0).filter(|(old, _)| old.len() > 2)?;
        let row_count = rows.known().filter(|&count| count > 0)?;
        let (_, merged) = self.regrouped(&[rows.clone(), Dim::product(old) / row_count], Some(0))?;
        Some(Needs { rewrites: vec![], is_met: true, merged })
    }

    fn reshape(&self) -> Option<Needs> {
        let old_target = self.old(1).and_then(|target| target.numbers.as_deref()).unwrap_or_default();
        let open_axis = old_target.iter().position(|&size| size == OPEN);
        let (result, merged) = self.regrouped(self.old_result()?, open_axis)?;
        let (_, data) = self.dims(0)?;
        let free_axes: Vec<usize> = (0..result.len()).filter(|&axis| result[axis].known().is_none()).collect();
        let copies = self.traits.zero_copies_size && self.mask("allowzero") == 0 && free_axes.len() > 1;
        let is_copied = |axis: usize| copies && data.get(axis) == Some(&result[axis]);
        // The open size goes to an axis that cannot be had in any other way, if there is one.
        let uncopied = || free_axes.iter().copied().filter(|&axis| !is_copied(axis));
        let open = uncopied().find(|&axis| Term::of(&result[axis], data).is_none()).or(uncopied().next());
        let term = |(axis, size): (usize, &Dim)| match size.known() {
            None if Some(axis) == open => Some(Term::fixed(OPEN)),
            None if is_copied(axis) => Some(Term::fixed(0)),
            _ => Term::of(size, data),
        };
        let terms = result.iter().enumerate().map(term).collect::<Option<_>>()?;
        let rewrites = vec![Rewrite { operand: 1, data: 0, terms, way: Way::Replace }];
        Some(Needs { rewrites, is_met: self.has_result(&result), merged })
    }

    /// The sizes of `old` in which each that was the data's follows the data.
    fn following(&self, data: usize, old: &[Dim]) -> Option<(Vec<Dim>, Vec<Term>)> {
        let (old_data, new_data) = self.dims(data).filter(|(old_data, _)| old_data.len() == old.len())?;
        let size = |axis: usize| if old[axis] == old_data[axis] { &new_data[axis] } else { &old[axis] };
        let sizes: Vec<Dim> = (0..old.len()).map(size).cloned().collect();
        let terms = sizes.iter().map(|size| Term::of(size, new_data)).collect::<Option<_>>()?;
        (sizes != old).then_some((sizes, terms))
    }

    fn result_shape(&self, data: usize, shape: usize) -> Option<Needs> {
        self.old(shape)?.numbers.as_ref().filter(|sizes| Some(sizes.len()) == self.old_result().map(<[Dim]>::len))?;
        let (result, terms) = self.following(data, self.old_result()?)?;
        // A rule may take the batch from the data, where the runtime takes it from this operand.
        let sizes = self.now(shape)?.numbers.as_deref().unwrap_or_default();
        let broadcasts = self.node.op == self.traits.helpers.broadcast;
        let is_stale = !broadcasts && sizes.iter().zip(&result).any(|(&size, wanted)| !wanted.is(size));
        let rewrites = vec![Rewrite { operand: shape, data, terms, way: Way::Replace }];
        Some(Needs { rewrites, is_met: self.has_result(&result) && !is_stale, merged: vec![] })
    }

    /// A slice that took the whole of an axis goes on doing so. `rest` is what says "up to the end".
    fn slice(&self, axes: Option<usize>, rest: i64) -> Option<Needs> {
        let (old, new) = self.dims(0)?;
        let starts = self.old(1)?.numbers.as_ref()?;
        let old_ends = self.old(2)?.numbers.as_ref()?;
        let axes = match axes.and_then(|position| self.old(position)) {
            Some(axes) => axes.numbers.clone()?,
            None => (0..starts.len() as i64).collect(),
        };
        if self.mask("ellipsis_mask") != 0 || self.mask("new_axis_mask") != 0 {
            return None;
        }
        let unused_ends = self.mask("end_mask") | self.mask("shrink_axis_mask");
        let mut ends = old_ends.clone();
        for (position, ((end, &start), &axis)) in ends.iter_mut().zip(starts).zip(&axes).enumerate() {
            let axis = usize::try_from(if axis < 0 { axis + old.len() as i64 } else { axis }).ok()?;
            if start == 0 && old.get(axis)?.is(*end) && (unused_ends >> position) & 1 == 0 {
                *end = new[axis].known().unwrap_or(rest);
            }
        }
        // Ends that are computed from a shape have followed by themselves.
        let is_met = self.now(2)?.numbers.as_ref() != Some(old_ends);
        let terms = ends.iter().copied().map(Term::fixed).collect();
        let rewrites = vec![Rewrite { operand: 2, data: 0, terms, way: Way::Replace }];
        (ends != *old_ends).then_some(Needs { rewrites, is_met, merged: vec![] })
    }

    /// With a batch of 1, converters drop the reshape from `[1, c]` to `[1, 1, 1, c]`, which a larger batch needs.
    fn broadcasting(&self) -> Option<Needs> {
        let operands = [self.dims(0)?, self.dims(1)?];
        let operand = usize::from(operands[1].0.len() < operands[0].0.len());
        let (old, new) = operands[operand];
        let (old_other, new_other) = operands[1 - operand];
        let has_batch = old.first()?.is(1) && old_other[0].is(1) && !new[0].is(1) && !new_other[0].is(1);
        let ones = vec![Term::fixed(1); old_other.len() - old.len()];
        let rest: Vec<Term> = new[1..].iter().map(|size| Term::of(size, new)).collect::<Option<_>>()?;
        let terms = [&[Term::fixed(OPEN)][..], &ones, &rest].concat();
        let rewrites = vec![Rewrite { operand, data: operand, terms, way: Way::Reshape }];
        (has_batch && !ones.is_empty()).then_some(Needs { rewrites, is_met: false, merged: vec![] })
    }

    /// PyTorch exports a view with strides as fixed indices into the flattened tensor. They are for one sample.
    fn gather(&self) -> Option<Needs> {
        let ([old], [new]) = self.dims(0)? else { return None };
        let indices = self.old(1).filter(|indices| indices.is_constant)?.dims.as_ref()?;
        let (_, sample_shape) = indices.split_first().filter(|(first, rest)| first.is(1) && !rest.is_empty())?;
        self.merged.iter().find(|merged| merged.is_batch_of_rows(old, new))?;
        let rows = vec![Term::fixed(OPEN), Term::fixed(old.known()?)];
        let of_sample = sample_shape.iter().map(|size| size.known().map(Term::fixed)).collect::<Option<_>>()?;
        let rewrites = vec![
            Rewrite { operand: 0, data: 0, terms: rows, way: Way::Rows },
            Rewrite { operand: 1, data: 1, terms: of_sample, way: Way::Reshape },
        ];
        Some(Needs { rewrites, is_met: false, merged: vec![] })
    }

    /// A constant that is joined to each sample, such as a class token, is repeated for the new batch.
    fn concatenation(&self) -> Option<Needs> {
        let old_result = self.old_result()?;
        let positions = 0..self.node.inputs.len();
        let has_changed = |&position: &usize| self.dims(position).is_some_and(|(old, new)| old != new);
        let data = positions.clone().find(has_changed)?;
        let (old_data, new_data) = self.dims(data).filter(|(old, _)| old.len() == old_result.len())?;
        let grows = |axis: usize| old_result[axis].is(1) && old_data[axis] != new_data[axis];
        let mut rewrites = Vec::new();
        for operand in positions.filter(|position| !has_changed(position)) {
            let is_like_result = |(old, _): &(&[Dim], &[Dim])| old.len() == old_result.len();
            if self.old(operand)?.is_constant
                && let Some((old, _)) = self.dims(operand).filter(is_like_result)
                && (0..old.len()).any(grows)
            {
                let size = |axis: usize| if grows(axis) { &new_data[axis] } else { &old[axis] };
                let terms = (0..old.len()).map(|axis| Term::of(size(axis), new_data)).collect::<Option<_>>()?;
                rewrites.push(Rewrite { operand, data, terms, way: Way::Broadcast });
            }
        }
        Some(Needs { is_met: rewrites.is_empty(), rewrites, merged: vec![] })
    }
}
