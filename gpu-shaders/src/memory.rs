//! Device buffers, views of them, and the pool through which they are reused.

use std::cell::{OnceCell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;

use tensorlathe_core::exec::{DeviceTensor, View, collapse};
use tensorlathe_core::{DType, Result, Tensor};

/// Free buffers are kept up to this many bytes.
const KEPT_BYTES: u64 = 256 << 20;

/// Work runs in the order queued, so a free buffer can take a later result at once.
#[derive(Clone, Default)]
pub struct Pool(Rc<RefCell<Buffers>>);

#[derive(Default)]
struct Buffers {
    /// By size, each with whether unsubmitted work may be using it.
    free: BTreeMap<u64, Vec<(wgpu::Buffer, bool)>>,
    /// Those of all buffers, free or not.
    bytes: u64,
}

/// A buffer that returns to its pool when dropped.
struct Memory {
    buffer: wgpu::Buffer,
    /// The part that the tensor takes.
    size: u64,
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
        self.pool.0.borrow_mut().free.entry(self.buffer.size()).or_default().push((self.buffer.clone(), true));
    }
}

impl Pool {
    /// A tensor in a free buffer without much to spare, or else in a new one. A write from the host happens before all
    /// queued work, so it needs a buffer that `is_idle`.
    pub fn tensor(
        &self,
        dtype: DType,
        shape: &[usize],
        is_idle: bool,
        new: impl Fn(u64) -> wgpu::Buffer,
    ) -> DeviceTensor {
        let (all, size) = (&mut *self.0.borrow_mut(), byte_size(shape));
        let free = all.free.range_mut(size..=2 * size).find_map(|(_, free)| {
            let at = free.iter().rposition(|(_, is_busy)| !(is_idle && *is_busy))?;
            Some(free.remove(at).0)
        });
        all.bytes += if free.is_none() { size } else { 0 };
        let memory = Memory { buffer: free.unwrap_or_else(|| new(size)), size, pool: self.clone() };
        DeviceTensor { dtype, shape: shape.to_vec(), memory: Rc::new(memory) }
    }

    pub fn bytes(&self) -> u64 {
        self.0.borrow().bytes
    }

    /// Frees the excess. No unsubmitted work may be using the pool's buffers.
    pub fn trim(&self) {
        let (Buffers { free, bytes }, mut total) = (&mut *self.0.borrow_mut(), 0);
        free.retain(|size, free| {
            total += size * free.len() as u64;
            for (buffer, is_busy) in free.iter_mut() {
                *is_busy = false;
                if total > KEPT_BYTES {
                    *bytes -= size;
                    buffer.destroy();
                }
            }
            total <= KEPT_BYTES && !free.is_empty()
        });
    }
}

/// The buffer of a tensor that is no view, and the bytes that it takes there.
pub fn buffer_of(tensor: &DeviceTensor) -> Option<(&wgpu::Buffer, u64)> {
    tensor.memory.downcast_ref::<Memory>().map(|memory| (&memory.buffer, memory.size))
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

/// Every element takes 32 bits, and a buffer is a whole number of four-element vectors.
pub fn byte_size(shape: &[usize]) -> u64 {
    (4 * shape.iter().product::<usize>() as u64).next_multiple_of(16)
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

pub fn widened(tensor: &DeviceTensor, bytes: &[u8]) -> Result<Tensor> {
    let held = if tensor.dtype.is_float() { DType::F32 } else { DType::I32 };
    let words: Vec<u32> = bytemuck::pod_collect_to_vec(&bytes[..4 * tensor.shape.iter().product::<usize>()]);
    Tensor::from_words(held, &tensor.shape, words)?.cast(tensor.dtype)
}
