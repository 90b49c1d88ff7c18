//! Infers the element types of inputs from their consumers, and refuses a given type that those do not take.
//!
//! No rule says which types its op takes. So the model is lowered with each likely type, to see how far that gets.

use std::collections::BTreeMap;

use tensorlathe_format::lower::{Lowered, NodeStatus, Problem, Request, lower};
use tensorlathe_format::source::{Attr, Node, Port, ValueId};
use tensorlathe_ir::{DType, Result};

use super::Model;

/// Element types, by the names of inputs.
type DTypes = BTreeMap<String, DType>;

/// The types that are tried, with the most common first.
const CANDIDATES: [DType; 9] = {
    use DType::*;
    [F32, I64, I32, F16, BF16, F64, U8, I8, Bool]
};
/// Each input takes several lowerings of the whole model, so no more than this are tried one by one.
const MOST_INPUTS: usize = 16;
/// How many nodes after an input a weight is looked for.
const MOST_STEPS_TO_WEIGHT: usize = 8;

/// How well a model lowers. Fields are compared in order, and more is better.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Fit {
    /// The needed nodes whose rules take their operands.
    accepting_nodes: usize,
    /// Their results whose types are those that the file stores.
    confirmed_results: usize,
}

/// The candidates that fit best.
struct Best {
    dtypes: Vec<DType>,
    fit: Fit,
}

fn accepts(status: NodeStatus) -> bool {
    matches!(status, NodeStatus::Lowered | NodeStatus::TypesOnly)
}

/// `dtypes`, with `dtype` for each of the inputs `names`.
fn assigned(dtypes: &DTypes, names: &[&String], dtype: DType) -> DTypes {
    let mut dtypes = dtypes.clone();
    for &name in names {
        dtypes.insert(name.clone(), dtype);
    }
    dtypes
}

impl Model {
    /// The same model, with the types that its consumers fix for each input that has none.
    ///
    /// It fails if they refuse a type that the user has given.
    #[inline(never)]
    pub(super) fn with_settled_dtypes(self) -> Result<Self> {
        let dtypes = self.inferred_dtypes()?;
        let has_inferred = dtypes.len() > self.request.dtypes.len();
        let model =
            if has_inferred { self.relowered(Request { dtypes, ..self.request.clone() })? } else { self.clone() };
        model.check_given_dtypes(&self.request.dtypes).map_err(|error| error.in_file(&self.name))?;
        Ok(model)
    }

    fn lower_as(&self, dtypes: DTypes) -> Result<Lowered> {
        lower(&self.source, self.dialect(), &Request { dtypes, ..self.request.clone() })
    }

    /// The given types, and those that can be inferred.
    fn inferred_dtypes(&self) -> Result<DTypes> {
        let given = &self.request.dtypes;
        let untyped = self.untyped_inputs();
        if untyped.is_empty() || untyped.len() > MOST_INPUTS {
            return Ok(given.clone());
        }
        // Inputs that meet in one op must have one type, so all are first tried together.
        let names: Vec<&String> = untyped.iter().map(|port| &port.name).collect();
        let together = self.best_candidates(given, &names)?;
        let mut guesses = assigned(given, &names, together.dtypes[0]);

        let mut inferred = given.clone();
        for port in &untyped {
            let mut accepted = together.dtypes.clone();
            if untyped.len() > 1 {
                let alone = self.best_candidates(&guesses, &[&port.name])?;
                // An input that only the guess for another pins down is as open as that one.
                let is_only_tied = alone.fit == together.fit && alone.dtypes.len() < together.dtypes.len();
                if alone.fit > together.fit {
                    guesses.insert(port.name.clone(), alone.dtypes[0]);
                }
                if !is_only_tied {
                    accepted = alone.dtypes;
                }
            }
            let dtype = match accepted[..] {
                [only] => Some(only),
                _ => self.hinted_dtype(port, &guesses)?.filter(|hint| accepted.contains(hint)),
            };
            if let Some(dtype) = dtype {
                inferred.insert(port.name.clone(), dtype);
            }
        }
        Ok(inferred)
    }

