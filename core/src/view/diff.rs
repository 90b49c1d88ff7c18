//! Matches the nodes of two models, and says what differs.
//!
//! Nodes match by name, then by having the same weights, and then by their place beside nodes that have matched.
//! Two formats spell the same work differently, so between them nodes are linked, and only ports compare.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};

use serde::{Deserialize, Serialize};

use super::outline::{Kind, Outline};
use super::{Family, Listing, View, shortened, weights};
use crate::formats::dialect_of;
use crate::source::Attr;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Same,
    Changed,
    Removed,
    Added,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Difference {
    pub status: Status,
    pub op: String,
    /// The node's name in the first model, and in the second.
    pub name: Option<String>,
    pub other_name: Option<String>,
    pub changes: Vec<String>,
    /// Its item in each.
    pub items: [Option<usize>; 2],
}

pub struct Diff {
    /// For each item of each model, its match in the other.
    pub links: [Vec<Option<usize>>; 2],
    pub differences: Vec<Difference>,
    /// How many nodes and ports have each `Status`.
    pub counts: [usize; 4],
    pub is_same_format: bool,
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
        let (mut found, mut order) = (HashMap::<_, usize>::new(), Vec::<[Vec<usize>; 2]>::new());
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

    /// Pairs the unmatched givers, users and members of matched items in order: those of one op, or if `is_loose` the only ones.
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
    let (mut hasher, takes) = (DefaultHasher::new(), outline.items[item].takes.iter());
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

fn changed(what: &str, [a, b]: [Option<String>; 2]) -> Option<String> {
    let [a, b] =
        (a != b).then_some([a, b])?.map(|text| text.map_or("nothing".into(), |text| shortened(&text).into_owned()));
    Some(format!("{what}: {a} → {b}"))
}

/// How far apart two weights of one type are, if they differ.
fn distance(a: &crate::ir::Constant, b: &crate::ir::Constant) -> Option<String> {
    let (a, b) = (a.tensor().ok()?, b.tensor().ok()?);
    (a.bytes() != b.bytes()).then(|| {
        let gaps = weights::numbers(&a).zip(weights::numbers(&b)).filter(|(x, y)| x.to_bits() != y.to_bits());
        let (count, most) = gaps.fold((0, 0.0), |(count, most), (x, y)| (count + 1, (x - y).abs().max(most)));
        format!("{count} of {} elements differ, by at most {most:.3e}", a.count())
    })
}

impl Diff {
    pub fn new(first: &View, second: &View) -> Self {
        let sides = [&first.outline, &second.outline];
        let is_same_format = dialect_of(&sides[0].model.source).ops() == dialect_of(&sides[1].model.source).ops();
        let mut matcher = Matcher {
            sides,
            links: sides.map(|outline| vec![None; outline.items.len()]),
            fresh: vec![],
            is_same_format,
        };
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
        let mut diff = Self { links: matcher.links, differences: vec![], counts: [0; 4], is_same_format };
        for (side, outline) in sides.into_iter().enumerate() {
            for item in (1..outline.items.len()).filter(|&item| outline.items[item].kind != Kind::Group) {
                let (status, items, changes) = match (side, diff.links[side][item]) {
                    (0, Some(other)) => {
                        (Status::Changed, [Some(item), Some(other)], diff.changes(sides, [item, other]))
                    }
                    (0, None) => (Status::Removed, [Some(item), None], vec![]),
                    (_, None) => (Status::Added, [None, Some(item)], vec![]),
                    _ => continue,
                };
                let status = if status == Status::Changed && changes.is_empty() { Status::Same } else { status };
                diff.counts[status as usize] += 1;
                let [name, other_name] = [0, 1].map(|side| items[side].map(|at| sides[side].items[at].name.clone()));
                let port = if outline.items[item].kind == Kind::Input { "input" } else { "output" };
                let op = outline.node(item).map_or(port, |node| node.shown_op()).to_string();
                diff.differences.extend((status != Status::Same).then_some(Difference {
                    status,
                    op,
                    name,
                    other_name,
                    changes,
                    items,
                }));
            }
        }
        diff
    }

