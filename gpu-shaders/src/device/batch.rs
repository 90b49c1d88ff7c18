//! Dispatches that wait to be submitted together.

use wgpu::{BindGroup, CommandEncoder, ComputePass, ComputePipeline, Device};

use super::timing::Stopwatch;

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
    dispatches: Vec<Queued>,
    /// The parameters of all dispatches, as they go into the uniform buffer.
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

struct Queued {
    dispatch: Dispatch,
    /// Where its parameters start, in bytes.
    params_offset: u32,
}

impl Batch {
    pub fn is_empty(&self) -> bool {
        self.dispatches.is_empty()
    }

    /// Whether there is room for a dispatch with this many parameters and this much work. An empty batch takes any.
    pub fn has_room(&self, params: usize, work: u64, most_work: u64) -> bool {
        let params_fit = 4 * (self.params.len() + params) <= PARAMS_BYTES;
        self.is_empty() || (self.dispatches.len() < MOST_DISPATCHES && params_fit && self.work + work <= most_work)
    }

    pub fn push(&mut self, dispatch: Dispatch, params: &[i32], work: u64) {
        self.dispatches.push(Queued { dispatch, params_offset: 4 * self.params.len() as u32 });
        self.params.extend(params);
        self.params.resize(self.params.len().next_multiple_of(PARAMS_ALIGNMENT), 0);
        self.work += work;
    }

    pub fn params(&self) -> &[u8] {
        bytemuck::cast_slice(&self.params)
    }

    /// Encodes the batch as one pass, or with a stopwatch as one for each task.
    pub fn encode(&self, device: &Device, encoder: &mut CommandEncoder, stopwatch: Option<&mut Stopwatch>) {
        let mut tasks = Vec::new();
        for dispatches in self.dispatches.chunk_by(|earlier, later| earlier.dispatch.task == later.dispatch.task) {
            let timestamp_writes = stopwatch.as_ref().map(|stopwatch| stopwatch.timestamp_writes(tasks.len()));
            let mut pass = encoder.begin_compute_pass(&wgpu::ComputePassDescriptor { label: None, timestamp_writes });
            for queued in dispatches {
                queued.encode(&mut pass);
            }
            tasks.push(dispatches[0].dispatch.task);
        }
        if let Some(stopwatch) = stopwatch {
            stopwatch.resolve(device, encoder, tasks);
        }
    }
}

impl Queued {
    fn encode(&self, pass: &mut ComputePass) {
        let Dispatch { pipeline, bind_group, workgroups, .. } = &self.dispatch;
        pass.set_pipeline(pipeline);
        pass.set_bind_group(0, bind_group, &[self.params_offset]);
        // The grid may hold a few workgroups too many, which `entry.wgsl` skips.
        let rows = workgroups.div_ceil(MOST_WORKGROUPS).max(1);
        pass.dispatch_workgroups(workgroups.div_ceil(rows) as u32, rows as u32, 1);
    }
}
