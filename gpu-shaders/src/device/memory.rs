//! How a tensor lies on the device: in 32-bit words, in a buffer of its own or as a strided view of another's.

use std::cell::OnceCell;
use std::rc::Rc;

use tensorlathe_ir::{DType, Result, Tensor};
use tensorlathe_runtime::{DeviceTensor, View, collapse};
use wgpu::{Buffer, BufferUsages};

use super::pool::Memory;

/// Another tensor's elements in another order.
pub struct Strided {
    base: DeviceTensor,
    view: View,
    /// The elements in order. They are copied only for a kernel that cannot follow strides.
    pub dense_copy: OnceCell<DeviceTensor>,
}

pub fn new_buffer(device: &wgpu::Device, size: u64, usage: BufferUsages) -> Buffer {
    device.create_buffer(&wgpu::BufferDescriptor { label: None, size, usage, mapped_at_creation: false })
}

/// The memory of a tensor that is no view.
pub fn memory_of(tensor: &DeviceTensor) -> Option<&Memory> {
    tensor.memory.downcast_ref()
}

/// What a tensor that is a view consists of.
pub fn strided(tensor: &DeviceTensor) -> Option<&Strided> {
    tensor.memory.downcast_ref()
}

/// The tensor that holds the elements, and where they lie in it.
pub fn layout_of(tensor: &DeviceTensor) -> (DeviceTensor, View) {
    let (base, view) = match strided(tensor) {
        None => (tensor, View::dense(&tensor.shape)),
        Some(strided) => match strided.dense_copy.get() {
            Some(copy) => (copy, View::dense(&tensor.shape)),
            None => (&strided.base, strided.view.clone()),
        },
    };
    (DeviceTensor { dtype: tensor.dtype, ..base.clone() }, view)
}

/// A view of `base`, which must not be a view itself.
pub fn viewed(base: DeviceTensor, view: View) -> DeviceTensor {
    let shape = view.shape.clone();
    if collapse(vec![view.clone()])[0].is_dense() {
        return DeviceTensor { shape, ..base };
    }
    DeviceTensor { dtype: base.dtype, shape, memory: Rc::new(Strided { base, view, dense_copy: OnceCell::new() }) }
}

/// Every element takes 32 bits. A buffer has three elements to spare, so that a kernel may load four from any element
/// on, and is a whole number of four-element vectors.
pub fn byte_size(shape: &[usize]) -> u64 {
    let elements = shape.iter().product::<usize>() as u64;
    (4 * (elements + 3)).next_multiple_of(16)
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
            let values: Option<Vec<i32>> = tensor.to_ints().into_iter().map(|value| value.try_into().ok()).collect();
            Tensor::new(tensor.shape(), values?).ok()
        }
    }
}

/// A view of a buffer's words, as a tensor of its own type.
pub fn widened(dtype: DType, view: &View, mut words: Vec<u32>) -> Result<Tensor> {
    if view.is_dense() {
        words.truncate(view.count());
    } else {
        words = view.positions().into_iter().map(|position| words[position]).collect();
    }
    let held = if dtype.is_float() { DType::F32 } else { DType::I32 };
    Tensor::from_words(held, &view.shape, words)?.cast(dtype)
}
