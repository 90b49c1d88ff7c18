//! The device: queues dispatches, and submits them all at once when a result is needed.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::pin::Pin;

use tensorlathe_core::exec::{DeviceTensor, Form, Task};
use tensorlathe_core::ir::Type;
use tensorlathe_core::prim::Prim;
use tensorlathe_core::{Accelerator, DType, Error, Result, Tensor};
use wgpu::{BufferUsages, ErrorFilter, Features};

use crate::batch::{Batch, Pipeline};
use crate::kernels;
use crate::memory::{Pool, buffer_of, byte_size, is_held, narrowed, widened};
use crate::shader::{Recipe, Shader, WORKGROUP};
use crate::timing::milliseconds;

/// Which kernel variants to use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[doc(hidden)]
pub enum Tuning {
    /// For a CPU in disguise, on which barriers, workgroup memory and compiling are dear, and wide loads gain nothing.
    Software,
    Hardware,
}

/// A WebGPU device.
pub struct Gpu {
    device: wgpu::Device,
    queue: wgpu::Queue,
    name: String,
    is_software: bool,
    pub(crate) tuning: Tuning,
    allows_float16: Cell<bool>,
    largest_buffer: u64,
    pool: Pool,
    pipelines: RefCell<HashMap<Recipe, Pipeline>>,
    batch: RefCell<Batch>,
    dispatches: Cell<usize>,
    scopes: RefCell<Scopes>,
    /// While tasks are timed, the milliseconds of those that have run.
    times: RefCell<Option<Vec<f64>>>,
}

/// Catch the errors of the work since the last wait, innermost last.
#[derive(Default)]
struct Scopes(Vec<wgpu::ErrorScopeGuard>);

impl Drop for Scopes {
    fn drop(&mut self) {
        self.0.drain(..).rev().for_each(drop);
    }
}

impl Gpu {
    /// Opens the best adapter there is, with its own limits.
    pub async fn open() -> Result<Self> {
        Self::open_with(None).await
    }

    /// With a tuning given, opens the adapter with WebGPU's default limits.
    #[doc(hidden)]
    pub async fn open_with(tuning: Option<Tuning>) -> Result<Self> {
        let instance = wgpu::Instance::new(wgpu::InstanceDescriptor::new_without_display_handle_from_env());
        let options = wgpu::RequestAdapterOptions {
            power_preference: wgpu::PowerPreference::HighPerformance,
            ..Default::default()
        };
        let adapter = instance.request_adapter(&options).await.map_err(|_| Error::new("there is no GPU adapter"))?;
        let required_limits = if tuning.is_some() { wgpu::Limits::default() } else { adapter.limits() };
        let largest_buffer = required_limits.max_storage_buffer_binding_size.min(required_limits.max_buffer_size);
        let required_features =
            adapter.features() & (Features::TIMESTAMP_QUERY | Features::SHADER_F16 | Features::SUBGROUP);
        let request = adapter
            .request_device(&wgpu::DeviceDescriptor { required_limits, required_features, ..Default::default() })
            .await;
        let (device, queue) = request.map_err(|error| Error::new(format!("the GPU could not be opened: {error}")))?;
        let info = adapter.get_info();
        let is_software = info.device_type == wgpu::DeviceType::Cpu;
        let name = match (info.name.as_str(), is_software) {
            ("", true) => "software adapter".to_string(),
            ("", false) => "hardware adapter".to_string(),
            (name, _) => name.to_string(),
        };
        let tuning = tuning.unwrap_or(if is_software { Tuning::Software } else { Tuning::Hardware });
        Ok(Self {
            device,
            queue,
            name,
            is_software,
            tuning,
            largest_buffer,
            pool: Pool::default(),
            pipelines: RefCell::default(),
            batch: RefCell::default(),
            dispatches: Cell::new(0),
            scopes: RefCell::default(),
            allows_float16: Cell::new(false),
            times: RefCell::default(),
        })
    }

    /// Whether the adapter is a CPU in disguise.
    pub fn is_software(&self) -> bool {
        self.is_software
    }

    /// Lets large matrix products multiply in `float16`, which is faster on many GPUs and keeps about three digits.
    /// Says whether this adapter will. It is off at first, as checks need.
    pub fn allow_float16(&self, is_allowed: bool) -> bool {
        let can = self.tuning == Tuning::Hardware && self.device.features().contains(Features::SHADER_F16);
        self.allows_float16.set(is_allowed && can);
        self.uses_float16()
    }

