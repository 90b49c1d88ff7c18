//! The state of gathering nodes into layers, and layers into larger ones.
//!
//! A *unit* is a node, a port or a layer that no layer holds yet. Fixed nodes are no units, and nobody's neighbours.

use crate::layer_kind::LayerKind;
use crate::layout::sort_indices;
use crate::operations::{Operation, Operations};
use crate::outline::{Item, Kind, Outline, ROOT};

/// No layer takes in more units than this, and no walk follows more of one tensor's consumers.
pub const MOST_MEMBERS: usize = 100;

pub struct Grouping<'a> {
    pub outline: &'a mut Outline,
    pub operations: Operations,
    /// For each item, the layer that holds it directly, or else `ROOT`.
    pub holders: Vec<usize>,
}

impl Grouping<'_> {
    /// The unit that an item is, or lies in.
    pub fn unit_of(&self, mut item: usize) -> usize {
        while self.holders[item] != ROOT {
            item = self.holders[item];
        }
        item
    }

    pub fn is_unit(&self, item: usize) -> bool {
        let is_scope = self.outline.items[item].is_scope();
        self.holders[item] == ROOT && !is_scope && !self.operations.is_fixed[item]
    }

    pub fn operation(&self, item: usize) -> Operation {
        self.operations.of_item[item]
    }

    pub fn is_computed(&self, flow: usize) -> bool {
        self.operations.is_computed(self.outline, flow)
    }

    /// The units that give a unit its operands, once for each operand.
    pub fn sources(&self, unit: usize) -> Vec<usize> {
        let mut sources = vec![];
        for node in self.outline.nodes_of(unit) {
            for &flow in &self.outline.items[node].inputs {
                let producer = self.outline.flows[flow].producer.filter(|_| self.is_computed(flow));
                sources.extend(producer.map(|producer| self.unit_of(producer)).filter(|&source| source != unit));
            }
        }
        sources
    }

    /// Asks `holds` of each unit that takes a unit's results, until it says no.
    pub fn all_users(&self, unit: usize, holds: &mut dyn FnMut(usize) -> bool) -> bool {
        for node in self.outline.nodes_of(unit) {
            for &flow in &self.outline.items[node].outputs {
                for &consumer in &self.outline.flows[flow].consumers {
                    let user = self.unit_of(consumer);
                    if user != unit && !self.operations.is_fixed[consumer] && !holds(user) {
                        return false;
                    }
                }
            }
        }
        true
    }

    /// The first of the units that take a unit's results, once for each operand.
    pub fn users(&self, unit: usize) -> Vec<usize> {
        let mut users = vec![];
        self.all_users(unit, &mut |user| {
            users.push(user);
            users.len() < MOST_MEMBERS
        });
        users
    }

    /// The unit that takes a unit's results, if no other does.
    pub fn sole_user(&self, unit: usize) -> Option<usize> {
        let mut first = None;
        let is_sole = self.all_users(unit, &mut |user| *first.get_or_insert(user) == user);
        first.filter(|_| is_sole)
    }

    /// Adds the units upstream that only the members use, apart from the graph's outputs. `takes` is asked about each,
    /// with the operation of the member that it feeds.
    pub fn absorb(&self, members: &mut Vec<usize>, takes: fn(Operation, Operation) -> bool) {
        let mut next = 0;
        while let Some(&member) = members.get(next) {
            next += 1;
            for source in self.sources(member) {
                let mut is_inside = |user| members.contains(&user) || self.outline.items[user].kind == Kind::Output;
                if members.len() < MOST_MEMBERS
                    && takes(self.operation(source), self.operation(member))
                    && !members.contains(&source)
                    && self.all_users(source, &mut is_inside)
                {
                    members.push(source);
                }
            }
        }
    }

    /// Makes a layer of some units, unless there is only one. Gives the unit that they now are.
    pub fn gather(&mut self, kind: LayerKind, mut members: Vec<usize>) -> usize {
        sort_indices(&mut members, &|a, b| self.outline.last_node(a).cmp(&self.outline.last_node(b)));
        members.dedup();
        match members[..] {
            [member] => member,
            _ => self.add_layer(kind, kind.title(), members),
        }
    }

    /// Adds a layer whose members are in running order.
    pub fn add_layer(&mut self, kind: LayerKind, title: &str, members: Vec<usize>) -> usize {
        let id = self.outline.items.len();
        let last_node = members.last().map_or(ROOT, |&member| self.outline.last_node(member));
        let name = format!("{title} up to {}", self.outline.items[last_node].name);
        for &member in &members {
            self.holders[member] = id;
        }
        self.outline.items.push(Item { layer: Some(kind), children: members, ..Item::new(Kind::Group, title, &name) });
        self.holders.push(ROOT);
        self.operations.is_fixed.push(false);
        self.operations.of_item.push(match kind {
            LayerKind::Softmax => Operation::Softmax,
            LayerKind::Dense => Operation::Projection,
            _ => Operation::Other,
        });
        id
    }
}
