//! Bundles: several tensors that stand for one of a source's values. A bundle only exists while a graph is built.

use tensorlathe_ir::prim::{Opaque, Prim};
use tensorlathe_ir::{DType, Type, ValueId};

use crate::Builder;

/// What is needed to put a bundle together again from its parts.
pub(crate) struct ConcreteType {
    dtype: DType,
    part_count: usize,
}

impl Builder {
    /// One value of type `dtype` that stands for `parts`. It is an opaque op, whose operands are those parts.
    pub fn bundle(&self, dtype: DType, parts: &[ValueId]) -> ValueId {
        let is_handle = matches!(dtype, DType::VARIANT | DType::RESOURCE);
        let types = vec![Type::new(dtype, if is_handle { vec![] } else { self.dims(parts[0]) })];
        self.append(Prim::Opaque(Opaque { types: types.clone(), symbols: vec![] }), parts, types)[0]
    }

    /// The parts of a bundle, or `None` for a plain value.
    pub fn parts(&self, value: ValueId) -> Option<Vec<ValueId>> {
        let graph = self.graph.borrow();
        let node = graph.producer(value).filter(|node| matches!(node.op, Prim::Opaque(_)))?;
        Some(node.operands.clone()).filter(|parts| !parts.is_empty())
    }

    /// The form of each value that is a bundle.
    pub(crate) fn forms(&self, values: &[ValueId]) -> Vec<Option<ConcreteType>> {
        values
            .iter()
            .map(|&value| Some(ConcreteType { dtype: self.dtype(value), part_count: self.parts(value)?.len() }))
            .collect()
    }

    /// The values, with each bundle's parts in its place.
    pub(crate) fn unbundled(&self, values: &[ValueId]) -> Vec<ValueId> {
        values.iter().flat_map(|&value| self.parts(value).unwrap_or(vec![value])).collect()
    }

    /// Undoes `unbundled`, for values of these `forms`.
    pub(crate) fn bundled(&self, forms: &[Option<ConcreteType>], mut remaining: &[ValueId]) -> Vec<ValueId> {
        let mut values = Vec::new();
        for form in forms {
            let count = form.as_ref().map_or(1, |form| form.part_count);
            let Some(parts) = remaining.split_off(..count) else { continue };
            values.push(match form {
                Some(form) => self.bundle(form.dtype, parts),
                None => parts[0],
            });
        }
        values
    }
}
