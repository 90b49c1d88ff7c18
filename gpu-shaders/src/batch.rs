//! Dispatches that wait to be submitted together.

use std::ops::Range;

use wgpu::{Buffer, BufferUsages, CommandEncoder, Device, Queue};

use crate::timing::Stopwatch;

/// WebGPU's default limit on workgroups along one dimension.
const MOST_WORKGROUPS: usize = 65_535;
/// WebGPU's default alignment of a uniform's offset, in words.
const PARAMS_ALIGNMENT: usize = 64;

pub type Pipeline = (wgpu::ComputePipeline, wgpu::BindGroupLayout);

#[derive(Default)]
pub struct Batch {
    dispatches: Vec<Dispatch>,
    /// How many dispatches there were at the end of each task.
    task_ends: Vec<usize>,
    params: Vec<i32>,
}

struct Dispatch {
    pipeline: Pipeline,
    params: Range<usize>,
    buffers: Vec<(Buffer, u64)>,
    workgroups: usize,
}

impl Batch {
    pub fn push(&mut self, pipeline: Pipeline, params: &[i32], buffers: Vec<(Buffer, u64)>, workgroups: usize) {
        let range = self.params.len()..self.params.len() + params.len().next_multiple_of(PARAMS_ALIGNMENT);
        self.params.extend(params);
        self.params.resize(range.end, 0);
        self.dispatches.push(Dispatch { pipeline, params: range, buffers, workgroups });
    }

    pub fn end_task(&mut self) {
        self.task_ends.push(self.dispatches.len());
    }

    /// Submits the work, and after it what `finish` encodes. It is one pass, unless each task `is_timed`.
    pub fn submit(
        mut self,
        (device, queue): (&Device, &Queue),
        is_timed: bool,
        finish: impl FnOnce(&mut CommandEncoder),
    ) -> Option<Stopwatch> {
        let (size, usage) = (4 * self.params.len() as u64, BufferUsages::UNIFORM | BufferUsages::COPY_DST);
        let uniforms =
            device.create_buffer(&wgpu::BufferDescriptor { label: None, size, usage, mapped_at_creation: false });
        queue.write_buffer(&uniforms, 0, bytemuck::cast_slice(&self.params));
        let mut encoder = device.create_command_encoder(&Default::default());
        let stopwatch = (is_timed && !self.task_ends.is_empty()).then(|| Stopwatch::new(device, self.task_ends.len()));
        if stopwatch.is_none() {
            self.task_ends = vec![0];
        }
        // The last task takes in what was queued for the copy to the host.
        self.task_ends.last_mut().into_iter().for_each(|end| *end = self.dispatches.len());
        let mut start = 0;
        for (task, &end) in self.task_ends.iter().enumerate() {
            let timestamp_writes = stopwatch.as_ref().map(|stopwatch| stopwatch.around(task));
            let mut pass = encoder.begin_compute_pass(&wgpu::ComputePassDescriptor { label: None, timestamp_writes });
            let dispatches = &self.dispatches[std::mem::replace(&mut start, end)..end];
            dispatches.iter().for_each(|dispatch| dispatch.encode(device, &uniforms, &mut pass));
        }
        stopwatch.iter().for_each(|stopwatch| stopwatch.resolve(device, &mut encoder));
        finish(&mut encoder);
        queue.submit([encoder.finish()]);
        uniforms.destroy();
        stopwatch
    }
}

impl Dispatch {
    fn encode(&self, device: &Device, uniforms: &Buffer, pass: &mut wgpu::ComputePass) {
        let Self { pipeline: (pipeline, layout), params, buffers, workgroups } = self;
        let ranges = [(uniforms, 4 * params.start as u64, 4 * params.len() as u64)].into_iter();
        let ranges = ranges.chain(buffers.iter().map(|(buffer, size)| (buffer, 0, *size)));
        let entry = |(binding, (buffer, offset, size)): (u32, (_, u64, u64))| wgpu::BindGroupEntry {
            binding,
            resource: wgpu::BindingResource::Buffer(wgpu::BufferBinding { buffer, offset, size: size.try_into().ok() }),
        };
        let entries: Vec<_> = (0..).zip(ranges).map(entry).collect();
        let group = device.create_bind_group(&wgpu::BindGroupDescriptor { label: None, layout, entries: &entries });
        pass.set_pipeline(pipeline);
        pass.set_bind_group(0, &group, &[]);
        let rows = workgroups.div_ceil(MOST_WORKGROUPS).max(1);
        pass.dispatch_workgroups(workgroups.div_ceil(rows) as u32, rows as u32, 1);
    }
}
