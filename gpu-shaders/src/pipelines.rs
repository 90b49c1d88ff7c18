//! Compiles each shader once, and remembers those that the compiler refused.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;

use wgpu::{BindGroupLayout, BufferBindingType, CompilationMessageType, ComputePipeline, Device};

use crate::scopes::Scopes;
use crate::shader::{Access, Shader, ShaderSpec};

/// A driver's message may quote the whole shader, so it is cut to this many characters.
const LONGEST_MESSAGE: usize = 500;

#[derive(Clone)]
pub struct Pipeline {
    pub id: usize,
    pub raw: ComputePipeline,
    pub layout: BindGroupLayout,
}

#[derive(Default)]
pub struct Pipelines {
    /// Each is a pipeline, or the compiler's message.
    compiled: RefCell<HashMap<ShaderSpec, Result<Pipeline, String>>>,
    missing: Cell<Option<Shader>>,
}

impl Pipelines {
    pub fn count(&self) -> usize {
        self.compiled.borrow().len()
    }

    /// The shader with its pipeline. One that has none is kept for `take_missing`.
    pub fn find(&self, shader: Shader) -> Option<(Pipeline, Shader)> {
        if let Some(Ok(pipeline)) = self.compiled.borrow().get(&shader.recipe) {
            return Some((pipeline.clone(), shader));
        }
        self.missing.set(Some(shader));
        None
    }

    pub fn take_missing(&self) -> Option<Shader> {
        self.missing.take()
    }

    /// Fails with the compiler's message.
    pub async fn compile(&self, device: &Device, shader: &Shader) -> Result<(), String> {
        let known = self.compiled.borrow().get(&shader.recipe).cloned();
        let outcome = match known {
            Some(outcome) => outcome,
            None => create(device, shader, self.count()).await,
        };
        self.compiled.borrow_mut().insert(shader.recipe.clone(), outcome.clone());
        outcome.map(drop)
    }
}

async fn create(device: &Device, shader: &Shader, id: usize) -> Result<Pipeline, String> {
    let scopes = Scopes::push(device);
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
    let Some(error) = scopes.first_error().await else { return Ok(Pipeline { id, raw, layout }) };
    let mut message = error.to_string();
    // A browser's error quotes its compiler. Natively, only the module has the messages about the WGSL.
    if cfg!(not(target_arch = "wasm32")) {
        let messages = module.get_compilation_info().await.messages;
        let about_wgsl = messages.into_iter().find(|found| found.message_type == CompilationMessageType::Error);
        message = about_wgsl.map_or(message, |found| found.message);
    }
    Err(message.split_whitespace().collect::<Vec<_>>().join(" ").chars().take(LONGEST_MESSAGE).collect())
}

/// The parameters have a dynamic offset, so that a bind group does not depend on them.
fn bind_group_layout(device: &Device, shader: &Shader) -> BindGroupLayout {
    let storage =
        shader.buffers.iter().map(|(_, access)| BufferBindingType::Storage { read_only: *access == Access::Read });
    let entry = |(binding, ty): (u32, BufferBindingType)| wgpu::BindGroupLayoutEntry {
        binding,
        visibility: wgpu::ShaderStages::COMPUTE,
        ty: wgpu::BindingType::Buffer { ty, has_dynamic_offset: binding == 0, min_binding_size: None },
        count: None,
    };
    let entries: Vec<_> = (0..).zip([BufferBindingType::Uniform].into_iter().chain(storage)).map(entry).collect();
    device.create_bind_group_layout(&wgpu::BindGroupLayoutDescriptor { label: None, entries: &entries })
}
