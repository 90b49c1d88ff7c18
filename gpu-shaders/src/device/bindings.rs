//! Bind groups, which are kept from run to run. The pool gives each run the same buffers, so the same groups serve.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};

use wgpu::{BindGroup, Buffer, BufferUsages, Device};

use super::batch::PARAMS_BYTES;
use super::memory::{memory_of, new_buffer};
use super::pipelines::Pipeline;
use super::pool::{BufferId, Memory};
use crate::shader::Shader;

/// Runs at ever new sizes make ever new groups, so all are dropped when there are this many.
const MOST_GROUPS: usize = 16_384;

#[derive(PartialEq, Eq, Hash)]
struct GroupKey {
    pipeline_id: usize,
    /// Each with the bytes that are bound.
    buffers: Vec<(BufferId, u64)>,
}

pub struct Bindings {
    /// The parameters of one submission's dispatches. A write to it waits for the earlier submissions.
    pub uniforms: Buffer,
    groups: RefCell<HashMap<GroupKey, BindGroup>>,
}

impl Bindings {
    pub fn new(device: &Device) -> Self {
        let uniforms = new_buffer(device, PARAMS_BYTES as u64, BufferUsages::UNIFORM | BufferUsages::COPY_DST);
        Self { uniforms, groups: RefCell::default() }
    }

    /// The bind group for a shader's buffers. There is none if one of its tensors is a view.
    pub fn group(&self, device: &Device, pipeline: &Pipeline, shader: &Shader) -> Option<BindGroup> {
        let memories = shader.buffers.iter().map(|(tensor, _)| memory_of(tensor)).collect::<Option<Vec<_>>>()?;
        let buffers = memories.iter().map(|memory| (memory.id, memory.size)).collect();
        let key = GroupKey { pipeline_id: pipeline.id, buffers };
        let mut groups = self.groups.borrow_mut();
        if groups.len() >= MOST_GROUPS {
            groups.clear();
        }
        let group = groups.entry(key).or_insert_with(|| self.create_group(device, pipeline, shader, &memories));
        Some(group.clone())
    }

    fn create_group(&self, device: &Device, pipeline: &Pipeline, shader: &Shader, memories: &[&Memory]) -> BindGroup {
        let mut entries = vec![entry(0, &self.uniforms, shader.params_bytes())];
        for (binding, memory) in (1..).zip(memories) {
            entries.push(entry(binding, &memory.buffer, memory.size));
        }
        device.create_bind_group(&wgpu::BindGroupDescriptor {
            label: None,
            layout: &pipeline.layout,
            entries: &entries,
        })
    }

    /// Drops the groups that bind any of these buffers.
    pub fn forget(&self, destroyed: &HashSet<BufferId>) {
        if !destroyed.is_empty() {
            self.groups.borrow_mut().retain(|key, _| !key.buffers.iter().any(|(id, _)| destroyed.contains(id)));
        }
    }
}

fn entry(binding: u32, buffer: &Buffer, size: u64) -> wgpu::BindGroupEntry<'_> {
    let range = wgpu::BufferBinding { buffer, offset: 0, size: size.try_into().ok() };
    wgpu::BindGroupEntry { binding, resource: wgpu::BindingResource::Buffer(range) }
}