    pub(crate) fn uses_float16(&self) -> bool {
        self.allows_float16.get()
    }

    #[doc(hidden)]
    pub fn uses_subgroups(&self) -> bool {
        self.tuning == Tuning::Hardware && self.device.features().contains(Features::SUBGROUP)
    }

    /// The bytes of all tensors' buffers, in use or kept for reuse.
    #[doc(hidden)]
    pub fn buffer_bytes(&self) -> u64 {
        self.pool.bytes()
    }

    /// How many shaders have been compiled.
    #[doc(hidden)]
    pub fn shader_count(&self) -> usize {
        self.pipelines.borrow().len()
    }

    /// Loses the device, as a driver may at any time.
    #[doc(hidden)]
    pub fn destroy(&self) {
        self.device.destroy();
    }

    fn watch_for_errors(&self) {
        let scopes = &mut self.scopes.borrow_mut().0;
        if scopes.is_empty() {
            scopes.extend(
                [ErrorFilter::OutOfMemory, ErrorFilter::Internal, ErrorFilter::Validation]
                    .map(|filter| self.device.push_error_scope(filter)),
            );
        }
    }

    fn new_buffer(&self, size: u64, usage: BufferUsages) -> wgpu::Buffer {
        self.watch_for_errors();
        self.device.create_buffer(&wgpu::BufferDescriptor { label: None, size, usage, mapped_at_creation: false })
    }

    fn storage(&self, dtype: DType, shape: &[usize], is_for_upload: bool) -> Option<DeviceTensor> {
        let usage = BufferUsages::STORAGE | BufferUsages::COPY_SRC | BufferUsages::COPY_DST;
        let fits = is_held(dtype) && (1..=self.largest_buffer.min(1 << 32)).contains(&byte_size(shape));
        fits.then(|| self.pool.tensor(dtype, shape, is_for_upload, |size| self.new_buffer(size, usage)))
    }

    /// Room for a kernel's result.
    pub(crate) fn allocate(&self, dtype: DType, shape: &[usize]) -> Option<DeviceTensor> {
        self.storage(dtype, shape, false)
    }

    /// Queues a shader with one invocation for each of `count` items. It gets that count as `p.count`.
    pub(crate) fn for_each(&self, count: usize, shader: Shader) -> Option<()> {
        self.dispatch(count.div_ceil(WORKGROUP), shader.param("count", count))
    }

    pub(crate) fn dispatch(&self, workgroups: usize, shader: Shader) -> Option<()> {
        self.watch_for_errors();
        let shader = shader.param("workgroups", workgroups);
        let buffers = shader.buffers.iter().map(|tensor| buffer_of(tensor).map(|(own, size)| (own.clone(), size)));
        let (buffers, known) = (buffers.collect::<Option<_>>()?, self.pipelines.borrow().get(&shader.recipe).cloned());
        let pipeline = known.unwrap_or_else(|| {
            // The device works on what it has while this compiles.
            if self.dispatches.get() > 0 && self.times.borrow().is_none() {
                self.batch.take().submit((&self.device, &self.queue), false, |_| {});
            }
            let pipeline = self.compile(&shader.source());
            self.pipelines.borrow_mut().entry(shader.recipe.clone()).or_insert(pipeline).clone()
        });
        self.batch.borrow_mut().push(pipeline, &shader.params, buffers, workgroups);
        self.dispatches.update(|count| count + 1);
        Some(())
    }

