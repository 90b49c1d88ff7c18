//! Rewrites a raised graph where one of Core ML's ops does the work of several nodes.

use std::collections::BTreeMap;

use tensorlathe_builder::{constant_of, transposed};
use tensorlathe_format::raise::Raised;
use tensorlathe_format::source::{Attr, Node, ValueId};
use tensorlathe_ir::prim::{Prim, inverse, permute};
use tensorlathe_ir::{Constant, Result, Type};

use crate::raise_fusions;
use crate::raise_movement::integers_of;

pub fn tidy(raised: &mut Raised) -> Result<()> {
    fold_transposed_weights(raised)?;
    cancel_transposes_of_weights(raised)?;
    join_slices(raised);
    for node in &mut raised.graph.nodes {
        let is_idle =
            |name: &str, idle: i64| integers_of(node, name).is_some_and(|items| items.iter().all(|&n| n == idle));
        let idle = [("stride", is_idle("stride", 1)), ("squeeze_mask", is_idle("squeeze_mask", 0))];
        node.attrs.retain(|(name, _)| !idle.contains(&(name.as_str(), true)));
    }
    drop_unused(raised);
    raise_fusions::fuse(raised)?;
    drop_unused(raised);
    // From the last node on, since each move adds one before its `split`.
    for position in (0..raised.graph.nodes.len()).rev() {
        if raised.graph.nodes[position].op == "split" {
            transpose_before_split(raised, position);
        }
    }
    drop_unused(raised);
    raised.regions.iter_mut().try_for_each(tidy)
}

fn drop_unused(raised: &mut Raised) {
    let (is_needed, _) = raised.graph.needed(&raised.graph.outputs, &[], |_| false);
    let mut is_needed = is_needed.into_iter();
    raised.graph.nodes.retain(|node| is_needed.next() == Some(true) && !node.outputs.is_empty());
}

/// A tied weight has been made a transpose of its twin, but Core ML's layers take only constants.
fn fold_transposed_weights(raised: &mut Raised) -> Result<()> {
    let graph = &mut raised.graph;
    for node in &mut graph.nodes {
        let weight = node.inputs.first().copied().flatten().and_then(|value| graph.values[value.0].constant.as_ref());
        if let Some((weight, perm)) = weight.zip(integers_of(node, "perm")) {
            let folded = transposed(weight, &Vec::from_iter(perm.into_iter().map(|axis| axis as usize)))?;
            graph.values[node.outputs.remove(0).0].constant = Some(folded);
        }
    }
    Ok(())
}

/// A filter that has taken in a batch norm is transposed, scaled and transposed back. Scaling it where it lies gives
/// the same numbers several times as fast.
fn cancel_transposes_of_weights(raised: &mut Raised) -> Result<()> {
    for weight in raised.graph.values.iter_mut().filter_map(|value| value.constant.as_mut()) {
        if let Some((source, perm)) = weight.transposed_from().filter(|_| !weight.is_encoded()) {
            *weight = transposed_before_arithmetic(source, perm)?;
        }
    }
    Ok(())
}

fn transposed_before_arithmetic(weight: &Constant, perm: &[usize]) -> Result<Constant> {
    match weight.recipe() {
        Some((op @ Prim::Binary(_), [left, right])) if left.count() != right.count() => {
            constant_of(op, vec![transposed_before_arithmetic(left, perm)?, transposed_before_arithmetic(right, perm)?])
        }
        _ => transposed(weight, perm),
    }
}

/// A slice that cuts one axis at fixed places.
struct Piece {
    node: usize,
    start: i64,
    end: i64,
}

/// The tensor and the axis that a node cuts a piece of.
fn piece_of(raised: &Raised, position: usize) -> Option<((usize, usize), Piece)> {
    let node = &raised.graph.nodes[position];
    let is_plain =
        integers_of(node, "stride")?.iter().all(|&step| step == 1) && !integers_of(node, "squeeze_mask")?.contains(&1);
    let integers = |input: usize| Some(raised.graph[node.inputs[input]?].constant.as_ref()?.small()?.to_ints());
    let begins = integers(1)?;
    let reaches_end = integers_of(node, "end_mask")?;
    let mut cut_axes = (0..begins.len()).filter(|&axis| begins[axis] != 0 || reaches_end[axis] == 0);
    let axis = cut_axes.next().filter(|_| is_plain && cut_axes.next().is_none())?;
    Some(((node.inputs[0]?.0, axis), Piece { node: position, start: begins[axis], end: integers(2)?[axis] }))
}

