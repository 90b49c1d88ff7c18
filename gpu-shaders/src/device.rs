//! The device: queues dispatches, and submits them all at once when a result is needed.

use std::cell::RefCell;
use std::collections::HashMap;
use std::pin::Pin;

use tensorlathe_core::exec::{DeviceTensor, Task};
use tensorlathe_core::{Accelerator, DType, Error, Result, Tensor};
use wgpu::{BufferUsages, ErrorFilter};

use crate::kernels;
use crate::memory::{Pool, buffer_of, byte_size, is_held, narrowed, widened};
use crate::shader::{Shader, WORKGROUP};
use crate::timing::{Stopwatch, milliseconds};

/// WebGPU's default limit on workgroups along one dimension.
const MOST_WORKGROUPS: usize = 65_535;
/// WebGPU's default alignment of a uniform's offset, in words.
const PARAMS_ALIGNMENT: usize = 64;

/// Which kernel variants to use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[doc(hidden)]
pub enum Tuning {
    /// For a CPU in disguise, on which barriers and workgroup memory are dear.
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
    largest_buffer: u64,
    pool: Pool,
    pipelines: RefCell<HashMap<String, (wgpu::ComputePipeline, wgpu::BindGroupLayout)>>,
    batch: RefCell<Batch>,
    /// While tasks are timed, the milliseconds of those that have run.
    times: RefCell<Option<Vec<f64>>>,
}

/// The work since the last submission.
#[derive(Default)]
struct Batch {
    dispatches: Vec<Dispatch>,
    /// How many dispatches there were at the end of each task.
    task_ends: Vec<usize>,
    params: Vec<i32>,
    /// Catch the errors of this work, innermost last.
    scopes: Vec<wgpu::ErrorScopeGuard>,
}

impl Drop for Batch {
    fn drop(&mut self) {
        self.scopes.drain(..).rev().for_each(drop);
    }
}

