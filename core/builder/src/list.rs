//! Lists of tensors. A list takes the simplest of three forms that can hold what is written to it.
//!
//! - A **blank** list has only a length. The first write gives it its element type, and zeros for the other elements.
//! - A **dense** list is one tensor, whose first axis runs along the list.
//! - A **ragged** list has elements that may differ in shape. It is a bundle of the elements, each padded to the
//!   largest; their shapes; and the length. None of these is ever empty, which LiteRT's loops could not carry.

use tensorlathe_ir::prim::{Binary, CumSum, PadMode, Reduction, SliceAxis};
use tensorlathe_ir::{DType, Dim, Result, Symbol, Type, ValueId};

use crate::Builder;

impl Builder {
    pub fn blank_list(&self, length: Dim) -> ValueId {
        self.opaque(Type::new(DType::VARIANT, vec![length]))
    }

    pub fn is_blank(&self, list: ValueId) -> bool {
        self.dtype(list) == DType::VARIANT && self.rank(list) == 1
    }

    fn ragged_parts(&self, list: ValueId) -> Option<[ValueId; 3]> {
        self.parts(list)?.try_into().ok()
    }

    /// The type of a list's elements, if it is known. The sizes of a ragged list's are their largest.
    pub fn element_type(&self, list: ValueId) -> Option<Type> {
        if self.is_blank(list) {
            return self.learnt.borrow().get(&list).cloned();
        }
        let ty = self.ty(self.ragged_parts(list).map_or(list, |[data, ..]| data));
        Some(ty.with_dims(ty.dims.get(1..)?.to_vec()))
    }

    /// Notes the type that a file gives for a blank list's elements.
    pub fn expect_elements(&self, list: ValueId, element: Type) {
        self.learnt.borrow_mut().insert(list, element);
    }

    /// The list itself, or if it is blank a list of zeros of the type `element`.
    pub fn list_of(&self, list: ValueId, element: &Type) -> Result<ValueId> {
        if !self.is_blank(list) {
            return Ok(list);
        }
        self.learnt.borrow_mut().insert(list, element.clone());
        self.filled(element.dtype, 0.0, [self.dims(list), element.dims.clone()].concat())
    }

    /// The list in the ragged form. If it is blank, `element` gives its element type and rank.
    pub(crate) fn ragged(&self, list: ValueId, element: &Type) -> Result<ValueId> {
        if self.ragged_parts(list).is_some() {
            return Ok(list);
        }
        let dense = self.list_of(list, &element.with_dims(vec![Dim::ZERO; element.rank()]))?;
        let length = self.list_length(dense)?;
        let dims = self.dims(dense);
        let room: Vec<Dim> = dims.iter().map(|size| size.greatest(1)).collect();
        let data = if self.is_blank(list) {
            self.learnt.borrow_mut().insert(list, element.clone());
            self.filled(element.dtype, 0.0, room.clone())?
        } else {
            self.padded_to(dense, &room)?
        };
        let shapes = self.broadcast_to(self.shape_row(&dims[1..])?, vec![room[0].clone(), dims.len().into()])?;
        Ok(self.bundle(DType::VARIANT, &[data, shapes, self.sizes(DType::I32, &[], vec![length])?]))
    }

    /// An element's shape, after a 1 that keeps a scalar's from being empty.
    fn shape_row(&self, dims: &[Dim]) -> Result<ValueId> {
        self.sizes(DType::I32, &[dims.len() + 1], [&[Dim::ONE], dims].concat())
    }

    fn padded_to(&self, x: ValueId, dims: &[Dim]) -> Result<ValueId> {
        let pads = self.dims(x).iter().zip(dims).map(|(own, size)| (Dim::ZERO, size - own)).collect();
        self.pad(x, pads, PadMode::Constant, None)
    }

