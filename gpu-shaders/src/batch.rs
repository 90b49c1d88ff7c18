//! Dispatches that wait to be submitted together.

use wgpu::{BindGroup, CommandEncoder, ComputePass, ComputePipeline, Device};

use crate::timing::Stopwatch;

/// WebGPU's default limit on workgroups along one dimension.
const MOST_WORKGROUPS: usize = 65_535;
/// WebGPU's default alignment of a uniform's offset, in words.
const PARAMS_ALIGNMENT: usize = 64;
/// The room for a batch's parameters.
pub const PARAMS_BYTES: usize = 65_536;
/// The device starts on this many dispatches while the host queues the next.
pub const MOST_DISPATCHES: usize = 32;

#[derive(Default)]
pub struct Batch {
    /// Each with the offset of its parameters, in bytes.
    dispatches: Vec<(Dispatch, u32)>,
    params: Vec<i32>,
    /// About how many multiply-adds the dispatches do.
    work: u64,
}

pub struct Dispatch {
    pub pipeline: ComputePipeline,
    pub bind_group: BindGroup,
    pub workgroups: usize,
    /// The task that its time counts for, while tasks are timed.
    pub task: usize,
}

impl Batch {
    pub fn is_empty(&self) -> bool {
        self.dispatches.is_empty()
    }

    /// Whether there is room for a dispatch with this many parameters and this much work.
    pub fn has_room(&self, params: usize, work: u64, most_work: u64) -> bool {
        let params_fit = 4 * (self.params.len() + params) <= PARAMS_BYTES;
        self.is_empty() || (self.dispatches.len() < MOST_DISPATCHES && params_fit && self.work + work <= most_work)
    }

    pub fn push(&mut self, dispatch: Dispatch, params: &[i32], work: u64) {
        self.dispatches.push((dispatch, 4 * self.params.len() as u32));
        self.params.extend(params);
        self.params.resize(self.params.len().next_multiple_of(PARAMS_ALIGNMENT), 0);
        self.work += work;
    }

    pub fn params(&self) -> &[u8] {
        bytemuck::cast_slice(&self.params)
    }

    /// The batch is one pass, or with a stopwatch one for each task.
    pub fn encode(&self, device: &Device, encoder: &mut CommandEncoder, stopwatch: Option<&mut Stopwatch>) {
        let mut tasks = Vec::new();
        for dispatches in self.dispatches.chunk_by(|(earlier, _), (later, _)| earlier.task == later.task) {
            let timestamp_writes = stopwatch.as_ref().map(|stopwatch| stopwatch.around(tasks.len()));
            let mut pass = encoder.begin_compute_pass(&wgpu::ComputePassDescriptor { label: None, timestamp_writes });
            dispatches.iter().for_each(|(dispatch, offset)| dispatch.encode(*offset, &mut pass));
            tasks.push(dispatches[0].0.task);
        }
        if let Some(stopwatch) = stopwatch {
            stopwatch.resolve(device, encoder, tasks);
        }
    }
}

impl Dispatch {
    fn encode(&self, params_offset: u32, pass: &mut ComputePass) {
        pass.set_pipeline(&self.pipeline);
        pass.set_bind_group(0, &self.bind_group, &[params_offset]);
        let rows = self.workgroups.div_ceil(MOST_WORKGROUPS).max(1);
        pass.dispatch_workgroups(self.workgroups.div_ceil(rows) as u32, rows as u32, 1);
    }
}