    fn compile(&self, source: &str) -> Pipeline {
        let module = self.device.create_shader_module(wgpu::ShaderModuleDescriptor {
            label: None,
            source: wgpu::ShaderSource::Wgsl(source.into()),
        });
        let pipeline = self.device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
            label: None,
            layout: None,
            module: &module,
            entry_point: None,
            compilation_options: wgpu::PipelineCompilationOptions {
                zero_initialize_workgroup_memory: false,
                ..Default::default()
            },
            cache: None,
        });
        let layout = pipeline.get_bind_group_layout(0);
        (pipeline, layout)
    }

    async fn read_back(&self, tensors: &[DeviceTensor]) -> Result<Vec<Tensor>> {
        let failed = |error: &dyn std::fmt::Display| Error::new(format!("the GPU failed: {error}"));
        let stage = |tensor: &DeviceTensor| {
            self.new_buffer(byte_size(&tensor.shape), BufferUsages::MAP_READ | BufferUsages::COPY_DST)
        };
        let staged: Vec<wgpu::Buffer> = tensors.iter().map(stage).collect();
        let dense: Option<Vec<_>> = tensors.iter().map(|tensor| kernels::dense(self, tensor)).collect();
        let sources: Option<Vec<_>> = dense.as_ref().and_then(|all| all.iter().map(buffer_of).collect());
        let sources = sources.ok_or_else(|| failed(&"a tensor is too large for it, or on another device"))?;
        let is_timed = self.times.borrow().is_some();
        let stopwatch = self.batch.take().submit((&self.device, &self.queue), is_timed, |encoder| {
            for ((buffer, _), staging) in sources.into_iter().zip(&staged) {
                encoder.copy_buffer_to_buffer(buffer, 0, staging, 0, staging.size());
            }
        });
        self.pool.trim();
        let map = |staging: &wgpu::Buffer| {
            let (sender, mapped) = futures_channel::oneshot::channel();
            staging.map_async(wgpu::MapMode::Read, .., move |result| drop(sender.send(result)));
            mapped
        };
        let mappings: Vec<_> = staged.iter().map(map).collect();
        let timed = stopwatch.map(|own| (map(&own.readable), own.readable));
        let caught: Vec<_> = self.scopes.take().0.drain(..).rev().map(wgpu::ErrorScopeGuard::pop).collect();
        for scope in caught {
            if let Some(error) = scope.await {
                return Err(failed(&error));
            }
        }
        // A browser polls by itself.
        if cfg!(not(target_arch = "wasm32")) {
            self.device.poll(wgpu::PollType::wait_indefinitely()).map_err(|error| failed(&error))?;
        }
        if let Some((mapped, readable)) = timed {
            mapped.await.map_err(|error| failed(&error))?.map_err(|error| failed(&error))?;
            let times = milliseconds(
                &readable.get_mapped_range(..).map_err(|error| failed(&error))?,
                self.queue.get_timestamp_period(),
            );
            self.times.borrow_mut().iter_mut().for_each(|all| all.extend(&times));
        }
        let mut results = Vec::new();
        for ((tensor, staging), mapped) in tensors.iter().zip(&staged).zip(mappings) {
            mapped.await.map_err(|error| failed(&error))?.map_err(|error| failed(&error))?;
            results.push(widened(tensor, &staging.get_mapped_range(..).map_err(|error| failed(&error))?)?);
            staging.destroy();
        }
        Ok(results)
    }
}

impl Accelerator for Gpu {
    fn name(&self) -> String {
        self.name.clone()
    }

    fn upload(&self, tensor: &Tensor) -> Option<DeviceTensor> {
        let (held, on_device) = (narrowed(tensor)?, self.storage(tensor.dtype(), tensor.shape(), true)?);
        self.watch_for_errors();
        self.queue.write_buffer(buffer_of(&on_device)?.0, 0, held.bytes());
        Some(on_device)
    }

    fn has_kernel(&self, op: &Prim, operands: &[&Type]) -> bool {
        crate::has_kernel(op, operands)
    }

    fn launch(&self, task: &Task, operands: &[DeviceTensor], results: &[Form]) -> Option<Vec<DeviceTensor>> {
        let fits = |(dtype, shape): &Form| is_held(*dtype) && (1..=self.largest_buffer).contains(&byte_size(shape));
        let results = results.iter().all(fits).then(|| kernels::launch(self, task, operands, results))??;
        self.batch.borrow_mut().end_task();
        Some(results)
    }

    fn dispatches(&self) -> usize {
        self.dispatches.get()
    }

    fn set_timing(&self, is_on: bool) -> Vec<f64> {
        let can_time = self.device.features().contains(Features::TIMESTAMP_QUERY);
        self.times.replace((is_on && can_time).then(Vec::new)).unwrap_or_default()
    }

    fn download<'a>(&'a self, tensors: &'a [DeviceTensor]) -> Pin<Box<dyn Future<Output = Result<Vec<Tensor>>> + 'a>> {
        Box::pin(self.read_back(tensors))
    }
}