/// Makes one `split` of the slices that together cover an axis.
fn join_slices(raised: &mut Raised) {
    let mut by_axis = BTreeMap::<(usize, usize), Vec<Piece>>::new();
    for (key, piece) in (0..raised.graph.nodes.len()).filter_map(|position| piece_of(raised, position)) {
        by_axis.entry(key).or_default().push(piece);
    }
    for ((tensor, axis), mut pieces) in by_axis {
        let first_node = pieces[0].node;
        pieces.sort_by_key(|piece| piece.start);
        let end = pieces.iter().try_fold(0, |end, piece| (piece.start == end).then_some(piece.end));
        if pieces.len() < 2 || end.is_none() || end != raised.types[tensor].dims[axis].known() {
            continue;
        }
        let nodes = &mut raised.graph.nodes;
        let sizes = Vec::from_iter(pieces.iter().map(|piece| piece.end - piece.start));
        nodes[first_node] = Node {
            name: nodes[first_node].name.clone(),
            op: "split".into(),
            attrs: vec![("axis".into(), axis.into()), ("split_sizes".into(), Attr::from(sizes))],
            inputs: vec![Some(ValueId(tensor))],
            outputs: pieces.iter().map(|piece| nodes[piece.node].outputs.remove(0)).collect(),
            ..Node::default()
        };
    }
}

/// The nodes that follow a `split`, and the transposes in which all of that ends, if those are alike.
fn transposed_branches(raised: &Raised, split: usize) -> Option<(Vec<usize>, Vec<usize>)> {
    const BY_ELEMENT: [&str; 6] = ["clip", "exp", "relu", "sigmoid", "silu", "tanh"];
    let nodes = &raised.graph.nodes;
    let mut inner = vec![split];
    let mut ends = Vec::<usize>::new();
    let mut values = nodes[split].outputs.clone();
    for (position, node) in nodes.iter().enumerate().skip(split + 1) {
        match node.inputs.iter().flatten().filter(|value| values.contains(value)).count() {
            0 => {}
            _ if node.outputs.is_empty() => {}
            _ if node.op == "transpose" => ends.push(position),
            count if count == node.inputs.len() && (node.op == "concat" || BY_ELEMENT.contains(&node.op.as_str())) => {
                inner.push(position);
                values.extend(&node.outputs);
            }
            _ => return None,
        }
    }
    let perm = |&end: &usize| integers_of(&nodes[end], "perm");
    let are_alike = ends.len() > 1 && ends.iter().all(|end| perm(end) == perm(&ends[0]));
    (are_alike && !raised.graph.outputs.iter().any(|port| values.contains(&port.value))).then_some((inner, ends))
}

/// The passes move a transpose past a `split`, in the hope that it meets its undoing. Where none did, it moves back.
fn transpose_before_split(raised: &mut Raised, split: usize) -> Option<()> {
    let (inner, ends) = transposed_branches(raised, split)?;
    let mut transpose = raised.graph.nodes[ends[0]].clone();
    let perm = Vec::from_iter(integers_of(&transpose, "perm")?.into_iter().map(|axis| axis as usize));
    let permuted = |ty: &Type| ty.with_dims(permute(&ty.dims, &perm));
    let whole = raised.graph.nodes[split].inputs[0]?;
    for position in inner {
        let node = &mut raised.graph.nodes[position];
        node.outputs.iter().for_each(|value| raised.types[value.0] = permuted(&raised.types[value.0]));
        for (_, axis) in node.attrs.iter_mut().filter(|(name, _)| name == "axis") {
            *axis = inverse(&perm)[axis.as_int()? as usize].into();
        }
    }
    for end in ends {
        let before = raised.graph.nodes[end].inputs[0]?;
        let after = raised.graph.nodes[end].outputs.remove(0);
        let uses = raised.graph.nodes.iter_mut().flat_map(|node| node.inputs.iter_mut().flatten());
        let ports = raised.graph.outputs.iter_mut().map(|port| &mut port.value);
        uses.chain(ports).filter(|value| **value == after).for_each(|value| *value = before);
    }
    // The first transpose's result is free for the whole tensor now.
    raised.types[transpose.outputs[0].0] = permuted(&raised.types[whole.0]);
    transpose.inputs = vec![Some(whole)];
    raised.graph.nodes[split].inputs = vec![Some(transpose.outputs[0])];
    raised.graph.nodes.insert(split, transpose);
    Some(())
}
