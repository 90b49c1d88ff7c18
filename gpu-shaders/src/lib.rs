//! Tensorlathe's WebGPU backend: WGSL compute kernels, run through wgpu in a browser or natively.
//!
//! [`Gpu`] is an [`Accelerator`], which a model's runner or check takes. Each part below uses only those after it:
//!
//! - `gpu` implements that trait, and opens the device again after it has failed.
//! - `kernels` picks the shaders for each op, and works out their sizes.
//! - `device` holds the buffers, compiles shaders, and submits their dispatches in batches.
//! - `shader` joins a generated prelude and plain WGSL files into one shader.
//! - `wgsl` holds those files. Each opens by saying what it expects from the prelude and from other files.

mod device;
mod gpu;
mod kernels;
mod shader;

pub use device::Tuning;
pub use gpu::Gpu;
#[doc(hidden)]
pub use kernels::has_kernel;
#[cfg(doc)]
use tensorlathe_runtime::Accelerator;
