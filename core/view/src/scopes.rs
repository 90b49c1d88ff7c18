//! Groups a graph's nodes by the scopes in their names, as in `encoder/layer.0/MatMul`.

use std::collections::HashMap;

use crate::outline::{Item, Kind, Outline};

/// Deeper scopes are not told apart.
const DEEPEST: usize = 16;

#[derive(Default)]
struct Scope {
    path: String,
    parent: usize,
    /// How many leaves and filled scopes lie directly in it, and how many leaves at any depth.
    members: usize,
    leaves: usize,
    /// Its group, or that of the scope around it if it is not worth one.
    group: Option<usize>,
}

/// Adds the leaves under `parent`, and gives their numbers.
pub fn add_in_scopes(outline: &mut Outline, leaves: Vec<Item>, parent: usize) -> Vec<usize> {
    let (mut scopes, mut homes) = named_scopes(&leaves);
    adopt(&scopes, &leaves, &mut homes);
    for (&home, leaf) in homes.iter().zip(&leaves) {
        scopes[home].members += 1;
        scopes[home].leaves += usize::from(matches!(leaf.kind, Kind::Node(..)));
    }
    for at in (1..scopes.len()).rev() {
        let parent = scopes[at].parent;
        let leaves = scopes[at].leaves;
        scopes[parent].members += usize::from(leaves > 0);
        scopes[parent].leaves += leaves;
    }
    scopes[0].group = Some(parent);
    let add = |(leaf, home)| {
        let group = group_of(outline, &mut scopes, home);
        outline.add(leaf, group)
    };
    leaves.into_iter().zip(homes).map(add).collect()
}

/// The scopes, each after the one around it, and each leaf's. TFLite joins the names of fused ops with `;`.
fn named_scopes(leaves: &[Item]) -> (Vec<Scope>, Vec<usize>) {
    let mut scopes = vec![Scope::default()];
    let mut known = HashMap::new();
    let mut homes = Vec::new();
    for leaf in leaves {
        let name = leaf.name.split(';').next().filter(|_| matches!(leaf.kind, Kind::Node(..))).unwrap_or_default();
        let paths = name
            .match_indices('/')
            .map(|(end, _)| &name[..end])
            .filter(|path| !path.is_empty() && !path.ends_with('/'));
        homes.push(paths.take(DEEPEST).fold(0, |parent, path| {
            *known.entry(path).or_insert_with(|| {
                scopes.push(Scope { path: path.into(), parent, ..Scope::default() });
                scopes.len() - 1
            })
        }));
    }
    (scopes, homes)
}

/// Exporters leave some nodes without a scope. Each joins the innermost scope that holds all its scoped neighbours,
/// if it has one on both sides or takes nothing. Otherwise wires would leave a group only to come straight back.
fn adopt(scopes: &[Scope], leaves: &[Item], homes: &mut [usize]) {
    let common = |known: Option<usize>, mut b: usize| {
        let mut a = known.unwrap_or(b);
        while a != b {
            (a, b) = (a.min(b), scopes[a.max(b)].parent);
        }
        Some(a)
    };
    let is_loose = |at: usize, homes: &[usize]| homes[at] == 0 && matches!(leaves[at].kind, Kind::Node(..));
    let mut wanted = HashMap::<usize, usize>::new();
    let mut given = HashMap::<usize, usize>::new();
    let mut after = vec![None; leaves.len()];
    for (at, leaf) in leaves.iter().enumerate().rev().filter(|_| scopes.len() > 1) {
        let users = leaf.gives.iter().filter_map(|flow| wanted.get(flow).copied());
        after[at] = if is_loose(at, homes) { users.fold(None, common) } else { Some(homes[at]) };
        for (&flow, scope) in leaf.takes.iter().filter_map(|flow| Some((flow, after[at]?))) {
            wanted.extend(common(wanted.get(&flow).copied(), scope).map(|scope| (flow, scope)));
        }
    }
    for (at, leaf) in leaves.iter().enumerate().filter(|_| scopes.len() > 1) {
        if is_loose(at, homes) && after[at].is_some() {
            homes[at] =
                leaf.takes.iter().filter_map(|flow| given.get(flow).copied()).fold(after[at], common).unwrap_or(0);
        }
        given.extend(leaf.gives.iter().map(|&flow| (flow, homes[at])));
    }
}

/// Whether a scope holds nearly all of its graph, as the calls around a SavedModel do.
fn is_wrapper(scopes: &[Scope], at: usize) -> bool {
    10 * scopes[at].leaves >= 9 * scopes[0].leaves
}

/// A wrapper gets no group. Nor does a scope with one member, whose name joins that member's.
fn group_of(outline: &mut Outline, scopes: &mut [Scope], at: usize) -> usize {
    if let Some(group) = scopes[at].group {
        return group;
    }
    let mut group = group_of(outline, scopes, scopes[at].parent);
    let Scope { path, members, .. } = &scopes[at];
    if *members > 1 && !is_wrapper(scopes, at) {
        let mut outer = scopes[at].parent;
        while outer > 0 && scopes[outer].members == 1 && !is_wrapper(scopes, outer) {
            outer = scopes[outer].parent;
        }
        group = outline.add(Item::new(Kind::Group, path[scopes[outer].path.len()..].trim_matches('/'), path), group);
    }
    *scopes[at].group.insert(group)
}
