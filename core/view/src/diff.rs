//! Says what differs between two models.
//!
//! Two formats express the same work differently, so between them nodes are linked, and only ports compare.

use serde::{Deserialize, Serialize};
use tensorlathe_format::source::{Attr, Node, Size};
use tensorlathe_ir::Constant;

use crate::outline::{Item, Kind, Outline};
use crate::text::shortened;
use crate::{Listing, View, matching, weights};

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

/// One of a matched pair of items.
#[derive(Clone, Copy)]
struct Side<'a> {
    outline: &'a Outline,
    item: &'a Item,
}

impl<'a> Side<'a> {
    /// A port's type. A free dimension's name is no part of the type in every format, so it counts only within one.
    fn port_type(self, is_same_format: bool) -> Option<String> {
        let flow = self.item.outputs.first().or(self.item.inputs.first())?;
        let mut info = self.outline.info(*flow);
        for size in info.shape.iter_mut().flatten() {
            if !is_same_format && matches!(size, Size::Named(_)) {
                *size = Size::Unknown;
            }
        }
        Some(info.type_text())
    }

    /// What there is to compare of an input. All of it is `None` if the node has fewer.
    fn input(self, position: usize) -> Input<'a> {
        let outline = self.outline;
        let Some(&flow) = self.item.inputs.get(position) else { return Input::default() };
        let value = outline.value(flow);
        let producer = outline.flows[flow].producer;
        let position_among_outputs =
            |item: usize| outline.items[item].outputs.iter().position(|&output| output == flow);
        Input {
            name: Some(value.name.clone()),
            weight: outline.constant(flow).map(|constant| (constant, outline.label(flow))),
            producer,
            producer_output: producer.and_then(position_among_outputs),
            quantization: value.quantization.as_ref().map(ToString::to_string),
        }
    }
}

#[derive(Default)]
struct Input<'a> {
    name: Option<String>,
    /// Its elements, and its type as text.
    weight: Option<(&'a Constant, &'a str)>,
    producer: Option<usize>,
    /// Which of the producer's outputs it is.
    producer_output: Option<usize>,
    quantization: Option<String>,
}

/// A line such as `axis: 1 → 2`, if the two differ.
fn changed(what: &str, old: Option<String>, new: Option<String>) -> Option<String> {
    if old == new {
        return None;
    }
    let shown = |text: Option<String>| shortened(text.as_deref().unwrap_or("nothing")).into_owned();
    Some(format!("{what}: {} → {}", shown(old), shown(new)))
}

/// Attributes whose names start with an underscore are private, and do not count.
fn attribute_changes(old: &Node, new: &Node) -> Vec<String> {
    let added = new.attrs.iter().filter(|(name, _)| old.attr(name).is_none());
    let mut changes = vec![];
    for (name, _) in old.attrs.iter().chain(added).filter(|(name, _)| !name.starts_with('_')) {
        changes.extend(match (old.attr(name), new.attr(name)) {
            (Some(Attr::Tensor(a)), Some(Attr::Tensor(b))) if a.ty() == b.ty() => {
                distance(a, b).map(|text| format!("{name}: {text}"))
            }
            (a, b) => changed(name, a.map(Attr::to_string), b.map(Attr::to_string)),
        });
    }
    changes
}

/// How far apart two weights of one type are, if they differ.
fn distance(a: &Constant, b: &Constant) -> Option<String> {
    let a = a.tensor().ok()?;
    let b = b.tensor().ok()?;
    if a.bytes() == b.bytes() {
        return None;
    }
    let mut count = 0;
    let mut most = 0.0;
    for (x, y) in weights::numbers(&a).zip(weights::numbers(&b)) {
        if x.to_bits() != y.to_bits() {
            count += 1;
            most = (x - y).abs().max(most);
        }
    }
    Some(format!("{count} of {} elements differ, by at most {most:.3e}", a.count()))
}

/// The nodes and ports.
fn leaves(outline: &Outline) -> impl Iterator<Item = usize> {
    (1..outline.items.len()).filter(|&item| !outline.items[item].is_group())
}

fn op_of(outline: &Outline, item: usize) -> &str {
    match outline.node(item) {
        Some(node) => node.shown_op(),
        None if outline.items[item].kind == Kind::Input => "input",
        None => "output",
    }
}

impl Diff {
    #[inline(never)]
    pub fn new(first: &View, second: &View) -> Self {
        let old = &first.outline;
        let new = &second.outline;
        let sides = [old, new];
        let is_same_format = std::ptr::eq(old.model.dialect(), new.model.dialect());
        let links = matching::links(sides, is_same_format);
        let mut diff = Self { links, differences: vec![], counts: [0; 4], is_same_format };
        for item in leaves(old) {
            let Some(other) = diff.links[0][item] else {
                diff.record(sides, Status::Removed, op_of(old, item), [Some(item), None], vec![]);
                continue;
            };
            let changes = diff.changes(sides, [item, other]);
            let status = if changes.is_empty() { Status::Same } else { Status::Changed };
            diff.record(sides, status, op_of(old, item), [Some(item), Some(other)], changes);
        }
        for item in leaves(new) {
            if diff.links[1][item].is_none() {
                diff.record(sides, Status::Added, op_of(new, item), [None, Some(item)], vec![]);
            }
        }
        diff
    }

