//! Tensors that are changed where they lie, such as the keys and values of a decoder.
//!
//! A cache lies in a room with spare slices along one axis. Appending leaves every earlier length of the cache as it
//! was. Overwriting does not, so it is only done if nothing else in the run can see the room, and the room remembers
//! the old rows until the run has succeeded.

use std::cell::RefCell;
use std::rc::{Rc, Weak};

use bytes::{Bytes, BytesMut};
use tensorlathe_cpu::around;
use tensorlathe_ir::{DType, Error, Result, Tensor, element_count};

use crate::{Accelerator, DeviceTensor, Exchange, Launch, Write};

/// A tensor at the start of a room.
#[derive(Clone)]
pub struct Cache {
    room: Rc<RefCell<Room>>,
    pub dtype: DType,
    pub shape: Vec<usize>,
    /// It is longer than `shape` along one axis at most.
    pub room_shape: Vec<usize>,
    /// All who see the room during a run share one lease. What keeps it between runs has none.
    _lease: Option<Rc<()>>,
}

struct Room {
    elements: Elements,
    /// How many elements the longest cache in the room has, now and at the end of the last run that succeeded.
    filled: usize,
    committed: usize,
    lease: Weak<()>,
}

/// Each side has what puts the overwritten rows back, from the earliest write on.
enum Elements {
    Host { bytes: Bytes, undo: Vec<(Vec<Option<usize>>, Vec<u8>)> },
    Device { tensor: DeviceTensor, undo: Vec<Exchange> },
}

/// What one step does to a cache: it puts `parts` one after another along `axis` from `start` on, and then overwrites rows.
pub struct Change<T> {
    pub axis: usize,
    pub start: usize,
    pub parts: Vec<T>,
    /// For each row of `updates`, the row of the room that it replaces, unless a later update replaces the same.
    pub rows: Vec<Option<usize>>,
    pub updates: Option<T>,
}

/// Attention computes in `float32`, so a cache of 16-bit floats is held as that. Otherwise each step would convert it.
fn held_type(dtype: DType) -> DType {
    if matches!(dtype, DType::F16 | DType::BF16) { DType::F32 } else { dtype }
}

/// The one axis along which a room is longer than its cache.
fn spare_axis(shape: &[usize], room_shape: &[usize]) -> Option<usize> {
    (0..shape.len()).find(|&axis| shape[axis] != room_shape[axis])
}

impl Cache {
    /// A new room, on the accelerator if there is one, whose cache has yet to be written. Gives `None` if it is too large.
    pub fn new(dtype: DType, room_shape: &[usize], accelerator: Option<&dyn Accelerator>) -> Option<Self> {
        let elements = match accelerator {
            Some(accelerator) => Elements::Device { tensor: accelerator.allocate(dtype, room_shape)?, undo: vec![] },
            None => {
                let length = element_count(held_type(dtype), room_shape).ok()? * held_type(dtype).size();
                Elements::Host { bytes: vec![0; length].into(), undo: vec![] }
            }
        };
        let room = Rc::new(RefCell::new(Room { elements, filled: 0, committed: 0, lease: Weak::new() }));
        Some(Self { room, dtype, shape: room_shape.to_vec(), room_shape: room_shape.to_vec(), _lease: None }.leased())
    }

    pub fn leased(&self) -> Self {
        let mut room = self.room.borrow_mut();
        let lease = room.lease.upgrade().unwrap_or_default();
        room.lease = Rc::downgrade(&lease);
        Self { _lease: Some(lease), ..self.clone() }
    }

    /// The cache as a run that has succeeded leaves it.
    pub fn committed(self) -> Self {
        let mut room = self.room.borrow_mut();
        room.committed = room.filled;
        match &mut room.elements {
            Elements::Host { undo, .. } => undo.clear(),
            Elements::Device { undo, .. } => undo.clear(),
        }
        drop(room);
        Self { _lease: None, ..self }
    }

