//! What the runtime asks of a device that runs kernels, such as a GPU.

use std::any::Any;
use std::pin::Pin;
use std::rc::Rc;

use tensorlathe_cpu::{ConcreteType, Task};
use tensorlathe_ir::prim::Prim;
use tensorlathe_ir::{DType, Result, Tensor, Type};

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