    /// Counts an item, and lists it unless it is the same.
    fn record(
        &mut self,
        sides: [&Outline; 2],
        status: Status,
        op: &str,
        items: [Option<usize>; 2],
        changes: Vec<String>,
    ) {
        self.counts[status as usize] += 1;
        if status != Status::Same {
            let name_on = |side: usize| items[side].map(|item| sides[side].items[item].name.clone());
            let name = name_on(0);
            let other_name = name_on(1);
            self.differences.push(Difference { status, op: op.to_string(), name, other_name, changes, items });
        }
    }

    /// What differs between a matched pair, a line for each thing.
    fn changes(&self, sides: [&Outline; 2], pair: [usize; 2]) -> Vec<String> {
        let [old, new] = [0, 1].map(|side| Side { outline: sides[side], item: &sides[side].items[pair[side]] });
        let (Some(old_node), Some(new_node)) = (sides[0].node(pair[0]), sides[1].node(pair[1])) else {
            return self.port_changes(old, new);
        };
        let mut changes = vec![];
        if !self.is_same_format {
            return changes;
        }
        changes.extend(changed("op", Some(old.item.title.clone()), Some(new.item.title.clone())));
        changes.extend(attribute_changes(old_node, new_node));
        for position in 0..old.item.inputs.len().max(new.item.inputs.len()) {
            let what = format!("input {position}");
            let old_input = old.input(position);
            let new_input = new.input(position);
            changes.extend(self.input_change(&what, &old_input, &new_input));
            changes.extend(changed(&format!("{what}'s quantization"), old_input.quantization, new_input.quantization));
        }
        changes
    }

    fn port_changes(&self, old: Side, new: Side) -> Vec<String> {
        let mut changes = vec![];
        let is_of_main_graph = old.item.depth == 1;
        if is_of_main_graph {
            let name = |side: Side| Some(side.item.name.trim_end_matches(":0").to_string());
            changes.extend(changed("name", name(old), name(new)));
        }
        changes.extend(changed("type", old.port_type(self.is_same_format), new.port_type(self.is_same_format)));
        changes
    }

    /// Weights compare by their elements, and other inputs by where they come from.
    fn input_change(&self, what: &str, old: &Input, new: &Input) -> Option<String> {
        if let Some((old_weight, old_type)) = old.weight
            && let Some((new_weight, new_type)) = new.weight
        {
            if old_weight.ty() != new_weight.ty() {
                return changed(&format!("weight {what}"), Some(old_type.into()), Some(new_type.into()));
            }
            return distance(old_weight, new_weight).map(|text| format!("weight {what}: {text}"));
        }
        let do_producers_match = match (old.producer, new.producer) {
            (Some(old_producer), Some(new_producer)) => self.links[0][old_producer] == Some(new_producer),
            (None, None) => true,
            _ => false,
        };
        if do_producers_match && old.producer_output == new.producer_output {
            return None;
        }
        changed(what, old.name.clone(), new.name.clone()).or_else(|| Some(format!("{what} comes from another node")))
    }

    #[inline(never)]
    pub fn summary(&self) -> String {
        let [same, changed, removed, added] = self.counts;
        let kept = if self.is_same_format { "same" } else { "linked" };
        format!("{same} {kept}, {changed} changed, {removed} removed, {added} added")
    }

    /// A page of the differences.
    #[inline(never)]
    pub fn listing(&self, start: usize) -> Listing<Difference> {
        Listing::of(&self.differences, start, Difference::clone)
    }

    /// For each item of one side, its `Status`. A group has its members' if they agree, and has changed otherwise.
    #[inline(never)]
    pub fn statuses(&self, side: usize, view: &View) -> Vec<u8> {
        let outline = &view.outline;
        let mut statuses: Vec<_> =
            outline.items.iter().map(|item| (!item.is_group()).then_some(Status::Same)).collect();
        for difference in &self.differences {
            if let Some(item) = difference.items[side] {
                statuses[item] = Some(difference.status);
            }
        }
        let merge = |group: Option<Status>, member| {
            if group.is_none() || group == member { member } else { Some(Status::Changed) }
        };
        outline.roll_up(statuses, merge).into_iter().map(|status| status.unwrap_or(Status::Same) as u8).collect()
    }

    /// For each item of one side, where to look in the other: its match, or that of a member. 0 is nowhere.
    #[inline(never)]
    pub fn counterparts(&self, side: usize, view: &View) -> Vec<u32> {
        let links = &self.links[side];
        let mut counterparts: Vec<u32> = links.iter().map(|link| link.unwrap_or(0) as u32).collect();
        for item in (1..links.len()).rev().filter(|&item| links[item].is_none()) {
            let mut of_members = view.outline.items[item].children.iter().map(|&child| counterparts[child]);
            counterparts[item] = of_members.find(|&counterpart| counterpart > 0).unwrap_or(0);
        }
        counterparts
    }
}
