//! One opened device: its buffers, and the queue of its dispatches.

use std::cell::{Cell, RefCell};
use std::fmt::Display;
use std::sync::{Arc, OnceLock};

use tensorlathe_ir::{DType, Error, Result, Tensor};
use tensorlathe_runtime::{DeviceTensor, Form, Launch, Task};
use wgpu::{BufferUsages, CommandEncoder, Features};

use crate::batch::{Batch, Dispatch};
use crate::bindings::Bindings;
use crate::memory::{Pool, Role, byte_size, is_held, memory_of, narrowed};
use crate::pipelines::Pipelines;
use crate::scopes::Scopes;
use crate::shader::{Shader, WORKGROUP};
use crate::timing::Stopwatch;
use crate::{Tuning, kernels};

/// The multiply-adds in one submission. Windows resets a GPU that takes two seconds over one, and the slowest GPUs do
/// this many in about half a second.
const MOST_WORK: u64 = 1 << 33;
/// The same for a software adapter.
const MOST_WORK_IN_SOFTWARE: u64 = 1 << 28;

pub struct Device {
    pub raw: wgpu::Device,
    queue: wgpu::Queue,
    pub name: String,
    pub is_software: bool,
    pub tuning: Tuning,
    allows_float16: Cell<bool>,
    largest_buffer: u64,
    pub pool: Pool,
    pub pipelines: Pipelines,
    pub bindings: Bindings,
    batch: RefCell<Batch>,
    pub dispatches: Cell<usize>,
    /// They catch the errors of the work since the last download.
    pub scopes: RefCell<Option<Scopes>>,
    /// There is one while tasks are timed.
    pub stopwatch: RefCell<Option<Stopwatch>>,
    /// Why the device can no longer be used.
    failure: Arc<OnceLock<String>>,
}

impl Device {
    pub async fn open(tuning: Option<Tuning>) -> Result<Self> {
        let instance = wgpu::Instance::new(wgpu::InstanceDescriptor::new_without_display_handle_from_env());
        let options = wgpu::RequestAdapterOptions {
            power_preference: wgpu::PowerPreference::HighPerformance,
            ..Default::default()
        };
        let adapter =
            instance.request_adapter(&options).await.map_err(|_| Error::unsupported("there is no GPU adapter"))?;
        let required_limits = if tuning.is_some() { wgpu::Limits::default() } else { adapter.limits() };
        let largest_buffer = required_limits.max_storage_buffer_binding_size.min(required_limits.max_buffer_size);
        let required_features =
            adapter.features() & (Features::TIMESTAMP_QUERY | Features::SHADER_F16 | Features::SUBGROUP);
        let request = adapter
            .request_device(&wgpu::DeviceDescriptor { required_limits, required_features, ..Default::default() })
            .await;
        let (raw, queue) =
            request.map_err(|error| Error::unsupported(format!("the GPU could not be opened: {error}")))?;
        let failure = Arc::new(OnceLock::new());
        let on_loss = failure.clone();
        raw.set_device_lost_callback(move |_, message| {
            let cause = if message.is_empty() { message } else { format!(": {}", message.trim_end_matches('.')) };
            _ = on_loss.set(format!("the GPU was lost{cause}"));
        });
        let info = adapter.get_info();
        let is_software = info.device_type == wgpu::DeviceType::Cpu;
        let name = match (info.name.as_str(), is_software) {
            ("", true) => "software adapter".to_string(),
            ("", false) => "hardware adapter".to_string(),
            (name, _) => name.to_string(),
        };
        Ok(Self {
            bindings: Bindings::new(&raw),
            raw,
            queue,
            name,
            is_software,
            tuning: tuning.unwrap_or(if is_software { Tuning::Software } else { Tuning::Hardware }),
            allows_float16: Cell::new(false),
            largest_buffer: largest_buffer.min(1 << 32),
            pool: Pool::default(),
            pipelines: Pipelines::default(),
            batch: RefCell::default(),
            dispatches: Cell::new(0),
            scopes: RefCell::default(),
            stopwatch: RefCell::default(),
            failure,
        })
    }

    pub fn allow_float16(&self, is_allowed: bool) -> bool {
        self.allows_float16.set(is_allowed && self.has_hardware_feature(Features::SHADER_F16));
        self.uses_float16()
    }

    pub fn uses_float16(&self) -> bool {
        self.allows_float16.get()
    }

    pub fn uses_subgroups(&self) -> bool {
        self.has_hardware_feature(Features::SUBGROUP)
    }

    fn has_hardware_feature(&self, feature: Features) -> bool {
        self.tuning == Tuning::Hardware && self.raw.features().contains(feature)
    }

    pub fn ensure_working(&self) -> Result<()> {
        self.failure.get().map_or(Ok(()), |failure| Err(Error::new(failure)))
    }

    /// Gives the device up, since any of its buffers may now be invalid. The first cause is the one that is told.
    pub fn fail(&self, cause: &dyn Display) -> Error {
        Error::new(self.failure.get_or_init(|| format!("the GPU failed: {cause}")))
    }

    pub fn set_timing(&self, is_on: bool) -> Vec<f64> {
        self.submit(&|_| {});
        let is_on = is_on && self.raw.features().contains(Features::TIMESTAMP_QUERY);
        let stopwatch = is_on.then(|| Stopwatch::new(&self.raw, self.queue.get_timestamp_period()));
        self.stopwatch.replace(stopwatch).map_or(vec![], Stopwatch::into_milliseconds)
    }

