//! Lowers the nodes of one graph, and keeps what goes wrong.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use tensorlathe_builder::Builder;
use tensorlathe_ir::prim::Prim;
use tensorlathe_ir::{DType, Dim, Error, Result, Symbol, Type, ValueId};

use super::causes::{self, Cause};
use super::inputs::Declarer;
use super::{AnyRule, Cx, Elements, Inferred, Problem, Shared, unranked};
use crate::source::{self, Node, Size, Stored};

/// The lowering of one graph: the model's, or a region's.
pub(super) struct Lowering<'a> {
    shared: &'a Shared<'a>,
    graph: &'a source::Graph,
    pub values: Vec<Option<ValueId>>,
    /// The element types of values of unknown rank.
    dtypes: Vec<Option<DType>>,
    causes: Vec<Option<Arc<Cause>>>,
    needed: Vec<bool>,
    /// Values that have had their turn. If one is unknown, the reason has been reported.
    explained: Vec<bool>,
    trust: Vec<Trust>,
    pub problems: Vec<Problem>,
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

fn encoded(encoding: &str) -> Error {
    Error::unsupported(format!("{encoding} tensors are not supported"))
}

impl<'a> Lowering<'a> {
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
            watched: HashSet::new(),
        }
    }

    pub fn watch(&mut self, values: impl Iterator<Item = source::ValueId>) {
        self.watched = values.collect();
        for value in self.watched.iter().map(|own| own.0).collect::<BTreeSet<_>>() {
            self.values[value] = self.marked(source::ValueId(value), self.values[value]);
        }
    }

    fn marked(&self, value: source::ValueId, lowered: Option<ValueId>) -> Option<ValueId> {
        let b = &self.shared.builder;
        lowered.filter(|_| self.watched.contains(&value)).and_then(|own| b.watch(b.read(own).ok()?).ok()).or(lowered)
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

    pub fn declare(&mut self, port: &source::Port, stored: &Stored, declarer: &mut Declarer) {
        let ty = declarer.ty(&port.name, stored);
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
        if let Some(error) = refusal.or(ty.err()).or(self.graph[port.value].encoding.map(encoded)) {
            self.report(None, &port.name, "input", error, self.needed[port.value.0] || declarer.is_input(&port.name));
        }
    }

    pub fn check_output(&mut self, port: &source::Port) {
        let b = &self.shared.builder;
        let at = port.value.0;
        let error = match self.values[at].map(|value| (b.variable(value), b.dtype(value))) {
            Some((Some(variable), _)) if variable.initial.is_none() && variable.current == variable.first => {
                Some(super::context::valueless(&variable.name))
            }
            Some((None, dtype))
                if [Some(dtype), self.graph[port.value].stored.dtype].contains(&Some(DType::VARIANT)) =>
            {
                Some(Error::unsupported("a list cannot be an output"))
            }
            Some((None, dtype)) if self.values[at].is_some_and(|value| b.parts(value).is_some()) => {
                Some(Error::unsupported(format!("{dtype} outputs are not supported")))
            }
            _ if self.explained[at] => None,
            Some(_) => self.graph[port.value].encoding.map(encoded),
            None => Some(Error::new("nothing gives this output a value")),
        };
        error.into_iter().for_each(|error| self.report(None, &port.name, "output", error, true));
    }

    pub fn node(&mut self, position: usize, is_needed: bool) {
        let b = &self.shared.builder;
        let graph = self.graph;
        let node = &graph.nodes[position];
        let is_given = |value: &source::ValueId| self.values[value.0].is_some() || self.explained[value.0];
        let is_done = !node.outputs.is_empty() && node.outputs.iter().all(is_given);
        if is_done || !node.role.is_lowered() || (self.shared.dialect.is_dropped)(node) {
            return;
        }
        b.set_origin(node.name.as_str().into());
        let rule = match self.shared.rules.get(node.op.as_str()).copied() {
            None | Some(AnyRule::Shapes(_)) if self.shared.decomposition_of(node).is_some() => {
                Some(AnyRule::Many(super::decomposition::lower))
            }
            rule => rule,
        };
        let missing = node.inputs.iter().flatten().copied().find(|value| self.values[value.0].is_none());
        let encoding = node.inputs.iter().flatten().chain(&node.outputs).find_map(|&value| graph[value].encoding);
        // A node that nothing needs gets its shapes, but its writes do not happen.
        let contents = (!is_needed).then(|| b.contents());
        let earlier_warnings = self.shared.warnings.borrow().len();
        let (results, mut error) = self.outcome(rule, node, missing, encoding);
        contents.into_iter().for_each(|contents| b.restore(&contents));
        if is_needed && missing.is_none() && error.is_none() {
            self.shared.warnings.borrow_mut()[earlier_warnings..]
                .iter_mut()
                .for_each(|warning| warning.node = position);
        } else {
            self.shared.warnings.borrow_mut().truncate(earlier_warnings);
        }

        let trust = self.trust_in_results(node, error.is_some());
        let inherited = missing.filter(|_| rule.is_some()).and_then(|value| self.causes[value.0].clone());
        for (at, &output) in node.outputs.iter().enumerate() {
            let stored = &graph[output].stored;
            let result = results.get(at).copied().flatten();
            let lowered = match result {
                Some(result) if encoding.is_some() && b.variable(result).is_none() => {
                    stored.dtype.map(|dtype| b.opaque(Type::new(dtype, b.dims(result))))
                }
                Some(result) => Some(result),
                None => stand_in(b, stored),
            };
            let lacks_result = || Error::unsupported(format!("its output {at} is not supported"));
            if result.is_none() && self.needed[output.0] && missing.is_none() {
                error.get_or_insert_with(lacks_result);
            }
            let cause = || match (&inherited, result) {
                (Some(cause), _) => cause.clone(),
                (_, Some(_)) if node.regions.is_empty() => Cause::new(&node.name, causes::DATA),
                (_, Some(_)) => Cause::new(&node.name, causes::CONTROL),
                (_, None) => Cause::new(&node.name, error.clone().unwrap_or_else(lacks_result)),
            };
            self.assign(output, lowered, &cause);
            self.trust[output.0] = trust;
        }
        let has_rule = matches!(rule, Some(AnyRule::One(_) | AnyRule::Many(_)));
        let is_blocked = || !is_needed || self.problems.iter().any(|problem| problem.blocks);
        if let Some(error) = error.filter(|error| !(has_rule && self.follows_from_refusal(node, error) && is_blocked()))
        {
            self.report(Some(position), &node.name, node.shown_op(), error, is_needed);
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
        // What is in the way inside a branch or a loop is news in any case.
        let lists_refusals = error.is_unsupported() && !error.obstacles().is_empty();
        node.inputs.iter().flatten().any(|value| {
            let is_hollow = self.values[value.0].is_some_and(|lowered| !b.dtype(lowered).is_numeric());
            match self.trust[value.0] {
                Trust::Exact => false,
                Trust::Guessed => !error.is_unsupported() || (is_hollow && !lists_refusals),
                Trust::GuessedConstant => !lists_refusals,
            }
        })
    }

    /// The node's results as far as they can be had, and what keeps it from running.
    fn outcome(
        &mut self,
        rule: Option<AnyRule>,
        node: &Node,
        missing: Option<source::ValueId>,
        encoding: Option<&str>,
    ) -> (Vec<Option<ValueId>>, Option<Error>) {
        let is_supported = matches!(rule, Some(AnyRule::One(_) | AnyRule::Many(_)));
        let refusal =
            if is_supported { encoding.map(encoded) } else { Some(Error::unsupported("this op is not supported")) };
        match (rule, missing) {
            (Some(rule), None) => match self.apply(rule, node, encoding.is_some(), &[]) {
                Ok((results, deferred)) => (results.into_iter().map(Some).collect(), refusal.or(deferred)),
                Err(error) if encoding.is_some() || error.is_unsupported() => (vec![], refusal.or(Some(error))),
                Err(error) => (vec![], Some(error.followed_by(&self.operand_types(node)))),
            },
            (_, Some(value)) if is_supported && !self.explained[value.0] => {
                (vec![], Some(invalid!("its input \"{}\" has no value", self.graph[value].name)))
            }
            (Some(rule), Some(_)) if node.regions.is_empty() => {
                (self.without_ranks(rule, node, encoding.is_some()), refusal)
            }
            _ => (vec![], refusal),
        }
    }

    fn without_ranks(&mut self, rule: AnyRule, node: &Node, shapes_only: bool) -> Vec<Option<ValueId>> {
        let b = &self.shared.builder;
        let contents = self.shared.builder.contents();
        let unranked = node.inputs.iter().flatten().filter(|value| self.values[value.0].is_none());
        let Some(dtypes) = unranked.map(|value| self.dtypes[value.0]).collect::<Option<Vec<_>>>() else {
            return vec![];
        };
        let partials = unranked::infer(b, &dtypes, &|guesses| {
            let results = self.apply(rule, node, shapes_only, guesses);
            b.restore(&contents);
            Ok(results?.0)
        });
        let result = |(partial, output): (unranked::Partial, &source::ValueId)| {
            self.dtypes[output.0] = Some(partial.dtype);
            let dims = partial.dims?.into_iter().map(|size| size.unwrap_or_else(|| b.fresh_size()));
            Some(b.opaque(Type::new(partial.dtype, dims.collect())))
        };
        partials.into_iter().zip(&node.outputs).map(result).collect()
    }

    fn operand_types(&self, node: &Node) -> String {
        let lowered = node.inputs.iter().flatten().filter_map(|&value| self.tensor(value));
        let types: Vec<String> = lowered.take(8).map(|value| self.shared.builder.ty(value).to_string()).collect();
        if types.is_empty() { String::new() } else { format!(" (given {})", types.join(", ")) }
    }

    /// With `shapes_only`, encoded operands count as floats, which gives the results their right shapes. `guesses`
    /// stand for the operands that have no value.
    fn apply(
        &self,
        rule: AnyRule,
        node: &Node,
        shapes_only: bool,
        guesses: &[ValueId],
    ) -> Result<(Vec<ValueId>, Option<Error>)> {
        let b = &self.shared.builder;
        let mut guesses = guesses.iter().copied();
        let first = node.inputs.first().and_then(|&value| self.values[value?.0]);
        let shapes_only = shapes_only && first.is_none_or(|first| b.variable(first).is_none());
        let mut operand = |value: source::ValueId| {
            let lowered = self.values[value.0].or_else(|| guesses.next())?;
            Some(if shapes_only && self.graph[value].encoding.is_some() {
                b.float_like(b.read(lowered).ok()?)
            } else {
                lowered
            })
        };
        let mut inputs: Vec<_> = node.inputs.iter().map(|input| input.and_then(&mut operand)).collect();
        let is_quantized = |value: &source::ValueId| self.graph[*value].quantization.is_some();
        let quantized_types = self.shared.dialect.quantized_types.as_ref();
        let quantized_types =
            quantized_types.filter(|_| node.inputs.iter().flatten().chain(&node.outputs).any(is_quantized));
        quantized_types.map_or(Ok(()), |quantized_types| (quantized_types.decode)(b, self.graph, node, &mut inputs))?;
        let cx = Cx::new(self.shared, self.graph, node, inputs);
        let results = match rule {
            AnyRule::One(rule) => rule(&cx).map(|result| vec![result]),
            AnyRule::Many(rule) => rule(&cx),
            AnyRule::Shapes(rule) => {
                let types = rule(&cx)?.into_iter();
                return Ok((types.map(|ty| ty.validate().map(|()| b.opaque(ty))).collect::<Result<_>>()?, None));
            }
        };
        let mut results = results.map_err(|error| cx.deferred().unwrap_or(error))?;
        quantized_types
            .map_or(Ok(()), |quantized_types| (quantized_types.encode)(b, self.graph, node, &mut results))?;
        if let Some(name) =
            self.shared.dialect.idle_attrs.and_then(|idle| cx.unread_attrs().find(|name| !idle.contains(name)))
        {
            unsupported!("its attribute {name} is not supported");
        }
        Ok((results.into_iter().map(|result| self.tidied(result, node)).collect::<Result<_>>()?, cx.deferred()))
    }

    /// Replaces sizes whose expressions have grown unwieldy by symbols.
    fn tidied(&self, value: ValueId, node: &Node) -> Result<ValueId> {
        let b = &self.shared.builder;
        let mut dims = self.shared.builder.dims(value);
        if !dims.iter().any(Dim::is_unwieldy) {
            return Ok(value);
        }
        for dim in dims.iter_mut().filter(|dim| dim.is_unwieldy()) {
            *dim = b.abbreviate(dim)?;
            self.shared
                .causes
                .borrow_mut()
                .blame(std::slice::from_ref(dim), &|| Cause::new(&node.name, causes::TOO_LONG));
        }
        b.reshape(value, dims)
    }

    pub fn inferred(&self, value: source::ValueId) -> Inferred {
        let b = &self.shared.builder;
        let own = &self.graph[value];
        let cause = self.causes[value.0].clone();
        let Some(mut lowered) = self.values[value.0] else {
            return Inferred { dtype: self.dtypes[value.0], cause, ..Inferred::default() };
        };
        let holder =
            |ty: Type, holds| Inferred { dtype: Some(ty.dtype), dims: Some(ty.dims), holds, ..Inferred::default() };
        let variable = b.variable(lowered);
        if let Some(first) = variable.as_ref().and_then(|variable| variable.first) {
            lowered = first;
        }
        let elements = match b.producer(lowered) {
            Some((Prim::Const(constant), _)) => Some(Elements::Constant(constant)),
            Some((Prim::Sizes(sizes), _)) => Some(Elements::Sizes(sizes.values)),
            _ => None,
        };
        let is_resource =
            |name: &str| self.shared.source.variables.iter().any(|own| own.name == name && !own.is_reference);
        match (&own.shown_as, variable, b.ty(lowered)) {
            (Some(ty), ..) => holder(ty.clone(), b.element_type(lowered)),
            (_, Some(variable), ty) if own.stored.dtype == Some(DType::RESOURCE) || is_resource(&variable.name) => {
                Inferred { elements, ..holder(Type::new(DType::RESOURCE, vec![]), variable.first.map(|_| ty)) }
            }
            (.., ty) if own.stored.dtype == Some(DType::VARIANT) || ty.dtype == DType::VARIANT => {
                holder(Type::new(DType::VARIANT, vec![]), b.element_type(lowered))
            }
            (.., ty) => {
                let is_open = !ty.dims.iter().flat_map(Dim::symbols).all(|symbol| Symbol::is_input(&symbol));
                let at_most = is_open.then(|| ty.dims.iter().map(|size| b.upper_bound(size)).collect()).flatten();
                Inferred { at_most, elements, cause, ..holder(ty, None) }
            }
        }
    }
}
