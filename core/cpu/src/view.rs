//! Strided views: the one description of every op that only reorders or repeats a single tensor.

use tensorlathe_ir::prim::{Prim, permute};

/// Element `[i, j, …]` of the view is element `offset + i * strides[0] + j * strides[1] + …` of the data.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct View {
    pub shape: Vec<usize>,
    pub strides: Vec<isize>,
    pub offset: usize,
}

/// The strides of row-major data of this shape.
pub fn dense_strides(shape: &[usize]) -> Vec<isize> {
    (1..=shape.len()).map(|axis| shape[axis..].iter().product::<usize>() as isize).collect()
}

impl View {
    /// The view of data of shape `from` that `op` copies out, for ops that are such a copy.
    pub fn of(op: &Prim, from: &[usize], to: &[usize]) -> Option<View> {
        let dense = dense_strides(from);
        let view = |shape: Vec<usize>, strides: Vec<isize>| View { shape, strides, offset: 0 };
        let view = match op {
            // Each axis is split in two: its repeats, which have a stride of 0, and its elements.
            Prim::Tile(_) => view(
                from.iter().zip(to).flat_map(|(&n, &total)| [total / n.max(1), n]).collect(),
                dense.iter().flat_map(|&stride| [0, stride]).collect(),
            ),
            Prim::DepthToSpace(op) => {
                // With the blocks' rows and columns as axes, either direction swaps the same two axes.
                let block = op.block as usize;
                let split = if op.inverse {
                    [to[0], to[1], block, to[2], block, from[3]]
                } else {
                    [from[0], from[1], from[2], block, block, to[3]]
                };
                let perm = [0, 1, 3, 2, 4, 5];
                view(permute(&split, &perm), permute(&dense_strides(&split), &perm))
            }
            _ => View::dense(from).through(op, to)?,
        };
        Some(collapse(vec![view]).remove(0))
    }

    /// Row-major data, as it lies.
    pub fn dense(shape: &[usize]) -> View {
        View { shape: shape.to_vec(), strides: dense_strides(shape), offset: 0 }
    }

    /// The transpose of a row-major matrix.
    pub(crate) fn transposed(rows: usize, columns: usize) -> View {
        View { shape: vec![columns, rows], strides: vec![1, columns as isize], offset: 0 }
    }

    /// The view, of shape `to`, that an op makes of this one without moving anything.
    pub fn through(&self, op: &Prim, to: &[usize]) -> Option<View> {
        let view = |strides: Vec<isize>, offset| Some(View { shape: to.to_vec(), strides, offset });
        match op {
            Prim::Transpose(transpose) => view(permute(&self.strides, &transpose.perm), self.offset),
            Prim::Broadcast(_) => Some(self.spread(to)),
            Prim::Slice(slice) => {
                let is_empty = to.contains(&0);
                let mut skipped = 0;
                let mut strides = Vec::new();
                for (range, stride) in slice.axes.iter().zip(&self.strides) {
                    // The start of an empty slice may lie outside the data.
                    let start = if is_empty { 0 } else { range.start.known().unwrap_or(0) as isize };
                    skipped += start * stride;
                    strides.push(stride.wrapping_mul(range.step as isize));
                }
                view(strides, self.offset.wrapping_add_signed(skipped))
            }
            _ => None,
        }
    }

    /// The same elements in another shape, if strides can say that.
    pub fn reshaped(&self, to: &[usize]) -> Option<View> {
        let View { shape, strides: old_strides, offset } = collapse(vec![self.clone()]).remove(0);
        let mut old_axes = shape.into_iter().zip(old_strides);
        let mut strides = vec![0; to.len()];
        // From the innermost outward, each old axis must divide into whole new ones.
        let mut remaining = 1;
        let mut stride = 1;
        for (&length, slot) in to.iter().zip(&mut strides).rev() {
            if remaining == 1 && length != 1 {
                (remaining, stride) = old_axes.next_back()?;
            }
            *slot = stride;
            if !remaining.is_multiple_of(length) {
                return None;
            }
            remaining /= length;
            stride *= length as isize;
        }
        Some(View { shape: to.to_vec(), strides, offset })
    }

