//! A format's tables of lowering rules.

use std::collections::HashMap;

use super::Cx;
use crate::Result;
use crate::build::Builder;
use crate::ir::{Type, ValueId};
use crate::source::{Graph, Node};

pub type Rule = fn(&Cx) -> Result<ValueId>;
pub type MultiRule = fn(&Cx) -> Result<Vec<ValueId>>;
/// Gives only the results' types, for an op that cannot be run or converted.
pub type ShapeRule = fn(&Cx) -> Result<Vec<Type>>;

/// A format's lowering rules. One entry may name several ops, with spaces between them.
pub struct Dialect {
    pub rules: &'static [&'static [(&'static str, Rule)]],
    pub multi_rules: &'static [&'static [(&'static str, MultiRule)]],
    pub shape_rules: &'static [(&'static str, ShapeRule)],
    /// Dialects whose ops may be mixed with these.
    pub includes: &'static [&'static Dialect],
    /// For a format whose ops gain attributes over time: those that a rule may leave unread. Any other is refused.
    pub idle_attrs: Option<&'static [&'static str]>,
    /// Nodes that only check or print, and are left out.
    pub is_dropped: fn(&Node) -> bool,
    pub coder: Option<Coder>,
}

/// For a format whose tensors carry their scales: what comes before and after the rule of a node that has such.
pub struct Coder {
    pub decode: Recode<Option<ValueId>>,
    pub encode: Recode<ValueId>,
}

type Recode<T> = fn(&Builder, &Graph, &Node, &mut [T]) -> Result<()>;

#[derive(Clone, Copy)]
pub(super) enum AnyRule {
    One(Rule),
    Many(MultiRule),
    Shapes(ShapeRule),
}

impl Dialect {
    pub(super) fn table(&self) -> HashMap<&'static str, AnyRule> {
        let one = self.rules.iter().copied().flatten().map(|&(ops, rule)| (ops, AnyRule::One(rule)));
        let many = self.multi_rules.iter().copied().flatten().map(|&(ops, rule)| (ops, AnyRule::Many(rule)));
        let shapes = self.shape_rules.iter().map(|&(ops, rule)| (ops, AnyRule::Shapes(rule)));
        let own =
            one.chain(many).chain(shapes).flat_map(|(ops, rule)| ops.split_whitespace().map(move |op| (op, rule)));
        self.includes.iter().flat_map(|dialect| dialect.table()).chain(own).collect()
    }

    pub fn names(&self) -> impl Iterator<Item = &'static str> + use<> {
        self.table().into_keys()
    }

    pub fn ops(&self) -> Vec<String> {
        let name = |(op, rule)| format!("{op}{}", if matches!(rule, AnyRule::Shapes(_)) { "?" } else { "" });
        let mut ops: Vec<String> = self.table().into_iter().map(name).collect();
        ops.sort_unstable();
        ops
    }
}
