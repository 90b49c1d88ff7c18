//! Device buffers, and the pool through which they are reused.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use tensorlathe_core::exec::DeviceTensor;
use tensorlathe_core::{DType, Result, Tensor};

/// Free buffers are kept up to this many bytes.
const KEPT_BYTES: u64 = 256 << 20;

/// Free buffers by size. Work runs in the order queued, so a free buffer can take a later result at once.
#[derive(Clone, Default)]
pub struct Pool(Rc<RefCell<BTreeMap<u64, Vec<wgpu::Buffer>>>>);

/// A buffer that returns to its pool when dropped.
pub struct Memory {
    buffer: wgpu::Buffer,
    pool: Pool,
}

impl Drop for Memory {
    fn drop(&mut self) {
        self.pool.0.borrow_mut().entry(self.buffer.size()).or_default().push(self.buffer.clone());
    }
}

impl Pool {
    /// A free buffer that holds `size` bytes without much to spare.
    pub fn take(&self, size: u64) -> Option<wgpu::Buffer> {
        self.0.borrow_mut().range_mut(size..=2 * size).find_map(|(_, free)| free.pop())
    }

    pub fn tensor(&self, buffer: wgpu::Buffer, dtype: DType, shape: &[usize]) -> DeviceTensor {
        DeviceTensor { dtype, shape: shape.to_vec(), memory: Rc::new(Memory { buffer, pool: self.clone() }) }
    }

    /// Frees the excess. No unsubmitted work may be using the pool's buffers.
    pub fn trim(&self) {
        let mut total = 0;
        self.0.borrow_mut().retain(|size, free| {
            total += size * free.len() as u64;
            free.iter().filter(|_| total > KEPT_BYTES).for_each(wgpu::Buffer::destroy);
            total <= KEPT_BYTES && !free.is_empty()
        });
    }
}

pub fn buffer_of(tensor: &DeviceTensor) -> Option<&wgpu::Buffer> {
    Some(&tensor.memory.downcast_ref::<Memory>()?.buffer)
}

/// Every element takes 32 bits, and a buffer is a whole number of four-element vectors.
pub fn byte_size(shape: &[usize]) -> u64 {
    (4 * shape.iter().product::<usize>() as u64).next_multiple_of(16)
}

/// Whether the device can hold this type: `float32` as it is, integers and `bool` as `i32`.
pub fn is_held(dtype: DType) -> bool {
    dtype == DType::F32 || dtype == DType::Bool || (dtype.is_integer() && dtype != DType::U64)
}

/// A tensor as the device holds it, if all its values survive that.
pub fn narrowed(tensor: &Tensor) -> Option<Tensor> {
    match tensor.dtype() {
        DType::F32 | DType::I32 => Some(tensor.clone()),
        dtype if is_held(dtype) => {
            let values: Option<Vec<i32>> = tensor.to_ints().into_iter().map(|n| n.try_into().ok()).collect();
            Tensor::new(tensor.shape(), values?).ok()
        }
        _ => None,
    }
}

pub fn widened(tensor: &DeviceTensor, bytes: &[u8]) -> Result<Tensor> {
    let held = if tensor.dtype == DType::F32 { DType::F32 } else { DType::I32 };
    let words: Vec<u32> = bytemuck::pod_collect_to_vec(&bytes[..4 * tensor.shape.iter().product::<usize>()]);
    Tensor::from_words(held, &tensor.shape, words)?.cast(tensor.dtype)
}
