//! Branches and loops. Their regions are closed: all that they use from outside, sizes included, is an operand.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use super::Primitive;
use crate::{DType, Dim, Graph, Port, Result, Symbol, Type, list};

/// A graph inside an op. Two are equal only if they are the same one.
#[derive(Clone, Debug)]
pub struct Region(pub Arc<Graph>);

impl PartialEq for Region {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Region {}

impl Hash for Region {
    fn hash<H: Hasher>(&self, state: &mut H) {
        Arc::as_ptr(&self.0).hash(state);
    }
}

impl Region {
    /// Checks the element types and ranks of the region's inputs or outputs. `verb` says which, for the message.
    fn check(&self, verb: &str, ports: &[Port], expected: &[&Type]) -> Result<()> {
        let Self(graph) = self;
        let actual: Vec<&Type> = ports.iter().map(|port| graph.ty(port.value)).collect();
        let is_alike = |(a, b): (&&Type, &&Type)| a.dtype == b.dtype && a.rank() == b.rank();
        let fits = actual.len() == expected.len() && actual.iter().zip(expected).all(is_alike);
        ensure!(fits, "its region {verb} {}, not {}", list(&actual), list(expected));
        Ok(())
    }
}

/// Splits the operands into the first, which must be a `bool` scalar, and the rest.
fn split_condition<'a, 'b>(operands: &'a [&'b Type]) -> Result<(&'b Type, &'a [&'b Type])> {
    match operands.split_first() {
        Some((&condition, rest)) if *condition == Type::new(DType::Bool, vec![]) => Ok((condition, rest)),
        _ => bail!("its first operand must be one bool"),
    }
}

/// Runs the first branch on the other operands if the first operand is true, and the second branch if not.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct If {
    pub branches: [Region; 2],
    /// The results' types.
    pub types: Vec<Type>,
    /// The sizes in `types` on which the branches disagree.
    pub symbols: Vec<Symbol>,
}

impl Primitive for If {
    fn infer(&self, operands: &[&Type]) -> Result<Vec<Type>> {
        let (_, arguments) = split_condition(operands)?;
        for branch in &self.branches {
            branch.check("takes", &branch.0.inputs, arguments)?;
            branch.check("gives", &branch.0.outputs, &self.types.iter().collect::<Vec<_>>())?;
        }
        Ok(self.types.clone())
    }
}

/// The operands are whether to start, the carried values, and what else the body uses. The body takes all but the
/// first, and gives whether to go on and the next carried values. The results are the last carried values.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct While {
    pub body: Region,
    /// The results' types.
    pub types: Vec<Type>,
    /// The sizes in `types` that change from one iteration to the next.
    pub symbols: Vec<Symbol>,
    /// How many of the body's last outputs are not carried, but stacked along a new first axis as the last results.
    /// Only the pass that takes lists out of loops makes these, for a runtime that can stack.
    pub stacks: usize,
}

impl While {
    /// How many values are carried from one iteration to the next.
    pub fn carried(&self) -> usize {
        self.types.len() - self.stacks
    }

    /// The number of iterations, where the loop has stacks and that number is known before it starts.
    pub fn trip_count(&self) -> Option<&Dim> {
        let iterations = self.types[self.carried()..].first()?.dims.first()?;
        iterations.symbol().is_none_or(|symbol| !self.symbols.contains(symbol)).then_some(iterations)
    }

    /// The same loop as a condition and a body that carry all its operands.
    /// The first of those is whether to go on, which the condition merely gives back.
    pub fn condition_and_body(&self) -> [Graph; 2] {
        let mut body = Graph::clone(&self.body.0);
        body.add_input("goes_on", Type::new(DType::Bool, vec![]));
        body.inputs.rotate_right(1);
        body.outputs.extend_from_slice(&body.inputs[1 + self.types.len()..]);
        let mut condition = body.clone();
        condition.outputs = vec![Port { name: "output".into(), value: body.inputs[0].value }];
        [condition, body]
    }
}

impl Primitive for While {
    fn infer(&self, operands: &[&Type]) -> Result<Vec<Type>> {
        let (condition, rest) = split_condition(operands)?;
        self.body.check("takes", &self.body.0.inputs, rest)?;
        let (carried, stacks) = self.types.split_at(self.carried());
        let items: Vec<Type> = stacks.iter().map(|stack| stack.with_dims(stack.dims[1..].to_vec())).collect();
        let given: Vec<&Type> = [condition].into_iter().chain(carried).chain(&items).collect();
        self.body.check("gives", &self.body.0.outputs, &given)?;
        Ok(self.types.clone())
    }
}
