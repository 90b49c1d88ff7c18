//! The pool through which tensors' buffers are reused.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashSet};
use std::rc::Rc;

use tensorlathe_ir::DType;
use tensorlathe_runtime::DeviceTensor;
use wgpu::Buffer;

use super::memory::byte_size;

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
pub struct Pool {
    buffers: Rc<RefCell<Buffers>>,
}

#[derive(Default)]
struct Buffers {
    /// By role and size in bytes, and then from the oldest on.
    free: BTreeMap<(Role, u64), BTreeMap<BufferId, Buffer>>,
    /// Freed uploads that unsubmitted work may read.
    waiting: Vec<(BufferId, Buffer)>,
    last_id: BufferId,
    /// The bytes of all buffers, free or not.
    bytes: u64,
    /// The bytes of all tensors that have ever been given one.
    allotted_bytes: u64,
}

/// A buffer that returns to its pool when dropped.
pub struct Memory {
    pub buffer: Buffer,
    pub id: BufferId,
    /// The bytes that the tensor takes. The buffer may have more.
    pub size: u64,
    role: Role,
    pool: Pool,
}

impl Drop for Memory {
    fn drop(&mut self) {
        let mut buffers = self.pool.buffers.borrow_mut();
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

    /// Takes the oldest free buffer of at most twice the size. By that rule a run takes the very buffers that the one
    /// before it took or made, and so needs no new bind groups.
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
        let mut buffers = self.buffers.borrow_mut();
        buffers.allotted_bytes += size;
        let (id, buffer) = buffers.take_free(role, size).unwrap_or_else(|| {
            buffers.bytes += size;
            buffers.last_id += 1;
            (buffers.last_id, create(size))
        });
        let memory = Memory { buffer, id, size, role, pool: self.clone() };
        DeviceTensor { dtype, shape: shape.to_vec(), memory: Rc::new(memory) }
    }

    pub fn bytes(&self) -> u64 {
        self.buffers.borrow().bytes
    }

    pub fn allotted_bytes(&self) -> u64 {
        self.buffers.borrow().allotted_bytes
    }

    /// Frees the uploads that were waiting, since all work that reads them has now been submitted.
    pub fn note_submission(&self) {
        let mut buffers = self.buffers.borrow_mut();
        for (id, buffer) in std::mem::take(&mut buffers.waiting) {
            buffers.release(Role::Upload, id, buffer);
        }
    }

    /// Destroys the free buffers beyond `KEPT_BYTES`, and says which those were. No unsubmitted work may be using the
    /// pool's buffers.
    pub fn trim(&self) -> HashSet<BufferId> {
        let Buffers { free, bytes, .. } = &mut *self.buffers.borrow_mut();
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
