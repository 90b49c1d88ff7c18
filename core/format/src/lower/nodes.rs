//! Lowers the nodes of one graph, and keeps what goes wrong.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use tensorlathe_builder::Builder;
use tensorlathe_ir::{DType, Dim, Error, Type, ValueId};

use super::causes::{self, Cause};
use super::context::valueless;
use super::inputs::Declarer;
use super::rules::{Outcome, unsupported_encoding};
use super::{AnyRule, NodeStatus, Problem, Shared};
use crate::source::{self, Node, Size, Stored};

/// The lowering of one graph: the model's, or a region's. Each vector but `problems` and `statuses` has an entry
/// for each source value.
pub(super) struct Lowering<'a> {
    pub shared: &'a Shared<'a>,
    pub graph: &'a source::Graph,
    pub values: Vec<Option<ValueId>>,
    /// The element types of values of unknown rank.
    pub dtypes: Vec<Option<DType>>,
    pub causes: Vec<Option<Arc<Cause>>>,
    needed: Vec<bool>,
    /// Whether lowering has come to the value. If such a value is unknown, the reason has been reported.
    pub explained: Vec<bool>,
    trust: Vec<Trust>,
    pub problems: Vec<Problem>,
    /// One for each source node.
    pub statuses: Vec<NodeStatus>,
    /// The values whose gradients are wanted.
    watched: HashSet<source::ValueId>,
}

/// How far a lowered value can be taken for the real one.
#[derive(Clone, Copy, PartialEq)]
enum Trust {
    Exact,
    /// It comes from a node that was refused, so its type may be stale, and a list or a table has lost its contents.
    Guessed,
    /// The same, and it would have been a constant.
    GuessedConstant,
}

/// A value of the type that the file stores, so that inference can carry on.
pub(super) fn stand_in(b: &Builder, stored: &Stored) -> Option<ValueId> {
    let dim = |size: &Size| match size {
        Size::Fixed(size) => Dim::from(*size as i64),
        _ => b.fresh_size(),
    };
    let ty = Type::new(stored.dtype?, stored.shape.as_ref()?.iter().map(dim).collect());
    ty.validate().ok().map(|()| b.opaque(ty))
}

impl<'a> Lowering<'a> {
    /// Starts with the graph's constants lowered. `needed` says which values the outputs depend on.
    pub fn new(shared: &'a Shared<'a>, graph: &'a source::Graph, needed: Vec<bool>) -> Self {
        let constant = |value: &source::Value| {
            let constant = value.constant.clone()?;
            shared.builder.set_origin(value.name.as_str().into());
            Some(shared.builder.constant(constant))
        };
        let values = graph.values.iter().map(constant).collect();
        let count = needed.len();
        let dtypes = graph.values.iter().map(|value| value.stored.dtype).collect();
        Self {
            shared,
            graph,
            values,
            dtypes,
            causes: vec![None; count],
            needed,
            explained: vec![false; count],
            trust: vec![Trust::Exact; count],
            problems: vec![],
            statuses: vec![NodeStatus::Lowered; graph.nodes.len()],
            watched: HashSet::new(),
        }
    }

    /// Asks for the gradients of these values.
    pub fn watch(&mut self, values: impl Iterator<Item = source::ValueId>) {
        self.watched = values.collect();
        let in_order: BTreeSet<usize> = self.watched.iter().map(|value| value.0).collect();
        for index in in_order {
            self.values[index] = self.marked(source::ValueId(index), self.values[index]);
        }
    }

    /// The lowered value, behind a marker if its gradient is wanted and it can have one.
    fn marked(&self, value: source::ValueId, lowered: Option<ValueId>) -> Option<ValueId> {
        let b = &self.shared.builder;
        let lowered = lowered?;
        if !self.watched.contains(&value) {
            return Some(lowered);
        }
        Some(b.read(lowered).and_then(|tensor| b.watch(tensor)).unwrap_or(lowered))
    }

    /// Whether there is a problem that the outputs depend on.
    pub fn is_blocked(&self) -> bool {
        self.problems.iter().any(|problem| problem.blocks)
    }

    /// The lowered value, or for a variable what it holds now.
    pub fn tensor(&self, value: source::ValueId) -> Option<ValueId> {
        self.shared.builder.read(self.values[value.0]?).ok()
    }