    /// Undoes what a run that failed or was cancelled has done to the room.
    pub async fn roll_back(&self, accelerator: Option<&dyn Accelerator>) -> Result<()> {
        loop {
            let (room, exchange) = {
                let Room { elements, filled, committed, .. } = &mut *self.room.borrow_mut();
                *filled = *committed;
                match elements {
                    Elements::Host { bytes, undo } => {
                        while let Some((rows, mut old_rows)) = undo.pop() {
                            modify(bytes, &mut |room| exchange_rows(room, &rows, &mut old_rows));
                        }
                        return Ok(());
                    }
                    Elements::Device { tensor, undo } => match undo.last() {
                        Some(exchange) => (tensor.clone(), exchange.clone()),
                        None => return Ok(()),
                    },
                }
            };
            let write = Write { room, axis: 0, start: 0, parts: vec![], exchange: Some(exchange) };
            let launch = match accelerator {
                Some(accelerator) => accelerator.write(&write).await.map_err(Error::blaming_the_device)?,
                None => Launch::Declined,
            };
            let Launch::Queued(_) = launch else {
                return Err(Error::new("the GPU could not restore the model's state").blaming_the_device());
            };
            if let Elements::Device { undo, .. } = &mut self.room.borrow_mut().elements {
                undo.pop();
            }
        }
    }

    pub fn is_on_device(&self) -> bool {
        matches!(self.room.borrow().elements, Elements::Device { .. })
    }

    /// The same elements in another shape, if the room has nothing to spare.
    pub fn reshaped(&self, shape: &[usize]) -> Option<Self> {
        let is_full = self.shape == self.room_shape;
        is_full.then(|| Self { shape: shape.to_vec(), room_shape: shape.to_vec(), ..self.clone() })
    }

    /// Whether the cache can grow to `shape` along `axis` where it lies.
    pub fn can_grow_to(&self, shape: &[usize], axis: usize) -> bool {
        let room = self.room.borrow();
        let is_longest = room.filled == self.shape.iter().product::<usize>();
        // Bytes that a tensor shares cannot be written to, not even past its end.
        let is_writable = !matches!(&room.elements, Elements::Host { bytes, .. } if !bytes.is_unique());
        let has_room = spare_axis(shape, &self.room_shape).is_none_or(|spare| spare == axis);
        is_longest && is_writable && has_room && shape[axis] <= self.room_shape[axis]
    }

    /// Whether nothing else in this run would notice if rows were overwritten.
    pub fn is_unseen(&self) -> bool {
        let room = self.room.borrow();
        let has_view =
            matches!(&room.elements, Elements::Device { tensor, .. } if Rc::strong_count(&tensor.memory) > 1);
        room.lease.strong_count() == 1 && !has_view
    }

    /// The whole room, if it is on the host.
    pub fn room_on_host(&self) -> Result<Option<Tensor>> {
        let Elements::Host { bytes, .. } = &self.room.borrow().elements else { return Ok(None) };
        Tensor::from_bytes(held_type(self.dtype), &self.room_shape, bytes.clone()).map(Some)
    }

    /// The elements as a plain tensor, if they are on the host. They are copied unless they lie in one piece.
    pub fn on_host(&self) -> Result<Option<Tensor>> {
        let Some(room) = self.room_on_host()? else { return Ok(None) };
        let axis = spare_axis(&self.shape, &self.room_shape).unwrap_or(0);
        let outer: usize = self.shape[..axis].iter().product();
        let used = self.shape[axis..].iter().product::<usize>() * room.dtype().size();
        let bytes = if outer == 1 {
            room.shared_bytes().slice(..used)
        } else {
            let blocks = room.bytes().chunks(room.bytes().len() / outer);
            blocks.map(|block| &block[..used]).collect::<Vec<_>>().concat().into()
        };
        Tensor::from_bytes(room.dtype(), &self.shape, bytes)?.cast(self.dtype).map(Some)
    }