    /// Tries each candidate for all the inputs `names` at once. The other inputs have the types in `dtypes`.
    fn best_candidates(&self, dtypes: &DTypes, names: &[&String]) -> Result<Best> {
        let mut best = Best { dtypes: vec![], fit: Fit::default() };
        for candidate in CANDIDATES {
            let fit = self.fit_of(&self.lower_as(assigned(dtypes, names, candidate))?);
            if fit > best.fit {
                best = Best { dtypes: vec![], fit };
            }
            if fit == best.fit {
                best.dtypes.push(candidate);
            }
        }
        Ok(best)
    }

    fn fit_of(&self, lowered: &Lowered) -> Fit {
        let graph = &self.source.graph;
        let is_confirmed = |value: &&ValueId| {
            let stored = graph[**value].stored.dtype;
            stored.is_some() && stored == lowered.values[value.0].dtype
        };
        let mut fit = Fit::default();
        for (position, node) in graph.nodes.iter().enumerate() {
            if lowered.needed[position] && accepts(lowered.statuses[position]) {
                fit.accepting_nodes += 1;
                fit.confirmed_results += node.outputs.iter().filter(is_confirmed).count();
            }
        }
        fit
    }

    /// The type that the file suggests for an input whose consumers' rules take several.
    ///
    /// TensorFlow's nodes name their operands' type. Keras's layers cast theirs to that of their weights.
    fn hinted_dtype(&self, input: &Port, guesses: &DTypes) -> Result<Option<DType>> {
        let graph = &self.source.graph;
        let lowered = self.lower_as(guesses.clone())?;
        let mut value = input.value;
        for _ in 0..MOST_STEPS_TO_WEIGHT {
            let takes_value = |node: &&Node| node.inputs.first() == Some(&Some(value));
            let Some(node) = graph.nodes.iter().find(takes_value) else { break };
            if let Some(named) = node.attr("T").or(node.attr("SrcT")).and_then(Attr::as_dtype) {
                return Ok(Some(named));
            }
            let mut weights = node.inputs.iter().flatten().filter_map(|&operand| graph[operand].constant.as_ref());
            if let Some(weight) = weights.find(|weight| weight.dtype().is_float() && weight.shape().len() > 1) {
                return Ok(Some(weight.dtype()));
            }
            let Some(&result) = node.outputs.first() else { break };
            let is_cast = node.op.to_ascii_lowercase().contains("cast");
            if is_cast || lowered.values[result.0].dtype != lowered.values[value.0].dtype {
                break;
            }
            value = result;
        }
        Ok(None)
    }

    /// Refuses a `given` type if a node fails that would not with another.
    fn check_given_dtypes(&self, given: &DTypes) -> Result<()> {
        self.check_quantized_inputs()?;
        let is_refusal = |problem: &&Problem| {
            problem.blocks && problem.node.is_some_and(|node| self.lowered.statuses[node] == NodeStatus::Refused)
        };
        let refusals: Vec<&Problem> = self.lowered.problems.iter().filter(is_refusal).collect();
        if refusals.is_empty() {
            return Ok(());
        }
        let names: Vec<&String> = given.keys().collect();
        let one_by_one = names.chunks(1).take(MOST_INPUTS);
        let all_together = (names.len() > 1).then_some(&names[..]);
        for suspects in one_by_one.chain(all_together) {
            for candidate in CANDIDATES {
                let other = self.lower_as(assigned(&self.request.dtypes, suspects, candidate))?;
                let is_mended = |problem: &&&Problem| problem.node.is_some_and(|node| accepts(other.statuses[node]));
                let Some(Problem { op, name, error, .. }) = refusals.iter().find(is_mended) else { continue };
                let Some(&input) = suspects.iter().find(|&&input| given[input] != candidate) else { continue };
                let error = bad_option!(
                    "the input \"{input}\" cannot be {}, since {op} \"{name}\" refuses that, and takes {candidate}: {error}",
                    given[input]
                );
                return Err(error.about_node(name));
            }
        }
        Ok(())
    }

    /// Under another type, the scale and zero point of a quantized input would give its elements another meaning.
    fn check_quantized_inputs(&self) -> Result<()> {
        for port in &self.lowered.inputs {
            let value = &self.source.graph[port.value];
            if value.quantization.is_some()
                && let (Some(stored), Some(given)) = (value.stored.dtype, self.request.dtype_of(&port.name))
            {
                let name = &port.name;
                ensure_option!(
                    given == stored,
                    "the input \"{name}\" cannot be {given}, since it is quantized: its scale is that of {stored}"
                );
            }
        }
        Ok(())
    }
}
