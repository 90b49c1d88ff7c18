//! Lists of tensors, as one tensor whose first axis runs along the list.
//!
//! A new list is blank: only its length is known. The first write to it gives it its element type, and zeros for the
//! elements that have not been written.

use super::Builder;
use crate::Result;
use crate::ir::{DType, Dim, Type, ValueId};
use crate::prim::PadMode;

const BLANK: DType = DType::Other("variant");

impl Builder {
    pub fn blank_list(&self, length: Dim) -> ValueId {
        self.opaque(Type::new(BLANK, vec![length]))
    }

    /// The list itself, or if it is blank a list of zeros of the type `element`.
    pub fn list_of(&self, list: ValueId, element: &Type) -> Result<ValueId> {
        if self.dtype(list) != BLANK {
            return Ok(list);
        }
        self.filled(element.dtype, 0.0, [self.dims(list), element.dims.clone()].concat())
    }

    pub fn is_blank(&self, list: ValueId) -> bool {
        self.dtype(list) == BLANK
    }

    pub fn list_length(&self, list: ValueId) -> Result<Dim> {
        self.dims(list).into_iter().next().ok_or_else(|| invalid!("{} is not a list", self.ty(list)))
    }

    /// With `grows`, an index past the end lengthens the list.
    pub fn list_set(&self, list: ValueId, index: ValueId, item: ValueId, grows: bool) -> Result<ValueId> {
        let (mut list, index) =
            (self.list_of(list, &self.ty(item))?, self.cast(self.reshape(index, vec![])?, DType::I32)?);
        let rank = self.rank(item) + 1;
        if self.rank(list) != rank
            || self.dims(list)[1..].iter().zip(self.dims(item)).any(|(own, new)| own.differs(&new))
        {
            unsupported!("lists whose elements differ in shape are not supported");
        }
        if grows {
            let mut pads = vec![(Dim::ZERO, Dim::ZERO); rank];
            pads[0].1 = (self.read_sizes(index)?.remove(0) + 1 - self.list_length(list)?).greatest(0);
            list = self.pad(list, pads, PadMode::Constant, None)?;
        }
        let is_target = self.equal(self.iota(DType::I32, self.list_length(list)?)?, index)?;
        self.select(self.lay_along(is_target, 0, rank)?, item, list)
    }

    pub fn list_push(&self, list: ValueId, item: ValueId) -> Result<ValueId> {
        self.concat(&[self.list_of(list, &self.ty(item))?, self.unsqueeze(item, &[0])?], 0)
    }
}
