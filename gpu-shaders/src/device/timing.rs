//! Timestamp queries around each task's dispatches.

use wgpu::{Buffer, BufferUsages, CommandEncoder, Device, QuerySet};

use super::batch::MOST_DISPATCHES;
use super::memory::new_buffer;

/// A pass has two timestamps of eight bytes.
const BYTES_OF_A_PASS: u64 = 16;

/// Adds up how long the device spends on each task.
pub struct Stopwatch {
    /// Each submission uses these again.
    queries: QuerySet,
    /// The queries' ticks, on their way to a lap's staging buffer.
    resolved: Buffer,
    nanoseconds_per_tick: f32,
    /// The submissions since the last download.
    unread: Vec<Lap>,
    /// One for each task that has been launched.
    milliseconds: Vec<f64>,
}

/// The timestamps of one submission.
pub struct Lap {
    pub staging: Buffer,
    /// The task of each pass.
    tasks: Vec<usize>,
}

impl Stopwatch {
    pub fn new(device: &Device, nanoseconds_per_tick: f32) -> Self {
        let count = 2 * MOST_DISPATCHES as u32;
        let queries =
            device.create_query_set(&wgpu::QuerySetDescriptor { label: None, ty: wgpu::QueryType::Timestamp, count });
        let usage = BufferUsages::QUERY_RESOLVE | BufferUsages::COPY_SRC;
        let resolved = new_buffer(device, BYTES_OF_A_PASS * MOST_DISPATCHES as u64, usage);
        Self { queries, resolved, nanoseconds_per_tick, unread: vec![], milliseconds: vec![] }
    }

    pub fn current_task(&self) -> usize {
        self.milliseconds.len()
    }

    pub fn end_task(&mut self) {
        self.milliseconds.push(0.0);
    }

    /// The queries for a pass, by its position in the submission.
    pub fn timestamp_writes(&self, pass: usize) -> wgpu::ComputePassTimestampWrites<'_> {
        wgpu::ComputePassTimestampWrites {
            query_set: &self.queries,
            beginning_of_pass_write_index: Some(2 * pass as u32),
            end_of_pass_write_index: Some(2 * pass as u32 + 1),
        }
    }

    /// Keeps the timestamps of a submission whose passes did these tasks.
    pub fn resolve(&mut self, device: &Device, encoder: &mut CommandEncoder, tasks: Vec<usize>) {
        let size = BYTES_OF_A_PASS * tasks.len() as u64;
        let staging = new_buffer(device, size, BufferUsages::MAP_READ | BufferUsages::COPY_DST);
        encoder.resolve_query_set(&self.queries, 0..2 * tasks.len() as u32, &self.resolved, 0);
        encoder.copy_buffer_to_buffer(&self.resolved, 0, &staging, 0, size);
        self.unread.push(Lap { staging, tasks });
    }

    pub fn take_unread(&mut self) -> Vec<Lap> {
        std::mem::take(&mut self.unread)
    }

    /// Adds the times in `words`, which are the contents of a lap's staging buffer.
    pub fn record(&mut self, lap: &Lap, words: &[u32]) {
        let ticks: Vec<[u64; 2]> = bytemuck::pod_collect_to_vec(words);
        // The last task takes in what was queued for the copy to the host.
        let Some(last_task) = self.milliseconds.len().checked_sub(1) else { return };
        for (&task, [start, end]) in lap.tasks.iter().zip(ticks) {
            let nanoseconds = end.saturating_sub(start) as f64 * f64::from(self.nanoseconds_per_tick);
            self.milliseconds[task.min(last_task)] += nanoseconds / 1e6;
        }
    }

    pub fn into_milliseconds(self) -> Vec<f64> {
        self.milliseconds
    }
}
