//! Brings along what follows from an edit: the types that the file stores, and the sizes that are built into it.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use tensorlathe_core::{Result, Size};
use tensorlathe_ir::Dim;
use tensorlathe_tree::{Graph, NodeId, SizeRule, TensorId};

use crate::draft::Draft;
use crate::inference::Inference;
use crate::regroup::Merged;
use crate::size_operands::{Resizing, rule_of};
use crate::size_rewrites::{Rewrite, replaces_constant};

/// The op, the sizes of the data and of the result, and the numbers of the second operand, before an edit.
type Likeness = (String, Option<Vec<Dim>>, Option<Vec<Dim>>, Option<Vec<i64>>);

/// Goes through the graph again and again. Each round settles the first nodes that are wrong, since what comes after
/// them can be inferred only once they are right.
struct Follower<'a> {
    old_graph: &'a Graph,
    before: &'a Inference,
    rewrites_sizes: bool,
    rewrites: BTreeMap<NodeId, Vec<Rewrite>>,
    /// The nodes that have been dealt with, once all before them were right.
    settled: HashSet<NodeId>,
    /// What has served a node is tried at once on those like it, so that each layer of a model takes no round of its own.
    precedents: Vec<(Likeness, Vec<Rewrite>)>,
}

impl Draft {
    /// Infers the types again. `old_graph` has the nodes as they were when the types were last inferred.
    pub fn follow(&mut self, old_graph: &Graph, rewrites_sizes: bool) -> Result<()> {
        let before = self.inference.clone();
        let mut follower = Follower {
            old_graph,
            before: &before,
            rewrites_sizes,
            rewrites: BTreeMap::new(),
            settled: HashSet::new(),
            precedents: vec![],
        };
        self.tree.complete(&mut self.graph)?;
        loop {
            let mut trial = self.clone();
            let rewrites = follower.listed_rewrites();
            if !rewrites.is_empty() {
                trial.rewrite_sizes(&rewrites)?;
            }
            let after = self.infer(&mut trial.graph)?;
            if follower.is_right(self, &after) {
                trial.store_changed_types(&after);
                trial.inference = Arc::new(after);
                trial.has_rewritten_sizes = !rewrites.is_empty();
                *self = trial;
                return Ok(());
            }
        }
    }

    fn store_changed_types(&mut self, after: &Inference) {
        for id in self.graph.tensor_ids().collect::<Vec<_>>() {
            let old = self.inference.of(id).stored();
            let new = after.of(id).stored();
            if old == new || new.is_handle() || self.graph[id].is_constant() || self.graph.is_input(id) {
                continue;
            }
            let tensor = &mut self.graph[id];
            if old.dtype != new.dtype {
                tensor.stored.dtype = new.dtype.or(tensor.stored.dtype);
            }
            if old.shape != new.shape {
                tensor.stored.shape = new.shape;
            }
            tensor.is_retyped = true;
        }
    }

    /// Makes the file state the type of every tensor, as far as that is known.
    pub fn store_shapes(&mut self) {
        for id in self.graph.tensor_ids().collect::<Vec<_>>() {
            let inferred = self.inference.of(id).stored();
            let is_given = self.graph[id].is_constant() || self.graph.is_input(id);
            if is_given || inferred.dtype.is_none() || inferred.is_handle() {
                continue;
            }
            let tensor = &mut self.graph[id];
            let old = tensor.stored.clone();
            tensor.stored.dtype = old.dtype.or(inferred.dtype);
            if let Some(mut shape) = inferred.shape {
                let old_shape = old.shape.as_ref().filter(|old_shape| old_shape.len() == shape.len());
                for (size, old_size) in shape.iter_mut().zip(old_shape.into_iter().flatten()) {
                    // The file may know more, or have a name of its own for a free size.
                    if *size == Size::Unknown || matches!((&*size, old_size), (Size::Named(_), Size::Named(_))) {
                        *size = old_size.clone();
                    }
                }
                tensor.stored.shape = Some(shape);
            }
            tensor.is_retyped |= tensor.stored != old;
            tensor.is_annotated = true;
        }
    }
}

