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

    /// The padded elements, the shapes and the length of a ragged list, or `None` for any other value.
    fn ragged_parts(&self, list: ValueId) -> Option<[ValueId; 3]> {
        self.parts(list)?.try_into().ok()
    }

    /// The type of a list's elements, if it is known. The sizes of a ragged list's are their largest.
    pub fn element_type(&self, list: ValueId) -> Option<Type> {
        if self.is_blank(list) {
            return self.blank_element_types.borrow().get(&list).cloned();
        }
        let ty = self.ty(self.ragged_parts(list).map_or(list, |[data, ..]| data));
        Some(ty.with_dims(ty.dims.get(1..)?.to_vec()))
    }

    /// Notes the type that a file gives for a blank list's elements.
    pub fn expect_elements(&self, list: ValueId, element: Type) {
        self.blank_element_types.borrow_mut().insert(list, element);
    }

    /// The list itself, or if it is blank a list of zeros of the type `element`.
    pub fn list_of(&self, list: ValueId, element: &Type) -> Result<ValueId> {
        if !self.is_blank(list) {
            return Ok(list);
        }
        self.blank_element_types.borrow_mut().insert(list, element.clone());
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
            self.blank_element_types.borrow_mut().insert(list, element.clone());
            self.filled(element.dtype, 0.0, room.clone())?
        } else {
            self.padded_to(dense, &room)?
        };
        let shapes = self.broadcast_to(self.shape_row(&dims[1..])?, vec![room[0].clone(), dims.len().into()])?;
        self.ragged_list(data, shapes, length)
    }

    /// Bundles the parts of a ragged list, whose length is a size.
    fn ragged_list(&self, data: ValueId, shapes: ValueId, length: Dim) -> Result<ValueId> {
        Ok(self.bundle(DType::VARIANT, &[data, shapes, self.sizes(DType::I32, &[], vec![length])?]))
    }

    /// An element's shape, after a 1 that keeps a scalar's from being empty.
    fn shape_row(&self, dims: &[Dim]) -> Result<ValueId> {
        self.sizes(DType::I32, &[dims.len() + 1], [&[Dim::ONE], dims].concat())
    }

    /// Pads the end of each axis with zeros, up to `dims`.
    fn padded_to(&self, x: ValueId, dims: &[Dim]) -> Result<ValueId> {
        let pads = self.dims(x).iter().zip(dims).map(|(size, padded_size)| (Dim::ZERO, padded_size - size)).collect();
        self.pad(x, pads, PadMode::Constant, None)
    }

    /// The sizes of `rows`, with all but the first grown to at least `row_dims`.
    fn dims_to_hold(&self, rows: ValueId, row_dims: &[Dim]) -> Vec<Dim> {
        let mut dims = self.dims(rows);
        for (size, needed) in dims[1..].iter_mut().zip(row_dims) {
            *size = size.greatest(needed);
        }
        dims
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
        if self.is_blank(list) {
            return Ok(self.blank_list(length));
        }
        let Some([data, shapes, _]) = self.ragged_parts(list) else {
            // This refuses a scalar, which is no list.
            self.list_length(list)?;
            return resized(list, &length);
        };
        let room = length.greatest(1);
        let length = self.sizes(DType::I32, &[], vec![length])?;
        Ok(self.bundle(DType::VARIANT, &[resized(data, &room)?, resized(shapes, &room)?, length]))
    }

    /// The list in a form that can hold an element of this type.
    fn fit_for(&self, list: ValueId, element: &Type) -> Result<ValueId> {
        let list = self.list_of(list, element)?;
        let Some(held) = self.element_type(list).filter(|held| held.rank() == element.rank()) else {
            unsupported!("lists whose elements differ in rank are not supported")
        };
        let is_from_inputs = |size: &Dim| size.symbols().iter().all(Symbol::is_input);
        // Of two expressions for one size, the second often only adds a broadcast.
        let agree = |(m, n): (&Dim, &Dim)| {
            m == n || (is_from_inputs(m) && is_from_inputs(n) && (m.has_broadcast() || n.has_broadcast()))
        };
        if held.dims.iter().zip(&element.dims).all(agree) { Ok(list) } else { self.ragged(list, element) }
    }

    /// Replaces the element at `index`. With `grows`, an index past the end lengthens the list.
    pub fn list_set(&self, list: ValueId, index: ValueId, item: ValueId, grows: bool) -> Result<ValueId> {
        let mut list = self.fit_for(list, &self.ty(item))?;
        let index = self.cast(self.reshape(index, vec![])?, DType::I32)?;
        if grows {
            let needed = self.read_sizes(index)?.remove(0) + 1;
            list = self.list_resize(list, needed.greatest(self.list_length(list)?))?;
        }
        let replaced = |rows: ValueId, item: ValueId| {
            let is_target = self.equal(self.iota(DType::I32, self.dims(rows).remove(0))?, index)?;
            self.select(self.lay_along(is_target, 0, self.rank(rows))?, item, rows)
        };
        let Some([data, shapes, length]) = self.ragged_parts(list) else { return replaced(list, item) };
        let dims = self.dims(item);
        let room = self.dims_to_hold(data, &dims);
        let data = replaced(self.padded_to(data, &room)?, self.padded_to(item, &room[1..])?)?;
        Ok(self.bundle(DType::VARIANT, &[data, replaced(shapes, self.shape_row(&dims)?)?, length]))
    }

    /// Writes the slices of `items` at a vector of indices.
    pub fn list_scatter(&self, list: ValueId, indices: ValueId, items: ValueId, grows: bool) -> Result<ValueId> {
        let element = self.element_type(items).ok_or_else(|| invalid!("{} has no slices", self.ty(items)))?;
        let given_list = list;
        let mut list = self.fit_for(given_list, &element)?;
        let length = self.list_length(given_list)?;
        let is_in_order = indices == self.iota(DType::I32, self.list_length(items)?)?;
        if is_in_order && (length == self.list_length(items)? || (grows && length.is(0))) {
            return Ok(items);
        }
        if grows {
            let last = self.max(self.reduce(Reduction::Max, indices, &[0], false)?, -1.0)?;
            let needed = self.read_sizes(self.add(last, 1.0)?)?.remove(0);
            list = self.list_resize(list, needed.greatest(length))?;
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
        self.list_items.borrow_mut().insert(list, items);
        Ok(list)
    }

    /// The elements of a list that [`Self::list_of_items`] made.
    pub fn items_of(&self, list: ValueId) -> Option<Vec<ValueId>> {
        self.list_items.borrow().get(&list).cloned()
    }

    /// The list of the elements at a vector of indices.
    pub fn list_pick(&self, list: ValueId, indices: ValueId) -> Result<ValueId> {
        let Some([data, shapes, _]) = self.ragged_parts(list) else { return self.gather(list, indices, 0, 0) };
        let length = self.list_length(indices)?;
        let picked = |x| self.gather(x, self.fit(indices, 0, &length.greatest(1))?, 0, 0);
        self.ragged_list(picked(data)?, picked(shapes)?, length)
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
        // Elements that can be stacked share the first one's shape. The padding gives an empty vector a first index.
        let indices = self.reshape(self.cast(index, DType::I32)?, vec![Dim::product(&self.dims(index))])?;
        let first = self.narrow(self.pad(indices, vec![(Dim::ZERO, Dim::ONE)], PadMode::Constant, None)?, 0, 0, 1)?;
        let sizes = self.read_sizes(self.gather(shapes, first, 0, 0)?)?;
        let ranges = sizes[1..].iter().map(SliceAxis::whole);
        self.slice(self.gather(data, index, 0, 0)?, (self.rank(index)..).zip(ranges))
    }

    /// The elements as one tensor, along a new first axis.
    pub fn list_stack(&self, list: ValueId) -> Result<ValueId> {
        match self.ragged_parts(list) {
            Some(_) => self.list_get(list, self.iota(DType::I32, self.list_length(list)?)?),
            None => Ok(list),
        }
    }

    /// The elements joined along their first axis, and the length of each along it. `tail` has the sizes of their
    /// other axes, if the file gives them.
    pub fn list_concat(&self, list: ValueId, tail: Option<Vec<Dim>>) -> Result<[ValueId; 2]> {
        let data = self.ragged_parts(list).map_or(list, |[data, ..]| data);
        let dims = self.dims(data);
        let [count, rows, rest @ ..] = &dims[..] else { bail!("the list's elements are scalars") };
        let joined = self.reshape(data, [&[count * rows], rest].concat())?;
        let Some([_, shapes, length]) = self.ragged_parts(list) else {
            let rows_each = self.sizes(DType::I64, &[], vec![rows.clone()])?;
            return Ok([joined, self.broadcast_to(rows_each, vec![count.clone()])?]);
        };

        // Rows that only pad an element, or that lie past the list's end, are dropped.
        let lengths = self.narrow(shapes, 1, 1, 1)?;
        let is_in_list = self.less(self.unsqueeze(self.iota(DType::I32, count.clone())?, &[1])?, length)?;
        let is_in_element = self.less(self.iota(DType::I32, rows.clone())?, lengths)?;
        let is_kept = self.binary(Binary::And, is_in_element, is_in_list)?;
        let joined = self.compress(joined, self.reshape(is_kept, vec![count * rows])?, 0)?;

        let tail = match tail {
            Some(tail) if tail.len() == rest.len() => tail,
            // A row of `shapes` starts with its 1 and the length of the first axis.
            _ => self.read_sizes(self.reduce(Reduction::Max, shapes, &[0], false)?)?.split_off(2),
        };
        let padded = self.padded_to(joined, &self.dims_to_hold(joined, &tail))?;
        let joined = self.slice(padded, (1..).zip(tail.iter().map(SliceAxis::whole)))?;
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
        // Parts of one length make a dense list.
        let known_lengths = self.known_sizes(lengths).unwrap_or_default();
        if let Some(rows) = known_lengths.first()
            && known_lengths.iter().all(|length| length == rows)
        {
            return self.reshape(x, [&[count.clone(), rows.clone()], rest].concat());
        }
        // Otherwise each part is read at the longest length, and its shape says how much of that counts.
        let longest = self.max(self.reduce(Reduction::Max, lengths, &[0], false)?, 1.0)?;
        let rows = self.iota(DType::I32, self.read_sizes(longest)?.remove(0))?;
        let starts = self.emit(CumSum { axis: 0, exclusive: true, reverse: false }, &[lengths])?;
        let last = self.sizes(DType::I32, &[], vec![total - 1])?;
        let indices = self.min(self.add(self.unsqueeze(starts, &[1])?, rows)?, last)?;
        let data = self.gather(x, indices, 0, 0)?;
        let row = self.shape_row(&[&[Dim::ZERO], rest].concat())?;
        let is_first_axis = self.equal(self.iota(DType::I32, (dims.len() + 1).into())?, 1.0)?;
        let shapes = self.select(is_first_axis, self.unsqueeze(lengths, &[1])?, row)?;
        self.ragged_list(data, shapes, count.clone())
    }

    /// Two values in one form, where they are lists in different forms.
    pub(crate) fn alike(&self, a: ValueId, b: ValueId) -> Result<[ValueId; 2]> {
        let in_form_of = |value: ValueId, other: ValueId| match self.element_type(other) {
            Some(element) if self.ragged_parts(other).is_some() => self.ragged(value, &element),
            Some(element) if !self.is_blank(other) => self.list_of(value, &element),
            _ => Ok(value),
        };
        Ok([in_form_of(a, b)?, in_form_of(b, a)?])
    }
}