    pub fn list_length(&self, list: ValueId) -> Result<Dim> {
        match self.ragged_parts(list) {
            Some([.., length]) => Ok(self.read_sizes(length)?.remove(0)),
            None => self.dims(list).into_iter().next().ok_or_else(|| invalid!("{} is not a list", self.ty(list))),
        }
    }

    /// Cuts the list short, or lengthens it with zeros.
    pub fn list_resize(&self, list: ValueId, length: Dim) -> Result<ValueId> {
        let resized = |x: ValueId, length: &Dim| {
            let mut dims = self.dims(x);
            dims[0] = dims[0].greatest(length);
            self.narrow(self.padded_to(x, &dims)?, 0, 0, length)
        };
        match self.ragged_parts(list) {
            _ if self.is_blank(list) => Ok(self.blank_list(length)),
            None => self.list_length(list).and_then(|_| resized(list, &length)),
            Some([data, shapes, _]) => {
                let room = length.greatest(1);
                let length = self.sizes(DType::I32, &[], vec![length])?;
                Ok(self.bundle(DType::VARIANT, &[resized(data, &room)?, resized(shapes, &room)?, length]))
            }
        }
    }

    /// The list in a form that can hold an element of this type.
    fn fit_for(&self, list: ValueId, element: &Type) -> Result<ValueId> {
        let list = self.list_of(list, element)?;
        let Some(own) = self.element_type(list).filter(|own| own.rank() == element.rank()) else {
            unsupported!("lists whose elements differ in rank are not supported")
        };
        let is_plain = |size: &Dim| size.symbols().iter().all(Symbol::is_input);
        // Of two spellings of one size, the second often only adds a broadcast.
        let agree =
            |(m, n): (&Dim, &Dim)| m == n || (is_plain(m) && is_plain(n) && (m.has_broadcast() || n.has_broadcast()));
        if own.dims.iter().zip(&element.dims).all(agree) { Ok(list) } else { self.ragged(list, element) }
    }

    /// With `grows`, an index past the end lengthens the list.
    pub fn list_set(&self, list: ValueId, index: ValueId, item: ValueId, grows: bool) -> Result<ValueId> {
        let mut list = self.fit_for(list, &self.ty(item))?;
        let index = self.cast(self.reshape(index, vec![])?, DType::I32)?;
        if grows {
            list = self.list_resize(list, (self.read_sizes(index)?.remove(0) + 1).greatest(self.list_length(list)?))?;
        }
        let replaced = |all: ValueId, item: ValueId| {
            let is_target = self.equal(self.iota(DType::I32, self.dims(all).remove(0))?, index)?;
            self.select(self.lay_along(is_target, 0, self.rank(all))?, item, all)
        };
        let Some([data, shapes, length]) = self.ragged_parts(list) else { return replaced(list, item) };
        let mut room = self.dims(data);
        let dims = self.dims(item);
        room[1..].iter_mut().zip(&dims).for_each(|(room, size)| *room = room.greatest(size));
        let data = replaced(self.padded_to(data, &room)?, self.padded_to(item, &room[1..])?)?;
        Ok(self.bundle(DType::VARIANT, &[data, replaced(shapes, self.shape_row(&dims)?)?, length]))
    }

    /// Writes the slices of `items` at a vector of indices.
    pub fn list_scatter(&self, list: ValueId, indices: ValueId, items: ValueId, grows: bool) -> Result<ValueId> {
        let element = self.element_type(items).ok_or_else(|| invalid!("{} has no slices", self.ty(items)))?;
        let (mut list, length) = (self.fit_for(list, &element)?, self.list_length(list)?);
        let is_in_order = indices == self.iota(DType::I32, self.list_length(items)?)?;
        if is_in_order && (length == self.list_length(items)? || (grows && length.is(0))) {
            return Ok(items);
        }
        if grows {
            let last = self.max(self.reduce(Reduction::Max, indices, &[0], false)?, -1.0)?;
            list = self.list_resize(list, self.read_sizes(self.add(last, 1.0)?)?.remove(0).greatest(length))?;
        }
        if self.ragged_parts(list).is_some() {
            unsupported!("scattering into a list whose elements differ in shape is not supported");
        }
        self.scatter_rows(list, indices, items, None)
    }