impl Follower<'_> {
    fn listed_rewrites(&self) -> Vec<(NodeId, Rewrite)> {
        self.rewrites.iter().flat_map(|(&id, rewrites)| rewrites.iter().map(move |one| (id, one.clone()))).collect()
    }

    /// One round. `after` is what was inferred with the rewrites so far. If it is not right, there are more of them.
    fn is_right(&mut self, draft: &mut Draft, after: &Inference) -> bool {
        let graph = draft.graph.clone();
        let mut is_doubtful = vec![false; graph.tensors.len()];
        let mut merged: Vec<Vec<Merged>> = vec![vec![]; graph.tensors.len()];
        let mut is_right = true;
        // A file that has a cycle is edited all the same.
        for id in graph.running_order().unwrap_or_else(|_| graph.order.clone()) {
            let node = &graph[id];
            let old_node = self.old_graph.nodes.get(id.0).unwrap_or(node);
            let mut inherited: Vec<Merged> = Vec::new();
            for axis in node.used().flat_map(|operand| &merged[operand.0]) {
                if !inherited.iter().any(|other| other.has_sizes_of(axis)) {
                    inherited.push(axis.clone());
                }
            }
            let resizing =
                Resizing { traits: draft.traits(), id, node, old_node, before: self.before, after, merged: &inherited };
            let mut new_merged = Vec::new();
            let is_in_doubt = if node.used().any(|operand| is_doubtful[operand.0]) {
                self.try_precedent(&graph, &resizing);
                true
            } else if self.before.is_opaque(id) {
                self.settled.insert(id) && self.assume_results(draft, &resizing)
            } else {
                self.rewrites_sizes && self.settle(&graph, &resizing, &mut new_merged)
            };
            new_merged.extend(inherited);
            for result in &node.outputs {
                is_doubtful[result.0] = is_in_doubt;
                merged[result.0] = new_merged.clone();
            }
            is_right &= !is_in_doubt;
        }
        is_right
    }

    /// Gives a node the rewrites that it needs, and tells whether they are others than it had.
    fn settle(&mut self, graph: &Graph, resizing: &Resizing, merged: &mut Vec<Merged>) -> bool {
        let id = resizing.id;
        let needs = resizing.needs().unwrap_or_default();
        *merged = needs.merged;
        let present = self.rewrites.get(&id).cloned().unwrap_or_default();
        if !self.settled.insert(id) || needs.rewrites == present || (needs.is_met && present.is_empty()) {
            return false;
        }
        if let [rewrite] = &needs.rewrites[..]
            && replaces_constant(graph, id, rewrite).is_some()
        {
            self.precedents.push((likeness(resizing), needs.rewrites.clone()));
        }
        self.rewrites.insert(id, needs.rewrites);
        true
    }

    fn try_precedent(&mut self, graph: &Graph, resizing: &Resizing) {
        let is_reshape = matches!(rule_of(resizing.traits, &resizing.node.op), Some(SizeRule::Reshape));
        if is_reshape && !self.rewrites.contains_key(&resizing.id) {
            let wanted = likeness(resizing);
            if let Some((_, rewrites)) = self.precedents.iter().rfind(|(other, _)| *other == wanted)
                && replaces_constant(graph, resizing.id, &rewrites[0]).is_some()
            {
                self.rewrites.insert(resizing.id, rewrites.clone());
            }
        }
    }

    /// The stored shapes of an unknown op's results may no longer hold if an operand's has changed. This replaces them,
    /// and tells whether it has.
    fn assume_results(&self, draft: &mut Draft, resizing: &Resizing) -> bool {
        let shapes = |(old, new): (TensorId, TensorId)| {
            let old = self.before.of(old).shape()?;
            let new = resizing.after.of(new).shape()?;
            let is_same = |(old, new): (&Size, &Size)| {
                old == new || !matches!((old, new), (Size::Fixed(_), _) | (_, Size::Fixed(_)))
            };
            (old.len() != new.len() || !old.iter().zip(&new).all(is_same)).then_some((old, new))
        };
        let Some((old, new)) = resizing.old_node.used().zip(resizing.node.used()).find_map(shapes) else {
            return false;
        };
        let mut has_any = false;
        for &result in &resizing.node.outputs {
            let tensor = &mut draft.graph[result];
            if let Some(shape) = tensor.stored.shape.as_mut().filter(|shape| !shape.is_empty()) {
                if *shape == old {
                    shape.clone_from(&new);
                } else if !old.is_empty() && old.get(1..) == new.get(1..) && shape[0] == old[0] {
                    shape[0] = new[0].clone();
                } else {
                    shape.fill(Size::Unknown);
                }
                tensor.is_retyped = true;
                has_any = true;
            }
        }
        if has_any {
            let op = &resizing.node.op;
            draft.warn(format!("the shapes after {op} cannot be inferred, and are assumed to follow its operand's"));
        }
        has_any
    }
}

fn likeness(resizing: &Resizing) -> Likeness {
    let data = resizing.old(0).and_then(|data| data.dims.clone());
    let target = resizing.old(1).and_then(|target| target.numbers.clone());
    (resizing.node.op.clone(), data, resizing.old_result().map(<[Dim]>::to_vec), target)
}
