//! Tensorlathe's WebGPU backend: WGSL compute kernels, run through wgpu in a browser or natively.
//!
//! [`Gpu`] is an [`Accelerator`], which a model's runner or check takes.

mod batch;
mod device;
mod kernels;
mod memory;
mod shader;
mod timing;

pub use device::{Gpu, Tuning};
#[doc(hidden)]
pub use kernels::has_kernel;
#[cfg(doc)]
use tensorlathe_core::Accelerator;
