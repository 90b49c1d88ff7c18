//! Making indices, and gathering by them.

use tensorlathe_ir::prim::{Binary, Gather, Iota, Prim, Unary};
use tensorlathe_ir::{DType, Dim, Result, ValueId};

use crate::{Builder, axis_of, is_never_negative};

impl Builder {
    /// The vector 0, 1, … of `length` elements.
    pub fn iota(&self, dtype: DType, length: Dim) -> Result<ValueId> {
        self.cast(self.emit(Iota { length }, &[])?, dtype)
    }

    /// The `int32` indices 0, 1, … along one axis of a shape of `rank`.
    pub fn positions_along(&self, length: &Dim, axis: usize, rank: usize) -> Result<ValueId> {
        self.lay_along(self.iota(DType::I32, length.clone())?, axis, rank)
    }

    /// The positions in the flattened `x` of the elements that `indices` pick along one axis. Each index has its other
    /// coordinates in common with its element, and is not negative.
    pub fn element_positions(&self, x: ValueId, indices: ValueId, indexed_axis: usize) -> Result<ValueId> {
        let dims = self.dims(x);
        ensure!(self.rank(indices) == dims.len(), "{} and {} differ in rank", self.ty(x), self.ty(indices));
        let mut terms = Vec::new();
        for (axis, length) in self.dims(indices).iter().enumerate() {
            let coordinates = if axis == indexed_axis {
                self.cast(indices, DType::I32)?
            } else {
                self.positions_along(length, axis, dims.len())?
            };
            let stride = self.sizes(DType::I32, &[], vec![Dim::product(&dims[axis + 1..])])?;
            terms.push(self.mul(coordinates, stride)?);
        }
        self.combine(Binary::Add, &terms)
    }

    /// Column minus row, for the last two axes of `x`.
    pub fn diagonals(&self, x: ValueId) -> Result<ValueId> {
        let [.., rows, columns] = &self.dims(x)[..] else { bail!("needs a matrix, not {}", self.ty(x)) };
        self.sub(self.iota(DType::I32, columns.clone())?, self.unsqueeze(self.iota(DType::I32, rows.clone())?, &[1])?)
    }

    /// `start`, `start + delta`, … short of `limit`.
    pub fn range(&self, start: ValueId, limit: ValueId, delta: ValueId) -> Result<ValueId> {
        let start = self.reshape(start, vec![])?;
        let limit = self.reshape(limit, vec![])?;
        let delta = self.reshape(delta, vec![])?;
        ensure!(self.splat(delta) != Some(0.0), "cannot step by 0");
        let dtype = self.dtype(start);
        let counts_up = self.splat(start) == Some(0.0) && self.splat(delta) == Some(1.0);
        let steps = if counts_up && !dtype.is_float() {
            limit
        } else if dtype.is_float() {
            self.cast(self.unary(Unary::Ceil, self.div(self.sub(limit, start)?, delta)?)?, DType::I64)?
        } else {
            // A division that rounds up, as the negation of one that rounds down.
            self.unary(Unary::Neg, self.binary(Binary::FloorDiv, self.sub(start, limit)?, delta)?)?
        };
        let length = self.read_sizes(self.max(steps, 0.0)?)?.remove(0);
        let counted = self.iota(dtype, length)?;
        let scaled = if self.splat(delta) == Some(1.0) { counted } else { self.mul(counted, delta)? };
        if self.splat(start) == Some(0.0) { Ok(scaled) } else { self.add(scaled, start) }
    }

    /// Adds an axis of `depth` that holds `on` at each index and `off` elsewhere.
    pub fn one_hot(&self, indices: ValueId, depth: Dim, axis: i64, [on, off]: [ValueId; 2]) -> Result<ValueId> {
        let indices = self.unsqueeze(self.cast(indices, DType::I32)?, &[axis])?;
        let rank = self.rank(indices);
        let positions = self.lay_along(self.iota(DType::I32, depth)?, axis_of(axis, rank)?, rank)?;
        self.select(self.equal(indices, positions)?, on, off)
    }

    /// Makes negative indices count from the end of an axis of `length`.
    pub fn wrap_indices(&self, indices: ValueId, length: &Dim) -> Result<ValueId> {
        self.wrap_coordinates(indices, self.sizes(self.dtype(indices), &[], vec![length.clone()])?)
    }

    /// Like [`Self::wrap_indices`], with a tensor of `lengths` that broadcasts to the indices.
    pub fn wrap_coordinates(&self, indices: ValueId, lengths: ValueId) -> Result<ValueId> {
        // Converting a converted model must not wrap its indices a second time.
        let is_wrapped = self.wrapped_by(indices).is_some_and(|earlier| Some(earlier) == self.known_sizes(lengths));
        if is_wrapped || is_never_negative(&self.graph.borrow(), indices) {
            return Ok(indices);
        }
        self.select(self.less(indices, 0.0)?, self.add(indices, lengths)?, indices)
    }

    /// The known `lengths`, if `indices` is `select(raw < 0, raw + lengths, raw)`.
    fn wrapped_by(&self, indices: ValueId) -> Option<Vec<Dim>> {
        let (Prim::Select(_), operands) = self.producer(indices)? else { return None };
        let (Prim::Binary(Binary::Less), compared) = self.producer(operands[0])? else { return None };
        let (Prim::Binary(Binary::Add), terms) = self.producer(operands[1])? else { return None };
        let raw = operands[2];
        if compared[0] != raw || terms[0] != raw || self.splat(compared[1]) != Some(0.0) {
            return None;
        }
        self.known_sizes(terms[1])
    }

    /// A gather along `axis` in which data and indices share their first `batch` axes.
    pub fn gather(&self, x: ValueId, indices: ValueId, axis: usize, batch: usize) -> Result<ValueId> {
        if batch == 0 {
            return self.emit(Gather { axis, wraps: false }, &[x, indices]);
        }
        let dims = self.dims(x);
        let rank = self.rank(indices);
        ensure!(batch <= axis.min(rank), "{batch} batch axes do not fit axis {axis} and {}", self.ty(indices));
        // The batch axes and `axis` merge into the rows of one table, and each batch's indices get its offset there.
        let count = Dim::product(&dims[..batch]);
        let length = &dims[axis];
        let stride = self.sizes(DType::I32, &[], vec![length.clone()])?;
        let offsets = self.reshape(self.mul(self.iota(DType::I32, count.clone())?, stride)?, dims[..batch].to_vec())?;
        let rows = self.add(self.cast(indices, DType::I32)?, self.lay_along(offsets, 0, rank)?)?;
        let table_dims = [&[count * length], &dims[batch..axis], &dims[axis + 1..]].concat();
        let table = self.reshape(self.move_axis(x, axis, batch)?, table_dims)?;
        let picked = self.gather(table, rows, 0, 0)?;
        // The axes between the batch and `axis` came out after those of the indices, and belong before them.
        let between = rank..rank + axis - batch;
        let perm = (0..batch).chain(between.clone()).chain(batch..rank).chain(between.end..self.rank(picked));
        self.transpose(picked, &perm.collect::<Vec<_>>())
    }
}
