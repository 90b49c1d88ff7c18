//! What a value's name stands for while ops are imported. Tokens and tuples leave no value in the graph.

use std::collections::HashMap;

use tensorlathe_format::source::ValueId;
use tensorlathe_ir::DType;
use tensorlathe_mlir_syntax::syntax::Ty;

#[derive(Clone)]
pub enum Binding {
    Value(ValueId),
    /// A token. An op that takes it runs after the nodes at these positions.
    After(Vec<usize>),
    /// An optional operand that is left out.
    Absent,
    Tuple(Vec<Binding>),
}

/// The bindings in scope, by name.
pub type Names = HashMap<String, Binding>;

impl Binding {
    /// Has `add_value` give a value for each tensor in a type. A token stands for the nodes in `after`.
    pub(crate) fn for_type(
        name: &str,
        ty: &Ty,
        after: &[usize],
        add_value: &mut dyn FnMut(&str, &Ty) -> ValueId,
    ) -> Self {
        match &ty.parts {
            Some(parts) => {
                let bind = |(index, part)| Self::for_type(&format!("{name}_{index}"), part, after, add_value);
                Self::Tuple(parts.iter().enumerate().map(bind).collect())
            }
            None if ty.stored.dtype == Some(DType::TOKEN) => Self::After(after.to_vec()),
            None => Self::Value(add_value(name, ty)),
        }
    }

    /// Whether its tuples nest as the type's do. Types nest no deeper than their limit, so neither do tuples that fit.
    pub(crate) fn fits(&self, ty: &Ty) -> bool {
        match (self, &ty.parts) {
            (Self::Tuple(parts), Some(types)) => {
                parts.len() == types.len() && parts.iter().zip(types).all(|(part, ty)| part.fits(ty))
            }
            (Self::Tuple(_), None) | (_, Some(_)) => false,
            (_, None) => true,
        }
    }

    /// What it holds, with its tuples flattened.
    pub(crate) fn leaves(&self) -> Vec<&Self> {
        if let Self::Tuple(parts) = self { parts.iter().flat_map(Self::leaves).collect() } else { vec![self] }
    }
}

/// The tensors among the bindings.
pub fn values(bindings: &[Binding]) -> Vec<ValueId> {
    let leaves = bindings.iter().flat_map(Binding::leaves);
    leaves.filter_map(|binding| if let Binding::Value(value) = binding { Some(*value) } else { None }).collect()
}

/// The positions of the nodes that the tokens among the bindings stand for.
pub fn awaited_nodes(bindings: &[Binding]) -> Vec<usize> {
    let mut positions = Vec::new();
    for binding in bindings.iter().flat_map(Binding::leaves) {
        if let Binding::After(nodes) = binding {
            positions.extend(nodes);
        }
    }
    positions
}
