//! What a lowering rule sees: one source node, its lowered inputs, and the builder.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::ops::Deref;

use tensorlathe_builder::{Builder, axis_of};
use tensorlathe_ir::prim::{Binary, Unary};
use tensorlathe_ir::{DType, Dim, Error, Result, ValueId};

use super::region::{LoweredRegion, lower_region};
use super::{Rule, Shared, Warning};
use crate::source::{Attr, Graph, Node, OpVersion, Release, Size, Stored};

/// The context of a rule. It dereferences to the [`Builder`], so a rule reads its node and makes primitives through it.
pub struct Cx<'a> {
    pub(super) shared: &'a Shared<'a>,
    graph: &'a Graph,
    pub node: &'a Node,
    inputs: Vec<Option<ValueId>>,
    /// For each of the node's attributes, whether the rule has asked for it.
    is_read: Vec<Cell<bool>>,
    /// What keeps the node from running, though its results have types. Each region has the key of its position.
    deferred: RefCell<BTreeMap<Option<usize>, Error>>,
}

impl Deref for Cx<'_> {
    type Target = Builder;

    fn deref(&self) -> &Builder {
        &self.shared.builder
    }
}

impl<'a> Cx<'a> {
    pub(super) fn new(shared: &'a Shared<'a>, graph: &'a Graph, node: &'a Node, inputs: Vec<Option<ValueId>>) -> Self {
        Self {
            shared,
            graph,
            node,
            inputs,
            is_read: vec![Cell::new(false); node.attrs.len()],
            deferred: RefCell::default(),
        }
    }

    /// The rule's refusal, or else that of the first region that has one.
    pub(super) fn deferred(&self) -> Option<Error> {
        self.deferred.borrow().values().next().cloned()
    }

    /// Refuses the node, but lets the rule go on to give its results' types.
    pub fn defer(&self, error: Error) {
        self.deferred.borrow_mut().entry(None).or_insert(error);
    }

    /// Tells the user what the rule assumes or leaves out, in `inspect` and with each conversion.
    pub fn warn(&self, text: impl Into<String>) {
        self.add_warning(text.into(), false);
    }

    /// Like `warn`, for what is assumed of a free size. A run then lowers the model anew at the sizes that it is given.
    pub(super) fn assume_size(&self, text: String) {
        self.add_warning(text, true);
    }

    fn add_warning(&self, text: String, assumes_size: bool) {
        let name = self.node.name.clone();
        let op = self.node.shown_op().to_string();
        // The lowering of the graph knows the node's position, and fills it in.
        self.shared.warnings.borrow_mut().push(Warning { node: 0, name, op, text, assumes_size });
    }

    /// The attributes that the rule has ignored, but for switches that are off and names that start with `_`.
    pub(super) fn unread_attrs(&self) -> impl Iterator<Item = &str> {
        let attrs = self.node.attrs.iter().zip(&self.is_read);
        attrs.filter_map(|((name, attr), is_read)| {
            let is_ignored = !is_read.get() && !name.starts_with('_') && *attr != Attr::Bool(false);
            is_ignored.then_some(name.as_str())
        })
    }

    /// The number of the source's op set, or 0 in a format that has none.
    pub fn opset(&self) -> i64 {
        if let OpVersion::Opset(opset) = self.shared.source.version { opset } else { 0 }
    }

    /// The release of the library that saved the source, or 0.0 in a format that does not go by one.
    pub fn release(&self) -> Release {
        if let OpVersion::Release(release) = self.shared.source.version { release } else { Release::default() }
    }

    /// Whether the node's op is `op`, for a rule that serves several.
    pub fn is(&self, op: &str) -> bool {
        self.node.op == op
    }

    /// What the file says of the first output's type.
    pub fn stored(&self) -> Stored {
        self.node.outputs.first().map(|&value| self.graph[value].stored.clone()).unwrap_or_default()
    }

    /// Whether the first output's integers stand for floats.
    pub fn gives_quantized(&self) -> bool {
        self.node.outputs.first().is_some_and(|&value| self.graph[value].quantization.is_some())
    }

    /// What the file says of the types of all outputs.
    pub fn all_stored(&self) -> impl Iterator<Item = &Stored> {
        self.node.outputs.iter().map(|&value| &self.graph[value].stored)
    }

