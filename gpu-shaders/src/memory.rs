//! Device buffers, views of them, and the pool through which they are reused.

use std::cell::{OnceCell, RefCell};
use std::collections::{BTreeMap, HashSet};
use std::rc::Rc;

use tensorlathe_ir::{DType, Result, Tensor};
use tensorlathe_runtime::{DeviceTensor, View, collapse};
use wgpu::{Buffer, BufferUsages};

/// Free buffers are kept up to this many bytes.
const KEPT_BYTES: u64 = 256 << 20;

/// Buffers are numbered in the order that they are made.
pub type BufferId = u64;

/// Who fills a buffer.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    /// A kernel. Work runs in the order queued, so a free buffer can take a later result at once.
    Result,
    /// The host. Its write comes before all unsubmitted work, so a free buffer must wait for the next submission.
    Upload,
}

#[derive(Clone, Default)]
pub struct Pool(Rc<RefCell<Buffers>>);

#[derive(Default)]
struct Buffers {
    /// By role and size.
    free: BTreeMap<(Role, u64), BTreeMap<BufferId, Buffer>>,
    /// Freed uploads that unsubmitted work may read.
    waiting: Vec<(BufferId, Buffer)>,
    last_id: BufferId,
    /// Those of all buffers, free or not.
    bytes: u64,
}

/// A buffer that returns to its pool when dropped.
pub struct Memory {
    pub buffer: Buffer,
    pub id: BufferId,
    /// The bytes that the tensor takes.
    pub size: u64,
    role: Role,
    pool: Pool,
}

/// Another tensor's elements in another order. They are copied only for a kernel that cannot follow strides.
pub struct Strided {
    base: DeviceTensor,
    view: View,
    pub copy: OnceCell<DeviceTensor>,
}

impl Drop for Memory {
    fn drop(&mut self) {
        let mut buffers = self.pool.0.borrow_mut();
        match self.role {
            Role::Result => buffers.release(Role::Result, self.id, self.buffer.clone()),
            Role::Upload => buffers.waiting.push((self.id, self.buffer.clone())),
        }
    }
}

impl Buffers {
    fn release(&mut self, role: Role, id: BufferId, buffer: Buffer) {
        self.free.entry((role, buffer.size())).or_default().insert(id, buffer);
    }

    /// The oldest free buffer without much to spare. By that rule a run takes the very buffers that the one before it
    /// took or made, and so needs no new bind groups.
    fn take_free(&mut self, role: Role, size: u64) -> Option<(BufferId, Buffer)> {
        let fitting = self.free.range_mut((role, size)..=(role, 2 * size));
        let oldest = fitting.filter_map(|(_, free)| free.first_entry()).min_by_key(|entry| *entry.key())?;
        Some(oldest.remove_entry())
    }
}

impl Pool {
    /// A tensor in a free buffer, or else in one that `create` makes.
    pub fn tensor(&self, dtype: DType, shape: &[usize], role: Role, create: impl Fn(u64) -> Buffer) -> DeviceTensor {
        let size = byte_size(shape);
        let mut buffers = self.0.borrow_mut();
        let (id, buffer) = buffers.take_free(role, size).unwrap_or_else(|| {
            buffers.bytes += size;
            buffers.last_id += 1;
            (buffers.last_id, create(size))
        });
        let memory = Memory { buffer, id, size, role, pool: self.clone() };
        DeviceTensor { dtype, shape: shape.to_vec(), memory: Rc::new(memory) }
    }

    pub fn bytes(&self) -> u64 {
        self.0.borrow().bytes
    }

    pub fn note_submission(&self) {
        let mut buffers = self.0.borrow_mut();
        for (id, buffer) in std::mem::take(&mut buffers.waiting) {
            buffers.release(Role::Upload, id, buffer);
        }
    }

    /// Destroys the excess, and says which those were. No unsubmitted work may be using the pool's buffers.
    pub fn trim(&self) -> HashSet<BufferId> {
        let Buffers { free, bytes, .. } = &mut *self.0.borrow_mut();
        let mut kept_bytes = 0;
        let mut destroyed = HashSet::new();
        free.retain(|&(_, size), buffers| {
            while kept_bytes + size * buffers.len() as u64 > KEPT_BYTES
                && let Some((id, buffer)) = buffers.pop_last()
            {
                buffer.destroy();
                *bytes -= size;
                destroyed.insert(id);
            }
            kept_bytes += size * buffers.len() as u64;
            !buffers.is_empty()
        });
        destroyed
    }
}

pub fn new_buffer(device: &wgpu::Device, size: u64, usage: BufferUsages) -> Buffer {
    device.create_buffer(&wgpu::BufferDescriptor { label: None, size, usage, mapped_at_creation: false })
}

/// The memory of a tensor that is no view.
pub fn memory_of(tensor: &DeviceTensor) -> Option<&Memory> {
    tensor.memory.downcast_ref()
}

pub fn strided(tensor: &DeviceTensor) -> Option<&Strided> {
    tensor.memory.downcast_ref()
}

/// The tensor that holds the elements, and where they lie in it.
pub fn layout_of(tensor: &DeviceTensor) -> (DeviceTensor, View) {
    match strided(tensor).filter(|own| own.copy.get().is_none()) {
        Some(own) => (DeviceTensor { dtype: tensor.dtype, ..own.base.clone() }, own.view.clone()),
        None => {
            let own = strided(tensor).and_then(|own| own.copy.get()).unwrap_or(tensor);
            (DeviceTensor { dtype: tensor.dtype, ..own.clone() }, View::dense(&tensor.shape))
        }
    }
}

/// A view of a tensor that is none itself.
pub fn viewed(base: DeviceTensor, view: View) -> DeviceTensor {
    let shape = view.shape.clone();
    if collapse(vec![view.clone()])[0].is_dense() {
        return DeviceTensor { shape, ..base };
    }
    DeviceTensor { dtype: base.dtype, shape, memory: Rc::new(Strided { base, view, copy: OnceCell::new() }) }
}

/// Every element takes 32 bits. A buffer has three to spare, so that a kernel may load four from any element on, and is
/// a whole number of four-element vectors.
pub fn byte_size(shape: &[usize]) -> u64 {
    (4 * (shape.iter().product::<usize>() as u64 + 3)).next_multiple_of(16)
}

/// Whether the device can hold this type: floats as `f32`, integers and `bool` as `i32`.
pub fn is_held(dtype: DType) -> bool {
    dtype.size() > 0 && dtype != DType::F64 && dtype != DType::U64
}

/// A tensor as the device holds it, if all its values survive that.
pub fn narrowed(tensor: &Tensor) -> Option<Tensor> {
    match tensor.dtype() {
        dtype if !is_held(dtype) => None,
        dtype if dtype.is_float() => tensor.cast(DType::F32).ok(),
        DType::I32 => Some(tensor.clone()),
        _ => {
            let values: Option<Vec<i32>> = tensor.to_ints().into_iter().map(|n| n.try_into().ok()).collect();
            Tensor::new(tensor.shape(), values?).ok()
        }
    }
}

/// A view of a buffer's words, as a tensor of its own type.
pub fn widened(dtype: DType, view: &View, mut words: Vec<u32>) -> Result<Tensor> {
    if view.is_dense() {
        words.truncate(view.count());
    } else {
        words = view.positions().into_iter().map(|at| words[at]).collect();
    }
    let held = if dtype.is_float() { DType::F32 } else { DType::I32 };
    Tensor::from_words(held, &view.shape, words)?.cast(dtype)
}
