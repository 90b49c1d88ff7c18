//! Groups a graph's nodes by the scopes in their names, as in `encoder/layer.0/MatMul`.

use std::collections::HashMap;

use crate::outline::{Item, Kind, Outline};

/// The scope of the whole graph, which is also the home of the leaves whose names have none.
const OUTERMOST: usize = 0;

/// Deeper scopes are not told apart.
const DEEPEST: usize = 16;

#[derive(Default)]
struct Scope {
    path: String,
    /// A parent's index is always below those of its children.
    parent: usize,
    /// How many leaves, and scopes that have nodes, lie directly in it.
    members: usize,
    /// How many nodes lie in it, at any depth.
    nodes: usize,
    /// Its group, or that of the scope around it if it is not worth one.
    group: Option<usize>,
}

/// Adds the leaves to the outline, in groups under `parent`, and gives their indices.
pub fn add_in_scopes(outline: &mut Outline, mut leaves: Vec<Item>, parent: usize) -> Vec<usize> {
    let (mut scopes, mut homes) = named_scopes(&leaves);
    let mut order: Vec<usize> = (0..leaves.len()).collect();
    if scopes.len() > 1 {
        adopt_unscoped_nodes(&scopes, &leaves, &mut homes);
        order = adopt_cache_ports(&leaves, &mut homes);
    }
    count_members(&mut scopes, &leaves, &homes);
    scopes[OUTERMOST].group = Some(parent);
    let mut added = vec![0; leaves.len()];
    for index in order {
        let group = group_of(outline, &mut scopes, homes[index]);
        let leaf = std::mem::replace(&mut leaves[index], Item::new(Kind::Group, "", ""));
        added[index] = outline.add(leaf, group);
    }
    added
}

/// Puts each port of a cache in the scope of the node that takes it or gives it.
/// Gives the order in which to add the leaves, where such an input comes just before the first node that takes it.
fn adopt_cache_ports(leaves: &[Item], homes: &mut [usize]) -> Vec<usize> {
    let mut producers = HashMap::<usize, usize>::new();
    let mut is_waiting = vec![false; leaves.len()];
    let mut order = vec![];
    for (index, leaf) in leaves.iter().enumerate() {
        for &producer in leaf.inputs.iter().filter_map(|flow| producers.get(flow)) {
            if leaves[producer].is_cache_port() {
                // One that several scopes take stays outside, since its wires would leave its layer only to come back.
                let is_first_use = std::mem::take(&mut is_waiting[producer]);
                homes[producer] =
                    if is_first_use || homes[producer] == homes[index] { homes[index] } else { OUTERMOST };
                order.extend(is_first_use.then_some(producer));
            } else if leaf.is_cache_port() {
                homes[index] = homes[producer];
            }
        }
        producers.extend(leaf.outputs.iter().map(|&flow| (flow, index)));
        is_waiting[index] = leaf.kind == Kind::Input && leaf.is_cache_port();
        order.extend((!is_waiting[index]).then_some(index));
    }
    order.extend((0..leaves.len()).filter(|&index| is_waiting[index]));
    order
}

fn count_members(scopes: &mut [Scope], leaves: &[Item], homes: &[usize]) {
    for (&home, leaf) in homes.iter().zip(leaves) {
        scopes[home].members += 1;
        scopes[home].nodes += usize::from(leaf.is_node());
    }
    for scope in (1..scopes.len()).rev() {
        let Scope { parent, nodes, .. } = scopes[scope];
        scopes[parent].members += usize::from(nodes > 0);
        scopes[parent].nodes += nodes;
    }
}