    /// What a size that a text names is in the lowered graph.
    pub fn alias(&self, name: &str) -> Option<Dim> {
        self.shared.aliases.borrow().get(name).cloned()
    }

    pub fn set_alias(&self, name: &str, size: Dim) {
        self.shared.aliases.borrow_mut().insert(name.to_string(), size);
    }

    /// Lowers one of the node's regions on `args`.
    pub fn region(&self, index: usize, args: &[ValueId]) -> Result<Vec<ValueId>> {
        let graph = self.node.regions.get(index).ok_or_else(|| invalid!("its region {index} is missing"))?;
        let outer_aliases = self.shared.aliases.borrow().clone();
        for (port, &arg) in graph.inputs.iter().zip(args) {
            for (stored, size) in graph[port.value].stored.shape.iter().flatten().zip(self.dims(arg)) {
                if let Size::Named(name) = stored {
                    self.set_alias(name, size);
                }
            }
        }
        let lowered = lower_region(self.shared, graph, args);
        self.shared.aliases.replace(outer_aliases);
        let mut deferred = self.deferred.borrow_mut();
        // A region may be lowered several times, and only the last time counts.
        deferred.remove(&Some(index));
        let LoweredRegion { results, refusal } = lowered?;
        if let Some(error) = refusal {
            deferred.insert(Some(index), error);
        }
        Ok(results)
    }

    /// A branch as every format has it: two regions, which take the inputs after the condition.
    pub fn two_way_branch(&self) -> Result<Vec<ValueId>> {
        let condition = self.x()?;
        let args = self.raw_args();
        self.branch(condition, &|| self.region(0, &args[1..]), &|| self.region(1, &args[1..]))
    }

    /// The inputs as they are, for an op that hands them on. Every other way to get an input reads a variable.
    pub fn raw_args(&self) -> Vec<ValueId> {
        self.inputs.iter().flatten().copied().collect()
    }

    /// The first input as it is.
    pub fn raw_x(&self) -> Result<ValueId> {
        self.raw_arg(0)
    }

    /// The input at `position` as it is.
    pub fn raw_arg(&self, position: usize) -> Result<ValueId> {
        self.inputs.get(position).copied().flatten().ok_or_else(|| invalid!("its input {position} is missing"))
    }

    /// The input at `position`, unless it is left out.
    pub fn optional(&self, position: usize) -> Option<ValueId> {
        let value = self.inputs.get(position).copied().flatten()?;
        let Some(variable) = self.variable(value) else { return Some(value) };
        if variable.initial.is_none() && variable.current == variable.first {
            self.defer(valueless(&variable.name));
        }
        variable.current
    }

    /// The input at `position`, which must be given.
    pub fn arg(&self, position: usize) -> Result<ValueId> {
        self.optional(position).ok_or_else(|| invalid!("its input {position} is missing"))
    }

    /// The first input.
    pub fn x(&self) -> Result<ValueId> {
        self.arg(0)
    }

    /// All the inputs that are given.
    pub fn args(&self) -> Vec<ValueId> {
        (0..self.inputs.len()).filter_map(|position| self.optional(position)).collect()
    }

    /// Applies a rule to other inputs, with this node's attributes.
    pub fn with_inputs(&self, inputs: &[ValueId], rule: Rule) -> Result<ValueId> {
        let other = Self::new(self.shared, self.graph, self.node, inputs.iter().copied().map(Some).collect());
        let result = rule(&other);
        for (is_read, is_read_by_rule) in self.is_read.iter().zip(&other.is_read) {
            is_read.set(is_read.get() || is_read_by_rule.get());
        }
        result
    }

    /// `op` of the first input.
    pub fn apply(&self, op: Unary) -> Result<ValueId> {
        self.unary(op, self.x()?)
    }

    /// `op` of the first two inputs.
    pub fn apply_binary(&self, op: Binary) -> Result<ValueId> {
        self.binary(op, self.x()?, self.arg(1)?)
    }

    /// `op` of the second input and the first.
    pub fn apply_swapped(&self, op: Binary) -> Result<ValueId> {
        self.binary(op, self.arg(1)?, self.x()?)
    }

    /// An input's integers, as expressions.
    pub fn values_at(&self, position: usize) -> Result<Vec<Dim>> {
        self.read_values(self.arg(position)?)
    }

