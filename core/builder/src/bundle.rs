//! Bundles: several tensors that stand for one of a source's values. A bundle only exists while a graph is built.

use tensorlathe_ir::prim::{Opaque, Prim};
use tensorlathe_ir::{DType, Type, ValueId};

use crate::Builder;

/// For a bundle, its element type and how many parts it has.
pub(crate) type Form = Option<(DType, usize)>;

impl Builder {
    pub fn bundle(&self, dtype: DType, parts: &[ValueId]) -> ValueId {
        let is_handle = matches!(dtype, DType::VARIANT | DType::RESOURCE);
        let types = vec![Type::new(dtype, if is_handle { vec![] } else { self.dims(parts[0]) })];
        self.append(Prim::Opaque(Opaque { types: types.clone(), symbols: vec![] }), parts, types)[0]
    }

    pub fn parts(&self, value: ValueId) -> Option<Vec<ValueId>> {
        let graph = self.graph.borrow();
        let node = graph.producer(value).filter(|node| matches!(node.op, Prim::Opaque(_)))?;
        Some(node.operands.clone()).filter(|parts| !parts.is_empty())
    }

    pub(crate) fn forms(&self, values: &[ValueId]) -> Vec<Form> {
        values.iter().map(|&value| Some((self.dtype(value), self.parts(value)?.len()))).collect()
    }

    /// The values, with each bundle's parts in its place.
    pub(crate) fn unbundled(&self, values: &[ValueId]) -> Vec<ValueId> {
        values.iter().flat_map(|&value| self.parts(value).unwrap_or(vec![value])).collect()
    }

    pub(crate) fn bundled(&self, forms: &[Form], mut parts: &[ValueId]) -> Vec<ValueId> {
        let take = |form: &Form| {
            let own = parts.split_off(..form.map_or(1, |(_, count)| count))?;
            Some(form.map_or(own[0], |(dtype, _)| self.bundle(dtype, own)))
        };
        forms.iter().filter_map(take).collect()
    }
}
