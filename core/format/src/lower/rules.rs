//! Finds a node's rule and applies it, or gets from it what can be had when the node cannot be lowered.

use tensorlathe_ir::{Dim, Error, Result, Type, ValueId};

use super::causes::{self, Cause};
use super::nodes::Lowering;
use super::{AnyRule, Cx, decomposition, unranked};
use crate::source::{self, Node};

/// An error lists the types of at most this many operands.
const MOST_LISTED_OPERANDS: usize = 8;

/// A node's results as far as they can be had, and what keeps it from running.
pub(super) struct Outcome {
    pub results: Vec<Option<ValueId>>,
    pub error: Option<Error>,
}

pub(super) fn unsupported_encoding(encoding: &str) -> Error {
    Error::unsupported(format!("{encoding} tensors are not supported"))
}

impl Lowering<'_> {
    /// The dialect's rule. The user's decomposition stands in for one that is missing or only gives shapes.
    pub fn rule_of(&self, node: &Node) -> Option<AnyRule> {
        match self.shared.rules.get(node.op.as_str()).copied() {
            None | Some(AnyRule::Shapes(_)) if self.shared.decomposition_of(node).is_some() => {
                Some(AnyRule::Many(decomposition::lower))
            }
            rule => rule,
        }
    }

    /// `missing_input` is an input that has no lowered value, and `encoding` an unsupported one among the
    /// node's tensors.
    pub fn outcome(
        &mut self,
        rule: Option<AnyRule>,
        node: &Node,
        missing_input: Option<source::ValueId>,
        encoding: Option<&str>,
    ) -> Outcome {
        let is_supported = matches!(rule, Some(AnyRule::One(_) | AnyRule::Many(_)));
        let refusal = if is_supported {
            encoding.map(unsupported_encoding)
        } else {
            Some(Error::unsupported("this op is not supported"))
        };
        let shapes_only = encoding.is_some();
        let failure = |error| Outcome { results: vec![], error };
        match (rule, missing_input) {
            (Some(rule), None) => match self.apply(rule, node, shapes_only, &[]) {
                Ok((results, deferred)) => {
                    Outcome { results: results.into_iter().map(Some).collect(), error: refusal.or(deferred) }
                }
                Err(error) if shapes_only || error.is_unsupported() => failure(refusal.or(Some(error))),
                Err(error) => failure(Some(error.followed_by(&self.operand_types(node)))),
            },
            (_, Some(value)) if is_supported && !self.explained[value.0] => {
                failure(Some(invalid!("its input \"{}\" has no value", self.graph[value].name)))
            }
            (Some(rule), Some(_)) if node.regions.is_empty() => {
                Outcome { results: self.without_ranks(rule, node, shapes_only), error: refusal }
            }
            _ => failure(refusal),
        }
    }

    /// Stand-ins for the results of a node some of whose inputs have an element type, but no rank.
    fn without_ranks(&mut self, rule: AnyRule, node: &Node, shapes_only: bool) -> Vec<Option<ValueId>> {
        let b = &self.shared.builder;
        let contents = b.contents();
        let unranked = node.inputs.iter().flatten().filter(|value| self.values[value.0].is_none());
        let Some(dtypes) = unranked.map(|value| self.dtypes[value.0]).collect::<Option<Vec<_>>>() else {
            return vec![];
        };
        let partials = unranked::infer(b, &dtypes, &|guesses| {
            let results = self.apply(rule, node, shapes_only, guesses);
            b.restore(&contents);
            results.map(|(results, _)| results)
        });
        let result = |(partial, output): (unranked::Partial, &source::ValueId)| {
            self.dtypes[output.0] = Some(partial.dtype);
            let dims = partial.dims?.into_iter().map(|size| size.unwrap_or_else(|| b.fresh_size()));
            Some(b.opaque(Type::new(partial.dtype, dims.collect())))
        };
        partials.into_iter().zip(&node.outputs).map(result).collect()
    }

    /// The end of an error's message, such as ` (given float32[2, 3])`.
    fn operand_types(&self, node: &Node) -> String {
        let lowered = node.inputs.iter().flatten().filter_map(|&value| self.tensor(value));
        let types: Vec<String> =
            lowered.take(MOST_LISTED_OPERANDS).map(|value| self.shared.builder.ty(value).to_string()).collect();
        if types.is_empty() { String::new() } else { format!(" (given {})", types.join(", ")) }
    }

    /// Gives the rule's results, and the refusal that it deferred.
    ///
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
        let mut inputs = self.lowered_inputs(node, shapes_only, guesses);
        let is_quantized =
            |value: &source::ValueId| self.graph[*value].quantization.is_some() || self.graph[*value].blocks.is_some();
        let has_quantized_tensor = || node.inputs.iter().flatten().chain(&node.outputs).any(is_quantized);
        let quantized_types = self.shared.dialect.quantized_types.as_ref().filter(|_| has_quantized_tensor());
        if let Some(quantized_types) = quantized_types {
            (quantized_types.decode)(b, self.graph, node, &mut inputs)?;
        }
        let around_rules = self.shared.dialect.around_rules.filter(|_| !shapes_only);
        if let Some(around_rules) = around_rules {
            (around_rules.before)(b, self.graph, node, &mut inputs)?;
        }

        let c = Cx::new(self.shared, self.graph, node, inputs);
        let results = match rule {
            AnyRule::One(rule) => rule(&c).map(|result| vec![result]),
            AnyRule::Many(rule) => rule(&c),
            AnyRule::Shapes(rule) => {
                let stand_ins = rule(&c)?.into_iter().map(|ty| ty.validate().map(|()| b.opaque(ty)));
                return Ok((stand_ins.collect::<Result<_>>()?, None));
            }
        };
        let mut results = results.map_err(|error| c.deferred().unwrap_or(error))?;

        if let Some(quantized_types) = quantized_types {
            (quantized_types.encode)(b, self.graph, node, &mut results)?;
        }
        if let Some(idle_attrs) = self.shared.dialect.idle_attrs
            && let Some(name) = c.unread_attrs().find(|name| !idle_attrs.contains(name))
        {
            unsupported!("its attribute {name} is not supported");
        }
        if let Some(around_rules) = around_rules {
            (around_rules.after)(b, self.graph, node, &mut results)?;
        }
        for result in &mut results {
            *result = self.with_short_sizes(*result, node)?;
        }
        Ok((results, c.deferred()))
    }

    /// The inputs that [`Self::apply`] shows a rule.
    fn lowered_inputs(&self, node: &Node, shapes_only: bool, guesses: &[ValueId]) -> Vec<Option<ValueId>> {
        let b = &self.shared.builder;
        let mut guesses = guesses.iter().copied();
        let first = node.inputs.first().and_then(|&value| self.values[value?.0]);
        let shapes_only = shapes_only && first.is_none_or(|first| b.variable(first).is_none());
        let mut operand = |value: source::ValueId| {
            let lowered = self.values[value.0].or_else(|| guesses.next())?;
            if shapes_only && self.graph[value].encoding.is_some() {
                return Some(b.float_like(b.read(lowered).ok()?));
            }
            Some(lowered)
        };
        node.inputs.iter().map(|input| input.and_then(&mut operand)).collect()
    }

    /// Replaces sizes whose expressions have grown unwieldy by symbols.
    fn with_short_sizes(&self, value: ValueId, node: &Node) -> Result<ValueId> {
        let b = &self.shared.builder;
        let mut dims = b.dims(value);
        if !dims.iter().any(Dim::is_unwieldy) {
            return Ok(value);
        }
        for dim in dims.iter_mut().filter(|dim| dim.is_unwieldy()) {
            *dim = b.abbreviate(dim)?;
            let cause = || Cause::new(&node.name, causes::TOO_LONG);
            self.shared.causes.borrow_mut().blame(std::slice::from_ref(dim), &cause);
        }
        b.reshape(value, dims)
    }
}
