//! One opened device: its buffers, and the queue of its dispatches.

mod adapter;
mod batch;
mod bindings;
mod download;
pub mod memory;
pub mod packing;
mod pipelines;
mod pool;
mod scopes;
mod timing;
pub mod weights;

use std::cell::{Cell, RefCell};
use std::fmt::Display;
use std::rc::Weak;
use std::sync::{Arc, OnceLock};

use batch::{Batch, Dispatch};
use bindings::Bindings;
use memory::{byte_size, is_held, memory_of, narrowed};
use pipelines::Pipelines;
use pool::{Pool, Role};
use scopes::ErrorScopes;
use tensorlathe_ir::{DType, Error, Result, Tensor};
use tensorlathe_runtime::{ConcreteType, DeviceTensor, Launch};
use timing::Stopwatch;
use weights::Weights;
use wgpu::{BufferUsages, CommandEncoder, Features, WgslLanguageFeatures};

use crate::shader::{Shader, WORKGROUP_SIZE, wgsl};

/// The multiply-adds in one submission. Windows resets a GPU that takes two seconds over one, and the slowest GPUs do
/// this many in about half a second.
const MOST_WORK: u64 = 1 << 33;
/// The same for a software adapter.
const MOST_WORK_IN_SOFTWARE: u64 = 1 << 28;
/// No buffer is larger than this, whatever the adapter allows.
const LARGEST_BUFFER: u64 = 1 << 32;

/// Which kernel variants to use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[doc(hidden)]
pub enum Tuning {
    /// For a CPU in disguise, on which barriers, workgroup memory and compiling are dear, and wide loads gain nothing.
    Software,
    Hardware,
}

/// Queues some kernels and gives their results. It gives `None` if it cannot, or if it meets a new shader.
type QueueKernels<'a> = &'a dyn Fn() -> Option<Vec<DeviceTensor>>;

pub struct Device {
    pub raw: wgpu::Device,
    queue: wgpu::Queue,
    pub name: String,
    /// What the adapter is. Tests may ask for the other `tuning`.
    pub is_software: bool,
    pub tuning: Tuning,
    allows_float16: Cell<bool>,
    /// Whether its WGSL has `dot4I8Packed`.
    has_packed_dots: bool,
    /// In bytes.
    largest_buffer: u64,
    pub pool: Pool,
    /// The packed weights that have been uploaded, so that their users share them.
    weights: RefCell<Vec<Weak<Weights>>>,
    /// The bytes of packed weights that have been written since the device was last waited for on their account.
    staged_bytes: Cell<usize>,
    pub pipelines: Pipelines,
    bindings: Bindings,
    /// The dispatches that have not been submitted yet.
    batch: RefCell<Batch>,
    /// How many dispatches have ever been queued.
    pub dispatches: Cell<usize>,
    /// They catch the errors of the work since the last download.
    scopes: RefCell<Option<ErrorScopes>>,
    /// There is one while tasks are timed.
    stopwatch: RefCell<Option<Stopwatch>>,
    /// Why the device can no longer be used.
    failure: Arc<OnceLock<String>>,
}

impl Device {
    /// With a tuning given, the device has WebGPU's default limits instead of the adapter's.
    pub async fn open(tuning: Option<Tuning>) -> Result<Self> {
        let instance = adapter::new_instance();
        let adapter = adapter::request_best(&instance).await?;
        let limits = if tuning.is_some() { wgpu::Limits::default() } else { adapter.limits() };
        let largest_buffer = limits.max_storage_buffer_binding_size.min(limits.max_buffer_size).min(LARGEST_BUFFER);
        let (raw, queue) = adapter::request_device(&adapter, limits).await?;
        let failure = adapter::watch_for_loss(&raw);
        let info = adapter.get_info();
        let is_software = adapter::is_software(&info);
        Ok(Self {
            bindings: Bindings::new(&raw),
            raw,
            queue,
            name: adapter::display_name(&info),
            is_software,
            tuning: tuning.unwrap_or(if is_software { Tuning::Software } else { Tuning::Hardware }),
            allows_float16: Cell::new(false),
            has_packed_dots: instance
                .wgsl_language_features()
                .contains(WgslLanguageFeatures::Packed4x8IntegerDotProduct),
            largest_buffer,
            pool: Pool::default(),
            weights: RefCell::default(),
            staged_bytes: Cell::new(0),
            pipelines: Pipelines::default(),
            batch: RefCell::default(),
            dispatches: Cell::new(0),
            scopes: RefCell::default(),
            stopwatch: RefCell::default(),
            failure,
        })
    }

    /// Says whether `float16` will be used, which also takes the feature.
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

    /// A software adapter has no instruction for them, and unpacks the bytes either way.
    pub fn uses_packed_dots(&self) -> bool {
        self.tuning == Tuning::Hardware && self.has_packed_dots
    }

    fn has_hardware_feature(&self, feature: Features) -> bool {
        self.tuning == Tuning::Hardware && self.raw.features().contains(feature)
    }

    pub fn ensure_working(&self) -> Result<()> {
        match self.failure.get() {
            Some(failure) => Err(Error::new(failure)),
            None => Ok(()),
        }
    }

    /// Gives the device up, since any of its buffers may now be invalid. The first cause is the one that is told.
    fn fail(&self, cause: &dyn Display) -> Error {
        Error::new(self.failure.get_or_init(|| format!("the GPU failed: {cause}")))
    }

