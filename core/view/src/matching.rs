//! Matches the items of two models: by name, then by having the same weights, and then by their place beside items
//! that have matched.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};

use crate::Family;
use crate::outline::{Kind, Outline};

/// For each item of each side, its match on the other.
pub fn links(sides: [&Outline; 2], is_same_format: bool) -> [Vec<Option<usize>>; 2] {
    let mut matcher =
        Matcher { sides, links: sides.map(|outline| vec![None; outline.items.len()]), fresh: vec![], is_same_format };
    // Numbered names shift when a node is added, so a name counts for more if the op agrees.
    matcher.pair_by(|outline, item| Some((&outline.items[item].name, sort(outline, item, is_same_format))));
    if is_same_format {
        matcher.pair_by(weights_of);
    } else {
        matcher.pair_by(|outline, item| Some((stem(&outline.items[item].name), sort(outline, item, false))));
    }
    matcher.spread(false);
    matcher.pair_by(|outline, item| Some(outline.items[item].name.trim_end_matches(":0")));
    matcher.pair_by(|outline, item| Some(&outline.value(*outline.items[item].gives.first()?).name));
    matcher.pair_by(|outline, item| matches!(outline.items[item].kind, Kind::Input | Kind::Output).then_some(()));
    matcher.spread(false);
    if is_same_format {
        matcher.fresh = matcher.links[0].iter().enumerate().filter_map(|(a, &b)| Some([a, b?])).collect();
        matcher.spread(true);
    }
    matcher.links
}

struct Matcher<'a> {
    sides: [&'a Outline; 2],
    links: [Vec<Option<usize>>; 2],
    /// Pairs whose neighbours are still to be looked at.
    fresh: Vec<[usize; 2]>,
    is_same_format: bool,
}

/// Tells ports from nodes, and each kind of port from the other.
fn class(outline: &Outline, item: usize) -> std::mem::Discriminant<Kind> {
    std::mem::discriminant(&outline.items[item].kind)
}

impl<'a> Matcher<'a> {
    fn pair(&mut self, a: usize, b: usize) {
        if self.links[0][a].is_none()
            && self.links[1][b].is_none()
            && class(self.sides[0], a) == class(self.sides[1], b)
        {
            (self.links[0][a], self.links[1][b]) = (Some(b), Some(a));
            self.fresh.push([a, b]);
        }
    }

    /// Pairs the unmatched items whose key is the same on both sides, and that no other has.
    fn pair_by<K: Hash + Eq>(&mut self, key: impl Fn(&'a Outline, usize) -> Option<K>) {
        let mut found = HashMap::<_, usize>::new();
        let mut order = Vec::<[Vec<usize>; 2]>::new();
        for (side, outline) in self.sides.into_iter().enumerate() {
            for item in (1..outline.items.len()).filter(|&item| self.links[side][item].is_none()) {
                let Some(key) = key(outline, item) else { continue };
                let at = *found.entry((class(outline, item), key)).or_insert(order.len());
                order.resize_with(order.len().max(at + 1), Default::default);
                order[at][side].push(item);
            }
        }
        for [first, second] in order {
            if let (&[a], &[b]) = (&first[..], &second[..]) {
                self.pair(a, b);
            }
        }
    }

    /// Pairs the unmatched givers, users and members of matched items in order: those of one op, and if `is_loose`
    /// also the only ones on each side.
    fn spread(&mut self, is_loose: bool) {
        while let Some(pair) = self.fresh.pop() {
            for way in 0..3 {
                let [first, second] = [0, 1].map(|side| {
                    let mut found = neighbours(self.sides[side], pair[side], way);
                    found.retain(|&item| self.links[side][item].is_none());
                    found
                });
                if let (true, &[a], &[b]) = (is_loose, &first[..], &second[..]) {
                    self.pair(a, b);
                }
                let mut by_op = HashMap::<_, Vec<usize>>::new();
                let op = |side: usize, item: usize| sort(self.sides[side], item, self.is_same_format);
                second.into_iter().rev().for_each(|item| by_op.entry(op(1, item)).or_default().push(item));
                let pairs: Vec<_> =
                    first.into_iter().filter_map(|a| Some((a, by_op.get_mut(&op(0, a))?.pop()?))).collect();
                pairs.into_iter().for_each(|(a, b)| self.pair(a, b));
            }
        }
    }
}

/// A node's op, or between formats its family.
fn sort(outline: &Outline, item: usize, is_same_format: bool) -> Option<(&str, usize)> {
    let op = outline.node(item)?.op.as_str();
    Some(if is_same_format { (op, 0) } else { ("", Family::of(op) as usize) })
}

fn neighbours(outline: &Outline, item: usize, way: usize) -> Vec<usize> {
    let own = &outline.items[item];
    let mut found: Vec<usize> = match way {
        0 => own.takes.iter().filter_map(|&flow| outline.flows[flow].giver).collect(),
        1 => own.gives.iter().flat_map(|&flow| &outline.flows[flow].users).copied().collect(),
        _ => own
            .children
            .iter()
            .copied()
            .filter(|&child| own.kind != Kind::Group || outline.items[child].kind == Kind::Input)
            .collect(),
    };
    found.dedup();
    found
}

fn weights_of(outline: &Outline, item: usize) -> Option<u64> {
    let mut hasher = DefaultHasher::new();
    let takes = outline.items[item].takes.iter();
    let weights = takes
        .filter_map(|&flow| outline.constant(flow))
        .filter(|own| own.count() > 8)
        .filter_map(|own| own.tensor().ok());
    (weights.map(|tensor| hasher.write(tensor.bytes())).count() > 0).then(|| hasher.finish())
}

/// A name without what a conversion adds to it.
fn stem(name: &str) -> &str {
    let name = name.trim_end_matches(":0");
    name.rsplit_once("__").filter(|(_, count)| count.parse::<u32>().is_ok()).map_or(name, |(stem, _)| stem)
}
