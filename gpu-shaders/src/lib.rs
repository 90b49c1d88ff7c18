//! Tensorlathe's WebGPU backend: WGSL compute kernels, run through wgpu in a browser or natively.
//!
//! [`Gpu`] is an [`Accelerator`], which a model's runner or check takes.

mod batch;
mod bindings;
mod device;
mod download;
mod gpu;
mod kernels;
mod memory;
mod pipelines;
mod scopes;
mod shader;
mod timing;

pub use gpu::{Gpu, Tuning};
#[doc(hidden)]
pub use kernels::has_kernel;
#[cfg(doc)]
use tensorlathe_runtime::Accelerator;