    /// Starts or stops timing, and gives the milliseconds of each task that was timed until now.
    pub fn set_timing(&self, is_on: bool) -> Vec<f64> {
        self.submit();
        let is_on = is_on && self.raw.features().contains(Features::TIMESTAMP_QUERY);
        let stopwatch = is_on.then(|| Stopwatch::new(&self.raw, self.queue.get_timestamp_period()));
        self.stopwatch.replace(stopwatch).map_or(vec![], Stopwatch::into_milliseconds)
    }

    fn watch_for_errors(&self) {
        self.scopes.borrow_mut().get_or_insert_with(|| ErrorScopes::push(&self.raw));
    }

    fn new_buffer(&self, size: u64, usage: BufferUsages) -> wgpu::Buffer {
        self.watch_for_errors();
        memory::new_buffer(&self.raw, size, usage)
    }

    fn can_hold(&self, dtype: DType, shape: &[usize]) -> bool {
        is_held(dtype) && !shape.contains(&0) && byte_size(shape) <= self.largest_buffer
    }

    fn storage(&self, dtype: DType, shape: &[usize], role: Role) -> Option<DeviceTensor> {
        if !self.can_hold(dtype, shape) {
            return None;
        }
        let usage = BufferUsages::STORAGE | BufferUsages::COPY_SRC | BufferUsages::COPY_DST;
        Some(self.pool.tensor(dtype, shape, role, |size| self.new_buffer(size, usage)))
    }

    /// Room for a kernel's result.
    pub fn allocate(&self, dtype: DType, shape: &[usize]) -> Option<DeviceTensor> {
        self.storage(dtype, shape, Role::Result)
    }

    /// Gives `None` if the device cannot hold the tensor.
    pub fn upload(&self, tensor: &Tensor) -> Option<DeviceTensor> {
        let held = narrowed(tensor)?;
        let on_device = self.storage(tensor.dtype(), tensor.shape(), Role::Upload)?;
        self.watch_for_errors();
        self.queue.write_buffer(&memory_of(&on_device)?.buffer, 0, held.bytes());
        Some(on_device)
    }

    /// Queues the kernels of one task, unless the device cannot hold its results.
    pub async fn launch(&self, results: &[ConcreteType], queue: QueueKernels<'_>) -> Result<Launch> {
        if !results.iter().all(|(dtype, shape)| self.can_hold(*dtype, shape)) {
            return Ok(Launch::Declined);
        }
        let launch = self.queue_kernels(queue).await?;
        if matches!(launch, Launch::Queued(_))
            && let Some(stopwatch) = self.stopwatch.borrow_mut().as_mut()
        {
            stopwatch.end_task();
        }
        Ok(launch)
    }

    /// Calls `queue` until it has all its shaders. One bad pipeline would spoil a whole submission, and a browser
    /// only tells later whether it is bad. So `queue` stops at a new shader, and starts over once that is compiled.
    pub async fn queue_kernels(&self, queue: QueueKernels<'_>) -> Result<Launch> {
        loop {
            self.ensure_working()?;
            if let Some(results) = queue() {
                return Ok(Launch::Queued(results));
            }
            let Some(missing) = self.pipelines.take_missing() else { return Ok(Launch::Declined) };
            // The device works on what it has while this compiles.
            if !self.batch.borrow().is_empty() {
                self.submit();
            }
            if let Err(message) = self.pipelines.compile(&self.raw, &missing).await {
                self.ensure_working()?;
                return Ok(Launch::Refused(message));
            }
        }
    }

    /// Queues a shader whose `run_item` is called for each of `count` items. It gets that count as `params.count`.
    pub fn for_each(&self, count: usize, shader: Shader) -> Option<()> {
        self.dispatch(count.div_ceil(WORKGROUP_SIZE), shader.with(wgsl!("for_each")).param("count", count))
    }

    /// Queues a shader, in several dispatches if one would take too long. Gives `None` if it is not compiled yet.
    pub fn dispatch(&self, workgroups: usize, shader: Shader) -> Option<()> {
        self.watch_for_errors();
        let Some(pipeline) = self.pipelines.find(&shader) else {
            self.pipelines.note_missing(shader);
            return None;
        };
        let bind_group = self.bindings.group(&self.raw, &pipeline, &shader)?;

        let most_work = if self.is_software { MOST_WORK_IN_SOFTWARE } else { MOST_WORK };
        let workgroup_work = shader.workgroup_work();
        let longest_piece = (most_work / workgroup_work).max(1) as usize;
        let pieces = workgroups.div_ceil(longest_piece).max(1);
        let piece_length = workgroups.div_ceil(pieces).max(1);
        for first in (0..workgroups).step_by(piece_length) {
            let piece = first..workgroups.min(first + piece_length);
            let params = shader.params_for(&piece);
            let work = workgroup_work * piece.len() as u64;
            if !self.batch.borrow().has_room(params.len(), work, most_work) {
                self.submit();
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

    fn submit(&self) {
        self.submit_with(&|_| {});
    }

    /// Submits the queued dispatches, and after them what `encode_last` encodes.
    fn submit_with(&self, encode_last: &dyn Fn(&mut CommandEncoder)) {
        self.watch_for_errors();
        let batch = self.batch.take();
        let mut encoder = self.raw.create_command_encoder(&Default::default());
        if !batch.is_empty() {
            self.queue.write_buffer(&self.bindings.uniforms, 0, batch.params());
            batch.encode(&self.raw, &mut encoder, self.stopwatch.borrow_mut().as_mut());
        }
        encode_last(&mut encoder);
        self.queue.submit([encoder.finish()]);
        self.pool.note_submission();
    }
}