struct Dispatch {
    pipeline: (wgpu::ComputePipeline, wgpu::BindGroupLayout),
    params: std::ops::Range<usize>,
    buffers: Vec<(wgpu::Buffer, u64)>,
    workgroups: usize,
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
        let required_features = adapter.features() & wgpu::Features::TIMESTAMP_QUERY;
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
            times: RefCell::default(),
        })
    }

    /// Whether the adapter is a CPU in disguise.
    pub fn is_software(&self) -> bool {
        self.is_software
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
        let scopes = &mut self.batch.borrow_mut().scopes;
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

    fn storage(&self, dtype: DType, shape: &[usize], reuse: bool) -> Option<DeviceTensor> {
        let size = Some(byte_size(shape))
            .filter(|size| is_held(dtype) && (1..=self.largest_buffer.min(1 << 32)).contains(size))?;
        let usage = BufferUsages::STORAGE | BufferUsages::COPY_SRC | BufferUsages::COPY_DST;
        let buffer = reuse.then(|| self.pool.take(size)).flatten().unwrap_or_else(|| self.new_buffer(size, usage));
        Some(self.pool.tensor(buffer, dtype, shape))
    }

    /// Room for a kernel's result.
    pub(crate) fn allocate(&self, dtype: DType, shape: &[usize]) -> Option<DeviceTensor> {
        self.storage(dtype, shape, true)
    }

    /// Queues a shader with one invocation for each of `count` items. It gets that count as `p.count`.
    pub(crate) fn for_each(&self, count: usize, shader: Shader) -> Option<()> {
        self.dispatch(count.div_ceil(WORKGROUP), shader.param("count", count))
    }

    pub(crate) fn dispatch(&self, workgroups: usize, shader: Shader) -> Option<()> {
        self.watch_for_errors();
        let shader = shader.param("workgroups", workgroups);
        let pipeline = self
            .pipelines
            .borrow_mut()
            .entry(shader.source())
            .or_insert_with_key(|source| self.compile(source))
            .clone();
        let buffers = shader.buffers.iter().map(|tensor| Some((buffer_of(tensor)?.clone(), byte_size(&tensor.shape))));
        let batch = &mut *self.batch.borrow_mut();
        let params = batch.params.len()..batch.params.len() + shader.params.len().next_multiple_of(PARAMS_ALIGNMENT);
        batch.dispatches.push(Dispatch {
            pipeline,
            params: params.clone(),
            buffers: buffers.collect::<Option<_>>()?,
            workgroups,
        });
        batch.params.extend(shader.params);
        batch.params.resize(params.end, 0);
        Some(())
    }

    fn compile(&self, source: &str) -> (wgpu::ComputePipeline, wgpu::BindGroupLayout) {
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

    /// All the work is one pass, unless each task is timed.
    fn encode(&self, batch: &Batch, encoder: &mut wgpu::CommandEncoder) -> Option<Stopwatch> {
        let (size, usage) = (4 * batch.params.len() as u64, BufferUsages::UNIFORM | BufferUsages::COPY_DST);
        let uniforms =
            self.device.create_buffer(&wgpu::BufferDescriptor { label: None, size, usage, mapped_at_creation: false });
        self.queue.write_buffer(&uniforms, 0, bytemuck::cast_slice(&batch.params));
        if self.times.borrow().is_none() || batch.task_ends.is_empty() {
            self.encode_pass(&batch.dispatches, &uniforms, encoder.begin_compute_pass(&Default::default()));
            return None;
        }
        let (stopwatch, mut start) = (Stopwatch::new(&self.device, batch.task_ends.len()), 0);
        for (task, &end) in batch.task_ends.iter().enumerate() {
            let pass = wgpu::ComputePassDescriptor { label: None, timestamp_writes: Some(stopwatch.around(task)) };
            self.encode_pass(
                &batch.dispatches[std::mem::replace(&mut start, end)..end],
                &uniforms,
                encoder.begin_compute_pass(&pass),
            );
        }
        stopwatch.resolve(&self.device, encoder);
        Some(stopwatch)
    }

    fn encode_pass(&self, dispatches: &[Dispatch], uniforms: &wgpu::Buffer, mut pass: wgpu::ComputePass) {
        for Dispatch { pipeline: (pipeline, layout), params, buffers, workgroups } in dispatches {
            let ranges = [(uniforms, 4 * params.start as u64, 4 * params.len() as u64)].into_iter();
            let ranges = ranges.chain(buffers.iter().map(|(buffer, size)| (buffer, 0, *size)));
            let entry = |(binding, (buffer, offset, size)): (u32, (_, u64, u64))| wgpu::BindGroupEntry {
                binding,
                resource: wgpu::BindingResource::Buffer(wgpu::BufferBinding {
                    buffer,
                    offset,
                    size: size.try_into().ok(),
                }),
            };
            let entries: Vec<_> = (0..).zip(ranges).map(entry).collect();
            pass.set_pipeline(pipeline);
            pass.set_bind_group(
                0,
                &self.device.create_bind_group(&wgpu::BindGroupDescriptor { label: None, layout, entries: &entries }),
                &[],
            );
            let rows = workgroups.div_ceil(MOST_WORKGROUPS).max(1);
            pass.dispatch_workgroups(workgroups.div_ceil(rows) as u32, rows as u32, 1);
        }
    }

    async fn read_back(&self, tensors: &[DeviceTensor]) -> Result<Vec<Tensor>> {
        let failed = |error: &dyn std::fmt::Display| Error::new(format!("the GPU failed: {error}"));
        let stage = |tensor: &DeviceTensor| {
            self.new_buffer(byte_size(&tensor.shape), BufferUsages::MAP_READ | BufferUsages::COPY_DST)
        };
        let staged: Vec<wgpu::Buffer> = tensors.iter().map(stage).collect();
        let (mut batch, mut encoder) = (self.batch.take(), self.device.create_command_encoder(&Default::default()));
        let stopwatch = self.encode(&batch, &mut encoder);
        for (tensor, staging) in tensors.iter().zip(&staged) {
            let buffer = buffer_of(tensor).ok_or_else(|| failed(&"a tensor is on another device"))?;
            encoder.copy_buffer_to_buffer(buffer, 0, staging, 0, staging.size());
        }
        self.queue.submit([encoder.finish()]);
        self.pool.trim();
        let map = |staging: &wgpu::Buffer| {
            let (sender, mapped) = futures_channel::oneshot::channel();
            staging.map_async(wgpu::MapMode::Read, .., move |result| drop(sender.send(result)));
            mapped
        };
        let mappings: Vec<_> = staged.iter().map(map).collect();
        let timed = stopwatch.map(|own| (map(&own.readable), own.readable));
        let caught: Vec<_> = batch.scopes.drain(..).rev().map(wgpu::ErrorScopeGuard::pop).collect();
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
        // A write happens before all queued work, so it cannot go to a pooled buffer that this work still uses.
        let (held, on_device) = (narrowed(tensor)?, self.storage(tensor.dtype(), tensor.shape(), false)?);
        self.queue.write_buffer(buffer_of(&on_device)?, 0, held.bytes());
        Some(on_device)
    }

    fn launch(&self, task: &Task, operands: &[DeviceTensor], dtype: DType, shape: &[usize]) -> Option<DeviceTensor> {
        let out = self.allocate(dtype, shape)?;
        kernels::launch(self, task, operands, &out)?;
        let batch = &mut *self.batch.borrow_mut();
        batch.task_ends.push(batch.dispatches.len());
        Some(out)
    }

    fn set_timing(&self, is_on: bool) -> Vec<f64> {
        let can_time = self.device.features().contains(wgpu::Features::TIMESTAMP_QUERY);
        self.times.replace((is_on && can_time).then(Vec::new)).unwrap_or_default()
    }

    fn download<'a>(&'a self, tensors: &'a [DeviceTensor]) -> Pin<Box<dyn Future<Output = Result<Vec<Tensor>>> + 'a>> {
        Box::pin(self.read_back(tensors))
    }
}