    fn watch_for_errors(&self) {
        self.scopes.borrow_mut().get_or_insert_with(|| Scopes::push(&self.raw));
    }

    pub fn new_buffer(&self, size: u64, usage: BufferUsages) -> wgpu::Buffer {
        self.watch_for_errors();
        crate::memory::new_buffer(&self.raw, size, usage)
    }

    fn can_hold(&self, dtype: DType, shape: &[usize]) -> bool {
        is_held(dtype) && !shape.contains(&0) && byte_size(shape) <= self.largest_buffer
    }

    fn storage(&self, dtype: DType, shape: &[usize], role: Role) -> Option<DeviceTensor> {
        let usage = BufferUsages::STORAGE | BufferUsages::COPY_SRC | BufferUsages::COPY_DST;
        self.can_hold(dtype, shape).then(|| self.pool.tensor(dtype, shape, role, |size| self.new_buffer(size, usage)))
    }

    /// Room for a kernel's result.
    pub fn allocate(&self, dtype: DType, shape: &[usize]) -> Option<DeviceTensor> {
        self.storage(dtype, shape, Role::Result)
    }

    pub fn upload(&self, tensor: &Tensor) -> Option<DeviceTensor> {
        let held = narrowed(tensor)?;
        let on_device = self.storage(tensor.dtype(), tensor.shape(), Role::Upload)?;
        self.watch_for_errors();
        self.queue.write_buffer(&memory_of(&on_device)?.buffer, 0, held.bytes());
        Some(on_device)
    }

    pub async fn launch(&self, task: &Task, operands: &[DeviceTensor], results: &[Form]) -> Result<Launch> {
        if !results.iter().all(|(dtype, shape)| self.can_hold(*dtype, shape)) {
            return Ok(Launch::Declined);
        }
        let launch = self.queue_kernels(&|| kernels::launch(self, task, operands, results)).await?;
        if let (Launch::Queued(_), Some(stopwatch)) = (&launch, &mut *self.stopwatch.borrow_mut()) {
            stopwatch.end_task();
        }
        Ok(launch)
    }

    /// Calls `queue` until it has all its shaders. One bad pipeline would spoil a whole submission, and a browser
    /// only tells later whether it is bad. So `queue` stops at a new shader, and starts over once that is compiled.
    pub async fn queue_kernels(&self, queue: &dyn Fn() -> Option<Vec<DeviceTensor>>) -> Result<Launch> {
        loop {
            self.ensure_working()?;
            if let Some(results) = queue() {
                return Ok(Launch::Queued(results));
            }
            let Some(missing) = self.pipelines.take_missing() else { return Ok(Launch::Declined) };
            // The device works on what it has while this compiles.
            if !self.batch.borrow().is_empty() {
                self.submit(&|_| {});
            }
            if let Err(message) = self.pipelines.compile(&self.raw, &missing).await {
                return self.ensure_working().map(|()| Launch::Refused(message));
            }
        }
    }

    /// Queues a shader with one invocation for each of `count` items. It gets that count as `p.count`.
    pub fn for_each(&self, count: usize, shader: Shader) -> Option<()> {
        self.dispatch(count.div_ceil(WORKGROUP), shader.param("count", count))
    }

    /// Queues a shader, in several dispatches if one would take too long.
    pub fn dispatch(&self, workgroups: usize, shader: Shader) -> Option<()> {
        self.watch_for_errors();
        let (pipeline, shader) = self.pipelines.find(shader)?;
        let bind_group = self.bindings.group(&self.raw, &pipeline, &shader)?;
        let most_work = if self.is_software { MOST_WORK_IN_SOFTWARE } else { MOST_WORK };
        let workgroup_work = shader.workgroup_work();
        let pieces = workgroups.div_ceil((most_work / workgroup_work).max(1) as usize);
        let piece_length = workgroups.div_ceil(pieces.max(1)).max(1);
        for first in (0..workgroups).step_by(piece_length) {
            let piece = first..workgroups.min(first + piece_length);
            let params = shader.params_for(&piece);
            let work = workgroup_work * piece.len() as u64;
            if !self.batch.borrow().has_room(params.len(), work, most_work) {
                self.submit(&|_| {});
            }
            let dispatch = Dispatch {
                pipeline: pipeline.raw.clone(),
                bind_group: bind_group.clone(),
                workgroups: piece.len(),
                task: self.stopwatch.borrow().as_ref().map_or(0, Stopwatch::current_task),
            };
            self.batch.borrow_mut().push(dispatch, &params, work);
            self.dispatches.update(|count| count + 1);
        }
        Some(())
    }

    /// Submits the queued dispatches, and after them what `finish` encodes.
    pub fn submit(&self, finish: &dyn Fn(&mut CommandEncoder)) {
        self.watch_for_errors();
        let batch = self.batch.take();
        let mut encoder = self.raw.create_command_encoder(&Default::default());
        if !batch.is_empty() {
            self.queue.write_buffer(&self.bindings.uniforms, 0, batch.params());
            batch.encode(&self.raw, &mut encoder, self.stopwatch.borrow_mut().as_mut());
        }
        finish(&mut encoder);
        self.queue.submit([encoder.finish()]);
        self.pool.note_submission();
    }
}