    pub fn list_push(&self, list: ValueId, item: ValueId) -> Result<ValueId> {
        let list = self.fit_for(list, &self.ty(item))?;
        match self.ragged_parts(list) {
            Some([.., length]) => self.list_set(list, length, item, true),
            None => self.concat(&[list, self.unsqueeze(item, &[0])?], 0),
        }
    }

    /// A list whose elements [`Self::items_of`] gives back as they are.
    pub fn list_of_items(&self, items: Vec<ValueId>) -> Result<ValueId> {
        let list = match items.first() {
            Some(&first) if items.iter().all(|&item| self.ty(item) == self.ty(first)) => self.stack(&items, 0)?,
            _ => items.iter().try_fold(self.blank_list(Dim::ZERO), |list, &item| self.list_push(list, item))?,
        };
        self.items.borrow_mut().insert(list, items);
        Ok(list)
    }

    pub fn items_of(&self, list: ValueId) -> Option<Vec<ValueId>> {
        self.items.borrow().get(&list).cloned()
    }

    /// The list of the elements at a vector of indices.
    pub fn list_pick(&self, list: ValueId, indices: ValueId) -> Result<ValueId> {
        let Some([data, shapes, _]) = self.ragged_parts(list) else { return self.gather(list, indices, 0, 0) };
        let length = self.list_length(indices)?;
        let picked = |x| self.gather(x, self.fit(indices, 0, &length.greatest(1))?, 0, 0);
        Ok(self.bundle(DType::VARIANT, &[picked(data)?, picked(shapes)?, self.sizes(DType::I32, &[], vec![length])?]))
    }

    /// Moves an axis of every element.
    pub fn list_move_axis(&self, list: ValueId, from: usize, to: usize) -> Result<ValueId> {
        let Some([data, shapes, length]) = self.ragged_parts(list) else {
            return self.move_axis(list, from + 1, to + 1);
        };
        let mut axes: Vec<Dim> = (0..self.rank(data)).filter(|&axis| axis != from + 1).map(Dim::from).collect();
        axes.insert(to + 1, (from + 1).into());
        let shapes = self.gather(shapes, self.sizes(DType::I32, &[axes.len()], axes)?, 1, 0)?;
        Ok(self.bundle(DType::VARIANT, &[self.move_axis(data, from + 1, to + 1)?, shapes, length]))
    }

    /// The element at a scalar index, or at a vector of indices those elements stacked.
    pub fn list_get(&self, list: ValueId, index: ValueId) -> Result<ValueId> {
        let Some([data, shapes, _]) = self.ragged_parts(list) else { return self.gather(list, index, 0, 0) };
        // Elements that can be stacked share the first one's shape.
        let indices = self.reshape(self.cast(index, DType::I32)?, vec![Dim::product(&self.dims(index))])?;
        let first = self.narrow(self.pad(indices, vec![(Dim::ZERO, Dim::ONE)], PadMode::Constant, None)?, 0, 0, 1)?;
        let sizes = self.read_sizes(self.gather(shapes, first, 0, 0)?)?;
        let ranges = sizes[1..].iter().map(SliceAxis::whole);
        self.slice(self.gather(data, index, 0, 0)?, (self.rank(index)..).zip(ranges))
    }

    pub fn list_stack(&self, list: ValueId) -> Result<ValueId> {
        match self.ragged_parts(list) {
            Some(_) => self.list_get(list, self.iota(DType::I32, self.list_length(list)?)?),
            None => Ok(list),
        }
    }