    /// Repeats the axes of length 1.
    pub fn spread(&self, to: &[usize]) -> View {
        let strides = self.strides.iter().zip(&self.shape).map(|(&stride, &n)| if n == 1 { 0 } else { stride });
        View { shape: to.to_vec(), strides: strides.collect(), offset: self.offset }
    }

    /// Row-major data of shape `from`, broadcast to the shape `to` of the same rank.
    pub fn broadcast(from: &[usize], to: &[usize]) -> View {
        View::dense(from).spread(to)
    }

    /// Where each element lies in the data, in order.
    pub fn positions(&self) -> Vec<usize> {
        let mut positions = vec![self.offset];
        for (&length, &stride) in self.shape.iter().zip(&self.strides) {
            let along_axis =
                |first: usize| (0..length as isize).map(move |index| first.wrapping_add_signed(index * stride));
            positions = positions.into_iter().flat_map(along_axis).collect();
        }
        positions
    }

    pub fn count(&self) -> usize {
        self.shape.iter().product()
    }

    /// Whether the view is the data itself, in order.
    pub fn is_dense(&self) -> bool {
        self.offset == 0 && self.strides == dense_strides(&self.shape)
    }

    /// Copies the view's elements from position `start` on, until `into` is full.
    pub fn read<T: Copy>(&self, data: &[T], start: usize, mut into: &mut [T]) {
        let (Some((&length, outer)), Some(&step)) = (self.shape.split_last(), self.strides.last()) else { return };
        if into.is_empty() {
            return;
        }
        // A row runs along the last axis. `index` holds its other coordinates, and `base` its start in the data.
        let mut row = start / length;
        let mut column = start % length;
        let mut index = vec![0; outer.len()];
        let mut base = self.offset as isize;
        for axis in (0..outer.len()).rev() {
            index[axis] = row % outer[axis];
            row /= outer[axis];
            base += index[axis] as isize * self.strides[axis];
        }
        while !into.is_empty() {
            let (run, rest) = into.split_at_mut((length - column).min(into.len()));
            let first = base + column as isize * step;
            match step {
                0 => run.fill(data[first as usize]),
                1 => run.copy_from_slice(&data[first as usize..][..run.len()]),
                _ => (0..).zip(run).for_each(|(i, slot): (isize, _)| *slot = data[(first + i * step) as usize]),
            }
            into = rest;
            column = 0;
            // Move to the next row, carrying into the outer axes as an odometer does.
            for axis in (0..outer.len()).rev() {
                index[axis] += 1;
                base = base.wrapping_add(self.strides[axis]);
                if index[axis] < outer[axis] {
                    break;
                }
                base = base.wrapping_sub(self.strides[axis].wrapping_mul(outer[axis] as isize));
                index[axis] = 0;
            }
        }
    }
}

/// Rewrites views of one shape with as few axes as they all allow, and at least one.
pub fn collapse(views: Vec<View>) -> Vec<View> {
    let mut collapsed: Vec<View> =
        views.iter().map(|view| View { shape: vec![], strides: vec![], offset: view.offset }).collect();
    let shape = views.first().map_or(&[][..], |view| &view.shape);
    for (axis, &length) in shape.iter().enumerate().filter(|(_, length)| **length != 1) {
        // An axis merges into the one before if, in every view, one step of that one spans this one whole.
        let continues =
            |(old, new): (&View, &View)| new.strides.last() == Some(&old.strides[axis].wrapping_mul(length as isize));
        let merges = views.iter().zip(&collapsed).all(continues);
        for (old, new) in views.iter().zip(&mut collapsed) {
            let outer = if merges { new.strides.pop().and(new.shape.pop()).unwrap_or(1) } else { 1 };
            new.shape.push(outer * length);
            new.strides.push(old.strides[axis]);
        }
    }
    for view in collapsed.iter_mut().filter(|view| view.shape.is_empty()) {
        view.shape = vec![1];
        view.strides = vec![1];
    }
    collapsed
}
