//! What lowering shows of a source value: its type, and sometimes its elements.

use std::sync::Arc;

use tensorlathe_ir::prim::Prim;
use tensorlathe_ir::{Constant, DType, Dim, Type};

use super::causes::Cause;
use super::nodes::Lowering;
use crate::source;

/// What is known of one source value.
#[derive(Clone, Debug, Default)]
pub struct Inferred {
    pub dtype: Option<DType>,
    pub dims: Option<Vec<Dim>>,
    /// The most that each size can be, if some are unknown and all have a bound.
    pub at_most: Option<Vec<Dim>>,
    /// For a variable's handle its contents, and for a list its elements.
    pub holds: Option<Type>,
    /// The elements, where they are known without running anything.
    pub elements: Option<Elements>,
    /// Why the shape is not fully known.
    pub cause: Option<Arc<Cause>>,
}

/// The elements of a tensor: numbers, or expressions in the sizes of others.
#[derive(Clone, Debug)]
pub enum Elements {
    Constant(Constant),
    Sizes(Vec<Dim>),
}

impl Lowering<'_> {
    /// What is known of each of the graph's values.
    pub fn all_inferred(&self) -> Vec<Inferred> {
        (0..self.graph.values.len()).map(|index| self.inferred(source::ValueId(index))).collect()
    }

    fn inferred(&self, value: source::ValueId) -> Inferred {
        let b = &self.shared.builder;
        let source_value = &self.graph[value];
        let cause = self.causes[value.0].clone();
        let Some(mut lowered) = self.values[value.0] else {
            return Inferred { dtype: self.dtypes[value.0], cause, ..Inferred::default() };
        };
        let of_type =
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
        let ty = b.ty(lowered);
        if let Some(shown) = &source_value.shown_as {
            return of_type(shown.clone(), b.element_type(lowered));
        }
        if let Some(variable) = variable
            && (source_value.stored.dtype == Some(DType::RESOURCE) || self.is_resource(&variable.name))
        {
            let contents = variable.first.is_some().then_some(ty);
            return Inferred { elements, ..of_type(Type::new(DType::RESOURCE, vec![]), contents) };
        }
        if source_value.stored.dtype == Some(DType::VARIANT) || ty.dtype == DType::VARIANT {
            return of_type(Type::new(DType::VARIANT, vec![]), b.element_type(lowered));
        }
        let has_unknown_size = ty.dims.iter().flat_map(Dim::symbols).any(|symbol| !symbol.is_input());
        let at_most = if has_unknown_size { ty.dims.iter().map(|size| b.upper_bound(size)).collect() } else { None };
        Inferred { at_most, elements, cause, ..of_type(ty, None) }
    }

    /// Whether ops reach the variable through a handle.
    fn is_resource(&self, name: &str) -> bool {
        self.shared.source.variables.iter().any(|variable| variable.name == name && !variable.is_reference)
    }
}
