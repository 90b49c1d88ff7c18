//! Says what differs between two models: `matching` pairs their items, and `diff_changes` compares each pair.

use serde::{Deserialize, Serialize};

use crate::diff_changes::Changes;
use crate::matching::Matching;
use crate::outline::{Kind, Outline, ROOT};
use crate::{Listing, View};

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

/// Two nodes or ports that have been matched, whether they differ or not. Each array has an entry for each model.
pub struct MatchedPair {
    pub items: [usize; 2],
    /// The nodes beside each whose work the other has taken in, such as a batch norm.
    pub fused: [Vec<usize>; 2],
}

pub struct Diff {
    /// For each item of each model, its match in the other. That of a fused node is the node that has taken it in.
    pub links: [Vec<Option<usize>>; 2],
    pub differences: Vec<Difference>,
    /// How many nodes and ports have each `Status`. Fused nodes are not among them.
    pub counts: [usize; 4],
    pub pairs: Vec<MatchedPair>,
    pub is_same_format: bool,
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

impl View {
    pub fn node_count(&self) -> usize {
        self.counts[ROOT].nodes
    }

    /// An item's name and op.
    pub fn name_and_op(&self, item: usize) -> [&str; 2] {
        [&self.outline.items[item].name, op_of(&self.outline, item)]
    }
}

impl Diff {
    #[inline(never)]
    pub fn new(first: &View, second: &View) -> Self {
        let old = &first.outline;
        let new = &second.outline;
        let sides = [old, new];
        let matching = Matching::new(sides);
        let mut changes = Changes::new(&matching);
        let links = [0, 1].map(|side| {
            (0..sides[side].items.len()).map(|item| matching.links[side][matching.head(side, item)?]).collect()
        });
        let is_same_format = matching.is_same_format;
        let mut diff = Self { links, differences: vec![], counts: [0; 4], pairs: vec![], is_same_format };
        for item in leaves(old).filter(|&item| matching.hosts[0][item].is_none()) {
            let Some(other) = diff.links[0][item] else {
                diff.record(sides, Status::Removed, op_of(old, item), [Some(item), None], vec![]);
                continue;
            };
            let items = [item, other];
            let lines = changes.of(items);
            let status = if lines.is_empty() { Status::Same } else { Status::Changed };
            diff.record(sides, status, op_of(old, item), items.map(Some), lines);
            diff.pairs.push(MatchedPair { items, fused: [0, 1].map(|side| changes.fused(side, items[side]).to_vec()) });
        }
        for item in leaves(new) {
            if diff.links[1][item].is_none() {
                diff.record(sides, Status::Added, op_of(new, item), [None, Some(item)], vec![]);
            }
        }
        diff
    }

    /// How many nodes of both models the other has fused into another node.
    pub fn fused_count(&self) -> usize {
        self.pairs.iter().flat_map(|pair| &pair.fused).map(Vec::len).sum()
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

    #[inline(never)]
    pub fn summary(&self) -> String {
        let [same, changed, removed, added] = self.counts;
        let matched = if self.is_same_format {
            format!("{same} same, {changed} changed")
        } else {
            format!("{} linked ({changed} with changes)", same + changed)
        };
        let fused = match self.fused_count() {
            0 => String::new(),
            count => format!(", {count} fused"),
        };
        format!("{matched}, {removed} removed, {added} added{fused}")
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
        let first_layer = view.outline.first_layer;
        // Each group comes after its members.
        for item in (1..first_layer).rev().chain(first_layer..links.len()).filter(|&item| links[item].is_none()) {
            let mut of_members = view.outline.items[item].children.iter().map(|&child| counterparts[child]);
            counterparts[item] = of_members.find(|&counterpart| counterpart > 0).unwrap_or(0);
        }
        counterparts
    }
}