    fn changes(&self, sides: [&Outline; 2], pair: [usize; 2]) -> Vec<String> {
        let items = [0, 1].map(|side| &sides[side].items[pair[side]]);
        let both = |text: &dyn Fn(usize) -> Option<String>| [text(0), text(1)];
        let label = |side: usize, flow: Option<&usize>| flow.map(|&flow| sides[side].label(flow).to_string());
        let (Some(a), Some(b)) = (sides[0].node(pair[0]), sides[1].node(pair[1])) else {
            // A free dimension's name is no part of the type in every format.
            let ty = |side: usize| {
                let mut info = sides[side].info(*items[side].gives.first().or(items[side].takes.first())?);
                let sizes = info
                    .shape
                    .iter_mut()
                    .flatten()
                    .filter(|size| !self.is_same_format && matches!(size, crate::Size::Named(_)));
                sizes.for_each(|size| *size = crate::Size::Unknown);
                Some(info.type_text())
            };
            let is_outer = items[0].depth == 1;
            let name = changed("name", both(&|side| Some(items[side].name.trim_end_matches(":0").into())))
                .filter(|_| is_outer);
            return name.into_iter().chain(changed("type", both(&ty))).collect();
        };
        if !self.is_same_format {
            return vec![];
        }
        let mut changes: Vec<String> =
            changed("op", both(&|side| Some(items[side].title.clone()))).into_iter().collect();
        let names =
            a.attrs.iter().chain(b.attrs.iter().filter(|(name, _)| a.attr(name).is_none())).map(|(name, _)| name);
        for name in names.filter(|name| !name.starts_with('_')) {
            changes.extend(match (a.attr(name), b.attr(name)) {
                (Some(Attr::Tensor(x)), Some(Attr::Tensor(y))) if x.ty() == y.ty() => {
                    distance(x, y).map(|text| format!("{name}: {text}"))
                }
                (x, y) => changed(name, [x, y].map(|attr| attr.map(Attr::to_string))),
            });
        }
        for at in 0..items[0].takes.len().max(items[1].takes.len()) {
            let (flows, what) = (items.map(|item| item.takes.get(at)), format!("input {at}"));
            let [x, y] = [0, 1].map(|side| sides[side].constant(*flows[side]?));
            let [from, other] = [0, 1].map(|side| sides[side].flows[*flows[side]?].giver);
            let port = |side: usize, giver: Option<usize>| {
                sides[side].items[giver?].gives.iter().position(|flow| Some(flow) == flows[side])
            };
            changes.extend(match (x, y) {
                (Some(x), Some(y)) if x.ty() == y.ty() => distance(x, y).map(|text| format!("weight {what}: {text}")),
                (Some(_), Some(_)) => changed(&format!("weight {what}"), both(&|side| label(side, flows[side]))),
                _ if from.and_then(|from| self.links[0][from]) == other
                    && from.is_some() == other.is_some()
                    && port(0, from) == port(1, other) =>
                {
                    None
                }
                _ => changed(&what, both(&|side| Some(sides[side].value(*flows[side]?).name.clone())))
                    .or(Some(format!("{what} comes from another node"))),
            });
            let quantization = both(&|side| Some(sides[side].value(*flows[side]?).quantization.as_ref()?.to_string()));
            changes.extend(changed(&format!("{what}'s quantization"), quantization));
        }
        changes
    }

    pub fn listing(&self, start: usize) -> Listing<Difference> {
        Listing::of(&self.differences, start, Difference::clone)
    }

    /// For each item of one side, its `Status`. A group has its members' if they agree, and has changed otherwise.
    pub fn statuses(&self, side: usize, view: &View) -> Vec<u8> {
        let mut own: Vec<_> =
            view.outline.items.iter().map(|item| (item.kind != Kind::Group).then_some(Status::Same)).collect();
        self.differences
            .iter()
            .for_each(|found| found.items[side].into_iter().for_each(|at| own[at] = Some(found.status)));
        let merge = |a: Option<Status>, b| if a.is_none() || a == b { b } else { Some(Status::Changed) };
        view.outline.roll_up(own, merge).into_iter().map(|status| status.unwrap_or(Status::Same) as u8).collect()
    }

    /// For each item of one side, where to look in the other: its match, or that of a member. 0 is nowhere.
    pub fn counterparts(&self, side: usize, view: &View) -> Vec<u32> {
        let (outline, mut found) =
            (&view.outline, self.links[side].iter().map(|link| link.unwrap_or(0) as u32).collect::<Vec<_>>());
        for at in (1..found.len()).rev().filter(|&at| self.links[side][at].is_none()) {
            found[at] =
                outline.items[at].children.iter().map(|&child| found[child]).find(|&other| other > 0).unwrap_or(0);
        }
        found
    }
}