    /// An input's integers, which must not be negative, as expressions.
    pub fn sizes_at(&self, position: usize) -> Result<Vec<Dim>> {
        self.read_sizes(self.arg(position)?)
    }

    /// An input's integers, which must be constant.
    pub fn ints_at(&self, position: usize) -> Result<Vec<i64>> {
        let ints = self.known_sizes(self.arg(position)?).and_then(|dims| dims.iter().map(Dim::known).collect());
        let Some(ints) = ints else { unsupported!("its input {position} must be a constant") };
        Ok(ints)
    }

    /// An input's one integer, which must be constant.
    pub fn int_at(&self, position: usize) -> Result<i64> {
        only(self.ints_at(position)?)
    }

    /// An input's elements, which must be constant.
    pub fn floats_at(&self, position: usize) -> Result<Vec<f64>> {
        let Some(constant) = self.as_constant(self.arg(position)?) else {
            unsupported!("its input {position} must be a constant")
        };
        Ok(constant.tensor()?.to_floats())
    }

    /// Checks an axis of `x`. A negative one counts from the end.
    pub fn axis(&self, x: ValueId, axis: i64) -> Result<usize> {
        axis_of(axis, self.rank(x))
    }

    /// An attribute, which from now on counts as read. A rule may call this only to say that it can ignore one.
    pub fn attr(&self, name: &str) -> Option<&'a Attr> {
        let position = self.node.attrs.iter().position(|(key, _)| key == name)?;
        self.is_read[position].set(true);
        let (_, attr) = &self.node.attrs[position];
        Some(attr)
    }

    /// An attribute that, if it is there, `convert` must accept. `kind` says what that takes, for the error.
    fn typed<T>(&self, name: &str, kind: &str, convert: impl Fn(&'a Attr) -> Option<T>) -> Result<Option<T>> {
        let Some(attr) = self.attr(name) else { return Ok(None) };
        let Some(value) = convert(attr) else { bail!("its attribute {name} must be {kind}, not {attr}") };
        Ok(Some(value))
    }

    pub fn int(&self, name: &str, default: i64) -> Result<i64> {
        Ok(self.typed(name, "an integer", Attr::as_int)?.unwrap_or(default))
    }

    pub fn required_int(&self, name: &str) -> Result<i64> {
        self.typed(name, "an integer", Attr::as_int)?.ok_or_else(|| invalid!("its attribute {name} is missing"))
    }

    /// A switch that is off by default.
    pub fn flag(&self, name: &str) -> Result<bool> {
        Ok(self.int(name, 0)? != 0)
    }

    pub fn float(&self, name: &str, default: f32) -> Result<f64> {
        Ok(self.typed(name, "a float", Attr::as_float)?.unwrap_or(default).into())
    }

    pub fn text(&self, name: &str, default: &'a str) -> Result<&'a str> {
        Ok(self.typed(name, "text", Attr::as_text)?.unwrap_or(default))
    }

    pub fn dtype_attr(&self, name: &str, default: DType) -> Result<DType> {
        Ok(self.typed(name, "an element type", Attr::as_dtype)?.unwrap_or(default))
    }

    pub fn ints(&self, name: &str) -> Result<Option<Vec<i64>>> {
        self.typed(name, "a list of integers", |attr| attr.as_list()?.iter().map(Attr::as_int).collect())
    }

    pub fn texts(&self, name: &str) -> Result<Option<Vec<&'a str>>> {
        self.typed(name, "a list of texts", |attr| attr.as_list()?.iter().map(Attr::as_text).collect())
    }

    pub fn floats(&self, name: &str) -> Result<Option<Vec<f32>>> {
        self.typed(name, "a list of floats", |attr| attr.as_list()?.iter().map(Attr::as_float).collect())
    }
}

/// The one element of an input that must be a scalar.
pub fn only<T>(mut values: Vec<T>) -> Result<T> {
    ensure!(values.len() == 1, "expects one number where it is given {}", values.len());
    Ok(values.remove(0))
}

/// The error for a variable that is read before anything has given it a value.
pub(super) fn valueless(name: &str) -> Error {
    Error::unsupported(format!("the file holds no value for the variable \"{name}\"; open it with its checkpoint"))
}