    /// Gives a source value its lowered one. `cause` is blamed for whatever is new and unknown in its shape.
    pub fn assign(&mut self, value: source::ValueId, lowered: Option<ValueId>, cause: &dyn Fn() -> Arc<Cause>) {
        let b = &self.shared.builder;
        let mut causes = self.shared.causes.borrow_mut();
        let lowered = self.marked(value, lowered);
        self.values[value.0] = lowered;
        self.explained[value.0] = true;
        self.causes[value.0] = match lowered.map(|lowered| (lowered, b.variable(lowered))) {
            Some((_, Some(variable))) => {
                let dims = variable.first.map_or(vec![], |first| b.dims(first));
                causes.blame(&dims, &|| Cause::new(&variable.name, causes::STATE))
            }
            Some((lowered, None)) => causes.blame(&b.dims(lowered), cause),
            None => Some(cause()),
        };
    }

    fn report(&mut self, node: Option<usize>, name: &str, op: &str, error: Error, blocks: bool) {
        self.problems.push(Problem { node, name: name.to_string(), op: op.to_string(), error, blocks });
    }

    /// Makes an input of `port`, with the type that `declarer` finds for it.
    pub fn declare(&mut self, port: &source::Port, stored: &Stored, declarer: &mut Declarer) {
        let ty = declarer.ty(port, stored);
        self.dtypes[port.value.0] = declarer.dtype(&port.name, stored);
        if let (Ok(ty), Some(sizes)) = (&ty, &self.graph[port.value].stored.shape) {
            let aliases = &mut self.shared.aliases.borrow_mut();
            for (name, size) in sizes.iter().zip(&ty.dims) {
                aliases.entry(name.to_string()).or_insert(size.clone());
            }
        }
        let input = ty.clone().ok().map(|ty| self.shared.builder.input(&port.name, ty));
        self.assign(port.value, input, &|| Cause::new(&port.name, causes::UNTYPED));
        let is_list = stored.dtype == Some(DType::VARIANT);
        self.trust[port.value.0] = if is_list { Trust::Guessed } else { Trust::Exact };
        let refusal = is_list.then(|| Error::unsupported("a list or an optional value cannot be an input"));
        if let Some(error) = refusal.or(ty.err()).or(self.graph[port.value].encoding.map(unsupported_encoding)) {
            self.report(None, &port.name, "input", error, self.needed[port.value.0] || declarer.is_input(&port.name));
        }
    }

    /// Reports what keeps `port` from being an output, unless that has been reported at a node.
    pub fn check_output(&mut self, port: &source::Port) {
        if let Some(error) = self.output_error(port.value) {
            self.report(None, &port.name, "output", error, true);
        }
    }

    fn output_error(&self, value: source::ValueId) -> Option<Error> {
        let b = &self.shared.builder;
        let is_explained = self.explained[value.0];
        let Some(lowered) = self.values[value.0] else {
            return (!is_explained).then(|| Error::new("nothing gives this output a value"));
        };
        let dtype = b.dtype(lowered);
        if let Some(variable) = b.variable(lowered) {
            if variable.initial.is_none() && variable.current == variable.first {
                return Some(valueless(&variable.name));
            }
        } else if dtype == DType::VARIANT || self.graph[value].stored.dtype == Some(DType::VARIANT) {
            return Some(Error::unsupported("a list cannot be an output"));
        } else if b.parts(lowered).is_some() {
            return Some(Error::unsupported(format!("{dtype} outputs are not supported")));
        }
        if is_explained { None } else { self.graph[value].encoding.map(unsupported_encoding) }
    }

