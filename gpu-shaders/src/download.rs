//! Waits for the queued work, and copies tensors to the host.

use tensorlathe_ir::{Result, Tensor};
use tensorlathe_runtime::DeviceTensor;
use wgpu::{Buffer, BufferUsages};

use crate::device::Device;
use crate::kernels;
use crate::memory::{byte_size, layout_of, memory_of, widened};
use crate::timing::Stopwatch;

impl Device {
    pub async fn download(&self, tensors: &[DeviceTensor]) -> Result<Vec<Tensor>> {
        // If a view's copy cannot be made, all of its base is read, and the host follows the strides.
        for tensor in tensors {
            self.queue_kernels(&|| Some(vec![kernels::dense(self, tensor)?])).await?;
        }
        let (bases, views): (Vec<_>, Vec<_>) = tensors.iter().map(layout_of).unzip();
        let memories = bases.iter().map(memory_of).collect::<Option<Vec<_>>>();
        let memories = memories.ok_or_else(|| self.fail(&"a tensor is on another device"))?;
        let usage = BufferUsages::MAP_READ | BufferUsages::COPY_DST;
        let mut staged: Vec<Buffer> = bases.iter().map(|base| self.new_buffer(byte_size(&base.shape), usage)).collect();
        self.submit(&|encoder| {
            for (memory, staging) in memories.iter().zip(&staged) {
                encoder.copy_buffer_to_buffer(&memory.buffer, 0, staging, 0, staging.size());
            }
        });
        self.bindings.forget(&self.pool.trim());

        let laps = self.stopwatch.borrow_mut().as_mut().map_or(vec![], Stopwatch::take_unread);
        staged.extend(laps.iter().map(|lap| lap.staging.clone()));
        let mut contents = self.read(&staged).await?;
        let timestamps = contents.split_off(tensors.len());
        if let Some(stopwatch) = &mut *self.stopwatch.borrow_mut() {
            laps.iter().zip(timestamps).for_each(|(lap, words)| stopwatch.record(lap, &words));
        }
        tensors
            .iter()
            .zip(views)
            .zip(contents)
            .map(|((tensor, view), words)| widened(tensor.dtype, &view, words))
            .collect()
    }

    /// The words of staging buffers, which are then destroyed. Fails if any work since the last download did.
    async fn read(&self, staged: &[Buffer]) -> Result<Vec<Vec<u32>>> {
        let map = |staging: &Buffer| {
            let (sender, mapped) = futures_channel::oneshot::channel();
            staging.map_async(wgpu::MapMode::Read, .., move |result| drop(sender.send(result)));
            mapped
        };
        let mappings: Vec<_> = staged.iter().map(map).collect();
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
