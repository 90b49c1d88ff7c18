//! Rewrites the sizes that a model has built into constants, once an input's shape has changed.

use tensorlathe_core::Result;
use tensorlathe_format::source::{Attr, Stored};
use tensorlathe_ir::{self as ir, Dim, limits};
use tensorlathe_tree::{Data, Graph, Node, NodeId, SizeRule, TensorId, Traits};

use crate::draft::Draft;
use crate::inference::{Facts, Inference};
use crate::regroup::{Merged, Regrouping};

/// The size that a reshape works out by itself, and the length of a slice that takes the rest.
const OPEN: i64 = -1;

/// One size: a constant, plus a multiple of an axis of the node's data.
#[derive(Clone, Copy, PartialEq)]
struct Term {
    constant: i64,
    factor: i64,
    axis: usize,
}

impl Term {
    fn fixed(constant: i64) -> Self {
        Self { constant, factor: 0, axis: 0 }
    }

    /// `size` in terms of the `data`'s sizes, if it can be had from one of them.
    fn of(size: &Dim, data: &[Dim]) -> Option<Self> {
        let multiple = |(axis, dim): (usize, &Dim)| {
            let factor = (size / dim.clone()).known().filter(|&factor| dim * factor == *size)?;
            Some(Self { constant: 0, factor, axis })
        };
        size.known().map(Self::fixed).or_else(|| data.iter().enumerate().find_map(multiple))
    }
}

/// New sizes for an operand of a node.
#[derive(Clone, PartialEq)]
pub struct Rewrite {
    operand: usize,
    /// The position of the operand whose shape the terms refer to.
    data: usize,
    terms: Vec<Term>,
    /// Whether the operand is to be broadcast to those sizes, and not replaced by them.
    broadcasts: bool,
}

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
        let rewrites = vec![Rewrite { operand: 1, data: 0, terms, broadcasts: false }];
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
        let rewrites = vec![Rewrite { operand: shape, data, terms, broadcasts: false }];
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
        let rewrites = vec![Rewrite { operand: 2, data: 0, terms, broadcasts: false }];
        (ends != *old_ends).then_some(Needs { rewrites, is_met, merged: vec![] })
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
                rewrites.push(Rewrite { operand, data, terms, broadcasts: true });
            }
        }
        Some(Needs { is_met: rewrites.is_empty(), rewrites, merged: vec![] })
    }
}

/// Whether a rewrite replaces a constant of the file by other numbers.
pub fn replaces_constant(graph: &Graph, id: NodeId, rewrite: &Rewrite) -> Option<TensorId> {
    let old = (*graph[id].inputs.get(rewrite.operand)?)?;
    let is_fixed = rewrite.terms.iter().all(|term| term.factor == 0);
    (is_fixed && !rewrite.broadcasts && graph[old].is_constant() && !graph.is_output(old)).then_some(old)
}

impl Draft {
    /// Carries out the rewrites of some nodes. A constant is changed in place if all its users want the same.
    pub fn rewrite_sizes(&mut self, rewrites: &[(NodeId, Rewrite)]) -> Result<()> {
        let graph = self.graph.clone();
        for (id, rewrite) in rewrites {
            let shared = replaces_constant(&graph, *id, rewrite).filter(|&constant| {
                let agrees = |(other_id, other): &&(NodeId, Rewrite)| {
                    other.terms == rewrite.terms && replaces_constant(&graph, *other_id, other) == Some(constant)
                };
                rewrites.iter().filter(agrees).count() == graph.users(constant).count()
            });
            match shared {
                Some(constant) => {
                    let value = self.numbers(*id, rewrite, &|term| term.constant)?;
                    let tensor = &mut self.graph[constant];
                    tensor.stored = Stored::from(&value.ty());
                    tensor.data = Data::New(value);
                }
                None => self.give_new_sizes(*id, rewrite)?,
            }
        }
        self.put_in_order()?;
        self.graph.drop_newly_unused(&graph);
        Ok(())
    }

    /// One number for each term. Fixed sizes keep the type of those that they replace.
    fn numbers(&self, id: NodeId, rewrite: &Rewrite, part: &dyn Fn(&Term) -> i64) -> Result<ir::Tensor> {
        let is_fixed = !rewrite.broadcasts && rewrite.terms.iter().all(|term| term.factor == 0);
        let old = self.graph[id].inputs.get(rewrite.operand).copied().flatten().filter(|_| is_fixed);
        let dtype = old.and_then(|old| self.inference.of(old).dtype).unwrap_or(self.traits().size_dtype);
        ir::Tensor::from_ints(dtype, &[rewrite.terms.len()], rewrite.terms.iter().map(part).collect())
    }

    fn give_new_sizes(&mut self, id: NodeId, rewrite: &Rewrite) -> Result<()> {
        let helpers = &self.traits().helpers;
        let stem = format!("{}/sizes", self.graph.node_name(id).replace(':', "_"));
        let operand_at = |position: usize| self.graph[id].inputs.get(position).copied().flatten();
        let data = operand_at(rewrite.data);
        let old_operand = operand_at(rewrite.operand);
        let constants = self.numbers(id, rewrite, &|term| term.constant)?;
        let mut sizes = self.graph.add_constant(&stem, constants);
        if let Some(data) = data.filter(|_| rewrite.terms.iter().any(|term| term.factor != 0)) {
            // The sizes are `gather(shape(data), axes) * factors + constants`.
            let axes = self.numbers(id, rewrite, &|term| term.axis as i64)?;
            let axes = self.graph.add_constant(&format!("{stem}/axes"), axes);
            let factors = self.numbers(id, rewrite, &|term| term.factor)?;
            let factors = self.graph.add_constant(&format!("{stem}/factors"), factors);
            let shape = self.add_size_helper(helpers.shape, &[data], &stem);
            let picked = self.add_size_helper(helpers.gather, &[shape, axes], &stem);
            let scaled = self.add_size_helper(helpers.mul, &[picked, factors], &stem);
            sizes = self.add_size_helper(helpers.add, &[scaled, sizes], &stem);
        }
        let mut operand = sizes;
        if let Some(old_operand) = old_operand.filter(|_| rewrite.broadcasts) {
            (_, operand) = self.add_helper(helpers.broadcast, &[old_operand, sizes], &format!("{stem}/repeated"));
            self.graph[operand].stored.dtype = self.graph[old_operand].stored.dtype;
        }
        let inputs = &mut self.graph[id].inputs;
        inputs.resize(inputs.len().max(rewrite.operand + 1), None);
        inputs[rewrite.operand] = Some(operand);
        Ok(())
    }

    fn add_size_helper(&mut self, op: &str, operands: &[TensorId], stem: &str) -> TensorId {
        let (_, result) = self.add_helper(op, operands, &format!("{stem}/{op}"));
        self.graph[result].stored.dtype = Some(self.traits().size_dtype);
        result
    }
}
