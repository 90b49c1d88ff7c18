//! Compiles each shader once, and remembers those that the compiler refused.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;

use wgpu::{BindGroupLayout, BufferBindingType, CompilationMessageType, ComputePipeline, Device};

use super::scopes::ErrorScopes;
use crate::shader::{Access, Shader, ShaderSpec};

/// A driver's message may quote the whole shader, so it is cut to this many characters.
const LONGEST_MESSAGE: usize = 500;

#[derive(Clone)]
pub struct Pipeline {
    /// Pipelines are numbered in the order that they are compiled.
    pub id: usize,
    pub raw: ComputePipeline,
    pub layout: BindGroupLayout,
}

#[derive(Default)]
pub struct Pipelines {
    /// Each is a pipeline, or the compiler's message.
    compiled: RefCell<HashMap<ShaderSpec, Result<Pipeline, String>>>,
    /// The shader that a kernel last asked for in vain.
    missing: Cell<Option<Shader>>,
}

impl Pipelines {
    pub fn count(&self) -> usize {
        self.compiled.borrow().len()
    }

    /// The shader's pipeline, unless it has not been compiled or was refused.
    pub fn find(&self, shader: &Shader) -> Option<Pipeline> {
        self.compiled.borrow().get(&shader.spec)?.as_ref().ok().cloned()
    }

    pub fn note_missing(&self, shader: Shader) {
        self.missing.set(Some(shader));
    }

    pub fn take_missing(&self) -> Option<Shader> {
        self.missing.take()
    }

    /// Fails with the compiler's message.
    pub async fn compile(&self, device: &Device, shader: &Shader) -> Result<(), String> {
        let earlier_outcome = self.compiled.borrow().get(&shader.spec).cloned();
        let outcome = match earlier_outcome {
            Some(outcome) => outcome,
            None => create(device, shader, self.count()).await,
        };
        self.compiled.borrow_mut().insert(shader.spec.clone(), outcome.clone());
        outcome.map(drop)
    }
}

async fn create(device: &Device, shader: &Shader, id: usize) -> Result<Pipeline, String> {
    let scopes = ErrorScopes::push(device);
    let source = wgpu::ShaderSource::Wgsl(shader.source().into());
    let module = device.create_shader_module(wgpu::ShaderModuleDescriptor { label: None, source });
    let layout = bind_group_layout(device, shader);
    let pipeline_layout = device.create_pipeline_layout(&wgpu::PipelineLayoutDescriptor {
        label: None,
        bind_group_layouts: &[Some(&layout)],
        immediate_size: 0,
    });
    let raw = device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
        label: None,
        layout: Some(&pipeline_layout),
        module: &module,
        entry_point: None,
        compilation_options: wgpu::PipelineCompilationOptions {
            zero_initialize_workgroup_memory: false,
            ..Default::default()
        },
        cache: None,
    });
    match scopes.first_error().await {
        None => Ok(Pipeline { id, raw, layout }),
        Some(error) => Err(compiler_message(&error, &module).await),
    }
}

/// Why a shader was refused, on one line.
async fn compiler_message(error: &wgpu::Error, module: &wgpu::ShaderModule) -> String {
    let mut text = error.to_string();
    // A browser's error quotes its compiler. Natively, only the module has the messages about the WGSL.
    if cfg!(not(target_arch = "wasm32")) {
        let messages = module.get_compilation_info().await.messages;
        if let Some(first) = messages.into_iter().find(|message| message.message_type == CompilationMessageType::Error)
        {
            text = first.message;
        }
    }
    let words: Vec<&str> = text.split_whitespace().collect();
    words.join(" ").chars().take(LONGEST_MESSAGE).collect()
}

/// The parameters come first. They have a dynamic offset, so that a bind group does not depend on them.
fn bind_group_layout(device: &Device, shader: &Shader) -> BindGroupLayout {
    let mut entries = vec![layout_entry(0, BufferBindingType::Uniform)];
    for (binding, (_, access)) in (1..).zip(&shader.buffers) {
        entries.push(layout_entry(binding, BufferBindingType::Storage { read_only: *access == Access::Read }));
    }
    device.create_bind_group_layout(&wgpu::BindGroupLayoutDescriptor { label: None, entries: &entries })
}

fn layout_entry(binding: u32, ty: BufferBindingType) -> wgpu::BindGroupLayoutEntry {
    let has_dynamic_offset = ty == BufferBindingType::Uniform;
    wgpu::BindGroupLayoutEntry {
        binding,
        visibility: wgpu::ShaderStages::COMPUTE,
        ty: wgpu::BindingType::Buffer { ty, has_dynamic_offset, min_binding_size: None },
        count: None,
    }
}