    /// Lowers the node at `position`. If that fails its results still get types, as far as those can be had.
    pub fn node(&mut self, position: usize, is_needed: bool) {
        let b = &self.shared.builder;
        let graph = self.graph;
        let node = &graph.nodes[position];
        if self.is_skipped(node) {
            return;
        }
        b.set_origin(node.name.as_str().into());
        let rule = self.rule_of(node);
        let missing_input = node.inputs.iter().flatten().copied().find(|value| self.values[value.0].is_none());
        let encoding = node.inputs.iter().flatten().chain(&node.outputs).find_map(|&value| graph[value].encoding);

        // A node that nothing needs gets its shapes, but its writes do not happen.
        let saved_variables = (!is_needed).then(|| b.contents());
        let first_warning = self.shared.warnings.borrow().len();
        let Outcome { results, mut error } = self.outcome(rule, node, missing_input, encoding);
        if let Some(contents) = saved_variables {
            b.restore(&contents);
        }
        if is_needed && missing_input.is_none() && error.is_none() {
            for warning in &mut self.shared.warnings.borrow_mut()[first_warning..] {
                warning.node = position;
            }
        } else {
            self.shared.warnings.borrow_mut().truncate(first_warning);
        }

        let trust = self.trust_in_results(node, error.is_some());
        let inherited_cause = match (rule, missing_input) {
            (Some(_), Some(value)) => self.causes[value.0].clone(),
            _ => None,
        };
        for (index, &output) in node.outputs.iter().enumerate() {
            let result = results.get(index).copied().flatten();
            let lowered = self.result_or_stand_in(output, result, encoding);
            let lacks_result = || Error::unsupported(format!("its output {index} is not supported"));
            if result.is_none() && self.needed[output.0] && missing_input.is_none() {
                error.get_or_insert_with(lacks_result);
            }
            let cause = || match (&inherited_cause, result) {
                (Some(cause), _) => cause.clone(),
                (_, Some(_)) if node.regions.is_empty() => Cause::new(&node.name, causes::DATA),
                (_, Some(_)) => Cause::new(&node.name, causes::CONTROL),
                (_, None) => Cause::new(&node.name, error.clone().unwrap_or_else(lacks_result)),
            };
            self.assign(output, lowered, &cause);
            self.trust[output.0] = trust;
        }

        let has_rule = matches!(rule, Some(AnyRule::One(_) | AnyRule::Many(_)));
        self.statuses[position] = match (&error, missing_input) {
            _ if !has_rule => NodeStatus::NoRule,
            (None, None) => NodeStatus::Lowered,
            (None, Some(_)) if !results.is_empty() => NodeStatus::TypesOnly,
            _ => NodeStatus::Refused,
        };
        let Some(error) = error else { return };
        let is_side_effect = has_rule && self.follows_from_refusal(node, &error) && (!is_needed || self.is_blocked());
        if !is_side_effect {
            self.report(Some(position), &node.name, node.shown_op(), error, is_needed);
        }
    }

    /// Whether a node is left out, or has all its results already, as a constant has.
    fn is_skipped(&self, node: &Node) -> bool {
        let is_given = |value: &source::ValueId| self.values[value.0].is_some() || self.explained[value.0];
        let is_done = !node.outputs.is_empty() && node.outputs.iter().all(is_given);
        is_done || !node.role.is_lowered() || (self.shared.dialect.is_dropped)(node)
    }

    /// The value for a node's `output`. Of a node that has tensors in an unsupported `encoding`, only the shape
    /// is kept.
    fn result_or_stand_in(
        &self,
        output: source::ValueId,
        result: Option<ValueId>,
        encoding: Option<&str>,
    ) -> Option<ValueId> {
        let b = &self.shared.builder;
        let stored = &self.graph[output].stored;
        match result {
            Some(result) if encoding.is_some() && b.variable(result).is_none() => {
                stored.dtype.map(|dtype| b.opaque(Type::new(dtype, b.dims(result))))
            }
            Some(result) => Some(result),
            None => stand_in(b, stored),
        }
    }

    fn trust_in_results(&self, node: &Node, is_refused: bool) -> Trust {
        let operands = || node.inputs.iter().flatten();
        if !is_refused && operands().all(|value| self.trust[value.0] == Trust::Exact) {
            return Trust::Exact;
        }
        let is_constant = |value: &source::ValueId| {
            let constant = self.tensor(*value).and_then(|lowered| self.shared.builder.as_constant(lowered));
            constant.is_some() || self.trust[value.0] == Trust::GuessedConstant
        };
        if operands().all(is_constant) { Trust::GuessedConstant } else { Trust::Guessed }
    }

    /// Whether a rule's `error` may come only from what stands in for the results of a node that was refused.
    fn follows_from_refusal(&self, node: &Node, error: &Error) -> bool {
        let b = &self.shared.builder;
        // An obstacle inside a branch or a loop is reported in any case.
        let lists_refusals = error.is_unsupported() && !error.obstacles().is_empty();
        node.inputs.iter().flatten().any(|value| {
            let has_lost_contents = self.values[value.0].is_some_and(|lowered| !b.dtype(lowered).is_numeric());
            match self.trust[value.0] {
                Trust::Exact => false,
                Trust::Guessed => !error.is_unsupported() || (has_lost_contents && !lists_refusals),
                Trust::GuessedConstant => !lists_refusals,
            }
        })
    }
}
