//! A format's words for the parts of a node: the roles of its operands and results, and its fused activation.

use tensorlathe_ir::{DType, Result};

use super::Dialect;
use crate::source::{Forest, Graph, Node};

/// What the viewer asks a format about its nodes.
pub struct Vocabulary {
    /// Each line is ops, a colon, the roles of their operands, and after any `>` those of their results.
    ///
    /// A role that ends in `*` takes all the positions that the others leave. `B/weights` is `weights` for a constant,
    /// and otherwise `B`. An op that ends in `*` is a prefix.
    pub roles: &'static str,
    /// The role of the operand at a position, where it depends on more than the op.
    pub special_role: fn(&Graph, &Node, usize) -> Option<String>,
    /// The activation or other function that a node applies, where its op does not tell.
    pub activation: fn(&Node) -> Option<&str>,
    /// Whether the file refers to tensors by their positions among the graph's values.
    pub numbers_tensors: bool,
    /// The quantized weights of a node that takes their scales as further operands.
    pub scaled_weights: fn(&Graph, &Node) -> Option<ScaledWeights>,
    /// Whether a node's long lists of attributes are its weights, as in classical models.
    pub lists_weights: fn(&Node) -> bool,
    /// How to read a node's decision trees, if its op has any.
    pub forest_reader: fn(&Node) -> Option<ReadForest>,
    /// The names of the classes that a node gives scores for, in order.
    pub class_names: fn(&Node) -> Option<Vec<String>>,
}

pub type ReadForest = fn(&Node) -> Result<Forest>;

/// A node's quantized weights.
pub struct ScaledWeights {
    /// Their position among the node's operands.
    pub position: usize,
    /// The positions of their scales and zero points.
    pub parts: Vec<usize>,
    /// The type of their numbers, several of which may share a byte.
    pub dtype: DType,
    pub count: u64,
    pub grouping: Grouping,
}

/// Which of a tensor's elements share a scale.
#[derive(Clone, Copy)]
pub enum Grouping {
    Tensor,
    Channel,
    Block(usize),
}

impl Grouping {
    /// That of a tensor without blocks, by the number of its scales.
    pub fn of_scales(count: usize) -> Self {
        if count > 1 { Self::Channel } else { Self::Tensor }
    }
}

impl Vocabulary {
    pub const EMPTY: Self = Self {
        roles: "",
        special_role: |_, _, _| None,
        activation: |_| None,
        numbers_tensors: false,
        scaled_weights: |_, _| None,
        lists_weights: |_| false,
        forest_reader: |_| None,
        class_names: |_| None,
    };
}

/// One op's entry in a table of roles.
#[derive(Clone, Copy, Default)]
pub struct Roles {
    operands: &'static str,
    results: &'static str,
}

impl Roles {
    /// The role of one of a node's `count` operands.
    pub fn operand(self, position: usize, count: usize, is_constant: bool) -> Option<&'static str> {
        let role = role_at(self.operands, position, count)?;
        let (if_computed, if_constant) = role.split_once('/').unwrap_or((role, role));
        Some(if is_constant { if_constant } else { if_computed })
    }

    /// The role of one of a node's `count` results.
    pub fn result(self, position: usize, count: usize) -> Option<&'static str> {
        role_at(self.results, position, count)
    }
}

fn role_at(roles: &'static str, position: usize, count: usize) -> Option<&'static str> {
    let words = || roles.split(' ').filter(|word| !word.is_empty());
    let index = match words().position(|role| role.ends_with('*')) {
        Some(repeated) if position > repeated => (position + words().count()).saturating_sub(count).max(repeated),
        _ => position,
    };
    words().nth(index).map(|role| role.trim_end_matches('*'))
}

impl Dialect {
    /// The roles of an op's operands and results. This searches the tables, so a caller with many nodes keeps it.
    pub fn roles(&self, op: &str) -> Option<Roles> {
        // An op may be listed without its domain, such as `com.microsoft`.
        let name = op.rsplit('.').next().unwrap_or(op);
        let is_op = |listed: &str| {
            listed.strip_suffix('*').map_or(listed == name || listed == op, |prefix| name.starts_with(prefix))
        };
        let mut lines = self.vocabulary.roles.split('\n').filter_map(|line| line.split_once(':'));
        let Some((_, roles)) = lines.find(|(ops, _)| ops.split(' ').any(is_op)) else {
            return self.includes.iter().find_map(|included| included.roles(op));
        };
        let (operands, results) = roles.split_once('>').unwrap_or((roles, ""));
        Some(Roles { operands, results })
    }

    /// See [`Vocabulary::special_role`].
    pub fn special_role(&self, graph: &Graph, node: &Node, position: usize) -> Option<String> {
        (self.vocabulary.special_role)(graph, node, position)
            .or_else(|| self.includes.iter().find_map(|included| included.special_role(graph, node, position)))
    }

    /// See [`Vocabulary::activation`].
    pub fn activation<'a>(&self, node: &'a Node) -> Option<&'a str> {
        (self.vocabulary.activation)(node)
            .or_else(|| self.includes.iter().find_map(|included| included.activation(node)))
    }
}
