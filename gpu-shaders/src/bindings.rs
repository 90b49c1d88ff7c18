//! Bind groups, which are kept from run to run. The pool gives each run the same buffers, so the same groups serve.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};

use wgpu::{BindGroup, Buffer, BufferUsages, Device};

use crate::batch::PARAMS_BYTES;
use crate::memory::{BufferId, memory_of, new_buffer};
use crate::pipelines::Pipeline;
use crate::shader::Shader;

/// Runs at ever new sizes make ever new groups, so all are dropped when there are this many.
const MOST_GROUPS: usize = 16_384;

#[derive(PartialEq, Eq, Hash)]
struct Key {
    pipeline: usize,
    /// Each with the bytes that are bound.
    buffers: Vec<(BufferId, u64)>,
}

pub struct Bindings {
    /// The parameters of one submission's dispatches. A write to it waits for the earlier submissions.
    pub uniforms: Buffer,
    groups: RefCell<HashMap<Key, BindGroup>>,
}

impl Bindings {
    pub fn new(device: &Device) -> Self {
        let uniforms = new_buffer(device, PARAMS_BYTES as u64, BufferUsages::UNIFORM | BufferUsages::COPY_DST);
        Self { uniforms, groups: RefCell::default() }
    }

    pub fn group(&self, device: &Device, pipeline: &Pipeline, shader: &Shader) -> Option<BindGroup> {
        let memories = shader.buffers.iter().map(|(tensor, _)| memory_of(tensor)).collect::<Option<Vec<_>>>()?;
        let buffers = memories.iter().map(|memory| (memory.id, memory.size)).collect();
        let create = || {
            let storage = memories.iter().map(|memory| (&memory.buffer, memory.size));
            let bound = [(&self.uniforms, shader.params_bytes())].into_iter().chain(storage);
            let entries: Vec<_> = (0..).zip(bound).map(|(at, (buffer, size))| entry(at, buffer, size)).collect();
            let layout = &pipeline.layout;
            device.create_bind_group(&wgpu::BindGroupDescriptor { label: None, layout, entries: &entries })
        };
        let mut groups = self.groups.borrow_mut();
        if groups.len() >= MOST_GROUPS {
            groups.clear();
        }
        Some(groups.entry(Key { pipeline: pipeline.id, buffers }).or_insert_with(create).clone())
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