/// The scopes in the nodes' names, and each leaf's home: the innermost scope that it lies in.
fn named_scopes(leaves: &[Item]) -> (Vec<Scope>, Vec<usize>) {
    let mut scopes = vec![Scope::default()];
    let mut by_path = HashMap::new();
    let mut homes = Vec::new();
    for leaf in leaves {
        // TFLite joins the names of fused ops with `;`.
        let name = if leaf.is_node() { leaf.name.split(';').next().unwrap_or_default() } else { "" };
        // Most nodes lie in a scope that is known already, which saves looking up each scope around it.
        if let Some(&home) = name.rsplit_once('/').and_then(|(path, _)| by_path.get(path)) {
            homes.push(home);
            continue;
        }
        let prefixes = name.match_indices('/').map(|(end, _)| &name[..end]);
        let mut home = OUTERMOST;
        for path in prefixes.filter(|path| !path.is_empty() && !path.ends_with('/')).take(DEEPEST) {
            home = *by_path.entry(path).or_insert_with(|| {
                scopes.push(Scope { path: path.into(), parent: home, ..Scope::default() });
                scopes.len() - 1
            });
        }
        homes.push(home);
    }
    (scopes, homes)
}

/// The innermost scope that holds both.
fn common_scope(scopes: &[Scope], mut a: usize, mut b: usize) -> usize {
    while a != b {
        if a > b {
            a = scopes[a].parent;
        } else {
            b = scopes[b].parent;
        }
    }
    a
}

/// Exporters leave some nodes without a scope. Each joins the innermost scope that holds all its scoped neighbours,
/// if it has one on both sides or takes nothing. Otherwise wires would leave a group only to come straight back.
fn adopt_unscoped_nodes(scopes: &[Scope], leaves: &[Item], homes: &mut [usize]) {
    let common = |a: usize, b: usize| common_scope(scopes, a, b);
    let is_unscoped = |leaf: &Item, home: usize| home == OUTERMOST && leaf.is_node();

    // Going backwards, find the scope that holds each flow's consumers, and so each unscoped node's.
    let mut consumed_in = HashMap::<usize, usize>::new();
    let mut downstream_scopes = vec![None; leaves.len()];
    for (index, leaf) in leaves.iter().enumerate().rev() {
        downstream_scopes[index] = if is_unscoped(leaf, homes[index]) {
            leaf.outputs.iter().filter_map(|flow| consumed_in.get(flow).copied()).reduce(common)
        } else {
            Some(homes[index])
        };
        let Some(scope) = downstream_scopes[index] else { continue };
        for &flow in &leaf.inputs {
            let so_far = consumed_in.entry(flow).or_insert(scope);
            *so_far = common(*so_far, scope);
        }
    }

    // Going forwards, widen that scope until it holds the node's producers too.
    let mut produced_in = HashMap::<usize, usize>::new();
    for (index, leaf) in leaves.iter().enumerate() {
        if is_unscoped(leaf, homes[index])
            && let Some(downstream) = downstream_scopes[index]
        {
            homes[index] =
                leaf.inputs.iter().filter_map(|flow| produced_in.get(flow).copied()).fold(downstream, common);
        }
        produced_in.extend(leaf.outputs.iter().map(|&flow| (flow, homes[index])));
    }
}

/// Whether a scope holds nearly all of its graph, as the calls around a SavedModel do.
fn is_wrapper(scopes: &[Scope], scope: usize) -> bool {
    10 * scopes[scope].nodes >= 9 * scopes[OUTERMOST].nodes
}

/// The group for a scope's members, which is added when it is first asked for.
///
/// A wrapper gets no group of its own. Nor does a scope with one member, whose name joins that member's.
fn group_of(outline: &mut Outline, scopes: &mut [Scope], scope: usize) -> usize {
    if let Some(group) = scopes[scope].group {
        return group;
    }
    let mut group = group_of(outline, scopes, scopes[scope].parent);
    let Scope { path, members, .. } = &scopes[scope];
    if *members > 1 && !is_wrapper(scopes, scope) {
        let mut outer = scopes[scope].parent;
        while outer != OUTERMOST && scopes[outer].members == 1 && !is_wrapper(scopes, outer) {
            outer = scopes[outer].parent;
        }
        let title = path[scopes[outer].path.len()..].trim_matches('/');
        group = outline.add(Item::new(Kind::Group, title, path), group);
    }
    *scopes[scope].group.insert(group)
}
