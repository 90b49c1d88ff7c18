//! Finds the layers that are built around weights: dense layers, embeddings, and attention with its mask.

use crate::grouping::{Grouping, MOST_MEMBERS};
use crate::layer_kind::LayerKind;
use crate::operations::Operation::{
    self, Add, Cast, Conv, Lookup, MatMul, Mul, Projection, Quantizer, Reshape, Scale, Softmax, Transpose,
};

/// The way from a softmax to each of its products is sought among this many units.
const MOST_ON_THE_WAY: usize = 32;

/// Softmaxes that are spelled out must have been found before.
pub fn find_products(grouping: &mut Grouping) {
    gather_each(grouping, Projection, LayerKind::Dense, dense);
    gather_each(grouping, Lookup, LayerKind::Embedding, embedding);
    let first_attention = grouping.outline.items.len();
    gather_each(grouping, Softmax, LayerKind::Attention, attention);
    gather_masks(grouping, first_attention);
}

/// Makes a layer of the members that `find` gives for each unit that does `operation`.
fn gather_each(
    grouping: &mut Grouping,
    operation: Operation,
    kind: LayerKind,
    find: fn(&Grouping, usize) -> Option<Vec<usize>>,
) {
    for unit in 0..grouping.outline.items.len() {
        if grouping.operation(unit) == operation
            && grouping.is_unit(unit)
            && let Some(members) = find(grouping, unit)
        {
            grouping.gather(kind, members);
        }
    }
}

/// A product with a weight, and its bias. The reshapes of a tensor to a matrix and back belong to it, and so do the
/// scales of a product in integers.
fn dense(grouping: &Grouping, product: usize) -> Option<Vec<usize>> {
    let mut members = vec![product];
    let mut kept_count = 1;
    let mut last = product;
    let is_reshaped = grouping.sources(product).iter().any(|&source| grouping.operation(source) == Reshape);
    while members.len() < MOST_ON_THE_WAY
        && let Some(next) = grouping.sole_user(last)
    {
        let sources = grouping.sources(next);
        let is_scaling = sources.iter().any(|&source| grouping.operation(source) == Scale);
        let operation = grouping.operation(next);
        let is_kept = match operation {
            Add if sources.len() == 1 => true,
            Mul if is_scaling => true,
            Reshape => is_reshaped && kept_count == 1,
            Cast => false,
            _ => break,
        };
        members.push(next);
        last = next;
        if is_kept {
            kept_count = members.len();
        }
        if operation == Add {
            break;
        }
    }
    members.truncate(kept_count);
    let reshapes_back = members.iter().any(|&member| grouping.operation(member) == Reshape);
    grouping.absorb(&mut members, |source, _| matches!(source, Quantizer | Scale));
    if reshapes_back {
        grouping.absorb(&mut members, |source, member| {
            matches!((source, member), (Reshape, Projection) | (Transpose, Reshape))
        });
    }
    Some(members)
}

/// The sum of rows that are looked up in tables, such as those of words and of their positions.
fn embedding(grouping: &Grouping, lookup: usize) -> Option<Vec<usize>> {
    let mut members = vec![lookup];
    let mut last = lookup;
    while let Some(next) = grouping.sole_user(last)
        && matches!(grouping.operation(next), Add | Mul | Cast)
        && members.len() < MOST_ON_THE_WAY
    {
        let mut more = [&members[..], &[next]].concat();
        grouping.absorb(&mut more, |source, member| member != Lookup && (source == Lookup || source.is_simple()));
        // Nothing but indices may come from outside.
        let is_fed_from_within = |&member: &usize| {
            grouping.operation(member) == Lookup || grouping.sources(member).iter().all(|source| more.contains(source))
        };
        if !more.iter().all(is_fed_from_within) {
            break;
        }
        members = more;
        last = next;
    }
    Some(members)
}

/// A softmax between two products of computed tensors, out to the projections on both sides.
fn attention(grouping: &Grouping, softmax: usize) -> Option<Vec<usize>> {
    let to_scores = way_to_product(grouping, softmax, Grouping::sources)?;
    let to_mixture = way_to_product(grouping, softmax, Grouping::users)?;
    let mut last = to_mixture[0];
    let mut members = [&to_scores[..], &[softmax], &to_mixture].concat();
    while members.len() < MOST_MEMBERS
        && !matches!(grouping.operation(last), Projection | Conv)
        && let Some(next) = grouping.sole_user(last)
        && (grouping.operation(next).is_movement() || matches!(grouping.operation(next), Projection | Conv))
        && grouping.sources(next).iter().all(|&source| source == last)
    {
        members.push(next);
        last = next;
    }
    grouping.absorb(&mut members, |source, member| match member {
        Projection | Conv | Quantizer => matches!(source, Quantizer | Scale),
        _ => source.is_simple() || matches!(source, Projection | Conv),
    });
    // The projections may share the reshape of their operand to a matrix.
    grouping.absorb(&mut members, |source, _| matches!(source, Reshape | Transpose));
    Some(members)
}

/// The units on the shortest way through simple ops from `start` to a product of computed tensors, from that product
/// back to just before `start`.
fn way_to_product<'a>(
    grouping: &Grouping<'a>,
    start: usize,
    neighbours: fn(&Grouping<'a>, usize) -> Vec<usize>,
) -> Option<Vec<usize>> {
    let mut reached = vec![start];
    // For each unit that is reached, the position of the one that it was reached from.
    let mut origins = vec![0];
    let mut position = 0;
    while grouping.operation(*reached.get(position)?) != MatMul {
        for unit in neighbours(grouping, reached[position]) {
            let operation = grouping.operation(unit);
            let is_passable = operation.is_simple() || operation == MatMul;
            if is_passable && reached.len() < MOST_ON_THE_WAY && !reached.contains(&unit) {
                reached.push(unit);
                origins.push(position);
            }
        }
        position += 1;
    }
    let mut way = vec![];
    while position > 0 {
        way.push(reached[position]);
        position = origins[position];
    }
    Some(way)
}

/// Gathers the simple ops that prepare a tensor of a mask's values for several layers of attention and nothing else.
fn gather_masks(grouping: &mut Grouping, first_attention: usize) {
    let attentions = first_attention..grouping.outline.items.len();
    let mut is_tried = vec![false; first_attention];
    for attention in attentions.clone() {
        for member in grouping.outline.items[attention].children.clone() {
            // A mask is added to the scores, or selects among them.
            if !matches!(grouping.operation(member), Add | Operation::Select) || !feeds_softmax(grouping, member) {
                continue;
            }
            for mask in grouping.sources(member) {
                if grouping.operation(mask).is_simple()
                    && grouping.is_unit(mask)
                    && !std::mem::replace(&mut is_tried[mask], true)
                    && grouping.all_users(mask, &mut |user| attentions.contains(&user))
                {
                    let mut members = vec![mask];
                    grouping.absorb(&mut members, |source, _| source.is_simple());
                    grouping.gather(LayerKind::Mask, members);
                }
            }
        }
    }
}

/// Whether a node's result goes straight into a softmax, or into a layer that is one.
fn feeds_softmax(grouping: &Grouping, node: usize) -> bool {
    let outline = &*grouping.outline;
    let mut consumers = outline.flows[outline.items[node].outputs[0]].consumers.iter();
    consumers
        .any(|&consumer| [consumer, grouping.holders[consumer]].map(|item| grouping.operation(item)).contains(&Softmax))
}
