//! What the runtime asks of a device that runs kernels, such as a GPU.

use std::any::Any;
use std::pin::Pin;
use std::rc::Rc;

use tensorlathe_cpu::{ConcreteType, Task};
use tensorlathe_ir::prim::Prim;
use tensorlathe_ir::{Constant, DType, Result, Tensor, Type};

/// A tensor in an accelerator's memory. Dropping the last clone frees it.
#[derive(Clone)]
pub struct DeviceTensor {
    pub dtype: DType,
    pub shape: Vec<usize>,
    pub memory: Rc<dyn Any>,
}

/// What an accelerator gives later. An error means that the accelerator has failed.
pub type Pending<'a, T> = Pin<Box<dyn Future<Output = Result<T>> + 'a>>;

/// What became of a task that was offered to an accelerator.
pub enum Launch {
    Queued(Vec<DeviceTensor>),
    /// There is no kernel for it, or none for its sizes.
    Declined,
    /// The device's compiler refused the kernel, with this message.
    Refused(String),
}

/// Which axis of a weight tells its rows apart. A row is what a lookup picks, or what gives one output of a product.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum WeightRows {
    /// As in a table.
    FirstAxis,
    /// As in the second operand of a matmul or a convolution.
    LastAxis,
}

/// Weights that a device holds in the bits that their file has. Only a lookup or a product can read them.
pub struct PackedUpload {
    pub tensor: DeviceTensor,
    /// What was copied for them. That is nothing if the device had them already.
    pub bytes: u64,
}

/// A change to a tensor where it lies: `parts` are put one after another along `axis` from `start` on, and then rows are
/// overwritten.
pub struct Write {
    pub room: DeviceTensor,
    pub axis: usize,
    pub start: usize,
    pub parts: Vec<DeviceTensor>,
    pub exchange: Option<Exchange>,
}

/// Rows to overwrite. They are as long as those into which `rows` divides `updates`.
#[derive(Clone)]
pub struct Exchange {
    /// For each update, the row that it replaces, or -1 for none. No row is named twice.
    pub rows: DeviceTensor,
    pub updates: DeviceTensor,
}

/// A device that runs kernels.
pub trait Accelerator {
    /// The device's name, for people.
    fn name(&self) -> String;

    /// Opens the device again if it was lost or has failed. Says how often that has happened, since no tensor on the
    /// device survives it.
    #[doc(hidden)]
    fn reopen_if_failed(&self) -> Pending<'_, usize>;

    /// Copies a tensor to the device, unless the device cannot hold its type, its values or its size.
    #[doc(hidden)]
    fn upload(&self, tensor: &Tensor) -> Option<DeviceTensor>;

    /// Copies weights to the device without decoding them, if it has kernels that decode them. An error is one in reading
    /// them.
    #[doc(hidden)]
    fn upload_weights<'a>(&'a self, _weights: &'a Constant, _rows: WeightRows) -> Pending<'a, Option<PackedUpload>> {
        Box::pin(async { Ok(None) })
    }

    /// Whether there is a kernel for an op on operands of these types. It may still decline some sizes.
    #[doc(hidden)]
    fn has_kernel(&self, op: &Prim, operands: &[&Type]) -> bool;

    /// Queues a task, unless the device has no kernel for it.
    #[doc(hidden)]
    fn launch<'a>(
        &'a self,
        task: &'a Task,
        operands: &'a [DeviceTensor],
        results: &'a [ConcreteType],
    ) -> Pending<'a, Launch>;

    /// Room for a cache, whose elements are yet to be written, unless the device cannot hold it.
    #[doc(hidden)]
    fn allocate(&self, dtype: DType, shape: &[usize]) -> Option<DeviceTensor>;

    /// A view of the start of each axis of what `allocate` gave.
    #[doc(hidden)]
    fn corner(&self, room: DeviceTensor, shape: &[usize]) -> DeviceTensor;

    /// Queues a write, which counts as a task. If it overwrites rows, its result is what they held.
    #[doc(hidden)]
    fn write<'a>(&'a self, write: &'a Write) -> Pending<'a, Launch>;

    /// How many dispatches have been queued since the device was opened.
    #[doc(hidden)]
    fn dispatches(&self) -> usize;

    /// Turns the timing of tasks on or off. Gives the milliseconds of each task that was launched while it was on,
    /// and has been waited for, or nothing if the device cannot time them.
    #[doc(hidden)]
    fn set_timing(&self, _is_on: bool) -> Vec<f64> {
        vec![]
    }

    /// Waits for the queued work, and copies tensors back. Fails if any of that work failed.
    #[doc(hidden)]
    fn download<'a>(&'a self, tensors: &'a [DeviceTensor]) -> Pending<'a, Vec<Tensor>>;
}
