//! Timestamp queries around each task's dispatches.

use wgpu::{Buffer, BufferUsages, CommandEncoder, Device, QuerySet};

/// WebGPU allows a set 4,096 queries, and a task takes two.
const TASKS_IN_A_SET: usize = 2048;

/// The queries of one submission.
pub struct Stopwatch {
    sets: Vec<QuerySet>,
    pub readable: Buffer,
}

impl Stopwatch {
    pub fn new(device: &Device, tasks: usize) -> Self {
        let set = |first: usize| {
            let count = 2 * TASKS_IN_A_SET.min(tasks - first) as u32;
            device.create_query_set(&wgpu::QuerySetDescriptor { label: None, ty: wgpu::QueryType::Timestamp, count })
        };
        let readable = buffer(device, 16 * tasks as u64, BufferUsages::MAP_READ | BufferUsages::COPY_DST);
        Self { sets: (0..tasks).step_by(TASKS_IN_A_SET).map(set).collect(), readable }
    }

    pub fn around(&self, task: usize) -> wgpu::ComputePassTimestampWrites<'_> {
        let first = 2 * (task % TASKS_IN_A_SET) as u32;
        wgpu::ComputePassTimestampWrites {
            query_set: &self.sets[task / TASKS_IN_A_SET],
            beginning_of_pass_write_index: Some(first),
            end_of_pass_write_index: Some(first + 1),
        }
    }

    pub fn resolve(&self, device: &Device, encoder: &mut CommandEncoder) {
        let size = self.readable.size();
        let resolved = buffer(device, size, BufferUsages::QUERY_RESOLVE | BufferUsages::COPY_SRC);
        for (set, offset) in self.sets.iter().zip((0..size).step_by(16 * TASKS_IN_A_SET)) {
            encoder.resolve_query_set(
                set,
                0..((size - offset) / 8).min(2 * TASKS_IN_A_SET as u64) as u32,
                &resolved,
                offset,
            );
        }
        encoder.copy_buffer_to_buffer(&resolved, 0, &self.readable, 0, size);
    }
}

fn buffer(device: &Device, size: u64, usage: BufferUsages) -> Buffer {
    device.create_buffer(&wgpu::BufferDescriptor { label: None, size, usage, mapped_at_creation: false })
}

/// Each task's milliseconds, from the queries' bytes and the nanoseconds in a tick.
pub fn milliseconds(bytes: &[u8], period: f32) -> Vec<f64> {
    let ticks: Vec<[u64; 2]> = bytemuck::pod_collect_to_vec(bytes);
    ticks.into_iter().map(|[start, end]| end.saturating_sub(start) as f64 * f64::from(period) / 1e6).collect()
}