    /// The elements joined along their first axis, and the length of each along it.
    pub fn list_concat(&self, list: ValueId, tail: Option<Vec<Dim>>) -> Result<[ValueId; 2]> {
        let data = self.ragged_parts(list).map_or(list, |[data, ..]| data);
        let dims = self.dims(data);
        let [count, rows, rest @ ..] = &dims[..] else { bail!("the list's elements are scalars") };
        let joined = self.reshape(data, [&[count * rows], rest].concat())?;
        let Some([_, shapes, length]) = self.ragged_parts(list) else {
            return Ok([
                joined,
                self.broadcast_to(self.sizes(DType::I64, &[], vec![rows.clone()])?, vec![count.clone()])?,
            ]);
        };
        let lengths = self.narrow(shapes, 1, 1, 1)?;
        let is_listed = self.less(self.unsqueeze(self.iota(DType::I32, count.clone())?, &[1])?, length)?;
        let is_filled =
            self.binary(Binary::And, self.less(self.iota(DType::I32, rows.clone())?, lengths)?, is_listed)?;
        let joined = self.compress(joined, self.reshape(is_filled, vec![count * rows])?, 0)?;
        let tail = match tail.filter(|tail| tail.len() == rest.len()) {
            Some(tail) => tail,
            None => self.read_sizes(self.reduce(Reduction::Max, shapes, &[0], false)?)?.split_off(2),
        };
        let mut room = self.dims(joined);
        room[1..].iter_mut().zip(&tail).for_each(|(room, size)| *room = room.greatest(size));
        let joined = self.slice(self.padded_to(joined, &room)?, (1..).zip(tail.iter().map(SliceAxis::whole)))?;
        let lengths = self.narrow(self.squeeze(lengths, &[1])?, 0, 0, self.list_length(list)?)?;
        Ok([joined, self.cast(lengths, DType::I64)?])
    }

    /// A list of consecutive parts of `x`, whose lengths along the first axis are the vector `lengths`.
    pub fn list_split(&self, x: ValueId, lengths: ValueId) -> Result<ValueId> {
        let lengths = self.cast(lengths, DType::I32)?;
        let dims = self.dims(x);
        let ([count], [total, rest @ ..]) = (&self.dims(lengths)[..], &dims[..]) else {
            bail!("cannot split {} by {}", self.ty(x), self.ty(lengths))
        };
        let known = self.known_sizes(lengths).unwrap_or_default();
        if let Some(rows) = known.first().filter(|first| known.iter().all(|length| length == *first)) {
            return self.reshape(x, [&[count.clone(), rows.clone()], rest].concat());
        }
        let longest = self.max(self.reduce(Reduction::Max, lengths, &[0], false)?, 1.0)?;
        let rows = self.iota(DType::I32, self.read_sizes(longest)?.remove(0))?;
        let starts = self.emit(CumSum { axis: 0, exclusive: true, reverse: false }, &[lengths])?;
        let last = self.sizes(DType::I32, &[], vec![total - 1])?;
        let data = self.gather(x, self.min(self.add(self.unsqueeze(starts, &[1])?, rows)?, last)?, 0, 0)?;
        let row = self.shape_row(&[&[Dim::ZERO], rest].concat())?;
        let is_first_axis = self.equal(self.iota(DType::I32, (dims.len() + 1).into())?, 1.0)?;
        let shapes = self.select(is_first_axis, self.unsqueeze(lengths, &[1])?, row)?;
        Ok(self.bundle(DType::VARIANT, &[data, shapes, self.sizes(DType::I32, &[], vec![count.clone()])?]))
    }

    /// Two values in one form, where they are lists in different forms.
    pub(crate) fn alike(&self, a: ValueId, b: ValueId) -> Result<[ValueId; 2]> {
        let like = |own: ValueId, other: ValueId| match self.element_type(other) {
            Some(element) if self.ragged_parts(other).is_some() => self.ragged(own, &element),
            Some(element) if !self.is_blank(other) => self.list_of(own, &element),
            _ => Ok(own),
        };
        Ok([like(a, b)?, like(b, a)?])
    }
}
