//! Finds the variables that a model writes, and makes each an input and an output of its graph.

use std::collections::BTreeMap;

use tensorlathe_builder::Builder;
use tensorlathe_ir::{Constant, Dim, Error, Port, Result, State, Symbol, Type};

use super::Problem;
use super::nodes::stand_in;
use crate::source::Variable;

/// A round only finds more where a write depends on a variable that the round before found.
const MOST_ROUNDS: usize = 16;

/// The variables that a model is known to write. The model is lowered in rounds, until one finds nothing new.
#[derive(Clone, Debug, Default)]
pub struct Written {
    /// By name: the initial value, and which axes change their length.
    variables: BTreeMap<String, (Constant, Vec<bool>)>,
    rounds: usize,
    /// Whether this round has found another variable, or another axis that changes.
    has_grown: bool,
}

impl Written {
    /// Ends a round, and says whether it found nothing new.
    pub fn has_settled(&mut self) -> Result<bool> {
        self.rounds = if self.has_grown { self.rounds + 1 } else { 0 };
        ensure!(self.rounds <= MOST_ROUNDS, "the types of its variables do not settle");
        Ok(!std::mem::take(&mut self.has_grown))
    }

    pub fn contains(&self, variable: &str) -> bool {
        self.variables.contains_key(variable)
    }

    /// Adds what another entry of the same module writes, and says whether any of that is new.
    pub fn join(&mut self, other: &Self) -> bool {
        let mut has_grown = false;
        for (name, variable @ (_, other_varies)) in &other.variables {
            let Some((_, varies)) = self.variables.get_mut(name) else {
                self.variables.insert(name.clone(), variable.clone());
                has_grown = true;
                continue;
            };
            for (varies, &other_varies) in varies.iter_mut().zip(other_varies) {
                has_grown |= other_varies && !*varies;
                *varies |= other_varies;
            }
        }
        has_grown
    }

    /// Declares each variable that is known to be written as an input, and each other as a constant.
    pub fn declare(&self, b: &Builder, variables: &[Variable]) {
        for Variable { name, initial, stored, .. } in variables {
            b.set_origin(name.as_str().into());
            if let Some((initial, varies)) = self.variables.get(name) {
                let size = |(&size, &varies): (&usize, &bool)| {
                    if varies { b.fresh(Symbol::size).into() } else { Dim::from(size) }
                };
                let ty = Type::new(initial.dtype(), initial.shape().iter().zip(varies).map(size).collect());
                b.declare_variable(name, Some(initial.clone()), Some(b.input(name, ty)));
            } else {
                let first = initial.clone().map(|initial| b.constant(initial));
                b.declare_variable(name, initial.clone(), first.or_else(|| stand_in(b, stored)));
            }
        }
    }

    /// Adds the ports of the variables that are known to be written, and notes those that turn out to be.
    pub fn collect(
        &mut self,
        b: &Builder,
        inputs: &mut Vec<Port>,
        outputs: &mut Vec<Port>,
        problems: &mut Vec<Problem>,
    ) -> Vec<State> {
        let mut states = Vec::new();
        for variable in b.all_variables() {
            let (Some(initial), Some(first), Some(last)) = (variable.initial, variable.first, variable.current) else {
                continue;
            };
            let first_type = b.ty(first);
            let last_type = b.ty(last);
            let name = variable.name.to_string();
            if (first_type.dtype, first_type.rank()) != (last_type.dtype, last_type.rank()) {
                let error = Error::unsupported(format!("it changes from {first_type} to {last_type}"));
                problems.push(Problem { node: None, name, op: "variable".into(), error, blocks: true });
                continue;
            }
            if first == last && !self.variables.contains_key(&name) {
                continue;
            }
            let varies: Vec<bool> = first_type
                .dims
                .iter()
                .zip(&last_type.dims)
                .map(|(before, after)| before.known().is_none() || before != after)
                .collect();
            let before = self.variables.insert(name.clone(), (initial.clone(), varies.clone()));
            self.has_grown |= before.is_none_or(|(_, before)| before != varies);
            let mut state = State { name, initial };
            while inputs.iter().chain(&*outputs).any(|port| port.name == state.name || port.name == state.next_name()) {
                state.name += "_state";
            }
            inputs.push(Port { name: state.name.clone(), value: first });
            outputs.push(Port { name: state.next_name(), value: last });
            states.push(state);
        }
        states
    }
}
