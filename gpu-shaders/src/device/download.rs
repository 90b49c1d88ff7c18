//! Waits for the queued work, and copies tensors to the host.

use tensorlathe_ir::{Result, Tensor};
use tensorlathe_runtime::DeviceTensor;
use wgpu::{Buffer, BufferUsages};

use super::Device;
use super::memory::{byte_size, layout_of, memory_of, widened};
use super::timing::Stopwatch;

impl Device {
    /// Of a tensor that is a view, all of the base is read.
    pub async fn download(&self, tensors: &[DeviceTensor]) -> Result<Vec<Tensor>> {
        let (bases, views): (Vec<_>, Vec<_>) = tensors.iter().map(layout_of).unzip();
        let mut staged = self.submit_and_stage(&bases)?;
        self.bindings.forget(&self.pool.trim());

        // The timestamps come back in the same wait.
        let laps = self.stopwatch.borrow_mut().as_mut().map_or(vec![], Stopwatch::take_unread);
        staged.extend(laps.iter().map(|lap| lap.staging.clone()));
        let mut contents = self.read(&staged).await?;
        let timestamps = contents.split_off(tensors.len());
        if let Some(stopwatch) = self.stopwatch.borrow_mut().as_mut() {
            for (lap, words) in laps.iter().zip(timestamps) {
                stopwatch.record(lap, &words);
            }
        }

        let mut downloaded = Vec::new();
        for ((tensor, view), words) in tensors.iter().zip(views).zip(contents) {
            downloaded.push(widened(tensor.dtype, &view, words)?);
        }
        Ok(downloaded)
    }

    /// Submits the queued work, and after it a copy of each tensor to a new buffer that the host can read.
    fn submit_and_stage(&self, tensors: &[DeviceTensor]) -> Result<Vec<Buffer>> {
        let Some(memories) = tensors.iter().map(memory_of).collect::<Option<Vec<_>>>() else {
            return Err(self.fail(&"a tensor is on another device"));
        };
        let usage = BufferUsages::MAP_READ | BufferUsages::COPY_DST;
        let staged: Vec<_> = tensors.iter().map(|tensor| self.new_buffer(byte_size(&tensor.shape), usage)).collect();
        self.submit_with(&|encoder| {
            for (memory, staging) in memories.iter().zip(&staged) {
                encoder.copy_buffer_to_buffer(&memory.buffer, 0, staging, 0, staging.size());
            }
        });
        Ok(staged)
    }

    /// The words of staging buffers, which are then destroyed. Fails if any work since the last download did.
    async fn read(&self, staged: &[Buffer]) -> Result<Vec<Vec<u32>>> {
        let mut mappings = Vec::new();
        for staging in staged {
            let (sender, mapped) = futures_channel::oneshot::channel();
            staging.map_async(wgpu::MapMode::Read, .., move |result| drop(sender.send(result)));
            mappings.push(mapped);
        }
        if let Some(scopes) = self.scopes.take()
            && let Some(error) = scopes.first_error().await
        {
            return Err(self.fail(&error));
        }
        // A browser polls by itself.
        if cfg!(not(target_arch = "wasm32")) {
            self.raw.poll(wgpu::PollType::wait_indefinitely()).map_err(|error| self.fail(&error))?;
        }
        let mut contents = Vec::new();
        for (staging, mapped) in staged.iter().zip(mappings) {
            if !matches!(mapped.await, Ok(Ok(()))) {
                return Err(self.fail(&"it was lost before it gave its results"));
            }
            let bytes = staging.get_mapped_range(..).map_err(|error| self.fail(&error))?;
            contents.push(bytemuck::pod_collect_to_vec::<u8, u32>(&bytes));
            drop(bytes);
            staging.destroy();
        }
        Ok(contents)
    }
}
