//! A format's tables of lowering rules.

use std::collections::HashMap;

use tensorlathe_builder::Builder;
use tensorlathe_ir::prim::Arithmetic;
use tensorlathe_ir::{Result, Type, ValueId};

use super::{Cx, Vocabulary};
use crate::source::{Graph, Node};

/// Lowers a node that has one result.
pub type Rule = fn(&Cx) -> Result<ValueId>;
/// Lowers a node that may have several results.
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
    /// Ops whose checking or printing no result holds. The user is told so.
    pub lost_checks: &'static [&'static str],
    /// Ops that assert something of the inputs' sizes. Only lowering at known sizes checks them.
    pub size_assertions: &'static [&'static str],
    pub quantized_types: Option<QuantizedTypes>,
    pub around_rules: Option<AroundRules>,
    pub vocabulary: &'static Vocabulary,
}

/// What a format does to the inputs before each of its rules, and to the results after it.
#[derive(Clone, Copy)]
pub struct AroundRules {
    pub before: Recode<Option<ValueId>>,
    pub after: Recode<ValueId>,
}

/// For a format whose tensors carry their scales: what comes before and after the rule of a node that has such.
pub struct QuantizedTypes {
    /// Turns the node's quantized inputs into the floats that they stand for.
    pub decode: Recode<Option<ValueId>>,
    /// Quantizes the rule's results.
    pub encode: Recode<ValueId>,
    /// How the format's runtime rounds in that node. Only a run on our kernels asks.
    pub arithmetic: fn(&Graph, &Node) -> Arithmetic,
}

/// Replaces some of a node's lowered inputs or results in place.
type Recode<T> = fn(&Builder, &Graph, &Node, &mut [T]) -> Result<()>;

#[derive(Clone, Copy)]
pub(super) enum AnyRule {
    One(Rule),
    Many(MultiRule),
    Shapes(ShapeRule),
}

impl Dialect {
    /// No rules, and nothing special. A format's dialect starts from this.
    pub const EMPTY: Self = Self {
        rules: &[],
        multi_rules: &[],
        shape_rules: &[],
        includes: &[],
        idle_attrs: None,
        is_dropped: |_| false,
        lost_checks: &[],
        size_assertions: &[],
        quantized_types: None,
        around_rules: None,
        vocabulary: &Vocabulary::EMPTY,
    };

    pub fn is_lost_check(&self, op: &str) -> bool {
        self.lost_checks.contains(&op) || self.includes.iter().any(|included| included.is_lost_check(op))
    }

    pub fn is_size_assertion(&self, op: &str) -> bool {
        self.size_assertions.contains(&op) || self.includes.iter().any(|included| included.is_size_assertion(op))
    }

    /// The rule of each op. A rule of this dialect wins over one of a dialect that it includes.
    pub(super) fn table(&self) -> HashMap<&'static str, AnyRule> {
        let one = self.rules.iter().copied().flatten().map(|&(ops, rule)| (ops, AnyRule::One(rule)));
        let many = self.multi_rules.iter().copied().flatten().map(|&(ops, rule)| (ops, AnyRule::Many(rule)));
        let shapes = self.shape_rules.iter().map(|&(ops, rule)| (ops, AnyRule::Shapes(rule)));
        let entries = one.chain(many).chain(shapes);
        let native = entries.flat_map(|(ops, rule)| ops.split_whitespace().map(move |op| (op, rule)));
        self.includes.iter().flat_map(|dialect| dialect.table()).chain(native).collect()
    }

    /// The ops that it has rules for, in no order.
    pub fn names(&self) -> impl Iterator<Item = &'static str> + use<> {
        self.table().into_keys()
    }

    /// The ops that it has rules for, without those of the dialects that it includes.
    pub fn native_ops(&self) -> Vec<String> {
        Self { includes: &[], quantized_types: None, ..*self }.ops()
    }

    /// The ops that it has rules for, in order. Those that only get their shapes end in `?`.
    pub fn ops(&self) -> Vec<String> {
        let name = |(op, rule)| format!("{op}{}", if matches!(rule, AnyRule::Shapes(_)) { "?" } else { "" });
        let mut ops: Vec<String> = self.table().into_iter().map(name).collect();
        ops.sort_unstable();
        ops
    }
}
