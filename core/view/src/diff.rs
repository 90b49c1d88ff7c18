//! Says what differs between two models.
//!
//! Two formats spell the same work differently, so between them nodes are linked, and only ports compare.

use serde::{Deserialize, Serialize};
use tensorlathe_format::source::Attr;

use crate::outline::{Kind, Outline};
use crate::{Listing, View, matching, shortened, weights};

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

fn changed(what: &str, [a, b]: [Option<String>; 2]) -> Option<String> {
    let [a, b] =
        (a != b).then_some([a, b])?.map(|text| text.map_or("nothing".into(), |text| shortened(&text).into_owned()));
    Some(format!("{what}: {a} → {b}"))
}

/// How far apart two weights of one type are, if they differ.
fn distance(a: &tensorlathe_ir::Constant, b: &tensorlathe_ir::Constant) -> Option<String> {
    let a = a.tensor().ok()?;
    let b = b.tensor().ok()?;
    (a.bytes() != b.bytes()).then(|| {
        let gaps = weights::numbers(&a).zip(weights::numbers(&b)).filter(|(x, y)| x.to_bits() != y.to_bits());
        let (count, most) = gaps.fold((0, 0.0), |(count, most), (x, y)| (count + 1, (x - y).abs().max(most)));
        format!("{count} of {} elements differ, by at most {most:.3e}", a.count())
    })
}

impl Diff {
    pub fn new(first: &View, second: &View) -> Self {
        let sides = [&first.outline, &second.outline];
        let is_same_format = std::ptr::eq(sides[0].model.dialect(), sides[1].model.dialect());
        let mut diff =
            Self { links: matching::links(sides, is_same_format), differences: vec![], counts: [0; 4], is_same_format };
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
                let sizes =
                    info.shape.iter_mut().flatten().filter(|size| {
                        !self.is_same_format && matches!(size, tensorlathe_format::source::Size::Named(_))
                    });
                sizes.for_each(|size| *size = tensorlathe_format::source::Size::Unknown);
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
            let flows = items.map(|item| item.takes.get(at));
            let what = format!("input {at}");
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

    pub fn summary(&self) -> String {
        let ([same, changed, removed, added], kept) =
            (self.counts, if self.is_same_format { "same" } else { "linked" });
        format!("{same} {kept}, {changed} changed, {removed} removed, {added} added")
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
        let outline = &view.outline;
        let mut found = self.links[side].iter().map(|link| link.unwrap_or(0) as u32).collect::<Vec<_>>();
        for at in (1..found.len()).rev().filter(|&at| self.links[side][at].is_none()) {
            found[at] =
                outline.items[at].children.iter().map(|&child| found[child]).find(|&other| other > 0).unwrap_or(0);
        }
        found
    }
}