    /// A view of the elements, if they are on the device.
    pub fn on_device(&self, accelerator: &dyn Accelerator) -> Option<DeviceTensor> {
        let Elements::Device { tensor, .. } = &self.room.borrow().elements else { return None };
        Some(accelerator.corner(DeviceTensor { shape: self.room_shape.clone(), ..tensor.clone() }, &self.shape))
    }

    /// Changes a cache that is on the host, after which it has `shape`.
    pub fn change_on_host(&mut self, change: Change<Tensor>, shape: &[usize]) -> Result<()> {
        let Change { axis, mut start, parts, rows, updates } = change;
        let dtype = held_type(self.dtype);
        let [outer, capacity, slice_length] = around(&self.room_shape, axis..axis + 1);
        let slice_bytes = slice_length * dtype.size();
        let mut room = self.room.borrow_mut();
        room.filled = shape.iter().product();
        let Elements::Host { bytes, undo } = &mut room.elements else { bail!("the cache is on the GPU") };
        for part in parts {
            let part = part.cast(dtype)?;
            let runs = part.bytes().chunks(part.bytes().len() / outer);
            modify(bytes, &mut |room| {
                for (block, run) in room.chunks_mut(capacity * slice_bytes).zip(runs.clone()) {
                    block[start * slice_bytes..][..run.len()].copy_from_slice(run);
                }
            });
            start += part.shape()[axis];
        }
        if let Some(updates) = updates {
            let mut exchanged = updates.cast(dtype)?.bytes().to_vec();
            modify(bytes, &mut |room| exchange_rows(room, &rows, &mut exchanged));
            undo.push((rows, exchanged));
        }
        self.shape = shape.to_vec();
        Ok(())
    }

    /// Likewise on the device. If that does not queue the work, the cache is as it was.
    pub async fn change_on_device(
        &mut self,
        change: Change<DeviceTensor>,
        shape: &[usize],
        accelerator: &dyn Accelerator,
    ) -> Result<Launch> {
        let Change { axis, start, parts, rows, updates } = change;
        let room = match &self.room.borrow().elements {
            Elements::Device { tensor, .. } => DeviceTensor { shape: self.room_shape.clone(), ..tensor.clone() },
            Elements::Host { .. } => return Ok(Launch::Declined),
        };
        let mut exchange = None;
        if let Some(updates) = updates {
            let rows: Vec<i32> = rows.into_iter().map(|row| row.map_or(-1, |row| row as i32)).collect();
            let Some(rows) = accelerator.upload(&Tensor::new(&[rows.len()], rows)?) else {
                return Ok(Launch::Declined);
            };
            exchange = Some(Exchange { rows, updates });
        }
        let write = Write { room, axis, start, parts, exchange };
        let launch = accelerator.write(&write).await.map_err(Error::blaming_the_device)?;
        if let Launch::Queued(old_rows) = &launch {
            let mut room = self.room.borrow_mut();
            room.filled = shape.iter().product();
            if let (Elements::Device { undo, .. }, Some(Exchange { rows, .. })) = (&mut room.elements, write.exchange) {
                undo.push(Exchange { rows, updates: old_rows[0].clone() });
            }
            self.shape = shape.to_vec();
        }
        Ok(launch)
    }
}

/// Changes bytes where they lie, or else a copy of them if a tensor shares them.
fn modify(bytes: &mut Bytes, change: &mut dyn FnMut(&mut [u8])) {
    let mut unshared = BytesMut::from(std::mem::take(bytes));
    change(&mut unshared);
    *bytes = unshared.freeze();
}

/// Swaps rows of a room with those of `updates`.
fn exchange_rows(room: &mut [u8], rows: &[Option<usize>], updates: &mut [u8]) {
    let row_bytes = updates.len() / rows.len();
    for (row, update) in rows.iter().zip(updates.chunks_mut(row_bytes)) {
        if let Some(row) = row {
            room[row * row_bytes..][..row_bytes].swap_with_slice(update);
        }
    }
}
