//! Rewrites a raised graph where one of Core ML's ops does the work of several nodes.

use std::collections::BTreeMap;

use tensorlathe_builder::transposed;
use tensorlathe_format::raise::Raised;
use tensorlathe_format::source::{Attr, Node, ValueId};
use tensorlathe_ir::Result;

use crate::raise_movement::integers_of;

pub fn tidy(raised: &mut Raised) -> Result<()> {
    fold_transposed_weights(raised)?;
    join_slices(raised);
    for node in &mut raised.graph.nodes {
        let is_idle =
            |name: &str, idle: i64| integers_of(node, name).is_some_and(|items| items.iter().all(|&n| n == idle));
        let idle = [("stride", is_idle("stride", 1)), ("squeeze_mask", is_idle("squeeze_mask", 0))];
        node.attrs.retain(|(name, _)| !idle.contains(&(name.as_str(), true)));
    }
    let (is_needed, _) = raised.graph.needed(&raised.graph.outputs, &[], |_| false);
    let mut is_needed = is_needed.into_iter();
    raised.graph.nodes.retain(|node| is_needed.next() == Some(true) && !node.outputs.is_empty());
    raised.regions.iter_mut().try_for_each(tidy)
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
