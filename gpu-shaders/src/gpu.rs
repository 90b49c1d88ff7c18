//! The GPU as the executor sees it: a device, which is opened again after it has failed.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use tensorlathe_ir::prim::Prim;
use tensorlathe_ir::{Constant, DType, Result, Tensor, Type};
use tensorlathe_runtime::{
    Accelerator, ConcreteType, DeviceTensor, Launch, PackedUpload, Pending, Task, View, WeightRows, Write,
};

use crate::device::memory::viewed;
use crate::device::{Device, Tuning};
use crate::kernels;

/// A WebGPU device. If it is lost or fails, the next run opens another.
pub struct Gpu {
    device: RefCell<Rc<Device>>,
    /// What `open_with` was given, for opening the device again.
    requested_tuning: Option<Tuning>,
    reopenings: Cell<usize>,
}

impl Gpu {
    /// Opens the best adapter there is, with its own limits.
    pub async fn open() -> Result<Self> {
        Self::open_with(None).await
    }

    /// With a tuning given, opens the adapter with WebGPU's default limits.
    #[doc(hidden)]
    pub async fn open_with(tuning: Option<Tuning>) -> Result<Self> {
        let device = Device::open(tuning).await?;
        Ok(Self { device: RefCell::new(Rc::new(device)), requested_tuning: tuning, reopenings: Cell::new(0) })
    }

    fn device(&self) -> Rc<Device> {
        self.device.borrow().clone()
    }

    /// Whether the adapter is a CPU in disguise.
    pub fn is_software(&self) -> bool {
        self.device().is_software
    }

    /// Lets large matrix products multiply in `float16`, which is faster on many GPUs and keeps about three digits.
    /// Says whether this adapter will. It is off at first, as checks need.
    pub fn allow_float16(&self, is_allowed: bool) -> bool {
        self.device().allow_float16(is_allowed)
    }

    #[doc(hidden)]
    pub fn uses_subgroups(&self) -> bool {
        self.device().uses_subgroups()
    }

    /// The bytes of all tensors' buffers, in use or kept for reuse.
    #[doc(hidden)]
    pub fn buffer_bytes(&self) -> u64 {
        self.device().pool.bytes()
    }

    /// The bytes of all the tensors that have been uploaded or made room for. No other memory is ever written to.
    #[doc(hidden)]
    pub fn allotted_bytes(&self) -> u64 {
        self.device().pool.allotted_bytes()
    }

    /// How many shaders have been compiled.
    #[doc(hidden)]
    pub fn shader_count(&self) -> usize {
        self.device().pipelines.count()
    }

    /// Loses the device, as a driver may at any time.
    #[doc(hidden)]
    pub fn destroy(&self) {
        self.device().raw.destroy();
    }

    async fn reopen(&self) -> Result<()> {
        let failed = self.device();
        failed.raw.destroy();
        // An adapter gives only one device, so it too is asked for again.
        let device = Device::open(self.requested_tuning).await?;
        device.allow_float16(failed.uses_float16());
        self.device.replace(Rc::new(device));
        self.reopenings.update(|count| count + 1);
        Ok(())
    }
}

impl Accelerator for Gpu {
    fn name(&self) -> String {
        self.device().name.clone()
    }

    fn reopen_if_failed(&self) -> Pending<'_, usize> {
        Box::pin(async move {
            if self.device().ensure_working().is_err() {
                self.reopen().await.map_err(|error| error.within("the GPU was lost"))?;
            }
            Ok(self.reopenings.get())
        })
    }

    fn upload(&self, tensor: &Tensor) -> Option<DeviceTensor> {
        self.device().upload(tensor)
    }

    fn upload_weights<'a>(&'a self, weights: &'a Constant, rows: WeightRows) -> Pending<'a, Option<PackedUpload>> {
        Box::pin(async move { self.device().upload_weights(weights, rows).await })
    }

    fn has_kernel(&self, op: &Prim, operands: &[&Type]) -> bool {
        kernels::has_kernel(op, operands)
    }

    fn launch<'a>(
        &'a self,
        task: &'a Task,
        operands: &'a [DeviceTensor],
        results: &'a [ConcreteType],
    ) -> Pending<'a, Launch> {
        Box::pin(async move {
            let device = self.device();
            device.launch(results, &|| kernels::launch(&device, task, operands, results)).await
        })
    }

    fn allocate(&self, dtype: DType, shape: &[usize]) -> Option<DeviceTensor> {
        self.device().allocate(dtype, shape)
    }

    fn corner(&self, room: DeviceTensor, shape: &[usize]) -> DeviceTensor {
        let view = View { shape: shape.to_vec(), ..View::dense(&room.shape) };
        viewed(room, view)
    }

    fn write<'a>(&'a self, write: &'a Write) -> Pending<'a, Launch> {
        Box::pin(async move {
            let device = self.device();
            device.launch(&[], &|| kernels::write(&device, write)).await
        })
    }

    fn dispatches(&self) -> usize {
        self.device().dispatches.get()
    }

    fn set_timing(&self, is_on: bool) -> Vec<f64> {
        self.device().set_timing(is_on)
    }

    fn download<'a>(&'a self, tensors: &'a [DeviceTensor]) -> Pending<'a, Vec<Tensor>> {
        Box::pin(async move {
            let device = self.device();
            // If a view's copy cannot be made, all of its base is read, and the host follows the strides.
            for tensor in tensors {
                device.queue_kernels(&|| Some(vec![kernels::dense(&device, tensor)?])).await?;
            }
            device.download(tensors).await
        })
    }
}
